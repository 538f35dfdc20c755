"""The exact likelihood of which rows of a matched set are its cases, given how many are.

It is the probability of the outcomes over that of their total, under a logistic model with any
intercept. With one case, that is a softmax. Otherwise the total's probability is a finite Fourier
sum of its characteristic function. The intercept is chosen to make the observed total the expected
one, so the sum does not cancel, and a few dozen terms give it exactly in a set of any size.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.engine.objective import Evaluation, ProblemScale, RowBatch, RowLikelihood

MOST_TERMS = 33
"""The most terms of a Fourier sum. Those that follow are below 1e-14 of the first."""


@dataclass(frozen=True)
class MatchedSets(RowBatch):
    """Some sets that have the same number of rows, one after another.

    Arrays have a row for each set. A row of the data may count several cases and controls.
    """

    length: int

    @cached_attribute
    def columns(self) -> Floats:
        """The working columns, on the last axis."""
        return self.matrices[0].dense().reshape(len(self) // self.length, self.length, -1)

    @cached_attribute
    def counts(self) -> Floats:
        """The cases, and then the controls."""
        shares = self.outcome.y, 1 - self.outcome.y
        return np.rint(list(map(self.outcome.weigh, shares))).reshape(2, -1, self.length)

    def undecided(self, direction: Floats, scale: ProblemScale) -> Booleans:
        """The rows that a separating direction leaves level with a case and a control."""
        slopes, (cases, controls) = self.columns @ direction, self.counts
        lowest = slopes.min(axis=1, where=cases > 0, initial=np.inf, keepdims=True)
        highest = slopes.max(axis=1, where=controls > 0, initial=-np.inf, keepdims=True)
        return (scale.sign_of(slopes - lowest) >= 0) & (scale.sign_of(slopes - highest) <= 0)


class _SetMoments(NamedTuple):
    """The conditional distribution of some sets' outcomes."""

    loglik: float

    probabilities: Floats
    """That one observation of each row is a case."""

    score: Floats
    information: Floats


@dataclass(frozen=True)
class ConditionalLikelihood(RowLikelihood):
    """The conditional log-likelihood, less any binomial coefficients, over `MatchedSets`."""

    def probabilities(self, parameters: Floats, sets: RowBatch) -> Floats:
        """The probability that each row is a case, given the number of cases in its set."""
        assert isinstance(sets, MatchedSets)
        moments, undecided = self._moments(parameters, sets, 1)
        found = sets.outcome.y.reshape(undecided.shape).copy()
        found[undecided] = moments.probabilities[undecided[undecided.any(axis=1)]]
        return found.ravel()

    def _share(self, parameters: Floats, order: int, fisher: bool, batch: RowBatch) -> Evaluation:
        assert isinstance(batch, MatchedSets)
        (loglik, _, score, information), _ = self._moments(parameters, batch, order)
        return Evaluation(loglik, score, information)

    def _moments(
        self, parameters: Floats, sets: MatchedSets, order: int
    ) -> tuple[_SetMoments, Booleans]:
        """The moments of the sets that a limit does not decide, and which rows it does not."""
        counts, columns = sets.counts, sets.columns
        eta = sets.eta(parameters).reshape(-1, sets.length)
        undecided = np.ones(eta.shape, dtype=bool)
        if self.direction is not None:
            undecided = sets.undecided(self.direction, self.scale)
            kept = undecided.any(axis=1)
            counts, columns, eta = (counts * undecided)[:, kept], columns[kept], eta[kept]
        moments = _one_case if (counts[0].sum(axis=1) == 1).all() else _many_cases
        return moments(eta, columns, counts[0], counts[1], order), undecided


def _one_case(
    eta: Floats, columns: Floats, cases: Floats, controls: Floats, order: int
) -> _SetMoments:
    counts = cases + controls
    eta = np.where(counts > 0, eta, -np.inf)
    eta -= eta.max(axis=1, keepdims=True)
    odds = np.exp(eta)
    totals = (counts * odds).sum(axis=1, keepdims=True)
    loglik, probabilities = eta[cases > 0].sum() - np.log(totals).sum(), odds / totals
    expected, information = counts * probabilities, np.zeros(())
    if order == 2:
        information = _gram(columns - expected[:, None] @ columns, expected)
    return _SetMoments(loglik, probabilities, np.tensordot(cases - expected, columns), information)


def _many_cases(
    eta: Floats, columns: Floats, cases: Floats, controls: Floats, order: int
) -> _SetMoments:
    """Arrays have the axes (set, term of the Fourier sum, row)."""
    eta = eta + _balancing_intercepts(eta, cases, controls)
    p, q, counts = special.expit(eta), special.expit(-eta), cases + controls
    # A sum with this period confuses the total only with totals that are too far off to occur.
    reach = np.minimum(counts.sum(axis=1), 10 * np.sqrt((counts * p * q).sum(axis=1)) + 30)
    half = np.nan_to_num(reach[:, None] // 2)
    terms, period = np.arange(min(half.max() + 1, MOST_TERMS)), 2 * half + 1
    angles = 2 * np.pi * terms / period
    turned = p[:, None] * np.exp(1j * angles)[..., None]
    factors = q[:, None] + turned
    logs = (np.log(factors) @ counts[..., None])[..., 0] - 1j * angles * cases.sum(axis=1)[:, None]
    weights = np.exp(logs) * (terms <= half) * (1 + (terms > 0)) / period  # with their conjugates
    totals = weights.real.sum(axis=1, keepdims=True)
    joint = cases * special.log_expit(eta) + controls * special.log_expit(-eta)
    loglik, nothing = joint.sum() - np.log(totals).sum(), np.zeros(())
    if order == 0:
        return _SetMoments(loglik, nothing, nothing, nothing)

    def mean(values: Floats) -> Floats:
        return ((weights / totals)[:, None] @ values).real

    up, down = turned / factors, q[:, None] / factors
    scores = (cases[:, None] * down - controls[:, None] * up) @ columns
    score, information = mean(scores), nothing
    if order == 2:
        between = _gram(scores - score, weights / totals).real
        information = between + _gram(columns, counts * mean(up * down)[:, 0])
    return _SetMoments(loglik, mean(up)[:, 0], score.sum(axis=(0, 1)), information)


def _balancing_intercepts(eta: Floats, cases: Floats, controls: Floats) -> Floats:
    """For each set, roughly the intercept at which it expects as many cases as it has."""

    def total(values: Floats) -> Floats:
        return values.sum(axis=1, keepdims=True)

    counts, log_odds = cases + controls, np.log(total(cases) / total(controls))
    low, high = (log_odds - end(eta, axis=1, keepdims=True) for end in (np.max, np.min))
    intercepts = log_odds - total(counts * eta) / total(counts)
    for _ in range(100):  # Newton's method, or bisection where that would leave the bracket
        p, q = special.expit(eta + intercepts), special.expit(-eta - intercepts)
        excess, variance = total(controls * p - cases * q), total(counts * p * q)
        if not (pending := np.abs(excess) > 0.1 * np.minimum(variance, 1) + 1e-9).any():
            break
        low, high = np.where(excess < 0, intercepts, low), np.where(excess > 0, intercepts, high)
        step = intercepts - excess / variance
        step = np.where((low < step) & (step < high), step, (low + high) / 2)
        intercepts = np.where(pending, step, intercepts)
    return intercepts


def _gram(values: Floats, weights: Floats) -> Floats:
    """The weighted sum, over the first two axes, of the outer products along the last."""
    flat = values.reshape(weights.size, values.shape[-1])
    return flat.T * weights.ravel() @ flat
