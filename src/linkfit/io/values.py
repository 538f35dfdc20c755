"""Infer the type of a column of cells: numbers, booleans, dates, durations or text.

`TypedColumns` is the entry point. It first parses each column alone, in every way that fits, and
then uses the other columns to choose a decimal mark. A column that is still ambiguous stays text.
The helpers follow in three groups: numbers, missing values, and dates.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Floats
from linkfit.data.columns import DURATION, TEXT, parse_value
from linkfit.data.metadata import DEFAULT_NOTATION
from linkfit.data.source import threaded_map
from linkfit.io.cells import (
    PROBE_ROWS,
    CellColumn,
    any_true,
    cast_or_none,
    chunks_of,
    clean_text,
    end_bytes,
    is_among,
    matches,
    text_bytes,
)
from linkfit.io.formats import ReadOptions

_SIGN = "[-+\u2212]?"
_GAP = "[ \xa0\u2009\u202f]"
_GROUP_MARK = f"(?:{_GAP}|['\u2019])"
_CURRENCY = "[$€£¥₹]"
_EXACT_WHOLE = 2**53  # above this, floats skip whole numbers
_LONGEST_CODE = 12
_MOST_CODES = 100_000

_OPTION_LIST = "[1-9][0-9]?(?:,[1-9][0-9]?)?"
_MOST_OPTIONS = 20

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

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?"
_TIME = f"(?:(?:[T:]|,? ){_CLOCK}(?: ?[AaPp][Mm]|Z| UTC| ?[-+][0-9]{{2}}(?::?[0-9]{{2}})?)?)?"
_SHORT, _YEAR = "[0-9]{1,2}", "(?:1[5-9]|2[0-2])[0-9]{2}"

# The shape of a date, with the orders that its three parts may be in.
_ORDERS = {
    f"{_YEAR}[-/.]{_SHORT}[-/.]{_SHORT}": ["Ymd"],
    f"{_SHORT}[-/.]{_SHORT}[-/.]{_YEAR}": ["dmY", "mdY"],
    f"{_SHORT}[-/ ]?{_MONTH}[-/ ]?{_YEAR}": ["dbY", "dBY"],
    f"{_MONTH} {_SHORT},? {_YEAR}": ["bdY", "BdY"],
}
# These leave the century unknown, so are recognised but not parsed. 1.2.10 is likelier a version.
_SHORT_YEAR_ORDERS = {
    f"{_SHORT}/{_SHORT}/[0-9]{{2}}|[0-9]{{2}}[-.][0-9]{{2}}[-.][0-9]{{2}}": ["dmy", "mdy"],
    f"{_SHORT}[-/ ]{_MONTH}[-/ ][0-9]{{2}}": ["dby", "dBy"],
}
DATE = f"(?:{'|'.join(_ORDERS | _SHORT_YEAR_ORDERS)}){_TIME}"
_PART = "[0-9]+|[A-Za-z]+"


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

    def _decimal_mark(self, parses: "NumberParses") -> str | None:
        if (given := self.options.decimal) and "," in parses.by_mark:
            return given if given in parses.by_mark else None
        table = (self._parse(other).parses for other in range(len(self)))
        if self.comma_is_separator:  # so "3,1" is no evidence of a decimal comma
            table = (other for other in table if not other.may_be_options)
        return _choose_mark(parses, table, known=self.like.decimal, usual=self.usual_mark)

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
class NumberParses:
    """Every way to parse a column as numbers. It is false if there is none."""

    by_mark: Mapping[str, CellColumn] = field(default_factory=dict)
    """The values under each decimal mark that fits; under "" if the column has no mark."""

    unit: str = ""
    """Its percent or currency sign."""

    doubtful: str | None = None
    """A mark in the column that looks more like a separator than a decimal mark."""

    may_be_options: bool = False
    """Whether every value could also be a list of ticked options, in any order."""

    def __bool__(self) -> bool:
        return bool(self.by_mark)

    @property
    def implied_mark(self) -> str:
        """The decimal mark that this column is evidence for; "" if none."""
        return next(iter(self.by_mark)) if len(self.by_mark) == 1 and not self.doubtful else ""


@dataclass(frozen=True)
class _ParsedColumn:
    """A column parsed in isolation, before the other columns decide its decimal mark."""

    values: CellColumn
    parses: NumberParses = field(default_factory=NumberParses)
    date_order: str | None = None
    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    """For each decimal mark, any pair that `_find_two_spellings` found."""


def usual_mark(delimiter: str | None) -> str:
    """The decimal mark that usually goes with a delimiter: a comma for ";", otherwise a point."""
    return "," if delimiter == ";" else "."


def _parse_column(
    cells: CellColumn, missing: Collection[str], date_order: str | None
) -> _ParsedColumn:
    """Try a column as numbers, booleans, dates and durations in turn, and else keep it as text."""
    if cells.type == pa.float64():  # a sheet's numbers, which are floats even when whole
        return _ParsedColumn(cells.cast(pa.int64()) or cells)
    if not cells.is_blank() and (plain := _parse_plain_numbers(cells)):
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
    if dates := _parse_dates(values, date_order):
        return _ParsedColumn(dates[0], date_order=dates[1])
    if durations := _parse_durations(values):
        return _ParsedColumn(durations)
    return _as_labels(cells, missing)


def _as_numbers(text: CellColumn, parses: NumberParses, missing: Collection[str]) -> _ParsedColumn:
    spellings = {
        mark: _find_two_spellings(text, values, mark, numeric_codes(missing))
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


def _number_pattern(decimal: str, thousands: str) -> str:
    """Build the regex for a number with these marks, and any sign, exponent, % or currency."""
    grouped = f"[1-9][0-9]{{0,2}}(?:(?:[{thousands}]|{_GROUP_MARK})[0-9]{{3}})+"
    digits = f"(?:(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return (
        f"{_SIGN}(?:{digits}(?:[eE][-+]?[0-9]+|{_GAP}?(?:%|{_CURRENCY}))?"
        f"|{_CURRENCY}{_GAP}?{digits}|(?i:inf|infinity))|{_CURRENCY}{_GAP}?-{digits}"
    )


NUMBER_WITH = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
NUMBER = "|".join(NUMBER_WITH.values())


def is_number(cell: str) -> bool:
    """Whether a cell is a number, under either decimal mark."""
    return re.fullmatch(NUMBER, cell) is not None


def _parse_plain_numbers(values: CellColumn) -> NumberParses:
    """Parse plain numbers, such as 12 or 1.5e3, with Arrow's fast cast."""
    if whole := values.cast(pa.int64()):
        return NumberParses({} if _is_identifier(values, whole) else {"": whole})
    real = values.cast(pa.float64())
    if real is None or values.all_match("[0-9]+"):  # digits that overflow are an identifier
        return NumberParses()
    # One value usually rules out the other mark, and spares each column a large expression.
    first = next((value for value in values[0][:5].to_pylist() if value), "0")
    is_open = re.fullmatch(NUMBER_WITH[","], first) and values.all_match(NUMBER_WITH[","])
    return NumberParses({} if is_open else {".": real})


