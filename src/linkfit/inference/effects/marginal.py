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
    Chunk,
    Measure,
    Numbers,
    check_size,
    described,
    quantity,
    summarised,
    tabulated,
    tested,
)
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.slopes import Counterfactuals, Slopes
from linkfit.inference.effects.variables import Levels, Usage, chosen, in_terms, values_of
from linkfit.inference.prediction.response import Curves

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
    """The slope of the prediction in each number, and its difference between levels.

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
        Columns whose groups are each averaged apart. They need not be in the model.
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
    wanted = chosen(fit.design, in_terms(fit.design) if variables is None else variables)
    if not wanted:
        raise NotApplicableError("There are no variables here, so there are no effects.")
    sample, curves = Population.of(fit, weighted), Curves(fit.family, scale)
    with fit.model.rows.at_work():
        usages = [Usage.of(fit.design, name) for name in wanted]
        levels = {usage.name: compared(usage, sample, wanted[usage.name]) for usage in usages}
        sloped = [usage for usage in usages if levels[usage.name] is None]
        rows = [(u.name, "slope between steps" if u.jumps else "slope") for u in sloped]
        factors = {name: each for name, each in levels.items() if each}
        for name, (_, (reference, *others)) in factors.items():
            rows += [(name, f"{other} - {reference}") for other in others]
        check_size(fit, curves, len(rows))
        measures: list[Measure] = [Slopes.of(fit, sloped, sample)] if sloped else []
        for name, each in factors.items():
            measures.append(_FromFirst(Counterfactuals.of(fit, {name: each.values})))
    place = {name: place for place, name in enumerate(wanted)}
    order = np.argsort([place[name] for name, _ in rows], kind="stable")

    def compute(jets: Floats) -> Numbers:
        effects = quantity(jets[:, order])
        found = summarised(fit, effects, level)
        # Where every row is separated, the curve is flat at them all and steep between them.
        flat = np.tile(order < len(sloped), len(curves.links)) & (found.estimate == 0)
        if fit.solution.separation and fit.solution.separation.proved:
            found.estimate[flat & np.isnan(found.std_error)] = np.nan
        return tested(fit, effects, found)

    terms, contrasts = zip(*(rows[i] for i in order), strict=True)
    labels = {"term": terms, "contrast": contrasts}
    averaging = Averaging(fit, curves, measures, len(rows))
    table = tabulated(averaging, sample, compute, at=at, by=by, labels=labels)
    title = _TITLES[at] if isinstance(at, str) else "Marginal effects"
    return described(table, fit, title, level)


def compared(usage: Usage, sample: Population, wanted: object) -> Levels | None:
    """The values between which to compare a variable; None if it is to have a slope."""
    if wanted is None:
        return usage.levels(sample)
    values = values_of(usage, sample, wanted)
    if len(values) < 2:
        raise OptionError(f"Give at least two values of {usage.name!r} to compare.")
    return Levels.of(values)


@dataclass(frozen=True)
class _FromFirst:
    """The difference of each of a measure's quantities from its first."""

    measure: Measure

    def totals(self, chunk: Chunk) -> Floats:
        jets = self.measure.totals(chunk)
        return jets[:, 1:] - jets[:, :1]

    def drawn(self, chunk: Chunk) -> Floats:
        values = self.measure.drawn(chunk)
        return values[:, 1:] - values[:, :1]


class Averaged(NamedTuple):
    """One variable's rows of `marginal_effects`, and of `average_predictions` at its levels."""

    changes: pd.DataFrame

    means: pd.DataFrame
    """Only the estimates; none for a slope, or for a response of several classes."""


def averaged_together(
    fit: Fit, wanted: Mapping[str, Any], by: str | None, level: float
) -> dict[str, Averaged]:
    """For each variable, with its values as `marginal_effects` takes them."""
    changes = marginal_effects(fit, wanted, by=by, level=level)
    means = _means(fit, wanted, by, level)
    return {
        name: Averaged(changes[changes["term"] == name], means[means["term"] == name])
        for name in wanted
    }


def _means(fit: Fit, wanted: Mapping[str, Any], by: str | None, level: float) -> pd.DataFrame:
    sample, curves = Population.of(fit), Curves(fit.family, "response")
    found = {name: compared(Usage.of(fit.design, name), sample, wanted[name]) for name in wanted}
    factors = {name: levels.values for name, levels in found.items() if levels}
    if not factors or fit.family.kind.is_categorical:
        return pd.DataFrame(columns=["term", "estimate"])
    terms = [name for name, values in factors.items() for _ in range(len(values))]
    check_size(fit, curves, len(terms))
    measures = [Counterfactuals.of(fit, {name: values}) for name, values in factors.items()]

    def compute(jets: Floats) -> Numbers:
        return {"estimate": summarised(fit, quantity(jets), level).estimate}

    averaging = Averaging(fit, curves, measures, len(terms))
    return tabulated(averaging, sample, compute, at="average", by=by, labels={"term": terms})
