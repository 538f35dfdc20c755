"""The shapes of links, and of families' distributions."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError
from linkfit.families import Family, Link
from linkfit.families.laws import Law

_CELLS, _MOST_MEANS = 300, 7


class Shape(NamedTuple):
    """A distribution: a density over some values, and probabilities at others."""

    x: Floats
    density: Floats
    atoms: Floats
    chances: Floats


@np.errstate(all="ignore")
def link_curve(link: Link) -> tuple[Floats, Floats]:
    """Linear predictors and their means, over the stretch where a link shows its shape."""
    if tuple(link.means) == (0, 1):
        eta = np.linspace(-5, 5, _CELLS)
    else:
        least = next(m for m in (-3, 0, 0.05, 0.5) if m == 0.5 or _is_mild(link, m))
        start, stop = link.link(np.array([least, 5.0]))
        eta = np.linspace(start, stop, _CELLS)
    return eta, link.inverse(eta)


@np.errstate(all="ignore")
def family_shapes(
    family: Family, means: object, given: Mapping[str, float]
) -> tuple[dict[float, Shape], dict[str, float]]:
    """The distribution at each mean, and the family's other settings."""
    if family.support == "classes" or family.needs_prior:
        raise NotApplicableError(
            f"The {family.name} family is not a distribution about one mean. Plot 'binomial', or "
            "a fit's probabilities with lf.plot.effect."
        )
    settings = _settings(family, given)
    trials = settings.get("trials", 1)
    others = [
        special.logit(settings["zero"]) if p.part else p.link.link(np.array(settings[p.name]))
        for p in family.predictors[1:]
    ]
    laws = {}
    for mean in _means(family, means):
        eta = np.array([family.link.link(np.array(mean)), *others])[:, None]
        laws[mean] = family.law(eta, settings.get("dispersion", 1.0), trials)
    low = min(law.quantile(0.001)[0] for law in laws.values())
    high = max(law.quantile(0.995)[0] for law in laws.values())
    if family.support == "amounts":
        low = 0.0 if getattr(family, "means", (0,))[0] == 0 else low
        return {mean: _continuous(law, low, high) for mean, law in laws.items()}, settings
    low, high = (0, trials) if family.support == "trials" else (low, high)
    counts, none = np.arange(low, high + 1, (high - low) // _CELLS + 1), np.empty(0)
    return {
        m: Shape(none, none, counts, law.exactly(counts / trials)) for m, law in laws.items()
    }, settings


def _is_mild(link: Link, mean: float) -> bool:
    """Whether the link stays moderate from this mean up."""
    means = np.append(np.linspace(mean, 5, 50), max(mean, 0))
    return mean >= link.means[0] and bool((np.abs(link.link(means)) <= 6).all())


def _settings(family: Family, given: Mapping[str, float]) -> dict[str, float]:
    usual: dict[str, float] = {p.name: 0.3 if p.part else 2 for p in family.predictors[1:]}
    if family.estimates_dispersion:
        usual["dispersion"] = 1 if family.name in ("gaussian", "tweedie") else 0.25
    if family.support == "trials":
        usual["trials"] = 10
    for name, value in given.items():
        if name not in usual:
            raise OptionError(f"The {family.name} family has no {name}. Leave it out.")
        most = 1 if name == "zero" else np.inf
        if not isinstance(value, Real) or not 0 < value < most or (name == "trials" and value % 1):
            needs = {"zero": "between 0 and 1", "trials": "a whole number, 1 or more"}
            raise OptionError(f"{name} must be {needs.get(name, 'above 0')}, but it is {value!r}.")
    return usual | dict(given)


def _means(family: Family, means: object) -> list[float]:
    if means is None:
        return [0.1, 0.5, 0.8] if family.support == "trials" else [1.0, 4.0, 10.0]
    values, (low, high) = np.atleast_1d(np.asarray(means)), getattr(family, "means", (0, np.inf))
    usable = values.dtype.kind in "fi" and values.ndim == 1 and 0 < len(values) <= _MOST_MEANS
    if not usable or not ((low < values) & (values < high)).all():
        raise OptionError(
            f"means must be 1 to {_MOST_MEANS} numbers between {low:g} and {high:g}, not {means!r}."
        )
    return values.astype(float).tolist()


def _continuous(law: Law, low: float, high: float) -> Shape:
    """A density, and any probability of exactly 0, as a Tweedie distribution has."""
    edges = np.linspace(low, high, _CELLS + 1)
    heights = np.diff([law.at_most(edge)[0] for edge in edges]) / np.diff(edges)
    zero = law.exactly(0.0)
    return Shape((edges[1:] + edges[:-1]) / 2, heights, np.zeros(1)[zero > 0], zero[zero > 0])
