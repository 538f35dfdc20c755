"""Profile-likelihood confidence intervals, and signed roots of likelihood-ratio statistics.

A confidence limit is where ``zeta``, the square root of the likelihood-ratio statistic, reaches the
critical value. It is found by root-finding, not by interpolating a spline.

Where the log-likelihood is nearly quadratic, as with many rows, `_quadratic_limits` finds all the
limits together. Each starts at the Wald limit and is corrected as by Venzon and Moolgavkar (1988),
but always with the information at the maximum, so a step needs only a gradient and all the limits
share each pass over the rows. `_Profile` searches for the rest, one at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import inf, isfinite, nan
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.objective import RowLikelihood
from linkfit.engine.optimize import Status, covariance_factor
from linkfit.errors import ConvergenceError
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import maximize_from
from linkfit.fitting.problem import find_feasible_start
from linkfit.fitting.uncertainty import critical_value

PROFILE_LIMIT = 20_000_000
"""Above this rough count of operations, profiling takes seconds, so tables give Wald intervals."""

SAVED_PROFILE_WIDTH, SAVED_PROFILE_CELLS = 50, 10_000_000
"""Above either limit, profile intervals are saved only if they have already been computed."""

_SIDES = (-1, 1)
_MANY_ROWS = 10_000


_LIMITS_PER_PASS = 512  # confidence limits in one pass
_TOLERANCE = 1e-4  # in standard errors. The last correction leaves about the square of this.


class Profiler(NamedTuple):
    """How one kind of likelihood is profiled for its coefficients, and what that costs."""

    intervals: Callable[[Fit, float], Floats]
    signed_roots: Callable[[Fit], Floats]
    is_quick: Callable[[Fit], bool]
    is_quick_to_save: Callable[[Fit], bool]


def profile_intervals(fit: Fit, level: float) -> Floats:
    """Compute each coefficient's confidence limits, one-sided if its estimate is infinite."""
    coefficients, target = fit.coefficients, critical_value(level, fit.uncertainty.interval_df)
    ends = np.full((len(coefficients), 2), nan)
    if fit.statistics.exact or not fit.statistics.dispersion > 0:
        return ends
    with fit.model.rows.numerical_context():
        max_loglik = fit.likelihood.objective.evaluate(fit.parameters, 0).value
        if _is_regular(fit):
            own = coefficients.combinations[coefficients.finite]
            found = _quadratic_limits(
                fit.likelihood.objective.constrained(np.array(_nuisances(fit))),
                fit.parameters,
                fit.likelihood.information,
                np.vstack([-own, own]),
                max_loglik=max_loglik,
                target=target,
                dispersion=fit.statistics.dispersion,
            )
            ends[coefficients.finite] = found.reshape(2, -1).T * _SIDES
        for index, end in np.argwhere(np.isnan(ends) & ~coefficients.aliased[:, None]).tolist():
            limit_value, side = coefficients.limit_value[index], _SIDES[end]
            # There is no limit on the side of an infinite estimate, nor if its sign is unknown.
            unbounded = limit_value != 0 and not side * limit_value < 0
            reached = inf if unbounded else _Profile.of(fit, index, side, max_loglik).root(target)
            ends[index, end] = side * reached
    return ends


def finite_signed_roots(fit: Fit) -> Floats:
    """For each finite coefficient, the signed root of the likelihood-ratio statistic for 0."""
    roots = np.full(len(fit.coefficients), nan)
    with fit.model.rows.numerical_context():
        max_loglik = fit.likelihood.objective.evaluate(fit.parameters, 0).value
        for index in np.flatnonzero(fit.coefficients.finite).tolist():
            roots[index] = _signed_root(fit, index, max_loglik)
    return roots


