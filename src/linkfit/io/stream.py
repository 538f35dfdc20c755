"""`Stream`, a source whose chunks are read from disk on every pass, and its readers' interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

import pandas as pd

from linkfit.data.columns import Column
from linkfit.data.metadata import Metadata
from linkfit.data.source import Chunk, Source, thread_count
from linkfit.data.table import ColumnStore, TableChunk

T = TypeVar("T")


def default_chunk_rows(columns: int) -> int:
    """Choose a chunk size that outweighs a chunk's overhead, but is smaller for a wide table."""
    return min(max(2**22 // max(columns, 1), 4_096), 65_536)


@dataclass
class Progress:
    """Progress bars on standard error. If ``shown`` is None, they appear only on a terminal."""

    shown: bool | None
    passes: Iterator[int] = field(default_factory=partial(count, 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress, (self.shown,)

    def bar(self, title: str, **options: Any) -> Any:
        """Make a tqdm bar that is erased when done. Unless requested, it appears after a delay."""
        from tqdm import tqdm

        hidden = None if self.shown is None else not self.shown
        delay = 0 if self.shown else 0.5
        return tqdm(desc=title, disable=hidden, delay=delay, leave=False, **options)


class ChunkReader(ABC):
    """Random access to any column of any chunk of a table on disk."""

    name: str
    """The path, as the user gave it."""

    progress: Progress

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The column names."""

    @property
    @abstractmethod
    def bounds(self) -> Sequence[int]:
        """The row at which each chunk starts, and then the number of rows."""

    @property
    def attrs(self) -> Mapping[str, Any]:
        """What `read` would put in a frame's ``attrs``."""
        return {}

    @property
    def omitted(self) -> Sequence[int]:
        """The positions, among the file's rows that are not blank, of those that were left out."""
        return ()

    @abstractmethod
    def column(self, chunk: int, place: int) -> Column:
        """Read one column of a chunk. Its kind is the same in every chunk."""

    def expect(self, mentions: Iterable[str], threads: int | None) -> None:  # noqa: B027
        """Announce formulas or names, so that only the columns they mention need be prepared."""

    @contextmanager
    def during_pass(self, threads: int) -> Iterator[None]:
        """Enclose one pass, in which this many threads request chunks roughly in order."""
        yield


@dataclass(frozen=True, kw_only=True, repr=False)
class Stream(Source[Chunk]):
    """Chunks that are read when they are needed, and then forgotten. `scan` makes one."""

    reader: ChunkReader
    location: str | None = "are read from disk as needed"

    @classmethod
    def over(cls, reader: ChunkReader, first_label: int = 0) -> "Stream[TableChunk]":
        """Stream a reader's table, numbering its rows from ``first_label``."""
        return cls(_ChunkMakers(reader, first_label), reader=reader)  # type: ignore[arg-type, return-value]

    def __repr__(self) -> str:
        return f"scan({self.reader.name!r})"

    @property
    def metadata(self) -> Metadata:
        return Metadata.of(self.reader.attrs)

    def expect(self, mentions: Iterable[str]) -> None:
        self.reader.expect(mentions, self.threads)

    def cached(self, size: Callable[[Chunk], int]) -> "Source[Chunk]":
        """Cache nothing: a cached view would keep alive the columns that were read for it."""
        return self

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        progress, chunks = self.reader.progress, len(self)
        with (
            self.reader.during_pass(self.threads or thread_count()),
            progress.bar(f"Pass {next(progress.passes)}", total=chunks, unit=" chunks") as bar,
        ):
            for result in super().each(function):
                bar.update()
                yield result

    def _with_makers(self, makers: Sequence[Callable[[], T]]) -> "Source[T]":
        return replace(self, makers=makers)  # type: ignore[arg-type, return-value]


@dataclass(frozen=True)
class _ChunkMakers(Sequence[Callable[[], TableChunk]]):
    """A lazy list of `Source.makers`, since a text file's chunks are unknown until it is read."""

    reader: ChunkReader
    first_label: int

    def __len__(self) -> int:
        return len(self.reader.bounds) - 1

    def __getitem__(self, chunk: Any) -> Any:
        chosen = range(len(self))[chunk]
        if isinstance(chosen, range):
            return [partial(self._table, each) for each in chosen]
        return partial(self._table, chosen)

    def _table(self, chunk: int) -> TableChunk:
        reader, (low, high) = self.reader, self.reader.bounds[chunk : chunk + 2]
        index = pd.RangeIndex(low + self.first_label, high + self.first_label)
        store = ColumnStore(reader.names, index, partial(reader.column, chunk))
        return TableChunk(store, slice(0, high - low), high - low, low, {})
