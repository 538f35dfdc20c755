"""Counts mixed with structural zeros."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import OptionError
from linkfit.families.base import Derivatives, Family, Margin, Predictor, Reading
from linkfit.families.laws import Law, WithZeros
from linkfit.families.links import Link, Log, product
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import Poisson, stirling_gap


class ZeroInflatedPoisson(Family):
    """A structural zero with probability ``logistic(zero)``, and otherwise a Poisson count."""

    name = "zero_inflated_poisson"
    default_link, support = "log", "counts"
    count = Poisson()

    def __init__(self, link: str | Link | None = None) -> None:
        super().__init__(link)
        if self.link != Log():
            raise OptionError(f"The {self.name} family has only the log link. Leave link out.")

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        none = (
            "The data have no excess zeros: the probability of a structural zero is 0, and the "
            f"fit is that of family={self.count.name!r}. Use that family."
        )
        return *self.count.predictors, Predictor("zero", "zero", "odds ratio", {-1: none})

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        return self.count.faults(outcome)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        count = self.count.derivatives(outcome, eta[:1], order)
        zero, logit = outcome.y == 0, eta[1]
        counted = special.log_expit(-logit) + count.value
        value = np.where(zero, np.logaddexp(special.log_expit(logit), counted), counted)
        if order == 0:
            return Derivatives(value)
        # The chances, given the response, that the row is a structural zero and that it is not.
        evidence = np.where(zero, logit - count.value, -np.inf)
        structural, sampled = special.expit(evidence), special.expit(-evidence)
        prior, complement = special.expit(logit), special.expit(-logit)
        pull, doubt = count.score[0], structural * sampled
        information = {
            (0, 0): product(sampled, count.information[0, 0]) - product(doubt, pull**2),
            (0, 1): product(doubt, pull),
            (1, 1): prior * complement - doubt,
        }
        score = [product(sampled, pull), structural * complement - sampled * prior]
        return Derivatives(value, score, information)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        shortfall = self.derivatives(outcome, eta, 0).value
        return outcome.precision * (stirling_gap(outcome.y) + shortfall)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """Most zeros structural, few of them, and no opinion."""
        zero = outcome.y == 0
        follows, _, constant = (eta[0] for eta in self.count.starts(outcome, average))
        return [
            np.array([np.where(zero, constant, follows), np.where(zero, 1.0, -2.0)]),
            np.array([follows, np.full_like(follows, -3.0)]),
            np.array([constant, np.zeros_like(constant)]),
        ]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        zero, none = outcome.y == 0, np.zeros_like(outcome.y)
        return [
            Margin(np.array([none - 1, none]), zero),
            Margin(np.array([none, np.where(zero, 1.0, -1.0)]), np.ones_like(zero)),
        ]

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        if scale != "response":
            return super().readings(eta, scale)
        slopes = np.array([np.ones_like(eta[0]), -special.expit(eta[1])])
        return {scale: Reading(eta[0] + special.log_expit(-eta[1]), slopes, Log())}

    def variance_at(self, eta: Floats) -> Floats:
        return self.mean(eta) * (1 + np.exp(eta[0]) * special.expit(eta[1]))

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        counts = self.count.law(eta[:1], 1.0)
        return WithZeros(counts, special.expit(-eta[1]) * (1 - counts.at_most(0.0)))
