"""Maximise an objective, whether its supremum is interior, on a boundary or at infinity.

`maximise` runs Newton's method from the problem's starts, on a subsample first if there are many
rows. If the steps leave the parameter space, a log-barrier method finds the maximum on the
boundary. If they diverge, it tests for separation and fits the remaining parameters in the limit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import inf, isclose

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.engine.linalg import null_space
from linkfit.engine.objective import RowBatch, RowLikelihood, sum_derivatives
from linkfit.engine.optimize import (
    Optimum,
    Status,
    bfgs_warm_start,
    covariance_factor,
    factor_information,
    newton,
    scaled_information,
)
from linkfit.errors import ConvergenceError
from linkfit.fitting.collapse import collapse_error, ends_collapsed, has_collapsed
from linkfit.fitting.model import Model
from linkfit.fitting.problem import (
    Problem,
    WorkingModel,
    find_feasible_start,
    is_imprecise,
    reorthogonalise,
)
from linkfit.fitting.separation.limit import SeparationLimit
from linkfit.fitting.separation.search import find_separation

_ILL_CONDITIONED = 1e-10  # information this ill-conditioned may hide a direction that has gone flat
INEXACT = 1e-6  # and from here on, its inverse would have fewer than ten digits
_SINGULAR = 1e-13


@dataclass(frozen=True)
class BoundarySolution:
    """A maximum on the boundary, given by the last two points of a log-barrier path.

    The active rows are those whose distance from a bound still shrinks between the two.
    """

    before: Floats
    after: Floats

    def rows(self, objective: RowLikelihood, batch: RowBatch) -> Booleans:
        """Flag the active rows: those that end on a bound."""
        before, after = (
            objective.slack(batch, objective.eta(batch, point))
            for point in (self.before, self.after)
        )
        return after < 0.3 * before

    def face(self, objective: RowLikelihood) -> Floats:
        """A basis for the directions that leave the active rows on their bounds."""
        gram = objective.batches.sum(
            lambda batch: batch.gram({(0, 0): self.rows(objective, batch).astype(float)})
        )
        return null_space(gram, objective.scale.norms, objective.scale.rounding)

    def covariance_factor(self, objective: RowLikelihood) -> Floats:
        """A factor of the covariance within that face. The active rows add no information."""

        def inner_information(batch: RowBatch) -> Floats:
            active, eta = self.rows(objective, batch), objective.eta(batch, self.after)
            rows = objective.family.derivatives(batch.outcome, eta, 2, fisher=True)
            inside = {pair: np.where(active, 0.0, part) for pair, part in rows.information.items()}
            return sum_derivatives(batch, rows._replace(information=inside), 2).information

        norms = objective.scale.norms[:, None]
        face = self.face(objective) * norms
        normals = np.linalg.svd(face)[0][:, face.shape[1] :] * norms
        return covariance_factor(
            objective.constrained(normals.T), objective.batches.sum(inner_information)
        )


@dataclass(frozen=True)
class Solution(WorkingModel):
    """Where the estimates lie, however they were found: inside, on a boundary, or at infinity."""

    parameters: Floats
    iterations: int = 0
    boundary: BoundarySolution | None = None
    separation: SeparationLimit | None = None

    infinite_predictors: Floats | None = None
    """Under separation, the value of `predictor_limits`."""

    @property
    def predictor_limits(self) -> Floats:
        """For each predictor, -1 or 1 if every row is at an infinity that the family has named.

        The model has then become a simpler one, for new rows too. Otherwise it is 0.
        """
        known = self.infinite_predictors
        return np.zeros(len(self.layout.slices)) if known is None else known

    def eta(self, batch: RowBatch, parameters: Floats | None = None) -> Floats:
        """The linear predictors of fitted rows, at their limits under separation."""
        return self.objective_in_limit.eta(
            batch, self.parameters if parameters is None else parameters
        )

    def limit_signs(self, combinations: Floats) -> Floats:
        """For each linear function: 0 if it is finite, -1 or 1 if infinite, NaN if undetermined."""
        if self.separation is None:
            return np.zeros(len(combinations))
        return self.separation.signs_of(combinations, self.objective.scale.norms)

    def on_boundary(self, batch: RowBatch) -> Booleans:
        """Which fitted rows have a mean at the end of its range."""
        if self.boundary is None:
            return np.zeros(len(batch), dtype=bool)
        return self.boundary.rows(self.objective_in_limit, batch)

    def boundary_face(self) -> Floats | None:
        """A basis for the directions that leave those rows there; None if there is no boundary."""
        return self.boundary.face(self.objective_in_limit) if self.boundary else None

    def constants(self) -> dict[str, tuple[Floats, float]]:
        """Each family constant, such as theta: the vector that selects it, and its value."""
        layout, found = self.layout, {}
        for predictor, indices in zip(layout.family.predictors, layout.slices, strict=True):
            if predictor.is_constant:
                row, eta = np.eye(1, layout.size, indices.start), self.parameters[indices]
                if (sign := self.limit_signs(row))[0]:
                    eta = sign * np.inf
                found[predictor.name] = row[0], float(predictor.link.inverse(eta)[0])
        return found

    def conditional_model(self) -> Model:
        """The model in which nuisance constants are known, as ``glm.nb`` takes theta to be."""
        values = {name: value for name, (_, value) in self.constants().items() if value > 0}
        return replace(self.model, family=self.model.family.given(values))

    @cached_attribute
    def objective_in_limit(self) -> RowLikelihood:
        """The objective, with any separated rows at their limits."""
        return self.separation.applied_to(self.objective) if self.separation else self.objective


@dataclass(frozen=True)
class Maximum:
    """The supremum of a problem's objective."""

    problem: Problem
    optimum: Optimum
    boundary: BoundarySolution | None = None
    separation: SeparationLimit | None = None

    @staticmethod
    def at(solution: Solution) -> "Maximum":
        """Evaluate the likelihood at a solution that is known to maximise it."""
        point, layout = solution.parameters, solution.layout
        evaluation = solution.objective_in_limit.evaluate(point, 2)
        optimum = Optimum(point, evaluation, Status.CONVERGED, solution.iterations)
        problem = Problem(solution.model, layout, solution.objective, [point], None)
        return Maximum(problem, optimum, solution.boundary, solution.separation)

    @property
    def value(self) -> float:
        """The objective there."""
        return self.optimum.evaluation.value

    @cached_attribute
    def objective(self) -> RowLikelihood:
        """The objective of which `optimum` is an ordinary maximum."""
        plain = self.problem.objective
        return self.separation.applied_to(plain) if self.separation else plain

    @cached_attribute
    def conditioning(self) -> float:
        """The information's smallest scaled pivot; 0 if the optimiser did not converge."""
        if self.optimum.status is not Status.CONVERGED:
            return 0.0
        factor = factor_information(self.objective, self.optimum.evaluation.information)
        return 1.0 if self.boundary else factor.min_pivot if factor else 0.0

    def covariance_factor(self) -> Floats:
        """A matrix ``R`` with ``R @ R.T`` the inverse of the information for standard errors."""
        objective, information = self.objective, self.optimum.evaluation.information
        if self.boundary:
            return self.boundary.covariance_factor(objective)
        if objective.family.has_fisher:
            expected = objective.evaluate(self.optimum.parameters, 2, fisher=True)
            if not expected.feasible:
                raise ConvergenceError(
                    f"The information matrix of the {objective.family.name} fit with the "
                    f"{objective.family.link.name} link overflows at its maximum, so there are no "
                    "standard errors. Look for extreme rows, or try another link."
                )
            information = expected.information
        return covariance_factor(objective, information)

    @property
    def information(self) -> Floats:
        """Minus the objective's Hessian there."""
        return self.optimum.evaluation.information

    @cached_attribute
    def solution(self) -> Solution:
        """The part of this maximum that saved files, and tools that do not optimise, need."""
        problem, optimum = self.problem, self.optimum
        return Solution(
            problem.model,
            problem.layout,
            problem.objective,
            optimum.parameters,
            optimum.iterations,
            self.boundary,
            self.separation,
            self._find_predictor_limits(),
        )

    def _find_predictor_limits(self) -> Floats | None:
        """Find `Solution.predictor_limits`, in one pass."""
        if self.separation is None:
            return None
        objective, direction = self.objective, self.separation.direction

        def total(batch: RowBatch) -> Floats:
            return objective.scale.sign_of(batch.times(direction)) @ batch.outcome.copies

        shares = objective.batches.sum(total) / self.problem.model.totals.observations
        pairs = zip(shares, objective.family.predictors, strict=True)
        return np.where([share in predictor.limits for share, predictor in pairs], shares, 0)

    def resume(self, start: Floats, *, ignore_divergence: bool = False) -> "Maximum":
        """Resume the maximisation from this start, adding to the iteration count."""
        optimum, boundary = maximize_from(
            self.objective, start, ignore_divergence=ignore_divergence
        )
        iterations = self.optimum.iterations + optimum.iterations
        return replace(self, optimum=replace(optimum, iterations=iterations), boundary=boundary)


