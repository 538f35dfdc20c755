"""Plots of links and families themselves."""

from collections.abc import Sequence

import numpy as np

from linkfit.families import Family, Link, as_family, as_link
from linkfit.inference.views.theory import family_shapes, link_curve
from linkfit.present.labels import capitalised
from linkfit.present.plot import style, wording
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
        eta, mean = link_curve(each)
        look = {"color": colours[place], "linestyle": style.dashes(place), "linewidth": 1.9}
        forward.plot(mean, eta, gid="estimate", **look)
        inverse.plot(eta, mean, gid="estimate", **look)
    for bound in {end for each in chosen for end in each.means if np.isfinite(end)}:
        style.guide(forward, x=bound)
        style.guide(inverse, y=bound)
    mean = "Probability" if all(tuple(each.means) == (0, 1) for each in chosen) else "Mean"
    title = f"{chosen[0].name.replace('_', ' ')} link" if len(chosen) == 1 else "link"
    style.name(forward, mean, "Linear predictor", capitalised(title))
    style.name(
        inverse, "Linear predictor", mean, f"Inverse {title}" if len(chosen) > 1 else "Its inverse"
    )
    handles = [style.swatch(colour, place, line=True) for place, colour in enumerate(colours)]
    return sheet.close(key=Key(handles, [each.name for each in chosen]))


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
    for place, ((x, height, atoms, chances), colour) in enumerate(
        zip(shapes.values(), colours, strict=True)
    ):
        if len(x):
            axes.fill_between(x, height, color=colour, alpha=0.12, linewidth=0)
            axes.plot(
                x,
                height,
                color=colour,
                linestyle=style.dashes(place),
                linewidth=1.9,
                gid="estimate",
            )
        else:
            axes.fill_between(atoms, chances, color=colour, alpha=0.08, linewidth=0)
        look = {
            "marker": style.marker(place),
            "markersize": 5 if len(atoms) < 50 else 2,
            "linewidth": 0.8,
        }
        axes.plot(atoms, chances, color=colour, clip_on=False, gid="atoms", **look)
    if not len(x):
        style.whole_numbers(axes.xaxis)
    axes.set_ylim(bottom=0)
    title = ", ".join(
        [capitalised(wording.family_name(chosen)), *(f"{k} {v:g}" for k, v in settings.items())]
    )
    style.name(
        axes,
        "Successes" if "trials" in settings else "Response",
        "Density" if len(x) else "Probability",
    )
    style.title(axes, title, 60)
    handles = [
        style.swatch(colour, place, line=bool(len(x))) for place, colour in enumerate(colours)
    ]
    what = "Probability" if "trials" in settings else "Count mean" if "zero" in settings else "Mean"
    legend(axes, Key(handles, [f"{mean:g}" for mean in shapes], what), loc="upper right")
    return sheet.close("Points: the probability of exactly 0." * bool(len(x) and len(atoms)))
