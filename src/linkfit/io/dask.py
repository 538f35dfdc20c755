"""Fit to rows that stay on a Dask cluster: the client's side.

`DaskSource` is the `Source` that the rest of linkfit sees. `PersistedFrame` persists the needed
columns on the workers, and runs each pass as a task graph. The tasks are in
`linkfit.io.dask_worker`.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from operator import attrgetter
from typing import Any, ClassVar, TypeVar
from uuid import uuid4
from weakref import WeakSet

from dask.base import compute, get_scheduler, tokenize
from dask.dataframe.utils import make_meta
from dask.delayed import delayed

from linkfit.data.convert import ColumnType, merge_levels
from linkfit.data.source import Chunk, Source
from linkfit.data.table import TableChunk, even_spans, find_mentioned
from linkfit.errors import DataError, LimitError, import_optional
from linkfit.io.dask_worker import (
    ChunkLocation,
    ColumnNotReadyError,
    ColumnReport,
    Failure,
    Job,
    Partition,
    PartitionSchema,
    WorkerChunk,
    merge_all,
    partition_changed_error,
    reduce_without_rows,
    run_job,
)
from linkfit.io.stream import default_chunk_rows

_FAN_IN = 8  # results that one task merges
_SINGLE_FETCHES = 2  # unexpected columns that are fetched singly, before all the rest are

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, repr=False)
class DaskSource(Source[Chunk]):
    """A source whose chunks are computed on Dask workers.

    Its ``makers`` only locate the chunks, and cannot be called. ``recipe`` builds a chunk on its
    worker.
    """

    cluster: "PersistedFrame"
    recipe: Callable[[WorkerChunk], Chunk]
    location: str | None = "are on a Dask cluster"
    on_cluster: ClassVar[bool] = True

    @staticmethod
    def over(
        frame: Any, chunk_rows: int | None = None, first_label: int = 0
    ) -> "DaskSource[TableChunk]":
        """Open a Dask DataFrame as a source. Nothing is computed until it is needed."""
        cluster = PersistedFrame(frame)
        most = chunk_rows or default_chunk_rows(len(cluster.schema.names))
        locations, attrs = _ChunkLocations(cluster, most, first_label), make_meta(frame).attrs
        return DaskSource(locations, attrs=attrs, cluster=cluster, recipe=WorkerChunk.table)

    def rearranged(self, change: Callable[[Any], Any]) -> "DaskSource[Chunk]":
        """Open a frame that is made from this one, with each of its partitions as one chunk."""
        cluster = PersistedFrame(change(self.cluster.frame))
        cluster.scheduler, cluster.client = self.cluster.scheduler, self.cluster.client
        cluster.expected = set(self.cluster.reports)
        return replace(self, makers=_ChunkLocations(cluster, sys.maxsize, 0), cluster=cluster)

    def __repr__(self) -> str:
        return "<rows on a Dask cluster>"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_without_rows(self)

    def expect(self, mentions: Iterable[str]) -> None:
        self.cluster.expect(mentions)

    def first(self) -> Chunk:
        return self.makers[0]()

    def ask(self, question: Callable[[Chunk], T]) -> T:
        return next(self.only([0]).each(question))

    def map(self, function: Callable[[Chunk], T]) -> "Source[T]":
        return self._with_recipe(partial(_compose, self.recipe, function))

    def zip(self, other: Source[T]) -> "Source[tuple[Chunk, T]]":
        is_alike = isinstance(other, DaskSource) and self.cluster.has_same_rows(other.cluster)
        self._check_pairable(
            other if is_alike and [*other.makers] == [*self.makers] else Source([])
        )
        return self._with_recipe(partial(_build_pair, self.recipe, other.recipe))  # type: ignore[attr-defined]

    def held(self) -> "Source[Chunk]":
        return self.cached(lambda chunk: 0)

    def cached(self, size: Callable[[Chunk], int]) -> "Source[Chunk]":
        """Have the workers cache the chunks beside their partitions, as far as room allows."""
        return self._with_recipe(partial(_build_cached, uuid4().int, self.recipe, size))

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        return iter(self.cluster.run(self.job(function), self.locations))

    def job(self, function: Callable[[Chunk], Any], merge: Any = None, finish: Any = None) -> Job:
        """Bundle what the workers need to apply a function to the chunks."""
        return Job(self.cluster.schema, partial(_compose, self.recipe, function), merge, finish)

    @property
    def locations(self) -> Sequence[ChunkLocation]:
        """Where the chunks are."""
        return self.makers  # type: ignore[return-value]

    def _reduce(self, function: Any, merge: Any, finish: Any) -> Any:
        return self.cluster.run(self.job(function, merge, finish), self.locations)[0]

    def _with_makers(self, makers: Sequence[Callable[[], T]]) -> "Source[T]":
        return replace(self, makers=makers)  # type: ignore[arg-type, return-value]

    def _with_recipe(self, recipe: Callable[[WorkerChunk], T]) -> "Source[T]":
        return replace(self, recipe=recipe)  # type: ignore[arg-type, return-value]


class PersistedFrame:
    """A Dask DataFrame, and those of its columns that are persisted on the workers.

    A new one is made each time a frame is opened, since the same graph may by then give different
    rows.
    """

    def __init__(self, frame: Any) -> None:
        self.frame, self.scheduler = frame.copy(), _scheduler_of(frame)
        self.same_rows: WeakSet[PersistedFrame] = WeakSet([self])
        owner = getattr(self.scheduler, "__self__", None)
        self.client = owner if hasattr(owner, "persist") else None
        self.schema = PartitionSchema(tuple(map(str, frame.columns)), {})
        self.partitions: list[Any] = []
        self.futures: list[Any] = []
        self.rows: Sequence[int] = ()
        self.checksums: Sequence[int] = ()
        self.reports: dict[int, list[ColumnReport | DataError]] = {}
        self.expected: set[int] | None = None
        self.fetches, self.lock = 0, threading.RLock()

    def expect(self, mentions: Iterable[str]) -> None:
        """Record which columns to persist. If this is never called, all are persisted."""
        with self.lock:
            places = find_mentioned(self.schema.names, mentions) & self._usable_columns
            self.expected = places | (self.expected or set())

    def persist_expected(self) -> None:
        """Persist the expected columns, unless that is already done."""
        self.hold(self._usable_columns if self.expected is None else self.expected)

    @property
    def _usable_columns(self) -> set[int]:
        """The positions of all usable columns: those whose names are unique."""
        uses = Counter(names := self.schema.names)
        return {place for place, name in enumerate(names) if uses[name] == 1}

    @property
    def _is_lost(self) -> bool:
        return any(future.cancelled() for future in self.futures)

    def columns(self, places: Sequence[int]) -> Any:
        """The user's frame, with only these columns."""
        return self.frame[[self.frame.columns[place] for place in places]]

    def hold(self, places: set[int]) -> None:
        """Persist these columns along with the earlier ones, and record their types.

        All are computed together, since a shuffle may order its rows differently each time. Without
        a cluster nothing is persisted, as it would all land in this process. A restart cancels the
        persisted data, which is then computed again.
        """
        with self.lock:
            if self.partitions and not self._is_lost and places <= self.reports.keys():
                return
            self._check_open()
            chosen = sorted(places | self.reports.keys())
            # Fully optimised, a graph has fewer partitions when fewer columns are read.
            frames = self.columns(chosen).simplify().to_delayed(optimize_graph=False)
            partitions = [delayed(Partition.of)(frame, chosen) for frame in frames]
            if self.client:
                partitions = self.client.persist(partitions)
            surveying = delayed(Partition.report)
            tasks = (surveying(partition, tuple(self.reports)) for partition in partitions)
            earlier, rows, checksums, found = zip(*self.compute(tasks), strict=True)
            for at, (before, now) in enumerate(zip(self.checksums, earlier, strict=False)):
                if before != now:
                    raise partition_changed_error(at)
            self.partitions, self.rows, self.checksums = partitions, rows, checksums
            self.futures = self.client.futures_of(partitions) if self.client else []
            self.reports = {place: [each[place] for each in found] for place in chosen}
            alike = [place for place in chosen if _are_alike(self.reports[place])]
            self.schema = replace(self.schema, forms=dict.fromkeys(alike) | {**self.schema.forms})

    def has_same_rows(self, other: "PersistedFrame") -> bool:
        """Whether ``other`` has the same rows. If so, its columns are now persisted here too."""
        if other not in self.same_rows and tokenize(self.frame) == tokenize(other.frame):
            self.persist_expected()
            other.persist_expected()
            self.hold(set(places := tuple(other.reports)))
            checksums = self.compute(
                delayed(Partition.checksum)(each, places) for each in self.partitions
            )
            if checksums == list(other.checksums):
                self.same_rows.add(other)
        return other in self.same_rows

    def prepare(self, place: int) -> None:
        """Persist a column that a task found missing, and settle its type across the partitions."""
        with self.lock:
            if place not in self.reports:
                self.fetches += 1
                self.hold({place} if self.fetches <= _SINGLE_FETCHES else self._usable_columns)
            if place not in self.schema.forms:
                try:
                    form: ColumnType | DataError = self._form(place)
                except DataError as error:
                    form = DataError(*error.args)
                self.schema = replace(self.schema, forms={**self.schema.forms, place: form})

    def _form(self, place: int) -> ColumnType:
        """Find one kind and one list of levels for a column whose partitions differ."""
        name, reports = self.schema.names[place], []
        for each in self.reports[place]:
            if isinstance(each, DataError):
                raise each
            reports.append(each)
        kinds = {each.kind: at for at, each in enumerate(reports) if not each.is_blank}
        if len(kinds) > 1:
            (one, here), (other, there) = list(kinds.items())[:2]
            raise DataError(
                f"{name!r} has type {one} in partition {here} of the Dask table, but {other} "
                f"in partition {there}. Give it one type, with astype()."
            )
        kind = next(iter(kinds), reports[0].kind)
        examples = {each.levels: at for at, each in enumerate(reports) if each.levels}
        if kind == "text" or not examples:
            return ColumnType(kind)
        orders = (delayed(Partition.levels)(self.partitions[at], place) for at in examples.values())
        return ColumnType(kind, merge_levels(name, self.compute(orders), kind))

    def run(self, job: Job, locations: Sequence[ChunkLocation]) -> list[Any]:
        """Run a job, and return a result for each chunk, or a single one if the job merges.

        If a task needs a column that is not ready, the column is prepared and the job is run again.
        """
        while True:
            tasks = self.tasks(job, locations)
            try:
                results = self.compute(tasks)
            except LimitError:
                if not self._is_lost:
                    raise
                # The cluster was restarted during the pass.
                results = self.compute(self.tasks(job, locations))
            failure = next((each for each in results if isinstance(each, Failure)), None)
            if failure is None:
                return results if job.merge else [each for own in results for each in own]
            if not isinstance(failure.error, ColumnNotReadyError):
                raise failure.error
            self.prepare(*failure.error.args)

    def tasks(self, job: Job, locations: Sequence[ChunkLocation]) -> list[Any]:
        """Build a task for each partition or, if the job merges, the root of a fixed merge tree."""
        with self.lock:
            self.persist_expected()
            packed = replace(job, schema=self.schema).packed()
            partitions, checksums = self.partitions, self.checksums
        tasks = [
            delayed(
                partial(run_job, checksum=checksums[at], locations=tuple(own), packed=packed),
                "pass",
            )(partitions[at])
            for at, own in groupby(locations, attrgetter("partition"))
        ]
        is_last = job.merge is None or (len(tasks) == 1 and job.finish is None)
        while not is_last:
            is_last = len(tasks) <= _FAN_IN
            merge = delayed(partial(merge_all, packed=packed, is_last=is_last), "merge")
            tasks = [merge(tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        return tasks

    def compute(self, tasks: Iterable[Any]) -> list[Any]:
        """Compute tasks on the scheduler that was active when the frame was opened."""
        self._check_open()
        try:
            return list(compute(*tasks, scheduler=self.scheduler))
        except CancelledError as error:
            self._check_open()
            raise LimitError(
                "The Dask cluster has lost the table's rows, and cannot compute them again. A "
                "restart does that to a table that was persisted or scattered. Make the table "
                "again from its source, and use that."
            ) from error

    def _check_open(self) -> None:
        if self.client and self.client.status != "running":
            raise LimitError(
                "This needs the model's rows, and the Dask client that held them is closed. Ask "
                "for it, or save the model, while the client is open."
            )


def _scheduler_of(frame: Any) -> Any:
    try:
        return get_scheduler(collections=[frame])
    except Exception:
        import_optional("distributed", "A Dask table")  # Dask imports it, to look for a client
        raise


def _are_alike(reports: Sequence[ColumnReport | DataError]) -> bool:
    """Whether a column has the same kind and levels in every partition."""
    if any(isinstance(each, DataError) for each in reports):
        return False
    return len({(each.kind, each.levels) for each in reports}) == 1  # type: ignore[union-attr]


def _compose(
    recipe: Callable[[WorkerChunk], Any], function: Callable[[Any], T], spot: WorkerChunk
) -> T:
    return function(recipe(spot))


def _build_pair(
    first: Callable[[WorkerChunk], Any], second: Callable[[WorkerChunk], Any], spot: WorkerChunk
) -> Any:
    return first(spot), second(spot)


def _build_cached(
    key: int, recipe: Callable[[WorkerChunk], T], size: Callable[[T], int], spot: WorkerChunk
) -> T:
    """Build a chunk, or take it from its partition's cache."""
    # A chunk may hold a table, which knows only of the columns that were ready when it was made.
    whole_key = (key, spot.location, len(spot.schema.forms))
    return spot.partition.get_cached(whole_key, partial(recipe, spot), size)


@dataclass(frozen=True)
class _ChunkLocations(Sequence[ChunkLocation]):
    """A lazy list of chunk locations, which are unknown until the partitions are computed."""

    cluster: PersistedFrame
    most: int
    first_label: int

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, chunk: Any) -> Any:
        return self._all[chunk]

    @cached_property
    def _all(self) -> list[ChunkLocation]:
        self.cluster.persist_expected()
        sizes = self.cluster.rows
        locations = [
            ChunkLocation(partition, low, high, start + low, start + low + self.first_label)
            for partition, start in enumerate(accumulate(sizes[:-1], initial=0))
            for low, high in even_spans(sizes[partition], self.most)
        ]
        return locations or [ChunkLocation(0, 0, 0, 0, self.first_label)]
