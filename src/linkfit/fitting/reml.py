"""Choose the smoothing parameters (lambdas) by restricted maximum likelihood.

The criterion is the Laplace approximation to the restricted likelihood (Wood, 2011), for any
family. With ``S`` the penalty, ``H`` the observed information and ``b`` the penalised maximum, it
is

    loglik(b) - b'Sb / 2 + log|S| / 2 - log|H + S| / 2,

all at the best dispersion. One fit gives its value and its gradient in the log lambdas exactly. It
also gives a close surrogate at any other lambdas, with no further pass over the rows: take the
likelihood to be quadratic, and the change in ``log|H + S|`` through ``H`` to be linear in ``b``.

A trust-region method maximises it. Each iteration maximises the surrogate within a box, and then
fits the model there. The surrogate has the true gradient where it is built, so the iterations end
at a true maximum; with many rows, after two or three. If convergence is slow, the surrogate is also
given the true curvature, at the cost of one more fit for each curve.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import exp, log
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.engine.linalg import factorise
from linkfit.engine.objective import Evaluation, ParameterLayout, RowBatch, RowLikelihood
from linkfit.engine.optimize import bfgs_warm_start, covariance_factor
from linkfit.errors import ConvergenceError, DataError, counted, listing
from linkfit.families.base import Derivatives
from linkfit.fitting.dispersion import saturated_curve
from linkfit.fitting.maximize import Maximum, maximise
from linkfit.fitting.penalties import SmoothingPenalty, predictor_covariances
from linkfit.fitting.problem import Problem

_GAIN_TOLERANCE = 1e-9  # a gain in the criterion that is not worth another fit
_NOISE = 1e-6  # and what the fits' own tolerance can do to its value
_PLAIN_ROUNDS, _MOST_ROUNDS, _MOST_SWITCHES = 7, 100, 6
_MAX_RADIUS, _MAX_NUISANCE_RADIUS = 16.0, 4.0  # the furthest that a logarithm moves in one round
_HESSIAN_STEP = 1e-4  # of the forward differences that correct the surrogate's curvature
_STEP = 1e-4  # of a central difference, whose error is then about 1e-9

_Surrogate = Callable[[Floats], Evaluation]


def fit_reml(problem: Problem) -> Maximum:
    """Choose the smoothing parameters by REML, and return the penalised maximum there."""
    assert isinstance(problem.objective.penalty, SmoothingPenalty)
    search = _RemlSearch(problem, problem.objective.penalty, nuisance_indices(problem.layout))
    current = _RemlCriterion.of(search.initial_maximum())
    radius, switches, blocked = _MAX_RADIUS, 0, False
    surrogate: _Surrogate = current.surrogate
    for iteration in range(_MOST_ROUNDS):
        point, predicted_gain = _maximise_in_box(
            surrogate, current.point, *search.trust_region(current.point, radius)
        )
        length = float(np.abs(point - current.point).max())
        if predicted_gain < _GAIN_TOLERANCE and radius > 0.01 * _HESSIAN_STEP:
            return search.finish(current)
        if radius <= 0.01 * _HESSIAN_STEP:
            break
        trial = search.criterion_at(current, point)
        blocked = blocked or trial is None
        gain = -np.inf
        if trial and trial.dimensions == current.dimensions:
            gain = replace(trial, residual_df=current.residual_df).value - current.value
        elif trial:  # values on the two sides of a limit cannot be compared
            switches += 1
            if switches > _MOST_SWITCHES and length < _HESSIAN_STEP:
                return search.finish(current)
            gain = predicted_gain if switches <= _MOST_SWITCHES else -np.inf
        noise = _NOISE + 1e-12 * abs(current.value)
        if trial is None or gain < 0.05 * predicted_gain - noise:
            radius = length / 4
            continue
        well_predicted = gain > predicted_gain / 2 - noise
        radius = min(max(radius, 3 * length), _MAX_RADIUS) if well_predicted else length
        current = trial
        surrogate = (
            search.corrected_surrogate(trial) if iteration >= _PLAIN_ROUNDS else trial.surrogate
        )
    search.check_finite(current)
    raise search.failure(on_boundary=blocked)


def nuisance_indices(layout: ParameterLayout) -> list[int]:
    """The indices of parameters, such as log theta, that maximise the REML criterion itself.

    The penalised fits hold them fixed, as in mgcv.
    """
    pairs = zip(layout.family.predictors, layout.slices, strict=True)
    return [indices.start for predictor, indices in pairs if predictor.nuisance]


class _NuisanceProfile(NamedTuple):
    """The criterion's profile in a log shape parameter, and how the other parameters follow it."""

    path: Floats
    slope: float
    curvature: float

    def surrogate(self, change: float) -> Evaluation:
        """The predicted gain: quadratic in the shape's reciprocal, which may tend to 0."""
        rate, bend = exp(-change), max(abs(self.curvature) - self.slope, 0.0)
        slope = self.slope - bend * (1 - rate)
        gain = (self.slope + slope) / 2 * (1 - rate)
        return Evaluation(
            gain, np.array([slope * rate]), np.array([[(slope + bend * rate) * rate]])
        )


