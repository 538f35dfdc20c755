"""Logistic regression in which a share of the responses are coin tosses."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.families.base import Derivatives, Margin, Predictor, Reading
from linkfit.families.binomial import Binomial
from linkfit.families.links import Logit
from linkfit.families.outcome import Outcome


class RobustBinomial(Binomial):
    """``p = guess / 2 + (1 - guess) * logistic(eta)``, so no one row can cost very much.

    The likelihood alone often prefers a step function, so the fit is a posterior mode.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("passed_test ~ hours_studied", lf.datasets.load("students"), "robust_binomial")
    >>> round(m.guess, 2)
    0.03
    """

    name, needs_prior, takes_other_links = "robust_binomial", True, False

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        return Predictor(""), Predictor("guess", None, link=Logit())

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        y = outcome.y
        if outcome.binary:
            terms = _log_chance(2 * y - 1, eta)
        else:
            terms = y * _log_chance(1.0, eta) + (1 - y) * _log_chance(-1.0, eta)
            terms[0] += outcome.entropy + special.entr(1 - y)
        pairs = (0, 0), (0, 1), (1, 1)
        return Derivatives(terms[0], list(terms[1:3]), dict(zip(pairs, terms[3:], strict=True)))

    @property
    def concave(self) -> bool:
        return False

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """The steeper the curve, the more rows it must put down to guessing."""
        follows, _, constant = super().starts(outcome, average)
        level = np.ones_like(constant)
        guesses = (follows, -3), (4 * follows, -2), (12 * follows, -0.5), (constant, -2)
        return [np.vstack([mean, guess * level]) for mean, guess in guesses]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        return ()  # the prior keeps every estimate finite

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        if scale != "response":
            return super().readings(eta, scale)
        logit = _log_chance(1.0, eta)[:3] - _log_chance(-1.0, eta)[:3]
        return {scale: Reading(logit[0], logit[1:], Logit())}

    def variance_at(self, eta: Floats) -> Floats:
        return self.variance(self.mean(eta))


def _log_chance(sign: Floats | float, eta: Floats) -> Floats:
    """For a success (1) or a failure (-1): the log-probability, 2 scores and 3 informations."""
    margin, guess = sign * eta[0], special.expit(eta[1])
    tossed = special.log_expit(eta[1]) - np.log(2)
    meant = special.log_expit(-eta[1]) + special.log_expit(margin)
    belief, disbelief = special.expit(meant - tossed), special.expit(tossed - meant)
    miss, doubt = special.expit(-margin), belief * disbelief
    return np.array(
        [
            np.logaddexp(tossed, meant),
            belief * sign * miss,
            disbelief - guess,
            belief * miss * special.expit(margin) - doubt * miss**2,
            doubt * sign * miss,
            guess * (1 - guess) - doubt,
        ]
    )
