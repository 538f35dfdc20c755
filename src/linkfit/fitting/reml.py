"""Choose the smoothing parameters by restricted maximum likelihood.

Find the strengths of the penalty that maximise the restricted likelihood.

Each round climbs the criterion's guess within a trusted box, which costs no pass over the rows,
and then fits the model there. The guess has the true gradient where it is made, so the rounds end
at a true maximum; with many rows, after two or three. If they drag on, the guess is also given
the true curvature, at the price of one more fit for each curve.

Laplace's approximation to the restricted likelihood (Wood, 2011), for any family.

With ``S`` the penalty, ``H`` the observed information and ``b`` the penalised maximum, it is

    loglik(b) - b'Sb / 2 + log|S| / 2 - log|H + S| / 2,

all at the best dispersion. One fit gives its value and its gradient in the log strengths exactly.
It also gives a close guess at any other strengths, with no further pass over the rows: take the
likelihood to be quadratic, and the change in ``log|H + S|`` through ``H`` to be linear in ``b``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import exp, log
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.engine.linalg import factorised
from linkfit.engine.objective import Batch, Evaluation, Layout, RowLikelihood
from linkfit.engine.optimize import approach, spread
from linkfit.errors import ConvergenceError, DataError, counted, listing
from linkfit.families.base import Derivatives
from linkfit.fitting.maximize import Maximum, maximise
from linkfit.fitting.penalties import Roughness, predictor_covariances
from linkfit.fitting.problem import Problem


def nuisances(layout: Layout) -> list[int]:
    """The parameters, such as the log of theta, that maximise the criterion itself, as in mgcv.

    The penalised fits hold them.
    """
    pairs = zip(layout.family.predictors, layout.slices, strict=True)
    return [own.start for predictor, own in pairs if predictor.nuisance]


class Shape(NamedTuple):
    """How the parameters follow a log shape, and the criterion's slope and curvature in it."""

    path: Floats
    slope: float
    curvature: float

    def guess(self, change: float) -> Evaluation:
        """The gain from a change: quadratic in the shape's reciprocal, which may run to 0."""
        rate, bend = exp(-change), max(abs(self.curvature) - self.slope, 0.0)
        slope = self.slope - bend * (1 - rate)
        gain = (self.slope + slope) / 2 * (1 - rate)
        return Evaluation(
            gain, np.array([slope * rate]), np.array([[(slope + bend * rate) * rate]])
        )


