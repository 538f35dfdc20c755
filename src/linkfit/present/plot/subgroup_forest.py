"""The forest plot of a subgroup analysis: its table, with the estimates drawn in the middle."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from linkfit import limits
from linkfit.errors import OptionError, type_name
from linkfit.formatting import capitalise
from linkfit.inference.effects.subgroups import Subgroups
from linkfit.present.labels import check_labels
from linkfit.present.plot import forest, style
from linkfit.present.plot.figure import FigureOrAxes, PanelGrid, Target
from linkfit.present.tables.layout import TableLayout, TableRow
from linkfit.present.tables.subgroups import lay_out_subgroups

_SIZE, _GUTTER, _INDENT = style.TEXT - 0.5, 13.0, 9.0  # points
_INK = "#222222"


class _TextColumn(NamedTuple):
    """A column of text beside the plot, already wrapped and escaped."""

    heading: str
    cells: Sequence[str]

    @property
    def width(self) -> float:
        """Its width in points, with the gutter."""
        lines = {line for text in (self.heading, *self.cells) for line in text.splitlines()}
        return _GUTTER + max((style.measure(line, _SIZE, "bold") for line in lines), default=0)


def subgroups(
    result: Subgroups,
    *,
    labels: Mapping[str, str] | None = None,
    favours: tuple[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot `linkfit.subgroups` as trials do: counts, a forest, estimates and tests of interaction.

    Parameters
    ----------
    favours
        Words for the two sides of no effect, such as ``("Drug better", "Placebo better")``.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial")
    >>> lf.subgroups(m, "smoke", by=["race", "ui"]).plot().axes[0].get_xlabel()
    'Odds ratio'
    """
    if not isinstance(result, Subgroups):
        raise OptionError(f"This plot takes the result of lf.subgroups, not {type_name(result)}.")
    if favours is not None and (isinstance(favours, str) or len(favours) != 2):
        raise OptionError("favours takes two labels, such as ('Drug better', 'Placebo better').")
    layout = lay_out_subgroups(result, check_labels(labels), 2)
    remedy = "Give fewer variables in by=."
    limits.check(len(layout.rows), forest.MOST_LINES, "The plot would have {} lines", remedy)
    place = 2 if result.counts.empty else 3  # of the estimates, among the table's columns
    left, right = _text_columns(layout, place)
    heights = np.array([1 + 0.65 * name.count("\n") for name in left[0].cells])
    ys = heights.cumsum() - heights / 2
    text_width = (sum(column.width for column in (*left, *right)) + _INDENT) / 72
    grid = PanelGrid.open(ax, size=(text_width + 2.4, 1.05 + 0.215 * heights.sum()))
    axes = grid.axes[0]

    estimated = [k for k, row in enumerate(layout.rows) if row.cells[place].text]
    values = np.array([_estimate_and_interval(layout.rows[k], place) for k in estimated])
    ends = forest.set_x_axis(axes, values, ratio=result.is_ratio)
    sizes = np.array([_size(layout.rows[k], place) for k in estimated])
    for k, (estimate, low, high), share in zip(estimated, values, sizes / sizes.max(), strict=True):
        if layout.rows[k].role == "level" or not ends[0] <= low <= high <= ends[1]:
            _draw_square(axes, ys[k], estimate, low, high, ends, share)
        else:
            corners = [low, estimate, high, estimate], ys[k] + np.array([0, 0.32, 0, -0.32])
            axes.fill(*corners, color=style.BLUE, linewidth=0, zorder=3, gid="overall")
    if len(result.arms) == 2 and ends[0] < values[0, 0] < ends[1]:
        axes.axvline(values[0, 0], color=style.BLUE, linewidth=0.8, linestyle=":", zorder=1)
    axes.axvline(float(result.is_ratio), color=style.MUTED, linewidth=0.9, zorder=1)

    _write_columns(axes, left, right, layout.rows, ys)
    axes.set(ylim=(heights.sum() + 0.2, -0.2), yticks=[])
    axes.spines["left"].set_visible(False)
    style.label_axes(axes, capitalise(result.measure))
    for text, side in zip(favours or (), (-1, 1), strict=False):
        words = style.escape_text(f"← {text}" if side < 0 else f"{text} →", 24)
        at = (float(result.is_ratio), 0), (5 * side, -19), axes.get_xaxis_transform()
        arrow = axes.annotate(words, *at, "offset points", fontsize=style.SMALL, gid="favours")
        arrow.set(ha="right" if side < 0 else "left", va="top")
        axes.xaxis.labelpad = max(axes.xaxis.labelpad, 18 + 10 * words.count("\n"))
    key = "A square's area shows the subgroup's size, and the diamond the overall interval."
    return grid.close(key, *layout.notes)


