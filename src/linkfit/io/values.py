"""Parse text as missing values, numbers, dates and durations. An ambiguous column stays text."""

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
from linkfit.data.columns import DURATION, TEXT, value_of
from linkfit.data.metadata import PLAIN
from linkfit.data.source import threaded_map
from linkfit.io.cells import (
    PROBE,
    Cells,
    among,
    any_true,
    cast_or_none,
    chunks_of,
    end_bytes,
    matches,
    text_bytes,
    tidy,
)
from linkfit.io.formats import ReadOptions

_SIGN = "[-+\u2212]?"
_GAP = "[ \xa0\u2009\u202f]"
_GROUP_MARK = f"(?:{_GAP}|['\u2019])"
_CURRENCY = "[$€£¥₹]"
_EXACT_WHOLE = 2**53  # above this, floats skip whole numbers
_LONGEST_CODE = 12
_MOST_CODES = 100_000


def _pattern(decimal: str, thousands: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}(?:(?:[{thousands}]|{_GROUP_MARK})[0-9]{{3}})+"
    digits = f"(?:(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return (
        f"{_SIGN}(?:{digits}(?:[eE][-+]?[0-9]+|{_GAP}?(?:%|{_CURRENCY}))?"
        f"|{_CURRENCY}{_GAP}?{digits}|(?i:inf|infinity))|{_CURRENCY}{_GAP}?-{digits}"
    )


NUMBER_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}
NUMBER = "|".join(NUMBER_WITH.values())

_TICKS = "[1-9][0-9]?(?:,[1-9][0-9]?)?"
_MOST_OPTIONS = 20


@dataclass(frozen=True)
class Readings:
    """Every way to read a column as numbers."""

    by_mark: Mapping[str, Cells] = field(default_factory=dict)
    """Its values under each decimal mark that suits it; under "" if it holds no mark."""

    unit: str = ""
    """Its percent or currency sign."""

    doubtful: str | None = None
    """A mark that it holds, which looks more like a separator than a decimal mark."""

    may_be_options: bool = False
    """Whether every value could also be a list of ticked options, in any order."""

    def __bool__(self) -> bool:
        return bool(self.by_mark)

    @property
    def shown(self) -> str:
        """The decimal mark that it shows its file to have, if any."""
        return next(iter(self.by_mark)) if len(self.by_mark) == 1 and not self.doubtful else ""


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def plain_readings(values: Cells) -> Readings:
    """The readings of numbers written as programs write them, at the parser's full speed."""
    if whole := values.cast(pa.int64()):
        return Readings({} if _is_identifier(values, whole) else {"": whole})
    real = values.cast(pa.float64())
    if real is None or values.all_match("[0-9]+"):  # digits that overflow are an identifier
        return Readings()
    # One value usually rules out the other mark, and spares each column a large expression.
    first = next((value for value in values[0][:5].to_pylist() if value), "0")
    is_open = re.fullmatch(NUMBER_WITH[","], first) and values.all_match(NUMBER_WITH[","])
    return Readings({} if is_open else {".": real})


def readings(values: Cells) -> Readings:
    """Every way to read a column of tidy text as numbers."""
    if plain := plain_readings(values):
        return plain
    marks = [mark for mark, pattern in NUMBER_WITH.items() if values.all_match(pattern)]
    if not marks or values.all_match("-?[0-9]+") or (unit := _only_unit(values)) is None:
        return Readings()
    if len(marks) == 2 and values.all_match("[^.,]*"):
        return Readings({"": _parse(values, ".")}, unit)
    found = {mark: _parse(values, mark) for mark in marks}
    if len(marks) == 2:
        return Readings(found, unit, "." if _points_group_digits(values, found["."]) else None)
    if marks == [","] and (ticks := _option_lists(values)):
        mark = "," if _commas_part_lists(ticks) else None
        return Readings(found, unit, mark, _could_be_options(ticks))
    return Readings(found, unit)


