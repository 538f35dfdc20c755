"""What the marginal likelihoods of all mixed models share.

With ``b = Λu``, the effects given the data have the precision ``H = Λ'Z'WZΛ + I`` in ``u``. The
marginal log-likelihood is the penalised one at their mode, less ``log|H| / 2``: exactly so for a
linear model, and otherwise by Laplace's approximation.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.design.groups import Grouping
from linkfit.design.model_matrix import Rows
from linkfit.engine.block_cholesky import (
    BlockCholesky,
    BlockPattern,
    Blocks,
    Pair,
    every_level,
    inner,
    sum_by,
)
from linkfit.engine.linalg import factorise, feasible_step_basis
from linkfit.engine.matrix import Matrix
from linkfit.errors import listing
from linkfit.fitting.mixed.covariance import CovarianceStructure, working_columns


@dataclass(frozen=True)
class EffectsMatrix:
    """The matrix ``Z`` for some rows, in working columns."""

    codes: Sequence[Integers]
    columns: Sequence[Floats]
    pattern: BlockPattern

    @staticmethod
    def of(
        rows: Rows, transforms: Sequence[Floats], levels: Sequence[range], threads: int | None = 1
    ) -> "EffectsMatrix":
        """Build it for rows in which just these levels of each grouping occur."""
        codes = [each.codes - own.start for each, own in zip(rows.groups, levels, strict=True)]
        columns = list(map(working_columns, rows.groups, transforms))
        shapes = [(len(each), len(own)) for each, own in zip(columns, levels, strict=True)]
        return EffectsMatrix(codes, columns, BlockPattern(codes, shapes, threads))

    def check_size(self, groupings: Sequence[Grouping], most: int = limits.CROSSED_EFFECTS) -> None:
        """Refuse more crossed effects than can be solved for."""
        names = listing(repr(groupings[g].name) for g in self.pattern.crossed)
        limits.check(
            max(each.shape[1] for each in self.pattern.components),
            most,
            f"There are {{}} random effects for {names} that are crossed with a larger grouping",
            "Use fewer random slopes, merge rare levels, or fit a sample of the levels.",
        )

    def times(self, effects: Sequence[Floats]) -> Floats:
        """``Z @ effects``, for one vector."""
        terms = zip(self.columns, effects, self.codes, strict=True)
        products = [
            z * b[0].take(codes) for zs, bs, codes in terms for z, b in zip(zs, bs, strict=True)
        ]
        return sum(products[1:], products[0])

    def transpose_times(self, vector: Floats) -> list[Floats]:
        """``Z' @ vector``."""
        terms = zip(self.codes, self.columns, self.pattern.shapes, strict=True)
        return [sum_by(codes, z * vector, levels)[:, None] for codes, z, (_, levels) in terms]

    def cross(self, weights: Floats) -> dict[Pair, Floats]:
        """``Z'WZ``."""
        return self.pattern.cross(self.columns, weights)

    def cross_fixed(self, weights: Floats, matrix: Matrix) -> list[Floats]:
        """``Z'WX``, without writing out the columns of a factor."""
        width, found = matrix.blocks.width, []
        for codes, columns, (effects, levels) in zip(
            self.codes, self.columns, self.pattern.shapes, strict=True
        ):
            weighted, sums = columns * weights, np.zeros((effects, width + 1, levels))
            for numeric in matrix.blocks.numeric:
                sums[:, numeric.column] = sum_by(codes, weighted * numeric.values, levels)
            for coded in matrix.blocks.coded:
                values = weighted if coded.values is None else weighted * coded.values
                cells = coded.codes.astype(np.intp) * levels + codes
                totals = sum_by(cells, values, len(coded.columns) * levels)
                sums[:, coded.columns] = totals.reshape(effects, -1, levels)  # -1 is the spare
            found.append(sums[:, :width])
        return found