@dataclass(frozen=True)
class Criterion:
    """The criterion at one penalised maximum, and near it."""

    maximum: Maximum
    roughness: Roughness

    inner: RowLikelihood
    """The objective of that maximum."""

    integrated: RowLikelihood
    """The same, free only in the parameters that are integrated out."""

    drift: Floats
    """The gradient of ``log|H + S|`` in the parameters."""

    spare: float | None
    """What the penalised deviance is divided by to give the dispersion, if that is estimated."""

    design_effect: float = 1.0
    """What the penalised likelihood is divided by, where the rows are not independent."""

    @staticmethod
    def of(maximum: Maximum, spare: float | None = None) -> "Criterion":
        """The criterion at a maximum, given a guess at `spare`."""
        inner, optimum = maximum.objective, maximum.optimum
        roughness, integrated = inner.penalty, _integrated(maximum)
        assert isinstance(roughness, Roughness)
        drift = np.zeros_like(optimum.parameters)
        if not inner.family.is_linear:
            root = spread(integrated, optimum.evaluation.information)
            drift = determinant_gradient(inner, optimum.parameters, root)
        criterion = Criterion(maximum, roughness, inner, integrated, drift, None)
        if inner.family.estimates_dispersion:
            return replace(criterion, spare=criterion._spare_rows(spare))
        return criterion

    @property
    def dimensions(self) -> int:
        """The number of parameters that are integrated out."""
        free = self.integrated.free
        return len(self.drift) if free is None else free.shape[1]

    @property
    def value(self) -> float:
        """The criterion itself, up to a constant."""
        return self.guess(self.point).value

    @cached_property
    def point(self) -> Floats:
        """What the criterion is a function of: the log strengths, and then any `nuisances`."""
        constants = self.maximum.optimum.parameters[nuisances(self.maximum.problem.layout)]
        return np.append(self.roughness.log_strengths, constants)

    @cached_property
    def shapes(self) -> list[Shape]:
        """The criterion along each of the `nuisances`."""
        here, shapes = self.maximum.optimum.evaluation, []
        for place in nuisances(self.maximum.problem.layout):
            root = spread(self.inner, here.information)
            path = -root @ (here.information[place] @ root)
            path[place] = 1
            tilt = -float(self.drift @ path) / 2
            # The determinant's curvature is taken as for a large shape, where alone it matters.
            slope, curvature = here.gradient @ path + tilt, path @ here.information @ path + tilt
            shapes.append(Shape(path, float(slope), float(curvature)))
        return shapes

    def guess(self, point: Floats) -> Evaluation:
        """The criterion at another `point`, with its derivatives."""
        count = len(self.roughness.curves)
        changes = zip(self.shapes, (point - self.point)[count:], strict=True)
        parts = [self._at_strengths(point[:count]), *(s.guess(change) for s, change in changes)]
        return Evaluation(
            sum(part.value for part in parts),
            np.hstack([part.gradient for part in parts]),
            block_diag(*(part.information for part in parts)),
        )

    def _at_strengths(self, log_strengths: Floats) -> Evaluation:
        here, shares = self.roughness, self.roughness.at(log_strengths).shares
        diagonal, start = shares.sum(axis=0), self.maximum.optimum.parameters
        information, root, step = self._moved(log_strengths)
        parameters = start + step
        pulls = shares * parameters
        penalties = pulls @ parameters
        moves = -(pulls @ root) @ root.T  # of the parameters, with each log strength

        # The penalised likelihood. At the start, the likelihood's gradient is the penalty's pull.
        bending = step @ information @ step - diagonal @ step**2
        gain = here.diagonal * start @ (step + start / 2) - (bending + penalties.sum()) / 2
        gradient, curvature = -penalties / 2, np.diag(penalties / 2) + pulls @ moves.T
        value = self.maximum.optimum.evaluation.value + gain
        if self.spare is not None:
            deviance = max(self._deviance - 2 * gain, 1e-12 * self._deviance)
            value, precision = -self.spare / 2 * log(deviance), self.spare / deviance
            gradient, curvature = gradient * precision, curvature * precision
            curvature -= np.outer(gradient, gradient) * 2 / self.spare
        value, gradient, curvature = (x / self.design_effect for x in (value, gradient, curvature))

        # The two determinants.
        log_determinant, covariance = self._inverted(information)
        ranks, shrinkage = (shares > 0).sum(axis=1), shares @ covariance.diagonal()
        value += (ranks @ log_strengths - log_determinant) / 2
        gradient += (ranks - shrinkage) / 2
        curvature += (np.diag(shrinkage) - shares @ covariance**2 @ shares.T) / 2

        # The change in the information.
        slopes, crossed = moves @ self.drift, shares * (root @ (self.drift @ root)) @ moves.T
        value -= self.drift @ step / 2
        gradient -= slopes / 2
        curvature += (np.diag(slopes) - crossed - crossed.T) / 2
        return Evaluation(float(value), gradient, curvature)

    def foretold(self, point: Floats) -> tuple[Floats, Floats]:
        """Where the maximum would be at another point, and the information there."""
        count = len(self.roughness.curves)
        information, _, step = self._moved(point[:count])
        for shape, change in zip(self.shapes, (point - self.point)[count:], strict=True):
            step = step + change * shape.path
        return self.maximum.optimum.parameters + step, information

    def _moved(self, log_strengths: Floats) -> tuple[Floats, Floats, Floats]:
        """The information at other strengths, a root of its inverse, and the parameters' step."""
        optimum, change = self.maximum.optimum, self.roughness.at(log_strengths).diagonal
        change = change - self.roughness.diagonal
        information = optimum.evaluation.information + np.diag(change)
        root = spread(self.inner, information)
        return information, root, -root @ (change * optimum.parameters @ root)

    def _inverted(self, information: Floats) -> tuple[float, Floats]:
        """The log-determinant and the inverse, over what is integrated out."""
        free, norms = self.integrated.free, self.inner.scale.norms
        block = information if free is None else free.T @ information @ free
        factor = factorised(block)
        root, volume = factor.inverse_root(), 2 * np.log(norms).sum()
        if free is not None:  # so that the choice of a basis for those directions is no matter
            root, volume = free @ root, np.linalg.slogdet(free.T * norms**2 @ free).logabsdet
        return factor.log_determinant() - volume, root @ root.T

    @property
    def _deviance(self) -> float:
        """The penalised deviance, kept above what rounding leaves of an exact fit."""
        optimum = self.maximum.optimum
        plain = np.abs(optimum.evaluation.information.diagonal()) * (self.roughness.diagonal == 0)
        sizes = np.abs(optimum.parameters) + self.inner.scale.eta / self.inner.scale.rows
        return max(-2 * optimum.evaluation.value, 0.0) + 1e-28 * plain @ sizes**2 + 1e-300

    def _spare_rows(self, guess: float | None) -> float:
        """The rows less the unpenalised coefficients, where the errors are normal or unknown.

        For another likelihood, the number that makes the dispersion maximise the criterion.
        """
        family, rows = self.inner.family, self.inner.scale.rows
        unpenalised = self.dimensions - int(np.count_nonzero(self.roughness.diagonal))
        if rows <= unpenalised:
            raise DataError(
                f"The straight part of the model already has {counted(unpenalised, 'coefficient')} "
                f"for {counted(rows, 'row')}, which leaves nothing to choose a smoothness by. "
                "Use fewer terms."
            )
        if family.is_linear or not family.has_likelihood:
            return rows - unpenalised
        spare, parameters = guess or rows - unpenalised, self.maximum.optimum.parameters
        for _ in range(30):  # Newton's method in the log of the dispersion
            first, second = perfect_fit(self.inner, parameters, self._deviance / spare)
            slope, curvature = (spare + unpenalised) / 2 + first, spare / 2 - second
            step = float(np.clip(slope / max(curvature, spare / 8), -1, 1))
            spare *= exp(-step)
            if abs(step) < 1e-4:
                break
        return spare


