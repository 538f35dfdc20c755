"""Plots of data before any model: by class, and against a distribution."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit.design import limits
from linkfit.errors import OptionError
from linkfit.inference.descriptive.distribution import DistributionCheck, check_distribution
from linkfit.inference.views.classes import Grouped
from linkfit.inference.views.shapes import density, ellipse
from linkfit.present.labels import checked_labels
from linkfit.present.plot import style, wording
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
    words, key = _words(grouped, labels)
    sample, groups, values = grouped.drawn()
    count, colours = len(values), style.colours(len(grouped.levels))
    sheet = Sheet.open(ax, count, columns=columns)
    for axes, (name, kind), column in zip(sheet.axes, grouped.columns.items(), values, strict=True):
        for code, (lower, median, upper) in enumerate(grouped.quartiles(name)):
            if points:
                own = column[groups == code]
                style.dots(
                    axes, code + style.jitter(len(own), 0.2), own, colours[code], len(groups)
                )
            axes.bar(code, upper - lower, 0.56, lower, color=colours[code], alpha=0.15, gid="band")
            axes.hlines(
                median, code - 0.28, code + 0.28, color=colours[code], linewidth=2.2, gid="estimate"
            )
        axes.use_sticky_edges = False
        axes.set_xlim(-0.6, len(colours) - 0.4)
        style.levels_on(
            axes.xaxis, key.names, 56 if count == 1 else 33 if sheet.columns < 3 else 26
        )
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
    >>> figure = lf.plot.pairs(lf.datasets.load("iris"), ["sepal_length", "petal_length"], "species")
    >>> [panel.get_xlabel() for panel in figure.axes[2:]]
    ['sepal_length', 'petal_length']
    """
    grouped = Grouped.of(data, variables, by)
    names, (words, key) = list(grouped.columns), _words(grouped, labels)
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
        for code, colour in enumerate(colours):
            x, y = values[[column, row]][
                :, (groups == code) & ~np.isnan(values[column] + values[row])
            ]
            if row == column:
                axes.fill_between(*density(x), color=colour, alpha=0.2, linewidth=0)
                axes.plot(*density(x), color=colour, linewidth=1.3, linestyle=style.dashes(code))
            elif points:
                style.dots(
                    axes, x, y, colour, 3 * len(groups), marker=style.marker(code), alpha=0.6
                )
            elif len(x) > 2:
                axes.plot(
                    *ellipse(x, y, 0.95), color=colour, linewidth=1.3, linestyle=style.dashes(code)
                )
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
    if not points:
        key = key._replace(
            handles=[style.swatch(c, code, line=True) for code, c in enumerate(colours)]
        )
    if len(colours) > 1:
        legend(sheet.axes[count - 1], key, loc="upper right")
    return sheet.close(
        "Curves: densities.",
        "Ellipses: where 95% of a normal distribution would lie." * (not points),
        wording.thinned(sample.size, sample.total),
    )


def distribution(
    values: object,
    distribution: str | None = None,
    *,
    points: bool = True,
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
        raise OptionError(
            "This check is already worked out, so its plot takes only points= and ax=."
        )
    check, discrete = values, values.test is not None
    low, high, observed, expected = check.table.to_numpy(float).T
    step = np.diff(high[:-1]).min() if len(high) > 2 else 1.0
    x = (
        np.append(high[:-1], low[-1] + step) - (step - discrete) / 2
        if len(high) > 1
        else np.zeros(1)
    )
    sheet = Sheet.open(ax, 2 if discrete or not points else 3, size=(3.3 if discrete else 2.9, 2.8))
    counts, deviates, *quantiles = sheet.axes

    bars = counts.bar(x, observed, 0.88 * step, color=style.GREY, alpha=0.45, gid="observed")
    (line,) = counts.plot(
        x, expected, "o-", color=style.BLUE, linewidth=1.6, markersize=4, gid="estimate"
    )
    counts.margins(y=0.22)
    counts.set_ylim(bottom=0)
    legend(
        counts,
        Key([bars[0], line], ["Observed", "Expected"]),
        loc="upper right",
        ncols=2,
        columnspacing=1,
    )
    style.name(counts, "Value", "Frequency", "Frequencies")

    gaps = check.deviates.to_numpy()
    colours = [style.RED if abs(gap) > 2 else style.BLUE for gap in gaps]
    deviates.axhspan(-2, 2, color=style.BLUE, alpha=0.1, linewidth=0)
    deviates.bar(x, gaps, 0.6 * step, color=colours, gid="deviates")
    deviates.axhline(0, color=style.MUTED, linewidth=0.9)
    deviates.use_sticky_edges = False
    deviates.set_xlim(counts.get_xlim())
    style.name(deviates, "Value", "Deviate", "Deviates")
    if discrete:
        style.whole_numbers(counts.xaxis)
        style.whole_numbers(deviates.xaxis)
    for axes in quantiles:
        table = check.quantiles
        style.dots(
            axes,
            table["expected"].to_numpy(),
            table["observed"].to_numpy(),
            style.MUTED,
            len(table),
            alpha=0.7,
        )
        style.diagonal(axes)
        style.name(axes, "Expected", "Observed", "Quantiles")
    return sheet.close(
        f"{check.heading}. The end bins hold all values beyond them.",
        "A deviate is 2(√observed \N{MINUS SIGN} √expected); by chance, few pass ±2.",
    )


def _words(grouped: Grouped, labels: Mapping[str, str] | None) -> tuple[dict[str, str], Key]:
    """The label of each column, and the legend of the groups."""
    given = {**grouped.population.row.labels, **checked_labels(labels)}
    by = grouped.by.label if grouped.by else ""
    names = [given.get(f"{by}[{level}]", level) for level in grouped.levels]
    handles = [
        style.swatch(c, code, line=False) for code, c in enumerate(style.colours(len(names)))
    ]
    return {name: given.get(name, name) for name in grouped.columns}, Key(
        handles, names, given.get(by, by)
    )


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
