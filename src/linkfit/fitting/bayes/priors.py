"""The joint prior of a model's parameters, and the weakly informative defaults.

Throughout this package, a *point* is the vector of working parameters followed, if the family has a
dispersion, by its logarithm, and then by any parameters of `variances`. The joint prior is a
product of independent distributions for linear combinations of a point.

Default priors take their scale from the data. Each column is first centred: on the intercept, and
on the earlier terms in the same variables, as ``x:z`` is on ``x`` and ``z``. The prior is on the
coefficient of the centred column, per standard deviation of that column. So no column's unit or
origin changes a prediction.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from math import hypot, inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, solve_triangular

from linkfit.arrays import Floats, Integers
from linkfit.design.model_matrix import ModelMatrixSpec
from linkfit.engine.linalg import Cholesky
from linkfit.engine.objective import INFEASIBLE, Evaluation, RowBatch
from linkfit.families import ExponentialFamily, Family
from linkfit.families.links import Curve, Identity, Link
from linkfit.fitting.penalties import RobustMoments
from linkfit.fitting.problem import Problem
from linkfit.priors import Normal, Prior, StudentT

TAIL_SCALES = 3.0  # a value this many scales from a prior's centre is in its tail


DEFAULT_SD = 2.5
"""The prior SD of a predictor's centre, and of its change per SD of a column."""

THRESHOLD_SD = 5.0

KINDS = "normal", "student_t"
_STUDENT_DF = 4


@dataclass(frozen=True)
class ParameterPrior:
    """The prior of one named parameter, whose value is ``link.inverse(row @ point)``."""

    name: str
    prior: Prior
    row: Floats
    link: Link = field(default_factory=Identity)

    given: bool = False
    """Whether the user chose it."""

    centred: bool = False
    """Whether it is on the coefficient as it would be if later columns were centred."""

    @property
    def support(self) -> tuple[float, float]:
        """The values that both the prior and the parameter's own range allow."""
        low, high = zip(self.prior.support, self.link.means, strict=True)
        return max(low), min(high)

    @property
    def range(self) -> tuple[float, float]:
        """The `support` on the scale of ``row @ point``."""
        with np.errstate(all="ignore"):
            low, high = sorted(self.link.link(np.array(self.support, dtype=float)))
        return (low, high) if low < high else (-inf, inf)  # the ends meet at a link's pole

    @property
    def is_quadratic(self) -> bool:
        """Whether ``row @ point`` is normal."""
        return type(self.prior) is Normal and self.link == Identity()

    def quantiles(self, shares: ArrayLike) -> Floats:
        """The values of ``row @ point`` at which the parameter has these quantiles."""
        law = self.prior.to_scipy()
        low, high = law.cdf(self.support)
        return self.link.link(law.ppf(low + (high - low) * np.asarray(shares)))


class LinearConstraints(NamedTuple):
    """Linear constraints on a point: ``low < rows @ point < high``."""

    rows: Floats
    low: Floats
    high: Floats

    def contains(self, point: Floats) -> bool:
        """Whether the point satisfies every constraint."""
        values = self.rows @ point
        return bool(((self.low < values) & (values < self.high)).all())


