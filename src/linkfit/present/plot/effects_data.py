"""The numbers behind effect plots: the values at which to predict, the curves and the points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Column, Numbers
from linkfit.data.convert import to_column
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.groups import Grouping
from linkfit.errors import NotApplicableError, OptionError
from linkfit.families.base import Reading, restore_infinities
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.formula.expressions import Expression, Transform, evaluate_column
from linkfit.formula.values import as_numbers, code_map, column_of, scalars_of
from linkfit.inference.absorbed.views import dummy_view, typical_levels
from linkfit.inference.diagnostics.influence import is_censored
from linkfit.inference.effects.marginal import marginal_effects
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.variables import (
    VariableUsage,
    fill_typical,
    parse_variables,
    resolve_values,
    sort_cells,
)
from linkfit.inference.prediction.predict import predict_on_grid, predictions
from linkfit.inference.prediction.response import ResponseFunction
from linkfit.inference.prediction.view import apply_random, names_groups, view_with_variables
from linkfit.present.exposure import Exposure
from linkfit.present.mixed import population_random
from linkfit.present.plot.sampling import PlotSample, sample_indices

_FEW_STEPS, _FEW_GROUPS, _MOST_LABELS = 12, 5, 1_000

_MOST_LINES = 100


@dataclass(frozen=True)
class VariableGrid:
    """The values of one variable at which predictions are plotted."""

    name: str
    values: Column

    number: Expression | None
    """How to read the variable as a number; None if its values are levels."""

    is_ordered: bool = False
    """Whether its levels have an order, so that a line may join them."""

    far: tuple[float, ...] = ()
    """The ends of the data's range that the grid stops short of."""

    @staticmethod
    def across(
        usage: VariableUsage, population: Population, points: int, wanted: object = None
    ) -> "VariableGrid":
        """Make a grid of the ``wanted`` values; else of all levels, or across the range."""
        levels, ordered = _plotted_levels(usage, population), _is_ordered(usage)
        if wanted is not None:
            values = resolve_values(usage, population, wanted)
            return VariableGrid(usage.name, values, None if levels else usage.as_number(), ordered)
        if levels:
            return VariableGrid(usage.name, levels, None, ordered)
        number = usage.as_number()
        summary = population.summary(number)
        spaced = np.linspace(summary.low, summary.high, points)
        return VariableGrid(usage.name, column_of(spaced.tolist(), number.kind), number)

    @staticmethod
    def grouping(usage: VariableUsage, population: Population, wanted: object) -> "VariableGrid":
        """Make the grid of a ``by`` variable.

        By default it has every value or, for a number with many, its 10th, 50th and 90th
        percentiles.
        """
        axis = VariableGrid.across(usage, population, 2, wanted)
        if axis.number is None or wanted is not None:
            return axis
        few = population.summary(axis.number).values
        if few and len(few) <= _FEW_GROUPS:
            return axis.at(np.array(few))
        return axis.at(np.unique(population.quantiles(axis.number, np.array([0.1, 0.5, 0.9]))))

    def without_far_values(self, population: Population) -> "VariableGrid":
        """Stop a grid over a number's range short of a few values that would double that range."""
        assert self.number is not None
        summary, size = population.summary(self.number), population.observations
        ends = self.places[[0, -1]]
        reach = np.abs(ends - summary.mean).max()
        # Quantiles can take several passes, so a variable with no outlier goes without.
        if summary.values or reach < min(5, size**0.5 / 2) * population.sd(self.number):
            return self
        tail = max(0.01, 1 / (size - 1))
        inner = population.quantiles(self.number, np.array([tail, 1 - tail]))
        is_far = np.abs(ends - inner) > 1.5 * (span := np.ptp(inner))
        if not (span and is_far.any()):
            return self
        low, high = np.where(is_far, inner + span * np.array([-0.25, 0.25]), ends)
        return replace(self.at(np.linspace(low, high, len(self.values))), far=tuple(ends[is_far]))

    def at(self, places: Floats) -> "VariableGrid":
        """The same numeric variable, at other values."""
        return VariableGrid(self.name, column_of(places.tolist(), self.values.kind), self.number)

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

    def locate(self, table: TableChunk) -> Floats:
        """Where each row lies on the axis; NaN if it has another level."""
        if self.number is not None:
            return as_numbers(evaluate_column(self.number, table))
        factor = table[self.name].factor
        codes = code_map(factor.levels, self.levels).take(factor.codes)
        return np.where(codes < 0, np.nan, codes)

    def nearest(self, table: TableChunk) -> Integers:
        """The index of the grid value nearest to each row; -1 if its level is not in the grid."""
        places = self.locate(table)
        return np.where(np.isnan(places), -1, np.abs(places[:, None] - self.places).argmin(axis=1))


