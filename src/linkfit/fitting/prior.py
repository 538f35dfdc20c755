"""The weak priors of a family whose likelihood alone may have no sensible maximum."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.engine.objective import Evaluation, Objective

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

    @staticmethod
    def of(objective: Objective, weight: float) -> "WeakPrior":
        """The prior for these rows, whose weights sum to ``weight``."""
        gram = objective.batches.sum(lambda batch: batch.gram({(0, 0): batch.outcome.weigh(1.0)}))
        return WeakPrior(gram / (weight * SPREAD**2))

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        gradient, information = -self.precision @ parameters, self.precision.copy()
        value = gradient @ parameters / 2 + GUESS @ special.log_expit(
            parameters[-1] * np.array([1, -1])
        )
        share = special.expit(parameters[-1])
        gradient[-1] += GUESS[0] - sum(GUESS) * share
        information[-1, -1] += sum(GUESS) * share * (1 - share)
        return Evaluation(float(value), gradient, information)
