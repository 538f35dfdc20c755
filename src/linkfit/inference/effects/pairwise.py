"""Average predictions, their pairwise differences, and adjustments for multiple comparisons."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import comb, inf
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.families import Link
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.effects.average import (
    Averaging,
    ResultColumns,
    annotate_table,
    as_quantity,
    check_size,
    parse_by,
    rename_reserved,
    summarise_quantity,
    tabulate_averages,
    tidy_with_tests,
)
from linkfit.inference.effects.marginal import comparison_levels
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.slopes import Counterfactuals
from linkfit.inference.effects.variables import (
    VariableUsage,
    cross_values,
    parse_variables,
    to_pandas_columns,
)
from linkfit.inference.prediction.response import ResponseFunction

_ADJUSTMENTS = ("tukey", "bonferroni", "sidak", "holm", "fdr", "none")

_WIDEST = 50.0  # a range of normals is wider than this with a probability under 1e-260


def average_predictions(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = "average",
    by: str | Sequence[str] | None = None,
    *,
    scale: str = "response",
    level: float = 0.95,
    weighted: bool | None = None,
) -> pd.DataFrame:
    """The average prediction if every row had each value of some variables in turn.

    Intervals are built on the link scale, so they keep to the range of the mean.

    Parameters
    ----------
    variables
        Names, or a mapping to values, as for `grid`. With none, the rows stay as they are.
    at, by, scale, weighted
        As for `marginal_effects`. Where ``variables`` changes every row, ``by`` picks out the
        rows that have a value already.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + smoke", lf.datasets.load("birthwt"), "binomial")
    >>> lf.average_predictions(m, "smoke").round(3)
       smoke  estimate  std_error  conf_low  conf_high
    0      0     0.254      0.040     0.183      0.341
    1      1     0.402      0.056     0.298      0.516
    """
    check_fits("lf.average_predictions", [fit])
    critical_value(level)
    population, response = Population.of(fit, weighted), ResponseFunction(fit.family, scale)
    settings = cross_values(
        fit, population, parse_variables(fit.design, [] if variables is None else variables)
    )
    if twice := [name for name in parse_by(by) if name in settings]:
        raise OptionError(
            f"{twice[0]!r} is in both variables= and by=. Name it in one: variables= sets every "
            "row to each value in turn, while by= averages the rows that already have that value."
        )
    count, links = max(map(len, settings.values()), default=1), list(response.links.values())
    check_size(fit, response, count)
    averaging = Averaging(fit, response, [Counterfactuals.of(fit, settings)], count)

    def compute(values_and_gradients: Floats) -> ResultColumns:
        columns = summarise_quantity(fit, as_quantity(values_and_gradients), level)._asdict()
        if fit.sample:
            return columns
        _, _, *ends = summarise_quantity(
            fit, as_quantity(_to_link_scale(values_and_gradients, links)), level
        )
        parts = zip(links, *np.reshape(ends, (2, len(links), -1)), strict=True)
        low, high = np.hstack([link.interval(low, high) for link, low, high in parts])
        return columns | {"conf_low": low, "conf_high": high}

    labels = rename_reserved(to_pandas_columns(fit, settings, settings))
    table = tabulate_averages(averaging, population, compute, at=at, by=by, labels=labels)
    return annotate_table(table, fit, "Average predictions", level)


def pairwise(
    fit: Fit,
    variable: str | Mapping[str, Any],
    at: object = "average",
    by: str | Sequence[str] | None = None,
    *,
    adjust: str = "tukey",
    scale: str = "response",
    level: float = 0.95,
    weighted: bool | None = None,
) -> pd.DataFrame:
    """The difference in average prediction between every two levels of a variable.

    Parameters
    ----------
    variable
        A name, or a mapping from one name to the values to compare.
    at, by, scale, weighted
        As for `marginal_effects`.
    adjust
        ``"tukey"``, ``"bonferroni"``, ``"sidak"``, ``"holm"``, ``"fdr"`` or ``"none"``. It covers
        the p-values and intervals of the pairs in one group and outcome. Holm's and the false
        discovery rate have no intervals of their own, and take Bonferroni's. A posterior has no
        tests, and its intervals are never adjusted.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("breaks ~ wool + tension", lf.datasets.load("warpbreaks"))
    >>> lf.pairwise(m, "tension")[["contrast", "estimate", "p_value", "conf_low"]].round(3)
      contrast  estimate  p_value  conf_low
    0    M - L   -10.000    0.034   -19.353
    1    H - L   -14.722    0.001   -24.076
    2    H - M    -4.722    0.447   -14.076
    """
    check_fits("lf.pairwise", [fit])
    check_choice("adjustment", adjust, _ADJUSTMENTS)
    critical_value(level)
    if len(wanted := parse_variables(fit.design, variable)) != 1:
        raise OptionError("Name one variable to compare. For its pairs within another, use by=.")
    ((name, values),) = wanted.items()
    population, response = Population.of(fit, weighted), ResponseFunction(fit.family, scale)
    if (
        levels := comparison_levels(VariableUsage.of(fit.design, name), population, values)
    ) is None:
        raise NotApplicableError(
            f"{name!r} is numeric, so it has no levels to compare. Choose values, as in "
            f"{{{name!r}: 'quartiles'}}, or take its slope with lf.marginal_effects."
        )
    count = len(levels.labels)
    check_size(fit, response, count * (count - 1) // 2)
    earlier, later = np.triu_indices(count, 1)
    averaging = Averaging(fit, response, [Counterfactuals.of(fit, {name: levels.values})], count)
    adjust = "none" if fit.sample else adjust

    def compute(values_and_gradients: Floats) -> ResultColumns:
        differences = as_quantity(values_and_gradients[:, later] - values_and_gradients[:, earlier])
        columns = tidy_with_tests(fit, differences, summarise_quantity(fit, differences, level))
        if fit.sample:
            return columns
        df = columns.get("df", np.full(len(columns["statistic"]), fit.uncertainty.test_df))
        families = zip(*np.reshape([columns["statistic"], df], (2, -1, len(later))), strict=True)
        p_values = [
            _adjust_p_values(each, adjust, count, family_df) for each, family_df in families
        ]
        critical = _simultaneous_critical_values(
            level, adjust, count, columns.get("df", fit.uncertainty.interval_df)
        )
        half_width = critical * columns["std_error"]
        low, high = columns["estimate"] - half_width, columns["estimate"] + half_width
        return columns | {"p_value": np.concatenate(p_values), "conf_low": low, "conf_high": high}

    pairs = zip(later.tolist(), earlier.tolist(), strict=True)
    contrasts = [f"{levels.labels[j]} - {levels.labels[i]}" for j, i in pairs]
    labels = {"term": [name] * len(contrasts), "contrast": contrasts}
    table = tabulate_averages(averaging, population, compute, at=at, by=by, labels=labels)
    table.attrs["adjust"] = adjust
    return annotate_table(table, fit, "Pairwise comparisons", level)


def _to_link_scale(values_and_gradients: Floats, links: Sequence[Link]) -> Floats:
    """Transform averages and their gradients to the link scale of each outcome."""
    transformed = values_and_gradients.copy()
    for outcome, link in zip(transformed, links, strict=True):
        outcome[:, 0] = link.link(outcome[:, 0])
        outcome[:, 1:] /= link.slope(outcome[:, :1])
    return transformed


def _adjust_p_values(statistics: Floats, method: str, means: int, df: Floats | float) -> Floats:
    """Adjust the p-values of all pairwise differences. One that is NaN still counts as a test."""
    p, pairs = 2 * special.stdtr(df, -np.abs(statistics)), len(statistics)
    if method == "none" or pairs == 1 or np.isnan(p).all():
        return p
    if method == "tukey":
        for each in np.unique(np.broadcast_to(df, pairs)[~np.isnan(p)]):
            same_df = np.broadcast_to(df == each, pairs)
            p[same_df] = range_tail(np.sqrt(2) * np.abs(statistics[same_df]), means, each)
        return p
    if method == "sidak":
        return -np.expm1(pairs * np.log1p(-p))
    if method == "bonferroni":
        return np.minimum(pairs * p, 1)
    order, rank, p_adjusted = np.argsort(p), np.arange(1, pairs + 1), np.empty(pairs)
    if method == "holm":
        p_adjusted[order] = np.maximum.accumulate((pairs + 1 - rank) * p[order])
    else:
        p_adjusted[order[::-1]] = np.fmin.accumulate((pairs / rank * p[order])[::-1])
    return np.minimum(p_adjusted, 1)


def _simultaneous_critical_values(
    level: float, method: str, means: int, df: Floats | float
) -> Floats:
    """The critical values of simultaneous intervals for all pairs, in standard errors."""
    distinct, places = np.unique(df, return_inverse=True)
    levels = np.array([_per_comparison_level(level, method, means, each) for each in distinct])
    return special.stdtrit(distinct, (1 + levels) / 2)[places]


@lru_cache(maxsize=256)
def _per_comparison_level(level: float, method: str, means: int, df: float) -> float:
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
