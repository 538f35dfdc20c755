"""Profile the marginal likelihood of a mixed model, for coefficients, sds and correlations.

Each is fixed by a linear constraint. For an sd or a correlation, the working columns are first
rotated so that the effects concerned come first in the covariance's triangular factor.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import acos, cos, exp, inf, isfinite, nan, pi, sin

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import ConvergenceError
from linkfit.fitting.fit import Fit
from linkfit.fitting.mixed.covariance import lower_triangular
from linkfit.fitting.mixed.effects import GroupEffects
from linkfit.fitting.mixed.laplace import LaplaceLikelihood
from linkfit.fitting.mixed.likelihood import MarginalLikelihood
from linkfit.fitting.mixed.linear import LinearLikelihood
from linkfit.fitting.mixed.maximize import climb, coefficient_root
from linkfit.fitting.mixed.search import MixedMaximum, NoMaximumError
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.profile import Profiler

_Hold = Callable[[float, MixedMaximum], tuple[MarginalLikelihood, Floats]]
"""From a position and a nearby maximum, the likelihood held there and a point that satisfies it."""

PROFILE_WORK = 2e9
"""Above this `profile_work`, profiling takes over a few seconds, so tables give Wald intervals."""

_TOLERANCE = 1e-4  # in the root of the likelihood-ratio statistic; a last secant step follows
_LEVEL = 1e-5  # a profile that changes this little over a doubling of the distance rises no more


@dataclass(frozen=True)
class _MixedProfile:
    """The likelihood, maximised with one quantity held at a position."""

    name: str
    best: MixedMaximum
    hold: _Hold
    estimate: float
    std_error: float

    least_plateau: float = inf
    """From this statistic up, a profile that levels off stays so, as when a zero part vanishes."""

    def at(self, position: float, near: MixedMaximum) -> tuple[float, MixedMaximum]:
        """The root of the likelihood-ratio statistic at a position, and the maximum there."""
        try:
            found = climb(
                *self.hold(position, near), near, tolerance=1e-8 + 1e-13 * near.likelihood.rows
            )
        except NoMaximumError:
            return inf, near
        return max(2 * (self.best.value - found.value), 0) ** 0.5, found

    def limit(self, target: float, bound: float) -> float:
        """Where the statistic reaches the target, on the way to a bound; or else that bound."""
        side, room = np.sign(bound - self.estimate), abs(bound - self.estimate)
        inside, outside, near = 0.0, inf, self.best
        distance, last = min(target * self.std_error, 0.9 * room), (0.0, 0.0)
        for _ in range(80 if room > 0 else 0):
            zeta, found = self.at(self.estimate + side * distance, near)
            inside, outside = (distance, outside) if zeta < target else (inside, distance)
            near = found if zeta < 2 * target else near
            slope = (zeta - last[1]) / (distance - last[0])
            guess = distance + (target - zeta) / slope if 0 < slope < inf else inf
            if abs(zeta - target) < _TOLERANCE and isfinite(guess):
                return self.estimate + side * min(guess, room)
            is_level = distance >= 2 * last[0] > 0 and abs(zeta**2 - last[1] ** 2) < _LEVEL
            if inside >= min(room, 1e4 * self.std_error) or (
                is_level and zeta >= self.least_plateau
            ):
                break
            if outside - inside < 1e-7 * self.std_error:
                if zeta == inf:
                    raise self._failure()
                return self.estimate + side * inside
            last = (distance, zeta) if isfinite(zeta) else last
            if outside == inf:
                distance = min(guess, 3 * distance, room)
            else:
                distance = guess if inside < guess < outside else (inside + outside) / 2
        return bound

    def _failure(self) -> ConvergenceError:
        return ConvergenceError(
            f"The likelihood is too irregular to be profiled for {self.name}. Use method='wald', "
            "or a simpler model."
        )


def profile_work(fit: Fit, count: int) -> float:
    """A rough count of the operations in profiling so many quantities."""
    assert fit.random
    found = fit.random.likelihood
    return 50 * count * found.likelihood.work(found.evaluation)


def _coefficient_intervals(fit: Fit, level: float) -> Floats:
    """Profile intervals for the coefficients, by maximum likelihood even for a REML fit."""
    target, ends = critical_value(level), np.full((len(fit.coefficients), 2), nan)
    with fit.model.rows.numerical_context():
        maximum = _unrestricted(fit)
        for index, limit in enumerate(fit.coefficients.limit_value):
            for end, bound in enumerate([] if fit.coefficients.aliased[index] else [-inf, inf]):
                is_open = limit != 0 and limit != -bound
                ends[index, end] = (
                    bound if is_open else _of_coefficient(fit, maximum, index).limit(target, bound)
                )
    return ends


def _signed_roots(fit: Fit) -> Floats:
    """For each coefficient, the signed root of the likelihood-ratio statistic for 0."""
    roots = np.full(len(fit.coefficients), nan)
    with fit.model.rows.numerical_context():
        maximum = _unrestricted(fit)
        for index in np.flatnonzero(~np.isnan(fit.coefficients.limit_value)).tolist():
            profile = _of_coefficient(fit, maximum, index)
            zeta, near = nan, profile.best
            for share in 0.5, 0.0:
                zeta, near = profile.at(share * profile.estimate, near)
            roots[index] = np.sign(profile.estimate) * zeta
    return np.where(np.isinf(roots), nan, roots)


def _is_quick(fit: Fit) -> bool:
    return profile_work(fit, len(fit.coefficients)) <= PROFILE_WORK


MARGINAL = Profiler(_coefficient_intervals, _signed_roots, _is_quick, _is_quick)


def _unrestricted(fit: Fit) -> MixedMaximum:
    assert fit.random
    maximum = fit.random.likelihood
    likelihood = maximum.likelihood
    if isinstance(likelihood, LinearLikelihood) and likelihood.restricted:
        return climb(replace(likelihood, restricted=False), maximum.point, maximum)
    return maximum


def _of_coefficient(fit: Fit, maximum: MixedMaximum, index: int) -> _MixedProfile:
    combination, likelihood = fit.coefficients.combinations[index], maximum.likelihood
    std_error = float(np.linalg.norm(combination @ coefficient_root(maximum)))
    if not fit.coefficients.finite[index]:  # stand far along the way to the limit instead
        assert isinstance(likelihood, LaplaceLikelihood) and fit.solution.separation
        plain = replace(likelihood.objective, direction=None, constraints=None)
        likelihood, direction = (
            replace(likelihood, objective=plain, constraints=None),
            fit.solution.separation.direction,
        )
        slopes = np.concatenate(
            [np.abs(part.batch.times(direction)).ravel() for part in likelihood.parts]
        )
        step = direction / np.median(slopes[slopes > plain.scale.zero_tolerance])
        point = maximum.point + 8 * np.pad(step, (0, len(maximum.point) - len(step)))
        if not (start := likelihood.at(point)):
            raise ConvergenceError("The likelihood cannot be profiled on the way to its limit.")
        information = likelihood.scoring_information(start)
        maximum = MixedMaximum(likelihood, replace(start, value=maximum.value), information)
        std_error = abs(float(combination @ step))

    def hold(position: float, near: MixedMaximum) -> tuple[MarginalLikelihood, Floats]:
        return likelihood.holding_coefficients(
            combination, position, near.point, maximum.information
        )

    estimate = float(combination @ maximum.evaluation.coefficients)
    name = repr(fit.coefficients.names[index])
    least_plateau = 0.0 if fit.coefficients.finite[index] else 0.1  # that starts on a plateau at 0
    return _MixedProfile(name, maximum, hold, estimate, std_error, least_plateau)


def component_intervals(fit: Fit, level: float) -> Floats:
    """Profile intervals for each grouping's sds and correlations, and then any residual sd."""
    assert fit.random
    maximum, target, ends = fit.random.likelihood, critical_value(level), []
    with fit.model.rows.numerical_context():
        for g, effects in enumerate(fit.random.groups):
            sds = [_sd_interval(maximum, effects, g, j, target) for j in range(len(effects.factor))]
            ends += sds
            for j, i in effects.correlated_pairs:  # any correlation fits where an sd may be 0
                known = sds[j][0] > 0 and sds[i][0] > 0
                ends.append(
                    _correlation_interval(maximum, effects, g, (j, i), target)
                    if known
                    else (-1.0, 1.0)
                )
        if fit.is_linear:
            row = np.eye(len(maximum.point))[0]
            profile = _linear_profile("the residual variance", maximum, row)
            ends.append((exp(profile.limit(target, -inf) / 2), exp(profile.limit(target, inf) / 2)))
    return np.array(ends)


