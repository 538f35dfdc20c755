"""Profile-likelihood intervals. Each end is found as a root, not read off a spline.

The ends of profile intervals where the likelihood is nearly quadratic, as it is on many rows.

Each end starts at Wald's and is corrected as by Venzon and Moolgavkar (1988), but always with the
information at the maximum. So a step needs only a gradient, and all the ends share each pass.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import inf, isfinite, nan

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.objective import RowLikelihood
from linkfit.engine.optimize import Ending, spread
from linkfit.errors import ConvergenceError
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import climb
from linkfit.fitting.problem import feasible
from linkfit.fitting.uncertainty import critical_value

_SIDES = (-1, 1)
_MANY_ROWS = 10_000


def profile_intervals(fit: Fit, level: float) -> Floats:
    """The two ends of each coefficient's interval: one-sided if its estimate is infinite."""
    coefficients, target = fit.coefficients, critical_value(level, fit.uncertainty.interval_df)
    ends = np.full((len(coefficients), 2), nan)
    if fit.statistics.exact or not fit.statistics.dispersion > 0:
        return ends
    with fit.model.rows.at_work():
        peak = fit.likelihood.objective.evaluate(fit.parameters, 0).value
        if _is_regular(fit):
            own = coefficients.combinations[coefficients.finite]
            found = quadratic_ends(
                fit.likelihood.objective.holding(np.array(_nuisances(fit))),
                fit.parameters,
                fit.likelihood.information,
                np.vstack([-own, own]),
                top=peak,
                target=target,
                dispersion=fit.statistics.dispersion,
            )
            ends[coefficients.finite] = found.reshape(2, -1).T * _SIDES
        for index, end in np.argwhere(np.isnan(ends) & ~coefficients.aliased[:, None]).tolist():
            fate, side = coefficients.fate[index], _SIDES[end]
            # The likelihood never falls towards a limit, nor where the limit is undetermined.
            endless = fate != 0 and not side * fate < 0
            reached = inf if endless else _Profile.of(fit, index, side, peak).root(target)
            ends[index, end] = side * reached
    return ends


def signed_roots(fit: Fit) -> Floats:
    """For each finite coefficient, the signed root of the likelihood-ratio statistic for 0."""
    roots = np.full(len(fit.coefficients), nan)
    with fit.model.rows.at_work():
        peak = fit.likelihood.objective.evaluate(fit.parameters, 0).value
        for index in np.flatnonzero(fit.coefficients.finite).tolist():
            roots[index] = signed_root(fit, index, peak)
    return roots


def signed_root(fit: Fit, index: int, peak: float) -> float:
    """The same for one coefficient, which may be infinite, given the highest log-likelihood."""
    coefficients = fit.coefficients
    estimate = coefficients.fate[index] or coefficients.combinations[index] @ fit.parameters
    sign = 1 if estimate > 0 else -1
    profile = _Profile.of(fit, index, -sign, peak)
    return sign * profile.at_zero()


def _is_regular(fit: Fit) -> bool:
    """Whether the nearest maximum, with a coefficient held, can be taken for the highest."""
    maximum, objective = fit.likelihood, fit.likelihood.objective
    if maximum.edge or (maximum.limit and not maximum.limit.proved):
        return False
    return objective.family.concave or objective.scale.rows > _MANY_ROWS


def _nuisances(fit: Fit) -> list[Floats]:
    """The combinations that a profile takes as known, as ``glm.nb`` takes theta to be."""
    names = [predictor.name for predictor in fit.family.predictors if predictor.nuisance]
    constants = fit.solution.constants().items()
    return [row for name, (row, value) in constants if name in names and value < inf]


