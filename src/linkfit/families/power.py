"""Families whose variance is a power of the mean, and the exponential family of survival times."""

from collections.abc import Iterable, Sequence
from math import inf, pi
from typing import ClassVar

import numpy as np

from linkfit.arrays import Floats
from linkfit.families.base import Derivatives, Margin
from linkfit.families.exponential import ExponentialFamily
from linkfit.families.laws import Continuous, Counted, Law, scipy_law
from linkfit.families.links import Log, product
from linkfit.families.outcome import Fault, Outcome, is_fractional
from linkfit.families.predictors import Remedies
from linkfit.families.stirling import stirling_gap
from linkfit.messages import mention

SMALL_COUNT = 1000
"""Below this, a count's log-likelihood loses no digits by the direct formula."""


class PowerFamily(ExponentialFamily):
    """Variance ``dispersion * mean ** power``, computed from the logarithm of the mean."""

    means, relative_to_saturated = (0, inf), True
    power: float

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power

    def variance_slope(self, mean: Floats) -> Floats:
        return self.power * mean ** (self.power - 1)

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return 2 * self._half_deviance(y, np.log(mean), mean ** (2 - self.power))

    @property
    def concave(self) -> bool:
        if self.power == 1:
            return self.link.name in ("log", "identity", "sqrt")
        return super().concave or (self.link.name == "log" and self.power <= 2)

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        remedy = "If such values stand for missing, set them to missing."
        needs = "positive values" if self.power >= 2 else "values of 0 or more"
        yield Fault(outcome.y < 0, needs, "negative", remedy)
        if self.power >= 2:
            remedy = f"If those zeros are real, use {mention('family', 'tweedie')}."
            yield Fault(outcome.y == 0, needs, "0", remedy)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        y, power = outcome.y, self.power
        if power == 1 and type(self.link) is Log and outcome.largest < SMALL_COUNT:
            return _log_linear_derivatives(outcome, eta[0])
        log_mean, slope, bend = self.link.log_mean(eta[0])
        # First as if log(mean) were the predictor...
        expected = np.exp((2 - power) * log_mean)
        value = -self._half_deviance(y, log_mean, expected)
        score = (y if power == 1 else product(y, np.exp((1 - power) * log_mean))) - expected
        information = expected if fisher or power == 1 else expected + (power - 1) * score
        # ...then through the link, by the chain rule.
        if type(self.link) is not Log:
            information = information * slope**2 - (0 if fisher else score * bend)
            score = score * slope
        return Derivatives(value, [score], {(0, 0): information})

    def _half_deviance(self, y: Floats, log_mean: Floats, expected: Floats) -> Floats:
        """Half the unit deviance, from ``log(mean / y)`` so that a huge ``y`` loses no digits."""
        zero = y == 0
        gap = log_mean - np.log(y + zero)
        relative = _exp_integral(2 - self.power, gap) - _exp_integral(1 - self.power, gap)
        if self.power >= 2:
            return y ** (2 - self.power) * relative
        return np.where(zero, expected / (2 - self.power), y ** (2 - self.power) * relative)


def _log_linear_derivatives(outcome: Outcome, eta: Floats) -> Derivatives:
    """The Poisson log-likelihood with the log link, from a single exponential."""
    mean = np.exp(eta)
    score = outcome.y - mean
    return Derivatives(outcome.y * eta + outcome.entropy + score, [score], {(0, 0): mean})


def _exp_integral(rate: float, time: Floats) -> Floats:
    """The integral of ``exp(rate * t)`` from 0 to ``time``."""
    return time if rate == 0 else np.expm1(rate * time) / rate


def positive_times(outcome: Outcome) -> Fault:
    """The requirement that times be positive."""
    remedy = (
        "For an event on the first day, give half a day. For amounts with real zeros, use "
        f"{mention('family', 'tweedie')}."
    )
    return Fault(outcome.y <= 0, "positive times", "0 or negative", remedy)


def whole_counts(outcome: Outcome) -> Fault:
    """The requirement that counts be whole numbers."""
    return Fault(
        is_fractional(outcome.y),
        "whole counts",
        "not a whole number",
        "For a rate, model the count with offset(log(exposure)). For other amounts, use "
        f"{mention('family', 'quasipoisson')}.",
    )


