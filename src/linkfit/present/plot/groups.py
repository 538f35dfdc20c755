"""Plots of data by class, before any model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.design import limits
from linkfit.inference.views.classes import Grouped
from linkfit.inference.views.shapes import density, ellipse
from linkfit.present.labels import checked_labels
from linkfit.present.plot import marks, style, wording
from linkfit.present.plot.sheet import Drawn, Key, Sheet, Target, legend

_MOST_PAIRED = 6


def strip(
    data: object,
    variables: str | Sequence[str] | None = None,
    by: str | None = None,
    *,
    points: bool = True,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The values of numeric columns in each group, with their median and quartiles.

    Examples
    --------
    >>> import linkfit as lf
    >>> len(lf.plot.strip(lf.datasets.load("iris"), by="species").axes)
    4
    """
    grouped = Grouped.of(data, variables, by)
    words, key = _words(grouped, labels, lines=False)
    sample, groups, values = grouped.drawn()
    count, colours = len(values), style.colours(len(grouped.levels))
    sheet = Sheet.open(ax, count, columns=columns)
    for axes, (name, kind), column in zip(sheet.axes, grouped.columns.items(), values, strict=True):
        for code, (lower, median, upper) in enumerate(grouped.quartiles(name)):
            if points:
                own = column[groups == code]
                marks.dots(
                    axes, code + marks.jitter(len(own), 0.2), own, len(groups), colours[code]
                )
            across = [code - 0.28, code + 0.28]
            marks.band(axes, across, lower, upper, colours[code])
            marks.line(axes, across, [median, median], colours[code], solid_capstyle="butt")
        style.levels_on(axes, key.names, 56 if count == 1 else 33 if sheet.columns < 3 else 26)
        style.scale_for(axes.yaxis, kind)
        style.name(axes, key.title, words[name])
    return sheet.close(
        "Lines: medians. Boxes: quartiles.", wording.thinned(sample.size, sample.total) * points
    )


def pairs(
    data: object,
    variables: Sequence[str] | None = None,
    by: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """Each pair of up to six numeric columns, and the density of each, coloured by group.

    Examples
    --------
    >>> import linkfit as lf
    >>> iris = lf.datasets.load("iris")
    >>> figure = lf.plot.pairs(iris, ["sepal_length", "petal_length"], "species")
    >>> [panel.get_xlabel() for panel in figure.axes[2:]]
    ['sepal_length', 'petal_length']
    """
    grouped = Grouped.of(data, variables, by)
    names, (words, key) = list(grouped.columns), _words(grouped, labels, lines=not points)
    limits.check(len(names), _MOST_PAIRED, "There are {} columns to pair", "Name those to show.")
    sample, groups, values = grouped.drawn()
    count, colours = len(names), style.colours(len(grouped.levels))
    side = max(1.6, 4.4 / count)
    sheet = Sheet.open(ax, count**2, columns=count, size=(side, side))
    for place, axes in enumerate(sheet.axes):
        row, column = divmod(place, count)
        if column > row:
            axes.set_axis_off()
            continue
        known = ~np.isnan(values[column] + values[row])
        for code, colour in enumerate(colours):
            x, y = values[[column, row]][:, known & (groups == code)]
            _pair(axes, x, None if row == column else y, colour, code, len(groups) * points)
        style.scale_for(axes.xaxis, grouped.columns[names[column]])
        style.scale_for(axes.yaxis, grouped.columns[names[row]])
        style.name(
            axes,
            words[names[column]] * (row == count - 1),
            words[names[row]] * (column == 0 < row),
            width=20,
        )
        axes.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
        axes.grid(False)
        if row == column:
            axes.set(yticks=[], ylim=(0, None))
            axes.spines["left"].set_visible(False)
    _align(sheet.axes, count)
    if len(colours) > 1:
        legend(sheet.axes[count - 1], key, loc="upper right")
    return sheet.close(
        "Curves: densities.",
        "Ellipses: where 95% of a normal distribution would lie." * (not points),
        wording.thinned(sample.size, sample.total),
    )


def _pair(axes: Axes, x: Floats, y: Floats | None, colour: Any, code: int, points: int) -> None:
    """One group's density or, among so many points, its own; or with none, its ellipse."""
    if y is None:
        places, heights = density(x)
        marks.band(axes, places, 0, heights, colour)
        marks.line(axes, places, heights, colour, code, linewidth=1.3)
    elif points:
        marks.dots(axes, x, y, 3 * points, colour, marker=style.marker(code), alpha=0.6)
    elif len(x) > 2:
        x, y = ellipse(x, y, 0.95)
        marks.line(axes, x, y, colour, code, linewidth=1.3)


def _words(
    grouped: Grouped, labels: Mapping[str, str] | None, *, lines: bool
) -> tuple[dict[str, str], Key]:
    """The label of each column, and the legend of the groups."""
    given = {**grouped.labels, **checked_labels(labels)}
    by = grouped.by.label if grouped.by else ""
    names = [given.get(f"{by}[{level}]", level) for level in grouped.levels]
    key = Key.of(names, style.colours(len(names)), given.get(by, by), lines=lines)
    return {name: given.get(name, name) for name in grouped.columns}, key


def _align(axes: Sequence[Axes], count: int) -> None:
    """Give each variable the same limits wherever it appears."""
    for place in range(count):
        below = [axes[row * count + place] for row in range(place, count)]
        beside = axes[place * count : place * count + place]
        ends = [each.get_xlim() for each in below] + [each.get_ylim() for each in beside]
        for each in below:
            each.set_xlim(np.min(ends), np.max(ends))
        for each in beside:
            each.set_ylim(np.min(ends), np.max(ends))
