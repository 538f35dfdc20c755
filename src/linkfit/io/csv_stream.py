"""Stream delimited text of any size, with the values that `read` would give.

A column's type depends on all of its cells. So the text is parsed once, and the needed columns are
copied to a temporary file (a `Spool`). Their types are inferred from that copy, and every pass
reads from it.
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
from linkfit.data.table import find_mentioned
from linkfit.errors import DataError, OptionError
from linkfit.io.cells import CellColumn, Spool, SpoolEntry
from linkfit.io.csv import TextBlock, TextBody, TextLayout
from linkfit.io.formats import FileStamp, ReadOptions, name_file_in_errors, open_decompressed
from linkfit.io.grid import CellGrid, ParsedTable, column_names, extract_table, without_blank_rows
from linkfit.io.output import write_parquet
from linkfit.io.stream import ChunkReader, Progress, Stream, default_chunk_rows
from linkfit.io.summary_rows import SummaryCandidates
from linkfit.io.values import blank_out, to_series

_NO_CELLS = pa.array([], pa.string())


class TextReader(ChunkReader):
    """Reads the chunks of a text file. The file is not parsed until its rows are needed."""

    def __init__(
        self,
        name: str,
        options: ReadOptions,
        chunk_rows: int | None,
        progress: Progress,
        stamp: FileStamp | None = None,
    ) -> None:
        self.name, self.options = name, options
        self.chunk_rows, self.progress = chunk_rows, progress
        self.stamp = stamp or FileStamp.of(Path(name).expanduser())
        self.mentions: list[str] | None = None
        self.threads: int | None = None
        self.spool, self.lock = Spool(), threading.RLock()
        self.ready: dict[int, list[SpoolEntry]] = {}
        self._found: tuple[ParsedTable, list[int]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.name, self.options, self.chunk_rows, self.progress, self.stamp
        return TextReader, arguments, {"mentions": self.mentions}

    def expect(self, mentions: Iterable[str], threads: int | None) -> None:
        self.mentions, self.threads = [*(self.mentions or ()), *mentions], threads

    @property
    def names(self) -> Sequence[str]:
        return self._get_table()[0].names

    @property
    def bounds(self) -> Sequence[int]:
        return self._get_table()[1]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self._get_table()[0].attrs

    @property
    def omitted(self) -> Sequence[int]:
        return self._get_table()[0].omitted

    def column(self, chunk: int, place: int) -> Column:
        self.stamp.check()
        if place not in self.ready:
            with self.lock, name_file_in_errors(self.name):
                if place not in self.ready:
                    self.ready[place] = self._convert_column(place)
        return self.ready[place][chunk].load()

    def frame(self, chunk: int) -> pd.DataFrame:
        """All the columns of a chunk, as `read` gives them."""
        self.stamp.check()
        with name_file_in_errors(self.name):
            frame = self._get_table()[0].frame(chunk, self.bounds[chunk])
        return blank_out(frame, self.options.missing)

    def _convert_column(self, place: int) -> list[SpoolEntry]:
        """Convert every chunk of a column to its final type, and store them in the spool."""
        table = self._get_table()[0]
        typed = table.columns[table.kept[place]]

        def convert(chunk: int) -> SpoolEntry:
            frame = blank_out(to_series(typed, chunk).to_frame(), self.options.missing)
            return self.spool.put(to_column(frame.iloc[:, 0], table.names[place]))

        chunks, title = range(len(self.bounds) - 1), f"Converting {table.names[place]!r}"
        slots = threaded_map(convert, chunks, self.threads)
        return list(self.progress.bar(title, iterable=slots, total=len(chunks), unit=" chunks"))

    def _get_table(self) -> tuple[ParsedTable, list[int]]:
        """Return the table and its chunk bounds. The first call reads the whole file."""
        if self._found is None:
            with self.lock, name_file_in_errors(self.name):
                self._found = self._found or self._read_table()
        return self._found

    def _read_table(self) -> tuple[ParsedTable, list[int]]:
        copy = TextCopy(self.stamp, self.options, self.chunk_rows, self.progress, self.threads)
        grid = copy.grid(self.mentions)
        with self.progress.bar("Finding types", unit=" chunks") as bar:
            copy.on_load = bar.update
            table = extract_table(
                grid, self.options, at_hand=list(copy.columns), threads=self.threads
            )
        return table, [0, *accumulate(table.sizes)]


@dataclass(frozen=True, kw_only=True, repr=False)
class TextStream(Stream[Chunk]):
    """A stream of a text file."""

    reader: TextReader

    def frames(self) -> Iterator[pd.DataFrame]:
        """The whole table in pieces, as `read` would give it."""
        self.expect(["."])
        chunks = [partial(self.reader.frame, at) for at in range(len(self.reader.bounds) - 1)]
        return self._with_makers(chunks).each(lambda frame: frame)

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


@dataclass
class TextCopy:
    """A text file, and those of its columns that have been copied."""

    stamp: FileStamp
    options: ReadOptions
    chunk_rows: int | None
    progress: Progress
    threads: int | None
    columns: dict[int, list[SpoolEntry]] = field(default_factory=dict)
    block_rows: list[int] = field(default_factory=list)
    """The rows in each block of text."""

    lock: Any = field(default_factory=threading.Lock)
    on_load: Callable[[], object] = lambda: None
    """Called for each block that is read back."""

    def grid(self, mentions: Sequence[str] | None) -> CellGrid:
        """Read the file as a grid. Mentioned columns are copied now, and the others on demand."""
        with self._open() as (body, file):
            layout, candidates = body.layout, SummaryCandidates(body.layout.heading.header)
            sizes = self._copy(body, file, _columns_to_copy(layout, mentions), candidates.add)
        return CellGrid(
            heading=layout.heading,
            cells=[
                CellColumn(_SpooledBlocks(self, place, len(sizes))) for place in range(layout.width)
            ],
            sizes=sizes,
            candidates=candidates,
            lines=self._lines,
            notes=body.notes,
            delimiter=layout.delimiter,
            not_unicode=body.decoder.example,
        )

    def _lines(self) -> Iterator[Integers]:
        with self._open() as (body, _):
            blocks = body.blocks(has_notes=self.options.rows is None)
            for rows, block in zip(self.block_rows, blocks, strict=False):
                yield body.layout.lines(block, rows)

    def slots(self, place: int) -> list[SpoolEntry]:
        """Locate a column's blocks. If it is not copied yet, copy all the remaining columns."""
        with self.lock:
            if place not in self.columns:
                with self._open() as (body, file):
                    self._copy(body, file, set(range(body.layout.width)) - self.columns.keys())
        return self.columns[place]

    @contextmanager
    def _open(self) -> Iterator[tuple[TextBody, IO[bytes]]]:
        """Yield the file's body and the raw file, checking for changes before and after."""
        self.stamp.check()
        try:
            with open_decompressed(self.stamp.path) as (content, file):
                yield TextBody.of(content, self.options), file
        finally:
            self.stamp.check()

    def _copy(
        self,
        body: TextBody,
        file: IO[bytes],
        places: set[int],
        show: Callable[[pa.Table], None] = lambda table: None,
    ) -> list[int]:
        """Copy these columns, and pass each whole chunk to ``show``. Returns the chunks' sizes."""
        most = self.chunk_rows or default_chunk_rows(body.layout.width)
        columns: dict[int, list[SpoolEntry]] = {place: [] for place in sorted(places)}
        sizes, self.block_rows = [], []

        def counted(table: pa.Table) -> pa.Table:
            self.block_rows.append(len(table))
            return table

        with (
            Spool().discard_on_error() as spool,
            self.progress.bar("Reading", total=self.stamp.size, unit="B", unit_scale=True) as bar,
        ):
            for table in _regroup(map(counted, self._tables(body)), most):
                show(table)
                for place, slots in columns.items():
                    slots.append(spool.put(pa.concat_arrays(table[place].chunks or [_NO_CELLS])))
                sizes.append(len(table))
                bar.update(file.tell() - bar.n)
        self.columns |= columns
        return sizes

    def _tables(self, body: TextBody) -> Iterator[pa.Table]:
        parse, left = partial(_parse_block, body.layout), self.options.rows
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
class _SpooledBlocks(Sequence[pa.Array]):
    """The cells of a column that may not have been copied yet."""

    copy: TextCopy
    place: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, block: Any) -> Any:
        self.copy.on_load()
        return self.copy.slots(self.place)[block].load()


def _columns_to_copy(layout: TextLayout, mentions: Sequence[str] | None) -> set[int]:
    """Choose the columns to copy: those mentioned, and unnamed ones, which may not be data."""
    if mentions is None:
        return set(range(layout.width))
    names = column_names(layout.heading.names, layout.width)
    wanted = find_mentioned(names, mentions) | {at for at, name in enumerate(names) if not name}
    if len(names) < layout.width:  # the names may start at the first column or the second
        wanted |= {0, layout.width - 1, *(at + 1 for at in wanted)}
    return wanted


def _parse_block(layout: TextLayout, block: TextBlock) -> pa.Table:
    return without_blank_rows(layout.parse(block, use_threads=False))


def _regroup(tables: Iterator[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Regroup tables into chunks of ``rows`` rows. A chunk is empty only if the whole table is."""
    waiting = next(tables)
    for table in tables:
        while len(waiting) > rows:
            yield waiting[:rows]
            waiting = waiting[rows:]
        waiting = pa.concat_tables([waiting, table])
    for start in range(0, max(len(waiting), 1), rows):
        yield waiting[start : start + rows]
