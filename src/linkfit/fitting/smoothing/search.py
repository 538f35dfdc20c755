"""Find the strengths of the penalty that maximise the restricted likelihood.

Each round climbs the criterion's guess, which costs no pass over the rows, and then fits the
model there. The guess has the true gradient where it is made, so the rounds end at a true maximum.
As in mgcv, a nuisance constant such as theta maximises the criterion too.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.approach import approach
from linkfit.engine.newton import Ending
from linkfit.engine.objective import Evaluation
from linkfit.errors import ConvergenceError, listing
from linkfit.fitting.maximum import Maximum, maximise
from linkfit.fitting.problem import Problem
from linkfit.fitting.smoothing.criterion import Criterion
from linkfit.fitting.smoothing.roughness import Roughness

_ENOUGH = 1e-9  # a gain in the criterion that is not worth another fit
_NOISE = 1e-6  # and what the fits' own tolerance can do to its value
_MOST_ROUNDS, _MOST_SWITCHES = 100, 6
_STRIDE = 16.0  # the furthest that a log strength moves in one round


class _Move(NamedTuple):
    """A change in the log strengths and in the held constants, and the gain foretold for it."""

    strengths: Floats
    constants: Floats
    gain: float


def smoothest_maximum(problem: Problem) -> Maximum:
    """The penalised maximum at the strengths that REML chooses."""
    search = _Search(problem)
    here, pace, switches = Criterion.of(search.first()), 1.0, 0
    for _ in range(_MOST_ROUNDS):
        move = search.proposal(here)
        if move.gain < _ENOUGH:
            return search.finished(here)
        length, there = search.follow(here, move, pace, may_switch=switches < _MOST_SWITCHES)
        if there is None:
            return search.finished(here)
        # The slopes at the two ends of a short move show how far the guess tends to overshoot.
        before, after = search.slope(here, move), search.slope(there, move)
        near = move.gain < 0.1 and before > after and there.dimensions == here.dimensions
        pace = float(np.clip(length * before / (before - after), 0.1, 4)) if near else 1.0
        switches += there.dimensions != here.dimensions
        here = there
    search.check_finite(here)
    raise ConvergenceError(
        f"The smoothness of {listing(curve.name for curve in search.roughness.curves)} did not "
        f"settle in {_MOST_ROUNDS} rounds. Use a smaller k, or fewer smooths."
    )


class _Search:
    """The fits that the search needs, in which nuisance constants are held."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.objective.penalty, Roughness)
        self.problem, self.roughness = problem, problem.objective.penalty
        layout = problem.layout
        pairs = zip(layout.family.predictors, layout.slices, strict=True)
        self.held = [own.start for predictor, own in pairs if predictor.nuisance]
        self.rows = np.eye(layout.size)[self.held]

    def first(self) -> Maximum:
        """A maximum inside the family's bounds, for which stiffer curves may be needed."""
        for stiffening in 0, 4, 8, 16:
            strengths = self.roughness.log_strengths + stiffening
            free = maximise(self._posed(strengths, None) if stiffening else self.problem)
            if free.edge:
                continue
            if not self.held:
                return free
            start = free.optimum.parameters.copy()
            if not np.isfinite([value for _, value in free.constants().values()]).all():
                start[self.held] = self.problem.starts[0][self.held]
            if held := self._refit(replace(free, limit=None), strengths, start):
                return held
        raise self._on_edge()

    def proposal(self, here: Criterion) -> _Move:
        """The move to the top of the guess."""
        start, (low, high) = here.roughness.log_strengths, self.roughness.bounds
        low, high = np.maximum(low, start - _STRIDE), np.minimum(high, start + _STRIDE)
        best, gain = _ascend(here.guess, start, low, high)
        constants = np.zeros(len(self.held))
        for place, row in enumerate(self.rows):
            _, slope, curvature = here.along(row)
            if abs(slope) > _ENOUGH:
                constants[place] = _stretched(slope / max(abs(curvature), abs(slope) / 4))
                gain += slope * constants[place] / 2
        return _Move(best - start, constants, gain)

    def slope(self, here: Criterion, move: _Move) -> float:
        """The criterion's own slope along a move."""
        slopes = [here.along(row)[1] for row in self.rows]
        gradient = here.guess(here.roughness.log_strengths).gradient
        return float(gradient @ move.strengths + move.constants @ slopes)

    def follow(
        self, here: Criterion, move: _Move, length: float, *, may_switch: bool
    ) -> tuple[float, Criterion | None]:
        """As much of a move as raises the criterion; None if no part of it does.

        Values on the two sides of a limit cannot be compared, so a switch is taken on trust.
        """
        blocked = False
        noise = _NOISE + 1e-12 * abs(here.value)
        while length > 1e-4:
            strengths = here.roughness.log_strengths + length * move.strengths
            strengths = strengths.clip(*self.roughness.bounds)
            start, information = here.foretold(strengths)
            for row, step in zip(self.rows, move.constants, strict=True):
                start += length * step * here.along(row)[0]
            maximum = self._refit(here.maximum, strengths, start, information)
            blocked = maximum is None
            if maximum:
                there = Criterion.of(maximum, here.spare)
                gain = replace(there, spare=here.spare).value - here.value
                switched = there.dimensions != here.dimensions
                if may_switch if switched else gain > 0.01 * length * move.gain - noise:
                    return length, there
            length /= 3
        if blocked:
            self.check_finite(here)
            raise self._on_edge()
        return 0.0, None

    def finished(self, here: Criterion) -> Maximum:
        """The maximum with nothing held. A constant that has run off goes to its limit."""
        self.check_finite(here)
        problem = self._posed(here.roughness.log_strengths, None)
        if any(abs(here.along(row)[2]) < _NOISE for row in self.rows):
            return maximise(problem)
        return replace(here.maximum, problem=problem)

    def check_finite(self, here: Criterion) -> None:
        """Refuse curves that grow without end as their penalty weakens."""
        scale, strengths = self.problem.objective.scale, here.roughness.log_strengths
        gradient, runaway = here.guess(strengths).gradient, []
        for place in np.flatnonzero(gradient < -0.01):
            weaker = here.foretold(strengths - np.eye(len(strengths))[place])[0]
            growth = scale.reach(weaker - here.maximum.optimum.parameters)
            if growth > 0.1 * scale.eta * scale.rows**0.5:
                runaway.append(self.roughness.curves[place].name)
        if runaway:
            raise ConvergenceError(
                f"The data are separated by {listing(runaway)}: the wigglier the curve, the more "
                f"rows of {self.problem.model.design.response.label!r} it predicts perfectly, so "
                "there is no best smoothness and no finite estimate. Use a smaller k, or a spline "
                "of fixed size, as ns(x, 3)."
            )

    def _posed(self, log_strengths: Floats, constants: Floats | None) -> Problem:
        """The problem at these strengths and, if they are given, with its constants held."""
        objective = replace(self.problem.objective, penalty=self.roughness.at(log_strengths))
        starts = np.array(self.problem.starts)
        if constants is not None:
            objective, starts[:, self.held] = objective.holding(self.rows), constants
        return replace(self.problem, objective=objective, starts=list(starts), pilot=None)

    def _refit(
        self, last: Maximum, log_strengths: Floats, start: Floats, information: Floats | None = None
    ) -> Maximum | None:
        """The maximum at other strengths; None if it is on an edge, or cannot be found."""
        problem = self._posed(log_strengths, start[self.held])
        # A concave likelihood has the same limit at any strengths. Another may not.
        if last.limit is None or last.conditional_model().family.concave:
            maximum = replace(last, problem=problem)
            objective = maximum.objective
            if self.problem.pilot and information is not None:
                start = approach(objective, start, information)[0]
            if objective.bounded and not objective.evaluate(start, 0).feasible:
                start = np.where(self.rows.any(axis=0), start, last.optimum.parameters)
            maximum = maximum.continued(start)
            if maximum.optimum.ending is Ending.CONVERGED and maximum.conditioning > 1e-10:
                return None if maximum.edge else maximum
        try:
            maximum = maximise(problem)
        except ConvergenceError:
            return None
        iterations = last.optimum.iterations + maximum.optimum.iterations
        maximum = replace(maximum, optimum=replace(maximum.optimum, iterations=iterations))
        return None if maximum.edge else maximum

    def _on_edge(self) -> ConvergenceError:
        family = self.problem.model.family
        if not self.problem.objective.bounded:
            return ConvergenceError(
                f"The {family.name} fit found no single maximum at the smoothness that the data "
                "call for. Use a smaller k, or fewer terms."
            )
        return ConvergenceError(
            f"With the {family.link.name} link, the fitted mean runs into the edge of its range, "
            "where REML cannot choose a smoothness. Use a link that has no edge, such as "
            f"{'logit' if family.support == 'trials' else 'log'}, or a spline of fixed size, as "
            "ns(x, 3)."
        )


def _ascend(
    function: Callable[[Floats], Evaluation], start: Floats, low: Floats, high: Floats
) -> tuple[Floats, float]:
    """The nearest maximum in a box, by Newton's method; and how much higher it is."""
    point, here = start, function(start)
    first = here.value
    for _ in range(100):
        free = np.where(here.gradient > 0, point < high, point > low)
        sizes, axes = np.linalg.eigh(here.information[np.ix_(free, free)])
        slopes, step = here.gradient[free] @ axes, np.zeros_like(point)
        step[free] = axes @ (slopes / np.maximum(np.abs(sizes), np.abs(slopes) / 2 + 1e-9))
        if step @ here.gradient < _ENOUGH / 10:
            break
        for length in 0.5 ** np.arange(12):
            there = function(moved := (point + length * step).clip(low, high))
            if there.value > here.value:
                break
        else:
            break
        point, here = moved, there
    return point, here.value - first


def _stretched(step: float) -> float:
    """Newton's step in a log shape, as one in the shape's reciprocal, which may reach 0."""
    return float(-np.log1p(-min(step, 0.98)))
