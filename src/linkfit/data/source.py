"""`Source`, a table as chunks that can be read repeatedly, and the threads that process them."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import islice
from typing import Any, ClassVar, Generic, TypeVar, overload

import numpy as np

from linkfit.data.metadata import Metadata
from linkfit.errors import LimitError

Chunk = TypeVar("Chunk", covariant=True)
T = TypeVar("T")
R = TypeVar("R")

CACHE_BYTES = 256 * 2**20
"""The memory that `Source.cached` may use to cache chunks."""

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
"""The environment variables by which users, joblib and batch systems cap numerical threads."""


@dataclass(frozen=True)
class Source(Generic[Chunk]):
    """A fixed sequence of chunks, each made on demand.

    All work on rows goes through `reduce` or `each`. Chunk bounds and merge order are fixed,
    so the number of threads never changes a result. Chunks are worked on with NumPy's
    floating-point warnings off: overflow and NaN are values here, checked where they matter.

    This class works on memory. `Stream` reads files as it goes, and `DaskSource` runs on Dask.

    >>> Source.of([[1, 2], [3]]).map(sum).reduce(lambda total: total**2, max)
    9
    """

    makers: Sequence[Callable[[], Chunk]]
    """For each chunk, a function that returns it."""

    threads: int | None = None
    """The most threads to work on. By default, one for each core."""

    location: str | None = None
    """Where the rows are, as a phrase for messages: "are on a Dask cluster". None if in memory."""

    origin: str | None = None
    """The absolute path from which rows that are in memory were read, if one was given."""

    attrs: Mapping[Any, Any] | None = None
    """The ``attrs`` of the data frame that the rows come from."""

    on_cluster: ClassVar[bool] = False
    """Whether functions run in other processes, from which no rows may come back."""

    @staticmethod
    def of(chunks: Sequence[T], threads: int | None = None) -> "Source[T]":
        """Wrap chunks that are already in memory."""
        return Source([_StoredChunk(chunk) for chunk in chunks], threads)

    def __len__(self) -> int:
        return len(self.makers)

    @property
    def in_memory(self) -> bool:
        """Whether a result with a value for every row may be gathered."""
        return self.location is None

    @property
    def metadata(self) -> Metadata:
        """The labels, notation and reader's notes that came with the table."""
        return Metadata.of(self.attrs or {})

    def require_memory(self, what: str, instead: str) -> None:
        """Refuse ``what`` unless the rows are in memory, and suggest what to do ``instead``."""
        if not self.in_memory:
            raise LimitError(
                f"{what} needs all the rows at once, and these {self.location}. {instead}"
            )

    def expect(self, mentions: Iterable[str]) -> None:
        """Announce formulas or names, so that a reader can prepare only their columns."""

    def first(self) -> Chunk:
        """Return the first chunk. The source must be in memory."""
        return self.ask(lambda chunk: chunk)

    def ask(self, question: Callable[[Chunk], T]) -> T:
        """Apply a function to the first chunk, for facts that all chunks share, such as types."""
        with np.errstate(all="ignore"):
            return question(self.makers[0]())

    def map(self, function: Callable[[Chunk], T]) -> "Source[T]":
        """Apply a function to each chunk lazily. It is recomputed on every pass."""
        return self._with_makers([_MappedChunk(make, function) for make in self.makers])

    def only(self, chunks: Iterable[int]) -> "Source[Chunk]":
        """Select chunks by number. The others are never computed."""
        return self._with_makers([self.makers[chunk] for chunk in chunks])

    def zip(self, other: "Source[T]") -> "Source[tuple[Chunk, T]]":
        """Pair each chunk with the matching chunk of a source that is split in the same way."""
        self._check_pairable(other)
        return self._with_makers([*map(_PairedChunk, self.makers, other.makers)])

    def gather(self) -> list[Chunk]:
        """Compute every chunk, and return them all."""
        return list(self.each(lambda chunk: chunk))

    def held(self) -> "Source[Chunk]":
        """Compute every chunk once, and store the results where the rows are.

        Use it only for chunks that are small in total and are not views of the table, such as a
        sample.
        """
        return Source.of(self.gather(), self.threads)

    def cached(self, size: Callable[[Chunk], int]) -> "Source[Chunk]":
        """Keep as many chunks as fit in `CACHE_BYTES`, each from when it is first computed.

        ``size`` gives the bytes that a chunk takes beyond those of the table that it came from.

        >>> kept = Source.of(["a", "b"], threads=1).map(print).cached(lambda chunk: 0)
        a
        >>> _ = kept.gather(), kept.gather()
        b
        """
        room = CACHE_BYTES // max(size(first := self.first()), 1)
        if room == 0:
            return self
        kept = map(_CachedChunk, self.makers[1:room])
        return self._with_makers([_StoredChunk(first), *kept, *self.makers[room:]])

    @contextmanager
    def numerical_context(self) -> Iterator[None]:
        """Keep NumPy's warnings off and BLAS on one thread, across several passes.

        Otherwise the algebra between passes wakes BLAS's threads, which are still spinning when the
        next pass starts.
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
        return self._reduce(function, merge, finish)

    def _reduce(self, function: Any, merge: Any, finish: Any) -> Any:
        """Implement `reduce` and `sum`. `DaskSource` overrides this to merge on the workers."""
        if self._is_plain:
            with np.errstate(all="ignore"):
                merged = function(self.makers[0]())
        else:
            merged = reduce(merge, self.each(function))
        return merged if finish is None else finish(merged)

    def sum(self, function: Callable[[Chunk], T]) -> T:
        """The sum of ``function(chunk)`` over the chunks."""
        return self._reduce(function, _add, None)

    @property
    def _is_plain(self) -> bool:
        """Whether a pass is a direct call: one chunk, in memory, with no limit on threads."""
        return self.threads is None and self.location is None and len(self.makers) == 1

    def _with_makers(self, makers: Sequence[Callable[[], T]]) -> "Source[T]":
        """Copy the source with other chunks."""
        return Source(makers, self.threads, self.location, self.origin, self.attrs)

    def _check_pairable(self, other: "Source[Any]") -> None:
        """Refuse to pair sources that are stored or split differently."""
        if (len(self), self.location) != (len(other), other.location):
            raise LimitError(
                "The rows of these two tables cannot be paired, because they are stored or split "
                "differently. Use the same file or table for both."
            )


def _add(left: Any, right: Any) -> Any:
    with np.errstate(all="ignore"):
        return left + right


@dataclass(frozen=True)
class _StoredChunk(Generic[T]):
    chunk: T

    def __call__(self) -> T:
        return self.chunk


@dataclass
class _CachedChunk(Generic[T]):
    make: Callable[[], T]

    def __call__(self) -> T:
        self.make = _StoredChunk(chunk := self.make())
        return chunk


@dataclass(frozen=True)
class _MappedChunk(Generic[T]):
    make: Callable[[], Any]
    function: Callable[[Any], T]

    def __call__(self) -> T:
        return self.function(self.make())


@dataclass(frozen=True)
class _PairedChunk:
    first: Callable[[], Any]
    second: Callable[[], Any]

    def __call__(self) -> tuple[Any, Any]:
        return self.first(), self.second()


def thread_count() -> int:
    """Count the cores that this process may use, capped by any `THREAD_VARIABLES` that are set."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # OpenMP allows a list, such as "4,2", in which the first is for the outermost threads.
    caps = (os.environ.get(name, "").partition(",")[0].strip() for name in THREAD_VARIABLES)
    return min([cores or 1, *(int(cap) for cap in caps if cap.isdecimal() and int(cap))])


