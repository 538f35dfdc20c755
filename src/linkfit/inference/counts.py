"""The predicted distribution of a count."""

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.arguments import check_fits
from linkfit.inference.rows import Columns, by_row

__all__ = ["count_probabilities"]

_MOST_COUNTS = 10_000


def count_probabilities(fit: Fit, newdata: object = None, *, up_to: int = 10) -> pd.DataFrame:
    """The probability of each count from 0 to ``up_to``, with a column for each.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("art ~ ment", lf.datasets.load("bioChemists"), "zero_inflated_poisson")
    >>> lf.count_probabilities(m, {"ment": [0, 20]}, up_to=3).round(3)
           0      1      2      3
    0  0.332  0.267  0.216  0.117
    1  0.237  0.171  0.214  0.178
    """
    check_fits("lf.count_probabilities", [fit])
    if fit.family.support != "counts":
        raise NotApplicableError(
            f"The {fit.family.name} family gives no probabilities of counts. Use a count family "
            "with a likelihood, such as 'poisson' or 'negative_binomial'."
        )
    if not isinstance(up_to, int) or not 0 <= up_to <= _MOST_COUNTS:
        raise OptionError(
            f"up_to must be a whole number from 0 to {_MOST_COUNTS:,}, not {up_to!r}."
        )

    def chances(eta: Floats) -> Floats:
        law = fit.family.law(eta, fit.statistics.dispersion)
        return np.array([law.exactly(float(count)) for count in range(up_to + 1)])

    def columns(placed: Placed) -> Columns:
        return {str(count): each for count, each in enumerate(placed.expected(chances))}

    return by_row(fit, newdata, columns).rename(columns=int)
