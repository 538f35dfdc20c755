"""Which likelihoods have a compiled form."""

from typing import NamedTuple

import numpy as np

from linkfit.families import Binomial, Family, Gaussian, Poisson, QuasiBinomial, QuasiPoisson
from linkfit.families.links import Identity, Log, Logit
from linkfit.families.outcome import Outcome
from linkfit.families.power import SMALL_COUNT

LOGISTIC, LOG_LINEAR, LEAST_SQUARES = range(3)


class Rule(NamedTuple):
    """One of the compiled likelihoods, and the constant that it leaves out of some rows' value."""

    number: int
    constant: float = 0.0


def rule_for(family: Family, outcome: Outcome) -> Rule | None:
    """The rule for these rows, if there is one. A subclass may differ, so it has none."""
    kind, link = type(family), type(family.link)
    if outcome.ignored is not None:
        return None
    if kind in (Binomial, QuasiBinomial) and link is Logit and outcome.binary:
        return Rule(LOGISTIC)
    if kind in (Poisson, QuasiPoisson) and link is Log and outcome.largest < SMALL_COUNT:
        # The sum of `Outcome.entropy`, which is not asked for, as it would be kept for every row.
        several = (outcome.y != 0) & (outcome.y != 1)  # the others add nothing
        y = outcome.y[several]
        weight = 1.0 if outcome.weight is None else outcome.weight[several]
        return Rule(LOG_LINEAR, -float((weight * y * np.log(y)).sum()))
    return Rule(LEAST_SQUARES) if kind is Gaussian and link is Identity else None
