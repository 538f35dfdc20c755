"""Average predictions, and their pairwise differences."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.absorbed.views import check_not_absorbed
from linkfit.inference.coefficients import exponentiate_table, ratio_of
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
from linkfit.inference.effects.marginal import comparison_levels, for_differences
from linkfit.inference.effects.multiplicity import (
    ADJUSTMENTS,
    adjust_p_values,
    per_comparison_level,
    simultaneous_critical_values,
)
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.slopes import Counterfactuals
from linkfit.inference.effects.variables import (
    VariableUsage,
    cross_values,
    parse_variables,
    to_pandas_columns,
)
from linkfit.inference.prediction.response import ResponseFunction
from linkfit.inference.prediction.view import apply_random


def average_predictions(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = "average",
    by: str | Sequence[str] | None = None,
    *,
    scale: str = "response",
    level: float = 0.95,
    weighted: bool | None = None,
    random: str | None = None,
) -> pd.DataFrame:
    """The average prediction if every row had each value of some variables in turn.

    Intervals are built on the link scale, so they keep to the range of the mean.

    Parameters
    ----------
    variables
        Names, or a mapping to values, as for `grid`. With none, the rows stay as they are.
    at, by, scale, weighted, random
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
    fit = apply_random(fit, random, scale=scale)
    population, response = Population.of(fit, weighted), ResponseFunction(fit.family, scale)
    settings = cross_values(
        fit, population, parse_variables(fit.design, [] if variables is None else variables)
    )
    if twice := [name for name in parse_by(by) if name in settings]:
        raise OptionError(
            f"{twice[0]!r} is in both variables= and by=. Name it in one: variables= sets every "
            "row to each value in turn, while by= averages the rows that already have that value."
        )
    count = max(map(len, settings.values()), default=1)
    check_size(fit, response, count)
    averaging = Averaging.of(fit, response, lambda own: [Counterfactuals.of(own, settings)], count)
    compute = partial(summarise_means, fit, response=response, level=level)
    labels = rename_reserved(to_pandas_columns(fit, settings, settings))
    table = tabulate_averages(
        averaging, population, compute, at=at, by=by, labels=labels, assigned=settings
    )
    return annotate_table(table, fit, "Average predictions", level)


def pairwise(
    fit: Fit,
    variable: str | Mapping[str, Any],
    at: object = "average",
    by: str | Sequence[str] | None = None,
    *,
    adjust: str = "tukey",
    scale: str = "response",
    exponentiate: bool = False,
    level: float = 0.95,
    weighted: bool | None = None,
    random: str | None = None,
) -> pd.DataFrame:
    """The difference in average prediction between every two levels of a variable.

    Parameters
    ----------
    variable
        A name, or a mapping from one name to the values to compare.
    at, by, scale, weighted, random
        As for `marginal_effects`. ``at="balanced", scale="link"`` compares `marginal_means`, as
        R's emmeans does.
    exponentiate
        With ``scale="link"``, whether to give ratios. Standard errors stay on the link scale.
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
    check_choice("adjustment", adjust, ADJUSTMENTS)
    check_choice("exponentiate", exponentiate, [True, False])
    if exponentiate and scale != "link":
        raise OptionError(
            "Only a difference on the link scale is the logarithm of a ratio. Add scale='link' or, "
            "for ratios of average predictions, use lf.marginal_effects with comparison='ratio'."
        )
    critical_value(level)
    fit = for_differences(fit, random, scale, at)
    if len(wanted := parse_variables(fit.design, variable)) != 1:
        raise OptionError("Name one variable to compare. For its pairs within another, use by=.")
    check_not_absorbed(fit.design, wanted)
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
    settings = {name: levels.values}
    averaging = Averaging.of(fit, response, lambda own: [Counterfactuals.of(own, settings)], count)
    adjust = "none" if fit.can("posterior") else adjust
    compute = partial(compare_pairs, fit, adjust=adjust, level=level)
    pairs, sign = zip(later.tolist(), earlier.tolist(), strict=True), "/" if exponentiate else "-"
    contrasts = [f"{levels.labels[j]} {sign} {levels.labels[i]}" for j, i in pairs]
    labels = {"term": [name] * len(contrasts), "contrast": contrasts}
    table = tabulate_averages(
        averaging, population, compute, at=at, by=by, labels=labels, assigned=[name]
    )
    table.attrs |= {"adjust": adjust, "adjust_within": list(parse_by(by))}
    if not exponentiate:
        return annotate_table(table, fit, "Pairwise comparisons", level)
    ratio = (ratio_of(fit, fit.family.predictors[0]) or "").capitalize()
    return annotate_table(exponentiate_table(table), fit, "Pairwise comparisons", level, ratio)


def summarise_means(
    fit: Fit, means: Floats, response: ResponseFunction, level: float
) -> ResultColumns:
    """Summarise means, from their values and gradients, with intervals built on the link scale."""
    columns = summarise_quantity(fit, as_quantity(means), level)._asdict()
    if fit.sample:
        return columns
    links = response.links.values()
    _, _, *ends = summarise_quantity(fit, as_quantity(to_link_scale(means, response)), level)
    parts = zip(links, *np.reshape(ends, (2, len(links), -1)), strict=True)
    low, high = np.hstack([link.interval(low, high) for link, low, high in parts])
    return columns | {"conf_low": low, "conf_high": high}


def compare_pairs(fit: Fit, means: Floats, adjust: str, level: float) -> ResultColumns:
    """Test each of an outcome's means against each earlier one, from their values and gradients."""
    count = means.shape[1]
    earlier, later = np.triu_indices(count, 1)
    differences = as_quantity(means[:, later] - means[:, earlier])
    columns = tidy_with_tests(fit, differences, summarise_quantity(fit, differences, level))
    if fit.can("posterior"):
        return columns
    statistic = columns["statistic"]
    df = columns.get("df", np.full(len(statistic), fit.uncertainty.test_df))
    if fit.sample:  # a bootstrap's p-values are adjusted as those of z tests
        statistic, df = special.ndtri(columns["p_value"] / 2), np.full_like(df, np.inf)
    families = zip(*np.reshape([statistic, df], (2, -1, len(later))), strict=True)
    p_values = [adjust_p_values(each, adjust, count, family_df) for each, family_df in families]
    columns["p_value"] = np.concatenate(p_values)
    if fit.sample:
        each = float(per_comparison_level(level, adjust, count, np.inf))
        if (1 - each) * len(fit.sample.values) >= 2:  # or the tails lie beyond every refit
            return columns | summarise_quantity(fit, differences, each)._asdict()
    critical = simultaneous_critical_values(
        level, adjust, count, columns.get("df", fit.uncertainty.interval_df)
    )
    half_width = critical * columns["std_error"]
    low, high = columns["estimate"] - half_width, columns["estimate"] + half_width
    return columns | {"conf_low": low, "conf_high": high}


def to_link_scale(values_and_gradients: Floats, response: ResponseFunction) -> Floats:
    """Transform averages and their gradients to the link scale of each outcome."""
    transformed = values_and_gradients.copy()
    for outcome, link in zip(transformed, response.links.values(), strict=True):
        outcome[:, 0] = link.link(outcome[:, 0])
        outcome[:, 1:] /= link.slope(outcome[:, :1])
    return transformed
