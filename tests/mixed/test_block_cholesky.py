"""The sparse factorisation of Z'WZ + I, against dense algebra, for every kind of layout."""

import numpy as np
import pytest

from linkfit.engine.block_cholesky import BlockCholesky, BlockPattern

ROWS = 1500


def layouts(random):
    def drawn(levels):
        return random.integers(levels, size=ROWS)

    pupil, subject, first, second = drawn(150), drawn(60), drawn(3), drawn(2)
    return {
        "one grouping": ([pupil], [3]),
        "nested": ([pupil // 50, pupil, pupil // 5], [1, 2, 2]),
        "nested, with more effects outside": ([pupil // 2, pupil], [3, 1]),
        "crossed densely": ([drawn(20), drawn(12)], [2, 2]),
        "crossed sparsely": ([drawn(400), drawn(200)], [1, 1]),
        "three crossed": ([drawn(300), drawn(110), drawn(5)], [2, 1, 3]),
        "nested and crossed": ([pupil, pupil // 5, drawn(40), pupil // 50], [2, 1, 2, 2]),
        "a level for each row": ([np.arange(ROWS) % 700, drawn(30), drawn(20)], [1, 2, 1]),
        "crossed within subjects": (
            [subject, 3 * subject + first, 2 * subject + second],
            [1, 1, 1],
        ),
    }


def build(name):
    random = np.random.default_rng(0)
    codes, effects = layouts(random)[name]
    codes = [np.unique(each, return_inverse=True)[1] for each in codes]
    shapes = [(k, each.max() + 1) for k, each in zip(effects, codes, strict=True)]
    columns, weights = [random.normal(size=(k, ROWS)) for k in effects], random.gamma(1, size=ROWS)
    pattern = BlockPattern(codes, shapes)
    blocks = pattern.cross(columns, weights)
    for g, k in enumerate(effects):
        blocks[g, g] += np.eye(k)[:, :, None]
    z = np.hstack(
        [
            np.eye(c.max() + 1)[c] * z[:, None]
            for c, zs in zip(codes, columns, strict=True)
            for z in zs
        ]
    )
    return pattern, blocks, columns, z, z.T * weights @ z + np.eye(z.shape[1])


def flat(vectors):
    return np.vstack([each.swapaxes(1, 2).reshape(-1, each.shape[1]) for each in vectors])


@pytest.mark.parametrize("name", layouts(np.random.default_rng(0)))
def test_it_agrees_with_dense_algebra(name):
    pattern, blocks, columns, z, matrix = build(name)
    factor, random = BlockCholesky.of(pattern, blocks), np.random.default_rng(1)
    vectors = [random.normal(size=(k, 2, levels)) for k, levels in pattern.shapes]
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
    np.testing.assert_allclose(
        flat(pattern.times(blocks, vectors)), matrix @ flat(vectors), atol=1e-9
    )
    np.testing.assert_allclose(matrix @ flat(factor.solve(vectors)), flat(vectors), atol=1e-9)
    leverages = pattern.quadratic_forms(columns, factor.selected_inverse())
    np.testing.assert_allclose(
        leverages, (z * np.linalg.solve(matrix, z.T).T).sum(axis=1), rtol=1e-8
    )


@pytest.mark.parametrize("name", ["nested", "nested, with more effects outside"])
def test_nested_groupings_leave_nothing_dense(name):
    assert build(name)[0].crossed == []


def test_effects_that_cross_only_within_subjects_are_solved_by_subject():
    assert max(each.shape[1] for each in build("crossed within subjects")[0].components) == 2


@pytest.mark.parametrize("name", ["one grouping", "crossed densely", "crossed within subjects"])
def test_a_matrix_that_is_not_definite_has_no_factor(name):
    pattern, blocks, *_ = build(name)
    last = pattern.order[-1]
    blocks[last, last][0, 0, 0] = -1
    with np.errstate(all="ignore"):
        assert BlockCholesky.of(pattern, blocks) is None