def choose_mark(
    column: Readings, table: Iterable[Readings], *, known: str | None, usual: str | None
) -> str | None:
    """The key of one reading of a column; None where it has none, or the file cannot settle it.

    The table's columns that suit only one decimal mark show how it means 1,234 or 1.234. Where
    they show none, a mark that is ``known`` from a like file holds, and then the ``usual`` one.
    """
    if "," not in column.by_mark:
        return next(iter(column.by_mark), None)
    shown = {other.shown for other in table} - {""} or {known} - {None}
    if not shown and usual == "." in column.by_mark:
        # With nothing to go by, 1.234 is read as most files mean it, but 1,234 is left open.
        is_point = any(map(_is_smaller, column.by_mark["."], column.by_mark[","]))
        shown = {"."} if is_point else set()
    mark = shown.pop() if len(shown) == 1 else None
    return mark if mark in column.by_mark and (mark != column.doubtful or mark == known) else None


def leniently(values: pa.Array, mark: str) -> Floats:
    """The numbers in a column of cells, and NaN for whatever else it holds."""
    plain = (
        cast_or_none(values, pa.float64()) if mark == "." or values.type != pa.string() else None
    )
    if plain is None:
        values = tidy(values)
        values = pc.if_else(matches(values, NUMBER_WITH[mark]), values, None)
        plain = cast_or_none(_plainly_written(values, mark), pa.float64())
    found = np.full(len(values), np.nan) if plain is None else np.asarray(plain, dtype=float)
    return np.where(np.isfinite(found), found, np.nan)


def two_spellings(text: Cells, numbers: Cells, mark: str, ignored: Sequence[float]) -> list[str]:
    """Two ways in which a column writes one number, as 1.1 and 1.10; none, if it has no such pair.

    Numbers that are long, or very many, are no codes.
    """
    if (pc.max(pc.binary_length(text[0][:PROBE])).as_py() or 0) > _LONGEST_CODE:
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
    shortest = {_shortest(word): word for word in first.values()}
    for words in text if shortest else ():
        shorter = words.filter(pc.less_equal(pc.binary_length(words), max(map(len, shortest))))
        if found := shorter.filter(among(shorter, shortest))[:1].to_pylist():
            return [found[0], shortest[found[0]]]
    return []


def _is_padded_alike(text: Cells, mark: str) -> bool:
    """Whether last zeros only fill up a least number of decimals, as programs write them.

    Such a column has one spelling of each number, and its bytes tell that quickly.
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


def _shortest(word: str) -> str:
    """A number without its spare zeros.

    >>> _shortest("1.10"), _shortest("010"), _shortest("20,00"), _shortest("0.50")
    ('1.1', '10', '20', '0.5')
    """
    word = re.sub("^0+(?=[0-9])", "", word)
    return word if word.isdigit() else word.rstrip("0").rstrip(".,")


def _with_spare_zero(words: pa.Array, values: pa.Array) -> Iterator[tuple[str, float]]:
    """The distinct cells such as 1.10 or 01.1, each with its number."""
    starts, ends = np.concatenate([end_bytes(part) for part in chunks_of(words)], axis=1) == ord(
        "0"
    )
    chosen = pc.or_(pc.and_(pc.greater_equal(values, 1), starts), ends)
    words, values = words.filter(chosen), values.filter(chosen)
    distinct = pc.unique(words)
    spare = distinct.filter(matches(distinct, "0[0-9][0-9.,]*|-?[0-9]*[.,][0-9]*0"))
    worth = values.take(pc.index_in(spare, words)) if len(spare) else values[:0]
    return zip(spare.to_pylist(), worth.to_pylist(), strict=True)


def _is_identifier(values: Cells, whole: Cells) -> bool:
    """Whether reading the digits as numbers would lose some: leading zeros, or the last few."""
    for block in values:
        if any_true(pc.and_(pc.starts_with(block, "0"), pc.greater(pc.binary_length(block), 1))):
            return True
    return values.has_gaps() and any(
        any_true(pc.greater(pc.abs(block), _EXACT_WHOLE)) for block in whole
    )


def _only_unit(values: Cells) -> str | None:
    """The sign that the values share; None for two currencies, or a percent sign on only some."""
    units, all_have_one = set(), True
    for block in values:
        signs = pc.extract_regex(block, f"(?P<sign>%|{_CURRENCY})")
        units.update(pc.unique(pc.struct_field(signs, "sign").drop_null()).to_pylist())
        all_have_one &= signs.null_count == block.null_count
    return "".join(units) if len(units) <= 1 and (units != {"%"} or all_have_one) else None


def _points_group_digits(values: Cells, as_decimals: Cells) -> bool:
    """Whether values with three digits after a point stand beside whole ones, as in 950, 1.250.

    As decimals, the whole ones would be the larger, or would lack the zeros that others end with.
    """
    largest, has_last_zero = {False: 0.0, True: 0.0}, False
    for text, numbers in zip(values, as_decimals, strict=True):
        pointed = pc.match_substring(text, ".")
        has_last_zero |= any_true(pc.match_substring_regex(text, r"\.[0-9]{2}0"))
        for has_point, chosen in (True, pointed), (False, pc.invert(pointed)):
            size = pc.max(pc.abs(numbers.filter(chosen))).as_py()
            largest[has_point] = max(largest[has_point], size or 0)
    return 0 < largest[True] < largest[False] or (has_last_zero and largest[False] > 0)


def _option_lists(values: Cells) -> list[tuple[int, ...]]:
    """The distinct values split at the comma, if every part could be an option's number."""
    if not values.all_match(_TICKS):
        return []
    distinct = {value for block in values for value in pc.unique(block).drop_null().to_pylist()}
    return [tuple(map(int, value.split(","))) for value in distinct]