def parse_numbers(values: CellColumn) -> NumberParses:
    """Parse a column of trimmed text as numbers, under each decimal mark that fits."""
    if plain := _parse_plain_numbers(values):
        return plain
    marks = [mark for mark, pattern in NUMBER_WITH.items() if values.all_match(pattern)]
    if not marks or values.all_match("-?[0-9]+") or (unit := _only_unit(values)) is None:
        return NumberParses()
    if len(marks) == 2 and values.all_match("[^.,]*"):
        return NumberParses({"": _parse(values, ".")}, unit)
    found = {mark: _parse(values, mark) for mark in marks}
    if len(marks) == 2:
        return NumberParses(found, unit, "." if _points_group_digits(values, found["."]) else None)
    if marks == [","] and (ticks := _option_lists(values)):
        mark = "," if _are_rising_options(ticks) else None
        return NumberParses(found, unit, mark, _could_be_options(ticks))
    return NumberParses(found, unit)


def _choose_mark(
    column: NumberParses, table: Iterable[NumberParses], *, known: str | None, usual: str | None
) -> str | None:
    """Choose a column's decimal mark, as a key of `by_mark`; None if it must stay text.

    Columns of the ``table`` that fit only one mark decide what 1,234 or 1.234 means. If there are
    none, the mark ``known`` from a model's fitted file is used, and then the ``usual`` one.
    """
    if "," not in column.by_mark:
        return next(iter(column.by_mark), None)
    shown = {other.implied_mark for other in table} - {""} or {known} - {None}
    if not shown and usual == "." in column.by_mark:
        # With nothing to go by, 1.234 is read as most files mean it, but 1,234 is left open.
        is_point = any(map(_is_smaller, column.by_mark["."], column.by_mark[","]))
        shown = {"."} if is_point else set()
    mark = shown.pop() if len(shown) == 1 else None
    return mark if mark in column.by_mark and (mark != column.doubtful or mark == known) else None


