"""Order statistics in bounded memory: exact quantiles, and sums over rows in sorted order.

`exact_quantiles` uses radix selection, and never holds the values. Floats are reinterpreted as
integers that sort the same way. A histogram counts these by as many leading bits as its size
allows, and the next pass looks only inside the bins that hold a wanted rank. Each pass settles at
least 12 bits of 64, and in practice far more: one pass is enough for 4,096 distinct values, two for
about a million, and three for some billions.

`sum_by_band` sums the rows, in one pass, within bands (intervals) of some value. Each distinct
value has its own band while there is room. Beyond that, the bands are the cells of a grid whose
step is the least power of two that leaves few enough cells occupied. Such grids nest, so the result
depends neither on the order of the rows nor on their chunks. A band may be a single row, so bands
never leave a Dask cluster: only results computed from them do.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from linkfit.arrays import Floats, Integers, run_starts
from linkfit.data.passes import Chunks
from linkfit.data.source import Source

BINS = 2**12
"""The bins in the first histogram, and in later ones for each bin that is subdivided."""

_MOST_BINS = 2**18  # in any histogram, which costs more passes if hundreds of ranks are wanted

T = TypeVar("T")

MOST_BANDS = 2**15
"""The limit on bands for rows that are not in memory. In memory, every value has its own."""

FEWEST_ROWS = 20
"""The fewest rows in any bin, or step of a curve, that is sent back from a Dask cluster."""

POOLED_NOTE = "Near values were pooled, as the rows are not in memory."

_STEPS = (2.0 ** np.arange(-60, 13)).tolist()

GridTransform: TypeAlias = Callable[[Floats], Floats]
"""An increasing transform on which the grid is evenly spaced. It must compress large values."""


def exact_quantiles(chunks: Chunks[tuple[Floats, Floats]], probabilities: Floats) -> Floats | None:
    """Compute R's default (type 7) quantiles of values with frequencies; None if there are none."""
    begin = partial(_locate_quantiles, tuple(probabilities.tolist()))
    total, places = chunks.reduce(_count_all, add, finish=begin)
    if places is None:
        return None
    while places.shift:
        count, narrow = partial(_count_within, places), partial(_narrow, places)
        places = chunks.reduce(count, add, finish=narrow)
    low, high = _flip_negatives(np.array(places.keys, np.int64)).view(np.float64).reshape(2, -1)
    share = _positions(total, probabilities) % 1
    return np.where(low == high, low, (1 - share) * low + share * high)


@dataclass(frozen=True)
class _Histogram:
    """Counts of integer keys by their leading bits, in at most ``most`` bins."""

    most: int
    shift: int
    """The number of trailing bits that are dropped from each key."""

    keys: Integers
    counts: Floats

    @staticmethod
    def of(most: int, shift: int, keys: Integers, counts: Floats) -> "_Histogram":
        """Build the finest histogram that has no more than ``most`` bins."""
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


class _RankBins(NamedTuple):
    """For each wanted order statistic, the bin that holds it and its rank within that bin."""

    shift: int
    keys: tuple[int, ...]
    ranks: tuple[float, ...]


def _flip_negatives(bits: Integers) -> Integers:
    """Map the bits of floats to integers that sort in the same order. It is its own inverse."""
    return bits ^ (bits >> 63 & 2**63 - 1)


def _sort_keys(values: Floats) -> Integers:
    return _flip_negatives((values + 0.0).view(np.int64))  # the sum makes -0.0 into 0.0


def _positions(total: float, probabilities: Floats) -> Floats:
    return 1 + (total - 1) * probabilities


def _count_all(chunk: tuple[Floats, Floats]) -> _Histogram:
    return _Histogram.of(BINS, 0, _sort_keys(chunk[0]), chunk[1])


def _count_within(places: _RankBins, chunk: tuple[Floats, Floats]) -> _Histogram:
    keys, wanted = _sort_keys(chunk[0]), np.unique(places.keys)
    inside = np.isin(keys >> places.shift, wanted)
    return _Histogram.of(min(BINS * len(wanted), _MOST_BINS), 0, keys[inside], chunk[1][inside])


def _locate_quantiles(
    probabilities: tuple[float, ...], histogram: _Histogram
) -> tuple[float, _RankBins | None]:
    """From the first histogram, find the total frequency and the bins of the wanted ranks."""
    if not (total := float(histogram.counts.sum())) > 0:
        return total, None
    positions = _positions(total, np.array(probabilities))
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)])
    return total, _locate_ranks(histogram, ranks, 0, len(histogram.keys) - 1)


