"""Decide the rank of a model matrix, and choose columns on which arithmetic is safe.

Normal equations square the condition number, which ruins timestamps and raw polynomials. So a
column that those to its left nearly determine is replaced by its residual on them, computed
from the rows, and the question is asked again. A residual that shrinks to rounding noise marks
an aliased column. This is Gram-Schmidt with reorthogonalisation, as accurate as QR; but it
touches only the columns that need it, so factors stay codes and most data take one pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock
from linkfit.engine.linalg import find_collinear
from linkfit.engine.matrix import Matrix

ALIASED = 1e-12
"""A residual this small, beside the columns that it was computed from, is rounding noise."""

_COLLINEAR = 1e-4  # a column with 1 - R² below this, on earlier ones, is replaced by its residual


class Alias(NamedTuple):
    """The linear dependence that makes a column aliased."""

    combination: Floats
    """The column minus its expression in earlier ones, which is 0 in every fitted row."""

    noise: float
    """A bound on that combination's rounding error."""

    sources: tuple[int, ...]
    """The earlier columns that take part."""


@dataclass(frozen=True)
class ColumnBasis:
    """A well-conditioned basis for a model matrix: its working columns, in terms of raw ones."""

    width: int
    kept: tuple[int, ...]
    """The raw column that each working column stands for."""

    replaced: Mapping[int, Floats] = field(default_factory=dict)
    """The combinations of raw columns that stand in for some of those kept."""

    aliased: Mapping[int, Alias] = field(default_factory=dict)

    cancellation: float = 1.0
    """The largest ratio of the terms summed for a working column to the column itself."""

    @cached_attribute
    def transform(self) -> Floats:
        """The matrix that takes working coefficients to raw ones."""
        transform = np.zeros((self.width, len(self.kept)))
        transform[self.kept, range(len(self.kept))] = 1
        for column, combination in self.replaced.items():
            transform[:, self.kept.index(column)] = combination
        return transform

    def apply(self, blocks: MatrixBlocks, kind: type[Matrix]) -> Matrix:
        """Build the matrix of working columns for these rows."""
        if len(self.kept) == self.width and not self.replaced:
            return kind(blocks)
        new_index = np.full(self.width + 1, -1)  # so that -1, for no column, maps to itself
        new_index[list(self.kept)] = range(len(self.kept))
        residuals = []
        if self.replaced:
            raw = kind(blocks)
            residuals = [
                NumericBlock(new_index[j], raw.times(combination))
                for j, combination in self.replaced.items()
            ]
            new_index[list(self.replaced)] = -1
        numeric = [NumericBlock(new_index[block.column], block.values) for block in blocks.numeric]
        coded = [replace(block, columns=new_index[block.columns]) for block in blocks.coded]
        matrix = kind(
            replace(
                blocks,
                width=len(self.kept),
                numeric=tuple(block for block in numeric + residuals if block.column >= 0),
                coded=tuple(block for block in coded if (block.columns >= 0).any()),
            )
        )
        matrix.owned_bytes += sum(block.values.nbytes for block in residuals)
        return matrix

    def undetermined(self, raw: Matrix) -> Booleans:
        """Flag the non-estimable rows, whose predictor would depend on an aliased coefficient."""
        found = np.zeros(raw.blocks.rows, dtype=bool)
        if self.aliased:
            sizes = type(raw)(_absolute(raw.blocks))
            for combination, noise, _ in self.aliased.values():
                rounding = 10 * ALIASED * sizes.times(np.abs(combination)) + noise
                found |= np.abs(raw.times(combination)) > rounding
        return found


def orthogonalise(
    basis: ColumnBasis,
    gram_of: Callable[[ColumnBasis], Floats],
    weight: float,
    *,
    tolerance: float = ALIASED,
) -> tuple[ColumnBasis, Floats]:
    """Find a well-conditioned basis for the same columns; return it and its Gram matrix.

    ``gram_of`` makes one pass over the rows, whose weights average ``weight``. Of columns that
    depend on each other, the later is the aliased one, as in R.
    """
    gram = gram_of(basis)
    norms = np.zeros(basis.width)
    norms[list(basis.kept)] = np.sqrt(gram.diagonal())
    for _ in range(basis.width + 5):  # each round decides at least one more column, from the left
        nonzero = np.sqrt(gram.diagonal()) > tolerance * (norms @ np.abs(basis.transform))
        if not nonzero.all():
            basis = _drop_aliased(basis, np.flatnonzero(~nonzero), norms / weight**0.5)
            gram = gram[np.ix_(nonzero, nonzero)]
        regressions = find_collinear(gram, _COLLINEAR)
        if not regressions:
            break
        for combination in regressions.values():
            # A term that adds so little to the residual would only bring rounding into it.
            combination[
                combination**2 * gram.diagonal() < 1e-10 * (combination @ gram @ combination)
            ] = 0
        residuals = {
            basis.kept[j]: basis.transform @ combination for j, combination in regressions.items()
        }
        basis = replace(basis, replaced={**basis.replaced, **residuals})
        gram = gram_of(basis)
    cancellation = norms @ np.abs(basis.transform) / np.sqrt(gram.diagonal())
    return replace(basis, cancellation=max(basis.cancellation, *cancellation, 1.0)), gram


def _drop_aliased(basis: ColumnBasis, indices: Integers, norms: Floats) -> ColumnBasis:
    """Mark these working columns as aliased, and drop them from the basis."""
    aliased = dict(basis.aliased)
    for column, combination in zip(
        np.take(basis.kept, indices), basis.transform.T[indices], strict=True
    ):
        contributions = np.abs(combination) * norms
        sources = np.flatnonzero(contributions[:column] > 1e-9 * contributions.max())
        aliased[int(column)] = Alias(
            combination, ALIASED * contributions.sum(), tuple(sources.tolist())
        )
    return ColumnBasis(
        basis.width,
        kept=tuple(column for column in basis.kept if column not in aliased),
        replaced={j: combination for j, combination in basis.replaced.items() if j not in aliased},
        aliased=dict(sorted(aliased.items())),
    )


def _absolute(blocks: MatrixBlocks) -> MatrixBlocks:
    numeric = [replace(block, values=np.abs(block.values)) for block in blocks.numeric]
    coded = [
        block if block.values is None else replace(block, values=np.abs(block.values))
        for block in blocks.coded
    ]
    return replace(blocks, numeric=tuple(numeric), coded=tuple(coded))
