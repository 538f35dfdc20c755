"""The colours, fonts and marks that all plots share. Each mark has a ``gid`` for restyling."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import dates, font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from linkfit.arrays import Floats
from linkfit.display import printable, text_width

BLUE, RED, GREY, MUTED = "#0072B2", "#D55E00", "#8A8F98", "#5F6670"
TEXT, SMALL = 9.5, 8.0

_DISTINCT = (BLUE, RED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
"""Okabe and Ito's colours for the colour-blind, less the yellow, which is lost on white."""

_DASHES = ("-", (0, (5, 1.6)), (0, (1.2, 1.4)), (0, (5, 1.4, 1.2, 1.4)))
_MARKERS = "os^DvP<X>"
_MOST_LABELS = 120

_OTHER_SCRIPTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
)
"""Fonts of Linux, macOS and Windows for the scripts that matplotlib's own lacks."""

_BEYOND_DEJAVU = re.compile(r"[\u0900-\u1cff\u2c00-\U0010ffff]")


def fonts(text: str) -> list[str]:
    """The user's font, followed by fallbacks for any characters that it lacks."""
    usual = [*mpl.rcParams["font.family"], "DejaVu Sans"]
    if not _BEYOND_DEJAVU.search(text):  # matplotlib complains of a spare font that has no bold
        return usual
    return usual + sorted(
        set(font_manager.get_font_names()).intersection(_OTHER_SCRIPTS), key=_OTHER_SCRIPTS.index
    )


def measure(line: str, size: float, weight: str = "normal") -> float:
    """The width of a line of text in points; an estimate, for scripts that the font may lack."""
    if _BEYOND_DEJAVU.search(line):
        return 0.62 * size * text_width(line)
    font = font_manager.FontProperties(family=fonts(line), size=size, weight=weight)
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


def escape_text(text: str, width: int | None = None) -> str:
    r"""Wrap the user's text, and escape it so that matplotlib does not read it as mathematics.

    >>> print(escape_text("from $1 to $2"))
    from \$1 to \$2
    """
    text = printable(text)
    if width and len(text) > width:
        text = textwrap.fill(text, width, max_lines=3, placeholder="…")
    return text.replace("$", r"\$")


def colours(count: int, *, ordered: bool = False) -> list[Any]:
    """Colours for ``count`` series: distinct hues or, if ``ordered``, light to dark."""
    if count == 1 or (count <= len(_DISTINCT) and not ordered):
        return list(_DISTINCT[:count])
    return [tuple(colour) for colour in mpl.colormaps["viridis"](np.linspace(0.72, 0.05, count))]


def dashes(index: int) -> Any:
    """The line style of a series, so that series also differ in black and white."""
    return _DASHES[index % len(_DASHES)]


def marker(index: int) -> str:
    """The marker shape of a series, so that series also differ in black and white."""
    return _MARKERS[index % len(_MARKERS)]


def style_axes(axes: Axes) -> None:
    """Apply the common style: two light spines and a faint grid."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set(color=GREY, linewidth=0.8)
    axes.tick_params(color=GREY, length=3, width=0.8, labelsize=SMALL + 0.5)
    axes.grid(False)
    axes.grid(axis="y", color=GREY, alpha=0.18, linewidth=0.6)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(TEXT)
        axis.get_offset_text().set_fontsize(SMALL)
        axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=3))


def label_axes(axes: Axes, x: str = "", y: str = "", heading: str = "", *, width: int = 36) -> None:
    """Set the axis labels and the panel's title, wrapped at ``width`` characters."""
    axes.set_xlabel(escape_text(x, width))
    axes.set_ylabel(escape_text(y, width))
    if heading:
        set_title(axes, heading, width)


def set_title(axes: Axes, text: str, width: int = 36) -> None:
    """Set a panel's title, wrapped at ``width`` characters."""
    axes.set_title(escape_text(text, width), loc="left", fontsize=TEXT, fontweight="bold")


