"""No default R², test or verdict changes with the unit in which a column was measured."""

import numpy as np
import pytest
from fitting.cases import CASES, TERMS, Case
from numpy.testing import assert_allclose
from saving.kinds import FILES, KINDS

import linkfit as lf

MEASURED = [
    *(case for case in CASES if case.formula.startswith(("measure", "amount"))),
    Case(f"count ~ {TERMS}", "quasipoisson"),
    Case(f"count ~ {TERMS}", "quasipoisson", {"link": "sqrt"}),
    Case(f"count ~ {TERMS}", "quasipoisson", {"link": "identity", "vcov": "HC3"}),
    Case(f"inflated ~ {TERMS}", lf.families.Tweedie(power=1.5)),
    Case(f"amount ~ {TERMS}", "inverse_gaussian", {"link": "log"}),
    Case(f"amount ~ {TERMS}", "exponential"),
    Case(f"amount ~ {TERMS}", "gaussian", {"link": "inverse"}),
    Case("count ~ 0 + region + x", "quasipoisson"),
    Case("amount ~ 0 + region + offset(log(exposure))", "gamma", {"link": "log"}),
    Case("amount ~ 0 + region", "exponential", {"event": "event"}),
    Case(f"amount ~ {TERMS}", "gamma", {"survey": lf.SurveyDesign(weights="weight")}),
    Case("measure ~ s(x) + z + region", "gaussian"),
    Case("spread ~ s(x) + z + region", "quasipoisson"),
]
FLAWED = [
    Case("I(spread * exp(3 * x^2)) ~ x + z", family, {"link": link})
    for family, link in [("gaussian", "identity"), ("quasipoisson", "log")]
]


def assert_same_findings(changed, plain):
    assert lf.r2(changed) == pytest.approx(lf.r2(plain), abs=1e-6)
    slopes = [item.column.term is not None for item in plain.coefficients]
    means = not plain.design.parts["mean"].intercept  # which are tested against 1 of the unit
    for tool in () if means else (lambda m: m.tidy()[slopes], lf.anova):
        assert_allclose(tool(changed).p_value, tool(plain).p_value, rtol=1e-3, atol=1e-9)
    found, expected = lf.check(changed).table, lf.check(plain).table
    assert found[["check", "status"]].equals(expected[["check", "status"]])
    assert_allclose(found[["value", "p_value"]], expected[["value", "p_value"]], 1e-3, 1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("case", [*MEASURED, *FLAWED], ids=str)
def test_the_unit_of_a_measured_response_changes_nothing(case, unit):
    data, column = case.data, case.plain.design.response.variables[0]
    assert_same_findings(case.fit(data.assign(**{column: data[column] * unit})), case.plain)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_unit_of_a_predictor_changes_nothing(case):
    data = case.data
    assert_same_findings(case.fit(data.assign(x=data.x * 1e6, z=data.z * 1e-6)), case.plain)


@pytest.mark.parametrize(
    "family", ["poisson", "quasipoisson", "negative_binomial", "hurdle_poisson"]
)
def test_a_mean_for_each_group_explains_what_an_intercept_and_contrasts_do(family):
    data = CASES[0].data
    means, contrasts = (lf.glm(f"spread ~ {k} + region", data, family) for k in "01")
    for options in {}, {"newdata": data[:60]}, {"kind": "mcfadden"}:
        if options.get("kind") is None or means.family.has_likelihood:
            assert lf.r2(means, **options) == pytest.approx(lf.r2(contrasts, **options), rel=1e-5)


def test_a_file_whose_default_was_nagelkerkes_gives_the_deviance_too():
    for name in "gamma", "quasipoisson", "inverse-gaussian", "tweedie", "robust-errors", "survey":
        loaded = lf.load(FILES / f"{name}.json")
        if not loaded.family.classes(loaded.design.response):
            assert lf.r2(loaded) == pytest.approx(lf.r2(KINDS[name].plain, "deviance"))
    saved = lf.r2(lf.load(FILES / "gamma.json"), "nagelkerke")
    assert saved == pytest.approx(lf.r2(KINDS["gamma"].plain, "nagelkerke"))


def test_the_flawed_models_have_verdicts_to_keep():
    assert all("non_linearity" in lf.check(case.plain).problems for case in FLAWED)


def test_robust_poisson_is_the_same_in_dollars_and_in_cents():
    case = Case(f"spread ~ {TERMS}", "poisson", {"vcov": "HC0"})
    cents = case.fit(case.data.assign(spread=case.data.spread * 100))
    assert lf.r2(cents) == pytest.approx(lf.r2(case.plain))
    assert_allclose(cents.tidy().p_value[1:], case.plain.tidy().p_value[1:], rtol=1e-6)
    assert lf.check(cents).problems == lf.check(case.plain).problems


@pytest.mark.parametrize("options", [{}, {"penalty": lf.ElasticNet(alpha=1e-3)}])
def test_noise_explains_little_wherever_it_is_shown(options, tmp_path):
    random = np.random.default_rng(3)
    data = {"x": random.normal(size=100), "y": random.gamma(2, 2000, 100).round()}
    m = lf.glm("y ~ x", data, "quasipoisson", **options)
    share = 1 - m.deviance / m.null_deviance
    assert share < 0.02
    for each in m, lf.load(m.save(tmp_path / "m.json")):
        assert lf.r2(each) == pytest.approx(share)
        assert f"R² (deviance) {share:.3f}" in " ".join(str(lf.table(each)).split())
