"""The numbers behind effect plots and decision boundaries."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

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
from linkfit.fitting.uncertainty import Quantity
from linkfit.formula.expressions import Expression, Transform, evaluate_column
from linkfit.formula.values import as_numbers, code_map, column_of, scalars_of
from linkfit.inference.absorbed.views import dummy_view, typical_levels
from linkfit.inference.diagnostics.influence import is_censored
from linkfit.inference.effects.boundary import decision_boundary
from linkfit.inference.effects.marginal import marginal_effects
from linkfit.inference.effects.population import Population, WeightedChunk
from linkfit.inference.effects.variables import (
    VariableUsage,
    fill_typical,
    parse_variables,
    resolve_values,
    sort_cells,
    to_pandas_columns,
)
from linkfit.inference.prediction.predict import predict_on_grid, predictions
from linkfit.inference.prediction.response import ResponseFunction
from linkfit.inference.prediction.view import apply_random, view_with_variables
from linkfit.present.exposure import Exposure
from linkfit.present.mixed import grouping_columns, names_groups, population_random

_FEW_STEPS, _FEW_GROUPS, _MOST_LABELS = 12, 5, 1_000

_MOST_LINES = 100

MOST_POINTS = 2_000
"""The most observations that a plot draws. More would only hide one another."""

_LARGEST_SCORE = 1e4  # caps the scores of classes, which are infinite under separation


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
class PlotSample:
    """A random sample of observations to draw. A row with a frequency may be drawn repeatedly."""

    tables: Source[TableChunk]
    size: int

    total: int
    """The number of observations that the sample was drawn from."""

    @staticmethod
    def of(population: Population, most: int = MOST_POINTS) -> "PlotSample":
        """Sample at most ``most`` observations, from rows whose weights are their frequencies."""
        pieces = (population.tables or [population])[0].pieces
        instead = "Leave out the option that asks for them, such as points=."
        pieces.require_memory("Drawing observations", instead)
        starts = np.cumsum([0, *pieces.each(lambda piece: round(piece.weights.sum()))])
        ranks = _sample_indices(int(starts[-1]), most)
        shares = np.split(ranks, ranks.searchsorted(starts[1:-1]))
        makers = [
            partial(_take_observations, make, chunk_ranks - start)
            for make, chunk_ranks, start in zip(pieces.makers, shares, starts, strict=False)
            if len(chunk_ranks)
        ]
        tables = list(Source(makers).each(lambda table: table))
        return PlotSample(Source.of(tables), len(ranks), int(starts[-1]))

    def gather(self, compute: Callable[[TableChunk], Any]) -> Any:
        """Apply ``compute`` to each chunk, and join the results along their last axis."""
        return np.concatenate(list(self.tables.each(compute)), axis=-1)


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
        levels = levels[_sample_indices(len(levels), _MOST_LINES)]
        rows = np.flatnonzero((group >= 0) & np.isin(codes, levels))
        rows = rows[np.unique(codes[rows] * self.groups + group[rows], return_index=True)[1]]
        line, place = np.indices((len(rows), size)).reshape(2, -1)
        columns = grouping_columns(fit, grouping)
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
            grouped = fit.family.kind.has_trials and fit.statistics.design_df is None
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


def sample_rows(copies: Floats, most: int) -> Integers:
    """The row index of each observation, or of a random ``most``, given the rows' frequencies.

    >>> sample_rows(np.array([2, 0, 1]), 10)
    array([0, 0, 2])
    """
    return _rows_of_observations(copies, _sample_indices(round(copies.sum()), most))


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


def _sample_indices(total: int, most: int) -> Integers:
    """The sorted indices of at most ``most`` of ``total`` observations, the same on every run."""
    if total <= most:
        return np.arange(total)
    return np.sort(np.random.default_rng(0).choice(total, most, replace=False))


def _rows_of_observations(copies: Floats, ranks: Integers) -> Integers:
    """The row that each observation is in, given the rows' frequencies."""
    return copies.cumsum().searchsorted(ranks + 0.5)


def _take_observations(make: Callable[[], WeightedChunk], ranks: Integers) -> TableChunk:
    table, copies = make()
    return table.take(_rows_of_observations(copies, ranks))


def _response_reading(fit: Fit, eta: Floats) -> Reading:
    """The mean response, as a value and the link that transforms it."""
    (reading,) = fit.family.readings(eta, "response").values()
    return reading._replace(value=restore_infinities(reading.value))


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
