"""The forms that a hypothesis may take, and the fits that leave one untestable."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf

BIRTHWT = lf.datasets.load("birthwt")
D = BIRTHWT.assign(a=BIRTHWT.race.map({1: "p", 2: "q", 3: "r"}))
FIT = lf.glm("low ~ a + age", D, "binomial")


@pytest.mark.parametrize(
    "form",
    [
        "a[q] - a[r] = 0",
        "a[q]-a[r]",
        "a[q] == a[r]",
        " (2 a[q] - a[r] * 2) / 2 + 1e0 = 1 ",
        "0 = -(a[q] + -a[r])",
        {"a[q]": 1, "a[r]": -1},
        {"gap": "a[q] = a[r]"},
        pd.Series({"a[r]": -1, "a[q]": 1}),
        pd.DataFrame({"a[r]": [-1], "a[q]": [1]}),
        [0, 1, -1, 0],
        np.array([[0, 1, -1, 0]]),
    ],
    ids=lambda form: form if isinstance(form, str) else type(form).__name__,
)
def test_every_form_gives_the_coefficient_under_another_reference(form):
    turned = lf.glm("low ~ a + age", D.assign(a=pd.Categorical(D.a, list("rpq"))), "binomial")
    found = lf.contrast(FIT, form, level=0.9)
    assert_allclose(found.table.estimate, turned.coef["a[q]"])
    assert_allclose(found.table[["conf_low", "conf_high"]], turned.confint(0.9, "wald")[2:3])
    assert_allclose([found.p_value, found.table.p_value[0]], turned.tidy().p_value[2])


def test_names_may_hold_operators():
    d = D.assign(a=D.race.map({1: "0", 2: "1 - 2", 3: "<b>=3]"}))
    fit = lf.lm("bwt ~ a * I(age - 20) + I(ui == 1)", d)
    found = lf.contrast(fit, [f"{name} = 0" for name in fit.coef.index])
    columns = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    assert_allclose(found.table[columns], fit.tidy()[columns])
    assert "<b>" not in found._repr_html_()


def test_weights_are_written_out_and_ratios_given():
    table = lf.contrast(FIT, {"a[q]": -1, "age": 10}, equals=0.5, exponentiate=True).table
    assert table.term[0] == "-a[q] + 10 * age = 0.5"
    assert_allclose(np.log(table.estimate), 10 * FIT.coef.age - FIT.coef["a[q]"])


def test_redundant_hypotheses_count_once():
    expected = lf.anova(FIT, test="wald").statistic[0]
    for form in "a[q] = a[r] = 0", ["a[q]", "a[r]", "a[q] - a[r]"]:
        found = lf.contrast(FIT, form)
        assert_allclose([found.df, found.statistic], [2, expected])


def test_contradictory_hypotheses_are_tested_only_singly():
    found = lf.contrast(FIT, ["age = 0", "age = 1"])
    assert found.table.p_value.notna().all() and np.isnan(found.p_value)
    assert "contradict" in repr(found)


def test_raw_powers_of_a_year():
    d = D.assign(year=D.age + 1980)
    raw, neat = (lf.lm(f"bwt ~ {x}", d) for x in ("year + I(year^2) + I(year^3)", "poly(year, 3)"))
    found = lf.contrast(raw, list(raw.coef.index[1:]))
    assert_allclose(found.statistic, lf.anova(neat).statistic[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("ages = 0", "Did you mean 'age'"),
        ("a[p] = a[q]", r"no coefficient 'a\[p\]'.*'a\[q\]' and 'a\[r\]'"),
        ({"a": 1}, "no coefficient 'a'"),
        ("age * a[q]", "not linear"),
        ("1 / age", "not linear"),
        ("age > 0", "two-sided"),
        ("age>0", "two-sided"),
        ("age =", "at its end"),
        ("(age", "closing bracket"),
        ("age a[q]", "before 'a"),
        ("age / 0", "infinite"),
        ("age - age", "any weight"),
        ("__import__('os').getcwd()", "no coefficient"),
        ("(" * 5000, "brackets open"),
        ([1, 0], "4 coefficients"),
        ([0, np.nan, 0, 1], "missing"),
        ([], "no hypothesis"),
        (None, "must be an equation"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_hypotheses_are_explained(form, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.contrast(FIT, form)


@pytest.mark.parametrize(("form", "equals"), [("age = 1", 1), ({"age": 1}, [1, 2])])
def test_bad_values(form, equals):
    with pytest.raises(lf.OptionError, match="equals"):
        lf.contrast(FIT, form, equals=equals)


def test_an_aliased_coefficient_is_refused():
    with pytest.warns(lf.AliasedWarning):
        fit = lf.lm("bwt ~ age + I(12 * age)", D)
    with pytest.raises(lf.NotApplicableError, match=r"I\(12 \* age\)"):
        lf.contrast(fit, "age = I(12 * age)")


def test_a_difference_of_infinite_coefficients_can_be_finite():
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("low ~ a", D.assign(low=D.low * (D.a != "p")), "binomial")
    found = lf.contrast(fit, ["a[r] - a[q]", "a[q]"])
    rest = lf.glm("low ~ a", D[D.a != "p"], "binomial")
    assert_allclose(found.table.estimate, [rest.coef["a[r]"], np.inf])
    assert_allclose(found.table.std_error, [rest.se["a[r]"], np.nan])
    assert "No joint test: infinite estimate" in repr(found)


def test_a_combination_held_on_a_bound_has_no_test():
    d = {"y": [0, 1, 0, 1, 1, 1], "x": [0, 0, 0, 1, 1, 1]}
    with pytest.warns(lf.BoundaryWarning):
        fit = lf.glm("y ~ x", d, "binomial", link="log")
    found = lf.contrast(fit, ["x", "Intercept + x"])
    assert_allclose(found.table.std_error, [fit.se.x, np.nan])
    assert found.test == "none: estimate on a bound"
