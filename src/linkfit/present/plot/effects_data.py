"""The numbers behind effect plots and decision boundaries."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Column, Numbers
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.errors import NotApplicableError, OptionError
from linkfit.families.base import Reading, unbounded
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Quantity
from linkfit.formula.expressions import Expression, evaluate_column
from linkfit.formula.values import as_numbers, code_map, column_of, scalars_of
from linkfit.inference.diagnostics.influence import censored
from linkfit.inference.effects.boundary import decision_boundary
from linkfit.inference.effects.marginal import marginal_effects
from linkfit.inference.effects.population import Piece, Population
from linkfit.inference.effects.variables import (
    Usage,
    chosen,
    filled,
    ordered_cells,
    shown_columns,
    values_of,
)
from linkfit.inference.prediction.predict import on_grid, predictions
from linkfit.inference.prediction.response import Curves

_FEW_STEPS, _FEW_GROUPS, _MOST_LABELS = 12, 5, 1_000


@dataclass(frozen=True)
class Axis:
    """Some values of a variable."""

    name: str
    values: Column

    number: Expression | None
    """How to read the variable as a number; None if its values are levels."""

    @staticmethod
    def across(usage: Usage, population: Population, points: int, wanted: object = None) -> "Axis":
        """All its levels, or so many points over its range, or the values wanted."""
        levels = _levels(usage, population)
        if wanted is not None:
            values = values_of(usage, population, wanted)
            return Axis(usage.name, values, None if levels else usage.as_number())
        if levels:
            return Axis(usage.name, levels, None)
        number = usage.as_number()
        found = population.summary(number)
        spaced = np.linspace(found.low, found.high, points)
        return Axis(usage.name, column_of(spaced.tolist(), number.kind), number)

    @staticmethod
    def grouping(usage: Usage, population: Population, wanted: object) -> "Axis":
        """The values wanted; by default all, or of many numbers a low, a middle and a high one."""
        axis = Axis.across(usage, population, 2, wanted)
        if axis.number is None or wanted is not None:
            return axis
        few = population.summary(axis.number).values
        if few and len(few) <= _FEW_GROUPS:
            return axis.at(np.array(few))
        return axis.at(np.unique(population.quantiles(axis.number, np.array([0.1, 0.5, 0.9]))))

    def at(self, places: Floats) -> "Axis":
        """The same numeric variable, at other values."""
        return Axis(self.name, column_of(places.tolist(), self.values.kind), self.number)

    @property
    def places(self) -> Floats:
        """Where each value lies on the axis. Levels are numbered from 0."""
        return (
            np.arange(len(self.values), dtype=float)
            if self.number is None
            else as_numbers(self.values)
        )

    @property
    def levels(self) -> tuple[str, ...]:
        """Each value as text."""
        return tuple(map(str, scalars_of(self.values.factor)))

    def locate(self, table: Table) -> Floats:
        """Where each row lies on the axis; NaN if it has another level."""
        if self.number is not None:
            return as_numbers(evaluate_column(self.number, table))
        factor = table[self.name].factor
        codes = code_map(factor.levels, self.levels).take(factor.codes)
        return np.where(codes < 0, np.nan, codes)

    def nearest(self, table: Table) -> Integers:
        """The value that each row has or is nearest to; -1 if it has another level."""
        places = self.locate(table)
        return np.where(np.isnan(places), -1, np.abs(places[:, None] - self.places).argmin(axis=1))


def _levels(usage: Usage, population: Population) -> Column | None:
    """None for a number with many values, even if the model moves with it only in steps."""
    if (levels := usage.levels(population)) is None:
        return None
    if usage.design.variables[usage.name].levels:
        return levels.values
    raw = usage.raw
    if raw.kind not in FACTOR_KINDS and (few := population.summary(raw).values):
        return column_of(few, raw.kind)
    cells = population.cells([raw], _MOST_LABELS if raw.kind in FACTOR_KINDS else _FEW_STEPS)
    if cells is None:
        return None
    order = ordered_cells(usage.design, [raw], cells)
    return column_of([scalars_of(cells[c][raw.label])[0] for c in order if c != (None,)], raw.kind)


MOST_POINTS = 2_000
"""More points than this only hide one another."""


@dataclass(frozen=True)
class Sample:
    """Some observations. A row is repeated as often as its frequency has it chosen."""

    tables: Source[Table]
    size: int

    total: int
    """How many there were to choose from."""

    @staticmethod
    def of(population: Population, most: int = MOST_POINTS) -> "Sample":
        """From rows whose weights count their copies."""
        pieces = population.pieces
        instead = "Leave out the option that asks for them, such as points=."
        pieces.require_memory("Drawing observations", instead)
        starts = np.cumsum([0, *pieces.each(lambda piece: round(piece.weights.sum()))])
        ranks = _ranks(int(starts[-1]), most)
        shares = np.split(ranks, ranks.searchsorted(starts[1:-1]))
        makers = [
            partial(_taken, make, own - start)
            for make, own, start in zip(pieces.makers, shares, starts, strict=False)
            if len(own)
        ]
        tables = list(Source(makers).each(lambda table: table))
        return Sample(Source.of(tables), len(ranks), int(starts[-1]))

    def gather(self, compute: Callable[[Table], Any]) -> Any:
        """Arrays with a last axis of observations, joined."""
        return np.concatenate(list(self.tables.each(compute)), axis=-1)


def repeated(copies: Floats, most: int) -> Integers:
    """The row of each observation, or of a random ``most`` of them.

    >>> repeated(np.array([2, 0, 1]), 10)
    array([0, 0, 2])
    """
    return _rows(copies, _ranks(round(copies.sum()), most))


def _ranks(total: int, most: int) -> Integers:
    if total <= most:
        return np.arange(total)
    return np.sort(np.random.default_rng(0).choice(total, most, replace=False))


def _rows(copies: Floats, ranks: Integers) -> Integers:
    return copies.cumsum().searchsorted(ranks + 0.5)


def _taken(make: Callable[[], Piece], ranks: Integers) -> Table:
    table, copies = make()
    return table.take(_rows(copies, ranks))


@dataclass(frozen=True)
class Setting:
    """A fit, with the value at which each variable is held unless a plot moves it."""

    fit: Fit
    population: Population
    held: Table

    @staticmethod
    def of(fit: Fit, at: Mapping[str, object] | None = None) -> "Setting":
        """The values in ``at``, and for other variables the mean or the commonest level."""
        if not isinstance(at, Mapping | None):
            raise OptionError("at takes a dict from variables to values, such as {'age': 30}.")
        population, columns = Population.of(fit), {}
        for name, value in chosen(fit.design, at or {}).items():
            columns[name] = values_of(Usage.of(fit.design, name), population, value)
            if len(columns[name]) != 1:
                raise OptionError(
                    f"at holds {name!r} at one value. For a curve at each of several, use "
                    f"by={{{name!r}: {value!r}}}."
                )
        return Setting(fit, population, filled(fit, population, columns))

    def table(self, columns: Mapping[str, Column]) -> Table:
        """Rows with these columns, and the other variables held."""
        rows = len(next(iter(columns.values())))
        return self.held.take(np.zeros(rows, dtype=np.intp)).with_columns(columns)

    def spread(self, name: str) -> float:
        """A rough size of a variable's values, beside which rounding is to be judged."""
        if not isinstance(self.held[name], Numbers):
            return 0.0
        usage = Usage.of(self.fit.design, name)
        found = self.population.summary(usage.number or usage.raw)
        return max(-found.low, found.high)

    @cached_property
    def sample(self) -> Sample:
        """The observations to draw."""
        return Sample.of(Population.of(self.fit, weighted=False))