def _linear_profile(name: str, maximum: MixedMaximum, row: Floats) -> _MixedProfile:
    def hold(position: float, near: MixedMaximum) -> tuple[MarginalLikelihood, Floats]:
        return maximum.likelihood.holding(row, position, near.point, maximum.information)

    std_error = float(np.linalg.norm(row @ maximum.approximate_root()))
    reach = float(np.abs(row) @ maximum.likelihood.reach(maximum.point))
    return _MixedProfile(name, maximum, hold, float(row @ maximum.point), min(std_error, reach / 2))


def _rotate(
    maximum: MixedMaximum, effects: GroupEffects, g: int, leading: tuple[int, ...]
) -> tuple[MixedMaximum, Callable[[int, int], Floats], Floats]:
    """Reparameterise so that these of the user's effects use only the factor's first rows.

    Also returns the function that selects an entry of the new factor from a point, and the
    triangular matrix that takes its first rows to those effects.
    """
    block = next(list(each) for each in effects.grouping.blocks if leading[0] in each)
    axes, upper = np.linalg.qr(effects.transform[np.ix_(leading, block)].T, "complete")
    signs = np.append(np.sign(upper.diagonal()), np.ones(len(block) - len(leading)))
    rotation, factors = (
        np.eye(len(effects.factor)),
        maximum.likelihood.structure.factors(maximum.point),
    )
    rotation[np.ix_(block, block)] = axes * signs
    factors[g] = factors[g].copy()
    own = np.ix_(block, block)
    factors[g][own] = rotation[own] @ lower_triangular(rotation[own].T @ effects.factor[own])
    structure = maximum.likelihood.structure.rotated(g, rotation)
    likelihood, before = (
        replace(maximum.likelihood, structure=structure),
        len(maximum.point) - structure.size,
    )
    found = likelihood.at(np.append(maximum.point[:before], structure.coordinates(factors)))
    assert found

    def entry(row: int, column: int) -> Floats:
        matrices = [np.zeros_like(each) for each in factors]
        matrices[g][:, block[column]] = rotation[:, block[row]]
        return np.append(np.zeros(before), structure.coordinates(matrices))

    rotated = MixedMaximum(likelihood, found, likelihood.scoring_information(found))
    return rotated, entry, (upper * signs[:, None])[: len(leading)].T


