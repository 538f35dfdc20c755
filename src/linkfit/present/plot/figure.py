"""The figure that a plot draws on, and what its axes, legend and caption say.

The axes that a plot draws on, with its legend and caption.

No ``rcParams`` are set, even for a moment. Each artist is given its own look, which it therefore
keeps whenever it is drawn.
"""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple, TypeAlias, cast

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Bbox, BboxTransform

from linkfit import formatting
from linkfit.data.columns import Column, Numbers, label_of
from linkfit.display import printable, text_width
from linkfit.errors import LimitError, OptionError, check_whole, counted, listing, type_name
from linkfit.families import Family, Tweedie
from linkfit.fitting.fit import Fit, check_fits
from linkfit.formula.values import scalars_of
from linkfit.inference.coefficients import estimates_risks
from linkfit.present.labels import Labels, family_words
from linkfit.present.plot.effects_data import Setting
from linkfit.present.plot.style import MUTED, SMALL, TEXT, dashes, dress, fonts, marker, plain

Target: TypeAlias = Axes | FigureBase | Iterable[Axes] | None
"""Where to draw: a plot of several panels divides an ``Axes``, or takes one for each."""

Drawn: TypeAlias = Axes | FigureBase
"""The ``Axes`` that was given, if the plot fits in it; otherwise the figure."""

MOST_PANELS = 36

_CHARACTER = 0.54 * SMALL / 72  # inches, on average


