"""The function that fitting maximises, and the batches of rows that it sums over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, combinations_with_replacement, pairwise
from math import inf, isfinite
from typing import Protocol

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats, Integers, ones
from linkfit.data.columns import cached_attribute
from linkfit.data.source import Source
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock, Rows
from linkfit.engine.compiled_families import CompiledFamily, compiled_family_for
from linkfit.engine.linalg import feasible_step_basis
from linkfit.engine.matrix import BlockMatrix, Matrix
from linkfit.engine.rank import ColumnBasis
from linkfit.families import Family
from linkfit.families.base import Derivatives
from linkfit.families.outcome import Outcome

_DENSE_PIECE = 2**18  # cells of a Jacobian to form at a time


_NOT_COMPUTED = np.zeros(())


@dataclass(frozen=True)
class ParameterLayout:
    """Which parameters belong to which of a family's predictors."""

    family: Family
    bases: Mapping[str, ColumnBasis]
    """The working columns of each formula."""

    within: Callable[[Rows], Rows] | None = None
    """With absorbed effects, what takes them out of the columns and puts them in the offset."""

    @cached_attribute
    def slices(self) -> tuple[slice, ...]:
        """The parameters of each predictor."""
        parts = (predictor.part for predictor in self.family.predictors)
        widths = (1 if part is None else len(self.bases[part].kept) for part in parts)
        return tuple(slice(*ends) for ends in pairwise(accumulate(widths, initial=0)))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.slices[-1].stop

    @cached_attribute
    def transform(self) -> Floats:
        """The matrix that maps the working parameters to every predictor's raw coefficients."""
        parts = [predictor.part for predictor in self.family.predictors]
        blocks = [np.ones((1, 1)) if part is None else self.bases[part].transform for part in parts]
        return blocks[0] if len(blocks) == 1 else block_diag(*blocks)

    def blocks(self, rows: Rows) -> Mapping[str, MatrixBlocks]:
        """The columns of these rows to which the `bases` apply."""
        return (self.within(rows) if self.within else rows).parts

    def batch(self, rows: Rows, kind: type[Matrix]) -> "RowBatch":
        """Build the model matrices of these rows."""
        parts = [predictor.part for predictor in self.family.predictors]
        blocks = self.blocks(rows)
        matrices: dict[str | None, Matrix] = {
            part: basis.apply(blocks[part], kind) for part, basis in self.bases.items()
        }
        if None in parts:
            count = len(rows.positions)
            matrices[None] = kind(MatrixBlocks(count, 1, (NumericBlock(0, ones(count)),)))
        return RowBatch(self, rows, tuple(matrices[part] for part in parts))


