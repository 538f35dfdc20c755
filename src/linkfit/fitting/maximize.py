"""Find the supremum of an objective: inside its space, on a boundary, or at infinity."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isclose

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.engine.linalg import null_space
from linkfit.engine.objective import Batch, RowLikelihood, total
from linkfit.engine.optimize import Ending, Optimum, approach, curvature, newton, spread
from linkfit.errors import ConvergenceError
from linkfit.fitting.model import Model
from linkfit.fitting.problem import Problem, WorkingModel, feasible, is_vague, reweighted
from linkfit.fitting.separation.limit import Limit
from linkfit.fitting.separation.search import find_limit


@dataclass(frozen=True)
class Edge:
    """Two successive points on a barrier path, between which the rows on the edge close in."""

    before: Floats
    after: Floats

    def rows(self, objective: RowLikelihood, batch: Batch) -> Booleans:
        """The rows that end on a bound."""
        before, after = (
            objective.slack(batch, objective.eta(batch, point))
            for point in (self.before, self.after)
        )
        return after < 0.3 * before

    def face(self, objective: RowLikelihood) -> Floats:
        """The directions that leave those rows on their bounds."""
        gram = objective.batches.sum(
            lambda batch: batch.gram({(0, 0): self.rows(objective, batch).astype(float)})
        )
        return null_space(gram, objective.scale.norms, objective.scale.rounding)

    def spread(self, objective: RowLikelihood) -> Floats:
        """A root of the covariance within that face. The rows on the edge add no information."""

        def inner_information(batch: Batch) -> Floats:
            edge, eta = self.rows(objective, batch), objective.eta(batch, self.after)
            rows = objective.family.derivatives(batch.outcome, eta, 2, fisher=True)
            inside = {pair: np.where(edge, 0.0, part) for pair, part in rows.information.items()}
            return total(batch, rows._replace(information=inside), 2).information

        norms = objective.scale.norms[:, None]
        face = self.face(objective) * norms
        across = np.linalg.svd(face)[0][:, face.shape[1] :] * norms
        return spread(objective.holding(across.T), objective.batches.sum(inner_information))


def climb(
    objective: RowLikelihood, start: Floats, *, patient: bool = False
) -> tuple[Optimum, Edge | None]:
    """The maximum nearest to a feasible start, and the edge that it is on, if any."""
    optimum = newton(objective, start, patient=patient)
    if not objective.bounded or (
        optimum.ending is Ending.CONVERGED and _room(objective, optimum.parameters) > 1e-6
    ):
        return optimum, None
    return _follow_barrier(objective, start, patient)


def _follow_barrier(
    objective: RowLikelihood, start: Floats, patient: bool
) -> tuple[Optimum, Edge | None]:
    """Maximise behind ever weaker barriers, until the rows that press on a bound touch it."""
    gain = objective.scale.gain or 1.0
    iterations, path, room = 0, [start], inf
    for weight in np.logspace(-1, -21, 11):
        behind = replace(objective, barrier=weight * gain)
        # Near its end the path is straight, so the last two points foretell the next.
        guess = path[-1] + (path[-1] - path[-2]) / 101 if len(path) > 2 else path[-1]
        inside = _room(objective, guess) > 0
        optimum = newton(behind, guess if inside else path[-1], patient=patient)
        iterations += optimum.iterations
        if optimum.ending is not Ending.CONVERGED:
            return replace(optimum, iterations=iterations), None
        path.append(optimum.parameters)
        room, before = _room(objective, optimum.parameters), room
        if (weight < 1e-6 and room < 1e-9) or (weight < 1e-10 and room > 0.9 * before):
            break
    edge = Edge(*path[-2:])
    if objective.batches.sum(lambda batch: int(edge.rows(objective, batch).sum())):
        value = objective.evaluate(optimum.parameters, 0).value
        evaluation = replace(optimum.evaluation, value=value)
        return replace(optimum, evaluation=evaluation, iterations=iterations), edge
    interior = newton(objective, optimum.parameters, patient=patient)
    return replace(interior, iterations=iterations + interior.iterations), None


def _room(objective: RowLikelihood, parameters: Floats) -> float:
    """How near any row is to a bound, beside the typical size of the predictor."""
    return objective.least_slack(parameters) / objective.scale.eta


_SUSPECT = 1e-10  # information this ill-conditioned may hide a direction that has gone flat
INEXACT = 1e-6  # and from here on, its inverse would have fewer than ten digits
_SINGULAR = 1e-13


@dataclass(frozen=True)
class Solution(WorkingModel):
    """Where the estimates lie, however they were found: inside, on a boundary, or at infinity."""

    parameters: Floats
    iterations: int = 0
    boundary: Edge | None = None
    separation: Limit | None = None

    infinite_predictors: Floats | None = None
    """Under separation, `vanished`."""

    @property
    def vanished(self) -> Floats:
        """For each predictor, -1 or 1 if every row is at an infinity that the family has named.

        The model has then become a simpler one, for new rows too. Otherwise it is 0.
        """
        known = self.infinite_predictors
        return np.zeros(len(self.layout.slices)) if known is None else known

    def eta(self, batch: Batch, parameters: Floats | None = None) -> Floats:
        """The linear predictors of fitted rows, at their limits under separation."""
        return self._in_limit.eta(batch, self.parameters if parameters is None else parameters)

    def limit_signs(self, combinations: Floats) -> Floats:
        """For each linear function: 0 if it is finite, -1 or 1 if infinite, NaN if undetermined."""
        if self.separation is None:
            return np.zeros(len(combinations))
        return self.separation.signs_of(combinations, self.objective.scale.norms)

    def on_boundary(self, batch: Batch) -> Booleans:
        """Which fitted rows have a mean at the end of its range."""
        if self.boundary is None:
            return np.zeros(len(batch), dtype=bool)
        return self.boundary.rows(self._in_limit, batch)

    def boundary_face(self) -> Floats | None:
        """A basis for the directions that leave those rows there; None if there is no boundary."""
        return self.boundary.face(self._in_limit) if self.boundary else None

    def constants(self) -> dict[str, tuple[Floats, float]]:
        """Each constant of the family, such as theta: its row of the parameters and its value."""
        layout, found = self.layout, {}
        for predictor, own in zip(layout.family.predictors, layout.slices, strict=True):
            if predictor.part is None and not predictor.threshold:
                row, eta = np.eye(1, layout.size, own.start), self.parameters[own]
                if (sign := self.limit_signs(row))[0]:
                    eta = sign * np.inf
                found[predictor.name] = row[0], float(predictor.link.inverse(eta)[0])
        return found

    def conditional_model(self) -> Model:
        """The model in which nuisance constants are known, as ``glm.nb`` takes theta to be."""
        values = {name: value for name, (_, value) in self.constants().items() if value > 0}
        return replace(self.model, family=self.model.family.given(values))

    @cached_property
    def _in_limit(self) -> RowLikelihood:
        return self.separation.applied_to(self.objective) if self.separation else self.objective


@dataclass(frozen=True)
class Maximum:
    """The supremum of a problem's objective."""

    problem: Problem
    optimum: Optimum
    edge: Edge | None = None
    limit: Limit | None = None

    @staticmethod
    def at(solution: Solution) -> "Maximum":
        """Evaluate the likelihood at a solution that is known to maximise it."""
        point, layout = solution.parameters, solution.layout
        evaluation = solution._in_limit.evaluate(point, 2)
        optimum = Optimum(point, evaluation, Ending.CONVERGED, solution.iterations)
        problem = Problem(solution.model, layout, solution.objective, [point], None)
        return Maximum(problem, optimum, solution.boundary, solution.separation)

    @property
    def value(self) -> float:
        """The objective there."""
        return self.optimum.evaluation.value

    @cached_property
    def objective(self) -> RowLikelihood:
        """The objective of which `optimum` is an ordinary maximum."""
        plain = self.problem.objective
        return self.limit.applied_to(plain) if self.limit else plain

    @cached_property
    def conditioning(self) -> float:
        """How far the information is from singular. It is 0 where there is no maximum."""
        if self.optimum.ending is not Ending.CONVERGED:
            return 0.0
        factor = curvature(self.objective, self.optimum.evaluation.information)
        return 1.0 if self.edge else factor.weakest if factor else 0.0

    def spread(self) -> Floats:
        """A root of the inverse of the information that standard errors use."""
        objective, information = self.objective, self.optimum.evaluation.information
        if self.edge:
            return self.edge.spread(objective)
        if objective.family.has_fisher:
            expected = objective.evaluate(self.optimum.parameters, 2, fisher=True)
            if not expected.feasible:
                raise ConvergenceError(
                    f"The information of the {objective.family.name} fit with the "
                    f"{objective.family.link.name} link overflows at its maximum, so there are no "
                    "standard errors. Look for extreme rows, or try another link."
                )
            information = expected.information
        return spread(objective, information)

    @property
    def information(self) -> Floats:
        """Minus the objective's Hessian there."""
        return self.optimum.evaluation.information

    @cached_property
    def solution(self) -> Solution:
        """What is kept of this maximum by tools that do no optimising, and by a saved file."""
        problem, optimum = self.problem, self.optimum
        return Solution(
            problem.model,
            problem.layout,
            problem.objective,
            optimum.parameters,
            optimum.iterations,
            self.edge,
            self.limit,
            self._vanished(),
        )

    def _vanished(self) -> Floats | None:
        """Find `Solution.vanished`, in one pass."""
        if self.limit is None:
            return None
        objective, direction = self.objective, self.limit.direction

        def total(batch: Batch) -> Floats:
            return objective.scale.heading(batch.times(direction)) @ batch.outcome.copies

        shares = objective.batches.sum(total) / self.problem.model.totals.observations
        pairs = zip(shares, objective.family.predictors, strict=True)
        return np.where([share in predictor.limits for share, predictor in pairs], shares, 0)

    def continued(self, start: Floats, *, patient: bool = False) -> "Maximum":
        """Where a further climb from this start ends."""
        optimum, edge = climb(self.objective, start, patient=patient)
        iterations = self.optimum.iterations + optimum.iterations
        return replace(self, optimum=replace(optimum, iterations=iterations), edge=edge)


