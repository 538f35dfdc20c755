"""Prediction intervals, against simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linkfit as lf
from linkfit.io.sources import open_data

ENDS = ["conf_low", "conf_high"]
load = lf.datasets.load


def interval(m, new=None, **options):
    return lf.predictions(m, new, interval="prediction", **options)[ENDS]


def test_the_mixture_gives_the_t_interval_where_that_is_exact():
    class Unrecognised(lf.families.Gaussian):
        name = "normal"

    few, new = load("birthwt")[:8], {"age": [20, 30, 60]}
    exact = lf.predictions(lf.lm("bwt ~ age", few), new, interval="prediction")
    found = interval(lf.glm("bwt ~ age", few, Unrecognised()), new)
    assert_allclose(
        found.sub(exact.estimate, axis=0), exact[ENDS].sub(exact.estimate, axis=0), 5e-3
    )


@pytest.mark.parametrize(
    "family",
    [
        "poisson",
        "negative_binomial",
        "zero_inflated_negative_binomial",
        "hurdle_poisson",
        "exponential",
    ],
)
def test_the_ends_are_quantiles_of_responses_under_drawn_parameters(family):
    left = "I(Days + 1)" if family == "exponential" else "Days"
    m = lf.glm(f"{left} ~ Eth + Age", load("quine"), family)
    new, rng = {"Eth": ["A"], "Age": ["F2"]}, np.random.default_rng(0)
    ((low, high),) = interval(m, new, level=0.8).to_numpy()
    rows = m.prediction_rows(open_data(new).first())
    noise = rng.normal(size=(100, m.uncertainty.root.shape[1]))
    draws = m.parameters + np.vstack([noise, -noise]) @ m.uncertainty.root.T
    with np.errstate(all="ignore"):
        laws = [m.family.law(rows.eta(draw), 1.0) for draw in draws]
        for end, share in (low, 0.1), (high, 0.9):
            assert np.mean([law.at_most(np.array([end])) for law in laws]) > share - 0.004
            assert np.mean([law.below(np.array([end])) for law in laws]) < share + 0.004


@pytest.mark.parametrize("family", ["gamma", "poisson"])
def test_small_samples_are_covered_where_the_estimates_alone_fall_short(family):
    rng, x, far = np.random.default_rng(2), np.linspace(0, 1, 10), 2.0

    def truth(x):
        mean = np.exp(4 + 0.5 * x)
        return stats.poisson(mean) if family == "poisson" else stats.gamma(8, scale=mean / 8)

    def coverage(low, high):
        return truth(far).cdf(high) - truth(far).cdf(low - 1e-9)

    ours, naive = [], []
    for _ in range(25):
        m = lf.glm("y ~ x", {"x": x, "y": truth(x).rvs(random_state=rng)}, family, link="log")
        ours.append(coverage(*interval(m, {"x": [far]}, level=0.9).iloc[0]))
        law = m.family.law(m.predict({"x": [far]}, "link").to_numpy()[None], m.dispersion)
        naive.append(coverage(law.quantile(0.05), law.quantile(0.95)))
    assert abs(np.mean(ours) - 0.9) < 3 * stats.sem(ours)
    assert np.mean(naive) < 0.75


def test_grouped_rows_have_intervals_for_their_own_trials():
    girls = load("menarche")
    m = lf.glm("cbind(Menarche, Total - Menarche) ~ Age", girls, "binomial")
    found = interval(m)
    counts = found.mul(girls.Total, axis=0)
    assert_allclose(counts, counts.round())
    assert (girls.Menarche / girls.Total).between(*found.T.to_numpy()).mean() > 0.85
    assert_allclose(interval(m, girls[["Age"]], weights=girls.Total), found)
    assert interval(m, {"Age": [13]}, weights=1).to_numpy().tolist() == [[0, 1]]
    with pytest.raises(lf.DataError, match="weights=1"):
        interval(m, {"Age": [13]})


def test_an_atom_at_zero_can_be_an_end():
    m = lf.glm("art ~ ment", load("bioChemists"), lf.families.Tweedie(power=1.5))
    low, high = interval(m, {"ment": [5]}).iloc[0]
    assert low == 0 and 4 < high < 9


def test_frequencies_chunks_and_missing_rows():
    d = load("airquality")[:30].assign(n=[1, 2, 3] * 10)
    new = pd.DataFrame({"Temp": [60, np.nan, 75]}, index=list("abc"))
    m = lf.glm("Ozone ~ Temp", open_data(d, chunk_rows=7), "gamma", frequency="n")
    repeated = lf.glm("Ozone ~ Temp", d.loc[d.index.repeat(d.n)], "gamma")
    found = interval(m, open_data(new, chunk_rows=1))
    pd.testing.assert_frame_equal(found, interval(repeated, new), rtol=1e-6)
    assert found.conf_low.isna().tolist() == [False, True, False]
    assert interval(m, new[:0]).empty


def test_sampling_weights_are_not_precisions():
    schools = load("apistrat")
    m = lf.lm("api00 ~ meals", schools, survey=lf.SurveyDesign(weights="pw"))
    inside = schools.api00.between(*interval(m, schools[["meals"]]).T.to_numpy())
    assert abs(np.average(inside, weights=schools.pw) - 0.95) < 0.03
    assert_allclose(interval(m), interval(m, schools[["meals"]]))


@pytest.mark.parametrize(
    ("family", "options", "words"),
    [
        ("quasipoisson", {}, "no distribution"),
        ("multinomial", {}, "is a class"),
        ("poisson", {"scale": "link"}, "scale of the response"),
        ("poisson", {"weights": 2}, "has no weight"),
        ("gaussian", {"weights": -1}, "negative"),
        ("gaussian", {"weights": [1, 2]}, "2 values"),
    ],
)
def test_intervals_with_no_meaning_are_refused(family, options, words):
    with pytest.raises(lf.LinkfitError, match=words):
        interval(lf.glm("race ~ age", load("birthwt"), family), **options)
