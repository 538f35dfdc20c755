"""Tests and effect sizes that compare groups: t, F, chi-square and Fisher's exact test.

Fisher's test takes a table of any shape. Given both margins, a table's probability is proportional
to 1 over the product of its cells' factorials. The p-value is the total probability of the tables
that are no likelier than the one observed. A table's *cost* is the logarithm of that product, and
so its negative log-probability, up to a constant.
"""

from dataclasses import dataclass, replace
from math import isnan, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.data.summaries import ArrayMoments
from linkfit.display import number, p_clause
from linkfit.formatting import capitalise

FEWEST_EXPECTED = 5
"""With a smaller expected count in any cell, the chi-square distribution is not trusted."""


@dataclass(frozen=True)
class Comparison:
    """A test of groups. What a test does not have is NaN."""

    test: str
    """The name of the test; or, if there is no p-value, the reason. Empty if none was wanted."""

    statistic: float = nan
    df: float = nan
    df_resid: float = nan
    """The second degrees of freedom of an F test."""

    p_value: float = nan
    effect: str | None = None
    effect_size: float = nan


ONE_GROUP = Comparison("not tested, since there are fewer than two groups")
_NO_SPREAD = Comparison("not tested, since the values in a group do not vary")
ONE_VALUE = Comparison("not tested, since there is only one value")


def compare_means(moments: ArrayMoments, *, equal_variances: bool) -> Comparison:
    """A t test with Cohen's d, or for more groups an analysis of variance with eta squared."""
    n, mean, squares = np.array(moments)[:, moments.weight > 0]
    groups, df_within = len(n), float(n.sum() - len(n))
    if groups < 2:
        return ONE_GROUP
    if not squares.any():
        return _NO_SPREAD
    pooled = squares.sum() / df_within
    effect, size = effect_of_means(moments)
    if not equal_variances and (n.min() < 2 or (groups > 2 and not squares.all())):
        return replace(_NO_SPREAD, effect=effect, effect_size=size)
    # Each mean's variance.
    variances = (pooled if equal_variances else squares / (n - 1)) / n

    if groups == 2:
        t = float(mean[0] - mean[1]) / sqrt(variances.sum())
        shares = variances / variances.sum()
        df = df_within if equal_variances else float(1 / (shares**2 / (n - 1)).sum())
        name = "t test" if equal_variances else "Welch's t test"
        return Comparison(name, t, df, nan, float(2 * special.stdtr(df, -abs(t))), effect, size)

    weights = 1 / variances
    ratio = float(weights @ (mean - np.average(mean, weights=weights)) ** 2) / (groups - 1)
    if not equal_variances:
        unevenness = float(((1 - weights / weights.sum()) ** 2 / (n - 1)).sum()) / (groups**2 - 1)
        ratio, df_within = ratio / (1 + 2 * (groups - 2) * unevenness), 1 / (3 * unevenness)
    name = "ANOVA" if equal_variances else "Welch's ANOVA"
    p = float(special.fdtrc(groups - 1, df_within, ratio))
    return Comparison(name, ratio, groups - 1, df_within, p, effect, size)


def effect_of_means(moments: ArrayMoments) -> tuple[str | None, float]:
    """Cohen's d for two groups, or eta squared for more; None if they cannot be compared."""
    n, mean, squares = np.array(moments)[:, moments.weight > 0]
    if len(n) < 2 or not squares.any():
        return None, nan
    if len(n) == 2:
        return "Cohen's d", float(mean[0] - mean[1]) / sqrt(squares.sum() / (n.sum() - 2))
    between = n @ (mean - np.average(mean, weights=n)) ** 2
    return "eta squared", float(between / (between + squares.sum()))


def effect_of_counts(counts: Integers | Floats) -> tuple[str | None, float]:
    """Cramér's V; None if there are not two levels and two groups."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return None, nan
    expected = expected_counts(counts)
    statistic = ((counts - expected) ** 2 / expected).sum()
    return "Cramér's V", sqrt(statistic / counts.sum() / (min(counts.shape) - 1))


def compare_counts(counts: Integers, *, yates: bool) -> Comparison:
    """Pearson's chi-square test, or Fisher's if expected counts are small, with Cramér's V."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    rows, columns = counts.shape
    if min(rows, columns) < 2:
        return ONE_GROUP if columns < 2 else ONE_VALUE
    expected = expected_counts(counts)
    gaps, df = np.abs(counts - expected), (rows - 1) * (columns - 1)
    effect = effect_of_counts(counts)
    if expected.min() < FEWEST_EXPECTED:
        p, draws = fisher_exact(counts)
        name = f"Fisher's test, from {draws:,} random tables" if draws else "Fisher's exact test"
        return Comparison(name, nan, nan, nan, p, *effect)
    name = "chi-square test"
    if yates and df == 1:
        name, gaps = f"{name} with Yates's correction", np.maximum(gaps - 0.5, 0)
    statistic = float((gaps**2 / expected).sum())
    return Comparison(name, statistic, df, nan, float(special.chdtrc(df, statistic)), *effect)


