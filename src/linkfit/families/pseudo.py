"""Poisson pseudo-maximum likelihood (PPML), for amounts such as trade flows."""

from linkfit.families.base import Family
from linkfit.families.power import Poisson, QuasiPoisson


class PseudoPoisson(QuasiPoisson):
    """What the Poisson family becomes under robust errors, if its response is not whole."""

    name, estimates_dispersion = Poisson.name, False


def for_robust_errors(family: Family) -> Family | None:
    """The family that takes more responses than this one, by assuming only its mean; if any."""
    return PseudoPoisson(family.link) if type(family) is Poisson else None
