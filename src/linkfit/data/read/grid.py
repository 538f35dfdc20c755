"""From the cells of a text file or a sheet to a data frame."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read.column_types import typed
from linkfit.data.read.options import ReadOptions, setting
from linkfit.data.read.text import PADDING, tidy
from linkfit.errors import ReadError

_SUMMARY = re.compile(
    r"((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt|mean|average):?", re.IGNORECASE
)


@dataclass(frozen=True)
class Grid:
    """A table's cells, with the text that stood around them."""

    names: Sequence[str] | None
    cells: pa.Table
    skipped: Sequence[str]
    point_is_usual: bool = True


def to_frame(grid: Grid, options: ReadOptions) -> pd.DataFrame:
    grid = replace(grid, cells=_without_blank_rows(grid.cells)[: options.rows])
    frame = _assemble(grid, options)
    if options.rows is None and (label := _summary_label(frame)):
        if not _ends_with_sums(frame):
            raise ReadError(
                f"The last row is labelled {label!r}, so it may be a summary and not data. Use "
                f"{setting('rows', len(frame) - 1)} to leave it out, or "
                f"{setting('rows', len(frame))} to keep it."
            )
        # Its label may have turned a column of numbers into text, so the types are found anew.
        grid = replace(grid, cells=grid.cells[:-1], skipped=[*grid.skipped, label])
        frame = _assemble(grid, options)
    if grid.skipped:
        frame.attrs["skipped"] = list(grid.skipped)
    return frame


def _without_blank_rows(cells: pa.Table) -> pa.Table:
    blank = np.ones(len(cells), dtype=bool)
    for column in cells.columns:
        is_text = column.type == pa.string()
        empty = pc.equal(pc.utf8_trim(column, PADDING), "") if is_text else column.is_null()
        blank &= empty.fill_null(True).to_numpy()
        if not blank.any():
            return cells
    return cells.filter(~blank)


def _assemble(grid: Grid, options: ReadOptions) -> pd.DataFrame:
    columns = typed(grid.cells.columns, options, point_is_usual=grid.point_is_usual)
    names = tidy(pa.array(grid.names or [""] * len(columns), pa.string())).to_pylist()
    if len(names) < len(columns):
        names = _with_unnamed_column(names, columns)
    kept = [at for at, column in enumerate(columns) if names[at] or column.notna().any()]
    index = None
    if grid.names and len(kept) > 1 and not names[kept[0]] and _are_row_names(columns[kept[0]]):
        row_names = columns[kept.pop(0)]
        index = None if _counts_rows(row_names) else pd.Index(row_names.array)
    frame = pd.DataFrame({at: columns[at].array for at in kept}, index=index, copy=False)
    frame.columns = pd.Index([names[at] or f"V{at + 1}" for at in kept])
    return frame


def _with_unnamed_column(names: list[str], columns: Sequence["pd.Series[Any]"]) -> list[str]:
    """Place a header that is one name short: rows end with a delimiter, or begin with a name."""
    if columns[-1].isna().all():
        return [*names, ""]
    if _are_row_names(columns[0]):
        return ["", *names]
    raise ReadError(
        f"The header has {len(names)} names, but the rows have {len(columns)} cells. "
        "Name every column, and put quotes around values that hold the delimiter."
    )


def _are_row_names(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iO" and column.is_unique and not column.hasnans


def _counts_rows(column: "pd.Series[Any]") -> bool:
    return any(np.array_equal(column, np.arange(len(column)) + start) for start in (0, 1))


def _summary_label(frame: pd.DataFrame) -> str | None:
    """A word such as Total that opens the last row and no other."""
    if len(frame) < 3:
        return None
    index = [] if frame.index.dtype.kind == "i" else [frame.index.to_series()]
    for column in [*index, *(column for _, column in frame.items())]:
        if pd.notna(last := column.iloc[-1]):
            is_label = isinstance(last, str) and _SUMMARY.fullmatch(last)
            return last if is_label and (column == last).sum() == 1 else None
    return None


def _ends_with_sums(frame: pd.DataFrame) -> bool:
    """Whether most of the last row's numbers, and not just zeros, are the sums of those above."""
    numbers = frame.select_dtypes("number").to_numpy(dtype=float)
    numbers = np.where(np.isfinite(numbers), numbers, 0)
    stated = numbers[-1] != 0
    is_sum = np.isclose(numbers[:-1].sum(axis=0), numbers[-1], rtol=1e-4, atol=0)[stated]
    return bool(is_sum.any() and is_sum.mean() >= 0.5)
