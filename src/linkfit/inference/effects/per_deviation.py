"""Coefficients per standard deviation."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from linkfit.design.part import Part
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.tables import described
from linkfit.inference.estimates.likelihood_ratios import consistent_tidy


def standardized(
    fit: Fit, *, response: bool = False, level: float = 0.95, weighted: bool | None = None
) -> pd.DataFrame:
    """The slopes, each for a change of one standard deviation in its predictor.

    Factors keep their differences between levels. An interaction is scaled by each number in it,
    and nothing is centred. The tests are the fit's own, and ``sd`` is the multiplier. Intercepts,
    thresholds and smooths have no row.

    Parameters
    ----------
    response
        Whether to measure a linear model's response in its standard deviations too, which gives
        the usual beta weights.
    weighted
        As for `marginal_effects`.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + lwt", lf.datasets.load("birthwt"), "binomial")
    >>> lf.standardized(m)[["term", "sd", "estimate", "std_error"]].round(3)
      term      sd  estimate  std_error
    0  age   5.299    -0.211      0.171
    1  lwt  30.579    -0.391      0.190
    """
    check_fits("lf.standardized", [fit])
    if response and not fit.is_linear:
        raise NotApplicableError(
            "Only a linear model's coefficients are in the units of its response. "
            "Leave response=True out."
        )
    sample, design = Population.of(fit, weighted), fit.design
    by_part = {name: _multipliers(fit, sample, part) for name, part in design.parts.items()}
    spreads = np.array(
        [
            by_part.get(item.predictor.part or "", {}).get(item.column.name, np.nan)
            for item in fit.coefficients
        ]
    )
    slopes = ~np.isnan(spreads)
    table, spreads = consistent_tidy(fit, level)[slopes].reset_index(drop=True), spreads[slopes]
    unit = 1.0
    if response:
        unit = sample.deviation(design.inputs.expressions[design.inputs.response or ""])
    for name in table.columns.intersection(
        ["estimate", "std_error", "conf_low", "conf_high", "mcse"]
    ):
        table[name] *= spreads / (unit or np.nan)
    table.insert(1, "sd", spreads)
    return described(table, fit, "Standardised coefficients", level)


def _multipliers(fit: Fit, sample: Population, part: Part) -> dict[str, float]:
    """For each column, the product of the standard deviations of the numbers in it."""
    expressions = fit.design.new_inputs.expressions
    spreads = {
        key: np.array([sample.deviation(expressions[key], k) for k in range(predictor.width)])
        for key, predictor in part.predictors.items()
        if predictor.levels is None
    }
    found: dict[str, float] = {}
    for term in (term for term in part.terms if not term.smooth):
        widths = {
            key: len(part.predictors[key].levels or ()) - (key not in term.indicators)
            for key in term.factors
        }
        each: list[Any] = [spreads[k] if k in spreads else np.ones(widths[k]) for k in widths]
        names = (part.columns[column].name for column in term.columns)
        found.update(zip(names, reduce(np.kron, each[::-1]).tolist(), strict=True))
    return found
