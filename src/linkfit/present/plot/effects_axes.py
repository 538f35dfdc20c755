"""Draw the panels of an effect plot on one y axis, whose range the estimates set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.errors import counted
from linkfit.fitting.fit import Fit
from linkfit.present.plot import figure, style
from linkfit.present.plot.effects_layout import EffectLayout
from linkfit.present.plot.effects_panel import EffectPanel, mask_infinite
from linkfit.present.plot.figure import PanelGrid, Target

_WIDEST = 11.0  # inches


def open_panels(target: Target, panels: Sequence[EffectPanel], columns: int | None) -> PanelGrid:
    """Open a grid for the panels, with wider ones if an axis has many levels."""
    needed = max(len(each.levels) * max(0.17, 0.09 * len(each.series)) for each in panels) + 0.7
    if needed <= (5.2 if len(panels) == 1 else 3.1):
        return PanelGrid.open(target, len(panels), columns=columns)
    columns = columns or (1 if needed > _WIDEST / 2 else 2)
    size = min(needed, _WIDEST), 3.5 if len(panels) == 1 else 2.5
    return PanelGrid.open(target, len(panels), columns=columns, size=size)


def draw_panels(grid: PanelGrid, panels: Sequence[EffectPanel], layout: EffectLayout) -> str:
    """Draw and label the panels. Return a sentence for the caption, if points lie off the axis."""
    scale, fits = layout.options.scale, [each.fit for each in layout.held_fits.values()]
    for axes, panel in zip(grid.axes, panels, strict=True):
        panel.draw(axes)
        style.label_axes(axes, layout.labels.variable(panel.x.name), heading=panel.title)
    grid.share_y(_y_label(layout))
    probabilities = [fit.family.is_probability(scale) for fit in fits]
    if layout.partial or not any(probabilities):
        _limit_y_axis(grid.axes, panels)
        if scale == "response" and all(map(_has_positive_mean, fits)):
            _trim_below_zero(grid.axes)
    elif (span := np.ptp(grid.axes[0].get_ylim())) > 0.6:
        for axes in grid.axes:
            if all(probabilities):
                axes.set_yticks(np.linspace(0, 1, 6))
            elif span < 2.2:  # a straight line goes on beyond 0 and 1, and its ticks go with it
                axes.yaxis.set_major_locator(ticker.MultipleLocator(0.2))
    beyond = sum(map(style.mark_points_beyond, grid.axes))
    points = counted(beyond, "point") if len(panels) == 1 else "points"  # panels may repeat them
    return f"Arrowheads: {points} beyond the axis." * bool(beyond)


def _y_label(layout: EffectLayout) -> str:
    """Name what the fits predict."""
    labels, scale = layout.labels, layout.options.scale
    if exposure := next(iter(layout.held_fits.values())).exposure:
        return f"{labels.response} {exposure.per(labels)}"
    fits = [held_fit.fit for held_fit in layout.held_fits.values()]
    probability_fits = [fit for fit in fits if fit.family.kind.is_categorical]
    probability_fits += [fit for fit in fits if fit.family.kind.has_trials]
    # A linear fit of a 0/1 response borrows the axis label of a probability model beside it.
    by_response = {
        fit.design.response.label: fit for fit in probability_fits if scale == "response"
    }
    label_sources = (
        fit if fit.family.kind.has_trials else by_response.get(fit.design.response.label, fit)
        for fit in fits
    )
    names = dict.fromkeys(
        figure.prediction_label(replace(labels, fit=fit), scale) for fit in label_sources
    )
    return " or ".join(names)


def _limit_y_axis(axes: Sequence[Axes], panels: Sequence[EffectPanel]) -> None:
    """Limit the y axis, so that neither far points nor a very wide band flatten the estimates."""
    every = [series for panel in panels for series in panel.series]
    estimates, low, high = mask_infinite(np.hstack([series.curve for series in every]))
    predicted = [series.prediction.ravel() for series in every if series.prediction is not None]
    predicted += [series.group_lines.ravel() for series in every if series.group_lines is not None]
    known = pd.Series(mask_infinite(np.concatenate([estimates, *predicted]))).dropna()
    if known.empty:
        return
    width = np.nan_to_num(pd.Series(high - low).dropna().median())
    dotted = [panel for panel in panels if panel.point_style.dots]
    y = np.concatenate([[], *(group.points.y for panel in dotted for group in panel.point_groups)])
    is_binary = any(panel.point_style.jittered for panel in dotted)
    shown = np.append(
        known, y if is_binary else _points_to_show(y, np.asarray(known, float), width)
    )
    margin = 1.5 * max(np.ptp(shown), width)
    bands = np.clip([low, high], shown.min() - margin, shown.max() + margin)
    least, most = (extreme(np.append(shown, bands)) for extreme in (np.nanmin, np.nanmax))
    padding = (0.08 if is_binary else 0.05) * (most - least)
    for each in axes if margin > 0 else ():
        bottom, top = each.get_ylim()
        each.set_ylim(max(bottom, least - padding), min(top, most + padding))


def _points_to_show(y: Floats, estimates: Floats, width: float) -> Floats:
    """The points near the estimates or within Tukey's outer fences; all, if that saves little.

    ``width`` is that of a typical interval.
    """
    if not len(y):
        return y
    lower, upper = np.quantile(y, [0.25, 0.75])
    fence, near = 3 * (upper - lower), max(np.ptp(estimates), width)
    bottom = min(lower - fence, estimates.min() - near)
    top = max(upper + fence, estimates.max() + near)
    kept = y[(bottom <= y) & (y <= top)]
    return kept if np.ptp(np.append(estimates, y)) > 2 * np.ptp(np.append(estimates, kept)) else y


def _has_positive_mean(fit: Fit) -> bool:
    return fit.family.kind.is_count or fit.family.means[0] == 0


def _trim_below_zero(axes: Sequence[Axes]) -> None:
    """Stop the y axis at 0 if only its padding is negative.

    Observed zeros keep the padding, so that they do not sit on the x axis.
    """
    if axes[0].get_ylim()[0] < 0 < min(each.dataLim.y0 for each in axes):
        for each in axes:
            each.set_ylim(bottom=0)
            if each.dataLim.y1 <= each.get_ylim()[1]:
                for points in each.findobj(lambda artist: artist.get_gid() == "points"):
                    points.set_clip_on(False)  # or the axis would cut those near 0 in half
