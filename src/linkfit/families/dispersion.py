"""Families whose dispersion has a formula. The second predictor is ``log(phi)``.

A larger ``phi`` always means more spread: it is the Gaussian's variance, and one over the shape or
precision of the others.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.families.base import Derivatives, Family, Information, Margin, Response
from linkfit.families.beta import Beta
from linkfit.families.beta_binomial import BetaBinomial
from linkfit.families.exponential import ExponentialFamily, Gaussian
from linkfit.families.laws import Law
from linkfit.families.links import Link, Log
from linkfit.families.negative_binomial import NegativeBinomial
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import Gamma
from linkfit.families.predictors import Predictor, shared
from linkfit.families.stirling import LOG_ROOT_TWO_PI, stirling_error


def _dispersion(meaning: str, limits: Mapping[int, str] = {}) -> Predictor:
    return Predictor(
        "dispersion",
        "dispersion",
        "dispersion ratio",
        Log(),
        limits=limits,
        spread=True,
        footnote=f"The dispersion part models {meaning}, so a ratio above 1 means more spread.",
    )


class ScaledVariance(Family):
    """A family with the variance ``phi * V(mean) / weight``, in which ``phi`` is a predictor.

    A prior weight divides its row's ``phi``, as it does in any GLM. A sampling weight instead
    multiplies the row's log-likelihood.
    """

    weighs_precision = True

    def __init__(self, link: str | Link | None = None, *, sampled: bool = False) -> None:
        super().__init__(link)
        self.sampled = bool(sampled)

    @property
    def settings(self) -> dict[str, Any]:
        return {"sampled": True} if self.sampled else {}

    def for_sampling_weights(self) -> Self:
        return type(self)(self.link, sampled=True)

    @property
    def weights_divide_variance(self) -> bool:
        return True

    def divisor(self, outcome: Outcome) -> Floats:
        """What divides each row's ``phi``; a single 1 if nothing does."""
        if self.sampled or outcome.prior is None:
            return np.ones(1)
        return np.where(outcome.prior > 0, outcome.prior, 1.0)

    def guess_log_phi(self, outcome: Outcome, deviances: Floats) -> Floats:
        """What each row's unit deviance says of ``log(phi)``."""
        squares = self.divisor(outcome) * deviances
        typical = squares.sum() / max(len(squares), 1) or 1.0
        # The logarithm of a chi-squared variable is 1.27 below that of its mean, on average.
        return np.log(np.where(squares > 1e-20 * typical, squares, typical)) + 1.27


class DoubleGLM(ScaledVariance):
    """An ordinary GLM with a second one for its dispersion, fitted by maximum likelihood."""

    constant: ClassVar[type[ExponentialFamily]]
    """The family with a constant dispersion."""

    dispersion: ClassVar[Predictor]

    @abstractmethod
    def stirling_term(self, shape: Floats) -> Floats:
        """The `stirling_error` by which the density falls short of its saddlepoint form."""

    @cached_attribute
    def _glm(self) -> ExponentialFamily:
        return self.constant(self.link)

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        return *self._glm.predictors, self.dispersion

    def for_response(self, response: Response) -> Self:
        self._glm.for_response(response)
        return self

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        return self._glm.faults(outcome)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        rows, weight = self._glm.derivatives(outcome, eta[:1], 2), self.divisor(outcome)
        log_phi, precision = eta[1], np.exp(-eta[1])
        fit, error = precision * rows.value, self.stirling_term(weight * shared(precision))
        score = [precision * rows.score[0], (error[1] - 0.5) / weight - fit]
        information = {
            (0, 0): precision * rows.information[0, 0],
            (0, 1): score[0],
            (1, 1): (error[1] + error[2]) / weight - fit,
        }
        return Derivatives(fit - (log_phi / 2 + error[0]) / weight, score, information)

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        weight, precision = self.divisor(outcome), np.exp(-eta[1])
        return {
            (0, 0): precision * self._glm.expected_information(outcome, eta[:1])[0, 0],
            (1, 1): (0.5 + self.stirling_term(weight * precision)[2]) / weight,
        }

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        weight = self.divisor(outcome)
        constant = np.log(weight / self._glm.variance(outcome.y)) / 2 - LOG_ROOT_TWO_PI
        return outcome.precision * (self.derivatives(outcome, eta, 0).value + constant / weight)

    def unit_deviance(self, outcome: Outcome, eta: Floats) -> Floats:
        """The scaled deviance: that of the ordinary GLM, over each row's own dispersion."""
        return self._glm.unit_deviance(outcome, eta[:1]) * np.exp(-eta[1])

    def residual_sign(self, outcome: Outcome, eta: Floats) -> Floats:
        return self._glm.residual_sign(outcome, eta[:1])

    @property
    def bounds(self) -> tuple[float, float]:
        return self._glm.bounds

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        from_response, _, constant = self._glm.starts(outcome, average)
        log_phi = self.guess_log_phi(outcome, self._glm.unit_deviance(outcome, constant))
        return np.vstack([from_response, log_phi]), np.vstack([constant, log_phi])

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        return Margin.with_fixed(self._glm.margins(outcome))

    def variance_at(self, eta: Floats) -> Floats:
        return self._glm.variance_at(eta[:1]) * np.exp(eta[1])

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return self._glm.law(eta[:1], 1.0, precision * np.exp(-eta[1]))


