"""A posterior has one ratio, which inverts when the reference level is swapped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.cli.commands import fit_to_json
from linkfit.display import number

pytestmark = pytest.mark.filterwarnings("ignore::linkfit.SamplingWarning")

DATA = {"g": ["a"] * 10 + ["b"] * 10, "y": [1] + [0] * 9 + [1] * 4 + [0] * 6}
ENDS = ["estimate", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def m():
    return lf.bayes_glm("y ~ g", DATA, "binomial", method="laplace", seed=1)


def test_every_tool_gives_the_same_ratio(m):
    expected = np.exp(m.tidy()[ENDS].iloc[1].to_numpy())
    contrast = lf.contrast(m, "g[b] = 0", exponentiate=True)
    for table in m.tidy(exponentiate=True), lf.ratios(m), contrast.table:
        assert_allclose(table[ENDS].iloc[-1], expected)
    assert_allclose(np.exp(lf.pairwise(m, "g", scale="link")[ENDS].iloc[0]), expected)
    document = fit_to_json(m, 0.95)["coefficients"]
    assert_allclose(document[["ratio", "ratio_low", "ratio_high"]].iloc[1], expected)
    assert number(expected[0]) in str(m) and number(expected[0]) in str(contrast)
    for result in lf.table(m), lf.table(contrast), lf.interpret(m):
        assert f"{expected[0]:.2f}" in str(result)


def test_swapping_the_levels_inverts_it(m):
    there, back = (lf.ratios(m, {"g": list(order)})[ENDS].iloc[0] for order in ("ab", "ba"))
    assert_allclose(back, 1 / there.iloc[[0, 2, 1]])
