"""Infer the type of a column of cells: numbers, booleans, dates, durations or text.

`TypedColumns` is the entry point. It first parses each column alone, in every way that fits, and
then uses the other columns to choose a decimal mark. A column that is still ambiguous stays text.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.columns import TEXT
from linkfit.data.metadata import DEFAULT_NOTATION
from linkfit.data.source import threaded_map
from linkfit.io.cells import (
    CellColumn,
    any_true,
    chunks_of,
    clean_text,
    is_among,
)
from linkfit.io.dates import parse_dates, parse_durations
from linkfit.io.formats import ReadOptions
from linkfit.io.numbers import (
    NumberParses,
    choose_mark,
    find_two_spellings,
    parse_numbers,
    parse_plain_numbers,
    usual_mark,
)

_SPREADSHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}
MISSING = {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", r"\N", ".", "?"}
MISSING |= _SPREADSHEET_ERRORS
# In a text column these may be real: Na is sodium. "None" and "-" are in neither set, because
# among numbers they mean zero as often as missing.
_MISSING_UNLESS_LABELS = {
    spell(word)
    for word in ("na", "n/a", "n.a.", "nan", "null", "missing")
    for spell in (str.lower, str.upper, str.title)
}
# Codes of countries and regions that are not also American states. Beside them, NA may well
# be Namibia or North America.
PLACES = {"AF", "APAC", "BR", "BW", "CN", "EMEA", "EU", "FR", "GB", "JP", "KE", "LATAM", "NG"}
PLACES |= {"UK", "US", "ZA", "ZM", "ZW"}


class TypedColumns:
    """A table's columns, whose types are inferred on first use."""

    def __init__(
        self,
        cells: Sequence[CellColumn],
        options: ReadOptions,
        delimiter: str | None,
        as_text: Collection[int] = (),
    ) -> None:
        self.cells, self.options, self.as_text = cells, options, as_text
        # A fitted file's notation applies only if this file has the same delimiter.
        self.like = options.like if options.like.delimiter == delimiter else DEFAULT_NOTATION
        self.usual_mark = "," if "," in (usual_mark(delimiter), options.like.decimal) else "."
        self.comma_is_separator = delimiter == "," and self.usual_mark == "."
        self.parsed_columns: dict[int, _ParsedColumn] = {}
        self.typed: dict[int, TypedColumn] = {}

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, place: int) -> "TypedColumn":
        if place not in self.typed:
            column = self._parse(place)
            mark = self._decimal_mark(column.parses)
            values = column.values if mark is None else column.parses.by_mark[mark]
            values = _to_floats_if_missing(values, numeric_codes(self.options.missing))
            self.typed[place] = TypedColumn(
                values,
                is_nullable=values.type == pa.bool_() and values.has_missing(),
                decimal=mark or None,
                unit="" if mark is None else column.parses.unit,
                date_order=column.date_order,
                spellings=[] if mark is None else column.spellings.get(mark, []),
            )
        return self.typed[place]

    def examine(self, places: Iterable[int], threads: int | None) -> None:
        """Parse these columns now, on several threads, so that later access is quick."""
        list(threaded_map(self._parse, places, threads))

    def _decimal_mark(self, parses: NumberParses) -> str | None:
        if (given := self.options.decimal) and "," in parses.by_mark:
            return given if given in parses.by_mark else None
        table = (self._parse(other).parses for other in range(len(self)))
        if self.comma_is_separator:  # so "3,1" is no evidence of a decimal comma
            table = (other for other in table if not other.may_be_options)
        return choose_mark(parses, table, known=self.like.decimal, usual=self.usual_mark)

    def _parse(self, place: int) -> "_ParsedColumn":
        if place not in self.parsed_columns:
            cells, missing = self.cells[place], self.options.missing
            if place in self.as_text:
                text = cells.map(lambda block: clean_text(block.cast(pa.string())))
                self.parsed_columns[place] = _as_labels(text, missing)
            else:
                self.parsed_columns[place] = _parse_column(cells, missing, self.like.date_order)
        return self.parsed_columns[place]


@dataclass(frozen=True)
class TypedColumn:
    """A column in its final type, with the notation in which it was written."""

    values: CellColumn
    is_nullable: bool
    """Whether these are booleans with missing values, which need pandas' nullable dtype."""

    decimal: str | None
    unit: str
    date_order: str | None
    spellings: list[str]


