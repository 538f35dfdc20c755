"""Fitted survival curves, over those of Kaplan and Meier."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linkfit import formatting
from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Numbers, format_level
from linkfit.errors import LimitError, NotApplicableError, OptionError
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import critical_value
from linkfit.formatting import capitalise
from linkfit.inference.prediction.rows import positions_in_chunk
from linkfit.messages import mention
from linkfit.present.labels import Labels
from linkfit.present.plot import figure, style
from linkfit.present.plot.figure import FigureOrAxes, Fits, Legend, PanelGrid, Target, add_legend

_MOST_GROUPS = 8
_MOST_AVERAGED = 1_000  # rows of a group; beyond that, so many quantiles stand for them
_MOST_STEPS = 2_000  # finer steps would not be visible
_MOST_TICKS = 150


def survival(
    fit: Fits,
    by: str | None = None,
    *,
    level: float = 0.95,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot fitted survival over the Kaplan-Meier estimate, to show how well a family fits.

    A fitted curve is the average of its rows' own curves, which is what Kaplan and Meier's
    estimates. Several fits get a panel each.

    Parameters
    ----------
    by
        A column whose levels get a curve each. A number with many values is cut into thirds.
    level
        That of the Kaplan-Meier intervals, which are Greenwood's on the log-log scale.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("time ~ age + sex", lf.datasets.load("lung"), "weibull", event="status")
    >>> lf.plot.survival(m, "sex").axes[0].get_ylabel()
    'Survival probability'
    """
    z = critical_value(level)
    if not isinstance(by, str | None):
        raise OptionError(f"by must be the name of one column, not {by!r:.60}.")
    fits = figure.name_fits(figure.with_names(fit, names))
    samples = [_Times.of(each, by) for each in fits.values()]
    grid, banded, ticked = PanelGrid.open(ax, len(fits)), False, False
    for axes, (name, each), times in zip(grid.axes, fits.items(), samples, strict=True):
        words, colours = Labels.of(each, labels), style.colours(len(times.levels))
        # Greenwood's formula takes the rows to be independent, and their weights to be counts.
        bands = each.errors is None and each.has_independent_rows and len(colours) <= 3
        for code, colour in enumerate(colours):
            own = times.rows[times.groups == code]
            steps = KaplanMeier.of(own[:, 0], own[:, 1], own[:, 2], z)
            _draw_steps(axes, steps, colour, band=bands)
            ticked |= _draw_censored(axes, steps, own[own[:, 1] == 0, 0], colour)
            x = np.linspace(0, steps.time[-1], 150)
            style.draw_line(axes, x, _average_survival(each, own, x), colour, code, gid="fitted")
        banded |= bands
        axes.set(xlim=(0, None), ylim=(0, 1.02))
        heading = capitalise(name) * (len(fits) > 1)
        style.label_axes(axes, words.response, "Survival probability", heading)
        if by is not None and axes is grid.axes[0]:
            names = [words.level(by, text) for text in times.levels]
            legend = Legend.of(names, colours, words.variable(by), lines=True)
            add_legend(axes, legend, loc="best")
    return grid.close(
        "Curves: the model, averaged over the rows.",
        "Steps: Kaplan-Meier" + f", with {formatting.level(level)} intervals" * banded + ".",
        "Ticks: censored times." * ticked,
    )


class KaplanMeier(NamedTuple):
    """The product-limit estimate, from a time of 0 and at each distinct time."""

    time: Floats
    estimate: Floats
    low: Floats
    high: Floats

    @staticmethod
    @np.errstate(all="ignore")
    def of(times: Floats, events: Floats, weights: Floats, z: float) -> "KaplanMeier":
        """Estimate it, with limits at ``z`` errors. At a tie, events come before censoring."""
        time, places = np.unique(np.append(0, times), return_inverse=True)
        leaving, failing = (np.bincount(places[1:], each) for each in (weights, weights * events))
        at_risk = leaving[::-1].cumsum()[::-1]
        estimate = np.cumprod(1 - failing / at_risk)
        std_error = np.sqrt(np.cumsum(failing / at_risk / (at_risk - failing))) / -np.log(estimate)
        power = np.exp(z * std_error)
        return KaplanMeier(time, estimate, estimate**power, estimate ** (1 / power))


