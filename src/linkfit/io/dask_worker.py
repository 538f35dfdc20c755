"""What a Dask worker does: hold a partition, and run the functions of a pass on its chunks."""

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
from linkfit.data.convert import Form, VariedText, to_stored
from linkfit.data.source import Source
from linkfit.data.table import Store, Table, even_spans
from linkfit.errors import DataError, LimitError, LinkfitError


class NotReadyError(Exception):
    """A function has asked for a column, by its place, that the workers must first be given."""


@dataclass(frozen=True)
class Piece:
    """Where a chunk is: its rows within a partition, and its place in the whole table."""

    partition: int
    low: int
    high: int
    start: int
    label: int | None
    """The number of its first row; None, for the labels of the user's own index."""

    def __call__(self) -> NoReturn:
        raise LimitError(
            "This needs the rows themselves, and they stay on the Dask cluster. Use a table in "
            "memory, such as a sample of the rows."
        )


@dataclass(frozen=True)
class Survey:
    """What a partition makes of a column, with nothing of its values."""

    kind: Kind
    is_blank: bool
    levels: bytes | None
    """A digest of the levels, where their order was declared."""


class Partition:
    """Some columns of a partition, and chunks that were made from them and are worth keeping."""

    def __init__(self, index: pd.Index, columns: Mapping[int, Any]) -> None:
        self.index, self.columns = index, columns
        self.marks = {place: _mark(column) for place, column in columns.items()}
        self.room = 16 * len(index) * (len(columns) + 2)
        self.made: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self.lock = threading.Lock()

    @staticmethod
    def of(frame: pd.DataFrame, places: Sequence[int]) -> "Partition":
        """From the columns that stand at these places in the whole table."""
        columns: dict[int, Column | VariedText | DataError] = {}
        for place, (name, values) in zip(places, frame.items(), strict=True):
            try:
                # A copy, as a view would hold on to the columns that are not used.
                columns[place] = to_stored(values.copy(), str(name))
            except DataError as error:  # which matters only if the column is used
                columns[place] = DataError(*error.args)
        return Partition(frame.index, columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self.index, self.columns)

    def __sizeof__(self) -> int:
        """Dask spills partitions to disk, and declines to move them, by this."""
        return self.room + self.room // 2

    def survey(self, earlier: Sequence[int]) -> tuple[int, int, int, dict[int, Survey | DataError]]:
        """The `mark` of the columns held earlier, the rows, the mark of all, and what each is."""
        found = {place: _survey(each) for place, each in self.columns.items()}
        return self.mark(earlier), len(self.index), self.mark(self.columns), found

    def mark(self, places: Iterable[int]) -> int:
        """A checksum of some columns, by which to know the partition if it is computed again."""
        return crc32(repr([len(self.index), *(self.marks[at] for at in sorted(places))]).encode())

    def levels(self, place: int) -> tuple[str, ...]:
        """A column's declared levels."""
        column = self.columns[place]
        return column.levels if isinstance(column, Factor) else ()

    def remembered(self, key: Any, make: Callable[[], Any], size: Callable[[Any], int]) -> Any:
        """What ``make`` gave before, unless more recent things have taken its room."""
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


def _mark(column: Column | VariedText | DataError) -> object:
    """Something of a column's values that neither their order nor rounding affects."""
    if isinstance(column, Factor):
        return crc32(np.sort(column.counts[column.counts > 0]).tobytes())
    if isinstance(column, Numbers):
        with np.errstate(all="ignore"):
            # Times pi, as a sum of decimals often lies just between two roundings.
            return f"{np.pi * np.nansum(np.abs(column.values)):.7e}"
    return None


def _survey(column: Column | VariedText | DataError) -> Survey | DataError:
    if isinstance(column, DataError):
        return column
    if isinstance(column, VariedText):
        return Survey("text", False, None)
    digest = None
    if isinstance(column, Factor) and column.kind != "text":
        digest = blake2b(repr(column.levels).encode(), digest_size=16).digest()
    return Survey(column.kind, bool(column.missing().all()), digest)


