"""What families share whose response is one of several classes."""

from copy import copy
from typing import Self

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import LimitError, NotApplicableError, ResponseError
from linkfit.families.base import Family, Response
from linkfit.families.laws import Categorical, Law
from linkfit.families.outcome import Outcome

MOST_CLASSES = 50

AHEAD = 8192.0
"""Stands for infinity where a finite difference from it must survive, as it would not from FAR."""


class ClassFamily(Family):
    """The response is a class's code. `readings` has the probability of each class."""

    support, weighs_cases = "classes", True
    levels: tuple[str, ...] = ("0", "1")  # until the response says otherwise

    def for_response(self, response: Response) -> Self:
        levels = response.levels or ()
        if len(levels) < 2:
            found = f"only {levels[0]!r}" if levels else "two columns"
            raise ResponseError(
                f"The {self.name} family needs one column with at least two classes, but "
                f"{response.label!r} has {found}. For counts of each class, give one row for each "
                "class, and the counts as frequency."
            )
        if len(levels) > MOST_CLASSES:
            raise LimitError(
                f"{response.label!r} has {len(levels):,} classes, and the limit is {MOST_CLASSES}. "
                "Merge classes or, for a measurement, use family='gaussian'."
            )
        bound = copy(self)
        bound.levels = levels
        return bound

    @property
    def concave(self) -> bool:
        return True

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        return outcome.precision * self.derivatives(outcome, eta, 0).value

    def classes(self, response: Response) -> tuple[str, ...]:
        return self.levels

    def class_probabilities(self, eta: Floats) -> Floats:
        readings = self.readings(eta, "response").values()
        return np.array([reading.link.inverse(reading.value) for reading in readings])

    def class_shares(self, outcome: Outcome) -> Floats:
        return (outcome.y == np.arange(len(self.levels))[:, None]).astype(float)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Categorical(self.class_probabilities(eta))

    def mean(self, eta: Floats) -> Floats:
        raise NotApplicableError(
            f"The classes of a {self.name} model have no mean or variance, so this is not defined "
            "for it. Use the class probabilities, or lf.classify."
        )

    variance_at = mean
