"""Weights that a likelihood takes for trials or cases must be whole."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.io.sources import open_data
from linkfit.sklearn import GLMClassifier, GLMRegressor

BIRTHS = lf.datasets.load("birthwt").assign(w=np.random.default_rng(0).uniform(2000, 9000, 189))


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("low", "binomial"),
        ("cbind(low, 1 - low)", "binomial"),
        ("low", "robust_binomial"),
        ("factor(race)", "multinomial"),
        ("race", "ordinal"),
        ("ftv", "hurdle_poisson"),
        ("ftv", "zero_inflated_negative_binomial"),
    ],
)
@pytest.mark.parametrize("call", [lf.glm, lf.bayes_glm])
def test_sampling_weights_are_refused(call, response, family):
    with pytest.raises(lf.ResponseError, match=r"'w' is not a whole number in 18. of 189.*survey="):
        call(f"{response} ~ smoke", open_data(BIRTHS, chunk_rows=50), family, weights="w")


@pytest.mark.parametrize("options", [{}, {"method": "firth"}, {"penalty": lf.ElasticNet(alpha=0)}])
def test_tiny_weights_are_not_taken_for_no_trials(options):
    with pytest.raises(lf.ResponseError, match=r"the weight is not.*quasibinomial"):
        lf.glm("low ~ smoke", BIRTHS, "binomial", weights=BIRTHS.w / 1e8, **options)


def test_fits_to_which_the_scale_of_the_weights_is_nothing_take_them():
    def numbers(weights):
        data = BIRTHS.assign(w=weights)
        robust = [
            lf.glm("low ~ smoke", data, "binomial", survey=lf.SurveyDesign(weights="w")),
            lf.glm("low ~ smoke", data, "binomial", weights="w", vcov="HC0"),
            lf.glm("low ~ smoke", data, "binomial", weights="w", cluster="age"),
            lf.glm("low ~ smoke", data, "quasibinomial", weights="w"),
            GLMClassifier().fit(data[["smoke"]], data.low, data.w).result_,
            GLMRegressor("binomial").fit(data[["smoke"]], data.low, data.w).result_,
        ]
        lasso = lf.glm("low ~ smoke", data, "binomial", weights="w", penalty=lf.ElasticNet(0.01))
        return [*(fit.se["smoke"] for fit in robust), lasso.coef["smoke"]]

    assert_allclose(numbers(BIRTHS.w), numbers(BIRTHS.w / 5000), rtol=1e-6)


@pytest.mark.parametrize("decimals", [2, 3, 4])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_proportion_may_have_been_rounded(decimals, kind):
    data = pd.DataFrame({"k": [1, 2, 5, 11, 20], "n": [3, 7, 13, 17, 27], "x": range(5)})
    data["p"] = (data.k / data.n).round(decimals).astype(kind)
    fit = lf.glm("p ~ x", data, "binomial", weights="n")
    exact = lf.glm("cbind(k, n - k) ~ x", data, "binomial")
    assert_allclose(fit.coef, exact.coef, atol=3 * 10.0**-decimals)
    assert exact.loglik - 0.01 < fit.loglik <= exact.loglik + 1e-12


@pytest.mark.parametrize(("share", "trials"), [(0.5, 3), (0.3, 3), (0.335, 3), (0.003, 1)])
def test_a_proportion_that_no_rounding_explains_is_refused(share, trials):
    with pytest.raises(lf.ResponseError, match=r"quasibinomial.*survey="):
        lf.glm("p ~ 1", {"p": [share, 0], "n": [trials, 2]}, "binomial", weights="n")


@pytest.mark.parametrize(
    "options",
    [
        {"survey": lf.SurveyDesign(weights="w")},
        {"weights": "w", "vcov": "HC0"},
        {"weights": "w", "cluster": "age"},
    ],
)
def test_tools_that_fit_again_take_the_weights_that_the_fit_took(options, tmp_path):
    fit = lf.glm("low ~ smoke + lwt", BIRTHS, "binomial", **options)
    assert np.isfinite(lf.cross_validate(fit, 3).deviance)
    assert lf.anova(fit, type=1).p_value.notna().all()
    assert_allclose(lf.load(fit.save(tmp_path / "model.json"), BIRTHS).fitted, fit.fitted)
