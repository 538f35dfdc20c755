"""Arrange fits, groups and classes into the panels of an effect plot, and draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.errors import OptionError, check_choice
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.variables import Usage
from linkfit.present.labels import Labels
from linkfit.present.plot import figure, style
from linkfit.present.plot import style as marks
from linkfit.present.plot.effects_data import Axis, Points, Setting, Slice
from linkfit.present.plot.figure import MOST_PANELS, Key, Sheet

_JITTER = 0.03


@dataclass(frozen=True)
class Series:
    """One curve, or one estimate at each level."""

    name: str
    colour: Any
    place: int
    """Its place in the legend, which gives its dashes or its marker."""

    curve: Floats
    """The estimates, and the lower and upper ends of their intervals."""

    prediction: Floats | None = None
    """The same for a new observation."""

    tangent: Floats | None = None
    """A point of the curve, and the slope there."""


@dataclass(frozen=True)
class Cloud:
    """Observations, and the series that they belong to if they are one series' own."""

    points: Points
    series: Series | None = None


@dataclass(frozen=True)
class Showing:
    """How observations are drawn."""

    dots: bool = False
    jittered: bool = False
    """Whether responses are moved off 0 and 1."""

    drops: bool = False
    rug: bool = False

    classes: Sequence[Any] = ()
    """If responses are classes, the colours of their rugs."""


