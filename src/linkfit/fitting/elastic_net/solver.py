"""Proximal Newton's method for the elastic net.

Proximal Newton's method, carried from one strength of the penalty to the next.

A gradient costs far less than an information matrix. So the matrix covers only a working set of
columns, and is kept for as long as it makes quick progress. The gradient is always exact and
covers every column, so neither saving can change where the search ends.

Minimise a quadratic plus a lasso penalty, exactly, by an active-set method.

On each *face*, where the signs are fixed, the minimum solves a linear system. That takes a few
calls of LAPACK where coordinate descent would take a compiled loop, and it is not slowed by
correlated columns. It is feature-sign search (Lee, Battle, Raina and Ng, 2007), except that many
columns may enter or leave at once.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import inf, log

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.engine.linalg import Cholesky, factorised
from linkfit.engine.objective import Batch
from linkfit.errors import ConvergenceError
from linkfit.fitting.elastic_net.penalty import Standard


class Curvature(ABC):
    """A positive semi-definite matrix ``H``. Vectors have an entry for each of its `columns`."""

    columns: Integers
    diagonal: Floats

    @staticmethod
    def at(standard: Standard, point: Floats, columns: Integers) -> "Curvature":
        """The information at a point, in one pass over the rows or two."""
        model, objective = standard.model, standard.objective
        wide = len(columns) > model.design.rows_used and len(model.family.predictors) == 1
        if wide and model.rows.in_memory and not objective.barrier:
            return ByRows(standard, point, columns)
        matrix = standard.information(point, columns, fisher=False)
        if not (model.family.concave or Cholesky.of(matrix + 1e-10 * np.diag(matrix.diagonal()))):
            matrix = standard.information(point, columns, fisher=True)
        return ByColumns(columns, matrix)

    @abstractmethod
    def times(self, vector: Floats) -> Floats:
        """``H @ vector``."""

    @abstractmethod
    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        """Solve ``(H + diag(ridge)) @ x = vector`` in some of the columns. The rest are 0."""

    @abstractmethod
    def freedom(self, ridge: Floats) -> float:
        """The trace of ``inverse(H + diag(ridge)) @ H``: the effective degrees of freedom."""

    @abstractmethod
    def learn(self, step: Floats, fall: Floats) -> None:
        """Take in how far the gradient fell over a step."""


class ByColumns(Curvature):
    """The matrix itself, which BFGS updates keep useful over many steps."""

    def __init__(self, columns: Integers, matrix: Floats) -> None:
        self.columns, self.diagonal, self._matrix = columns, matrix.diagonal().copy(), matrix

    def times(self, vector: Floats) -> Floats:
        return self._matrix @ vector

    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        solution = np.zeros(len(vector))
        solution[among] = _factor(self._matrix[among][:, among], ridge[among]).solve(vector[among])
        return solution

    def freedom(self, ridge: Floats) -> float:
        root = _factor(self._matrix.copy(), ridge).inverse_root()
        return len(ridge) - float(ridge @ np.einsum("ij,ij->i", root, root))

    def learn(self, step: Floats, fall: Floats) -> None:
        image = self._matrix @ step
        expected, seen = step @ image, step @ fall
        if 0 < 0.2 * expected < seen < 5 * expected:
            pair = np.array([fall, image])
            self._matrix += pair.T * [1 / seen, -1 / expected] @ pair


class ByRows(Curvature):
    """``H`` as ``Z.T @ Z``, where ``Z`` has fewer rows than columns.

    Systems are solved in the rows, by Woodbury's identity. That needs a ridge on every column, so
    the one that has none is first eliminated from the others.
    """

    def __init__(self, standard: Standard, point: Floats, columns: Integers) -> None:
        objective, unit = standard.objective, standard.unit

        def weighted(batch: Batch) -> Floats:
            rows = objective.family.derivatives(batch.outcome, batch.eta(point / unit), 2)
            weights = batch.outcome.weigh(np.maximum(rows.information[0, 0], 0))
            return batch.matrices[0].dense().T[columns] * np.sqrt(weights)

        root = np.hstack(list(objective.batches.each(weighted)))
        root /= unit[columns, None] * standard.model.totals.weight**0.5
        self.columns, self.diagonal = columns, np.einsum("ij,ij->i", root, root)
        self._free = columns == standard.free
        self._pivot = float(self.diagonal @ self._free) or 1.0
        self._lean = root @ (self._free @ root) / self._pivot
        root -= np.outer(self._lean, self._free @ root)
        self._root = root
        self._kept: tuple[Floats, Floats] | None = None

    def times(self, vector: Floats) -> Floats:
        return self._root @ (vector @ self._root) + self._lean * self._pivot * (self._lean @ vector)

    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        slopes, pull = among & ~self._free, vector @ self._free
        rest, solution = (vector - self._lean * pull) * slopes, np.zeros(len(vector))
        if np.count_nonzero(slopes) <= self._root.shape[1]:
            root = self._root[slopes]
            solution[slopes] = _factor(root @ root.T, ridge[slopes]).solve(rest[slopes])
        else:
            inverse = np.where(slopes, 1 / ridge, 0.0)
            factor = _factor(self._kernel(inverse), 1.0)
            solution = inverse * (rest - self._root @ factor.solve(inverse * rest @ self._root))
        solution[self._free] = pull / self._pivot - self._lean @ solution
        return solution

    def freedom(self, ridge: Floats) -> float:
        values = np.linalg.eigvalsh(self._kernel(np.where(self._free, 0.0, 1 / ridge)))
        return float(self._free.sum() + np.sum(values / (1 + values)))

    def learn(self, step: Floats, fall: Floats) -> None:
        """Nothing: a correction would not keep this form."""

    def _kernel(self, inverse: Floats) -> Floats:
        """``Z @ diag(inverse) @ Z.T``. Along a ridge path, only its size changes."""
        size = inverse.max()
        if self._kept is None or not np.allclose(self._kept[0], inverse / size, 1e-12, 0):
            root = self._root[inverse > 0] * np.sqrt(inverse[inverse > 0, None] / size)
            self._kept = inverse / size, root.T @ root
        return size * self._kept[1]


def _factor(matrix: Floats, ridge: Floats | float) -> Cholesky:
    """The factor of a matrix once a ridge has been added to it, in place."""
    matrix.flat[:: len(matrix) + 1] += ridge
    return factorised(matrix)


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


MARGIN = 1 + 1e-10
"""A column enters when its gradient passes its penalty by this factor, which rounding cannot."""


@dataclass(frozen=True)
class Quadratic:
    """``step @ (H + diag(ridge)) @ step / 2 - pull @ step + lasso @ abs(origin + step)``."""

    curvature: Curvature
    ridge: Floats
    lasso: Floats
    origin: Floats
    pull: Floats

    def minimum(self) -> tuple[Floats, bool]:
        """The point ``origin + step`` at the minimum, and whether it was reached.

        Every move goes downhill, so a search that is cut short still gives a useful step.
        """
        point, pull, smooth = self.origin, self.pull, self.lasso == 0
        settled = False  # whether the point is the minimum of its face
        for move in range(100 + 2 * len(point)):
            held = (point == 0) & ~smooth
            entering = held & (np.abs(pull) > MARGIN * self.lasso) & (settled or move == 0)
            if settled and not entering.any():
                return point, True
            signs = np.sign(np.where(entering, pull, point))
            step, entered = self._newton(~held, entering, signs, pull - self.lasso * signs)
            if settled and not entered:
                return point, True
            crossing = (signs * (point + step) < 0) & ~smooth
            settled = not crossing.any()
            moved = point + step if settled else self._stopped(point, step, pull, crossing)
            point, pull = moved, pull - self._times(moved - point)
        return point, False

    def _newton(
        self, active: Booleans, entering: Booleans, signs: Floats, pull: Floats
    ) -> tuple[Floats, bool]:
        """The step to a face's minimum, without the columns that would enter the wrong way."""
        while True:
            step = self.curvature.solve(active | entering, self.ridge, pull)
            wrong = entering & (step * signs <= 0)
            if not wrong.any():
                return step, bool(entering.any())
            entering = entering & ~wrong

    def _stopped(self, point: Floats, step: Floats, pull: Floats, crossing: Booleans) -> Floats:
        """The best of some points along a step, with each entry stopped once it reaches 0."""
        zeros = np.where(crossing, -point / step, np.inf)
        ordered = np.sort(zeros[crossing])
        shares = [*ordered[2 ** np.arange(len(ordered).bit_length()) - 1], 1.0]
        points = [np.where(zeros <= share, 0.0, point + share * step) for share in shares]

        def rise(other: Floats) -> float:
            change = other - point
            penalty = self.lasso @ (np.abs(other) - np.abs(point))
            return change @ (self._times(change) / 2 - pull) + penalty

        return min(points, key=rise)

    def _times(self, vector: Floats) -> Floats:
        return self.curvature.times(vector) + self.ridge * vector
