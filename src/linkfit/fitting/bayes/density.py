"""The log-posterior and its gradient, with as little overhead as a sampler can be given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import exp, floor, inf

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from linkfit.arrays import Floats
from linkfit.engine.batch import Batch
from linkfit.engine.objective import Objective
from linkfit.families import Family
from linkfit.families.outcome import Outcome
from linkfit.fitting.bayes.prior import JointPrior

LogDensity = Callable[[Floats], tuple[float, Floats]]

_DEGREE = 12
_FURTHEST = 600  # a log-dispersion past which its exponential is about to overflow


def log_likelihood(
    family: Family, outcome: Outcome, eta: Floats, dispersion: Floats | float
) -> Floats:
    """That of one copy of each row. A prior weight divides the dispersion, as in `Family.law`.

    R's gamma likelihood takes a weight as so many copies, which would make the posterior's width
    depend on the unit of the weights.
    """
    if not family.estimates_dispersion:
        return family.log_likelihood(outcome, eta, 1.0)
    own = dispersion / np.where(outcome.precision == 0, 1.0, outcome.precision)
    return family.log_likelihood(replace(outcome, prior=None), eta, own)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Normaliser:
    """The part of the log-likelihood that depends on the dispersion alone.

    It may be an infinite series, and no family gives its derivative. But it is a smooth function
    of one number, so it is interpolated, on each unit interval that the log-dispersion visits.
    """

    objective: Objective

    parameters: Floats
    """Any that fit the data well: what they add is taken off again."""

    _pieces: dict[int, list[float]] = field(default_factory=dict)

    def __call__(self, log_dispersion: float) -> tuple[float, float]:
        """The value and its derivative."""
        start = floor(log_dispersion)
        if start not in self._pieces:
            piece = Chebyshev.interpolate(lambda x: self._exact(start + (x + 1) / 2), _DEGREE)
            self._pieces[start] = piece.convert(kind=Polynomial).coef[::-1].tolist()
        x, value, slope = 2 * (log_dispersion - start) - 1, 0.0, 0.0
        for coefficient in self._pieces[start]:
            value, slope = value * x + coefficient, slope * x + value
        return value, 2 * slope

    def _exact(self, log_dispersions: Floats) -> Floats:
        family, dispersions = self.objective.family, np.exp(log_dispersions)

        def totals(batch: Batch) -> Floats:
            outcome, eta = batch.outcome, batch.eta(self.parameters)
            copies, shortfall = outcome.copies, family.derivatives(outcome, eta, 0).value
            rows = (log_likelihood(family, outcome, eta, each) for each in dispersions)
            whole = [np.sum(copies * each, where=copies > 0) for each in rows]
            return whole - outcome.weigh(shortfall).sum() / dispersions

        return self.objective.batches.sum(totals)


def log_posterior(
    objective: Objective, prior: JointPrior, normaliser: Normaliser | None
) -> LogDensity:
    """The function of a point within the prior's limits. Elsewhere its value is not finite."""
    likelihood, log_prior = _likelihood(objective), prior.value_and_gradient

    def plain(point: Floats) -> tuple[float, Floats]:
        (value, gradient), (belief, pull) = likelihood(point), log_prior(point)
        return value + belief, gradient + pull

    def dispersed(point: Floats) -> tuple[float, Floats]:
        assert normaliser
        log_dispersion = float(point[-1])
        if not abs(log_dispersion) < _FURTHEST:
            return -inf, point
        (value, gradient), (belief, pull) = likelihood(point[:-1]), log_prior(point)
        precision, (level, slope) = exp(-log_dispersion), normaliser(log_dispersion)
        pull[:-1] += precision * gradient
        pull[-1] += slope - precision * value
        return precision * value + level + belief, pull

    return dispersed if normaliser else plain


def _likelihood(objective: Objective) -> LogDensity:
    """`Objective.evaluate` to first order. In memory it takes one thread, as chains have all."""
    derivatives, bounded = objective.family.derivatives, objective.bounded

    def of_batch(batch: Batch, parameters: Floats) -> tuple[float, Floats]:
        outcome, matrices = batch.outcome, batch.matrices
        single = len(matrices) == 1 and matrices[0].blocks.offset is None
        eta = matrices[0].times(parameters)[None] if single else batch.eta(parameters)
        if bounded and objective.slack(batch, eta).min(initial=inf) <= 0:
            return -inf, parameters
        value, scores, _ = derivatives(outcome, eta, 1)
        if outcome.weight is not None:
            value, scores = outcome.weigh(value), [outcome.weigh(score) for score in scores]
        gradient = (
            matrices[0].transpose_times(scores[0]) if single else batch.transpose_times(scores)
        )
        return np.add.reduce(value), gradient

    def of_all(parameters: Floats) -> tuple[float, Floats]:
        first, *rest = objective.batches.makers
        value, gradient = of_batch(first(), parameters)
        for make in rest:
            more, pull = of_batch(make(), parameters)
            value, gradient = value + more, gradient + pull
        return value, gradient

    def in_a_pass(parameters: Floats) -> tuple[float, Floats]:
        sums = objective.batches.sum(lambda batch: np.append(*of_batch(batch, parameters)))
        return sums[0], sums[1:]

    return of_all if objective.batches.in_memory else in_a_pass
