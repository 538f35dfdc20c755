"""Firth's (1993) correction, which removes first-order bias and keeps every estimate finite."""

from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.batch import Batch
from linkfit.engine.linear import Cholesky
from linkfit.engine.objective import INFEASIBLE, Evaluation, Objective, total
from linkfit.errors import OptionError
from linkfit.families import Binomial, Family, Poisson
from linkfit.families.base import Derivatives


def has_firth(family: Family) -> bool:
    """Whether Jeffreys' penalty is Firth's correction for this family."""
    return type(family) in (Binomial, Poisson) and not family.has_fisher


def check_firth(family: Family) -> None:
    """Refuse a family that has no Firth correction here."""
    if not has_firth(family):
        raise OptionError(
            "method='firth' is for the binomial family with the logit link and the Poisson family "
            f"with the log link, not for {family.name} with the {family.link.name} link."
        )


@dataclass(frozen=True)
class Jeffreys:
    """Half the log-determinant of the information of a canonical-link likelihood.

    Its gradient is that of adding ``hat / 2`` successes, and as many failures, to each row. The
    information of those pseudo-data stands in for its Hessian, as it does in logistf.
    """

    likelihood: Objective

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        information = self.likelihood.evaluate(parameters, 2).information
        factor = Cholesky.of(information) if information.ndim else None
        if factor is None:
            return INFEASIBLE
        value = Evaluation(factor.log_determinant() / 2)
        if order == 0:
            return value
        family, root = self.likelihood.family, factor.inverse_root()

        def pseudo_data(batch: Batch) -> Evaluation:
            eta = batch.eta(parameters)
            variance = family.variance_at(eta)
            hat = variance * batch.squared_lengths(np.ones((1, 1)), root)  # for a weight of 1
            if isinstance(family, Binomial):
                score, weight = hat * (0.5 - family.mean(eta)), hat * variance
            else:
                score, weight = hat / 2, np.zeros_like(hat)
            return total(batch, Derivatives(np.zeros_like(hat), [score], {(0, 0): weight}), order)

        return value + self.likelihood.batches.sum(pseudo_data)