def _text_columns(layout: TableLayout, place: int) -> tuple[list[_TextColumn], list[_TextColumn]]:
    """The columns left and right of the plot. An estimate and its interval share one."""
    columns = []
    for k, column in enumerate(layout.columns):
        heading = style.escape_text(column.heading, 14)
        cells = [style.escape_text(row.cells[k].text, 34) for row in layout.rows]
        columns.append(_TextColumn(f"{heading}\n{column.spanner}".strip(), cells))
    estimates, intervals, *tests = columns[place:]
    both = [
        "not estimable"
        if row.cells[place].text and np.isnan(_estimate_and_interval(row, place)[0])
        else estimate + f" ({interval})" * bool(interval)
        for row, estimate, interval in zip(
            layout.rows, estimates.cells, intervals.cells, strict=True
        )
    ]
    heading = f"{style.escape_text(layout.columns[place].heading, 22)}\n({intervals.heading})"
    return columns[:place], [_TextColumn(heading, both), *tests]


def _write_columns(
    axes: Axes,
    left: Sequence[_TextColumn],
    right: Sequence[_TextColumn],
    rows: Sequence[TableRow],
    ys: Any,
) -> None:
    """Write the columns at fixed distances from the axes, with the labels first."""

    def write(text: str, side: int, x: float, y: float, **props: Any) -> None:
        at = (side, y), (x, 0), axes.get_yaxis_transform(), "offset points"
        props = {"ha": "center", "va": "center", "gid": "numbers", **props}
        if text:
            axes.annotate(text, *at, fontsize=_SIZE, annotation_clip=False, **props)

    names, *counts = left
    x = -sum(column.width for column in left) - _INDENT
    write(names.heading, 0, x, -0.3, ha="left", va="bottom", weight="bold", gid="heading")
    for name, row, y in zip(names.cells, rows, ys, strict=True):
        is_level = row.role == "level"
        font = {
            "weight": "normal" if is_level else "bold",
            "style": "italic" if row.role == "group" else "normal",
        }
        write(name, 0, x + _INDENT * is_level, y, ha="left", gid="label", **font)
    for side, x, columns in (0, -sum(column.width for column in counts), counts), (1, 0.0, right):
        for column in columns:
            centre, x = x + column.width / 2, x + column.width
            write(column.heading, side, centre, -0.3, va="bottom", weight="bold", gid="heading")
            for text, y in zip(column.cells, ys, strict=True):
                write(text, side, centre, y)


def _draw_square(
    axes: Axes,
    y: float,
    estimate: float,
    low: float,
    high: float,
    ends: tuple[float, float],
    share: float,
) -> None:
    """Draw a subgroup that has this share of the rows. An arrow marks what runs off the axis."""
    style.draw_line(axes, np.clip([low, high], *ends), [y, y], _INK, linewidth=1.1, gid="band")
    beyond = np.fmin(low, estimate) < ends[0], np.fmax(high, estimate) > ends[1]
    for end, arrow, runs_off in zip(ends, "<>", beyond, strict=True):
        if runs_off:
            style.draw_estimates(axes, end, y, _INK, marker=arrow, ms=6, clip_on=False, gid="arrow")
    if ends[0] <= estimate <= ends[1]:
        style.draw_estimates(axes, estimate, y, _INK, marker="s", ms=max(10 * share**0.5, 3), mew=0)


def _estimate_and_interval(row: TableRow, place: int) -> list[float]:
    cells = row.cells[place], *(row.cells[place + 1].parts or [row.cells[place + 1]] * 2)
    return [np.nan if cell.value is None else cell.value for cell in cells]


def _size(row: TableRow, place: int) -> float:
    """The number of observations, from the cells between the label and the estimate."""
    return sum((cell.parts or (cell,))[-1].value or 0.0 for cell in row.cells[1:place])
