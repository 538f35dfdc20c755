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

_FEW_COLUMNS = 160  # beyond which BLAS is the quicker
_BLAS_ROWS = 4096
_DUMMIES = 8  # a power of two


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

    The kernels use dummy columns past the end, which save them every branch. These take the levels
    that have no column, and the padding that brings the blocks to a round number. There are
    several, since each addition to one must wait for the last.
    """

    def __init__(self, blocks: MatrixBlocks) -> None:
        from linkfit.engine import kernels

        super().__init__(blocks)
        self._kernels, self._ones = kernels, ones(blocks.rows)
        self._numeric = np.array([block.column for block in blocks.numeric], dtype=np.intp)
        self._columns = _addresses(block.values for block in blocks.numeric)
        self._coded = indices, values = self._pair_coded_blocks()
        self.owned_bytes = indices.nbytes
        padded = np.append(self._numeric, np.full(-len(self._numeric) % 4, blocks.width))
        self._in_fours = self._padded_columns(len(padded) - len(self._numeric))
        self._kernel_arguments = padded, self._in_fours, indices, values

    def __reduce__(self) -> tuple[type["BlockMatrix"], tuple[MatrixBlocks]]:
        return BlockMatrix, (self.blocks,)  # addresses mean nothing to a copy

    def times(self, coefficients: Floats) -> Floats:
        out = np.zeros(self.blocks.rows)
        self._kernels.add_product(*self._kernel_arguments, 0, self._with_dummy(coefficients), out)
        return out

    def transpose_times(self, vector: Floats) -> Floats:
        out = np.zeros(self.blocks.width + _DUMMIES)
        self._kernels.add_transposed(*self._kernel_arguments, 0, self._row_vector(vector), out)
        return out[:-_DUMMIES]

    def evaluate_compiled(
        self,
        compiled: "CompiledFamily",
        outcome: Outcome,
        coefficients: Floats,
        *,
        with_information: bool,
    ) -> tuple[float, Floats, Floats]:
        """The compiled log-likelihood, its gradient, and its information (0 unless requested)."""
        weight = self._ones if outcome.weight is None else outcome.weight
        given = self.blocks.offset, outcome.y, weight
        arrays = [None if array is None else np.ascontiguousarray(array, float) for array in given]
        assert all(array is None or array.shape == (self.blocks.rows,) for array in arrays)
        buffer = np.empty(self._kernels.RUN)
        gradient = np.zeros(self.blocks.width + _DUMMIES)
        weights = np.empty(self.blocks.rows if with_information else len(buffer))
        value = self._kernels.loglik_and_derivatives(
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
        return value + compiled.constant, gradient[:-_DUMMIES], information

    def cross(self, weights: Floats, other: Matrix) -> Floats:
        assert isinstance(other, BlockMatrix)
        same, weights = other is self, self._row_vector(weights)
        numeric = self._numeric_by_numeric(weights, other)
        if all(np.array_equal(m._numeric, np.arange(m.blocks.width)) for m in (self, other)):
            return numeric
        out = np.zeros((self.blocks.width + _DUMMIES, other.blocks.width + _DUMMIES))
        if self.blocks.coded:
            self._kernels.cross_coded(*self._coded, *other._coded, weights, same, out)
            out[:, other._numeric] = self._coded_by_numeric(weights, other)
            if same:
                self._kernels.symmetrise(out)
        if other.blocks.coded and not same:
            out[self._numeric] = other._coded_by_numeric(weights, self).T
        out[np.ix_(self._numeric, other._numeric)] = numeric
        return out[:-_DUMMIES, :-_DUMMIES]

    def _pair_coded_blocks(self) -> tuple[Integers, Integers | None]:
        """Each row's column in each coded block, and where any values are, for an even number."""
        coded, width = self.blocks.coded, self.blocks.width
        indices = np.empty((len(coded) + len(coded) % 2, self.blocks.rows), dtype=np.uint16)
        for number, block in enumerate(coded):
            columns = np.where(block.columns < 0, width + number % _DUMMIES, block.columns)
            codes = block.codes.astype(np.int32)
            self._kernels.look_up(columns.astype(np.uint16), codes, indices[number])
        if len(coded) % 2:
            indices[-1] = width + (np.arange(self.blocks.rows, dtype=np.uint16) & (_DUMMIES - 1))
        if all(block.values is None for block in coded):
            return indices, None
        values = [self._ones if block.values is None else block.values for block in coded]
        return indices, _addresses([*values, self._ones])

    def _row_vector(self, values: Floats) -> Floats:
        """Check the length and make contiguous floats, as kernels read memory with no checks."""
        assert values.shape == (self.blocks.rows,)
        return np.require(values, float, ["C", "ALIGNED", "WRITEABLE"])

    def _with_dummy(self, coefficients: Floats) -> Floats:
        """Append coefficients of 0 for the dummy columns."""
        assert coefficients.shape == (self.blocks.width,)
        return np.concatenate([coefficients, np.zeros(_DUMMIES)])

    def _padded_columns(self, count: int) -> Integers:
        """The numeric columns' addresses, followed by those of so many columns of ones."""
        return np.append(self._columns, np.full(count, self._ones.ctypes.data))

    def _coded_by_numeric(self, weights: Floats, other: "BlockMatrix") -> Floats:
        out = _aligned_zeros(self.blocks.width + _DUMMIES, len(other._in_fours))
        self._kernels.cross_mixed(*self._coded, other._in_fours, weights, out)
        return out[:, : len(other._numeric)]

    def _numeric_by_numeric(self, weights: Floats, other: "BlockMatrix") -> Floats:
        height, width = len(self._numeric), len(other._numeric)
        if max(height, width) > _FEW_COLUMNS:
            return self._by_blas(weights, other)
        left, right = self._in_fours, other._padded_columns(2)
        out = np.zeros((len(left), len(right)))
        scratch = _aligned_zeros(4, self._kernels.RUN)
        self._kernels.cross_numeric(left, right, weights, other is self, scratch, out)
        out = out[:height, :width]
        return np.where(np.tri(height, dtype=bool), out.T, out) if other is self else out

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


def _aligned_zeros(rows: int, columns: int) -> Floats:
    """An array that starts on a cache line, so that no vector lies across two."""
    spare = np.zeros(rows * columns + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][: rows * columns].reshape(rows, columns)
