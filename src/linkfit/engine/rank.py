"""Decide the rank of a model matrix, and choose columns on which arithmetic is safe.

Normal equations square the condition number, which ruins timestamps and raw polynomials. So a
column that those to its left nearly determine is replaced by its residual on them, computed
from the rows, and the question is asked again. A residual that shrinks to rounding noise marks
an aliased column. This is Gram-Schmidt with reorthogonalisation, as accurate as QR; but it
touches only the columns that need it, so factors stay codes and most data take one pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.design.model_matrix import Blocks, Numeric
from linkfit.engine.linalg import eliminate
from linkfit.engine.matrix import Matrix

ALIASED = 1e-12
"""A residual this small, beside the columns that it was computed from, is rounding noise."""

_CROWDED = 1e-4  # the share of a column's sum of squares that must be its own


class Alias(NamedTuple):
    """Why a column is aliased."""

    combination: Floats
    """The column less its expression in earlier ones, which is 0 in every fitted row."""

    noise: float
    """How far from 0 rounding may leave it there."""

    sources: tuple[int, ...]
    """The earlier columns that take part."""


@dataclass(frozen=True)
class Basis:
    """The working columns of one model matrix, in terms of its raw columns."""

    width: int
    kept: tuple[int, ...]
    """The raw column that each working column stands for."""

    replaced: Mapping[int, Floats] = field(default_factory=dict)
    """The combinations of raw columns that stand in for some of those kept."""

    aliased: Mapping[int, Alias] = field(default_factory=dict)

    cancellation: float = 1.0
    """The most by which a working column is smaller than the terms that were summed to get it."""

    @cached_property
    def transform(self) -> Floats:
        """The matrix that takes working coefficients to raw ones."""
        transform = np.zeros((self.width, len(self.kept)))
        transform[self.kept, range(len(self.kept))] = 1
        for column, combination in self.replaced.items():
            transform[:, self.kept.index(column)] = combination
        return transform

    def apply(self, blocks: Blocks, kind: type[Matrix]) -> Matrix:
        """The working columns of these rows."""
        if len(self.kept) == self.width and not self.replaced:
            return kind(blocks)
        place = np.full(self.width + 1, -1)  # so that -1, for no column, maps to itself
        place[list(self.kept)] = range(len(self.kept))
        residuals = []
        if self.replaced:
            raw = kind(blocks)
            residuals = [Numeric(place[j], raw.times(mix)) for j, mix in self.replaced.items()]
            place[list(self.replaced)] = -1
        numeric = [Numeric(place[block.column], block.values) for block in blocks.numeric]
        coded = [replace(block, columns=place[block.columns]) for block in blocks.coded]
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
        """The rows whose predictor would depend on an aliased coefficient."""
        found = np.zeros(raw.blocks.rows, dtype=bool)
        if self.aliased:
            sizes = type(raw)(_absolute(raw.blocks))
            for combination, noise, _ in self.aliased.values():
                rounding = 10 * ALIASED * sizes.times(np.abs(combination)) + noise
                found |= np.abs(raw.times(combination)) > rounding
        return found


def orthogonalise(
    basis: Basis, gram_of: Callable[[Basis], Floats], weight: float, *, tolerance: float = ALIASED
) -> tuple[Basis, Floats]:
    """A well-conditioned basis for the same columns, and its Gram matrix.

    ``gram_of`` makes one pass over the rows, whose weights average ``weight``. Of columns that
    depend on each other, the later is the aliased one, as in R.
    """
    gram = gram_of(basis)
    norms = np.zeros(basis.width)
    norms[list(basis.kept)] = np.sqrt(gram.diagonal())
    for _ in range(basis.width + 5):  # each round settles at least the leftmost open column
        real = np.sqrt(gram.diagonal()) > tolerance * (norms @ np.abs(basis.transform))
        if not real.all():
            basis = _without(basis, np.flatnonzero(~real), norms / weight**0.5)
            gram = gram[np.ix_(real, real)]
        regressions = eliminate(gram, _CROWDED)
        if not regressions:
            break
        for mix in regressions.values():
            # A term that adds so little to the residual would only bring rounding into it.
            mix[mix**2 * gram.diagonal() < 1e-10 * (mix @ gram @ mix)] = 0
        residuals = {basis.kept[j]: basis.transform @ mix for j, mix in regressions.items()}
        basis = replace(basis, replaced={**basis.replaced, **residuals})
        gram = gram_of(basis)
    cancellation = norms @ np.abs(basis.transform) / np.sqrt(gram.diagonal())
    return replace(basis, cancellation=max(basis.cancellation, *cancellation, 1.0)), gram


def _without(basis: Basis, places: Integers, norms: Floats) -> Basis:
    aliased = dict(basis.aliased)
    for column, combination in zip(
        np.take(basis.kept, places), basis.transform.T[places], strict=True
    ):
        shares = np.abs(combination) * norms
        sources = np.flatnonzero(shares[:column] > 1e-9 * shares.max())
        aliased[int(column)] = Alias(combination, ALIASED * shares.sum(), tuple(sources.tolist()))
    return Basis(
        basis.width,
        kept=tuple(column for column in basis.kept if column not in aliased),
        replaced={j: mix for j, mix in basis.replaced.items() if j not in aliased},
        aliased=dict(sorted(aliased.items())),
    )


def _absolute(blocks: Blocks) -> Blocks:
    numeric = [replace(block, values=np.abs(block.values)) for block in blocks.numeric]
    coded = [
        block if block.values is None else replace(block, values=np.abs(block.values))
        for block in blocks.coded
    ]
    return replace(blocks, numeric=tuple(numeric), coded=tuple(coded))