class LevelLocator(ticker.FixedLocator):
    """Ticks at 0, 1, 2... for levels, whose names wait until the axis has its final length."""

    def __init__(self, names: Sequence[str]) -> None:
        self.step = (len(names) - 1) // _MOST_LABELS + 1
        self.names = list(map(printable, names[:: self.step]))
        super().__init__(range(0, len(names), self.step))


def set_level_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Put levels along the x axis. `ticks.write_levels` labels them, as a plot is closed."""
    axes.xaxis.set_major_locator(LevelLocator(names))
    axes.xaxis.set_major_formatter(ticker.NullFormatter())
    axes.set_xlim(-0.6, len(names) - 0.4)


def set_count_ticks(axis: Axis, starts: Floats) -> None:
    """Label bins of counts at 0, 1, 2..., given each bin's lowest count. The last is open-ended."""
    last, wide = len(starts) - 1, bool((np.diff(starts) > 1).any())
    ticks = ticker.MaxNLocator(5 if wide else 7, steps=[1, 2, 5, 10], integer=True)
    places = [
        int(t) for t in ticks.tick_values(0, last) if 0 <= t < last * (0.82 if wide else 0.88)
    ]
    ends = (dict.fromkeys(f"{end:.0f}" for end in (starts[p], starts[p + 1] - 1)) for p in places)
    axis.set_ticks([*places, last], [*map("\N{EN DASH}".join, ends), f"{starts[-1]:.0f}+"])


def set_date_ticks(axis: Axis, kind: str) -> None:
    """Show dates if the variable holds them. linkfit and matplotlib both count days from 1970."""
    if kind in ("date", "instant"):
        locator = dates.AutoDateLocator(minticks=2, maxticks=5)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def set_integer_ticks(axis: Axis) -> None:
    """Put ticks at whole numbers only."""
    axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def draw_line(
    axes: Axes, x: Any, y: Any, colour: Any = BLUE, index: int = 0, **props: Any
) -> Line2D:
    """Draw a curve, in the line style of the series with this ``index``."""
    props = {"linestyle": dashes(index), "linewidth": 1.8, "gid": "estimate", "zorder": 3, **props}
    return axes.plot(x, y, color=colour, **props)[0]


def draw_estimates(
    axes: Axes, x: Any, y: Any, colour: Any = BLUE, index: int = 0, **props: Any
) -> Line2D:
    """Draw point estimates, with the marker of the series with this ``index``."""
    defaults = {"marker": marker(index), "ms": 7, "mec": "white", "mew": 0.7, "zorder": 4}
    return draw_line(axes, x, y, colour, **{**defaults, "linestyle": "", **props})


def draw_band(axes: Axes, x: Any, low: Any, high: Any, colour: Any = BLUE, **props: Any) -> None:
    """Shade an interval along a curve."""
    axes.fill_between(
        x, low, high, color=colour, **{"alpha": 0.17, "lw": 0, "gid": "band", **props}
    )


def draw_intervals(
    axes: Axes, x: Any, low: Any, high: Any, colour: Any = BLUE, **props: Any
) -> None:
    """Draw an interval as a vertical line at each ``x``."""
    axes.vlines(x, low, high, color=colour, **{"lw": 1.8, "gid": "band", "zorder": 3, **props})


def draw_bars(axes: Axes, x: Any, heights: Any, width: Any = 0.86, **props: Any) -> Artist:
    """Draw observed frequencies as bars, and return the first bar for use in a legend."""
    props = {"color": GREY, "alpha": 0.45, "lw": 0, "gid": "observed", **props}
    return axes.bar(x, heights, width, **props)[0]


