"""Predictions, and their intervals."""

from functools import partial

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.table import open_data
from linkfit.errors import OptionError, check_choice
from linkfit.families.base import Reading, unbounded
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Estimates, Quantity, critical_value
from linkfit.inference.arguments import check_fits
from linkfit.inference.coefficients import table_attributes
from linkfit.inference.effects.curves import Curves
from linkfit.inference.effects.mixtures import prediction_interval
from linkfit.inference.effects.new_responses import (
    check_observable,
    precisions,
)
from linkfit.inference.posterior.rows import drawn_predictions, predicted, predictive_interval
from linkfit.inference.rows import Columns, by_row


def predict(fit: Fit, newdata: object, scale: str) -> pd.Series | pd.DataFrame:
    """Point predictions: a Series, or a table if the scale has several columns."""

    def values(placed: Placed) -> Columns:
        means = placed.expected(partial(predicted, fit.family, scale=scale))
        return dict(zip(outcomes, means, strict=True))

    outcomes = list(Curves(fit.family, scale).links)
    table = by_row(fit, newdata, values)
    return table.iloc[:, 0] if table.shape[1] == 1 else table


def predictions(
    fit: Fit,
    newdata: object = None,
    scale: str = "response",
    interval: str = "confidence",
    *,
    level: float = 0.95,
    weights: object = None,
) -> pd.DataFrame:
    """Predictions with standard errors and intervals.

    Confidence intervals are built on the link scale and then transformed, so they keep to the
    range of the mean. A posterior gives means and highest-density intervals, or the central
    interval of new responses, all draw by draw. With several classes the table is long, with a
    leading ``outcome``.

    Parameters
    ----------
    newdata
        The rows to predict for; by default, those that were fitted.
    scale
        ``"response"`` for the mean, ``"link"`` for the linear predictor, or another of
        ``fit.family.scales``.
    interval
        ``"confidence"`` for the mean, or ``"prediction"`` for a new observation. The standard
        error is that of the estimate in both.
    weights
        For prediction intervals, each new observation's prior weight or number of trials: a
        number, a column's name or an array. By default it is found as it was for the fit.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.predictions(m, {"smoke": [0, 1]}).round(3)
       estimate  std_error  conf_low  conf_high
    0     0.252      0.040     0.181      0.339
    1     0.405      0.057     0.300      0.520
    """
    check_fits("lf.predictions", [fit])
    check_choice("interval", interval, ["confidence", "prediction"])
    critical_value(level)
    outcomes, precision = list(Curves(fit.family, scale).links), None
    newdata = None if newdata is None else open_data(newdata)
    if interval == "prediction":
        check_observable(fit, scale)
        precision = precisions(fit, fit.model.data if newdata is None else newdata, weights)
    elif weights is not None:
        raise OptionError("weights= goes with interval='prediction'. A mean does not depend on it.")

    summarise = drawn_predictions if fit.is_posterior else _by_delta_method
    interval_of = predictive_interval if fit.is_posterior else prediction_interval

    def columns(placed: Placed) -> Columns:
        found: dict[str, Floats] = {}
        for place, estimates in enumerate(summarise(placed, scale, level)):
            if precision is not None:
                ends = interval_of(placed, precision[placed.batch.rows.places], level)
                low, high = np.where(np.isnan(estimates.std_error), np.nan, ends)
                estimates = estimates._replace(conf_low=low, conf_high=high)
            found |= {f"{field} {place}": values for field, values in estimates._asdict().items()}
        return found

    wide, fields = by_row(fit, newdata, columns), list(Estimates._fields)
    tables = [
        wide[[f"{field} {place}" for field in fields]].set_axis(fields, axis=1)
        for place in range(len(outcomes))
    ]
    long, codes = pd.concat(tables), np.repeat(np.arange(len(outcomes)), len(wide))
    if len(outcomes) > 1:
        long.insert(0, "outcome", pd.Index(pd.Categorical.from_codes(codes, pd.Index(outcomes))))
    title = "Predictions" if precision is None else "New observations"
    long.attrs.update(table_attributes(fit, level), title=title)
    return long


def _by_delta_method(placed: Placed, scale: str, level: float) -> list[Estimates]:
    readings = placed.fit.family.readings(placed.eta(), scale)
    return [_estimates(placed, scale, name, reading, level) for name, reading in readings.items()]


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
