"""Colours, type and marks that all the plots share."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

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
