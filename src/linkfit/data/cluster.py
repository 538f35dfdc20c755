"""A source whose rows stay on a Dask cluster: functions go to them, and only results return."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby
from operator import attrgetter
from typing import Any, ClassVar, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import dask
from dask.base import get_scheduler
from dask.delayed import delayed

from linkfit.data.forms import Form, merged_levels
from linkfit.data.mentions import mentioned
from linkfit.data.partitions import (
    Failure,
    Job,
    NotReadyError,
    Outline,
    Partition,
    Piece,
    Spot,
    Survey,
    left_behind,
    merge_all,
    work_on,
)
from linkfit.data.source import Chunk, Source
from linkfit.data.stream import default_chunk_rows
from linkfit.data.table import Table, even_spans
from linkfit.errors import DataError, LimitError

T = TypeVar("T")

_FAN_IN = 8  # results that one task merges
_WIDENINGS = 2  # columns that are fetched one by one, before all the rest are

_clusters: WeakValueDictionary[Any, "Cluster"] = WeakValueDictionary()


def spread(
    frame: Any, expect: Iterable[str] | None, chunk_rows: int | None, first_label: int = 0
) -> "Spread[Table]":
    """The chunks of a Dask DataFrame. Sources of one frame share what the workers hold."""
    scheduler = get_scheduler(collections=[frame])
    key = (dask.base.tokenize(frame), scheduler, first_label)
    cluster = _clusters.get(key) or Cluster(frame, scheduler, first_label)
    names = cluster.outline.names
    cluster.hold(set(range(len(names))) if expect is None else mentioned(names, expect))
    _clusters[key] = cluster
    most, starts = chunk_rows or default_chunk_rows(len(names)), accumulate(cluster.rows, initial=0)
    pieces = [
        Piece(partition, low, high, start + low)
        for partition, (rows, start) in enumerate(zip(cluster.rows, starts, strict=False))
        for low, high in even_spans(rows, most)
    ]
    return Spread(pieces or [Piece(0, 0, 0, 0)], cluster=cluster, recipe=Spot.table)


class Cluster:
    """A Dask DataFrame, and those of its columns that the workers have been told to hold."""

    def __init__(self, frame: Any, scheduler: Any, first_label: int) -> None:
        self.frame, self.scheduler = frame.copy(), scheduler
        owner = getattr(scheduler, "__self__", None)
        self.client = owner if hasattr(owner, "persist") else None
        self.outline = Outline(tuple(map(str, frame.columns)), {}, first_label, {})
        self.partitions: list[Any] = []
        self.rows: list[int] = []
        self.surveys: dict[int, list[Survey | DataError]] = {}
        self.widenings, self.lock = 0, threading.RLock()

    def hold(self, places: set[int]) -> None:
        """Compute these columns, with those held before, and find what they are.

        They are computed together, since a shuffle need not give its rows in one order twice.
        Without a cluster nothing is held, as it would all be held in this process.
        """
        with self.lock:
            if self.partitions and places <= self.surveys.keys():
                return
            self._check_open()
            chosen = sorted(places | self.surveys.keys())
            # Fully optimised, a graph has fewer partitions when fewer columns are read.
            frames = self.frame.iloc[:, chosen].simplify().to_delayed(optimize_graph=False)
            partitions = [delayed(Partition.of)(frame, chosen) for frame in frames]
            if self.client:
                partitions = self.client.persist(partitions)
            rows, found = zip(
                *self.compute(map(delayed(Partition.survey), partitions)), strict=True
            )
            if self.partitions and list(rows) != self.rows:
                raise DataError(
                    "The Dask table has other rows now than when it was first computed. Its input "
                    "has changed, or it is random: save it with to_parquet, and use that."
                )
            self.partitions, self.rows = partitions, list(rows)
            self.surveys = {place: [each[place] for each in found] for place in chosen}
            alike = [place for place in chosen if _are_alike(self.surveys[place])]
            self.outline = replace(
                self.outline, forms=dict.fromkeys(alike) | {**self.outline.forms}
            )

    def prepare(self, place: int) -> None:
        """Make a column ready that a function has asked for."""
        with self.lock:
            if place not in self.surveys:
                self.widenings += 1
                everything = set(range(len(self.outline.names)))
                self.hold({place} if self.widenings <= _WIDENINGS else everything)
            if place not in self.outline.forms:
                try:
                    form: Form | DataError = self._form(place)
                except DataError as error:
                    form = DataError(*error.args)
                self.outline = replace(self.outline, forms={**self.outline.forms, place: form})

    def _form(self, place: int) -> Form:
        """The one form of a column on which its partitions differ."""
        name, surveys = self.outline.names[place], []
        for each in self.surveys[place]:
            if isinstance(each, DataError):
                raise each
            surveys.append(each)
        kinds = {each.kind: at for at, each in enumerate(surveys) if not each.is_blank}
        if len(kinds) > 1:
            (one, here), (other, there) = list(kinds.items())[:2]
            raise DataError(
                f"{name!r} is of the kind {one} in partition {here} of the Dask table, but {other} "
                f"in partition {there}. Give it one type, with astype()."
            )
        kind = next(iter(kinds), surveys[0].kind)
        examples = {each.levels: at for at, each in enumerate(surveys) if each.levels}
        if kind == "text" or not examples:
            return Form(kind)
        orders = (delayed(Partition.levels)(self.partitions[at], place) for at in examples.values())
        return Form(kind, merged_levels(name, self.compute(orders), kind))

    def run(self, job: Job, pieces: Sequence[Piece]) -> list[Any]:
        """A job's result for each piece or, if it merges, its one result."""
        while True:
            tasks = self.tasks(job, pieces)
            results = self.compute(tasks)
            failure = next((each for each in results if isinstance(each, Failure)), None)
            if failure is None:
                return results if job.merge else [each for own in results for each in own]
            if not isinstance(failure.error, NotReadyError):
                raise failure.error
            self.prepare(*failure.error.args)

    def tasks(self, job: Job, pieces: Sequence[Piece]) -> list[Any]:
        """A task for each partition, or the last of a fixed tree of merges."""
        with self.lock:
            packed, partitions = replace(job, outline=self.outline).packed(), self.partitions
        tasks = [
            delayed(partial(work_on, rows=self.rows[at], pieces=tuple(own), packed=packed), "pass")(
                partitions[at]
            )
            for at, own in groupby(pieces, attrgetter("partition"))
        ]
        is_last = job.merge is None or (len(tasks) == 1 and job.finish is None)
        while not is_last:
            is_last = len(tasks) <= _FAN_IN
            merge = delayed(partial(merge_all, packed=packed, is_last=is_last), "merge")
            tasks = [merge(tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        return tasks

    def compute(self, tasks: Iterable[Any]) -> list[Any]:
        """The results of some tasks, from the scheduler that the frame was first given to."""
        self._check_open()
        return list(dask.compute(*tasks, scheduler=self.scheduler))

    def _check_open(self) -> None:
        if self.client and self.client.status != "running":
            raise LimitError(
                "This needs the model's rows, and the Dask client that held them is closed. Ask "
                "for it, or save the model, while the client is open."
            )


def _are_alike(surveys: Sequence[Survey | DataError]) -> bool:
    if any(isinstance(each, DataError) for each in surveys):
        return False
    return len({(each.kind, each.levels) for each in surveys}) == 1  # type: ignore[union-attr]


@dataclass(frozen=True, kw_only=True, repr=False)
class Spread(Source[Chunk]):
    """Chunks that are made on the workers. Its makers only say where, and `recipe` says how."""

    cluster: Cluster
    recipe: Callable[[Spot], Chunk]
    whereabouts: str | None = "are on a Dask cluster"
    on_cluster: ClassVar[bool] = True

    def __repr__(self) -> str:
        return f"<{sum(self.cluster.rows):,} rows on a Dask cluster>"

    def __reduce__(self) -> tuple[Any, ...]:
        return left_behind(self)

    def expect(self, mentions: Iterable[str]) -> None:
        self.cluster.hold(mentioned(self.cluster.outline.names, mentions))

    def first(self) -> Chunk:
        return self.makers[0]()

    def ask(self, question: Callable[[Chunk], T]) -> T:
        return next(self.only([0]).each(question))

    def map(self, function: Callable[[Chunk], T]) -> "Source[T]":
        return self._from(partial(_then, self.recipe, function))

    def zip(self, other: Source[T]) -> "Source[tuple[Chunk, T]]":
        is_alike = isinstance(other, Spread) and other.cluster is self.cluster
        self._check_alike(other if is_alike and other.makers == self.makers else Source([]))
        return self._from(partial(_both, self.recipe, other.recipe))  # type: ignore[attr-defined]

    def held(self) -> "Source[Chunk]":
        return self.kept(lambda chunk: 0)

    def kept(self, size: Callable[[Chunk], int]) -> "Source[Chunk]":
        """The same chunks, which workers keep beside their partitions as far as room allows."""
        return self._from(partial(_remembered, uuid4().int, self.recipe, size))

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        return iter(self.cluster.run(self.job(function), self.pieces))

    def job(self, function: Callable[[Chunk], Any], merge: Any = None, finish: Any = None) -> Job:
        """What the workers need, to apply a function to the chunks."""
        return Job(self.cluster.outline, partial(_then, self.recipe, function), merge, finish)

    @property
    def pieces(self) -> Sequence[Piece]:
        """Where the chunks are."""
        return self.makers  # type: ignore[return-value]

    def _merged(self, function: Any, merge: Any, finish: Any) -> Any:
        return self.cluster.run(self.job(function, merge, finish), self.pieces)[0]

    def _with(self, makers: Sequence[Callable[[], T]]) -> "Source[T]":
        return replace(self, makers=makers)  # type: ignore[arg-type, return-value]

    def _from(self, recipe: Callable[[Spot], T]) -> "Source[T]":
        return replace(self, recipe=recipe)  # type: ignore[arg-type, return-value]


def _then(recipe: Callable[[Spot], Any], function: Callable[[Any], T], spot: Spot) -> T:
    return function(recipe(spot))


def _both(first: Callable[[Spot], Any], second: Callable[[Spot], Any], spot: Spot) -> Any:
    return first(spot), second(spot)


def _remembered(key: int, recipe: Callable[[Spot], T], size: Callable[[T], int], spot: Spot) -> T:
    # A chunk may hold a table, which knows only of the columns that were ready when it was made.
    whole_key = (key, spot.piece, len(spot.outline.forms))
    return spot.partition.remembered(whole_key, partial(recipe, spot), size)
