"""One thread for each core, with BLAS held to a single thread inside them."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
"""The environment variables by which users, joblib and batch systems cap numerical threads."""


def thread_count() -> int:
    """The cores that this process may use, capped by the least of the `LIMITS` that are set."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # OpenMP allows a list, such as "4,2", in which the first is for the outermost threads.
    caps = (os.environ.get(name, "").partition(",")[0].strip() for name in LIMITS)
    return min([cores or 1, *(int(cap) for cap in caps if cap.isdecimal() and int(cap))])


def chunk_count(rows: int) -> int:
    """Into how many chunks to cut a table, whatever the number of threads.

    Each has 8,192 to 65,536 rows, which outweigh its handling, and their number is round, so
    that no core waits for the last one.

    >>> [chunk_count(rows) for rows in (200, 100_000, 2_000_000)]
    [1, 8, 32]
    """
    if rows > 16 * 8_192:
        return 16 * -(-rows // (16 * 65_536))
    return 1 if rows <= 16_384 else 1 << (rows // 8_192).bit_length() - 1


def threaded_map(
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Like ``map``, on threads. Results keep their order, and only a few wait at a time."""
    workers = threads or thread_count()
    if workers == 1:
        with single_threaded_blas():
            yield from map(function, items)
        return
    waiting: deque[Future[R]] = deque()
    with single_threaded_blas():
        pool = _pool(workers)
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > 2 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            wait([future for future in waiting if not future.cancel()])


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
            _limit.callback(_hand_over)
            _limit.callback(_limited().restore_original_limits)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


def _pool(workers: int) -> ThreadPoolExecutor:
    """The caller's own threads, which last as long as the limit does: for all a fit's passes."""
    key = threading.get_ident(), workers
    with _lock:
        if key not in _pools:
            _pools[key] = ThreadPoolExecutor(workers, initializer=_limited)
            _limit.callback(lambda: _pools.pop(key).shutdown())
        return _pools[key]


def _limited() -> Any:
    """Limit BLAS. Each worker does so too, since MKL and OpenMP count threads for each caller."""
    limit = _controller(len(sys.modules)).limit(limits=1, user_api="blas")
    _hand_over()
    return limit


def _hand_over() -> None:
    """threadpoolctl lets only one thread set OpenBLAS's count, until that leaves a ``with``."""
    with _controller(len(sys.modules)).select(user_api=[]).limit():
        pass


@lru_cache(maxsize=1)
def _controller(modules: int) -> Any:
    """Finding the libraries is slow, and only an import can load another."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
