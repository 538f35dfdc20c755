"""Delimited text of any size, as chunks with the values that `read` would give.

Delimited text of any size, with the values that `read` would give.

A column's type depends on all of its cells, so the text is parsed once and the columns that are
wanted are copied to a spool. There they are typed, and from there every pass reads them.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from linkfit.arrays import Integers
from linkfit.data.columns import Column
from linkfit.data.convert import to_column
from linkfit.data.source import Chunk, threaded_map
from linkfit.data.table import mentioned
from linkfit.errors import DataError, OptionError
from linkfit.io.cells import Cells, Slot, Spool
from linkfit.io.csv import Block, Body, Layout
from linkfit.io.formats import ReadOptions, Stamp, naming, unpacking
from linkfit.io.grid import Arrangement, Grid, arrange, column_names, without_blank_rows
from linkfit.io.output import write_parquet
from linkfit.io.stream import Progress, Reader, Stream, default_chunk_rows
from linkfit.io.summary_rows import Outline
from linkfit.io.values import blank_out, to_series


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
        self.name, self.options = name, options
        self.chunk_rows, self.progress = chunk_rows, progress
        self.stamp = stamp or Stamp.of(Path(name).expanduser())
        self.mentions: list[str] | None = None
        self.threads: int | None = None
        self.spool, self.lock = Spool(), threading.RLock()
        self.ready: dict[int, list[Slot]] = {}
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

    @property
    def omitted(self) -> Sequence[int]:
        return self._settled()[0].omitted

    def column(self, chunk: int, place: int) -> Column:
        self.stamp.check()
        if place not in self.ready:
            with self.lock, naming(self.name):
                if place not in self.ready:
                    self.ready[place] = self._converted(place)
        return self.ready[place][chunk].load()

    def frame(self, chunk: int) -> pd.DataFrame:
        """All the columns of a chunk, as `read` gives them."""
        self.stamp.check()
        with naming(self.name):
            frame = self._settled()[0].frame(chunk, self.bounds[chunk])
        return blank_out(frame, self.options.missing)

    def _converted(self, place: int) -> list[Slot]:
        table = self._settled()[0]
        typed = table.columns[table.kept[place]]

        def convert(chunk: int) -> Slot:
            frame = blank_out(to_series(typed, chunk).to_frame(), self.options.missing)
            return self.spool.put(to_column(frame.iloc[:, 0], table.names[place]))

        chunks, title = range(len(self.bounds) - 1), f"Converting {table.names[place]!r}"
        slots = threaded_map(convert, chunks, self.threads)
        return list(self.progress.bar(title, iterable=slots, total=len(chunks), unit=" chunks"))

    def _settled(self) -> tuple[Arrangement, list[int]]:
        """The table's columns and its chunks' bounds, for which all of the file must be read."""
        if self._found is None:
            with self.lock, naming(self.name):
                self._found = self._found or self._settle()
        return self._found

    def _settle(self) -> tuple[Arrangement, list[int]]:
        copy = TextCopy(self.stamp, self.options, self.chunk_rows, self.progress, self.threads)
        grid = copy.grid(self.mentions)
        with self.progress.bar("Finding types", unit=" chunks") as bar:
            copy.on_load = bar.update
            table = arrange(grid, self.options, at_hand=list(copy.columns), threads=self.threads)
        return table, [0, *accumulate(table.sizes)]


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
        if (target := Path(path).expanduser()).exists() and target.samefile(self.reader.stamp.path):
            raise OptionError(f"{str(path)!r} is the file that is being read. Choose another name.")
        self.expect(["."])
        for name, count in Counter(self.reader.names).most_common(1):
            if count > 1:
                raise DataError(
                    f"The data has {count} columns named {name!r}, which Parquet cannot hold. "
                    "Rename or remove all but one."
                )
        return write_parquet(self.frames(), path, row_names=True)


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