def maximise(problem: Problem) -> Maximum:
    """Find the supremum of the problem's objective, or raise `ConvergenceError`."""
    finite = not problem.model.estimator.is_plain  # those penalties keep the estimates finite
    maximum, start = _initial_maximum(problem, ignore_divergence=finite)
    if maximum.optimum.status is Status.UNBOUNDED:
        raise collapse_error(problem, maximum.optimum.parameters)
    for _ in range(2):  # divergence without separation may only need more iterations
        while (
            maximum.conditioning < _ILL_CONDITIONED
            and not finite
            and (in_limit := _maximise_in_limit(maximum, start))
        ):
            maximum = in_limit
        if maximum.optimum.status is Status.CONVERGED:
            break
        maximum = maximum.resume(maximum.optimum.parameters, ignore_divergence=True)
    if maximum.conditioning < INEXACT and not (maximum.separation or problem.objective.penalty):
        problem, point = reorthogonalise(problem, maximum.optimum.parameters)
        maximum = replace(maximum, problem=problem).resume(point, ignore_divergence=True)
    if maximum.conditioning < _SINGULAR:
        family = problem.model.family
        raise ConvergenceError(
            f"The {family.name} fit with the {family.link.name} link did not converge to a "
            "unique maximum in "
            f"{maximum.optimum.iterations} iterations, so there are no estimates to report. The "
            "data may not determine all the coefficients: try fewer terms, or another link."
        )
    return maximum


