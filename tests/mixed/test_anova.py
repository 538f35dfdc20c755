"""Tests and comparisons of mixed models, against lmerTest, glmmTMB and performance."""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linkfit as lf

HERE = Path(__file__).parents[1]
R = json.loads((HERE / "reference/mixed_tests.json").read_text())


@cache
def table(name):
    return pd.read_csv(HERE / f"data/mixed/{name}.csv")


def sleep(right, **options):
    return lf.lm(f"Reaction ~ {right}", table("sleep"), **options)


@cache
def model(name):
    if name == "sleep":
        return sleep("Days + (Days | Subject)")
    if name == "split_plot":
        gaps = table("cake").query("(index + 1) % 7 != 0")
        return lf.lm("angle ~ recipe * temp + (1 | replicate) + (1 | replicate:recipe)", gaps)
    if name == "crossed":
        formula = "time ~ load + cue + list + (1 | item) + (1 + load + cue | subject)"
        return lf.lm(formula, table("reading"))
    if name == "gamma":
        formula = "cost ~ age + urgent + (1 | hospital)"
        return lf.glm(formula, table("costs"), "gamma", link="log", quadrature=1)
    formula = "count ~ mined + cover + (1 | spp) + (1 | site)"
    return lf.glm(formula, table("salamanders"), "negative_binomial")


def herds(right, **options):
    formula = f"cbind(incidence, size - incidence) ~ {right}"
    return lf.glm(formula, table("herds"), "binomial", **options)


def shares(m):
    return [lf.icc(m), lf.r2(m), lf.r2(m, "conditional")]


@pytest.mark.parametrize("name", ["sleep", "crossed", "gamma"])
def test_icc_and_r2_are_those_of_performance(name):
    assert_allclose(shares(model(name)), R[name]["shares"], atol=1e-4)


def test_counts_have_the_log_normal_residual_variance_at_their_average():
    m = model("counts")
    residual = np.log1p(1 / table("salamanders")["count"].mean() + 1 / m.constants["theta"][0])
    variances = m.variance_components(method="wald").estimate.to_numpy() ** 2
    expected = variances / (variances.sum() + residual)
    assert_allclose([lf.icc(m, "spp"), lf.icc(m, "site")], expected)
    assert lf.icc(m) == pytest.approx(expected.sum())


def test_shares_count_trials_and_frequencies_and_ignore_the_scale_of_weights():
    d = table("herds")
    single = d.loc[d.index.repeat(d["size"])]
    single = single.assign(ill=single.groupby(level=0).cumcount() < single.incidence)
    each = lf.glm("ill ~ period + (1 | herd)", single, "binomial")
    assert_allclose(shares(herds("period + (1 | herd)")), shares(each), rtol=1e-4)

    d = table("sleep").assign(n=np.arange(180) % 3 + 1)
    formula = "Reaction ~ Days + (Days | Subject)"
    repeated = lf.lm(formula, d.loc[d.index.repeat(d.n)])
    assert_allclose(shares(lf.lm(formula, d, frequency="n")), shares(repeated), rtol=1e-5)
    weighted = [shares(lf.lm(formula, d, weights=d.n * unit)) for unit in (1, 1000)]
    assert_allclose(*weighted, rtol=1e-5)


def test_an_effect_for_each_row_is_residual_variance():
    m = lf.glm("TICKS ~ YEAR + (1 | BROOD) + (1 | INDEX)", table("ticks"), "poisson")
    brood, row = m.variance_components(method="wald").estimate ** 2
    residual = row + np.log1p(1 / table("ticks").TICKS.mean())
    assert lf.icc(m) == pytest.approx(brood / (brood + residual))


def test_shares_are_refused_where_they_have_no_meaning():
    zeros = lf.glm("calls ~ food + (1 | nest)", table("owls"), "zero_inflated_poisson")
    for call, reason in [
        (lambda: lf.icc(zeros), "does not follow from one linear predictor"),
        (lambda: lf.icc(herds("period + (1 | herd)", link="cauchit")), "no finite residual"),
        (lambda: lf.icc(sleep("Days")), "needs a mixed model"),
        (lambda: lf.r2(sleep("Days"), "marginal"), "needs a mixed model"),
        (lambda: lf.r2(model("sleep"), "marginal", newdata=table("sleep")), "takes no new data"),
        *[
            (lambda kind=kind: lf.r2(model("sleep"), kind), "kind='marginal'")
            for kind in ("deviance", "adjusted", "nagelkerke", "cox_snell", "mcfadden")
        ],
    ]:
        with pytest.raises(lf.NotApplicableError, match=reason):
            call()


