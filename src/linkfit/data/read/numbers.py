"""Numbers as people write them: with either decimal mark, grouped digits, money or percent."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Floats
from linkfit.data.read.cells import Cells
from linkfit.data.read.text import (
    PROBE,
    among,
    any_true,
    cast_or_none,
    chunks_of,
    end_bytes,
    matches,
    text_bytes,
    tidy,
)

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


@dataclass(frozen=True)
class Readings:
    """Every way to read a column as numbers."""

    by_mark: Mapping[str, Cells] = field(default_factory=dict)
    """Its values under each decimal mark that suits it; under "" if it holds no mark."""

    unit: str = ""
    """Its percent or currency sign."""

    doubtful: str | None = None
    """A mark that it holds, which looks more like a separator than a decimal mark."""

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
    return Readings(found, unit, "," if marks == [","] and _commas_part_lists(values) else None)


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


def _commas_part_lists(values: Cells) -> bool:
    """Whether these look like the options that people ticked: 1, 2, "1,3", 3, "2,3"."""
    if not values.all_match(_TICKS):
        return False
    distinct = {value for block in values for value in pc.unique(block).drop_null().to_pylist()}
    ticks = [tuple(map(int, value.split(","))) for value in distinct]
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
