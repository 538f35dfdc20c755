"""The ways to write that a value is missing."""

from collections.abc import Collection
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read.text import among, any_true

_SPREADSHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}
MISSING = {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", r"\N", ".", "?"}
MISSING |= _SPREADSHEET_ERRORS
# Among labels these can be labels: Na is sodium. "None" and "-" are in neither set, because
# among numbers they mean zero as often as missing.
MISSING_UNLESS_LABELS = {
    spell(word)
    for word in ("na", "n/a", "n.a.", "nan", "null", "missing")
    for spell in (str.lower, str.upper, str.title)
}
# Codes of countries and regions that are not also American states. Beside them, NA may well
# be Namibia or North America.
PLACES = {"AF", "APAC", "BR", "BW", "CN", "EMEA", "EU", "FR", "GB", "JP", "KE", "LATAM", "NG"}
PLACES |= {"UK", "US", "ZA", "ZM", "ZW"}


def without(values: pa.Array, spellings: Collection[str]) -> pa.Array:
    """The column, with these spellings made missing."""
    found = among(values, spellings)
    return pc.if_else(found, None, values) if any_true(found) else values


def doubtful(labels: pa.Array) -> set[str]:
    """The spellings of missing that could as well be labels in this column."""
    words = {"null"}  # also a genotype, and a treatment
    if any_true(among(labels, PLACES)):
        words.add("NA")
    return words


def codes(spellings: Collection[str]) -> list[float]:
    """The spellings that are numbers, so that -99 also stands for -99.0."""
    numbers = []
    for spelling in spellings:
        with suppress(ValueError):
            numbers.append(float(spelling))
    return numbers


def blank_out(frame: pd.DataFrame, spellings: Collection[str]) -> pd.DataFrame:
    """Make the user's own words and codes missing, in a frame from any format."""
    if not spellings:
        return frame
    for position, (_, column) in enumerate(frame.items()):
        is_numeric = getattr(column.dtype, "categories", column).dtype.kind in "iuf"
        unwanted = codes(spellings) if is_numeric else list(spellings)
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.remove_categories(column.cat.categories.intersection(unwanted))
        elif is_numeric or pd.api.types.infer_dtype(column) == "string":
            column = column.mask(column.isin(unwanted))
        frame.isetitem(position, column.array)
    return frame
