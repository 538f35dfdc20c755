"""The families beyond R's glm, against the packages that fit them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linkfit as lf

R = json.loads((Path(__file__).parents[1] / "reference" / "families.json").read_text())
SHOWN = [0, 29, 69]
load = lf.datasets.load


def agree(fit, expected, *names, rtol):
    for name in names:
        assert_allclose(getattr(fit, name), expected[name], rtol=rtol, err_msg=name)


@pytest.mark.parametrize(
    ("key", "link"), [("negative_binomial", "log"), ("negative_binomial_sqrt", "sqrt")]
)
def test_negative_binomial_is_glm_nb(key, link):
    fit, expected = (
        lf.glm("Days ~ Eth + Age + Lrn", load("quine"), "negative_binomial", link=link),
        R[key],
    )
    agree(fit, expected, "coef", "se", "theta", "loglik", "aic", "df_resid", rtol=1e-6)
    agree(fit, expected, "deviance", "null_deviance", rtol=1e-6)
    assert_allclose(fit.constants["theta"][1], expected["theta_se"], rtol=1e-5)
    assert_allclose(fit.fitted.iloc[SHOWN[:2]], expected["fitted"], rtol=1e-6)
    assert_allclose(fit.confint(), expected["confint"], atol=3e-4)  # R interpolates its profile


@pytest.mark.parametrize("kind", ["zero_inflated", "hurdle"])
@pytest.mark.parametrize("count", ["poisson", "negative_binomial"])
def test_two_part_models_are_pscl(kind, count):
    family, data = f"{kind}_{count}", load("bioChemists")
    fit, expected = lf.glm("art ~ fem + kid5 + ment", data, family, zero="~ ment"), R[family]
    agree(fit, expected, "loglik", "aic", "df_resid", rtol=1e-9)
    agree(fit, expected, "coef", *["theta"] * ("theta" in expected), rtol=2e-5)
    agree(fit, expected, "se", rtol=1e-3)  # pscl's Hessian is by differences
    assert_allclose(fit.fitted.iloc[SHOWN], expected["fitted"], rtol=1e-5)
    assert_allclose(fit.predict(scale="count").iloc[SHOWN], expected["count"], rtol=1e-5)
    assert_allclose(fit.residuals("pearson").iloc[SHOWN], expected["pearson"], rtol=1e-5)
    probabilities = lf.count_probabilities(fit, data.iloc[SHOWN], up_to=3)
    assert_allclose(probabilities, expected["probabilities"], rtol=1e-5)
    assert_allclose(fit.predict(data.iloc[SHOWN], scale="any_zero"), probabilities[0], rtol=1e-12)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_is_polr(link):
    fit = lf.glm(
        "Sat ~ Infl + Type + Cont", load("housing"), "ordinal", link=link, frequency="Freq"
    )
    expected = R[f"ordinal_{link}"]
    agree(fit, expected, "loglik", "aic", "deviance", "df_resid", rtol=1e-9)
    agree(fit, expected, "coef", "se", rtol=1e-5)
    assert_allclose(fit.fitted.iloc[SHOWN], expected["fitted"], rtol=1e-6)
    assert list(fit.coef.index[-2:]) == ["Low|Medium", "Medium|High"]


def test_multinomial_is_multinom():
    fit = lf.glm("Sat ~ Infl + Type + Cont", load("housing"), "multinomial", frequency="Freq")
    agree(fit, R["multinomial"], "loglik", "aic", "deviance", rtol=1e-9)
    agree(fit, R["multinomial"], "coef", "se", rtol=1e-5)
    assert_allclose(fit.fitted.iloc[SHOWN], R["multinomial"]["fitted"], rtol=1e-6)
    assert fit.coef.index[7] == "High~Intercept"


def test_censored_exponential_is_survreg():
    fit = lf.glm("time ~ age + sex", load("lung"), "exponential", event="status")
    agree(fit, R["exponential"], "coef", "se", "loglik", "aic", "df_resid", rtol=1e-7)
    assert_allclose(fit.fitted.iloc[SHOWN], R["exponential"]["fitted"], rtol=1e-7)


def test_tweedie_with_zeros_is_statmod_and_has_a_likelihood():
    fit = lf.glm("Days ~ Eth + Age", load("quine"), lf.families.Tweedie(power=1.3))
    agree(fit, R["tweedie_1.3"], "coef", "se", "deviance", "dispersion", "aic", rtol=1e-6)
    law = fit.family.law(np.full((1, 3), np.log(fit.fitted.iloc[0])), fit.dispersion)
    assert_allclose(law.at_most(np.array([0, 5, 40])), R["tweedie_1.3"]["at_most"], rtol=1e-6)
    assert_allclose(law.quantile(law.at_most(np.array([0, 5, 40]))), [0, 5, 40], rtol=1e-8)


def test_tweedie_past_the_gamma_is_a_quasi_family():
    fit = lf.glm("Days + 1 ~ Eth + Age", load("quine"), lf.families.Tweedie(power=2.5))
    agree(fit, R["tweedie_2.5"], "coef", "se", "deviance", "dispersion", rtol=1e-5)
    assert np.isnan(fit.aic)


def test_robust_binomial_is_the_mode_of_its_stated_posterior():
    fit = lf.glm("passed_test ~ hours_studied + alcohol", load("students"), "robust_binomial")
    agree(fit, R["robust_binomial"], "coef", "se", "guess", rtol=1e-4)
    assert "posterior mode" in str(fit.summary())


@pytest.mark.parametrize(
    ("key", "prior"),
    [("lda", None), ("lda_with_prior", {"setosa": 0.2, "versicolor": 0.7, "virginica": 0.1})],
)
def test_lda_is_mass(key, prior):
    iris, expected = load("iris"), R[key]
    fit = lf.lda("species ~ .", iris[20:], prior=prior)
    assert_allclose(fit.means, expected["means"], rtol=1e-10)
    assert_allclose(fit.scaling.abs(), np.abs(expected["scaling"]), rtol=1e-8)
    assert_allclose(fit.normals.shares, expected["shares"], rtol=1e-8)
    assert_allclose(fit.predict(iris.iloc[[0, 70, 133]]), expected["fitted"], rtol=1e-8)
