"""Accelerated failure time models: ``log(time) = eta + sigma * error``, as in R's ``survreg``."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.families.base import Derivatives, Family, Information, Margin, Reading
from linkfit.families.laws import Continuous, Law, scipy_law
from linkfit.families.links import Curve, Log, Probit
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import positive_times
from linkfit.families.predictors import Predictor, Remedies, shared
from linkfit.families.stirling import LOG_ROOT_TWO_PI
from linkfit.formatting import TIMES
from linkfit.messages import mention

_TRY_LOGNORMAL = f"{mention('family', 'lognormal')}, or look for missing terms"
_TRY_WEIBULL = f"{mention('family', 'weibull')}, or look for missing terms"


class FailureTime(Family):
    """A family of times, given by the distribution of the error in their logarithm."""

    default_link, takes_other_links = "log", False
    means, takes_event, weighs_cases = (0, np.inf), True, True
    predictors = (
        Predictor("", ratio="time ratio", exact_quantity="scale"),
        Predictor("sigma", None, link=Log(), spread=True),
    )

    median_error: ClassVar[float]
    error_variance: ClassVar[float]
    peak: ClassVar[float]
    """The log-density of an error of 0, which is the likeliest."""

    @abstractmethod
    def log_error(self, error: Floats, event: Floats | float) -> Curve:
        """The error's log-density or, where there is no event, the log of its upper tail."""

    @abstractmethod
    def log_moment(self, power: Floats) -> tuple[Floats, Floats]:
        """The log of the mean of ``exp(power * error)``, and its slope in the power."""

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        yield positive_times(outcome)

    def degeneracies(self, outcome: Outcome) -> Iterable[Fault]:
        if outcome.event is not None:
            remedy = f"Check that {mention('event')} is 1 for an event, and 0 for a censored time."
            yield Fault(outcome.event == 0, "at least one event", "censored", remedy)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        """Those of the logarithm of the time, which has no units."""
        log_sigma, event = shared(eta[1]), outcome.events
        rate = np.exp(-log_sigma)
        error = (outcome.log_y - eta[0]) * rate
        value, slope, bend = self.log_error(error, event)
        value = value - event * log_sigma
        if order == 0:
            return Derivatives(value)
        score = [-rate * slope, -error * slope - event]
        if order == 1:
            return Derivatives(value, score)
        cross = -slope - error * bend
        information = {(0, 0): -bend * rate**2, (0, 1): cross * rate, (1, 1): cross * error}
        return Derivatives(value, score, information)

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        """The observed information, as the expected would depend on how censoring came about."""
        return self.derivatives(outcome, eta, 2).information

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        of_logarithm = self.derivatives(outcome, eta, 0).value
        return outcome.precision * (of_logarithm - outcome.events * outcome.log_y)

    def unit_deviance(self, outcome: Outcome, eta: Floats) -> Floats:
        """The deviance from the saturated model with the same scale, as in ``survreg``."""
        error = (outcome.log_y - eta[0]) * np.exp(-eta[1])
        rows = self.log_error(error, outcome.events)
        return np.maximum(2 * (outcome.events * self.peak - rows.value), 0)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        level = np.zeros_like(outcome.y)
        later = outcome.log_y + 1 - outcome.events / 2
        return np.array([later, level]), np.array([level + np.log(average), level])

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """A censored time gains as its predictor grows."""
        censored = np.zeros_like(outcome.y) == outcome.events
        return Margin.with_fixed([Margin(np.ones((1, len(censored))), censored)])

    @property
    def scales(self) -> tuple[str, ...]:
        return *super().scales, "median"

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        if scale not in ("response", "median"):
            return super().readings(eta, scale)
        sigma = np.exp(eta[1])
        median = sigma * self.median_error, self.median_error
        shift, slope = median if scale == "median" else self.log_moment(sigma)
        slopes = np.array([np.ones_like(sigma), sigma * slope])
        return {scale: Reading(eta[0] + shift, slopes, Log())}

    def scale_label(self, scale: str, response: str) -> str:
        return f"Median {response}"

    def explain_mean(
        self, totals: Sequence[float], mean: float, show: Callable[[float], str]
    ) -> Sequence[str]:
        typical = np.exp(totals[0])
        return [
            f"scale = exp({show(totals[0])}) = {show(typical)}",
            f"mean, by a factor that depends on sigma = {show(typical)} {TIMES} "
            f"{show(mean / typical)} = {show(mean)}",
        ]

    def variance_at(self, eta: Floats) -> Floats:
        first, second = (self.log_moment(power * np.exp(eta[1]))[0] for power in (1, 2))
        return self.mean(eta) ** 2 * np.expm1(second - 2 * first)

    def latent_variance(self, constants: Mapping[str, tuple[float, float]]) -> float:
        return self.error_variance * constants["sigma"][0] ** 2


class Weibull(FailureTime):
    """Times whose hazard is a power of time: rising if ``sigma < 1``, and falling if it is above.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("time ~ age + sex", lf.datasets.load("lung"), "weibull", event="status")
    >>> m.coef.round(3).tolist(), round(m.constants["sigma"][0], 3)
    ([6.275, -0.012, 0.382], 0.754)
    """

    name, special_cases = "weibull", ("exponential",)
    median_error, error_variance, peak = np.log(np.log(2)), np.pi**2 / 6, -1.0
    remedies = Remedies(poor_fit=_TRY_LOGNORMAL, right_skew=_TRY_LOGNORMAL)

    def log_error(self, error: Floats, event: Floats | float) -> Curve:
        hazard = np.exp(error)  # the cumulative hazard
        return Curve(event * error - hazard, event - hazard, -hazard)

    def log_moment(self, power: Floats) -> tuple[Floats, Floats]:
        return special.gammaln(1 + power), special.digamma(1 + power)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Continuous(scipy_law("weibull_min", np.exp(-eta[1]), scale=_time_scale(eta)))


class LogNormal(FailureTime):
    """Times or amounts whose logarithm is normal, with the standard deviation ``sigma``.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("time ~ sex", lf.datasets.load("lung"), "lognormal", event="status")
    >>> m.predict({"sex": [1, 2]}, scale="median").round().tolist()
    [232.0, 411.0]
    """

    name = "lognormal"
    median_error, error_variance, peak = 0.0, 1.0, -LOG_ROOT_TWO_PI
    remedies = Remedies(poor_fit=_TRY_WEIBULL, left_skew=_TRY_WEIBULL)

    def log_error(self, error: Floats, event: Floats | float) -> Curve:
        parts = np.array([self.peak - error**2 / 2, -error, np.full_like(error, -1)])
        censored = np.flatnonzero(np.zeros_like(error) == event)
        parts[:, censored] = Probit().log_complement(error[censored])
        return Curve(*parts)

    def log_moment(self, power: Floats) -> tuple[Floats, Floats]:
        return power**2 / 2, power

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Continuous(scipy_law("lognorm", np.exp(eta[1]), scale=_time_scale(eta)))


def _time_scale(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta[0], 700))
