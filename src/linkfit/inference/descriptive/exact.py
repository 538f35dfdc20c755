"""Fisher's exact test, for a table of any shape.

Given both margins, a table's probability is proportional to 1 over the product of its cells'
factorials. The p-value is the total probability of the tables that are no likelier than the one
observed. Below, a table's *cost* is the logarithm of that product.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Floats, Integers

_STEPS = 3_000_000  # cells to fill in before giving up on listing the tables
_STEPS_A_LOOP = 500  # what one turn of a Python loop is charged, in those steps
_DRAWS, _DRAWN_CELLS = 100_000, 10_000_000


class Exact(NamedTuple):
    """A p-value, and the number of random tables behind it: 0 if it is exact."""

    p_value: float
    draws: int


def fisher_exact(counts: Integers) -> Exact:
    """The two-sided test of a table with no empty margin; by simulation, if it is too large.

    >>> round(fisher_exact(np.array([[3, 1], [1, 3]])).p_value, 4)
    0.4857
    """
    counts = counts if len(counts) <= counts.shape[1] else counts.T
    rows, columns = np.sort(counts.sum(axis=1)), np.sort(counts.sum(axis=0))
    cost = float(_cost(counts.ravel()))
    least = cost - 1e-7 - 1e-15 * cost  # tables that tie must not be lost to rounding
    try:
        return Exact(_Listing().share(rows, columns, least), 0)
    except _TooManyError:
        return _simulated(rows, columns, least)


class _TooManyError(Exception):
    """There are too many tables to list."""


class _Listing:
    """All the tables with given margins, built a column at a time.

    Part-built tables that agree in their cost and in what their rows still lack are merged. The
    last two columns are then listed just once for each such remainder.
    """

    def __init__(self) -> None:
        self.steps = 0

    def share(self, rows: Integers, columns: Integers, least: float) -> float:
        """The probability of a cost of at least ``least``."""
        lacking, costs, log_mass = rows[None], np.zeros(1), np.zeros(1)
        for total in columns[:-2]:
            parents, cells = self.columns(lacking, total)
            cost = _cost(cells)
            lacking, costs, log_mass = _merged(
                lacking[parents] - cells, costs[parents] + cost, log_mass[parents] - cost
            )
        starts = _run_starts(lacking)
        self.spend(len(starts) * _STEPS_A_LOOP)
        tail = whole = -np.inf
        for own in map(slice, starts, [*starts[1:], None]):
            remainder = lacking[own][:1]
            _, cells = self.columns(remainder, columns[-2])
            endings = np.sort(_cost(cells) + _cost(remainder - cells))
            onward = np.append(np.logaddexp.accumulate(-endings[::-1])[::-1], -np.inf)
            costly = onward[endings.searchsorted(least - costs[own])]
            tail = np.logaddexp(tail, np.logaddexp.reduce(log_mass[own] + costly))
            whole = np.logaddexp(whole, np.logaddexp.reduce(log_mass[own] + onward[0]))
        return min(float(np.exp(tail - whole)), 1.0)

    def columns(self, lacking: Integers, total: int) -> tuple[Integers, Integers]:
        """Every column with this total that fits a row of ``lacking``, and which row that is."""
        parents, left = np.arange(len(lacking)), np.full(len(lacking), total)
        cells = np.empty((len(lacking), 0), dtype=np.int64)
        for row in range(lacking.shape[1] - 1):
            low = np.maximum(left - lacking[:, row + 1 :].sum(axis=1)[parents], 0)
            choices = np.minimum(left, lacking[parents, row]) - low + 1
            self.spend(int(choices.sum()) * (row + 1))
            chosen = np.repeat(np.arange(len(choices)), choices)
            cell = np.arange(len(chosen)) + (low - choices.cumsum() + choices)[chosen]
            parents, left = parents[chosen], left[chosen] - cell
            cells = np.column_stack([cells[chosen], cell])
        return parents, np.column_stack([cells, left])

    def spend(self, steps: int) -> None:
        """Count work that is about to be done, so that time and memory stay bounded."""
        self.steps += steps
        if self.steps > _STEPS:
            raise _TooManyError


def _merged(lacking: Integers, costs: Floats, log_mass: Floats) -> tuple[Integers, Floats, Floats]:
    """One entry for each remainder and cost, with equal remainders together."""
    lacking = np.sort(lacking, axis=1)  # the order of the rows no longer matters
    keys = np.column_stack([lacking, costs.round(9)])
    order = np.lexsort(keys.T[::-1])
    starts = _run_starts(keys[order])
    kept = order[starts]
    return lacking[kept], costs[kept], np.logaddexp.reduceat(log_mass[order], starts)


def _run_starts(rows: Integers | Floats) -> Integers:
    return np.flatnonzero(np.diff(rows, axis=0, prepend=-1).any(axis=1))


def _simulated(rows: Integers, columns: Integers, least: float) -> Exact:
    """The observed table counts as one draw, which keeps the test valid however few there are."""
    from scipy import stats

    batch = 1000
    batches = min(_DRAWS, _DRAWN_CELLS // (len(rows) * len(columns))) // batch
    tables = stats.random_table(rows, columns, seed=np.random.default_rng(0))
    costs = (_cost(tables.rvs(batch).reshape(batch, -1)) for _ in range(batches))
    costly = sum(int(np.count_nonzero(cost >= least)) for cost in costs)
    return Exact((costly + 1) / (batches * batch + 1), batches * batch)


def _cost(cells: Integers) -> Floats:
    return special.gammaln(cells + 1).sum(axis=-1)
