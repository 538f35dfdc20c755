"""Numbers as people write them: with either decimal mark, grouped digits, money or percent."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read.text import all_match, any_true, cast_or_none

_SIGN = "[-+\u2212]?"
_GAP = "[ \xa0\u2009\u202f]"
_GROUP_MARK = f"(?:{_GAP}|['\u2019])"
_CURRENCY = "[$€£¥₹]"
_EXACT_WHOLE = 2**53  # above this, floats skip whole numbers


def _pattern(decimal: str, thousands: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}(?:(?:[{thousands}]|{_GROUP_MARK})[0-9]{{3}})+"
    digits = f"(?:(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return (
        f"{_SIGN}(?:{digits}(?:[eE][-+]?[0-9]+|{_GAP}?(?:%|{_CURRENCY}))?"
        f"|{_CURRENCY}{_GAP}?{digits}|(?i:inf|infinity))|{_CURRENCY}{_GAP}?-{digits}"
    )


NUMBER_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}
NUMBER = "|".join(NUMBER_WITH.values())

# A column's numbers under each decimal mark that suits it; under "" if it holds no mark.
Readings = Mapping[str, pa.Array]


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def plain_readings(values: pa.Array) -> Readings:
    """The readings of numbers written as programs write them, at the parser's full speed."""
    whole = cast_or_none(values, pa.int64())
    if whole is not None:
        return {} if _is_identifier(values, whole) else {"": whole}
    real = cast_or_none(values, pa.float64())
    if real is None or all_match(values, "[0-9]+"):  # digits that overflow are an identifier
        return {}
    # One value usually rules out the other mark, and spares each column a large expression.
    first = next((value for value in values[:5].to_pylist() if value), "0")
    is_open = re.fullmatch(NUMBER_WITH[","], first) and all_match(values, NUMBER_WITH[","])
    return {} if is_open else {".": real}


def readings(values: pa.Array) -> Readings:
    """Every way to read a column of tidy text as numbers."""
    if plain := plain_readings(values):
        return plain
    marks = [mark for mark, pattern in NUMBER_WITH.items() if all_match(values, pattern)]
    if not marks or all_match(values, "-?[0-9]+") or not _has_one_unit(values):
        return {}
    if len(marks) == 2 and not any_true(pc.match_substring_regex(values, "[.,]")):
        return {"": _parse(values, ".")}
    return {mark: _parse(values, mark) for mark in marks}


def _is_identifier(values: pa.Array, whole: pa.Array) -> bool:
    """Whether reading the digits as numbers would lose some: leading zeros, or the last few."""
    if any_true(pc.and_(pc.starts_with(values, "0"), pc.greater(pc.binary_length(values), 1))):
        return True
    return whole.null_count > 0 and any_true(pc.greater(pc.abs(whole), _EXACT_WHOLE))


def _has_one_unit(values: pa.Array) -> bool:
    """Whether the values share a scale: no two currencies, and a percent sign on all or none."""
    signs = pc.extract_regex(values, f"(?P<sign>%|{_CURRENCY})")
    units = pc.unique(pc.struct_field(signs, "sign").drop_null()).to_pylist()
    return len(units) <= 1 and (units != ["%"] or signs.null_count == values.null_count)


def _parse(values: pa.Array, decimal: str) -> pa.Array:
    thousands = "," if decimal == "." else "."
    values = pc.replace_substring_regex(values, f"[{thousands}]|{_GROUP_MARK}|{_CURRENCY}", "")
    for written, plain in ((",", "."), ("\u2212", "-"), ("%", "e-2")):
        values = pc.replace_substring(values, written, plain)
    whole = cast_or_none(values, pa.int64())
    return values.cast(pa.float64()) if whole is None else whole


def choose_readings(
    columns: Sequence[Readings], *, decimal: str | None, point_is_usual: bool
) -> list[pa.Array | None]:
    """One reading of each column, or None where it has none or the file cannot settle it.

    Columns that suit only one decimal mark show how the file means 1,234 or 1.234.
    """
    shown = {mark for column in columns if len(column) == 1 for mark in column} - {""}
    if decimal is None and len(shown) == 1:
        (decimal,) = shown

    def choose(column: Readings) -> pa.Array | None:
        if "," not in column:
            return next(iter(column.values()), None)
        if decimal is not None:
            return column.get(decimal)
        # With nothing to go by, 1.234 is read as most files mean it, but 1,234 is left open.
        if point_is_usual and not shown and _is_smaller(column["."], column[","]):
            return column["."]
        return None

    return [choose(column) for column in columns]


def _is_smaller(first: pa.Array, second: pa.Array) -> bool:
    """Whether the first reading is the one that takes the mark for a decimal mark."""
    sizes = (pc.abs(reading.cast(pa.float64(), safe=False)) for reading in (first, second))
    return any_true(pc.less(*sizes))
