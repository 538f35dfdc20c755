"""Estimated marginal means, with a compact letter display."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.columns import Column
from linkfit.errors import NotApplicableError, OptionError, check_choice, type_name
from linkfit.fitting.fit import Fit, PredictionRows, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.effects.across_tables import join_tables
from linkfit.inference.effects.average import annotate_table, check_size, parse_by, rename_reserved
from linkfit.inference.effects.balanced import BalancedGrid
from linkfit.inference.effects.mean_rows import batch_of_means, column_sums
from linkfit.inference.effects.multiplicity import ADJUSTMENTS, compact_letters
from linkfit.inference.effects.pairwise import compare_pairs, summarise_means, to_link_scale
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.slopes import set_variables, subset_design
from linkfit.inference.effects.variables import cross_values, parse_variables, to_pandas_columns
from linkfit.inference.prediction.response import ResponseFunction
from linkfit.inference.prediction.rows import has_invalid_mean, is_bounded, warn_of_invalid_means
from linkfit.inference.prediction.view import apply_random
from linkfit.messages import in_python


def marginal_means(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any],
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    letters: bool = False,
    adjust: str = "tukey",
    level: float = 0.95,
    weighted: bool | None = None,
    random: str | None = None,
) -> pd.DataFrame:
    """Estimated marginal means, or least-squares means, as R's emmeans gives them.

    The linear predictor is averaged with equal weight over the levels of the other factors and 0/1
    columns, with numbers at their means, and is then transformed. A mean that needs an empty cell
    is NaN.

    Parameters
    ----------
    variables
        Names, or a mapping to values, as for `grid`. There is a mean for each combination.
    by
        More variables of the model. Letters compare the means within each of their combinations.
    at
        Values for other variables, as for `grid`, such as ``{"years": 1}`` for an exposure.
        Several values are averaged over.
    letters
        Whether to add a column of ``letters``. Means that share one do not differ significantly
        on the link scale, at 1 minus ``level``. A mean that cannot be tested has none.
    adjust
        The adjustment of those tests, as for `pairwise`.
    scale, weighted, random
        As for `marginal_effects`. Weights affect only the means at which numbers are held.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool + tension", lf.datasets.load("warpbreaks"), "quasipoisson")
    >>> lf.marginal_means(m, "tension", letters=True).round(1)
      tension  estimate  std_error  conf_low  conf_high letters
    0       L      36.2        2.9      30.8       42.6       b
    1       M      26.2        2.5      21.7       31.8       a
    2       H      21.6        2.3      17.5       26.6       a
    """
    check_fits("lf.marginal_means", [fit])
    check_choice("letters", letters, [True, False])
    check_choice("adjustment", adjust, ADJUSTMENTS)
    critical_value(level)
    fit = apply_random(fit, random, scale=scale)
    if letters:
        instead = "Leave letters out, and compare the means with lf.pairwise."
        fit.require("tests", "A letter display", instead)
    if not isinstance(at, Mapping | None):
        raise OptionError(f"at takes values by name, as in {{'age': 40}}, not {type_name(at)}.")
    compared, groups, held = (
        parse_variables(fit.design, each) for each in (variables, parse_by(by), at or {})
    )
    names = [*compared, *groups, *held]
    if twice := [name for name in names if names.count(name) > 1]:
        raise OptionError(f"{twice[0]!r} is in more than one of variables=, by= and at=.")
    population, response = Population.of(fit, weighted), ResponseFunction(fit.family, scale)
    grid = BalancedGrid.of(fit, population, compared | groups | held)
    settings = cross_values(fit, population, compared | groups)
    count, outcomes = max(map(len, settings.values()), default=1), list(response.links)
    size = prod(len(grid.axes[name]) for name in compared)
    check_size(fit, response, max(count, letters * size * (size - 1) // 2))

    labels = rename_reserved(to_pandas_columns(fit, settings, settings))
    table = pd.DataFrame(labels, index=range(count)).iloc[np.tile(range(count), len(outcomes))]
    table = table.reset_index(drop=True).rename(columns={"letters": "letters" + "_" * letters})
    if len(outcomes) > 1:
        table.insert(0, "outcome", pd.CategoricalIndex(np.repeat(outcomes, count), outcomes))
    with fit.model.rows.numerical_context():
        means = _evaluate(grid, settings, count, response)
        table = table.assign(**summarise_means(fit, means, response, level))
        if letters:
            table["letters"] = _letters(fit, means, response, size, adjust, level)
    table.attrs = grid.attributes(settings) | {"averaged_on": fit.family.link.name}
    if letters:
        table.attrs |= {"letters_adjust": adjust, "letters_within": list(groups)}
    heading = {"response": "Mean", "link": "Linear predictor"}.get(scale, "Estimate")
    if scale == "response" and fit.family.kind.predicts_probability:
        heading = "Probability"
    return annotate_table(table, fit, "Estimated marginal means", level, heading)


def _evaluate(
    grid: BalancedGrid, settings: Mapping[str, Column], count: int, response: ResponseFunction
) -> Floats:
    """Each outcome's mean at each setting, followed by its gradient, or else under each draw."""
    if each := [replace(grid, fit=own) for own in grid.fit.fits]:
        return join_tables([_evaluate(own, settings, count, response) for own in each])
    fit, (table, weights) = grid.fit, grid.weighted_rows(settings)
    rows, terms = fit.design.new_rows(table), subset_design(fit.design, settings)
    if len(rows.positions) < table.rows:
        if len(replace(fit.design, estimable=None).new_rows(table).positions) == table.rows:
            raise NotApplicableError(
                "These means average over every combination of the absorbed levels, and the rows "
                "do not determine them all, as when sets are nested or disconnected. Average over "
                f"the observed rows instead, with {in_python('lf.average_predictions')}."
            )
        raise OptionError("The formula gives no value at some of those chosen. Choose others.")

    def mean_row(place: int) -> Floats:
        values = {name: each.take(np.full(table.rows, place)) for name, each in settings.items()}
        return column_sums(fit, set_variables(rows, terms, table, values), weights)

    means = PredictionRows(fit, batch_of_means(fit, np.array(list(map(mean_row, range(count))))))
    if fit.sample:
        blocks = means.draw_blocks(fit.sample.values)
        found = np.hstack([block.values(lambda eta, _: response.values(eta)) for block in blocks])
    else:
        outcomes, jacobian = response.values_and_slopes(means.eta()), means.batch.jacobian
        found = np.array([np.c_[each[0], jacobian(each[1:], slice(None))] for each in outcomes])
    if response.scale == "response" and is_bounded(fit.family):
        found[:, invalid := has_invalid_mean(means)] = np.nan
        warn_of_invalid_means(fit.family, int(invalid.sum()), count)
    return found


def _letters(
    fit: Fit, means: Floats, response: ResponseFunction, size: int, adjust: str, level: float
) -> list[str]:
    """Letter each set of ``size`` means that have the same outcome and group."""
    outcomes, _, depth = means.shape
    if fit.sample:
        links = response.links.values()
        linked = np.array([link.link(each) for link, each in zip(links, means, strict=True)])
    else:
        linked = to_link_scale(means, response)
    linked = linked.reshape(outcomes, size, -1, depth)
    values = means[..., 0].reshape(linked.shape[:-1])
    letters = np.full(values.shape, "a", dtype=object)
    for outcome, group in np.ndindex(outcomes, values.shape[2]) if size > 1 else ():
        p_values = compare_pairs(fit, linked[[outcome], :, group], adjust, level)["p_value"]
        letters[outcome, :, group] = compact_letters(values[outcome, :, group], p_values, 1 - level)
    return list(letters.ravel())