def chunk_count(rows: int) -> int:
    """Choose the number of chunks for a table, independently of the number of threads.

    Each has 8,192 to 65,536 rows, enough to outweigh its overhead. The count is a power of two or a
    multiple of 16, so that cores are not left idle during the last chunk.

    >>> [chunk_count(rows) for rows in (200, 100_000, 2_000_000)]
    [1, 8, 32]
    """
    if rows > 16 * 8_192:
        return 16 * -(-rows // (16 * 65_536))
    return 1 if rows <= 16_384 else 1 << (rows // 8_192).bit_length() - 1


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of so many items, of which the last may be shorter."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def threaded_map(
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Like ``map``, on threads. Results keep their order, and only a few wait at a time.

    The calling thread is one of them. If it only waited, every result would wake it, to take a core
    and the interpreter's lock from a thread that is working. The others get its context variables,
    so it does not matter which thread takes an item.
    """
    workers = threads or thread_count()
    if workers == 1:
        with single_threaded_blas():
            yield from map(function, items)
        return
    waiting: deque[tuple[T, Future[R]]] = deque()
    with single_threaded_blas():
        pool = _pool(workers - 1)
        try:
            for item in items:
                waiting.append((item, pool.submit(copy_context().run, function, item)))
                if len(waiting) > 2 * workers:
                    yield _next_result(function, waiting)
            while waiting:
                yield _next_result(function, waiting)
        finally:
            wait([future for _, future in waiting if not future.cancel()])


def _next_result(function: Callable[[T], R], waiting: deque[tuple[T, Future[R]]]) -> R:
    """Take the first result. Until it is ready, work on the items that no thread has started."""
    for place in range(len(waiting)):
        if waiting[0][1].done():
            break
        item, future = waiting[place]
        if future.cancel():
            own: Future[R] = Future()
            waiting[place] = item, own
            try:
                own.set_result(function(item))
            except Exception as error:  # to be raised in its turn
                own.set_exception(error)
    return waiting.popleft()[1].result()


# BLAS's thread count is usually global to the process, so fits that overlap share one limit:
# the first to arrive sets it and the last to leave restores it.
_lock = threading.Lock()
_limit = ExitStack()
_holders = 0
_pools: dict[tuple[int, int], ThreadPoolExecutor] = {}


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS from starting threads that would compete with ours."""
    global _holders
    with _lock:
        if _holders == 0:
            _limit.callback(_release_blas_control)
            _limit.callback(_limit_blas().restore_original_limits)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


def _pool(workers: int) -> ThreadPoolExecutor:
    """Get the calling thread's pool. It lasts as long as the BLAS limit: for all a fit's passes."""
    key = threading.get_ident(), workers
    with _lock:
        if key not in _pools:
            _pools[key] = ThreadPoolExecutor(workers, initializer=_limit_blas)
            _limit.callback(lambda: _pools.pop(key).shutdown())
        return _pools[key]


def _limit_blas() -> Any:
    """Limit BLAS to one thread. Workers do so too, as MKL and OpenMP keep a limit per thread."""
    limit = _controller(len(sys.modules)).limit(limits=1, user_api="blas")
    _release_blas_control()
    return limit


def _release_blas_control() -> None:
    """Let other threads set OpenBLAS's thread count.

    threadpoolctl reserves that for one thread, until it leaves a ``with`` block.
    """
    with _controller(len(sys.modules)).select(user_api=[]).limit():
        pass


@lru_cache(maxsize=1)
def _controller(modules: int) -> Any:
    """Get threadpoolctl's controller. It is slow to build, so is cached until the next import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
