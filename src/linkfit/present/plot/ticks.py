"""Tick labels that never overprint: levels are wrapped or turned, and collisions are thinned."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from math import radians, sin

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text

from linkfit.present.plot import style

_SIZE = style.SMALL + 0.5
_GAP = 0.4  # between neighbouring labels, in font sizes
_LINE = 1.05  # the least distance between parallel lines of text, in font sizes
_MOST_LINES, _MOST_LETTERS = 3, 34


def write_levels(axes: Axes, depth: float) -> float:
    """Label an axis of levels: upright if the names fit when wrapped, else slanted or vertical.

    A turned name is shortened to reach at most ``depth`` points below the axis. The result is the
    depth that the names take.
    """
    locator = axes.xaxis.get_major_locator()
    assert isinstance(locator, style.LevelLocator)
    names, (low, high) = locator.names, axes.get_xlim()
    places = range(0, len(names) * locator.step, locator.step)
    room = locator.step * axes.bbox.width * 72 / axes.figure.dpi / (high - low)
    for letters in range(min(max(map(len, names)), 60) + 1, 0, -1):
        wrapped = [textwrap.wrap(name, letters, break_long_words=False) or [""] for name in names]
        if max(map(len, wrapped)) > _MOST_LINES:
            break
        widths = [max(map(_width, lines)) for lines in wrapped]
        spans = [(left + right) / 2 for left, right in pairwise(widths)] or widths
        if max(spans) + 2 * _GAP * _SIZE <= room:
            axes.set_xticks(places, list(map(_join, wrapped)))
            return 1.2 * _SIZE * max(map(len, wrapped))
    angle = 45 if 0.8 * room * sin(radians(45)) > _LINE * _SIZE else 90
    letters = int(max(min(depth / sin(radians(angle)) / (0.55 * _SIZE), _MOST_LETTERS), 8))
    has_two_lines = 0.8 * room * sin(radians(angle)) > 2.6 * _SIZE
    turned = [
        (has_two_lines and _halve(name, letters)) or [shorten(name, letters)] for name in names
    ]
    axes.set_xticks(
        places,
        list(map(_join, turned)),
        rotation=angle,
        ha="right",
        va="top" if angle < 90 else "center",
        rotation_mode="anchor",
    )
    return max(_width(line) for lines in turned for line in lines) * sin(radians(angle))


class TickThinner(Artist):
    """Just before an axis is drawn, hides all but every k-th label, for the least k that fits.

    It measures the labels as they are then, so it holds for any size of figure, font or format.
    """

    def __init__(self, axis: Axis) -> None:
        super().__init__()
        self._axis, self._hidden = axis, list[Text]()
        self.set(zorder=-1e9, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        """Hide the labels that would collide."""
        for label in self._hidden:
            label.set_visible(True)
        axis = self._axis
        axis.get_majorticklabels()  # which brings their text and places up to date
        places, (low, high) = axis.get_majorticklocs(), sorted(axis.get_view_interval())
        slack = 1e-10 * (high - low)
        labels = [
            label
            for place, tick in zip(places, axis.get_major_ticks(len(places)), strict=True)
            for label in [tick.label1 if tick.label1.get_visible() else tick.label2]
            if low - slack <= place <= high + slack and label.get_visible() and label.get_text()
        ]
        spans = [self._span(label, renderer) for label in labels]
        step = next((k for k in range(1, len(spans)) if _are_apart(spans[::k])), len(spans))
        self._hidden = [label for index, label in enumerate(labels) if index % step]
        for label in self._hidden:
            label.set_visible(False)

    def _span(self, label: Text, renderer: RendererBase) -> tuple[float, float]:
        """The stretch of the axis that a label needs to itself, in pixels."""
        box = label.get_window_extent(renderer)
        size = float(label.get_fontsize()) * self._axis.axes.figure.dpi / 72
        if self._axis is self._axis.axes.yaxis:
            return box.y0 + 0.1 * size, box.y1 - 0.1 * size  # a box is taller than its letters
        if slope := abs(sin(radians(label.get_rotation()))):
            lines = 1 + label.get_text().count("\n")
            anchor = label.get_transform().transform(label.get_position())[0]
            return anchor, anchor + min(lines * _LINE * size / slope, box.width)
        return box.x0, box.x1 + _GAP * size


def thin_ticks(axes: Axes) -> None:
    """Keep the tick labels of these axes, and of any secondary ones, from overprinting."""
    if not any(isinstance(artist, TickThinner) for artist in axes.artists):
        for each in (axes, *axes.child_axes):
            axes.add_artist(TickThinner(each.xaxis))
            axes.add_artist(TickThinner(each.yaxis))


def _are_apart(spans: Sequence[tuple[float, float]]) -> bool:
    return all(left[1] <= right[0] for left, right in pairwise(sorted(spans)))


def _join(lines: Sequence[str]) -> str:
    return "\n".join(map(style.escape_text, lines))


def _halve(name: str, letters: int) -> list[str]:
    """Break a long name into two lines of at most so many letters; none, if it cannot be."""
    lines = textwrap.wrap(name, max(len(name) * 2 // 3, 12), break_long_words=False)
    return lines if len(lines) == 2 and max(map(len, lines)) <= letters else []


def shorten(name: str, letters: int) -> str:
    """Drop the middle of a long name, since names most often differ at their ends."""
    tail = letters * 2 // 5
    return name if len(name) <= letters else f"{name[: letters - tail - 1]}…{name[-tail:]}"


def _width(line: str) -> float:
    return style.measure(line, _SIZE)
