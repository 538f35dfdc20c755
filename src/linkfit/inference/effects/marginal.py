"""Average marginal effects, for all variables in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.absorbed.views import check_not_absorbed, differences_view
from linkfit.inference.coefficients import estimates_risks, exponentiate_table
from linkfit.inference.effects.across_tables import in_each_table
from linkfit.inference.effects.average import (
    Averaging,
    AveragingChunk,
    ResultColumns,
    RowMeasure,
    annotate_table,
    as_quantity,
    check_size,
    summarise_quantity,
    tabulate_averages,
    tidy_with_tests,
)
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.slopes import Counterfactuals, PredictionSlopes, UnitIncrease
from linkfit.inference.effects.variables import (
    Levels,
    VariableUsage,
    parse_variables,
    resolve_values,
    term_variables,
)
from linkfit.inference.prediction.response import ResponseFunction
from linkfit.inference.prediction.view import apply_random

_TITLES = {"average": "Average marginal effects", "mean": "Marginal effects at the mean"}


def marginal_effects(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = "average",
    by: str | Sequence[str] | None = None,
    *,
    comparison: str = "difference",
    scale: str = "response",
    level: float = 0.95,
    weighted: bool | None = None,
    random: str | None = None,
) -> pd.DataFrame:
    """Marginal effects: the prediction's slope in each number, and its difference between levels.

    A factor, a boolean and a 0/1 column are compared with their reference, and a number that
    enters only through steps, as in ``cut(x, 3)``, between its steps.

    Parameters
    ----------
    variables
        Columns of the data; by default, all that have coefficients. A mapping such as
        ``{"age": [20, 30]}`` compares chosen values with the first.
    at
        ``"average"`` over the fitted rows; ``"mean"``, for one row of means and modes;
        ``"balanced"``, over every combination of levels, with numbers at their means; or a table,
        such as `grid` makes, over whose rows to average.
    by
        Columns to group by, with an average for each group. They need not be in the model.
    comparison
        ``"difference"``, or ``"ratio"`` for ratios of average predictions, such as marginal risk
        ratios. A number then rises by 1 in every row. Standard errors, tests and intervals are
        those of the ratio's logarithm.
    scale
        One of the family's scales.
    weighted
        Whether prior weights count in averages. By default trials and sampling weights do, and
        precisions do not. Frequencies always count.
    random
        For a mixed model: ``"marginal"``, the default, averages over the random effects;
        ``"zero"`` sets them to 0; and ``"conditional"`` gives each row its own group's.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age * smoke + factor(race)", lf.datasets.load("birthwt"), "binomial")
    >>> lf.marginal_effects(m)[["term", "contrast", "estimate", "std_error"]].round(3)
        term contrast  estimate  std_error
    0    age    slope    -0.007      0.007
    1  smoke    1 - 0     0.223      0.073
    2   race    2 - 1     0.184      0.103
    3   race    3 - 1     0.203      0.077
    """
    check_fits("lf.marginal_effects", [fit])
    critical_value(level)
    check_choice("comparison", comparison, ["difference", "ratio"])
    if (is_ratio := comparison == "ratio") and scale == "link":
        raise OptionError(
            "A ratio of linear predictors has no meaning. Leave scale out or, for the ratios that "
            "the link gives, use lf.ratios."
        )
    fit = (
        apply_random(fit, random, scale=scale)
        if is_ratio
        else for_differences(fit, random, scale, at)
    )
    wanted = parse_variables(
        fit.design, term_variables(fit.design) if variables is None else variables
    )
    check_not_absorbed(fit.design, wanted)
    if not wanted:
        raise NotApplicableError("There are no variables to compute marginal effects for.")
    population, response = Population.of(fit, weighted), ResponseFunction(fit.family, scale)
    with fit.model.rows.numerical_context():
        usages = [VariableUsage.of(fit.design, name) for name in wanted]
        levels = {
            usage.name: comparison_levels(usage, population, wanted[usage.name]) for usage in usages
        }
        continuous = [usage for usage in usages if levels[usage.name] is None]
        factors = {name: each for name, each in levels.items() if each}
        rows = [
            (u.name, "+1" if is_ratio else "slope" + " between steps" * u.has_steps)
            for u in continuous
        ]
        for name, (_, (reference, *others)) in factors.items():
            rows += [(name, f"{other} {'/' if is_ratio else '-'} {reference}") for other in others]
        check_size(fit, response, len(rows))
        sizes = [2] * len(continuous) + [len(each.labels) for each in factors.values()]

        def measures(own: Fit) -> list[RowMeasure]:
            pairs = [Counterfactuals.of(own, {n: each.values}) for n, each in factors.items()]
            numbers = [VariableUsage.of(own.design, usage.name) for usage in continuous]
            if is_ratio:
                return [*(UnitIncrease(own, usage) for usage in numbers), *pairs]
            slopes = [PredictionSlopes.of(own, numbers, population)] if numbers else []
            return [*slopes, *map(_ReferenceContrasts, pairs)]

        averaging = Averaging.of(fit, response, measures, len(rows) + is_ratio * len(wanted))
    position = {name: position for position, name in enumerate(wanted)}
    order = np.argsort([position[name] for name, _ in rows], kind="stable")

    def compute(averages: Floats) -> ResultColumns:
        if is_ratio:
            averages = in_each_table(fit, partial(_log_ratios, fit, sizes), averages)
        effects = as_quantity(averages[:, order])
        estimates = summarise_quantity(fit, effects, level)
        # Where every row is separated, the curve is flat at them all and steep between them.
        flat = np.tile(order < len(continuous), len(response.links)) & (estimates.estimate == 0)
        if fit.solution.separation and fit.solution.separation.proved:
            estimates.estimate[flat & np.isnan(estimates.std_error)] = np.nan
        return tidy_with_tests(fit, effects, estimates)

    terms, contrasts = zip(*(rows[i] for i in order), strict=True)
    labels = {"term": terms, "contrast": contrasts}
    table = tabulate_averages(averaging, population, compute, at=at, by=by, labels=labels)
    if is_ratio:
        is_risk = scale == "response" and (fit.family.kind.has_trials or estimates_risks(fit))
        title, heading = "Ratios of average predictions", "Risk ratio" if is_risk else "Ratio"
        return annotate_table(exponentiate_table(table), fit, title, level, heading)
    title = _TITLES.get(at if isinstance(at, str) else "", "Marginal effects")
    return annotate_table(table, fit, title, level)


def for_differences(fit: Fit, random: str | None, scale: str, at: object) -> Fit:
    """As `apply_random`, for differences of predictions, in which absorbed effects may cancel."""
    if fit.design.absorbed and random is None:
        return differences_view(fit, scale, at)
    return apply_random(fit, random, scale=scale)


def _log_ratios(fit: Fit, sizes: Sequence[int], averages: Floats) -> Floats:
    """In each run of these sizes, the logarithm of each average over the first, with gradients."""
    logs = np.log(averages)
    if not fit.sample:
        logs[..., 1:] = averages[..., 1:] / averages[..., :1]
    runs = np.split(logs, np.cumsum(sizes)[:-1], axis=1)
    return np.hstack([run[:, 1:] - run[:, :1] for run in runs])


def comparison_levels(
    usage: VariableUsage, population: Population, wanted: object
) -> Levels | None:
    """Choose the values between which to compare a variable; None if it gets a slope instead."""
    if wanted is None:
        return usage.levels(population)
    values = resolve_values(usage, population, wanted)
    if len(values) < 2:
        raise OptionError(f"Give at least two values of {usage.name!r} to compare.")
    return Levels.of(values)


@dataclass(frozen=True)
class _ReferenceContrasts:
    """A measure's quantities, each minus the first, which is the reference."""

    measure: RowMeasure

    def sum_with_gradients(self, chunk: AveragingChunk) -> Floats:
        sums = self.measure.sum_with_gradients(chunk)
        return sums[:, 1:] - sums[:, :1]

    def sum_by_draw(self, chunk: AveragingChunk) -> Floats:
        values = self.measure.sum_by_draw(chunk)
        return values[:, 1:] - values[:, :1]


