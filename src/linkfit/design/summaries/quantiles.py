"""Exact quantiles, without ever holding the values.

Floats are read as integers that sort as they do. A histogram counts these by their leading bits, as
many as its size allows, and the next pass looks only inside the bins that hold a wanted rank. Each
pass settles at least 12 bits of 64, and in practice far more: one pass is enough for 4,096
different values, two for about a million, and three for some billions.
"""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.design.passes import Chunks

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