def maximize_from(
    objective: RowLikelihood, start: Floats, *, ignore_divergence: bool = False
) -> tuple[Optimum, BoundarySolution | None]:
    """Find the local maximum from a feasible start, and its boundary solution if it has one."""
    collapsed = partial(has_collapsed, objective)
    optimum = newton(objective, start, ignore_divergence=ignore_divergence, unbounded=collapsed)
    if optimum.status is Status.UNBOUNDED or ends_collapsed(objective, optimum):
        return replace(optimum, status=Status.UNBOUNDED), None
    if not objective.bounded or (
        optimum.status is Status.CONVERGED and _relative_slack(objective, optimum.parameters) > 1e-6
    ):
        return optimum, None
    return _follow_barrier(objective, start, ignore_divergence)


def _follow_barrier(
    objective: RowLikelihood, start: Floats, ignore_divergence: bool
) -> tuple[Optimum, BoundarySolution | None]:
    """Log-barrier method: weaken the barrier until the active rows reach their bounds."""
    unit = objective.scale.row_loglik or 1.0
    iterations, path, slack = 0, [start], inf
    for weight in np.logspace(-1, -21, 11):
        with_barrier = replace(objective, barrier=weight * unit)
        # Near its end the path is straight, so the next point is extrapolated from the last two.
        guess = path[-1] + (path[-1] - path[-2]) / 101 if len(path) > 2 else path[-1]
        inside = _relative_slack(objective, guess) > 0
        optimum = newton(
            with_barrier, guess if inside else path[-1], ignore_divergence=ignore_divergence
        )
        iterations += optimum.iterations
        if optimum.status is not Status.CONVERGED:
            return replace(optimum, iterations=iterations), None
        path.append(optimum.parameters)
        slack, before = _relative_slack(objective, optimum.parameters), slack
        if (weight < 1e-6 and slack < 1e-9) or (weight < 1e-10 and slack > 0.9 * before):
            break
    boundary = BoundarySolution(*path[-2:])
    if objective.batches.sum(lambda batch: int(boundary.rows(objective, batch).sum())):
        value = objective.evaluate(optimum.parameters, 0).value
        evaluation = replace(optimum.evaluation, value=value)
        return replace(optimum, evaluation=evaluation, iterations=iterations), boundary
    interior = newton(objective, optimum.parameters, ignore_divergence=ignore_divergence)
    return replace(interior, iterations=iterations + interior.iterations), None


