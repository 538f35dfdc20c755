"""The posterior density of a multilevel model, in coordinates that have no funnel.

Given the variances, the coefficients and the effects are nearly normal. So they are sampled as
``x = H⁻¹c + L⁻ᵀz``, where ``H = LL'`` is their precision under a fixed quadratic approximation to
the likelihood. Then ``z`` is nearly standard normal whatever the variances: the map is the centred
form for groups with many rows, and the non-centred one for groups with few. The density is exact,
with the map's Jacobian. For a linear model the approximation is exact too, so that leaving the
effects' ``z`` at 0 integrates them out.

``x`` holds the effects in their order of elimination, and then the coefficients less an origin. The
coordinates are the coefficients' ``z``, the rest of a point, and then the effects' ``z``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import exp, inf
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.engine import sparse_cholesky as steps
from linkfit.engine.objective import RowBatch
from linkfit.engine.precisions import precisions, precisions_adjoint
from linkfit.engine.sparse_cholesky import FactorPattern
from linkfit.fitting.bayes.priors import JointPrior
from linkfit.fitting.bayes.transforms import (
    MOST_LOG_DISPERSION,
    Normaliser,
    PriorBoundsTransform,
    PullBack,
)
from linkfit.fitting.bayes.variances import VarianceBlock
from linkfit.fitting.mixed.likelihood import EffectsMatrix
from linkfit.fitting.penalties import roughness_of
from linkfit.fitting.problem import Problem

_PRIOR, _ROWS, _VARIANCES = range(3)
"""The kinds of term in ``H``. From the last on, there is one for each entry of each precision."""


class MatrixTerms(NamedTuple):
    """Entries of the lower triangle of ``H``, each to be multiplied by the weight of its kind."""

    rows: Any
    columns: Any
    kinds: Any
    values: Floats

    @staticmethod
    def of(kind: int, matrix: Any, vector: Floats, start: int = 0) -> "MatrixTerms":
        """The last rows and columns of ``H``, from ``start``, and the same part of ``c``."""
        lower = sparse.coo_array(sparse.vstack([sparse.tril(matrix), vector[None]]))
        return MatrixTerms(lower.row + start, lower.col + start, kind, lower.data)

    @staticmethod
    def joined(parts: Sequence["MatrixTerms"]) -> "MatrixTerms":
        """All of these, as the kernels take them."""
        *indices, values = map(
            np.concatenate, zip(*(np.broadcast_arrays(*each) for each in parts), strict=True)
        )
        rows, columns, kinds = (each.astype(np.uint32) for each in indices)
        return MatrixTerms(rows, columns, kinds, values.astype(float))


@dataclass(frozen=True)
class LatentModel:
    """The rows of a multilevel model, and how its effects and coefficients are laid out."""

    problem: Problem
    prior: JointPrior
    blocks: Sequence[VarianceBlock]
    batch: RowBatch
    effects: EffectsMatrix | None

    origin: Floats
    """Rough coefficients, without which a response far from 0 would lose its digits."""

    @cached_attribute
    def places(self) -> list[Integers]:
        """For each grouping, where its effects are in ``x``, by effect and then level."""
        found, start = {}, 0
        for g in self.effects.pattern.order if self.effects else ():
            assert self.effects
            width, levels = self.effects.pattern.shapes[g]
            found[g] = start + np.arange(width * levels).reshape(levels, width).T
            start += width * levels
        return [found[g] for g in range(len(found))]

    @cached_attribute
    def count(self) -> int:
        """The number of effects."""
        return sum(each.size for each in self.places)

    @cached_attribute
    def z(self) -> sparse.csc_array:
        """The matrix ``Z``."""
        if self.effects is None:
            return sparse.csc_array((len(self.batch), 0))
        pairs = zip(self.places, self.effects.codes, strict=True)
        columns = np.vstack([own[:, codes] for own, codes in pairs])
        rows = np.broadcast_to(np.arange(len(self.batch)), columns.shape)
        entries = np.vstack(self.effects.columns).ravel(), (rows.ravel(), columns.ravel())
        return sparse.csc_array(entries, shape=(len(self.batch), self.count))

    @cached_attribute
    def _z_transposed(self) -> sparse.csr_array:
        return self.z.T

    @cached_attribute
    def normaliser(self) -> Normaliser | None:
        """The part of the likelihood that depends on the dispersion alone, if there is one."""
        objective = self.problem.objective
        return Normaliser(objective, self.origin) if objective.family.estimates_dispersion else None

    @property
    def sd_places(self) -> Integers:
        """Where the logarithms of the sds are in a point."""
        is_sd = [i == j for block in self.blocks for i, j in block.entries]
        return self.prior.size - len(is_sd) + np.flatnonzero(is_sd)

    def members(self) -> Iterator[tuple[Integers, Floats]]:
        """For each block: its places in ``x``, by effect and level, and each level's weight."""
        groupings = self.problem.model.design.groupings
        for grouping, places in zip(groupings, self.places, strict=True):
            yield from ((places[block], np.ones(grouping.size)) for block in grouping.blocks)
        roughness = roughness_of(self.problem.objective)
        for penalty in roughness.unit_penalties if roughness else ():
            yield self.count + np.flatnonzero(penalty)[None], penalty[penalty > 0]

    def variance_terms(self) -> Iterator[MatrixTerms]:
        """The effects' prior precision."""
        kind = _VARIANCES
        for block, (places, weights) in zip(self.blocks, self.members(), strict=True):
            for i, j in block.entries:
                yield MatrixTerms(places[i], places[j], kind, weights)
                kind += 1

    def eta(self, x: Floats) -> Floats:
        """The linear predictors."""
        eta = self.batch.eta(self.origin + x[self.count : -1])
        if self.count:
            eta[0] += self.z @ x[: self.count]
        return eta

    def log_likelihood(self, x: Floats) -> tuple[float, Floats]:
        """The rows' log-likelihood at a dispersion of 1, and its gradient in ``x``."""
        batch, objective, eta = self.batch, self.problem.objective, self.eta(x)
        if objective.bounded and objective.slack(batch, eta).min() <= 0:
            return -inf, np.zeros(len(x))
        value, scores, _ = objective.family.derivatives(batch.outcome, eta, 1)
        if batch.outcome.weight is not None:
            value, scores = batch.outcome.weigh(value), list(map(batch.outcome.weigh, scores))
        gradient = self._z_transposed @ scores[0], batch.transpose_times(scores), [0.0]
        return np.add.reduce(value), np.concatenate(gradient)

    def expansion(self, x: Floats) -> tuple[MatrixTerms, float]:
        """The terms and the constant of a concave quadratic approximation to that, around ``x``."""
        batch, (value, gradient), eta = self.batch, self.log_likelihood(x), self.eta(x)
        rows = np.zeros((len(batch), len(eta), len(eta)))
        for (j, k), each in batch.layout.family.expected_information(batch.outcome, eta).items():
            rows[:, k, j] = batch.outcome.weigh(each)
        sizes, axes = np.linalg.eigh(np.nan_to_num(rows))
        rows = np.einsum("nij,nj,nkj->ikn", axes, np.abs(sizes), axes)
        z, pairs = self._z_transposed, combinations_with_replacement(range(len(eta)), 2)
        across = [z * w @ m.dense() for w, m in zip(rows[0], batch.matrices, strict=True)]
        gram, between = batch.gram({pair: rows[pair] for pair in pairs}), np.hstack(across)
        matrix = sparse.block_array([[z * rows[0, 0] @ self.z, between], [between.T, gram]])
        shift = matrix @ x[:-1]
        constant = value - x[:-1] @ (gradient[:-1] + shift / 2)
        return MatrixTerms.of(_ROWS, matrix, gradient[:-1] + shift), float(constant)


