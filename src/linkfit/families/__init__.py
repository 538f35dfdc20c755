"""Families and links: the distribution of the response, given its linear predictors."""

from linkfit.errors import TWEEDIE, OptionError, check_choice
from linkfit.families.base import Derivatives, Family, Margin, Predictor
from linkfit.families.binomial import Binomial, QuasiBinomial, RobustBinomial
from linkfit.families.categorical import Multinomial, Ordinal
from linkfit.families.exponential import ExponentialFamily, Gaussian
from linkfit.families.links import LINKS, Link, as_link
from linkfit.families.negative_binomial import NegativeBinomial
from linkfit.families.power import Exponential, Gamma, InverseGaussian, Poisson, QuasiPoisson
from linkfit.families.tweedie import Tweedie
from linkfit.families.two_part import (
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)

__all__ = [
    "FAMILIES",
    "LINKS",
    "Binomial",
    "Derivatives",
    "Exponential",
    "ExponentialFamily",
    "Family",
    "Gamma",
    "Gaussian",
    "HurdleNegativeBinomial",
    "HurdlePoisson",
    "InverseGaussian",
    "Link",
    "Margin",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Predictor",
    "QuasiBinomial",
    "QuasiPoisson",
    "RobustBinomial",
    "Tweedie",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "as_family",
]

_NAMED: list[type[Family]] = [
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    InverseGaussian,
    QuasiBinomial,
    QuasiPoisson,
    Exponential,
    NegativeBinomial,
    ZeroInflatedPoisson,
    ZeroInflatedNegativeBinomial,
    HurdlePoisson,
    HurdleNegativeBinomial,
    Multinomial,
    Ordinal,
    RobustBinomial,
]
FAMILIES = {family.name: family for family in _NAMED}
"""The families that can be asked for by name."""


def family_between(inner: Family, outer: Family) -> str | None:
    """The name of a family that is a limit of ``outer``, and of which ``inner`` is a limit."""
    between = (FAMILIES[name] for name in outer.limiting_families if name in FAMILIES)
    return next((each.name for each in between if inner.name in each.limiting_families), None)


def as_family(family: str | Family, link: str | Link | None = None) -> Family:
    """Return the family with this name and link. A family object is returned unchanged."""
    if not isinstance(family, Family):
        if isinstance(family, str) and family == Tweedie.name:
            raise OptionError(
                f"The tweedie family needs its power, as in {TWEEDIE}. "
                "For amounts with exact zeros, choose one between 1 and 2."
            )
        check_choice("family", family, list(FAMILIES))
        return FAMILIES[family](link)
    if link is not None and as_link(link) != family.link:
        raise OptionError(
            f"{family!r} already has its link. Give the link to the family instead, as in "
            f"{type(family).__name__}(link={as_link(link).name!r})."
        )
    return family