def _relative_slack(objective: RowLikelihood, parameters: Floats) -> float:
    """The least distance of any row from a bound, relative to the predictor's typical size."""
    return objective.least_slack(parameters) / objective.scale.eta


def _initial_maximum(problem: Problem, *, ignore_divergence: bool) -> tuple[Maximum, Floats]:
    """Return the best local maximum from the problem's starts, and the start that led to it."""
    objective, pilot = problem.objective, problem.pilot
    if not pilot or objective.bounded:
        return _best(problem, _local_maxima(problem, ignore_divergence))
    if objective.family.concave:
        pilot_optimum = newton(pilot, problem.starts[0], rough=True)
        return _best(problem, _after_pilot(problem, pilot, pilot_optimum, ignore_divergence))
    if not (candidates := _candidate_maxima(problem, pilot, ignore_divergence)):
        return _best(problem, _local_maxima(problem, ignore_divergence))
    maxima = (
        found
        for pilot_optimum, start in candidates
        for found in _after_pilot(
            replace(problem, starts=[start]), pilot, pilot_optimum, ignore_divergence
        )
    )
    return _best(problem, maxima)


def _candidate_maxima(
    problem: Problem, pilot: RowLikelihood, ignore_divergence: bool
) -> list[tuple[Optimum, Floats]]:
    """Find the subsample's local maxima that could be highest on all rows, with their starts.

    There are none if the sample says too little: all the rows may then have maxima that it lacks.
    """
    maxima = list(_local_maxima(replace(problem, objective=pilot), ignore_divergence))
    best, _ = _best(problem, maxima)
    if best.optimum.status is not Status.CONVERGED or is_imprecise(pilot, best.optimum.evaluation):
        return []
    tolerance = 3 * abs(best.value) / pilot.scale.rows**0.5
    candidates: list[tuple[Optimum, Floats]] = []
    for found, start in maxima:
        known = any(isclose(found.value, other.evaluation.value) for other, _ in candidates)
        if found.value >= best.value - tolerance and not known:
            candidates.append((found.optimum, start))
    return candidates


def _after_pilot(
    problem: Problem, pilot: RowLikelihood, pilot_optimum: Optimum, ignore_divergence: bool
) -> Iterable[tuple[Maximum, Floats]]:
    """Continue from the subsample's optimum or, failing that, from the original starts."""
    if pilot_optimum.status is Status.CONVERGED:
        maximum = _from_pilot(problem, pilot, pilot_optimum, ignore_divergence)
    else:
        maximum = None if ignore_divergence else _from_separated_pilot(problem, pilot_optimum)
    return [(maximum, problem.starts[0])] if maximum else _local_maxima(problem, ignore_divergence)


