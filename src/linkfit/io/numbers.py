"""Parse cells as numbers, under either decimal mark and with any separators, % or currency."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Floats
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

_SIGN = "[-+\u2212]?"
_GAP = "[ \xa0\u2009\u202f]"
_GROUP_MARK = f"(?:{_GAP}|['\u2019])"
_CURRENCY = "[$€£¥₹]"
_EXACT_WHOLE = 2**53  # above this, floats skip whole numbers
_LONGEST_CODE = 12
_MOST_CODES = 100_000

_OPTION_LIST = "[1-9][0-9]?(?:,[1-9][0-9]?)?"
_MOST_OPTIONS = 20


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


def usual_mark(delimiter: str | None) -> str:
    """The decimal mark that usually goes with a delimiter: a comma for ";", otherwise a point."""
    return "," if delimiter == ";" else "."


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


def parse_plain_numbers(values: CellColumn) -> NumberParses:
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
    if plain := parse_plain_numbers(values):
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


def choose_mark(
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


def find_two_spellings(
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
