"""What a new observation is: whether a fit has one, and its weight or trials."""

from functools import partial

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table, open_data
from linkfit.design.expression import Expression, Raw, evaluate, raw_columns
from linkfit.design.values import arrays_of
from linkfit.errors import DataError, NotApplicableError, OptionError
from linkfit.fitting.fit import Fit


def check_observable(fit: Fit, scale: str) -> None:
    """Refuse a prediction interval where there is no distribution of a number to take it from."""
    if fit.family.support == "classes":
        raise NotApplicableError(
            "A new observation is a class, which has no interval. The probability of each class "
            "is the whole prediction: leave interval= out."
        )
    if scale != "response" and not (fit.is_linear and scale == "link"):
        raise NotApplicableError(
            f"A new observation is on the scale of the response, not {scale!r}. Leave scale= out."
        )
    with np.errstate(all="ignore"):  # a quasi family refuses this
        fit.family.law(np.ones((len(fit.family.predictors), 1)), 1.0)


def precisions(fit: Fit, data: Source[Table], weights: object) -> Floats:
    """The prior weight, or the number of trials, of a new observation in every row of the data."""
    matters = fit.family.estimates_dispersion or fit.family.support == "trials"
    if weights is not None and not matters:
        raise OptionError(f"A {fit.family.name} distribution has no weight. Leave weights= out.")
    if weights is None or isinstance(weights, str):
        own = Raw(weights, "number") if weights else _own_precision(fit) if matters else None
        if own and not weights and any(raw.label not in data.first() for raw in raw_columns(own)):
            raise DataError(
                f"A new observation's spread depends on its weight or trials, which the fit took "
                f"from {own.label!r}. Add that to the data, or give weights=, as in weights=1."
            )
        values = np.concatenate(list(data.each(partial(_row_sums, own))))
    else:
        rows = np.arange(data.sum(lambda table: table.rows))
        weights = weights.to_numpy() if isinstance(weights, pd.Series) else weights
        given = open_data({"row": rows, "weights": weights})
        values = np.concatenate(list(given.each(partial(_row_sums, Raw("weights", "number")))))
    if (values < 0).any():
        raise DataError(f"A weight cannot be negative, but one is {np.nanmin(values):g}.")
    return values


def _own_precision(fit: Fit) -> Expression | None:
    inputs = fit.design.inputs
    if fit.design.response.width == 2:
        return inputs.expressions[inputs.response or ""]
    sampled = fit.statistics.design_df is not None
    return None if sampled else inputs.expressions.get(inputs.extras.get("weights", ""))


def _row_sums(expression: Expression | None, table: Table) -> Floats:
    values = np.sum(arrays_of(evaluate(expression, table)), axis=0) if expression else 1.0
    return values + np.zeros(table.rows)
