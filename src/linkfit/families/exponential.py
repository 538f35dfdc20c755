"""The ordinary GLM: one predictor, and a variance that is a function of the mean."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from math import inf, pi
from typing import ClassVar, Self

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.errors import OptionError
from linkfit.families.base import Derivatives, Family, Margin, Response
from linkfit.families.laws import Continuous, Law, scipy_law
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.predictors import Predictor
from linkfit.messages import mention


class ExponentialFamily(Family):
    """A family given by its variance function and its unit deviance.

    Those two methods make a quasi-likelihood family. For AIC and profile intervals, also set
    ``has_likelihood`` and give `log_likelihood`.

    Examples
    --------
    >>> import linkfit as lf
    >>> from scipy.special import xlogy
    >>> class QuasiGeometric(lf.families.ExponentialFamily):
    ...     name, default_link, means = "quasigeometric", "log", (0, np.inf)
    ...     def variance(self, mean):
    ...         return mean * (1 + mean)
    ...     def deviance(self, y, mean):
    ...         return 2 * (xlogy(y, y / mean) - xlogy(1 + y, (1 + y) / (1 + mean)))
    >>> lf.glm("Days ~ Eth", lf.datasets.load("quine"), QuasiGeometric()).coef.round(3).tolist()
    [3.056, -0.556]
    """

    estimates_dispersion = True
    has_likelihood = False
    relative_to_saturated = True

    canonical_link: ClassVar[str | None] = None

    ratios: ClassVar[dict[str, str]] = {"log": "mean ratio", "logit": "odds ratio"}
    """What an exponentiated coefficient is called, by link."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance function."""

    @abstractmethod
    def deviance(self, y: Floats, mean: Floats) -> Floats:
        """The unit deviance."""

    def variance_slope(self, mean: Floats) -> Floats:
        """The derivative of the variance function. By default it is found numerically."""
        step = 1e-6 * np.abs(mean) + 1e-100
        return (self.variance(mean + step) - self.variance(mean - step)) / (2 * step)

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        return (Predictor("", ratio=self.ratios.get(self.link.name)),)

    def for_response(self, response: Response) -> Self:
        if self.link.means[1] < self.means[1] and self.means[0] == 0:
            raise OptionError(
                f"The {self.link.name} link keeps the mean below {self.link.means[1]:g}, which "
                f"does not suit the {self.name} family. Use the {self.default_link} link or, "
                f"for proportions, {mention('family', 'binomial')} or 'quasibinomial'."
            )
        return super().for_response(response)

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        low, high = self.means
        remedy = "If such values stand for missing, set them to missing."
        yield Fault(outcome.y < low, f"values of at least {low:g}", f"below {low:g}", remedy)
        yield Fault(outcome.y > high, f"values of at most {high:g}", f"above {high:g}", remedy)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        mean, slope, bend = self.link.mean(eta[0])
        # A mean that has rounded to an end of its range fits a response at that end exactly.
        inexact = outcome.y != mean
        value = np.where(inexact, -self.deviance(outcome.y, mean) / 2, 0.0)
        variance = self.variance(mean)
        residual = np.where(inexact, (outcome.y - mean) / variance, 0.0)
        information = np.where(inexact | (variance > 0), slope**2 / variance, 0.0)
        if order == 2 and not fisher:
            information += residual * (information * self.variance_slope(mean) - bend)
        return Derivatives(value, [residual * slope], {(0, 0): information})

    def information_slopes(
        self, outcome: Outcome, eta: Floats, known: Derivatives, scale: float
    ) -> Sequence[Floats]:
        """Under the canonical log or logit link, the information is the variance."""
        if (
            self.link.name in ("log", "logit")
            and self.link.name == self.canonical_link
            and len(eta) == 1
        ):
            return [known.information[0, 0] * self.variance_slope(outcome.y - known.score[0])]
        return super().information_slopes(outcome, eta, known, scale)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        return np.full(len(outcome.y), np.nan)

    def variance_at(self, eta: Floats) -> Floats:
        return self.variance(self.link.inverse(eta[0]))

    @property
    def concave(self) -> bool:
        return self.link.name == self.canonical_link

    @property
    def has_fisher(self) -> bool:
        return self.link.name != self.canonical_link

    @cached_attribute
    def _ends(self) -> tuple[Floats, Floats]:
        """The lowest and highest mean that family and link both allow, and ``eta`` at each."""
        low, high = zip(self.means, self.link.means, strict=True)
        means = np.array([max(low), min(high)], dtype=float)
        with np.errstate(all="ignore"):
            return means, self.link.link(means)

    @cached_attribute
    def bounds(self) -> tuple[float, float]:
        low, high = sorted(self._ends[1])
        # The ends meet if the link passes through a pole, as 1 / mean does for any real mean.
        return (low, high) if low < high else (-inf, inf)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        low, high = self._ends[0]
        if not (low < average < high and np.isfinite(self.link.link(np.array([average])))[0]):
            inside = np.clip([0.5], self.bounds[0] + 0.5, self.bounds[1] - 0.5)
            average = float(self.link.inverse(inside)[0])
        y = np.clip(outcome.y, low, high)
        guesses = [self.link.link(share * y + (1 - share) * average) for share in (0.7, 0.99, 0)]
        return [np.where(np.isfinite(guess), guess, guesses[-1])[None] for guess in guesses]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        (low, high), ends = self._ends
        towards_low, towards_high = np.where(np.isinf(ends), np.sign(ends), 0.0)
        sign = towards_low * (outcome.y <= low) + towards_high * (outcome.y >= high)
        return [Margin(np.where(sign == 0, 1.0, sign)[None], sign != 0)]


class Gaussian(ExponentialFamily):
    """Normal errors of constant variance."""

    name = "gaussian"
    default_link = canonical_link = "identity"
    has_likelihood = has_constant_variance = relative_to_saturated = weighs_precision = True
    example_dispersion = 1

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return (y - mean) ** 2

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        mean, slope, bend = self.link.mean(eta[0])
        residual = outcome.y - mean
        information = slope**2 if fisher or not self.has_fisher else slope**2 - residual * bend
        return Derivatives(-(residual**2) / 2, [residual * slope], {(0, 0): information})

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        variance = dispersion / outcome.precision
        return -(np.log(2 * pi * variance) + self.unit_deviance(outcome, eta) / variance) / 2

    def likelihood_dispersion(self, deviance: float, rows: float, weight: float) -> float:
        return deviance / rows

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Continuous(scipy_law("norm", self.mean(eta), np.sqrt(dispersion / precision)))
