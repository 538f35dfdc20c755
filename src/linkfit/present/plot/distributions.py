"""Plots of distribution checks, and of families and links themselves."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError
from linkfit.families import Family, Link, as_family
from linkfit.families.kinds import KINDS
from linkfit.families.laws import Law
from linkfit.families.links import as_link
from linkfit.formatting import MINUS, capitalise
from linkfit.inference.describe.distribution import DistributionCheck, check_distribution
from linkfit.keywords import check_keywords
from linkfit.present.labels import check_labels
from linkfit.present.plot import figure, style
from linkfit.present.plot.figure import FigureOrAxes, Legend, PanelGrid, Target, add_legend

_EXAMPLES = {"sigma": 0.5, "power": 1.5, "phi": 1.0}
_GRID_POINTS, _MOST_MEANS = 300, 7


def distribution(
    values: object,
    distribution: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
    **options: Any,
) -> FigureOrAxes:
    """Plot a sample's frequencies against a distribution's, and the deviates between them.

    It takes the arguments of `linkfit.check_distribution`, or its result. For a continuous
    distribution there is a Q-Q panel too, unless ``points`` is False.

    Examples
    --------
    >>> import linkfit as lf
    >>> figure = lf.plot.distribution(lf.datasets.load("quine")["Days"], "negative_binomial")
    >>> [panel.get_title("left") for panel in figure.axes]
    ['Frequencies', 'Deviates']
    """
    if not isinstance(values, DistributionCheck):
        check_keywords(check_distribution, options, "lf.check_distribution")
        values = check_distribution(values, distribution or "normal", **options)
    elif distribution or options:
        raise OptionError(
            "This check is already computed, so give the distribution and its options to "
            "lf.check_distribution instead."
        )
    check, discrete = values, values.test is not None
    name, (x, step) = (
        check_labels(labels).get(check.name, check.name),
        _bin_centres(check, discrete),
    )
    grid = PanelGrid.open(
        ax, 2 if discrete or not points else 3, size=(3.3 if discrete else 2.9, 2.8)
    )
    counts, deviates, *quantiles = grid.axes
    _draw_frequencies(counts, check, x, step)
    _draw_deviates(deviates, check, x, step)
    style.label_axes(counts, name, "Frequency", "Frequencies")
    style.label_axes(deviates, name, "Deviate", "Deviates")
    deviates.set_xlim(counts.get_xlim())
    for axes in (counts, deviates) if discrete else ():
        style.set_integer_ticks(axes.xaxis)
    for axes in quantiles:
        table = check.quantiles
        style.draw_points(axes, table["expected"], table["observed"], len(table), alpha=0.7)
        style.draw_diagonal(axes)
        style.label_axes(axes, "Expected", "Observed", "Quantiles")
    return grid.close(
        f"{check.heading}. The end bins hold all values beyond them.",
        f"A deviate is 2(√observed {MINUS} √expected); few should exceed ±2 by chance.",
    )


def link(*links: str | Link, ax: Target = None) -> FigureOrAxes:
    """Plot one or more link functions, and their inverses.

    Examples
    --------
    >>> import linkfit as lf
    >>> [panel.get_title("left") for panel in lf.plot.link("logit", "probit").axes]
    ['Link', 'Inverse link']
    """
    chosen = [as_link(each) for each in links or ["logit"]]
    grid = PanelGrid.open(ax, 2, size=(3.1, 2.8))
    (forward, inverse), colours = grid.axes, style.colours(len(chosen))
    for index, each in enumerate(chosen):
        eta, means = _link_curve(each)
        style.draw_line(forward, means, eta, colours[index], index)
        style.draw_line(inverse, eta, means, colours[index], index)
    for bound in {end for each in chosen for end in each.means if np.isfinite(end)}:
        style.draw_reference_line(forward, x=bound)
        style.draw_reference_line(inverse, y=bound)
    mean = "Probability" if all(tuple(each.means) == (0, 1) for each in chosen) else "Mean"
    title = f"{chosen[0].name.replace('_', ' ')} link" if len(chosen) == 1 else "link"
    style.label_axes(forward, mean, "Linear predictor", capitalise(title))
    style.label_axes(
        inverse, "Linear predictor", mean, f"Inverse {title}" if len(chosen) > 1 else "Its inverse"
    )
    return grid.close(legend=Legend.of([each.name for each in chosen], colours, lines=True))


def family(
    family: str | Family,
    means: float | Sequence[float] | None = None,
    *,
    dispersion: float | None = None,
    trials: int | None = None,
    theta: float | None = None,
    zero: float | None = None,
    sigma: float | None = None,
    power: float | None = None,
    phi: float | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot a family's distribution at several means.

    Parameters
    ----------
    means
        For the binomial, probabilities; for counts with a zero part or none, the underlying
        count's means; for Weibull and lognormal times, their scales.
    dispersion, trials, theta, zero, sigma, power, phi
        Whichever the family has: the dispersion (0.25; 1 for Gaussian and Tweedie), the number of
        trials (10), the shape (2) or precision (12), the zero part's probability (0.3), the spread
        of log times (0.5), and the Tweedie's power (1.5) and dispersion (1).

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.plot.family("poisson", [1, 4, 10]).axes[0].get_title("left")
    'Poisson'
    """
    chosen = as_family(family)
    given = {"dispersion": dispersion, "trials": trials, "theta": theta, "zero": zero}
    given |= {"sigma": sigma, "power": power, "phi": phi}
    shapes, settings = _family_curves(
        chosen, means, {k: v for k, v in given.items() if v is not None}
    )
    grid = PanelGrid.open(ax)
    axes, colours = grid.axes[0], style.colours(len(shapes))
    continuous = chosen.kind.is_continuous
    for index, (x, height, atoms, probabilities) in enumerate(shapes.values()):
        colour, size = colours[index], 6 if len(atoms) < 50 else 3
        if continuous:
            style.draw_band(axes, x, 0, height, colour, alpha=0.12)
            style.draw_line(axes, x, height, colour, index)
        else:
            style.draw_band(axes, atoms, 0, probabilities, colour, alpha=0.08)
            style.draw_line(axes, atoms, probabilities, colour, linewidth=0.8, gid="join")
            style.set_integer_ticks(axes.xaxis)
        style.draw_estimates(
            axes, atoms, probabilities, colour, index, ms=size, clip_on=False, gid="atoms"
        )
    axes.set_ylim(bottom=0)
    response, mean = ("Successes", "Probability") if "trials" in settings else ("Response", "Mean")
    style.label_axes(axes, response, "Density" if continuous else "Probability")
    words = [capitalise(figure.family_name(chosen)), *(f"{k} {v:g}" for k, v in settings.items())]
    style.set_title(axes, ", ".join(words), 60)
    if "count" in chosen.scales or "median" in chosen.scales:  # exp(eta) is then not the mean
        mean = "Count mean" if chosen.kind.is_count else "Scale"
    legend = Legend.of([f"{each:g}" for each in shapes], colours, mean, lines=continuous)
    add_legend(axes, legend, loc="best")
    return grid.close("Points: the probability of exactly 0." * (continuous and len(atoms) > 0))