def transform_blocks(blocks: Blocks, matrices: Sequence[Floats]) -> dict[Pair, Floats]:
    """``M B M'``, where ``M`` applies one matrix to every level of each grouping."""
    found = {}
    for (g, h), block in blocks.items():
        flat = block.reshape(-1, block.shape[2])
        kronecker = matrices[g][:, None, :, None] * matrices[h][None, :, None, :]
        found[g, h] = np.dot(kronecker.reshape(len(flat), -1), flat).reshape(block.shape)
    return found


@dataclass(frozen=True)
class EffectsPrecision:
    """The precision ``H`` of the standardised effects ``u``, given the data and the parameters."""

    factors: Sequence[Floats]
    cross: Blocks
    """``Z'WZ``."""

    cholesky: BlockCholesky

    @staticmethod
    def of(
        pattern: BlockPattern, cross: Blocks, factors: Sequence[Floats]
    ) -> "EffectsPrecision | None":
        """Form and factorise it; None if it is not positive definite."""
        blocks = transform_blocks(cross, [factor.T for factor in factors])
        for g, factor in enumerate(factors):
            blocks[g, g] += np.eye(len(factor))[:, :, None]
        cholesky = BlockCholesky.of(pattern, blocks)
        return EffectsPrecision(factors, cross, cholesky) if cholesky else None

    @cached_attribute
    def inverse(self) -> dict[Pair, Floats]:
        """``H⁻¹``, for the pairs of levels that share a row."""
        return self.cholesky.selected_inverse()

    def effects(self, standardised: Sequence[Floats]) -> list[Floats]:
        """``Λu``."""
        return list(map(every_level, self.factors, standardised))

    def standardise(self, scores: Sequence[Floats], weight: float = 1.0) -> list[Floats]:
        """``Λ's``, times any ``weight``: a gradient in the effects, as one in ``u``."""
        return list(map(every_level, [weight * factor.T for factor in self.factors], scores))

    def half_logdet_gradients(self, inverse: Blocks) -> list[Floats]:
        """The derivative of ``log|H| / 2`` in each factor, with ``W`` fixed, given `inverse`."""
        gradients = [np.zeros_like(factor) for factor in self.factors]
        for (g, h), block in self.cross.items():
            flat, other = (each.reshape(-1, block.shape[2]) for each in (block, inverse[g, h]))
            moments = (flat @ other.T).reshape(block.shape[:2] * 2)
            gradients[g] += np.einsum("ijkl,jl->ik", moments, self.factors[h])
            if g != h:
                gradients[h] += np.einsum("ijkl,ik->jl", moments, self.factors[g])
        return gradients

    def average_information(
        self, structure: CovarianceStructure, scores: Sequence[Floats]
    ) -> tuple[Floats, Floats]:
        """The average information (Gilmour et al., 1995) in the covariance parameters.

        ``scores`` is the gradient of the rows' log-likelihood in the effects, at their mode. Also
        returns the product of each parameter's working variate with the scores.
        """
        variates = [np.zeros((len(each), structure.size, each.shape[2])) for each in scores]
        for variate, own, slopes, score in zip(
            variates,
            structure.slices,
            structure.covariance_slopes(self.factors),
            scores,
            strict=True,
        ):
            variate[:, own] = slopes.swapaxes(0, 1) @ score[:, 0]
        weighted = self.cholesky.pattern.times(self.cross, variates)
        standardised = self.standardise(weighted)
        explained = inner(standardised, self.cholesky.solve(standardised))
        return (inner(variates, weighted) - explained) / 2, inner(variates, scores)[:, 0]


def outer_sums(left: Sequence[Floats], right: Sequence[Floats]) -> list[Floats]:
    """For each grouping, the outer products of two vectors' effects, summed over its levels."""
    pairs = zip(left, right, strict=True)
    return [a.reshape(len(a), -1) @ b.reshape(len(b), -1).T for a, b in pairs]


@dataclass(frozen=True)
class EffectModes:
    """The conditional modes of the effects of some levels, and their precision."""

    standardised: Sequence[Floats]
    precision: EffectsPrecision

    scores: Sequence[Floats]
    """The gradient of the rows' log-likelihood in the effects."""


