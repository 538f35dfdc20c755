"""The three products that fitting needs of a model matrix."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.design.blocks import Blocks

DENSE_CELLS = 2_000_000
"""Up to this many cells in all, a plain array is quicker than loading compiled code."""

_FEW_COLUMNS = 64  # beyond which BLAS is the quicker
_BLAS_ROWS = 1024


class Matrix(ABC):
    """One chunk's rows of a model matrix ``X``."""

    owned_bytes: int

    def __init__(self, blocks: Blocks) -> None:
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
        """Some rows of ``X``, written out."""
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
    """Held as one array."""

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        self._array = self.dense()
        self.owned_bytes = self._array.nbytes

    def times(self, coefficients: Floats) -> Floats:
        return self._array @ coefficients

    def transpose_times(self, vector: Floats) -> Floats:
        return vector @ self._array

    def cross(self, weights: Floats, other: Matrix) -> Floats:
        assert isinstance(other, DenseMatrix)
        return (self._array.T * weights) @ other._array


class BlockMatrix(Matrix):
    """Held as the user's own columns and as factor codes, for the compiled kernels."""

    def __init__(self, blocks: Blocks) -> None:
        from linkfit.engine import kernels

        super().__init__(blocks)
        self._kernels = kernels
        self._ones = ones(blocks.rows)
        self._numeric = np.array([block.column for block in blocks.numeric], dtype=np.intp)
        self._columns = _addresses(block.values for block in blocks.numeric)
        self._values = _addresses(
            self._ones if block.values is None else block.values for block in blocks.coded
        )
        # A level with no column adds to a spare one past the end, which saves a branch.
        self._places = np.empty((len(blocks.coded), blocks.rows), dtype=np.uint16)
        for places, block in zip(self._places, blocks.coded, strict=True):
            spared = np.where(block.columns < 0, blocks.width, block.columns)
            spared.astype(np.uint16).take(block.codes, out=places, mode="clip")
        self.owned_bytes = self._places.nbytes

    def __reduce__(self) -> tuple[type["BlockMatrix"], tuple[Blocks]]:
        return BlockMatrix, (self.blocks,)  # addresses mean nothing to a copy

    def times(self, coefficients: Floats) -> Floats:
        out = np.zeros(self.blocks.rows)
        self._kernels.add_numeric(self._columns, coefficients[self._numeric], out)
        if self.blocks.coded:
            self._kernels.add_coded(self._places, self._values, np.append(coefficients, 0), out)
        return out

    def transpose_times(self, vector: Floats) -> Floats:
        out, numeric = np.zeros(self.blocks.width + 1), np.empty(len(self._numeric))
        self._kernels.dot_numeric(self._columns, vector, numeric)
        out[self._numeric] = numeric
        if self.blocks.coded:
            self._kernels.dot_coded(self._places, self._values, vector, out)
        return out[:-1]

    def cross(self, weights: Floats, other: Matrix) -> Floats:
        assert isinstance(other, BlockMatrix)
        same = other is self
        out = np.zeros((self.blocks.width + 1, other.blocks.width + 1))
        if self.blocks.coded:
            self._kernels.cross_coded(
                self._places, self._values, other._places, other._values, weights, same, out
            )
            out[:, other._numeric] = self._coded_by_numeric(weights, other)
            if same:
                out = out + out.T
                out[np.diag_indices_from(out)] /= 2
        if other.blocks.coded and not same:
            out[self._numeric] = other._coded_by_numeric(weights, self).T
        out[np.ix_(self._numeric, other._numeric)] = self._numeric_by_numeric(weights, other)
        return out[:-1, :-1]

    def _coded_by_numeric(self, weights: Floats, other: "BlockMatrix") -> Floats:
        out = np.zeros((self.blocks.width + 1, len(other._numeric)))
        self._kernels.cross_mixed(self._places, self._values, other._columns, weights, out)
        return out

    def _numeric_by_numeric(self, weights: Floats, other: "BlockMatrix") -> Floats:
        height, width = len(self._numeric), len(other._numeric)
        if max(height, width) > _FEW_COLUMNS:
            return self._by_blas(weights, other)
        left, right = (np.resize(m._columns, -(-len(m._columns) // 3) * 3) for m in (self, other))
        out = np.zeros((len(left), len(right)))
        self._kernels.cross_numeric(left, right, weights, other is self, out)
        out = out[:height, :width]
        return np.triu(out) + np.triu(out, 1).T if other is self else out

    def _by_blas(self, weights: Floats, other: "BlockMatrix") -> Floats:
        """On a few rows at a time. Equal factors let it do half the work."""
        if other is self and weights.min(initial=0) < 0 == weights.max(initial=0):
            return -self._by_blas(-weights, other)
        symmetric = other is self and weights.min(initial=0) >= 0
        scale = np.sqrt(weights) if symmetric else weights
        out = np.zeros((len(self._numeric), len(other._numeric)))
        for start in range(0, len(weights), _BLAS_ROWS):
            left = self._gather(start, scale[start : start + _BLAS_ROWS])
            right = left if symmetric else other._gather(start, self._ones[: left.shape[1]])
            out += left @ right.T
        return out

    def _gather(self, start: int, scale: Floats) -> Floats:
        out = np.empty((len(self._numeric), len(scale)))
        self._kernels.gather(self._columns, start, scale, out)
        return out


def matrix_kind(rows: int, width: int) -> type[Matrix]:
    """How to hold a model matrix of this size in all."""
    return DenseMatrix if rows * width <= DENSE_CELLS else BlockMatrix


@lru_cache(maxsize=8)
def ones(rows: int) -> Floats:
    """A shared column of ones."""
    return np.ones(rows)


def _addresses(columns: Iterable[Floats]) -> Integers:
    addresses = []
    for column in columns:
        assert column.flags.c_contiguous and column.dtype == np.float64
        addresses.append(column.ctypes.data)
    return np.array(addresses, dtype=np.intp)
