"""Whether a linear model's residuals vary alike at all its fitted values."""

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.display import number, p_clause
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.finding import LEVEL, Finding
from linkfit.inference.diagnostics.quadratic import is_exact

_LEAST_VARIANCE_RATIO = 1.5  # between the variances above and below the average fitted value


def unequal_variance(fit: Fit) -> Finding | None:
    """Koenker's form of the Breusch-Pagan test, on the fitted values. None unless it is linear."""
    if not fit.is_linear:
        return None
    if fit.errors:
        return Finding("skipped", "The standard errors do not rely on a constant variance.")
    skipped = Finding("skipped", "It needs fitted values that differ, and residuals.")
    if is_exact(fit):
        return skipped
    sums = fit.fitted_rows().sum(_products)
    (rows, _, squares, above), squares_above = sums[0], sums[2, 3]
    if not 0 < above < rows:
        return skipped
    centred = sums - np.outer(sums[0], sums[0]) / rows
    # Residuals that are all of one size leave their squares nothing but rounding to vary by.
    statistic = rows * centred[1, 2] ** 2 / (centred[1, 1] * max(centred[2, 2], 1e-9 * rows))
    p_value = float(special.chdtrc(1, statistic))
    upper, lower = squares_above / above, max(squares - squares_above, 0) / (rows - above)
    ratio = max(upper, lower) / min(upper, lower)
    more, less = ("above", "below") if upper > lower else ("below", "above")
    found = (
        f"The residuals' variance is {number(ratio, 3)} times as large {more} the average fitted "
        f"value as {less} it ({p_clause(p_value)})"
    )
    if p_value >= LEVEL or ratio < _LEAST_VARIANCE_RATIO:
        return Finding("ok", f"{found}.", ratio, p_value)
    family = ", or a family whose variance grows with its mean" * (more == "above")
    message = f"{found}, so standard errors and intervals may mislead. Try vcov='HC3'{family}."
    return Finding("problem", message, ratio, p_value)


def _products(placed: Placed) -> Floats:
    """Sums of products of 1, the fitted value, the squared residual, and being above average."""
    fit, outcome, (mean,) = placed.fit, placed.batch.outcome, placed.eta()
    gaps = mean - fit.model.totals.average
    squares = outcome.precision * (outcome.y - mean) ** 2 / fit.statistics.dispersion
    columns = np.where(outcome.copies > 0, [np.ones_like(gaps), gaps, squares, gaps > 0], 0.0)
    return columns * outcome.copies @ columns.T
