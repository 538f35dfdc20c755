"""The compiled likelihoods against their families' own derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.design.model_matrix import CodedBlock, MatrixBlocks, NumericBlock
from linkfit.engine.compiled_families import compiled_family_for
from linkfit.engine.matrix import BlockMatrix
from linkfit.families.outcome import Outcome

FAMILIES = {
    "logistic": (lf.families.Binomial(), lambda rng, n: rng.integers(2, size=n)),
    "log-linear": (lf.families.Poisson(), lambda rng, n: rng.poisson(3, size=n)),
    "least squares": (lf.families.Gaussian(), lambda rng, n: rng.normal(size=n)),
}
every_rule = pytest.mark.parametrize(("family", "draw"), FAMILIES.values(), ids=FAMILIES)


@every_rule
@pytest.mark.parametrize("rows", [0, 1, 7001])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_sweep_gives_the_sums_of_the_family(family, draw, rows, weighted):
    rng = np.random.default_rng(rows)
    numeric = tuple(NumericBlock(column, rng.normal(size=rows)) for column in (0, 3, 4))
    coded = CodedBlock(np.array([-1, 1, 2]), rng.integers(3, size=rows))
    offset = rng.normal(size=rows) if weighted else None
    matrix = BlockMatrix(MatrixBlocks(rows, 5, numeric, (coded,), offset))
    outcome = Outcome(draw(rng, rows) * 1.0, rng.uniform(1, 2, rows) if weighted else None)
    X, point = matrix.dense(), rng.normal(size=5) / 3
    eta = X @ point + (offset if weighted else 0)
    value, (score,), information = family.derivatives(outcome, eta[None], 2)

    for with_information in False, True:
        found = matrix.evaluate_compiled(
            compiled_family_for(family, outcome), outcome, point, with_information=with_information
        )
        assert_allclose(found[0], outcome.weigh(value).sum(), rtol=1e-13)
        assert_allclose(found[1], outcome.weigh(score) @ X, atol=1e-10)
    assert_allclose(found[2], X.T * outcome.weigh(information[0, 0]) @ X, atol=1e-10)


@every_rule
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_each_row_is_exact_far_into_the_tails(family, draw, y):
    sizes = np.concatenate([[0], np.geomspace(1e-9, 700, 150), [740, 800, 1e100]])
    matrix, outcome = (
        BlockMatrix(MatrixBlocks(1, 1, (NumericBlock(0, np.ones(1)),))),
        Outcome(np.array([y])),
    )
    for eta in np.concatenate([-sizes, sizes]):
        with np.errstate(all="ignore"):
            value, (score,), information = family.derivatives(outcome, np.array([[eta]]), 2)
            found = matrix.evaluate_compiled(
                compiled_family_for(family, outcome),
                outcome,
                np.array([eta]),
                with_information=True,
            )
        expected = np.hstack([value, score, information[0, 0]])
        rounding = 1e-15 if family.name == "poisson" and y else 1e-320  # of y - mean
        assert_allclose(np.hstack([*map(np.ravel, found)]), expected, rtol=2e-15, atol=rounding)


def test_a_family_that_may_differ_has_no_rule():
    class Altered(lf.families.Poisson):
        pass

    outcome = Outcome(np.array([0.0, 1.0]))
    assert compiled_family_for(Altered(), outcome) is None
    assert compiled_family_for(lf.families.Binomial("probit"), outcome) is None
    assert compiled_family_for(lf.families.Binomial(), Outcome(np.array([0.5]))) is None
    assert compiled_family_for(lf.families.Poisson(), Outcome(np.array([1e9]))) is None
    assert (
        compiled_family_for(lf.families.Poisson(), Outcome(outcome.y, np.array([0.0, 1.0]))) is None
    )
