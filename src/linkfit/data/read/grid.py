"""From the cells of a text file or a sheet to a data frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read.column_types import typed
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.text import PADDING, tidy
from linkfit.data.read.totals import total_label
from linkfit.errors import ReadError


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
    if options.rows is None and (label := total_label(frame)):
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