def parse_or_nan(values: pa.Array, mark: str) -> Floats:
    """Parse the numbers in a column of cells, giving NaN for anything else."""
    plain = (
        cast_or_none(values, pa.float64()) if mark == "." or values.type != pa.string() else None
    )
    if plain is None:
        values = clean_text(values)
        values = pc.if_else(matches(values, NUMBER_WITH[mark]), values, None)
        plain = cast_or_none(_strip_notation(values, mark), pa.float64())
    found = np.full(len(values), np.nan) if plain is None else np.asarray(plain, dtype=float)
    return np.where(np.isfinite(found), found, np.nan)


def _find_two_spellings(
    text: CellColumn, numbers: CellColumn, mark: str, ignored: Sequence[float]
) -> list[str]:
    """Find two spellings of one number, such as 1.1 and 1.10, which may be different codes.

    Returns an empty list if there are none, or if the numbers are too long or too many to be codes.
    """
    if (pc.max(pc.binary_length(text[0][:PROBE_ROWS])).as_py() or 0) > _LONGEST_CODE:
        return []
    if mark and _is_padded_alike(text, mark):
        return []
    first: dict[float, str] = {}
    for words, values in zip(text, numbers, strict=True):
        for word, value in _with_spare_zero(words, values):
            if value in ignored:
                continue
            if first.setdefault(value, word).lstrip("-") != word.lstrip("-"):  # -0.0 is 0.0
                return [first[value], word]
        if len(first) > _MOST_CODES:
            return []
    # What is left is a number that has a spare zero in some rows and none in others.
    shortest = {_strip_zeros(word): word for word in first.values()}
    for words in text if shortest else ():
        shorter = words.filter(pc.less_equal(pc.binary_length(words), max(map(len, shortest))))
        if found := shorter.filter(is_among(shorter, shortest))[:1].to_pylist():
            return [found[0], shortest[found[0]]]
    return []


def _is_padded_alike(text: CellColumn, mark: str) -> bool:
    """Whether trailing zeros only pad numbers to a fixed minimum of decimals, as programs do.

    Such a column has one spelling of each number, and its raw bytes show that quickly.
    """
    fewest, most_padded = _LONGEST_CODE, 0
    for part in (part for block in text for part in chunks_of(block)):
        bounds, letters = text_bytes(part)
        is_mark, ends = letters == ord(mark), bounds[1:]
        if part.null_count:
            ends = ends[np.diff(bounds) > 0]
        if np.count_nonzero(is_mark) != len(ends):
            return False
        decimals = ends - 1 - np.flatnonzero(is_mark)
        fewest = decimals.min(initial=fewest)
        most_padded = (decimals * (letters.take(ends - 1) == ord("0"))).max(initial=most_padded)
    return bool(most_padded <= fewest)


def _strip_zeros(word: str) -> str:
    """Strip a number's redundant leading and trailing zeros.

    >>> _strip_zeros("1.10"), _strip_zeros("010"), _strip_zeros("20,00"), _strip_zeros("0.50")
    ('1.1', '10', '20', '0.5')
    """
    word = re.sub("^0+(?=[0-9])", "", word)
    return word if word.isdigit() else word.rstrip("0").rstrip(".,")