@dataclass
class _Bracket:
    """The nearest positions known to lie on each side of an interval's end."""

    inside: float
    outside: float
    stride: float
    """The longest step while one side is unknown. It doubles each time."""

    def narrow(self, position: float, *, inside: bool) -> None:
        self.inside, self.outside = (position, self.outside) if inside else (self.inside, position)

    def next(self, position: float, step: float) -> float:
        """Where to look next: after Newton's step, if there is one and it is believable."""
        if isfinite(self.outside - self.inside):
            believable = self.inside < position + step < self.outside
            return position + step if believable else (self.inside + self.outside) / 2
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
    """The step that raises the position by 1 while doing least harm."""
    detours: tuple[Floats, ...]
    """Other such steps, which leave the other predictors alone."""
    stride: float
    """A change of position that matters."""
    peak: float
    dispersion: float
    ordinary: bool
    """Whether each held maximum is known to be finite."""
    at_estimate: bool

    @staticmethod
    def of(fit: Fit, index: int, side: int, peak: float) -> "_Profile":
        maximum, finite = fit.likelihood, bool(fit.coefficients.finite[index])
        combination = side * fit.coefficients.combinations[index]
        nuisances = any(predictor.nuisance for predictor in fit.family.predictors)
        # A limit that was only found, not proved, may not be the best place once a slope is held.
        lasting = maximum.limit is None or maximum.limit.proved or nuisances
        objective = maximum.objective if finite and lasting else maximum.problem.objective
        scale, root = objective.scale, fit.uncertainty.root
        path, stride = root @ (combination @ root), float(np.linalg.norm(combination @ root))
        if not finite or fit.coefficients.pinned[index]:
            path = combination / scale.norms**2 if finite else maximum.objective.direction
            stride = float(np.linalg.norm(combination / scale.norms)) * max(scale.eta, 1e-3)
        own = np.concatenate(
            [np.full(s.stop - s.start, combination[s].any()) for s in fit.layout.slices]
        )
        mixture = len(fit.design.parts) > 1
        detours = (path * own, combination / scale.norms**2) if mixture else ()
        return _Profile(
            name=fit.coefficients.items[index].name,
            objective=objective.holding(np.array([combination, *_nuisances(fit)])),
            combination=combination,
            origin=fit.parameters,
            path=path / (combination @ path),
            detours=tuple(detour / (combination @ detour) for detour in detours),
            stride=stride,
            peak=peak,
            dispersion=fit.statistics.dispersion,
            ordinary=finite and objective.family.concave,
            at_estimate=finite,
        )

    def root(self, target: float) -> float:
        """The position at which the root of twice the fall in log-likelihood is the target.

        That root is nearly straight, so Newton's method finds it in two or three steps.
        """
        start, first = self.origin, float(self.combination @ self.origin)
        bracket = _Bracket(first if self.at_estimate else -inf, inf, target * self.stride)
        position, last_height = first + bracket.stride * self.at_estimate, nan
        for _ in range(200):
            height, slope, reached = self.at(position, start)
            # Far along the path, a mixture can land on a poor plateau. So before a height is
            # believed to be past the target, or on it, the position is approached in other ways.
            if height > 1.2 * target or abs(target - height) < 1e-6:
                for other in self._by_detours(position, start):
                    if other[0] < height - 1e-4:
                        height, slope, reached = other
                        bracket.outside = inf if height < target else bracket.outside
            step = (target - height) / slope if slope > 0 else nan
            if abs(target - height) < 1e-6 and isfinite(step):
                return position + step
            bracket.narrow(position, inside=height < target)
            if bracket.outside - bracket.inside < 1e-8 * self.stride + 1e-14 * abs(position):
                return bracket.inside  # the parameter space ends here
            level = abs(height - last_height) < 1e-7 and (height > 0 or self.at_estimate)
            if level and bracket.outside == inf and position - first > 100 * self.stride:
                return inf  # the likelihood has levelled off above the cut-off
            if isfinite(height) and (height < 3 * target or not self.at_estimate):
                start = reached
            position, last_height = bracket.next(position, step), height
        raise self._failure()

    def at(self, position: float, start: Floats) -> tuple[float, float, Floats]:
        """The height of the profile, its slope, and the parameters that attain it."""
        moved = start + self.path * (position - self.combination @ start)
        inside = feasible(self.objective, moved)
        if inside is None:
            return inf, nan, start
        optimum, _ = climb(self.objective, inside, patient=self.ordinary)
        if not optimum.evaluation.feasible:
            return inf, nan, start
        fall = (self.peak - optimum.evaluation.value) / self.dispersion
        if optimum.ending not in (Ending.CONVERGED, Ending.DRIFTING):
            raise self._failure()
        height = np.sqrt(2 * max(fall, 0))
        slope = -(optimum.evaluation.gradient @ self.path) / (self.dispersion * height)
        # A search that starts on a plateau stays there, so one that ended on it is not followed.
        stranded = optimum.ending is Ending.DRIFTING and not self.objective.family.concave
        reached = start if stranded else optimum.parameters
        return float(height), float(slope) if isfinite(slope) else nan, reached

    def at_zero(self) -> float:
        """The height at 0. One leap there can put thresholds out of order, so then it is walked."""
        height, _, start = self.at(0.0, self.origin)
        if height == inf:
            first = float(self.combination @ self.origin)
            first = first if self.at_estimate else min(first, 0) - 10 * self.stride
            for position in np.linspace(first, 0, 17).tolist():
                height, _, start = self.at(position, start)
        return min([height, *(other for other, _, _ in self._by_detours(0.0, self.origin))])

    def _by_detours(self, position: float, start: Floats) -> Iterator[tuple[float, float, Floats]]:
        for detour, point in product(self.detours, (start, self.origin)):
            with suppress(ConvergenceError):
                yield replace(self, path=detour).at(position, point)

    def _failure(self) -> ConvergenceError:
        return ConvergenceError(
            f"The likelihood is too irregular to be profiled for {self.name!r}. "
            "Use confint(method='wald'), or a simpler model."
        )


_TOGETHER = 512  # ends in one pass
_CLOSE = 1e-4  # in standard errors. The last correction leaves about the square of this.


def quadratic_ends(
    objective: RowLikelihood,
    centre: Floats,
    information: Floats,
    combinations: Floats,
    *,
    top: float,
    target: float,
    dispersion: float,
) -> Floats:
    """The upper end for each combination of the parameters; NaN where it is not quickly found.

    It is where the root of twice the fall from ``top``, the value at ``centre``, is the ``target``.
    """
    root = spread(objective, information)

    def ends(rows: Floats) -> Floats:
        # Where the information is the identity, each profile runs along a unit vector.
        units = rows @ root
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        points = centre + target * dispersion**0.5 * units @ root.T
        found, misses = np.full(len(rows), np.nan), np.ones(len(rows))
        pending = np.arange(len(rows))
        while len(pending):
            values, gradients = objective.gradients(points[pending])
            white, unit = gradients @ root, units[pending]
            along = (white * unit).sum(axis=1)
            across = white - along[:, None] * unit
            gain = (across**2).sum(axis=1)  # twice what the other parameters can still win
            height = np.sqrt((2 * (top - values) - gain) / dispersion)
            step = (height - target) * height * dispersion / along
            points[pending] += (across + step[:, None] * unit) @ root.T
            miss = np.maximum(np.abs(height - target), np.sqrt(gain / dispersion))
            done, closing = pending[miss < _CLOSE], miss < misses[pending] / 5
            found[done] = (points[done] * rows[done]).sum(axis=1)
            misses[pending], pending = miss, pending[closing & (miss >= _CLOSE)]
        return found

    groups = np.array_split(combinations, 1 + len(combinations) // _TOGETHER)
    return np.concatenate([ends(rows) for rows in groups])
