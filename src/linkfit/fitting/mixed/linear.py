"""The likelihood and the REML criterion of a linear mixed model, from sums over the rows.

The rows are reduced once to ``Z'WZ``, ``Z'W[X y]`` and ``[X y]'W[X y]``. With one grouping those
are sums for each level, which merge across the chunks of a stream or a cluster. The coefficients
are profiled out, so a point holds the log residual variance and the covariance parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import exp, log, pi
from typing import Self

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.groups import GroupRows, summarise_groups
from linkfit.engine.block_cholesky import BlockPattern, Blocks, inner
from linkfit.engine.linalg import Cholesky, factorise
from linkfit.engine.objective import RowBatch
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.mixed.likelihood import (
    EffectModes,
    EffectsMatrix,
    EffectsPrecision,
    MarginalEvaluation,
    MarginalLikelihood,
)
from linkfit.fitting.problem import WorkingModel


@dataclass(frozen=True)
class LinearSums:
    """The sufficient statistics of a linear mixed model.

    So that they lose few digits, ``y`` is the residual from the coefficients in ``origin``.
    """

    pattern: BlockPattern
    zz: Blocks
    zx: Sequence[Floats]
    """``Z'W[X y]``."""

    xx: Floats
    origin: Floats

    log_weights: float
    """The sum of the logarithms of the prior weights."""

    @staticmethod
    def of(working: WorkingModel, transforms: Sequence[Floats], origin: Floats) -> "LinearSums":
        """Reduce the rows."""
        model, batches = working.model, working.objective.batches
        totals = batches.sum(partial(_fixed_sums, origin))
        xx, log_weights = totals[:-1].reshape(len(origin) + 1, -1), totals[-1]
        groupings = model.design.groupings
        if not model.rows.in_memory or (len(groupings) == 1 and len(batches) > 1):
            combine = _add_levels if model.rows.in_memory else _merge_levels
            zz, zx = combine(working, transforms[0], origin)
            pattern = BlockPattern([np.arange(zz.shape[2])], [zz.shape[1:]])
            return LinearSums(pattern, {(0, 0): zz}, [zx], xx, origin, log_weights)
        rows = model.all_rows()
        levels = [range(each.size) for each in groupings]
        z = EffectsMatrix.of(rows, transforms, levels, model.rows.threads)
        z.check_size(groupings)
        batch = working.layout.batch(rows, model.matrix_kind())
        return LinearSums(z.pattern, *_cross_products(z, batch, origin), xx, origin, log_weights)


def _fixed_sums(origin: Floats, batch: RowBatch) -> Floats:
    outcome = batch.outcome
    residuals = outcome.y - batch.eta(origin)[0]
    weighted, sums = outcome.weigh(residuals), np.empty((len(origin) + 1,) * 2)
    sums[:-1, :-1] = batch.gram({(0, 0): outcome.weigh(1.0)})
    sums[-1] = sums[:, -1] = np.append(batch.transpose_times([weighted]), weighted @ residuals)
    if outcome.prior is None:
        return np.append(sums, 0.0)
    return np.append(sums, np.sum(outcome.copies * np.log(outcome.prior), where=outcome.copies > 0))


def _cross_products(
    z: EffectsMatrix, batch: RowBatch, origin: Floats
) -> tuple[Blocks, list[Floats]]:
    """``Z'WZ``, and ``Z'W`` times the fixed columns and the residuals."""
    weights, residuals = batch.outcome.weigh(1.0), batch.outcome.y - batch.eta(origin)[0]
    columns = z.cross_fixed(weights, batch.matrices[0]), z.transpose_times(weights * residuals)
    return z.cross(weights), [np.hstack(each) for each in zip(*columns, strict=True)]


