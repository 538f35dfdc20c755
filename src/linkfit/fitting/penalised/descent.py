"""Proximal Newton's method, carried from one strength of the penalty to the next.

A gradient costs far less than an information matrix. So the matrix covers only a working set of
columns, and is kept for as long as it makes quick progress. The gradient is always exact and
covers every column, so neither saving can change where the search ends.
"""

from dataclasses import replace
from math import inf, log

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.errors import ConvergenceError
from linkfit.fitting.penalised.curvature import Curvature
from linkfit.fitting.penalised.quadratic import MARGIN, Quadratic
from linkfit.fitting.penalised.standard import Standard

_MOST_ITERATIONS = 300
_FEWEST_COLUMNS = 64  # in a working set
_DAMPING = 1e-11  # of a step, so that duplicate columns share it and leave no system singular
_BARRIERS = 1e-2, 1e-4, 1e-6, 1e-8


class Descent:
    """A search that starts at the origin, and then from wherever it last ended."""

    def __init__(self, standard: Standard, l1_ratio: float) -> None:
        self.standard, self.l1_ratio, self.iterations = standard, l1_ratio, 0
        self._usable = standard.usable
        self._restart(standard, standard.start)
        self._first = self._here
        self._lasso = self._ridge = np.zeros(len(self._point))

    @property
    def strongest_pull(self) -> float:
        """The least weight of a lasso penalty that holds every slope at 0."""
        slopes = self.standard.strength > 0
        pulls = np.abs(self._first.gradient[slopes]) / self.standard.strength[slopes]
        return float(pulls.max(initial=0))

    def minimise(self, alpha: float, tolerance: float) -> tuple[Floats, float]:
        """The point at the minimum, and its deviance.

        The last step, which is still taken, promises to gain less than ``tolerance`` of the
        objective.
        """
        standard = self.standard
        self._lasso = alpha * self.l1_ratio * standard.strength
        self._ridge = alpha * (1 - self.l1_ratio) * standard.strength**2
        point = None if self._current.objective.barrier else self._descend(tolerance)
        if point is None and standard.objective.bounded:
            point = self._follow_barrier(tolerance)
        if point is None:
            family = standard.model.family
            raise ConvergenceError(
                f"The penalised {family.name} fit with the {family.link.name} link found no "
                f"minimum at alpha = {alpha:.4g}. Try a larger alpha, or another link."
            )
        here = standard.evaluate(self._point) if self._current.objective.barrier else self._here
        gain = here.value - self._first.value + float(here.gradient @ (point - self._point))
        return point, max(standard.origin.deviance - 2 * standard.model.totals.weight * gain, 0.0)

    def _restart(self, standard: Standard, point: Floats) -> None:
        self._current, self._point, self._here = standard, point, standard.evaluate(point)
        self._curvature: Curvature | None = None

    def _follow_barrier(self, tolerance: float) -> Floats | None:
        """Minimise behind ever weaker barriers, where the means press on the family's bounds."""
        standard, objective = self.standard, self.standard.objective
        point: Floats | None = 0.9 * self._point + 0.1 * standard.start
        for weight in _BARRIERS:
            if point is not None:
                behind = replace(objective, barrier=weight * (objective.scale.gain or 1.0))
                self._restart(replace(standard, objective=behind), point)
                point = self._descend(max(tolerance, 1e-14))
        return point

    def _descend(self, tolerance: float) -> Floats | None:
        objective, previous, slow, obstacles = self._current.objective, inf, False, 0
        for iteration in range(_MOST_ITERATIONS):
            self.iterations += 1
            curvature, complete = self._working_curvature(renew=slow or objective.barrier > 0)
            fresh, self._curvature = curvature is not self._curvature, curvature
            # A long search may be in columns that are nearly, but not quite, duplicates.
            damping = _DAMPING * max(10.0 ** -(iteration // 15), 1e-4)
            target, gain, solved = self._proposal(curvature, damping)
            size = abs(self._here.value) + self._penalty(self._point)
            reach = np.abs(target - self._point).sum() / (np.abs(self._point).sum() or 1.0)
            stuck = reach <= 1e-15 or (fresh and previous <= gain <= 1e-10 * size)
            if complete and solved and (gain <= tolerance * size or stuck):
                unit = self._current.unit
                outside = objective.bounded and objective.least_slack(target / unit) <= 0
                return self._point if outside else target
            share, obstructed = self._move(target, gain, size, trusted=reach <= 1e-9)
            obstacles += obstructed and objective.bounded and not objective.barrier
            if (share == 0 and fresh) or obstacles > 6:
                return None
            # New information pays if more steps remain, at the rate just seen, than it costs.
            rate, goal = gain / previous, tolerance * size
            remaining = log(goal / gain) / log(rate) if 0 < rate < 1 and gain > goal > 0 else 0
            slow = share < 1 or rate > 0.5 or (not fresh and remaining > self._price(curvature) + 2)
            previous = gain if gain > 0 else inf
        return None

    def _proposal(self, curvature: Curvature, damping: float) -> tuple[Floats, float, bool]:
        """The minimum of the quadratic model, the step's decrement, and whether it is exact."""
        own, diagonal = curvature.columns, curvature.diagonal
        origin, ridge = self._point[own], self._ridge[own]
        damped = np.maximum(ridge, damping * np.where(diagonal > 0, diagonal, 1.0))
        pull = self._here.gradient[own] - ridge * origin
        found, solved = Quadratic(curvature, damped, self._lasso[own], origin, pull).minimum()
        target, step = np.zeros(len(self._point)), found - origin
        target[own] = found
        return target, float(step @ (curvature.times(step) + damped * step)), solved

    def _move(
        self, target: Floats, gain: float, size: float, *, trusted: bool
    ) -> tuple[float, bool]:
        """Go some share of the way, which is returned with whether a bound was in the way."""
        assert self._curvature
        origin, here, own = self._point, self._here, self._curvature.columns
        share, obstructed = 1.0, False
        while share > 1e-18:
            point = target if share == 1 else origin + share * (target - origin)
            there = self._current.evaluate(point)
            obstructed |= not there.feasible
            rise = there.value - here.value - self._penalty(point) + self._penalty(origin)
            if rise >= 1e-4 * share * gain - 1e-12 * size or (trusted and there.feasible):
                if not trusted:
                    fall = here.gradient - there.gradient
                    self._curvature.learn((point - origin)[own], fall[own])
                self._point, self._here = point, there
                return share, obstructed
            share /= 2
        return 0.0, obstructed

    def _working_curvature(self, *, renew: bool) -> tuple[Curvature, bool]:
        """The information to step by, and whether it has every column that is due to move."""
        due = self._usable & (np.abs(self._here.gradient) >= MARGIN * self._lasso)

        def covers(curvature: Curvature) -> bool:
            return np.count_nonzero(due[curvature.columns]) == np.count_nonzero(due)

        if self._curvature and not renew and covers(self._curvature):
            return self._curvature, True
        curvature = Curvature.at(self._current, self._point, self._working_set())
        return curvature, covers(curvature)

    def _working_set(self) -> Integers:
        """The columns in use, and as many again of those that are nearest to entering."""
        usable = np.flatnonzero(self._usable)
        used = ((self._point != 0) | (self._lasso == 0))[usable]
        size = max(2 * int(used.sum()), _FEWEST_COLUMNS)
        if 1.5 * size >= len(usable) or not self.standard.model.rows.in_memory:
            return usable
        nearness = np.where(used, inf, np.abs(self._here.gradient[usable]) / self._lasso[usable])
        return np.sort(usable[np.argsort(-nearness, kind="stable")[:size]])

    def _price(self, curvature: Curvature) -> float:
        """Roughly how many gradients cost as much as new information."""
        if not self.standard.model.rows.in_memory:
            return 1.0  # the reading of the rows outweighs the arithmetic
        return 1.5 + len(curvature.columns) ** 2 / len(self._point) / 60

    def _penalty(self, point: Floats) -> float:
        return float(self._lasso @ np.abs(point) + self._ridge @ point**2 / 2)
