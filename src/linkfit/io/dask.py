"""Rows that stay on a Dask cluster: the client's side."""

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

from linkfit.data.convert import Form, merged_levels
from linkfit.data.source import Chunk, Source
from linkfit.data.table import Table, even_spans, mentioned
from linkfit.errors import DataError, LimitError, import_optional
from linkfit.io.dask_worker import (
    Failure,
    Job,
    NotReadyError,
    Outline,
    Partition,
    Piece,
    Spot,
    Survey,
    changed,
    left_behind,
    merge_all,
    work_on,
)
from linkfit.io.stream import default_chunk_rows

_FAN_IN = 8  # results that one task merges
_WIDENINGS = 2  # columns that are fetched one by one, before all the rest are


class Cluster:
    """A Dask DataFrame, and those of its columns that the workers have been told to hold.

    Each opening of a frame has its own, since the same graph may give other rows by then.
    """

    def __init__(self, frame: Any) -> None:
        self.frame, self.scheduler = frame.copy(), _scheduler_of(frame)
        self.twins: WeakSet[Cluster] = WeakSet([self])
        owner = getattr(self.scheduler, "__self__", None)
        self.client = owner if hasattr(owner, "persist") else None
        self.outline = Outline(tuple(map(str, frame.columns)), {})
        self.partitions: list[Any] = []
        self.futures: list[Any] = []
        self.rows: Sequence[int] = ()
        self.marks: Sequence[int] = ()
        self.surveys: dict[int, list[Survey | DataError]] = {}
        self.expected: set[int] | None = None
        self.widenings, self.lock = 0, threading.RLock()

    def expect(self, mentions: Iterable[str]) -> None:
        """Take note of the columns to hold. If none are ever mentioned, all are held."""
        with self.lock:
            places = mentioned(self.outline.names, mentions) & self._everything
            self.expected = places | (self.expected or set())

    def settle(self) -> None:
        """Have the workers hold what is expected, if they do not yet."""
        self.hold(self._everything if self.expected is None else self.expected)

    @property
    def _everything(self) -> set[int]:
        """The places of the columns that can be asked for, which those of one name cannot."""
        uses = Counter(names := self.outline.names)
        return {place for place, name in enumerate(names) if uses[name] == 1}

    @property
    def _is_lost(self) -> bool:
        return any(future.cancelled() for future in self.futures)

    def columns(self, places: Sequence[int]) -> Any:
        """The user's frame, with only these columns."""
        return self.frame[[self.frame.columns[place] for place in places]]

    def hold(self, places: set[int]) -> None:
        """Compute these columns, with those held before, and find what they are.

        They are computed together, since a shuffle need not give its rows in one order twice.
        Without a cluster nothing is held, as it would all be held in this process. A restart
        cancels what was held, and it is then computed again.
        """
        with self.lock:
            if self.partitions and not self._is_lost and places <= self.surveys.keys():
                return
            self._check_open()
            chosen = sorted(places | self.surveys.keys())
            # Fully optimised, a graph has fewer partitions when fewer columns are read.
            frames = self.columns(chosen).simplify().to_delayed(optimize_graph=False)
            partitions = [delayed(Partition.of)(frame, chosen) for frame in frames]
            if self.client:
                partitions = self.client.persist(partitions)
            surveying = delayed(Partition.survey)
            tasks = (surveying(partition, tuple(self.surveys)) for partition in partitions)
            earlier, rows, marks, found = zip(*self.compute(tasks), strict=True)
            for at, (before, now) in enumerate(zip(self.marks, earlier, strict=False)):
                if before != now:
                    raise changed(at)
            self.partitions, self.rows, self.marks = partitions, rows, marks
            self.futures = self.client.futures_of(partitions) if self.client else []
            self.surveys = {place: [each[place] for each in found] for place in chosen}
            alike = [place for place in chosen if _are_alike(self.surveys[place])]
            self.outline = replace(
                self.outline, forms=dict.fromkeys(alike) | {**self.outline.forms}
            )

    def can_stand_for(self, other: "Cluster") -> bool:
        """Whether another opening has the same rows. If so, its columns are now held here too."""
        if other not in self.twins and tokenize(self.frame) == tokenize(other.frame):
            self.settle()
            other.settle()
            self.hold(set(places := tuple(other.surveys)))
            marks = self.compute(delayed(Partition.mark)(each, places) for each in self.partitions)
            if marks == list(other.marks):
                self.twins.add(other)
        return other in self.twins

    def prepare(self, place: int) -> None:
        """Make a column ready that a function has asked for."""
        with self.lock:
            if place not in self.surveys:
                self.widenings += 1
                self.hold({place} if self.widenings <= _WIDENINGS else self._everything)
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
            try:
                results = self.compute(tasks)
            except LimitError:
                if not self._is_lost:
                    raise
                # The cluster was restarted during the pass.
                results = self.compute(self.tasks(job, pieces))
            failure = next((each for each in results if isinstance(each, Failure)), None)
            if failure is None:
                return results if job.merge else [each for own in results for each in own]
            if not isinstance(failure.error, NotReadyError):
                raise failure.error
            self.prepare(*failure.error.args)

    def tasks(self, job: Job, pieces: Sequence[Piece]) -> list[Any]:
        """A task for each partition, or the last of a fixed tree of merges."""
        with self.lock:
            self.settle()
            packed = replace(job, outline=self.outline).packed()
            partitions, marks = self.partitions, self.marks
        tasks = [
            delayed(partial(work_on, mark=marks[at], pieces=tuple(own), packed=packed), "pass")(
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


def _are_alike(surveys: Sequence[Survey | DataError]) -> bool:
    if any(isinstance(each, DataError) for each in surveys):
        return False
    return len({(each.kind, each.levels) for each in surveys}) == 1  # type: ignore[union-attr]


T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, repr=False)
class Spread(Source[Chunk]):
    """Chunks that are made on the workers. Its makers only say where, and `recipe` says how."""

    cluster: Cluster
    recipe: Callable[[Spot], Chunk]
    whereabouts: str | None = "are on a Dask cluster"
    on_cluster: ClassVar[bool] = True

    @staticmethod
    def over(frame: Any, chunk_rows: int | None = None, first_label: int = 0) -> "Spread[Table]":
        """The chunks of a Dask DataFrame. Nothing is computed until they are needed."""
        cluster = Cluster(frame)
        most = chunk_rows or default_chunk_rows(len(cluster.outline.names))
        pieces, attrs = _Pieces(cluster, most, first_label), make_meta(frame).attrs
        return Spread(pieces, attrs=attrs, cluster=cluster, recipe=Spot.table)

    def __repr__(self) -> str:
        return "<rows on a Dask cluster>"

    def __reduce__(self) -> tuple[Any, ...]:
        return left_behind(self)

    def expect(self, mentions: Iterable[str]) -> None:
        self.cluster.expect(mentions)

    def first(self) -> Chunk:
        return self.makers[0]()

    def ask(self, question: Callable[[Chunk], T]) -> T:
        return next(self.only([0]).each(question))

    def map(self, function: Callable[[Chunk], T]) -> "Source[T]":
        return self._from(partial(_then, self.recipe, function))

    def zip(self, other: Source[T]) -> "Source[tuple[Chunk, T]]":
        is_alike = isinstance(other, Spread) and self.cluster.can_stand_for(other.cluster)
        self._check_alike(other if is_alike and [*other.makers] == [*self.makers] else Source([]))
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


@dataclass(frozen=True)
class _Pieces(Sequence[Piece]):
    """The chunks of a table, which are not known until its partitions have been computed."""

    cluster: Cluster
    most: int
    first_label: int

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, chunk: Any) -> Any:
        return self._all[chunk]

    @cached_property
    def _all(self) -> list[Piece]:
        self.cluster.settle()
        sizes = self.cluster.rows
        pieces = [
            Piece(partition, low, high, start + low, start + low + self.first_label)
            for partition, start in enumerate(accumulate(sizes[:-1], initial=0))
            for low, high in even_spans(sizes[partition], self.most)
        ]
        return pieces or [Piece(0, 0, 0, 0, self.first_label)]