def _from_pilot(
    problem: Problem, pilot: RowLikelihood, pilot_optimum: Optimum, ignore_divergence: bool
) -> Maximum | None:
    """Continue on all rows from a subsample's maximum; None if that is a poor start."""
    objective = problem.objective
    factor = factor_information(pilot, pilot_optimum.evaluation.information)
    if not (factor and factor.min_pivot > _ILL_CONDITIONED):
        return None
    information = scaled_information(pilot, pilot_optimum.evaluation, objective)
    near, steps = bfgs_warm_start(objective, pilot_optimum.parameters, information, pilot)
    optimum = newton(objective, near, ignore_divergence=ignore_divergence)
    drifting = optimum.status is Status.DIVERGING and objective.family.concave
    if optimum.status is Status.CONVERGED or drifting:
        return Maximum(problem, replace(optimum, iterations=steps + optimum.iterations))
    return None


def _from_separated_pilot(problem: Problem, pilot_optimum: Optimum) -> Maximum | None:
    """Try the subsample's separation on all rows, which saves many Newton iterations."""
    objective = problem.objective
    if pilot_optimum.status is not Status.DIVERGING or not objective.family.concave:
        return None
    if not (limit := find_separation(objective, pilot_optimum, problem.layout.transform)):
        return None
    point = limit.finite_part(pilot_optimum.parameters, objective.scale.norms)
    further = Maximum(problem, pilot_optimum, separation=limit).resume(point)
    return further if further.optimum.status is Status.CONVERGED else None


def _local_maxima(problem: Problem, ignore_divergence: bool) -> Iterator[tuple[Maximum, Floats]]:
    """Maximise from every start or, for a concave likelihood, from the first that works."""
    objective = problem.objective
    for guess in problem.starts:
        if (start := find_feasible_start(objective, guess)) is not None:
            optimum, boundary = maximize_from(objective, start, ignore_divergence=ignore_divergence)
            yield Maximum(problem, optimum, boundary), start
            if objective.family.concave and optimum.status is not Status.FAILED:
                return


def _best(problem: Problem, maxima: Iterable[tuple[Maximum, Floats]]) -> tuple[Maximum, Floats]:
    """Select the highest maximum; of those that tie, the first. An unbounded rise is none."""
    best, searches = None, list(maxima)
    statuses = {found.optimum.status for found, _ in searches}
    collapses = Status.UNBOUNDED in statuses and Status.CONVERGED not in statuses
    for found, start in searches:
        if (found.optimum.status is Status.UNBOUNDED) != collapses:
            continue
        if best is None or found.value > best[0].value + 1e-10 * abs(found.value):
            best = found, start
    if best is None or not best[0].optimum.evaluation.feasible:
        family = problem.objective.family
        raise ConvergenceError(
            f"No coefficients were found that give every row a valid {family.name} mean with the "
            f"{family.link.name} link. Add an intercept, check the offset, or use the "
            f"{family.default_link} link."
        )
    return best


def _maximise_in_limit(maximum: Maximum, start: Floats) -> Maximum | None:
    """Maximise in a further limit, if separation is proved or the divergence leads to one."""
    objective, optimum = maximum.objective, maximum.optimum
    if not optimum.evaluation.feasible:
        return None
    norms, reported = objective.scale.norms, maximum.problem.layout.transform
    displacements = [None] if objective.family.concave else [None, optimum.parameters - start]
    for displacement in displacements:
        if limit := find_separation(
            objective, optimum, reported, known=maximum.separation, displacement=displacement
        ):
            further = replace(maximum, separation=limit)
            # Go on from where the search stopped, unless that was at a bound, or so far out that
            # the finite part is lost in rounding.
            lost = objective.scale.predictor_norm(
                optimum.parameters
            ) > 1e6 * objective.scale.predictor_norm(start)
            point = start if objective.bounded or lost else optimum.parameters
            further = further.resume(limit.finite_part(point, norms))
            tolerance = 1e-8 * objective.scale.row_loglik * objective.scale.rows
            if np.isfinite(further.value) and further.value >= optimum.evaluation.value - tolerance:
                return further
    return None