@dataclass(frozen=True)
class HeldFit:
    """A fit, with the value at which each variable is held unless the plot varies it."""

    fit: Fit
    population: Population
    held: TableChunk

    exposure: Exposure | None = None
    """If it is held at one unit of its exposure, so that its predictions are rates."""

    random: str | None = None
    """How a mixed model's random effects are treated, as in `linkfit.predictions`."""

    design: Design = field(kw_only=True)
    """The fit's design, with the variables of any random slopes, and any groups that are named."""

    @staticmethod
    def of(
        fit: Fit,
        at: Mapping[str, object] | None = None,
        varied: Sequence[str] = (),
        random: str | None = None,
        scale: str = "response",
    ) -> "HeldFit":
        """Hold variables at the values in ``at``, and others at their mean or commonest level.

        A mixed model's curves are by default conditional for groups that are held or ``varied``.
        Otherwise they are marginal or, if this scale has no average, for a typical group.
        """
        if not isinstance(at, Mapping | None):
            raise OptionError("at takes a dict from variables to values, such as {'age': 30}.")
        named = [*(at or ()), *varied]
        columns, fit = typical_levels(fit), dummy_view(fit, "The band around a prediction")
        whole = view_with_variables(fit, named)
        population = Population.of(whole)
        for name, value in parse_variables(whole.design, at or {}).items():
            columns[name] = resolve_values(VariableUsage.of(whole.design, name), population, value)
            if len(columns[name]) != 1:
                raise OptionError(
                    f"at= can hold {name!r} at only one value. For a curve at each of several, use "
                    f"by={{{name!r}: {value!r}}}."
                )
        if fit.random and random is None:
            random = "conditional" if names_groups(fit, named) else population_random(fit, scale)
        held = fill_typical(view_with_variables(fit), population, columns)
        return HeldFit(fit, population, held, random=random, design=whole.design)

    def view(self, scale: str = "response") -> Fit:
        """The fit that predicts, with any random effects treated as this plot treats them."""
        return apply_random(self.fit, self.random, scale=scale, errors="rows")

    def as_rates(self, exposure: Exposure) -> "HeldFit":
        """The same, held at one unit of its exposure."""
        return replace(self, held=self.held.with_columns(exposure.held), exposure=exposure)

    @property
    def names(self) -> list[str]:
        """The variables that are held."""
        return [name for name in self.design.variables if name in self.held]

    @property
    def exposure_columns(self) -> tuple[str, ...]:
        """The columns that are held only to make rates."""
        return self.exposure.columns if self.exposure else ()

    def table(self, columns: Mapping[str, Column]) -> TableChunk:
        """Rows with these columns, and the other variables held."""
        rows = len(next(iter(columns.values())))
        return self.held.take(np.zeros(rows, dtype=np.intp)).with_columns(columns)

    def spread(self, name: str) -> float:
        """How far a variable reaches on both sides of 0, by which to recognise rounding error."""
        if not isinstance(self.held[name], Numbers):
            return 0.0
        usage = VariableUsage.of(self.design, name)
        summary = self.population.summary(usage.number or usage.raw)
        return max(min(-summary.low, summary.high), 0.0)

    @cached_property
    def sample(self) -> PlotSample:
        """The observations to draw."""
        return PlotSample.of(Population.of(view_with_variables(self.fit), weighted=False))


class ObservedPoints(NamedTuple):
    """The observations that are drawn with a curve."""

    x: Floats
    group: Integers
    y: Floats

    curve: Floats
    """The height of the curve from which each partial residual is measured."""

    censored: Booleans

    trials: Floats
    """The number of trials behind each proportion; 1 for other responses."""

    def where(self, rows: Booleans) -> "ObservedPoints":
        """Select some of the points."""
        return ObservedPoints(*(each[rows] for each in self))  # type: ignore[arg-type]


