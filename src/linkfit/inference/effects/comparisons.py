"""Predictions averaged over the sample, and the differences between them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.families import Link
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.effects.averages import Averaging, check_size, quantity
from linkfit.inference.effects.counterfactuals import Counterfactuals
from linkfit.inference.effects.curves import Curves
from linkfit.inference.effects.grids import crossed, shown_columns
from linkfit.inference.effects.groups import grouping
from linkfit.inference.effects.marginal import compared
from linkfit.inference.effects.multiplicity import ADJUSTMENTS, adjusted, critical_values
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.tables import (
    Numbers,
    described,
    own_names,
    summarised,
    tabulated,
    tested,
)
from linkfit.inference.effects.variables import Usage, chosen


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
    sample, curves = Population.of(fit, weighted), Curves(fit.family, scale)
    settings = crossed(fit, sample, chosen(fit.design, [] if variables is None else variables))
    if twice := [name for name in grouping(by) if name in settings]:
        raise OptionError(
            f"{twice[0]!r} is in both variables, which gives every row each value, and by, which "
            "picks out the rows that have it. Name it in one."
        )
    count, links = max(map(len, settings.values()), default=1), list(curves.links.values())
    check_size(fit, curves, count)
    averaging = Averaging(fit, curves, [Counterfactuals.of(fit, settings)], count)

    def compute(jets: Floats) -> Numbers:
        found = summarised(fit, quantity(jets), level)._asdict()
        if fit.is_posterior:
            return found
        _, _, *ends = summarised(fit, quantity(_linked(jets, links)), level)
        parts = zip(links, *np.reshape(ends, (2, len(links), -1)), strict=True)
        low, high = np.hstack([link.interval(low, high) for link, low, high in parts])
        return found | {"conf_low": low, "conf_high": high}

    labels = own_names(shown_columns(fit, settings, settings))
    table = tabulated(averaging, sample, compute, at=at, by=by, labels=labels)
    return described(table, fit, "Average predictions", level)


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
    check_choice("adjustment", adjust, ADJUSTMENTS)
    critical_value(level)
    if len(wanted := chosen(fit.design, variable)) != 1:
        raise OptionError("Name one variable to compare. For its pairs within another, use by=.")
    ((name, values),) = wanted.items()
    sample, curves = Population.of(fit, weighted), Curves(fit.family, scale)
    if (levels := compared(Usage.of(fit.design, name), sample, values)) is None:
        raise NotApplicableError(
            f"{name!r} is a number, with no levels to compare. Choose values, as in "
            f"{{{name!r}: 'quartiles'}}, or take its slope with lf.marginal_effects."
        )
    count = len(levels.labels)
    check_size(fit, curves, count * (count - 1) // 2)
    earlier, later = np.triu_indices(count, 1)
    averaging = Averaging(fit, curves, [Counterfactuals.of(fit, {name: levels.values})], count)
    adjust = "none" if fit.is_posterior else adjust

    def compute(jets: Floats) -> Numbers:
        gaps = quantity(jets[:, later] - jets[:, earlier])
        found = tested(fit, gaps, summarised(fit, gaps, level))
        if fit.is_posterior:
            return found
        df = found.get("df", np.full(len(found["statistic"]), fit.uncertainty.test_df))
        families = zip(*np.reshape([found["statistic"], df], (2, -1, len(later))), strict=True)
        p_values = [adjusted(each, adjust, count, own) for each, own in families]
        reach = critical_values(level, adjust, count, found.get("df", fit.uncertainty.interval_df))
        half = reach * found["std_error"]
        low, high = found["estimate"] - half, found["estimate"] + half
        return found | {"p_value": np.concatenate(p_values), "conf_low": low, "conf_high": high}

    pairs = zip(later.tolist(), earlier.tolist(), strict=True)
    contrasts = [f"{levels.labels[j]} - {levels.labels[i]}" for j, i in pairs]
    labels = {"term": [name] * len(contrasts), "contrast": contrasts}
    table = tabulated(averaging, sample, compute, at=at, by=by, labels=labels)
    table.attrs["adjust"] = adjust
    return described(table, fit, "Pairwise comparisons", level)


def _linked(jets: Floats, links: Sequence[Link]) -> Floats:
    """The same averages, each outcome on the scale of its link."""
    found = jets.copy()
    for own, link in zip(found, links, strict=True):
        own[:, 0] = link.link(own[:, 0])
        own[:, 1:] /= link.slope(own[:, :1])
    return found