@dataclass(frozen=True)
class JointPrior:
    """One prior for each dimension of a point. Calling it gives the log-density and derivatives.

    A smooth's penalised coefficients have none here, since theirs depends on its sd.
    """

    components: tuple[ParameterPrior, ...]

    gaps: Floats
    """Rows that must be positive: the distances between an ordinal model's thresholds."""

    def __call__(self, point: Floats, order: int) -> Evaluation:
        if not self.limits.contains(point):
            return INFEASIBLE
        rows, _ = self._normal_terms
        information = rows.T @ rows
        for group in self._other_groups:
            information = information - group.rows.T * group.bend(point) @ group.rows
        return Evaluation(*self.value_and_gradient(point), information)

    def value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        """The log-density up to a constant, at a point within the `limits`."""
        rows, means = self._normal_terms
        deviations = means - rows.dot(point)
        value, gradient = -deviations.dot(deviations) / 2, deviations.dot(rows)
        for group in self._other_groups:
            values, slopes = group.value_and_slope(point)
            value, gradient = value + values.sum(), gradient + slopes.dot(group.rows)
        return value, gradient

    @property
    def size(self) -> int:
        """The length of a point."""
        return self.gaps.shape[1]

    @cached_property
    def rows(self) -> Floats:
        """The matrix whose rows map a point to the parameters that have the priors."""
        return np.array([parameter.row for parameter in self.components])

    @cached_property
    def limits(self) -> LinearConstraints:
        """The constraints within which the density is positive."""
        ranges = np.array([parameter.range for parameter in self.components])
        closed, count = np.isfinite(ranges).any(axis=1), len(self.gaps)
        low, high = np.vstack([ranges[closed], np.tile([0, inf], (count, 1))]).T
        return LinearConstraints(np.vstack([self.rows[closed], self.gaps]), low, high)

    @np.errstate(all="ignore")
    def recentre(self, point: Floats) -> Floats | None:
        """Move each parameter that is far in the tail of a user's prior to that prior's centre.

        Returns the new point, or None if there is no such parameter.
        """
        values = self.rows @ point
        moves = np.zeros(len(values))
        for place, (parameter, value) in enumerate(zip(self.components, values, strict=True)):
            if parameter.given:
                centre, (low, high) = parameter.prior.centre, parameter.support
                far = (
                    abs(parameter.link.inverse(value) - centre)
                    > TAIL_SCALES * parameter.prior.spread
                )
                if far and low < centre < high:
                    moves[place] = parameter.link.link(np.array([centre]))[0] - value
        if not moves.any():
            return None
        sizes = np.abs(self.rows).max(axis=1)
        return point + np.linalg.solve(self.rows / sizes[:, None], moves / sizes)

    def without_kinks(self) -> "JointPrior":
        """Approximate the prior by one without kinks, which would stall Newton's method."""

        def smooth(prior: Prior) -> Prior:
            return prior.smooth_as(*astuple(prior)) if prior.smooth_as else prior

        return replace(
            self,
            components=tuple(replace(each, prior=smooth(each.prior)) for each in self.components),
        )

    @cached_property
    def _normal_terms(self) -> tuple[Floats, Floats]:
        """The rows and means of the normal priors, standardised to form one sum of squares."""
        normals = [parameter for parameter in self.components if parameter.is_quadratic]
        means, sds = np.reshape([astuple(parameter.prior) for parameter in normals], (-1, 2)).T
        rows = np.reshape([parameter.row for parameter in normals], (-1, self.size))
        return rows / sds[:, None], means / sds

    @cached_property
    def _other_groups(self) -> list["_PriorGroup"]:
        """The other priors, grouped by distribution and link."""
        alike = defaultdict(list)
        for parameter in self.components:
            if not parameter.is_quadratic:
                alike[type(parameter.prior), parameter.link].append(parameter)
        return [_PriorGroup.of(group) for group in alike.values()]


class _PriorGroup(NamedTuple):
    """Priors with the same distribution and link, which are evaluated as one array."""

    kind: type[Prior]
    arguments: tuple[Floats, ...]
    rows: Floats
    link: Link | None

    @staticmethod
    def of(parameters: Sequence[ParameterPrior]) -> "_PriorGroup":
        first = parameters[0]
        arguments = np.array([astuple(each.prior) for each in parameters], dtype=float)
        rows = np.array([parameter.row for parameter in parameters])
        link = None if first.link == Identity() else first.link
        return _PriorGroup(type(first.prior), tuple(arguments.T), rows, link)

    def value_and_slope(self, point: Floats) -> tuple[Floats, Floats]:
        """The log-densities and their first derivatives, including the link's Jacobian."""
        (value, slope, _), mean = self._density(self.rows.dot(point))
        if mean is None:
            return value, slope + np.zeros(len(value))
        return value + np.log(np.abs(mean.slope)), np.add(
            slope * mean.slope, mean.bend / mean.slope
        )

    def bend(self, point: Floats) -> Floats | float:
        """The second derivatives. That of the log-Jacobian is by central differences."""
        eta = self.rows @ point
        (_, slope, bend), mean = self._density(eta)
        if mean is None or self.link is None:
            return bend
        step = 1e-5 * np.maximum(np.abs(eta), 1e-3 if self.link.name == "logit" else 1e-300)
        before, after = (self.link.mean(eta + sign * step) for sign in (-1, 1))
        jacobian = (after.bend / after.slope - before.bend / before.slope) / (2 * step)
        return bend * mean.slope**2 + slope * mean.bend + jacobian

    def _density(self, eta: Floats) -> tuple[Curve, Curve | None]:
        mean = self.link.mean(eta) if self.link else None
        return self.kind.log_density(eta if mean is None else mean.value, *self.arguments), mean


@dataclass(frozen=True)
class _DefaultPrior:
    """The default prior of one coefficient, and the combination of parameters that it is on."""

    prior: Prior
    row: Floats


def make_prior(kind: str, centre: float, scale: float) -> Prior:
    """Make a default prior of one of the `KINDS`."""
    return Normal(centre, scale) if kind == "normal" else StudentT(_STUDENT_DF, centre, scale)


def column_defaults(problem: Problem, kind: str) -> dict[int, _DefaultPrior]:
    """The default prior of each parameter that has an unpenalised column, by its index."""
    layout, design = problem.layout, problem.model.design
    predictors, defaults = layout.family.predictors, {}
    centred = {name: _centre_columns(problem, name, part) for name, part in design.parts.items()}
    for k, (predictor, span) in enumerate(zip(predictors, layout.slices, strict=True)):
        if predictor.part is None:
            continue
        intercept, (places, rows, sds) = (
            design.parts[predictor.part].intercept,
            centred[predictor.part],
        )
        centre, unit = _location_and_unit(problem, k)
        unit = unit if intercept else hypot(centre, unit)  # the slopes must carry the level too
        for place, row, sd in zip(places.tolist(), rows, sds, strict=True):
            padded = np.zeros(layout.size)
            padded[span.start + places] = row
            middle = centre if intercept and place == 0 else 0.0
            defaults[span.start + place] = _DefaultPrior(
                make_prior(kind, middle, DEFAULT_SD * unit / sd), padded
            )
    return defaults


