"""A row to which the formula gives a mean that the family cannot have gets NaN, and one warning."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import linkfit as lf
from linkfit.io.sources import open_data
from linkfit.sklearn import GLMClassifier, GLMRegressor

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0, 1, 400)
DATA = pd.DataFrame(
    {
        "x": X,
        "event": 1 * (RANDOM.random(400) < 0.2 + 0.4 * X),
        "count": RANDOM.poisson(4 + 6 * X),
        "amount": RANDOM.gamma(20, (4 + 6 * X) / 20),
    }
)
CASES = [
    ("event", "binomial", "log", 9),
    ("event", "binomial", "identity", -9),
    ("event", "quasibinomial", "identity", 9),
    ("count", "poisson", "identity", -9),
    ("count", "poisson", "sqrt", -9),
    ("count", "negative_binomial", "identity", -9),
    ("amount", "gamma", "inverse", 9),
    ("amount", "gamma", "identity", -9),
    ("amount", "inverse_gaussian", "inverse_squared", 9),
    ("amount", "exponential", "identity", -9),
    ("amount", lf.families.Tweedie(power=1.5, link="identity"), None, -9),
]


def once(call, words="in 2 of 4 rows"):
    with pytest.warns(lf.PredictionWarning, match=words) as caught:
        found = call()
    assert [each.filename for each in caught] == [__file__]
    return found


@pytest.mark.filterwarnings("ignore::linkfit.BoundaryWarning")
@pytest.mark.parametrize(("response", "family", "link", "far"), CASES)
def test_every_prediction_of_an_impossible_mean_is_missing(response, family, link, far, tmp_path):
    fit = lf.glm(f"{response} ~ x", DATA, family, link=link)
    new = pd.DataFrame({"x": [far, 0.5, np.nan, 2 * far]})
    loaded = lf.load(fit.save(tmp_path / "model.json"))
    calls = [
        lambda: fit.predict(open_data(new, chunk_rows=1)),
        lambda: loaded.predict(new),
        lambda: pd.read_parquet(fit.predict(new, out=tmp_path / "out.parquet")),
        lambda: lf.predictions(fit, new),
    ]
    if fit.family.has_likelihood:
        calls.append(lambda: lf.predictions(fit, new, interval="prediction"))
        calls.append(lambda: lf.simulate(fit, new, draws=2, seed=0))
    if fit.family.support == "counts":
        calls.append(lambda: lf.count_probabilities(fit, new))
    for call in calls:
        missing = pd.DataFrame(once(call)).isna().to_numpy().T
        assert (missing == [True, False, True, True]).all()
    eta = fit.coef["Intercept"] + fit.coef["x"] * new.x
    assert_allclose(fit.predict(new, "link"), eta)


def test_averages_keep_the_formulas_values():
    fit = lf.glm("count ~ x", DATA, "poisson", link="identity")
    found = lf.marginal_effects(fit, "x", pd.DataFrame({"x": [-9.0, 0.5]}))
    assert_allclose(found.estimate, fit.coef["x"])


def test_an_interval_stops_at_the_end_of_the_range():
    fit = lf.glm("event ~ x", DATA, "binomial", link="identity")
    x = (np.array([0.01, 0.99]) - fit.coef["Intercept"]) / fit.coef["x"]
    found = lf.predictions(fit, {"x": x})
    assert_allclose(found.estimate, [0.01, 0.99])
    assert (found.conf_low[0], found.conf_high[1]) == (0, 1)


def test_a_fit_on_its_bound_predicts_that_bound():
    data = {"x": [0, 1, 2], "yes": [0, 3, 5], "no": [400, 2, 0]}
    with pytest.warns(lf.BoundaryWarning):
        fit = lf.glm("cbind(yes, no) ~ x", data, "binomial", link="identity")
    for found in fit.fitted, fit.predict(data):
        assert_allclose(found, [0, 0.5, 1], atol=1e-8)
        assert found.between(0, 1).all()
    assert lf.predictions(fit, interval="prediction").estimate.notna().all()


def test_the_unit_of_the_response_does_not_hide_a_negative_mean():
    fit = lf.glm("I(amount * 1e12) ~ x", DATA, "gamma")
    assert once(lambda: fit.predict({"x": [9]}), "in 1 of 1 row").isna().all()


@pytest.mark.filterwarnings("ignore::linkfit.SamplingWarning")
@pytest.mark.parametrize(("response", "family", "link", "far"), [CASES[0], CASES[3], CASES[6]])
def test_a_posterior_keeps_to_the_range(response, family, link, far):
    fit = lf.bayes_glm(f"{response} ~ x", DATA, family, link=link, method="laplace", seed=0)
    new = {"x": [far, 0.5, 0.6, 2 * far]}
    for call in (
        lambda: fit.predict(new),
        lambda: lf.predictions(fit, new, interval="prediction").conf_high,
        lambda: lf.posterior_predictive(fit, new, draws=3, seed=0).sim_1,
    ):
        assert once(call).isna().tolist() == [True, False, False, True]
    path = {"x": np.linspace(0.5, far / 3, 40)}
    found = once(lambda: lf.predictions(fit, path), "of 40 rows").dropna()
    assert (found >= 0).all(axis=None) and (family != "binomial" or (found <= 1).all(axis=None))


def test_estimators_give_nan_for_a_mean_and_still_choose_a_class():
    new = pd.DataFrame({"x": [9, 0.1, 0.2, 18]})
    gamma = GLMRegressor("gamma").fit(DATA[["x"]], DATA.amount)
    risk = GLMClassifier(link="log").fit(DATA[["x"]], DATA.event)
    assert_array_equal(np.isnan(once(lambda: gamma.predict(new))), [1, 0, 0, 1])
    assert_array_equal(np.isnan(once(lambda: risk.predict_proba(new))).sum(axis=1), [2, 0, 0, 2])
    assert_array_equal(risk.predict(new), [1, 0, 0, 1])


def test_a_worked_prediction_says_that_it_is_impossible():
    m = lf.glm("low ~ lwt + smoke", lf.datasets.load("birthwt"), "binomial", link="log")
    text = " ".join(str(lf.interpret(m, at={"lwt": 20, "smoke": 1})).split())
    assert "not a possible value of the probability" in text