def _sd_interval(
    maximum: MixedMaximum, effects: GroupEffects, g: int, j: int, target: float
) -> tuple[float, float]:
    rotated, entry, scale = _rotate(maximum, effects, g, (j,))
    name = f"the sd of {effects.grouping.columns[j]!r} for {effects.grouping.name!r}"
    profile = _linear_profile(name, rotated, scale.item() * entry(0, 0))
    return profile.limit(target, 0.0), profile.limit(target, inf)


def _correlation_interval(
    maximum: MixedMaximum, effects: GroupEffects, g: int, pair: tuple[int, int], target: float
) -> tuple[float, float]:
    """The correlation is the cosine of the angle between two rows of the user's factor."""
    rotated, entry, scale = _rotate(maximum, effects, g, pair)
    along, across = scale[1, 0] * entry(0, 0) + scale[1, 1] * entry(1, 0), scale[1, 1] * entry(1, 1)

    def constraint(angle: float) -> Floats:
        return along * sin(angle) - across * cos(angle)

    def hold(angle: float, near: MixedMaximum) -> tuple[MarginalLikelihood, Floats]:
        return rotated.likelihood.holding(constraint(angle), 0.0, near.point, rotated.information)

    angle = acos(effects.correlations[pair])
    spread = np.linalg.norm(constraint(angle) @ rotated.approximate_root())
    std_error = min(float(spread / np.hypot(along @ rotated.point, across @ rotated.point)), 0.3)
    name = f"a correlation for {effects.grouping.name!r}"
    limit = partial(_MixedProfile(name, rotated, hold, angle, std_error).limit, target)
    return cos(limit(pi)), cos(limit(0.0))
