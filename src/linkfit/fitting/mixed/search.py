"""Maximise a marginal likelihood: scoring, then BFGS, and then a check of the true curvature.

Convergence is judged by the Newton decrement, which no rescaling of the data changes. A variance of
0 is always a stationary point, so the curvature there must also be that of a maximum.
"""

from dataclasses import dataclass, replace

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.engine.linalg import factorise
from linkfit.fitting.mixed.likelihood import MarginalEvaluation, MarginalLikelihood

_MOST_ITERATIONS, _MOST_RESTARTS = 300, 12
_DIFFERENCE = 1e-3  # the step for the Hessian, in standard errors
_FEW_ROWS = 20_000  # with more, forward differences are accurate enough
_FLAT = 1e-4  # of the curvature that the search expected, what differences cannot tell from 0


class NoMaximumError(ArithmeticError):
    """The search failed. It holds the best point that was reached, if there was one."""

    def __init__(self, reached: "MixedMaximum | None" = None) -> None:
        self.reached = reached


@dataclass(frozen=True)
class MixedMaximum:
    """Where a search stopped, and what it learned of the curvature there."""

    likelihood: MarginalLikelihood
    evaluation: MarginalEvaluation

    information: Floats
    """An approximation to minus the Hessian."""

    iterations: int = 0
    converged: bool = False

    @property
    def point(self) -> Floats:
        """The parameters."""
        return self.evaluation.point

    @property
    def value(self) -> float:
        """The marginal log-likelihood, up to a constant."""
        return self.evaluation.value

    def approximate_root(self) -> Floats:
        """A root of the inverse of `information`, in the free directions."""
        return self.likelihood.inverse_root(self.information)

    @cached_attribute
    def curvature(self) -> tuple[Floats, Floats]:
        """Free directions in which the observed information is diagonal, and its values there.

        They are found by differences of the gradient, and are 1 where `information` is right.
        """
        likelihood, centre = self.likelihood, self.evaluation
        root, central = self.approximate_root(), likelihood.rows <= _FEW_ROWS
        sizes = np.abs(root / likelihood.reach(self.point)[:, None]).max(axis=0)
        columns = []
        for direction, size in zip(root.T, sizes, strict=True):
            length = _DIFFERENCE / max(size, 1)
            ahead = likelihood.at(self.point + length * direction, centre)
            behind = likelihood.at(self.point - length * direction, centre) if central else centre
            if not (ahead and behind):
                raise NoMaximumError(self)
            columns.append((behind.gradient - ahead.gradient) @ root / (length * (1 + central)))
        observed = np.reshape(columns, (len(columns),) * 2)
        values, axes = np.linalg.eigh((observed + observed.T) / 2)
        return root @ axes, values

    @cached_attribute
    def root(self) -> Floats:
        """A root of the inverse observed information, without any direction that is flat."""
        directions, values = self.curvature
        return directions[:, values > _FLAT] / np.sqrt(values[values > _FLAT])

    @property
    def undetermined(self) -> Booleans:
        """Which parameters move along a direction in which the likelihood is flat."""
        directions, values = self.curvature
        squares = directions**2
        return np.asarray(squares[:, values <= _FLAT].sum(axis=1) > 0.01 * squares.sum(axis=1))

    def observed_information(self, least: float = 0.01) -> Floats:
        """Minus the Hessian in the free directions, and at least this share of `information`."""
        (directions, values), expected = self.curvature, _definite(self.information)
        duals = expected @ directions
        return np.asarray(expected + duals * (np.abs(values).clip(least) - 1) @ duals.T)


def ascend(
    likelihood: MarginalLikelihood,
    current: MarginalEvaluation | None,
    information: Floats | None = None,
    tolerance: float | None = None,
) -> MixedMaximum:
    """Climb to a stationary point by BFGS, after scoring steps if no ``information`` is given."""
    if current is None:
        raise NoMaximumError
    scoring = information is None
    information = _definite(
        likelihood.scoring_information(current) if information is None else information
    )
    tolerance = tolerance or _tolerance(likelihood)
    for iteration in range(_MOST_ITERATIONS):
        root = likelihood.inverse_root(information)
        step = root @ (current.gradient @ root)
        decrement = float(step @ current.gradient)
        if decrement < tolerance:
            return MixedMaximum(likelihood, current, information, iteration, converged=True)
        if not (trial := _line_search(likelihood, current, step)):
            break
        step, change = trial.point - current.point, current.gradient - trial.gradient
        current = trial  # which frees the last point's arrays
        if scoring := scoring and decrement > 1 and iteration < 30:
            information = _definite(likelihood.scoring_information(current))
        else:
            information = _definite(_bfgs_update(information, step, change))
    return MixedMaximum(likelihood, current, information, iteration)


def confirm(found: MixedMaximum) -> MixedMaximum:
    """Check a stationary point against the observed information, and go on if it is no maximum."""
    likelihood = found.likelihood
    for restart in range(_MOST_RESTARTS):
        (directions, values), start = found.curvature, found.evaluation
        slopes = start.gradient @ directions
        if values.min(initial=0) < -_FLAT and (higher := _escape(found, directions[:, 0])):
            further = ascend(likelihood, higher)
        # After several tries, what remains is the rounding error of the gradient.
        elif slopes**2 @ (1 / values.clip(_FLAT)) < max(
            100 * _tolerance(likelihood), 1e-6 * (restart > 2)
        ):
            return found
        else:
            further = ascend(likelihood, start, found.observed_information())
        found = replace(further, iterations=found.iterations + further.iterations + 1)
    raise NoMaximumError(found)


def _tolerance(likelihood: MarginalLikelihood) -> float:
    """The decrement at which to stop: a step of a millionth of a standard error, in a small fit."""
    return 1e-12 + 1e-14 * likelihood.rows


def _definite(information: Floats) -> Floats:
    if not np.isfinite(information).all():
        raise NoMaximumError
    return factorise(information).matrix()


def _line_search(
    likelihood: MarginalLikelihood, current: MarginalEvaluation, step: Floats
) -> MarginalEvaluation | None:
    """Backtrack until the value rises or, where rounding hides that, until the slope falls."""
    step = step / max(np.abs(step / likelihood.reach(current.point)).max(), 1)
    noise = 1e-7 + 1e-11 * (abs(current.value) + likelihood.rows)
    for _ in range(20):
        slope = float(step @ current.gradient)
        if trial := likelihood.at(current.point + step, current):
            gain = trial.value - current.value
            if (
                gain > 1e-4 * slope
                if slope > noise
                else gain > -noise and step @ trial.gradient > -0.9 * slope
            ):
                return trial
        step = step / 3
    return None


def _bfgs_update(information: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update, with Powell's damping, which keeps it positive definite."""
    expected = information @ step
    curvature, found = float(step @ expected), float(step @ change)
    if found < 0.2 * curvature:
        share = 0.8 * curvature / (curvature - found)
        change = share * change + (1 - share) * expected
    return (
        information
        + np.outer(change, change) / (step @ change)
        - np.outer(expected, expected) / curvature
    )


def _escape(found: MixedMaximum, direction: Floats) -> MarginalEvaluation | None:
    """Find a higher point along a direction in which the likelihood curves upwards."""
    likelihood, start = found.likelihood, found.evaluation
    direction = direction / max(np.abs(direction / likelihood.reach(found.point)).max(), 1)
    for length in np.copysign(0.25 ** np.arange(6), direction @ start.gradient):
        trial = likelihood.at(found.point + length * direction, start)
        if trial and trial.value > start.value + 1e-9 + 1e-14 * abs(start.value):
            return trial
    return None
