"""Find the approximations that standardise a multilevel posterior, before it is sampled.

As in penalised quasi-likelihood, two steps alternate: the mode of the coefficients and effects at
given variances, and the mode of the variances with those integrated out. Their errors can slow the
sampler, but never bias it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, expm1, inf, log, log1p

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import ConvergenceError, DataError
from linkfit.fitting.bayes.latent import LatentDensity, LatentModel
from linkfit.fitting.bayes.mode import EXACT_FIT, NEGLIGIBLE_MASS
from linkfit.fitting.bayes.priors import TAIL_SCALES, JointPrior, LinearConstraints, null_dispersion
from linkfit.fitting.bayes.transforms import LogDensity, PriorBoundsTransform, Reparameterisation

_ROUNDS = 30
_ROUNDING = 1e-11
_KNEE, _SHARPNESS, _LEAST_SLOPE = 1.5, 2.5, 0.2  # the first is measured from the mode
_SD = 0.3  # a typical posterior SD of a variance parameter
_DIFFERENCE = 1e-3  # the step for a Hessian, in posterior SDs


@dataclass(frozen=True, kw_only=True)
class LeadingReparameterisation(Reparameterisation):
    """It standardises the first coordinates, for which it has a ``root``, and shifts the rest.

    With few groups, a log-sd has a long left tail, and on the right its prior makes a wall that
    would throw the sampler off. So past its knee, each rises more slowly than its coordinate.
    """

    knees: Sequence[tuple[int, float]]
    """The place of each log-sd or log-dispersion, and its knee."""

    def points(self, coordinates: Floats) -> tuple[Floats, Floats]:
        size, points = len(self.root), coordinates + self.centre
        points[:, :size] = self.centre[:size] + coordinates[:, :size] @ self.root.T
        log_jacobians = np.zeros(len(points))
        for j, knee in self.knees:
            falls, slopes = np.transpose([_bend(each - knee) for each in points[:, j]])
            points[:, j] -= falls
            log_jacobians += np.log(slopes)
        return points, log_jacobians

    def transform_density(self, density: LogDensity) -> LogDensity:
        centre, root, size = self.centre, np.ascontiguousarray(self.root), len(self.root)

        @np.errstate(all="ignore")
        def of_coordinates(coordinates: Floats) -> tuple[float, Floats]:
            point, slopes = centre + coordinates, {}
            point[:size] = centre[:size] + root.dot(coordinates[:size])
            for j, knee in self.knees:
                fall, slopes[j] = _bend(point.item(j) - knee)
                point[j] -= fall
            value, gradient = density(point)
            for j, slope in slopes.items():
                value += log(slope)
                change = _SHARPNESS * (1 - slope) * (_LEAST_SLOPE - slope) / (1 - _LEAST_SLOPE)
                gradient[j] = gradient[j] * slope + change / slope
            gradient[:size] = gradient[:size].dot(root)
            return value, gradient

        return of_coordinates

    def restandardise(self, coordinates: Floats) -> "LeadingReparameterisation":
        size, centre = len(self.root), self.centre + coordinates.mean(axis=0)
        first = Reparameterisation(self.centre[:size], self.root).restandardise(
            coordinates[:, :size]
        )
        centre[:size] = first.centre
        return replace(self, centre=centre, root=first.root)


def _bend(excess: float) -> tuple[float, float]:
    """How far a log-sd is below its coordinate, at this much past its knee; and its slope."""
    softplus = max(_SHARPNESS * excess, 0) + log1p(exp(-_SHARPNESS * abs(excess)))
    return (1 - _LEAST_SLOPE) * softplus / _SHARPNESS, 1 + (1 - _LEAST_SLOPE) * expm1(-softplus)


@dataclass(frozen=True)
class Pilot:
    """A density, and a mode of its coordinates other than the effects'."""

    density: LatentDensity
    centre: Floats
    root: Floats
    rounds: int

    @property
    def log_mass(self) -> float:
        """The log of the mode's posterior mass, up to a constant."""
        return self.density(self.centre)[0] + float(np.linalg.slogdet(self.root)[1])

    @property
    def location(self) -> Floats:
        """The point at the mode."""
        return self.density.locate(self.centre).point

    @property
    def reparameterisation(self) -> Reparameterisation:
        """The coordinates to sample. A linear model's leave the effects out."""
        model = self.density.model
        centre = np.pad(self.centre, (0, 0 if self.density.is_quadratic else model.count))
        places = [len(model.origin)] * bool(model.normaliser) + model.sd_places.tolist()
        knees = [(j, centre.item(j) + _KNEE) for j in places]
        return LeadingReparameterisation(centre, self.root, knees=knees)


def find_pilots(model: LatentModel) -> list[Pilot]:
    """Find the modes that have appreciable mass, the largest first.

    If a prior conflicts with the data, a large variance may absorb the misfit, as in `find_mode`.
    """
    size, prior = len(model.origin), model.prior
    start = np.zeros(prior.size - size)
    if model.normaliser:
        start[0] = log(null_dispersion(model.problem))
    sds = model.sd_places - size
    start[sds] = np.log([each.centre or each.spread for b in model.blocks for each in b.defaults])
    pilots = [_find_pilot(model, start)]
    normal = _NormalPrior.of(model)
    if (np.abs(normal.means) > TAIL_SCALES * normal.sds).any():
        for shift in -3, 3:
            moved = pilots[0].centre[size:].copy() if shift > 0 else start.copy()
            moved[sds] += shift
            pilots.append(_find_pilot(model, moved))
    masses = np.array([each.log_mass for each in pilots])
    return [pilots[k] for k in np.argsort(-masses) if masses[k] >= masses.max() - NEGLIGIBLE_MASS]


