"""The joint prior of a model's parameters, and the default priors.

The joint prior: independent distributions for linear combinations of the parameters.

Here and in the rest of this package, a *point* is the working parameters followed, if the family
has a dispersion, by its logarithm.

Weakly informative priors that take their scale from the data.

Each column is first centred: on the intercept, and on the earlier terms in the same variables,
as ``x:z`` is on ``x`` and ``z``. A prior is then put on the coefficient of what is left, per
standard deviation of that. So no column's unit or origin changes a prediction.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from math import hypot, inf
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Part
from linkfit.engine.linalg import Cholesky
from linkfit.engine.objective import INFEASIBLE, Batch, Evaluation
from linkfit.families import ExponentialFamily, Family
from linkfit.families.links import Curve, Identity, Link
from linkfit.fitting.penalties import Bulk
from linkfit.fitting.problem import Problem
from linkfit.priors import Normal, Prior, StudentT

_FAR = 3.0  # spreads of a prior


@dataclass(frozen=True)
class Belief:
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
        """The same, for ``row @ point``."""
        with np.errstate(all="ignore"):
            low, high = sorted(self.link.link(np.array(self.support, dtype=float)))
        return (low, high) if low < high else (-inf, inf)  # the ends meet at a link's pole

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """Draws of ``row @ point``."""
        law = self.prior.to_scipy()
        low, high = law.cdf(self.support)
        return self.link.link(law.ppf(generator.uniform(low, high, count)))


class Limits(NamedTuple):
    """Linear combinations of a point, one to a row, that must stay in open ranges."""

    rows: Floats
    low: Floats
    high: Floats

    def allow(self, point: Floats) -> bool:
        """Whether the point is inside."""
        values = self.rows @ point
        return bool(((self.low < values) & (values < self.high)).all())


@dataclass(frozen=True)
class JointPrior:
    """One belief for each dimension of a point. As a callable, it is an objective's penalty."""

    beliefs: tuple[Belief, ...]

    gaps: Floats
    """Rows that must be positive: the distances between an ordinal model's thresholds."""

    def __call__(self, point: Floats, order: int) -> Evaluation:
        if not self.limits.allow(point):
            return INFEASIBLE
        rows, _ = self._normal
        information = rows.T @ rows
        for group in self._others:
            information = information - group.rows.T * group.bend(point) @ group.rows
        return Evaluation(*self.value_and_gradient(point), information)

    def value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        """The log-density up to a constant, at a point within the `limits`."""
        rows, means = self._normal
        gaps = means - rows.dot(point)
        value, gradient = -gaps.dot(gaps) / 2, gaps.dot(rows)
        for group in self._others:
            values, slopes = group.value_and_slope(point)
            value, gradient = value + values.sum(), gradient + slopes.dot(group.rows)
        return value, gradient

    @cached_property
    def rows(self) -> Floats:
        """The square matrix of the beliefs' rows."""
        return np.array([belief.row for belief in self.beliefs])

    @cached_property
    def limits(self) -> Limits:
        """Where the density is positive."""
        ranges = np.array([belief.range for belief in self.beliefs])
        closed, count = np.isfinite(ranges).any(axis=1), len(self.gaps)
        low, high = np.vstack([ranges[closed], np.tile([0, inf], (count, 1))]).T
        return Limits(np.vstack([self.rows[closed], self.gaps]), low, high)

    @np.errstate(all="ignore")
    def relaxed(self, point: Floats) -> Floats | None:
        """The point with each parameter that is far out in a given prior at that prior's centre.

        None if there is no such parameter.
        """
        values = self.rows @ point
        moves = np.zeros(len(values))
        for place, (belief, value) in enumerate(zip(self.beliefs, values, strict=True)):
            if belief.given:
                centre, (low, high) = belief.prior.centre, belief.support
                far = abs(belief.link.inverse(value) - centre) > _FAR * belief.prior.spread
                if far and low < centre < high:
                    moves[place] = belief.link.link(np.array([centre]))[0] - value
        if not moves.any():
            return None
        sizes = np.abs(self.rows).max(axis=1)
        return point + np.linalg.solve(self.rows / sizes[:, None], moves / sizes)

    def smoothed(self) -> "JointPrior":
        """Nearly the same prior, without the kinks that would stall Newton's method."""

        def smooth(prior: Prior) -> Prior:
            return prior.smooth_as(*astuple(prior)) if prior.smooth_as else prior

        return replace(self, beliefs=tuple(replace(b, prior=smooth(b.prior)) for b in self.beliefs))

    @cached_property
    def _normal(self) -> tuple[Floats, Floats]:
        """Normal priors, the commonest, are together a single sum of squares."""
        own = [belief for belief in self.beliefs if _is_quadratic(belief)]
        means, sds = np.reshape([astuple(belief.prior) for belief in own], (-1, 2)).T
        rows = np.reshape([belief.row for belief in own], (-1, len(self.beliefs)))
        return rows / sds[:, None], means / sds

    @cached_property
    def _others(self) -> list["_Group"]:
        alike = defaultdict(list)
        for belief in self.beliefs:
            if not _is_quadratic(belief):
                alike[type(belief.prior), belief.link].append(belief)
        return [_Group.of(beliefs) for beliefs in alike.values()]


def _is_quadratic(belief: Belief) -> bool:
    return type(belief.prior) is Normal and belief.link == Identity()


