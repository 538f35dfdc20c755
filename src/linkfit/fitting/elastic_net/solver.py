"""Minimise the elastic-net objective by proximal Newton's method, with warm starts along a path.

A gradient costs far less than an information matrix. So the matrix covers only a working set of
columns, and is reused for as long as it makes quick progress. The gradient is always exact and
covers every column, so neither saving can change where the search ends.

Each step minimises a quadratic plus a lasso penalty exactly, by an active-set method. On each
*face*, where the signs are fixed, the minimum solves a linear system. That takes a few calls of
LAPACK where coordinate descent would take a compiled loop, and it is not slowed by correlated
columns. It is feature-sign search (Lee, Battle, Raina and Ng, 2007), except that many columns may
enter or leave at once.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import inf, log

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.engine.linalg import Cholesky, factorise
from linkfit.engine.objective import RowBatch
from linkfit.errors import ConvergenceError
from linkfit.fitting.elastic_net.penalty import StandardisedProblem

_MOST_ITERATIONS = 300
_FEWEST_COLUMNS = 64  # in a working set
_DAMPING = 1e-11  # of a step, so that duplicate columns share it and leave no system singular
_BARRIERS = 1e-2, 1e-4, 1e-6, 1e-8

_ENTRY_MARGIN = 1 + 1e-10
"""A column enters when its gradient exceeds its penalty by this factor, which is above rounding."""


class Curvature(ABC):
    """The information matrix ``H`` of a working set. Vectors have an entry for each column."""

    columns: Integers
    diagonal: Floats

    @staticmethod
    def at(problem: StandardisedProblem, point: Floats, columns: Integers) -> "Curvature":
        """Compute the information at a point, in one or two passes over the rows."""
        model, objective = problem.model, problem.objective
        wide = len(columns) > model.design.rows_used and len(model.family.predictors) == 1
        if wide and model.rows.in_memory and not objective.barrier:
            return _LowRankCurvature(problem, point, columns)
        matrix = problem.information(point, columns, fisher=False)
        if not (model.family.concave or Cholesky.of(matrix + 1e-10 * np.diag(matrix.diagonal()))):
            matrix = problem.information(point, columns, fisher=True)
        return _DenseCurvature(columns, matrix)

    @abstractmethod
    def times(self, vector: Floats) -> Floats:
        """``H @ vector``."""

    @abstractmethod
    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        """Solve ``(H + diag(ridge)) @ x = vector`` in some of the columns. The rest are 0."""

    @abstractmethod
    def effective_df(self, ridge: Floats) -> float:
        """The trace of ``inverse(H + diag(ridge)) @ H``: the effective degrees of freedom."""

    @abstractmethod
    def update(self, step: Floats, decrease: Floats) -> None:
        """Update the matrix from a step and the decrease in the gradient over it."""


class ProximalNewton:
    """The proximal Newton solver. Each call of `minimise` starts from the previous solution."""

    def __init__(self, problem: StandardisedProblem, l1_ratio: float) -> None:
        self.problem, self.l1_ratio, self.iterations = problem, l1_ratio, 0
        self._usable = problem.usable
        self._restart(problem, problem.start)
        self._initial = self._evaluation
        self._lasso = self._ridge = np.zeros(len(self._point))

    @property
    def lambda_max(self) -> float:
        """The smallest lasso penalty at which every slope is 0: glmnet's lambda max."""
        slopes = self.problem.penalty_factor > 0
        gradients = np.abs(self._initial.gradient[slopes]) / self.problem.penalty_factor[slopes]
        return float(gradients.max(initial=0))

    def minimise(self, alpha: float, tolerance: float) -> tuple[Floats, float]:
        """Minimise the objective at one alpha. Returns the point and its deviance.

        It stops when the predicted gain of a step is below ``tolerance`` times the objective. That
        last step is still taken.
        """
        problem = self.problem
        self._lasso = alpha * self.l1_ratio * problem.penalty_factor
        self._ridge = alpha * (1 - self.l1_ratio) * problem.penalty_factor**2
        point = None if self._current.objective.barrier else self._descend(tolerance)
        if point is None and problem.objective.bounded:
            point = self._follow_barrier(tolerance)
        if point is None:
            family = problem.model.family
            raise ConvergenceError(
                f"The penalised {family.name} fit with the {family.link.name} link did not "
                f"converge at alpha = {alpha:.4g}. Try a larger alpha, or another link."
            )
        here = (
            problem.evaluate(self._point) if self._current.objective.barrier else self._evaluation
        )
        gain = here.value - self._initial.value + float(here.gradient @ (point - self._point))
        return point, max(problem.origin.deviance - 2 * problem.model.totals.weight * gain, 0.0)

    def _restart(self, problem: StandardisedProblem, point: Floats) -> None:
        self._current, self._point, self._evaluation = problem, point, problem.evaluate(point)
        self._curvature: Curvature | None = None

    def _follow_barrier(self, tolerance: float) -> Floats | None:
        """Minimise with ever weaker log barriers, for fitted means at the family's bounds."""
        problem, objective = self.problem, self.problem.objective
        point: Floats | None = 0.9 * self._point + 0.1 * problem.start
        for weight in _BARRIERS:
            if point is not None:
                with_barrier = replace(
                    objective, barrier=weight * (objective.scale.row_loglik or 1.0)
                )
                self._restart(replace(problem, objective=with_barrier), point)
                point = self._descend(max(tolerance, 1e-14))
        return point

    def _descend(self, tolerance: float) -> Floats | None:
        """Take proximal Newton steps until convergence. Returns None on failure."""
        objective, previous, slow, bound_hits = self._current.objective, inf, False, 0
        for iteration in range(_MOST_ITERATIONS):
            self.iterations += 1
            curvature, complete = self._working_curvature(renew=slow or objective.barrier > 0)
            fresh, self._curvature = curvature is not self._curvature, curvature
            # A long search may be in columns that are nearly, but not quite, duplicates.
            damping = _DAMPING * max(10.0 ** -(iteration // 15), 1e-4)
            target, gain, solved = self._propose(curvature, damping)
            size = abs(self._evaluation.value) + self._penalty(self._point)
            relative_step = np.abs(target - self._point).sum() / (np.abs(self._point).sum() or 1.0)
            stuck = relative_step <= 1e-15 or (fresh and previous <= gain <= 1e-10 * size)
            if complete and solved and (gain <= tolerance * size or stuck):
                unit = self._current.unit
                outside = objective.bounded and objective.least_slack(target / unit) <= 0
                return self._point if outside else target
            step_size, hit_bound = self._line_search(
                target, gain, size, trusted=relative_step <= 1e-9
            )
            bound_hits += hit_bound and objective.bounded and not objective.barrier
            if (step_size == 0 and fresh) or bound_hits > 6:
                return None
            # Recompute the information if, at this rate, the remaining steps would cost more.
            rate, goal = gain / previous, tolerance * size
            remaining = log(goal / gain) / log(rate) if 0 < rate < 1 and gain > goal > 0 else 0
            slow = (
                step_size < 1
                or rate > 0.5
                or (not fresh and remaining > self._information_cost(curvature) + 2)
            )
            previous = gain if gain > 0 else inf
        return None

    def _propose(self, curvature: Curvature, damping: float) -> tuple[Floats, float, bool]:
        """Minimise the quadratic model. Returns the point, its decrement, and if it is exact."""
        columns, diagonal = curvature.columns, curvature.diagonal
        origin, ridge = self._point[columns], self._ridge[columns]
        damped = np.maximum(ridge, damping * np.where(diagonal > 0, diagonal, 1.0))
        gradient = self._evaluation.gradient[columns] - ridge * origin
        found, solved = _LassoSubproblem(
            curvature, damped, self._lasso[columns], origin, gradient
        ).minimum()
        target, step = np.zeros(len(self._point)), found - origin
        target[columns] = found
        return target, float(step @ (curvature.times(step) + damped * step)), solved

    def _line_search(
        self, target: Floats, gain: float, size: float, *, trusted: bool
    ) -> tuple[float, bool]:
        """Run a backtracking line search. Returns the step size, and whether it met a bound."""
        assert self._curvature
        origin, here, columns = self._point, self._evaluation, self._curvature.columns
        step_size, hit_bound = 1.0, False
        while step_size > 1e-18:
            point = target if step_size == 1 else origin + step_size * (target - origin)
            there = self._current.evaluate(point)
            hit_bound |= not there.feasible
            rise = there.value - here.value - self._penalty(point) + self._penalty(origin)
            if rise >= 1e-4 * step_size * gain - 1e-12 * size or (trusted and there.feasible):
                if not trusted:
                    decrease = here.gradient - there.gradient
                    self._curvature.update((point - origin)[columns], decrease[columns])
                self._point, self._evaluation = point, there
                return step_size, hit_bound
            step_size /= 2
        return 0.0, hit_bound

    def _working_curvature(self, *, renew: bool) -> tuple[Curvature, bool]:
        """The information for the next step, and whether it covers every column due to move."""
        due = self._usable & (np.abs(self._evaluation.gradient) >= _ENTRY_MARGIN * self._lasso)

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
        if 1.5 * size >= len(usable) or not self.problem.model.rows.in_memory:
            return usable
        nearness = np.where(
            used, inf, np.abs(self._evaluation.gradient[usable]) / self._lasso[usable]
        )
        return np.sort(usable[np.argsort(-nearness, kind="stable")[:size]])

    def _information_cost(self, curvature: Curvature) -> float:
        """The rough cost of a new information matrix, in gradient evaluations."""
        if not self.problem.model.rows.in_memory:
            return 1.0  # the reading of the rows outweighs the arithmetic
        return 1.5 + len(curvature.columns) ** 2 / len(self._point) / 60

    def _penalty(self, point: Floats) -> float:
        return float(self._lasso @ np.abs(point) + self._ridge @ point**2 / 2)


@dataclass(frozen=True)
class _LassoSubproblem:
    """The lasso subproblem of one proximal Newton step.

    It minimises ``step @ (H + diag(ridge)) @ step / 2 - gradient @ step + lasso @ abs(origin +
    step)``, where ``gradient`` is that of the log-likelihood less the ridge penalty.
    """

    curvature: Curvature
    ridge: Floats
    lasso: Floats
    origin: Floats
    gradient: Floats

    def minimum(self) -> tuple[Floats, bool]:
        """Find ``origin + step`` at the minimum. Also returns whether the search converged.

        Every move goes downhill, so a search that is cut short still gives a useful step.
        """
        point, gradient, unpenalised = self.origin, self.gradient, self.lasso == 0
        settled = False  # whether the point is the minimum of its face
        for move in range(100 + 2 * len(point)):
            at_zero = (point == 0) & ~unpenalised
            entering = (
                at_zero & (np.abs(gradient) > _ENTRY_MARGIN * self.lasso) & (settled or move == 0)
            )
            if settled and not entering.any():
                return point, True
            signs = np.sign(np.where(entering, gradient, point))
            step, entered = self._newton_step(
                ~at_zero, entering, signs, gradient - self.lasso * signs
            )
            if settled and not entered:
                return point, True
            crossing = (signs * (point + step) < 0) & ~unpenalised
            settled = not crossing.any()
            moved = (
                point + step if settled else self._projected_search(point, step, gradient, crossing)
            )
            point, gradient = moved, gradient - self._times(moved - point)
        return point, False

    def _newton_step(
        self, active: Booleans, entering: Booleans, signs: Floats, gradient: Floats
    ) -> tuple[Floats, bool]:
        """The step to a face's minimum, without the columns that would enter the wrong way."""
        while True:
            step = self.curvature.solve(active | entering, self.ridge, gradient)
            wrong = entering & (step * signs <= 0)
            if not wrong.any():
                return step, bool(entering.any())
            entering = entering & ~wrong

    def _projected_search(
        self, point: Floats, step: Floats, gradient: Floats, crossing: Booleans
    ) -> Floats:
        """Search along a step, holding each entry at 0 once it reaches 0."""
        zeros = np.where(crossing, -point / step, np.inf)
        ordered = np.sort(zeros[crossing])
        shares = [*ordered[2 ** np.arange(len(ordered).bit_length()) - 1], 1.0]
        points = [np.where(zeros <= share, 0.0, point + share * step) for share in shares]

        def rise(other: Floats) -> float:
            change = other - point
            penalty = self.lasso @ (np.abs(other) - np.abs(point))
            return change @ (self._times(change) / 2 - gradient) + penalty

        return min(points, key=rise)

    def _times(self, vector: Floats) -> Floats:
        return self.curvature.times(vector) + self.ridge * vector


class _DenseCurvature(Curvature):
    """``H`` as a dense matrix, which BFGS updates keep useful over many steps."""

    def __init__(self, columns: Integers, matrix: Floats) -> None:
        self.columns, self.diagonal, self._matrix = columns, matrix.diagonal().copy(), matrix

    def times(self, vector: Floats) -> Floats:
        return self._matrix @ vector

    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        solution = np.zeros(len(vector))
        solution[among] = _ridge_cholesky(self._matrix[among][:, among], ridge[among]).solve(
            vector[among]
        )
        return solution

    def effective_df(self, ridge: Floats) -> float:
        root = _ridge_cholesky(self._matrix.copy(), ridge).inverse_root()
        return len(ridge) - float(ridge @ np.einsum("ij,ij->i", root, root))

    def update(self, step: Floats, decrease: Floats) -> None:
        image = self._matrix @ step
        expected, observed = step @ image, step @ decrease
        if 0 < 0.2 * expected < observed < 5 * expected:
            pair = np.array([decrease, image])
            self._matrix += pair.T * [1 / observed, -1 / expected] @ pair


class _LowRankCurvature(Curvature):
    """``H`` as ``Z.T @ Z``, where ``Z`` has fewer rows than columns.

    Systems are solved in the rows, by Woodbury's identity. That needs a ridge on every column, so
    the one that has none is first eliminated from the others.
    """

    def __init__(self, problem: StandardisedProblem, point: Floats, columns: Integers) -> None:
        objective, unit = problem.objective, problem.unit

        def weighted(batch: RowBatch) -> Floats:
            rows = objective.family.derivatives(batch.outcome, batch.eta(point / unit), 2)
            weights = batch.outcome.weigh(np.maximum(rows.information[0, 0], 0))
            return batch.matrices[0].dense().T[columns] * np.sqrt(weights)

        root = np.hstack(list(objective.batches.each(weighted)))
        root /= unit[columns, None] * problem.model.totals.weight**0.5
        self.columns, self.diagonal = columns, np.einsum("ij,ij->i", root, root)
        self._free = columns == problem.free
        self._pivot = float(self.diagonal @ self._free) or 1.0
        self._loadings = root @ (self._free @ root) / self._pivot
        root -= np.outer(self._loadings, self._free @ root)
        self._root = root
        self._cached_kernel: tuple[Floats, Floats] | None = None

    def times(self, vector: Floats) -> Floats:
        return self._root @ (vector @ self._root) + self._loadings * self._pivot * (
            self._loadings @ vector
        )

    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        slopes, gradient = among & ~self._free, vector @ self._free
        rest, solution = (vector - self._loadings * gradient) * slopes, np.zeros(len(vector))
        if np.count_nonzero(slopes) <= self._root.shape[1]:
            root = self._root[slopes]
            solution[slopes] = _ridge_cholesky(root @ root.T, ridge[slopes]).solve(rest[slopes])
        else:
            inverse = np.where(slopes, 1 / ridge, 0.0)
            factor = _ridge_cholesky(self._kernel(inverse), 1.0)
            solution = inverse * (rest - self._root @ factor.solve(inverse * rest @ self._root))
        solution[self._free] = gradient / self._pivot - self._loadings @ solution
        return solution

    def effective_df(self, ridge: Floats) -> float:
        values = np.linalg.eigvalsh(self._kernel(np.where(self._free, 0.0, 1 / ridge)))
        return float(self._free.sum() + np.sum(values / (1 + values)))

    def update(self, step: Floats, decrease: Floats) -> None:
        """Do nothing, since a BFGS update would not keep the low-rank form."""

    def _kernel(self, inverse: Floats) -> Floats:
        """``Z @ diag(inverse) @ Z.T``. Along a ridge path, only its size changes."""
        size = inverse.max()
        if self._cached_kernel is None or not np.allclose(
            self._cached_kernel[0], inverse / size, 1e-12, 0
        ):
            root = self._root[inverse > 0] * np.sqrt(inverse[inverse > 0, None] / size)
            self._cached_kernel = inverse / size, root.T @ root
        return size * self._cached_kernel[1]


def _ridge_cholesky(matrix: Floats, ridge: Floats | float) -> Cholesky:
    """Add a ridge to a matrix in place, and return its Cholesky factor."""
    matrix.flat[:: len(matrix) + 1] += ridge
    return factorise(matrix)