def _find_pilot(model: LatentModel, variances: Floats) -> Pilot:
    size, family = len(model.origin), model.problem.model.family
    centre, x = np.append(np.zeros(size), variances), np.zeros(model.count + size + 1)
    x[-1] = -1
    normal = _NormalPrior.of(model)
    bounds = _bounds(model.prior, slice(size, None), _SD * np.eye(len(variances)))
    root = _SD * np.eye(len(centre))[:, size:]
    for rounds in range(1, _ROUNDS + 1):  # noqa: B007
        density, x = _conditional_mode(model, normal, bounds, centre, x)
        before, (centre, root) = centre, _climb(density, centre, root)
        if model.normaliser and density.locate(centre).point[size] < _least_log_dispersion(model):
            raise DataError(
                "The model fits every row exactly, so the dispersion has no posterior. Check that "
                "the response varies within the groups, and is not computed from the predictors."
            )
        if np.abs(np.linalg.lstsq(root, centre - before)[0]).max() < 0.1:
            break
    density, _ = _conditional_mode(model, normal, bounds, centre, x)
    density = replace(density, is_quadratic=family.is_linear)
    if not density(centre)[0] > -inf:
        raise _no_start_error(model)
    whole = np.hstack([np.eye(len(centre))[:, :size], root])
    return Pilot(density, *_climb(density, centre, whole), rounds)


def _least_log_dispersion(model: LatentModel) -> float:
    """Below this, residuals are rounding: of the response, or of the sums of squares here."""
    objective = replace(model.problem.objective, penalty=None)
    at_origin = -2 * objective.evaluate(model.origin, 0).value / objective.scale.rows
    return log(max(null_dispersion(model.problem) * exp(EXACT_FIT), _ROUNDING * at_origin))


def _no_start_error(model: LatentModel) -> ConvergenceError:
    family = model.problem.model.family
    if model.problem.objective.bounded:
        return ConvergenceError(
            f"With the {family.link.name} link, the effects take some means to the edge of their "
            f"range, where they cannot be sampled. Use the {family.kind.safe_link} link."
        )
    return ConvergenceError(
        "No start was found for the sampler. Check that the priors suit the scale of the data, or "
        "use fewer random effects."
    )


@dataclass(frozen=True)
class _NormalPrior:
    """A normal approximation to the coefficients' priors, with their quartiles."""

    rows: Floats
    means: Floats
    sds: Floats

    is_exact: Floats

    @staticmethod
    def of(model: LatentModel) -> "_NormalPrior":
        size = len(model.origin)
        own = [each for each in model.prior.components if each.row[:size].any()]
        low, middle, high = np.reshape(
            [each.quantiles([0.16, 0.5, 0.84]) for each in own], (-1, 3)
        ).T
        rows = np.reshape([each.row[:size] for each in own], (-1, size))
        is_exact = np.array([each.is_quadratic for each in own])
        return _NormalPrior(rows, middle - rows @ model.origin, np.abs(high - low) / 2, is_exact)

    def near(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Its precision, and that times its mean. A prior that is not normal may give way."""
        gaps = np.abs(self.rows @ coefficients - self.means)
        weighted = self.rows.T / np.where(self.is_exact, self.sds, np.hypot(self.sds, gaps)) ** 2
        return weighted @ self.rows, weighted @ self.means


def _conditional_mode(
    model: LatentModel,
    normal: _NormalPrior,
    bounds: PriorBoundsTransform | None,
    centre: Floats,
    x: Floats,
) -> tuple[LatentDensity, Floats]:
    """Find the mode of ``x`` by damped Newton steps, and the approximation there."""
    for _ in range(100):
        density = LatentDensity.of(model, x, *normal.near(x[model.count : -1]))
        density = replace(density, variance_bounds=bounds)
        found = density.locate(centre)
        penalised, step = density.penalised(found.weights), found.x - x
        if not np.isfinite((here := penalised(x)) + step.sum()):
            raise _no_start_error(model)
        while not (gain := penalised(x + step) - here) >= 0:
            step /= 2
        x = x + step
        if gain < 0.01:
            break
    own = _bounds(model.prior, slice(len(model.origin)), density.coefficient_root(found))
    return replace(density, coefficient_bounds=own), x


def _bounds(prior: JointPrior, part: slice, root: Floats) -> PriorBoundsTransform | None:
    """The transform for the constraints on one part of a point, given a root of its covariance."""
    rows, low, high = prior.limits
    if not (own := rows[:, part].any(axis=1)).any():
        return None
    limits = LinearConstraints(rows[own, part], low[own], high[own])
    return PriorBoundsTransform.of(limits, root @ root.T)


def _climb(density: LogDensity, centre: Floats, root: Floats) -> tuple[Floats, Floats]:
    """Maximise along a root's columns by Newton's method. Returns the mode, and a root there."""
    value, gradient = density(centre)
    for _ in range(100):
        changes = [density(centre + _DIFFERENCE * each)[1] - gradient for each in root.T]
        hessian = np.nan_to_num(changes @ root) / _DIFFERENCE
        sizes, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        root = root @ (axes / np.sqrt(np.abs(sizes).clip(0.25)) @ axes.T)
        step = root @ (gradient @ root)
        if not step @ gradient > 1e-3 * (np.abs(sizes).min() > 0.25):
            break
        step /= max(np.abs(step).max() / 2, 1)
        for _ in range(30):
            if (trial := density(centre + step))[0] >= value:
                centre, (value, gradient) = centre + step, trial
                break
            step /= 2
        else:
            break
    return centre, root