def _integrated(maximum: Maximum) -> RowLikelihood:
    """The objective, free only in the predictors that have a smooth.

    The others are maximised over. Integrating them would reward strengths for sending a shape or
    a share of zeros towards a limit, where the information vanishes.
    """
    objective, layout = maximum.objective, maximum.problem.layout
    assert isinstance(objective.penalty, Roughness)
    smoothed, norms = np.zeros(layout.size, dtype=bool), objective.scale.norms
    for own in layout.slices:
        smoothed[own] = objective.penalty.diagonal[own].any()
    held = np.eye(layout.size)[~smoothed]
    if objective.held is not None:
        rows = objective.held / norms
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        _, sizes, axes = np.linalg.svd(rows * smoothed, full_matrices=False)
        held = np.vstack([held, axes[sizes > 1e-8] * norms])
    return replace(objective, held=None).holding(held)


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
            if not np.isfinite([value for _, value in free.solution.constants().values()]).all():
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
                f"as {family.kind.safe_link}, or a spline of fixed "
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


_STEP = 1e-4  # of a central difference, whose error is then about 1e-9


def determinant_gradient(objective: RowLikelihood, parameters: Floats, root: Floats) -> Floats:
    """The gradient of the information's log-determinant, given a root of its inverse."""
    return objective.batches.sum(partial(_drift, objective, parameters, root))


def perfect_fit(
    objective: RowLikelihood, parameters: Floats, dispersion: float
) -> tuple[float, float]:
    """Two derivatives of a perfect fit's log-likelihood in the log of the dispersion.

    As in mgcv, a prior weight divides its row's dispersion.
    """
    family = objective.family

    def sums(batch: Batch) -> Floats:
        eta, outcome = objective.eta(batch, parameters), batch.outcome
        plain, shortfall = replace(outcome, prior=None), family.derivatives(outcome, eta, 0).value
        scales: list[Any] = [dispersion * np.exp(h) / outcome.precision for h in (-_STEP, 0, _STEP)]
        rows = [family.log_likelihood(plain, eta, scale) - shortfall / scale for scale in scales]
        return np.sum(outcome.copies * rows, axis=1, where=outcome.copies > 0)

    below, at, above = objective.batches.sum(sums)
    return (above - below) / (2 * _STEP), (above - 2 * at + below) / _STEP**2


def _drift(objective: RowLikelihood, parameters: Floats, root: Floats, batch: Batch) -> Floats:
    family, eta = objective.family, batch.eta(parameters)
    speed = None if objective.direction is None else batch.times(objective.direction)

    def rows_at(moved: Floats) -> Derivatives:
        if speed is not None:
            moved = family.limit(moved, lambda w: objective.scale.heading((w * speed).sum(axis=0)))
        return family.derivatives(batch.outcome, moved, 2)

    covariances = np.concatenate([predictor_covariances(batch, root, r) for r in batch.pieces()])
    slopes = np.zeros_like(eta)
    for k, unit in enumerate(np.eye(len(eta))[:, :, None]):
        step: Floats | float = _STEP * objective.scale.eta
        if k == 0 and objective.bounded:
            step = np.minimum(step, _STEP * objective.slack(batch, eta).clip(step * 1e-6))
        above, below = (rows_at(eta + unit * h).information for h in (step, -step))
        for i, j in above:
            if (covariance := covariances[:, i, j]).any():
                slopes[k] += (2 - (i == j)) * covariance * (above[i, j] - below[i, j]) / (2 * step)
    return batch.transpose_times([batch.outcome.weigh(slope) for slope in slopes])
