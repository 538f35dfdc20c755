"""Tests, criteria and contrasts give the numbers that tests/reference/testing.R wrote."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import linkfit as lf

R = json.loads((Path(__file__).parents[1] / "reference" / "testing.json").read_text())
BIRTHWT, QUINE = lf.datasets.load("birthwt"), lf.datasets.load("quine")
CROSSED = "factor(race) * factor(smoke) + lwt"

BY_TERM = {
    "logistic": ("low ~ lwt * smoke + factor(race) * factor(ui)", "birthwt", "binomial", None),
    "probit": ("low ~ poly(age, 2) + factor(race)", "birthwt", "binomial", "probit"),
    "three_way": ("Days ~ Eth * Sex * Lrn + Age", "quine", "poisson", None),
    "within": ("Days ~ Eth / Sex + Age", "quine", "poisson", None),
    "offset": ("Claims ~ Group + Age + offset(log(Holders))", "Insurance", "poisson", None),
    "linear": (f"bwt ~ {CROSSED}", "birthwt", "gaussian", None),
    "quasi": ("Days ~ Eth * Age + Sex", "quine", "quasipoisson", None),
    "gamma": (f"bwt ~ {CROSSED}", "birthwt", "gamma", "log"),
}


def assert_as_in_r(table, expected):
    for name in "statistic", "df", "p_value":
        assert_allclose(table[name], expected[name], rtol=2e-6, err_msg=name)


def logistic(right, **options):
    return lf.glm(f"low ~ {right}", BIRTHWT, "binomial", **options)


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("case", BY_TERM)
def test_terms(case, kind):
    formula, table, family, link = BY_TERM[case]
    fit = lf.glm(formula, lf.datasets.load(table), family, link=link)
    assert_as_in_r(lf.anova(fit, type=kind), R["terms"][case][kind - 1])


def test_an_empty_cell_takes_a_degree_of_freedom():
    with pytest.warns(lf.AliasedWarning):
        fit = lf.lm("Days ~ Age * Lrn", QUINE)
    assert_as_in_r(lf.anova(fit), R["empty_cell"])
    with pytest.raises(lf.NotApplicableError, match="Age:Lrn has aliased"):
        lf.anova(fit, type=3)


def test_nested_models_and_their_criteria():
    fits = [logistic(right) for right in ("1", "race", "factor(race)", "factor(race) * smoke")]
    assert_as_in_r(lf.anova(*fits)[1:], R["chain"])
    assert_as_in_r(lf.anova(*fits[::-1])[:0:-1], R["chain"])
    table = lf.compare(*fits)
    for name in "aic", "bic":
        assert_allclose(table[name], R["criteria"][name], rtol=1e-10)


def test_f_tests_share_the_dispersion_of_the_largest_model():
    fits = [lf.lm(f"bwt ~ {right}", BIRTHWT) for right in ("1", "lwt", "poly(lwt, 3) + smoke")]
    assert_as_in_r(lf.anova(*fits)[1:], R["linear_chain"])


def test_wald_on_request():
    assert_as_in_r(lf.anova(logistic(CROSSED), test="wald"), R["wald"])


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_robust_terms(kind):
    assert_as_in_r(lf.anova(logistic(CROSSED, vcov="HC1"), type=kind), R["robust"][kind - 1])


def test_robust_models():
    terms = ["1", "factor(race)", "smoke", "lwt", "factor(race):smoke"]
    fits = [logistic(" + ".join(terms[: k + 1]), vcov="HC1") for k in range(len(terms))]
    assert_as_in_r(lf.anova(*fits)[1:], R["robust"][0])


def test_wald_tests_are_f_tests_where_coefficients_have_t_tests():
    assert_as_in_r(lf.anova(lf.lm(f"bwt ~ {CROSSED}", BIRTHWT, vcov="HC3")), R["robust_linear"])
    design = lf.SurveyDesign(strata="stype", weights="pw", fpc="fpc")
    table = lf.anova(lf.lm("api00 ~ ell + stype", lf.datasets.load("apistrat"), survey=design))
    assert_as_in_r(table, R["survey"])
    assert set(table.test) == {"Wald F"}


def test_nested_models_each_have_their_own_shape():
    fit = lf.glm("Days ~ Eth + Age", QUINE, "negative_binomial")
    assert_as_in_r(lf.anova(fit.update("~ Age"), fit)[1:], R["negative_binomial"])


@pytest.mark.parametrize(("kind", "numeral"), [(1, "I"), (2, "II"), (3, "III")])
def test_the_terms_of_one_model_are_tested_at_its_shape(kind, numeral):
    fit = lf.glm("Days ~ Eth * Age + Sex", QUINE, "negative_binomial")
    for given in kind, numeral:
        assert_as_in_r(lf.anova(fit, type=given), R["held_shape"][kind - 1])


def test_terms_beside_a_smooth():
    table = lf.anova(logistic("factor(race) + smoke + s(age)"))
    assert table.test.tolist() == ["Wald", "Wald", "smooth Wald"]
    for name in "statistic", "df", "p_value":
        assert_allclose(table[name], R["smooth"][name], rtol=1e-4)


def test_terms_of_the_zero_part():
    chemists = lf.datasets.load("bioChemists")
    table = lf.anova(lf.glm("art ~ fem + ment", chemists, "zero_inflated_poisson", zero="~ ment"))
    assert table.term.tolist() == ["fem", "ment", "zero~ment"]
    assert_as_in_r(table, R["zero_part"])


def test_poisson_within_negative_binomial_halves_the_p_value():
    fits = [lf.glm("ftv ~ age", BIRTHWT, family) for family in ("poisson", "negative_binomial")]
    assert_as_in_r(lf.anova(*fits)[1:], R["boundary"])


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_classes(family):
    fit = lf.glm("Sat ~ Infl + Type + Cont", lf.datasets.load("housing"), family, frequency="Freq")
    assert_as_in_r(lf.anova(fit), R[family])


def test_firth_keeps_the_penalty_of_the_full_model():
    fit = logistic("lwt + factor(race) + factor(ptl)", method="firth")
    assert_as_in_r(lf.anova(fit), R["firth"])
    step = lf.anova(fit.update(". ~ . - factor(ptl)"), fit)
    assert_allclose(step.statistic[1], R["firth"]["statistic"][2])


@pytest.mark.parametrize("case", ["logistic", "robust", "linear"])
def test_contrasts(case):
    right, options = "factor(race) + smoke", {"vcov": "HC1"} if case == "robust" else {}
    fit = lf.lm(f"bwt ~ {right}", BIRTHWT) if case == "linear" else logistic(right, **options)
    found = lf.contrast(fit, [[0, 1, -1, 0], [0, 0.5, 0.5, -2]], equals=[0, 1])
    assert_as_in_r(vars(found), R["contrasts"][case])
    for name in "estimate", "std_error":
        assert_allclose(found.table[name], R["contrasts"][case][name], rtol=1e-6)


def test_deviance_and_pearson():
    counts = lf.glm("breaks ~ wool * tension", lf.datasets.load("warpbreaks"), "poisson")
    assert_as_in_r(lf.goodness_of_fit(counts).table[:2], R["goodness"]["poisson"])
    girls = lf.datasets.load("menarche").query("11.5 < Age < 15")
    grouped = lf.glm("cbind(Menarche, Total - Menarche) ~ Age", girls, "binomial")
    assert_as_in_r(lf.goodness_of_fit(grouped).table[:2], R["goodness"]["grouped"])


@pytest.mark.parametrize(
    ("case", "right", "groups"),
    [("deciles", "age + lwt + smoke", 10), ("sixths", "age + lwt + smoke", 6), ("ties", "age", 10)],
)
def test_hosmer_lemeshow(case, right, groups):
    table = lf.goodness_of_fit(logistic(right), groups=groups).table
    assert_as_in_r(table[2:], R["goodness"][case])
