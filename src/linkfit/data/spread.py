"""A source whose rows stay on a Dask cluster: functions go to them, and only results return."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, ClassVar, TypeVar
from uuid import uuid4

from dask.dataframe.utils import make_meta

from linkfit.data.cluster import Cluster
from linkfit.data.partitions import Job, Piece, Spot, left_behind
from linkfit.data.source import Chunk, Source
from linkfit.data.stream import default_chunk_rows
from linkfit.data.table import Table, even_spans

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
