"""Fit to rows that stay on a Dask cluster: the worker's side.

A worker holds a `Partition`. In each pass, `run_job` applies a `Job` to the partition's chunks, and
`merge_all` combines the results.
"""

import io
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from hashlib import blake2b
from typing import Any, NoReturn
from zlib import crc32

import cloudpickle
import numpy as np
import pandas as pd

from linkfit.data.columns import Column, Factor, Kind, Numbers
from linkfit.data.convert import ColumnType, LazyText, to_lazy_column
from linkfit.data.source import Source
from linkfit.data.table import ColumnStore, TableChunk, even_spans
from linkfit.errors import DataError, LimitError, LinkfitError


class ColumnNotReadyError(Exception):
    """A task needs a column that is not ready on the workers. The argument is its position."""


@dataclass(frozen=True)
class ChunkLocation:
    """Where a chunk is: its rows within a partition, and its place in the whole table."""

    partition: int
    low: int
    high: int
    start: int
    label: int | None
    """The label of its first row; None to use the labels of the user's own index."""

    def __call__(self) -> NoReturn:
        raise LimitError(
            "This needs the rows themselves, and they stay on the Dask cluster. Use a table in "
            "memory, such as a sample of the rows."
        )


@dataclass(frozen=True)
class ColumnReport:
    """A column's type in one partition, as reported to the client. It holds no values."""

    kind: Kind
    is_blank: bool
    levels: bytes | None
    """A digest of the levels, where their order was declared."""


class Partition:
    """The converted columns of one partition, and an LRU cache of chunks computed from them."""

    def __init__(self, index: pd.Index, columns: Mapping[int, Any]) -> None:
        self.index, self.columns = index, columns
        self.checksums = {place: _checksum(column) for place, column in columns.items()}
        self.room = 16 * len(index) * (len(columns) + 2)
        self.made: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self.lock = threading.Lock()

    @staticmethod
    def of(frame: pd.DataFrame, places: Sequence[int]) -> "Partition":
        """Convert a frame, whose columns have these positions in the whole table."""
        columns: dict[int, Column | LazyText | DataError] = {}
        for place, (name, values) in zip(places, frame.items(), strict=True):
            try:
                # A copy, as a view would hold on to the columns that are not used.
                columns[place] = to_lazy_column(values.copy(), str(name))
            except DataError as error:  # raised later, and only if the column is used
                columns[place] = DataError(*error.args)
        return Partition(frame.index, columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self.index, self.columns)

    def __sizeof__(self) -> int:
        """The size by which Dask decides whether to spill or move the partition."""
        return self.room + self.room // 2

    def report(
        self, earlier: Sequence[int]
    ) -> tuple[int, int, int, dict[int, ColumnReport | DataError]]:
        """Describe the partition for the client.

        Returns the checksum of the ``earlier`` columns, the number of rows, the checksum of all the
        columns, and each column's type.
        """
        found = {place: _report_column(each) for place, each in self.columns.items()}
        return self.checksum(earlier), len(self.index), self.checksum(self.columns), found

    def checksum(self, places: Iterable[int]) -> int:
        """A checksum of some columns, to detect whether a recomputed partition has changed."""
        return crc32(
            repr([len(self.index), *(self.checksums[at] for at in sorted(places))]).encode()
        )

    def levels(self, place: int) -> tuple[str, ...]:
        """A column's declared levels."""
        column = self.columns[place]
        return column.levels if isinstance(column, Factor) else ()

    def get_cached(self, key: Any, make: Callable[[], Any], size: Callable[[Any], int]) -> Any:
        """Return the cached result of ``make``, computing it if it is new or was evicted."""
        with self.lock:
            if key in self.made:
                self.made.move_to_end(key)
                return self.made[key][0]
        chunk = make()
        with self.lock:
            self.made[key] = chunk, size(chunk) + 1_000
            while sum(taken for _, taken in self.made.values()) > self.room + 10_000:
                self.made.popitem(last=False)
        return chunk


def _checksum(column: Column | LazyText | DataError) -> object:
    """A checksum of a column that depends on neither the order of its rows nor rounding error."""
    if isinstance(column, Factor):
        return crc32(np.sort(column.counts[column.counts > 0]).tobytes())
    if isinstance(column, Numbers):
        with np.errstate(all="ignore"):
            # Multiply by pi, since a sum of decimals often lies exactly on a rounding boundary.
            return f"{np.pi * np.nansum(np.abs(column.values)):.7e}"
    return None


def _report_column(column: Column | LazyText | DataError) -> ColumnReport | DataError:
    if isinstance(column, DataError):
        return column
    if isinstance(column, LazyText):
        return ColumnReport("text", False, None)
    digest = None
    if isinstance(column, Factor) and column.kind != "text":
        digest = blake2b(repr(column.levels).encode(), digest_size=16).digest()
    return ColumnReport(column.kind, bool(column.missing().all()), digest)