class GroupLines(NamedTuple):
    """The curves of some levels of a grouping."""

    grouping: Grouping
    levels: int
    """How many of its levels have a curve."""

    group: Integers
    """Each curve's value of ``by``."""

    heights: Floats
    """By outcome, curve and x."""


@dataclass(frozen=True)
class EffectCurves:
    """A fit's predictions on one scale, along ``x``, at each value of ``by``."""

    held_fit: HeldFit
    x: VariableGrid
    by: VariableGrid | None
    scale: str

    shown: slice = field(default_factory=lambda: slice(None))
    """Which of the outcomes to keep."""

    @property
    def outcomes(self) -> list[str]:
        """The name of each outcome that has a curve. A categorical response has several."""
        return list(ResponseFunction(self.held_fit.fit.family, self.scale).links)[self.shown]

    @property
    def groups(self) -> int:
        """The number of values of the second variable."""
        return len(self.by.values) if self.by else 1

    def curves(self, interval: str, level: float, weights: object = None) -> Floats:
        """The estimates and interval ends, as an array of shape (3, outcomes, groups, x)."""
        grid = self._grid(self.x.values)
        table = predict_on_grid(self._view, grid, self.scale, interval, level, weights)
        ends = table[["estimate", "conf_low", "conf_high"]].to_numpy().T
        return ends.reshape(3, -1, self.groups, len(self.x.values))[:, self.shown]

    def group_lines(self, name: str) -> GroupLines | None:
        """A curve for each level of a grouping, at each value of ``by`` at which it has rows."""
        fit, sample, size = self.held_fit.fit, self.held_fit.sample, len(self.x.values)
        if not (grouping := next((g for g in fit.design.groupings if g.name == name), None)):
            return None
        keys = [fit.design.inputs.expressions[key] for key in grouping.keys]
        codes = sample.gather(
            lambda table: grouping.codes([evaluate_column(k, table) for k in keys])
        )
        group = sample.gather(self.by.nearest) if self.by else np.zeros_like(codes)
        levels = np.unique(codes[group >= 0])
        levels = levels[sample_indices(len(levels), _MOST_LINES)]
        rows = np.flatnonzero((group >= 0) & np.isin(codes, levels))
        rows = rows[np.unique(codes[rows] * self.groups + group[rows], return_index=True)[1]]
        line, place = np.indices((len(rows), size)).reshape(2, -1)
        columns = grouping.data_columns(fit.design.inputs)
        own = pd.concat(sample.tables.each(lambda table: table.to_pandas(columns))).iloc[rows[line]]
        grid = self._table(self.x.values.take(place), group[rows[line]]).with_columns(
            {each: to_column(own[each], each) for each in columns if each != self.x.name}
        )
        view = apply_random(fit, "conditional", scale=self.scale, errors="rows")
        table = predict_on_grid(view, Source.of([grid]), self.scale, "confidence", 0.95)
        heights = table["estimate"].to_numpy().reshape(-1, len(rows), size)[self.shown]
        return GroupLines(grouping, len(levels), group[rows], heights)

    def tangents(self, place: object) -> Floats:
        """The x, y and slope of the tangents at ``place``, of shape (3, outcomes, groups)."""
        fit, name = self._view, self.x.name
        usage = VariableUsage.of(self.held_fit.design, name)
        if self.x.number is None or not usage.moving:
            raise NotApplicableError(f"The model has no slope in {name!r}, and so no tangent.")
        point = VariableGrid(
            name, resolve_values(usage, self.held_fit.population, place), self.x.number
        )
        if len(point.values) != 1:
            raise OptionError(f"tangent takes one value of {name!r}, not {place!r}.")
        grid = self._grid(point.values)
        heights = predictions(fit, grid, self.scale)["estimate"].to_numpy()
        rows = (Source.of([grid.first().take([group])]) for group in range(self.groups))
        slopes = [marginal_effects(fit, name, row, scale=self.scale)["estimate"] for row in rows]
        parts = point.places[0], heights.reshape(-1, self.groups), np.column_stack(slopes)
        return np.array(np.broadcast_arrays(*parts))[:, self.shown]

    def points(self, *, partial: bool) -> ObservedPoints:
        """The responses as they are, or as partial residuals.

        A partial residual is the curve plus the row's working residual. On the scale of the
        response it is scaled by the inverse link's slope at the curve. So for the identity link
        it is the curve plus the residual, and for the log link the curve times observed / fitted.
        """
        fit, sample = self.held_fit.fit, self.held_fit.sample
        if partial and (fit.family.kind.is_categorical or self.scale not in ("response", "link")):
            what = (
                "a categorical response"
                if fit.family.kind.is_categorical
                else f"scale={self.scale!r}"
            )
            raise NotApplicableError(
                f"Partial residuals cannot be drawn, because {what} has no residuals. Leave out "
                "points= and residuals=."
            )

        def columns(table: TableChunk) -> Floats:
            rows = self._view.prediction_rows(table, with_outcome=True)
            outcome, ones = rows.batch.outcome, np.ones(table.rows)
            group = self.by.nearest(table) if self.by else np.zeros(table.rows, dtype=np.intp)
            if partial:
                y, curve = self._partial_residuals(table, rows, group)
            else:
                exposure = self.held_fit.exposure
                y = curve = outcome.y / (exposure.amounts(table) if exposure else 1)
            grouped = fit.family.kind.has_trials and not fit.statistics.is_survey
            trials = outcome.precision * ones if grouped else ones
            return np.array([self.x.locate(table), group, y, curve, is_censored(rows), trials])

        x, group, y, curve, censored, trials = sample.gather(columns)
        points = ObservedPoints(x, group.astype(np.intp), y, curve, censored == 1, trials)
        return points.where(np.isfinite(x + y) & (group >= 0))

    @property
    def _view(self) -> Fit:
        return self.held_fit.view(self.scale)

    def _grid(self, values: Column) -> Source[TableChunk]:
        group, place = np.indices((self.groups, len(values))).reshape(2, -1)
        return Source.of([self._table(values.take(place), group)])

    def _table(self, x: Column, group: Integers) -> TableChunk:
        others = {self.by.name: self.by.values.take(group)} if self.by else {}
        return self.held_fit.table({self.x.name: x, **others})

    def _partial_residuals(
        self, table: TableChunk, rows: PredictionRows, group: Integers
    ) -> tuple[Floats, Floats]:
        """Each row's partial residual, and the height of the curve that it is measured from."""
        fit, x = self._view, table[self.x.name]
        on_curve = fit.prediction_rows(self._table(x, group))
        fitted, held = (_response_reading(fit, each.eta()) for each in (rows, on_curve))
        working = (rows.batch.outcome.y - fitted.link.inverse(fitted.value)) / fitted.link.slope(
            fitted.value
        )
        if self.scale == "link":
            height, slope = restore_infinities(on_curve.eta()[0]), 1 / held.slopes[0]
        else:
            height, slope = held.link.inverse(held.value), held.link.slope(held.value)
        curve, factor = np.full((2, table.rows), np.nan)
        curve[on_curve.batch.rows.places], factor[on_curve.batch.rows.places] = height, slope
        return curve + factor * working, curve


def _plotted_levels(usage: VariableUsage, population: Population) -> Column | None:
    """The levels of a categorical axis; None for a number with many values, even if it is cut."""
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
    order = sort_cells(usage.design, [raw], cells)
    return column_of([scalars_of(cells[c][raw.label])[0] for c in order if c != (None,)], raw.kind)


def _is_ordered(usage: VariableUsage) -> bool:
    """Whether a variable is an ordered factor, or a number that the formula cuts into bands."""
    return usage.raw.kind == "ordered" or any(
        each.kind == "ordered" or (isinstance(each, Transform) and each.function == "cut")
        for each in usage.expressions.values()
    )


def _response_reading(fit: Fit, eta: Floats) -> Reading:
    """The mean response, as a value and the link that transforms it."""
    (reading,) = fit.family.readings(eta, "response").values()
    return reading._replace(value=restore_infinities(reading.value))
