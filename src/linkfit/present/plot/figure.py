"""What all plots share: the grid of panels, the legend, and the text of labels and captions.

No ``rcParams`` are set, even for a moment. Each artist is styled directly, so it keeps its
style whenever it is drawn.
"""

import textwrap
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf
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
from linkfit.data.columns import Column, Numbers, format_level
from linkfit.display import printable, text_width
from linkfit.errors import (
    LimitError,
    OptionError,
    check_names,
    check_whole,
    counted,
    listing,
    type_name,
)
from linkfit.families import Family, Tweedie
from linkfit.fitting.fit import Fit, check_fits
from linkfit.formula.values import scalars_of
from linkfit.inference.coefficients import estimates_risks
from linkfit.present.labels import Labels, family_in_prose
from linkfit.present.plot.effects_data import HeldFit
from linkfit.present.plot.style import (
    MUTED,
    SMALL,
    TEXT,
    LevelLocator,
    dashes,
    escape_text,
    fonts,
    marker,
    measure,
    style_axes,
)
from linkfit.present.plot.ticks import thin_ticks, write_levels

Target: TypeAlias = Axes | FigureBase | Iterable[Axes] | None
"""Where to draw: a plot of several panels divides an ``Axes``, or takes one for each."""

FigureOrAxes: TypeAlias = Axes | FigureBase
"""The ``Axes`` that was given, if the plot fits in it; otherwise the figure."""

MOST_PANELS = 36

_CHARACTER_WIDTH = 0.54 * SMALL / 72  # inches, on average

Fits: TypeAlias = Fit | Sequence[Fit] | Mapping[str, Fit]
"""One fit, or several: in a list, or by the names that a legend is to give them."""

_LINK_SCALE_LABELS = {"logit": "Log odds", "log": "Log mean", "probit": "Probit"}


class Legend(NamedTuple):
    """The entries and title of a legend."""

    handles: Sequence[Artist]
    names: Sequence[str]
    title: str = ""

    @staticmethod
    def of(
        names: Sequence[str], colours: Sequence[Any], title: str = "", *, lines: bool
    ) -> "Legend":
        """Make the legend of series that are drawn as lines, or else as markers."""
        handles = [
            Line2D([], [], color=colour, linewidth=1.8, linestyle=dashes(index))
            if lines
            else Line2D([], [], color=colour, markersize=5.5, linestyle="", marker=marker(index))
            for index, colour in enumerate(colours)
        ]
        return Legend(handles, names, title)


