"""The log-posterior, and its transformation to unconstrained coordinates for the sampler.

NUTS diverges when it meets a constraint. So an unconstrained point is moved inside the constraints,
along a fixed direction, by a softplus of its distance from each bound. Unlike a log transform, this
barely changes a posterior that is far from its bounds, and so keeps it nearly normal.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from math import exp, floor, inf

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from linkfit.arrays import Floats
from linkfit.engine.objective import INFEASIBLE, Evaluation, RowBatch, RowLikelihood
from linkfit.families.links import log_one_minus_exp
from linkfit.fitting.bayes.priors import JointPrior, LinearConstraints
from linkfit.fitting.dispersion import saturated_logliks

PullBack = Callable[[Floats], Floats]


LogDensity = Callable[[Floats], tuple[float, Floats]]

_CHEBYSHEV_DEGREE = 12
MOST_LOG_DISPERSION = 600  # a log-dispersion past which its exponential is about to overflow


@dataclass(frozen=True)
class Normaliser:
    """The part of the log-likelihood that depends on the dispersion alone.

    It may be an infinite series, and no family gives its derivative. But it is a smooth function
    of one number, so it is interpolated, on each unit interval that the log-dispersion visits.
    """

    objective: RowLikelihood

    parameters: Floats
    """Any parameters that fit the data well. Their contribution is subtracted again."""

    _pieces: dict[int, list[float]] = field(default_factory=dict)

    def __call__(self, log_dispersion: float) -> tuple[float, float]:
        """The value and its derivative."""
        start = floor(log_dispersion)
        if start not in self._pieces:
            piece = Chebyshev.interpolate(
                lambda x: self._exact(start + (x + 1) / 2), _CHEBYSHEV_DEGREE
            )
            self._pieces[start] = piece.convert(kind=Polynomial).coef[::-1].tolist()
        x, value, slope = 2 * (log_dispersion - start) - 1, 0.0, 0.0
        for coefficient in self._pieces[start]:
            value, slope = value * x + coefficient, slope * x + value
        return value, 2 * slope

    def _exact(self, log_dispersions: Floats) -> Floats:
        return saturated_logliks(self.objective, self.parameters, np.exp(log_dispersions))


def log_posterior(
    objective: RowLikelihood, prior: JointPrior, normaliser: Normaliser | None
) -> LogDensity:
    """Build the function that gives the log-posterior of a point, and its gradient.

    The point must satisfy the prior's constraints. Elsewhere the value is not finite.
    """
    likelihood, log_prior = _build_log_likelihood(objective), prior.value_and_gradient

    def without_dispersion(point: Floats) -> tuple[float, Floats]:
        (value, gradient), (prior_value, total_gradient) = likelihood(point), log_prior(point)
        return value + prior_value, gradient + total_gradient

    def with_dispersion(point: Floats) -> tuple[float, Floats]:
        assert normaliser
        log_dispersion = float(point[-1])
        if not abs(log_dispersion) < MOST_LOG_DISPERSION:
            return -inf, point
        (value, gradient), (prior_value, total_gradient) = likelihood(point[:-1]), log_prior(point)
        precision, (level, slope) = exp(-log_dispersion), normaliser(log_dispersion)
        total_gradient[:-1] += precision * gradient
        total_gradient[-1] += slope - precision * value
        return precision * value + level + prior_value, total_gradient

    return with_dispersion if normaliser else without_dispersion


def _build_log_likelihood(objective: RowLikelihood) -> LogDensity:
    """Build the function that gives the log-likelihood and its gradient.

    In memory it uses one thread, since the chains use them all.
    """
    derivatives, bounded = objective.family.derivatives, objective.bounded

    def of_batch(batch: RowBatch, parameters: Floats) -> tuple[float, Floats]:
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

    def of_memory(parameters: Floats) -> tuple[float, Floats]:
        first, *rest = objective.batches.makers
        value, gradient = of_batch(first(), parameters)
        for make in rest:
            more, more_gradient = of_batch(make(), parameters)
            value, gradient = value + more, gradient + more_gradient
        return value, gradient

    def of_stream(parameters: Floats) -> tuple[float, Floats]:
        sums = objective.batches.sum(lambda batch: np.append(*of_batch(batch, parameters)))
        return sums[0], sums[1:]

    return of_memory if objective.batches.in_memory else of_stream


@dataclass(frozen=True)
class _ConstraintTransform(ABC):
    """A softplus transform that keeps some functions of a point between their bounds."""

    directions: Floats
    """A column for each function: the direction that raises it at a rate of 1."""

    softness: Floats
    """The distance from a bound at which the transform takes effect: about one posterior SD."""

    @abstractmethod
    def distances(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The distances to the lower and upper bounds, and the rows that give each function."""

    def __call__(self, unconstrained: Floats) -> tuple[Floats, float, PullBack]:
        """Returns the constrained point, the log-Jacobian, and the chain rule for gradients."""
        below, above, low_rows, high_rows = self.distances(unconstrained)
        below, above = below / self.softness, above / self.softness
        rise, fall = -special.log_expit(below), -special.log_expit(above)
        log_jacobian = (np.log(-np.expm1(-below - above)) - rise - fall).sum()

        def pull_back(gradient: Floats) -> Floats:
            along, narrow = gradient.dot(self.directions), 1 / np.expm1(below + above)
            near_low, near_high = special.expit(-below), special.expit(-above)
            low = (near_low + narrow) / self.softness - along * near_low
            high = (near_high + narrow) / self.softness + along * near_high
            return gradient + low.dot(low_rows) - high.dot(high_rows)

        return (
            unconstrained + self.directions.dot(self.softness * (rise - fall)),
            log_jacobian,
            pull_back,
        )


