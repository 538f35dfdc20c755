"""Adjust for comparing every pair of some means, and display the result by letters."""

from collections.abc import Callable
from functools import lru_cache
from math import comb, inf
from string import ascii_letters

import numpy as np
from scipy import special

from linkfit import limits
from linkfit.arrays import Booleans, Floats

ADJUSTMENTS = ("tukey", "bonferroni", "sidak", "holm", "fdr", "none")

MOST_LETTERS = len(ascii_letters)

_WIDEST = 50.0  # a range of normals is wider than this with a probability under 1e-260


def adjust_p_values(statistics: Floats, method: str, means: int, df: Floats | float) -> Floats:
    """Adjust the p-values of all pairwise differences. One that is NaN still counts as a test."""
    p, pairs = 2 * special.stdtr(df, -np.abs(statistics)), len(statistics)
    if pairs == 1 or np.isnan(p).all():
        return p
    if method == "tukey":
        for each in np.unique(np.broadcast_to(df, pairs)[~np.isnan(p)]):
            same_df = np.broadcast_to(df == each, pairs)
            p[same_df] = range_tail(np.sqrt(2) * np.abs(statistics[same_df]), means, each)
        return p
    return adjust_family(p, method)


@np.errstate(divide="ignore")
def adjust_family(p: Floats, method: str) -> Floats:
    """Adjust any p-values for their number, as R's ``p.adjust`` does, but counting those of NaN.

    >>> adjust_family(np.array([0.01, 0.04, 0.03]), "fdr")
    array([0.03, 0.04, 0.04])
    """
    if method == "none":
        return p
    if method == "sidak":
        return -np.expm1(len(p) * np.log1p(-p))
    if method == "bonferroni":
        return np.minimum(len(p) * p, 1)
    order, rank, p_adjusted = np.argsort(p), np.arange(1, len(p) + 1), np.empty(len(p))
    if method == "holm":
        p_adjusted[order] = np.maximum.accumulate((len(p) + 1 - rank) * p[order])
    else:
        p_adjusted[order[::-1]] = np.fmin.accumulate((len(p) / rank * p[order])[::-1])
    return np.minimum(p_adjusted, 1)


def simultaneous_critical_values(
    level: float, method: str, means: int, df: Floats | float
) -> Floats:
    """The critical values of simultaneous intervals for all pairs, in standard errors."""
    distinct, places = np.unique(df, return_inverse=True)
    levels = np.array([per_comparison_level(level, method, means, each) for each in distinct])
    return special.stdtrit(distinct, (1 + levels) / 2)[places]


@lru_cache(maxsize=256)
def per_comparison_level(level: float, method: str, means: int, df: float) -> float:
    """The confidence level for each interval that gives all the pairs a joint ``level``."""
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
        critical = -np.sqrt(2) * special.stdtrit(df, np.array([single / 2]))
        return float(range_tail(critical, means, df)[0]) - (1 - level)

    return 1 - brentq(excess, bonferroni / 2, 1 - level, xtol=1e-12 * bonferroni)


def range_tail(widths: Floats, means: int, df: float) -> Floats:
    """The upper tail probability of the studentised range of ``means`` means, at each width.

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
    """Interpolate the log upper tail probability of the range of standard normals.

    It integrates, over their maximum, the probability that some other lies more than the width
    below.
    """
    from scipy.interpolate import CubicSpline

    widths = np.concatenate([np.arange(0, 12, 0.02), np.linspace(12, _WIDEST, 150)])
    step = 0.08
    greatest = widths[:, None] / 2 + np.arange(-9, 9, step)
    log_below = special.log_ndtr(greatest)
    density = means * np.exp((means - 1) * log_below - greatest**2 / 2) / np.sqrt(2 * np.pi)
    far = np.exp(special.log_ndtr(greatest - widths[:, None]) - log_below)
    some_far = -np.expm1(special.xlog1py(means - 1, -far))
    return CubicSpline(widths, np.log(step * (density * some_far).sum(axis=1)))


def compact_letters(means: Floats, p_values: Floats, alpha: float) -> list[str]:
    """Letter some means so that two share a letter exactly if they do not differ significantly.

    The p-values are those of the upper triangle, by rows. The lowest mean has the first letter. A
    mean that cannot be tested has none.

    >>> compact_letters(np.array([3.0, 1.0, 2.0]), np.array([0.01, 0.3, 0.4]), 0.05)
    ['b', 'a', 'ab']
    """
    p = np.ones((len(means), len(means)))
    p[np.triu_indices(len(means), 1)] = p.T[np.triu_indices(len(means), 1)] = p_values
    tested = np.argsort(means, kind="stable")
    while (untested := np.isnan(p[np.ix_(tested, tested)]).sum(axis=1)).any():
        tested = tested[untested < untested.max()]
    groups = _cover_by_cliques(p[np.ix_(tested, tested)] >= alpha)
    what = "The display would need {} letters"
    limits.check(len(groups), MOST_LETTERS, what, "Compare fewer means, or use lf.pairwise.")
    letters = [""] * len(means)
    for letter, group in zip(ascii_letters, groups, strict=False):
        for member in tested[group]:
            letters[member] += letter
    return letters


def _cover_by_cliques(alike: Booleans) -> list[list[int]]:
    """Find maximal groups whose members are all alike, such that each alike pair is in one."""
    uncovered, groups = alike.copy(), []
    for first in range(len(alike)):
        while uncovered[first].any():
            group = {first, int(uncovered[first].argmax())}
            fits = alike[min(group)] & alike[max(group)]
            for other in np.roll(np.arange(len(alike)), -first).tolist():
                if fits[other]:
                    group.add(other)
                    fits &= alike[other]
            groups.append(members := sorted(group))
            uncovered[np.ix_(members, members)] = False
    return sorted(groups)
