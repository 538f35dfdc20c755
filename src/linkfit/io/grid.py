"""Turn the raw cells of a text file or a sheet into named, typed columns.

A reader builds a `CellGrid`. `extract_table` drops the rows that are not observations, names the
columns and finds any row names.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Booleans, Integers
from linkfit.errors import ReadError, listing, no_such_column, read_option
from linkfit.io.cells import PADDING, CellColumn, bytes_within, clean_text
from linkfit.io.formats import ReadOptions
from linkfit.io.layout import Heading, are_row_names, counts_rows
from linkfit.io.numbers import usual_mark
from linkfit.io.summary_rows import SummaryCandidates, SummaryRows, find_summaries
from linkfit.io.values import TypedColumns, to_series

_MOST_LISTED = 1000


@dataclass(frozen=True, kw_only=True)
class CellGrid:
    """The raw cells of a table's non-blank rows, with the heading and notes around them."""

    heading: Heading
    cells: Sequence[CellColumn]
    sizes: Sequence[int]
    """The rows in each block."""

    candidates: SummaryCandidates
    lines: Callable[[], Iterable[Integers]]
    """Yields each row's line number, a block at a time. It may read the file again."""

    notes: Sequence[str] = ()
    delimiter: str | None = None
    not_unicode: str = ""

    @staticmethod
    def of(heading: Heading, table: pa.Table, **others: Any) -> "CellGrid":
        """Build a grid from cells that are all in memory."""
        (candidates := SummaryCandidates(heading.header)).add(table)
        cells = [CellColumn([column]) for column in table.columns]
        return CellGrid(
            heading=heading, cells=cells, sizes=[len(table)], candidates=candidates, **others
        )

    def rows_on(self, lines: Sequence[int], option: str) -> set[int]:
        """Convert the line numbers that an option gives to row positions."""
        wanted = {line for line in lines if line > self.heading.last_line}
        found, start = {}, 0
        for numbers in self.lines() if wanted else ():
            for at in np.flatnonzero(np.isin(numbers, list(wanted))).tolist():
                found[int(numbers[at])] = start + at
            start += len(numbers)
        if absent := wanted - found.keys():
            raise ReadError(f"No row of the table starts on line {min(absent)}, as {option} says.")
        return set(found.values())

    def lines_of(self, rows: Sequence[int]) -> list[int]:
        """Convert row positions, in increasing order, to line numbers."""
        found, start = [], 0
        for numbers in self.lines():
            found += [int(numbers[row - start]) for row in rows if 0 <= row - start < len(numbers)]
            if (start := start + len(numbers)) > rows[-1]:
                break
        return found

    def without(self, rows: Sequence[int]) -> "CellGrid":
        """Drop the rows at these positions."""
        gone, bounds = np.array(rows), [0, *accumulate(self.sizes)]
        masks = [~np.isin(np.arange(*bounds[at : at + 2]), gone) for at in range(len(self.sizes))]
        blocks = [(at, None if mask.all() else mask) for at, mask in enumerate(masks) if mask.any()]
        blocks = blocks or [(0, masks[0])]
        sizes = [int(masks[at].sum()) for at, _ in blocks]
        cells = [CellColumn(_FilteredBlocks(column.blocks, blocks)) for column in self.cells]
        return replace(self, cells=cells, sizes=sizes)


@dataclass(frozen=True)
class _FilteredBlocks(Sequence[Any]):
    """Some of the blocks of a column, each with the mask of the rows that it keeps."""

    blocks: Sequence[Any]
    chosen: Sequence[tuple[int, Booleans | None]]

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, block: Any) -> Any:
        at, mask = self.chosen[block]
        return self.blocks[at] if mask is None else self.blocks[at].filter(mask)


@dataclass(frozen=True)
class ParsedTable:
    """The finished table: which rows and columns of a grid are data, and the columns' names."""

    columns: TypedColumns
    sizes: Sequence[int]
    kept: Sequence[int]
    names: Sequence[str]
    row_names: int | None
    omitted: Sequence[int]
    """The positions, among the rows that are not blank, of those that are not observations."""

    found: Mapping[str, Any]
    delimiter: str | None

    @property
    def attrs(self) -> dict[Any, Any]:
        """The frame's ``attrs``. The notation covers only the columns that are typed so far."""
        typed = dict(self.columns.typed)
        columns = {
            name: typed[at] for name, at in zip(self.names, self.kept, strict=True) if at in typed
        }
        notation = (options := self.columns.options).notation(
            delimiter=self.delimiter,
            decimal=options.decimal or _only({each.decimal for each in columns.values()}),
            date_order=_only({each.date_order for each in columns.values()}),
            units={name: each.unit for name, each in columns.items() if each.unit},
        )
        spellings = {name: each.spellings for name, each in columns.items() if each.spellings}
        return {**self.found, "notation": notation} | (
            {"spellings": spellings} if spellings else {}
        )

    def frame(self, block: int = 0, start: int = 0) -> pd.DataFrame:
        """Convert one block to a data frame, numbering its rows from ``start``."""
        index: pd.Index = pd.RangeIndex(start, start + self.sizes[block])
        if self.row_names is not None:
            index = pd.Index(to_series(self.columns[self.row_names], block).array)
        arrays = {at: to_series(self.columns[at], block).array for at in self.kept}
        frame = pd.DataFrame(arrays, index=index, copy=False)
        frame.columns, frame.attrs = pd.Index(self.names), self.attrs
        return frame


def _only(choices: set[str | None]) -> str | None:
    """The single choice other than None, if there is exactly one."""
    return next(iter(found)) if len(found := choices - {None}) == 1 else None