def maximise(problem: Problem) -> Maximum:
    """The supremum, or a `ConvergenceError`."""
    finite = not problem.model.estimator.is_plain  # those penalties rule out a limit
    maximum, start = _first_climb(problem, patient=finite)
    for _ in range(2):  # a search that drifts towards no limit may only need more time
        while maximum.conditioning < _SUSPECT and not finite and (far := _to_limit(maximum, start)):
            maximum = far
        if maximum.optimum.ending is Ending.CONVERGED:
            break
        maximum = maximum.continued(maximum.optimum.parameters, patient=True)
    if maximum.conditioning < INEXACT and not (maximum.limit or problem.objective.penalty):
        problem, point = reweighted(problem, maximum.optimum.parameters)
        maximum = replace(maximum, problem=problem).continued(point, patient=True)
    if maximum.conditioning < _SINGULAR:
        family = problem.model.family
        raise ConvergenceError(
            f"The {family.name} fit with the {family.link.name} link found no single maximum in "
            f"{maximum.optimum.iterations} iterations, so there are no estimates to report. The "
            "data may not determine all the coefficients: try fewer terms, or another link."
        )
    return maximum


def _first_climb(problem: Problem, *, patient: bool) -> tuple[Maximum, Floats]:
    """The best maximum near the problem's starts, and the start that led to it."""
    objective, pilot = problem.objective, problem.pilot
    if not pilot or objective.bounded:
        return _best(problem, _climbs(problem, patient))
    if objective.family.concave:
        rough = newton(pilot, problem.starts[0], rough=True)
        return _best(problem, _after_pilot(problem, pilot, rough, patient))
    if not (rivals := _rivals(problem, pilot, patient)):
        return _best(problem, _climbs(problem, patient))
    climbs = (
        found
        for rough, start in rivals
        for found in _after_pilot(replace(problem, starts=[start]), pilot, rough, patient)
    )
    return _best(problem, climbs)


