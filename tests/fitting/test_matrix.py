"""The compiled products against the same matrix written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from linkfit.design.model_matrix import CodedBlock, MatrixBlocks, NumericBlock
from linkfit.engine.matrix import BlockMatrix

ROWS = 1503  # the last run is short, and its last vector is not full


def matrix(rng, numeric, coded, rows=ROWS):
    columns = rng.permutation(numeric + 3 * coded)
    numbers = [NumericBlock(int(column), rng.normal(size=rows)) for column in columns[:numeric]]
    factors = [
        CodedBlock(
            np.append(-1, own), rng.integers(4, size=rows), rng.normal(size=rows) if k else None
        )
        for k, own in enumerate(columns[numeric:].reshape(coded, 3))
    ]
    return BlockMatrix(MatrixBlocks(rows, len(columns), tuple(numbers), tuple(factors)))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 0), (-1, 1)])
@pytest.mark.parametrize(("numeric", "coded"), [(0, 2), (1, 0), (5, 3), (6, 11), (31, 1), (170, 2)])
def test_the_products_are_those_of_the_dense_matrix(numeric, coded, low, high):
    rng = np.random.default_rng(numeric)
    own, weights = matrix(rng, numeric, coded), rng.uniform(low, high, ROWS)
    dense, factors = own.dense(), rng.normal(size=own.blocks.width)
    assert_allclose(own.times(factors), dense @ factors, atol=1e-11)
    assert_allclose(own.transpose_times(weights), weights @ dense, atol=1e-11)
    for other in own, matrix(rng, 4, 1), matrix(rng, 2, 0):
        assert_allclose(own.cross(weights, other), dense.T * weights @ other.dense(), atol=1e-10)


@pytest.mark.parametrize("kind", [float, np.float32, int, bool])
@pytest.mark.parametrize("rows", [0, 1, 4, 512, 513])
def test_any_number_of_rows_and_any_type_of_vector(rows, kind):
    rng = np.random.default_rng(rows)
    own, vector = matrix(rng, 5, 3, rows), rng.integers(1, 4, size=rows).astype(kind)
    dense = own.dense()
    assert_allclose(own.transpose_times(vector), vector @ dense, atol=1e-11)
    assert_allclose(own.cross(vector, own), dense.T * vector @ dense, atol=1e-10)
