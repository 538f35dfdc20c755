"""The lift chart: actual and expected rates by band, over the bands' exposure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import ticker

from linkfit.errors import OptionError
from linkfit.fitting.fit import Fit
from linkfit.formatting import capitalise
from linkfit.inference.metrics import lift as metrics
from linkfit.inference.metrics.lift import Lift
from linkfit.present.labels import check_labels
from linkfit.present.plot import style
from linkfit.present.plot.figure import FigureOrAxes, Legend, PanelGrid, Target
from linkfit.present.tables.metrics import describe_lift

_BAR_HEIGHT = 0.2  # of the panel


def lift(
    fit: Fit | Lift,
    groups: int | None = None,
    *,
    newdata: object = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot actual and expected rates by band of predicted rate, with bars for the exposure.

    It takes a fit, or the result of `linkfit.lift`, which has the same options.

    Examples
    --------
    >>> import linkfit as lf
    >>> cars = lf.datasets.load("Insurance")
    >>> m = lf.glm("Claims ~ Group + Age + offset(log(Holders))", cars, "poisson")
    >>> lf.plot.lift(m, 5).axes[0].get_ylabel()
    'Claims per unit of exposure'
    """
    if not isinstance(fit, Lift):
        result = metrics.lift(fit, 10 if groups is None else groups, newdata=newdata)
    elif groups is None and newdata is None:
        result = fit
    else:
        raise OptionError(
            "This result is already computed. To use groups= or newdata=, pass the fit."
        )
    table, bands = result.table, result.table.index.to_numpy()
    grid = PanelGrid.open(ax)
    axes, size = grid.axes[0], float(np.interp(len(bands), [15, 100], [6.5, 2.5]))
    marks: dict[str, Any] = {"ms": size, "mec": "white", "mew": size / 10}
    handles = [
        style.draw_line(
            axes, bands, table["actual_rate"], style.RED, marker="o", gid="observed", **marks
        ),
        style.draw_line(
            axes,
            bands,
            table["expected_rate"],
            style.BLUE,
            1,
            marker="s",
            **marks | {"ms": 0.7 * size},
        ),
    ]
    # The bars stand on the axis, in the room left below the lines, and have no scale of their own.
    low, high = axes.get_ylim()
    heights = _BAR_HEIGHT * table["exposure"] / table["exposure"].max()
    bars = {"transform": axes.get_xaxis_transform(), "alpha": 0.3, "gid": "exposure"}
    bar = style.draw_bars(axes, bands, heights, 0.7, **bars)
    bottom = low - (high - low) * _BAR_HEIGHT / (1 - _BAR_HEIGHT)
    axes.set(xlim=(0.4, len(bands) + 0.6), ylim=(bottom, high))
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= high])
    axes.xaxis.set_major_locator(
        ticker.MaxNLocator(12, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )

    name = check_labels(labels).get(result.response, result.response)
    rate = "rate" if result.has_offset else "mean"
    amount = "Exposure" if result.has_exposure else "Observations"
    y_label = f"{capitalise(name)} per unit of exposure" if result.has_offset else f"Mean {name}"
    style.label_axes(axes, f"Band of predicted {rate}, from lowest to highest", width=48)
    axes.set_ylabel(style.escape_text(y_label, 36))
    legend = Legend([*handles, bar], ["Actual", "Expected", amount])
    return grid.close(*describe_lift(result), *result.notes, legend=legend)
