"""Average marginal effects, for all variables in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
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
from linkfit.inference.effects.slopes import Counterfactuals, PredictionSlopes
from linkfit.inference.effects.variables import (
    Levels,
    VariableUsage,
    parse_variables,
    resolve_values,
    term_variables,
)
from linkfit.inference.prediction.response import ResponseFunction

_TITLES = {"average": "Average marginal effects", "mean": "Marginal effects at the mean"}


def marginal_effects(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = "average",
    by: str | Sequence[str] | None = None,
    *,
    scale: str = "response",
    level: float = 0.95,
    weighted: bool | None = None,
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
        ``"average"`` over the fitted rows; ``"mean"``, for one row of means and modes; or a table,
        such as `grid` makes, over whose rows to average.
    by
        Columns to group by, with an average for each group. They need not be in the model.
    scale
        One of the family's scales.
    weighted
        Whether prior weights count in averages. By default trials and sampling weights do, and
        precisions do not. Frequencies always count.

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
    wanted = parse_variables(
        fit.design, term_variables(fit.design) if variables is None else variables
    )
    if not wanted:
        raise NotApplicableError("There are no variables to compute marginal effects for.")
    population, response = Population.of(fit, weighted), ResponseFunction(fit.family, scale)
    with fit.model.rows.numerical_context():
        usages = [VariableUsage.of(fit.design, name) for name in wanted]
        levels = {
            usage.name: comparison_levels(usage, population, wanted[usage.name]) for usage in usages
        }
        continuous = [usage for usage in usages if levels[usage.name] is None]
        rows = [(u.name, "slope between steps" if u.has_steps else "slope") for u in continuous]
        factors = {name: each for name, each in levels.items() if each}
        for name, (_, (reference, *others)) in factors.items():
            rows += [(name, f"{other} - {reference}") for other in others]
        check_size(fit, response, len(rows))
        measures: list[RowMeasure] = (
            [PredictionSlopes.of(fit, continuous, population)] if continuous else []
        )
        for name, each in factors.items():
            measures.append(_ReferenceContrasts(Counterfactuals.of(fit, {name: each.values})))
    position = {name: position for position, name in enumerate(wanted)}
    order = np.argsort([position[name] for name, _ in rows], kind="stable")

    def compute(values_and_gradients: Floats) -> ResultColumns:
        effects = as_quantity(values_and_gradients[:, order])
        estimates = summarise_quantity(fit, effects, level)
        # Where every row is separated, the curve is flat at them all and steep between them.
        flat = np.tile(order < len(continuous), len(response.links)) & (estimates.estimate == 0)
        if fit.solution.separation and fit.solution.separation.proved:
            estimates.estimate[flat & np.isnan(estimates.std_error)] = np.nan
        return tidy_with_tests(fit, effects, estimates)

    terms, contrasts = zip(*(rows[i] for i in order), strict=True)
    labels = {"term": terms, "contrast": contrasts}
    averaging = Averaging(fit, response, measures, len(rows))
    table = tabulate_averages(averaging, population, compute, at=at, by=by, labels=labels)
    title = _TITLES[at] if isinstance(at, str) else "Marginal effects"
    return annotate_table(table, fit, title, level)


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
    measures = [Counterfactuals.of(fit, {name: values}) for name, values in factors.items()]

    def compute(values_and_gradients: Floats) -> ResultColumns:
        return {
            "estimate": summarise_quantity(fit, as_quantity(values_and_gradients), level).estimate
        }

    averaging = Averaging(fit, response, measures, len(terms))
    return tabulate_averages(
        averaging, population, compute, at="average", by=by, labels={"term": terms}
    )
