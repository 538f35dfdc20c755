"""Linear algebra on small symmetric matrices, each first scaled to a unit diagonal."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from linkfit.arrays import Floats

_PANEL = 64


@dataclass(frozen=True)
class Cholesky:
    """The Cholesky factor of a positive definite matrix, with the scaling applied first."""

    lower: Floats
    scale: Floats

    @staticmethod
    def of(matrix: Floats) -> "Cholesky | None":
        """The factor, or None if the matrix is not positive definite to working precision."""
        scale = np.sqrt(matrix.diagonal())
        lower, failed = lapack.dpotrf(matrix / scale / scale[:, None], lower=True)
        factor = Cholesky(lower, scale)
        return factor if not failed and factor.min_pivot > 1e-15 else None

    @property
    def min_pivot(self) -> float:
        """The smallest squared pivot: 1 for orthogonal columns, and 0 for a singular matrix.

        It is the least share of a diagonal entry that the earlier columns leave unexplained.
        """
        return float(self.lower.diagonal().min(initial=1.0)) ** 2

    def solve(self, vector: Floats) -> Floats:
        """``inverse @ vector``."""
        if not len(vector):
            return vector
        return lapack.dpotrs(self.lower, vector / self.scale, lower=True)[0] / self.scale

    def inverse_root(self) -> Floats:
        """A matrix ``R`` for which ``R @ R.T`` is the inverse."""
        if not len(self.scale):
            return self.lower
        return lapack.dtrtri(self.lower, lower=True)[0].T / self.scale[:, None]

    def matrix(self) -> Floats:
        """The matrix that this is the factor of."""
        lower = self.lower * self.scale[:, None]
        return lower @ lower.T

    def log_determinant(self) -> float:
        """The logarithm of the matrix's determinant."""
        return 2 * float(np.log(self.lower.diagonal() * self.scale).sum())


def factorise(matrix: Floats) -> Cholesky:
    """Return the Cholesky factor, using `factorise_modified` if the matrix is not definite."""
    return Cholesky.of(matrix) or factorise_modified(matrix)


def factorise_modified(matrix: Floats) -> Cholesky:
    """Factorise the matrix after making its eigenvalues positive, with the same eigenvectors."""
    scale = _scale(matrix)
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    values = np.maximum(np.abs(values), 1e-14 * np.abs(values).max(initial=1.0))
    lower = qr(np.sqrt(values)[:, None] * vectors.T, mode="r")[0].T
    return Cholesky(lower * np.sign(lower.diagonal()), scale)


def find_collinear(gram: Floats, threshold: float) -> dict[int, Floats]:
    """Find near-collinear columns: those that keep under ``threshold`` of their sum of squares.

    Columns are taken from left to right, and one that is found is not used on later ones.
    Each comes with the combination of columns that is its least-squares residual.
    """
    factor = Cholesky.of(gram)
    if factor and factor.min_pivot >= threshold:
        return {}
    scale = _scale(gram)
    remainder, lower = gram / scale / scale[:, None], np.zeros_like(gram)
    collinear = np.zeros(len(gram), dtype=bool)
    for start in range(0, len(gram), _PANEL):
        stop = min(start + _PANEL, len(gram))
        remainder[start:, start:stop] -= lower[start:, :start] @ lower[start:stop, :start].T
        for j in range(start, stop):
            column = remainder[j:, j] - lower[j:, start:j] @ lower[j, start:j]
            collinear[j] = column[0] < threshold
            if not collinear[j]:
                lower[j:, j] = column / np.sqrt(column[0])
    residuals = np.eye(len(gram))[:, collinear]
    independent = lower[:, ~collinear]
    residuals[~collinear] = -solve_triangular(
        independent[~collinear], independent[collinear].T, lower=True, trans=1
    )
    residuals *= scale[collinear] / scale[:, None]
    return dict(zip(np.flatnonzero(collinear).tolist(), residuals.T, strict=True))


def null_space(gram: Floats, norms: Floats, rounding: float = 1e-14) -> Floats:
    """A basis for a Gram matrix's null space, orthonormal once multiplied by ``norms``.

    A column whose length is below ``rounding`` times its norm counts as 0.
    """
    scale = np.where(gram.diagonal() > (rounding * norms) ** 2, _scale(gram), norms)
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    null = vectors[:, values < 1e-12 * values.max(initial=1.0)]
    null[np.abs(null) < 1e-13] = 0
    return np.linalg.qr(null * (norms / scale)[:, None])[0] / norms[:, None]


def feasible_step_basis(constraints: Floats, norms: Floats) -> Floats:
    """A basis for the steps that leave ``constraints @ parameters`` as it is.

    Each of its columns moves one parameter of its own, so parameters that differ in size by
    many orders are not mixed.
    """
    scaled = constraints / norms
    upper, order = qr(scaled / np.abs(scaled).max(axis=1, keepdims=True), mode="r", pivoting=True)
    count = len(constraints)
    basis = np.empty((len(norms), len(norms) - count))
    basis[order[:count]] = -solve_triangular(upper[:, :count], upper[:, count:])
    basis[order[count:]] = np.eye(len(norms) - count)
    return basis / norms[:, None]


def _scale(matrix: Floats) -> Floats:
    scale = np.sqrt(np.abs(matrix.diagonal()))
    return np.where(scale > 0, scale, 1.0)
