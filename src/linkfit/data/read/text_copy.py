"""Parse text of any size, and copy the cells of the columns that are wanted to a spool."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import pyarrow as pa

from linkfit.arrays import Integers
from linkfit.data.mentions import mentioned
from linkfit.data.read.body import Body
from linkfit.data.read.cells import Cells
from linkfit.data.read.delimited import Block, Layout
from linkfit.data.read.formats import unpacking
from linkfit.data.read.grid import Grid, column_names, without_blank_rows
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.outline import Outline
from linkfit.data.read.spool import Slot, Spool
from linkfit.data.read.stamps import Stamp
from linkfit.data.stream import Progress, default_chunk_rows
from linkfit.data.threads import threaded_map

_NO_CELLS = pa.array([], pa.string())


@dataclass
class TextCopy:
    """A text file, and those of its columns that have been copied."""

    stamp: Stamp
    options: ReadOptions
    chunk_rows: int | None
    progress: Progress
    threads: int | None
    columns: dict[int, list[Slot]] = field(default_factory=dict)
    block_rows: list[int] = field(default_factory=list)
    """The rows in each block of text."""

    lock: Any = field(default_factory=threading.Lock)
    on_load: Callable[[], object] = lambda: None
    """Called for each block that is read back."""

    def grid(self, mentions: Sequence[str] | None) -> Grid:
        """All the cells. Those of the columns that are mentioned are copied now."""
        with self._opened() as (body, file):
            layout, outline = body.layout, Outline(body.layout.heading.header)
            sizes = self._copy(body, file, _wanted(layout, mentions), outline.add)
        return Grid(
            heading=layout.heading,
            cells=[Cells(_Blocks(self, place, len(sizes))) for place in range(layout.width)],
            sizes=sizes,
            outline=outline,
            lines=self._lines,
            notes=body.notes,
            delimiter=layout.delimiter,
            not_unicode=body.decoder.example,
        )

    def _lines(self) -> Iterator[Integers]:
        with self._opened() as (body, _):
            blocks = body.blocks(has_notes=self.options.rows is None)
            for rows, block in zip(self.block_rows, blocks, strict=False):
                yield body.layout.lines(block, rows)

    def slots(self, place: int) -> list[Slot]:
        """Where a column is. If it was not mentioned, all that are left are copied with it."""
        with self.lock:
            if place not in self.columns:
                with self._opened() as (body, file):
                    self._copy(body, file, set(range(body.layout.width)) - self.columns.keys())
        return self.columns[place]

    @contextmanager
    def _opened(self) -> Iterator[tuple[Body, IO[bytes]]]:
        """The file's body, and the open file, which must be the same before and after."""
        self.stamp.check()
        try:
            with unpacking(self.stamp.path) as (content, file):
                yield Body.of(content, self.options), file
        finally:
            self.stamp.check()

    def _copy(
        self,
        body: Body,
        file: IO[bytes],
        places: set[int],
        show: Callable[[pa.Table], None] = lambda table: None,
    ) -> list[int]:
        """Copy these columns, and ``show`` all of them. Returns the rows in each chunk."""
        most = self.chunk_rows or default_chunk_rows(body.layout.width)
        columns: dict[int, list[Slot]] = {place: [] for place in sorted(places)}
        sizes, self.block_rows = [], []

        def counted(table: pa.Table) -> pa.Table:
            self.block_rows.append(len(table))
            return table

        with (
            Spool().filling() as spool,
            self.progress.bar("Reading", total=self.stamp.size, unit="B", unit_scale=True) as bar,
        ):
            for table in _regrouped(map(counted, self._tables(body)), most):
                show(table)
                for place, slots in columns.items():
                    slots.append(spool.put(pa.concat_arrays(table[place].chunks or [_NO_CELLS])))
                sizes.append(len(table))
                bar.update(file.tell() - bar.n)
        self.columns |= columns
        return sizes

    def _tables(self, body: Body) -> Iterator[pa.Table]:
        parse, left = partial(_parsed, body.layout), self.options.rows
        if left is None:
            yield from threaded_map(parse, body.blocks(), self.threads)
            return
        for block in body.blocks(has_notes=False):
            # Whatever follows the last row that is wanted may be no table at all.
            may_end = block.data.count(b"\n") + block.data.count(b"\r") + 1 >= left
            yield (table := parse(body.layout.first_rows(block, left) if may_end else block))
            if not (left := left - len(table)):
                return


@dataclass(frozen=True)
class _Blocks(Sequence[pa.Array]):
    """The cells of a column that may not have been copied yet."""

    copy: TextCopy
    place: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, block: Any) -> Any:
        self.copy.on_load()
        return self.copy.slots(self.place)[block].load()


def _wanted(layout: Layout, mentions: Sequence[str] | None) -> set[int]:
    """The columns that are mentioned, and those with no name, which may be no columns."""
    if mentions is None:
        return set(range(layout.width))
    names = column_names(layout.heading.names, layout.width)
    wanted = mentioned(names, mentions) | {at for at, name in enumerate(names) if not name}
    if len(names) < layout.width:  # the names may start at the first column or the second
        wanted |= {0, layout.width - 1, *(at + 1 for at in wanted)}
    return wanted


def _parsed(layout: Layout, block: Block) -> pa.Table:
    return without_blank_rows(layout.parse(block, use_threads=False))


def _regrouped(tables: Iterator[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows, so many at a time. Only a table with none at all gives an empty one."""
    waiting = next(tables)
    for table in tables:
        while len(waiting) > rows:
            yield waiting[:rows]
            waiting = waiting[rows:]
        waiting = pa.concat_tables([waiting, table])
    for start in range(0, max(len(waiting), 1), rows):
        yield waiting[start : start + rows]
