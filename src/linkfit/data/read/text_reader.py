"""Delimited text of any size, with the values that `read` would give.

A column's type depends on all of its cells, so the text is parsed once and the columns that are
wanted are copied to a spool. There they are typed, and from there every pass reads them.
"""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd

from linkfit.data.columns import Column
from linkfit.data.convert import to_column
from linkfit.data.read.column_types import to_series
from linkfit.data.read.formats import naming
from linkfit.data.read.grid import Arrangement, arrange
from linkfit.data.read.missing import blank_out
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.spool import Slot, Spool
from linkfit.data.read.stamps import Stamp
from linkfit.data.read.text_copy import TextCopy
from linkfit.data.rowwise import write_parquet
from linkfit.data.source import Chunk
from linkfit.data.stream import Progress, Reader, Stream
from linkfit.data.threads import threaded_map
from linkfit.errors import DataError, OptionError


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
