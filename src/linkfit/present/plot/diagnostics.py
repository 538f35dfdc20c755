"""Diagnostic plots: residuals, influence and rootograms."""

from collections.abc import Callable, Mapping, Sequence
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
from linkfit.present.labels import Labels, capitalised
from linkfit.present.plot import figure, style
from linkfit.present.plot import style as marks
from linkfit.present.plot.diagnostics_data import (
    Scatter,
    bin_residuals,
    count_frequencies,
    running_quartiles,
    with_extremes,
)
from linkfit.present.plot.effects_data import MOST_POINTS
from linkfit.present.plot.figure import Drawn, Fits, Key, Sheet, Target, legend

_LEVEL = 0.95
_SIDES = (-1, -0.6), (0.6, 1.3), (1, -0.6)
"""Where the names of the most influential rows go, from left to right."""

_SHADED = f"Shaded: where {formatting.level(_LEVEL)} should lie if the model is right."
_THINNED = f"Points: a random {MOST_POINTS:,}, and the most extreme."


class Panel(NamedTuple):
    """A diagnostic that has been worked out, and waits for axes."""

    title: str
    draw: Callable[[Axes], None]
    sentences: Sequence[str] = ()


class Checks:
    """The diagnostic panels of one fit."""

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
    def scatter(self) -> Scatter:
        """The single rows, which only some panels need."""
        return Scatter(self.fit, self.against)

    def residuals(self) -> Panel:
        """Residuals along the fitted values, with their running quartiles."""
        values = self.scatter.observations[1]
        return self._along("Residuals", values, self._residual, centre=0.0)

    def spread(self) -> Panel:
        """The size of the residuals along the fitted values."""
        values = np.sqrt(np.abs(self.scatter.observations[1]))
        return self._along("Spread", values, f"√|{self._residual.lower()}|", centre=0.6745**0.5)

    def qq(self) -> Panel:
        """Ranked residuals against those of a normal sample."""
        table = self.scatter.normal_quantiles(_LEVEL)
        if not self.points:  # the outermost ranks are single rows
            table = table[table["expected"].abs() <= min(2.33, table["expected"].iloc[-3:].iloc[0])]
        expected, observed, low, high = table.to_numpy().T

        def draw(axes: Axes) -> None:
            marks.band(axes, expected, low, high)
            if self.points:
                marks.dots(axes, expected, observed, len(table), alpha=0.7)
            else:
                marks.line(axes, expected, observed)
            marks.diagonal(axes)
            style.name(axes, "Normal quantile", self._residual)

        return Panel("Normal Q-Q", draw, [_SHADED])

    def binned(self, bins: int | None = None) -> Panel:
        """Mean residuals in bins, with the range that chance allows them."""
        tables, reach = bin_residuals(self.fit, self.against, bins), critical_value(_LEVEL)
        if all(table.empty for table in tables):
            raise NotApplicableError(
                "The fit leaves no residual variation, so there is none to plot."
            )

        def of_mean(axes: Axes) -> None:
            x, residual, error, _ = tables[0].to_numpy().T
            if len(x) > 4:
                marks.band(axes, x, -reach * error, reach * error)
            else:
                marks.ranges(axes, x, -reach * error, reach * error, lw=12, alpha=0.17)
            outside = np.abs(residual) > reach * error + 1e-9
            marks.estimates(axes, x, residual, ms=6)
            marks.estimates(axes, x[outside], residual[outside], style.RED, ms=6, gid="outside")
            marks.guide(axes, y=0)
            self._name(axes, "Mean residual")

        def of_classes(axes: Axes) -> None:
            family, response = self.fit.family, self.fit.design.response
            names = [self.labels.level(response.label, n) for n in family.classes(response) or ()]
            colours = style.colours(len(tables), ordered=family.ordered)
            axes.axhspan(-reach, reach, color=style.GREY, alpha=0.15, linewidth=0)
            for place, (table, colour) in enumerate(zip(tables, colours, strict=True)):
                marks.estimates(axes, table["x"], table["z"], colour, place, ms=5.5)
            marks.guide(axes, y=0)
            self._name(axes, "Mean residual, in standard errors")
            low, high = axes.get_ylim()
            axes.set_ylim(low, high + 0.13 * (high - low) * ceil(len(names) / 3))
            key = Key.of(names, colours, lines=False)
            legend(axes, key, 14, loc="upper center", ncols=3, columnspacing=0.6, handletextpad=0)

        sentences = [_SHADED, *(note for table in tables for note in table.attrs["pooling"])]
        return Panel("Binned residuals", of_mean if len(tables) == 1 else of_classes, sentences)

    def influence(self) -> Panel:
        """Residuals against leverage, with the most influential rows named."""
        table = self.scatter.influence
        if table.empty:
            raise NotApplicableError(
                "The fit cannot do without any of its rows, so none has an influence."
            )
        hat, residual, cook = table[["hat", "standardized", "cooks_d"]].to_numpy().T
        if not self.points:
            return Panel("Influence", lambda axes: _distances(axes, cook))
        shown, worst = with_extremes(hat, np.abs(residual), cook), np.argsort(-cook)[: len(_SIDES)]
        sizes = 5 + 110 * cook / (cook.max() or 1)

        def draw(axes: Axes) -> None:
            marks.dots(axes, hat[shown], residual[shown], len(shown), s=sizes[shown])
            axes.scatter(hat[worst], residual[worst], sizes[worst], "none", edgecolors=style.RED)
            for row, side in zip(worst[np.argsort(hat[worst])], _SIDES, strict=False):
                offset = np.multiply(side, 2 + sizes[row] ** 0.5 / 2)
                at = hat[row], residual[row]
                marks.note(axes, str(table.index[row]), at, tuple(offset), style.RED)
            if residual.min() < 0:
                marks.guide(axes, y=0)
            axes.margins(x=0.13, y=0.1)
            axes.locator_params(axis="x", nbins=4)
            style.name(axes, "Leverage", "Standardized residual")

        area = f"Circles grow with Cook's distance, to {formatting.estimate(cook.max())}."
        return Panel("Influence", draw, [area, _THINNED * (len(shown) < len(table))])

    def rootogram(self, up_to: int | None = None) -> Panel:
        """Observed frequencies, hung from the expected ones on a square-root scale."""
        low, high, observed, expected = count_frequencies(self.fit, up_to).to_numpy().T
        x, tops = np.arange(len(low)), np.sqrt(expected)
        joined = slice(int((high > low)[:-1].any()), -1)  # the bins of one width

        def draw(axes: Axes) -> None:
            marks.bars(axes, x, -np.sqrt(observed), bottom=tops)
            axes.use_sticky_edges = False
            marks.line(axes, x[joined], tops[joined], gid="join")
            marks.estimates(axes, x, tops, ms=5.5 if len(x) < 25 else 4)
            axes.axhline(0, color=style.MUTED, linewidth=0.9)
            style.counts_on(axes.xaxis, low)
            style.name(axes, self.labels.response, "√frequency")

        hung = "Bars hang from the expected frequencies: below 0, the model expects too few."
        return Panel("Rootogram", draw, [hung])

    @property
    def _residual(self) -> str:
        return f"{capitalised(self.scatter.kind)} residual"

    def _name(self, axes: Axes, y: str) -> None:
        if (name := self.against) is not None:
            style.scale_for(axes.xaxis, self.fit.model.data.ask(lambda table: table[name].kind))
        chance = self.fit.family.kind.predicts_probability
        fitted = "Fitted probability" if chance else f"Fitted {self.labels.response}"
        style.name(axes, fitted if name is None else self.labels.variable(name), y)

    def _along(self, title: str, values: Floats, label: str, centre: float) -> Panel:
        x = self.scatter.observations[0]
        middle, lower, median, upper = running_quartiles(x, values)
        shown = with_extremes(values, -values) if self.points else np.arange(0)

        def draw(axes: Axes) -> None:
            if self.points:
                marks.dots(axes, x[shown], values[shown], len(shown))
            marks.line(axes, middle, median, marker="o" * (len(middle) < 3))
            for quartile in (lower, upper):
                look = {"linewidth": 0.8, "marker": "_" * (len(middle) < 3), "gid": "quartile"}
                marks.line(axes, middle, quartile, style.BLUE, 0, **look)
            marks.guide(axes, y=centre)
            axes.update_datalim([(middle[0], 2 * centre or 2), (middle[0], 0 if centre else -2)])
            axes.autoscale_view()
            self._name(axes, label)

        level = "Blue lines: running quartiles, which should be level."
        return Panel(title, draw, [level, _THINNED * (0 < len(shown) < len(x))])