def _with_spare_zero(words: pa.Array, values: pa.Array) -> Iterator[tuple[str, float]]:
    """Find the distinct cells with a redundant zero, such as 1.10 or 01.1, and their values."""
    starts, ends = np.concatenate([end_bytes(part) for part in chunks_of(words)], axis=1) == ord(
        "0"
    )
    chosen = pc.or_(pc.and_(pc.greater_equal(values, 1), starts), ends)
    words, values = words.filter(chosen), values.filter(chosen)
    distinct = pc.unique(words)
    spare = distinct.filter(matches(distinct, "0[0-9][0-9.,]*|-?[0-9]*[.,][0-9]*0"))
    worth = values.take(pc.index_in(spare, words)) if len(spare) else values[:0]
    return zip(spare.to_pylist(), worth.to_pylist(), strict=True)


def _is_identifier(values: CellColumn, whole: CellColumn) -> bool:
    """Whether parsing would lose digits: leading zeros, or the end of a very long integer."""
    for block in values:
        if any_true(pc.and_(pc.starts_with(block, "0"), pc.greater(pc.binary_length(block), 1))):
            return True
    return values.has_missing() and any(
        any_true(pc.greater(pc.abs(block), _EXACT_WHOLE)) for block in whole
    )


def _only_unit(values: CellColumn) -> str | None:
    """Find the shared % or currency sign; None for two signs, or a % on only some values."""
    units, all_have_one = set(), True
    for block in values:
        signs = pc.extract_regex(block, f"(?P<sign>%|{_CURRENCY})")
        units.update(pc.unique(pc.struct_field(signs, "sign").drop_null()).to_pylist())
        all_have_one &= signs.null_count == block.null_count
    return "".join(units) if len(units) <= 1 and (units != {"%"} or all_have_one) else None


def _points_group_digits(values: CellColumn, as_decimals: CellColumn) -> bool:
    """Whether the points seem to be thousands separators, as in 950 and 1.250.

    Read as decimals, the values with no point would be the largest, or would lack the trailing
    zeros that the others have.
    """
    largest, has_last_zero = {False: 0.0, True: 0.0}, False
    for text, numbers in zip(values, as_decimals, strict=True):
        pointed = pc.match_substring(text, ".")
        has_last_zero |= any_true(pc.match_substring_regex(text, r"\.[0-9]{2}0"))
        for has_point, chosen in (True, pointed), (False, pc.invert(pointed)):
            size = pc.max(pc.abs(numbers.filter(chosen))).as_py()
            largest[has_point] = max(largest[has_point], size or 0)
    return 0 < largest[True] < largest[False] or (has_last_zero and largest[False] > 0)


def _option_lists(values: CellColumn) -> list[tuple[int, ...]]:
    """The distinct values split at the comma, if every part could be an option's number."""
    if not values.all_match(_OPTION_LIST):
        return []
    distinct = {value for block in values for value in pc.unique(block).drop_null().to_pylist()}
    return [tuple(map(int, value.split(","))) for value in distinct]


def _could_be_options(ticks: Sequence[tuple[int, ...]]) -> bool:
    """Whether each list could answer one question: its numbers are small and none is repeated.

    If only 5 ever follows the comma, halves are the likelier meaning.
    """
    are_halves = all(each[1:] in ((), (5,)) for each in ticks)
    return not are_halves and all(
        max(each) <= _MOST_OPTIONS and len(set(each)) == len(each) for each in ticks
    )


def _are_rising_options(ticks: Sequence[tuple[int, ...]]) -> bool:
    """Whether these look like options ticked in rising order: 1, 2, "1,3", 3, "2,3"."""
    pairs = [each for each in ticks if len(each) == 2]
    firsts, seconds = {each[0] for each in ticks}, {second for _, second in pairs}
    is_in_order = all(first < second for first, second in pairs)
    # Options are numbered closely. Halves and quarters are the commonest decimals.
    is_close = max(seconds) <= max(firsts) + 2 and (len(pairs) < len(ticks) or firsts & seconds)
    return is_in_order and bool(is_close) and not seconds <= {5, 25, 75}


def _parse(values: CellColumn, decimal: str) -> CellColumn:
    plain = values.map(partial(_strip_notation, decimal=decimal))
    return plain.cast(pa.int64()) or plain.map(lambda block: block.cast(pa.float64()))


