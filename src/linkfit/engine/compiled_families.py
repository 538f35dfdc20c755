"""Choose the compiled form of a likelihood, for the families and links that have one."""

from typing import NamedTuple

import numpy as np

from linkfit.families import Binomial, Family, Gaussian, Poisson, QuasiBinomial, QuasiPoisson
from linkfit.families.links import Identity, Log, Logit
from linkfit.families.outcome import Outcome
from linkfit.families.power import SMALL_COUNT

LOGISTIC, LOG_LINEAR, LEAST_SQUARES = range(3)


class CompiledFamily(NamedTuple):
    """The code of a compiled likelihood, and the constant that it omits for some rows."""

    code: int
    constant: float = 0.0


def compiled_family_for(family: Family, outcome: Outcome) -> CompiledFamily | None:
    """Find the compiled likelihood for these rows, if any. Subclasses may differ, so get none."""
    kind, link = type(family), type(family.link)
    if outcome.ignored is not None:
        return None
    if kind in (Binomial, QuasiBinomial) and link is Logit and outcome.binary:
        return CompiledFamily(LOGISTIC)
    if kind in (Poisson, QuasiPoisson) and link is Log and outcome.largest < SMALL_COUNT:
        # The sum of `Outcome.entropy`, which is not asked for, as it would be kept for every row.
        several = (outcome.y != 0) & (outcome.y != 1)  # the others add nothing
        y = outcome.y[several]
        weight = 1.0 if outcome.weight is None else outcome.weight[several]
        return CompiledFamily(LOG_LINEAR, -float((weight * y * np.log(y)).sum()))
    return CompiledFamily(LEAST_SQUARES) if kind is Gaussian and link is Identity else None
