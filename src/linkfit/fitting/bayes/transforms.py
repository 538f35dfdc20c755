"""The posterior density, in unconstrained coordinates for the sampler.

Smooth maps from all of space on to the points that are allowed.

A sampler that meets a wall diverges. So a free point is pushed back inside, along a fixed
direction, by a softplus of how far it has come towards the wall. Unlike a logarithm, this leaves
alone a posterior that is well inside, and so keeps it nearly normal.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import exp, floor, inf

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from linkfit.arrays import Floats
from linkfit.engine.objective import INFEASIBLE, Batch, Evaluation, RowLikelihood
from linkfit.families import Family
from linkfit.families.base import Outcome
from linkfit.families.links import log_one_minus_exp
from linkfit.fitting.bayes.priors import JointPrior, Limits

PullBack = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Fence(ABC):
    """Ranges for some quantities, each of which one direction raises at a rate of 1."""

    directions: Floats
    """One column for each quantity."""

    softness: Floats
    """How far from its ends each quantity starts to be pushed: about one standard deviation."""

    @abstractmethod
    def room(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The distances to the low and the high ends, and the rows that measure each."""

    def __call__(self, free: Floats) -> tuple[Floats, float, PullBack]:
        """The point inside, the log-Jacobian, and the map of a gradient there back to here."""
        below, above, low_rows, high_rows = self.room(free)
        below, above = below / self.softness, above / self.softness
        rise, fall = -special.log_expit(below), -special.log_expit(above)
        log_jacobian = (np.log(-np.expm1(-below - above)) - rise - fall).sum()

        def pull_back(gradient: Floats) -> Floats:
            along, narrow = gradient.dot(self.directions), 1 / np.expm1(below + above)
            near_low, near_high = special.expit(-below), special.expit(-above)
            low = (near_low + narrow) / self.softness - along * near_low
            high = (near_high + narrow) / self.softness + along * near_high
            return gradient + low.dot(low_rows) - high.dot(high_rows)

        return free + self.directions.dot(self.softness * (rise - fall)), log_jacobian, pull_back


