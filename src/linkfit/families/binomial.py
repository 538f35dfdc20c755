"""Binomial, quasi-binomial and robust binomial families."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.errors import ResponseError, listing
from linkfit.families.base import Derivatives, Information, Margin, Reading, Response
from linkfit.families.exponential import ExponentialFamily
from linkfit.families.laws import Counted, Law, scipy_law
from linkfit.families.links import Logit, product
from linkfit.families.outcome import Fault, Outcome, is_fractional
from linkfit.families.predictors import Predictor, Remedies
from linkfit.messages import mention


class QuasiBinomial(ExponentialFamily):
    """Proportions with variance ``dispersion * mean * (1 - mean)``."""

    name = "quasibinomial"
    default_link = canonical_link = "logit"
    means, support = (0, 1), "trials"
    ratios: ClassVar[dict[str, str]] = {"logit": "odds ratio", "log": "risk ratio"}
    relative_to_saturated = True
    remedies = Remedies(no_likelihood=f"{mention('family', 'binomial')}")

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def variance_slope(self, mean: Floats) -> Floats:
        return 1 - 2 * mean

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return 2 * (special.rel_entr(y, mean) + special.rel_entr(1 - y, 1 - mean))

    def variance_at(self, eta: Floats) -> Floats:
        return np.exp(self.link.log_mean(eta[0]).value + self.link.log_complement(eta[0]).value)

    @property
    def concave(self) -> bool:
        return self.link.name in ("logit", "probit", "cloglog", "log", "identity", "sqrt")

    def for_response(self, response: Response) -> Self:
        levels = response.levels
        if levels is not None and len(levels) != 2:
            raise ResponseError(
                f"The {self.name} family needs a response with two levels, but "
                f"{response.label!r} has {len(levels)}: {listing(map(repr, levels))}. To model "
                f"one level against any other, write I({response.term} == {levels[-1]!r}); to "
                f"model several, use {mention('family', 'multinomial')} or 'ordinal'."
            )
        return self

    def subject(self, response: Response) -> str | None:
        if response.levels:
            other, event = response.levels
            return (
                f"Models the probability that {response.label} is {event!r} rather than {other!r}."
            )
        if response.width == 2:
            return (
                f"Models the probability of success, where {response.label} counts "
                "successes and failures."
            )
        return (
            f"Models the probability of success, where {response.label} is 1 for a success or is "
            "the proportion of successes."
        )

    def with_likelihood(self) -> "Binomial | None":
        return None if self.has_likelihood else Binomial(self.link)

    def classes(self, response: Response) -> tuple[str, ...]:
        return response.levels or ("0", "1")

    def class_probabilities(self, eta: Floats) -> Floats:
        mean = self.mean(eta)
        return np.array([1 - mean, mean])

    def class_shares(self, outcome: Outcome) -> Floats:
        return np.array([1 - outcome.y, outcome.y])

    def outcome(self, response: Floats, extras: Mapping[str, Floats]) -> Outcome:
        if response.ndim == 1:
            return super().outcome(response, extras)
        # Absolute values keep a negative count from cancelling; `faults` then finds it.
        trials = np.abs(response).sum(axis=0)
        y = np.where((response < 0).any(axis=0), -1.0, product(response[0], 1 / trials))
        y[(response[1] == 0) & (y > 0)] = 1.0
        return Outcome(y, trials * extras.get("weights", 1.0), extras.get("frequency"), trials)

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        if outcome.trials is None:
            yield Fault(
                (outcome.y < 0) | (outcome.y > 1),
                "a response between 0 and 1",
                "outside that range",
                "For two codes, say which is the event, as in I({condition}). For counts of "
                "successes, write cbind(successes, failures).",
            )
        else:
            remedy = "The two columns are successes and failures, not successes and trials."
            yield Fault(outcome.y < 0, "counts of 0 or more", "negative", remedy)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        y = outcome.y
        if outcome.binary and type(self.link) is Logit:
            return _logistic_derivatives(y, eta[0])
        success, failure = self.link.log_mean(eta[0]), self.link.log_complement(eta[0])
        value, score, curvature = (
            product(y, if_success) + product(1 - y, if_failure)
            for if_success, if_failure in zip(success, failure, strict=True)
        )
        if not outcome.binary:
            value += outcome.entropy - special.xlog1py(1 - y, -y)
        information = -product(success.slope, failure.slope) if fisher else -curvature
        return Derivatives(value, [score], {(0, 0): information})


def _logistic_derivatives(y: Floats, eta: Floats) -> Derivatives:
    """Logistic regression of a 0/1 response, from one exponential and one logarithm, in place."""
    sign = 2 * y - 1
    margin = sign * eta
    odds = np.copysign(eta, -1)
    np.exp(odds, out=odds)  # of the less likely outcome, so it never overflows
    total = 1 + odds
    score = np.maximum(odds, margin < 0)
    score *= sign
    score /= total
    value = np.minimum(margin, 0, out=margin)
    value -= np.log1p(odds, out=sign)
    odds /= np.square(total, out=total)
    return Derivatives(value, [score], {(0, 0): odds})


def _nearest_proportion(y: Floats, trials: Floats | float) -> Floats:
    """Round each proportion to a whole number of successes."""
    return np.rint(y * trials) / np.maximum(np.rint(trials), 1)


def _is_rounded_proportion(y: Floats, trials: Floats | float) -> Booleans:
    """Which proportions are of whole successes, written to two decimals or more: 0.33 of 3."""
    gap, found = np.abs(y - _nearest_proportion(y, trials)), np.zeros(len(y), dtype=bool)
    for decimals in range(2, 7):
        written = np.abs(y - y.round(decimals)) <= 1e-7 * y  # as far as single precision goes
        found |= written & (gap <= 0.5001 * 10.0**-decimals)
    return found


class Binomial(QuasiBinomial):
    """A 0/1 response, ``cbind(successes, failures)``, or a proportion weighted by its trials."""

    name = "binomial"
    estimates_dispersion = False
    has_likelihood = weighs_cases = True
    remedies = Remedies(
        overdispersion=f"{mention('family', 'beta_binomial')} or 'quasibinomial'",
        overdispersion_in_groups=f"{mention('family', 'beta_binomial')}, or a random effect for "
        "each row, as in (1 | row)",
    )

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        yield from super().faults(outcome)
        if outcome.binary and outcome.trials is None:
            return
        y, trials = outcome.y, outcome.precision if outcome.trials is None else outcome.trials
        inexact = is_fractional(y * trials, 1e-3)  # R's tolerance
        if outcome.trials is None and inexact.any():
            inexact &= ~_is_rounded_proportion(y, trials)
        inexact |= is_fractional(np.asarray(trials), 1e-3)
        yield Fault(
            inexact & (y > 0) & (y < 1) if outcome.trials is None else inexact,
            "whole numbers of successes and trials",
            "not a whole number of successes",
            "Give the trials, as cbind(successes, failures) or as weights. For proportions that "
            f"are not counts, use {mention('family', 'quasibinomial')} or 'beta'. Sampling weights "
            "go in "
            f"{mention('survey_weights', python='survey=lf.SurveyDesign(weights=...)')}.",
        )

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        if outcome.trials is None and not outcome.binary:  # as R does, undo any rounding
            shares = (outcome.y > 0) & (outcome.y < 1) & (outcome.precision > 0)
            outcome = replace(
                outcome,
                y=np.where(shares, _nearest_proportion(outcome.y, outcome.precision), outcome.y),
            )
        y, weight = outcome.y, outcome.precision
        trials = weight if outcome.trials is None else outcome.trials
        log_choose = -np.log1p(trials) - special.betaln(1 + y * trials, 1 + (1 - y) * trials)
        saturated = np.where((y > 0) & (y < 1), log_choose / trials, 0) - special.entr(y)
        return weight * (saturated - special.entr(1 - y) + self.derivatives(outcome, eta, 0).value)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        trials = np.maximum(np.rint(precision), 1)
        return Counted(scipy_law("binom", trials.astype(int), self.mean(eta)), trials)


class RobustBinomial(Binomial):
    """Robust logistic regression: ``p = guess / 2 + (1 - guess) * logistic(eta)``.

    Allowing for random responses limits the influence of any one row. The likelihood alone often
    prefers a step function, so the fit is a posterior mode.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("passed_test ~ hours_studied", lf.datasets.load("students"), "robust_binomial")
    >>> round(m.guess, 2)
    0.03
    """

    name, needs_prior, takes_other_links = "robust_binomial", True, False
    relative_to_saturated, remedies = True, Remedies()

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        curve = Predictor("", quantity="log-odds", among="among responses that are not guesses")
        return curve, Predictor("guess", None, link=Logit())

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        y = outcome.y
        if outcome.binary:
            terms = _robust_terms(2 * y - 1, eta)
        else:
            terms = y * _robust_terms(1.0, eta) + (1 - y) * _robust_terms(-1.0, eta)
            terms[0] += outcome.entropy + special.entr(1 - y)
        pairs = (0, 0), (0, 1), (1, 1)
        return Derivatives(terms[0], list(terms[1:3]), dict(zip(pairs, terms[3:], strict=True)))

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        """The information is linear in the response, so its mean stands for both outcomes."""
        return self.information_over(outcome, eta, [(1.0, self.mean(eta))])

    @property
    def concave(self) -> bool:
        return False

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """Starts of increasing steepness, each with more rows attributed to guessing."""
        follows, _, constant = super().starts(outcome, average)
        level = np.ones_like(constant)
        guesses = (follows, -3), (4 * follows, -2), (12 * follows, -0.5), (constant, -2)
        return [np.vstack([mean, guess * level]) for mean, guess in guesses]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        return ()  # the prior keeps every estimate finite

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        if scale != "response":
            return super().readings(eta, scale)
        logit = _robust_terms(1.0, eta)[:3] - _robust_terms(-1.0, eta)[:3]
        return {scale: Reading(logit[0], logit[1:], Logit())}

    def variance_at(self, eta: Floats) -> Floats:
        return self.variance(self.mean(eta))


def _robust_terms(sign: Floats | float, eta: Floats) -> Floats:
    """The log-probability of a success (1) or failure (-1), 2 scores and 3 information terms."""
    margin, guess = sign * eta[0], special.expit(eta[1])
    guessed = special.log_expit(eta[1]) - np.log(2)
    modelled = special.log_expit(-eta[1]) + special.log_expit(margin)
    genuine, random = special.expit(modelled - guessed), special.expit(guessed - modelled)
    miss, variance = special.expit(-margin), genuine * random
    return np.array(
        [
            np.logaddexp(guessed, modelled),
            genuine * sign * miss,
            random - guess,
            genuine * miss * special.expit(margin) - variance * miss**2,
            variance * sign * miss,
            guess * (1 - guess) - variance,
        ]
    )
