"""Plots of a penalised fit's coefficients and cross-validated deviance against alpha."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from linkfit.errors import NotApplicableError, counted
from linkfit.fitting.fit import Fit, check_fits
from linkfit.formatting import capitalise
from linkfit.inference.paths import AlphaSearch, CoefficientPath, Tunable
from linkfit.present.labels import Labels
from linkfit.present.plot import style
from linkfit.present.plot.figure import FigureOrAxes, Legend, PanelGrid, Target

MOST_NAMED = 7

_SIZE = 5.2, 3.7


def path(
    fit: Fit | CoefficientPath, *, labels: Mapping[str, str] | None = None, ax: Target = None
) -> FigureOrAxes:
    """Plot each slope of a penalised fit, per standard deviation of its column, against alpha.

    It takes the fit, or the result of its ``path()``. The seven slopes that are largest at the
    fit's own alpha, or else enter first, are named.

    Examples
    --------
    >>> import linkfit as lf
    >>> births, lasso = lf.datasets.load("birthwt"), lf.ElasticNet(alpha=0.03)
    >>> m = lf.glm("low ~ age + lwt + smoke + ht", births, "binomial", penalty=lasso)
    >>> lf.plot.path(m).axes[0].get_ylabel()
    'Slope per standard deviation'
    """
    result = fit if isinstance(fit, CoefficientPath) else _require_penalty(fit).path()
    shrinkage, fit_labels = result.shrinkage, Labels.of(result.fit, labels)
    alphas, slopes = result.fits.alphas, result.standardized.to_numpy().T
    items = [c for c, scale in zip(result.fit.coefficients, shrinkage.scales, strict=True) if scale]
    nearest = np.abs(np.log(alphas / shrinkage.alpha)).argmin()
    order = np.lexsort((-np.count_nonzero(slopes, axis=1), -np.abs(slopes[:, nearest])))
    order = order[slopes[order].any(axis=1)]
    named, others = order[:MOST_NAMED], order[MOST_NAMED:]

    grid = PanelGrid.open(ax, size=_SIZE)
    axes, colours = grid.axes[0], style.colours(len(named))
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    lines = [np.column_stack([alphas, slopes[j]]) for j in others]
    axes.add_collection(LineCollection(lines, colors=style.GREY, linewidths=0.7, alpha=0.45))
    for index, j in enumerate(named):
        style.draw_line(axes, alphas, slopes[j], colours[index], index)
    axes.autoscale_view()
    _set_alpha_axis(axes, result)
    axes.set_ylabel("Slope per standard deviation")
    if inside := alphas[-1] <= shrinkage.alpha <= alphas[0]:
        _mark_alpha(axes, shrinkage.alpha, used=True)
    legend = Legend.of([fit_labels.coefficient(items[j]) for j in named], colours, lines=True)
    only = f" of {legend.names[0]}" if len(named) == 1 else ""  # which gets no legend
    return grid.close(
        f"{capitalise(shrinkage.penalty.name)} path{only}.",
        f"Vertical line: the fit's alpha, {shrinkage.alpha:.3g}." * bool(inside),
        f"In grey: {counted(len(others), 'more slope')}." * bool(len(others)),
        legend=legend,
    )


def alpha_search(fit: Fit | AlphaSearch, *, ax: Target = None) -> FigureOrAxes:
    """Plot the cross-validated deviance against alpha, marking the choice of each rule.

    It takes a fit with ``alpha="cv"``, or its ``cv``.

    Examples
    --------
    >>> import linkfit as lf
    >>> births, lasso = lf.datasets.load("birthwt"), lf.ElasticNet(alphas=10, folds=4)
    >>> m = lf.glm("low ~ age + lwt + smoke + ht", births, "binomial", penalty=lasso)
    >>> lf.plot.alpha_search(m).axes[0].get_ylabel()
    'Mean held-out deviance'
    """
    search = fit if isinstance(fit, AlphaSearch) else _require_penalty(fit).cv
    tuning, rule = search.tuning, search.path.shrinkage.penalty.rule
    finite = np.isfinite(tuning.deviances)
    alphas = tuning.fits.alphas[finite]
    mean, std_error = tuning.deviances[finite], tuning.errors[finite]

    grid = PanelGrid.open(ax, size=_SIZE)
    axes = grid.axes[0]
    style.draw_band(axes, alphas, mean - std_error, mean + std_error)
    axes.plot(alphas, mean, color=style.BLUE, linewidth=1.4, marker="o", markersize=2.5)
    _set_alpha_axis(axes, search.path)
    axes.set_ylabel("Mean held-out deviance")
    choices = {"one_se": "the one-standard-error rule", "min": "the minimum deviance"}
    sentences = []
    for name in sorted(choices, key=lambda name: name != rule):
        _mark_alpha(axes, alpha := tuning.alpha(name), used=name == rule)
        line = "Solid line: the alpha used, by" if name == rule else "Dotted: by"
        sentences.append(f"{line} {choices[name]} ({alpha:.3g}).")
    return grid.close(
        f"{capitalise(tuning.folds)}. Band: one standard error each way.",
        *sentences,
        f"Not drawn: {counted((~finite).sum(), 'infinite deviance')}." * (not finite.all()),
    )


def _require_penalty(fit: Fit) -> Tunable:
    check_fits("This plot", [fit])
    if not fit.can("path"):
        raise NotApplicableError(
            "This plot shows the effect of a penalty's strength, but the fit has no penalty. Fit "
            "with penalty=lf.ElasticNet()."
        )
    return cast(Tunable, fit)


def _set_alpha_axis(axes: Axes, result: CoefficientPath) -> None:
    """Put alpha on a reversed log axis, with the number of nonzero slopes along the top."""
    alphas, counts = result.fits.alphas, result.nonzero
    axes.set_xscale("log")
    axes.set_xlim(alphas[0] * 1.1, alphas[-1] / 1.1)
    few = alphas[0] < 50 * alphas[-1]
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if few else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_xlabel("Alpha (the penalty weakens to the right)")
    if result.shrinkage.penalty.l1_ratio:
        targets = np.linspace(np.log(alphas[0]), np.log(alphas[-1]), 8)
        indices = np.unique(np.abs(np.log(alphas) - targets[:, None]).argmin(axis=1))
        top = axes.secondary_xaxis("top")
        top.set_ticks(alphas[indices], [f"{count:,}" for count in counts[indices]])
        top.xaxis.set_minor_locator(ticker.NullLocator())
        top.tick_params(color=style.GREY, length=3, labelsize=style.SMALL, labelcolor=style.MUTED)
        top.spines["top"].set_visible(False)
        top.set_xlabel("Slopes that are not 0", fontsize=style.SMALL + 0.5, color=style.MUTED)


def _mark_alpha(axes: Axes, alpha: float, *, used: bool) -> None:
    axes.axvline(alpha, color=style.MUTED, linewidth=1, linestyle="-" if used else ":", gid="alpha")
