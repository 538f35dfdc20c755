"""Tell a row of totals under a table from a row of data."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read.cells import Cells
from linkfit.data.read.options import setting
from linkfit.data.read.text import tidy
from linkfit.errors import ReadError

_SUMMARY = re.compile(
    r"((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt|mean|average):?( \(.*\))?",
    re.IGNORECASE,
)


def could_be_total(last_row: Sequence[str], columns: Iterable[Cells]) -> bool:
    """False for most tables, from the last row's text and as few of the columns as will do."""
    if any(map(_SUMMARY.fullmatch, tidy(pa.array(last_row, pa.string())).to_pylist())):
        return True
    return all(map(_ends_with_sum, filter(_ends_with_amount, columns)))


def total_label(columns: Sequence[Cells], rows: int) -> str | None:
    """The last row's label, if both that and its numbers show it to be a total.

    Where only one of the two does, the row could be either, and the table is refused.
    """
    filled = [column for column in columns if _is_present(column.last)]
    numbers = list(filter(_ends_with_amount, filled))

    if filled and (label := _summary_word(filled[0])):
        if numbers and 2 * sum(map(_ends_with_sum, numbers)) >= len(numbers):
            return label
        doubt = f"is labelled {label!r}"
    elif _are_sums(numbers, has_label=not all(map(_is_numeric, filled))):
        doubt = "holds the sums of those above it"
    else:
        return None
    raise ReadError(
        f"The last row {doubt}, so it may be a summary and not data. Use "
        f"{setting('rows', rows - 1)} to leave it out, or {setting('rows', rows)} to keep it."
    )


def _is_present(value: object) -> bool:
    return value is not None and value == value


def _is_numeric(column: Cells) -> bool:
    return column.type in (pa.int64(), pa.float64())


def _ends_with_amount(column: Cells) -> bool:
    return _is_numeric(column) and _is_present(column.last) and column.last != 0


def _summary_word(column: Cells) -> str | None:
    """A word such as Total in the last row and no other."""
    if not (isinstance(last := column.last, str) and _SUMMARY.fullmatch(last)):
        return None
    return last if sum(_count(pc.equal(block, last)) for block in column) == 1 else None


def _ends_with_sum(column: Cells) -> bool:
    with np.errstate(all="ignore"):
        total = sum(np.nansum(np.asarray(block, dtype=float)) for block in column)
        return bool(abs(total / column.last - 2) < 1e-4)  # totals get rounded


def _are_sums(columns: Sequence[Cells], *, has_label: bool) -> bool:
    """Whether each ends with a sum, of too many terms to have come about by chance."""
    if len(columns) < 1 + has_label or not all(map(_ends_with_sum, columns)):
        return False
    return any(
        sum(_count(pc.greater(block, 0)) for block in column) - (column.last > 0) >= 3
        for column in columns
    )


def _count(flags: pa.Array) -> int:
    return pc.sum(flags, min_count=0).as_py()
