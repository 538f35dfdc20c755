"""Numbers as people write them: with either decimal mark, grouped digits, money or percent."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read.cells import Cells
from linkfit.data.read.text import any_true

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
Readings = Mapping[str, Cells]


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def plain_readings(values: Cells) -> Readings:
    """The readings of numbers written as programs write them, at the parser's full speed."""
    if whole := values.cast(pa.int64()):
        return {} if _is_identifier(values, whole) else {"": whole}
    real = values.cast(pa.float64())
    if real is None or values.all_match("[0-9]+"):  # digits that overflow are an identifier
        return {}
    # One value usually rules out the other mark, and spares each column a large expression.
    first = next((value for value in values[0][:5].to_pylist() if value), "0")
    is_open = re.fullmatch(NUMBER_WITH[","], first) and values.all_match(NUMBER_WITH[","])
    return {} if is_open else {".": real}


def readings(values: Cells) -> Readings:
    """Every way to read a column of tidy text as numbers."""
    if plain := plain_readings(values):
        return plain
    marks = [mark for mark, pattern in NUMBER_WITH.items() if values.all_match(pattern)]
    if not marks or values.all_match("-?[0-9]+") or not _has_one_unit(values):
        return {}
    if len(marks) == 2 and values.all_match("[^.,]*"):
        return {"": _parse(values, ".")}
    return {mark: _parse(values, mark) for mark in marks}


def _is_identifier(values: Cells, whole: Cells) -> bool:
    """Whether reading the digits as numbers would lose some: leading zeros, or the last few."""
    for block in values:
        if any_true(pc.and_(pc.starts_with(block, "0"), pc.greater(pc.binary_length(block), 1))):
            return True
    return values.has_gaps() and any(
        any_true(pc.greater(pc.abs(block), _EXACT_WHOLE)) for block in whole
    )


def _has_one_unit(values: Cells) -> bool:
    """Whether the values share a scale: no two currencies, and a percent sign on all or none."""
    units, all_have_one = set(), True
    for block in values:
        signs = pc.extract_regex(block, f"(?P<sign>%|{_CURRENCY})")
        units.update(pc.unique(pc.struct_field(signs, "sign").drop_null()).to_pylist())
        all_have_one &= signs.null_count == block.null_count
    return len(units) <= 1 and (units != {"%"} or all_have_one)


def _parse(values: Cells, decimal: str) -> Cells:
    plain = values.map(partial(_plainly_written, decimal=decimal))
    return plain.cast(pa.int64()) or plain.map(lambda block: block.cast(pa.float64()))


def _plainly_written(values: pa.Array, decimal: str) -> pa.Array:
    thousands = "," if decimal == "." else "."
    values = pc.replace_substring_regex(values, f"[{thousands}]|{_GROUP_MARK}|{_CURRENCY}", "")
    for written, plain in ((",", "."), ("\u2212", "-"), ("%", "e-2")):
        values = pc.replace_substring(values, written, plain)
    return values


def choose_reading(
    column: Readings, table: Iterable[Readings], *, decimal: str | None, point_is_usual: bool
) -> Cells | None:
    """One reading of a column, or None where it has none or the file cannot settle it.

    The table's columns that suit only one decimal mark show how it means 1,234 or 1.234.
    """
    if "," not in column:
        return next(iter(column.values()), None)
    if decimal is not None:
        return column.get(decimal)
    shown = {mark for other in table if len(other) == 1 for mark in other} - {""}
    if len(shown) == 1:
        return column.get(shown.pop())
    # With nothing to go by, 1.234 is read as most files mean it, but 1,234 is left open.
    if point_is_usual and not shown and any(map(_is_smaller, column["."], column[","])):
        return column["."]
    return None


def _is_smaller(first: pa.Array, second: pa.Array) -> bool:
    """Whether the first reading is the one that takes the mark for a decimal mark."""
    sizes = (pc.abs(reading.cast(pa.float64(), safe=False)) for reading in (first, second))
    return any_true(pc.less(*sizes))
