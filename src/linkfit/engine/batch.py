"""A chunk of rows, seen as a linear map from the parameters to the linear predictors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats, Integers, ones
from linkfit.design.blocks import Blocks, Numeric, Rows
from linkfit.engine.basis import Basis
from linkfit.engine.matrix import Matrix
from linkfit.engine.rules import Rule, rule_for
from linkfit.families import Family
from linkfit.families.outcome import Outcome

_DENSE_PIECE = 2**18  # cells of a Jacobian to write out at a time


@dataclass(frozen=True)
class Layout:
    """Which parameters belong to which of a family's predictors."""

    family: Family
    bases: Mapping[str, Basis]
    """The working columns of each formula."""

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """The parameters of each predictor."""
        parts = (predictor.part for predictor in self.family.predictors)
        widths = (1 if part is None else len(self.bases[part].kept) for part in parts)
        return tuple(slice(*ends) for ends in pairwise(accumulate(widths, initial=0)))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.slices[-1].stop

    @cached_property
    def transform(self) -> Floats:
        """The matrix that takes the parameters to every predictor's raw coefficients."""
        parts = [predictor.part for predictor in self.family.predictors]
        blocks = [np.ones((1, 1)) if part is None else self.bases[part].transform for part in parts]
        return blocks[0] if len(blocks) == 1 else block_diag(*blocks)

    def batch(self, rows: Rows, kind: type[Matrix]) -> "Batch":
        """These rows, ready for arithmetic."""
        parts = [predictor.part for predictor in self.family.predictors]
        matrices: dict[str | None, Matrix] = {
            part: basis.apply(rows.parts[part], kind) for part, basis in self.bases.items()
        }
        if None in parts:
            count = len(rows.positions)
            matrices[None] = kind(Blocks(count, 1, (Numeric(0, ones(count)),)))
        return Batch(self, rows, tuple(matrices[part] for part in parts))


@dataclass(frozen=True)
class Batch:
    """Rows, and the matrix of each predictor. ``X`` below is all those matrices together."""

    layout: Layout
    rows: Rows
    matrices: tuple[Matrix, ...]

    def __len__(self) -> int:
        return len(self.rows.positions)

    @cached_property
    def outcome(self) -> Outcome:
        """The responses and weights; new data have none."""
        return self.layout.family.outcome_of(self.rows)

    @cached_property
    def rule(self) -> Rule | None:
        """The compiled form of these rows' likelihood, if it has one."""
        return rule_for(self.layout.family, self.outcome)

    @property
    def owned_bytes(self) -> int:
        """The memory that the batch takes beyond the table's own."""
        return self.rows.owned_bytes + sum(matrix.owned_bytes for matrix in set(self.matrices))

    def times(self, parameters: Floats) -> Floats:
        """``X @ parameters``: the predictors without their offsets."""
        products = [matrix.times(parameters[own]) for matrix, own in self._pairs()]
        return products[0][None] if len(products) == 1 else np.array(products)

    def eta(self, parameters: Floats) -> Floats:
        """The linear predictors."""
        eta = self.times(parameters)
        for row, matrix in zip(eta, self.matrices, strict=True):
            if matrix.blocks.offset is not None:
                row += matrix.blocks.offset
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
        """``J.T @ diag(weights) @ J`` for the `jacobian` of these slopes, never written out."""
        pairs = combinations_with_replacement(range(len(slopes)), 2)
        return self.gram({(j, k): weights * slopes[j] * slopes[k] for j, k in pairs})

    def jacobian(self, slopes: Floats, rows: slice | Integers) -> Floats:
        """For some rows, derivatives in the predictors as derivatives in the parameters."""
        slopes = np.broadcast_to(slopes, (len(self.matrices), len(self)))[:, rows]
        pairs = zip(self.matrices, slopes, strict=True)
        return np.hstack([matrix.dense(rows) * slope[:, None] for matrix, slope in pairs])

    def pieces(self) -> Iterator[slice]:
        """Runs of rows short enough for their `jacobian` to be written out."""
        stride = max(_DENSE_PIECE // max(self.layout.size, 1), 256)
        return (slice(start, start + stride) for start in range(0, max(len(self), 1), stride))

    def squared_lengths(self, slopes: Floats, root: Floats) -> Floats:
        """Each row's ``|J @ root| ** 2``: its variance, if ``root @ root.T`` is a covariance."""
        products = (self.jacobian(slopes, rows) @ root for rows in self.pieces())
        return np.concatenate([np.einsum("ij,ij->i", piece, piece) for piece in products])

    def _pairs(self) -> Iterator[tuple[Matrix, slice]]:
        return zip(self.matrices, self.layout.slices, strict=True)