@dataclass(frozen=True)
class _ParsedColumn:
    """A column parsed in isolation, before the other columns decide its decimal mark."""

    values: CellColumn
    parses: NumberParses = field(default_factory=NumberParses)
    date_order: str | None = None
    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    """For each decimal mark, any pair that `find_two_spellings` found."""


def _parse_column(
    cells: CellColumn, missing: Collection[str], date_order: str | None
) -> _ParsedColumn:
    """Try a column as numbers, booleans, dates and durations in turn, and else keep it as text."""
    if cells.type == pa.float64():  # a sheet's numbers, which are floats even when whole
        return _ParsedColumn(cells.cast(pa.int64()) or cells)
    if not cells.is_blank() and (plain := parse_plain_numbers(cells)):
        return _as_numbers(cells, plain, missing)
    cells = cells.map(clean_text)
    values = cells.map(
        partial(replace_with_null, spellings={*MISSING, *_MISSING_UNLESS_LABELS, *missing})
    )
    if values.is_blank():
        return _ParsedColumn(values.map(lambda block: block.cast(pa.float64())))
    if possible := parse_numbers(values):
        return _as_numbers(values, possible, missing)
    if values.all_match("(?i:true|false)"):
        return _ParsedColumn(values.map(lambda block: pc.equal(pc.ascii_lower(block), "true")))
    if dates := parse_dates(values, date_order):
        return _ParsedColumn(dates[0], date_order=dates[1])
    if durations := parse_durations(values):
        return _ParsedColumn(durations)
    return _as_labels(cells, missing)


def _as_numbers(text: CellColumn, parses: NumberParses, missing: Collection[str]) -> _ParsedColumn:
    spellings = {
        mark: find_two_spellings(text, values, mark, numeric_codes(missing))
        for mark, values in parses.by_mark.items()
        if values.type == pa.float64() and not parses.unit
    }
    return _ParsedColumn(text, parses, spellings=spellings)


def _as_labels(cells: CellColumn, missing: Collection[str]) -> _ParsedColumn:
    """Keep a column as text, making missing only the spellings that cannot be labels in it."""
    surely = MISSING.difference(*map(ambiguous_missing_words, cells))
    return _ParsedColumn(cells.map(partial(replace_with_null, spellings={*surely, *missing})))


def _to_floats_if_missing(values: CellColumn, missing: Sequence[float]) -> CellColumn:
    """Cast integers to floats in every block, if any value is missing or is a code for missing."""
    has_codes = (np.isin(block, missing).any() for block in (values if missing else ()))
    if values.type == pa.int64() and (values.has_missing() or any(has_codes)):
        return values.map(lambda block: block.cast(pa.float64(), safe=False))
    return values


def to_series(column: TypedColumn, block: int) -> "pd.Series[Any]":
    """Convert one block of a column to pandas, in a dtype that suits all its blocks."""
    values = column.values[block]
    if column.is_nullable:
        return values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    if values.type == pa.string():
        text = values.to_pandas().astype(TEXT)
        return text.mask(text.isna()) if values.null_count else text
    # Joined by NumPy, because a view of Arrow's memory could not be edited.
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks_of(values)]
    return pd.Series(np.concatenate(parts or [np.empty(0)]), copy=False)


def replace_with_null(values: pa.Array, spellings: Collection[str]) -> pa.Array:
    """Replace these spellings with nulls."""
    found = is_among(values, spellings)
    return pc.if_else(found, None, values) if any_true(found) else values


def ambiguous_missing_words(labels: pa.Array) -> set[str]:
    """Find the spellings of missing that could also be real labels in this column."""
    words = {"null"}  # also a genotype, and a treatment
    if any_true(is_among(labels, PLACES)):
        words.add("NA")
    return words


def numeric_codes(spellings: Collection[str]) -> list[float]:
    """Parse those spellings of missing that are numbers, so that -99 also matches -99.0."""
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
        unwanted = numeric_codes(spellings) if is_numeric else list(spellings)
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.remove_categories(column.cat.categories.intersection(unwanted))
        elif is_numeric or pd.api.types.infer_dtype(column) == "string":
            column = column.mask(column.isin(unwanted))
        frame.isetitem(position, column.array)
    return frame