class Key(NamedTuple):
    """A legend."""

    handles: Sequence[Artist]
    names: Sequence[str]
    title: str = ""

    @staticmethod
    def of(names: Sequence[str], colours: Sequence[Any], title: str = "", *, lines: bool) -> "Key":
        """For series that are drawn as lines, or else as markers."""
        handles = [
            Line2D([], [], color=colour, linewidth=1.8, linestyle=dashes(place))
            if lines
            else Line2D([], [], color=colour, markersize=5.5, linestyle="", marker=marker(place))
            for place, colour in enumerate(colours)
        ]
        return Key(handles, names, title)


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

    resizable: bool = False
    """Whether its size is the plot's choice, rather than the user's."""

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
                f"This plot would have {count:,} panels, and the limit is {MOST_PANELS}."
            )
        check_whole("columns", columns, least=1, optional=True)
        columns = min(columns or (2 if count == 4 else 3 if count <= 9 else 4), count)
        rows = ceil(count / columns)
        if target is None or isinstance(target, FigureBase):
            width, height = size or (
                (5.2, 3.5) if count == 1 else (3.1 if columns < 3 else 2.5, 2.5)
            )
            figure, resizable = _figure(
                target, (max(columns * width + 0.4, 4.2), rows * height + 0.5)
            )
            cells = figure.add_gridspec(rows, columns, width_ratios=widths)
            axes = [figure.add_subplot(cells[place]) for place in range(count)]
            sheet = Sheet(axes, columns, figure, figure, resizable)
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
        if key and len(key.names) > 1:
            self._legend(key, above)
        texts = [text for each in self.axes for text in each.findobj(Text)]
        if sentences := " ".join(filter(None, caption)):
            texts.append(self._caption(printable(sentences)))
        for text in texts:
            text.set(fontfamily=fonts(text.get_text()), usetex=False)
        if self._root.get_layout_engine() is None:
            self._make_room()
        return self.drawn

    @property
    def _root(self) -> Figure:
        return _root_of(self.axes[0])

    def _legend(self, key: Key, above: bool) -> None:
        longest = max(map(text_width, [*key.names, key.title]))
        if above:
            across = max(44 // (longest + 6), 1)
            legend(self.axes[0], key, loc="lower left", bbox_to_anchor=(0, 1.01), ncols=across)
            return
        across = ceil(len(key.names) / 14)
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": across}
        legend(self.axes[self.columns - 1], key, 24, **place)
        if self.resizable:
            extra = across * (0.45 + min(longest, 24) * _CHARACTER)
            self._root.set_figwidth(self._root.get_figwidth() + extra)

    def _make_room(self) -> None:
        """With no layout engine to do it, shrink the panels until their text fits around them."""
        frame, dpi = Bbox.union([each.bbox for each in self.axes]).frozen(), self._root.dpi
        filled = Bbox.union([each.get_tightbbox() or frame for each in self.axes]).extents
        usual = frame.extents + dpi * np.array([-0.7, -0.5, 0.2, 0.3])
        room = usual.clip(4, np.tile(self._root.bbox.size, 2) - 4)
        excess = np.append((room - filled)[:2].clip(min=0), (room - filled)[2:].clip(max=0))
        smaller = Bbox.from_extents(*(frame.extents + excess))
        if excess.any() and min(smaller.width / frame.width, smaller.height / frame.height) > 0.25:
            move = BboxTransform(frame, smaller) + self.axes[0].figure.transSubfigure.inverted()
            for each in self.axes:
                each.set_position(each.bbox.transformed(move))
                each.set_in_layout(True)  # so that a later tight_layout still moves it

    def _caption(self, sentences: str) -> Text:
        last = self.axes[(len(self.axes) - 1) // self.columns * self.columns]
        pixels = last.figure.bbox.width if self.whole else last.bbox.width * self.columns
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


def _root_of(axes: Axes) -> Figure:
    return cast(Figure, axes.get_figure(root=True))


def _figure(given: FigureBase | None, size: tuple[float, float]) -> tuple[FigureBase, bool]:
    """A blank figure, and whether it has been given this size."""
    if given is None:
        from matplotlib import pyplot

        given = pyplot.figure(figsize=size, FigureClass=Plot)
    if given.axes:
        raise OptionError("The figure given as ax= already has axes. Give one of them instead.")
    if not isinstance(given, Figure):
        return given, False
    if given.get_layout_engine() is None:
        given.set_layout_engine("constrained", w_pad=0.07, h_pad=0.07, wspace=0.03, hspace=0.03)
    if usual := list(given.get_size_inches()) == list(mpl.rcParams["figure.figsize"]):
        given.set_size_inches(size)
    return given, usual or isinstance(given, Plot)


def _within(
    target: Axes | Iterable[Axes], count: int, columns: int, widths: Sequence[float] | None
) -> Sheet:
    axes = list(np.ravel(np.array(target, dtype=object)))
    if not all(isinstance(each, Axes) for each in axes):
        raise OptionError(f"ax takes matplotlib axes or a figure, not {type_name(target)}.")
    if len(axes) == count:
        across = len({round(each.get_position().x0, 3) for each in axes})
        return Sheet(axes, across, target if isinstance(target, Axes) else axes[0].figure, None)
    if len(axes) != 1 or (cell := axes[0].get_subplotspec()) is None:
        raise OptionError(
            f"This plot has {counted(count, 'panel')}, but ax= gives {len(axes)}. Give as many, "
            "or one subplot to divide."
        )
    figure, by_hand = axes[0].figure, _root_of(axes[0]).get_layout_engine() is None
    gaps = {"wspace": 0.35, "hspace": 0.6} if by_hand else {}
    cells = cell.subgridspec(ceil(count / columns), columns, width_ratios=widths, **gaps)
    axes[0].remove()
    return Sheet(
        [figure.add_subplot(cells[place]) for place in range(count)], columns, figure, None
    )


Fits: TypeAlias = Fit | Sequence[Fit] | Mapping[str, Fit]
"""One fit, or several: in a list, or by the names that a legend is to give them."""

_ON_THE_LINK = {"logit": "Log odds", "log": "Log mean", "probit": "Probit"}


def named(fits: Fits) -> dict[str, Fit]:
    """Fits by name. Unless names are given, each is called by what sets it apart."""
    if isinstance(fits, Mapping) and fits:
        check_fits("This plot", list(fits.values()))
        return {str(name): fit for name, fit in fits.items()}
    listed: list[Any] = list(fits) if isinstance(fits, list | tuple) and fits else [fits]
    check_fits("This plot", listed)
    traits = [own for own in zip(*map(_traits, listed), strict=True) if len(set(own)) > 1]
    if len({frozenset(fit.design.variables) for fit in listed}) == 1:
        # Where these few words tell the fits apart, their formulas need not.
        smooth = tuple("smooth" * fit.model.has_smooths for fit in listed)
        families = tuple(_traits(fit)[0] for fit in listed)
        if len(set(zip(families, smooth, strict=True))) == len(listed):
            traits = [families, smooth]
    names = [", ".join(filter(None, own)) for own in zip(*traits, strict=True)]
    if len(set(names)) < len(listed) or max(map(len, names)) > 60 or not all(names):
        names = [f"Model {place + 1}" for place in range(len(listed))]
    return dict(zip(names, listed, strict=True))


def family_name(family: Family) -> str:
    """Such as ``negative binomial``, with the link if it is not the usual one."""
    words = family_words(family)
    if isinstance(family, Tweedie):
        words = f"Tweedie, power {family.power:g}"
    return words if family.link.name == family.default_link else f"{words} ({family.link.name})"


def predicted(labels: Labels, scale: str) -> str:
    """What a fit predicts on one of its scales."""
    family, response = labels.fit.family, labels.fit.design.response
    subject = labels.response
    chance = family.kind.predicts_probability or estimates_risks(labels.fit)
    if family.kind.has_trials and response.width == 2:
        subject = labels.variable(response.variables[0]) if response.variables else subject
    elif family.kind.has_trials and response.levels not in (None, ("False", "True")):
        subject += f" = {labels.level(response.label, (response.levels or ('', ''))[1])}"
    if scale == "response" or (scale == "link" and family.link.name == "identity"):
        return f"Probability of {subject}" if chance else subject
    if scale != "link":
        return family.scale_label(scale, subject)
    words = _ON_THE_LINK.get(family.link.name, "Linear predictor")
    words = "Log risk" if chance and family.link.name == "log" else words
    if family.ordered:
        return f"Cumulative {words.lower()} of {subject}"
    if family.kind.is_categorical:
        first = (family.classes(response) or ("",))[0]
        return f"Log odds against {labels.level(response.label, first)}"
    heading = labels.group(family.predictors[0])
    return f"{words} of {subject}" + f" ({heading.lower()})" * bool(heading)


def values(
    labels: Labels, name: str, column: Column, *, exact: bool = False, spread: float = 0.0
) -> list[str]:
    """Values of a variable: levels by their labels, and numbers to the digits that part them."""
    if exact or not isinstance(column, Numbers) or column.kind == "boolean":
        return [labels.level(name, str(level)) for level in scalars_of(column.factor)]
    amounts = column.values.tolist()
    if column.kind in ("date", "instant"):
        days = [label_of(amount // 1, "date") for amount in amounts]
        return days if len(set(days)) == len(days) else [label_of(a, column.kind) for a in amounts]
    amounts = [0.0 if abs(a) < 1e-9 * spread else a for a in amounts]  # as a centred mean is
    options = ([short(amount, digits) for amount in amounts] for digits in range(3, 18))
    texts = next((each for each in options if len(set(each)) == len(set(amounts))), None)
    return [labels.level(name, text) for text in texts or map(label_of, amounts)]


def short(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, but with all its whole ones.

    >>> short(23.238), short(2.0), short(1987.4), short(0.012345)
    ('23.2', '2', '1987', '0.0123')
    """
    text = f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"
    return text.replace("-", formatting.MINUS)


def held(
    settings: Sequence[Setting], labels: Labels, moved: Collection[str], start: str = "Held at"
) -> str:
    """Where the variables that do not move are held."""
    found: dict[str, dict[str, None]] = {}
    for setting in settings:
        for name in setting.fit.design.variables:
            if name not in moved:
                (text,) = values(labels, name, setting.held[name], spread=setting.spread(name))
                found.setdefault(name, {})[text] = None
    pairs = [
        f"{labels.variable(name)}\u00a0=\u00a0{' or '.join(own)}" for name, own in found.items()
    ]
    if len(pairs) > 9:
        pairs[8:] = [f"{len(pairs) - 8} more at their mean or commonest level"]
    return f"{start} {listing(pairs, most=9)}." if pairs else ""


def intervals(fits: Collection[Fit], level: float, kind: str = "confidence") -> str:
    """Such as ``95% confidence intervals; standard errors: robust (HC3)``."""
    if kind == "confidence":
        kind = " or ".join(sorted({fit.uncertainty.terms.adjective for fit in fits}))
    errors = dict.fromkeys(str(fit.errors).split(";")[0] for fit in fits if fit.errors)
    return f"{formatting.level(level)} {kind} intervals" + "".join(
        f"; standard errors: {each}" for each in errors
    )


def separation(fits: Collection[Fit]) -> str:
    """A warning that some estimates are infinite."""
    if not any(fit.solution.separation and not fit.coefficients.finite.all() for fit in fits):
        return ""
    return "Some estimates are infinite: what rests on them has no interval, or is left blank."


def thinned(shown: int, total: int) -> str:
    """How many of the observations are drawn, if not all."""
    return f"{shown:,} of {total:,} observations are shown, chosen at random." * (shown < total)


def no_points(fit: Fit) -> str:
    """Why no observations are drawn, of rows that are not in memory."""
    return f"No points are drawn, as the rows {fit.model.data.whereabouts}."


def _traits(fit: Fit) -> tuple[str, str, str]:
    method, title = fit.estimator.adjective, fit.estimator.title
    family = fit.family.model_name or family_name(fit.family)
    errors = str(fit.errors or "").split(";")[0]
    return (
        title[1] if title else " ".join(filter(None, [method, family])),
        fit.design.formula.partition("~")[2].strip(),
        errors,
    )
