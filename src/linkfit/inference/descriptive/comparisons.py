"""Tests of whether groups differ, each with the size of the difference."""

from dataclasses import dataclass, replace
from math import nan, sqrt

import numpy as np
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.inference.descriptive.exact import fisher_exact
from linkfit.inference.descriptive.moments import Moments

FEWEST_EXPECTED = 5
"""With a smaller expected count in any cell, the chi-square distribution is not trusted."""


@dataclass(frozen=True)
class Comparison:
    """A test of groups. What a test does not have is NaN."""

    test: str
    """The name of the test; or, if there is no p-value, the reason."""

    statistic: float = nan
    df: float = nan
    df_resid: float = nan
    """The second degrees of freedom of an F test."""

    p_value: float = nan
    effect: str | None = None
    effect_size: float = nan


_ONE_GROUP = Comparison("not tested, for want of two groups")
_NO_SPREAD = Comparison("not tested, for want of spread within a group")
_ONE_VALUE = Comparison("not tested, for having only one value")


def compare_means(moments: Moments, *, equal_variances: bool) -> Comparison:
    """A t test with Cohen's d, or for more groups an analysis of variance with eta squared."""
    n, mean, squares = np.array(moments[:3])[:, moments.n > 0]
    groups, df_within = len(n), float(n.sum() - len(n))
    if groups < 2:
        return _ONE_GROUP
    if not squares.any():
        return _NO_SPREAD
    pooled = squares.sum() / df_within
    between = n @ (mean - np.average(mean, weights=n)) ** 2
    effect, size = (
        ("Cohen's d", float(mean[0] - mean[1]) / sqrt(pooled))
        if groups == 2
        else ("eta squared", float(between / (between + squares.sum())))
    )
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


def compare_counts(counts: Integers, *, yates: bool) -> Comparison:
    """Pearson's chi-square test, or Fisher's if expected counts are small, with Cramér's V."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    rows, columns = counts.shape
    if min(rows, columns) < 2:
        return _ONE_GROUP if columns < 2 else _ONE_VALUE
    expected = expected_counts(counts)
    gaps, df = np.abs(counts - expected), (rows - 1) * (columns - 1)
    effect = "Cramér's V", sqrt((gaps**2 / expected).sum() / counts.sum() / (min(counts.shape) - 1))
    if expected.min() < FEWEST_EXPECTED:
        p, draws = fisher_exact(counts)
        name = f"Fisher's test, from {draws:,} random tables" if draws else "Fisher's exact test"
        return Comparison(name, nan, nan, nan, p, *effect)
    name = "chi-square test"
    if yates and df == 1:
        name, gaps = f"{name} with Yates's correction", np.maximum(gaps - 0.5, 0)
    statistic = float((gaps**2 / expected).sum())
    return Comparison(name, statistic, df, nan, float(special.chdtrc(df, statistic)), *effect)


def expected_counts(counts: Integers) -> Floats:
    """The counts that the margins imply if rows and columns are independent."""
    return np.outer(counts.sum(axis=1).astype(float), counts.sum(axis=0)) / counts.sum()
