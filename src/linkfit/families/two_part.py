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
from linkfit.errors import check_choice
from linkfit.families.base import (
    FAR,
    Derivatives,
    Family,
    Information,
    Margin,
    Reading,
    explain_odds,
)
from linkfit.families.laws import Law, WithZeros
from linkfit.families.links import Identity, Log, Logit, log_one_minus_exp, product
from linkfit.families.negative_binomial import NegativeBinomial
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import Poisson
from linkfit.families.predictors import Predictor, Remedies
from linkfit.families.stirling import stirling_gap
from linkfit.families.truncated import Truncated, TruncatedNegativeBinomial, TruncatedPoisson
from linkfit.formatting import MINUS, TIMES
from linkfit.messages import mention

_ZERO = Predictor(
    "zero", "zero", "odds ratio", Logit(), quantity="odds", parameter="zero_probability"
)


class TwoPart(Family):
    """The base of zero-inflated and hurdle families."""

    default_link, takes_other_links, support = "log", False, "counts"
    means = (0, np.inf)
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
        return Poisson().faults(outcome)

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        """But for a shape's, it is linear in a positive count, whose mean stands for all."""
        positive = -np.expm1(self._log_zero_probability(eta, 0).value)
        mean = np.maximum(np.nan_to_num(self.mean(eta) / positive, posinf=1.0), 1)
        responses = (1 - positive, np.zeros_like(mean)), (positive, mean)
        return self.information_over(outcome, eta, responses)

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        none, sides = np.zeros(len(outcome.y)), np.where(outcome.y == 0, 1.0, -1.0)
        counts = [Margin(np.vstack([w, none]), free) for w, free in self.count.margins(outcome)]
        zeros = np.eye(len(self.predictors))[:, -1:] * sides
        return *counts, Margin(zeros, np.ones(len(sides), dtype=bool))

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
        if scale == "zero":
            return {scale: Reading(eta[-1], np.eye(len(eta))[:, -1:], Logit())}
        if scale == "any_zero":
            value, score, _ = self._log_zero_probability(eta, 1)
            slopes = product(np.array(score), -1 / np.expm1(value))
            return {scale: Reading(value - log_one_minus_exp(value), slopes, Logit())}
        if scale == "response":
            eta = self._resolve_limits(eta)
            value, slopes, _ = self.count.readings(eta[:-1], scale)[scale]
            slopes = np.vstack([np.broadcast_to(slopes, eta[:-1].shape), -special.expit(eta[-1])])
            return {scale: Reading(value + special.log_expit(-eta[-1]), slopes, Log())}
        check_choice("scale", scale, self.scales)
        value, link = self.count.readings(eta[:-1], "link")["link"].value, Log()
        return {
            scale: Reading(value, np.eye(len(eta))[:, :1], link if scale == "count" else Identity())
        }

    def variance_at(self, eta: Floats) -> Floats:
        eta = self._resolve_limits(eta)
        count_mean, mean = self.count.mean(eta[:-1]), self.mean(eta)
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

    def _resolve_limits(self, eta: Floats) -> Floats:
        """Also treat a zero as certain where the count's mean is 0."""
        return super()._resolve_limits(
            np.vstack([eta[:-1], np.where(eta[0] == -FAR, FAR, eta[-1])])
        )


class Hurdle(TwoPart):
    """A zero with probability ``logistic(zero)``, and otherwise a count truncated below 1."""

    relative_to_saturated = True  # to a model that gives every count probability 1
    count: ClassVar[Truncated]
    count_words: ClassVar[Mapping[str, Any]] = {
        "rows_note": "Only the rows with a positive count are used for the count part.",
    }
    zero_event = "a zero"
    zero_predictor = replace(
        _ZERO,
        of="a zero in {response}",
        footnote="The zero part models the odds of any zero.",
        limits={
            -1: "The data have no zeros, so the probability of one is 0 and this is the fit of a "
            "zero-truncated count. If a zero is impossible, use a truncated family."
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
        count = self.count.derivatives(outcome, eta[:-1], order)
        value = np.where(zero, special.log_expit(logit), special.log_expit(-logit) + count.value)
        if order == 0:
            return Derivatives(value)
        probability, complement = special.expit(logit), special.expit(-logit)
        score = [np.where(zero, 0, own) for own in count.score]
        information = {pair: np.where(zero, 0, own) for pair, own in count.information.items()}
        information[last, last] = probability * complement
        return Derivatives(value, [*score, np.where(zero, complement, -probability)], information)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        return outcome.precision * self.derivatives(outcome, eta, 0).value

    def relevance(self, outcome: Outcome, part: str | None) -> Floats | float:
        return (outcome.y > 0).astype(float) if part == "mean" else 1.0

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        zero, (from_response, constant) = outcome.y == 0, self.count.starts(outcome, average)
        return np.vstack([from_response, 2.0 * zero - 1]), np.vstack([constant, 0.0 * zero])

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        count = self.count.limit(eta[:-1], lambda weights: drift(np.vstack([weights, 0])))
        return np.vstack([count, super().limit(eta, drift)[-1]])

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        counts = self.count.law(self._resolve_limits(eta)[:-1], 1.0).counts
        return WithZeros(counts, special.expit(-eta[-1]))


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

    name, count = "hurdle_poisson", TruncatedPoisson()
    remedies = Remedies(
        overdispersion=f"{mention('family', 'hurdle_negative_binomial')}",
        overdispersion_in_groups=f"{mention('family', 'hurdle_negative_binomial')}",
    )


class HurdleNegativeBinomial(Hurdle):
    """A hurdle model whose positive counts are negative binomial."""

    name, count = "hurdle_negative_binomial", TruncatedNegativeBinomial()
    limiting_families = ("hurdle_poisson",)