class QuasiPoisson(PowerFamily):
    """Counts or amounts with variance ``dispersion * mean``."""

    name, power = "quasipoisson", 1
    default_link = canonical_link = "log"
    ratios: ClassVar[dict[str, str]] = {"log": "rate ratio"}
    models_rates = True
    remedies = Remedies(no_likelihood=f"{mention('family', 'negative_binomial')}")

    def with_likelihood(self) -> "Poisson | None":
        return None if self.has_likelihood else Poisson(self.link)


class Poisson(QuasiPoisson):
    """Counts whose variance equals their mean."""

    name, support = "poisson", "counts"
    estimates_dispersion = False
    has_likelihood = True
    remedies = Remedies(
        overdispersion=f"{mention('family', 'negative_binomial')} or 'quasipoisson'",
        overdispersion_in_groups=f"{mention('family', 'negative_binomial')}, or a random slope",
        excess_zeros=f"{mention('family', 'negative_binomial')}, as overdispersion brings zeros "
        "too, and then "
        "'zero_inflated_poisson' or 'hurdle_poisson'",
        poor_fit=f"{mention('family', 'negative_binomial')}, or a zero-inflated family",
    )

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        yield from super().faults(outcome)
        yield whole_counts(outcome)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        relative = self.derivatives(outcome, eta, 0).value
        return outcome.precision * (stirling_gap(outcome.y) + relative)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Counted(scipy_law("poisson", self.mean(eta)))


class Gamma(PowerFamily):
    """Positive amounts with a constant coefficient of variation."""

    name, power = "gamma", 2
    default_link = canonical_link = "inverse"
    has_likelihood = True

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        shape = np.reciprocal(dispersion)
        saturated = stirling_gap(shape) + np.log(shape / outcome.y)
        return outcome.precision * (saturated + shape * self.derivatives(outcome, eta, 0).value)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        shape = precision / dispersion
        return Continuous(scipy_law("gamma", shape, scale=self.mean(eta) / shape))


class InverseGaussian(PowerFamily):
    """Positive amounts with variance ``dispersion * mean ** 3``."""

    name, power = "inverse_gaussian", 3
    default_link = canonical_link = "inverse_squared"
    has_likelihood = True

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        saturated = -np.log(2 * pi * dispersion * outcome.y**3) / 2
        return outcome.precision * (
            saturated + self.derivatives(outcome, eta, 0).value / dispersion
        )

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        shape = precision / dispersion
        return Continuous(scipy_law("invgauss", self.mean(eta) / shape, scale=shape))


class Exponential(PowerFamily):
    """Times with a constant hazard. The link is for the mean time, as in ``survival::survreg``."""

    name, default_link, power = "exponential", "log", 2
    estimates_dispersion, has_likelihood, takes_event = False, True, True
    relative_to_saturated = True
    ratios: ClassVar[dict[str, str]] = {"log": "time ratio"}
    remedies = Remedies(
        overdispersion=f"{mention('family', 'weibull')} or 'lognormal'",
        poor_fit=f"{mention('family', 'weibull')} or 'lognormal'",
    )

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        yield positive_times(outcome)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        event = outcome.events
        log_mean, slope, bend = self.link.log_mean(eta[0])
        log_hazard = np.log(outcome.y) - log_mean  # the cumulative hazard
        hazard = np.exp(log_hazard)
        score = hazard - event
        information = hazard * slope**2 - score * bend
        return Derivatives(event * log_hazard - score, [score * slope], {(0, 0): information})

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        saturated = -(1 + np.log(outcome.y)) * outcome.events
        return outcome.precision * (saturated + self.derivatives(outcome, eta, 0).value)

    @property
    def has_fisher(self) -> bool:
        return False  # the expected information would depend on how censoring came about

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """A censored time gains as its mean grows, as an infinite one would."""
        censored = False if outcome.event is None else outcome.event == 0
        return super().margins(Outcome(np.where(censored, np.inf, outcome.y)))

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Continuous(scipy_law("expon", scale=self.mean(eta)))
