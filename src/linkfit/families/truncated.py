"""Counts that cannot be 0. They are also the positive part of a hurdle model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.families.base import FAR, Derivatives, Family, Information, Margin, Reading
from linkfit.families.laws import WithZeros
from linkfit.families.links import Log, log_one_minus_exp, product
from linkfit.families.negative_binomial import NegativeBinomial
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import Poisson
from linkfit.families.predictors import Predictor, Remedies
from linkfit.families.stirling import stirling_gap
from linkfit.messages import mention

_LOG_TINY = -128.0
"""A stand-in for -inf in a truncated count, whose limits are ratios of vanishing terms."""


class Truncated(Family):
    """A count given that it is positive. The predictors are those of the untruncated count."""

    default_link, takes_other_links, support = "log", False, "counts"
    means = (0, np.inf)
    weighs_cases = excludes_zero = True
    count: ClassVar[Family]

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        limits = {
            1: "The shape theta is infinite: the counts vary no more than a truncated Poisson's, "
            "so this is that fit. Use the truncated_poisson family.",
            -1: "The shape theta is 0, and with it the intercept is -inf: the counts are so skewed "
            "that they follow the limiting, logarithmic distribution. The slopes and predictions "
            "are those of that limit. A missing predictor often causes this.",
        }
        mean, *shapes = self.count.predictors
        shapes = [replace(shape, limits=limits, nuisance=False) for shape in shapes]
        # The mean of the positive counts is not log-linear.
        return replace(mean, quantity="underlying (untruncated) rate"), *shapes

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        yield from self.count.faults(outcome)
        remedy = (
            f"To model the zeros too, use {mention('family', self.count.name)} or "
            f"'hurdle_{self.count.name}'. Otherwise leave those rows out."
        )
        yield Fault(outcome.y == 0, "counts of 1 or more", "0", remedy)

    def degeneracies(self, outcome: Outcome) -> Iterable[Fault]:
        if len(self.predictors) > 1:
            remedy = "Check the response, and which rows were kept."
            yield Fault(outcome.y == 1, "a count above 1, to estimate its shape", "1", remedy)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        if (eta < _LOG_TINY).any():
            eta = np.where(outcome.y == 1, _resolve_limits(eta), _raise_shape(eta, _LOG_TINY))
        count, none = self.count.derivatives(outcome, eta, order), self._zero(eta, order)
        value = stirling_gap(outcome.y) + count.value - log_one_minus_exp(none.value)
        if order == 0:
            return Derivatives(value)
        odds = 1 / np.expm1(-none.value)
        lifts = [product(odds, slope) for slope in none.score]
        score = [own + lift for own, lift in zip(count.score, lifts, strict=True)]
        information = {
            (j, k): own
            + (product(odds, none.information[j, k]) - lifts[j] * (none.score[k] + lifts[k]))
            for (j, k), own in count.information.items()
        }
        return Derivatives(value, score, information)

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        """Constants aside, the information is linear in the count, so its mean stands for all."""
        return self.information_over(outcome, eta, [(1.0, np.maximum(self.mean(eta), 1))])

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        possible = self.derivatives(outcome, eta, 0).value
        return outcome.precision * np.where(outcome.y == 0, -np.inf, possible)

    def saturated_value(self, outcome: Outcome, eta: Floats) -> Floats:
        """A count of 1 is certain in the limit of a vanishing mean."""
        start = _raise_shape(eta, _LOG_TINY)
        start[0] = np.log(outcome.y) + np.minimum(start[1:].sum(axis=0), 0)
        found = self.maximise_rows(Outcome(np.maximum(outcome.y, 2)), start)
        return np.where(outcome.y == 1, 0.0, found)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        lowered = Outcome(np.maximum(outcome.y - 0.5, 0))  # truncation raises the mean
        from_response, *_, constant = self.count.starts(lowered, max(average, 1))
        return from_response, constant

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """A count of 1 grows likelier as the mean falls, or as its ratio to the shape does."""
        ones, units = outcome.y == 1, np.eye(len(self.predictors))[:, :, None] * (outcome.y > 0)
        margins = [Margin(-units[0], ones)]
        if len(units) == 2:
            margins += [Margin(units[1], np.zeros_like(ones)), Margin(units[1] - units[0], ones)]
        return margins

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        limited = super().limit(eta, drift)
        limited[0] = np.maximum(limited[0], 2 * _LOG_TINY)
        if len(eta) == 2:  # the mean and the shape may vanish together, in a fixed ratio
            together = (drift(np.array([[1.0], [-1.0]])) == 0) & (limited[1] == -FAR)
            limited[0] = np.where(together, _LOG_TINY + eta[0] - eta[1], limited[0])
            limited[1] = np.maximum(limited[1], _LOG_TINY)
        return limited

    @property
    def scales(self) -> tuple[str, ...]:
        """Also the mean of the count before truncation."""
        return "response", "link", "count"

    def scale_label(self, scale: str, response: str) -> str:
        return f"Mean {response} before truncation"

    def explain_mean(
        self, totals: Sequence[float], mean: float, show: Callable[[float], str]
    ) -> Sequence[str]:
        return [
            f"mean before truncation = exp({show(totals[0])}) = {show(np.exp(totals[0]))}",
            f"expected count, truncated at zero = {show(mean)}",
        ]

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        if scale == "response":
            none = self._zero(eta := _resolve_limits(eta), 1)
            slopes = product(1 / np.expm1(-none.value), np.array(none.score))
            slopes[0] += 1
            return {scale: Reading(eta[0] - log_one_minus_exp(none.value), slopes, Log())}
        vanished = (eta[0] == 2 * _LOG_TINY) | (eta[1:] == _LOG_TINY).any(axis=0)
        eta = np.vstack([np.where(vanished, -FAR, eta[0]), eta[1:]])
        if scale == "count":
            return {scale: Reading(eta[0], np.eye(len(eta))[:, :1], Log())}
        return super().readings(eta, scale)

    def variance_at(self, eta: Floats) -> Floats:
        count_mean, mean = np.exp((eta := _resolve_limits(eta))[0]), self.mean(eta)
        return np.maximum(mean * (self.count.variance_at(eta) / count_mean + count_mean - mean), 0)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> WithZeros:
        """The distribution, with infinite predictors moved to the nearest that SciPy can use."""
        eta = _raise_shape(_resolve_limits(eta), -20)
        eta[0] = np.maximum(eta[0], -20 + np.minimum(eta[1:].sum(axis=0), 0))
        return WithZeros(self.count.law(eta, 1.0), np.ones(eta.shape[1]))

    def _zero(self, eta: Floats, order: int) -> Derivatives:
        """The log-probability of a zero before truncation."""
        return self.count.derivatives(Outcome(np.zeros(eta.shape[1])), eta, order)


def _raise_shape(eta: Floats, least: float) -> Floats:
    """Raise a tiny log-shape to ``least``, and the mean with it: only their ratio counts."""
    return eta + (np.maximum(least - eta[1], 0) if len(eta) == 2 else 0)


def _resolve_limits(eta: Floats) -> Floats:
    """Also bound the mean below: long before it underflows, a truncated count is always 1."""
    eta = _raise_shape(eta, _LOG_TINY)
    return np.vstack([np.maximum(eta[0], 2 * _LOG_TINY), eta[1:]])


class TruncatedPoisson(Truncated):
    """Poisson counts of which the zeros are never seen, such as nights in hospital.

    Examples
    --------
    >>> import linkfit as lf
    >>> authors = lf.datasets.load("bioChemists").query("art > 0")
    >>> lf.glm("art ~ ment", authors, "truncated_poisson").coef.round(3).tolist()
    [0.539, 0.019]
    """

    name, count = "truncated_poisson", Poisson()
    remedies = Remedies(
        overdispersion=f"{mention('family', 'truncated_negative_binomial')}",
        overdispersion_in_groups=f"{mention('family', 'truncated_negative_binomial')}",
        poor_fit=f"{mention('family', 'truncated_negative_binomial')}",
    )

    @property
    def concave(self) -> bool:
        return True


class TruncatedNegativeBinomial(Truncated):
    """Negative binomial counts of which the zeros are never seen."""

    name, count = "truncated_negative_binomial", NegativeBinomial()
    limiting_families = ("truncated_poisson",)
