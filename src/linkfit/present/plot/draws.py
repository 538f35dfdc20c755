"""Plots of a posterior's draws."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, check_choice, counted
from linkfit.fitting.bayes.naming import named_draws
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Draws, critical_value, summarise_draws
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.views.shapes import density
from linkfit.present import numbers
from linkfit.present.labels import Labels
from linkfit.present.plot import marks, style, wording
from linkfit.present.plot.sheet import Drawn, Sheet, Target

_USUAL, _MOST_STEPS = 12, 1_000


class _Parameter(NamedTuple):
    label: str
    draws: Floats
    place: int
    """Among the coefficients and then the other parameters."""


def trace(
    fit: Fit,
    parameters: str | Sequence[str] | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """Each chain's path and its density, for some parameters; by default, the first 12.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial", seed=1)
    >>> len(lf.plot.trace(m).axes)
    4
    """
    shown, rest = _parameters(fit, parameters, labels)
    assert isinstance(fit.uncertainty, Draws) and fit.sampling
    if (chains := fit.uncertainty.chains) is None:
        raise NotApplicableError(
            "These draws are independent, so there are no chains to trace. Use lf.plot.posterior."
        )
    sheet = Sheet.open(ax, 2 * len(shown), columns=2, size=(3.4, 1.25), widths=(3, 1))
    colours, (r_hat, bulk, *_) = style.colours(chains), fit.sampling.convergence
    diverged = np.nonzero(fit.sampling.statistics.get("diverging", np.zeros((1, 1))))[1]
    for each, path, side in zip(shown, sheet.axes[::2], sheet.axes[1::2], strict=True):
        for draws, colour in zip(each.draws.reshape(chains, -1), colours, strict=True):
            steps = np.arange(0, len(draws), ceil(len(draws) / _MOST_STEPS))
            marks.line(
                path, steps + 1, draws[steps], colour, linewidth=0.45, alpha=0.65, gid="chain"
            )
            side.plot(*density(draws)[::-1], color=colour, linewidth=1.1)
        marks.rug(path, diverged + 1, "black", gid="divergences", alpha=1)
        style.name(path, "Draw" * (each is shown[-1]), heading=each.label)
        path.margins(x=0.005)
        path.tick_params(labelbottom=each is shown[-1])
        side.set(ylim=path.get_ylim(), xticks=[], xlim=(0, None))
        side.tick_params(labelleft=False)
        side.spines["bottom"].set_visible(False)
        checks = f"R-hat {r_hat[each.place]:.3f}, ESS {bulk[each.place]:,.0f}"
        side.set_title(checks, loc="left", fontsize=style.SMALL, color=style.MUTED)
    return sheet.close(
        f"{counted(chains, 'chain')} after warm-up, each in its own colour; they should overlap.",
        f"Black ticks: {counted(len(diverged), 'divergence')}." * bool(len(diverged)),
        rest,
    )


def posterior(
    fit: Fit,
    parameters: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The density of some parameters, with their means and intervals; by default, the first 12.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial", seed=1)
    >>> [panel.get_title("left") for panel in lf.plot.posterior(m).axes]
    ['Intercept', 'smoke']
    """
    critical_value(level)
    shown, rest = _parameters(fit, parameters, labels)
    sheet = Sheet.open(
        ax, len(shown), columns=columns, size=(2.6, 1.9) if len(shown) > 1 else (4.6, 2.6)
    )
    for axes, each in zip(sheet.axes, shown, strict=True):
        mean, _, low, high = (float(value[0]) for value in summarise_draws(each.draws[None], level))
        x, height = density(each.draws)
        marks.line(axes, x, height, gid="density")
        if len(x):
            inside = np.linspace(low, high, 100)
            marks.band(axes, inside, 0, np.interp(inside, x, height))
            if x[0] < 0 < x[-1]:
                marks.guide(axes, x=0)
        marks.estimates(axes, mean, 0, clip_on=False)
        written = numbers.with_interval(mean, low, high)
        style.name(axes, f"{written.estimate} ({written.interval})", heading=each.label)
        axes.set(yticks=[], ylim=(0, None))
        axes.locator_params(axis="x", nbins=4)
        axes.spines["left"].set_visible(False)
    return sheet.close(f"Points: posterior means. Shaded: {wording.intervals([fit], level)}.", rest)


def _parameters(
    fit: Fit, wanted: str | Sequence[str] | None, labels: Mapping[str, str] | None
) -> tuple[list[_Parameter], str]:
    """The parameters to show, and a sentence on any that are left out."""
    check_fits("This plot", [fit])
    if not isinstance(fit.uncertainty, Draws):
        raise NotApplicableError(
            "This fit has no draws. Fit it with lf.bayes_glm, or use lf.plot.coefficients."
        )
    words, draws = Labels.of(fit, labels), named_draws(fit.maximum.problem, fit.uncertainty)
    titles = {
        item.name: ": ".join(filter(None, [words.group(item.predictor), words.coefficient(item)]))
        for item in fit.coefficients
    }
    found = {
        name: _Parameter(titles.get(name, words.given.get(name, name)), values, place)
        for place, (name, values) in enumerate(draws.items())
        if np.isfinite(values).all()
    }
    if not wanted:
        rest = len(found) - _USUAL
        left_out = f"Not shown: {counted(rest, 'more parameter')}." * (rest > 0)
        return list(found.values())[:_USUAL], left_out
    names = [wanted] if isinstance(wanted, str) else wanted
    for name in names:
        check_choice("parameter", name, list(found))
    return [found[name] for name in names], ""
