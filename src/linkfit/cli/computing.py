"""Where the work is done: on how many threads, or on which Dask cluster."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa

from linkfit.cli.options import Progress, Threads, option
from linkfit.cli.reading import Reading
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.errors import LinkfitError, OptionError, check_whole, import_optional

_PATIENCE = 5
"""The seconds that a scheduler has in which to answer."""


@dataclass(frozen=True, kw_only=True)
class Computing:
    """The options that change no result."""

    threads: Threads = None
    progress: Progress = None
    scheduler: Annotated[
        str | None, option("ADDRESS", "Work on this Dask cluster, as tcp://HOST:8786.")
    ] = None

    @contextmanager
    def opened(
        self, file: str, reading: Reading, mentions: Sequence[str]
    ) -> Iterator[Source[Table]]:
        """A file's rows: in memory, streamed if they are many, or on the cluster.

        The mentions are the formulas and names that say which columns will be used.
        """
        if self.scheduler is None:
            with limited_to(self.threads):
                yield reading.open(file, mentions, progress=self.progress)[0]
        elif self.threads is not None or self.progress:
            raise OptionError("--threads and --progress are for this machine, not for --scheduler.")
        else:
            with _client(self.scheduler):
                yield reading.spread(file, mentions)


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """Hold the whole command to so many threads: the readers and BLAS, as well as the fit."""
    check_whole("--threads", threads, optional=True)
    with ExitStack() as undo:
        if threads is not None:
            from threadpoolctl import threadpool_limits

            undo.enter_context(threadpool_limits(threads))
            undo.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(threads)
            undo.callback(os.environ.update, os.environ.copy())
            undo.callback(os.environ.pop, "OMP_NUM_THREADS")
            os.environ["OMP_NUM_THREADS"] = str(threads)
        yield


@contextmanager
def _client(address: str) -> Iterator[None]:
    import_optional("dask.dataframe", "--scheduler")
    distributed = import_optional("distributed", "--scheduler")
    # Given less, Dask would guess the rest, or start a cluster of its own.
    if not re.fullmatch(r"((tcp|tls|ws|wss)://)?([^\s:/]+|\[[\w:]+]):\d{1,5}", address):
        raise OptionError(
            f"--scheduler needs a host and a port, as in tcp://HOST:8786, not {address!r}."
        )
    try:
        client = distributed.Client(address, timeout=_PATIENCE)
    except OSError:
        raise LinkfitError(
            f"No Dask scheduler answered at {address!r} within {_PATIENCE} seconds. Check the "
            "address, and that the scheduler is running."
        ) from None
    with client:
        if not client.nthreads():
            raise LinkfitError(f"The scheduler at {address!r} has no workers. Start some first.")
        yield
