"""Exact quantiles, and sums over rows in sorted order, in bounded memory.

Exact quantiles, without ever holding the values.

Floats are read as integers that sort as they do. A histogram counts these by their leading bits, as
many as its size allows, and the next pass looks only inside the bins that hold a wanted rank. Each
pass settles at least 12 bits of 64, and in practice far more: one pass is enough for 4,096
different values, two for about a million, and three for some billions.

Sums over rows in the order of some value, from one pass in bounded memory.

Each distinct value has a band of its own while there is room. Past that, the bands are the cells
of a grid whose step is the least power of two that leaves few enough of them occupied. Such grids
nest, so the result depends neither on the order of the rows nor on how they are chunked.

A band may be a single row, so bands never leave a cluster: only what is made of them there does.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.passes import Chunks
from linkfit.data.source import Source

BINS = 2**12
"""In the first histogram; and in the later ones, for each bin that is looked into."""

_MOST_BINS = 2**18  # in any histogram, which costs more passes if hundreds of ranks are wanted


def exact_quantiles(chunks: Chunks[tuple[Floats, Floats]], probabilities: Floats) -> Floats | None:
    """R's default quantiles of values with their frequencies; None, if there are no values."""
    begin = partial(_begin, tuple(probabilities.tolist()))
    total, places = chunks.reduce(_count_all, add, finish=begin)
    if places is None:
        return None
    while places.shift:
        count, narrow = partial(_count_within, places), partial(_narrow, places)
        places = chunks.reduce(count, add, finish=narrow)
    low, high = _flipped(np.array(places.keys, np.int64)).view(np.float64).reshape(2, -1)
    share = _positions(total, probabilities) % 1
    return np.where(low == high, low, (1 - share) * low + share * high)


@dataclass(frozen=True)
class _Histogram:
    most: int
    shift: int
    """How many of each value's last bits are left out."""

    keys: Integers
    counts: Floats

    @staticmethod
    def of(most: int, shift: int, keys: Integers, counts: Floats) -> "_Histogram":
        """The finest histogram that has no more than ``most`` bins."""
        order = keys.argsort()
        keys = keys[order]
        changes = (keys[1:] ^ keys[:-1]).view(np.uint64)
        coarser = int(np.partition(changes, -most)[-most]).bit_length() if len(keys) > most else 0
        starts = np.flatnonzero(np.append(True, changes >> coarser != 0)[: len(keys)])
        sums = np.add.reduceat(counts[order], starts)
        return _Histogram(most, shift + coarser, keys[starts] >> coarser, sums)

    def __add__(self, other: "_Histogram") -> "_Histogram":
        shift = max(self.shift, other.shift)
        keys = np.concatenate([each.keys >> shift - each.shift for each in (self, other)])
        return _Histogram.of(self.most, shift, keys, np.concatenate([self.counts, other.counts]))


class _Places(NamedTuple):
    """For each wanted value, the bin that holds it and its rank there."""

    shift: int
    keys: tuple[int, ...]
    ranks: tuple[float, ...]


def _flipped(bits: Integers) -> Integers:
    """From the bits of floats to integers in the same order, or back."""
    return bits ^ (bits >> 63 & 2**63 - 1)


def _keys(values: Floats) -> Integers:
    return _flipped((values + 0.0).view(np.int64))  # the sum makes -0.0 into 0.0


def _positions(total: float, probabilities: Floats) -> Floats:
    return 1 + (total - 1) * probabilities


def _count_all(chunk: tuple[Floats, Floats]) -> _Histogram:
    return _Histogram.of(BINS, 0, _keys(chunk[0]), chunk[1])


def _count_within(places: _Places, chunk: tuple[Floats, Floats]) -> _Histogram:
    keys, wanted = _keys(chunk[0]), np.unique(places.keys)
    inside = np.isin(keys >> places.shift, wanted)
    return _Histogram.of(min(BINS * len(wanted), _MOST_BINS), 0, keys[inside], chunk[1][inside])


def _begin(probabilities: tuple[float, ...], histogram: _Histogram) -> tuple[float, _Places | None]:
    if not (total := float(histogram.counts.sum())) > 0:
        return total, None
    positions = _positions(total, np.array(probabilities))
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)])
    return total, _located(histogram, ranks, 0, len(histogram.keys) - 1)


def _narrow(places: _Places, histogram: _Histogram) -> _Places:
    wider = histogram.keys >> places.shift - histogram.shift
    first, end = wider.searchsorted(places.keys), wider.searchsorted(places.keys, side="right")
    return _located(histogram, np.array(places.ranks), first, end - 1)


def _located(
    histogram: _Histogram, ranks: Floats, first: Integers | int, last: Integers | int
) -> _Places:
    """Each rank counts from its first bin. If frequencies are not whole, it may overshoot."""
    before = np.append(0, histogram.counts.cumsum())
    ranks = ranks + before[first]
    bins = np.clip(before.searchsorted(ranks) - 1, first, last)
    keys, ranks = histogram.keys[bins], ranks - before[bins]
    return _Places(histogram.shift, tuple(keys.tolist()), tuple(ranks.tolist()))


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
