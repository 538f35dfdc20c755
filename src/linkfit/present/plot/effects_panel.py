"""Draw one panel of an effect plot: its curves or levels, and its observations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.present.plot import style
from linkfit.present.plot.effects_data import ObservedPoints, VariableGrid

_JITTER = 0.03


@dataclass(frozen=True)
class EffectSeries:
    """One curve or, on a categorical axis, one estimate at each level."""

    name: str
    colour: Any
    position: int
    """Its position in the legend, which determines its line style or marker."""

    curve: Floats
    """The estimates, and the lower and upper ends of their intervals."""

    prediction: Floats | None = None
    """The same with prediction intervals, if they were requested."""

    tangent: Floats | None = None
    """The x, y and slope of the tangent, if one was requested."""

    group_lines: Floats | None = None
    """The estimates for single groups of a mixed model, a row for each."""


@dataclass(frozen=True)
class PointGroup:
    """Observations, with the series that they belong to if they are coloured by group."""

    points: ObservedPoints
    series: EffectSeries | None = None


@dataclass(frozen=True)
class PointStyle:
    """How observations are drawn."""

    dots: bool = False
    jittered: bool = False
    """Whether responses are moved off 0 and 1."""

    residual_lines: bool = False
    """Whether a vertical line joins each point to the curve."""

    rug: bool = False

    classes: Sequence[Any] = ()
    """If responses are classes, the colours of their rugs."""


@dataclass(frozen=True)
class EffectPanel:
    """The contents of one panel of an effect plot."""

    x: VariableGrid
    series: Sequence[EffectSeries]
    point_groups: Sequence[PointGroup]
    point_style: PointStyle
    title: str = ""
    levels: Sequence[str] = ()
    """The tick labels of a categorical axis."""

    def draw(self, axes: Axes) -> None:
        """Draw the series and the observations, and set up the x axis."""
        for series in self.series:
            if series.group_lines is not None:
                self._draw_group_lines(axes, series, mask_infinite(series.group_lines))
            (self._draw_levels if self.x.number is None else self._draw_curve)(axes, series)
        for point_group in self.point_groups:
            self._draw_observations(axes, point_group)
        if not any(np.isfinite(mask_infinite(series.curve[0])).any() for series in self.series):
            blank = "Infinite, or not\ndetermined by the data"
            props: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": style.SMALL}
            props["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
            axes.text(
                0.5, 0.5, blank, zorder=10, transform=axes.transAxes, color=style.MUTED, **props
            )
        if self.x.number is None:
            style.set_level_ticks(axes, self.levels)
        else:
            axes.update_datalim([(end, 0) for end in self.x.places[[0, -1]]], updatey=False)
            axes.margins(x=0.03)
            if self.x.far:
                axes.set_xlim(
                    self.x.places[[0, -1]] + np.ptp(self.x.places) * np.array([-0.03, 0.03])
                )
            if self.point_groups and not any(
                (point_group.points.x % 1).any() for point_group in self.point_groups
            ):
                style.set_integer_ticks(axes.xaxis)
            style.set_date_ticks(axes.xaxis, self.x.number.kind)

    def _draw_group_lines(self, axes: Axes, series: EffectSeries, heights: Floats) -> None:
        x = self.x.places + (self._dodge(series) if self.x.number is None else 0)
        alpha = np.interp(len(heights) * len(self.series), [10, 100], [0.5, 0.22])
        if self.x.number is None and not self.x.is_ordered:  # a dash at each level, not joined
            x = np.tile(x, len(heights))[:, None] + self._dodge_step * np.array([-0.4, 0.4])
            heights = heights.reshape(-1, 1)
        lines = np.stack(np.broadcast_arrays(x, heights), axis=-1)
        props: dict[str, Any] = {"lw": 0.7, "alpha": alpha, "zorder": 2, "gid": "groups"}
        axes.add_collection(LineCollection(list(lines), color=series.colour, **props))
        axes.autoscale_view()

    def _draw_curve(self, axes: Axes, series: EffectSeries) -> None:
        """Draw a series along a numeric axis, with its bands and any tangent."""
        x, (estimate, low, high), colour = (
            self.x.places,
            mask_infinite(series.curve),
            series.colour,
        )
        if series.prediction is not None:
            _, bottom, top = mask_infinite(series.prediction)
            style.draw_band(axes, x, bottom, top, colour, alpha=0.1, gid="prediction")
        style.draw_band(axes, x, low, high, colour, alpha=0.2 if len(self.series) < 3 else 0.14)
        props: dict[str, Any] = {} if series.group_lines is None else {"linewidth": 2.6}
        label = style.escape_text(series.name)
        style.draw_line(axes, x, estimate, colour, series.position, label=label, **props)
        if series.tangent is not None and np.isfinite(series.tangent).all():
            at, height, slope = series.tangent
            rise = np.nanmax(estimate) - np.nanmin(estimate)
            run = np.array([-1, 1]) * min(
                0.2 * np.ptp(x), 0.4 * rise / abs(slope) if slope else np.inf
            )
            colour = style.RED if len(self.series) == 1 else colour
            style.draw_line(
                axes, at + run, height + slope * run, colour, linewidth=1.3, gid="tangent"
            )
            style.draw_estimates(axes, at, height, colour, gid="touch")
            words = f"slope {formatting.short(slope)}"
            style.annotate(axes, words, (at, height), (7, -8 if slope > 0 else 8), colour)

    def _draw_levels(self, axes: Axes, series: EffectSeries) -> None:
        """Draw a series along a categorical axis, as points with intervals."""
        x, (estimate, low, high) = self.x.places + self._dodge(series), mask_infinite(series.curve)
        colour, name = series.colour, style.escape_text(series.name)
        if series.prediction is not None:
            _, bottom, top = mask_infinite(series.prediction)
            style.draw_intervals(axes, x, bottom, top, colour, lw=7, alpha=0.18, gid="prediction")
        if len(self.series) > 1 and self.x.is_ordered:
            style.draw_line(axes, x, estimate, colour, linewidth=0.8, alpha=0.45, gid="join")
        style.draw_intervals(axes, x, low, high, colour)
        size = 7.5 if len(x) < 15 else 5.5
        style.draw_estimates(axes, x, estimate, colour, series.position, ms=size, label=name)

    @property
    def _dodge_step(self) -> float:
        """The horizontal distance between series at one level."""
        return min(0.7 / len(self.series), 0.26)

    def _dodge(self, series: EffectSeries | None) -> float:
        """The horizontal shift that keeps a series clear of the others at each level."""
        if series is None:
            return 0.0
        index = next(index for index, each in enumerate(self.series) if each is series)
        return self._dodge_step * (index - (len(self.series) - 1) / 2)

    def _draw_observations(self, axes: Axes, point_group: PointGroup) -> None:
        points, point_style = point_group.points, self.point_style
        count, colour = (
            len(points.x),
            point_group.series.colour if point_group.series else style.MUTED,
        )
        x, y = points.x, points.y + point_style.jittered * style.jitter(count, _JITTER)
        if self.x.number is None:
            half_width = 0.35 * self._dodge_step if point_group.series else 0.2
            x = x + self._dodge(point_group.series) + style.jitter(count, half_width, seed=1)
        elif not point_style.residual_lines:
            x = style.jitter_if_discrete(x, seed=1)
        if point_style.rug and self.x.number is not None:
            style.draw_rug(axes, x, colour)
        for code, class_colour in enumerate(point_style.classes):
            style.draw_rug(axes, x[points.y == code], class_colour, height=-0.04 * (code + 1))
        if point_style.residual_lines:
            style.draw_intervals(axes, x, points.curve, y, colour, lw=0.6, alpha=0.55, gid="drops")
        if point_style.dots:
            total, uncensored = (
                sum(len(each.points.x) for each in self.point_groups),
                ~points.censored,
            )
            sized = count and np.ptp(points.trials)
            props = {"s": 9 + 70 * points.trials / points.trials.max()} if sized else {}
            style.draw_points(axes, x[uncensored], y[uncensored], total, colour, **props)
            if not uncensored.all():
                hollow: dict[str, Any] = {"marker": "^", "facecolors": "none", "linewidths": 0.7}
                style.draw_points(axes, x[~uncensored], y[~uncensored], total, colour, **hollow)


def mask_infinite(values: Floats) -> Floats:
    """Replace infinite values, and the huge ones that stand for infinity, with NaN."""
    return np.where(np.abs(values) < 1e90, values, np.nan)
