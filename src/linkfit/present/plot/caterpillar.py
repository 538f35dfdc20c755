"""Plots of each group's estimated random effects."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from linkfit import formatting
from linkfit.arrays import Floats, Integers
from linkfit.errors import check_choice
from linkfit.fitting.bayes.effects import GroupDraws
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value, summarise_draws
from linkfit.inference.mixed.components import effects_of, random_of
from linkfit.present.labels import Labels
from linkfit.present.mixed import GroupingLabels
from linkfit.present.plot import figure, style
from linkfit.present.plot.figure import FigureOrAxes, PanelGrid, Target
from linkfit.present.plot.ticks import shorten

MOST_NAMED, MOST_DRAWN = 60, 1000
"""The most levels that have their names on the axis, and that are drawn at all."""

_ONE_ROW, _MOST_LETTERS = 4, 22


class Modes(NamedTuple):
    """One of a grouping's effects, at each of its levels."""

    names: GroupingLabels
    column: int
    estimates: Floats
    std_errors: Floats

    draws: Floats | None
    """A posterior's, by level and then draw."""

    def intervals(self, level: float) -> Floats:
        """The lower limits, and then the upper."""
        if self.draws is not None:
            return np.array(summarise_draws(self.draws, level)[2:])
        return self.estimates + np.outer([-1, 1], critical_value(level) * self.std_errors)

    @property
    def heading(self) -> str:
        """Such as ``school: Intercept``."""
        return f"{self.names.name}: {self.names.columns[self.column]}"


def select_modes(
    labels: Labels, group: str | None = None, terms: str | Sequence[str] | None = None
) -> list[Modes]:
    """The effects of one grouping or of all, with these names or with any."""
    groups = random_of(labels.fit, "A plot of random effects").groups
    groups = groups if group is None else (effects_of(labels.fit, group),)
    known = list(dict.fromkeys(name for each in groups for name in each.grouping.columns))
    wanted = [terms] if isinstance(terms, str) else list(terms or known)
    for name in wanted:
        check_choice("random effect", name, known)
    return [
        Modes(
            GroupingLabels(labels, each.grouping),
            column,
            estimates,
            std_errors,
            each.user_draws[:, column].T if isinstance(each, GroupDraws) else None,
        )
        for each in groups
        for column, (estimates, std_errors) in enumerate(zip(*each.user_modes(), strict=True))
        if each.grouping.columns[column] in wanted
    ]


