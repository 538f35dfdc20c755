"""Newton's method with a line search, and a BFGS warm start for large data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from math import inf, log

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.linalg import Cholesky, factorised, made_definite
from linkfit.engine.objective import Batch, Evaluation, Objective, RowLikelihood, Scale

MOST_ITERATIONS = 300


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


def negligible_gain(objective: Objective, here: Evaluation) -> float:
    """That of a step of 1e-7 standard errors or, with many rows, one that rounding hides."""
    return abs(here.value) * max(1e-14 / objective.scale.rows, 1e-16)


def rough_dispersion(objective: Objective, here: Evaluation) -> float:
    """The mean deviance: what makes an information a precision, whatever the family and weights."""
    return 2 * abs(here.value) / objective.scale.rows


def curvature(objective: Objective, information: Floats) -> Cholesky | None:
    """The factor of the information in the objective's free directions, if it is definite."""
    return Cholesky.of(_restricted(objective, information))


def spread(objective: Objective, information: Floats) -> Floats:
    """A root of the inverse information, with no spread in what the objective holds."""
    restricted = _restricted(objective, information)
    root = factorised(restricted).inverse_root()
    return root if objective.free is None else objective.free @ root


def solver(objective: Objective, information: Floats) -> Callable[[Floats], Floats]:
    """The function from a gradient to Newton's step, which leaves alone what is held."""
    return partial(_solve, objective, factorised(_restricted(objective, information)))


@dataclass(frozen=True)
class _Step:
    """A proposed step, and what its size says about the search.

    A small gain proves nothing by itself, since a likelihood that rises for ever does so ever
    more slowly. So the step must also be small in the linear predictors.
    """

    vector: Floats
    regular: bool
    """Whether it is Newton's own, from an information matrix that is positive definite."""

    gain: float
    """Twice the gain that it promises: Newton's decrement."""

    exhausted: bool
    """Whether that gain is not worth having."""

    reach: float
    span: float
    scale: Scale

    @staticmethod
    def at(objective: Objective, parameters: Floats, here: Evaluation) -> "_Step":
        vector, regular = _uphill(objective, parameters, here)
        scale, gain = objective.scale, float(vector @ here.gradient)
        enough = min(negligible_gain(objective, here), 1e-4 * objective.barrier or inf)
        sizes = scale.reach(vector), scale.span(parameters)
        return _Step(vector, regular, gain, gain <= enough, *sizes, scale)

    @property
    def settled(self) -> bool:
        """Whether no row still moves as it would on its way to a limit."""
        return self.reach <= 1e-3 * self.scale.eta + 1e-11 * self.span

    @property
    def tiny(self) -> bool:
        """Whether the step may be mere rounding, so that the value cannot judge it."""
        return self.reach <= 1e-9 * self.span

    def is_last(self, before: "_Step | None") -> bool:
        """Whether the search is done: as precise as asked, or as precise as rounding allows."""
        precise = self.exhausted and self.reach <= 1e-6 * self.scale.eta * self.scale.rows**0.5
        precise = precise and self.scale.spares_every_row(self.vector)
        stuck = self.reach <= 1e-15 * self.span or (before is not None and self.gain >= before.gain)
        return self.settled and (precise or (stuck and (self.tiny or self.exhausted)))

    def repeats(self, before: "_Step | None", within: float) -> bool:
        """Whether the step before was the same, to within this share."""
        return bool(before and self.scale.reach(self.vector - before.vector) < within * self.reach)

    def drifts(self, before: "_Step | None") -> bool:
        """Whether the gains have dried up while the steps go on."""
        crawling = self.repeats(before, 0.6) and self.gain <= 1e-10 * self.scale.gain
        return (self.exhausted or crawling) and not self.settled


def newton(
    objective: Objective, start: Floats, *, patient: bool = False, rough: bool = False
) -> Optimum:
    """Climb from a feasible start to the nearest maximum.

    A ``patient`` search never concludes that it is drifting. A ``rough`` one is done once a
    step is no longer than the estimates' own error, which proves nothing about a maximum.
    """
    parameters, here = start, objective.evaluate(start, 2)
    if not here.feasible:
        return Optimum(parameters, here, Ending.FAILED, 0)
    before: _Step | None = None  # the last step, if it was taken just as it was proposed
    obstacles = 0
    for iteration in range(1, MOST_ITERATIONS + 1):
        step = _Step.at(objective, parameters, here)
        noise = len(start) * rough_dispersion(objective, here) if rough else -inf
        if step.regular and (step.gain < noise or step.is_last(before)):
            # The last step is free accuracy, except beside a bound, which it might cross.
            final = parameters if objective.barrier else parameters + step.vector
            return Optimum(final, here, Ending.CONVERGED, iteration)
        if step.is_last(before) or (step.drifts(before) and not patient):
            return Optimum(parameters, here, Ending.DRIFTING, iteration)

        # Down an exponential tail, Newton takes the same step again and again. Take several at
        # once, but never twice running: an ordinary step must undo what that does to the rest.
        stride = 4 if step.repeats(before, 0.1) and not objective.bounded else 1
        vector = stride * step.vector
        share, there, obstructed = line_search(objective, parameters, here, vector, 2, step.tiny)
        obstacles += obstructed
        if objective.bounded and not objective.barrier and obstacles > 6:
            return Optimum(parameters, here, Ending.BLOCKED, iteration)
        if share == 0:
            ending = (
                Ending.CONVERGED if step.settled and step.tiny and step.regular else Ending.FAILED
            )
            return Optimum(parameters, here, ending, iteration)
        parameters, here = parameters + share * vector, there
        before = step if share * stride == 1 else None
    return Optimum(parameters, here, Ending.FAILED, MOST_ITERATIONS)


