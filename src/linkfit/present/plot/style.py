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

from linkfit.arrays import Floats
from linkfit.display import printable, text_width

BLUE, RED, GREY, MUTED = "#0072B2", "#D55E00", "#8A8F98", "#5F6670"
TEXT, SMALL = 9.5, 8.0

_DISTINCT = (BLUE, RED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
"""Okabe and Ito's colours for the colour-blind, less the yellow, which is lost on white."""

_DASHES = ("-", (0, (5, 1.6)), (0, (1.2, 1.4)), (0, (5, 1.4, 1.2, 1.4)))
_MARKERS = "os^DvP<X>"

_OTHER_SCRIPTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
)
"""Fonts of Linux, macOS and Windows for the scripts that matplotlib's own lacks."""

_BEYOND_DEJAVU = re.compile(r"[\u0900-\u1cff\u2c00-\U0010ffff]")


def fonts(text: str) -> list[str]:
    """The user's font, and then those to fall back on for a letter that it lacks."""
    usual = [*mpl.rcParams["font.family"], "DejaVu Sans"]
    if not _BEYOND_DEJAVU.search(text):  # matplotlib complains of a spare font that has no bold
        return usual
    return usual + sorted(
        set(font_manager.get_font_names()).intersection(_OTHER_SCRIPTS), key=_OTHER_SCRIPTS.index
    )


def plain(text: str, width: int | None = None) -> str:
    r"""Users' text, wrapped, and safe from being read as mathematics.

    >>> print(plain("from $1 to $2"))
    from \$1 to \$2
    """
    text = printable(text)
    if width and len(text) > width:
        text = textwrap.fill(text, width, max_lines=3, placeholder="…")
    return text.replace("$", r"\$")


def colours(count: int, *, ordered: bool = False) -> list[Any]:
    """Colours that are told apart; for values in order, from light to dark."""
    if count == 1 or (count <= len(_DISTINCT) and not ordered):
        return list(_DISTINCT[:count])
    return [tuple(colour) for colour in mpl.colormaps["viridis"](np.linspace(0.72, 0.05, count))]


def dashes(place: int) -> Any:
    """A pattern of line, so that series differ in black and white too."""
    return _DASHES[place % len(_DASHES)]


def marker(place: int) -> str:
    """A shape of point, for the same reason."""
    return _MARKERS[place % len(_MARKERS)]


def dress(axes: Axes) -> None:
    """Two light spines and a faint grid."""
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


def name(axes: Axes, x: str = "", y: str = "", heading: str = "", *, width: int = 36) -> None:
    """Label the axes and the panel, in lines of so many letters."""
    axes.set_xlabel(plain(x, width))
    axes.set_ylabel(plain(y, width))
    if heading:
        title(axes, heading, width)


def title(axes: Axes, text: str, width: int = 36) -> None:
    """Head a panel."""
    axes.set_title(plain(text, width), loc="left", fontsize=TEXT, fontweight="bold")