def expected_counts(counts: Integers | Floats) -> Floats:
    """The counts that the margins imply if rows and columns are independent."""
    return np.outer(counts.sum(axis=1).astype(float), counts.sum(axis=0)) / counts.sum()


_STEPS = 3_000_000  # cells to fill in before giving up on listing the tables
_STEPS_A_LOOP = 500  # what one turn of a Python loop is charged, in those steps
_DRAWS, _DRAWN_CELLS = 100_000, 10_000_000


class FisherResult(NamedTuple):
    """A p-value, and the number of random tables behind it: 0 if it is exact."""

    p_value: float
    draws: int


def fisher_exact(counts: Integers) -> FisherResult:
    """The two-sided test of a table with no empty margin; by simulation, if it is too large.

    >>> round(fisher_exact(np.array([[3, 1], [1, 3]])).p_value, 4)
    0.4857
    """
    counts = counts if len(counts) <= counts.shape[1] else counts.T
    rows, columns = np.sort(counts.sum(axis=1)), np.sort(counts.sum(axis=0))
    cost = float(_cost(counts.ravel()))
    least = cost - 1e-7 - 1e-15 * cost  # tables that tie must not be lost to rounding
    try:
        return FisherResult(_TableEnumerator().share(rows, columns, least), 0)
    except _TooManyTablesError:
        return _monte_carlo_test(rows, columns, least)


class _TooManyTablesError(Exception):
    """There are too many tables to list."""


class _TableEnumerator:
    """Enumerates the tables with given margins, a column at a time.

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
            lacking, costs, log_mass = _merge_partial_tables(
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
            raise _TooManyTablesError


def _merge_partial_tables(
    lacking: Integers, costs: Floats, log_mass: Floats
) -> tuple[Integers, Floats, Floats]:
    """Merge partial tables of equal remainder and cost, and put equal remainders together."""
    lacking = np.sort(lacking, axis=1)  # the order of the rows no longer matters
    keys = np.column_stack([lacking, costs.round(9)])
    order = np.lexsort(keys.T[::-1])
    starts = _run_starts(keys[order])
    kept = order[starts]
    return lacking[kept], costs[kept], np.logaddexp.reduceat(log_mass[order], starts)


def _run_starts(rows: Integers | Floats) -> Integers:
    return np.flatnonzero(np.diff(rows, axis=0, prepend=-1).any(axis=1))


def _monte_carlo_test(rows: Integers, columns: Integers, least: float) -> FisherResult:
    """Fisher's test by simulation. Counting the observed table as a draw keeps it valid."""
    from scipy import stats

    batch = 1000
    batches = min(_DRAWS, _DRAWN_CELLS // (len(rows) * len(columns))) // batch
    tables = stats.random_table(rows, columns, seed=np.random.default_rng(0))
    costs = (_cost(tables.rvs(batch).reshape(batch, -1)) for _ in range(batches))
    costly = sum(int(np.count_nonzero(cost >= least)) for cost in costs)
    return FisherResult((costly + 1) / (batches * batch + 1), batches * batch)


def _cost(cells: Integers) -> Floats:
    return special.gammaln(cells + 1).sum(axis=-1)


_SYMBOLS = {
    "Cohen's d": "d",
    "eta squared": "η²",
    "Cramér's V": "V",
    "rank-biserial r": "r",
    "epsilon squared": "ε²",
}


def count_with_share(count: float, share: float) -> str:
    """Format a count and its percentage, if it has one.

    >>> count_with_share(1200, 0.25), count_with_share(0, float("nan"))
    ('1,200 (25.0%)', '0')
    """
    return f"{count:,.0f}" if isnan(share) else f"{count:,.0f} ({share:.1%})"


def effect_size(comparison: Comparison) -> str:
    """Format the effect size, with its symbol unless the column's heading names it."""
    if comparison.effect is None or isnan(comparison.effect_size):
        return ""
    symbol = f"{_SYMBOLS[comparison.effect]} = " if comparison.effect in _SYMBOLS else ""
    return f"{symbol}{comparison.effect_size:z.2f}".replace("inf", "∞")


def result(comparison: Comparison) -> str:
    """Format a test of counts as a sentence."""
    found = []
    if not isnan(comparison.statistic):
        found.append(f"{number(comparison.statistic)} on {comparison.df:g} df")
    if not isnan(comparison.p_value):
        found.append(p_clause(comparison.p_value))
    if comparison.effect:
        found.append(f"{comparison.effect} = {comparison.effect_size:.2f}")
    name = capitalise(comparison.test)
    return f"{name}: {', '.join(found)}." if found else f"{name}."
