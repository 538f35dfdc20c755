"""Predictions, and their intervals."""

from functools import partial

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import check_choice
from linkfit.families.base import Reading, unbounded
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Estimates, Quantity
from linkfit.inference.rows import Columns, by_row


def predict(fit: Fit, newdata: object, scale: str) -> pd.Series | pd.DataFrame:
    """Point predictions: a Series, or a table if the scale has several columns."""

    def values(placed: Placed) -> Columns:
        readings = fit.family.readings(placed.eta(), scale)
        return {name: r.link.inverse(unbounded(r.value)) for name, r in readings.items()}

    table = by_row(fit, newdata, values)
    return table.iloc[:, 0] if table.shape[1] == 1 else table


def predictions(
    fit: Fit,
    newdata: object = None,
    scale: str = "response",
    interval: str = "confidence",
    *,
    level: float = 0.95,
) -> pd.DataFrame:
    """Predictions with standard errors and intervals.

    Intervals are built on the link scale and then transformed, so they keep to the range of
    the mean.

    Parameters
    ----------
    newdata
        The rows to predict for; by default, those that were fitted.
    scale
        ``"response"`` for the mean, or ``"link"`` for the linear predictor.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.predictions(m, {"smoke": [0, 1]}).round(3)
       estimate  std_error  conf_low  conf_high
    0     0.252      0.040     0.181      0.339
    1     0.405      0.057     0.300      0.520
    """
    check_choice("interval", interval, ["confidence"])

    def columns(placed: Placed) -> Columns:
        ((name, reading),) = fit.family.readings(placed.eta(), scale).items()
        return _estimates(placed, scale, name, reading, level)._asdict()

    return by_row(fit, newdata, columns)


def _estimates(placed: Placed, scale: str, name: str, reading: Reading, level: float) -> Estimates:
    fit = placed.fit

    def read(parameters: Floats) -> Reading:
        if parameters is fit.parameters:
            return reading
        return fit.family.readings(placed.eta(parameters), scale)[name]

    def value(rows: slice, parameters: Floats) -> Floats:
        return read(parameters).value[rows]

    def jacobian(rows: slice, parameters: Floats) -> Floats:
        return placed.batch.jacobian(read(parameters).slopes, rows)

    pieces = [
        fit.uncertainty.summarise(Quantity(partial(value, rows), partial(jacobian, rows)), level)
        for rows in placed.batch.pieces()
    ]
    centre, *spread = np.hstack(pieces)
    # A prediction at a limit has no Wald interval: one of zero width would claim certainty.
    centre, link = unbounded(centre), reading.link
    error, low, high = np.where(np.isfinite(centre), spread, np.nan)
    error = error * np.abs(link.slope(centre))
    return Estimates(link.inverse(centre), error, *link.interval(low, high))
