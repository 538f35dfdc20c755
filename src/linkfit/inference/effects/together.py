"""The effects of several variables and their average predictions, in two passes for all."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from linkfit.arrays import Floats
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.averages import Averaging, check_size, quantity
from linkfit.inference.effects.counterfactuals import Counterfactuals
from linkfit.inference.effects.curves import Curves
from linkfit.inference.effects.marginal import compared, marginal_effects
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.tables import Numbers, summarised, tabulated
from linkfit.inference.effects.variables import Usage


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
    if not factors or fit.family.support == "classes":
        return pd.DataFrame(columns=["term", "estimate"])
    terms = [name for name, values in factors.items() for _ in range(len(values))]
    check_size(fit, curves, len(terms))
    measures = [Counterfactuals.of(fit, {name: values}) for name, values in factors.items()]

    def compute(jets: Floats) -> Numbers:
        return {"estimate": summarised(fit, quantity(jets), level).estimate}

    averaging = Averaging(fit, curves, measures, len(terms))
    return tabulated(averaging, sample, compute, at="average", by=by, labels={"term": terms})
