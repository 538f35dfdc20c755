"""Counts whose zeros have a model of their own: zero-inflated and hurdle families.

The predictors are those of the count family, and then the logit of a zero.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any, ClassVar

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.families.base import (
    FAR,
    Derivatives,
    Family,
    Margin,
    Predictor,
    Reading,
    Remedies,
    explain_odds,
)
from linkfit.families.laws import Law, WithZeros
from linkfit.families.links import Log, Logit, log_one_minus_exp, product
from linkfit.families.negative_binomial import NegativeBinomial
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import Poisson, stirling_gap
from linkfit.formatting import MINUS, TIMES
from linkfit.messages import mention

_ZERO = Predictor(
    "zero", "zero", "odds ratio", Logit(), quantity="odds", parameter="zero_probability"
)


class TwoPart(Family):
    """The base of zero-inflated and hurdle families."""

    default_link, takes_other_links, support = "log", False, "counts"
    weighs_cases = models_zeros = True
    count: ClassVar[Family]
    count_words: ClassVar[Mapping[str, Any]]
    """The fields of the count part's `Predictor` that describe it."""

    zero_predictor: ClassVar[Predictor]
    zero_event: ClassVar[str]
    """What the zero part gives the probability of."""

    shape_limits: ClassVar[Mapping[int, str]] = {
        1: "The shape theta is infinite: the count part varies no more than a Poisson's, so this "
        "is the fit with a Poisson count part. Use that family."
    }

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        mean, *shapes = self.count.predictors
        shapes = [replace(shape, limits=self.shape_limits, nuisance=False) for shape in shapes]
        return replace(mean, heading="Count part", **self.count_words), *shapes, self.zero_predictor

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        return self.count.faults(outcome)

    @property
    def scales(self) -> tuple[str, ...]:
        """Also the count part's mean, the zero part's probability, and that of any zero."""
        return "response", "link", "count", "zero", "any_zero"

    def scale_label(self, scale: str, response: str) -> str:
        if scale == "count":
            return f"Mean {response} in the count part"
        if scale == "zero" and isinstance(self, ZeroInflated):
            return f"Probability of {self.zero_event}"
        return f"Probability that {response} is 0"

    def explain_mean(
        self, totals: Sequence[float], mean: float, show: Callable[[float], str]
    ) -> Sequence[str]:
        count, zero = totals
        rest = 1 / (1 + np.exp(zero))
        truncated = f"mean of the count part, truncated at zero = {show(mean / rest)}"
        return [
            f"mean of the count part = exp({show(count)}) = {show(np.exp(count))}",
            *[truncated] * isinstance(self, Hurdle),
            *explain_odds(zero, f"probability of {self.zero_event}", show),
            f"expected count = (1 {MINUS} {show(1 - rest)}) {TIMES} {show(mean / rest)} = "
            + show(mean),
        ]

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        units = np.eye(len(eta))[:, :, None]
        if scale == "count":
            return {scale: Reading(eta[0], units[0], Log())}
        if scale == "zero":
            return {scale: Reading(eta[-1], units[-1], Logit())}
        if scale == "any_zero":
            value, score, _ = self._log_zero_probability(eta, 1)
            slopes = product(np.array(score), -1 / np.expm1(value))
            return {scale: Reading(value - log_one_minus_exp(value), slopes, Logit())}
        if scale == "response":
            eta = self._resolve_limits(eta)
            value, slopes = self._log_truncation_factor(eta)
            slopes[0], slopes[-1] = slopes[0] + 1, -special.expit(eta[-1])
            return {scale: Reading(eta[0] + value + special.log_expit(-eta[-1]), slopes, Log())}
        return super().readings(eta, scale)

    def variance_at(self, eta: Floats) -> Floats:
        eta = self._resolve_limits(eta)
        count_mean, mean = np.exp(eta[0]), self.mean(eta)
        return product(mean, self.count.variance_at(eta[:-1]) / count_mean + count_mean - mean)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        counts = self.count.law(self._resolve_limits(eta)[:-1], 1.0)
        return WithZeros(counts, -np.expm1(self._log_zero_probability(eta, 0).value))

    def _resolve_limits(self, eta: Floats) -> Floats:
        """Where a zero is certain, replace the count's mean, which may be unknown or infinite."""
        return np.vstack([np.where(eta[-1] == FAR, 0, eta[0]), eta[1:]])

    def _log_zero_probability(self, eta: Floats, order: int) -> Derivatives:
        """The log-probability of a 0."""
        return self.derivatives(Outcome(np.zeros(eta.shape[1])), self._resolve_limits(eta), order)

    def _log_truncation_factor(self, eta: Floats) -> tuple[Floats, Floats]:
        """The log of the factor by which truncation raises the count's mean, and its slopes."""
        return np.zeros_like(eta[0]), np.zeros_like(eta)

    def _zero_margin(self, outcome: Outcome) -> Margin:
        weights = np.zeros((len(self.predictors), len(outcome.y)))
        weights[-1] = np.where(outcome.y == 0, 1, -1)
        return Margin(weights, np.ones(len(outcome.y), dtype=bool))


