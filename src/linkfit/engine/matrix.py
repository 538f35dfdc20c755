"""Model matrices, dense or in blocks, and the choice of a compiled likelihood for them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from linkfit.arrays import Floats, Integers, ones
from linkfit.design.model_matrix import MatrixBlocks
from linkfit.engine.compiled_families import CompiledFamily
from linkfit.families.outcome import Outcome

DENSE_CELLS = 2_000_000
"""Up to this many cells in all, a plain array is quicker than loading compiled code."""

_FEW_COLUMNS = 64  # beyond which BLAS is the quicker
_BLAS_ROWS = 1024
_RUN = 512  # rows, of which a few columns fit in a core's L1 cache
_LONG_RUN = 4096  # rows that are read from memory at full speed, and stay in the outer caches


class Matrix(ABC):
    """One chunk's rows of a model matrix ``X``."""

    owned_bytes: int

    def __init__(self, blocks: MatrixBlocks) -> None:
        self.blocks = blocks

    @abstractmethod
    def times(self, coefficients: Floats) -> Floats:
        """``X @ coefficients``."""

    @abstractmethod
    def transpose_times(self, vector: Floats) -> Floats:
        """``X.T @ vector``."""

    @abstractmethod
    def cross(self, weights: Floats, other: "Matrix") -> Floats:
        """``X.T @ diag(weights) @ other``, for another matrix of the same kind."""

    def dense(self, rows: slice | Integers = slice(None)) -> Floats:
        """Some rows of ``X`` as a dense array."""
        blocks = self.blocks
        count = len(range(blocks.rows)[rows]) if isinstance(rows, slice) else len(rows)
        array = np.zeros((blocks.width + 1, count))  # the last takes levels with no column
        for numeric in blocks.numeric:
            array[numeric.column] = numeric.values[rows]
        for coded in blocks.coded:
            values = 1.0 if coded.values is None else coded.values[rows]
            array[coded.columns[coded.codes[rows]], np.arange(count)] = values
        return array[:-1].T


class DenseMatrix(Matrix):
    """A model matrix stored as one NumPy array."""

    def __init__(self, blocks: MatrixBlocks) -> None:
        super().__init__(blocks)
        self.array = self.dense()
        self.owned_bytes = self.array.nbytes

    def times(self, coefficients: Floats) -> Floats:
        return self.array @ coefficients

    def transpose_times(self, vector: Floats) -> Floats:
        return vector @ self.array

    def cross(self, weights: Floats, other: Matrix) -> Floats:
        assert isinstance(other, DenseMatrix)
        return (self.array.T * weights) @ other.array


