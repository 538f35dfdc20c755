"""The decision boundary."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf

IRIS, BIRTHS = lf.datasets.load("iris"), lf.datasets.load("birthwt")


def hump():
    rng = np.random.default_rng(1)
    x, z = rng.uniform(-3, 3, 400), rng.normal(size=400)
    return pd.DataFrame({"x": x, "z": z, "y": 2 - x**2 + z + rng.logistic(size=400) > 0})


def errors_by_differences(m, **options):
    def at(step):
        moved = replace(m, uncertainty=replace(m.uncertainty, centre=m.parameters + step))
        return lf.decision_boundary(moved, **options).estimate

    changes = [(at(1e-4 * axis) - at(-1e-4 * axis)) / 2e-4 for axis in m.uncertainty.root.T]
    return np.linalg.norm(changes, axis=0)


@pytest.mark.parametrize(
    "options",
    [{"link": "cloglog"}, {"link": "cauchit"}, {"method": "firth"}, {"family": "robust_binomial"}],
    ids=str,
)
def test_the_probability_on_the_boundary_is_the_threshold(options):
    m = lf.glm("I(species == 'virginica') ~ sepal_length", IRIS, **{"family": "binomial"} | options)
    found = lf.decision_boundary(m, "sepal_length", threshold=0.3)
    assert_allclose(m.predict({"sepal_length": found.estimate}), 0.3)
    assert_allclose(
        found.std_error, errors_by_differences(m, x="sepal_length", threshold=0.3), 1e-5
    )


def test_a_curve_has_several_crossings_or_none():
    m = lf.glm("y ~ poly(x, 2) + z", hump(), "binomial")
    found = lf.decision_boundary(m, "x", along={"z": [-9, 0]})
    assert list(found.z) == [-9, 0, 0] and found.iloc[0, 1:].isna().all()
    assert found.estimate[1] < 0 < found.estimate[2]
    assert_allclose(m.predict({"x": found.estimate[1:], "z": 0}), 0.5)
    assert_allclose(found.std_error[1:], errors_by_differences(m, x="x", along={"z": 0}), 1e-5)
    assert_allclose(
        lf.decision_boundary(m, "x", {"z": 0}, within=(0, 9)).estimate, found.estimate[2]
    )
    with pytest.raises(lf.NotApplicableError, match="stays below"):
        lf.decision_boundary(m, "x", along={"z": -9})


def test_a_straight_boundary_runs_beyond_the_data():
    m = lf.glm("low ~ age + lwt", BIRTHS, "binomial")
    found, (intercept, age, weight) = lf.decision_boundary(m, "age", along="lwt"), m.coef
    assert len(found) == 50 and found.estimate.min() < 0
    assert_allclose(found.estimate, -(intercept + weight * found.lwt) / age)
    logged = lf.glm("low ~ log(lwt)", BIRTHS, "binomial")
    expected = np.exp((np.log(99) - logged.coef.iloc[0]) / logged.coef.iloc[1])
    assert_allclose(lf.decision_boundary(logged, "lwt", threshold=0.99).estimate, expected)


def test_a_crossing_at_a_jump_has_no_error():
    d = {"x": [0, 1, 2, 3], "yes": [1, 2, 8, 9]}
    found = lf.decision_boundary(
        lf.glm("cbind(yes, 10 - yes) ~ x + I(x > 1.4)", d, "binomial"), "x"
    )
    assert_allclose(found.estimate, 1.4)
    assert found.std_error.isna().all()


@pytest.mark.parametrize("family", ["multinomial", "ordinal", "lda"])
def test_two_named_classes_are_equally_likely_on_their_boundary(family):
    formula = "ordered(species, levels = c('setosa', 'versicolor', 'virginica')) ~ sepal_length"
    m = lf.lda(formula, IRIS) if family == "lda" else lf.glm(formula, IRIS, family)
    options = {"x": "sepal_length", "between": ("versicolor", "virginica")}
    found = lf.decision_boundary(m, **options)
    chances = m.predict({"sepal_length": found.estimate})
    assert_allclose(chances.versicolor, chances.virginica)
    if family != "lda":
        assert_allclose(found.std_error, errors_by_differences(m, **options), rtol=1e-5)
    with pytest.raises(lf.OptionError, match="between="):
        lf.decision_boundary(m, "sepal_length")


def test_the_boundary_follows_other_parameters_as_a_posterior_needs(monkeypatch):
    from linkfit.inference.effects import boundary

    m, seen = lf.glm("y ~ x + I(x^2)", hump(), "binomial"), []
    summarise = boundary.summarise_quantity
    monkeypatch.setattr(
        boundary, "summarise_quantity", lambda *a: seen.append(a[1]) or summarise(*a)
    )
    lf.decision_boundary(m, "x")
    draw = m.parameters + m.uncertainty.root.sum(axis=1)
    expected = np.sort(np.roots((m.coefficients.combinations @ draw)[::-1]))
    assert_allclose(seen[0].value(draw), expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"x": "smoke"}, "continuously"),
        ({"x": "age", "along": "age"}, "another variable"),
        ({"x": "age", "threshold": 50}, "between 0 and 1"),
        ({"x": "age", "within": (3, 1)}, "lower first"),
        ({"x": "age", "between": (0, 2)}, "no class"),
    ],
)
def test_bad_requests_are_refused_with_a_reason(options, words):
    with pytest.raises(lf.LinkfitError, match=words):
        lf.decision_boundary(lf.glm("low ~ age + smoke", BIRTHS, "binomial"), **options)


def test_a_model_of_amounts_has_no_boundary():
    with pytest.raises(lf.NotApplicableError, match="no classes"):
        lf.decision_boundary(lf.lm("bwt ~ age", BIRTHS), "age")


def doses(slope, seed=3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 9, 80)
    return {"x": x, "y": rng.random(80) < lf.probability(np.exp(slope * (x - 7)))}


def test_the_interval_is_fiellers():
    m = lf.glm("y ~ x", doses(0.5), "binomial")
    (a, b), v, z = m.coef, m.vcov.to_numpy(), 1.959963984540054
    ends = np.roots(
        [b * b - z * z * v[1, 1], 2 * (a * b - z * z * v[0, 1]), a * a - z * z * v[0, 0]]
    )
    found = lf.decision_boundary(m, "x")[["conf_low", "conf_high"]]
    assert_allclose(found.iloc[0], np.sort(ends))
    logged = lf.decision_boundary(m.update("y ~ log(exp(x))"), "x")[["conf_low", "conf_high"]]
    assert_allclose(logged, found)


@pytest.mark.parametrize(("formula", "least"), [("y ~ x", -np.inf), ("y ~ log(x)", 0)])
def test_a_slope_that_may_be_0_does_not_bound_the_crossing(formula, least):
    m = lf.glm(formula, doses(0.02), "binomial")
    assert m.tidy().p_value[1] > 0.05
    found = lf.decision_boundary(m, "x").iloc[0]
    assert (found.conf_low, found.conf_high) == (least, np.inf)


def test_each_crossing_of_a_curve_has_its_own_interval():
    m = lf.glm("y ~ poly(x, 2)", hump(), "binomial")
    found = lf.decision_boundary(m, "x")
    assert found.conf_high[0] < 0 < found.conf_low[1]
    outer = lf.predictions(m, {"x": [found.conf_low[0], found.conf_high[1]]})
    assert_allclose(outer.conf_high, 0.5)