def _strip_notation(values: pa.Array, decimal: str) -> pa.Array:
    """Rewrite numbers so that Arrow can cast them: no separators, currency or percent sign."""
    thousands = "," if decimal == "." else "."
    values = pc.replace_substring_regex(values, f"[{thousands}]|{_GROUP_MARK}|{_CURRENCY}", "")
    for written, plain in ((",", "."), ("\u2212", "-"), ("%", "e-2")):
        values = pc.replace_substring(values, written, plain)
    return values


def _is_smaller(first: pa.Array, second: pa.Array) -> bool:
    """Whether any value is smaller in the first parse, which then took the mark as decimal."""
    sizes = (pc.abs(reading.cast(pa.float64(), safe=False)) for reading in (first, second))
    return any_true(pc.less(*sizes))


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


def _parse_dates(values: CellColumn, known: str | None) -> tuple[CellColumn, str | None] | None:
    """Parse a column of trimmed text as dates; None if they are not dates, or are ambiguous.

    Also returns the order of day and month, if the values show it. An order that is ``known`` from
    a model's fitted file resolves an ambiguity.
    """
    if not values.all_match(f"(?:{'|'.join(_ORDERS)}){_TIME}"):
        return None
    first = next(present[0].as_py() for block in values if len(present := block.drop_null()))
    parses = values.map(partial(_parse_distinct_dates, first=first))
    layouts = sorted(set.intersection(*map(set, parses)))
    one, *others = [each for each in layouts if _date_order(each) == known] or layouts or [""]
    if not one or any(not found[one].equals(found[o]) for o in others for found in parses):
        return None
    is_shown = not others and _date_order(one) in ("dmY", "mdY")
    return parses.map(itemgetter(one)), _date_order(one) if is_shown else None


def _parse_durations(values: CellColumn) -> CellColumn | None:
    """Parse durations or times of day. 5:30 is not accepted, as it may be hours or minutes."""
    return values.map(_to_durations) if values.all_match(DURATION) else None


def _to_durations(values: pa.Array) -> pa.Array:
    distinct = pc.unique(values).drop_null()
    days = np.array([parse_value(each, "duration") for each in distinct.to_pylist()])
    spans = np.round(days * 86_400e6).astype("timedelta64[us]")
    return pc.take(pa.array(spans), pc.index_in(values, distinct))


def _date_order(layout: str) -> str:
    """The order of the parts in a date format: "dmY" for "%d/%m/%Y"."""
    return "".join(re.findall("%(.)", layout)[:3])


def _parse_distinct_dates(values: pa.Array, first: str) -> dict[str, pa.Array]:
    """Like `parse_date_formats`, but parse each distinct value only once."""
    distinct = pc.unique(values).drop_null()
    positions, found = pc.index_in(values, distinct), parse_date_formats(distinct, first)
    return {layout: pc.take(pa.array(dates), positions) for layout, dates in found.items()}


def parse_date_formats(values: pa.Array, first: str | None = None) -> dict[str, pd.DatetimeIndex]:
    """Parse dates under each format, such as '%d/%m/%Y', that fits every value.

    The formats are those that the column's ``first`` value could be in.
    """
    first, text = first or values[0].as_py(), pd.Index(values.to_pandas())
    found = {}
    for shape, orders in (_ORDERS | _SHORT_YEAR_ORDERS).items():
        if not (date := re.match(f"(?:{shape})(?![0-9])", first)):
            continue
        for order in orders:
            layout = re.sub(_PART, "%{}", date[0]).format(*order)
            layout += _time_layout(first[date.end() :])
            lenient = "ISO8601" if order == "Ymd" else layout
            # Times with an offset become UTC; the others keep their face value.
            dates = pd.to_datetime(text, format=lenient, errors="coerce", utc=True)
            if not dates.hasnans:
                found[layout] = dates.tz_localize(None).as_unit("us")
    return found


def _time_layout(time: str) -> str:
    """Infer the strptime format of the time that follows a date.

    >>> _time_layout(" 9:30 PM")
    ' %I:%M %p'
    """
    time, half_day = re.subn("[AaPp][Mm]", "%p", re.sub("Z|[-+][0-9:]+", "%z", time))
    for code in ("%I" if half_day else "%H", "%M", "%S", "%f"):
        time = re.sub("[0-9]+", code, time, count=1)
    return time
