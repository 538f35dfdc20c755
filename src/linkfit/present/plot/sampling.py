"""Choose the observations to draw, where there are too many for a plot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.inference.effects.population import Population, WeightedChunk

MOST_POINTS = 2_000
"""The most observations that a plot draws. More would only hide one another."""


@dataclass(frozen=True)
class PlotSample:
    """A random sample of observations to draw. A row with a frequency may be drawn repeatedly."""

    tables: Source[TableChunk]
    size: int

    total: int
    """The number of observations that the sample was drawn from."""

    @staticmethod
    def of(population: Population, most: int = MOST_POINTS) -> "PlotSample":
        """Sample at most ``most`` observations, from rows whose weights are their frequencies."""
        pieces = (population.tables or [population])[0].pieces
        instead = "Leave out the option that asks for them, such as points=."
        pieces.require_memory("Drawing observations", instead)
        starts = np.cumsum([0, *pieces.each(lambda piece: round(piece.weights.sum()))])
        ranks = sample_indices(int(starts[-1]), most)
        shares = np.split(ranks, ranks.searchsorted(starts[1:-1]))
        makers = [
            partial(_take_observations, make, chunk_ranks - start)
            for make, chunk_ranks, start in zip(pieces.makers, shares, starts, strict=False)
            if len(chunk_ranks)
        ]
        tables = list(Source(makers).each(lambda table: table))
        return PlotSample(Source.of(tables), len(ranks), int(starts[-1]))

    def gather(self, compute: Callable[[TableChunk], Any]) -> Any:
        """Apply ``compute`` to each chunk, and join the results along their last axis."""
        return np.concatenate(list(self.tables.each(compute)), axis=-1)


def sample_rows(copies: Floats, most: int) -> Integers:
    """The row index of each observation, or of a random ``most``, given the rows' frequencies.

    >>> sample_rows(np.array([2, 0, 1]), 10)
    array([0, 0, 2])
    """
    return _rows_of_observations(copies, sample_indices(round(copies.sum()), most))


def sample_indices(total: int, most: int) -> Integers:
    """The sorted indices of at most ``most`` of ``total`` observations, the same on every run."""
    if total <= most:
        return np.arange(total)
    return np.sort(np.random.default_rng(0).choice(total, most, replace=False))


def _rows_of_observations(copies: Floats, ranks: Integers) -> Integers:
    """The row that each observation is in, given the rows' frequencies."""
    return copies.cumsum().searchsorted(ranks + 0.5)


def _take_observations(make: Callable[[], WeightedChunk], ranks: Integers) -> TableChunk:
    table, copies = make()
    return table.take(_rows_of_observations(copies, ranks))
