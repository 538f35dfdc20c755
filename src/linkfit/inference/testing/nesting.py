"""Decide whether one model lies within another, and if so, where among its parameters.

The smaller model's columns, and the difference of the offsets, are regressed on the larger
model's columns. All are working columns, so a timestamp is no harder than a dummy.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.design.blocks import Rows
from linkfit.engine.basis import ALIASED, Basis
from linkfit.engine.linear import factorised
from linkfit.engine.matrix import Matrix
from linkfit.fitting.problem import Problem
from linkfit.fitting.separation.limit import probe
from linkfit.inference.testing.pairing import paired, weighing

_SOLVED = 1e-9  # the share of a column that rounding in the normal equations may leave over


@dataclass(frozen=True)
class Embedding:
    """The map ``matrix @ parameters + shift`` from a model's parameters to a larger one's."""

    matrix: Floats
    shift: Floats

    def constraints(self, norms: Floats) -> Floats:
        """The combinations of the larger model's parameters that the smaller one fixes."""
        orthogonal = np.linalg.qr(self.matrix * norms[:, None], mode="complete").Q
        return orthogonal[:, self.matrix.shape[1] :].T * norms


def is_nested(small: Problem, large: Problem) -> bool:
    """Whether the larger model can give every predictor that the smaller can, in each formula."""
    return all(_Regression.of(small, large, part).is_exact() for part in small.layout.bases)


def embedding(small: Problem, large: Problem) -> Embedding:
    """Where a nested model of the same family lies."""
    solved = {part: _Regression.of(small, large, part).solution for part in small.layout.bases}
    constant = np.array([[1.0, 0.0]])
    blocks = [constant if p.part is None else solved[p.part] for p in small.model.family.predictors]
    matrix = block_diag(*(block[:, :-1] for block in blocks))
    return Embedding(matrix, np.concatenate([block[:, -1] for block in blocks]))


@dataclass(frozen=True)
class _Chunk:
    """One formula's matrix in each model, for the same rows."""

    small: Matrix
    large: Matrix
    weights: Floats

    @property
    def offsets(self) -> Floats:
        """The smaller model's offset, and the larger's."""
        given = self.small.blocks.offset, self.large.blocks.offset
        return np.array([np.zeros_like(self.weights) if each is None else each for each in given])

    def moments(self) -> list[Floats]:
        """What a `_Regression` needs: its Gram matrices, its targets, and the offsets' squares."""
        small, large, weights = self.small, self.large, self.weights
        gap = large.transpose_times(weights * np.subtract(*self.offsets))
        targets = np.column_stack([large.cross(weights, small), gap])
        grams = [matrix.cross(weights, matrix) for matrix in (small, large)]
        return [*grams, targets, self.offsets**2 @ weights]


@dataclass(frozen=True)
class _Regression:
    """One formula's columns in the smaller model, and last its offset, on those in the larger."""

    chunks: Source[_Chunk]
    solution: Floats

    noise: Floats
    """How long a residual rounding may leave of each column: as for an aliased one."""

    @staticmethod
    def of(small: Problem, large: Problem, part: str) -> "_Regression":
        inner, outer = small.layout.bases[part], large.layout.bases[part]
        kind = large.model.matrix_kind()

        def chunk(pair: tuple[Rows, Rows]) -> _Chunk:
            return _Chunk(
                inner.apply(pair[1].parts[part], kind),
                outer.apply(pair[0].parts[part], kind),
                large.model.family.outcome_of(pair[0]).weigh(1.0),
            )

        chunks = paired(weighing(large.model), weighing(small.model)).map(chunk)
        inner_gram, gram, targets, offsets = chunks.reduce(
            _Chunk.moments, lambda left, right: list(map(np.add, left, right))
        )
        factor = factorised(gram)
        solution = np.column_stack([factor.solve(target) for target in targets.T])
        own = _raw_norms(inner, inner_gram) @ np.abs(inner.transform)
        used = _raw_norms(outer, gram) @ np.abs(outer.transform @ solution)
        solved = np.sqrt(gram.diagonal()) @ np.abs(solution)
        noise = ALIASED * (np.append(own, np.sqrt(offsets).sum()) + used) + _SOLVED * solved
        return _Regression(chunks, solution, noise)

    def is_exact(self) -> bool:
        """Whether nothing but rounding is left over.

        One mixture of the columns in general position settles that for them all. Each enters
        in units of its own rounding, so that a noisy column cannot hide a real residual.
        """
        noise, shares = self.noise, probe(len(self.noise))
        mixture = np.divide(shares, noise, out=np.zeros_like(noise), where=noise > 0)
        explained = self.solution @ mixture

        def squares(chunk: _Chunk) -> float:
            target = chunk.small.times(mixture[:-1]) + mixture[-1] * np.subtract(*chunk.offsets)
            return float(chunk.weights @ (target - chunk.large.times(explained)) ** 2)

        return bool(self.chunks.sum(squares) ** 0.5 <= np.abs(shares).sum())


def _raw_norms(basis: Basis, gram: Floats) -> Floats:
    """The length of each raw column that is kept, from the Gram matrix of the working ones."""
    kept, norms = list(basis.kept), np.zeros(basis.width)
    raw = np.linalg.inv(basis.transform[kept])
    norms[kept] = np.sqrt(np.abs((gram @ raw * raw).sum(axis=0)))
    return norms