class VariableEffects(NamedTuple):
    """One variable's rows of `marginal_effects`, and of `average_predictions` at its levels."""

    effects: pd.DataFrame

    means: pd.DataFrame
    """Only the estimates; none for a slope, or for a response of several classes."""


def effects_by_variable(
    fit: Fit, wanted: Mapping[str, Any], by: str | None, level: float
) -> dict[str, VariableEffects]:
    """Compute several variables' effects and average predictions, sharing passes over the rows.

    ``wanted`` maps each variable to its values, as `marginal_effects` takes them.
    """
    fit = fit if fit.absorbed else apply_random(fit)
    changes = marginal_effects(fit, wanted, by=by, level=level)
    means = _average_at_levels(fit, wanted, by, level)
    return {
        name: VariableEffects(changes[changes["term"] == name], means[means["term"] == name])
        for name in wanted
    }


def _average_at_levels(
    fit: Fit, wanted: Mapping[str, Any], by: str | None, level: float
) -> pd.DataFrame:
    """Average the prediction at each level of the variables that are compared by level."""
    population, response = Population.of(fit), ResponseFunction(fit.family, "response")
    compared_levels = {
        name: comparison_levels(VariableUsage.of(fit.design, name), population, wanted[name])
        for name in wanted
    }
    factors = {name: levels.values for name, levels in compared_levels.items() if levels}
    if not factors or fit.family.kind.is_categorical:
        return pd.DataFrame(columns=["term", "estimate"])
    terms = [name for name, values in factors.items() for _ in range(len(values))]
    check_size(fit, response, len(terms))

    def measures(own: Fit) -> list[RowMeasure]:
        return [Counterfactuals.of(own, {name: values}) for name, values in factors.items()]

    def compute(values_and_gradients: Floats) -> ResultColumns:
        return {
            "estimate": summarise_quantity(fit, as_quantity(values_and_gradients), level).estimate
        }

    averaging = Averaging.of(fit, response, measures, len(terms))
    return tabulate_averages(
        averaging, population, compute, at="average", by=by, labels={"term": terms}
    )