class _NotebookFigure(Figure):
    """A figure that a notebook shows once, even when it is also the value of the cell."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)  # or it would be shown again, with the cell's other open figures
        return {}


@dataclass(frozen=True)
class PanelGrid:
    """The axes of a plot's panels, in row order. `open` creates them and `close` finishes them."""

    axes: Sequence[Axes]
    columns: int
    result: FigureOrAxes
    """What the plotting function returns."""

    whole_figure: FigureBase | None
    """The figure, if the plot fills it; None if the plot is drawn on the user's axes."""

    resizable: bool = False
    """Whether the plot may resize the figure, because the user did not choose its size."""

    @staticmethod
    def open(
        target: Target,
        count: int = 1,
        *,
        columns: int | None = None,
        size: tuple[float, float] | None = None,
        widths: Sequence[float] | None = None,
    ) -> "PanelGrid":
        """Create ``count`` styled panels. In a new figure, each has this ``size`` in inches."""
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
            figure, resizable = _prepare_figure(
                target, (max(columns * width + 0.4, 4.2), rows * height + 0.5)
            )
            cells = figure.add_gridspec(rows, columns, width_ratios=widths)
            axes = [figure.add_subplot(cells[index]) for index in range(count)]
            grid = PanelGrid(axes, columns, figure, figure, resizable)
        else:
            grid = _use_given_axes(target, count, columns, widths)
        for each in grid.axes:
            style_axes(each)
        return grid

    def share_y(self, label: str) -> None:
        """Give the panels one vertical scale, labelled at the start of each row."""
        low, high = np.transpose([each.get_ylim() for each in self.axes])
        for place, each in enumerate(self.axes):
            each.set_ylim(low.min(), high.max())
            each.tick_params(labelleft=place % self.columns == 0)
            each.set_ylabel(
                "" if place % self.columns else escape_text(label, 24 if len(self.axes) > 1 else 44)
            )

    def close(
        self, *caption: str, legend: Legend | None = None, above: bool = False
    ) -> FigureOrAxes:
        """Add the legend, beside or above the first row, and the caption under the last."""
        if legend and len(legend.names) > 1:
            self._add_legend(legend, above)
        if sentences := " ".join(filter(None, caption)):
            _set_fonts(self._add_caption(printable(sentences)))
        _set_fonts(*self.axes)
        self._write_levels()
        for each in self.axes:
            thin_ticks(each)
        if self._root.get_layout_engine() is None:
            self._fit_text()
        return self.result

    @property
    def _root(self) -> Figure:
        return _root_of(self.axes[0])

    def _add_legend(self, legend: Legend, above: bool) -> None:
        longest = max(map(text_width, [*legend.names, legend.title]))
        if above:
            ncols = max(44 // (longest + 6), 1)
            add_legend(
                self.axes[0], legend, loc="lower left", bbox_to_anchor=(0, 1.01), ncols=ncols
            )
            return
        ncols = ceil(len(legend.names) / 14)
        position = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": ncols}
        add_legend(self.axes[self.columns - 1], legend, 24, **position)
        if self.resizable:
            extra = ncols * (0.45 + min(longest, 24) * _CHARACTER_WIDTH)
            self._root.set_figwidth(self._root.get_figwidth() + extra)

    def _write_levels(self) -> None:
        """Label the axes of levels, once the layout gives their lengths, and make room below."""
        panels = [a for a in self.axes if isinstance(a.xaxis.get_major_locator(), LevelLocator)]
        if not panels:
            return
        if engine := self._root.get_layout_engine():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # anything amiss is reported when it is drawn
                engine.execute(self._root)
        depths: dict[int, float] = {}
        for each in panels:
            most = inf if self.resizable else 0.45 * each.bbox.height * 72 / self._root.dpi
            row = self.axes.index(each) // self.columns
            depths[row] = max(depths.get(row, 0), write_levels(each, most))
        _set_fonts(*panels)
        if self.resizable:
            extra = sum(max(depth - 2 * TEXT, 0) for depth in depths.values()) / 72
            self._root.set_figheight(self._root.get_figheight() + extra)

    def _fit_text(self) -> None:
        """Shrink the panels until their text fits, for a figure that has no layout engine."""
        frame, dpi = Bbox.union([each.bbox for each in self.axes]).frozen(), self._root.dpi
        filled = Bbox.union([each.get_tightbbox() or frame for each in self.axes]).extents
        usual = frame.extents + dpi * np.array([-0.7, -0.5, 0.2, 0.3])
        allowed = usual.clip(4, np.tile(self._root.bbox.size, 2) - 4)
        excess = np.append((allowed - filled)[:2].clip(min=0), (allowed - filled)[2:].clip(max=0))
        smaller = Bbox.from_extents(*(frame.extents + excess))
        if excess.any() and min(smaller.width / frame.width, smaller.height / frame.height) > 0.25:
            move = BboxTransform(frame, smaller) + self.axes[0].figure.transSubfigure.inverted()
            for each in self.axes:
                each.set_position(each.bbox.transformed(move))
                each.set_in_layout(True)  # so that a later tight_layout still moves it

    def _add_caption(self, sentences: str) -> Text:
        last = self.axes[(len(self.axes) - 1) // self.columns * self.columns]
        pixels = last.figure.bbox.width if self.whole_figure else last.bbox.width * self.columns
        # A renderer that fits letters to pixels draws them a little wider than they measure.
        letter = 1.1 * measure(sentences, SMALL) / len(sentences) / 72
        letters = max(int((pixels / last.figure.dpi - 0.2) / letter), 20)
        lines = textwrap.wrap(sentences, letters, break_on_hyphens=False)
        text = "\n".join(map(escape_text, lines))
        props: dict[str, Any] = {"fontsize": SMALL, "color": MUTED, "ha": "left", "gid": "caption"}
        if self.whole_figure:
            return self.whole_figure.supxlabel(text, x=0.012, linespacing=1.3, **props)
        coordinates = "axes fraction", last.xaxis.label
        return last.annotate(text, (0, 0), (0, -6), coordinates, "offset points", va="top", **props)


def add_legend(axes: Axes, legend: Legend, width: int = 60, **position: Any) -> None:
    """Add a legend of exactly these entries, even those that start with an underscore."""
    axes.legend(
        legend.handles,
        [escape_text(name, width) for name in legend.names],
        title=escape_text(legend.title, width) or None,
        alignment="left",
        frameon=False,
        fontsize=TEXT - 0.5,
        title_fontsize=TEXT,
        handlelength=1.8,
        borderaxespad=0.2,
        **position,
    )


def _set_fonts(*artists: Artist) -> None:
    """Give all their text a font that has its letters."""
    for text in (text for each in artists for text in each.findobj(Text)):
        text.set(fontfamily=fonts(text.get_text()), usetex=False)


def _root_of(axes: Axes) -> Figure:
    return cast(Figure, axes.get_figure(root=True))


def _prepare_figure(given: FigureBase | None, size: tuple[float, float]) -> tuple[FigureBase, bool]:
    """Create or check a blank figure. Also return whether the plot may choose its size."""
    if given is None:
        from matplotlib import pyplot

        given = pyplot.figure(figsize=size, FigureClass=_NotebookFigure)
    if given.axes:
        raise OptionError("The figure given as ax= already has axes. Give one of them instead.")
    if not isinstance(given, Figure):
        return given, False
    if given.get_layout_engine() is None:
        given.set_layout_engine("constrained", w_pad=0.07, h_pad=0.07, wspace=0.03, hspace=0.03)
    if has_default_size := list(given.get_size_inches()) == list(mpl.rcParams["figure.figsize"]):
        given.set_size_inches(size)
    return given, has_default_size or isinstance(given, _NotebookFigure)


def _use_given_axes(
    target: Axes | Iterable[Axes], count: int, columns: int, widths: Sequence[float] | None
) -> PanelGrid:
    """Use the user's axes as panels, or divide a single subplot into as many as are needed."""
    axes = list(np.ravel(np.array(target, dtype=object)))
    if not all(isinstance(each, Axes) for each in axes):
        raise OptionError(f"ax takes matplotlib axes or a figure, not {type_name(target)}.")
    if len(axes) == count:
        grid_columns = len({round(each.get_position().x0, 3) for each in axes})
        return PanelGrid(
            axes, grid_columns, target if isinstance(target, Axes) else axes[0].figure, None
        )
    if len(axes) != 1 or (cell := axes[0].get_subplotspec()) is None:
        raise OptionError(
            f"This plot has {counted(count, 'panel')}, but ax= gives {len(axes)}. Give one axes "
            "for each panel, or a single subplot to divide among them."
        )
    figure, lacks_engine = axes[0].figure, _root_of(axes[0]).get_layout_engine() is None
    gaps = {"wspace": 0.35, "hspace": 0.6} if lacks_engine else {}
    cells = cell.subgridspec(ceil(count / columns), columns, width_ratios=widths, **gaps)
    axes[0].remove()
    return PanelGrid(
        [figure.add_subplot(cells[index]) for index in range(count)], columns, figure, None
    )


def with_names(fits: Any, names: Sequence[str] | None) -> Any:
    """Apply a ``names=`` option to one or more fits, by making a dict of them."""
    if names is None:
        return fits
    given = list(fits.values()) if isinstance(fits, Mapping) else fits
    listed = given if isinstance(given, list | tuple) else [given]
    return dict(zip(check_names(names, len(listed)) or (), listed, strict=True))


def name_fits(fits: Fits) -> dict[str, Fit]:
    """Name each fit for a legend: as given, or else by what distinguishes it from the others."""
    if isinstance(fits, Mapping) and fits:
        check_fits("This plot", list(fits.values()))
        return {str(name): fit for name, fit in fits.items()}
    listed: list[Any] = list(fits) if isinstance(fits, list | tuple) and fits else [fits]
    check_fits("This plot", listed)
    traits = [
        values for values in zip(*map(_fit_traits, listed), strict=True) if len(set(values)) > 1
    ]
    if len({frozenset(fit.design.variables) for fit in listed}) == 1:
        # Where these few words tell the fits apart, their formulas need not.
        smooth = tuple("smooth" * fit.model.has_smooths for fit in listed)
        families = tuple(_fit_traits(fit)[0] for fit in listed)
        if len(set(zip(families, smooth, strict=True))) == len(listed):
            traits = [families, smooth]
    names = [", ".join(filter(None, values)) for values in zip(*traits, strict=True)]
    if len(set(names)) < len(listed) or max(map(len, names)) > 60 or not all(names):
        names = [f"Model {index + 1}" for index in range(len(listed))]
    return dict(zip(names, listed, strict=True))


def family_name(family: Family) -> str:
    """A family's name, such as ``negative binomial``, with its link if that is not the default."""
    words = family_in_prose(family)
    if isinstance(family, Tweedie):
        words = f"Tweedie, power {family.power:.3g}"
    return words if family.link.name == family.default_link else f"{words} ({family.link.name})"


def prediction_label(labels: Labels, scale: str) -> str:
    """The axis label for a fit's predictions on a scale, such as ``Probability of low``."""
    family, response = labels.fit.family, labels.fit.design.response
    subject = labels.response
    is_probability = family.kind.predicts_probability or estimates_risks(labels.fit)
    if family.kind.has_trials and response.width == 2:
        subject = labels.variable(response.variables[0]) if response.variables else subject
    elif family.kind.has_trials and response.levels not in (None, ("False", "True")):
        subject += f" = {labels.level(response.label, (response.levels or ('', ''))[1])}"
    if scale == "response" or (scale == "link" and family.link.name == "identity"):
        return f"Probability of {subject}" if is_probability else subject
    if scale != "link":
        return family.scale_label(scale, subject)
    words = _LINK_SCALE_LABELS.get(family.link.name, "Linear predictor")
    words = "Log risk" if is_probability and family.link.name == "log" else words
    if family.ordered:
        return f"Cumulative {words.lower()} of {subject}"
    if family.kind.is_categorical:
        first = (family.classes(response) or ("",))[0]
        return f"Log odds against {labels.level(response.label, first)}"
    heading = labels.group(family.predictors[0])
    return f"{words} of {subject}" + f" ({heading.lower()})" * bool(heading)


def format_values(
    labels: Labels, name: str, column: Column, *, exact: bool = False, spread: float = 0.0
) -> list[str]:
    """Format a variable's values: levels by their labels, numbers with enough digits to differ.

    With ``exact``, numbers are treated as levels. A number that is negligible beside ``spread`` is
    rounding error, and is shown as 0.
    """
    if exact or not isinstance(column, Numbers) or column.kind == "boolean":
        return [labels.level(name, str(level)) for level in scalars_of(column.factor)]
    amounts = column.values.tolist()
    if column.kind in ("date", "instant"):
        days = [format_level(amount // 1, "date") for amount in amounts]
        return (
            days if len(set(days)) == len(days) else [format_level(a, column.kind) for a in amounts]
        )
    amounts = [0.0 if abs(a) < 1e-7 * spread else a for a in amounts]  # a centred mean is 0
    candidates = (
        [formatting.short(amount, digits) for amount in amounts] for digits in range(3, 18)
    )
    texts = next((each for each in candidates if len(set(each)) == len(set(amounts))), None)
    return [labels.level(name, text) for text in texts or map(format_level, amounts)]


def describe_held(
    held_fits: Sequence[HeldFit], labels: Labels, moved: Collection[str], start: str = "Held at"
) -> str:
    """A sentence giving the values at which the variables not in ``moved`` are held."""
    found: dict[str, dict[str, None]] = {}
    for held_fit in held_fits:
        for name in held_fit.names:
            if name not in moved and name not in held_fit.exposure_columns:
                (text,) = format_values(
                    labels, name, held_fit.held[name], spread=held_fit.spread(name)
                )
                found.setdefault(name, {})[text] = None
    pairs = [
        labels.setting(name, " or ".join(texts)).replace(" = ", "\u00a0=\u00a0")
        for name, texts in found.items()
    ]
    if len(pairs) > 9:
        pairs[8:] = [f"{len(pairs) - 8} more at their mean or commonest level"]
    return f"{start} {listing(pairs, most=9)}." if pairs else ""


def describe_intervals(fits: Collection[Fit], level: float, kind: str = "confidence") -> str:
    """Describe the intervals, as in ``95% confidence intervals; standard errors: robust (HC3)``."""
    if kind == "confidence":
        kind = " or ".join(sorted({fit.uncertainty.terms.adjective for fit in fits}))
    errors = dict.fromkeys(str(fit.errors).split(";")[0] for fit in fits if fit.errors)
    return f"{formatting.level(level)} {kind} intervals" + "".join(
        f"; standard errors: {each}" for each in errors
    )


def separation_note(fits: Collection[Fit]) -> str:
    """A sentence for the caption if separation makes some estimates infinite; else empty."""
    if not any(fit.solution.separation and not fit.coefficients.finite.all() for fit in fits):
        return ""
    return (
        "Some estimates are infinite, so predictions that depend on them have no interval "
        "or are left blank."
    )


def sampling_note(shown: int, total: int) -> str:
    """A sentence for the caption if only a sample of the observations is drawn; else empty."""
    return f"{shown:,} of {total:,} observations are shown, chosen at random." * (shown < total)


def points_source_note(fit: Fit) -> str:
    """A sentence for the caption if the points include imputed values; else empty."""
    return "The observations are those of the first completed table." * bool(fit.fits)


def no_points_note(fit: Fit) -> str:
    """A sentence for the caption of a fit whose rows are not in memory, and so are not drawn."""
    return f"No points are drawn, as the rows {fit.model.data.location}."


def _fit_traits(fit: Fit) -> tuple[str, str, str]:
    """What may distinguish a fit from others: its kind, predictors and standard errors."""
    method, title = fit.estimator.adjective, fit.estimator.title
    family = fit.family.model_name or family_name(fit.family)
    errors = str(fit.errors or "").split(";")[0]
    return (
        title[1] if title else " ".join(filter(None, [method, family])),
        fit.design.formula.partition("~")[2].strip(),
        errors,
    )