def _level_sums(
    transform: Floats, origin: Floats, batch: RowBatch
) -> tuple[Integers, Floats, Floats]:
    """The levels of a single grouping that occur in a chunk, and their `_cross_products`."""
    (grouped,), effects = batch.rows.groups, len(transform)
    levels, codes = np.unique(grouped.codes, return_inverse=True)
    if not len(levels):
        return levels, np.empty((effects, effects, 0)), np.empty((effects, len(origin) + 1, 0))
    pattern = BlockPattern([codes], [(effects, len(levels))])
    z = EffectsMatrix([codes], [working_columns(grouped, transform)], pattern)
    zz, (zx,) = _cross_products(z, batch, origin)
    return levels, zz[0, 0], zx


def _add_levels(working: WorkingModel, transform: Floats, origin: Floats) -> tuple[Floats, Floats]:
    """Add up the `_level_sums` of chunks that are in memory, which needs no copy of the rows."""
    (grouping,), effects = working.model.design.groupings, len(transform)
    zz, zx = (np.zeros((effects, width, grouping.size)) for width in (effects, len(origin) + 1))
    chunks = working.objective.batches.each(partial(_level_sums, transform, origin))
    for levels, own_zz, own_zx in chunks:
        zz[:, :, levels] += own_zz
        zx[:, :, levels] += own_zx
    return zz, zx


