"""Residuals, influence and variance inflation: against R, and against refits."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from responses import response_for
from scipy import stats

import linkfit as lf
from linkfit.io.sources import open_data

R = json.loads((Path(__file__).parents[1] / "reference/diagnostics.json").read_text())
ROWS = slice(1, 13)
load = lf.datasets.load

MODELS = {
    "linear": ("Ozone ~ Solar.R + Wind + Temp", "airquality", "gaussian", {"weights": "Month"}),
    "logistic": ("low ~ age + lwt + factor(race)", "birthwt", "binomial", {}),
    "probit": (
        "cbind(Menarche, Total - Menarche) ~ Age",
        "menarche",
        "binomial",
        {"link": "probit"},
    ),
    "rates": ("Claims ~ District + offset(log(Holders))", "Insurance", "poisson", {}),
    "quasi": ("Days ~ Eth * Age + Sex", "quine", "quasipoisson", {}),
    "gamma": ("Ozone ~ Wind + Temp", "airquality", "gamma", {}),
    "negative_binomial": ("Days ~ Eth + Age", "quine", "negative_binomial", {}),
}


def fitted(name):
    formula, table, family, options = MODELS[name]
    return lf.glm(formula, load(table), family, **options)


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
        return lf.glm(*arguments, **options)


def sample(family, rows=90):
    """A table whose response suits the family."""
    random = np.random.default_rng(4)
    x, z = random.normal(size=(2, rows))
    latent = 0.7 * x + random.logistic(size=rows)
    if family in ("multinomial", "ordinal"):
        y = np.digitize(latent, [-0.7, 0.7])
    elif family in ("binomial", "quasibinomial", "robust_binomial"):
        y = (latent > 0) * 1
    elif "poisson" in family or "binomial" in family:
        y = random.poisson(np.exp(1.5 + 0.2 * latent)) * (random.random(rows) > 0.25)
    else:
        y = 5 * np.exp(0.1 * latent)
    table = {"y": y, "x": x, "z": z, "n": random.integers(1, 4, rows)}
    return pd.DataFrame(table, index=[f"r{row}" for row in range(rows)])


@pytest.mark.parametrize("name", MODELS)
def test_measures_are_those_of_r(name):
    m, expected = fitted(name), R["models"][name]
    influence = lf.influence(m)
    for column, values in expected["influence"].items():
        assert_allclose(influence[column].iloc[ROWS], values, rtol=1e-6, err_msg=column)
    for kind, values in expected["residuals"].items():
        assert_allclose(m.residuals(kind).iloc[ROWS], values, rtol=1e-6, err_msg=kind)
    for kind in "standardized", "studentized":
        pd.testing.assert_series_equal(m.residuals(kind), influence[kind])
    assert_allclose(lf.vif(m).gvif, expected["gvif"], rtol=1e-6)
    sign = -1 if name == "gamma" else 1  # R ignores that the inverse link decreases
    assert_allclose(sign * lf.dfbetas(m).iloc[ROWS], expected["dfbetas"], rtol=1e-5, atol=1e-9)


def test_other_fits_agree_with_their_packages():
    ordinal = lf.glm("Sat ~ Infl + Type + Cont", load("housing"), "ordinal", frequency="Freq")
    assert_allclose(lf.vif(ordinal).gvif, R["ordinal_gvif"], rtol=1e-5)
    firth = lf.glm("low ~ age + lwt", load("birthwt"), "binomial", method="firth")
    assert_allclose(lf.influence(firth).hat.iloc[ROWS], R["firth_hat"], rtol=1e-5)
    assert_allclose(fitted("gamma").residuals("quantile").iloc[ROWS], R["gamma_quantile"], 1e-6)
    design = lf.SurveyDesign(strata="stype", weights="pw")
    sampled = lf.lm("api00 ~ ell + meals", load("apistrat"), survey=design)
    for kind in "pearson", "deviance":
        assert_allclose(sampled.residuals(kind).iloc[ROWS], R[f"survey_{kind}"], rtol=1e-6)


def test_a_censored_time_has_only_the_residuals_that_allow_for_it():
    lung = load("lung")
    m = lf.glm("time ~ age + sex", lung, "exponential", event="status")
    assert_allclose(m.residuals().iloc[ROWS], R["censored_deviance"], rtol=1e-6)
    assert (m.residuals("response").isna() == (lung.status == 0)).all()
    at_least = stats.norm.ppf(stats.expon.cdf(lung.time, scale=m.fitted))
    assert ((m.residuals("quantile", seed=1) > at_least + 1e-9) == (lung.status == 0)).all()


@pytest.mark.parametrize(
    "family", ["gamma", "ordinal", "multinomial", "zero_inflated_poisson", "hurdle_poisson"]
)
def test_one_step_foretells_a_refit(family):
    data = sample(family, rows=1000)
    m = lf.glm("y ~ x + z", data, family)
    row = lf.influence(m).cooks_d.nlargest(10).index[-1]
    change = m.coef - lf.glm("y ~ x + z", data.drop(row), family).coef
    assert_allclose(lf.dfbetas(m).loc[row], change / m.se, atol=0.15 * (change / m.se).abs().max())
    distance = change @ np.linalg.solve(m.vcov, change) / len(change)
    assert lf.influence(m).cooks_d[row] == pytest.approx(distance, rel=0.2)


@pytest.mark.parametrize("family", lf.families.FAMILIES)
def test_frequency_and_chunks_give_the_results_of_repeated_rows(family):
    data, formula = sample(family), f"{response_for(family, *'yyyy')} ~ x + z"
    counted = quietly(formula, open_data(data, chunk_rows=31), family, frequency="n")
    repeated = quietly(formula, data.loc[data.index.repeat(data.n)], family)
    for tool in lf.influence, lf.dfbetas:
        once = tool(repeated).groupby(level=0, sort=False).first()
        pd.testing.assert_frame_equal(tool(counted), once, rtol=1e-5, atol=1e-8)
    for tool in lf.vif, lambda m: lf.check(m).table:
        pd.testing.assert_frame_equal(tool(counted), tool(repeated), rtol=1e-5)
    hat = lf.influence(repeated).hat
    assert hat.min() >= 0
    assert hat.sum() == pytest.approx(np.isfinite(repeated.coef).sum(), abs=0.1)


def test_rows_of_no_weight_have_no_influence_and_change_no_other():
    data = sample("poisson").assign(w=np.arange(90) >= 5)
    m = lf.glm("y ~ x + z", data, "poisson", weights="w * 1")
    rest = lf.glm("y ~ x + z", data[5:], "poisson")
    pd.testing.assert_frame_equal(lf.influence(m)[5:], lf.influence(rest))
    assert_allclose(lf.influence(m)[:5], [[0, 0, 0, 1, 0, 0]] * 5)
    pd.testing.assert_frame_equal(lf.check(m).table, lf.check(rest).table)
    assert m.residuals("quantile", seed=1)[:5].isna().all()


def test_a_row_that_the_fit_cannot_do_without_has_a_leverage_of_one():
    data = sample("poisson").assign(g=np.arange(90) == 0, y=lambda d: d.y + 1)
    first = lf.influence(lf.glm("y ~ x + g", data, "poisson")).iloc[0]
    assert first.hat == pytest.approx(1, abs=1e-12)
    assert first.drop("hat").isna().all()


def test_separated_rows_and_aliased_columns_take_no_part():
    data = sample("binomial").assign(g=lambda d: (d.y == 1) & (d.z > 1), twice=lambda d: 2 * d.x)
    m, rest = quietly("y ~ x + twice + g", data, "binomial"), data[~data.g]
    hat = lf.influence(m).hat
    assert (hat[data.g] == 0).all()
    assert_allclose(hat[~data.g], lf.influence(lf.glm("y ~ x", rest, "binomial")).hat, rtol=1e-6)
    assert lf.dfbetas(m).isna().all().tolist() == [False, False, True, True]
    with pytest.raises(lf.NotApplicableError, match="determine 'twice' exactly"):
        lf.vif(m)
    inflation = lf.vif(quietly("y ~ x + z + g", data, "binomial")).gvif
    assert_allclose(inflation, [*lf.vif(lf.glm("y ~ x + z", rest, "binomial")).gvif, np.nan])


def test_working_residuals_keep_their_digits_in_both_tails():
    data = {"y": [0, 0, 1, 0, 1, 1], "x": [-60, -1, -0.5, 0.5, 1, 60]}
    working = lf.glm("y ~ x", data, "binomial").residuals("working")
    assert_allclose(working.iloc[[0, -1]], [-1, 1], rtol=1e-9)


def test_rows_on_a_boundary_have_no_measures():
    data = {"y": [0, 0, 0, 1, 3, 2, 6, 5], "x": range(8)}
    influence = lf.influence(quietly("y ~ x", data, "poisson", link="identity"))
    assert influence.hat.isna().tolist() == [True] + [False] * 7
    assert influence.hat.sum() == pytest.approx(1)


def test_units_change_nothing():
    data = sample("poisson").assign(time=lambda d: 1.7e12 + 1e6 * d.x)
    plain, timed = (lf.glm(f"y ~ {x} + z", data, "poisson") for x in ("x", "time"))
    assert_allclose(lf.influence(timed), lf.influence(plain), rtol=1e-6)
    assert_allclose(lf.vif(timed).gvif, lf.vif(plain).gvif, rtol=1e-8)
    assert_allclose(lf.check(timed).table.value, lf.check(plain).table.value, rtol=1e-5)


def test_variance_inflation_of_classes_ignores_the_reference():
    data = sample("multinomial").assign(z=lambda d: d.x + d.z)
    first, last = (lf.vif(lf.glm(f"{y} ~ x + z", data, "multinomial")) for y in ("y", "I(-y)"))
    pd.testing.assert_frame_equal(first, last)
    assert first.df.tolist() == [2, 2]


@pytest.mark.parametrize(
    "family", ["binomial", "negative_binomial", "hurdle_poisson", "ordinal", "inverse_gaussian"]
)
def test_quantile_residuals_are_normal_and_ignore_chunks(family):
    data = sample(family, rows=600)
    data["y"] = lf.simulate(lf.glm("y ~ x", data, family), seed=2)
    whole, chunked = (lf.glm("y ~ x", d, family) for d in (data, open_data(data, chunk_rows=250)))
    found = whole.residuals("quantile", seed=3)
    assert stats.kstest(found, "norm").pvalue > 0.01
    assert_allclose(chunked.residuals("quantile", seed=3), found, atol=1e-7)


def test_a_quantile_residual_is_not_capped_far_out():
    data = sample("gaussian", rows=400)
    data.loc["r0", "y"] = 1000
    m = lf.lm("y ~ x", data)
    assert_allclose(m.residuals("quantile"), m.residuals("response") / m.dispersion**0.5)


def test_residuals_of_classes():
    m = lf.glm("species ~ sepal_length", load("iris"), "multinomial")
    assert_allclose(
        m.residuals("response") + m.fitted, pd.get_dummies(load("iris").species), 0, 1e-12
    )
    assert (m.residuals() ** 2).sum() == pytest.approx(m.deviance)
    for kind in "pearson", "working", "quantile":
        with pytest.raises(lf.NotApplicableError, match="response residuals"):
            m.residuals(kind)


def test_refusals():
    with pytest.raises(lf.OptionError, match="Did you mean 'studentized'"):
        fitted("rates").residuals("studentised")
    with pytest.raises(lf.OptionError, match="take no seed"):
        fitted("rates").residuals("pearson", seed=1)
    with pytest.raises(lf.NotApplicableError, match="no distribution"):
        fitted("quasi").residuals("quantile")
    for tool in lf.influence, lf.vif, lf.check:
        with pytest.raises(lf.NotApplicableError):
            tool(lf.lda("species ~ sepal_length + sepal_width", load("iris")))
