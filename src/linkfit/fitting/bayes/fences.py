"""Smooth maps from all of space on to the points that are allowed.

A sampler that meets a wall diverges. So a free point is pushed back inside, along a fixed
direction, by a softplus of how far it has come towards the wall. Unlike a logarithm, this leaves
alone a posterior that is well inside, and so keeps it nearly normal.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.engine.objective import INFEASIBLE, Evaluation, Objective
from linkfit.families.links import log_one_minus_exp
from linkfit.fitting.bayes.prior import Limits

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

    objective: Objective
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
