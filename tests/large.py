"""Small tables that behave as large ones do: streamed from Parquet, or spread by Dask."""

import atexit
import logging
import pickle
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import numpy as np

import linkfit as lf
from linkfit.data.source import Source
from linkfit.io.stream import Stream


@cache
def _folder():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    return folder


def streamed(frame, chunks=3):
    """The rows as a Parquet stream, numbered from 0."""
    path = _folder() / f"{uuid4().hex}.parquet"
    frame.to_parquet(path, index=False)
    return lf.scan(path, chunk_rows=max(-(-len(frame) // chunks), 1))


def dask_frame(frame, partitions=3):
    """The rows as a Dask DataFrame, in their order. Use it inside `pretend_cluster`."""
    import dask.dataframe as dd

    return dd.from_pandas(frame.reset_index(drop=True), npartitions=partitions)


@dataclass
class Traffic:
    """The bytes of each job that was sent to the workers, and of each pass's results."""

    sent: list = field(default_factory=list)
    received: list = field(default_factory=list)


@contextmanager
def pretend_cluster(*, most_bytes=None, rows=True):
    """Run Dask in this thread, with functions and results pickled as a cluster would have them.

    A pass fails if it returns a table, a design's rows or more than ``most_bytes``. Unless
    ``rows`` is False, it also fails if each chunk of more than 30 rows returns an array as long
    as itself, so a test should have more rows in a partition than it has parameters.
    """
    import cloudpickle
    import dask

    from linkfit.data.table import TableChunk
    from linkfit.design.model_matrix import Rows
    from linkfit.io.dask import PersistedFrame
    from linkfit.io.dask_worker import Job, Partition

    traffic, run, pack = Traffic(), PersistedFrame.run, Job.packed

    def packed(job):
        traffic.sent.append(len(content := pack(job)))
        return content

    def checked_run(cluster, job, pieces):
        results, lengths = run(cluster, job, pieces), set()

        class Inspector(cloudpickle.Pickler):
            def reducer_override(self, value):
                assert not isinstance(value, TableChunk | Rows | Partition), (
                    "Rows reached the client."
                )
                lengths.update(value.shape if isinstance(value, np.ndarray) else ())
                return super().reducer_override(value)

        with tempfile.SpooledTemporaryFile() as file:
            Inspector(file).dump(results)
            traffic.received.append(size := file.tell())
            file.seek(0)
            results = pickle.load(file)
        sizes = [piece.high - piece.low for piece in pieces]
        by_row = min(sizes) > 30 and (set(sizes) <= lengths or sum(sizes) in lengths)
        assert not (rows and by_row), "A value for every row reached the client."
        assert most_bytes is None or size <= most_bytes, f"{size:,} bytes reached the client."
        return results

    with (
        dask.config.set(scheduler="synchronous"),
        patch.object(PersistedFrame, "run", checked_run),
        patch.object(PersistedFrame, "hold", _holding(PersistedFrame.hold)),
        patch.object(Job, "packed", packed),
    ):
        yield traffic


def _holding(hold):
    """Keep the partitions, as workers would, and spare each pass the user's graph."""
    from dask.delayed import delayed

    def holding(cluster, places):
        before = cluster.partitions
        hold(cluster, places)
        if cluster.partitions is not before:
            held = cluster.compute(cluster.partitions)
            cluster.partitions = [delayed(each, name=uuid4().hex) for each in held]

    return holding


@cache
def local_cluster():
    """The one real cluster of this process: two workers on 127.0.0.1, which start slowly."""
    import dask
    from distributed import LocalCluster

    with dask.config.set({"distributed.worker.profile.enabled": False}):
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status pages, not on 8787
            silence_logs=logging.CRITICAL,
        )
    atexit.register(cluster.close)
    return cluster


@contextmanager
def out_of_memory(kind, frame, parts=3, **limits):
    """The rows as a ``"stream"`` or on ``"dask"``, for a test that is run on both `KINDS`."""
    if kind == "stream":
        yield streamed(frame, parts)
    else:
        with pretend_cluster(**limits):
            yield dask_frame(frame, parts)


KINDS = ["stream", "dask"]


@contextmanager
def counted_passes():
    """A list that gains an item for each pass over several chunks that are not in memory."""
    from linkfit.io.dask import PersistedFrame

    passes, each, run = [], Stream.each, PersistedFrame.run

    def counted_each(source: Source, function):
        passes.extend([function] * (len(source) > 1))
        return each(source, function)

    def counted_run(cluster, job, pieces):
        passes.extend([job.function] * (len(pieces) > 1))
        return run(cluster, job, pieces)

    with (
        patch.object(Stream, "each", counted_each),
        patch.object(PersistedFrame, "run", counted_run),
    ):
        yield passes