def _narrow(places: _RankBins, histogram: _Histogram) -> _RankBins:
    """Find the wanted ranks in a finer histogram of the bins that held them."""
    wider = histogram.keys >> places.shift - histogram.shift
    first, end = wider.searchsorted(places.keys), wider.searchsorted(places.keys, side="right")
    return _locate_ranks(histogram, np.array(places.ranks), first, end - 1)


def _locate_ranks(
    histogram: _Histogram, ranks: Floats, first: Integers | int, last: Integers | int
) -> _RankBins:
    """Find the bin of each rank, which is counted from its ``first`` bin.

    With fractional frequencies a rank may overshoot, so it is clipped to its ``last`` bin.
    """
    before = np.append(0, histogram.counts.cumsum())
    ranks = ranks + before[first]
    bins = np.clip(before.searchsorted(ranks) - 1, first, last)
    keys, ranks = histogram.keys[bins], ranks - before[bins]
    return _RankBins(histogram.shift, tuple(keys.tolist()), tuple(ranks.tolist()))


class Bands(NamedTuple):
    """The least and the greatest value in each band, in rising order, and the sums within it."""

    low: Floats
    high: Floats

    sums: Floats
    """One row for each thing that is summed."""

    rows: Integers

    step: float = 0.0
    """The grid's step; 0 if each value has its own band."""

    on_cluster: bool = False

    def joined(self, starts: Integers) -> "Bands":
        """Merge the bands from each start up to the next."""
        if len(starts) == len(self.low):
            return self
        return self._replace(
            low=self.low[starts],
            high=np.maximum.reduceat(self.high, starts),
            sums=np.add.reduceat(self.sums, starts, axis=1),
            rows=np.add.reduceat(self.rows, starts),
        )

    def spaced(self, starts: Integers) -> Integers:
        """On a Dask cluster, drop the starts that would leave a bin under `FEWEST_ROWS` rows."""
        if not self.on_cluster:
            return starts
        before, total, kept = self.rows.cumsum() - self.rows, self.rows.sum(), [0]
        for start in starts:
            if before[kept[-1]] + FEWEST_ROWS <= before[start] <= total - FEWEST_ROWS:
                kept.append(start)
        return np.array(kept)


def describe_widening(what: str) -> str:
    """Write the note for a result whose bins `Bands.spaced` has widened."""
    return f"Each {what} takes in {FEWEST_ROWS} rows or more, so that no row leaves the cluster."


def sum_by_band(
    chunks: Source[Sequence[tuple[Floats, Floats]]],
    scale: GridTransform,
    finish: Callable[[Bands], T],
) -> list[T]:
    """Sum the rows by band for each of several variables, and apply ``finish`` to each result.

    For each variable, a chunk holds a pair: its values, and an array with a row for each quantity
    to sum. On a Dask cluster, ``finish`` runs on the workers.
    """

    def unmerged(chunk: Sequence[tuple[Floats, Floats]]) -> list[Bands]:
        return [Bands(x, x, sums, np.ones(len(x), dtype=np.int64)) for x, sums in chunk]

    if chunks.in_memory:
        return [
            finish(_merge_bands(scale, *own)) for own in zip(*chunks.each(unmerged), strict=True)
        ]
    merge, on_cluster = partial(_merge_and_coarsen, scale), chunks.on_cluster
    return chunks.reduce(
        lambda chunk: list(map(merge, unmerged(chunk))),
        lambda left, right: list(map(merge, left, right)),
        lambda found: [finish(bands._replace(on_cluster=on_cluster)) for bands in found],
    )


def _merge_bands(scale: GridTransform, *parts: Bands) -> Bands:
    """Merge sets of bands on the coarsest of their grids."""
    *columns, steps, _ = zip(*parts, strict=True)
    # A stable sort is quick on two sorted runs.
    order = np.argsort(np.concatenate(columns[0]), kind="stable" if len(parts) == 2 else None)
    low, high, sums, rows = (np.hstack(column)[..., order] for column in columns)
    step = max(steps)
    keys = np.floor(scale(low) / step) if step else low
    return Bands(low, high, sums, rows, step).joined(run_starts(keys))


def _merge_and_coarsen(scale: GridTransform, *parts: Bands) -> Bands:
    """Merge sets of bands, and coarsen the grid until at most `MOST_BANDS` remain."""
    bands = _merge_bands(scale, *parts)
    if len(bands.low) <= MOST_BANDS:
        return bands
    places = scale(bands.low)

    def suffices(step: float) -> bool:
        return step > bands.step and len(run_starts(np.floor(places / step))) <= MOST_BANDS

    step = _STEPS[bisect_left(_STEPS, True, key=suffices)]
    return bands._replace(step=step).joined(run_starts(np.floor(places / step)))
