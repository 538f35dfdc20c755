"""Chunks of rows that can be gone over again and again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

import numpy as np

from linkfit.data.threads import single_threaded_blas, threaded_map
from linkfit.errors import LimitError

Chunk = TypeVar("Chunk", covariant=True)
T = TypeVar("T")

KEPT_BYTES = 256 * 2**20
"""How much memory `Source.kept` may spend on results so as not to compute them again."""


@dataclass(frozen=True)
class Source(Generic[Chunk]):
    """A fixed sequence of chunks, each made on demand.

    All work on rows goes through `reduce` or `each`. Chunk bounds and merge order are fixed,
    so the number of threads never changes a result. Chunks are worked on with NumPy's
    floating-point warnings off: overflow and NaN are values here, checked where they matter.

    >>> Source.of([[1, 2], [3]]).map(sum).reduce(lambda total: total**2, max)
    9
    """

    makers: Sequence[Callable[[], Chunk]]

    threads: int | None = None
    """The most threads to work on. By default, one for each core."""

    whereabouts: str | None = None
    """If the rows are too many to gather, where they are: "are read from disk as needed"."""

    @staticmethod
    def of(chunks: Sequence[T]) -> "Source[T]":
        """A source of chunks that are already in memory."""
        return Source([_Held(chunk) for chunk in chunks])

    def __len__(self) -> int:
        return len(self.makers)

    @property
    def in_memory(self) -> bool:
        """Whether a result with a value for every row may be gathered."""
        return self.whereabouts is None

    def require_memory(self, what: str, instead: str) -> None:
        """For work that must hold all the rows at once."""
        if not self.in_memory:
            raise LimitError(
                f"{what} needs all the rows at once, and these {self.whereabouts}. {instead}"
            )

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

    def kept(self, size: Callable[[Chunk], int]) -> "Source[Chunk]":
        """The same chunks, of which as many as fit in `KEPT_BYTES` are made now and held."""
        room = KEPT_BYTES // max(size(first := self.first()), 1)
        if room == 0:
            return self
        held = [first, *self._with(self.makers[1:room]).each(lambda chunk: chunk)]
        return self._with([*map(_Held, held), *self.makers[room:]])

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """The conditions of a pass, kept up over several passes and the algebra between them.

        BLAS's own threads would otherwise still be spinning when the next pass starts.
        """
        with np.errstate(all="ignore"), single_threaded_blas() if len(self) > 1 else nullcontext():
            yield

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        """``function(chunk)`` for every chunk, in order."""

        def work(make: Callable[[], Chunk]) -> T:
            with np.errstate(all="ignore"):
                return function(make())

        if len(self) > 1:
            return threaded_map(work, self.makers, self.threads)
        return map(work, self.makers)

    def reduce(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        """``function(chunk)`` for every chunk, merged from left to right."""
        return reduce(merge, self.each(function))

    def sum(self, function: Callable[[Chunk], T]) -> T:
        """The sum of ``function(chunk)`` over the chunks."""
        return self.reduce(function, _add)

    def _with(self, makers: Sequence[Callable[[], T]]) -> "Source[T]":
        return Source(makers, self.threads, self.whereabouts)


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
