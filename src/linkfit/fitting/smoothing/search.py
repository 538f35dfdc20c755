"""Find the strengths of the penalty that maximise the restricted likelihood.

Each round climbs the criterion's guess within a trusted box, which costs no pass over the rows,
and then fits the model there. The guess has the true gradient where it is made, so the rounds end
at a true maximum; with many rows, after two or three. If they drag on, the guess is also given
the true curvature, at the price of one more fit for each curve.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.approach import approach
from linkfit.engine.objective import Evaluation
from linkfit.errors import ConvergenceError, listing
from linkfit.fitting.maximum import Maximum, maximise
from linkfit.fitting.problem import Problem
from linkfit.fitting.smoothing.criterion import Criterion, nuisances
from linkfit.fitting.smoothing.roughness import Roughness

_ENOUGH = 1e-9  # a gain in the criterion that is not worth another fit
_NOISE = 1e-6  # and what the fits' own tolerance can do to its value
_PLAIN_ROUNDS, _MOST_ROUNDS, _MOST_SWITCHES = 7, 100, 6
_STRIDE, _CONSTANT_STRIDE = 16.0, 4.0  # the furthest that a logarithm moves in one round
_PROBE = 1e-4

_Guess = Callable[[Floats], Evaluation]


def smoothest_maximum(problem: Problem) -> Maximum:
    """The penalised maximum at the strengths that REML chooses."""
    assert isinstance(problem.objective.penalty, Roughness)
    search = _Search(problem, problem.objective.penalty, nuisances(problem.layout))
    here, radius, switches, blocked = Criterion.of(search.first()), _STRIDE, 0, False
    guess: _Guess = here.guess
    for turn in range(_MOST_ROUNDS):
        point, foretold = _ascend(guess, here.point, *search.box(here.point, radius))
        length = float(np.abs(point - here.point).max())
        if foretold < _ENOUGH and radius > 0.01 * _PROBE:
            return search.finished(here)
        if radius <= 0.01 * _PROBE:
            break
        there = search.visit(here, point)
        blocked = blocked or there is None
        gain = -np.inf
        if there and there.dimensions == here.dimensions:
            gain = replace(there, spare=here.spare).value - here.value
        elif there:  # values on the two sides of a limit cannot be compared
            switches += 1
            if switches > _MOST_SWITCHES and length < _PROBE:
                return search.finished(here)
            gain = foretold if switches <= _MOST_SWITCHES else -np.inf
        noise = _NOISE + 1e-12 * abs(here.value)
        if there is None or gain < 0.05 * foretold - noise:
            radius = length / 4
            continue
        radius = min(max(radius, 3 * length), _STRIDE) if gain > foretold / 2 - noise else length
        here, guess = there, search.corrected(there) if turn >= _PLAIN_ROUNDS else there.guess
    search.check_finite(here)
    raise search.failure(on_edge=blocked)


@dataclass(frozen=True)
class _Search:
    """The fits that the search needs, at a `Criterion.point` each."""

    problem: Problem
    roughness: Roughness
    held: list[int]

    def first(self) -> Maximum:
        """A maximum inside the family's bounds, for which stiffer curves may be needed."""
        for stiffening in 0, 4, 8, 16:
            strengths = self.roughness.log_strengths + stiffening
            free = maximise(self._posed(strengths) if stiffening else self.problem)
            if free.edge:
                continue
            if not self.held:
                return free
            start = free.optimum.parameters.copy()
            if not np.isfinite([value for _, value in free.constants().values()]).all():
                start[self.held] = self.problem.starts[0][self.held]
            if held := self._refit(replace(free, limit=None), strengths, start):
                return held
        raise self.failure(on_edge=True)

    def box(self, point: Floats, radius: float) -> tuple[Floats, Floats]:
        """The lowest and the highest point to go to from this one."""
        reach = min(radius, _CONSTANT_STRIDE) * np.array([[-1], [1]])
        low, high = np.hstack([self.roughness.bounds, point[len(self.roughness.curves) :] + reach])
        return np.maximum(low, point - radius), np.minimum(high, point + radius)

    def visit(self, here: Criterion, point: Floats) -> Criterion | None:
        """The criterion at another point; None if the maximum there is on an edge, or is lost."""
        strengths = point[: len(self.roughness.curves)]
        maximum = self._refit(here.maximum, strengths, *here.foretold(point))
        return Criterion.of(maximum, here.spare) if maximum else None

    def corrected(self, here: Criterion) -> _Guess:
        """The guess, with the curvature that the true gradients nearby show it to lack."""
        lack = np.zeros((len(here.point),) * 2)
        for row, point in zip(lack, here.point + _PROBE * np.eye(len(lack)), strict=True):
            there = self.visit(here, point)
            if there and there.dimensions == here.dimensions:
                gradient = replace(there, spare=here.spare).guess(point).gradient
                row += (here.guess(point).gradient - gradient) / _PROBE
        # Of two measures of one entry the smaller is taken, lest noise steer a straight curve.
        return partial(_bent, here, np.where(np.abs(lack) < np.abs(lack.T), lack, lack.T))

    def finished(self, here: Criterion) -> Maximum:
        """The maximum with nothing held. A constant that has run off goes to its limit."""
        self.check_finite(here)
        if self.roughness.design_effects is not None:
            here = self._discounted(here, self.roughness.design_effects)
        problem = self._posed(here.roughness.log_strengths)
        if any(abs(shape.curvature) < _NOISE for shape in here.shapes):
            return maximise(problem)
        return replace(here.maximum, problem=problem)

    def check_finite(self, here: Criterion) -> None:
        """Refuse curves whose penalty has all but gone, and which still grow as it weakens."""
        scale, gradient = self.problem.objective.scale, here.guess(here.point).gradient
        fall = self.roughness.log_strengths - here.roughness.log_strengths
        runaway = []
        for place in np.flatnonzero((fall > 8) & (gradient[: len(fall)] < -0.01)):
            weaker, _ = here.foretold(here.point - np.eye(len(gradient))[place])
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

    def failure(self, *, on_edge: bool) -> ConvergenceError:
        """The error for a search that found no maximum."""
        family = self.problem.model.family
        if on_edge and self.problem.objective.bounded:
            return ConvergenceError(
                f"With the {family.link.name} link, the fitted mean runs into the edge of its "
                "range, where REML cannot choose a smoothness. Use a link that has no edge, such "
                f"as {'logit' if family.support == 'trials' else 'log'}, or a spline of fixed "
                "size, as ns(x, 3)."
            )
        return ConvergenceError(
            f"No best smoothness was found for {listing(c.name for c in self.roughness.curves)}. "
            "Check the variables for far outliers, or use a smaller k or fewer smooths."
        )

    def _discounted(self, here: Criterion, design_effects: Floats) -> Criterion:
        """Go on to where each curve's strength is best for a likelihood over its design effect.

        The curves then have different criteria, so each is moved in turn with the others held.
        """
        count, radius, last = len(design_effects), _CONSTANT_STRIDE, np.zeros_like(here.point)
        for _ in range(_MOST_ROUNDS):
            point, gain, box = here.point, 0.0, self.box(here.point, radius)
            for place, effect in enumerate(design_effects):
                moving = np.isin(np.arange(len(point)), [place, *range(count, len(point))])
                guess = replace(here, design_effect=effect).guess
                point, more = _ascend(guess, point, *np.where(moving, box, point))
                gain += more
            if gain < _ENOUGH or radius < _PROBE:
                break
            there, step = self.visit(here, point), point - here.point
            if there is None or step @ last < 0:
                radius = float(np.abs(step).max()) / 2
            here, last = there or here, step
        return here

    def _posed(self, log_strengths: Floats, constants: Floats | None = None) -> Problem:
        """The problem at these strengths and, if they are given, with its constants held."""
        objective = replace(self.problem.objective, penalty=self.roughness.at(log_strengths))
        starts = np.array(self.problem.starts)
        if constants is not None:
            objective = objective.holding(np.eye(starts.shape[1])[self.held])
            starts[:, self.held] = constants
        return replace(self.problem, objective=objective, starts=list(starts), pilot=None)

    def _refit(
        self, last: Maximum, log_strengths: Floats, start: Floats, information: Floats | None = None
    ) -> Maximum | None:
        """The maximum at other strengths, from a start that has the constants to be held."""
        problem = self._posed(log_strengths, start[self.held])
        # Once any shape is held, a separation is one at any strengths. Other limits may not be.
        lasting = bool(self.held) or problem.model.family.concave
        if last.limit is None or (last.limit.proved and lasting):
            maximum = replace(last, problem=problem)
            if self.problem.pilot and information is not None:
                start = approach(maximum.objective, start, information)[0]
            maximum = maximum.continued(start)
            if maximum.conditioning > 1e-10:
                return None if maximum.edge else maximum
        try:
            maximum = maximise(problem)
        except ConvergenceError:
            return None
        iterations = last.optimum.iterations + maximum.optimum.iterations
        maximum = replace(maximum, optimum=replace(maximum.optimum, iterations=iterations))
        return None if maximum.edge else maximum


def _bent(here: Criterion, curvature: Floats, point: Floats) -> Evaluation:
    pull = curvature @ (point - here.point)
    return here.guess(point) + Evaluation(-float(pull @ (point - here.point)) / 2, -pull, curvature)


def _ascend(function: _Guess, start: Floats, low: Floats, high: Floats) -> tuple[Floats, float]:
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
        for length in 0.5 ** np.arange(30):
            there = function(moved := (point + length * step).clip(low, high))
            if there.value > here.value:
                break
        else:
            break
        point, here = moved, there
    return point, here.value - first
