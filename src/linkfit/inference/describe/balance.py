"""Standardised mean differences, by which a trial's or a matched study's balance is judged.

They are absolute values. With more than two groups, they are averaged over all the pairs.
"""

from collections.abc import Callable
from itertools import combinations
from math import inf, nan, sqrt

import numpy as np

from linkfit.arrays import Floats

SMD = "standardised mean difference"


def smd_of_means(means: Floats, variances: Floats) -> float:
    """The difference in means, over the root of the average of the two groups' variances."""

    def distance(first: int, second: int) -> float:
        gap, variance = abs(means[first] - means[second]), variances[[first, second]].mean()
        return gap / sqrt(variance) if variance else inf if gap else 0.0

    return _average_over_pairs(distance, len(means))


def smd_of_counts(counts: Floats) -> float:
    """Yang and Dalton's (2012) Mahalanobis distance between the shares of levels (rows) in groups.

    >>> round(smd_of_counts(np.array([[20, 40], [80, 60]])), 4)  # 0.2 / sqrt((0.16 + 0.24) / 2)
    0.4472
    """
    counts = counts[:, counts.any(axis=0)]
    shares = (counts / counts.sum(axis=0)).T

    def distance(first: int, second: int) -> float:
        both = shares[[first, second]]
        if not both.all(axis=0).any():  # the groups have no level in common
            return inf
        both = both[:, both.any(axis=0)][:, 1:]
        gap, covariance = both[0] - both[1], (np.diag(both.sum(axis=0)) - both.T @ both) / 2
        return sqrt(max(gap @ np.linalg.solve(covariance, gap), 0.0))

    return _average_over_pairs(distance, len(shares))


def _average_over_pairs(distance: Callable[[int, int], float], groups: int) -> float:
    distances = [distance(*pair) for pair in combinations(range(groups), 2)]
    return float(np.mean(distances)) if distances else nan
