"""Arrange fits, groups and classes into the series and panels of an effect plot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.errors import OptionError, check_choice, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.variables import VariableUsage, term_variables
from linkfit.present.labels import Labels
from linkfit.present.mixed import GroupingLabels, describe_treatment
from linkfit.present.plot import figure, style
from linkfit.present.plot.effects_data import (
    EffectCurves,
    GroupLines,
    HeldFit,
    ObservedPoints,
    VariableGrid,
)
from linkfit.present.plot.effects_panel import EffectPanel, EffectSeries, PointGroup, PointStyle
from linkfit.present.plot.figure import MOST_PANELS, Legend

_GRID_POINTS, _MOST_RUGS = 200, 7
_FITS, _OUTCOMES, _GROUPS = range(3)
"""The three dimensions of an effect plot, each of which is shown by colour or by panel."""


@dataclass(frozen=True)
class EffectOptions:
    """The options of an effect plot. The fields are those of `linkfit.plot.effect`."""

    scale: str = "response"
    interval: str | None = "confidence"
    level: float = 0.95
    weights: object = None
    points: bool | str = True
    rug: bool = False
    panels: bool = False
    residuals: bool = False
    tangent: object = None

    lined: str | None = None
    """The grouping of a mixed model whose levels each have a thin line."""

    def __post_init__(self) -> None:
        check_choice("interval", self.interval, ["confidence", "prediction", None])
        check_choice("kind of points", self.points, [True, False, "data", "partial"])
        if self.points == "data" and (self.scale != "response" or self.residuals):
            raise OptionError(
                "points='data' draws the observed responses, so it needs scale='response' and "
                "residuals=False. Leave points= out to draw partial residuals."
            )
        if self.residuals and not self.points:
            raise OptionError(
                "residuals=True draws a line from each point, so it cannot be used with "
                "points=False."
            )


@dataclass(frozen=True)
class EffectLayout:
    """The effect of one variable in one or more fits, arranged into series and panels."""

    held_fits: Mapping[str, HeldFit]
    x: VariableGrid
    by: VariableGrid | None
    options: EffectOptions
    labels: Labels

    @staticmethod
    def of(
        held_fits: Mapping[str, HeldFit],
        variable: object,
        by: object,
        options: EffectOptions,
        labels: Labels,
    ) -> "EffectLayout":
        """Choose the values to plot. Each variable takes them from the first fit that has it."""
        usage, held_fit, wanted = _find_variable(list(held_fits.values()), variable, "variable")
        count = _GRID_POINTS // (3 if options.interval == "prediction" else 1)  # which are slow
        x, groups = VariableGrid.across(usage, held_fit.population, count, wanted), None
        if x.number is not None and wanted is not None:
            if np.ptp(x.places) == 0:
                raise OptionError(f"Give the lowest and the highest value of {x.name!r} to draw.")
            x = x.at(np.linspace(x.places.min(), x.places.max(), count))
        elif x.number is not None and options.tangent is None:
            x = x.without_far_values(held_fit.population)
        if by is not None:
            usage, held_fit, wanted = _find_variable(list(held_fits.values()), by, "by")
            if usage.name == x.name:
                raise OptionError(
                    f"{x.name!r} is already on the x axis, so by= must name another variable."
                )
            groups = VariableGrid.grouping(usage, held_fit.population, wanted)
            remedy = f"Choose some, as in by={{{usage.name!r}: [...]}}."
            limits.check(len(groups.values), MOST_PANELS, f"{usage.name!r} has {{}} values", remedy)
        return EffectLayout(held_fits, x, groups, options, labels)

    @property
    def fit(self) -> Fit:
        """The first fit, whose data are drawn."""
        return self._slices[0].held_fit.fit

    @cached_property
    def panels(self) -> list[EffectPanel]:
        """The panels. Colour shows the fits, else the classes, else the groups; panels the rest."""
        x, dimension, point_style = self.x, self._colour_dimension, self._point_style()
        levels = () if x.number else figure.format_values(self.labels, x.name, x.values, exact=True)
        cells = product(
            *(range(1 if k == dimension else len(names)) for k, names in enumerate(self._names))
        )
        panels = []
        for cell in cells:
            series = [self._series(cell, index) for index in range(len(self._colours))]
            point_groups = self._point_groups(
                series if dimension == _GROUPS else None, cell[_GROUPS]
            )
            panels.append(
                EffectPanel(x, series, point_groups, point_style, self._title(cell), levels)
            )
        return panels

    @property
    def legend(self) -> Legend:
        """The legend."""
        titles = "", self.labels.response, self.labels.variable(self.by.name) if self.by else ""
        role, lines = self._colour_dimension, self.x.number is not None
        return Legend.of(self._names[role], self._colours, titles[role], lines=lines)

    def sentences(self, panels: Sequence[EffectPanel]) -> list[str]:
        """The caption's sentences on the intervals and points in these panels."""
        fits, options = [held_fit.fit for held_fit in self.held_fits.values()], self.options
        caption, point_style = [], self.panels[0].point_style
        banded = [p for p in panels if any(np.isfinite(s.curve[1]).any() for s in p.series)]
        if shapes := {"Lines" if panel.x.number is None else "Shaded" for panel in banded}:
            shaded = shapes.pop() if len(shapes) == 1 else "Bands and lines"
            has_prediction = options.interval == "prediction"
            kinds = (
                figure.describe_intervals(fits, options.level)
                + ", with prediction intervals in a paler shade" * has_prediction
            )
            caption.append(f"{shaded}: {kinds}.")
        if any(np.isnan(s.curve[1]).any() for panel in panels for s in panel.series):
            caption += filter(None, {fit.random_attributes.get("note") for fit in fits})
        for name, x in {panel.x.name: panel.x for panel in panels if panel.x.far}.items():
            ends = figure.format_values(self.labels, name, x.at(np.array(x.far)).values)
            label = self.labels.variable(name)
            caption.append(f"A few values of {label} are off the axis, as far as {listing(ends)}.")
        caption += self._describe_random()
        if (points := self._points) is not None:
            held_fit = self._slices[0].held_fit
            variables = len(held_fit.names) - len(held_fit.exposure_columns)
            adjusted = self.options.scale != "response" or variables > 1
            if point_style.dots:
                observed = "the observed rates" if held_fit.exposure else "the data"
                kind = "partial residuals" if self.partial and adjusted else observed
                kind += (
                    ", jittered" * point_style.jittered
                    + ", with area in proportion to the number of trials"
                    * bool(np.ptp(points.trials))
                )
                kind += "; triangles are censored" * bool(points.censored.any())
                caption.append(f"Points: {kind}.")
            caption.append("Ticks: the observations in each class." * bool(point_style.classes))
            caption.append(figure.sampling_note(held_fit.sample.size, held_fit.sample.total))
            caption.append(figure.points_source_note(self.fit))
        elif self._lacks_points:
            caption.append(figure.no_points_note(self.fit))
        return [*caption, figure.separation_note(fits)]

    def _describe_random(self) -> Iterator[str]:
        """Say how any random effects are treated, and which groups have lines."""
        lines = next(filter(None, self._group_lines), None)
        subject = "Predictions" if len(self._slices) == 1 else "A mixed model's predictions"
        subject = "The main estimates" if lines else subject
        varied = [self.x.name, *([self.by.name] if self.by else [])]
        treatments = (
            describe_treatment(replace(self.labels, fit=h.fit), h.random, [*h.names, *varied])
            for h in self.held_fits.values()
            if h.random
        )
        if described := " or ".join(dict.fromkeys(treatments)):
            yield f"{subject} are {described}."
        if lines:
            name, size = GroupingLabels(self.labels, lines.grouping).name, lines.grouping.size
            some = f"{lines.levels:,} of the {size:,}" if lines.levels < size else f"the {size:,}"
            yield f"Thin lines: {some} levels of {name}, each with its estimated effects."

    @cached_property
    def _group_lines(self) -> list[GroupLines | None]:
        name = self.options.lined
        return [each.group_lines(name) if name else None for each in self._slices]

    @cached_property
    def _slices(self) -> list[EffectCurves]:
        """The predictions of each fit, which must all be of the same classes."""
        slices = [
            EffectCurves(each, self.x, self.by, self.options.scale)
            for each in self.held_fits.values()
        ]
        binary = [each.held_fit.fit for each in slices if each.held_fit.fit.family.kind.has_trials]
        events = {fit.family.classes(fit.design.response) for fit in binary}
        if len(events) == 1 and self.options.scale == "response":
            # Beside a binomial fit, one of the same two classes shows only the second.
            slices = [
                replace(each, shown=slice(1, 2)) if tuple(each.outcomes) in events else each
                for each in slices
            ]
        several = [each.outcomes if len(each.outcomes) > 1 else [] for each in slices]
        if any(each != several[0] for each in several):
            raise OptionError("These models predict different classes, so plot each by itself.")
        return slices

    @cached_property
    def _names(self) -> tuple[list[str], list[str], list[str]]:
        """The names of the fits, of the outcomes and of the groups."""
        response, by = self.fit.design.response.label, self.by
        outcomes = [self.labels.level(response, name) for name in self._slices[0].outcomes]
        groups = (
            figure.format_values(self.labels, by.name, by.values, exact=by.number is None)
            if by
            else [""]
        )
        return list(self.held_fits), outcomes, groups

    @property
    def _colour_dimension(self) -> int:
        """The dimension that is shown by colour: the first that has several values."""
        dimensions = (_FITS, _OUTCOMES) if self.options.panels else (_FITS, _OUTCOMES, _GROUPS)
        return next(
            (dimension for dimension in dimensions if len(self._names[dimension]) > 1), _FITS
        )

    @cached_property
    def _colours(self) -> list[Any]:
        ordered = False, self.fit.family.ordered, bool(self.by and self.by.number)
        return style.colours(
            len(self._names[self._colour_dimension]), ordered=ordered[self._colour_dimension]
        )

    @property
    def _has_class_rugs(self) -> bool:
        curves = self._colour_dimension == _OUTCOMES and self.x.number is not None
        return curves and self.options.scale == "response" and len(self._colours) <= _MOST_RUGS

    @property
    def partial(self) -> bool:
        """Whether the points are partial residuals.

        They are by default on the link scale, and with an offset, which makes the raw responses of
        different rows incomparable.
        """
        options, offset = self.options, any(p.has_offset for p in self.fit.design.parts.values())
        offset &= not self.fit.family.kind.has_trials
        usual = (
            options.points is True and self._has_residuals and (options.scale == "link" or offset)
        )
        return usual or options.residuals or options.points == "partial"

    @property
    def _has_residuals(self) -> bool:
        return not self.fit.family.kind.is_categorical and self.options.scale in (
            "response",
            "link",
        )

    @property
    def _lacks_points(self) -> bool:
        """Whether the default points are omitted because the rows are not in memory.

        Points that are explicitly requested raise an error instead.
        """
        usual = self.options.points is True and not (self.options.rug or self.options.residuals)
        return usual and not self.fit.model.data.in_memory

    @cached_property
    def _points(self) -> ObservedPoints | None:
        options, places = self.options, self.x.places
        wanted = options.points and (self._has_residuals or self._has_class_rugs)
        if self._lacks_points or not (wanted or options.rug or self.partial):
            return None
        points = self._slices[0].points(partial=self.partial)
        if not self.x.far:
            points = points.where((points.x >= places[0]) & (points.x <= places[-1]))
        return points if len(points.x) else None

    def _point_style(self) -> PointStyle:
        options, points = self.options, self._points
        if points is None or not options.points:
            return PointStyle(rug=options.rug)
        if not self._has_residuals:
            return PointStyle(
                rug=options.rug, classes=self._colours if self._has_class_rugs else ()
            )
        binary = not self.partial and not (points.y * (1 - points.y)).any()
        return PointStyle(True, binary, options.residuals, options.rug)

    @cached_property
    def _predictions(self) -> list[tuple[Any, Any, Any]]:
        """Each fit's curves, and any prediction intervals and tangents."""
        options, results = self.options, []
        for each in self._slices:
            curves, predicted = each.curves("confidence", options.level), None
            if options.interval is None:
                curves = np.concatenate([curves[:1], np.full_like(curves[1:], np.nan)])
            if options.interval == "prediction":
                predicted = each.curves("prediction", options.level, options.weights)
            tangents = None if options.tangent is None else each.tangents(options.tangent)
            results.append((curves, predicted, tangents))
        return results

    def _series(self, cell: Sequence[int], index: int) -> EffectSeries:
        """The series with this colour ``index``, in the panel that ``cell`` locates."""
        dimension = self._colour_dimension
        model, outcome, group = (
            index if k == dimension else position for k, position in enumerate(cell)
        )
        parts: list[Any] = [
            each if each is None else each[:, outcome, group] for each in self._predictions[model]
        ]
        if lines := self._group_lines[model]:
            parts.append(lines.heights[outcome, lines.group == group])
        return EffectSeries(self._names[dimension][index], self._colours[index], index, *parts)

    def _point_groups(self, groups: Sequence[EffectSeries] | None, group: int) -> list[PointGroup]:
        """A panel's observations: those of one ``group``, or else split among ``groups``."""
        if (points := self._points) is None:
            return []
        if groups is None:
            return [PointGroup(points.where(points.group == group))]
        return [PointGroup(points.where(points.group == each.position), each) for each in groups]

    def _title(self, cell: Sequence[int]) -> str:
        (_, outcomes, groups), role = self._names, self._colour_dimension
        words = [outcomes[cell[_OUTCOMES]]] if len(outcomes) > 1 and role != _OUTCOMES else []
        if self.by and role != _GROUPS:
            words.append(self.labels.setting(self.by.name, groups[cell[_GROUPS]]))
        return ", ".join(words)


def _find_variable(
    held_fits: Sequence[HeldFit], variable: object, option: str
) -> tuple[VariableUsage, HeldFit, object]:
    """Parse an option that names one variable: its usage, the first fit with it, and any values."""
    pairs = list(variable.items()) if isinstance(variable, Mapping) else [(variable, None)]
    if len(pairs) != 1 or not isinstance(pairs[0][0], str):
        raise OptionError(
            f"{option} takes one column's name, or a dict from that name to the values to plot."
        )
    ((name, wanted),) = pairs
    held_fit = next((each for each in held_fits if name in each.design.variables), held_fits[0])
    return VariableUsage.of(held_fit.design, name), held_fit, wanted


def choose_variable(labels: Labels, variable: object) -> object:
    """The variable that was named, or else the model's only one."""
    if variable is not None:
        return variable
    if len(names := term_variables(labels.fit.design)) != 1:
        raise OptionError(
            "Name the variable to plot. The model's variables are "
            f"{listing(map(repr, names)) or 'none'}."
        )
    return names[0]