@dataclass(frozen=True)
class _RemlCriterion:
    """The REML criterion at one penalised maximum, and its surrogate nearby."""

    maximum: Maximum
    roughness: SmoothingPenalty

    inner: RowLikelihood
    """The objective of that maximum."""

    integrated: RowLikelihood
    """The same, free only in the parameters that are integrated out."""

    logdet_gradient: Floats
    """The gradient of ``log|H + S|`` in the parameters."""

    residual_df: float | None
    """The divisor of the penalised deviance that gives the dispersion, if that is estimated."""

    design_effect: float = 1.0
    """What the penalised likelihood is divided by, where the rows are not independent."""

    @staticmethod
    def of(maximum: Maximum, residual_df: float | None = None) -> "_RemlCriterion":
        """Build the criterion at a maximum, given a starting value for `residual_df`."""
        inner, optimum = maximum.objective, maximum.optimum
        roughness, integrated = inner.penalty, _integrated(maximum)
        assert isinstance(roughness, SmoothingPenalty)
        logdet_gradient = np.zeros_like(optimum.parameters)
        if not inner.family.is_linear:
            root = covariance_factor(integrated, optimum.evaluation.information)
            logdet_gradient = _logdet_gradient(inner, optimum.parameters, root)
        criterion = _RemlCriterion(maximum, roughness, inner, integrated, logdet_gradient, None)
        if inner.family.estimates_dispersion:
            return replace(criterion, residual_df=criterion._estimate_residual_df(residual_df))
        return criterion

    @property
    def dimensions(self) -> int:
        """The number of parameters that are integrated out."""
        free = self.integrated.free
        return len(self.logdet_gradient) if free is None else free.shape[1]

    @property
    def value(self) -> float:
        """The criterion itself, up to a constant."""
        return self.surrogate(self.point).value

    @cached_attribute
    def point(self) -> Floats:
        """The criterion's argument: the log lambdas, and then any `nuisance_indices`."""
        constants = self.maximum.optimum.parameters[nuisance_indices(self.maximum.problem.layout)]
        return np.append(self.roughness.log_lambdas, constants)

    @cached_attribute
    def nuisance_profiles(self) -> list[_NuisanceProfile]:
        """The criterion's profile in each of the `nuisance_indices`."""
        current, profiles = self.maximum.optimum.evaluation, []
        for index in nuisance_indices(self.maximum.problem.layout):
            root = covariance_factor(self.inner, current.information)
            path = -root @ (current.information[index] @ root)
            path[index] = 1
            logdet_slope = -float(self.logdet_gradient @ path) / 2
            # The determinant's curvature is taken as for a large shape, where alone it matters.
            slope = current.gradient @ path + logdet_slope
            curvature = path @ current.information @ path + logdet_slope
            profiles.append(_NuisanceProfile(path, float(slope), float(curvature)))
        return profiles

    def surrogate(self, point: Floats) -> Evaluation:
        """Approximate the criterion and its derivatives at another `point`, without refitting."""
        count = len(self.roughness.curves)
        changes = zip(self.nuisance_profiles, (point - self.point)[count:], strict=True)
        parts = [
            self._at_lambdas(point[:count]),
            *(profile.surrogate(change) for profile, change in changes),
        ]
        return Evaluation(
            sum(part.value for part in parts),
            np.hstack([part.gradient for part in parts]),
            block_diag(*(part.information for part in parts)),
        )

    def _at_lambdas(self, log_lambdas: Floats) -> Evaluation:
        """The surrogate as a function of the log lambdas alone."""
        current, contributions = self.roughness, self.roughness.at(log_lambdas).contributions
        diagonal, start = contributions.sum(axis=0), self.maximum.optimum.parameters
        information, root, step = self._linearised_step(log_lambdas)
        parameters = start + step
        penalty_gradients = contributions * parameters
        penalties = penalty_gradients @ parameters
        sensitivities = -(penalty_gradients @ root) @ root.T  # of the parameters to log lambda

        # The penalised likelihood. At the start, the gradients of likelihood and penalty cancel.
        quadratic = step @ information @ step - diagonal @ step**2
        gain = current.diagonal * start @ (step + start / 2) - (quadratic + penalties.sum()) / 2
        gradient = -penalties / 2
        curvature = np.diag(penalties / 2) + penalty_gradients @ sensitivities.T
        value = self.maximum.optimum.evaluation.value + gain
        if self.residual_df is not None:
            deviance = max(self._deviance - 2 * gain, 1e-12 * self._deviance)
            value, precision = -self.residual_df / 2 * log(deviance), self.residual_df / deviance
            gradient, curvature = gradient * precision, curvature * precision
            curvature -= np.outer(gradient, gradient) * 2 / self.residual_df
        value, gradient, curvature = (x / self.design_effect for x in (value, gradient, curvature))

        # The two determinants.
        log_determinant, covariance = self._invert(information)
        ranks, shrinkage = (contributions > 0).sum(axis=1), contributions @ covariance.diagonal()
        value += (ranks @ log_lambdas - log_determinant) / 2
        gradient += (ranks - shrinkage) / 2
        curvature += (np.diag(shrinkage) - contributions @ covariance**2 @ contributions.T) / 2

        # The change in the information.
        slopes = sensitivities @ self.logdet_gradient
        crossed = contributions * (root @ (self.logdet_gradient @ root)) @ sensitivities.T
        value -= self.logdet_gradient @ step / 2
        gradient -= slopes / 2
        curvature += (np.diag(slopes) - crossed - crossed.T) / 2
        return Evaluation(float(value), gradient, curvature)

    def predict_maximum(self, point: Floats) -> tuple[Floats, Floats]:
        """Predict the penalised maximum at another point, and the information there."""
        count = len(self.roughness.curves)
        information, _, step = self._linearised_step(point[:count])
        for profile, change in zip(
            self.nuisance_profiles, (point - self.point)[count:], strict=True
        ):
            step = step + change * profile.path
        return self.maximum.optimum.parameters + step, information

    def _linearised_step(self, log_lambdas: Floats) -> tuple[Floats, Floats, Floats]:
        """The information at other lambdas, a root of its inverse, and the parameters' step."""
        optimum, change = self.maximum.optimum, self.roughness.at(log_lambdas).diagonal
        change = change - self.roughness.diagonal
        information = optimum.evaluation.information + np.diag(change)
        root = covariance_factor(self.inner, information)
        return information, root, -root @ (change * optimum.parameters @ root)

    def _invert(self, information: Floats) -> tuple[float, Floats]:
        """The log-determinant and the inverse, over what is integrated out."""
        free, norms = self.integrated.free, self.inner.scale.norms
        block = information if free is None else free.T @ information @ free
        factor = factorise(block)
        root, volume = factor.inverse_root(), 2 * np.log(norms).sum()
        if free is not None:  # so that the choice of a basis for those directions does not matter
            root, volume = free @ root, np.linalg.slogdet(free.T * norms**2 @ free).logabsdet
        return factor.log_determinant() - volume, root @ root.T

    @property
    def _deviance(self) -> float:
        """The penalised deviance, kept above what rounding leaves of an exact fit."""
        optimum = self.maximum.optimum
        plain = np.abs(optimum.evaluation.information.diagonal()) * (self.roughness.diagonal == 0)
        sizes = np.abs(optimum.parameters) + self.inner.scale.eta / self.inner.scale.rows
        return max(-2 * optimum.evaluation.value, 0.0) + 1e-28 * plain @ sizes**2 + 1e-300

    def _estimate_residual_df(self, guess: float | None) -> float:
        """The residual degrees of freedom: rows minus unpenalised coefficients.

        That holds for normal and quasi families. For another likelihood, it is the number that
        makes the dispersion maximise the criterion.
        """
        family, rows = self.inner.family, self.inner.scale.rows
        unpenalised = self.dimensions - int(np.count_nonzero(self.roughness.diagonal))
        if rows <= unpenalised:
            raise DataError(
                f"The unpenalised part of the model has {counted(unpenalised, 'coefficient')} for "
                f"{counted(rows, 'row')}, so no degrees of freedom remain to choose the "
                "smoothness. Use fewer terms."
            )
        if family.is_linear or not family.has_likelihood:
            return rows - unpenalised
        residual_df, parameters = guess or rows - unpenalised, self.maximum.optimum.parameters
        for _ in range(30):  # Newton's method in the log of the dispersion
            _, first, second = saturated_curve(self.inner, parameters, self._deviance / residual_df)
            slope, curvature = (residual_df + unpenalised) / 2 + first, residual_df / 2 - second
            step = float(np.clip(slope / max(curvature, residual_df / 8), -1, 1))
            residual_df *= exp(-step)
            if abs(step) < 1e-4:
                break
        return residual_df


