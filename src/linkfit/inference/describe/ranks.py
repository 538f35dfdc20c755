"""Rank tests of groups, as R's ``wilcox.test`` and ``kruskal.test``, from counts of each value."""

from functools import partial
from math import comb, nan, sqrt

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.quantiles import POOLED_NOTE, Bands
from linkfit.inference.describe.tests import ONE_GROUP, ONE_VALUE, Comparison

FEWEST_FOR_NORMAL = 50
"""If both groups are smaller than this and no values tie, the rank-sum test is exact."""


def midranks(bands: Bands) -> Floats:
    """The total weight below each value, plus half of its own."""
    ties = bands.sums.sum(axis=0)
    ranks: Floats = ties.cumsum() - ties / 2
    return ranks


def compare_ranks(bands: Bands) -> tuple[Comparison, str]:
    """Test groups by their ranks, given each group's count of each value. Also give any note.

    Two groups get the rank-sum test and the rank-biserial correlation; more get the Kruskal-Wallis
    test and epsilon squared.
    """
    counts = bands.sums[bands.sums.any(axis=1)]
    if len(counts) < 2 or counts.shape[1] < 2:
        return ONE_GROUP if len(counts) < 2 else ONE_VALUE, ""
    ties, sizes = counts.sum(axis=0), counts.sum(axis=1)
    centred = midranks(bands) - (total := sizes.sum()) / 2
    sums, variance = counts @ centred, ties @ centred**2 / (total - 1)
    note = POOLED_NOTE * bool((bands.low < bands.high).any())
    if len(sizes) > 2:
        statistic, df = float(sums**2 @ (1 / sizes) / variance), len(sizes) - 1
        p, size = float(special.chdtrc(df, statistic)), float(statistic / (total - 1))
        return Comparison(
            "Kruskal-Wallis test", statistic, df, nan, p, "epsilon squared", size
        ), note
    pairs = float(sizes.prod())
    wins = float(sums[0]) + pairs / 2
    found = partial(Comparison, statistic=wins, effect="rank-biserial r")
    if sizes.max() < FEWEST_FOR_NORMAL and ties.max() == 1:
        name, p = "exact Wilcoxon rank-sum test", _exact_p(round(wins), *map(round, sizes))
    else:
        z = max(abs(sums[0]) - 0.5, 0) / sqrt(variance * pairs / total)
        name, p = "Wilcoxon rank-sum test", float(2 * special.ndtr(-z))
    return found(name, p_value=p, effect_size=2 * wins / pairs - 1), note


def _exact_p(wins: int, m: int, n: int) -> float:
    """The two-sided p-value of Mann and Whitney's statistic for groups of m and n, with no ties.

    The orderings with k wins are counted by the coefficient of q**k in the Gaussian binomial
    coefficient, the product over i of (1 - q**(n + i)) / (1 - q**i).

    >>> _exact_p(0, 3, 3)
    0.1
    """
    tail = min(wins, m * n - wins)
    ways = [1, *[0] * tail]
    for i in range(1, m + 1):
        for k in range(tail, n + i - 1, -1):
            ways[k] -= ways[k - n - i]
        for k in range(i, tail + 1):
            ways[k] += ways[k - i]
    return min(2 * sum(ways) / comb(m + n, m), 1.0)


def standardised_grid(centre: float, spread: float, values: Floats) -> Floats:
    """The scale on which near values are pooled, when there are too many to hold."""
    return np.arcsinh((values - centre) / spread)