class DispersedGaussian(DoubleGLM):
    """Normal errors whose variance has a formula."""

    name, default_link, constant = Gaussian.name, Gaussian.default_link, Gaussian
    dispersion = _dispersion("the variance")

    def stirling_term(self, shape: Floats) -> Floats:
        return np.zeros((3, *shape.shape))


class DispersedGamma(DoubleGLM):
    """Positive amounts whose squared coefficient of variation has a formula."""

    name, default_link, means, constant = Gamma.name, Gamma.default_link, Gamma.means, Gamma
    dispersion = _dispersion("the squared coefficient of variation")

    def stirling_term(self, shape: Floats) -> Floats:
        return stirling_error(shape)


class InverseTheta(Family):
    """Mixed into a family whose second predictor is ``log(theta)``, to model ``1 / theta``."""

    constant: ClassVar[type[Family]]
    """The family with a constant ``theta``."""

    @cached_attribute
    def _plain(self) -> Family:
        return self.constant(self.link)

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        mean, theta = self._plain.predictors
        return mean, _dispersion("1 / theta", {-end: text for end, text in theta.limits.items()})

    @property
    def has_fisher(self) -> bool:
        return False

    def given(self, nuisance: Mapping[str, float]) -> Self:
        return self

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        value, score, information = self._plain.derivatives(outcome, _flip(eta), order)
        return Derivatives(value, score and [score[0], -score[1]], _flip_cross(information))

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        return _flip_cross(self._plain.expected_information(outcome, _flip(eta)))

    def unit_deviance(self, outcome: Outcome, eta: Floats) -> Floats:
        return self._plain.unit_deviance(outcome, _flip(eta))

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        return [_flip(start) for start in self._plain.starts(outcome, average)]

    def variance_at(self, eta: Floats) -> Floats:
        return self._plain.variance_at(_flip(eta))

    def pearson(self, outcome: Outcome, eta: Floats) -> Floats:
        return self._plain.pearson(outcome, _flip(eta))

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return self._plain.law(_flip(eta), dispersion, precision)


def _flip(eta: Floats) -> Floats:
    return eta * [[1], [-1]]


def _flip_cross(information: Information) -> Information:
    return {(j, k): part if j == k else -part for (j, k), part in information.items()}


class DispersedNegativeBinomial(InverseTheta, NegativeBinomial):
    """Negative binomial counts with a formula for ``1 / theta``."""

    constant = NegativeBinomial

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        """The mean and the dispersion are orthogonal; only the latter's needs a sum over counts."""
        summed = self.information_over(outcome, eta, self.law(eta, 1.0).nodes())
        return {(0, 0): super().expected_information(outcome, eta)[0, 0], (1, 1): summed[1, 1]}


class DispersedBeta(InverseTheta, Beta):
    """Beta regression with a formula for one over the precision."""

    constant = Beta


class DispersedBetaBinomial(InverseTheta, BetaBinomial):
    """Beta-binomial regression with a formula for one over the precision."""

    constant = BetaBinomial


DISPERSED: dict[type[Family], type[Family]] = {
    family.constant: family
    for family in (
        DispersedGaussian,
        DispersedGamma,
        DispersedNegativeBinomial,
        DispersedBeta,
        DispersedBetaBinomial,
    )
}
"""For each family that takes a formula for its dispersion, the family that has one."""
