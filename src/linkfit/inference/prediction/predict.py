"""Predicted means, their confidence intervals, and the probabilities of counts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.errors import NotApplicableError, OptionError, check_choice, check_whole
from linkfit.families.base import Reading, restore_infinities
from linkfit.fitting.fit import Fit, PredictionRows, check_fits, precompute_statistics
from linkfit.fitting.uncertainty import Estimates, Quantity, critical_value
from linkfit.inference.coefficients import table_attributes
from linkfit.inference.effects.variables import to_pandas_column
from linkfit.inference.prediction.across_tables import PooledRowWise
from linkfit.inference.prediction.distribution import (
    NewWeights,
    check_distribution,
    check_prediction_interval,
    check_weights_length,
)
from linkfit.inference.prediction.frame import MOST_SHOWN, PredictionFrame
from linkfit.inference.prediction.intervals import prediction_interval
from linkfit.inference.prediction.response import (
    ResponseFunction,
    posterior_predictive_interval,
    predict_in_range,
    summarise_drawn_predictions,
)
from linkfit.inference.prediction.rows import (
    OutputPath,
    RowWise,
    clip_to_bounds,
    is_bounded,
    open_new_data,
    positions_in_chunk,
)
from linkfit.inference.prediction.view import Errors, apply_random, describe_random
from linkfit.messages import mention

_MOST_COUNTS = 10_000


def predict(
    fit: Fit, newdata: object, scale: str, *, random: str | None = None, out: OutputPath = None
) -> Any:
    """Point predictions: a Series, or a table if the scale has several columns."""
    score = make_scorer(fit, scale, random=random)
    result = _score_rows(score, open_new_data(score.fit, newdata, out), out)
    single = out is None and len(result.columns) == 1
    return (
        result[result.columns[0]].rename(*ResponseFunction(fit.family, scale).links)
        if single
        else result
    )


def predictions(
    fit: Fit,
    newdata: object = None,
    scale: str = "response",
    interval: str = "confidence",
    *,
    level: float = 0.95,
    weights: object = None,
    random: str | None = None,
    out: OutputPath = None,
) -> Any:
    """Predictions with standard errors and intervals.

    Confidence intervals are built on the link scale and then transformed, so they keep to the
    range of the mean. A posterior gives means and highest-density intervals, or the central
    interval of new responses, all draw by draw. With several classes the table is long, with a
    leading ``outcome``. A row to which the formula gives an impossible mean, such as a
    probability above 1, is NaN, with a `PredictionWarning`.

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
    random
        For a mixed model. ``"conditional"``, the default, uses each group's estimated effects, and
        averages over those of a group that is new or not given. ``"marginal"`` averages over them
        all, and ``"zero"`` sets them to 0.
    out
        A Parquet file to write, whole or not at all, with one row for each row of the data.

    Returns
    -------
    DataFrame or pathlib.Path
        The table, which for Dask rows is a lazy Dask one; or the file. In a file or on Dask,
        classes stand side by side, as ``estimate[setosa]``. For up to 1,000 new rows, the table
        shows their variables when it is printed or given to `table`, and ``with_inputs()`` makes
        those into columns.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.predictions(m, {"smoke": [0, 1]}).round(3)
       smoke  estimate  std_error  conf_low  conf_high
    0      0     0.252      0.040     0.181      0.339
    1      1     0.405      0.057     0.300      0.520
    """
    check_fits("lf.predictions", [fit])
    check_choice("interval", interval, ["confidence", "prediction"])
    score = make_scorer(fit, scale, interval, level=level, weights=weights, random=random)
    fit, data = score.fit, open_new_data(score.fit, newdata, out)
    if pd.api.types.is_list_like(weights):
        check_weights_length(weights, fit.model.data if data is None else data)
    wide = _score_rows(score, data, out)
    if not isinstance(wide, pd.DataFrame):
        return wide
    treatment = dict(wide.attrs)
    table = _to_long(wide, list(ResponseFunction(fit.family, scale).links))
    title = "New observations" if interval == "prediction" else "Predictions"
    table.attrs.update(table_attributes(fit, level), title=title)
    table.attrs.update(treatment)
    if data is None or not data.in_memory or not 0 < len(wide) <= MOST_SHOWN:
        return PredictionFrame.of(table, None) if fit.random_attributes else table
    inputs = pd.concat(data.each(partial(_inputs, list(fit.design.variables))))
    return PredictionFrame.of(table, inputs.iloc[np.arange(len(table)) % len(wide)])


def _score_rows(score: RowWise, data: Source[TableChunk] | None, out: OutputPath) -> Any:
    """Compute the columns. A table in memory records how they treat any random effects."""
    result = score.over(data, out)
    if isinstance(result, pd.DataFrame):
        result.attrs.update(describe_random(score.fit, data))
    return result


def _inputs(names: Sequence[str], table: TableChunk) -> pd.DataFrame:
    columns = {n: to_pandas_column(table[n], table[n].kind) for n in names if n in table}
    return pd.DataFrame(columns, index=range(table.rows))


def count_probabilities(
    fit: Fit,
    newdata: object = None,
    *,
    up_to: int = 10,
    random: str | None = None,
    out: OutputPath = None,
) -> Any:
    """The probability of each count from 0 to ``up_to``, with a column for each.

    ``random`` and ``out`` are as for `predictions`, and Dask rows give a Dask table.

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
    if not fit.family.kind.is_count:
        raise NotApplicableError(
            f"The {fit.family.name} family gives no probabilities of counts. Use a count family "
            "with a likelihood, such as 'poisson' or 'negative_binomial'."
        )
    check_distribution(fit, "The probability of a count")
    check_whole("up_to", up_to, least=0, most=_MOST_COUNTS)
    fit = apply_random(fit, random, default="conditional", errors=None)

    def probabilities(eta: Floats) -> Floats:
        return fit.family.count_probabilities(clip_to_bounds(fit.family, eta), up_to)

    counts = {str(count): count for count in range(up_to + 1)}
    columns = RowWise(
        fit,
        list(counts),
        lambda rows, _: rows.expected(probabilities, bounded=True),
        needs_mean=True,
    )
    if fit.fits:
        columns = PooledRowWise.of(fit, [replace(columns, fit=each) for each in fit.fits])
    result = _score_rows(columns, open_new_data(fit, newdata, out), out)
    return result if out is not None else result.rename(columns=counts)


