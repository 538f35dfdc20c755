"""A random few of the observations, which do not depend on how the rows are chunked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.inference.effects.population import Piece, Population

MOST_POINTS = 2_000
"""More points than this only hide one another."""


@dataclass(frozen=True)
class Sample:
    """Some observations. A row is repeated as often as its frequency has it chosen."""

    tables: Source[Table]
    size: int

    total: int
    """How many there were to choose from."""

    @staticmethod
    def of(population: Population, most: int = MOST_POINTS) -> "Sample":
        """From rows whose weights count their copies."""
        pieces = population.pieces
        instead = "Leave out the option that asks for them, such as points=."
        pieces.require_memory("Drawing observations", instead)
        starts = np.cumsum([0, *pieces.each(lambda piece: round(piece.weights.sum()))])
        ranks = _ranks(int(starts[-1]), most)
        shares = np.split(ranks, ranks.searchsorted(starts[1:-1]))
        makers = [
            partial(_taken, make, own - start)
            for make, own, start in zip(pieces.makers, shares, starts, strict=False)
            if len(own)
        ]
        tables = list(Source(makers).each(lambda table: table))
        return Sample(Source.of(tables), len(ranks), int(starts[-1]))

    def gather(self, compute: Callable[[Table], Any]) -> Any:
        """Arrays with a last axis of observations, joined."""
        return np.concatenate(list(self.tables.each(compute)), axis=-1)


def repeated(copies: Floats, most: int) -> Integers:
    """The row of each observation, or of a random ``most`` of them.

    >>> repeated(np.array([2, 0, 1]), 10)
    array([0, 0, 2])
    """
    return _rows(copies, _ranks(round(copies.sum()), most))


def _ranks(total: int, most: int) -> Integers:
    if total <= most:
        return np.arange(total)
    return np.sort(np.random.default_rng(0).choice(total, most, replace=False))


def _rows(copies: Floats, ranks: Integers) -> Integers:
    return copies.cumsum().searchsorted(ranks + 0.5)


def _taken(make: Callable[[], Piece], ranks: Integers) -> Table:
    table, copies = make()
    return table.take(_rows(copies, ranks))
