"""Tests and intervals that hold for all the pairs of some means at once."""

from collections.abc import Callable
from functools import lru_cache
from math import comb, inf

import numpy as np
from scipy import special

from linkfit.arrays import Floats

ADJUSTMENTS = ("tukey", "bonferroni", "sidak", "holm", "fdr", "none")

_WIDEST = 50.0  # a range of normals is wider than this with a probability under 1e-260


def adjusted(statistics: Floats, method: str, means: int, df: Floats | float) -> Floats:
    """The p-values of the differences between all pairs. One that is NaN still counts as a test."""
    p, pairs = 2 * special.stdtr(df, -np.abs(statistics)), len(statistics)
    if method == "none" or pairs == 1 or np.isnan(p).all():
        return p
    if method == "tukey":
        for each in np.unique(np.broadcast_to(df, pairs)[~np.isnan(p)]):
            own = np.broadcast_to(df == each, pairs)
            p[own] = range_tail(np.sqrt(2) * np.abs(statistics[own]), means, each)
        return p
    if method == "sidak":
        return -np.expm1(pairs * np.log1p(-p))
    if method == "bonferroni":
        return np.minimum(pairs * p, 1)
    order, rank, found = np.argsort(p), np.arange(1, pairs + 1), np.empty(pairs)
    if method == "holm":
        found[order] = np.maximum.accumulate((pairs + 1 - rank) * p[order])
    else:
        found[order[::-1]] = np.fmin.accumulate((pairs / rank * p[order])[::-1])
    return np.minimum(found, 1)


def critical_values(level: float, method: str, means: int, df: Floats | float) -> Floats:
    """How many standard errors each pair's interval reaches, for them all to hold together."""
    distinct, places = np.unique(df, return_inverse=True)
    levels = np.array([_single_level(level, method, means, each) for each in distinct])
    return special.stdtrit(distinct, (1 + levels) / 2)[places]


@lru_cache(maxsize=256)
def _single_level(level: float, method: str, means: int, df: float) -> float:
    """The level of each interval at which all the pairs' intervals hold together."""
    pairs = comb(means, 2)
    if method == "none" or pairs == 1 or not df > 0:
        return level
    if method == "sidak":
        return level ** (1 / pairs)
    bonferroni = (1 - level) / pairs
    if method != "tukey":
        return 1 - bonferroni
    from scipy.optimize import brentq

    def excess(single: float) -> float:
        reach = -np.sqrt(2) * special.stdtrit(df, np.array([single / 2]))
        return float(range_tail(reach, means, df)[0]) - (1 - level)

    return 1 - brentq(excess, bonferroni / 2, 1 - level, xtol=1e-12 * bonferroni)


def range_tail(widths: Floats, means: int, df: float) -> Floats:
    """The chance that the studentised range of so many means is over each width.

    SciPy integrates afresh for each width, which takes minutes for a large factor, and has no
    digits in the tail. Here the normal case is tabulated once, then mixed over the scale.

    >>> range_tail(np.array([2.0, 6.0]), 3, 10).round(6)
    array([0.370545, 0.00442 ])
    """
    log_tail = _normal_log_tail(means)
    scales, weights = np.ones(1), np.ones(1)
    if df < inf:
        low, high = np.log(
            [special.gammaincinv(df / 2, 1e-30), special.gammainccinv(df / 2, 1e-18)]
        )
        logs = np.linspace(low, high, 1000) - np.log(df / 2)
        scales, weights = np.exp(logs / 2), special.softmax(df / 2 * (logs - np.expm1(logs)))
    blocks = np.array_split(widths, len(widths) // 256 + 1)
    tails = [np.exp(log_tail(np.minimum(np.outer(b, scales), _WIDEST))) @ weights for b in blocks]
    return np.minimum(np.concatenate(tails), 1)


@lru_cache(maxsize=16)
def _normal_log_tail(means: int) -> Callable[[Floats], Floats]:
    """Given the greatest of the normals, not all the others are within the width of it."""
    from scipy.interpolate import CubicSpline

    widths = np.concatenate([np.arange(0, 12, 0.02), np.linspace(12, _WIDEST, 150)])
    step = 0.08
    greatest = widths[:, None] / 2 + np.arange(-9, 9, step)
    log_below = special.log_ndtr(greatest)
    density = means * np.exp((means - 1) * log_below - greatest**2 / 2) / np.sqrt(2 * np.pi)
    far = np.exp(special.log_ndtr(greatest - widths[:, None]) - log_below)
    some_far = -np.expm1(special.xlog1py(means - 1, -far))
    return CubicSpline(widths, np.log(step * (density * some_far).sum(axis=1)))
