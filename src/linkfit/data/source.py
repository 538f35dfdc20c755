"""Chunks of rows that can be gone over again and again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Generic, TypeVar, overload

import numpy as np

from linkfit.data.metadata import Metadata
from linkfit.data.threads import single_threaded_blas, threaded_map
from linkfit.errors import LimitError

Chunk = TypeVar("Chunk", covariant=True)
T = TypeVar("T")
R = TypeVar("R")

KEPT_BYTES = 256 * 2**20
"""How much memory `Source.kept` may spend on results so as not to compute them again."""


@dataclass(frozen=True)
class Source(Generic[Chunk]):
    """A fixed sequence of chunks, each made on demand.

    All work on rows goes through `reduce` or `each`. Chunk bounds and merge order are fixed,
    so the number of threads never changes a result. Chunks are worked on with NumPy's
    floating-point warnings off: overflow and NaN are values here, checked where they matter.

    This class works on memory. `Stream` reads files as it goes, and `Spread` runs on Dask.

    >>> Source.of([[1, 2], [3]]).map(sum).reduce(lambda total: total**2, max)
    9
    """

    makers: Sequence[Callable[[], Chunk]]

    threads: int | None = None
    """The most threads to work on. By default, one for each core."""

    whereabouts: str | None = None
    """If the rows are too many to gather, where they are: "are read from disk as needed"."""

    origin: str | None = None
    """The absolute path from which rows that are in memory were read, if one was given."""

    attrs: Mapping[Any, Any] | None = None
    """Those of the data frame that the rows come from."""

    on_cluster: ClassVar[bool] = False
    """Whether functions run in other processes, from which no rows may come back."""

    @staticmethod
    def of(chunks: Sequence[T], threads: int | None = None) -> "Source[T]":
        """A source of chunks that are already in memory."""
        return Source([_Held(chunk) for chunk in chunks], threads)

    def __len__(self) -> int:
        return len(self.makers)

    @property
    def in_memory(self) -> bool:
        """Whether a result with a value for every row may be gathered."""
        return self.whereabouts is None

    @property
    def metadata(self) -> Metadata:
        """What the table's file told of it besides the values."""
        return Metadata.of(self.attrs or {})

    def require_memory(self, what: str, instead: str) -> None:
        """For work that must hold all the rows at once."""
        if not self.in_memory:
            raise LimitError(
                f"{what} needs all the rows at once, and these {self.whereabouts}. {instead}"
            )

    def expect(self, mentions: Iterable[str]) -> None:
        """Take note of formulas or names that mention the columns which will be used."""

    def first(self) -> Chunk:
        """The first chunk itself, of a source that is in memory."""
        return self.ask(lambda chunk: chunk)

    def ask(self, question: Callable[[Chunk], T]) -> T:
        """The answer to a question that any chunk can answer."""
        with np.errstate(all="ignore"):
            return question(self.makers[0]())

    def map(self, function: Callable[[Chunk], T]) -> "Source[T]":
        """The source of ``function(chunk)``, computed afresh on every pass."""
        return self._with([_Mapped(make, function) for make in self.makers])

    def only(self, chunks: Iterable[int]) -> "Source[Chunk]":
        """The source of the chunks with these numbers. The others are never made."""
        return self._with([self.makers[chunk] for chunk in chunks])

    def zip(self, other: "Source[T]") -> "Source[tuple[Chunk, T]]":
        """Each chunk paired with its like in a source that is cut in the same way."""
        self._check_alike(other)
        return self._with([*map(_Paired, self.makers, other.makers)])

    def held(self) -> "Source[Chunk]":
        """The same chunks, made once and held wherever the rows are.

        This is for chunks that are small in all and no views of the table, such as a sample.
        """
        return Source.of(list(self.each(lambda chunk: chunk)), self.threads)

    def kept(self, size: Callable[[Chunk], int]) -> "Source[Chunk]":
        """The same chunks, of which as many as fit in `KEPT_BYTES` are made now and held.

        ``size`` gives the bytes that a chunk takes beyond those of the table that it came from.
        """
        room = KEPT_BYTES // max(size(first := self.first()), 1)
        if room == 0:
            return self
        if len(self) == 1:
            return self._with([_Held(first)])
        held = [first, *self._with(self.makers[1:room]).each(lambda chunk: chunk)]
        return self._with([*map(_Held, held), *self.makers[room:]])

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """The conditions of a pass, kept up over several passes and the algebra between them.

        BLAS's own threads would otherwise still be spinning when the next pass starts.
        """
        with np.errstate(all="ignore"), nullcontext() if self._is_plain else single_threaded_blas():
            yield

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        """``function(chunk)`` for every chunk, in order."""

        def work(make: Callable[[], Chunk]) -> T:
            with np.errstate(all="ignore"):
                return function(make())

        if self._is_plain:
            return map(work, self.makers)
        return threaded_map(work, self.makers, self.threads if len(self) > 1 else 1)

    @overload
    def reduce(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T: ...

    @overload
    def reduce(
        self, function: Callable[[Chunk], T], merge: Callable[[T, T], T], finish: Callable[[T], R]
    ) -> R: ...

    def reduce(self, function: Any, merge: Any, finish: Any = None) -> Any:
        """``function(chunk)`` for every chunk, merged in order, and then given to ``finish``.

        A cluster merges neighbours first, so ``merge`` must be associative and leave its
        arguments as they are. ``finish`` also runs there: only what it returns is sent back.
        """
        return self._merged(function, merge, finish)

    def _merged(self, function: Any, merge: Any, finish: Any) -> Any:
        if self._is_plain:
            with np.errstate(all="ignore"):
                merged = function(self.makers[0]())
        else:
            merged = reduce(merge, self.each(function))
        return merged if finish is None else finish(merged)

    def sum(self, function: Callable[[Chunk], T]) -> T:
        """The sum of ``function(chunk)`` over the chunks."""
        return self._merged(function, _add, None)

    @property
    def _is_plain(self) -> bool:
        """Whether a pass is just a call: on one chunk in memory, with BLAS left to itself."""
        return self.threads is None and self.whereabouts is None and len(self.makers) == 1

    def _with(self, makers: Sequence[Callable[[], T]]) -> "Source[T]":
        return Source(makers, self.threads, self.whereabouts, self.origin, self.attrs)

    def _check_alike(self, other: "Source[Any]") -> None:
        if (len(self), self.whereabouts) != (len(other), other.whereabouts):
            raise LimitError(
                "The rows of these two tables cannot be paired, as they are not kept in the same "
                "way. Use the same file or table for both."
            )


def _add(left: Any, right: Any) -> Any:
    with np.errstate(all="ignore"):
        return left + right


@dataclass(frozen=True)
class _Held(Generic[T]):
    chunk: T

    def __call__(self) -> T:
        return self.chunk


@dataclass(frozen=True)
class _Mapped(Generic[T]):
    make: Callable[[], Any]
    function: Callable[[Any], T]

    def __call__(self) -> T:
        return self.function(self.make())


@dataclass(frozen=True)
class _Paired:
    first: Callable[[], Any]
    second: Callable[[], Any]

    def __call__(self) -> tuple[Any, Any]:
        return self.first(), self.second()