def predict_on_grid(
    fit: Fit,
    grid: Source[TableChunk],
    scale: str,
    interval: str,
    level: float,
    weights: object = None,
    random: str | None = None,
) -> pd.DataFrame:
    """Compute `predictions` for a plotted curve, with no warning where the mean is impossible.

    By default, a mixed model's are marginal.
    """
    fit = apply_random(fit, random, scale=scale, errors="rows")
    check_choice("interval", interval, ["confidence", "prediction"])
    score = replace(make_scorer(fit, scale, interval, level=level, weights=weights), warns=False)
    if pd.api.types.is_list_like(weights):
        check_weights_length(weights, grid)
    return _to_long(
        score.over(open_new_data(fit, grid, None)), list(ResponseFunction(fit.family, scale).links)
    )


def make_scorer(
    fit: Fit,
    scale: str = "response",
    interval: str | None = None,
    *,
    level: float = 0.95,
    weights: object = None,
    random: str | None = None,
) -> RowWise:
    """Build the function that predicts for a chunk of rows, with `Estimates` given an interval.

    Open the rows with the design of its own ``fit``, which for a mixed model reads the groups.
    """
    check_choice("interval", interval, ["confidence", "prediction", None])
    errors: Errors = "rows" if interval else None
    fit = apply_random(fit, random, default="conditional", scale=scale, errors=errors)
    critical_value(level)
    outcomes, precision = list(ResponseFunction(fit.family, scale).links), None
    if interval == "prediction":
        check_prediction_interval(fit, scale)
        precision = NewWeights.of(fit, weights)
        precompute_statistics(fit)
    elif weights is not None:
        raise OptionError(
            f"{mention('weights')} goes with {mention('interval', 'prediction')}. A mean does not "
            "depend on it."
        )
    if fit.fits and not precision:
        tables = [make_scorer(each, scale, interval, level=level) for each in fit.fits]
        links = ResponseFunction(fit.family, scale).links.values() if interval else ()
        return PooledRowWise.of(fit, tables, list(links), level)
    if interval is None:
        means = partial(predict_in_range, fit.family, scale=scale)
        names = outcomes if len(outcomes) > 1 else ["estimate"]
        return RowWise(fit, names, lambda rows, _: rows.expected(means), scale == "response")
    suffixes = [f"[{name}]" for name in outcomes] if len(outcomes) > 1 else [""]
    names = [field + suffix for suffix in suffixes for field in Estimates._fields]
    return RowWise(
        fit, names, partial(_predict_with_intervals, scale, level, precision), scale == "response"
    )