def _could_be_options(ticks: Sequence[tuple[int, ...]]) -> bool:
    """Whether each list could answer one question: its numbers are small, and none is repeated."""
    return all(max(each) <= _MOST_OPTIONS and len(set(each)) == len(each) for each in ticks)


def _commas_part_lists(ticks: Sequence[tuple[int, ...]]) -> bool:
    """Whether these look like the options that people ticked: 1, 2, "1,3", 3, "2,3"."""
    pairs = [each for each in ticks if len(each) == 2]
    firsts, seconds = {each[0] for each in ticks}, {second for _, second in pairs}
    is_in_order = all(first < second for first, second in pairs)
    # Options are numbered closely. Halves and quarters are the commonest decimals.
    is_close = max(seconds) <= max(firsts) + 2 and (len(pairs) < len(ticks) or firsts & seconds)
    return is_in_order and bool(is_close) and not seconds <= {5, 25, 75}


def _parse(values: Cells, decimal: str) -> Cells:
    plain = values.map(partial(_plainly_written, decimal=decimal))
    return plain.cast(pa.int64()) or plain.map(lambda block: block.cast(pa.float64()))


def _plainly_written(values: pa.Array, decimal: str) -> pa.Array:
    thousands = "," if decimal == "." else "."
    values = pc.replace_substring_regex(values, f"[{thousands}]|{_GROUP_MARK}|{_CURRENCY}", "")
    for written, plain in ((",", "."), ("\u2212", "-"), ("%", "e-2")):
        values = pc.replace_substring(values, written, plain)
    return values


def _is_smaller(first: pa.Array, second: pa.Array) -> bool:
    """Whether the first reading is the one that takes the mark for a decimal mark."""
    sizes = (pc.abs(reading.cast(pa.float64(), safe=False)) for reading in (first, second))
    return any_true(pc.less(*sizes))


@dataclass(frozen=True)
class _Examined:
    """A column as far as it can be read alone: which reading holds depends on the others."""

    values: Cells
    readings: Readings = field(default_factory=Readings)
    date_order: str | None = None
    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    """Under each decimal mark, any two ways in which it writes one number."""


@dataclass(frozen=True)
class Typed:
    """A column of numbers, booleans, times or text."""

    values: Cells
    is_nullable: bool
    """Whether these are booleans with gaps, for which pandas has a type of its own."""

    decimal: str | None
    unit: str
    date_order: str | None
    spellings: list[str]


