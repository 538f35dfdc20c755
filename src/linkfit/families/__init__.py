"""Families and links: the distribution of the response, given its linear predictors."""

from collections.abc import Mapping

from linkfit.errors import OptionError, check_choice, listing
from linkfit.families.base import Derivatives, Family, Margin
from linkfit.families.beta import Beta
from linkfit.families.beta_binomial import BetaBinomial
from linkfit.families.binomial import Binomial, QuasiBinomial, RobustBinomial
from linkfit.families.categorical import Multinomial, Ordinal
from linkfit.families.dispersion import DISPERSED
from linkfit.families.exponential import ExponentialFamily, Gaussian
from linkfit.families.links import LINKS, Link, as_link
from linkfit.families.negative_binomial import NegativeBinomial
from linkfit.families.power import Exponential, Gamma, InverseGaussian, Poisson, QuasiPoisson
from linkfit.families.predictors import Predictor
from linkfit.families.pseudo import PseudoPoisson
from linkfit.families.survival import LogNormal, Weibull
from linkfit.families.truncated import TruncatedNegativeBinomial, TruncatedPoisson
from linkfit.families.tweedie import CompoundTweedie, EstimatedTweedie, Tweedie
from linkfit.families.two_part import (
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from linkfit.messages import mention

__all__ = [
    "FAMILIES",
    "LINKS",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "CompoundTweedie",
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
    "LogNormal",
    "Margin",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Predictor",
    "QuasiBinomial",
    "QuasiPoisson",
    "RobustBinomial",
    "TruncatedNegativeBinomial",
    "TruncatedPoisson",
    "Tweedie",
    "Weibull",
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
    Beta,
    BetaBinomial,
    TruncatedPoisson,
    TruncatedNegativeBinomial,
    Weibull,
    LogNormal,
    CompoundTweedie,
]
FAMILIES = {family.name: family for family in _NAMED}
"""The families that can be asked for by name."""

OTHER_NAMES = {
    **dict.fromkeys(["normal", "linear", "ols"], Gaussian.name),
    **dict.fromkeys(["logistic", "logit", "bernoulli", "binary"], Binomial.name),
    **dict.fromkeys(["nb", "negbin", "nbinom", "nbinom2", "nbinomial"], NegativeBinomial.name),
    "zip": ZeroInflatedPoisson.name,
    "zinb": ZeroInflatedNegativeBinomial.name,
}
"""What other software calls them. An error suggests the family, where its spelling would not."""

VARIANTS: dict[tuple[str, str], type[Family]] = {
    (PseudoPoisson.name, "pseudo"): PseudoPoisson,
    (Tweedie.name, "given"): Tweedie,
    (Tweedie.name, "estimated"): EstimatedTweedie,
    **{(family.name, "dispersed"): family for family in DISPERSED.values()},
}
"""The other built-in families, by their name and the word that tells them apart in a file."""


def family_between(inner: Family, outer: Family) -> str | None:
    """The name of a family that is a limit of ``outer``, and of which ``inner`` is a limit."""
    between = (FAMILIES[name] for name in outer.limiting_families if name in FAMILIES)
    return next((each.name for each in between if inner.name in each.limiting_families), None)


def as_family(family: str | Family, link: str | Link | None = None) -> Family:
    """Return the family with this name and link. A family object is returned unchanged."""
    if not isinstance(family, Family):
        check_choice("family", family, list(FAMILIES), OTHER_NAMES)
        return FAMILIES[family](link)
    if link is not None and as_link(link) != family.link:
        raise OptionError(
            f"{family!r} already has its link. Give the link to the family instead, as in "
            f"{type(family).__name__}(link={as_link(link).name!r})."
        )
    return family


def family_and_parts(
    family: str | Family,
    link: str | Link | None,
    formulas: Mapping[str, str] | None,
    **named: str | None,
) -> tuple[Family, dict[str, str]]:
    """Return the family that takes these formulas, and the formula of each of its further parts.

    They are given in ``formulas``, or as options of their own, such as ``zero`` and ``dispersion``.
    """
    if not isinstance(formulas, Mapping | None):
        raise OptionError(
            "formulas= takes a dict from the family's parts to their formulas, such as "
            f"{{'zero': '~ age'}}, not {formulas!r:.80}."
        )
    chosen, given = as_family(family, link).unsettled(), dict(formulas or {})
    for name, formula in named.items():
        if formula is None:
            continue
        if name in given:
            raise OptionError(f"The {name} formula is in both {name}= and formulas=. Give it once.")
        given[name] = formula
    if "dispersion" in given and not any(each.part == "dispersion" for each in chosen.predictors):
        chosen = _with_dispersion(chosen, given["dispersion"])
    return chosen, chosen.complete_formulas(given)


def _with_dispersion(family: Family, formula: object) -> Family:
    if not isinstance(formula, str):
        raise OptionError(
            f"The dispersion is modelled by a formula, as in {mention('dispersion', '~ age')}, "
            f"not {formula!r:.80}."
        )
    if type(family) not in DISPERSED:
        names = listing((each.name for each in DISPERSED), conjunction="or", most=len(DISPERSED))
        raise OptionError(
            f"The {family.name} family takes no formula for its dispersion. Use the {names} family."
        )
    if family.settings:
        raise OptionError(
            f"{family!r} fixes the dispersion, so it takes no formula for one. Use "
            f"{mention('family', family.name)}."
        )
    return DISPERSED[type(family)](family.link)
