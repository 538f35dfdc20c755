"""The distribution of every row's response, gathered so that random numbers ignore chunks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats
from linkfit.data.table import row_name
from linkfit.errors import DataError, NotApplicableError, OptionError
from linkfit.families import Family
from linkfit.families.laws import Law
from linkfit.families.outcome import fractional
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.rows import Columns, by_row

_LARGEST_COUNT = 1e15  # floats stop holding every whole number soon after


@dataclass(frozen=True)
class Responses:
    """What decides the distribution of some rows' responses."""

    family: Family
    index: pd.Index
    eta: Floats
    dispersion: float

    precision: Floats
    """Each row's trials or prior weight."""

    @staticmethod
    def fitted(fit: Fit) -> "Responses":
        """Those of the rows used. A sample's weights say nothing of a row's own variance."""
        family, sampled = fit.family, fit.statistics.design_df is not None
        single = family.support == "trials" and fit.design.response.levels is not None

        def columns(placed: Placed) -> Columns:
            outcome = placed.batch.outcome
            weight = 1.0 if sampled or single else outcome.precision
            precision = weight if outcome.trials is None else outcome.trials
            counted = np.where(outcome.copies > 0, precision, 0.0)
            return {"precision": counted, **predictors(placed.eta())}

        table = by_row(fit, None, columns)
        precision, *eta = table.to_numpy().T
        if family.support == "trials" and fractional(precision, 1e-3).any():
            precision = np.sign(precision)  # such weights are not trials
        return Responses(family, table.index, np.array(eta), own_dispersion(fit), precision)

    @property
    def known(self) -> Booleans:
        """The rows that have a distribution: a weight, and predictors that are determined."""
        return (self.precision > 0) & ~np.isnan(self.eta).any(axis=0)

    def law(self) -> Law:
        """The distribution of the `known` rows."""
        family, known = self.family, self.known
        if not self.dispersion > 0:
            raise NotApplicableError(
                "The fit leaves no residual variation, so its responses have no distribution. "
                "Use fewer terms, or more rows."
            )
        eta = self.eta[:, known]
        inside = np.clip(eta[0], *family.bounds)  # a fit on a bound may be past it by rounding
        invalid = np.abs(eta[0] - inside) > 1e-9
        eta[0] = inside
        if family.support != "classes":
            most = _LARGEST_COUNT if family.support == "counts" else np.inf
            invalid |= ~(np.abs(family.mean(eta)) < most)
        if invalid.any():
            first = np.flatnonzero(known)[invalid.argmax()]
            raise DataError(
                f"The linear predictor is {self.eta[0, first]:.4g} in "
                f"{row_name(self.index[first])}, which gives no usable {family.name} mean with "
                f"the {family.link.name} link. Check the coefficients and that row's values."
            )
        return family.law(eta, self.dispersion, self.precision[known])


def predictors(eta: Floats) -> Columns:
    """Linear predictors as the columns of a table."""
    return {f"eta {k}": row for k, row in enumerate(eta)}


def own_dispersion(fit: Fit) -> float:
    """The dispersion, free of the scale of any sampling weights."""
    totals = fit.model.totals
    if fit.statistics.design_df is None or not fit.family.estimates_dispersion:
        return fit.statistics.dispersion
    return fit.statistics.dispersion * totals.observations / totals.weight


def generator(seed: int | np.random.Generator | None) -> np.random.Generator:
    """The source of random numbers for a seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise OptionError(f"seed must be a whole number of 0 or more, not {seed!r}.") from None
