"""Newton's method with a line search, and a BFGS warm start for large data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from math import inf, log

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.linalg import Cholesky, factorise, factorise_modified
from linkfit.engine.objective import Evaluation, Objective, ProblemScale, RowBatch, RowLikelihood

MOST_ITERATIONS = 300


class Status(Enum):
    """Why an optimiser stopped."""

    CONVERGED = auto()
    DIVERGING = auto()
    """The value has stopped rising but the steps stay large: the maximum may be at infinity."""
    AT_BOUNDARY = auto()
    """The steps keep leaving the parameter space: the maximum may be on its boundary."""
    UNBOUNDED = auto()
    """The value has no upper limit, so there is no maximum that way."""
    FAILED = auto()


@dataclass(frozen=True)
class Optimum:
    """The point at which an optimiser stopped, and the objective there."""

    parameters: Floats
    evaluation: Evaluation
    status: Status
    iterations: int


def newton(
    objective: Objective,
    start: Floats,
    *,
    ignore_divergence: bool = False,
    rough: bool = False,
    unbounded: Callable[[Floats], bool] | None = None,
) -> Optimum:
    """Maximise by Newton's method with a line search, from a feasible start.

    With ``ignore_divergence``, it goes on even if the estimates seem to diverge. With ``rough``, it
    stops once a step is within the estimates' sampling error, which does not prove that a maximum
    exists. A slow search asks ``unbounded`` now and then whether it is rising without limit.
    """
    parameters, current = start, objective.evaluate(start, 2)
    if not current.feasible:
        return Optimum(parameters, current, Status.FAILED, 0)
    before: _NewtonStep | None = None  # the last step, if it was taken just as it was proposed
    infeasible_steps = 0
    for iteration in range(1, MOST_ITERATIONS + 1):
        if unbounded and iteration >= 30 and iteration % 10 == 0 and unbounded(parameters):
            return Optimum(parameters, current, Status.UNBOUNDED, iteration)
        step = _NewtonStep.at(objective, parameters, current)
        sampling_error = len(start) * rough_dispersion(objective, current) if rough else -inf
        if step.is_newton and (step.decrement < sampling_error or step.should_stop(before)):
            # The last step is free accuracy, except beside a bound, which it might cross.
            final = parameters if objective.barrier else parameters + step.vector
            return Optimum(final, current, Status.CONVERGED, iteration)
        if step.should_stop(before) or (step.diverges(before) and not ignore_divergence):
            return Optimum(parameters, current, Status.DIVERGING, iteration)

        # Down an exponential tail, Newton takes the same step again and again. Take several at
        # once, but never twice running: an ordinary step must undo what that does to the rest.
        multiple = 1 if objective.bounded else step.multiple(before)
        vector = multiple * step.vector
        length, trial, hit_bound = _line_search(
            objective, parameters, current, vector, 2, step.is_rounding
        )
        infeasible_steps += hit_bound
        if objective.bounded and not objective.barrier and infeasible_steps > 6:
            return Optimum(parameters, current, Status.AT_BOUNDARY, iteration)
        if length == 0:
            status = (
                Status.CONVERGED
                if step.is_small and step.is_rounding and step.is_newton
                else Status.FAILED
            )
            return Optimum(parameters, current, status, iteration)
        parameters, current = parameters + length * vector, trial
        before = step if length * multiple == 1 else None
    return Optimum(parameters, current, Status.FAILED, MOST_ITERATIONS)


def bfgs_warm_start(
    objective: RowLikelihood, start: Floats, information: Floats, pilot: RowLikelihood | None = None
) -> tuple[Floats, int]:
    """Run BFGS, preconditioned by an approximate information matrix such as a subsample's.

    ``pilot`` is that subsample's objective, from which the matrix can be renewed.
    Returns the last point and the iteration count. It stops early if progress is slow, and does not
    establish convergence: Newton's method continues from its result.
    """
    if not objective.batches.in_memory:
        return start, 0  # fetching the rows is the cost of a pass, whatever is made of them
    parameters, solve = start, _newton_solver(objective, information)
    current, previous, steps = objective.evaluate(start, 1), inf, 0
    relative_cost = objective.batches.ask(_information_cost)
    secants: list[tuple[Floats, Floats]] = []
    while current.feasible:
        step = _bfgs_step(current.gradient, solve, secants)
        # A slow first step means that the sample's estimates were far out, as for a rare level.
        slow = steps == 1 and pilot and step @ current.gradient > 2 * _best_rate(pilot) * previous
        if pilot and slow and (sampled := pilot.evaluate(parameters, 2)).feasible:
            solve = _newton_solver(objective, scaled_information(pilot, sampled, objective))
            step, secants = solve(current.gradient), []
        decrement = float(step @ current.gradient)
        target, rate = _decrement_tolerance(objective, current), decrement / previous
        enough = decrement <= target or 0 < rate * decrement <= target / 4
        if enough and objective.scale.is_negligible(2 * rate**0.5 * step):
            return parameters + step, steps + 1  # at the rate seen so far, this step is enough
        if rate > 0.5 or target == 0:
            break
        # The exact information pays once it will hardly change again, if many steps remain.
        near = target < decrement < 1e-4 * abs(current.value)
        refresh = near and rate > 0 and log(target / decrement) / log(rate) > relative_cost + 2
        length, trial, _ = _line_search(objective, parameters, current, step, 2 if refresh else 1)
        if length == 0:
            break
        step, change = length * step, current.gradient - trial.gradient
        if refresh:
            solve, secants, relative_cost = _newton_solver(objective, trial.information), [], inf
        elif step @ change > 0:
            secants.append((step, change))
        parameters, current, previous, steps = parameters + step, trial, decrement, steps + 1
    return parameters, steps


def scaled_information(pilot: RowLikelihood, found: Evaluation, whole: RowLikelihood) -> Floats:
    """Estimate the information in all the rows from what was found in a subsample."""
    return found.information * (whole.scale.rows / pilot.scale.rows)


def _best_rate(pilot: RowLikelihood) -> float:
    """The factor by which a step shrinks the decrement, if sampling error is all that slows it."""
    return len(pilot.scale.norms) / pilot.scale.rows


def _decrement_tolerance(objective: Objective, current: Evaluation) -> float:
    """The convergence tolerance for the Newton decrement.

    It is the gain from a step of 1e-7 standard errors or, with many rows, one that rounding hides.
    """
    return abs(current.value) * max(1e-14 / objective.scale.rows, 1e-16)


def rough_dispersion(objective: Objective, current: Evaluation) -> float:
    """The mean deviance: a rough dispersion that serves for any family and weights."""
    return 2 * abs(current.value) / objective.scale.rows


def factor_information(objective: Objective, information: Floats) -> Cholesky | None:
    """Cholesky-factorise the information in the free directions; None unless it is definite."""
    return Cholesky.of(_restrict(objective, information))


def covariance_factor(objective: Objective, information: Floats) -> Floats:
    """A matrix ``R`` with ``R @ R.T`` the inverse information; 0 in constrained directions."""
    restricted = _restrict(objective, information)
    root = factorise(restricted).inverse_root()
    return root if objective.free is None else objective.free @ root


def _newton_solver(objective: Objective, information: Floats) -> Callable[[Floats], Floats]:
    """Return the function from a gradient to the Newton step that satisfies the constraints."""
    return partial(_solve, objective, factorise(_restrict(objective, information)))


@dataclass(frozen=True)
class _NewtonStep:
    """A proposed step, and the convergence tests on it.

    A small decrement proves nothing by itself, since a likelihood with no finite maximum rises ever
    more slowly. So the step must also be small in the linear predictors.
    """

    vector: Floats
    is_newton: bool
    """Whether it is an unmodified Newton step, from a positive definite information matrix."""

    decrement: float
    """The Newton decrement: twice the predicted increase in the objective."""

    gain_is_negligible: bool
    """Whether the decrement is below the tolerance."""

    norm: float
    predictor_norm: float
    scale: ProblemScale

    @staticmethod
    def at(objective: Objective, parameters: Floats, current: Evaluation) -> "_NewtonStep":
        vector, is_newton = _ascent_step(objective, parameters, current)
        scale, decrement = objective.scale, float(vector @ current.gradient)
        tolerance = min(_decrement_tolerance(objective, current), 1e-4 * objective.barrier or inf)
        sizes = scale.step_norm(vector), scale.predictor_norm(parameters)
        return _NewtonStep(vector, is_newton, decrement, decrement <= tolerance, *sizes, scale)

    @property
    def is_small(self) -> bool:
        """Whether every linear predictor moves less than one that is diverging would."""
        return self.norm <= 1e-3 * self.scale.eta + 1e-11 * self.predictor_norm

    @property
    def is_rounding(self) -> bool:
        """Whether the step may be rounding error, too small for a line search to judge."""
        return self.norm <= 1e-9 * self.predictor_norm

    def should_stop(self, before: "_NewtonStep | None") -> bool:
        """Whether to stop: the tolerance is met, or rounding error prevents further progress."""
        precise = (
            self.gain_is_negligible and self.norm <= 1e-6 * self.scale.eta * self.scale.rows**0.5
        )
        precise = precise and self.scale.is_negligible(self.vector)
        stuck = self.norm <= 1e-15 * self.predictor_norm or (
            before is not None and self.decrement >= before.decrement
        )
        return self.is_small and (
            precise or (stuck and (self.is_rounding or self.gain_is_negligible))
        )

    def change(self, before: "_NewtonStep | None") -> float:
        """How much it differs from the previous step, relative to its own size."""
        if before is None or not self.norm:
            return inf
        return self.scale.step_norm(self.vector - before.vector) / self.norm

    def multiple(self, before: "_NewtonStep | None") -> float:
        """How many times over to take a step that repeats, short of where the gain is too small.

        On an exponential tail, steps that differ by ``exp(-k)`` are about ``k`` from any maximum.
        """
        if not (change := self.change(before)) < 0.1:
            return 1
        if self.decrement <= self._stalled:
            return 4
        return max(4, -log(max(change, self._stalled / self.decrement, 1e-9)))

    def diverges(self, before: "_NewtonStep | None") -> bool:
        """Whether the objective has stopped rising while the steps stay large."""
        stalling = self.decrement <= self._stalled and self.change(before) < 0.6
        return (self.gain_is_negligible or stalling) and not self.is_small

    @property
    def _stalled(self) -> float:
        return 1e-10 * self.scale.row_loglik


def _restrict(objective: Objective, information: Floats) -> Floats:
    free = objective.free
    return information if free is None else free.T @ information @ free


def _solve(objective: Objective, factor: Cholesky, gradient: Floats) -> Floats:
    free = objective.free
    return factor.solve(gradient) if free is None else free @ factor.solve(gradient @ free)


def _ascent_step(
    objective: Objective, parameters: Floats, current: Evaluation
) -> tuple[Floats, bool]:
    """Return an ascent step, and whether it is an unmodified Newton step.

    The fallbacks are Fisher scoring, then an information matrix that is made positive definite.
    """
    scale, factor = objective.scale, factor_information(objective, current.information)
    is_newton = factor is not None
    if factor is None and objective.has_fisher and not objective.barrier:
        current = replace(
            current, information=objective.evaluate(parameters, 2, fisher=True).information
        )
        factor = (
            factor_information(objective, current.information) if current.information.ndim else None
        )
    if current.information.ndim == 0:
        current = replace(current, information=np.diag(scale.norms**2))
    factor = factor or factorise_modified(_restrict(objective, current.information))
    step = _solve(objective, factor, current.gradient)

    # Where the likelihood is nearly flat the step is far too long. Levenberg's damping bounds it.
    longest = 10 * scale.predictor_norm(parameters)
    scaled = step * scale.norms
    if not scaled @ scaled <= longest * longest:
        damping = np.hypot.reduce(current.gradient / scale.norms, initial=0) / longest
        damped = current.information + np.diag(damping * scale.norms**2)
        return _newton_solver(objective, damped)(current.gradient), False
    return step, is_newton


def _line_search(
    objective: Objective,
    parameters: Floats,
    current: Evaluation,
    step: Floats,
    order: int,
    trusted: bool = False,
) -> tuple[float, Evaluation, bool]:
    """Backtrack until the Armijo condition holds. A ``trusted`` step need only be feasible.

    Returns the step length (0 on failure), the objective there, and whether any trial was
    infeasible.
    """
    slope = float(step @ current.gradient)
    noise = 1e-11 * abs(current.value) + 1e-13 * objective.scale.row_loglik * objective.scale.rows
    length, hit_bound = 1.0, False
    while length > 1e-18:
        asked = order if length == 1 else 0
        trial = objective.evaluate(parameters + length * step, asked)
        hit_bound |= not trial.feasible
        gain = trial.value - current.value
        if gain >= 1e-4 * length * slope - noise or (trusted and trial.feasible):
            if asked != order:
                trial = objective.evaluate(parameters + length * step, order)
            if trial.feasible:
                return length, trial, hit_bound
        length /= 2
    return 0.0, current, hit_bound


def _bfgs_step(
    gradient: Floats, solve: Callable[[Floats], Floats], secants: Sequence[tuple[Floats, Floats]]
) -> Floats:
    """Compute the BFGS step from the earlier steps and the changes in gradient along them.

    This is the two-loop recursion (Nocedal 1980), which never forms an inverse.
    """
    alphas = []
    for step, change in reversed(secants):
        alphas.append(step @ gradient / (step @ change))
        gradient = gradient - alphas[-1] * change
    result = solve(gradient)
    for (step, change), alpha in zip(secants, reversed(alphas), strict=True):
        result += (alpha - change @ result / (step @ change)) * step
    return result


def _information_cost(batch: RowBatch) -> float:
    """Roughly how many gradients cost as much as one information matrix."""
    blocks = [matrix.blocks for matrix in batch.matrices]
    return 1.5 + sum(len(each.numeric) + 12 * len(each.coded) for each in blocks) / 35
