"""Tell a row of totals under a table from a row of data."""

import re
from typing import Any

import numpy as np
import pandas as pd

from linkfit.data.read.options import setting
from linkfit.errors import ReadError

_SUMMARY = re.compile(
    r"((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt|mean|average):?( \(.*\))?",
    re.IGNORECASE,
)


def total_label(frame: pd.DataFrame) -> str | None:
    """The last row's label, if both that and its numbers show it to be a total.

    Where only one of the two does, the row could be either, and the table is refused.
    """
    if len(frame) < 3:
        return None
    columns = [column for _, column in frame.items()]
    if frame.index.dtype.kind == "O":
        columns.insert(0, frame.index.to_series())
    filled = [column for column in columns if pd.notna(column.iloc[-1])]
    numbers = [column for column in filled if column.dtype.kind in "if" and column.iloc[-1] != 0]

    if filled and (label := _summary_word(filled[0])):
        if numbers and 2 * sum(map(_ends_with_sum, numbers)) >= len(numbers):
            return label
        doubt = f"is labelled {label!r}"
    elif _are_sums(numbers, has_label=any(column.dtype.kind not in "if" for column in filled)):
        doubt = "holds the sums of those above it"
    else:
        return None
    raise ReadError(
        f"The last row {doubt}, so it may be a summary and not data. Use "
        f"{setting('rows', len(frame) - 1)} to leave it out, or "
        f"{setting('rows', len(frame))} to keep it."
    )


def _summary_word(column: "pd.Series[Any]") -> str | None:
    """A word such as Total in the last row and no other."""
    last = column.iloc[-1]
    is_summary = isinstance(last, str) and _SUMMARY.fullmatch(last)
    return last if is_summary and (column == last).sum() == 1 else None


def _ends_with_sum(column: "pd.Series[Any]") -> bool:
    values = column.to_numpy(dtype=float)
    with np.errstate(all="ignore"):
        return bool(abs(np.nansum(values[:-1]) / values[-1] - 1) < 1e-4)  # totals get rounded


def _are_sums(columns: list["pd.Series[Any]"], *, has_label: bool) -> bool:
    """Whether each ends with a sum, of too many terms to have come about by chance."""
    if len(columns) < 1 + has_label or not all(map(_ends_with_sum, columns)):
        return False
    return any((column.iloc[:-1] > 0).sum() >= 3 for column in columns)