def _merge_levels(
    working: WorkingModel, transform: Floats, origin: Floats
) -> tuple[Floats, Floats]:
    """The same for chunks that are not, which are merged where they lie."""
    (grouping,), effects = working.model.design.groupings, len(transform)
    spacing = np.uint64((2**64 - 1) // grouping.size)  # keys are expected to fill their range
    width = effects * (effects + len(origin) + 1)

    def members(batch: RowBatch) -> GroupRows:
        levels, zz, zx = _level_sums(transform, origin, batch)
        totals = np.hstack([zz, zx]).reshape(width, len(levels)).T
        return GroupRows(levels.astype(np.uint64) * spacing, totals.__getitem__)

    pieces = summarise_groups(
        working.objective.batches,
        members,
        lambda _, totals: totals,
        width=width,
        names=[grouping.name],
    )
    sums = np.vstack(list(pieces)).T.reshape(effects, -1, grouping.size)
    return sums[:, :effects].copy(), sums[:, effects:].copy()


@dataclass(frozen=True)
class LinearEvaluation(MarginalEvaluation):
    """Also the generalised least squares behind it."""

    information: Floats
    """``X'V⁻¹X``, with any ridge."""

    squares: float
    """The generalised residual sum of squares, ``r'V⁻¹r``."""

    solved: Sequence[Floats]
    """``H⁻¹Λ'Z'W[X y]``."""

    projected: Sequence[Floats]
    """``Z'V⁻¹[X y]``."""

    def coefficient_root(self) -> Floats:
        """A root of the coefficients' covariance."""
        return factorise(self.information).inverse_root()


@dataclass(frozen=True, kw_only=True)
class LinearLikelihood(MarginalLikelihood):
    """The exact likelihood of a linear mixed model, or its REML criterion."""

    sums: LinearSums
    restricted: bool

    held: tuple[Floats, float] | None = None
    """A combination of the coefficients that is fixed, and its value."""

    def at(self, point: Floats, near: MarginalEvaluation | None = None) -> LinearEvaluation | None:
        sums, weight, ridge = self.sums, exp(-point[0]), self.ridge
        cross = {pair: weight * block for pair, block in sums.zz.items()}
        if not (
            precision := EffectsPrecision.of(sums.pattern, cross, self.structure.factors(point))
        ):
            return None
        solved = precision.cholesky.solve(precision.standardise(sums.zx, weight), overwrite=True)
        effects = precision.effects(solved)
        moments = weight * (sums.xx - inner(sums.zx, effects))
        information = moments[:-1, :-1] + np.diag(ridge)
        integrated = np.flatnonzero(ridge + self.restricted)
        factor, inside = (
            Cholesky.of(information),
            Cholesky.of(information[np.ix_(integrated, integrated)]),
        )
        if not (factor and inside):
            return None
        shift = self._constrain(factor.solve(moments[:-1, -1] - ridge * sums.origin), factor)
        coefficients, residual = sums.origin + shift, np.append(-shift, 1.0)
        squares = float(residual @ moments @ residual)

        projected = sums.pattern.times(sums.zz, effects, overwrite=True)
        for whole, part in zip(sums.zx, projected, strict=True):  # in place, as they are large
            np.multiply(np.subtract(whole, part, out=part), weight, out=part)
        # The residual, beside a root of the covariance of what is integrated out.
        mixture = np.zeros((1 + len(integrated), len(residual)))
        mixture[0], mixture[1:, integrated] = residual, inside.inverse_root().T
        scores, modes = ([mixture[:1] @ each for each in side] for side in (projected, solved))
        products = [
            np.einsum("iajb,ab->ij", np.tensordot(*pair, (2, 2)), mixture.T @ mixture)
            for pair in zip(projected, solved, strict=True)
        ]
        logdet_gradients = precision.half_logdet_gradients(precision.inverse)
        gradients = list(map(np.subtract, products, logdet_gradients))
        gradient = self.structure.coordinates(gradients)
        # Scaling every variance at once has a known derivative, which gives the residual's.
        df = self.rows - np.sum(mixture[1:] @ moments * mixture[1:])
        unpenalised = len(integrated) - np.count_nonzero(ridge)
        constant = (self.rows - unpenalised) * log(2 * pi) - sums.log_weights
        determinants = precision.cholesky.log_determinant + inside.log_determinant()
        determinants += self.rows * point[0] - np.log(ridge[ridge > 0]).sum()
        deviance = constant + determinants + squares + ridge @ coefficients**2
        return LinearEvaluation(
            point,
            -deviance / 2,
            np.append((squares - df - gradient @ point[1:]) / 2, gradient),
            coefficients,
            gradients,
            [EffectModes(modes, precision, scores)],
            information,
            squares,
            solved,
            projected,
        )

    def _constrain(self, shift: Floats, factor: Cholesky) -> Floats:
        if self.held is None:
            return shift
        combination, value = self.held
        path = factor.solve(combination)
        return shift + path * (value - combination @ (self.sums.origin + shift)) / (
            combination @ path
        )

    def scoring_information(self, found: MarginalEvaluation) -> Floats:
        assert isinstance(found, LinearEvaluation)
        (modes,), own = found.modes, found.point[1:]
        average, products = modes.precision.average_information(self.structure, modes.scores)
        information = np.empty((len(found.point),) * 2)
        information[0, 0] = (found.squares - own @ products + own @ average @ own / 2) / 2
        information[0, 1:] = information[1:, 0] = (products - average @ own) / 2
        information[1:, 1:] = average + self._curvature(found)
        return information

    def information_slopes(self, found: LinearEvaluation) -> Floats:
        """The derivative of ``X'V⁻¹X`` in each parameter of the point."""
        slopes = []
        for basis, scores, modes in zip(
            self.structure.bases, found.projected, found.solved, strict=True
        ):
            halves = np.einsum(
                "aij,ipjq->apq", basis, np.tensordot(scores[:, :-1], modes[:, :-1], (2, 2))
            )
            slopes.append(-halves - halves.swapaxes(1, 2))
        own = np.concatenate(slopes)
        residual = (
            np.diag(self.ridge) - found.information - np.tensordot(found.point[1:], own, 1) / 2
        )
        return np.concatenate([residual[None], own])

    def reach(self, point: Floats) -> Floats:
        return np.append(3.0, self._covariance_reach(point))

    def work(self, found: MarginalEvaluation) -> float:
        return self._factor_work(found) + 30 * sum(each.size for each in self.sums.zx)

    def holding_coefficients(
        self, combination: Floats, value: float, point: Floats, information: Floats
    ) -> tuple[Self, Floats]:
        return replace(self, held=(combination, value)), point

    def weighted_columns(self, found: MarginalEvaluation) -> list[list[Floats]]:
        return [[exp(-found.point[0]) * each[:, :-1] for each in self.sums.zx]]