def _restricted(objective: Objective, information: Floats) -> Floats:
    free = objective.free
    return information if free is None else free.T @ information @ free


def _solve(objective: Objective, factor: Cholesky, gradient: Floats) -> Floats:
    free = objective.free
    return factor.solve(gradient) if free is None else free @ factor.solve(gradient @ free)


def _uphill(objective: Objective, parameters: Floats, here: Evaluation) -> tuple[Floats, bool]:
    """An uphill step, and whether it is Newton's own."""
    scale, factor = objective.scale, curvature(objective, here.information)
    regular = factor is not None
    if factor is None and objective.has_fisher and not objective.barrier:
        here = replace(here, information=objective.evaluate(parameters, 2, fisher=True).information)
        factor = curvature(objective, here.information) if here.information.ndim else None
    if here.information.ndim == 0:
        here = replace(here, information=np.diag(scale.norms**2))
    factor = factor or made_definite(_restricted(objective, here.information))
    step = _solve(objective, factor, here.gradient)

    # Where the likelihood is nearly flat the step is absurd. Levenberg's damping bounds it.
    longest = 10 * scale.span(parameters)
    scaled = step * scale.norms
    if not scaled @ scaled <= longest * longest:
        damping = np.linalg.norm(here.gradient / scale.norms) / longest
        damped = here.information + np.diag(damping * scale.norms**2)
        return solver(objective, damped)(here.gradient), False
    return step, regular


def line_search(
    objective: Objective,
    parameters: Floats,
    here: Evaluation,
    step: Floats,
    order: int,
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


def approach(objective: RowLikelihood, start: Floats, information: Floats) -> tuple[Floats, int]:
    """A point near the maximum, by BFGS from a rough information matrix; and the steps taken.

    This proves nothing, and stops short if progress is slow: Newton's method goes on from here.
    """
    if not objective.batches.in_memory:
        return start, 0  # fetching the rows is the cost of a pass, whatever is made of them
    parameters, solve = start, solver(objective, information)
    here, previous, steps = objective.evaluate(start, 1), inf, 0
    price = objective.batches.ask(_price_of_information)
    secants: list[tuple[Floats, Floats]] = []
    while here.feasible:
        step = _bfgs_step(here.gradient, solve, secants)
        decrement = float(step @ here.gradient)
        target, rate = negligible_gain(objective, here), decrement / previous
        enough = decrement <= target or 0 < rate * decrement <= target / 4
        if enough and objective.scale.spares_every_row(2 * rate**0.5 * step):
            return parameters + step, steps + 1  # at the rate seen so far, this step is enough
        if rate > 0.5 or target == 0:
            break
        # The exact information pays once it will hardly change again, if many steps remain.
        near = target < decrement < 1e-4 * abs(here.value)
        refresh = near and rate > 0 and log(target / decrement) / log(rate) > price + 2
        length, there, _ = line_search(objective, parameters, here, step, 2 if refresh else 1)
        if length == 0:
            break
        step, change = length * step, here.gradient - there.gradient
        if refresh:
            solve, secants, price = solver(objective, there.information), [], inf
        elif step @ change > 0:
            secants.append((step, change))
        parameters, here, previous, steps = parameters + step, there, decrement, steps + 1
    return parameters, steps


def _bfgs_step(
    gradient: Floats, solve: Callable[[Floats], Floats], secants: Sequence[tuple[Floats, Floats]]
) -> Floats:
    """Newton's step, corrected by each earlier step and the fall in the gradient along it.

    This is the two-loop recursion (Nocedal 1980), which never writes an inverse out.
    """
    shares = []
    for step, change in reversed(secants):
        shares.append(step @ gradient / (step @ change))
        gradient = gradient - shares[-1] * change
    result = solve(gradient)
    for (step, change), share in zip(secants, reversed(shares), strict=True):
        result += (share - change @ result / (step @ change)) * step
    return result


def _price_of_information(batch: Batch) -> float:
    """Roughly how many gradients cost as much as one information matrix."""
    blocks = [matrix.blocks for matrix in batch.matrices]
    return 1.5 + sum(len(own.numeric) + 12 * len(own.coded) for own in blocks) / 35
