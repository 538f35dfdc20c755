"""Plots of a posterior's draws and of predictive checks."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError, check_choice, counted
from linkfit.fitting.bayes.parameters import named_draws
from linkfit.fitting.bayes.sampling import PosteriorFit
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value, summarise_draws
from linkfit.formatting import capitalise
from linkfit.inference.posterior.checks import PredictiveCheck, predictive_check
from linkfit.inference.smooths import basis_names
from linkfit.keywords import check_keywords
from linkfit.present.labels import Labels, check_labels
from linkfit.present.plot import figure, style
from linkfit.present.plot.diagnostics_data import density, replicate_shares
from linkfit.present.plot.figure import FigureOrAxes, Legend, PanelGrid, Target, add_legend

_DEFAULT_PARAMETERS, _MOST_STEPS = 12, 1_000


def trace(
    fit: Fit,
    parameters: str | Sequence[str] | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot each chain's trace and density, for some parameters; by default, the first 12.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial", seed=1)
    >>> len(lf.plot.trace(m).axes)
    4
    """
    shown, omitted_note = _select_parameters(fit, parameters, labels)
    assert isinstance(fit, PosteriorFit)
    if (chains := fit.uncertainty.chains) is None:
        raise NotApplicableError(
            "These draws are independent, so there are no chains to trace. Use lf.plot.posterior."
        )
    grid = PanelGrid.open(ax, 2 * len(shown), columns=2, size=(3.4, 1.25), widths=(3, 1))
    colours, (r_hat, bulk, *_) = style.colours(chains), fit.sampling.convergence
    diverged = np.nonzero(fit.sampling.statistics.get("diverging", np.zeros((1, 1))))[1]
    for each, path, side in zip(shown, grid.axes[::2], grid.axes[1::2], strict=True):
        for draws, colour in zip(each.draws.reshape(chains, -1), colours, strict=True):
            steps = np.arange(0, len(draws), ceil(len(draws) / _MOST_STEPS))
            style.draw_line(
                path, steps + 1, draws[steps], colour, linewidth=0.45, alpha=0.65, gid="chain"
            )
            side.plot(*density(draws)[::-1], color=colour, linewidth=1.1)
        style.draw_rug(path, diverged + 1, "black", gid="divergences", alpha=1)
        style.label_axes(path, "Draw" * (each is shown[-1]), heading=each.label)
        path.margins(x=0.005)
        path.tick_params(labelbottom=each is shown[-1])
        side.set(ylim=path.get_ylim(), xticks=[], xlim=(0, None))
        side.tick_params(labelleft=False)
        side.spines["bottom"].set_visible(False)
        checks = f"R-hat {r_hat[each.place]:.3f}, ESS {bulk[each.place]:,.0f}"
        side.set_title(checks, loc="left", fontsize=style.SMALL, color=style.MUTED)
    return grid.close(
        f"{counted(chains, 'chain')} after warm-up, each in its own colour; they should overlap.",
        f"Black ticks: {counted(len(diverged), 'divergence')}." * bool(len(diverged)),
        omitted_note,
    )