def _distances(axes: Axes, cook: Floats) -> None:
    counts, edges = np.histogram(cook, 20)
    marks.bars(axes, edges[:-1], counts, np.diff(edges), align="edge", log=counts.max() > 30)
    if axes.get_yscale() == "log":
        axes.set_ylim(bottom=0.6)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    else:
        style.whole_numbers(axes.yaxis)
    axes.locator_params(axis="x", nbins=4)
    style.name(axes, "Cook's distance", "Rows")


_PANELS = "residuals", "qq", "spread", "binned", "rootogram", "influence"


def diagnostics(
    fit: Fit,
    panels: str | Sequence[str] | None = None,
    *,
    points: bool = True,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The diagnostic panels that suit a fit.

    Parameters
    ----------
    panels
        Any of ``"residuals"``, ``"qq"``, ``"spread"``, ``"binned"``, ``"rootogram"`` and
        ``"influence"``, in place of the usual ones.
    points
        With False, only summaries are drawn, and no row is named.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("art ~ ment + kid5", lf.datasets.load("bioChemists"), "poisson")
    >>> [panel.get_title("left") for panel in lf.plot.diagnostics(m).axes]
    ['Residuals', 'Normal Q-Q', 'Rootogram', 'Influence']
    """
    checks, found, refusal = Checks(fit, labels, points=points), [], None
    for name in [panels] if isinstance(panels, str) else panels or usual_panels(fit):
        check_choice("panel", name, _PANELS)
        try:
            found.append(getattr(checks, name)())
        except NotApplicableError as error:
            if panels:
                raise
            refusal = refusal or error
    if refusal and not found:
        raise refusal
    return _drawn(found, ax, columns)


def residuals(
    fit: Fit,
    against: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """Residuals against the fitted values, or any numeric column of the data.

    They are standardized residuals for linear and quasi models, and otherwise quantile residuals,
    which are standard normal under the model even for counts.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("Ozone ~ Temp", lf.datasets.load("airquality"))
    >>> lf.plot.residuals(m, "Wind").axes[0].get_ylabel()
    'Standardized residual'
    """
    return _drawn([Checks(fit, labels, points=points, against=against).residuals()], ax)


def qq(
    fit: Fit, *, points: bool = True, labels: Mapping[str, str] | None = None, ax: Target = None
) -> Drawn:
    """The ranked `residuals` against normal quantiles, with each rank's 95% range.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("Ozone ~ Temp", lf.datasets.load("airquality"), "gamma", link="log")
    >>> lf.plot.qq(m).axes[0].get_ylabel()
    'Quantile residual'
    """
    return _drawn([Checks(fit, labels, points=points).qq()], ax)


def binned_residuals(
    fit: Fit,
    against: str | None = None,
    *,
    bins: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """Mean residuals in bins of the fitted values or of a column: the check for binary responses.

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
    return _drawn([Checks(fit, labels, against=against).binned(bins)], ax)


def influence(
    fit: Fit, *, points: bool = True, labels: Mapping[str, str] | None = None, ax: Target = None
) -> Drawn:
    """Residuals against leverage, sized by Cook's distance; without points, its histogram.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("Ozone ~ Temp + Wind", lf.datasets.load("airquality"))
    >>> lf.plot.influence(m).axes[0].get_xlabel()
    'Leverage'
    """
    return _drawn([Checks(fit, labels, points=points).influence()], ax)


def rootogram(
    fit: Fits,
    *more: Fit,
    up_to: int | None = None,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """A hanging rootogram of each fit: the counts that it expects too seldom or too often.

    Parameters
    ----------
    up_to
        Counts above this share the last bar. By default, that leaves it 0.5% of them at most.

    Examples
    --------
    >>> import linkfit as lf
    >>> d = lf.datasets.load("bioChemists")
    >>> fits = [lf.glm("art ~ ment", d, family) for family in ("poisson", "negative_binomial")]
    >>> [panel.get_title("left") for panel in lf.plot.rootogram(fits).axes]
    ['Poisson', 'negative binomial']
    """
    fits = figure.named([fit, *more] if more else fit)  # type: ignore[list-item]
    found = [
        Checks(each, labels).rootogram(up_to)._replace(title=name) for name, each in fits.items()
    ]
    return _drawn(found, ax, columns, shared=True)


def usual_panels(fit: Fit) -> Sequence[str]:
    """Those that suit the response. Where the rows are not in memory, those made from sums."""
    kind = fit.family.kind
    if not fit.model.data.in_memory:
        return ("binned", "rootogram") if kind.is_count else ("binned",)
    if kind.is_categorical or (kind.has_trials and is_binary(fit.model)):
        return "binned", "influence"
    return "residuals", "qq", "rootogram" if kind.is_count else "spread", "influence"


def _drawn(
    panels: Sequence[Panel], target: Target, columns: int | None = None, *, shared: bool = False
) -> Drawn:
    sheet = Sheet.open(
        target, len(panels), columns=columns, size=(3.3, 2.8) if len(panels) > 1 else None
    )
    for axes, panel in zip(sheet.axes, panels, strict=True):
        panel.draw(axes)
        if len(panels) > 1:
            style.title(axes, panel.title)
    if shared:
        sheet.share_y(sheet.axes[0].get_ylabel())
    return sheet.close(*dict.fromkeys(each for panel in panels for each in panel.sentences))