def _bin_centres(check: DistributionCheck, discrete: bool) -> tuple[Floats, float]:
    """The centre of each bin, and their width. Open-ended bins are drawn as wide as the rest."""
    edges = check.table["high"].to_numpy()[:-1]
    if not len(edges):
        return np.array([check.quantiles["observed"].median()]), 1.0
    step = np.diff(edges).min() if len(edges) > 1 else 1.0
    return np.append(edges, edges[-1] + step) - (step - discrete) / 2, step


def _draw_frequencies(axes: Axes, check: DistributionCheck, x: Floats, step: float) -> None:
    bar = style.draw_bars(axes, x, check.table["observed"], 0.88 * step)
    line = style.draw_estimates(axes, x, check.table["expected"], linestyle="-", ms=5.5)
    axes.margins(y=0.22)
    axes.set_ylim(bottom=0)
    legend = Legend([bar, line], ["Observed", "Expected"])
    add_legend(axes, legend, loc="upper right", ncols=2, columnspacing=0.8, handletextpad=0.4)


def _draw_deviates(axes: Axes, check: DistributionCheck, x: Floats, step: float) -> None:
    colours = [style.RED if abs(each) > 2 else style.BLUE for each in check.deviates]
    axes.axhspan(-2, 2, color=style.BLUE, alpha=0.1, linewidth=0)
    style.draw_bars(axes, x, check.deviates, 0.6 * step, color=colours, alpha=0.85, gid="deviates")
    axes.axhline(0, color=style.MUTED, linewidth=0.9)
    axes.use_sticky_edges = False


class _DistributionCurve(NamedTuple):
    """A distribution to draw: its ``density`` at ``x``, and its point masses at ``atoms``."""

    x: Floats
    density: Floats
    atoms: Floats
    probabilities: Floats


