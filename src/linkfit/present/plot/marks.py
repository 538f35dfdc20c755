"""The marks that plots are made of. Each has a ``gid``, by which it can be found and restyled."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from linkfit.arrays import Floats
from linkfit.present.plot.style import BLUE, GREY, MUTED, SMALL, dashes, marker, plain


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