@dataclass(frozen=True)
class PriorBoundsTransform(_ConstraintTransform):
    """The transform for a prior's constraints: its supports, and the order of thresholds."""

    limits: LinearConstraints

    @staticmethod
    def of(limits: LinearConstraints, covariance: Floats) -> "PriorBoundsTransform":
        """Build the transform from an approximate posterior covariance.

        Each direction changes one constrained function alone, and the rest of the point by its
        regression on that function.
        """
        towards = covariance @ limits.rows.T
        sds = np.sqrt(np.einsum("ij,ji->i", limits.rows, towards))
        inverse = np.linalg.inv(limits.rows @ towards / np.outer(sds, sds))
        directions = towards / sds @ inverse / sds
        return PriorBoundsTransform(directions, sds / np.sqrt(inverse.diagonal()), limits)

    def distances(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        rows, low, high = self.limits
        values = rows.dot(point)
        return values - low, high - values, rows, rows

    def barrier(self, point: Floats) -> Evaluation:
        """The log-Jacobian, up to a constant, as a function of the constrained point."""
        if not self.limits.contains(point):
            return INFEASIBLE
        distances, rows = self._scaled_distances(point), self.limits.rows / self.softness[:, None]
        slopes = 1 / np.expm1(distances)
        information = rows.T * (slopes * (1 + slopes)).sum(axis=0) @ rows
        return Evaluation(
            log_one_minus_exp(-distances).sum(), (slopes[0] - slopes[1]) @ rows, information
        )

    def unconstrain(self, point: Floats, root: Floats) -> tuple[Floats, Floats]:
        """Invert the transform, for a constrained point and a covariance factor at that point."""
        distances = self._scaled_distances(point)
        low, high = log_one_minus_exp(-distances)
        stretch = (1 / np.expm1(distances)).sum(axis=0)
        unconstrained = point + self.directions @ (self.softness * (low - high))
        return unconstrained, root + self.directions * stretch @ self.limits.rows @ root

    def move_inside(self, point: Floats, share: float) -> Floats:
        """Move a point just far enough to be this share of the `softness` inside every bound."""
        rows, low, high = self.limits
        margin, values = share * np.minimum(self.softness, (high - low) / 4), rows @ point
        return point + self.directions @ (np.clip(values, low + margin, high - margin) - values)

    def _scaled_distances(self, point: Floats) -> Floats:
        return np.array(self.distances(point)[:2]) / self.softness


@dataclass(frozen=True)
class LinkBoundsTransform(_ConstraintTransform):
    """The transform that shifts the intercept to keep every row within a link's bounds."""

    objective: RowLikelihood
    _rows: dict[tuple[int, int], Floats] = field(default_factory=dict)

    def distances(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        (low, high), least, most = self.objective.family.bounds, (inf, 0, 0), (inf, 0, 0)
        for chunk, make in enumerate(self.objective.batches.makers):
            batch = make()
            eta, ignored = batch.eta(point[: batch.layout.size])[0], batch.outcome.ignored
            counted = np.arange(len(eta)) if ignored is None else np.flatnonzero(~ignored)
            if len(counted):
                first, last = counted[eta[counted].argmin()], counted[eta[counted].argmax()]
                least = min(least, (eta[first], chunk, first))
                most = min(most, (-eta[last], chunk, last))
        distances = np.array([[least[0] - low], [high + most[0]]])
        return distances[0], distances[1], self._row(*least[1:]), self._row(*most[1:])

    def _row(self, chunk: int, row: int) -> Floats:
        if (chunk, row) not in self._rows:
            batch = self.objective.batches.makers[chunk]()
            own = batch.matrices[0].dense(slice(row, row + 1))
            self._rows[chunk, row] = np.pad(own, ((0, 0), (0, len(self.directions) - own.size)))
        return self._rows[chunk, row]


@dataclass(frozen=True)
class NonCentredTransform:
    """A non-centred parameterisation: coefficients' deviations from the mode scale with sigma.

    It removes the funnel that arises when few residual degrees of freedom leave sigma uncertain.
    """

    centre: Floats

    power: float
    """The power of the dispersion: 1/2 if the data determine the coefficients, 0 if priors do."""

    def __call__(self, unconstrained: Floats) -> tuple[Floats, float, PullBack]:
        log_stretch = self.power * (unconstrained[-1] - self.centre[-1])
        stretch, size = np.exp(log_stretch), len(unconstrained) - 1
        deviations = stretch * (unconstrained - self.centre)[:-1]

        def pull_back(gradient: Floats) -> Floats:
            last = gradient[-1] + self.power * (gradient[:-1].dot(deviations) + size)
            return np.append(stretch * gradient[:-1], last)

        return (
            np.append(self.centre[:-1] + deviations, unconstrained[-1]),
            size * log_stretch,
            pull_back,
        )


@dataclass(frozen=True)
class Reparameterisation:
    """A map from unconstrained coordinates, nearly standard normal in the posterior, to points."""

    centre: Floats
    root: Floats
    transforms: tuple[_ConstraintTransform | NonCentredTransform, ...] = ()
    """The transforms that follow ``centre + root @ coordinates``, in order."""

    def points(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """The point for each row of coordinates, and its log-Jacobian."""
        points, log_jacobians = self.centre + coordinates @ self.root.T, np.zeros(len(coordinates))
        for transform in self.transforms:
            for place, point in enumerate(points):
                points[place], log_jacobian, _ = transform(point)
                log_jacobians[place] += log_jacobian
        return points, log_jacobians

    def transform_density(
        self, density: Callable[[Floats], tuple[float, Floats]]
    ) -> Callable[[Floats], tuple[float, Floats]]:
        """Express a log-density of points in the coordinates, with its Jacobian."""
        centre, root, transforms = self.centre, np.ascontiguousarray(self.root), self.transforms

        @np.errstate(all="ignore")
        def of_coordinates(coordinates: Floats) -> tuple[float, Floats]:
            point, total, pull_backs = centre + root.dot(coordinates), 0.0, []
            for transform in transforms:
                point, log_jacobian, pull_back = transform(point)
                total += log_jacobian
                pull_backs.append(pull_back)
            value, gradient = density(point)
            while pull_backs:
                gradient = pull_backs.pop()(gradient)
            return value + total, gradient.dot(root)

        return of_coordinates

    def restandardise(self, coordinates: Floats) -> "Reparameterisation":
        """Restandardise, so that these draws have mean 0 and nearly the identity as covariance."""
        count, size = coordinates.shape
        covariance = np.atleast_2d(np.cov(coordinates.T))
        shrinkage = 10 * size / (count + 10 * size)  # correlations are noisy with few draws
        covariance = (1 - shrinkage) * covariance + shrinkage * np.diag(
            covariance.diagonal() + 1e-6
        )
        centre = self.centre + self.root @ coordinates.mean(axis=0)
        return Reparameterisation(
            centre, self.root @ np.linalg.cholesky(covariance), self.transforms
        )
