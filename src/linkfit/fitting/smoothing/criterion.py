"""Laplace's approximation to the restricted likelihood (Wood, 2011), for any family.

With ``S`` the penalty, ``H`` the observed information and ``b`` the penalised maximum, it is

    loglik(b) - b'Sb / 2 + log|S| / 2 - log|H + S| / 2,

all at the best dispersion. One fit gives its value and its gradient in the log strengths exactly.
It also gives a close guess at any other strengths, with no further pass over the rows: take the
likelihood to be quadratic, and the change in ``log|H + S|`` through ``H`` to be linear in ``b``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, log
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.engine.batch import Layout
from linkfit.engine.linear import factorised
from linkfit.engine.newton import spread
from linkfit.engine.objective import Evaluation, Objective
from linkfit.errors import DataError, counted
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.smoothing.differences import determinant_gradient, perfect_fit
from linkfit.fitting.smoothing.roughness import Roughness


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

    inner: Objective
    """The objective of that maximum."""

    integrated: Objective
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


def _integrated(maximum: Maximum) -> Objective:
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
