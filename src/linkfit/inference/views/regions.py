"""Which class a fit predicts over a plane of two variables, and where that is in doubt."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.table import Table
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Draws, Quantity, summarise_draws
from linkfit.inference.effects.boundary import decision_boundary
from linkfit.inference.effects.grids import shown_columns
from linkfit.inference.views.axis import Axis
from linkfit.inference.views.slices import Setting

_DECIDED = 1e4  # a lead in log odds beyond which nothing changes, as under separation


class Regions(NamedTuple):
    """Arrays whose last two axes run up and then across the plane."""

    leads: Floats
    """By how much each class is ahead of its nearest rival, on the link scale. NaN if unknown."""

    least_lead: Floats
    """The lower end of the interval for the winner's lead: below 0, a rival may be ahead."""


def regions(setting: Setting, x: Axis, y: Axis, threshold: float, level: float) -> Regions:
    """The regions at every pair of the axes' values."""
    fit, shape = setting.fit, (len(y.values), len(x.values))
    up, across = np.indices(shape).reshape(2, -1)
    table = setting.table({x.name: x.values.take(across), y.name: y.values.take(up)})
    with fit.model.rows.at_work():
        placed = fit.place(table)
        scores = _scores(fit, placed.eta(), threshold)[0].clip(-_DECIDED, _DECIDED)
        second, first = np.argsort(scores, axis=0)[-2:]
        top, runner_up = (_of(scores, place) for place in (first, second))
        leads = scores - np.where(np.arange(len(scores))[:, None] == first, runner_up, top)
        least = _least_lead(placed, first, second, threshold, level)
    found = np.full((len(scores) + 1, table.rows), np.nan)
    found[:, placed.batch.rows.places] = np.vstack([leads, least])
    return Regions(found[:-1].reshape(-1, *shape), found[-1].reshape(shape))


def crossings(setting: Setting, x: Axis, threshold: float, level: float) -> Floats:
    """A row for each boundary along one variable: its place, and the ends of its interval."""
    fit = setting.fit
    classes = fit.family.classes(fit.design.response) or ()
    with fit.model.rows.at_work():
        scores = _scores(fit, fit.place(setting.table({x.name: x.values})).eta(), threshold)[0]
    winners = scores.argmax(axis=0)
    held = shown_columns(
        fit, setting.held, [name for name in fit.design.variables if name != x.name]
    )
    found = []
    for step in np.flatnonzero(np.diff(winners)):
        pair = [classes[code] for code in sorted(winners[step : step + 2])]
        with suppress(NotApplicableError):  # separation leaves it open
            table = decision_boundary(
                fit, x.name, held, between=pair, threshold=threshold, level=level
            )
            ends = table[["estimate", "conf_low", "conf_high"]].to_numpy()
            found.append(ends[np.abs(ends[:, 0] - x.places[step]).argmin()])
    return np.reshape(found, (-1, 3))


def observed_classes(setting: Setting, x: Axis, y: Axis) -> Floats:
    """Where some observations lie, and their classes: for grouped trials, the commoner one."""

    def columns(table: Table) -> Floats:
        outcome = setting.fit.place(table, with_outcome=True).batch.outcome
        return np.array([x.locate(table), y.locate(table), np.rint(outcome.y)])

    return setting.sample.gather(columns)


def _scores(fit: Fit, eta: Floats, threshold: float) -> tuple[Floats, Floats]:
    """A number for each class, of which the greatest wins; and its slopes in the predictors."""
    readings = list(fit.family.readings(eta, "response").values())
    if len(readings) == 1:
        ((value, slopes, link),) = readings
        bar = np.full(len(value), link.link(np.array([threshold]))[0])
        return np.array([bar, value]), np.array([0 * eta, slopes + 0 * eta])
    logs = [reading.link.log_mean(reading.value) for reading in readings]
    values = np.array([log.value for log in logs])
    if len(values) == 2:
        values[0] += np.log(threshold / (1 - threshold))
    return values, np.array([log.slope * r.slopes for log, r in zip(logs, readings, strict=True)])


def _of(values: Floats, classes: Integers) -> Floats:
    """Each row's entry for its own class."""
    return values[classes, ..., np.arange(len(classes))].T


def _least_lead(
    placed: Placed, first: Integers, second: Integers, threshold: float, level: float
) -> Floats:
    fit = placed.fit

    def lead(rows: slice, eta: Floats, _: object = None) -> Floats:
        scores, repeats = _scores(fit, eta, threshold)[0], eta.shape[1] // len(first[rows])
        winner, rival = (_of(scores, np.tile(each[rows], repeats)) for each in (first, second))
        return winner - rival

    if isinstance(fit.uncertainty, Draws):
        sweeps = placed.sweeps(fit.uncertainty.values)
        drawn = (sweep.values(partial(lead, sweep.rows)) for sweep in sweeps)
        return np.concatenate([summarise_draws(values, level).conf_low for values in drawn])

    eta = placed.eta()
    slopes = _scores(fit, eta, threshold)[1]
    pulls = _of(slopes, first) - _of(slopes, second)

    def least(rows: slice) -> Floats:
        quantity = Quantity(
            lambda _: lead(rows, eta[:, rows]), lambda _: placed.batch.jacobian(pulls, rows)
        )
        return fit.uncertainty.summarise(quantity, level).conf_low

    return np.concatenate([least(rows) for rows in placed.batch.pieces()]).clip(max=_DECIDED)