def _rivals(problem: Problem, pilot: RowLikelihood, patient: bool) -> list[tuple[Optimum, Floats]]:
    """The sample's distinct maxima that could be the highest on all the rows, with their starts.

    There are none if the sample says too little: all the rows may then have maxima that it lacks.
    """
    climbs = list(_climbs(replace(problem, objective=pilot), patient))
    top, _ = _best(problem, climbs)
    if top.optimum.ending is not Ending.CONVERGED or is_vague(pilot, top.optimum.evaluation):
        return []
    error = 3 * abs(top.value) / pilot.scale.rows**0.5
    rivals: list[tuple[Optimum, Floats]] = []
    for found, start in climbs:
        known = any(isclose(found.value, other.evaluation.value) for other, _ in rivals)
        if found.value >= top.value - error and not known:
            rivals.append((found.optimum, start))
    return rivals


def _after_pilot(
    problem: Problem, pilot: RowLikelihood, rough: Optimum, patient: bool
) -> Iterable[tuple[Maximum, Floats]]:
    """The climb that goes on from the sample's, or else those that start afresh."""
    if rough.ending is Ending.CONVERGED:
        maximum = _from_pilot(problem, pilot, rough, patient)
    else:
        maximum = None if patient else _from_separated_pilot(problem, rough)
    return [(maximum, problem.starts[0])] if maximum else _climbs(problem, patient)


