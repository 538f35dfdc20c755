"""Diagnostic plots: residuals, influence and rootograms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, check_choice, check_whole
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.statistics import is_binary
from linkfit.fitting.uncertainty import critical_value
from linkfit.formatting import capitalise
from linkfit.inference.mixed.components import random_of
from linkfit.inference.mixed.conditional import with_drawn_effects
from linkfit.present.labels import Labels
from linkfit.present.plot import figure, style
from linkfit.present.plot.diagnostics_data import (
    RowResiduals,
    bin_residuals,
    count_frequencies,
    normal_quantiles,
    running_quartiles,
    sample_with_extremes,
    standardised_effects,
)
from linkfit.present.plot.figure import FigureOrAxes, Fits, Legend, PanelGrid, Target, add_legend
from linkfit.present.plot.sampling import MOST_POINTS

_LEVEL = 0.95

_LABEL_OFFSETS = (-1, -0.6), (0.6, 1.3), (1, -0.6)
"""The offsets of the labels of the most influential rows, from left to right."""

_BAND_NOTE = f"Shaded: where {formatting.level(_LEVEL)} should lie if the model is right."

_SAMPLING_NOTE = f"Points: a random sample of {MOST_POINTS:,}, and the most extreme."

_DRAWN_NOTE = "Each group's effects are drawn at random, given its data."

_PANELS = "residuals", "qq", "spread", "binned", "rootogram", "influence", "effects"


def diagnostics(
    fit: Fit,
    panels: str | Sequence[str] | None = None,
    *,
    points: bool = True,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the diagnostic panels that suit a fit.

    Parameters
    ----------
    panels
        Any of ``"residuals"``, ``"qq"``, ``"spread"``, ``"binned"``, ``"rootogram"``,
        ``"influence"`` and a mixed model's ``"effects"``, in place of the defaults.
    points
        With False, only summaries are drawn, and no row is named.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("art ~ ment + kid5", lf.datasets.load("bioChemists"), "poisson")
    >>> [panel.get_title("left") for panel in lf.plot.diagnostics(m).axes]
    ['Residuals', 'Normal Q-Q', 'Rootogram', 'Influence']
    """
    builder, computed, refusal = _DiagnosticPanels(fit, labels, points=points), [], None
    for name in [panels] if isinstance(panels, str) else panels or default_panels(fit):
        check_choice("panel", name, _PANELS)
        try:
            computed.append(getattr(builder, name)())
        except NotApplicableError as error:
            if panels:
                raise
            refusal = refusal or error
    if refusal and not computed:
        raise refusal
    return _draw_panels(computed, ax, columns)