def _signed_roots(fit: Fit) -> Floats:
    """The same for all; NaN if one has no estimate, or the model cannot be fitted without it."""
    roots = np.full(len(fit.coefficients), nan)
    with fit.model.rows.numerical_context():
        max_loglik = fit.likelihood.objective.evaluate(fit.parameters, 0).value
        for index in np.flatnonzero(~np.isnan(fit.coefficients.limit_value)).tolist():
            with suppress(ConvergenceError):
                roots[index] = _signed_root(fit, index, max_loglik)
    # Only a bound of the link can rule 0 out altogether. Elsewhere the search has failed.
    return roots if fit.likelihood.objective.bounded else np.where(np.isinf(roots), nan, roots)


def _is_quick(fit: Fit) -> bool:
    size, slowdown = fit.layout.size, 20 if fit.solution.boundary or fit.solution.separation else 1
    return fit.design.rows_used * size * (size + 40) * slowdown <= PROFILE_LIMIT


def _is_quick_to_save(fit: Fit) -> bool:
    size, regular = fit.layout.size, not (fit.solution.separation or fit.solution.boundary)
    small = size <= SAVED_PROFILE_WIDTH and fit.design.rows_used * size <= SAVED_PROFILE_CELLS
    return regular and small and fit.model.rows.in_memory


OF_ROWS = Profiler(profile_intervals, _signed_roots, _is_quick, _is_quick_to_save)
"""For a likelihood that is a sum over independent rows, or sets of them."""


def _signed_root(fit: Fit, index: int, max_loglik: float) -> float:
    """The signed root of the likelihood-ratio statistic for one coefficient, even if infinite."""
    coefficients = fit.coefficients
    estimate = coefficients.limit_value[index] or coefficients.combinations[index] @ fit.parameters
    sign = 1 if estimate > 0 else -1
    profile = _Profile.of(fit, index, -sign, max_loglik)
    return sign * profile.at_zero()


def _is_regular(fit: Fit) -> bool:
    """Whether a local maximum, with one coefficient fixed, can be taken to be the global one."""
    maximum, objective = fit.likelihood, fit.likelihood.objective
    if maximum.boundary or (maximum.separation and not maximum.separation.proved):
        return False
    return objective.family.concave or objective.scale.rows > _MANY_ROWS


def _nuisances(fit: Fit) -> list[Floats]:
    """The combinations of parameters that profiling holds fixed, as ``glm.nb`` does theta."""
    names = [predictor.name for predictor in fit.family.predictors if predictor.nuisance]
    constants = fit.solution.constants().items()
    return [row for name, (row, value) in constants if name in names and value < inf]