class Columns:
    """A table's columns, each typed when it is first asked for."""

    def __init__(
        self,
        cells: Sequence[Cells],
        options: ReadOptions,
        delimiter: str | None,
        as_text: Collection[int] = (),
    ) -> None:
        self.cells, self.options, self.as_text = cells, options, as_text
        # A fitted file speaks for this one only if the two have the same dialect.
        self.like = options.like if options.like.delimiter == delimiter else PLAIN
        self.usual_mark = "," if "," in (usual_mark(delimiter), options.like.decimal) else "."
        self.comma_is_separator = delimiter == "," and self.usual_mark == "."
        self.examined: dict[int, _Examined] = {}
        self.typed: dict[int, Typed] = {}

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, place: int) -> Typed:
        if place not in self.typed:
            column = self._examined(place)
            mark = self._mark(column.readings)
            values = column.values if mark is None else column.readings.by_mark[mark]
            values = _with_room_for_gaps(values, codes(self.options.missing))
            self.typed[place] = Typed(
                values,
                is_nullable=values.type == pa.bool_() and values.has_gaps(),
                decimal=mark or None,
                unit="" if mark is None else column.readings.unit,
                date_order=column.date_order,
                spellings=[] if mark is None else column.spellings.get(mark, []),
            )
        return self.typed[place]

    def examine(self, places: Iterable[int], threads: int | None) -> None:
        """Do the bulk of the work on these columns now, on several threads."""
        list(threaded_map(self._examined, places, threads))

    def _mark(self, readings: Readings) -> str | None:
        if (given := self.options.decimal) and "," in readings.by_mark:
            return given if given in readings.by_mark else None
        table = (self._examined(other).readings for other in range(len(self)))
        if self.comma_is_separator:  # so "3,1" is no evidence of a decimal comma
            table = (other for other in table if not other.may_be_options)
        return choose_mark(readings, table, known=self.like.decimal, usual=self.usual_mark)

    def _examined(self, place: int) -> _Examined:
        if place not in self.examined:
            cells, missing = self.cells[place], self.options.missing
            if place in self.as_text:
                text = cells.map(lambda block: tidy(block.cast(pa.string())))
                self.examined[place] = _labels(text, missing)
            else:
                self.examined[place] = _examine(cells, missing, self.like.date_order)
        return self.examined[place]


def usual_mark(delimiter: str | None) -> str:
    """The decimal mark that goes with a delimiter. Semicolons are those of a decimal comma."""
    return "," if delimiter == ";" else "."


def _examine(cells: Cells, missing: Collection[str], date_order: str | None) -> _Examined:
    if cells.type == pa.float64():  # a sheet's numbers, which are floats even when whole
        return _Examined(cells.cast(pa.int64()) or cells)
    if not cells.is_blank() and (plain := plain_readings(cells)):
        return _numbers(cells, plain, missing)
    cells = cells.map(tidy)
    values = cells.map(partial(without, spellings={*MISSING, *MISSING_UNLESS_LABELS, *missing}))
    if values.is_blank():
        return _Examined(values.map(lambda block: block.cast(pa.float64())))
    if possible := readings(values):
        return _numbers(values, possible, missing)
    if values.all_match("(?i:true|false)"):
        return _Examined(values.map(lambda block: pc.equal(pc.ascii_lower(block), "true")))
    if dates := read_dates(values, date_order):
        return _Examined(dates[0], date_order=dates[1])
    if durations := read_durations(values):
        return _Examined(durations)
    return _labels(cells, missing)


def _numbers(text: Cells, readings: Readings, missing: Collection[str]) -> _Examined:
    spellings = {
        mark: two_spellings(text, values, mark, codes(missing))
        for mark, values in readings.by_mark.items()
        if values.type == pa.float64() and not readings.unit
    }
    return _Examined(text, readings, spellings=spellings)


def _labels(cells: Cells, missing: Collection[str]) -> _Examined:
    surely = MISSING.difference(*map(doubtful, cells))
    return _Examined(cells.map(partial(without, spellings={*surely, *missing})))


