"""The predicted distribution of a count."""

from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, check_whole
from linkfit.fitting.fit import Fit
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.rowwise.possible import at_nearest
from linkfit.inference.rowwise.rows import Out, RowWise, opened

_MOST_COUNTS = 10_000


def count_probabilities(
    fit: Fit, newdata: object = None, *, up_to: int = 10, out: Out = None
) -> Any:
    """The probability of each count from 0 to ``up_to``, with a column for each.

    As for `predictions`, ``out`` names a Parquet file to write, and Dask rows give a Dask table.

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
    check_whole("up_to", up_to, least=0, most=_MOST_COUNTS)

    def chances(eta: Floats) -> Floats:
        law = fit.family.law(at_nearest(fit.family, eta), 1.0)
        return np.array([law.exactly(float(count)) for count in range(up_to + 1)])

    counts = {str(count): count for count in range(up_to + 1)}
    columns = RowWise(
        fit, list(counts), lambda placed, _: placed.expected(chances), needs_mean=True
    )
    found = columns.over(opened(fit, newdata, out), out)
    return found if out is not None else found.rename(columns=counts)
