"""Fits of the bundled tables give the numbers of R's glm, pscl and logistf."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linkfit as lf

TESTS = Path(__file__).parents[1]
REFERENCE = json.loads((TESTS / "reference" / "fits.json").read_text())

load = cache(lf.datasets.load)


def describe(case):
    return " ".join([*filter(None, case.get("options", {}).values()), case["formula"]])


def agree(actual, expected, rtol=1e-6, atol=0):
    assert_allclose(actual, np.array(expected, dtype=float), rtol=rtol, atol=atol)


@pytest.fixture(scope="module", params=REFERENCE["glm"], ids=describe)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def fit(case):
    return lf.glm(case["formula"], load(case["table"]), **case["options"])


def test_coefficients_and_their_tests(fit, case):
    table, expected = fit.tidy(), np.array(case["coefficients"])
    agree(np.c_[fit.coef, fit.se], expected[:, :2])
    agree(table[["estimate", "std_error", "statistic"]], expected[:, :3])
    agree(table.p_value, expected[:, 3], rtol=1e-5)
    scale = np.outer(fit.se, fit.se)
    agree(fit.vcov / scale, case["vcov"] / scale, atol=1e-7)


def test_intervals(fit, case):
    unit, level = fit.se.to_numpy()[:, None], 0.95
    if fit.family.estimates_dispersion and not fit.is_linear:  # R cuts at z, and linkfit at t
        level = 2 * stats.t.cdf(stats.norm.ppf(0.975), fit.df_resid) - 1
    ends = fit.tidy(level=level)[["conf_low", "conf_high"]]
    agree(ends / unit, case["confint"] / unit, 0, atol=1e-5)
    agree(fit.confint(level, method="wald") / unit, case["wald"] / unit, 0, atol=1e-5)


def test_measures_of_the_whole_fit(fit, case):
    agree([getattr(fit, name) for name in case["measures"]], [*case["measures"].values()], 1e-7)
    assert fit.statistics.null.df_resid == case["df_null"]


def test_fitted_values_and_residuals(fit, case):
    agree(fit.fitted.loc[case["rows"]], case["response"]["fit"])
    for kind, expected in case["residuals"].items():
        agree(fit.residuals(kind).loc[case["rows"]], expected, atol=1e-7 * np.abs(expected).max())


def test_predictions(fit, case):
    new = load(case["table"]).loc[case["rows"]]
    eta, error = np.array([*case["link"].values()])
    quantile = stats.t.ppf(0.95, fit.df_resid if fit.family.estimates_dispersion else np.inf)
    ends = np.c_[eta - quantile * error, eta + quantile * error]
    for scale, expected in ("link", ends), ("response", np.sort(fit.family.link.inverse(ends))):
        agree(fit.predict(new, scale), case[scale]["fit"])
        agree(lf.predictions(fit, new, scale, level=0.9), np.c_[*case[scale].values(), expected])


@pytest.mark.parametrize("model", REFERENCE["zero_inflated"], ids=describe)
def test_zero_inflation_is_pscls(model):
    """pscl's search is BFGS and its Hessian a finite difference, which bounds the agreement."""
    data = load(model["table"])
    fit = lf.glm(model["formula"], data, "zero_inflated_poisson", **model["options"])
    agree(fit.coef, model["coef"], atol=1e-6)
    agree(fit.se, model["se"], rtol=2e-4)
    agree([fit.loglik, fit.aic], [model["loglik"], model["aic"]], rtol=1e-10)
    assert fit.df_resid == model["df_resid"]
    agree(fit.fitted[model["rows"]], model["fitted"])
    agree(fit.residuals("pearson")[model["rows"]], model["pearson"], rtol=1e-5)


@pytest.mark.parametrize("model", REFERENCE["firth"], ids=describe)
def test_firths_correction_is_logistfs(model):
    table = lf.glm(model["formula"], load(model["table"]), "binomial", method="firth").tidy()
    for column in "estimate", "std_error", "conf_low", "conf_high":
        agree(table[column], model[column])
    agree(table.p_value, model["p_value"], atol=1e-15)


def test_longley_has_ten_of_nists_certified_digits():
    """Longley (1967), from R's datasets package, in the units of NIST's reference data sets."""
    fit = lf.lm("employed ~ .", TESTS / "data" / "longley.csv")
    certified = [
        (-3482258.63459582, 890420.383607373),
        (15.0618722713733, 84.9149257747669),
        (-0.358191792925910e-01, 0.334910077722432e-01),
        (-2.02022980381683, 0.488399681651699),
        (-1.03322686717359, 0.214274163161675),
        (-0.511041056535807e-01, 0.226073200069370),
        (1829.15146461355, 455.478499142212),
    ]
    agree(np.c_[fit.coef, fit.se], certified, rtol=1e-10)
    agree(fit.dispersion**0.5, 304.854073561965, rtol=1e-10)
