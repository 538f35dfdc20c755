"""A fit's predictions as one variable moves and the rest are held, and the data beside them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import Column, Numbers
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.errors import NotApplicableError, OptionError
from linkfit.families.base import Reading, unbounded
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.deletion import censored
from linkfit.inference.effects.curves import Curves
from linkfit.inference.effects.grids import filled, values_of
from linkfit.inference.effects.marginal import marginal_effects
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.variables import Usage, chosen
from linkfit.inference.rowwise.predictions import on_grid, predictions
from linkfit.inference.views.axis import Axis
from linkfit.inference.views.thinning import Sample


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
        if partial and (fit.family.support == "classes" or self.scale not in ("response", "link")):
            what = "classes have" if fit.family.support == "classes" else f"{self.scale!r} has"
            raise NotApplicableError(f"There is nothing to measure from: {what} no residuals.")

        def columns(table: Table) -> Floats:
            placed = fit.place(table, with_outcome=True)
            outcome, ones = placed.batch.outcome, np.ones(table.rows)
            group = self.by.nearest(table) if self.by else np.zeros(table.rows, dtype=np.intp)
            y, curve = self._partial(table, placed, group) if partial else (outcome.y, outcome.y)
            grouped = fit.family.support == "trials" and fit.statistics.design_df is None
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