class ZeroInflated(TwoPart):
    """A structural zero with probability ``logistic(zero)``, and otherwise a count."""

    relative_to_saturated = True  # to the saturated Poisson model, whatever the count family
    count_words: ClassVar[Mapping[str, Any]] = {
        "among": "among those that are not structural zeros"
    }
    zero_event = "a structural zero"
    zero_predictor = replace(
        _ZERO,
        of="a structural zero in {response}",
        footnote="The zero part models the odds of a structural zero.",
        limits={
            -1: "The data have no excess zeros: the probability of a structural zero is 0, so "
            "this is the fit without zero inflation. Use that family."
        },
    )

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        count = self.count.derivatives(outcome, eta[:-1], order)
        zero, logit, last = outcome.y == 0, eta[-1], len(eta) - 1
        # The log-odds, given the response, that the row is a structural zero.
        posterior_logit = np.where(zero, logit - count.value, -np.inf)
        log_complement = special.log_expit(-logit)
        likelier = np.where(
            posterior_logit > 0, special.log_expit(logit), log_complement + count.value
        )
        value = likelier + np.log1p(np.exp(-np.abs(posterior_logit)))
        if order == 0:
            return Derivatives(value)
        structural, sampled = special.expit(posterior_logit), special.expit(-posterior_logit)
        prior, complement = special.expit(logit), np.exp(log_complement)
        scores, variance = count.score, structural * sampled
        information = {(last, last): prior * complement - variance}
        for j, k in combinations_with_replacement(range(last), 2):
            own = product(sampled, count.information[j, k])
            information[j, k] = own - product(variance, scores[j] * scores[k])
        information |= {(j, last): product(variance, slope) for j, slope in enumerate(scores)}
        score = [product(sampled, slope) for slope in scores]
        return Derivatives(value, [*score, structural * complement - sampled * prior], information)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        relative = self.derivatives(outcome, eta, 0).value
        return outcome.precision * (stirling_gap(outcome.y) + relative)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """Three starts: most zeros are structural, few are, and a probability of one half."""
        zero, (from_response, *_, constant) = outcome.y == 0, self.count.starts(outcome, average)
        return [
            np.vstack([np.where(zero, constant, from_response), np.where(zero, 1.0, -2.0)]),
            np.vstack([from_response, np.where(zero, -1.0, -4.0)]),
            np.vstack([constant, np.zeros(len(zero))]),
        ]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        none = np.zeros(len(outcome.y))
        counts = [Margin(np.vstack([w, none]), free) for w, free in self.count.margins(outcome)]
        return *counts, self._zero_margin(outcome)

    def _resolve_limits(self, eta: Floats) -> Floats:
        """Also treat a zero as certain where the count's mean is 0."""
        return super()._resolve_limits(
            np.vstack([eta[:-1], np.where(eta[0] == -FAR, FAR, eta[-1])])
        )


_LOG_TINY = -128.0
"""A stand-in for -inf in a truncated count, whose limits are ratios of vanishing terms."""


def _raise_shape(eta: Floats, least: float) -> Floats:
    """Raise a tiny log-shape to ``least``, and the mean with it: only their ratio counts."""
    lift = np.maximum(least - eta[1], 0) if len(eta) == 3 else 0
    return np.vstack([eta[:-1] + lift, eta[-1]])


