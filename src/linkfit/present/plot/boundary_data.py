"""The numbers behind a plot of a decision boundary."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.table import TableChunk
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.uncertainty import Quantity
from linkfit.inference.effects.boundary import decision_boundary
from linkfit.inference.effects.variables import to_pandas_columns
from linkfit.present.plot.effects_data import HeldFit, VariableGrid

_LARGEST_SCORE = 1e4  # caps the scores of classes, which are infinite under separation


class DecisionRegions(NamedTuple):
    """Which class is predicted over a grid. The last two axes of each array are y and x."""

    leads: Floats
    """By how much each class is ahead of its nearest rival, on the link scale. NaN if unknown."""

    least_lead: Floats
    """The lower end of the interval for the winner's lead: below 0, a rival may be ahead."""


def decision_regions(
    held_fit: HeldFit, x: VariableGrid, y: VariableGrid, threshold: float, level: float
) -> DecisionRegions:
    """Compute the decision regions at every pair of the two grids' values."""
    fit, shape = held_fit.view(), (len(y.values), len(x.values))
    y_index, x_index = np.indices(shape).reshape(2, -1)
    table = held_fit.table({x.name: x.values.take(x_index), y.name: y.values.take(y_index)})
    with fit.model.rows.numerical_context():
        rows = fit.prediction_rows(table)
        scores = _class_scores(fit, rows.eta(), threshold)[0].clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        second, first = np.argsort(scores, axis=0)[-2:]
        top, runner_up = (_select_class(scores, place) for place in (first, second))
        leads = scores - np.where(np.arange(len(scores))[:, None] == first, runner_up, top)
        least = _lead_lower_bound(rows, first, second, threshold, level)
    values = np.full((len(scores) + 1, table.rows), np.nan)
    values[:, rows.batch.rows.places] = np.vstack([leads, least])
    return DecisionRegions(values[:-1].reshape(-1, *shape), values[-1].reshape(shape))


def find_boundaries(held_fit: HeldFit, x: VariableGrid, threshold: float, level: float) -> Floats:
    """Find the decision boundaries along one variable: a row each of estimate, low and high."""
    fit = held_fit.view()
    classes = fit.family.classes(fit.design.response) or ()
    with fit.model.rows.numerical_context():
        scores = _class_scores(
            fit, fit.prediction_rows(held_fit.table({x.name: x.values})).eta(), threshold
        )[0]
    winners = scores.argmax(axis=0)
    held = to_pandas_columns(fit, held_fit.held, [n for n in held_fit.names if n != x.name])
    boundaries = []
    for step in np.flatnonzero(np.diff(winners)):
        pair = [classes[code] for code in sorted(winners[step : step + 2])]
        with suppress(NotApplicableError):  # under separation it may be undetermined
            table = decision_boundary(
                fit, x.name, held, between=pair, threshold=threshold, level=level
            )
            ends = table[["estimate", "conf_low", "conf_high"]].to_numpy()
            boundaries.append(ends[np.abs(ends[:, 0] - x.places[step]).argmin()])
    return np.reshape(boundaries, (-1, 3))


def observed_classes(held_fit: HeldFit, x: VariableGrid, y: VariableGrid) -> Floats:
    """The x, y and class of sampled observations. Grouped trials take their commoner outcome."""

    def columns(table: TableChunk) -> Floats:
        outcome = held_fit.view().prediction_rows(table, with_outcome=True).batch.outcome
        return np.array([x.locate(table), y.locate(table), np.rint(outcome.y)])

    return held_fit.sample.gather(columns)


def _class_scores(fit: Fit, eta: Floats, threshold: float) -> tuple[Floats, Floats]:
    """A score for each class, of which the highest is predicted, and its gradient in ``eta``."""
    readings = list(fit.family.readings(eta, "response").values())
    if len(readings) == 1:
        ((value, slopes, link),) = readings
        cutoff = np.full(len(value), link.link(np.array([threshold]))[0])
        return np.array([cutoff, value]), np.array([0 * eta, slopes + 0 * eta])
    logs = [reading.link.log_mean(reading.value) for reading in readings]
    values = np.array([log.value for log in logs])
    if len(values) == 2:
        values[0] += np.log(threshold / (1 - threshold))
    return values, np.array([log.slope * r.slopes for log, r in zip(logs, readings, strict=True)])


def _select_class(values: Floats, classes: Integers) -> Floats:
    """Select each row's entry for the class given for that row."""
    return values[classes, ..., np.arange(len(classes))].T


def _lead_lower_bound(
    chunk: PredictionRows, first: Integers, second: Integers, threshold: float, level: float
) -> Floats:
    """The lower end of the interval for the ``first`` class's score minus the ``second``'s."""
    fit = chunk.fit

    def lead(rows: slice, eta: Floats, _: object = None) -> Floats:
        scores, repeats = _class_scores(fit, eta, threshold)[0], eta.shape[1] // len(first[rows])
        winner, rival = (
            _select_class(scores, np.tile(each[rows], repeats)) for each in (first, second)
        )
        return winner - rival

    if draws := fit.sample:
        sweeps = chunk.draw_blocks(draws.values)
        drawn = (sweep.values(partial(lead, sweep.rows)) for sweep in sweeps)
        return np.concatenate([draws.summarise_values(values, level).conf_low for values in drawn])

    eta = chunk.eta()
    slopes = _class_scores(fit, eta, threshold)[1]
    gradient = _select_class(slopes, first) - _select_class(slopes, second)

    def least(rows: slice) -> Floats:
        quantity = Quantity(
            lambda _: lead(rows, eta[:, rows]), lambda _: chunk.batch.jacobian(gradient, rows)
        )
        return fit.uncertainty.summarise(quantity, level).conf_low

    return np.concatenate([least(rows) for rows in chunk.batch.pieces()]).clip(max=_LARGEST_SCORE)
