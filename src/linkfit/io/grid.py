"""From the cells of a text file or a sheet to a table of named and typed columns."""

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
from linkfit.io.cells import PADDING, Cells, bytes_within, tidy
from linkfit.io.formats import ReadOptions
from linkfit.io.layout import Heading, are_row_names, counts_rows
from linkfit.io.summary_rows import Outline, Verdict, find_summaries
from linkfit.io.values import Columns, to_series, usual_mark

_MOST_LISTED = 1000


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A table's cells, in the rows that are not blank, with the text that stood around them."""

    heading: Heading
    cells: Sequence[Cells]
    sizes: Sequence[int]
    """The rows in each block."""

    outline: Outline
    lines: Callable[[], Iterable[Integers]]
    """The line on which each row starts, a few rows at a time. It may read the file again."""

    notes: Sequence[str] = ()
    delimiter: str | None = None
    not_unicode: str = ""

    @staticmethod
    def of(heading: Heading, table: pa.Table, **others: Any) -> "Grid":
        """Of cells that are all in memory."""
        (outline := Outline(heading.header)).add(table)
        cells = [Cells([column]) for column in table.columns]
        return Grid(heading=heading, cells=cells, sizes=[len(table)], outline=outline, **others)

    def rows_on(self, lines: Sequence[int], option: str) -> set[int]:
        """The positions of the rows on the lines that an option names."""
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
        """The reverse of `rows_on`, for rising rows."""
        found, start = [], 0
        for numbers in self.lines():
            found += [int(numbers[row - start]) for row in rows if 0 <= row - start < len(numbers)]
            if (start := start + len(numbers)) > rows[-1]:
                break
        return found

    def without(self, rows: Sequence[int]) -> "Grid":
        """The cells of all the other rows."""
        gone, bounds = np.array(rows), [0, *accumulate(self.sizes)]
        masks = [~np.isin(np.arange(*bounds[at : at + 2]), gone) for at in range(len(self.sizes))]
        blocks = [(at, None if mask.all() else mask) for at, mask in enumerate(masks) if mask.any()]
        blocks = blocks or [(0, masks[0])]
        sizes = [int(masks[at].sum()) for at, _ in blocks]
        cells = [Cells(_Filtered(column.blocks, blocks)) for column in self.cells]
        return replace(self, cells=cells, sizes=sizes)


@dataclass(frozen=True)
class _Filtered(Sequence[Any]):
    """Some of the blocks of a column, each with the mask of the rows that it keeps."""

    blocks: Sequence[Any]
    chosen: Sequence[tuple[int, Booleans | None]]

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, block: Any) -> Any:
        at, mask = self.chosen[block]
        return self.blocks[at] if mask is None else self.blocks[at].filter(mask)


@dataclass(frozen=True)
class Arrangement:
    """Which of a grid's columns are data, and what they are called."""

    columns: Columns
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
        """What a frame says of the table. Its notation is that of the columns typed so far."""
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
        """One block of the table, whose first row has this number."""
        index: pd.Index = pd.RangeIndex(start, start + self.sizes[block])
        if self.row_names is not None:
            index = pd.Index(to_series(self.columns[self.row_names], block).array)
        arrays = {at: to_series(self.columns[at], block).array for at in self.kept}
        frame = pd.DataFrame(arrays, index=index, copy=False)
        frame.columns, frame.attrs = pd.Index(self.names), self.attrs
        return frame


def _only(choices: set[str | None]) -> str | None:
    return next(iter(found)) if len(found := choices - {None}) == 1 else None


def arrange(
    grid: Grid,
    options: ReadOptions,
    *,
    at_hand: Sequence[int] | None = None,
    threads: int | None = None,
) -> Arrangement:
    """The table in a grid. Columns other than those ``at_hand`` are read only if they must be."""
    skipped = grid.rows_on(options.skip, "skip")
    listed = _not_observations(grid, options, skipped)
    if omitted := sorted({*skipped, *listed}):
        grid = grid.without(omitted)
    names = column_names(grid.heading.names, len(grid.cells))
    if len(names) < len(grid.cells):
        names = _with_unnamed_column(names, Columns(grid.cells, options, grid.delimiter))
    called = [name or f"V{place}" for place, name in enumerate(names, 1)]
    columns = Columns(grid.cells, options, grid.delimiter, _as_text(called, options))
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
    return Arrangement(columns, grid.sizes, kept, shown, row_names, omitted, found, grid.delimiter)


def _as_text(names: Sequence[str], options: ReadOptions) -> set[int]:
    """The columns that are to stay text. Those of a fitted file need not be in this one."""
    if absent := [name for name in options.text if name not in names]:
        raise ReadError(no_such_column(absent[0], names))
    return {at for at, name in enumerate(names) if name in (*options.text, *options.like.text)}


def _not_observations(grid: Grid, options: ReadOptions, skipped: set[int]) -> dict[int, str]:
    """The repeated headers and the summaries, each with its label."""
    kept = grid.rows_on(options.keep, "keep")
    if options.rows == (rows := sum(grid.sizes)):  # which says that the last is data
        kept.add(rows - 1)
    headers = {*grid.outline.repeated_headers} - skipped - kept
    with np.errstate(all="ignore"):
        verdict = find_summaries(
            grid.outline,
            grid.cells,
            usual_mark=options.decimal or usual_mark(grid.delimiter),
            absent=skipped | headers,
            kept=kept,
        )
    if verdict.doubtful:
        raise _in_doubt(grid, verdict, options)
    return dict.fromkeys(sorted(headers), " ".join(grid.heading.header or ())) | verdict.certain


def _in_doubt(grid: Grid, verdict: Verdict, options: ReadOptions) -> ReadError:
    rows = verdict.doubtful[:_MOST_LISTED]
    first, *others = lines = grid.lines_of(rows)

    def naming(option: str) -> str:
        named = sorted({*getattr(options, option), *lines})
        return read_option(option, named if len(named) > 1 else named[0])

    is_footer = rows[0] + len(rows) == sum(grid.sizes) and rows[0] - 1 not in verdict.certain
    too = f" So may line{'s' * (len(others) > 1)} {listing(map(str, others))}." * bool(others)
    them = "them" if others else "it"
    return ReadError(
        f"Line {first} {verdict.doubt}, so it may be a summary and not an observation.{too} To "
        f"leave {them} out, use {read_option('rows', rows[0]) if is_footer else naming('skip')}. "
        f"To read {them} as data, use {naming('keep')}."
    )


def blank_rows(cells: pa.Table) -> Booleans:
    """Which rows have nothing but padding."""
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
    """The names in a header, which may be empty, and may be one fewer than the columns."""
    return tidy(pa.array(header or [""] * width, pa.string())).to_pylist()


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