@dataclass(frozen=True)
class RowBatch:
    """A chunk of rows with each predictor's model matrix. ``X`` is all those matrices together."""

    layout: ParameterLayout
    rows: Rows
    matrices: tuple[Matrix, ...]

    def __len__(self) -> int:
        return len(self.rows.positions)

    @cached_attribute
    def outcome(self) -> Outcome:
        """The responses and weights; new data have none."""
        return self.layout.family.outcome_of(self.rows)

    @cached_attribute
    def compiled_family(self) -> CompiledFamily | None:
        """The compiled form of these rows' likelihood, if it has one."""
        return compiled_family_for(self.layout.family, self.outcome)

    @property
    def owned_bytes(self) -> int:
        """The memory that the batch takes beyond the table's own."""
        return self.rows.owned_bytes + sum(matrix.owned_bytes for matrix in set(self.matrices))

    def times(self, parameters: Floats) -> Floats:
        """``X @ parameters``: the predictors without their offsets."""
        products = [matrix.times(parameters[indices]) for matrix, indices in self._pairs()]
        return products[0][None] if len(products) == 1 else np.array(products)

    def eta(self, parameters: Floats) -> Floats:
        """The linear predictors."""
        eta = self.times(parameters)
        for row, matrix in enumerate(self.matrices):
            if matrix.blocks.offset is not None:
                eta[row] += matrix.blocks.offset
        return eta

    def transpose_times(self, scores: Sequence[Floats] | Floats) -> Floats:
        """``X.T @ scores``: row derivatives in the predictors, summed into the parameters."""
        pairs = zip(self.matrices, scores, strict=True)
        sums = [matrix.transpose_times(score) for matrix, score in pairs]
        return sums[0] if len(sums) == 1 else np.concatenate(sums)

    def gram(self, weights: Mapping[tuple[int, int], Floats]) -> Floats:
        """``X.T @ weights @ X``, given each row's weights for pairs of predictors ``j <= k``."""
        if len(self.matrices) == 1:
            return self.matrices[0].cross(weights[0, 0], self.matrices[0])
        slices, gram = self.layout.slices, np.zeros((self.layout.size, self.layout.size))
        for (j, k), weight in weights.items():
            block = self.matrices[j].cross(weight, self.matrices[k])
            gram[slices[j], slices[k]], gram[slices[k], slices[j]] = block, block.T
        return gram

    def outer(self, slopes: Floats, weights: Floats) -> Floats:
        """``J.T @ diag(weights) @ J`` for the `jacobian` of these slopes, without forming it."""
        pairs = combinations_with_replacement(range(len(slopes)), 2)
        return self.gram({(j, k): weights * slopes[j] * slopes[k] for j, k in pairs})

    def jacobian(self, slopes: Floats, rows: slice | Integers) -> Floats:
        """Chain rule: turn some rows' derivatives in the predictors into ones in the parameters."""
        slopes = np.broadcast_to(slopes, (len(self.matrices), len(self)))[:, rows]
        pairs = zip(self.matrices, slopes, strict=True)
        return np.hstack([matrix.dense(rows) * slope[:, None] for matrix, slope in pairs])

    def pieces(self) -> Iterator[slice]:
        """Slices of rows short enough for a dense `jacobian`."""
        stride = max(_DENSE_PIECE // max(self.layout.size, 1), 256)
        return (slice(start, start + stride) for start in range(0, max(len(self), 1), stride))

    def squared_lengths(self, slopes: Floats, root: Floats) -> Floats:
        """Each row's ``|J @ root| ** 2``: its variance, if ``root @ root.T`` is a covariance."""
        products = (self.jacobian(slopes, rows) @ root for rows in self.pieces())
        return np.concatenate([np.einsum("ij,ij->i", piece, piece) for piece in products])

    def _pairs(self) -> Iterator[tuple[Matrix, slice]]:
        return zip(self.matrices, self.layout.slices, strict=True)


@dataclass(frozen=True)
class Evaluation:
    """A value, its gradient and minus its Hessian. Those not asked for may be a bare 0."""

    value: float
    gradient: Floats = field(default_factory=lambda: _NOT_COMPUTED)
    information: Floats = field(default_factory=lambda: _NOT_COMPUTED)

    def __add__(self, other: "Evaluation") -> "Evaluation":
        return Evaluation(
            self.value + other.value,
            self.gradient + other.gradient,
            self.information + other.information,
        )

    @cached_attribute
    def feasible(self) -> bool:
        """Whether the point is inside the parameter space, with nothing overflowed."""
        return isfinite(self.value + self.gradient.sum() + self.information.sum())


INFEASIBLE = Evaluation(-inf)


def sum_derivatives(batch: RowBatch, rows: Derivatives, order: int) -> Evaluation:
    """Sum the rows' weighted derivatives into a value, gradient and information matrix."""
    weigh = batch.outcome.weigh
    gradient = information = _NOT_COMPUTED
    if order >= 1:
        gradient = batch.transpose_times([weigh(score) for score in rows.score])
    if order >= 2:
        information = batch.gram({pair: weigh(part) for pair, part in rows.information.items()})
    return Evaluation(float(weigh(rows.value).sum()), gradient, information)


class PenaltyTerm(Protocol):
    """A term added to the log-likelihood: a log prior, or minus a roughness penalty."""

    def __call__(self, parameters: Floats, order: int) -> Evaluation: ...


@dataclass(frozen=True)
class ProblemScale:
    """Typical magnitudes in one problem, which make every tolerance independent of units."""

    norms: Floats
    """The norm of each parameter's column; unweighted, as rows of low weight can separate."""

    rows: float
    """The number of observations."""

    eta: float
    """The typical size of a linear predictor."""

    row_loglik: float = 1.0
    """The typical size of one observation's log-likelihood, at the start."""

    rounding: float = 1e-14
    """A bound on the relative error in the working columns."""

    @property
    def zero_tolerance(self) -> float:
        """Along a direction of `step_norm` 1, a smaller change in a predictor is rounding error."""
        return max(1e-12, self.rounding / self.rows**0.5)

    def step_norm(self, step: Floats) -> float:
        """An upper bound on the norm of the change that a step makes in the linear predictors."""
        return float(np.abs(step) @ self.norms)

    def is_negligible(self, step: Floats) -> bool:
        """Whether a step is negligible even for low-weight rows, which barely affect the value."""
        return bool((np.abs(step) * self.norms).max(initial=0) <= 1e-5 * self.eta)

    def sign_of(self, slopes: Floats) -> Floats:
        """The sign of each row's slope along a direction of `step_norm` 1; 0 within rounding."""
        return np.where(np.abs(slopes) > self.zero_tolerance, np.sign(slopes), 0.0)

    def predictor_norm(self, parameters: Floats) -> float:
        """The norm of the linear predictors, against which their rounding error is judged."""
        return self.step_norm(parameters) + self.eta * self.rows**0.5


class Objective(Protocol):
    """A function of the parameters to be maximised. This is all that Newton's method sees."""

    @property
    def scale(self) -> ProblemScale:
        """The sizes by which tolerances are judged."""

    @property
    def free(self) -> Floats | None:
        """A basis for the steps that satisfy the constraints, or None if there are none."""

    @property
    def bounded(self) -> bool:
        """Whether some parameters are infeasible."""

    @property
    def barrier(self) -> float:
        """The weight of any barrier term that keeps the search inside those bounds."""

    @property
    def has_fisher(self) -> bool:
        """Whether there is an expected information that differs from the observed."""

    def evaluate(self, parameters: Floats, order: int, *, fisher: bool = False) -> Evaluation:
        """The value and its first ``order`` derivatives; with ``fisher``, the expected second."""


@dataclass(frozen=True)
class RowLikelihood:
    """A family's log-likelihood over some rows, as a function of the parameters."""

    family: Family
    batches: Source[RowBatch]
    scale: ProblemScale

    penalty: PenaltyTerm | None = None

    constraints: Floats | None = None
    """Equality constraints: linear combinations, one to a row, that solvers must not change."""

    direction: Floats | None = None
    """If given, the likelihood is taken in the limit infinitely far along this direction."""

    barrier: float = 0.0
    """The weight of a log barrier that keeps the first predictor inside the family's bounds."""

    def constrained(self, combinations: Floats) -> "RowLikelihood":
        """Add constraints that fix these combinations at their starting values."""
        if not len(combinations):
            return self
        constraints = (
            combinations
            if self.constraints is None
            else np.vstack([self.constraints, combinations])
        )
        return replace(self, constraints=constraints)

    @cached_attribute
    def free(self) -> Floats | None:
        """A basis for the steps that satisfy the constraints, or None if there are none."""
        return (
            None
            if self.constraints is None
            else feasible_step_basis(self.constraints, self.scale.norms)
        )

    @cached_attribute
    def bounded(self) -> bool:
        """Whether some parameters give no valid mean."""
        return any(map(isfinite, self.family.bounds))

    @property
    def has_fisher(self) -> bool:
        """Whether there is an expected information that differs from the observed."""
        return self.family.has_fisher

    def evaluate(self, parameters: Floats, order: int, *, fisher: bool = False) -> Evaluation:
        """The value and its first ``order`` derivatives, in one pass over the rows."""
        found = self.batches.sum(partial(self._share, parameters, order, fisher))
        return self._add_penalty(found, parameters, order)

    def gradients(self, points: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient at each row of ``points``, all in one pass."""

        def evaluate_batch(batch: RowBatch) -> Floats:
            found = np.empty((len(points), 1 + points.shape[1]))
            for row, point in zip(found, points, strict=True):
                contribution = self._share(point, 1, False, batch)
                row[0], row[1:] = contribution.value, contribution.gradient
            return found

        sums = self.batches.sum(evaluate_batch)
        for row, point in zip(sums, points, strict=True):
            penalised = self._add_penalty(Evaluation(row[0], row[1:]), point, 1)
            row[0], row[1:] = penalised.value, penalised.gradient
        return sums[:, 0], sums[:, 1:]

    def eta(self, batch: RowBatch, parameters: Floats) -> Floats:
        """The linear predictors of a batch, at their limits if there is a `direction`."""
        eta = batch.eta(parameters)
        if self.direction is None:
            return eta
        slopes, sign_of = batch.times(self.direction), self.scale.sign_of
        return self.family.limit(eta, lambda weights: sign_of((weights * slopes).sum(axis=0)))

    def slack(self, batch: RowBatch, eta: Floats) -> Floats:
        """Each row's distance inside the family's bounds; infinite for a row that is ignored."""
        low, high = self.family.bounds
        slack = np.minimum(eta[0] - low, high - eta[0])
        ignored = batch.outcome.ignored
        return slack if ignored is None else np.where(ignored, inf, slack)

    def least_slack(self, parameters: Floats) -> float:
        """The `slack` of the row that is nearest to a bound, or furthest past one."""

        def least(batch: RowBatch) -> float:
            return float(self.slack(batch, self.eta(batch, parameters)).min(initial=inf))

        return self.batches.reduce(least, min)

    def _share(self, parameters: Floats, order: int, fisher: bool, batch: RowBatch) -> Evaluation:
        """One batch's contribution to the log-likelihood."""
        matrix = batch.matrices[0]
        if isinstance(matrix, BlockMatrix) and self.direction is None and batch.compiled_family:
            found = matrix.evaluate_compiled(
                batch.compiled_family, batch.outcome, parameters, with_information=order == 2
            )
            return Evaluation(*found)
        eta = self.eta(batch, parameters)
        if self.bounded and self.slack(batch, eta).min(initial=inf) <= 0:
            return INFEASIBLE
        rows = self.family.derivatives(batch.outcome, eta, order, fisher=fisher)
        return sum_derivatives(
            batch, self._with_barrier(rows, eta) if self.barrier else rows, order
        )

    def _add_penalty(self, found: Evaluation, parameters: Floats, order: int) -> Evaluation:
        """Add any penalty to the log-likelihood, if the point is feasible."""
        if not found.feasible:
            return INFEASIBLE
        return found if self.penalty is None else found + self.penalty(parameters, order)

    def _with_barrier(self, rows: Derivatives, eta: Floats) -> Derivatives:
        """Add ``log(slack / (slack + unit))``: unlike ``log(slack)``, it is bounded above."""
        value, score, information = rows.value, list(rows.score), dict(rows.information)
        for sign, bound in zip((1, -1), self.family.bounds, strict=True):
            if isfinite(bound):
                slack = sign * (eta[0] - bound)
                near, far = 1 / slack, 1 / (slack + self.scale.eta)
                value = value - self.barrier * np.log1p(self.scale.eta * near)
                if score:
                    score[0] = score[0] + self.barrier * sign * (near - far)
                    information[0, 0] = information[0, 0] + self.barrier * (near**2 - far**2)
        return Derivatives(value, score, information)
