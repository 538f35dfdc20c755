"""Whole analyses, as the manual gives them, against quadrature and published figures."""

import numpy as np
import pandas as pd
import pytest
from bayes.exact import assert_matches, load, moments, quietly
from numpy.testing import assert_allclose
from scipy import special, stats

import linkfit as lf
from linkfit.priors import Beta, Gamma, Normal

TWO = load("iris").query("species != 'virginica'")
TWO = TWO.assign(x_c=TWO["sepal_length"] - TWO["sepal_length"].mean())
VAGUE = dict.fromkeys(["Intercept", "x_c"], Normal(0, 10))
SEPALS = {"Intercept": Normal(0, 10), "sepal_length": Normal(0, 2), "sepal_width": Normal(0, 2)}


def test_setosa_against_versicolor():
    m = lf.bayes_glm("species ~ x_c", TWO, "binomial", priors=VAGUE, seed=1)
    assert (m.coef["x_c"], m.se["x_c"]) == pytest.approx((5.4, 1.1), abs=0.12)
    boundary, drawn = lf.decision_boundary(m, "x_c").iloc[0], -m.draws["Intercept"] / m.draws["x_c"]
    assert boundary["estimate"] == pytest.approx(-0.055, abs=0.005)
    assert (boundary["estimate"], boundary["std_error"]) == pytest.approx(
        (drawn.median(), drawn.std())
    )
    assert drawn.between(*boundary[["conf_low", "conf_high"]]).mean() == pytest.approx(
        0.95, abs=1e-3
    )


@pytest.mark.parametrize("first", [0, 45], ids=["50 against 50", "5 against 50"])
def test_two_predictors_give_a_line_and_a_band(first):
    formula = "species ~ sepal_length + sepal_width"
    m = lf.bayes_glm(formula, TWO.iloc[first:], "binomial", priors=SEPALS, seed=1)
    assert m.sampling.divergences == 0
    line = lf.decision_boundary(m, "sepal_width", along={"sepal_length": [4.5, 5.5, 7]})
    a, b, c = m.draws.to_numpy().T
    drawn = -(a + np.outer(line["sepal_length"], b)) / c
    assert_allclose(line["estimate"], np.median(drawn, axis=1), rtol=1e-4)
    inside = (line[["conf_low"]].to_numpy() <= drawn) & (drawn <= line[["conf_high"]].to_numpy())
    assert_allclose(inside.mean(axis=1), 0.95, atol=2e-3)


def test_softmax_on_three_species():
    formula = "species ~ sepal_length + sepal_width + petal_length + petal_width"
    m = quietly(formula, load("iris"), "multinomial", draws=300)
    assert lf.classify(m).accuracy > 0.96 and m.sampling.divergences == 0
    assert_allclose(m.fitted.sum(axis=1), 1)


def test_robust_logistic_regression_withstands_outliers():
    odd = pd.DataFrame({"species": "versicolor", "x_c": [-1.3, -1, -1.5, -1.2, -1.3, -1.1]})
    data = pd.concat([TWO, odd])
    y, x = (data["species"] == "versicolor").to_numpy(), data["x_c"].to_numpy()

    def density(a, b, guess):
        chance = guess / 2 + (1 - guess) * special.expit(a + b * x)
        return np.log(np.where(y, chance, 1 - chance)).sum(axis=1) - (a**2 + b**2)[:, 0] / 200

    m = quietly("species ~ x_c", data, "robust_binomial", priors=VAGUE | {"guess": Beta(1, 1)})
    assert_matches(m.draws, moments(density, [(-6, 4), (0, 45), (0, 0.6)], 36))
    assert m.coef["x_c"] > 3 * lf.glm("species ~ x_c", data, "binomial").coef["x_c"]


def test_a_far_outlier_does_not_set_the_robust_default_prior():
    data = pd.concat([TWO, pd.DataFrame({"species": ["setosa"], "sepal_length": [100]})])
    m = quietly("species ~ sepal_length", data, "robust_binomial", draws=200)
    assert m.coef["sepal_length"] > 4


def test_intercept_only_zero_inflated_poisson():
    random = np.random.default_rng(1)
    y = random.poisson(2.5, 100) * (random.random(100) > 0.1)

    def density(mean, zero):
        rows = np.log(zero * (y == 0) + (1 - zero) * stats.poisson.pmf(y, mean))
        return rows.sum(axis=1) + stats.gamma.logpdf(mean[:, 0], 2, scale=10)

    priors = {"mean": Gamma(2, 0.1), "zero_probability": Beta(1, 1)}
    m = quietly("y ~ 1", {"y": y}, "zero_inflated_poisson", priors=priors)
    natural = np.column_stack([np.exp(m.draws.iloc[:, 0]), special.expit(m.draws.iloc[:, 1])])
    assert_matches(natural, moments(density, [(1.5, 4), (0, 0.4)]))
    assert m.predict({"y": [0]}, scale="zero")[0] == pytest.approx(natural[:, 1].mean())


def test_zero_inflated_regression_predicts_counts_by_group():
    arguments = "art ~ kid5 + fem", load("bioChemists"), "zero_inflated_poisson"
    m, ml = quietly(*arguments, draws=400), lf.glm(*arguments)
    groups = lf.grid(m, {"kid5": [0, 1, 2], "fem": ["Men", "Women"]})
    ours, theirs = lf.predictions(m, groups), lf.predictions(ml, groups)
    assert_allclose((ours["estimate"] - theirs["estimate"]) / theirs["std_error"], 0, atol=0.2)
    assert_allclose(ours["std_error"], theirs["std_error"], rtol=0.15)