def _integrated(maximum: Maximum) -> RowLikelihood:
    """The objective, free only in the predictors that have a smooth.

    The others are maximised over. Integrating them would reward lambdas for sending a shape or
    a share of zeros towards a limit, where the information vanishes.
    """
    objective, layout = maximum.objective, maximum.problem.layout
    assert isinstance(objective.penalty, SmoothingPenalty)
    smoothed, norms = np.zeros(layout.size, dtype=bool), objective.scale.norms
    for indices in layout.slices:
        smoothed[indices] = objective.penalty.diagonal[indices].any()
    constraints = np.eye(layout.size)[~smoothed]
    if objective.constraints is not None:
        rows = objective.constraints / norms
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        _, sizes, axes = np.linalg.svd(rows * smoothed, full_matrices=False)
        constraints = np.vstack([constraints, axes[sizes > 1e-8] * norms])
    return replace(objective, constraints=None).constrained(constraints)


@dataclass(frozen=True)
class _RemlSearch:
    """The penalised fits that the trust-region search makes, each at a `_RemlCriterion.point`."""

    problem: Problem
    roughness: SmoothingPenalty
    nuisance_indices: list[int]

    def initial_maximum(self) -> Maximum:
        """Fit at the starting lambdas, raising them until the maximum is inside the bounds."""
        for stiffening in 0, 4, 8, 16:
            lambdas = self.roughness.log_lambdas + stiffening
            free = maximise(self._problem_at(lambdas) if stiffening else self.problem)
            if free.boundary:
                continue
            if not self.nuisance_indices:
                return free
            start = free.optimum.parameters.copy()
            if not np.isfinite([value for _, value in free.solution.constants().values()]).all():
                start[self.nuisance_indices] = self.problem.starts[0][self.nuisance_indices]
            if constrained := self._refit(replace(free, separation=None), lambdas, start):
                return constrained
        raise self.failure(on_boundary=True)

    def trust_region(self, point: Floats, radius: float) -> tuple[Floats, Floats]:
        """The lower and upper corners of the trust region around a point."""
        reach = min(radius, _MAX_NUISANCE_RADIUS) * np.array([[-1], [1]])
        low, high = np.hstack([self.roughness.bounds, point[len(self.roughness.curves) :] + reach])
        return np.maximum(low, point - radius), np.minimum(high, point + radius)

    def criterion_at(self, current: _RemlCriterion, point: Floats) -> _RemlCriterion | None:
        """Refit at another point; None if the maximum there is on a boundary or is not found."""
        lambdas = point[: len(self.roughness.curves)]
        maximum = self._refit(current.maximum, lambdas, *current.predict_maximum(point))
        return _RemlCriterion.of(maximum, current.residual_df) if maximum else None

    def corrected_surrogate(self, current: _RemlCriterion) -> _Surrogate:
        """The surrogate, with its curvature corrected by finite differences of the gradient."""
        correction = np.zeros((len(current.point),) * 2)
        for row, point in zip(
            correction, current.point + _HESSIAN_STEP * np.eye(len(correction)), strict=True
        ):
            trial = self.criterion_at(current, point)
            if trial and trial.dimensions == current.dimensions:
                gradient = replace(trial, residual_df=current.residual_df).surrogate(point).gradient
                row += (current.surrogate(point).gradient - gradient) / _HESSIAN_STEP
        # Take the smaller of an entry's two estimates, so that noise cannot move a linear smooth.
        return partial(
            _add_curvature,
            current,
            np.where(np.abs(correction) < np.abs(correction.T), correction, correction.T),
        )

    def finish(self, current: _RemlCriterion) -> Maximum:
        """Release the nuisance parameters. One that has diverged is taken to its limit."""
        self.check_finite(current)
        if self.roughness.design_effects is not None:
            current = self._apply_design_effects(current, self.roughness.design_effects)
        problem = self._problem_at(current.roughness.log_lambdas)
        if any(abs(profile.curvature) < _NOISE for profile in current.nuisance_profiles):
            return maximise(problem)
        return replace(current.maximum, problem=problem)

    def check_finite(self, current: _RemlCriterion) -> None:
        """Refuse curves whose penalty has all but gone, and which still grow as it weakens."""
        scale, gradient = self.problem.objective.scale, current.surrogate(current.point).gradient
        fall = self.roughness.log_lambdas - current.roughness.log_lambdas
        diverging = []
        for index in np.flatnonzero((fall > 8) & (gradient[: len(fall)] < -0.01)):
            weaker, _ = current.predict_maximum(current.point - np.eye(len(gradient))[index])
            growth = scale.step_norm(weaker - current.maximum.optimum.parameters)
            if growth > 0.1 * scale.eta * scale.rows**0.5:
                diverging.append(self.roughness.curves[index].name)
        if diverging:
            raise ConvergenceError(
                f"The data are separated by {listing(diverging)}: the wigglier the curve, the more "
                f"rows of {self.problem.model.design.response.label!r} it predicts perfectly, so "
                "there is no best smoothness and no finite estimate. Use a smaller k, or a spline "
                "of fixed size, such as ns(x, 3)."
            )

    def failure(self, *, on_boundary: bool) -> ConvergenceError:
        """The error for a search that found no maximum."""
        family = self.problem.model.family
        if on_boundary and self.problem.objective.bounded:
            return ConvergenceError(
                f"With the {family.link.name} link, the fitted mean reaches the boundary of its "
                "range, where REML cannot choose a smoothness. Use a link with no boundary, such "
                f"as {family.kind.safe_link}, or a spline of fixed "
                "size, such as ns(x, 3)."
            )
        return ConvergenceError(
            f"REML did not converge for {listing(c.name for c in self.roughness.curves)}. "
            "Check the variables for far outliers, or use a smaller k or fewer smooths."
        )

    def _apply_design_effects(
        self, current: _RemlCriterion, design_effects: Floats
    ) -> _RemlCriterion:
        """Re-optimise each curve's lambda, with the likelihood divided by its design effect.

        The curves then have different criteria, so each is moved in turn with the others held.
        """
        count = len(design_effects)
        radius = _MAX_NUISANCE_RADIUS
        last = np.zeros_like(current.point)
        for _ in range(_MOST_ROUNDS):
            point, gain, box = current.point, 0.0, self.trust_region(current.point, radius)
            for index, effect in enumerate(design_effects):
                moving = np.isin(np.arange(len(point)), [index, *range(count, len(point))])
                surrogate = replace(current, design_effect=effect).surrogate
                point, more = _maximise_in_box(surrogate, point, *np.where(moving, box, point))
                gain += more
            if gain < _GAIN_TOLERANCE or radius < _HESSIAN_STEP:
                break
            trial, step = self.criterion_at(current, point), point - current.point
            if trial is None or step @ last < 0:
                radius = float(np.abs(step).max()) / 2
            current, last = trial or current, step
        return current

    def _problem_at(self, log_lambdas: Floats, constants: Floats | None = None) -> Problem:
        """The problem at these lambdas, with its constants fixed if they are given."""
        objective = replace(self.problem.objective, penalty=self.roughness.at(log_lambdas))
        starts = np.array(self.problem.starts)
        if constants is not None:
            objective = objective.constrained(np.eye(starts.shape[1])[self.nuisance_indices])
            starts[:, self.nuisance_indices] = constants
        return replace(self.problem, objective=objective, starts=list(starts), pilot=None)

    def _refit(
        self, last: Maximum, log_lambdas: Floats, start: Floats, information: Floats | None = None
    ) -> Maximum | None:
        """Maximise at other lambdas, with the nuisance parameters fixed at their start."""
        problem = self._problem_at(log_lambdas, start[self.nuisance_indices])
        # With any shape fixed, separation does not depend on the lambdas. Other limits may.
        lasting = bool(self.nuisance_indices) or problem.model.family.concave
        if last.separation is None or (last.separation.proved and lasting):
            maximum = replace(last, problem=problem)
            if self.problem.pilot and information is not None:
                start = bfgs_warm_start(maximum.objective, start, information)[0]
            maximum = maximum.resume(start)
            if maximum.conditioning > 1e-10:
                return None if maximum.boundary else maximum
        try:
            maximum = maximise(problem)
        except ConvergenceError:
            return None
        iterations = last.optimum.iterations + maximum.optimum.iterations
        maximum = replace(maximum, optimum=replace(maximum.optimum, iterations=iterations))
        return None if maximum.boundary else maximum


