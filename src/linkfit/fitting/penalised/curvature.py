"""The information in a working set of columns, held in whichever form is the smaller."""

from abc import ABC, abstractmethod

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.engine.batch import Batch
from linkfit.engine.linear import Cholesky, factorised
from linkfit.fitting.penalised.standard import Standard


class Curvature(ABC):
    """A positive semi-definite matrix ``H``. Vectors have an entry for each of its `columns`."""

    columns: Integers
    diagonal: Floats

    @staticmethod
    def at(standard: Standard, point: Floats, columns: Integers) -> "Curvature":
        """The information at a point, in one pass over the rows or two."""
        model, objective = standard.model, standard.objective
        wide = len(columns) > model.design.rows_used and len(model.family.predictors) == 1
        if wide and model.rows.in_memory and not objective.barrier:
            return ByRows(standard, point, columns)
        matrix = standard.information(point, columns, fisher=False)
        if not (model.family.concave or Cholesky.of(matrix + 1e-10 * np.diag(matrix.diagonal()))):
            matrix = standard.information(point, columns, fisher=True)
        return ByColumns(columns, matrix)

    @abstractmethod
    def times(self, vector: Floats) -> Floats:
        """``H @ vector``."""

    @abstractmethod
    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        """Solve ``(H + diag(ridge)) @ x = vector`` in some of the columns. The rest are 0."""

    @abstractmethod
    def freedom(self, ridge: Floats) -> float:
        """The trace of ``inverse(H + diag(ridge)) @ H``: the effective degrees of freedom."""

    @abstractmethod
    def learn(self, step: Floats, fall: Floats) -> None:
        """Take in how far the gradient fell over a step."""


class ByColumns(Curvature):
    """The matrix itself, which BFGS updates keep useful over many steps."""

    def __init__(self, columns: Integers, matrix: Floats) -> None:
        self.columns, self.diagonal, self._matrix = columns, matrix.diagonal().copy(), matrix

    def times(self, vector: Floats) -> Floats:
        return self._matrix @ vector

    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        solution = np.zeros(len(vector))
        solution[among] = _factor(self._matrix[among][:, among], ridge[among]).solve(vector[among])
        return solution

    def freedom(self, ridge: Floats) -> float:
        root = _factor(self._matrix.copy(), ridge).inverse_root()
        return len(ridge) - float(ridge @ np.einsum("ij,ij->i", root, root))

    def learn(self, step: Floats, fall: Floats) -> None:
        image = self._matrix @ step
        expected, seen = step @ image, step @ fall
        if 0 < 0.2 * expected < seen < 5 * expected:
            pair = np.array([fall, image])
            self._matrix += pair.T * [1 / seen, -1 / expected] @ pair


class ByRows(Curvature):
    """``H`` as ``Z.T @ Z``, where ``Z`` has fewer rows than columns.

    Systems are solved in the rows, by Woodbury's identity. That needs a ridge on every column, so
    the one that has none is first eliminated from the others.
    """

    def __init__(self, standard: Standard, point: Floats, columns: Integers) -> None:
        objective, unit = standard.objective, standard.unit

        def weighted(batch: Batch) -> Floats:
            rows = objective.family.derivatives(batch.outcome, batch.eta(point / unit), 2)
            weights = batch.outcome.weigh(np.maximum(rows.information[0, 0], 0))
            return batch.matrices[0].dense().T[columns] * np.sqrt(weights)

        root = np.hstack(list(objective.batches.each(weighted)))
        root /= unit[columns, None] * standard.model.totals.weight**0.5
        self.columns, self.diagonal = columns, np.einsum("ij,ij->i", root, root)
        self._free = columns == standard.free
        self._pivot = float(self.diagonal @ self._free) or 1.0
        self._lean = root @ (self._free @ root) / self._pivot
        root -= np.outer(self._lean, self._free @ root)
        self._root = root
        self._kept: tuple[Floats, Floats] | None = None

    def times(self, vector: Floats) -> Floats:
        return self._root @ (vector @ self._root) + self._lean * self._pivot * (self._lean @ vector)

    def solve(self, among: Booleans, ridge: Floats, vector: Floats) -> Floats:
        slopes, pull = among & ~self._free, vector @ self._free
        rest, solution = (vector - self._lean * pull) * slopes, np.zeros(len(vector))
        if np.count_nonzero(slopes) <= self._root.shape[1]:
            root = self._root[slopes]
            solution[slopes] = _factor(root @ root.T, ridge[slopes]).solve(rest[slopes])
        else:
            inverse = np.where(slopes, 1 / ridge, 0.0)
            factor = _factor(self._kernel(inverse), 1.0)
            solution = inverse * (rest - self._root @ factor.solve(inverse * rest @ self._root))
        solution[self._free] = pull / self._pivot - self._lean @ solution
        return solution

    def freedom(self, ridge: Floats) -> float:
        values = np.linalg.eigvalsh(self._kernel(np.where(self._free, 0.0, 1 / ridge)))
        return float(self._free.sum() + np.sum(values / (1 + values)))

    def learn(self, step: Floats, fall: Floats) -> None:
        """Nothing: a correction would not keep this form."""

    def _kernel(self, inverse: Floats) -> Floats:
        """``Z @ diag(inverse) @ Z.T``. Along a ridge path, only its size changes."""
        size = inverse.max()
        if self._kept is None or not np.allclose(self._kept[0], inverse / size, 1e-12, 0):
            root = self._root[inverse > 0] * np.sqrt(inverse[inverse > 0, None] / size)
            self._kept = inverse / size, root.T @ root
        return size * self._kept[1]


def _factor(matrix: Floats, ridge: Floats | float) -> Cholesky:
    """The factor of a matrix once a ridge has been added to it, in place."""
    matrix.flat[:: len(matrix) + 1] += ridge
    return factorised(matrix)