@dataclass(frozen=True)
class Panel:
    """All that one pair of axes shows."""

    x: Axis
    series: Sequence[Series]
    clouds: Sequence[Cloud]
    showing: Showing
    title: str = ""
    levels: Sequence[str] = ()
    """The names along the axis, unless it is numeric."""

    def draw(self, axes: Axes, room: int) -> None:
        """Draw on axes that are about so many letters wide."""
        for series in self.series:
            (self._ranges if self.x.number is None else self._curve)(axes, series)
        for cloud in self.clouds:
            self._cloud(axes, cloud)
        if not any(np.isfinite(finite(series.curve[0])).any() for series in self.series):
            blank = "Infinite, or not\ndetermined by the data"
            look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": style.SMALL}
            look["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
            axes.text(
                0.5, 0.5, blank, zorder=10, transform=axes.transAxes, color=style.MUTED, **look
            )
        if self.x.number is None:
            style.levels_on(axes, self.levels, room)
        else:
            axes.update_datalim([(end, 0) for end in self.x.places[[0, -1]]], updatey=False)
            axes.margins(x=0.03)
            if self.clouds and not any((cloud.points.x % 1).any() for cloud in self.clouds):
                style.whole_numbers(axes.xaxis)
            style.scale_for(axes.xaxis, self.x.number.kind)

    def _curve(self, axes: Axes, series: Series) -> None:
        x, (estimate, low, high), colour = self.x.places, finite(series.curve), series.colour
        if series.prediction is not None:
            _, bottom, top = finite(series.prediction)
            marks.band(axes, x, bottom, top, colour, alpha=0.1, gid="prediction")
        marks.band(axes, x, low, high, colour, alpha=0.2 if len(self.series) < 3 else 0.14)
        marks.line(axes, x, estimate, colour, series.place, label=style.plain(series.name))
        if series.tangent is not None and np.isfinite(series.tangent).all():
            at, height, slope = series.tangent
            rise = np.nanmax(estimate) - np.nanmin(estimate)
            run = np.array([-1, 1]) * min(
                0.2 * np.ptp(x), 0.4 * rise / abs(slope) if slope else np.inf
            )
            colour = style.RED if len(self.series) == 1 else colour
            marks.line(axes, at + run, height + slope * run, colour, linewidth=1.3, gid="tangent")
            marks.estimates(axes, at, height, colour, gid="touch")
            words = f"slope {figure.short(slope)}"
            marks.note(axes, words, (at, height), (7, -8 if slope > 0 else 8), colour)

    def _ranges(self, axes: Axes, series: Series) -> None:
        x, (estimate, low, high) = self.x.places + self._dodge(series), finite(series.curve)
        colour, name = series.colour, style.plain(series.name)
        if series.prediction is not None:
            _, bottom, top = finite(series.prediction)
            marks.ranges(axes, x, bottom, top, colour, lw=7, alpha=0.18, gid="prediction")
        if len(self.series) > 1:
            marks.line(axes, x, estimate, colour, linewidth=0.8, alpha=0.45, gid="join")
        marks.ranges(axes, x, low, high, colour)
        size = 7.5 if len(x) < 15 else 4
        marks.estimates(axes, x, estimate, colour, series.place, ms=size, label=name)

    @property
    def _step(self) -> float:
        return min(0.7 / len(self.series), 0.26)

    def _dodge(self, series: Series | None) -> float:
        if series is None:
            return 0.0
        place = next(place for place, each in enumerate(self.series) if each is series)
        return self._step * (place - (len(self.series) - 1) / 2)

    def _cloud(self, axes: Axes, cloud: Cloud) -> None:
        points, showing = cloud.points, self.showing
        count, colour = len(points.x), cloud.series.colour if cloud.series else style.MUTED
        x, y = points.x, points.y + showing.jittered * marks.jitter(count, _JITTER)
        if self.x.number is None:
            reach = 0.35 * self._step if cloud.series else 0.2
            x = x + self._dodge(cloud.series) + marks.jitter(count, reach, seed=1)
        elif not showing.drops:
            x = marks.parted(x, seed=1)
        if showing.rug and self.x.number is not None:
            marks.rug(axes, x, colour)
        for code, own in enumerate(showing.classes):
            marks.rug(axes, x[points.y == code], own, height=-0.04 * (code + 1))
        if showing.drops:
            marks.ranges(axes, x, points.curve, y, colour, lw=0.6, alpha=0.55, gid="drops")
        if showing.dots:
            among, seen = sum(len(each.points.x) for each in self.clouds), ~points.censored
            sized = count and np.ptp(points.trials)
            look = {"s": 9 + 70 * points.trials / points.trials.max()} if sized else {}
            marks.dots(axes, x[seen], y[seen], among, colour, **look)
            if not seen.all():
                hollow: dict[str, Any] = {"marker": "^", "facecolors": "none", "linewidths": 0.7}
                marks.dots(axes, x[~seen], y[~seen], among, colour, **hollow)


def finite(values: Floats) -> Floats:
    """NaN in place of what is infinite, or stands for it."""
    return np.where(np.abs(values) < 1e90, values, np.nan)


_POINTS, _MOST_RUGS = 200, 7
_FITS, _OUTCOMES, _GROUPS = range(3)


@dataclass(frozen=True)
class Options:
    """What to show of a slice. The fields are those of `linkfit.plot.effect`."""

    scale: str = "response"
    interval: str | None = "confidence"
    level: float = 0.95
    weights: object = None
    points: bool | str = True
    rug: bool = False
    panels: bool = False
    residuals: bool = False
    tangent: object = None

    def __post_init__(self) -> None:
        check_choice("interval", self.interval, ["confidence", "prediction", None])
        check_choice("kind of points", self.points, [True, False, "data", "partial"])
        if self.points == "data" and (self.scale != "response" or self.residuals):
            raise OptionError(
                "The data are on the scale of the response, and residuals are measured with the "
                "other variables held. Leave points= out, for partial residuals."
            )
        if self.residuals and not self.points:
            raise OptionError("residuals=True draws every row, which points=False forbids.")


@dataclass(frozen=True)
class Layout:
    """The effect of one variable in one or more fits."""

    settings: Mapping[str, Setting]
    x: Axis
    by: Axis | None
    options: Options
    labels: Labels

    @staticmethod
    def of(
        settings: Mapping[str, Setting],
        variable: object,
        by: object,
        options: Options,
        labels: Labels,
    ) -> "Layout":
        """Each variable takes its values from the first fit that has it."""
        usage, setting, wanted = _find(list(settings.values()), variable, "variable")
        count = _POINTS // 3 if options.interval == "prediction" else _POINTS  # those are dear
        x, groups = Axis.across(usage, setting.population, count, wanted), None
        if x.number is not None and wanted is not None:
            if np.ptp(x.places) == 0:
                raise OptionError(f"Give the lowest and the highest value of {x.name!r} to draw.")
            x = x.at(np.linspace(x.places.min(), x.places.max(), count))
        if by is not None:
            usage, setting, wanted = _find(list(settings.values()), by, "by")
            if usage.name == x.name:
                raise OptionError(
                    f"{x.name!r} is along the axis, so by must name another variable."
                )
            groups = Axis.grouping(usage, setting.population, wanted)
            remedy = f"Choose some, as in by={{{usage.name!r}: [...]}}."
            limits.check(len(groups.values), MOST_PANELS, f"{usage.name!r} has {{}} values", remedy)
        return Layout(settings, x, groups, options, labels)

    @property
    def fit(self) -> Fit:
        """The first fit, whose data are drawn."""
        return self._slices[0].setting.fit

    @cached_property
    def panels(self) -> list[Panel]:
        """Colour goes to the fits, else the classes, else the groups; the rest go to panels."""
        x, role, showing = self.x, self._coloured, self._showing()
        levels = () if x.number else figure.values(self.labels, x.name, x.values, exact=True)
        cells = product(*(range(1 if k == role else len(own)) for k, own in enumerate(self._names)))
        panels = []
        for cell in cells:
            series = [self._series(cell, place) for place in range(len(self._colours))]
            clouds = self._clouds(series if role == _GROUPS else None, cell[_GROUPS])
            panels.append(Panel(x, series, clouds, showing, self._title(cell), levels))
        return panels

    @property
    def key(self) -> Key:
        """The legend."""
        titles = "", self.labels.response, self.labels.variable(self.by.name) if self.by else ""
        role, lines = self._coloured, self.x.number is not None
        return Key.of(self._names[role], self._colours, titles[role], lines=lines)

    def sentences(self, panels: Sequence[Panel]) -> list[str]:
        """The caption of these panels and its own, but for where variables are held."""
        fits, options = [setting.fit for setting in self.settings.values()], self.options
        words, showing = [], self.panels[0].showing
        banded = [p for p in panels if any(np.isfinite(s.curve[1]).any() for s in p.series)]
        if shapes := {"Lines" if panel.x.number is None else "Shaded" for panel in banded}:
            shaded = shapes.pop() if len(shapes) == 1 else "Bands and lines"
            new = options.interval == "prediction"
            kinds = (
                figure.intervals(fits, options.level) + ", with prediction intervals paler" * new
            )
            words.append(f"{shaded}: {kinds}.")
        if (points := self._points) is not None:
            adjusted = self.options.scale != "response" or len(self.fit.design.variables) > 1
            if showing.dots:
                kind = "partial residuals" if self.partial and adjusted else "the data"
                kind += ", jittered" * showing.jittered + ", by area for their trials" * bool(
                    np.ptp(points.trials)
                )
                kind += "; triangles are censored" * bool(points.censored.any())
                words.append(f"Points: {kind}.")
            words.append("Ticks: the data of each class." * bool(showing.classes))
            sample = self._slices[0].setting.sample
            words.append(figure.thinned(sample.size, sample.total))
        elif self._lacks_points:
            words.append(figure.no_points(self.fit))
        return [*words, figure.separation(fits)]

    @cached_property
    def _slices(self) -> list[Slice]:
        slices = [
            Slice(each, self.x, self.by, self.options.scale) for each in self.settings.values()
        ]
        binary = [each.setting.fit for each in slices if each.setting.fit.family.kind.has_trials]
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
        """Of the fits, the outcomes and the groups."""
        response, by = self.fit.design.response.label, self.by
        outcomes = [self.labels.level(response, name) for name in self._slices[0].outcomes]
        groups = (
            figure.values(self.labels, by.name, by.values, exact=by.number is None) if by else [""]
        )
        return list(self.settings), outcomes, groups

    @property
    def _coloured(self) -> int:
        roles = (_FITS, _OUTCOMES) if self.options.panels else (_FITS, _OUTCOMES, _GROUPS)
        return next((role for role in roles if len(self._names[role]) > 1), _FITS)

    @cached_property
    def _colours(self) -> list[Any]:
        ordered = False, self.fit.family.ordered, bool(self.by and self.by.number)
        return style.colours(len(self._names[self._coloured]), ordered=ordered[self._coloured])

    @property
    def _has_class_rugs(self) -> bool:
        curves = self._coloured == _OUTCOMES and self.x.number is not None
        return curves and self.options.scale == "response" and len(self._colours) <= _MOST_RUGS

    @property
    def partial(self) -> bool:
        """With an offset, the responses of rows are not comparable as they are."""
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
        """Whether the usual points are left off. Any that are asked for by name are refused."""
        usual = self.options.points is True and not (self.options.rug or self.options.residuals)
        return usual and not self.fit.model.data.in_memory

    @cached_property
    def _points(self) -> Points | None:
        options, places = self.options, self.x.places
        wanted = options.points and (self._has_residuals or self._has_class_rugs)
        if self._lacks_points or not (wanted or options.rug or self.partial):
            return None
        points = self._slices[0].points(partial=self.partial)
        points = points.where((points.x >= places[0]) & (points.x <= places[-1]))
        return points if len(points.x) else None

    def _showing(self) -> Showing:
        options, points = self.options, self._points
        if points is None or not options.points:
            return Showing(rug=options.rug)
        if not self._has_residuals:
            return Showing(rug=options.rug, classes=self._colours if self._has_class_rugs else ())
        binary = not self.partial and not (points.y * (1 - points.y)).any()
        return Showing(True, binary, options.residuals, options.rug)

    @cached_property
    def _numbers(self) -> list[tuple[Any, Any, Any]]:
        """Each fit's curves, and any prediction intervals and tangents."""
        options, found = self.options, []
        for own in self._slices:
            curves, new = own.curves("confidence", options.level), None
            if options.interval is None:
                curves = np.concatenate([curves[:1], np.full_like(curves[1:], np.nan)])
            if options.interval == "prediction":
                new = own.curves("prediction", options.level, options.weights)
            tangents = None if options.tangent is None else own.tangents(options.tangent)
            found.append((curves, new, tangents))
        return found

    def _series(self, cell: Sequence[int], place: int) -> Series:
        role = self._coloured
        model, outcome, group = (place if k == role else own for k, own in enumerate(cell))
        parts: list[Any] = [
            each if each is None else each[:, outcome, group] for each in self._numbers[model]
        ]
        return Series(self._names[role][place], self._colours[place], place, *parts)

    def _clouds(self, groups: Sequence[Series] | None, group: int) -> list[Cloud]:
        if (points := self._points) is None:
            return []
        if groups is None:
            return [Cloud(points.where(points.group == group))]
        return [Cloud(points.where(points.group == each.place), each) for each in groups]

    def _title(self, cell: Sequence[int]) -> str:
        (_, outcomes, groups), role = self._names, self._coloured
        words = [outcomes[cell[_OUTCOMES]]] if len(outcomes) > 1 and role != _OUTCOMES else []
        if self.by and role != _GROUPS:
            words.append(f"{self.labels.variable(self.by.name)} = {groups[cell[_GROUPS]]}")
        return ", ".join(words)


def _find(
    settings: Sequence[Setting], variable: object, option: str
) -> tuple[Usage, Setting, object]:
    """The one variable that an option names, the first fit to have it, and the values wanted."""
    pairs = list(variable.items()) if isinstance(variable, Mapping) else [(variable, None)]
    if len(pairs) != 1 or not isinstance(pairs[0][0], str):
        raise OptionError(f"{option} takes one column's name, or a dict from it to its values.")
    ((name, wanted),) = pairs
    setting = next((each for each in settings if name in each.fit.design.variables), settings[0])
    return Usage.of(setting.fit.design, name), setting, wanted


def paint(sheet: Sheet, panels: Sequence[Panel], layout: Layout) -> None:
    """Draw panels on one vertical scale."""
    labels, scale = layout.labels, layout.options.scale
    for axes, panel in zip(sheet.axes, panels, strict=True):
        panel.draw(axes, room=56 if len(panels) == 1 else 28)
        style.name(axes, labels.variable(panel.x.name), heading=panel.title)
    fits = [setting.fit for setting in layout.settings.values()]
    chances = [fit for fit in fits if fit.family.kind.is_categorical]
    chances += [fit for fit in fits if fit.family.kind.has_trials]
    # A line through 0s and 1s estimates the probability that another fit of them names.
    namers = {fit.design.response.label: fit for fit in chances if scale == "response"}
    named = (
        fit if fit.family.kind.has_trials else namers.get(fit.design.response.label, fit)
        for fit in fits
    )
    names = dict.fromkeys(figure.predicted(replace(labels, fit=fit), scale) for fit in named)
    sheet.share_y(" or ".join(names))
    if not any(fit.family.is_probability(scale) for fit in fits):
        _limit_heights(sheet.axes, panels)
    elif np.ptp(sheet.axes[0].get_ylim()) > 0.6 and not layout.partial:
        for axes in sheet.axes:
            axes.set_yticks(np.linspace(0, 1, 6))


def _limit_heights(axes: Sequence[Axes], panels: Sequence[Panel]) -> None:
    """Keep a band that fans out from flattening the curves."""
    every = [series for panel in panels for series in panel.series]
    estimates, low, high = finite(np.hstack([series.curve for series in every]))
    heights = [estimates, *(c.points.y for p in panels if p.showing.dots for c in p.clouds)]
    heights += [series.prediction.ravel() for series in every if series.prediction is not None]
    known, widths = (pd.Series(finite(each)) for each in (np.concatenate(heights), high - low))
    reach = 1.5 * np.fmax(known.max() - known.min(), widths.dropna().median())
    for each in axes if reach > 0 else ():
        bottom, top = each.get_ylim()
        each.set_ylim(max(bottom, known.min() - reach), min(top, known.max() + reach))