@dataclass(frozen=True)
class PartitionSchema:
    """The column names and types that all the partitions share."""

    names: tuple[str, ...]
    forms: Mapping[int, ColumnType | DataError | None]
    """For each column that is ready, the type to convert its parts to; None if they agree."""


@dataclass(frozen=True)
class WorkerChunk:
    """A chunk on its worker: the input to a source's ``recipe``."""

    partition: Partition
    location: ChunkLocation
    schema: PartitionSchema

    def table(self) -> TableChunk:
        location, rows = self.location, self.location.high - self.location.low
        if location.label is None:
            index = self.partition.index[location.low : location.high]
        else:
            index = pd.RangeIndex(location.label, location.label + rows)
        store = ColumnStore(self.schema.names, index, self._column)
        return TableChunk(store, slice(0, rows), rows, location.start, {})

    def _column(self, place: int) -> Column:
        if place not in self.schema.forms:
            raise ColumnNotReadyError(place)
        if isinstance(form := self.schema.forms[place], DataError):
            raise DataError(*form.args)
        column = self.partition.columns[place].take(slice(self.location.low, self.location.high))
        return column if form is None else form.conform(column)


@dataclass(frozen=True)
class Job:
    """All that a pass sends to the workers."""

    schema: PartitionSchema
    function: Callable[[WorkerChunk], Any]
    merge: Callable[[Any, Any], Any] | None = None
    finish: Callable[[Any], Any] | None = None

    def packed(self) -> bytes:
        """Pickle the job, leaving out the rows of any source that its functions refer to."""
        file = io.BytesIO()
        _RowlessPickler(file).dump(self)
        return file.getvalue()


@dataclass(frozen=True)
class RowsJob:
    """A job that gives a frame for each chunk, to be run on the partitions of the user's graph."""

    packed: bytes
    places: Sequence[int]
    most: int
    """The most rows in a chunk."""

    seen: Sequence[tuple[int, int]]
    """Each partition's checksum when it was first computed, and the position of its first row."""

    empty: pd.DataFrame

    def run(self, frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
        """Run the job on one partition. Dask fills in ``partition_info`` because of its name."""
        job: Job = pickle.loads(self.packed)
        partition, number = Partition.of(frame, self.places), partition_info["number"]
        checksum, (expected, start) = partition.checksum(self.places), self.seen[number]
        if checksum != expected:  # Dask has joined or chosen partitions: any distinct seed will do
            start = checksum
        spans = even_spans(len(frame), self.most)
        locations = (ChunkLocation(number, low, high, start + low, None) for low, high in spans)
        with np.errstate(all="ignore"):
            frames = [
                job.function(WorkerChunk(partition, location, job.schema)) for location in locations
            ]
        return pd.concat(frames) if frames else self.empty


class _RowlessPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that replaces every `Source` with one that has no rows."""

    def reducer_override(self, value: Any) -> Any:
        return (
            reduce_without_rows(value)
            if isinstance(value, Source)
            else super().reducer_override(value)
        )


def reduce_without_rows(source: Source[Any]) -> tuple[Any, ...]:
    """Return a ``__reduce__`` value that unpickles as a source which refuses to give rows."""
    return Source, ([_refuse_rows], source.threads, source.location)


def _refuse_rows() -> NoReturn:
    raise LimitError(
        "This needs the model's rows, which were left behind when it was sent to another process. "
        "Use the model where it was fitted, or give the data again."
    )


@dataclass(frozen=True)
class Failure:
    """An error returned as a result, so that the client raises the first one in row order."""

    error: LinkfitError | ColumnNotReadyError


def partition_changed_error(partition: int) -> DataError:
    """Build the error for a partition whose rows changed when it was recomputed."""
    return DataError(
        f"Partition {partition} of the Dask table had different rows when it was computed again. "
        "Its input has changed, or it is random: save it with to_parquet, and use that."
    )


def run_job(
    partition: Partition, checksum: int, locations: Sequence[ChunkLocation], packed: bytes
) -> Any:
    """Run a job on a partition's chunks. Return the merged result, or a list if it has no merge."""
    job: Job = pickle.loads(packed)
    try:
        if partition.checksum(partition.columns) != checksum:
            raise partition_changed_error(locations[0].partition)
        with np.errstate(all="ignore"):
            results = (
                job.function(WorkerChunk(partition, location, job.schema)) for location in locations
            )
            return list(results) if job.merge is None else reduce(job.merge, results)
    except (LinkfitError, ColumnNotReadyError) as error:
        return Failure(error)


def merge_all(results: Sequence[Any], packed: bytes, *, is_last: bool) -> Any:
    """Merge the results of neighbouring partitions, and apply ``finish`` after the last merge."""
    for result in results:
        if isinstance(result, Failure):
            return result
    job: Job = pickle.loads(packed)
    assert job.merge is not None
    try:
        with np.errstate(all="ignore"):
            merged = reduce(job.merge, results)
            return job.finish(merged) if is_last and job.finish else merged
    except LinkfitError as error:
        return Failure(error)