def _with_room_for_gaps(values: Cells, missing: Sequence[float]) -> Cells:
    """Whole numbers with gaps, or with codes that will be gaps, are floats in every block."""
    has_codes = (np.isin(block, missing).any() for block in (values if missing else ()))
    if values.type == pa.int64() and (values.has_gaps() or any(has_codes)):
        return values.map(lambda block: block.cast(pa.float64(), safe=False))
    return values


def to_series(column: Typed, block: int) -> "pd.Series[Any]":
    """One block of a column, in the type that pandas has for all of it."""
    values = column.values[block]
    if column.is_nullable:
        return values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    if values.type == pa.string():
        text = values.to_pandas().astype(TEXT)
        return text.mask(text.isna()) if values.null_count else text
    # Joined by NumPy, because a view of Arrow's memory could not be edited.
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks_of(values)]
    return pd.Series(np.concatenate(parts or [np.empty(0)]), copy=False)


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
# These leave the century open, so they are never read. 1.2.10 is more likely a version.
_SHORT_YEAR_ORDERS = {
    f"{_SHORT}/{_SHORT}/[0-9]{{2}}|[0-9]{{2}}[-.][0-9]{{2}}[-.][0-9]{{2}}": ["dmy", "mdy"],
    f"{_SHORT}[-/ ]{_MONTH}[-/ ][0-9]{{2}}": ["dby", "dBy"],
}
DATE = f"(?:{'|'.join(_ORDERS | _SHORT_YEAR_ORDERS)}){_TIME}"
_PART = "[0-9]+|[A-Za-z]+"


def read_dates(values: Cells, known: str | None) -> tuple[Cells, str | None] | None:
    """The dates in a column of tidy text, and the order of their day and month if that shows.

    There must be just one way to read them all, unless the order is ``known`` from a like file.
    """
    if not values.all_match(f"(?:{'|'.join(_ORDERS)}){_TIME}"):
        return None
    first = next(present[0].as_py() for block in values if len(present := block.drop_null()))
    readings = values.map(partial(_row_readings, first=first))
    layouts = sorted(set.intersection(*map(set, readings)))
    one, *others = [each for each in layouts if _order(each) == known] or layouts or [""]
    if not one or any(not found[one].equals(found[o]) for o in others for found in readings):
        return None
    is_shown = not others and _order(one) in ("dmY", "mdY")
    return readings.map(itemgetter(one)), _order(one) if is_shown else None


def read_durations(values: Cells) -> Cells | None:
    """The durations or times of day in a column of tidy text. 5:30 could be hours or minutes."""
    return values.map(_durations) if values.all_match(DURATION) else None


def _durations(values: pa.Array) -> pa.Array:
    distinct = pc.unique(values).drop_null()
    days = np.array([value_of(each, "duration") for each in distinct.to_pylist()])
    spans = np.round(days * 86_400e6).astype("timedelta64[us]")
    return pc.take(pa.array(spans), pc.index_in(values, distinct))


def _order(layout: str) -> str:
    return "".join(re.findall("%(.)", layout)[:3])


def _row_readings(values: pa.Array, first: str) -> dict[str, pa.Array]:
    distinct = pc.unique(values).drop_null()
    positions, found = pc.index_in(values, distinct), date_readings(distinct, first)
    return {layout: pc.take(pa.array(dates), positions) for layout, dates in found.items()}


def date_readings(values: pa.Array, first: str | None = None) -> dict[str, pd.DatetimeIndex]:
    """The dates under each format, such as '%d/%m/%Y', that suits every value.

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
    """The format of what follows a date.

    >>> _time_layout(" 9:30 PM")
    ' %I:%M %p'
    """
    time, half_day = re.subn("[AaPp][Mm]", "%p", re.sub("Z|[-+][0-9:]+", "%z", time))
    for code in ("%I" if half_day else "%H", "%M", "%S", "%f"):
        time = re.sub("[0-9]+", code, time, count=1)
    return time
