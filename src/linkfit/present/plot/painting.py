"""Draw the panels of an effect plot on one vertical scale."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linkfit.present.plot import style, wording
from linkfit.present.plot.curves import Panel, finite
from linkfit.present.plot.layout import Layout
from linkfit.present.plot.sheet import Sheet


def paint(sheet: Sheet, panels: Sequence[Panel], layout: Layout) -> None:
    """Draw panels on one vertical scale."""
    labels, scale = layout.labels, layout.options.scale
    for axes, panel in zip(sheet.axes, panels, strict=True):
        panel.draw(axes, room=56 if len(panels) == 1 else 28)
        style.name(axes, labels.variable(panel.x.name), heading=panel.title)
    fits = [setting.fit for setting in layout.settings.values()]
    chances = [fit for kind in ("classes", "trials") for fit in fits if fit.family.support == kind]
    # A line through 0s and 1s estimates the probability that another fit of them names.
    namers = {fit.design.response.label: fit for fit in chances if scale == "response"}
    named = (
        fit if fit.family.support == "trials" else namers.get(fit.design.response.label, fit)
        for fit in fits
    )
    names = dict.fromkeys(wording.predicted(replace(labels, fit=fit), scale) for fit in named)
    sheet.share_y(" or ".join(names))
    if not (chances and scale == "response") and "zero" not in scale:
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
