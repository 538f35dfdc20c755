"""Means that a family cannot have, which some links give to rows beyond those fitted."""

from math import inf, nan

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.errors import PredictionWarning, counted, warn_caller
from linkfit.families import Family
from linkfit.fitting.fit import Fit, Placed


def is_bounded(family: Family) -> bool:
    """Whether some values of the linear predictor give no valid mean."""
    return family.bounds != (-inf, inf)


def outside(fit: Fit, eta: Floats) -> Booleans:
    """Which rows' predictors give no valid mean. A fit on a bound may be past it by rounding."""
    low, high = fit.family.bounds
    rounding = 1e-9 * fit.maximum.objective.scale.eta if fit.maximum.edge else 0.0
    return (eta[0] < low - rounding) | (eta[0] > high + rounding)


def at_nearest(family: Family, eta: Floats) -> Floats:
    """The predictors, moved back to any bound that they are past; NaN if its mean is infinite."""
    if not is_bounded(family):
        return eta
    first = np.clip(eta[0], *family.bounds)
    with np.errstate(all="ignore"):
        first[(first != eta[0]) & np.isinf(family.link.inverse(first))] = nan
    return np.vstack([first, eta[1:]])


def impossible(placed: Placed) -> Booleans:
    """The rows with no valid mean at the estimates, or an infinite one in many posterior draws."""
    fit, eta = placed.fit, placed.eta()
    found = outside(fit, eta)
    if fit.is_posterior:
        lost = np.isnan(placed.expected(lambda drawn: at_nearest(fit.family, drawn)[0]))
        found |= lost & ~np.isnan(eta[0])
    return found


def warn_of_impossible(family: Family, count: int, rows: int, result: str = "NaN") -> None:
    """Warn once, if there are any such rows."""
    if count:
        what = "a probability outside 0 to 1" if family.support == "trials" else "no valid mean"
        safe = "logit" if family.support == "trials" else "log"
        warn_caller(
            f"With the {family.link.name} link, the {family.name} model gives {what} in {count:,} "
            f"of {counted(rows, 'row')}, so the result there is {result}. Look for values beyond "
            f"those fitted, or fit with the {safe} link, which gives every row a valid mean.",
            PredictionWarning,
        )
