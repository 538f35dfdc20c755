"""The plot of a distribution check."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.errors import OptionError
from linkfit.inference.descriptive.distribution import DistributionCheck, check_distribution
from linkfit.present.labels import checked_labels
from linkfit.present.numbers import MINUS
from linkfit.present.plot import marks, style
from linkfit.present.plot.sheet import Drawn, Key, Sheet, Target, legend


def distribution(
    values: object,
    distribution: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
    **options: Any,
) -> Drawn:
    """A sample's frequencies against a distribution's, and the deviates between them.

    It takes the arguments of `linkfit.check_distribution`, or its result. For a continuous
    distribution there is a Q-Q panel too, unless ``points`` is False.

    Examples
    --------
    >>> import linkfit as lf
    >>> figure = lf.plot.distribution(lf.datasets.load("quine")["Days"], "negative_binomial")
    >>> [panel.get_title("left") for panel in figure.axes]
    ['Frequencies', 'Deviates']
    """
    if not isinstance(values, DistributionCheck):
        values = check_distribution(values, distribution or "normal", **options)
    elif distribution or options:
        raise OptionError("This check is already worked out, so its plot takes no options of it.")
    check, discrete = values, values.test is not None
    name, (x, step) = checked_labels(labels).get(check.name, check.name), _centres(check, discrete)
    sheet = Sheet.open(ax, 2 if discrete or not points else 3, size=(3.3 if discrete else 2.9, 2.8))
    counts, deviates, *quantiles = sheet.axes
    _frequencies(counts, check, x, step)
    _deviates(deviates, check, x, step)
    style.name(counts, name, "Frequency", "Frequencies")
    style.name(deviates, name, "Deviate", "Deviates")
    deviates.set_xlim(counts.get_xlim())
    for axes in (counts, deviates) if discrete else ():
        style.whole_numbers(axes.xaxis)
    for axes in quantiles:
        table = check.quantiles
        marks.dots(axes, table["expected"], table["observed"], len(table), alpha=0.7)
        marks.diagonal(axes)
        style.name(axes, "Expected", "Observed", "Quantiles")
    return sheet.close(
        f"{check.heading}. The end bins hold all values beyond them.",
        f"A deviate is 2(√observed {MINUS} √expected); by chance, few pass ±2.",
    )


def _centres(check: DistributionCheck, discrete: bool) -> tuple[Floats, float]:
    """The middle of each bin, and their width. The open ones are drawn as wide as the rest."""
    edges = check.table["high"].to_numpy()[:-1]
    if not len(edges):
        return np.array([check.quantiles["observed"].median()]), 1.0
    step = np.diff(edges).min() if len(edges) > 1 else 1.0
    return np.append(edges, edges[-1] + step) - (step - discrete) / 2, step


def _frequencies(axes: Axes, check: DistributionCheck, x: Floats, step: float) -> None:
    bar = marks.bars(axes, x, check.table["observed"], 0.88 * step)
    line = marks.estimates(axes, x, check.table["expected"], linestyle="-", ms=5.5)
    axes.margins(y=0.22)
    axes.set_ylim(bottom=0)
    key = Key([bar, line], ["Observed", "Expected"])
    legend(axes, key, loc="upper right", ncols=2, columnspacing=0.8, handletextpad=0.4)


def _deviates(axes: Axes, check: DistributionCheck, x: Floats, step: float) -> None:
    colours = [style.RED if abs(each) > 2 else style.BLUE for each in check.deviates]
    axes.axhspan(-2, 2, color=style.BLUE, alpha=0.1, linewidth=0)
    marks.bars(axes, x, check.deviates, 0.6 * step, color=colours, alpha=0.85, gid="deviates")
    axes.axhline(0, color=style.MUTED, linewidth=0.9)
    axes.use_sticky_edges = False
