"""Delimited text of any size, with the values that `read` would give.

A column's type depends on all of its cells, so the text is parsed once and the columns that are
wanted are copied to a spool. There they are typed, and from there every pass reads them.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from linkfit.data.columns import Column
from linkfit.data.convert import to_column
from linkfit.data.mentions import mentioned
from linkfit.data.read.body import Body
from linkfit.data.read.cells import Cells
from linkfit.data.read.column_types import to_series
from linkfit.data.read.delimited import Block, Layout
from linkfit.data.read.formats import naming, unpacking
from linkfit.data.read.grid import Arrangement, Grid, arrange, column_names, without_blank_rows
from linkfit.data.read.missing import blank_out
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.spool import Slot, Spool, Spooled
from linkfit.data.read.stamps import Stamp
from linkfit.data.rowwise import write_parquet
from linkfit.data.source import Chunk
from linkfit.data.stream import Progress, Reader, Stream, default_chunk_rows
from linkfit.data.threads import threaded_map


@dataclass(frozen=True)
class _Copy:
    """What one parsing of the file leaves."""

    columns: dict[int, list[Slot]]
    sizes: list[int]
    last_row: list[str]
    notes: list[str]


class TextReader(Reader):
    """A text file. Only its first lines are read until its rows are needed."""

    def __init__(
        self,
        name: str,
        options: ReadOptions,
        chunk_rows: int | None,
        progress: Progress,
        stamp: Stamp | None = None,
    ) -> None:
        self.name, self.options, self.chunk_rows, self.progress = (
            name,
            options,
            chunk_rows,
            progress,
        )
        self.stamp = stamp or Stamp.of(Path(name).expanduser())
        self.mentions: list[str] | None = None
        self.threads: int | None = None
        self.spool, self.lock = Spool(), threading.RLock()
        self.parse_lock = threading.Lock()
        self.texts: dict[int, list[Slot]] = {}
        self.ready: dict[int, Spooled] = {}
        self._found: tuple[Arrangement, list[int]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.name, self.options, self.chunk_rows, self.progress, self.stamp
        return TextReader, arguments, {"mentions": self.mentions}

    def expect(self, mentions: Iterable[str], threads: int | None) -> None:
        self.mentions, self.threads = [*(self.mentions or ()), *mentions], threads

    @property
    def names(self) -> Sequence[str]:
        return self._settled()[0].names

    @property
    def bounds(self) -> Sequence[int]:
        return self._settled()[1]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self._settled()[0].attrs

    def column(self, chunk: int, place: int) -> Column:
        self.stamp.check()
        if place not in self.ready:
            with self.lock, naming(self.name):
                if place not in self.ready:
                    self.ready[place] = self._converted(place)
        return self.ready[place][chunk]

    def frame(self, chunk: int) -> pd.DataFrame:
        """All the columns of a chunk, as `read` gives them."""
        self.stamp.check()
        with naming(self.name):
            frame = self._settled()[0].frame(chunk, self.bounds[chunk])
        return blank_out(frame, self.options.missing)

    def _converted(self, place: int) -> Spooled:
        table = self._settled()[0]
        typed = table.columns[table.kept[place]]

        def convert(chunk: int) -> Slot:
            frame = blank_out(to_series(typed, chunk).to_frame(), self.options.missing)
            return self.spool.put(to_column(frame.iloc[:, 0], table.names[place]))

        return Spooled(list(threaded_map(convert, range(len(self.bounds) - 1), self.threads)))

    def _settled(self) -> tuple[Arrangement, list[int]]:
        """The table's columns and its chunks' bounds, for which all of the file must be read."""
        if self._found is None:
            with self.lock, naming(self.name):
                self._found = self._found or self._settle()
        return self._found

    def _settle(self) -> tuple[Arrangement, list[int]]:
        with self.opened() as (body, _):
            layout = body.layout
        copy = self._copy(self._wanted(layout))
        self.texts = copy.columns
        grid = Grid(
            layout.names,
            [Cells(Spooled(_Later(self, at, len(copy.sizes)))) for at in range(layout.width)],
            copy.sizes,
            copy.last_row,
            [*layout.skipped, *copy.notes],
            layout.point_is_usual,
        )
        table = arrange(grid, self.options, at_hand=list(copy.columns), threads=self.threads)
        return table, [0, *accumulate(list(filter(None, table.sizes)) or [0])]

    def _wanted(self, layout: Layout) -> set[int]:
        """The columns that are expected, and those with no name, which may be no columns."""
        if self.mentions is None:
            return set(range(layout.width))
        names = column_names(layout.names, layout.width)
        wanted = mentioned(names, self.mentions) | {at for at, name in enumerate(names) if not name}
        if len(names) < layout.width:  # the names may start at the first column or the second
            wanted |= {0, layout.width - 1, *(at + 1 for at in wanted)}
        return wanted

    def text(self, place: int) -> list[Slot]:
        """A column's cells. If it was not expected, all that are left are copied with it."""
        with self.parse_lock:
            if place not in self.texts:
                self.texts |= self._copy(None).columns
        return self.texts[place]

    @contextmanager
    def opened(self) -> Iterator[tuple[Body, Any]]:
        """The file's body, and the open file, which must be the same before and after."""
        self.stamp.check()
        try:
            with unpacking(self.stamp.path) as (content, file):
                yield Body.of(content, self.options), file
        finally:
            self.stamp.check()

    def _copy(self, wanted: set[int] | None) -> _Copy:
        size = self.stamp.size
        with (
            self.opened() as (body, file),
            self.progress.bar("Reading", total=size, unit="B", unit_scale=True) as bar,
        ):
            width = body.layout.width
            places = set(range(width)) - self.texts.keys() if wanted is None else wanted
            copy = _Copy({at: [] for at in sorted(places)}, [], [], [])
            most = self.chunk_rows or default_chunk_rows(width)
            for table in _regrouped(self._tables(body), most):
                for at, slots in copy.columns.items():
                    slots.append(self.spool.put(pa.concat_arrays(table[at].chunks or [_NONE])))
                copy.sizes.append(len(table))
                last = table[-1:]
                bar.update(file.tell() - bar.n)
            last_row = [cell for column in last.columns for cell in column.drop_null().to_pylist()]
            return replace(copy, last_row=last_row, notes=body.notes)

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


_NONE = pa.array([], pa.string())


@dataclass(frozen=True)
class _Later(Sequence[Slot]):
    """The slots of a column that may not have been copied yet."""

    reader: TextReader
    place: int
    count: int  # type: ignore[assignment]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, block: Any) -> Any:
        return self.reader.text(self.place)[block]


@dataclass(frozen=True, kw_only=True, repr=False)
class TextStream(Stream[Chunk]):
    """A stream of a text file."""

    reader: TextReader

    def frames(self) -> Iterator[pd.DataFrame]:
        """The whole table in pieces, as `read` would give it."""
        self.expect(["."])
        chunks = [partial(self.reader.frame, at) for at in range(len(self.reader.bounds) - 1)]
        return self._with(chunks).each(lambda frame: frame)

    def to_parquet(self, path: str | os.PathLike[str]) -> Path:
        """Write the table as one Parquet file, whole or not at all. Returns its path."""
        return write_parquet(self.frames(), path, row_names=True)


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