def _quadratic_limits(
    objective: RowLikelihood,
    centre: Floats,
    information: Floats,
    combinations: Floats,
    *,
    max_loglik: float,
    target: float,
    dispersion: float,
) -> Floats:
    """Find the upper limit of each combination of the parameters; NaN if convergence is slow.

    The log-likelihood has its maximum, ``max_loglik``, at ``centre``. The limit is where ``zeta``
    equals ``target``.
    """
    root = covariance_factor(objective, information)

    def ends(rows: Floats) -> Floats:
        # Where the information is the identity, each profile runs along a unit vector.
        units = rows @ root
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        points = centre + target * dispersion**0.5 * units @ root.T
        found, last_errors = np.full(len(rows), np.nan), np.ones(len(rows))
        pending = np.arange(len(rows))
        while len(pending):
            values, gradients = objective.gradients(points[pending])
            whitened, unit = gradients @ root, units[pending]
            along = (whitened * unit).sum(axis=1)
            across = whitened - along[:, None] * unit
            gain = (across**2).sum(axis=1)  # twice the gain left in the other parameters
            zeta = np.sqrt((2 * (max_loglik - values) - gain) / dispersion)
            step = (zeta - target) * zeta * dispersion / along
            points[pending] += (across + step[:, None] * unit) @ root.T
            error = np.maximum(np.abs(zeta - target), np.sqrt(gain / dispersion))
            done, converging = pending[error < _TOLERANCE], error < last_errors[pending] / 5
            found[done] = (points[done] * rows[done]).sum(axis=1)
            last_errors[pending], pending = error, pending[converging & (error >= _TOLERANCE)]
        return found

    groups = np.array_split(combinations, 1 + len(combinations) // _LIMITS_PER_PASS)
    return np.concatenate([ends(rows) for rows in groups])


@dataclass
class _Bracket:
    """The nearest positions known to lie inside and outside a confidence limit."""

    inside: float
    outside: float
    stride: float
    """The longest step while one side is unknown. It doubles each time."""

    def narrow(self, position: float, *, inside: bool) -> None:
        self.inside, self.outside = (position, self.outside) if inside else (self.inside, position)

    def next(self, position: float, step: float) -> float:
        """The next position to try: Newton's step if it is safe, else bisection or expansion."""
        if isfinite(self.outside - self.inside):
            in_bracket = self.inside < position + step < self.outside
            return position + step if in_bracket else (self.inside + self.outside) / 2
        longest, self.stride = self.stride, 2 * self.stride
        if isfinite(step):
            return position + max(-longest, min(step, longest))
        return position + longest if self.outside == inf else position - longest


@dataclass(frozen=True, kw_only=True)
class _Profile:
    """The likelihood, maximised with ``combination @ parameters`` held at a position.

    The combination is signed so that the likelihood falls as the position grows.
    """

    name: str
    objective: RowLikelihood
    combination: Floats
    origin: Floats
    path: Floats
    """The change in the parameters that raises the position by 1 at least cost in likelihood."""
    other_paths: tuple[Floats, ...]
    """Alternatives to `path` for two-part models, which leave the other predictors unchanged."""
    stride: float
    """The scale of the position: usually its standard error."""
    max_loglik: float
    dispersion: float
    finite_maxima: bool
    """Whether every constrained maximum is known to be finite."""
    at_estimate: bool

    @staticmethod
    def of(fit: Fit, index: int, side: int, max_loglik: float) -> "_Profile":
        maximum, finite = fit.likelihood, bool(fit.coefficients.finite[index])
        combination = side * fit.coefficients.combinations[index]
        nuisances = any(predictor.nuisance for predictor in fit.family.predictors)
        # Separation that was found but not proved may not persist once a coefficient is fixed.
        keeps_limit = maximum.separation is None or maximum.separation.proved or nuisances
        objective = maximum.objective if finite and keeps_limit else maximum.problem.objective
        scale, root = objective.scale, fit.uncertainty.root
        path, stride = root @ (combination @ root), float(np.linalg.norm(combination @ root))
        if not finite or fit.coefficients.pinned[index]:
            path = combination / scale.norms**2 if finite else maximum.objective.direction
            stride = float(np.linalg.norm(combination / scale.norms)) * max(scale.eta, 1e-3)
        own = np.concatenate(
            [np.full(s.stop - s.start, combination[s].any()) for s in fit.layout.slices]
        )
        mixture = len(fit.design.parts) > 1
        other_paths = (path * own, combination / scale.norms**2) if mixture else ()
        return _Profile(
            name=fit.coefficients.items[index].name,
            objective=objective.constrained(np.array([combination, *_nuisances(fit)])),
            combination=combination,
            origin=fit.parameters,
            path=path / (combination @ path),
            other_paths=tuple(
                other_path / (combination @ other_path) for other_path in other_paths
            ),
            stride=stride,
            max_loglik=max_loglik,
            dispersion=fit.statistics.dispersion,
            finite_maxima=finite and objective.family.concave,
            at_estimate=finite,
        )

    def root(self, target: float) -> float:
        """Find the position at which ``zeta`` equals the target.

        ``zeta`` is nearly linear in the position, so Newton's method takes two or three steps.
        """
        start, first = self.origin, float(self.combination @ self.origin)
        bracket = _Bracket(first if self.at_estimate else -inf, inf, target * self.stride)
        position, last_zeta = first + bracket.stride * self.at_estimate, nan
        for _ in range(200):
            zeta, slope, reached = (
                self.at(position, start)
                if self.at_estimate or self.objective.bounded
                else self._approach(position, start, target)
            )
            # Far along the path, a mixture can land on a poor plateau. So before zeta is
            # accepted as at or past the target, the position is approached along other paths.
            if zeta > 1.2 * target or abs(target - zeta) < 1e-6:
                for other in self._along_other_paths(position, start):
                    if other[0] < zeta - 1e-4:
                        zeta, slope, reached = other
                        bracket.outside = inf if zeta < target else bracket.outside
            step = (target - zeta) / slope if slope > 0 else nan
            if abs(target - zeta) < 1e-6 and isfinite(step):
                return position + step
            bracket.narrow(position, inside=zeta < target)
            if bracket.outside - bracket.inside < 1e-8 * self.stride + 1e-14 * abs(position):
                return bracket.inside  # the parameter space ends here
            flat = abs(zeta - last_zeta) < 1e-7 and (zeta > 0 or self.at_estimate)
            if flat and bracket.outside == inf and position - first > 100 * self.stride:
                return inf  # the likelihood has levelled off above the cut-off
            if isfinite(zeta) and (zeta < 3 * target or not self.at_estimate):
                start = reached
            position, last_zeta = bracket.next(position, step), zeta
        raise self._failure()

    def at(self, position: float, start: Floats) -> tuple[float, float, Floats]:
        """``zeta`` at a position, its slope, and the parameters of the constrained maximum."""
        moved = start + self.path * (position - self.combination @ start)
        inside = find_feasible_start(self.objective, moved)
        if inside is None:
            return inf, nan, start
        optimum, _ = maximize_from(self.objective, inside, ignore_divergence=self.finite_maxima)
        if not optimum.evaluation.feasible:
            return inf, nan, start
        loglik_drop = (self.max_loglik - optimum.evaluation.value) / self.dispersion
        if optimum.status not in (Status.CONVERGED, Status.DIVERGING):
            raise self._failure()
        zeta = np.sqrt(2 * max(loglik_drop, 0))
        slope = -(optimum.evaluation.gradient @ self.path) / (self.dispersion * zeta)
        # A search that starts on a plateau stays there, so one that ended on it is not followed.
        on_plateau = optimum.status is Status.DIVERGING and not self.objective.family.concave
        reached = start if on_plateau else optimum.parameters
        return float(zeta), float(slope) if isfinite(slope) else nan, reached

    def _approach(
        self, goal: float, start: Floats, enough: float = inf
    ) -> tuple[float, float, Floats]:
        """`at`, reached in smaller steps if one step would disorder the thresholds.

        It gives up, with an infinite ``zeta``, once that exceeds ``enough`` on the way.
        """
        position = goal
        for _ in range(60):
            zeta, slope, reached = self.at(position, start)
            if zeta == inf:
                last = float(self.combination @ start)
                ahead = position - last > 1e-8 * self.stride
                position = (last + position) / 2 if ahead else position - self.stride
            elif position == goal:
                return zeta, slope, reached
            elif zeta > enough:
                break
            else:
                position, start = goal, reached
        return inf, nan, start

    def at_zero(self) -> float:
        """``zeta`` at 0."""
        zeta = self._approach(0.0, self.origin)[0]
        return min([zeta, *(other for other, _, _ in self._along_other_paths(0.0, self.origin))])

    def _along_other_paths(
        self, position: float, start: Floats
    ) -> Iterator[tuple[float, float, Floats]]:
        """Evaluate `at` again along each alternative path, from each starting point."""
        for other_path, point in product(self.other_paths, (start, self.origin)):
            with suppress(ConvergenceError):
                yield replace(self, path=other_path).at(position, point)

    def _failure(self) -> ConvergenceError:
        return ConvergenceError(
            f"The likelihood is too irregular to be profiled for {self.name!r}. "
            "Use confint(method='wald'), or a simpler model."
        )
