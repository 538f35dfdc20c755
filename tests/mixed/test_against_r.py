"""Mixed fits against lmerTest, glmmTMB, ordinal and mgcv. The values are from reference/mixed.R."""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import linkfit as lf

TESTS = Path(__file__).parents[1]
FITS, SMOOTHS = json.loads((TESTS / "reference" / "mixed.json").read_text()).values()
LINEAR = [name for name, case in FITS.items() if "df" in case]


def table(name):
    return pd.read_csv(TESTS / "data" / "mixed" / f"{name}.csv")


@cache
def fitted(name):
    case = FITS[name]
    with warnings.catch_warnings(action="ignore", category=lf.BoundaryWarning):  # two are singular
        return lf.glm(case["formula"], table(case["data"]), **case["options"])


@pytest.mark.parametrize("name", FITS)
def test_the_estimates_and_the_likelihood(name):
    m, case = fitted(name), FITS[name]
    np.testing.assert_allclose((m.coef - case["coef"]) / m.se, 0, atol=2e-4)
    # R's standard errors for a non-linear model come from rough differences.
    np.testing.assert_allclose(m.se, case["se"], rtol=1e-5 if name in LINEAR else 1e-3)
    assert (m.loglik, m.aic) == pytest.approx((case["loglik"], case["aic"]), abs=2e-5)
    components = m.variance_components(method="wald").estimate
    np.testing.assert_allclose(components, case["components"], rtol=2e-4, atol=1e-5)


@pytest.mark.parametrize("name", LINEAR)
def test_satterthwaites_df_and_the_modes(name):
    m, case = fitted(name), FITS[name]
    np.testing.assert_allclose(m.tidy().df, case["df"], rtol=1e-4)
    effects = m.random_effects(m.variance_components(method="wald").group[0])
    np.testing.assert_allclose((effects.estimate - case["modes"]) / effects.std_error, 0, atol=1e-4)
    np.testing.assert_allclose(effects.std_error, case["mode_errors"], rtol=1e-4)


def test_profile_intervals():
    m, ends = fitted("slopes by ML"), np.array(FITS["slopes by ML"]["profile"])
    components = m.variance_components()
    assert components.attrs["intervals"] == "profile-likelihood"
    np.testing.assert_allclose(components[["conf_low", "conf_high"]], ends[:4], rtol=1e-4)
    np.testing.assert_allclose(m.confint(method="profile"), ends[4:], rtol=1e-5)
    np.testing.assert_allclose(fitted("slopes").confint(method="profile"), ends[4:], rtol=1e-5)


@pytest.mark.parametrize(("name", "tolerance"), [("linear", 1e-3), ("Poisson", 0.03)])
def test_a_smooth_beside_a_random_effect(name, tolerance):
    """mgcv's Poisson coefficients maximise the penalised likelihood, not the marginal one."""
    case = SMOOTHS[name]
    data = table(case["data"])
    m = lf.glm(case["formula"], data, case["family"])
    curve = lf.predictions(m, data.iloc[case["rows"]], scale="link", random="zero")
    np.testing.assert_allclose((curve.estimate - case["link"]) / case["se"], 0, atol=2 * tolerance)
    np.testing.assert_allclose(curve.std_error, case["se"], rtol=tolerance)
    assert lf.smooths(m).edf[0] == pytest.approx(case["edf"], rel=tolerance)
    sd = m.variance_components(method="wald").estimate[0]
    assert sd == pytest.approx(case["sd"], rel=tolerance)
