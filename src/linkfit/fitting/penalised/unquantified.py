"""The uncertainty of a penalised fit, which is that it has none to give."""

from dataclasses import dataclass
from math import nan
from typing import NoReturn

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError
from linkfit.fitting.uncertainty import Estimates, Normal, Quantity, critical_value

NO_INFERENCE = (
    "A penalised fit has no standard errors, p-values or intervals: the penalty pulls the "
    "estimates towards 0 by an unknown amount, and any selection of terms has already used these "
    "data, so the usual formulas would claim too much."
)

INSTEAD = (
    "Judge its predictions with lf.cross_validate. For inference, fit the chosen terms without a "
    "penalty to new data, or use lf.bayes_glm with shrinking priors."
)


def refuse_inference() -> NoReturn:
    """The one refusal of every tool that needs the spread of a penalised fit's estimates."""
    raise NotApplicableError(f"{NO_INFERENCE} {INSTEAD}")


@dataclass(frozen=True)
class Unquantified(Normal):
    """Estimates of unknown spread. Any quantity has a value, and NaN for its error and interval."""

    @staticmethod
    def at(parameters: Floats) -> "Unquantified":
        """Of these parameters."""
        return Unquantified(parameters, np.full((len(parameters), 1), nan))

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        critical_value(level)
        estimate = quantity.value(self.centre)
        return Estimates(estimate, *np.full((3, len(estimate)), nan))

    def covariance(self, quantity: Quantity) -> Floats:
        refuse_inference()
