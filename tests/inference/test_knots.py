"""The check of whether a smooth has knots enough."""

import numpy as np
import pandas as pd
import pytest

import linkfit as lf
from linkfit.engine import matrix


def table(seed, waves, size=500):
    random = np.random.default_rng(seed)
    x, z, noise = random.uniform(size=size), *random.normal(size=(2, size))
    curve, g = np.sin(2 * np.pi * waves * x), random.choice(list("ab"), size)
    return pd.DataFrame({"x": x, "z": z, "g": g}).assign(
        y=curve + noise / 2,
        count=random.poisson(np.exp(1 + curve)),
        event=random.logistic(size=size) < 2 * curve,
        by_level=curve * (g == "b") + noise / 2,
        by_number=curve * z + noise / 2,
    )


MODELS = [
    ("y ~ s(z) + s(x, k={})", "gaussian"),
    ("count ~ s(x, k={})", "poisson"),
    ("event ~ s(x, k={})", "binomial"),
    ("by_level ~ g + s(x, k={}, by=g)", "gaussian"),
    ("by_level ~ g + s(x, k={}, by=ordered(g))", "gaussian"),
    ("by_number ~ s(x, k={}, by=z)", "gaussian"),
]


def finding(fit):
    return lf.check(fit).table.set_index("check").loc["too_few_knots"]


@pytest.mark.parametrize(("formula", "family"), MODELS)
@pytest.mark.parametrize(("waves", "k"), [(2, 4), (6, 10), (12, 10)])
def test_too_few_knots_are_found_and_named(formula, family, waves, k):
    found = finding(lf.glm(formula.format(k), table(0, waves), family))
    assert found.status == "problem"
    assert found.message.startswith("s(x") and f"Raise k from {k} to" in found.message


@pytest.mark.parametrize(("formula", "family"), MODELS)
@pytest.mark.parametrize(("waves", "k"), [(0, 10), (1, 10), (6, 40)])
def test_enough_knots_pass(formula, family, waves, k):
    assert finding(lf.glm(formula.format(k), table(1, waves, 800), family)).status == "ok"


def test_compiled_matrices_give_the_same_test(monkeypatch):
    fit = lf.glm(MODELS[3][0].format(5), table(0, 2))
    monkeypatch.setattr(matrix, "DENSE_CELLS", 0)
    assert finding(fit.update()).value == pytest.approx(finding(fit).value, rel=1e-5)


def test_it_needs_a_smooth_and_enough_rows():
    assert "too_few_knots" not in lf.check(lf.lm("y ~ x", table(0, 1))).table.check.tolist()
    assert finding(lf.lm("y ~ s(x)", table(0, 1, size=30))).status == "skipped"