class Hurdle(TwoPart):
    """A zero with probability ``logistic(zero)``, and otherwise a count truncated below 1."""

    relative_to_saturated = True  # to a model that gives every count probability 1
    count_words: ClassVar[Mapping[str, Any]] = {
        # Not the mean of the positive counts, which is not log-linear.
        "quantity": "underlying (untruncated) rate",
        "rows_note": "Only the rows with a positive count are used for the count part.",
    }
    zero_event = "a zero"
    zero_predictor = replace(
        _ZERO,
        of="a zero in {response}",
        footnote="The zero part models the odds of any zero.",
        limits={
            -1: "The data have no zeros, so the probability of one is 0 and this is the fit of a "
            "zero-truncated count."
        },
    )
    shape_limits: ClassVar[Mapping[int, str]] = {
        **TwoPart.shape_limits,
        -1: "The shape theta is 0, and with it the count part's intercept is -inf: the positive "
        "counts are so skewed that they follow the limiting, logarithmic distribution. The slopes "
        "and predictions are those of that limit. A missing predictor often causes this.",
    }

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        zero, logit, last = outcome.y == 0, eta[-1], len(eta) - 1
        if (eta[:-1] < _LOG_TINY).any():
            eta = np.where(outcome.y == 1, self._resolve_limits(eta), _raise_shape(eta, _LOG_TINY))
        count, none = (
            self.count.derivatives(outcome, eta[:-1], order),
            self._untruncated_zero(eta, order),
        )
        truncated = stirling_gap(outcome.y) + count.value - log_one_minus_exp(none.value)
        value = np.where(zero, special.log_expit(logit), special.log_expit(-logit) + truncated)
        if order == 0:
            return Derivatives(value)
        odds = 1 / np.expm1(-none.value)
        probability, complement = special.expit(logit), special.expit(-logit)
        lifts = [product(odds, slope) for slope in none.score]
        score = [
            np.where(zero, 0, own + lift) for own, lift in zip(count.score, lifts, strict=True)
        ]
        information = {(last, last): probability * complement}
        for j, k in combinations_with_replacement(range(last), 2):
            lift = product(odds, none.information[j, k]) - lifts[j] * (none.score[k] + lifts[k])
            information[j, k] = np.where(zero, 0, count.information[j, k] + lift)
        return Derivatives(value, [*score, np.where(zero, complement, -probability)], information)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        return outcome.precision * self.derivatives(outcome, eta, 0).value

    def relevance(self, outcome: Outcome, part: str | None) -> Floats | float:
        return (outcome.y > 0).astype(float) if part == "mean" else 1.0

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        zero, (from_response, *_, constant) = (
            outcome.y == 0,
            self.count.starts(outcome, max(average, 1)),
        )
        return np.vstack([from_response, 2.0 * zero - 1]), np.vstack(
            [constant, np.zeros(len(zero))]
        )

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """A count of 1 grows likelier as the mean falls, or as its ratio to the shape does."""
        ones, units = outcome.y == 1, np.eye(len(self.predictors))[:, :, None] * (outcome.y > 0)
        margins = [Margin(-units[0], ones), self._zero_margin(outcome)]
        if len(units) == 3:
            margins += [Margin(units[1], np.zeros_like(ones)), Margin(units[1] - units[0], ones)]
        return margins

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        limited = super().limit(eta, drift)
        limited[0] = np.maximum(limited[0], 2 * _LOG_TINY)
        if len(eta) == 3:  # the mean and the shape may vanish together, in a fixed ratio
            together = (drift(np.array([[1.0], [-1.0], [0.0]])) == 0) & (limited[1] == -FAR)
            limited[0] = np.where(together, _LOG_TINY + eta[0] - eta[1], limited[0])
            limited[1] = np.maximum(limited[1], _LOG_TINY)
        return limited

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        if scale in ("link", "count"):
            vanished = (eta[0] == 2 * _LOG_TINY) | (eta[1:-1] == _LOG_TINY).any(axis=0)
            eta = np.vstack([np.where(vanished, -FAR, eta[0]), eta[1:]])
        return super().readings(eta, scale)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        """The distribution, with infinite predictors moved to the nearest that SciPy can use."""
        counts = _raise_shape(self._resolve_limits(eta), -20)[:-1]
        floor = -20 + (np.minimum(counts[1], 0) if len(eta) == 3 else 0)
        counts[0] = np.maximum(counts[0], floor)
        return WithZeros(self.count.law(counts, 1.0), special.expit(-eta[-1]))

    def _resolve_limits(self, eta: Floats) -> Floats:
        """Also bound the mean below: long before it underflows, a truncated count is always 1."""
        eta = _raise_shape(eta, _LOG_TINY)
        return super()._resolve_limits(np.vstack([np.maximum(eta[0], 2 * _LOG_TINY), eta[1:]]))

    def _log_truncation_factor(self, eta: Floats) -> tuple[Floats, Floats]:
        none = self._untruncated_zero(eta, 1)
        slopes = [product(1 / np.expm1(-none.value), slope) for slope in none.score]
        return -log_one_minus_exp(none.value), np.array([*slopes, np.zeros_like(eta[0])])

    def _untruncated_zero(self, eta: Floats, order: int) -> Derivatives:
        """The log-probability of a zero before truncation."""
        return self.count.derivatives(Outcome(np.zeros(eta.shape[1])), eta[:-1], order)


class ZeroInflatedPoisson(ZeroInflated):
    """Poisson counts with extra, structural zeros, as ``pscl::zeroinfl``."""

    name, count = "zero_inflated_poisson", Poisson()
    limiting_families = ("poisson",)
    remedies = Remedies(
        overdispersion=f"{mention('family', 'zero_inflated_negative_binomial')}",
        overdispersion_in_groups=f"{mention('family', 'zero_inflated_negative_binomial')}",
    )


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """Negative binomial counts with extra, structural zeros."""

    name, count = "zero_inflated_negative_binomial", NegativeBinomial()
    limiting_families = "negative_binomial", "zero_inflated_poisson"


class HurdlePoisson(Hurdle):
    """A Poisson hurdle model, as ``pscl::hurdle`` but with the zero part's signs reversed."""

    name, count = "hurdle_poisson", Poisson()
    remedies = Remedies(
        overdispersion=f"{mention('family', 'hurdle_negative_binomial')}",
        overdispersion_in_groups=f"{mention('family', 'hurdle_negative_binomial')}",
    )


class HurdleNegativeBinomial(Hurdle):
    """A hurdle model whose positive counts are negative binomial."""

    name, count = "hurdle_negative_binomial", NegativeBinomial()
    limiting_families = ("hurdle_poisson",)