def _from_pilot(
    problem: Problem, pilot: RowLikelihood, rough: Optimum, patient: bool
) -> Maximum | None:
    """Go on from a sample's maximum, unless it is no guide to that of all the rows."""
    objective, factor = problem.objective, curvature(pilot, rough.evaluation.information)
    if not (factor and factor.weakest > _SUSPECT):
        return None
    information = rough.evaluation.information * objective.scale.rows / pilot.scale.rows
    near, steps = approach(objective, rough.parameters, information)
    optimum = newton(objective, near, patient=patient)
    drifting = optimum.ending is Ending.DRIFTING and objective.family.concave
    if optimum.ending is Ending.CONVERGED or drifting:
        return Maximum(problem, replace(optimum, iterations=steps + optimum.iterations))
    return None


def _from_separated_pilot(problem: Problem, rough: Optimum) -> Maximum | None:
    """If all the rows are separated as the sample is, that spares them Newton's long crawl."""
    objective = problem.objective
    if rough.ending is not Ending.DRIFTING or not objective.family.concave:
        return None
    if not (limit := find_limit(objective, rough, problem.layout.transform)):
        return None
    point = limit.finite_part(rough.parameters, objective.scale.norms)
    further = Maximum(problem, rough, limit=limit).continued(point)
    return further if further.optimum.ending is Ending.CONVERGED else None


def _climbs(problem: Problem, patient: bool) -> Iterator[tuple[Maximum, Floats]]:
    """Climb from every start, or, if there is only one maximum, from the first that works."""
    objective = problem.objective
    for guess in problem.starts:
        if (start := feasible(objective, guess)) is not None:
            optimum, edge = climb(objective, start, patient=patient)
            yield Maximum(problem, optimum, edge), start
            if objective.family.concave and optimum.ending is not Ending.FAILED:
                return


def _best(problem: Problem, climbs: Iterable[tuple[Maximum, Floats]]) -> tuple[Maximum, Floats]:
    """The highest; of those that tie, the first."""
    best = None
    for found, start in climbs:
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


def _to_limit(maximum: Maximum, start: Floats) -> Maximum | None:
    """The maximum in a further limit, if one can be proved, or else found by going on."""
    objective, optimum = maximum.objective, maximum.optimum
    if not optimum.evaluation.feasible:
        return None
    norms, reported = objective.scale.norms, maximum.problem.layout.transform
    travels = [None] if objective.family.concave else [None, optimum.parameters - start]
    for travel in travels:
        if limit := find_limit(objective, optimum, reported, known=maximum.limit, travel=travel):
            further = replace(maximum, limit=limit)
            # Go on from where the search stopped, unless that was at a bound, or so far out that
            # the finite part is lost in rounding.
            lost = objective.scale.span(optimum.parameters) > 1e6 * objective.scale.span(start)
            point = start if objective.bounded or lost else optimum.parameters
            further = further.continued(limit.finite_part(point, norms))
            tolerance = 1e-8 * objective.scale.gain * objective.scale.rows
            if np.isfinite(further.value) and further.value >= optimum.evaluation.value - tolerance:
                return further
    return None
