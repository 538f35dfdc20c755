"""From the cells of a text file or a sheet to a table of named and typed columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Booleans
from linkfit.data.read.cells import Cells
from linkfit.data.read.column_types import Columns, to_series
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.row_names import are_row_names, counts_rows
from linkfit.data.read.text import PADDING, tidy
from linkfit.data.read.totals import could_be_total, total_label
from linkfit.errors import ReadError


@dataclass(frozen=True)
class Grid:
    """A table's cells, with the text that stood around them."""

    names: Sequence[str] | None
    cells: Sequence[Cells]
    sizes: Sequence[int]
    """The rows in each block."""

    last_row: Sequence[str]
    """Any text in the last row."""

    skipped: Sequence[str]
    point_is_usual: bool = True

    @staticmethod
    def of(
        names: Sequence[str] | None,
        table: pa.Table,
        skipped: Sequence[str],
        options: ReadOptions,
        *,
        point_is_usual: bool = True,
    ) -> "Grid":
        """Of cells that are all in memory."""
        table = without_blank_rows(table)[: options.rows]
        last = [cell for column in table[-1:].columns for cell in column.to_pylist()]
        words = [cell for cell in last if isinstance(cell, str)]
        cells = [Cells([column]) for column in table.columns]
        return Grid(names, cells, [len(table)], words, skipped, point_is_usual)


@dataclass(frozen=True)
class Arrangement:
    """Which of a grid's columns are data, and what they are called."""

    columns: Columns
    sizes: Sequence[int]
    kept: Sequence[int]
    names: Sequence[str]
    row_names: int | None
    attrs: dict[Any, Any]

    def frame(self, block: int = 0, start: int = 0) -> pd.DataFrame:
        """One block of the table, whose first row has this number."""
        index: pd.Index = pd.RangeIndex(start, start + self.sizes[block])
        if self.row_names is not None:
            index = pd.Index(to_series(self.columns[self.row_names], block).array)
        arrays = {at: to_series(self.columns[at], block).array for at in self.kept}
        frame = pd.DataFrame(arrays, index=index, copy=False)
        frame.columns, frame.attrs = pd.Index(self.names), self.attrs
        return frame


def arrange(
    grid: Grid,
    options: ReadOptions,
    *,
    at_hand: Sequence[int] | None = None,
    threads: int | None = None,
) -> Arrangement:
    """The table in a grid. Columns other than those ``at_hand`` are read only if they must be."""
    at_hand = range(len(grid.cells)) if at_hand is None else at_hand
    table = _arranged(grid, options, at_hand, threads)
    rows, columns = sum(grid.sizes), table.columns
    order = sorted(table.kept, key=lambda at: at not in at_hand)
    if options.rows is not None or rows < 3:
        return table
    if not could_be_total(grid.last_row, (columns[at].values for at in order)):
        return table
    labels = [] if table.row_names is None else [columns[table.row_names].values]
    labels = [column for column in labels if column.type == pa.string()]
    if label := total_label([*labels, *(columns[at].values for at in table.kept)], rows):
        # Its label may have turned a column of numbers into text, so the types are found anew.
        sizes = [*grid.sizes[:-1], grid.sizes[-1] - 1]
        cells = [Cells(_Shortened(column.blocks)) for column in grid.cells]
        grid = replace(grid, cells=cells, sizes=sizes, skipped=[*grid.skipped, label])
        return _arranged(grid, options, at_hand, threads)
    return table


@dataclass(frozen=True)
class _Shortened(Sequence[Any]):
    """Blocks without the last row of the last."""

    blocks: Sequence[Any]

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, block: Any) -> Any:
        values = self.blocks[block]
        return values[:-1] if block in (-1, len(self) - 1) else values


def blank_rows(cells: pa.Table) -> Booleans:
    """Which rows have nothing but padding."""
    blank = np.ones(len(cells), dtype=bool)
    for column in cells.columns:
        is_text = column.type == pa.string()
        empty = pc.equal(pc.utf8_trim(column, PADDING), "") if is_text else column.is_null()
        blank &= empty.fill_null(True).to_numpy()
        if not blank.any():
            break
    return blank


def without_blank_rows(cells: pa.Table) -> pa.Table:
    return cells.filter(~blank) if (blank := blank_rows(cells)).any() else cells


def column_names(header: Sequence[str] | None, width: int) -> list[str]:
    """The names in a header, which may be empty, and may be one fewer than the columns."""
    return tidy(pa.array(header or [""] * width, pa.string())).to_pylist()


def _arranged(
    grid: Grid, options: ReadOptions, at_hand: Sequence[int], threads: int | None
) -> Arrangement:
    columns = Columns(grid.cells, options, grid.point_is_usual)
    if sum(grid.sizes) > 10_000:
        columns.examine(at_hand, threads)
    names = column_names(grid.names, len(columns))
    if len(names) < len(columns):
        names = _with_unnamed_column(names, columns)
    kept = [at for at in range(len(columns)) if names[at] or not _is_empty(columns[at].values)]
    row_names = None
    is_unnamed = grid.names and len(kept) > 1 and not names[kept[0]]
    if is_unnamed and are_row_names(first := columns[kept[0]].values):
        row_names, kept = None if counts_rows(first) else kept[0], kept[1:]
    attrs = {"skipped": list(grid.skipped)} if grid.skipped else {}
    shown = [names[at] or f"V{at + 1}" for at in kept]
    return Arrangement(columns, grid.sizes, kept, shown, row_names, attrs)


def _is_empty(column: Cells) -> bool:
    return all(pc.all(block.is_null(nan_is_null=True), min_count=0).as_py() for block in column)


def _with_unnamed_column(names: list[str], columns: Columns) -> list[str]:
    """Place a header that is one name short: rows end with a delimiter, or begin with a name."""
    if _is_empty(columns[len(columns) - 1].values):
        return [*names, ""]
    if are_row_names(columns[0].values):
        return ["", *names]
    raise ReadError(
        f"The header has {len(names)} names, but the rows have {len(columns)} cells. "
        "Name every column, and put quotes around values that hold the delimiter."
    )