class LatentPoint(NamedTuple):
    """What some coordinates stand for, with the steps on the way that the gradient retraces."""

    point: Floats
    x: Floats

    log_scale: float
    """The log-Jacobian, plus the log of the effects' normalising constant."""

    weights: Floats
    lower: Floats
    unbounded_x: Floats
    pull_backs: tuple[PullBack | None, PullBack | None]


@dataclass(frozen=True)
class LatentDensity:
    """The log-posterior of the coordinates, for one quadratic approximation."""

    model: LatentModel
    terms: MatrixTerms
    constant: float

    is_quadratic: bool
    """Whether the approximation stands in for the likelihood."""

    coefficient_bounds: PriorBoundsTransform | None = None
    variance_bounds: PriorBoundsTransform | None = None

    @staticmethod
    def of(model: LatentModel, x: Floats, precision: Floats, shift: Floats) -> "LatentDensity":
        """Approximate the likelihood around ``x``, and the coefficients' prior by this normal."""
        rows, constant = model.expansion(x)
        prior = MatrixTerms.of(_PRIOR, precision, shift, model.count)
        terms = MatrixTerms.joined([prior, rows, *model.variance_terms()])
        return LatentDensity(model, terms, constant, is_quadratic=True)

    @cached_attribute
    def pattern(self) -> FactorPattern:
        """That of the factor of ``H``."""
        size = self.model.count + len(self.model.origin)
        return FactorPattern.of(self.terms.rows, self.terms.columns, size)

    @cached_attribute
    def _placed(self) -> tuple[Any, Any, Floats]:
        rows, columns, kinds, values = self.terms
        return self.pattern.places(rows, columns), kinds, values

    @cached_attribute
    def _exact(self) -> MatrixTerms:
        """The terms that are part of the density itself, and not only of the map."""
        chosen = self.terms.kinds >= (_ROWS if self.is_quadratic else _VARIANCES)
        return MatrixTerms(*(each[chosen] for each in self.terms))

    @cached_attribute
    def _shapes(self) -> tuple[Integers, Integers]:
        sizes, counts = zip(*(places.shape for places, _ in self.model.members()), strict=True)
        return np.array(sizes), np.array(counts)

    def locate(self, coordinates: Floats) -> LatentPoint:
        """Map coordinates to parameters. Any effects' ``z`` that they leave out are 0."""
        model, pattern = self.model, self.pattern
        count, size, end = model.count, len(model.origin), model.prior.size
        rest, log_scale, pull_rest = _apply(self.variance_bounds, coordinates[size:end])
        first = int(model.normaliser is not None)
        weights = np.ones(_VARIANCES + len(rest) - first)
        if first:
            weights[_ROWS] = exp(min(-rest[0], MOST_LOG_DISPERSION))
        log_scale += precisions(rest[first:], *self._shapes, weights[_VARIANCES:])
        lower = steps.assemble(*self._placed, weights, len(pattern.rows))
        log_scale -= steps.decompose(*pattern.arrays, lower)

        x = unbounded = np.empty(count + size + 1)
        x[-1] = -1
        steps.substitute(pattern.starts, pattern.rows, lower, count, coordinates[:size], x)
        coefficients, more, pull = _apply(self.coefficient_bounds, model.origin + x[count:-1])
        if pull:
            x = x.copy()
            x[count:-1] = coefficients - model.origin
        effects = coordinates[end:] if len(coordinates) > end else np.zeros(count)
        steps.substitute(pattern.starts, pattern.rows, lower, 0, effects, x)
        point = np.concatenate([coefficients, rest])
        return LatentPoint(point, x, log_scale + more, weights, lower, unbounded, (pull, pull_rest))

    def __call__(self, coordinates: Floats) -> tuple[float, Floats]:
        model, pattern = self.model, self.pattern
        count, size, starts, rows = model.count, len(model.origin), pattern.starts, pattern.rows
        point, x, total, weights, lower, unbounded, (pull, pull_rest) = self.locate(coordinates)
        if not abs(total + (point[size] if abs(point[size]) < MOST_LOG_DISPERSION else inf)) < inf:
            return -inf, coordinates
        fit, x_slopes = (
            (self.constant, np.zeros(len(x))) if self.is_quadratic else model.log_likelihood(x)
        )
        prior, slopes = model.prior.value_and_gradient(point)
        total += weights[_ROWS] * fit + prior
        x_slopes *= weights[_ROWS]
        x_slopes[count:-1] += slopes[:size]
        weight_slopes, adjoint = np.zeros(len(weights)), np.empty(len(lower))
        total += steps.quadratic_form(*self._exact, weights, x, weight_slopes, x_slopes)

        steps.substitute_adjoint(starts, rows, lower, 0, count, x, adjoint, x_slopes)
        if pull:
            x_slopes[count:-1] = pull(x_slopes[count:-1])
        last = count + size
        steps.substitute_adjoint(starts, rows, lower, count, last, unbounded, adjoint, x_slopes)
        steps.decompose_adjoint(*pattern.arrays, lower, adjoint)
        steps.assemble_adjoint(*self._placed, adjoint, weight_slopes)
        first = size + (model.normaliser is not None)
        precisions_adjoint(point[first:], *self._shapes, weight_slopes[_VARIANCES:], slopes[first:])
        if model.normaliser:
            level, slope = model.normaliser(float(point[size]))
            total += level
            slopes[size] += slope - weights[_ROWS] * (weight_slopes[_ROWS] + fit)
        rest = pull_rest(slopes[size:]) if pull_rest else slopes[size:]
        effects = x_slopes[: len(coordinates) - len(point)]
        return total, np.concatenate([x_slopes[count:-1], rest, effects])

    def penalised(self, weights: Floats) -> Callable[[Floats], float]:
        """The function of ``x`` whose mode the map approximates, at the variances of a point."""
        priors = np.where(np.arange(len(weights)) == _ROWS, 0, weights)

        def value(x: Floats) -> float:
            penalty = steps.quadratic_form(*self.terms, priors, x, 0 * priors, 0 * x)
            return float(weights[_ROWS] * self.model.log_likelihood(x)[0] + penalty)

        return value

    def coefficient_root(self, found: LatentPoint) -> Floats:
        """A root of the coefficients' covariance, given the variances."""
        pattern, count, size = self.pattern, self.model.count, len(self.model.origin)
        lower, own = np.zeros((size + 1, size)), slice(pattern.starts[count], None)
        lower[pattern.rows[own] - count, pattern.columns[own] - count] = found.lower[own]
        return np.asarray(solve_triangular(lower[:-1], np.eye(size), lower=True).T)


def _apply(
    transform: PriorBoundsTransform | None, values: Floats
) -> tuple[Floats, float, PullBack | None]:
    return transform(values) if transform else (values, 0.0, None)