def extract_table(
    grid: CellGrid,
    options: ReadOptions,
    *,
    at_hand: Sequence[int] | None = None,
    threads: int | None = None,
) -> ParsedTable:
    """Extract the table from a grid. Columns not ``at_hand`` are read only when needed."""
    skipped = grid.rows_on(options.skip, "skip")
    listed = _find_non_data_rows(grid, options, skipped)
    if omitted := sorted({*skipped, *listed}):
        grid = grid.without(omitted)
    names = column_names(grid.heading.names, len(grid.cells))
    if len(names) < len(grid.cells):
        names = _with_unnamed_column(names, TypedColumns(grid.cells, options, grid.delimiter))
    called = [name or f"V{place}" for place, name in enumerate(names, 1)]
    columns = TypedColumns(grid.cells, options, grid.delimiter, _find_text_columns(called, options))
    if sum(grid.sizes) > 10_000:
        columns.examine(range(len(columns)) if at_hand is None else at_hand, threads)
    kept = [at for at in range(len(columns)) if names[at] or not _is_empty(columns[at].values)]
    row_names = None
    is_unnamed = grid.heading.names and len(kept) > 1 and not names[kept[0]]
    if is_unnamed and are_row_names(first := columns[kept[0]].values):
        row_names, kept = None if counts_rows(first) else kept[0], kept[1:]
    around = [*grid.heading.titles, *grid.heading.subheads, *grid.notes]
    found = {
        "skipped": [*around, *listed.values()][:_MOST_LISTED],
        "skipped_rows": len(grid.heading.subheads) + len(listed),
        "not_unicode": grid.not_unicode,
    }
    found = {key: value for key, value in found.items() if value}
    shown = [called[at] for at in kept]
    return ParsedTable(columns, grid.sizes, kept, shown, row_names, omitted, found, grid.delimiter)


def _find_text_columns(names: Sequence[str], options: ReadOptions) -> set[int]:
    """Find the columns to keep as text. Those named only by a fitted file may be absent."""
    if absent := [name for name in options.text if name not in names]:
        raise ReadError(no_such_column(absent[0], names))
    return {at for at, name in enumerate(names) if name in (*options.text, *options.like.text)}


def _find_non_data_rows(grid: CellGrid, options: ReadOptions, skipped: set[int]) -> dict[int, str]:
    """Find repeated headers and summary rows, with their labels. Refuse any doubtful row."""
    kept = grid.rows_on(options.keep, "keep")
    if options.rows == (rows := sum(grid.sizes)):  # an exact count says that the last row is data
        kept.add(rows - 1)
    headers = {*grid.candidates.repeated_headers} - skipped - kept
    with np.errstate(all="ignore"):
        summaries = find_summaries(
            grid.candidates,
            grid.cells,
            usual_mark=options.decimal or usual_mark(grid.delimiter),
            absent=skipped | headers,
            kept=kept,
        )
    if summaries.doubtful:
        raise _doubtful_rows_error(grid, summaries, options)
    return dict.fromkeys(sorted(headers), " ".join(grid.heading.header or ())) | summaries.certain


def _doubtful_rows_error(grid: CellGrid, summaries: SummaryRows, options: ReadOptions) -> ReadError:
    """Build the error for rows that may be either summaries or observations."""
    rows = summaries.doubtful[:_MOST_LISTED]
    first, *others = lines = grid.lines_of(rows)

    def naming(option: str) -> str:
        named = sorted({*getattr(options, option), *lines})
        return read_option(option, named if len(named) > 1 else named[0])

    is_footer = rows[0] + len(rows) == sum(grid.sizes) and rows[0] - 1 not in summaries.certain
    too = f" So may line{'s' * (len(others) > 1)} {listing(map(str, others))}." * bool(others)
    them = "them" if others else "it"
    return ReadError(
        f"Line {first} {summaries.doubt}, so it may be a summary and not an observation.{too} To "
        f"leave {them} out, use {read_option('rows', rows[0]) if is_footer else naming('skip')}. "
        f"To read {them} as data, use {naming('keep')}."
    )


def blank_rows(cells: pa.Table) -> Booleans:
    """A mask of the rows that hold nothing but white space."""
    blank = np.ones(len(cells), dtype=bool)
    for column in cells.columns:
        is_text = column.type == pa.string()
        if is_text and not bytes_within(column, "!", "~"):
            column = pc.utf8_trim(column, PADDING)
        empty = pc.equal(pc.binary_length(column), 0) if is_text else column.is_null()
        blank &= empty.fill_null(True).to_numpy()
        if not blank.any():
            break
    return blank


def without_blank_rows(cells: pa.Table) -> pa.Table:
    return cells.filter(~blank) if (blank := blank_rows(cells)).any() else cells


def column_names(header: Sequence[str] | None, width: int) -> list[str]:
    """Trim a header's names. Some may be blank, and there may be one fewer than the columns."""
    return clean_text(pa.array(header or [""] * width, pa.string())).to_pylist()


def _is_empty(column: CellColumn) -> bool:
    return all(pc.all(block.is_null(nan_is_null=True), min_count=0).as_py() for block in column)


def _with_unnamed_column(names: list[str], columns: TypedColumns) -> list[str]:
    """Complete a header that is one name short, due to a trailing delimiter or to row names."""
    if _is_empty(columns[len(columns) - 1].values):
        return [*names, ""]
    if are_row_names(columns[0].values):
        return ["", *names]
    raise ReadError(
        f"The header has {len(names)} names, but the rows have {len(columns)} cells. "
        "Name every column, and put quotes around values that hold the delimiter."
    )