@dataclass(frozen=True)
class Outline:
    """What all the partitions share."""

    names: tuple[str, ...]
    forms: Mapping[int, Form | DataError | None]
    """For each column that is ready, what its parts must be made into, if they differ."""


@dataclass(frozen=True)
class Spot:
    """A chunk on its worker. The recipes of a source start from this."""

    partition: Partition
    piece: Piece
    outline: Outline

    def table(self) -> Table:
        piece, rows = self.piece, self.piece.high - self.piece.low
        if piece.label is None:
            index = self.partition.index[piece.low : piece.high]
        else:
            index = pd.RangeIndex(piece.label, piece.label + rows)
        store = Store(self.outline.names, index, self._column)
        return Table(store, slice(0, rows), rows, piece.start, {})

    def _column(self, place: int) -> Column:
        if place not in self.outline.forms:
            raise NotReadyError(place)
        if isinstance(form := self.outline.forms[place], DataError):
            raise DataError(*form.args)
        column = self.partition.columns[place].take(slice(self.piece.low, self.piece.high))
        return column if form is None else form.given_to(column)


@dataclass(frozen=True)
class Job:
    """All that a pass sends to the workers."""

    outline: Outline
    function: Callable[[Spot], Any]
    merge: Callable[[Any, Any], Any] | None = None
    finish: Callable[[Any], Any] | None = None

    def packed(self) -> bytes:
        """The job as bytes, without any source that its functions happen to hold."""
        file = io.BytesIO()
        _LightPickler(file).dump(self)
        return file.getvalue()


@dataclass(frozen=True)
class RowsJob:
    """A job that gives a frame for each chunk, to be run on the partitions of the user's graph."""

    packed: bytes
    places: Sequence[int]
    most: int
    """The rows in a chunk."""

    seen: Sequence[tuple[int, int]]
    """The mark of each partition when it was first computed, and the position of its first row."""

    empty: pd.DataFrame

    def run(self, frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
        """One partition's frames as one. Dask passes its number, to a parameter of this name."""
        job: Job = pickle.loads(self.packed)
        partition, number = Partition.of(frame, self.places), partition_info["number"]
        mark, (expected, start) = partition.mark(self.places), self.seen[number]
        if mark != expected:  # Dask has joined or chosen partitions: any distinct seed will do
            start = mark
        spans = even_spans(len(frame), self.most)
        pieces = (Piece(number, low, high, start + low, None) for low, high in spans)
        with np.errstate(all="ignore"):
            frames = [job.function(Spot(partition, piece, job.outline)) for piece in pieces]
        return pd.concat(frames) if frames else self.empty


class _LightPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        return left_behind(value) if isinstance(value, Source) else super().reducer_override(value)


def left_behind(source: Source[Any]) -> tuple[Any, ...]:
    """How to pickle a source as one that has no rows, and says so if it is asked for them."""
    return Source, ([_absent], source.threads, source.whereabouts)


def _absent() -> NoReturn:
    raise LimitError(
        "This needs the model's rows, which were left behind when it was sent to another process. "
        "Use the model where it was fitted, or give the data again."
    )


@dataclass(frozen=True)
class Failure:
    """An error as a result, so that the one which is raised is the first in the order of rows."""

    error: LinkfitError | NotReadyError


def changed(partition: int) -> DataError:
    """The error for a partition that is not what it was."""
    return DataError(
        f"Partition {partition} of the Dask table had other rows when it was computed again. Its "
        "input has changed, or it is random: save it with to_parquet, and use that."
    )


def work_on(partition: Partition, mark: int, pieces: Sequence[Piece], packed: bytes) -> Any:
    """The job's results for these chunks: merged, or else in a list."""
    job: Job = pickle.loads(packed)
    try:
        if partition.mark(partition.columns) != mark:
            raise changed(pieces[0].partition)
        with np.errstate(all="ignore"):
            results = (job.function(Spot(partition, piece, job.outline)) for piece in pieces)
            return list(results) if job.merge is None else reduce(job.merge, results)
    except (LinkfitError, NotReadyError) as error:
        return Failure(error)


def merge_all(results: Sequence[Any], packed: bytes, *, is_last: bool) -> Any:
    """The results of neighbouring partitions as one."""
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
