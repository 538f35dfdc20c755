"""Sums over rows in the order of some value, from one pass in bounded memory.

Each distinct value has a band of its own while there is room. Past that, the bands are the cells
of a grid whose step is the least power of two that leaves few enough of them occupied. Such grids
nest, so the result depends neither on the order of the rows nor on how they are chunked.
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

_STEPS = (2.0 ** np.arange(-60, 13)).tolist()

Scale: TypeAlias = Callable[[Floats], Floats]
"""A rising function of the values, along which the grid is even. It must compress large ones."""


class Bands(NamedTuple):
    """The least and the greatest value in each band, in rising order, and the sums within it."""

    low: Floats
    high: Floats

    sums: Floats
    """One row for each thing that is summed."""

    step: float = 0.0
    """Of the grid; 0 if each value has its own band."""

    def joined(self, starts: Integers) -> "Bands":
        """With the bands from each start to the next made into one."""
        if len(starts) == len(self.low):
            return self
        high, sums = np.maximum.reduceat(self.high, starts), np.add.reduceat(self.sums, starts, 1)
        return Bands(self.low[starts], high, sums, self.step)


def banded(
    chunks: Source[Sequence[tuple[Floats, Floats]]], scale: Scale, finish: Callable[[Bands], T]
) -> list[T]:
    """What ``finish`` makes of the bands of each of several values, wherever the rows are.

    A chunk pairs each value with its rows of things to sum.
    """

    def unmerged(chunk: Sequence[tuple[Floats, Floats]]) -> list[Bands]:
        return [Bands(values, values, sums) for values, sums in chunk]

    if chunks.in_memory:
        return [finish(_merged(scale, *own)) for own in zip(*chunks.each(unmerged), strict=True)]
    merge = partial(_bounded, scale)
    return chunks.reduce(
        lambda chunk: list(map(merge, unmerged(chunk))),
        lambda left, right: list(map(merge, left, right)),
        lambda found: list(map(finish, found)),
    )


def _merged(scale: Scale, *parts: Bands) -> Bands:
    lows, highs, sums, steps = zip(*parts, strict=True)
    low, step = np.concatenate(lows), max(steps)
    order = np.argsort(low, kind="stable" if len(parts) == 2 else None)  # quick on two sorted runs
    bands = Bands(low[order], np.concatenate(highs)[order], np.hstack(sums)[:, order], step)
    return bands.joined(_starts(np.floor(scale(bands.low) / step) if step else bands.low))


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