class BlockMatrix(Matrix):
    """A model matrix stored as the data's own columns and factor codes, for compiled kernels.

    The kernels use one dummy column past the end, which saves them every branch. It takes the
    levels that have no column, and the padding that brings the numeric columns to a round number.
    """

    def __init__(self, blocks: MatrixBlocks) -> None:
        from linkfit.engine import kernels

        super().__init__(blocks)
        self._kernels, self._ones = kernels, ones(blocks.rows)
        self._numeric = np.array([block.column for block in blocks.numeric], dtype=np.intp)
        self._columns = _addresses(block.values for block in blocks.numeric)
        values = None
        if any(block.values is not None for block in blocks.coded):
            values = _addresses(self._ones if b.values is None else b.values for b in blocks.coded)
        indices = np.empty((blocks.rows, len(blocks.coded)), dtype=np.uint16)
        for number, block in enumerate(blocks.coded):
            columns = np.where(block.columns < 0, blocks.width, block.columns).astype(np.uint16)
            kernels.look_up(columns, block.codes.astype(np.int32), number, indices)
        self._coded, self.owned_bytes = (indices, values), indices.nbytes
        padded = np.append(self._numeric, np.full(-len(self._numeric) % 4, blocks.width))
        self._kernel_arguments = padded, self._padded_columns(4), indices, values

    def __reduce__(self) -> tuple[type["BlockMatrix"], tuple[MatrixBlocks]]:
        return BlockMatrix, (self.blocks,)  # addresses mean nothing to a copy

    def times(self, coefficients: Floats) -> Floats:
        out = np.zeros(self.blocks.rows)
        self._kernels.add_product(*self._kernel_arguments, 0, self._with_dummy(coefficients), out)
        return out

    def transpose_times(self, vector: Floats) -> Floats:
        out = np.zeros(self.blocks.width + 1)
        self._kernels.add_transposed(*self._kernel_arguments, 0, self._row_vector(vector), out)
        return out[:-1]

    def evaluate_compiled(
        self,
        compiled: "CompiledFamily",
        outcome: Outcome,
        coefficients: Floats,
        *,
        with_information: bool,
    ) -> tuple[float, Floats, Floats]:
        """The compiled log-likelihood, its gradient, and its information (0 unless requested)."""
        from linkfit.engine.kernels import loglik_and_derivatives

        weight = self._ones if outcome.weight is None else outcome.weight
        given = self.blocks.offset, outcome.y, weight
        arrays = [None if array is None else np.ascontiguousarray(array, float) for array in given]
        assert all(array is None or array.shape == (self.blocks.rows,) for array in arrays)
        buffer = np.empty(_LONG_RUN)
        gradient = np.zeros(self.blocks.width + 1)
        weights = np.empty(self.blocks.rows if with_information else len(buffer))
        value = loglik_and_derivatives(
            *self._kernel_arguments,
            compiled.code,
            *(0 if array is None else array.ctypes.data for array in arrays),
            self.blocks.rows,
            self._with_dummy(coefficients),
            buffer,
            gradient,
            weights,
        )
        information = self.cross(weights, self) if with_information else np.zeros(())
        return value + compiled.constant, gradient[:-1], information

    def cross(self, weights: Floats, other: Matrix) -> Floats:
        assert isinstance(other, BlockMatrix)
        same, weights = other is self, self._row_vector(weights)
        numeric = self._numeric_by_numeric(weights, other)
        if all(np.array_equal(m._numeric, np.arange(m.blocks.width)) for m in (self, other)):
            return numeric
        out = np.zeros((self.blocks.width + 1, other.blocks.width + 1))
        if self.blocks.coded:
            self._kernels.cross_coded(*self._coded, *other._coded, weights, same, out)
            out[:, other._numeric] = self._coded_by_numeric(weights, other)
            if same:
                self._kernels.symmetrise(out)
        if other.blocks.coded and not same:
            out[self._numeric] = other._coded_by_numeric(weights, self).T
        out[np.ix_(self._numeric, other._numeric)] = numeric
        return out[:-1, :-1]

    def _row_vector(self, values: Floats) -> Floats:
        """Check the length, which kernels do not, and return a contiguous, writable array."""
        assert values.shape == (self.blocks.rows,)
        return values if values.flags.carray else values.copy()

    def _with_dummy(self, coefficients: Floats) -> Floats:
        """Append a coefficient of 0 for the dummy column."""
        assert coefficients.shape == (self.blocks.width,)
        return np.concatenate([coefficients, [0.0]])

    def _padded_columns(self, multiple: int) -> Integers:
        """The numeric columns' addresses, padded with columns of ones to a multiple of this."""
        padding = np.full(-len(self._columns) % multiple, self._ones.ctypes.data)
        return np.concatenate([self._columns, padding])

    def _coded_by_numeric(self, weights: Floats, other: "BlockMatrix") -> Floats:
        columns = other._padded_columns(3)
        out = np.zeros((self.blocks.width + 1, len(columns)))
        self._kernels.cross_mixed(*self._coded, columns, weights, out)
        return out[:, : len(other._numeric)]

    def _numeric_by_numeric(self, weights: Floats, other: "BlockMatrix") -> Floats:
        height, width = len(self._numeric), len(other._numeric)
        if max(height, width) > _FEW_COLUMNS:
            return self._by_blas(weights, other)
        left, right = self._padded_columns(3), other._padded_columns(3)
        out = np.zeros((len(left), len(right)))
        self._kernels.cross_numeric(left, right, weights, other is self, np.empty((3, _RUN)), out)
        out = out[:height, :width]
        return np.triu(out) + np.triu(out, 1).T if other is self else out

    def _by_blas(self, weights: Floats, other: "BlockMatrix") -> Floats:
        """Multiply by BLAS, a few rows at a time. A symmetric product takes half the work."""
        if other is self and weights.min(initial=0) < 0 == weights.max(initial=0):
            return -self._by_blas(-weights, other)
        symmetric = other is self and weights.min(initial=0) >= 0
        scale = np.sqrt(weights) if symmetric else weights
        out = np.zeros((len(self._numeric), len(other._numeric)))
        for start in range(0, len(weights), _BLAS_ROWS):
            left = self._gather(start, scale[start : start + _BLAS_ROWS])
            right = left if symmetric else other._gather(start, np.ones(left.shape[1]))
            out += left @ right.T
        return out

    def _gather(self, start: int, scale: Floats) -> Floats:
        out = np.empty((len(self._numeric), len(scale)))
        self._kernels.gather(self._columns, start, scale, out)
        return out


def matrix_kind(rows: int, width: int) -> type[Matrix]:
    """Choose the storage for a model matrix of this total size."""
    return DenseMatrix if rows * width <= DENSE_CELLS else BlockMatrix


def _addresses(columns: Iterable[Floats]) -> Integers:
    addresses = []
    for column in columns:
        assert column.flags.c_contiguous and column.dtype == np.float64
        addresses.append(column.ctypes.data)
    return np.array(addresses, dtype=np.intp)