def _predict_with_intervals(
    scale: str,
    level: float,
    precision: NewWeights | None,
    rows: PredictionRows,
    table: TableChunk,
) -> Floats:
    has_draws = rows.fit.sample is not None
    columns = np.array(
        (summarise_drawn_predictions if has_draws else _by_delta_method)(rows, scale, level)
    )
    if precision:
        interval_of = (
            posterior_predictive_interval if rows.fit.can("posterior") else prediction_interval
        )
        ends = interval_of(rows, precision.values(table)[positions_in_chunk(rows, table)], level)
        columns[0, 2:] = np.where(np.isnan(columns[0, 1]), np.nan, ends)
    return columns.reshape(-1, len(rows.batch))


def _to_long(wide: pd.DataFrame, outcomes: Sequence[str]) -> pd.DataFrame:
    """Reshape to long form, with the rows of each outcome in turn."""
    if len(outcomes) == 1:
        return wide
    fields = list(Estimates._fields)
    starts = range(0, wide.shape[1], len(fields))
    long = pd.concat(wide.iloc[:, k : k + len(fields)].set_axis(fields, axis=1) for k in starts)
    codes = np.repeat(np.arange(len(outcomes)), len(wide))
    long.insert(0, "outcome", pd.Index(pd.Categorical.from_codes(codes, pd.Index(outcomes))))
    return long


def _by_delta_method(rows: PredictionRows, scale: str, level: float) -> list[Estimates]:
    readings = rows.fit.family.readings(rows.eta(), scale)
    return [
        _outcome_estimates(rows, scale, name, reading, level) for name, reading in readings.items()
    ]


def _outcome_estimates(
    chunk: PredictionRows, scale: str, name: str, reading: Reading, level: float
) -> Estimates:
    """Apply the delta method to one outcome on its link scale, and transform the interval back."""
    fit = chunk.fit

    def read(parameters: Floats) -> Reading:
        if parameters is fit.parameters:
            return reading
        return fit.family.readings(chunk.eta(parameters), scale)[name]

    def value(rows: slice, parameters: Floats) -> Floats:
        return read(parameters).value[rows]

    def jacobian(rows: slice, parameters: Floats) -> Floats:
        return chunk.batch.jacobian(read(parameters).slopes, rows)

    uncertainty = fit.normal.for_rows()
    pieces = [
        uncertainty.summarise(Quantity(partial(value, rows), partial(jacobian, rows)), level)
        for rows in chunk.batch.pieces()
    ]
    centre, *uncertainties = np.hstack(pieces)
    # A prediction at a limit has no Wald interval: one of zero width would claim certainty.
    centre, link = restore_infinities(centre), reading.link
    std_error, low, high = np.where(np.isfinite(centre), uncertainties, np.nan)
    if scale == "response" and is_bounded(fit.family):
        centre, low, high = np.clip([centre, low, high], *fit.family.bounds)
    std_error = std_error * np.abs(link.slope(centre))
    return Estimates(link.inverse(centre), std_error, *link.interval(low, high))