@dataclass(frozen=True)
class MarginalEvaluation:
    """A marginal log-likelihood and its gradient at one point.

    A point holds any coefficients that are not profiled out, then any log dispersion, and then the
    covariance parameters.
    """

    point: Floats
    value: float
    gradient: Floats

    coefficients: Floats
    """The working parameters of the family's predictors."""

    factor_gradients: Sequence[Floats]
    """The derivatives in every entry of each factor."""

    modes: Sequence[EffectModes]
    """One for each independent set of rows. Several share out the levels of a single grouping."""


@dataclass(frozen=True, kw_only=True)
class MarginalLikelihood(ABC):
    """The likelihood of a mixed model, with its random effects integrated out."""

    structure: CovarianceStructure

    ridge: Floats
    """The precision of each coefficient's normal prior: the smooths' penalty, and otherwise 0."""

    rows: float
    level_precisions: Sequence[float]
    """For each grouping, the typical information in one level about its effects."""

    constraints: Floats | None = None
    """Linear combinations of a point, one to a row, that a search must not change."""

    @abstractmethod
    def at(
        self, point: Floats, near: MarginalEvaluation | None = None
    ) -> MarginalEvaluation | None:
        """Evaluate it, starting from the modes at a nearby point; None if it is not defined."""

    @abstractmethod
    def scoring_information(self, found: MarginalEvaluation) -> Floats:
        """A quick approximation to minus the Hessian."""

    @abstractmethod
    def reach(self, point: Floats) -> Floats:
        """The most that each parameter may change in one step."""

    @abstractmethod
    def work(self, found: MarginalEvaluation) -> float:
        """A rough count of the operations in one evaluation."""

    def inverse_root(self, information: Floats) -> Floats:
        """A root of the inverse information, in the directions that the constraints leave free."""
        if self.constraints is None:
            return factorise(information).inverse_root()
        free = feasible_step_basis(
            self.constraints, np.sqrt(np.abs(information.diagonal())) + 1e-150
        )
        return free @ factorise(free.T @ information @ free).inverse_root()

    def holding(
        self, combination: Floats, value: float, point: Floats, information: Floats
    ) -> tuple[Self, Floats]:
        """Fix a combination of the parameters. Also returns the nearest point with its value."""
        root, known = self.inverse_root(information), self.constraints
        path = root @ (combination @ root)
        constraints = combination[None] if known is None else np.vstack([known, combination])
        moved = point + path * (value - combination @ point) / (combination @ path)
        return replace(self, constraints=constraints), moved

    def holding_coefficients(
        self, combination: Floats, value: float, point: Floats, information: Floats
    ) -> tuple[Self, Floats]:
        """The same, for a combination of the coefficients."""
        padded = np.pad(combination, (0, len(point) - len(combination)))
        return self.holding(padded, value, point, information)

    @abstractmethod
    def weighted_columns(self, found: MarginalEvaluation) -> list[list[Floats]]:
        """``Z'WX`` for each of the `modes`: minus the slope of its scores in the coefficients."""

    def _covariance_reach(self, point: Floats) -> Floats:
        terms = zip(
            self.structure.factors(point), self.level_precisions, self.structure.bases, strict=True
        )
        return np.concatenate(
            [
                np.full(len(basis), 2 * np.abs(factor).max() + precision**-0.5)
                for factor, precision, basis in terms
            ]
        )

    def _factor_work(self, found: MarginalEvaluation) -> float:
        pattern = found.modes[0].precision.cholesky.pattern
        entries = sum(block.size for each in found.modes for block in each.precision.cross.values())
        dense = sum(len(each) * each.shape[1] ** 3 for each in pattern.components)
        return 5e5 * len(pattern.cells) + 300 * entries + dense / 20

    def _curvature(self, found: MarginalEvaluation) -> Floats:
        factors = self.structure.factors(found.point)
        return self.structure.curvature(factors, found.factor_gradients, self.level_precisions)
