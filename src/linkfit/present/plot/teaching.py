"""Plots of links and families themselves."""

from collections.abc import Sequence

import numpy as np

from linkfit.families import Family, Link, as_family
from linkfit.families.links import as_link
from linkfit.inference.views.theory import family_shapes, link_curve
from linkfit.present.labels import capitalised
from linkfit.present.plot import marks, style, wording
from linkfit.present.plot.sheet import Drawn, Key, Sheet, Target, legend


def link(*links: str | Link, ax: Target = None) -> Drawn:
    """One or more link functions, and their inverses.

    Examples
    --------
    >>> import linkfit as lf
    >>> [panel.get_title("left") for panel in lf.plot.link("logit", "probit").axes]
    ['Link', 'Inverse link']
    """
    chosen = [as_link(each) for each in links or ["logit"]]
    sheet = Sheet.open(ax, 2, size=(3.1, 2.8))
    (forward, inverse), colours = sheet.axes, style.colours(len(chosen))
    for place, each in enumerate(chosen):
        eta, means = link_curve(each)
        marks.line(forward, means, eta, colours[place], place)
        marks.line(inverse, eta, means, colours[place], place)
    for bound in {end for each in chosen for end in each.means if np.isfinite(end)}:
        marks.guide(forward, x=bound)
        marks.guide(inverse, y=bound)
    mean = "Probability" if all(tuple(each.means) == (0, 1) for each in chosen) else "Mean"
    title = f"{chosen[0].name.replace('_', ' ')} link" if len(chosen) == 1 else "link"
    style.name(forward, mean, "Linear predictor", capitalised(title))
    style.name(
        inverse, "Linear predictor", mean, f"Inverse {title}" if len(chosen) > 1 else "Its inverse"
    )
    return sheet.close(key=Key.of([each.name for each in chosen], colours, lines=True))


def family(
    family: str | Family,
    means: float | Sequence[float] | None = None,
    *,
    dispersion: float | None = None,
    trials: int | None = None,
    theta: float | None = None,
    zero: float | None = None,
    ax: Target = None,
) -> Drawn:
    """A family's distribution at several means.

    Parameters
    ----------
    means
        For the binomial, probabilities; for a family with a zero part, the count part's means.
    dispersion, trials, theta, zero
        Whichever the family has: the dispersion (0.25; 1 for Gaussian and Tweedie), the number of
        trials (10), the negative binomial's shape (2), and the zero part's probability (0.3).

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.plot.family("poisson", [1, 4, 10]).axes[0].get_title("left")
    'Poisson'
    """
    chosen = as_family(family)
    given = {"dispersion": dispersion, "trials": trials, "theta": theta, "zero": zero}
    shapes, settings = family_shapes(
        chosen, means, {k: v for k, v in given.items() if v is not None}
    )
    sheet = Sheet.open(ax)
    axes, colours = sheet.axes[0], style.colours(len(shapes))
    continuous = chosen.support == "amounts"
    for place, (x, height, atoms, chances) in enumerate(shapes.values()):
        colour, size = colours[place], 6 if len(atoms) < 50 else 3
        if continuous:
            marks.band(axes, x, 0, height, colour, alpha=0.12)
            marks.line(axes, x, height, colour, place)
        else:
            marks.band(axes, atoms, 0, chances, colour, alpha=0.08)
            marks.line(axes, atoms, chances, colour, linewidth=0.8, gid="join")
            style.whole_numbers(axes.xaxis)
        marks.estimates(axes, atoms, chances, colour, place, ms=size, clip_on=False, gid="atoms")
    axes.set_ylim(bottom=0)
    response, mean = ("Successes", "Probability") if "trials" in settings else ("Response", "Mean")
    style.name(axes, response, "Density" if continuous else "Probability")
    words = [capitalised(wording.family_name(chosen)), *(f"{k} {v:g}" for k, v in settings.items())]
    style.title(axes, ", ".join(words), 60)
    mean = "Count mean" if "zero" in settings else mean
    key = Key.of([f"{each:g}" for each in shapes], colours, mean, lines=continuous)
    legend(axes, key, loc="best")
    return sheet.close("Points: the probability of exactly 0." * (continuous and len(atoms) > 0))