def test_type_3_is_lmertests():
    found, expected = lf.anova(model("split_plot"), type=3), R["split_plot"]["type_3"]
    assert_allclose(found.statistic, expected["statistic"], rtol=1e-4)
    assert_allclose(found.df_resid, expected["df_resid"], rtol=2e-3)


def test_type_1_divides_the_joint_test_among_the_terms():
    m = model("split_plot")
    first, second = lf.anova(m, type=1), lf.anova(m)
    slopes, covariance = m.coef.to_numpy()[1:], np.asarray(m.vcov)[1:, 1:]
    assert first.statistic @ first.df == pytest.approx(slopes @ np.linalg.solve(covariance, slopes))
    assert_allclose(first.statistic[1:], second.statistic[1:])


@pytest.mark.parametrize("name", ["gamma", "counts"])
def test_terms_of_other_families_have_likelihood_ratios(name):
    m = model(name)
    assert_allclose(lf.anova(m).statistic, R[name]["terms"], atol=1e-3)
    wald, own = lf.anova(m, test="wald"), m.tidy()[1:]
    assert_allclose(wald.p_value, own.p_value, rtol=1e-6)


def test_likelihood_ratios_of_a_reml_fits_terms_are_by_maximum_likelihood():
    m = model("sleep")
    found, between = lf.anova(m, test="lr"), lf.anova(sleep("(Days | Subject)"), m)
    assert found.statistic[0] == pytest.approx(between.statistic[1])
    assert "refitted by maximum likelihood" in repr(found)
    assert "refitted by maximum likelihood" in repr(between)


@pytest.mark.parametrize("name", ["sleep", "split_plot", "crossed"])
def test_random_terms_are_tested_as_by_ranova(name):
    found, expected = lf.ranova(model(name)), R[name]["random"]
    for column in expected:
        assert_allclose(found[column], expected[column], atol=1e-4)
    tails = [stats.chi2.sf(found.statistic, df) for df in (found.df, found.df - 1 + 1e-300)]
    assert_allclose(found.p_value, np.mean(tails, axis=0))


def test_random_terms_of_other_families():
    assert_allclose(lf.ranova(model("counts")).statistic, R["counts"]["random"], atol=1e-3)
    assert_allclose(lf.ranova(model("gamma")).statistic, R["gamma"]["group"], atol=1e-3)


def test_independent_effects_and_factors_are_taken_out_in_turn():
    m = sleep("Days + (1 + Days || Subject)")
    smaller = [sleep(f"Days + ({side} | Subject)").loglik for side in ("0 + Days", "1")]
    assert_allclose(lf.ranova(m).loglik, smaller)
    cells = lf.ranova(sleep("Days + (0 + factor(Days > 4) | Subject)"))
    assert_allclose([cells.loglik[0], cells.df[0]], [smaller[1], 2])


def test_a_smaller_model_keeps_the_rows_of_the_larger():
    d = table("sleep").assign(x=lambda d: d.Days.where(d.index % 9 != 0))
    found = lf.ranova(lf.lm("Reaction ~ 1 + (x | Subject)", d))
    expected = lf.lm("Reaction ~ 1 + (1 | Subject)", d.dropna()).loglik
    assert found.loglik[0] == pytest.approx(expected)


@pytest.mark.parametrize("tool", [lf.anova, lf.compare])
def test_reml_criteria_are_compared_only_for_the_same_fixed_terms(tool):
    mixed = sleep("Days + (1 | Subject)"), model("sleep")
    assert_allclose(tool(sleep("Days"), *mixed).loglik, R["sleep"]["reml"])
    assert_allclose(tool(sleep("1"), *mixed).loglik, R["sleep"]["ml"])
    one_by_ml = tool(mixed[0].update(method="ml"), mixed[1])
    assert_allclose(one_by_ml.loglik, R["sleep"]["ml"][1:])
    other_units = tool(mixed[0], sleep("I(24 * Days) + (Days | Subject)"))
    assert_allclose(other_units.loglik, R["sleep"]["reml"][1:])


