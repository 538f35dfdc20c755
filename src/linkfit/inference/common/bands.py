"""Sums over rows in the order of some value, from one pass in bounded memory.

Each distinct value has a band of its own while there is room. Past that, the bands are the cells
of a grid whose step is the least power of two that leaves few enough of them occupied. Such grids
nest, so the result depends neither on the order of the rows nor on how they are chunked.

A band may be a single row, so bands never leave a cluster: only what is made of them there does.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.source import Source

T = TypeVar("T")

MOST_BANDS = 2**15
"""For rows that are not in memory. Those that are have a band for every value."""

FEWEST_ROWS = 20
"""In a bin, or a step of a curve, that leaves a cluster."""

POOLED = "Near values were pooled, as the rows are not in memory."

_STEPS = (2.0 ** np.arange(-60, 13)).tolist()

Scale: TypeAlias = Callable[[Floats], Floats]
"""A rising function of the values, along which the grid is even. It must compress large ones."""


class Bands(NamedTuple):
    """The least and the greatest value in each band, in rising order, and the sums within it."""

    low: Floats
    high: Floats

    sums: Floats
    """One row for each thing that is summed."""

    rows: Integers

    step: float = 0.0
    """Of the grid; 0 if each value has its own band."""

    on_cluster: bool = False

    def joined(self, starts: Integers) -> "Bands":
        """With the bands from each start to the next made into one."""
        if len(starts) == len(self.low):
            return self
        return self._replace(
            low=self.low[starts],
            high=np.maximum.reduceat(self.high, starts),
            sums=np.add.reduceat(self.sums, starts, axis=1),
            rows=np.add.reduceat(self.rows, starts),
        )

    def spaced(self, starts: Integers) -> Integers:
        """The starts of some bins. On a cluster, only those that leave each bin `FEWEST_ROWS`."""
        if not self.on_cluster:
            return starts
        before, total, kept = self.rows.cumsum() - self.rows, self.rows.sum(), [0]
        for start in starts:
            if before[kept[-1]] + FEWEST_ROWS <= before[start] <= total - FEWEST_ROWS:
                kept.append(start)
        return np.array(kept)


def widened(what: str) -> str:
    """The sentence for a result that `Bands.spaced` has changed."""
    return f"Each {what} takes in {FEWEST_ROWS} rows or more, so that no row leaves the cluster."


def banded(
    chunks: Source[Sequence[tuple[Floats, Floats]]], scale: Scale, finish: Callable[[Bands], T]
) -> list[T]:
    """What ``finish`` makes of the bands of each of several values, wherever the rows are.

    A chunk pairs each value with its rows of things to sum.
    """

    def unmerged(chunk: Sequence[tuple[Floats, Floats]]) -> list[Bands]:
        return [Bands(x, x, sums, np.ones(len(x), dtype=np.int64)) for x, sums in chunk]

    if chunks.in_memory:
        return [finish(_merged(scale, *own)) for own in zip(*chunks.each(unmerged), strict=True)]
    merge, on_cluster = partial(_bounded, scale), chunks.on_cluster
    return chunks.reduce(
        lambda chunk: list(map(merge, unmerged(chunk))),
        lambda left, right: list(map(merge, left, right)),
        lambda found: [finish(bands._replace(on_cluster=on_cluster)) for bands in found],
    )


def _merged(scale: Scale, *parts: Bands) -> Bands:
    *columns, steps, _ = zip(*parts, strict=True)
    # A stable sort is quick on two sorted runs.
    order = np.argsort(np.concatenate(columns[0]), kind="stable" if len(parts) == 2 else None)
    low, high, sums, rows = (np.hstack(column)[..., order] for column in columns)
    step = max(steps)
    keys = np.floor(scale(low) / step) if step else low
    return Bands(low, high, sums, rows, step).joined(_starts(keys))


def _bounded(scale: Scale, *parts: Bands) -> Bands:
    bands = _merged(scale, *parts)
    if len(bands.low) <= MOST_BANDS:
        return bands
    places = scale(bands.low)

    def suffices(step: float) -> bool:
        return step > bands.step and len(_starts(np.floor(places / step))) <= MOST_BANDS

    step = _STEPS[bisect_left(_STEPS, True, key=suffices)]
    return bands._replace(step=step).joined(_starts(np.floor(places / step)))


def _starts(keys: Floats) -> Integers:
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