@dataclass(frozen=True)
class Box(Fence):
    """The limits of a prior: its supports, and the order of thresholds."""

    limits: Limits

    @staticmethod
    def of(limits: Limits, covariance: Floats) -> "Box":
        """Each direction moves one quantity alone, and the rest of the point as its regression."""
        towards = covariance @ limits.rows.T
        sds = np.sqrt(np.einsum("ij,ji->i", limits.rows, towards))
        inverse = np.linalg.inv(limits.rows @ towards / np.outer(sds, sds))
        directions = towards / sds @ inverse / sds
        return Box(directions, sds / np.sqrt(inverse.diagonal()), limits)

    def room(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        rows, low, high = self.limits
        values = rows.dot(point)
        return values - low, high - values, rows, rows

    def barrier(self, point: Floats) -> Evaluation:
        """The log-Jacobian, up to a constant, as a function of the point inside."""
        if not self.limits.allow(point):
            return INFEASIBLE
        rooms, rows = self._rooms(point), self.limits.rows / self.softness[:, None]
        slopes = 1 / np.expm1(rooms)
        information = rows.T * (slopes * (1 + slopes)).sum(axis=0) @ rows
        return Evaluation(
            log_one_minus_exp(-rooms).sum(), (slopes[0] - slopes[1]) @ rows, information
        )

    def freed(self, point: Floats, root: Floats) -> tuple[Floats, Floats]:
        """The free point behind one that is inside, and a covariance root taken back with it."""
        rooms = self._rooms(point)
        low, high = log_one_minus_exp(-rooms)
        stretch = (1 / np.expm1(rooms)).sum(axis=0)
        free = point + self.directions @ (self.softness * (low - high))
        return free, root + self.directions * stretch @ self.limits.rows @ root

    def nudged(self, point: Floats, share: float) -> Floats:
        """The nearest point that is at least this share of the softness inside."""
        rows, low, high = self.limits
        margin, values = share * np.minimum(self.softness, (high - low) / 4), rows @ point
        return point + self.directions @ (np.clip(values, low + margin, high - margin) - values)

    def _rooms(self, point: Floats) -> Floats:
        return np.array(self.room(point)[:2]) / self.softness


@dataclass(frozen=True)
class Walls(Fence):
    """A link's bounds, which the intercept keeps the most extreme rows within."""

    objective: RowLikelihood
    _rows: dict[tuple[int, int], Floats] = field(default_factory=dict)

    def room(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        (low, high), least, most = self.objective.family.bounds, (inf, 0, 0), (inf, 0, 0)
        for chunk, make in enumerate(self.objective.batches.makers):
            batch = make()
            eta, ignored = batch.eta(point[: batch.layout.size])[0], batch.outcome.ignored
            counted = np.arange(len(eta)) if ignored is None else np.flatnonzero(~ignored)
            if len(counted):
                first, last = counted[eta[counted].argmin()], counted[eta[counted].argmax()]
                least = min(least, (eta[first], chunk, first))
                most = min(most, (-eta[last], chunk, last))
        rooms = np.array([[least[0] - low], [high + most[0]]])
        return rooms[0], rooms[1], self._row(*least[1:]), self._row(*most[1:])

    def _row(self, chunk: int, row: int) -> Floats:
        if (chunk, row) not in self._rows:
            batch = self.objective.batches.makers[chunk]()
            own = batch.matrices[0].dense(slice(row, row + 1))
            self._rows[chunk, row] = np.pad(own, ((0, 0), (0, len(self.directions) - own.size)))
        return self._rows[chunk, row]


@dataclass(frozen=True)
class Funnel:
    """Scales the coefficients' errors with sigma, which few rows leave too unsure to ignore."""

    centre: Floats

    power: float
    """Of the dispersion: a half if the data decide the coefficients, and 0 if the prior does."""

    def __call__(self, free: Floats) -> tuple[Floats, float, PullBack]:
        log_stretch = self.power * (free[-1] - self.centre[-1])
        stretch, size = np.exp(log_stretch), len(free) - 1
        errors = stretch * (free - self.centre)[:-1]

        def pull_back(gradient: Floats) -> Floats:
            last = gradient[-1] + self.power * (gradient[:-1].dot(errors) + size)
            return np.append(stretch * gradient[:-1], last)

        return np.append(self.centre[:-1] + errors, free[-1]), size * log_stretch, pull_back


@dataclass(frozen=True)
class Chart:
    """Coordinates in which the posterior is free of walls, and nearly a standard normal."""

    centre: Floats
    root: Floats
    fences: tuple[Fence | Funnel, ...] = ()
    """The maps that follow the linear one, in order."""

    def points(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """The point for each row of coordinates, and its log-Jacobian."""
        points, log_jacobians = self.centre + coordinates @ self.root.T, np.zeros(len(coordinates))
        for fence in self.fences:
            for place, point in enumerate(points):
                points[place], log_jacobian, _ = fence(point)
                log_jacobians[place] += log_jacobian
        return points, log_jacobians

    def pulled_back(
        self, density: Callable[[Floats], tuple[float, Floats]]
    ) -> Callable[[Floats], tuple[float, Floats]]:
        """A log-density of points, as one of coordinates."""
        centre, root, fences = self.centre, np.ascontiguousarray(self.root), self.fences

        @np.errstate(all="ignore")
        def of_coordinates(coordinates: Floats) -> tuple[float, Floats]:
            point, total, pull_backs = centre + root.dot(coordinates), 0.0, []
            for fence in fences:
                point, log_jacobian, pull_back = fence(point)
                total += log_jacobian
                pull_backs.append(pull_back)
            value, gradient = density(point)
            while pull_backs:
                gradient = pull_backs.pop()(gradient)
            return value + total, gradient.dot(root)

        return of_coordinates

    def refitted(self, coordinates: Floats) -> "Chart":
        """The chart in which these draws have a mean of 0 and nearly the identity as covariance."""
        count, size = coordinates.shape
        covariance = np.atleast_2d(np.cov(coordinates.T))
        doubt = 10 * size / (count + 10 * size)  # few draws say little of many correlations
        covariance = (1 - doubt) * covariance + doubt * np.diag(covariance.diagonal() + 1e-6)
        centre = self.centre + self.root @ coordinates.mean(axis=0)
        return Chart(centre, self.root @ np.linalg.cholesky(covariance), self.fences)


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

    objective: RowLikelihood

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
    objective: RowLikelihood, prior: JointPrior, normaliser: Normaliser | None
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


def _likelihood(objective: RowLikelihood) -> LogDensity:
    """The value and gradient. In memory this takes one thread, since the chains use them all."""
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
