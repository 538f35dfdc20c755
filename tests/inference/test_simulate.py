"""Simulated responses have the right distribution, in the data's own form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.io.sources import open_data

load = lf.datasets.load
ROWS = pd.DataFrame({"x": np.linspace(-1, 1, 3000), "g": ["a", "b"] * 1500})

TRUTHS = {
    "gaussian": ([1, 2, -1], {"dispersion": 4}),
    "binomial": ([0.5, 1, -1], {}),
    "poisson": ([1, 0.5, -1], {}),
    "gamma": ([2, 0.5, 1], {"dispersion": 0.3}),
    "inverse_gaussian": ([2, 0.5, 1], {"dispersion": 0.3}),
    "exponential": ([1, 0.5, -1], {}),
    "negative_binomial": ([1, 0.5, -1], {"theta": 2}),
    "zero_inflated_poisson": ([1, 0.5, 0.3, -1], {}),
    "zero_inflated_negative_binomial": ([2, 0.5, 0.3, -1], {"theta": 3}),
    "hurdle_poisson": ([1, 0.5, 0.3, -1], {}),
    "hurdle_negative_binomial": ([1, 0.5, 0.3, -1], {"theta": 3}),
    "multinomial": ([0, 1, 0.5, -0.5, -1, 0], {"levels": ["c", "a", "b"]}),
    "ordinal": ([1, 0.5, -1, 0, 2], {"levels": ["none", "mild", "bad", "dire"]}),
    "robust_binomial": ([0, 8, 1], {"guess": 0.2}),
}


@pytest.mark.parametrize("family", TRUTHS)
def test_a_fit_recovers_the_chosen_model(family):
    coefficients, settings = TRUTHS[family]
    y = lf.simulate("y ~ x + g", ROWS, family, coefficients=coefficients, seed=1, **settings)
    m = lf.glm("y ~ x + g", ROWS.assign(y=y), family)
    assert ((m.coef - coefficients).abs() < 3.5 * m.se).all()
    for name in settings.keys() - {"levels"}:
        assert getattr(m, name) == pytest.approx(settings[name], rel=0.2)
    if family != "robust_binomial":
        own = {name: getattr(m, name, 0) for name in settings} | {"levels": settings.get("levels")}
        stated = lf.simulate("y ~ x + g", ROWS, family, coefficients=m.coef, seed=2, **own)
        pd.testing.assert_series_equal(lf.simulate(m, seed=2), stated)


def test_draws_follow_the_seed_alone():
    data = load("airquality").rename(index="day {}".format)
    whole, chunked = (
        lf.glm("Ozone ~ Wind", d, "poisson") for d in (data, open_data(data, chunk_rows=7))
    )
    first = lf.simulate(whole, draws=3, seed=5)
    pd.testing.assert_frame_equal(lf.simulate(chunked, draws=3, seed=5), first)
    assert first.index.equals(whole.fitted.index)
    assert not first.sim_1.equals(first.sim_2)
    assert not first.equals(lf.simulate(whole, draws=3, seed=6))


def test_frequency_gives_the_draws_of_repeated_rows():
    data = load("housing")
    counted = lf.glm("Sat ~ Infl", data, "ordinal", frequency="Freq")
    repeated = lf.glm("Sat ~ Infl", data.loc[data.index.repeat(data.Freq)], "ordinal")
    drawn = lf.simulate(counted, seed=1)
    pd.testing.assert_series_equal(drawn, lf.simulate(repeated, seed=1))
    assert drawn.dtype == data.Sat.dtype


def test_binomial_responses_keep_their_form():
    data, births = load("menarche"), load("birthwt")
    counts = lf.glm("cbind(Menarche, Total - Menarche) ~ Age", data, "binomial")
    shares = lf.glm("Menarche / Total ~ Age", data, "binomial", weights="Total")
    successes = lf.simulate(counts, seed=1)
    assert successes.dtype == np.int64
    assert_allclose(lf.simulate(shares, seed=1) * data.Total, successes)
    assert (lf.simulate(counts, data, trials="Total", seed=1) == successes).all()
    assert lf.simulate(lf.glm("I(low == 1) ~ age", births, "binomial")).dtype == bool
    assert set(lf.simulate(lf.glm("Sex ~ Days", load("quine"), "binomial"), seed=1)) == {"F", "M"}
    assert set(lf.simulate(lf.glm("race ~ age", births, "multinomial"), seed=1)) == {1, 2, 3}


def test_prior_weights_divide_the_variance_and_sampling_weights_do_not():
    data = ROWS.assign(w=np.tile([1, 100], 1500))
    data["y"] = lf.simulate("y ~ 1", data, coefficients=[0], dispersion=4, weights="w", seed=1)
    weighted = lf.simulate(lf.lm("y ~ 1", data, weights="w"), seed=2)
    assert_allclose(weighted.groupby(data.w).std(), [2, 0.2], rtol=0.1)
    data["y"] = lf.simulate("y ~ 1", data, coefficients=[0], dispersion=4, seed=1)
    sampled = lf.simulate(lf.lm("y ~ 1", data, survey=lf.SurveyDesign(weights="w")), seed=2)
    assert_allclose(sampled.groupby(data.w).std(), [2, 2], rtol=0.1)


def test_offsets_count_and_missing_inputs_stay_missing():
    data = {"time": [1e6, None, 1e8]}
    y = lf.simulate("~ offset(log(time))", data, "poisson", coefficients={"Intercept": 0}, seed=1)
    assert y.isna().tolist() == [False, True, False]
    assert_allclose(y.dropna().astype(float), [1e6, 1e8], rtol=0.01)
    m = lf.glm("species ~ sepal_length", load("iris"), "multinomial")
    assert lf.simulate(m, {"sepal_length": [None, 1]}, seed=1).fillna("virginica")[1] == "setosa"
    assert lf.simulate(m, {"sepal_length": [np.nan]}).isna().all()


def test_separated_rows_are_certain():
    data = {"y": [0, 0, 0, 1, 1, 1], "x": range(6)}
    with pytest.warns(lf.SeparationWarning):
        m = lf.glm("y ~ x", data, "binomial")
    assert lf.simulate(m).tolist() == data["y"]


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("poisson", {"coefficients": [1]}, "2 coefficients: 'Intercept' and 'x'"),
        ("poisson", {"coefficients": {"intercept": 0, "x": 1}}, "Did you mean 'Intercept'"),
        ("poisson", {"coefficients": {"x": 1}}, "Give a value for 'Intercept'"),
        ("poisson", {"coefficients": [0, np.nan]}, "'x' must be a finite number"),
        ("poisson", {"coefficients": [1000, 0]}, "is 1000 in row 0"),
        ("poisson", {"link": "identity"}, "is -1 in row 0"),
        ("poisson", {"theta": 2}, "no setting 'theta'"),
        ("poisson", {"trials": 5}, "trials are for a binomial"),
        ("poisson", {"weights": 5}, "Weights do not change"),
        ("poisson", {"draws": 0}, "draws must be"),
        ("poisson", {"draws": 10**9}, "from 1 to 1,000,000"),
        ("poisson", {"seed": -1}, "seed must be"),
        ("binomial", {"trials": 2.5}, "whole numbers"),
        ("binomial", {"trials": "g"}, "whole numbers"),
        ("gaussian", {}, "needs its dispersion"),
        ("quasipoisson", {"dispersion": 2}, "no distribution"),
        ("robust_binomial", {"guess": 1.5}, "between 0 and 1"),
        ("ordinal", {}, "needs its classes"),
        ("ordinal", {"levels": [1, 2, 3], "coefficients": [0, 1, -1]}, "must increase"),
    ],
)
def test_refusals(family, options, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.simulate("y ~ x", ROWS, family, **{"coefficients": [0, 1], **options})


def test_a_fit_refuses_what_it_cannot_use_or_guess():
    data = load("menarche")
    m = lf.glm("cbind(Menarche, Total - Menarche) ~ Age", data, "binomial")
    with pytest.raises(lf.OptionError, match="takes no coefficients"):
        lf.simulate(m, coefficients=[0, 1])
    with pytest.raises(lf.OptionError, match="give the trials"):
        lf.simulate(m, data)
    with pytest.raises(lf.FormulaError, match="plain name"):
        lf.simulate("log(y) ~ Age", data, coefficients=[0, 1], dispersion=1)


@pytest.mark.parametrize(("right", "kind"), [("x | g", "absorbed"), ("x + (1 | g)", "random")])
def test_a_formula_with_effects_of_unknown_size_is_refused(right, kind):
    with pytest.raises(lf.OptionError, match=f"cannot have {kind} effects"):
        lf.simulate(f"y ~ {right}", ROWS, "poisson", coefficients=[0, 1])
