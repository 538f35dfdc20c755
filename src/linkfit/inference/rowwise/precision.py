"""What a new observation is: whether a fit has one, and its weight or trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.convert import to_column
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.expression import Expression, Raw, evaluate, raw_columns
from linkfit.design.values import arrays_of
from linkfit.errors import DataError, NotApplicableError, OptionError, counted
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.population import table_of
from linkfit.inference.rowwise.rows import row_count


def check_observable(fit: Fit, scale: str) -> None:
    """Refuse a prediction interval where there is no distribution of a number to take it from."""
    fit.refuse_penalised()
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


@dataclass(frozen=True)
class Precision:
    """Where to find the prior weight, or the number of trials, of a new observation."""

    given: Expression | Floats
    """What to read in the data; or else one number, or one for each of its rows."""

    is_fits_own: bool = False

    @staticmethod
    def of(fit: Fit, weights: Any) -> "Precision":
        """From a column's name, a number or an array; by default, as the fit found its own."""
        matters = fit.family.estimates_dispersion or fit.family.support == "trials"
        if weights is None:
            own = _own_precision(fit) if matters else None
            return Precision(own, is_fits_own=True) if own else Precision(np.ones(1))
        if not matters:
            raise OptionError(
                f"A {fit.family.name} distribution has no weight. Leave weights= out."
            )
        if isinstance(weights, str):
            return Precision(Raw(weights, "number"))
        column = to_column(weights if pd.api.types.is_list_like(weights) else [weights], "weights")
        return Precision(_sums(Raw("weights", "number"), table_of({"weights": column})))

    def values(self, table: Table) -> Floats:
        """One for each row of a chunk."""
        if isinstance(given := self.given, np.ndarray):
            own = given if len(given) == 1 else given[table.start : table.start + table.rows]
        elif self.is_fits_own and any(raw.label not in table for raw in raw_columns(given)):
            raise DataError(
                f"A new observation's spread depends on its weight or trials, which the fit took "
                f"from {given.label!r}. Add that to the data, or give weights=, as in weights=1."
            )
        else:
            own = _sums(given, table)
        if (own < 0).any():
            raise DataError(f"A weight cannot be negative, but one is {np.nanmin(own):g}.")
        return np.broadcast_to(own, table.rows)


def check_length(weights: Any, data: Source[Table]) -> None:
    """Refuse an array of weights that is not one for each row."""
    if data.on_cluster:
        raise OptionError("For a Dask table, weights must be a number or the name of a column.")
    if len(weights) != (rows := row_count(data)):
        raise DataError(
            f"'weights' has {counted(len(weights), 'value')}, but the data has "
            f"{counted(rows, 'row')}."
        )


def _own_precision(fit: Fit) -> Expression | None:
    inputs = fit.design.inputs
    if fit.design.response.width == 2:
        return inputs.expressions[inputs.response or ""]
    sampled = fit.statistics.design_df is not None
    return None if sampled else inputs.expressions.get(inputs.extras.get("weights", ""))


def _sums(expression: Expression, table: Table) -> Floats:
    """A number, or the two columns of a ``cbind`` added up."""
    return np.sum(arrays_of(evaluate(expression, table)), axis=0)