def draw_points(axes: Axes, x: Any, y: Any, total: int, colour: Any = MUTED, **props: Any) -> None:
    """Draw observations, smaller and fainter the larger the ``total`` in the panel."""
    size = np.interp(np.log10(max(total, 1)), [1.5, 3.3], [22, 7])
    alpha = np.interp(total, [50, 1500], [0.55, 0.24])
    props = {"s": size, "alpha": alpha, "linewidths": 0, "gid": "points", "zorder": 1.5, **props}
    axes.scatter(x, y, color=colour, **props)


def mark_points_beyond(axes: Axes) -> int:
    """Put an arrowhead on the edge for each observation beyond the axes, and count them."""
    (left, right), (bottom, top), count = axes.get_xlim(), axes.get_ylim(), 0
    props: dict[str, Any] = {"ms": 4.5, "mew": 0, "ls": "", "alpha": 0.5, "gid": "beyond"}
    props |= {"scalex": False, "scaley": False}
    for points in [each for each in axes.collections if each.get_gid() == "points"]:
        x, y = np.asarray(points.get_offsets()).T
        props["color"] = np.vstack([points.get_facecolor(), points.get_edgecolor()])[0, :3]
        # These are matplotlib's codes for carets that point left, right, up and down.
        heads = np.select([x < left, x > right, y > top, y < bottom], [4, 5, 6, 7])
        for head in np.unique(heads[heads > 0]).tolist():
            beyond = heads == head
            count += int(beyond.sum())
            if head < 6:
                at = np.full(beyond.sum(), head - 4), y[beyond].clip(bottom, top)
                props["transform"] = axes.get_yaxis_transform()
            else:
                at = x[beyond], np.full(beyond.sum(), 7 - head)
                props["transform"] = axes.get_xaxis_transform()
            axes.plot(*at, marker=head, **props)
    return count


def draw_rug(axes: Axes, x: Any, colour: Any, height: float | None = None, **props: Any) -> None:
    """Draw a tick for each observation, at a ``height`` in data units or else on the x axis."""
    where = axes.get_xaxis_transform() if height is None else axes.transData
    alpha = float(np.interp(len(x), [50, 1000], [0.7, 0.2]))
    props = {"ms": 6, "mew": 0.7, "alpha": alpha, "gid": "points", **props}
    axes.plot(x, np.full(len(x), height or 0.015), "|", color=colour, transform=where, **props)


def annotate(
    axes: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], colour: Any
) -> None:
    """Write a short label at an ``offset``, in points, from a position in the data."""
    backing = {"facecolor": axes.get_facecolor(), "alpha": 0.7, "linewidth": 0, "pad": 0.5}
    annotation = axes.annotate(
        escape_text(text), at, offset, textcoords="offset points", gid="note", zorder=5
    )
    annotation.set(
        fontsize=SMALL, color=colour, va="center", ha="left" if offset[0] > 0 else "right"
    )
    annotation.set(in_layout=False, bbox=backing)


def draw_reference_line(axes: Axes, *, x: float | None = None, y: float | None = None) -> None:
    """Draw a dashed reference line at ``x``, at ``y``, or at both."""
    props: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": (0, (4, 3)), "zorder": 1}
    if x is not None:
        axes.axvline(x, **props)
    if y is not None:
        axes.axhline(y, **props)


def draw_diagonal(axes: Axes) -> None:
    """Draw the line y = x."""
    start = float(np.mean(axes.get_xlim()))
    axes.axline((start, start), slope=1, color=GREY, linewidth=0.9, linestyle=(0, (4, 3)), zorder=1)


def jitter(count: int, half_width: float, seed: int = 0) -> Floats:
    """Uniform random shifts that separate overlapping points, and are the same on every run."""
    return np.random.default_rng(seed).uniform(-half_width, half_width, count)


def jitter_if_discrete(values: Floats, seed: int) -> Floats:
    """Jitter values if they have few distinct values, each repeated often."""
    if not 1 < len(distinct := np.unique(values)) < min(len(values) / 5, 30):
        return values
    return values + jitter(len(values), 0.2 * np.diff(distinct).min(), seed)
