"""The weak priors of a family whose likelihood alone may have no sensible maximum."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.engine.batch import Batch
from linkfit.engine.linear import factorised
from linkfit.engine.objective import Evaluation, Objective
from linkfit.fitting.bulk import Bulk

SPREAD = 5.0
"""The prior SD of the predictor along each uncorrelated direction of the columns."""

GUESS = (1, 9)
"""The beta prior of the guessing share: its mean is 0.1, and 0.5 is very unlikely."""

DESCRIPTION = (
    "The estimates are a posterior mode under weak priors, since the likelihood alone can prefer "
    f"a step function: normal with SD {SPREAD:g} on the centre of the linear predictor and on its "
    f"change per SD of the predictors, and Beta{GUESS} on the guessing share. Standard errors and "
    "intervals come from the curvature at that mode."
)


@dataclass(frozen=True)
class WeakPrior:
    """A normal prior on the size of the linear predictor, which no change of units can alter.

    The last parameter is the logit of the guessing share. Its density is taken on that scale,
    which keeps the mode above 0.
    """

    precision: Floats

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        gradient, information = -self.precision @ parameters, self.precision.copy()
        value = gradient @ parameters / 2 + GUESS @ special.log_expit(
            parameters[-1] * np.array([1, -1])
        )
        share = special.expit(parameters[-1])
        gradient[-1] += GUESS[0] - sum(GUESS) * share
        information[-1, -1] += sum(GUESS) * share * (1 - share)
        return Evaluation(float(value), gradient, information)


def weak_prior(objective: Objective, average: float) -> tuple[WeakPrior, list[Floats]]:
    """The prior, and starts for the search. Both come from the bulk of the rows.

    Far rows, which the family is there to discount, would otherwise set the prior's scale and
    pull every least-squares start to their side.
    """
    family, bulk = objective.family, Bulk.of(objective.batches)

    def sums(batch: Batch) -> Floats:
        # The sliver of every row keeps a column that is 0 in the bulk from having no prior.
        weights = bulk.weights(batch) + 1e-30 * batch.outcome.weigh(1.0)
        offsets = batch.eta(np.zeros(batch.layout.size))
        guesses = (weights * (guess - offsets) for guess in family.starts(batch.outcome, average))
        gram = batch.gram({(0, 0): weights, (1, 1): weights})
        return np.vstack([gram, *map(batch.transpose_times, guesses)])

    size = len(objective.scale.norms)
    gram, moments = np.split(objective.batches.sum(sums), [size])
    factor = factorised(gram)
    precision = np.pad(gram[:-1, :-1], (0, 1)) / (gram[-1, -1] * SPREAD**2)
    return WeakPrior(precision), [factor.solve(moment) for moment in moments]
