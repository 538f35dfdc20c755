"""Pooled fits: against mice, and against Rubin's rules applied to each table's own results."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import flat
from numpy.testing import assert_allclose
from scipy import stats

import linkfit as lf

TESTS = Path(__file__).parents[1]
FROM_R = json.loads((TESTS / "reference" / "pooling.json").read_text())
LONG = pd.read_csv(TESTS / "data" / "completed.csv")
LONG["site"] = (LONG.groupby(".imp").cumcount() % 15).map("site {}".format)
LONG["level"] = LONG.y + 2 * np.sin(LONG.groupby(".imp").cumcount() % 15)
TABLES = [table for _, table in LONG.groupby(".imp")]
NEW = TABLES[0][:3]

MODELS = {
    "logistic": ("event ~ x * z + g", "binomial", {}),
    "ordinal": ("pmin(count, 2) ~ x + z + g", "ordinal", {}),
    "mixed": ("level ~ x + z + g + (1 | site)", "gaussian", {}),
    "gee": ("count ~ x + z + g", "poisson", {"cluster": "site", "correlation": "exchangeable"}),
}


@cache
def pooled(name):
    formula, family, options = MODELS[name]
    return lf.glm(formula, TABLES[:3], family, **options)


@cache
def separately(name):
    formula, family, options = MODELS[name]
    return [lf.glm(formula, table, family, **options) for table in TABLES[:3]]


def rubin(estimates, errors):
    between = np.var(estimates, axis=0, ddof=1) * (1 + 1 / len(estimates))
    return np.mean(estimates, axis=0), np.sqrt(np.mean(np.square(errors), axis=0) + between)


@pytest.mark.parametrize("expected", FROM_R["fits"], ids=lambda each: each["family"])
def test_coefficients_and_joint_tests_are_mices(expected):
    m = lf.glm(expected["formula"], TABLES, expected["family"])
    table = m.tidy().assign(**m.pooling[["riv", "fmi"]].reset_index(drop=True))
    for name in "estimate", "std_error", "df", "riv", "fmi", "p_value":
        assert_allclose(table[name], expected[name], 1e-6)
    assert_allclose(m.confint().conf_high - m.coef, stats.t.isf(0.025, expected["df"]) * m.se)
    columns = ["statistic", "df", "df_resid", "p_value"]
    assert_allclose(lf.anova(m)[columns].iloc[2], expected["without_g"], 1e-6)
    assert_allclose(lf.anova(m, type=3)[columns].iloc[2], expected["without_g"], 1e-6)
    assert_allclose(lf.anova(m.update(". ~ z"), m)[columns].iloc[1], expected["only_z"], 1e-6)
    assert m.nobs == 90 and np.isnan([m.aic, m.deviance]).all()


def test_r_squared_is_mices():
    assert_allclose(lf.r2(lf.lm("y ~ x + z + g", TABLES)), FROM_R["r2"])


TOOLS = {
    "coefficients": lambda m: m.tidy(),
    "new rows": lambda m: lf.predictions(m, NEW),
    "fitted rows": lambda m: lf.predictions(m),
    "effects": lambda m: lf.marginal_effects(m),
    "by an imputed column": lambda m: lf.marginal_effects(m, "x", by="g"),
    "averages": lambda m: lf.average_predictions(m, "g"),
    "pairs": lambda m: lf.pairwise(m, "g"),
    "means": lambda m: lf.marginal_means(m, "g", at={"x": 0, "z": 1}, letters=True),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", MODELS)
def test_results_are_found_in_each_table_and_then_pooled(name, tool):
    each, found = [TOOLS[tool](fit) for fit in separately(name)], TOOLS[tool](pooled(name))
    expected = rubin([t.estimate for t in each], [t.std_error for t in each])
    assert_allclose([found.estimate, found.std_error], expected, 1e-6, 1e-12)
    assert found.estimate.between(found.conf_low, found.conf_high).all()


def test_ratios_of_averages_are_pooled_as_logarithms():
    found, *each = (
        lf.marginal_effects(fit, "g", comparison="ratio")
        for fit in (pooled("logistic"), *separately("logistic"))
    )
    expected = rubin([np.log(t.estimate) for t in each], [t.std_error for t in each])
    assert_allclose([np.log(found.estimate), found.std_error], expected)


def test_a_decision_boundary_is_that_of_the_pooled_coefficients():
    m = lf.glm("event ~ x", TABLES, "binomial")
    assert_allclose(lf.decision_boundary(m, "x").estimate, -m.coef["Intercept"] / m.coef["x"])


def test_a_linear_models_effect_has_its_coefficients_test_and_interval():
    m = lf.lm("y ~ x + z", TABLES)
    columns = ["estimate", "std_error", "df", "p_value", "conf_low"]
    assert_allclose(lf.marginal_effects(m)[columns], m.tidy()[columns][1:])
    assert_allclose(lf.predictions(m, {"x": [0], "z": [0]}).conf_low, m.confint().conf_low[:1])
    assert_allclose(m.fitted, np.mean([fit.fitted for fit in m.fits], axis=0))


def test_counts_are_averaged_over_the_tables():
    m = lf.glm("count ~ x + g", TABLES, "poisson")
    each = [lf.count_probabilities(fit, NEW) for fit in m.fits]
    assert_allclose(lf.count_probabilities(m, NEW), np.mean(each, axis=0))
    assert lf.subgroups(m, {"x": [0, 1]}, by="z > 0").table.n.sum() == 90


def test_the_tables_share_their_knots_and_centres():
    m, x = lf.lm("y ~ scale(x)", TABLES), TABLES[0].x
    by_hand = lf.lm("y ~ x", [t.assign(x=(t.x - x.mean()) / x.std()) for t in TABLES])
    assert_allclose([m.coef, m.se], [by_hand.coef, by_hand.se])


def test_nearly_dependent_columns_are_pooled_in_one_basis():
    near = lf.lm("y ~ x + I(x^2)", TABLES)
    far = lf.lm("y ~ x + I(x^2)", [table.assign(x=table.x + 2000) for table in TABLES])
    assert_allclose(
        far.tidy().iloc[2, 1:].astype(float), near.tidy().iloc[2, 1:].astype(float), 1e-6
    )


@pytest.mark.parametrize(
    "options",
    [{"cluster": "site"}, {"survey": lf.SurveyDesign(ids="site")}, {"weights": np.arange(1, 91)}],
    ids=["clusters", "survey", "array"],
)
def test_each_table_has_the_options_and_its_own_degrees_of_freedom(options):
    m, each = lf.lm("y ~ x", TABLES, **options).update("~ x + z"), []
    for table in TABLES:
        each.append(lf.lm("y ~ x + z", table, **options))
    assert_allclose([m.coef, m.se], rubin([f.coef for f in each], [f.se for f in each]))
    assert (m.pooling.df < (87 if "weights" in options else 14)).all()


def test_large_sample_tests_have_rubins_first_degrees_of_freedom():
    table = lf.lm("y ~ x", TABLES, vcov="HC0", test="z").pooling
    assert_allclose(table.df, 4 * (1 + 1 / table.riv) ** 2)


def test_identical_tables_add_no_variance():
    one = lf.lm("y ~ x + g", TABLES[0])
    m = one.update(data=[TABLES[0]] * 2)
    assert_allclose(m.vcov, one.vcov, atol=1e-14)
    assert_allclose(lf.anova(m).statistic, lf.anova(one).statistic)
    assert "none of the model's values is imputed" in flat(str(m))


def test_random_effects_are_averaged():
    m, each = pooled("mixed"), separately("mixed")
    found = m.variance_components()
    variances = [fit.variance_components(method="wald").estimate ** 2 for fit in each]
    assert_allclose(found.estimate**2, np.mean(variances, axis=0))
    assert found.estimate.between(found.conf_low, found.conf_high).all()
    tables = [fit.random_effects() for fit in each]
    expected = rubin([t.estimate for t in tables], [t.std_error for t in tables])
    assert_allclose(m.random_effects()[["estimate", "std_error"]].T, expected)
    assert_allclose(pooled("gee").correlation, np.mean([f.correlation for f in separately("gee")]))


def test_a_table_has_the_joint_tests_of_a_mixed_model():
    m = lf.glm("level > 1 ~ g + (1 | site)", TABLES[:2], "binomial")
    p_value = lf.anova(m).p_value.item()
    assert f"g {p_value:.3f}".replace("0.", ".") in flat(str(lf.table(m, term_tests=True)))


def test_all_that_is_shown_says_what_was_imputed():
    m = lf.lm("y ~ x + z", TABLES)
    figure = lf.plot.effect(m, "x")
    caption = " ".join(text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text")))
    for shown in m, lf.table(m), lf.interpret(m), lf.table(lf.marginal_effects(m)), caption:
        assert "5 imputations by Rubin's rules (imputed values: 15 of y and 15 of x)" in flat(
            str(shown)
        )
    assert "first completed table" in flat(caption)


def test_a_check_is_that_of_most_tables():
    curved = [table.assign(y=table.y + 3 * table.x**2) for table in TABLES]
    assert "non_linearity" in lf.check(lf.lm("y ~ x", [TABLES[0], *curved[1:3]])).problems
    assert "non_linearity" not in lf.check(lf.lm("y ~ x", [curved[0], *TABLES[1:3]])).problems


@pytest.mark.parametrize("name", ["logistic", "gee"])
def test_a_loaded_model_is_the_same(name, tmp_path):
    m = pooled(name)
    loaded = lf.load(path := m.save(tmp_path / "m.json"))
    assert str(loaded) == str(m) and loaded.pooling.equals(m.pooling)
    assert lf.predictions(loaded, NEW).equals(lf.predictions(m, NEW))
    assert_allclose(lf.anova(lf.load(path, data=TABLES[:3])).p_value, lf.anova(m).p_value)
    for wrong in TABLES[0], TABLES[1:4]:
        with pytest.raises(lf.DataError, match="not the table"):
            lf.load(path, data=wrong)


@pytest.mark.parametrize(
    "tool",
    [lf.Result.residuals, lf.influence, lf.roc, lf.simulate, lf.goodness_of_fit, lf.cross_validate],
)
def test_tools_of_single_rows_point_to_each_tables_fit(tool):
    with pytest.raises(lf.NotApplicableError, match=r"m\.fits\[0\]"):
        tool(pooled("logistic"))


@pytest.mark.parametrize(
    ("formula", "tables", "options", "message"),
    [
        ("y ~ x", TABLES[:1], {}, "at least 2"),
        ("y ~ x", [TABLES[0].assign(x=TABLES[0].x.shift()), *TABLES], {}, "Leave out the original"),
        ("y ~ x", TABLES, {"penalty": lf.ElasticNet(0.1)}, "which penalty= does not give"),
        ("y ~ x", [TABLES[0], TABLES[0][::-1]], {}, "different orders"),
        (
            "y ~ x",
            [NEW.assign(s=s) for s in ([1, 1, 0], [0, 1, 1])],
            {"subset": "s > 0"},
            "rent rows",
        ),
        ("y ~ x", TABLES, {"by": "g"}, "which by= does not give"),
        ("y ~ s(x)", TABLES, {}, r"ns\(x, 4\)"),
        ("y ~ x", [TABLES[0], TABLES[1].drop(columns="x")], {}, "In completed table 2"),
        (
            "y ~ g",
            [TABLES[0], TABLES[1].replace({"g": "c"}, "b")],
            {},
            r"table 2 has none for 'g\[c\]'",
        ),
        ("I(x > 0) ~ x", TABLES, {"family": "binomial"}, "table 1 has none for .*firth"),
    ],
)
def test_what_cannot_be_pooled_is_refused(formula, tables, options, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.glm(formula, tables, **options)


def test_other_functions_take_one_table():
    with pytest.raises(lf.DataError, match=r"Only lf\.glm and lf\.lm pool"):
        lf.describe(TABLES)
    with pytest.raises(lf.NotApplicableError, match="same completed tables"):
        lf.anova(separately("logistic")[0].update(". ~ x"), pooled("logistic"))