def residuals(
    fit: Fit,
    against: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot residuals against the fitted values, or against any numeric column of the data.

    They are standardized residuals for linear and quasi models, and otherwise quantile residuals,
    which are standard normal under the model even for counts.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("Ozone ~ Temp", lf.datasets.load("airquality"))
    >>> lf.plot.residuals(m, "Wind").axes[0].get_ylabel()
    'Standardized residual'
    """
    return _draw_panels(
        [_DiagnosticPanels(fit, labels, points=points, against=against).residuals()], ax
    )


def qq(
    fit: Fit, *, points: bool = True, labels: Mapping[str, str] | None = None, ax: Target = None
) -> FigureOrAxes:
    """Draw a normal Q-Q plot of the `residuals`, with a pointwise 95% band.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("Ozone ~ Temp", lf.datasets.load("airquality"), "gamma", link="log")
    >>> lf.plot.qq(m).axes[0].get_ylabel()
    'Quantile residual'
    """
    return _draw_panels([_DiagnosticPanels(fit, labels, points=points).qq()], ax)


def binned_residuals(
    fit: Fit,
    against: str | None = None,
    *,
    bins: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot mean residuals in bins of the fitted values or a column, as suits a binary response.

    Parameters
    ----------
    bins
        By default, the square root of the number of observations, and at most 40.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke", lf.datasets.load("birthwt"), "binomial")
    >>> lf.plot.binned_residuals(m, "age").axes[0].get_xlabel()
    'age'
    """
    check_whole("bins", bins, least=1, most=1_000, optional=True)
    return _draw_panels([_DiagnosticPanels(fit, labels, against=against).binned(bins)], ax)


def influence(
    fit: Fit, *, points: bool = True, labels: Mapping[str, str] | None = None, ax: Target = None
) -> FigureOrAxes:
    """Plot residuals against leverage, sized by Cook's distance; without points, its histogram.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("Ozone ~ Temp + Wind", lf.datasets.load("airquality"))
    >>> lf.plot.influence(m).axes[0].get_xlabel()
    'Leverage'
    """
    return _draw_panels([_DiagnosticPanels(fit, labels, points=points).influence()], ax)


def rootogram(
    fit: Fits,
    *more: Fit,
    up_to: int | None = None,
    columns: int | None = None,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Draw a hanging rootogram of each fit, to show which counts it over- or underpredicts.

    Parameters
    ----------
    up_to
        Counts above this are pooled in the last bar. By default it holds at most 0.5% of them.

    Examples
    --------
    >>> import linkfit as lf
    >>> d = lf.datasets.load("bioChemists")
    >>> fits = [lf.glm("art ~ ment", d, family) for family in ("poisson", "negative_binomial")]
    >>> [panel.get_title("left") for panel in lf.plot.rootogram(fits).axes]
    ['Poisson', 'negative binomial']
    """
    fits = figure.name_fits(figure.with_names([fit, *more] if more else fit, names))
    panels = [
        _DiagnosticPanels(each, labels).rootogram(up_to)._replace(title=name)
        for name, each in fits.items()
    ]
    return _draw_panels(panels, ax, columns, shared=True)


def default_panels(fit: Fit) -> Sequence[str]:
    """The default panels for a fit. If its rows are not in memory, only those built from sums."""
    kind, last = fit.family.kind, ["influence"]
    if fit.random:
        last = [*last * (fit.is_linear and fit.model.data.in_memory), "effects"]
    if not fit.model.data.in_memory:
        return ["binned", *["rootogram"] * kind.is_count, *last * bool(fit.random)]
    if kind.is_categorical or (kind.has_trials and is_binary(fit.model)):
        return ["binned", *last]
    return ["residuals", "qq", "rootogram" if kind.is_count else "spread", *last]


class _DiagnosticPanel(NamedTuple):
    """A computed diagnostic: its title, a function that draws it, and its caption."""

    title: str
    draw: Callable[[Axes], None]
    sentences: Sequence[str] = ()


class _DiagnosticPanels:
    """Computes the diagnostic panels of one fit. Each name in ``panels=`` is a method."""

    def __init__(
        self,
        fit: Fit,
        labels: Mapping[str, str] | None,
        *,
        points: bool = True,
        against: str | None = None,
    ) -> None:
        check_fits("This plot", [fit])
        check_choice("points", points, [True, False])
        self.fit, self.points, self.against = fit, points, against
        self.labels = Labels.of(fit, labels)

    @cached_property
    def drawn(self) -> Fit:
        """The fit whose rows are independent: for a mixed model, given a draw of its effects."""
        return with_drawn_effects(self.fit)

    @property
    def _drawn_note(self) -> str:
        return _DRAWN_NOTE * bool(self.fit.random)

    @cached_property
    def scatter(self) -> RowResiduals:
        """The residuals of individual rows, which only some panels need."""
        return RowResiduals(self.fit if self.fit.is_linear else self.drawn, self.against)

    def residuals(self) -> _DiagnosticPanel:
        """Residuals against the fitted values, with their running quartiles."""
        values = self.scatter.observations[1]
        return self._scatter_panel("Residuals", values, self._residual_label, centre=0.0)

    def spread(self) -> _DiagnosticPanel:
        """The scale-location plot: root absolute residuals against the fitted values."""
        values = np.sqrt(np.abs(self.scatter.observations[1]))
        return self._scatter_panel(
            "Spread", values, f"√|{self._residual_label.lower()}|", centre=0.6745**0.5
        )

    def qq(self) -> _DiagnosticPanel:
        """The normal Q-Q plot of the residuals."""
        table = normal_quantiles(self.scatter.observations[1], _LEVEL)
        if not self.points:  # the outermost ranks are single rows
            table = table[table["expected"].abs() <= min(2.33, table["expected"].iloc[-3:].iloc[0])]
        expected, observed, low, high = table.to_numpy().T

        def draw(axes: Axes) -> None:
            style.draw_band(axes, expected, low, high)
            if self.points:
                style.draw_points(axes, expected, observed, len(table), alpha=0.7)
            else:
                style.draw_line(axes, expected, observed)
            style.draw_diagonal(axes)
            style.label_axes(axes, "Normal quantile", self._residual_label)

        return _DiagnosticPanel("Normal Q-Q", draw, [_BAND_NOTE])

    def binned(self, bins: int | None = None) -> _DiagnosticPanel:
        """Mean residuals in bins, with the range expected if the model is right."""
        tables, critical = bin_residuals(self.drawn, self.against, bins), critical_value(_LEVEL)
        if all(table.empty for table in tables):
            raise NotApplicableError(
                "The fit leaves no residual variation, so there is none to plot."
            )

        def draw_mean(axes: Axes) -> None:
            x, residual, std_error, _ = tables[0].to_numpy().T
            if len(x) > 4:
                style.draw_band(axes, x, -critical * std_error, critical * std_error)
            else:
                style.draw_intervals(
                    axes, x, -critical * std_error, critical * std_error, lw=12, alpha=0.17
                )
            outside = np.abs(residual) > critical * std_error + 1e-9
            style.draw_estimates(axes, x, residual, ms=6)
            style.draw_estimates(
                axes, x[outside], residual[outside], style.RED, ms=6, gid="outside"
            )
            style.draw_reference_line(axes, y=0)
            self._label_axes(axes, "Mean residual")

        def draw_classes(axes: Axes) -> None:
            family, response = self.fit.family, self.fit.design.response
            names = [self.labels.level(response.label, n) for n in family.classes(response) or ()]
            colours = style.colours(len(tables), ordered=family.ordered)
            axes.axhspan(-critical, critical, color=style.GREY, alpha=0.15, linewidth=0)
            for index, (table, colour) in enumerate(zip(tables, colours, strict=True)):
                style.draw_estimates(axes, table["x"], table["z"], colour, index, ms=5.5)
            style.draw_reference_line(axes, y=0)
            self._label_axes(axes, "Mean residual, in standard errors")
            low, high = axes.get_ylim()
            axes.set_ylim(low, high + 0.13 * (high - low) * ceil(len(names) / 3))
            legend = Legend.of(names, colours, lines=False)
            add_legend(
                axes, legend, 14, loc="upper center", ncols=3, columnspacing=0.6, handletextpad=0
            )

        sentences = [_BAND_NOTE, *(note for table in tables for note in table.attrs["pooling"])]
        sentences.append(self._drawn_note)
        return _DiagnosticPanel(
            "Binned residuals", draw_mean if len(tables) == 1 else draw_classes, sentences
        )

    def influence(self) -> _DiagnosticPanel:
        """Residuals against leverage, with the most influential rows named."""
        table = self.scatter.influence
        if table.empty:
            raise NotApplicableError(
                "Influence cannot be measured, because the model cannot be fitted with any one "
                "row left out."
            )
        hat, residual, cook = table[["hat", "standardized", "cooks_d"]].to_numpy().T
        if not self.points:
            return _DiagnosticPanel("Influence", lambda axes: _draw_cooks_histogram(axes, cook))
        shown, worst = (
            sample_with_extremes(hat, np.abs(residual), cook),
            np.argsort(-cook)[: len(_LABEL_OFFSETS)],
        )
        sizes = 5 + 110 * cook / (cook.max() or 1)

        def draw(axes: Axes) -> None:
            style.draw_points(axes, hat[shown], residual[shown], len(shown), s=sizes[shown])
            axes.scatter(hat[worst], residual[worst], sizes[worst], "none", edgecolors=style.RED)
            for row, side in zip(worst[np.argsort(hat[worst])], _LABEL_OFFSETS, strict=False):
                offset = np.multiply(side, 2 + sizes[row] ** 0.5 / 2)
                at = hat[row], residual[row]
                style.annotate(axes, str(table.index[row]), at, tuple(offset), style.RED)
            if residual.min() < 0:
                style.draw_reference_line(axes, y=0)
            axes.margins(x=0.13, y=0.1)
            axes.locator_params(axis="x", nbins=4)
            style.label_axes(axes, "Leverage", "Standardized residual")

        area = f"Circle size shows Cook's distance, up to {formatting.estimate(cook.max())}."
        return _DiagnosticPanel(
            "Influence", draw, [area, _SAMPLING_NOTE * (len(shown) < len(table))]
        )

    def rootogram(self, up_to: int | None = None) -> _DiagnosticPanel:
        """Observed frequencies, hung from the expected ones on a square-root scale."""
        low, high, observed, expected = count_frequencies(self.drawn, up_to).to_numpy().T
        x, tops = np.arange(len(low)), np.sqrt(expected)
        joined = slice(int((high > low)[:-1].any()), -1)  # the bins of one width

        def draw(axes: Axes) -> None:
            style.draw_bars(axes, x, -np.sqrt(observed), bottom=tops)
            axes.use_sticky_edges = False
            style.draw_line(axes, x[joined], tops[joined], gid="join")
            style.draw_estimates(axes, x, tops, ms=5.5 if len(x) < 25 else 4)
            axes.axhline(0, color=style.MUTED, linewidth=0.9)
            style.set_count_ticks(axes.xaxis, low)
            style.label_axes(axes, self.labels.response, "√frequency")

        hung = (
            "Bars hang from the expected frequencies; one that ends below 0 is a count that "
            "the model predicts too rarely."
        )
        return _DiagnosticPanel("Rootogram", draw, [hung, self._drawn_note])

    def effects(self) -> _DiagnosticPanel:
        """The normal Q-Q plot of a mixed model's effects, each divided by its own sd."""
        random_of(self.fit, "A Q-Q plot of random effects")
        series = standardised_effects(replace(self.labels, fit=self.drawn))
        if not series:
            raise NotApplicableError("Every variance is estimated as 0, so no effect varies.")
        tables = [normal_quantiles(values, _LEVEL) for values in series.values()]
        colours = style.colours(len(series))

        def draw(axes: Axes) -> None:
            expected, _, low, high = min(tables, key=len).to_numpy().T
            style.draw_band(axes, expected, low, high, style.GREY if colours[1:] else style.BLUE)
            for index, (table, colour) in enumerate(zip(tables, colours, strict=True)):
                x, y = table["expected"], table["observed"]
                if self.points:
                    props = {"alpha": 0.8, "marker": style.marker(index)}
                    style.draw_points(axes, x, y, len(table), colour, **props)
                else:  # the outermost ranks are single groups
                    style.draw_line(axes, x[1:-1], y[1:-1], colour, index)
            style.draw_diagonal(axes)
            style.label_axes(axes, "Normal quantile", "Standardized effect")
            if colours[1:]:
                legend = Legend.of(list(series), colours, lines=not self.points)
                add_legend(axes, legend, 24, loc="upper left", handletextpad=0.2, labelspacing=0.2)

        sizes = {len(values) for values in series.values()}
        widest = "The band of the effects is for the grouping with fewest levels." * (
            len(sizes) > 1
        )
        return _DiagnosticPanel("Random effects", draw, [_BAND_NOTE, _DRAWN_NOTE, widest])

    @property
    def _residual_label(self) -> str:
        return f"{capitalise(self.scatter.kind)} residual"

    def _label_axes(self, axes: Axes, y: str) -> None:
        if (name := self.against) is not None:
            style.set_date_ticks(
                axes.xaxis, self.fit.model.data.ask(lambda table: table[name].kind)
            )
        is_probability = self.fit.family.kind.predicts_probability
        fitted = "Fitted probability" if is_probability else f"Fitted {self.labels.response}"
        style.label_axes(axes, fitted if name is None else self.labels.variable(name), y)

    def _scatter_panel(
        self, title: str, values: Floats, label: str, centre: float
    ) -> _DiagnosticPanel:
        """A scatter plot of ``values`` with running quartiles, and a line at ``centre``."""
        x = self.scatter.observations[0]
        middle, lower, median, upper = running_quartiles(x, values)
        shown = sample_with_extremes(values, -values) if self.points else np.arange(0)

        def draw(axes: Axes) -> None:
            if self.points:
                style.draw_points(axes, x[shown], values[shown], len(shown))
            style.draw_line(axes, middle, median, marker="o" * (len(middle) < 3))
            for quartile in (lower, upper):
                props = {"linewidth": 0.8, "marker": "_" * (len(middle) < 3), "gid": "quartile"}
                style.draw_line(axes, middle, quartile, style.BLUE, 0, **props)
            style.draw_reference_line(axes, y=centre)
            axes.update_datalim([(middle[0], 2 * centre or 2), (middle[0], 0 if centre else -2)])
            axes.autoscale_view()
            self._label_axes(axes, label)

        guidance = "Blue lines: running quartiles, which should be flat."
        notes = (
            _SAMPLING_NOTE * (0 < len(shown) < len(x)),
            self._drawn_note * (not self.fit.is_linear),
        )
        return _DiagnosticPanel(title, draw, [guidance, *notes])


def _draw_cooks_histogram(axes: Axes, cook: Floats) -> None:
    counts, edges = np.histogram(cook, 20)
    style.draw_bars(axes, edges[:-1], counts, np.diff(edges), align="edge", log=counts.max() > 30)
    if axes.get_yscale() == "log":
        axes.set_ylim(bottom=0.6)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    else:
        style.set_integer_ticks(axes.yaxis)
    axes.locator_params(axis="x", nbins=4)
    style.label_axes(axes, "Cook's distance", "Rows")


def _draw_panels(
    panels: Sequence[_DiagnosticPanel],
    target: Target,
    columns: int | None = None,
    *,
    shared: bool = False,
) -> FigureOrAxes:
    grid = PanelGrid.open(
        target, len(panels), columns=columns, size=(3.3, 2.8) if len(panels) > 1 else None
    )
    for axes, panel in zip(grid.axes, panels, strict=True):
        panel.draw(axes)
        if len(panels) > 1:
            style.set_title(axes, panel.title)
    if shared:
        grid.share_y(grid.axes[0].get_ylabel())
    return grid.close(*dict.fromkeys(each for panel in panels for each in panel.sentences))
