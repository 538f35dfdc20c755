"""Newton's method, with a line search that stays feasible."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from math import inf

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.linear import Cholesky, made_definite
from linkfit.engine.objective import Evaluation, Objective

MOST_ITERATIONS = 300

TOLERANCE = 1e-14
"""The squared length, in standard errors, of a step that is not worth checking."""


class Ending(Enum):
    """Why a search stopped."""

    CONVERGED = auto()
    DRIFTING = auto()
    """The gains have dried up but the steps have not: the maximum may be at infinity."""
    BLOCKED = auto()
    """The steps keep leaving the parameter space: the maximum may be on its edge."""
    FAILED = auto()


@dataclass(frozen=True)
class Optimum:
    """Where a search stopped, and the objective there."""

    parameters: Floats
    evaluation: Evaluation
    ending: Ending
    iterations: int


def curvature(objective: Objective, information: Floats) -> Cholesky | None:
    """The factor of the information in the objective's free directions, if it is definite."""
    return Cholesky.of(_restricted(objective, information))


def spread(objective: Objective, information: Floats) -> Floats:
    """A root of the inverse information, with no spread in what the objective holds."""
    restricted = _restricted(objective, information)
    root = (Cholesky.of(restricted) or made_definite(restricted)).inverse_root()
    return root if objective.free is None else objective.free @ root


def newton(objective: Objective, start: Floats, *, patient: bool = False) -> Optimum:
    """Climb from a feasible start to the nearest maximum.

    A small gain proves nothing by itself, since a likelihood that rises for ever does so ever
    more slowly. So the search has converged only once the step is also small in the linear
    predictors. A ``patient`` search never concludes that it is drifting.
    """
    scale, parameters = objective.scale, start
    here = objective.evaluate(parameters, 2)
    if not here.feasible:
        return Optimum(parameters, here, Ending.FAILED, 0)
    previous, obstacles, last_step, repeats = inf, 0, np.zeros_like(start), 0
    for iteration in range(1, MOST_ITERATIONS + 1):
        step, regular = _step(objective, parameters, here)
        decrement = float(step @ here.gradient)
        reach, span = scale.reach(step), scale.span(parameters)
        settled = reach <= 1e-3 * scale.eta + 1e-11 * span
        enough = min(TOLERANCE * abs(here.value) / scale.rows, 1e-4 * objective.barrier or inf)
        exhausted = decrement <= enough
        precise = exhausted and reach <= 1e-6 * scale.eta * scale.rows**0.5
        # A step this small may be nothing but rounding, and the value cannot judge it.
        tiny = reach <= 1e-9 * span
        stalled = (tiny or exhausted) and (decrement >= previous or reach <= 1e-15 * span)
        if settled and (precise or stalled):
            if not regular:
                return Optimum(parameters, here, Ending.DRIFTING, iteration)
            # The last step is free accuracy, except beside a bound, which it might cross.
            final = parameters if objective.barrier else parameters + step
            return Optimum(final, here, Ending.CONVERGED, iteration)
        repeats = repeats + 1 if scale.reach(step - last_step) < 0.6 * reach else 0
        crawling = exhausted or (repeats and decrement <= 1e-10 * scale.gain)
        if crawling and not settled and not patient:
            return Optimum(parameters, here, Ending.DRIFTING, iteration)

        # Down an exponential tail, Newton takes the same step again and again. Take several at
        # once, but never twice running: an ordinary step must undo what that does to the rest.
        steady = repeats > 1 and scale.reach(step - last_step) < 0.1 * reach
        last_step = step
        if steady and not objective.bounded:
            step, repeats = 4 * step, 0
        length, there, obstructed = line_search(objective, parameters, here, step, 2, trusted=tiny)
        obstacles += obstructed
        if objective.bounded and not objective.barrier and obstacles > 6:
            return Optimum(parameters, here, Ending.BLOCKED, iteration)
        if length == 0:
            ending = Ending.CONVERGED if settled and tiny and regular else Ending.FAILED
            return Optimum(parameters, here, ending, iteration)
        parameters, here = parameters + length * step, there
        previous = decrement if length == 1 else inf
    return Optimum(parameters, here, Ending.FAILED, MOST_ITERATIONS)


def _restricted(objective: Objective, information: Floats) -> Floats:
    free = objective.free
    return information if free is None else free.T @ information @ free


def _step(objective: Objective, parameters: Floats, here: Evaluation) -> tuple[Floats, bool]:
    """An uphill step, and whether it is Newton's own."""
    free, scale = objective.free, objective.scale
    gradient = here.gradient if free is None else here.gradient @ free

    def solve(factor: Cholesky) -> Floats:
        return factor.solve(gradient) if free is None else free @ factor.solve(gradient)

    factor = curvature(objective, here.information)
    regular = factor is not None
    if factor is None and objective.family.has_fisher and not objective.barrier:
        here = replace(here, information=objective.evaluate(parameters, 2, fisher=True).information)
        factor = curvature(objective, here.information) if here.information.ndim else None
    if here.information.ndim == 0:
        here = replace(here, information=np.diag(scale.norms**2))
    step = solve(factor or made_definite(_restricted(objective, here.information)))

    # Where the likelihood is nearly flat the step is absurd. Levenberg's damping bounds it.
    longest = 10 * scale.span(parameters)
    if not np.linalg.norm(step * scale.norms) <= longest:
        damping = np.linalg.norm(here.gradient / scale.norms) / longest
        damped = _restricted(objective, here.information + np.diag(damping * scale.norms**2))
        return solve(Cholesky.of(damped) or made_definite(damped)), False
    return step, regular


def line_search(
    objective: Objective,
    parameters: Floats,
    here: Evaluation,
    step: Floats,
    order: int,
    *,
    trusted: bool = False,
) -> tuple[float, Evaluation, bool]:
    """The share of the step to take, or 0; the objective there; and whether it met a bound.

    A ``trusted`` step need only be feasible.
    """
    slope = float(step @ here.gradient)
    noise = 1e-11 * abs(here.value) + 1e-13 * objective.scale.gain * objective.scale.rows
    length, obstructed = 1.0, False
    while length > 1e-18:
        asked = order if length == 1 else 0
        there = objective.evaluate(parameters + length * step, asked)
        obstructed |= not there.feasible
        gain = there.value - here.value
        if gain >= 1e-4 * length * slope - noise or (trusted and there.feasible):
            if asked != order:
                there = objective.evaluate(parameters + length * step, order)
            if there.feasible:
                return length, there, obstructed
        length /= 2
    return 0.0, here, obstructed