class _Group(NamedTuple):
    """Beliefs of one kind, which are worked out together."""

    kind: type[Prior]
    arguments: tuple[Floats, ...]
    rows: Floats
    link: Link | None

    @staticmethod
    def of(beliefs: Sequence[Belief]) -> "_Group":
        first, arguments = beliefs[0], np.array([astuple(b.prior) for b in beliefs], dtype=float)
        rows = np.array([belief.row for belief in beliefs])
        link = None if first.link == Identity() else first.link
        return _Group(type(first.prior), tuple(arguments.T), rows, link)

    def value_and_slope(self, point: Floats) -> tuple[Floats, Floats]:
        """A prior on a natural scale brings the link's Jacobian with it."""
        (value, slope, _), mean = self._density(self.rows.dot(point))
        if mean is None:
            return value, slope + np.zeros(len(value))
        return value + np.log(np.abs(mean.slope)), np.add(
            slope * mean.slope, mean.bend / mean.slope
        )

    def bend(self, point: Floats) -> Floats | float:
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


SPREAD = 2.5
"""The prior SD of a predictor's centre, and of its change per SD of a column."""

THRESHOLD_SPREAD = 5.0

KINDS = "normal", "student_t"
_DF = 4


@dataclass(frozen=True)
class Default:
    """The default prior of one coefficient, and the combination of parameters that it is on."""

    prior: Prior
    row: Floats


def shaped(kind: str, centre: float, scale: float) -> Prior:
    """A prior of one of the `KINDS`."""
    return Normal(centre, scale) if kind == "normal" else StudentT(_DF, centre, scale)


def column_defaults(problem: Problem, kind: str) -> dict[int, Default]:
    """The default of each parameter that has a column, by its place in the layout."""
    layout, design = problem.layout, problem.model.design
    predictors, found = layout.family.predictors, {}
    centred = {name: _centred(problem, name, part) for name, part in design.parts.items()}
    for k, (predictor, own) in enumerate(zip(predictors, layout.slices, strict=True)):
        if predictor.part is None:
            continue
        intercept, (rows, sds) = design.parts[predictor.part].intercept, centred[predictor.part]
        centre, unit = _location_and_unit(problem, k)
        unit = unit if intercept else hypot(centre, unit)  # the slopes must carry the level too
        for place, (row, sd) in enumerate(zip(rows, sds, strict=True)):
            whole = np.zeros(layout.size)
            whole[own] = row
            middle = centre if intercept and place == 0 else 0.0
            found[own.start + place] = Default(shaped(kind, middle, SPREAD * unit / sd), whole)
    return found


def null_dispersion(problem: Problem) -> float:
    """The dispersion if the predictors explained nothing."""
    family, totals = problem.model.family, problem.model.totals
    assert isinstance(family, ExponentialFamily)

    def squares(batch: Batch) -> float:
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
    """Where a predictor lies without its offset, and what counts as a sizeable change in it."""
    family, totals = problem.model.family, problem.model.totals
    batches = problem.objective.batches

    def without_offset(batch: Batch, eta: Floats) -> Floats:
        offset = batch.matrices[k].blocks.offset
        return eta if offset is None else eta - offset

    def level(batch: Batch) -> Floats:
        constant = family.starts(batch.outcome, totals.average)[-1][k]
        return batch.outcome.weigh(without_offset(batch, constant)).sum()

    centre = float(batches.sum(level)) / totals.weight
    if k or not _has_units(family):
        return centre, 1.0

    def squares(batch: Batch) -> Floats:
        eta = family.link.link(0.99 * batch.outcome.y + 0.01 * totals.average)
        gaps = without_offset(batch, eta) - centre
        return batch.outcome.weigh(np.where(np.isfinite(gaps), gaps, 0) ** 2).sum()

    unit = (float(batches.sum(squares)) / totals.weight) ** 0.5 / 0.99
    return centre, unit if unit > 1e-14 * abs(centre) else abs(centre) or 1.0


def _centred(problem: Problem, name: str, part: Part) -> tuple[Floats, Floats]:
    """The map from working parameters to the centred columns' coefficients; and their SDs.

    Sums of squares of raw columns would lose the digits of a timestamp, so the columns are
    stood in for by a triangular factor of the working ones.
    """
    basis = problem.layout.bases[name]
    working = np.linalg.cholesky(_moments(problem, name))
    raw = solve_triangular(basis.transform[list(basis.kept)], working, trans="T").T
    terms = np.array([-1 if (t := part.columns[j].term) is None else t for j in basis.kept])
    centred = raw.copy()
    for place, term in enumerate(part.terms):
        lower = [
            i for i, each in enumerate(part.terms[:place]) if {*each.variables} <= {*term.variables}
        ]
        # Columns that are already centred span the same space, and are better conditioned.
        space, _ = np.linalg.qr(centred[:, np.isin(terms, [-1, *lower])])
        own = terms == place
        centred[:, own] -= space @ (space.T @ raw[:, own])
    return solve_triangular(centred, working.T), np.linalg.norm(centred, axis=0)


def _moments(problem: Problem, name: str) -> Floats:
    """The mean products of a formula's working columns.

    A robust family is there to discount far rows, so they must not set its prior's scale.
    """
    family, batches = problem.model.family, problem.objective.batches
    k = [predictor.part for predictor in family.predictors].index(name)

    def averaged(weights: Callable[[Batch], Floats]) -> Floats:
        def sums(batch: Batch) -> Floats:
            own, matrix = weights(batch), batch.matrices[k]
            return block_diag(matrix.cross(own, matrix), own.sum())

        summed = batches.sum(sums)
        return summed[:-1, :-1] / summed[-1, -1]

    if family.needs_prior:
        bulk = averaged(Bulk.of(batches).weights)
        if (factor := Cholesky.of(bulk)) and factor.weakest > 1e-12:
            return bulk
    return averaged(lambda batch: batch.outcome.weigh(1.0))