def _add_curvature(current: _RemlCriterion, curvature: Floats, point: Floats) -> Evaluation:
    """The surrogate plus a quadratic correction."""
    gradient = curvature @ (point - current.point)
    return current.surrogate(point) + Evaluation(
        -float(gradient @ (point - current.point)) / 2, -gradient, curvature
    )


def _maximise_in_box(
    function: _Surrogate, start: Floats, low: Floats, high: Floats
) -> tuple[Floats, float]:
    """Maximise within a box by projected Newton steps; return the point and the gain."""
    point, current = start, function(start)
    first = current.value
    for _ in range(100):
        free = np.where(current.gradient > 0, point < high, point > low)
        sizes, axes = np.linalg.eigh(current.information[np.ix_(free, free)])
        slopes, step = current.gradient[free] @ axes, np.zeros_like(point)
        step[free] = axes @ (slopes / np.maximum(np.abs(sizes), np.abs(slopes) / 2 + 1e-9))
        if step @ current.gradient < _GAIN_TOLERANCE / 10:
            break
        for length in 0.5 ** np.arange(30):
            trial = function(moved := (point + length * step).clip(low, high))
            if trial.value > current.value:
                break
        else:
            break
        point, current = moved, trial
    return point, current.value - first


def _logdet_gradient(objective: RowLikelihood, parameters: Floats, root: Floats) -> Floats:
    """The gradient of the information's log-determinant, given a root of its inverse."""
    return objective.batches.sum(partial(_batch_logdet_gradient, objective, parameters, root))


def _batch_logdet_gradient(
    objective: RowLikelihood, parameters: Floats, root: Floats, batch: RowBatch
) -> Floats:
    """One batch's contribution to `_logdet_gradient`, by central differences."""
    family, eta = objective.family, batch.eta(parameters)
    along_limit = None if objective.direction is None else batch.times(objective.direction)

    def rows_at(moved: Floats) -> Derivatives:
        if along_limit is not None:
            moved = family.limit(
                moved, lambda w: objective.scale.sign_of((w * along_limit).sum(axis=0))
            )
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
