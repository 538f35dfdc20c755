"""Linear combinations of coefficients, with the intervals and tests that coefficients get."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.design.model_matrix import ColumnInfo
from linkfit.errors import MissingRowsError
from linkfit.families import Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import Coefficient, Coefficients
from linkfit.inference.coefficients import LIKELIHOOD_RATIO, consistent_tidy


def tidy_combinations(fit: Fit, weights: Floats, level: float) -> pd.DataFrame:
    """A table like `consistent_tidy`, with a row for each row of weights on the coefficients.

    Each row is what a coefficient would get in a model recoded to have it as one, so the effect
    within a subgroup does not depend on which subgroup is the reference. Without the rows there is
    no likelihood to profile, and the intervals are Wald's.
    """
    items = [Coefficient(Predictor(""), ColumnInfo(str(row), None)) for row in range(len(weights))]
    combined = Coefficients.at(fit.solution, items, weights @ fit.coefficients.combinations)
    if fit.can("tests") and fit.has_rows:
        ratios = consistent_tidy(fit, level).attrs.get("tests") == LIKELIHOOD_RATIO
        return consistent_tidy(replace(fit, coefficients=combined), level, likelihood_ratios=ratios)
    estimate = np.where(
        combined.finite, combined.combinations @ fit.parameters, combined.limit_value
    )
    table = pd.DataFrame({"estimate": estimate})
    with suppress(MissingRowsError):  # the degrees of freedom of a wide model with clusters
        table = pd.DataFrame(combined.estimates(fit.uncertainty, level)._asdict())
        if fit.can("tests") and not fit.statistics.exact:
            statistic = (table["estimate"] / table["std_error"]).to_numpy()
            table = table.assign(**fit.normal.tests(combined.quantity, statistic))
            kind = "t" if fit.uncertainty.interval_df < np.inf else "Wald"
            table.attrs.update(intervals=kind, tests="Wald")
    return table
