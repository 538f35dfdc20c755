"""A source whose chunks are read from disk on every pass."""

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
from linkfit.data.table import Store, Table

T = TypeVar("T")


def default_chunk_rows(columns: int) -> int:
    """Enough rows to hide the cost of a chunk, and fewer where a model could be very wide."""
    return min(max(2**22 // max(columns, 1), 4_096), 65_536)


@dataclass
class Progress:
    """Bars on standard error: always, never, or with None only on a terminal."""

    shown: bool | None
    passes: Iterator[int] = field(default_factory=partial(count, 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress, (self.shown,)

    def bar(self, title: str, **options: Any) -> Any:
        """A tqdm bar that leaves no trace. Unless it was asked for, quick work shows none."""
        from tqdm import tqdm

        hidden = None if self.shown is None else not self.shown
        delay = 0 if self.shown else 0.5
        return tqdm(desc=title, disable=hidden, delay=delay, leave=False, **options)


class Reader(ABC):
    """A table on disk, from which any column of any chunk can be had."""

    name: str
    """The path, as the user gave it."""

    progress: Progress

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The columns."""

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
        """One column of a chunk, of the same kind in every chunk."""

    def expect(self, mentions: Iterable[str], threads: int | None) -> None:  # noqa: B027
        """Take note of formulas or names that mention the columns which will be used."""

    @contextmanager
    def passing(self, threads: int) -> Iterator[None]:
        """Around a pass, in which so many threads ask for chunks in about their order."""
        yield


@dataclass(frozen=True, kw_only=True, repr=False)
class Stream(Source[Chunk]):
    """Chunks that are read when they are needed, and then forgotten. `scan` makes one."""

    reader: Reader
    whereabouts: str | None = "are read from disk as needed"

    @classmethod
    def over(cls, reader: Reader, first_label: int = 0) -> "Stream[Table]":
        """The reader's table, whose rows are numbered from ``first_label``."""
        return cls(_Tables(reader, first_label), reader=reader)  # type: ignore[arg-type, return-value]

    def __repr__(self) -> str:
        return f"scan({self.reader.name!r})"

    @property
    def metadata(self) -> Metadata:
        return Metadata.of(self.reader.attrs)

    def expect(self, mentions: Iterable[str]) -> None:
        self.reader.expect(mentions, self.threads)

    def kept(self, size: Callable[[Chunk], int]) -> "Source[Chunk]":
        """Nothing is kept: a view would hold on to the columns that were read for it."""
        return self

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        progress, chunks = self.reader.progress, len(self)
        with (
            self.reader.passing(self.threads or thread_count()),
            progress.bar(f"Pass {next(progress.passes)}", total=chunks, unit=" chunks") as bar,
        ):
            for result in super().each(function):
                bar.update()
                yield result

    def _with(self, makers: Sequence[Callable[[], T]]) -> "Source[T]":
        return replace(self, makers=makers)  # type: ignore[arg-type, return-value]


@dataclass(frozen=True)
class _Tables(Sequence[Callable[[], Table]]):
    """The makers of a reader's chunks. A text file's are not known until it has been read."""

    reader: Reader
    first_label: int

    def __len__(self) -> int:
        return len(self.reader.bounds) - 1

    def __getitem__(self, chunk: Any) -> Any:
        chosen = range(len(self))[chunk]
        if isinstance(chosen, range):
            return [partial(self._table, each) for each in chosen]
        return partial(self._table, chosen)

    def _table(self, chunk: int) -> Table:
        reader, (low, high) = self.reader, self.reader.bounds[chunk : chunk + 2]
        index = pd.RangeIndex(low + self.first_label, high + self.first_label)
        store = Store(reader.names, index, partial(reader.column, chunk))
        return Table(store, slice(0, high - low), high - low, low, {})