@np.errstate(all="ignore")
def _link_curve(link: Link) -> tuple[Floats, Floats]:
    """Linear predictors and their means, over a range that shows the link's shape."""
    if tuple(link.means) == (0, 1):
        eta = np.linspace(-5, 5, _GRID_POINTS)
    else:
        least = next(m for m in (-3, 0, 0.05, 0.5) if m == 0.5 or _stays_moderate(link, m))
        start, stop = link.link(np.array([least, 5.0]))
        eta = np.linspace(start, stop, _GRID_POINTS)
    return eta, link.inverse(eta)


@np.errstate(all="ignore")
def _family_curves(
    family: Family, means: object, given: Mapping[str, float]
) -> tuple[dict[float, _DistributionCurve], dict[str, float]]:
    """The distribution at each mean, and the values of the family's other parameters."""
    if family.kind.is_categorical or family.needs_prior:
        raise NotApplicableError(
            f"The {family.name} family has no single mean at which to plot its distribution. Plot "
            "'binomial', or a fit's probabilities with lf.plot.effect."
        )
    settings = _family_parameters(family, given)
    trials = settings.get("trials", 1)
    others = [p.link.link(np.array(settings[p.name])) for p in family.predictors[1:]]
    laws = {}
    for mean in _check_means(family, means):
        eta = np.array([family.link.link(np.array(mean)), *others])[:, None]
        laws[mean] = family.law(eta, settings.get("dispersion", 1.0), trials)
    low = min(law.quantile(0.001)[0] for law in laws.values())
    high = max(law.quantile(0.995)[0] for law in laws.values())
    if family.kind.is_continuous:
        low = 0.0 if family.means[0] == 0 else low
        return {mean: _continuous_curve(law, low, high) for mean, law in laws.items()}, settings
    low, high = (0, trials) if family.kind.has_trials else (low, high)
    counts, none = np.arange(low, high + 1, (high - low) // _GRID_POINTS + 1), np.empty(0)
    return {
        m: _DistributionCurve(none, none, counts, law.exactly(counts / trials))
        for m, law in laws.items()
    }, settings


def _stays_moderate(link: Link, mean: float) -> bool:
    """Whether the link stays within ±6 for means from this one up to 5."""
    means = np.append(np.linspace(mean, 5, 50), max(mean, 0))
    return mean >= link.means[0] and bool((np.abs(link.link(means)) <= 6).all())


def _family_parameters(family: Family, given: Mapping[str, float]) -> dict[str, float]:
    """Validate the family's other parameters, and fill in their defaults."""
    ranges = {p.name: p.link.means for p in family.predictors[1:]}
    defaults: dict[str, float] = {p.name: _EXAMPLES.get(p.name, 2) for p in family.predictors[1:]}
    if "theta" in defaults and family.means[1] == 1:  # a precision of 2 piles all at the ends
        defaults["theta"] = 12
    defaults |= {name: 0.3 for name, ends in ranges.items() if tuple(ends) == (0, 1)}
    if family.estimates_dispersion:
        defaults["dispersion"] = family.example_dispersion
    if family.kind.has_trials:
        defaults["trials"] = 10
    for name, value in given.items():
        if name not in defaults:
            raise OptionError(f"The {family.name} family has no {name}. Leave it out.")
        low, high = ranges.get(name, (0, np.inf))
        if (
            not isinstance(value, Real)
            or not low < value < high
            or (name == "trials" and value % 1)
        ):
            needs = f"above {low:g}" if high == np.inf else f"between {low:g} and {high:g}"
            needs = "a whole number, 1 or more" if name == "trials" else needs
            raise OptionError(f"{name} must be {needs}, but it is {value!r}.")
    return defaults | dict(given)


def _check_means(family: Family, means: object) -> list[float]:
    """Validate ``means=``, or choose the defaults."""
    if means is None:
        bounded = tuple(family.link.means) == (0, 1)
        return list((KINDS["trials"] if bounded else family.kind).example_means)
    values, (low, high) = np.atleast_1d(np.asarray(means)), family.means
    usable = values.dtype.kind in "fi" and values.ndim == 1 and 0 < len(values) <= _MOST_MEANS
    if not usable or not ((low < values) & (values < high)).all():
        raise OptionError(
            f"means must be 1 to {_MOST_MEANS} numbers between {low:g} and {high:g}, not {means!r}."
        )
    return values.astype(float).tolist()


def _continuous_curve(law: Law, low: float, high: float) -> _DistributionCurve:
    """A density, and any probability of exactly 0, as a Tweedie distribution has."""
    edges = np.linspace(low, high, _GRID_POINTS + 1)
    heights = np.diff([law.at_most(edge)[0] for edge in edges]) / np.diff(edges)
    zero = law.exactly(0.0)
    return _DistributionCurve(
        (edges[1:] + edges[:-1]) / 2, heights, np.zeros(1)[zero > 0], zero[zero > 0]
    )
