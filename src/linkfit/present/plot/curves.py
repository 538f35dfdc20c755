"""Draw slices of fits: their curves, bands and data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.inference.views.axis import Axis
from linkfit.inference.views.slices import Points
from linkfit.present.plot import style, wording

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

    tangent: tuple[float, float, float] | None = None
    """A point of the curve, and the slope there."""


@dataclass(frozen=True)
class Cloud:
    """Observations, and the series that they belong to if they are one series' own."""

    points: Points
    series: Series | None = None


@dataclass(frozen=True)
class Marks:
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
    marks: Marks
    title: str = ""
    levels: Sequence[str] = field(default=())
    """The names along the axis, unless it is numeric."""

    def draw(self, axes: Axes, room: int) -> None:
        """Draw on axes that are about so many letters wide."""
        for series in self.series:
            (self._ranges if self.x.number is None else self._curve)(axes, series)
        for cloud in self.clouds:
            self._cloud(axes, cloud)
        if self.x.number is None:
            style.levels_on(axes.xaxis, self.levels, room)
            axes.set_xlim(-0.6, len(self.levels) - 0.4)
        else:
            axes.margins(x=0.03)
            if self.clouds and not any((cloud.points.x % 1).any() for cloud in self.clouds):
                style.whole_numbers(axes.xaxis)
            style.scale_for(axes.xaxis, self.x.number.kind)

    def _curve(self, axes: Axes, series: Series) -> None:
        x, (estimate, low, high) = self.x.places, _finite(series.curve)
        fill: dict[str, Any] = {"color": series.colour, "linewidth": 0}
        if series.prediction is not None:
            axes.fill_between(
                x, *_finite(series.prediction)[1:], alpha=0.1, gid="prediction", **fill
            )
        axes.fill_between(
            x, low, high, alpha=0.2 if len(self.series) < 3 else 0.14, gid="band", **fill
        )
        look = {"color": series.colour, "linestyle": style.dashes(series.place), "linewidth": 1.9}
        axes.plot(x, estimate, label=style.plain(series.name), gid="estimate", zorder=3, **look)
        if series.tangent and np.isfinite(series.tangent).all():
            at, height, slope = series.tangent
            run = np.ptp(x) * np.array([-0.2, 0.2])
            colour = style.RED if len(self.series) == 1 else series.colour
            axes.plot(
                at + run,
                height + slope * run,
                color=colour,
                linewidth=1.2,
                gid="tangent",
                zorder=4,
                scalex=False,
                scaley=False,
            )
            axes.plot(at, height, "o", color=colour, markersize=5, zorder=4)
            words = f"slope {wording.short(slope)}"
            style.note(axes, words, (at, height), (7, -8 if slope > 0 else 8), color=colour)

    def _ranges(self, axes: Axes, series: Series) -> None:
        x, (estimate, low, high) = self.x.places + self._dodge(series), _finite(series.curve)
        if series.prediction is not None:
            ends = _finite(series.prediction)[1:]
            axes.vlines(x, *ends, color=series.colour, linewidth=7, alpha=0.18, gid="prediction")
        if len(self.series) > 1:
            axes.plot(x, estimate, color=series.colour, linewidth=0.8, alpha=0.45)
        axes.vlines(x, low, high, color=series.colour, linewidth=1.9, gid="band", zorder=3)
        look = {
            "marker": style.marker(series.place),
            "markeredgecolor": "white",
            "markeredgewidth": 0.7,
        }
        axes.plot(
            x,
            estimate,
            label=style.plain(series.name),
            linestyle="",
            color=series.colour,
            markersize=7.5 if len(x) < 15 else 4,
            gid="estimate",
            zorder=4,
            **look,
        )

    @property
    def _step(self) -> float:
        return min(0.7 / len(self.series), 0.26)

    def _dodge(self, series: Series | None) -> float:
        if series is None:
            return 0.0
        place = next(place for place, each in enumerate(self.series) if each is series)
        return self._step * (place - (len(self.series) - 1) / 2)

    def _cloud(self, axes: Axes, cloud: Cloud) -> None:
        points, marks = cloud.points, self.marks
        count, colour = len(points.x), cloud.series.colour if cloud.series else style.MUTED
        x, y = points.x, points.y + marks.jittered * style.jitter(count, _JITTER)
        if self.x.number is None:
            reach = 0.35 * self._step if cloud.series else 0.2
            x = x + self._dodge(cloud.series) + style.jitter(count, reach, seed=1)
        elif not marks.drops:
            x = style.parted(x, seed=1)
        if marks.rug and self.x.number is not None:
            _rug(axes, x, 0.015, colour)
        for code, own in enumerate(marks.classes):
            _rug(axes, x[points.y == code], -0.04 * (code + 1), own, in_data=True)
        if marks.drops:
            axes.vlines(x, points.curve, y, color=colour, linewidth=0.6, alpha=0.55, gid="drops")
        if marks.dots:
            among, seen = sum(len(each.points.x) for each in self.clouds), ~points.censored
            look: dict[str, Any] = {}
            if count and np.ptp(points.trials):
                look["s"] = (4 + 70 * points.trials / points.trials.max())[seen]
            style.dots(axes, x[seen], y[seen], colour, among, **look)
            if not seen.all():
                look = {"marker": "^", "facecolors": "none", "linewidths": 0.7}
                style.dots(axes, x[~seen], y[~seen], colour, among, **look)


def limit_heights(axes: Sequence[Axes], panels: Sequence[Panel], *, probability: bool) -> None:
    """Keep a band that fans out from flattening the curves, and probabilities in their range."""
    heights = [series.curve[0] for panel in panels for series in panel.series]
    heights += [c.points.y for panel in panels if panel.marks.dots for c in panel.clouds]
    heights += [
        s.prediction[1:].ravel() for p in panels for s in p.series if s.prediction is not None
    ]
    bands = np.hstack([series.curve[1:] for panel in panels for series in panel.series])
    known, widths = np.concatenate(heights), _finite(bands[1]) - _finite(bands[0])
    if not np.isfinite(known).any():
        return
    low, high = np.nanmin(_finite(known)), np.nanmax(_finite(known))
    reach = 1.5 * max(high - low, np.nanmedian(widths) if np.isfinite(widths).any() else 0)
    for each in axes:
        bottom, top = each.get_ylim()
        if probability:
            ticks = each.yaxis.get_major_locator().tick_values(
                *(0, 1) if top - bottom > 0.6 else (bottom, top)
            )
            if top - bottom > 0.6:
                each.set_yticks(ticks)
        elif reach > 0:
            each.set_ylim(max(bottom, low - reach), min(top, high + reach))


def _rug(axes: Axes, x: Floats, height: float, colour: Any, *, in_data: bool = False) -> None:
    where = axes.transData if in_data else axes.get_xaxis_transform()
    look = {
        "marker": "|",
        "markersize": 6,
        "markeredgewidth": 0.7,
        "linestyle": "",
        "gid": "points",
    }
    alpha = float(np.interp(len(x), [50, 1000], [0.7, 0.2]))
    axes.plot(x, np.full(len(x), height), color=colour, alpha=alpha, transform=where, **look)


def _finite(values: Floats) -> Floats:
    return np.where(np.abs(values) < 1e90, values, np.nan)