class Points(NamedTuple):
    """Observations beside a curve."""

    x: Floats
    group: Integers
    y: Floats

    curve: Floats
    """For partial residuals, the height of the curve from which each is measured."""

    censored: Booleans

    trials: Floats
    """How many trials each proportion is of; 1 for other responses."""

    def where(self, rows: Booleans) -> "Points":
        """Some of the points."""
        return Points(*(each[rows] for each in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Slice:
    """One scale of a fit, along one variable, at each of some values of another."""

    setting: Setting
    x: Axis
    by: Axis | None
    scale: str

    shown: slice = field(default_factory=lambda: slice(None))
    """Which of the outcomes to keep."""

    @property
    def outcomes(self) -> list[str]:
        """What there is a curve of: several, for classes."""
        return list(Curves(self.setting.fit.family, self.scale).links)[self.shown]

    @property
    def groups(self) -> int:
        """The number of values of the second variable."""
        return len(self.by.values) if self.by else 1

    def curves(self, interval: str, level: float, weights: object = None) -> Floats:
        """The estimate and the interval's two ends, each by outcomes, groups and places."""
        grid = self._grid(self.x.values)
        found = on_grid(self.setting.fit, grid, self.scale, interval, level, weights)
        ends = found[["estimate", "conf_low", "conf_high"]].to_numpy().T
        return ends.reshape(3, -1, self.groups, len(self.x.values))[:, self.shown]

    def tangents(self, place: object) -> Floats:
        """The place, and there the height and the slope, each by outcomes and groups."""
        fit, name = self.setting.fit, self.x.name
        usage = Usage.of(fit.design, name)
        if self.x.number is None or not usage.moving:
            raise NotApplicableError(f"The model has no slope in {name!r}, and so no tangent.")
        point = Axis(name, values_of(usage, self.setting.population, place), self.x.number)
        if len(point.values) != 1:
            raise OptionError(f"tangent takes one value of {name!r}, not {place!r}.")
        grid = self._grid(point.values)
        heights = predictions(fit, grid, self.scale)["estimate"].to_numpy()
        rows = (Source.of([grid.first().take([group])]) for group in range(self.groups))
        slopes = [marginal_effects(fit, name, row, scale=self.scale)["estimate"] for row in rows]
        found = point.places[0], heights.reshape(-1, self.groups), np.column_stack(slopes)
        return np.array(np.broadcast_arrays(*found))[:, self.shown]

    def points(self, *, partial: bool) -> Points:
        """The responses as they are, or as partial residuals.

        A partial residual is the curve plus the row's working residual. On the scale of the
        response it is carried through the link's slope at the curve, so that for the identity link
        it is the curve plus the error, and for the log link the curve times the error's ratio.
        """
        fit, sample = self.setting.fit, self.setting.sample
        if partial and (fit.family.kind.is_categorical or self.scale not in ("response", "link")):
            what = "classes have" if fit.family.kind.is_categorical else f"{self.scale!r} has"
            raise NotApplicableError(f"There is nothing to measure from: {what} no residuals.")

        def columns(table: Table) -> Floats:
            placed = fit.place(table, with_outcome=True)
            outcome, ones = placed.batch.outcome, np.ones(table.rows)
            group = self.by.nearest(table) if self.by else np.zeros(table.rows, dtype=np.intp)
            y, curve = self._partial(table, placed, group) if partial else (outcome.y, outcome.y)
            grouped = fit.family.kind.has_trials and fit.statistics.design_df is None
            trials = outcome.precision * ones if grouped else ones
            return np.array([self.x.locate(table), group, y, curve, censored(placed), trials])

        x, group, y, curve, is_censored, trials = sample.gather(columns)
        points = Points(x, group.astype(np.intp), y, curve, is_censored == 1, trials)
        return points.where(np.isfinite(x + y) & (group >= 0))

    def _grid(self, values: Column) -> Source[Table]:
        group, place = np.indices((self.groups, len(values))).reshape(2, -1)
        return Source.of([self._table(values.take(place), group)])

    def _table(self, x: Column, group: Integers) -> Table:
        others = {self.by.name: self.by.values.take(group)} if self.by else {}
        return self.setting.table({self.x.name: x, **others})

    def _partial(self, table: Table, placed: Placed, group: Integers) -> tuple[Floats, Floats]:
        fit, x = self.setting.fit, table[self.x.name]
        on_curve = fit.place(self._table(x, group))
        own, held = (_response(fit, each.eta()) for each in (placed, on_curve))
        working = (placed.batch.outcome.y - own.link.inverse(own.value)) / own.link.slope(own.value)
        if self.scale == "link":
            height, stretch = unbounded(on_curve.eta()[0]), 1 / held.slopes[0]
        else:
            height, stretch = held.link.inverse(held.value), held.link.slope(held.value)
        curve, factor = np.full((2, table.rows), np.nan)
        curve[on_curve.batch.rows.places], factor[on_curve.batch.rows.places] = height, stretch
        return curve + factor * working, curve


def _response(fit: Fit, eta: Floats) -> Reading:
    (reading,) = fit.family.readings(eta, "response").values()
    return reading._replace(value=unbounded(reading.value))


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

    if draws := fit.sample:
        sweeps = placed.sweeps(draws.values)
        drawn = (sweep.values(partial(lead, sweep.rows)) for sweep in sweeps)
        return np.concatenate([draws.summarise_values(values, level).conf_low for values in drawn])

    eta = placed.eta()
    slopes = _scores(fit, eta, threshold)[1]
    pulls = _of(slopes, first) - _of(slopes, second)

    def least(rows: slice) -> Floats:
        quantity = Quantity(
            lambda _: lead(rows, eta[:, rows]), lambda _: placed.batch.jacobian(pulls, rows)
        )
        return fit.uncertainty.summarise(quantity, level).conf_low

    return np.concatenate([least(rows) for rows in placed.batch.pieces()]).clip(max=_DECIDED)
