"""The axes that a plot draws on, with its legend and caption.

Nothing here reads or sets ``rcParams`` for effect: each artist is given its own look, which it
therefore keeps whenever and wherever it is drawn.
"""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple, TypeAlias

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.text import Text

from linkfit.display import printable
from linkfit.errors import LimitError, OptionError, counted
from linkfit.present.plot.style import MUTED, SMALL, TEXT, dress, fonts, plain

Target: TypeAlias = Axes | FigureBase | Iterable[Axes] | None
"""Where to draw: a plot of several panels divides an ``Axes``, or takes one for each."""

Drawn: TypeAlias = Axes | FigureBase
"""The ``Axes`` that was given, if the plot fits in it; otherwise the figure."""

MOST_PANELS = 36

_CHARACTER = 0.56 * SMALL / 72  # inches, on average


class Key(NamedTuple):
    """A legend."""

    handles: Sequence[Artist]
    names: Sequence[str]
    title: str = ""


class Plot(Figure):
    """A figure that a notebook shows once, though it is both new and the value of a cell."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)  # or it would be shown again, with the cell's other open figures
        return {}


@dataclass(frozen=True)
class Sheet:
    """Panels in rows."""

    axes: Sequence[Axes]
    columns: int
    drawn: Drawn

    whole: FigureBase | None
    """The figure, if the plot has it all to itself."""

    @staticmethod
    def open(
        target: Target,
        count: int = 1,
        *,
        columns: int | None = None,
        size: tuple[float, float] | None = None,
        widths: Sequence[float] | None = None,
    ) -> "Sheet":
        """So many panels. In a new figure, each is of this size in inches."""
        if count > MOST_PANELS:
            raise LimitError(
                f"This plot would have {count:,} panels, and the limit is {MOST_PANELS}. Ask for fewer."
            )
        if columns is not None and (not isinstance(columns, int) or columns < 1):
            raise OptionError(f"columns must be a whole number, 1 or more, not {columns!r}.")
        columns = min(columns or (2 if count == 4 else 3 if count <= 9 else 4), count)
        rows = ceil(count / columns)
        if target is None or isinstance(target, FigureBase):
            width, height = size or (
                (5.2, 3.5) if count == 1 else (3.1 if columns < 3 else 2.5, 2.5)
            )
            figure = _figure(target, (max(columns * width + 0.4, 4.2), rows * height + 0.5))
            cells = figure.add_gridspec(rows, columns, width_ratios=widths)
            axes = [figure.add_subplot(cells[place]) for place in range(count)]
            sheet = Sheet(axes, columns, figure, figure)
        else:
            sheet = _within(target, count, columns, widths)
        for each in sheet.axes:
            dress(each)
        return sheet

    def share_y(self, label: str) -> None:
        """Give the panels one vertical scale, labelled at the start of each row."""
        low, high = np.transpose([each.get_ylim() for each in self.axes])
        for place, each in enumerate(self.axes):
            each.set_ylim(low.min(), high.max())
            each.tick_params(labelleft=place % self.columns == 0)
            each.set_ylabel(
                "" if place % self.columns else plain(label, 34 if len(self.axes) > 1 else 44)
            )

    def close(self, *caption: str, key: Key | None = None, above: bool = False) -> Drawn:
        """Add the legend beside or above the first row, and some sentences under the last."""
        if key and len(key.names) > 1 and above:
            across = max(48 // (max(map(len, key.names)) + 6), 1)
            legend(self.axes[0], key, 60, loc="lower left", bbox_to_anchor=(0, 1.01), ncols=across)
        elif key and len(key.names) > 1:
            legend(self.axes[self.columns - 1], key, 24, loc="upper left", bbox_to_anchor=(1.01, 1))
            if isinstance(self.whole, Plot):
                longest = min(max(map(len, [*key.names, key.title])), 24)
                self.whole.set_figwidth(self.whole.get_figwidth() + 0.4 + longest * _CHARACTER)
        texts = [text for each in self.axes for text in each.findobj(Text)]
        if sentences := " ".join(filter(None, caption)):
            texts.append(self._caption(printable(sentences)))
        for text in texts:
            text.set(fontfamily=fonts(), usetex=False)
        return self.drawn

    def _caption(self, sentences: str) -> Text:
        last = self.axes[(len(self.axes) - 1) // self.columns * self.columns]
        pixels = self.whole.bbox.width if self.whole else last.bbox.width * self.columns
        letters = max(int((pixels / last.figure.dpi - 0.2) / _CHARACTER), 20)
        lines = textwrap.wrap(sentences, letters, break_on_hyphens=False)
        text = "\n".join(map(plain, lines))
        look: dict[str, Any] = {"fontsize": SMALL, "color": MUTED, "ha": "left", "gid": "caption"}
        if self.whole:
            return self.whole.supxlabel(text, x=0.012, linespacing=1.3, **look)
        place = "axes fraction", last.xaxis.label
        return last.annotate(text, (0, 0), (0, -6), place, "offset points", va="top", **look)


def legend(axes: Axes, key: Key, width: int = 60, **place: Any) -> None:
    """A legend of exactly these entries, even those that start with an underscore."""
    axes.legend(
        key.handles,
        [plain(name, width) for name in key.names],
        title=plain(key.title, width) or None,
        alignment="left",
        frameon=False,
        fontsize=TEXT - 0.5,
        title_fontsize=TEXT,
        handlelength=1.8,
        borderaxespad=0.2,
        **place,
    )


def _figure(given: FigureBase | None, size: tuple[float, float]) -> FigureBase:
    if given is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=size, layout="constrained", FigureClass=Plot)
    if given.axes:
        raise OptionError("The figure given as ax= already has axes. Give one of them instead.")
    if isinstance(given, Figure):
        if given.get_layout_engine() is None:
            given.set_layout_engine("constrained")
        if list(given.get_size_inches()) == list(mpl.rcParams["figure.figsize"]):
            given.set_size_inches(size)
    return given


def _within(
    target: Axes | Iterable[Axes], count: int, columns: int, widths: Sequence[float] | None
) -> Sheet:
    axes = list(np.ravel(np.array(target, dtype=object)))
    if not all(isinstance(each, Axes) for each in axes):
        raise OptionError(f"ax takes matplotlib axes or a figure, not {type(target).__name__}.")
    if len(axes) == count:
        across = len({round(each.get_position().x0, 3) for each in axes})
        return Sheet(axes, across, target if isinstance(target, Axes) else axes[0].figure, None)
    if len(axes) != 1 or (cell := axes[0].get_subplotspec()) is None:
        raise OptionError(
            f"This plot has {counted(count, 'panel')}, but ax= gives {len(axes)}. Give as many, "
            "or one subplot to divide."
        )
    figure, cells = (
        axes[0].figure,
        cell.subgridspec(ceil(count / columns), columns, width_ratios=widths),
    )
    axes[0].remove()
    return Sheet(
        [figure.add_subplot(cells[place]) for place in range(count)], columns, figure, None
    )