def posterior(
    fit: Fit,
    parameters: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the posterior density, mean and interval of some parameters; by default, the first 12.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial", seed=1)
    >>> [panel.get_title("left") for panel in lf.plot.posterior(m).axes]
    ['Intercept', 'smoke']
    """
    critical_value(level)
    shown, omitted_note = _select_parameters(fit, parameters, labels)
    grid = PanelGrid.open(
        ax, len(shown), columns=columns, size=(2.6, 1.9) if len(shown) > 1 else (4.6, 2.6)
    )
    for axes, each in zip(grid.axes, shown, strict=True):
        mean, _, low, high = (float(value[0]) for value in summarise_draws(each.draws[None], level))
        x, height = density(each.draws)
        style.draw_line(axes, x, height, gid="density")
        if len(x):
            inside = np.linspace(low, high, 100)
            style.draw_band(axes, inside, 0, np.interp(inside, x, height))
            if x[0] < 0 < x[-1]:
                style.draw_reference_line(axes, x=0)
        style.draw_estimates(axes, mean, 0, clip_on=False)
        written = formatting.with_interval(mean, low, high)
        style.label_axes(axes, f"{written.estimate} ({written.interval})", heading=each.label)
        axes.set(yticks=[], ylim=(0, None))
        axes.locator_params(axis="x", nbins=4)
        axes.spines["left"].set_visible(False)
    return grid.close(
        f"Points: posterior means. Shaded: {figure.describe_intervals([fit], level)}.", omitted_note
    )


def posterior_predictive(
    fit: Fit | PredictiveCheck,
    *,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
    **options: Any,
) -> FigureOrAxes:
    """Plot the distribution of the response against those of replicates drawn from the model.

    It takes the arguments of `linkfit.predictive_check`, or its result. With ``statistics=``,
    each of them has a panel too.

    Examples
    --------
    >>> import linkfit as lf
    >>> d = lf.datasets.load("bioChemists")
    >>> m = lf.bayes_glm("art ~ ment", d, "poisson", method="laplace", seed=1)
    >>> lf.plot.posterior_predictive(m).axes[0].get_ylabel()
    'Share'
    """
    if isinstance(fit, PredictiveCheck):
        if options:
            raise OptionError(
                "This check is already computed, so its plot takes only labels= and ax=."
            )
        check, given = fit, check_labels(labels)
        shown = [] if fit.classes else list(fit.statistics)
    else:
        check_fits("This plot", [fit])
        check_keywords(predictive_check, options, "lf.predictive_check")
        shown, given = list(options.get("statistics") or ()), dict(Labels.of(fit, labels).given)
        check = predictive_check(fit, **{"seed": 0, "draws": 500 if shown else 50, **options})
    grid, name = PanelGrid.open(ax, 1 + len(shown)), str(check.observed.name)
    first, *others = grid.axes
    classes = [given.get(f"{name}[{each}]", each) for each in check.classes or ()]
    legend = (
        _draw_shares(first, check, classes) if check.discrete else _draw_densities(first, check)
    )
    style.label_axes(first, given.get(name, name), "Share" if check.discrete else "Density")
    add_legend(first, legend, loc="upper right")
    for axes, statistic in zip(others, shown, strict=True):
        _draw_statistic(axes, check, str(statistic))
    count = check.replicates.shape[1]
    drawn = f"the median and middle {formatting.level(check.level)} of " * check.discrete
    return grid.close(
        f"Blue: {drawn}{count} replicates from the {check.source}.",
        f"Histograms: statistics of {len(check.statistics):,} replicates. Lines: their observed "
        "values." * bool(shown),
    )


class _PlottedParameter(NamedTuple):
    label: str
    draws: Floats
    place: int
    """Its index among all parameters, of which the coefficients come first."""


def _select_parameters(
    fit: Fit, wanted: str | Sequence[str] | None, labels: Mapping[str, str] | None
) -> tuple[list[_PlottedParameter], str]:
    """The parameters to show, and a sentence on any that are left out."""
    check_fits("This plot", [fit])
    if not isinstance(fit, PosteriorFit):
        raise NotApplicableError(
            "This fit has no draws from a posterior. Fit it with lf.bayes_glm, or use "
            "lf.plot.coefficients."
        )
    fit_labels, draws = Labels.of(fit, labels), named_draws(fit.solution, fit.uncertainty)
    titles = {
        item.name: ": ".join(
            filter(None, [fit_labels.group(item.predictor), fit_labels.coefficient(item)])
        )
        for item in fit.coefficients
    }
    available = {
        name: _PlottedParameter(titles.get(name, fit_labels.given.get(name, name)), values, index)
        for index, (name, values) in enumerate(draws.items())
        if np.isfinite(values).all()
    }
    if not wanted:
        hidden = basis_names(fit)
        shown = [each for name, each in available.items() if name not in hidden][
            :_DEFAULT_PARAMETERS
        ]
        omitted = len(available) - len(shown)
        left_out = f"Not shown: {counted(omitted, 'more parameter')}." * (omitted > 0)
        return shown, left_out
    names = [wanted] if isinstance(wanted, str) else wanted
    for name in names:
        check_choice("parameter", name, list(available))
    return [available[name] for name in names], ""


def _draw_shares(axes: Axes, check: PredictiveCheck, classes: list[str]) -> Legend:
    """Draw a discrete response's observed shares, and the replicates' medians and intervals."""
    summary = replicate_shares(
        check.observed.to_numpy(), check.replicates.to_numpy(), len(classes) or None, check.level
    )
    starts, observed, median, low, high = summary
    x = np.arange(len(starts), dtype=float)
    bar = style.draw_bars(axes, x, observed)
    style.draw_intervals(axes, x, low, high)
    dots = style.draw_estimates(axes, x, median, ms=5.5)
    if classes:
        style.set_level_ticks(axes, classes)
    else:
        style.set_count_ticks(axes.xaxis, starts)
    axes.margins(y=0.25 if classes else 0.05)
    return Legend([bar, dots], ["Observed", "Replicated"])


def _draw_densities(axes: Axes, check: PredictiveCheck) -> Legend:
    """Draw the density of a continuous response, and that of each replicate."""
    for values in check.replicates.to_numpy().T:
        x, height = density(values[np.isfinite(values)])
        style.draw_line(axes, x, height, linewidth=0.6, alpha=0.25, gid="replicate")
    x, height = density(check.observed.to_numpy())
    line = style.draw_line(axes, x, height, style.RED, linewidth=2.2, gid="observed")
    axes.set_ylim(bottom=0)
    return Legend(
        [line, Line2D([], [], color=style.BLUE, linewidth=0.8)], ["Observed", "Replicated"]
    )


def _draw_statistic(axes: Axes, check: PredictiveCheck, name: str) -> None:
    """Draw a histogram of a statistic over the replicates, with a line at its observed value."""
    values = check.statistics[name].to_numpy()
    values = values[np.isfinite(values)]
    axes.hist(values, min(25, max(len(np.unique(values)), 1)), color=style.BLUE, alpha=0.45)
    observed = check.table.set_index("statistic")["observed"][name]
    axes.axvline(observed, color=style.RED, linewidth=2, gid="observed")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    style.label_axes(axes, "SD" if name == "sd" else capitalise(name))