class _Times(NamedTuple):
    """The rows of a fit, and the group of each."""

    rows: Floats
    """The columns are the time, the event, the weight, and then the linear predictors."""

    groups: Integers
    levels: list[str]

    @staticmethod
    def of(fit: Fit, by: str | None) -> "_Times":
        if not fit.family.takes_event:
            raise NotApplicableError(
                f"The {fit.family.name} family does not model times to an event, so it has no "
                f"survival curve. Use {mention('family', 'weibull')}, 'lognormal' or 'exponential'."
            )
        fit.model.data.require_memory("A Kaplan-Meier curve", "Fit a sample of the rows.")
        blocks, values, numeric = [], [], False
        for table, rows in fit.model.data.zip(fit.fitted_rows()).each(lambda pair: pair):
            outcome = rows.batch.outcome
            with np.errstate(all="ignore"):
                columns = outcome.y, outcome.events, outcome.weigh(1.0), *rows.eta()
            blocks.append(np.column_stack(np.broadcast_arrays(*columns)))
            if by is not None:
                column = table[by].take(positions_in_chunk(rows, table))
                numeric = isinstance(column, Numbers) and column.kind == "number"
                values.append(pd.Series((column if numeric else column.factor).to_pandas()))
        every = np.vstack(blocks)
        used = every[:, 2] > 0
        if by is None:
            return _Times(every[used], np.zeros(used.sum(), dtype=np.intp), [""])
        return _Times(every[used], *_group(pd.concat(values)[used], by, numeric=numeric))


def _group(values: "pd.Series[float]", name: str, *, numeric: bool) -> tuple[Integers, list[str]]:
    """Each row's group, which is -1 if its value is missing, and the groups' names."""
    if numeric and values.nunique() > _MOST_GROUPS:
        thirds, edges = pd.qcut(values, 3, labels=False, retbins=True, duplicates="drop")
        names = [f"{a} to {b}" for a, b in pairwise(map(formatting.short, edges.tolist()))]
        return np.nan_to_num(np.asarray(thirds, dtype=float), nan=-1).astype(np.intp), names
    codes, levels = pd.factorize(values, sort=True)
    if not 0 < len(levels) <= _MOST_GROUPS:
        raise LimitError(
            f"{name!r} has {len(levels):,} levels in the rows used, and a plot of survival can "
            f"show from 1 to {_MOST_GROUPS}. Merge some, or choose another column."
        )
    return codes, [format_level(level) if numeric else str(level) for level in levels]


@np.errstate(all="ignore")
def _average_survival(fit: Fit, rows: Floats, times: Floats) -> Floats:
    weights, eta = rows[:, 2], np.minimum(rows[:, 3:], 300)  # a group with no events is at infinity
    if len(rows) > _MOST_AVERAGED:
        order, shares = eta[:, 0].argsort(), (np.arange(_MOST_AVERAGED) + 0.5) / _MOST_AVERAGED
        chosen = order[weights[order].cumsum().searchsorted(shares * weights.sum())]
        weights, eta = np.ones(_MOST_AVERAGED), eta[chosen]
    return 1 - fit.family.law(eta.T, 1.0).at_most(times[:, None]) @ weights / weights.sum()


def _draw_steps(axes: Axes, steps: KaplanMeier, colour: object, *, band: bool) -> None:
    shown = np.unique(np.linspace(0, len(steps.time) - 1, _MOST_STEPS).round().astype(int))
    time, estimate, low, high = np.array(steps)[:, shown]
    style.draw_line(
        axes, time, estimate, colour, drawstyle="steps-post", linewidth=0.9, gid="observed"
    )
    if band:
        style.draw_band(axes, time, low, high, colour, step="post", alpha=0.13)


def _draw_censored(axes: Axes, steps: KaplanMeier, times: Floats, colour: object) -> bool:
    """Mark the censored times, unless there are none or too many to tell apart."""
    if drawn := 0 < len(times := np.unique(times)) <= _MOST_TICKS:
        heights = steps.estimate[steps.time.searchsorted(times)]
        axes.plot(times, heights, "|", color=colour, ms=5, mew=0.8, gid="censored")
    return drawn