def spaced_ranks(count: int) -> Integers:
    """All the ranks of so many levels; or if they are too many, evenly spaced ones and the ends."""
    if count <= MOST_DRAWN:
        return np.arange(count)
    ends = np.arange(MOST_DRAWN // 20)
    middle = np.linspace(len(ends), count - len(ends) - 1, MOST_DRAWN - 2 * len(ends))
    return np.concatenate([ends, middle.round().astype(int), count - 1 - ends[::-1]])


def random_effects(
    fit: Fit,
    group: str | None = None,
    *,
    terms: str | Sequence[str] | None = None,
    named: bool = True,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot each group's random effects in order, with their intervals: a caterpillar plot.

    There is a panel for each effect of each grouping. Up to 60 levels are named, and keep the
    order of their grouping's first panel. More are ranked in each panel, with the extremes named.

    Parameters
    ----------
    group
        The one grouping to show.
    terms
        The effects to show, such as ``"Intercept"``.
    named
        With False, the levels are only ranked, and none is named.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("flexion ~ week + (1 + week | patient)", lf.datasets.load("recovery"))
    >>> [axes.get_title("left") for axes in lf.plot.random_effects(m).axes]
    ['patient: Intercept', 'patient: week']
    """
    check_fits("This plot", [fit])
    check_choice("named", named, [True, False])
    critical_value(level)
    fit_labels = Labels.of(fit, labels)
    panels = select_modes(fit_labels, group, terms)
    columns = len(panels) if len(panels) <= _ONE_ROW else 3
    most_named = MOST_NAMED // ceil(len(panels) / columns) * named
    sizes = [len(each.estimates) for each in panels]
    height = 0.75 + 0.125 * max(max(size, 12) if size <= most_named else 22 for size in sizes)
    width = 4.4 if len(panels) == 1 else 2.9 if columns == 2 else 2.4
    grid = PanelGrid.open(ax, len(panels), columns=columns, size=(width, height))
    orders: dict[str, Integers] = {}
    for place, (axes, modes) in enumerate(zip(grid.axes, panels, strict=True)):
        name, order = modes.names.grouping.name, np.argsort(modes.estimates, kind="stable")
        if len(order) <= most_named:
            repeats_names = name in orders and place % grid.columns
            _draw_named(axes, modes, orders.setdefault(name, order), level)
            axes.tick_params(labelleft=not repeats_names)
        else:
            _draw_ranked(axes, modes, order, level, named=named)
        style.draw_reference_line(axes, x=0)
        axes.locator_params(axis="x", nbins=4)
        is_slope = modes.names.grouping.columns[modes.column] != "Intercept"
        axes.set_xlabel(f"Deviation in {'slope' if is_slope else 'intercept'}")
        style.set_title(axes, modes.heading, int(9 * width))
    return grid.close(*_caption(fit_labels, panels, level))


def _draw_named(axes: Axes, modes: Modes, order: Integers, level: float) -> None:
    """Draw each level on a line that has its name."""
    estimates, y = modes.estimates[order], range(len(order))
    axes.hlines(y, *modes.intervals(level)[:, order], color=style.BLUE, lw=1.3, gid="band")
    style.draw_estimates(axes, estimates, y, ms=6 if len(order) <= 30 else 5)
    names = [style.escape_text(shorten(name, _MOST_LETTERS)) for name in modes.names.levels(order)]
    axes.set_yticks(y, names, fontsize=style.SMALL - (len(order) > 30))
    axes.set_ylim(-0.7, len(order) - 0.3)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _draw_ranked(axes: Axes, modes: Modes, order: Integers, level: float, *, named: bool) -> None:
    """Draw the levels by rank, naming only the lowest and the highest."""
    ranks = spaced_ranks(len(order))
    estimates, (low, high) = modes.estimates[order[ranks]], modes.intervals(level)[:, order[ranks]]
    draw_by_rank(axes, ranks, estimates, low, high)
    for end, inner, offset in [(0, 1, (1, -7)), (-1, -2, (-1, 7))] if named else ():
        if not np.isclose(estimates[end], estimates[inner], atol=0):  # a tie has no extreme
            (name,) = modes.names.levels([order[end]])
            at = estimates[end], ranks[end] + 1
            style.annotate(axes, shorten(name, _MOST_LETTERS), at, offset, style.MUTED)
    axes.set_ylim(0.7 - 0.07 * len(order), 0.3 + 1.07 * len(order))


def draw_by_rank(
    axes: Axes, ranks: Integers, estimates: Floats, low: Floats, high: Floats, **props: Any
) -> None:
    """Draw estimates and their intervals at their `spaced_ranks`."""
    alpha, size = (np.interp(len(ranks), [60, 600], ends) for ends in ([0.6, 0.2], [4, 2]))
    axes.hlines(ranks + 1, low, high, color=style.BLUE, lw=0.7, alpha=alpha, gid="band")
    style.draw_estimates(axes, estimates, ranks + 1, ms=size, mew=0, **props)
    axes.set_ylabel(f"Rank among {ranks.max(initial=-1) + 1:,}")
    style.set_integer_ticks(axes.yaxis)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(False)


def _caption(labels: Labels, panels: Sequence[Modes], level: float) -> Iterator[str]:
    scale = figure.prediction_label(labels, "link")
    scale = scale if scale == labels.response else scale[0].lower() + scale[1:]
    points = "conditional modes"
    lines = f"{formatting.level(level)} intervals, which take the other parameters as known"
    if labels.fit.can("posterior"):
        points, lines = "posterior means", figure.describe_intervals([labels.fit], level)
    if labels.fit.family.ordered:
        yield f"Points: {points}; positive ones favour higher {labels.response}."
    else:
        yield f"Points: {points}, on the scale of {scale}."
    yield f"Lines: {lines}."
    if not all(each.std_errors.any() for each in panels):
        yield "Effects whose variance is estimated as 0 are all 0."
    if max(len(each.estimates) for each in panels) > MOST_DRAWN:
        yield f"The extremes and evenly spaced ranks are drawn, {MOST_DRAWN:,} in all."
