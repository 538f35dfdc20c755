"""Draw slices of fits: their curves, bands and data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.inference.views.axis import Axis
from linkfit.inference.views.slices import Points
from linkfit.present.plot import marks, style, wording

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
            words = f"slope {wording.short(slope)}"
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
