"""Huge counts have distributions, and huge requests are refused before any work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linkfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")


def counts(mean):
    return {"y": np.round(mean + mean**0.5 * np.linspace(-1, 1, 20))}


@pytest.mark.parametrize("mean", [1e9, 1e11, 1e14])
@pytest.mark.parametrize(
    ("family", "theta"),
    [
        ("poisson", np.inf),
        ("zero_inflated_poisson", np.inf),
        ("hurdle_poisson", np.inf),
        (lf.families.NegativeBinomial(theta=2e9), 2e9),
    ],
)
def test_huge_counts_have_prediction_intervals(family, theta, mean):
    found = lf.predictions(lf.glm("y ~ 1", counts(mean), family), interval="prediction").iloc[0]
    spread = (1.05 * mean * (1 + mean / theta)) ** 0.5
    assert_allclose((found[["conf_low", "conf_high"]] - mean) / spread, [-1.96, 1.96], rtol=2e-3)


@pytest.mark.parametrize("share", [0.001, 0.025, 0.4, 0.975])
def test_the_quantile_of_a_huge_count_is_the_least_that_is_enough(share):
    means = np.array([3, 1e11, 1e13])
    found = lf.families.Poisson(link="identity").law(means[None], 1.0).quantile(share)
    assert (stats.poisson.cdf(found - 1, means) < share).all()
    assert (stats.poisson.cdf(found, means) >= share).all()


def test_a_posterior_draws_huge_counts_at_their_own_size():
    fit = lf.bayes_glm("y ~ 1", counts(1e13), "poisson", method="laplace", seed=0)
    assert_allclose(lf.posterior_predictive(fit, draws=2, seed=0), 1e13, rtol=1e-5)


@pytest.mark.parametrize("method", ["nuts", "laplace", "prior"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"draws": 10**12}, "draws must be a whole number from 25 to 1,000,000"),
        ({"warmup": 10**12}, "warmup must be"),
        ({"chains": 10**9}, "chains must be"),
        ({"draws": 10**6, "chains": 1000}, "more than 4,000,000 draws in all"),
        ({"draws": 10**6}, "more than 100,000,000 values"),
    ],
)
def test_too_many_draws_are_refused(method, options, words):
    births = lf.datasets.load("birthwt")
    with pytest.raises(lf.LinkfitError, match=words):
        lf.bayes_glm("bwt ~ factor(age) * smoke", births, method=method, **options)


@pytest.mark.parametrize(
    "tool", [lf.simulate, lf.posterior_predictive, lf.prior_predictive, lf.predictive_check]
)
def test_too_many_simulations_are_refused(tool):
    fit = lf.bayes_glm("y ~ 1", counts(9), "poisson", method="laplace", seed=0)
    with pytest.raises(lf.OptionError, match="from 1 to 1,000,000"):
        tool(fit, draws=10**7)


def test_too_many_simulated_values_are_refused():
    with pytest.raises(lf.LimitError, match="more than 200,000,000 values"):
        lf.simulate("y ~ x", {"x": range(201)}, "poisson", coefficients=[0, 0], draws=10**6)