@pytest.mark.parametrize(
    ("small", "test", "df"),
    [
        ("Days + (Days || Subject)", "REML LR", 1),
        ("Days + (1 | Subject)", "REML LR, boundary", 2),
        ("Days + (0 + I(Days + 3) | factor(Subject))", "REML LR, boundary", 2),
        ("1 + (1 | Subject)", "LR, boundary", 3),
        ("Days", "REML LR, conservative", 3),
        ("Days + (I(Days - 5) | Subject)", "none: adds nothing", 0),
    ],
)
def test_the_kind_of_test_follows_the_boundary(small, test, df):
    for fits in (sleep(small), model("sleep")), (model("sleep"), sleep(small)):
        assert lf.anova(*fits).loc[1, ["test", "df"]].tolist() == [test, df]


def test_a_family_on_its_boundary():
    m = model("counts")
    row = lf.anova(m.update(family="poisson"), m).iloc[1]
    assert row.test == "LR, boundary"
    assert row.statistic == pytest.approx(R["counts"]["poisson"][0], abs=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
def test_a_variance_of_zero_gains_nothing_even_with_weights(family):
    d = table("dyestuff").assign(w=np.tile([1, 1.5, 2, 1, 3], 6))
    d["Yield"] += 20 - d.groupby("Batch").Yield.transform("mean")
    options = {"weights": "w", "link": "identity" if family == "gaussian" else "log"}
    with pytest.warns(lf.BoundaryWarning):
        m = lf.glm("Yield ~ 1 + (1 | Batch)", d, family, **options)
    found = lf.anova(lf.glm("Yield ~ 1", d, family, **options), m)
    assert found.loglik[0] == pytest.approx(found.loglik[1], abs=1e-6)
    assert found.p_value[1] == 1


@pytest.mark.parametrize("tool", [lf.anova, lf.compare])
def test_both_sides_have_the_same_quadrature(tool):
    exact, laplace = (herds("period + (1 | herd)", quadrature=k) for k in (None, 1))
    with warnings.catch_warnings(action="ignore", category=lf.BoundaryWarning):
        slopes = herds("period + (period | herd)")
    found = tool(exact, slopes)
    assert_allclose(found.loglik, [laplace.loglik, slopes.loglik])
    assert "Laplace" in repr(found)
    assert tool(herds("1 + (1 | herd)"), laplace).loglik[1] == pytest.approx(exact.loglik)


def test_wald_tests_between_models_need_the_same_effects():
    m = model("sleep")
    between = lf.anova(sleep("1 + (Days | Subject)"), m, test="wald").iloc[1]
    assert between.p_value == pytest.approx(lf.anova(m).p_value[0])
    with pytest.raises(lf.NotApplicableError, match="different random effects"):
        lf.anova(sleep("Days + (1 | Subject)"), m, test="wald")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Days + (1 | Subject)", "Days + (0 + Days | Subject)"),
        ("Days + (1 | Days)", "Days + (Days | Subject)"),
        ("Days + (1 | Subject)", "1 + (Days | Subject)"),
        ("Days + (0 + I(Days + 3) | Subject)", "Days + (Days || Subject)"),
    ],
)
def test_models_that_are_not_nested_are_refused(one, other):
    with warnings.catch_warnings(action="ignore", category=lf.BoundaryWarning):
        fits = sleep(one), sleep(other)
    with pytest.raises(lf.NotApplicableError, match="not nested"):
        lf.anova(*fits)


def test_a_contrast_has_satterthwaites_degrees_of_freedom():
    hypothesis = "recipe[b] - recipe[c] + 200 * recipe[b]:temp - 200 * recipe[c]:temp"
    found = lf.contrast(model("split_plot"), hypothesis).table.iloc[0]
    names = ["estimate", "std_error", "df", "statistic", "conf_low", "conf_high", "p_value"]
    assert_allclose(found[names].astype(float), R["split_plot"]["contrast"], rtol=1e-4)