def typical_value(problem: Problem, k: int) -> float:
    """The family's guess at a constant, such as a dispersion, from the response alone."""
    return _location_and_unit(problem, k)[0]


def unit_of(problem: Problem, k: int) -> float:
    """The scale of changes in a linear predictor."""
    return _location_and_unit(problem, k)[1]


def null_dispersion(problem: Problem) -> float:
    """The dispersion of the model with no predictors."""
    family, totals = problem.model.family, problem.model.totals
    assert isinstance(family, ExponentialFamily)

    def squares(batch: RowBatch) -> float:
        offset = batch.matrices[0].blocks.offset
        y = batch.outcome.y - (offset if offset is not None and _has_units(family) else 0)
        return float(batch.outcome.weigh((y - totals.average) ** 2).sum())

    variance = problem.objective.batches.sum(squares) / totals.observations
    relative = family.variance(np.array([totals.average]))[0]
    return float((variance or totals.average**2 or 1.0) / (relative or 1.0))


def _has_units(family: Family) -> bool:
    """Whether the predictor is in units of the response, as a logarithm or a logit is not."""
    return family.link.name != "log" and family.link.means != (0, 1)


def _location_and_unit(problem: Problem, k: int) -> tuple[float, float]:
    """The centre of linear predictor ``k`` without its offset, and the scale of its changes."""
    family, totals = problem.model.family, problem.model.totals
    batches = problem.objective.batches

    def without_offset(batch: RowBatch, eta: Floats) -> Floats:
        offset = batch.matrices[k].blocks.offset
        return eta if offset is None else eta - offset

    def level(batch: RowBatch) -> Floats:
        constant = family.starts(batch.outcome, totals.average)[-1][k]
        return batch.outcome.weigh(without_offset(batch, constant)).sum()

    centre = float(batches.sum(level)) / totals.weight
    if k or not _has_units(family):
        return centre, 1.0

    def squares(batch: RowBatch) -> Floats:
        eta = family.link.link(0.99 * batch.outcome.y + 0.01 * totals.average)
        deviations = without_offset(batch, eta) - centre
        return batch.outcome.weigh(np.where(np.isfinite(deviations), deviations, 0) ** 2).sum()

    unit = (float(batches.sum(squares)) / totals.weight) ** 0.5 / 0.99
    return centre, unit if unit > 1e-14 * abs(centre) else abs(centre) or 1.0


def _centre_columns(
    problem: Problem, name: str, part: ModelMatrixSpec
) -> tuple[Integers, Floats, Floats]:
    """The unpenalised parameters, their map to the centred columns' coefficients, and those SDs.

    Sums of squares of raw columns would lose the digits of a timestamp, so a triangular factor of
    the working columns is used in their place.
    """
    basis = problem.layout.bases[name]
    places = np.flatnonzero([not part.roughness[j] for j in basis.kept])
    kept = [basis.kept[place] for place in places]
    working = np.linalg.cholesky(_mean_cross_products(problem, name)[np.ix_(places, places)])
    raw = solve_triangular(basis.transform[kept][:, places], working, trans="T").T
    terms = np.array([-1 if (t := part.columns[j].term) is None else t for j in kept])
    centred = raw.copy()
    for place, term in enumerate(part.terms):
        lower = [
            i for i, each in enumerate(part.terms[:place]) if {*each.variables} <= {*term.variables}
        ]
        # Columns that are already centred span the same space, and are better conditioned.
        space, _ = np.linalg.qr(centred[:, np.isin(terms, [-1, *lower])])
        own = terms == place
        centred[:, own] -= space @ (space.T @ raw[:, own])
    return places, solve_triangular(centred, working.T), np.linalg.norm(centred, axis=0)


def _mean_cross_products(problem: Problem, name: str) -> Floats:
    """The mean cross-products of a formula's working columns.

    A robust family is there to discount far rows, so they must not set its prior's scale.
    """
    family, batches = problem.model.family, problem.objective.batches
    k = [predictor.part for predictor in family.predictors].index(name)

    def average(weights: Callable[[RowBatch], Floats]) -> Floats:
        def sums(batch: RowBatch) -> Floats:
            row_weights, matrix = weights(batch), batch.matrices[k]
            return block_diag(matrix.cross(row_weights, matrix), row_weights.sum())

        summed = batches.sum(sums)
        return summed[:-1, :-1] / summed[-1, -1]

    if family.needs_prior:
        bulk = average(RobustMoments.of(batches).weights)
        if (factor := Cholesky.of(bulk)) and factor.min_pivot > 1e-12:
            return bulk
    return average(lambda batch: batch.outcome.weigh(1.0))