def levels_on(axes: Axes, names: Sequence[str], room: int = 56) -> None:
    """Levels at 0, 1, 2... across the page. They slant if they have no ``room``, in letters."""
    shown = range(0, len(names), (len(names) - 1) // (room * 2 // 5) + 1)
    each = room // len(shown)
    if any(text_width(word) > each for name in names for word in name.split()):
        # Long names most often differ at their ends.
        brief = [name if len(name) <= 20 else f"{name[:11]}…{name[-8:]}" for name in names]
        look: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(shown, [plain(brief[place]) for place in shown], **look)
    else:
        axes.set_xticks(shown, [plain(names[place], each) for place in shown])
    axes.set_xlim(-0.6, len(names) - 0.4)


def counts_on(axis: Axis, starts: Floats) -> None:
    """Bins of counts at 0, 1, 2..., given the least count of each. The last is open."""
    last, wide = len(starts) - 1, bool((np.diff(starts) > 1).any())
    ticks = ticker.MaxNLocator(4 if wide else 7, steps=[1, 2, 5, 10], integer=True)
    places = [
        int(t) for t in ticks.tick_values(0, last) if 0 <= t < last * (0.82 if wide else 0.88)
    ]
    ends = (dict.fromkeys(f"{end:.0f}" for end in (starts[p], starts[p + 1] - 1)) for p in places)
    axis.set_ticks([*places, last], [*map("\N{EN DASH}".join, ends), f"{starts[-1]:.0f}+"])


def scale_for(axis: Axis, kind: str) -> None:
    """Show dates as dates. Both linkfit and matplotlib count them in days from 1970."""
    if kind in ("date", "instant"):
        locator = dates.AutoDateLocator(minticks=2, maxticks=5)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def whole_numbers(axis: Axis) -> None:
    """Ticks at whole numbers only."""
    axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def line(axes: Axes, x: Any, y: Any, colour: Any = BLUE, place: int = 0, **look: Any) -> Line2D:
    """A curve, with the dashes of its ``place`` in the legend."""
    look = {"linestyle": dashes(place), "linewidth": 1.8, "gid": "estimate", "zorder": 3, **look}
    return axes.plot(x, y, color=colour, **look)[0]


def estimates(
    axes: Axes, x: Any, y: Any, colour: Any = BLUE, place: int = 0, **look: Any
) -> Line2D:
    """Estimates, with the marker of their ``place`` in the legend."""
    usual = {"marker": marker(place), "ms": 7, "mec": "white", "mew": 0.7, "zorder": 4}
    return line(axes, x, y, colour, **{**usual, "linestyle": "", **look})


def band(axes: Axes, x: Any, low: Any, high: Any, colour: Any = BLUE, **look: Any) -> None:
    """An interval along a curve."""
    axes.fill_between(x, low, high, color=colour, **{"alpha": 0.17, "lw": 0, "gid": "band", **look})


def ranges(axes: Axes, x: Any, low: Any, high: Any, colour: Any = BLUE, **look: Any) -> None:
    """An interval at each of some places."""
    axes.vlines(x, low, high, color=colour, **{"lw": 1.8, "gid": "band", "zorder": 3, **look})


def bars(axes: Axes, x: Any, heights: Any, width: Any = 0.86, **look: Any) -> Artist:
    """Observed frequencies. The first bar is given back, for a legend."""
    look = {"color": GREY, "alpha": 0.45, "lw": 0, "gid": "observed", **look}
    return axes.bar(x, heights, width, **look)[0]


def dots(axes: Axes, x: Any, y: Any, among: int, colour: Any = MUTED, **look: Any) -> None:
    """Observations, which are smaller and fainter the more there are ``among``."""
    size = np.interp(np.log10(max(among, 1)), [1.5, 3.3], [22, 7])
    alpha = np.interp(among, [50, 1500], [0.55, 0.24])
    look = {"s": size, "alpha": alpha, "linewidths": 0, "gid": "points", "zorder": 1.5, **look}
    axes.scatter(x, y, color=colour, **look)


def rug(axes: Axes, x: Any, colour: Any, height: float | None = None, **look: Any) -> None:
    """A tick for each observation, at a height in the data or else on the axis."""
    where = axes.get_xaxis_transform() if height is None else axes.transData
    alpha = float(np.interp(len(x), [50, 1000], [0.7, 0.2]))
    look = {"ms": 6, "mew": 0.7, "alpha": alpha, "gid": "points", **look}
    axes.plot(x, np.full(len(x), height or 0.015), "|", color=colour, transform=where, **look)


def note(
    axes: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], colour: Any
) -> None:
    """A few words, so many points away from a place in the data."""
    backing = {"facecolor": axes.get_facecolor(), "alpha": 0.7, "linewidth": 0, "pad": 0.5}
    words = axes.annotate(plain(text), at, offset, textcoords="offset points", gid="note", zorder=5)
    words.set(fontsize=SMALL, color=colour, va="center", ha="left" if offset[0] > 0 else "right")
    words.set(in_layout=False, bbox=backing)


def guide(axes: Axes, *, x: float | None = None, y: float | None = None) -> None:
    """A line of reference."""
    look: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": (0, (4, 3)), "zorder": 1}
    if x is not None:
        axes.axvline(x, **look)
    if y is not None:
        axes.axhline(y, **look)


def diagonal(axes: Axes) -> None:
    """The line on which the two axes agree."""
    start = float(np.mean(axes.get_xlim()))
    axes.axline((start, start), slope=1, color=GREY, linewidth=0.9, linestyle=(0, (4, 3)), zorder=1)


def jitter(count: int, reach: float, seed: int = 0) -> Floats:
    """Shifts that part coincident points, and are the same every time."""
    return np.random.default_rng(seed).uniform(-reach, reach, count)


def parted(values: Floats, seed: int) -> Floats:
    """The values, jittered if they are few and much repeated."""
    if not 1 < len(distinct := np.unique(values)) < min(len(values) / 5, 30):
        return values
    return values + jitter(len(values), 0.2 * np.diff(distinct).min(), seed)
