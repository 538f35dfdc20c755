"""Diagnostic plots: residuals, influence and rootograms."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, check_choice
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.views.frequencies import count_frequencies
from linkfit.inference.views.scatter import Scatter, with_extremes
from linkfit.present import numbers
from linkfit.present.labels import Labels, capitalised
from linkfit.present.plot import style, wording
from linkfit.present.plot.sheet import Key, legend

_LEVEL = 0.95
_NAMED_ROWS = 3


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
        check_choice("points", points, [True, False])
        self.scatter, self.points = Scatter(wording.checked(fit), against), points
        self.fit, self.labels = fit, Labels.of(fit, labels)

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
            axes.fill_between(
                expected, low, high, color=style.BLUE, alpha=0.14, linewidth=0, gid="band"
            )
            if self.points:
                style.dots(axes, expected, observed, style.MUTED, len(table), alpha=0.7)
            else:
                axes.plot(expected, observed, color=style.BLUE, linewidth=1.8, gid="estimate")
            style.diagonal(axes)
            style.name(axes, "Normal quantile", self._residual)

        return Panel("Normal Q-Q", draw, [_SHADED])

    def binned(self, bins: int | None = None) -> Panel:
        """Mean residuals in bins, with the range that chance allows them."""
        tables, response = self.scatter.binned(bins), self.fit.design.response
        names = [
            self.labels.level(response.label, n) for n in self.fit.family.classes(response) or ()
        ]
        colours, reach = (
            style.colours(len(tables), ordered=self.fit.family.ordered),
            critical_value(_LEVEL),
        )

        def draw(axes: Axes) -> None:
            for place, (table, colour) in enumerate(zip(tables, colours, strict=True)):
                x, residual, error = table.to_numpy().T
                fill = {"color": colour, "alpha": 0.14 if len(tables) == 1 else 0.09, "gid": "band"}
                if len(x) > 4:
                    axes.fill_between(x, -reach * error, reach * error, linewidth=0, **fill)
                else:
                    axes.vlines(x, -reach * error, reach * error, linewidth=12, **fill)
                outside = (np.abs(residual) > reach * error + 1e-9) & (len(tables) == 1)
                faces = [style.RED if out else colour for out in outside]
                axes.scatter(
                    x,
                    residual,
                    18,
                    faces,
                    marker=style.marker(place),
                    linewidths=0,
                    gid="estimate",
                    zorder=3,
                )
            style.guide(axes, y=0)
            self._name(axes, "Mean residual")
            if len(tables) > 1:
                handles = [style.swatch(c, place, line=False) for place, c in enumerate(colours)]
                legend(axes, Key(handles, names), loc="best")

        return Panel("Binned residuals", draw, [_SHADED])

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
        shown, worst = with_extremes(hat, np.abs(residual), cook), np.argsort(-cook)[:_NAMED_ROWS]
        sizes = 5 + 110 * cook / (cook.max() or 1)

        def draw(axes: Axes) -> None:
            style.dots(axes, hat[shown], residual[shown], style.MUTED, len(shown), s=sizes[shown])
            axes.scatter(
                hat[worst],
                residual[worst],
                sizes[worst],
                facecolors="none",
                edgecolors=style.RED,
                zorder=3,
            )
            for rank, row in enumerate(worst[np.argsort(hat[worst])]):
                side = -1 if rank == 0 else 1
                at, offset = (
                    (hat[row], residual[row]),
                    (side * (3 + sizes[row] ** 0.5 / 2), 4 * (rank - 1)),
                )
                style.note(
                    axes,
                    str(table.index[row]),
                    at,
                    offset,
                    color=style.RED,
                    ha="left" if side > 0 else "right",
                    gid="row",
                )
            style.guide(axes, y=0)
            axes.margins(x=0.13, y=0.08)
            axes.locator_params(axis="x", nbins=4)
            style.name(axes, "Leverage", "Standardized residual")

        area = f"In influence, area shows Cook's distance (at most {numbers.estimate(cook.max())}), and rows are named by their index."
        return Panel("Influence", draw, [area, _THINNED * (len(shown) < len(table))])

    def rootogram(self, up_to: int | None = None) -> Panel:
        """Observed frequencies, hung from the expected ones on a square-root scale."""
        low, high, observed, expected = count_frequencies(self.fit, up_to).to_numpy().T
        width = high[1] - high[0] if len(high) > 2 else 1.0
        x, tops = np.arange(len(low)), np.sqrt(expected)

        def draw(axes: Axes) -> None:
            axes.bar(
                x,
                -np.sqrt(observed),
                0.86,
                tops,
                color=style.GREY,
                alpha=0.45,
                linewidth=0,
                gid="observed",
            )
            axes.use_sticky_edges = False
            axes.plot(
                x[:-1],
                tops[:-1],
                "o-",
                color=style.BLUE,
                linewidth=1.6,
                markersize=4 if len(x) < 25 else 2.5,
                gid="estimate",
            )
            axes.plot(x[-1], tops[-1], "o", color=style.BLUE, markersize=4)
            axes.axhline(0, color=style.MUTED, linewidth=0.9)
            ticks = ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(
                0, len(x) - 1
            )
            places = [int(tick) for tick in ticks if 0 <= tick < (len(x) - 1) * 0.87]
            axes.set_xticks(
                [*places, x[-1]], [*(f"{high[p]:.0f}" for p in places), f"{low[-1]:.0f}+"]
            )
            style.name(
                axes,
                self.labels.response + f" (bins of {width:.0f}, up to)" * bool(width > 1),
                "√frequency",
            )

        hung = "Bars of observed counts hang from the expected ones: below 0, the model expects too few."
        return Panel("Rootogram", draw, [hung])

    @property
    def _residual(self) -> str:
        return f"{capitalised(self.scatter.kind)} residual"

    def _name(self, axes: Axes, y: str) -> None:
        if (name := self.scatter.against) is not None:
            style.scale_for(axes.xaxis, self.fit.model.data.first()[name].kind)
        chance = self.fit.family.support in ("trials", "classes")
        fitted = "Fitted probability" if chance else f"Fitted {self.labels.response}"
        style.name(axes, fitted if name is None else self.labels.variable(name), y)

    def _along(self, title: str, values: Floats, label: str, centre: float) -> Panel:
        x, quartiles = self.scatter.observations[0], self.scatter.quartiles(values)
        shown = with_extremes(values, -values) if self.points else np.arange(0)

        def draw(axes: Axes) -> None:
            if self.points:
                style.dots(axes, x[shown], values[shown], style.MUTED, len(shown))
            middle, lower, median, upper = quartiles
            axes.plot(
                middle,
                median,
                color=style.BLUE,
                linewidth=1.8,
                marker="o" * (len(middle) < 3),
                gid="estimate",
            )
            axes.plot(
                middle,
                np.transpose([lower, upper]),
                color=style.BLUE,
                linewidth=0.8,
                marker="_" * (len(middle) < 3),
            )
            style.guide(axes, y=centre)
            self._name(axes, label)

        level = "Blue lines: running quartiles, which should be level."
        return Panel(title, draw, [level, _THINNED * (0 < len(shown) < len(x))])


_SHADED = f"Shaded: where {numbers.level(_LEVEL)} should lie if the model is right."
_THINNED = "Points: a random 2,000, and the most extreme."


def _distances(axes: Axes, cook: Floats) -> None:
    counts, edges = np.histogram(cook, 20)
    axes.bar(
        edges[:-1], counts, np.diff(edges), align="edge", color=style.GREY, alpha=0.6, log=True
    )
    axes.set_ylim(bottom=0.6)
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.locator_params(axis="x", nbins=4)
    style.name(axes, "Cook's distance", "Rows")
