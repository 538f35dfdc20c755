"""The draws are those of the right posterior, and say so when they may not be."""

import importlib.util
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bayes.exact import SHORT, assert_matches, load, moments, quietly
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from responses import response_for
from scipy import special, stats

import linkfit as lf
from linkfit.fitting.bayes import sample
from linkfit.io.sources import open_data
from linkfit.priors import Beta, Cauchy, Exponential, Gamma, HalfNormal, Laplace, Normal, Uniform

X = np.linspace(0, 1, 16)
BINARY = np.array([0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 1, 1, 0, 1, 1, 1])
COUNTS = np.array([0, 0, 0, 1, 0, 2, 1, 0, 3, 2, 0, 5, 4, 0, 9, 6])
AMOUNTS = np.array([1.2, 0.4, 2.5, 0.9, 1.7, 3.9, 0.6, 1.1])
WEIGHTS = np.array([1, 4, 0.5, 2, 1, 0.25, 3, 1])


def total(*terms):
    return sum(np.sum(term, axis=-1) for term in terms)


def log_prior(prior, x):
    return prior.to_scipy().logpdf(x)


@pytest.mark.parametrize(
    ("prior", "span"),
    [
        (HalfNormal(1), (0, 4)),
        (Beta(2, 1.5), (0, 1)),
        (Uniform(-3, -1), (-3, -1)),
        (Laplace(0, 0.5), (-3, 5)),
    ],
    ids=str,
)
def test_limited_and_kinked_priors_on_a_slope(prior, span):
    def density(a, b):
        rows = stats.bernoulli.logpmf(BINARY, special.expit(a + b * X))
        return total(rows, stats.norm.logpdf(a), log_prior(prior, b))

    priors = {"Intercept": Normal(), "x": prior}
    m = quietly("y ~ x", {"x": X, "y": BINARY}, "binomial", priors=priors)
    assert_matches(m.draws, moments(density, [(-4, 4), span]))
    assert m.sampling.divergences == 0


@pytest.mark.parametrize(
    ("family", "link", "y", "law", "ranges"),
    [
        ("binomial", "log", BINARY, lambda eta: stats.bernoulli(np.exp(eta)), [(-5, 0), (-2, 5)]),
        ("poisson", "identity", COUNTS, stats.poisson, [(0, 2), (-1, 8)]),
    ],
)
def test_a_posterior_against_a_links_bound(family, link, y, law, ranges):
    def density(a, b):
        return total(law(a + b * X).logpmf(y), stats.norm.logpdf([a, b], 0, 3).sum(axis=0))

    priors = dict.fromkeys(["Intercept", "x"], Normal(0, 3))
    m = quietly("y ~ x", {"x": X, "y": y}, family, link=link, priors=priors, target_accept=0.95)
    assert_matches(m.draws, moments(density, ranges, 150))
    assert m.sampling.divergences == 0


def compound(y, mean, dispersion):
    """The Tweedie log-density for a power of 1.5."""
    counts, rate = np.arange(1, 120)[:, None, None], 2 * np.sqrt(mean) / dispersion
    terms = stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(y, counts, scale=mean / rate)
    return special.logsumexp(terms, axis=0)


@pytest.mark.parametrize(
    ("family", "log_density"),
    [
        (lf.families.Gaussian("log"), lambda y, m, d: stats.norm.logpdf(y, m, d**0.5)),
        (lf.families.Gamma("log"), lambda y, m, d: stats.gamma.logpdf(y, 1 / d, scale=m * d)),
        (
            lf.families.InverseGaussian("log"),
            lambda y, m, d: stats.invgauss.logpdf(y, m * d, scale=1 / d),
        ),
        (lf.families.Tweedie(power=1.5), compound),
    ],
    ids=["gaussian", "gamma", "inverse_gaussian", "tweedie"],
)
def test_sigma_is_a_parameter_and_weights_are_precisions(family, log_density):
    priors = {"Intercept": Normal(0, 0.5), "sigma": HalfNormal(1)}

    def density(a, sigma):
        rows = log_density(AMOUNTS, np.exp(a), sigma**2 / WEIGHTS)
        return total(rows, *map(log_prior, priors.values(), (a, sigma)))

    m = quietly("y ~ 1", {"y": AMOUNTS}, family, weights=WEIGHTS, priors=priors)
    assert_matches(m.draws, moments(density, [(-2, 1.5), (0.25, 3)], 40))
    assert m.dispersion == pytest.approx((m.draws["sigma"] ** 2).mean())


def test_theta_takes_its_prior_on_its_own_scale():
    def density(mean, theta):
        rows = stats.nbinom.logpmf(COUNTS, theta, theta / (theta + mean))
        return total(rows, stats.expon.logpdf(mean, scale=2), log_prior(Uniform(0.5, 3), theta))

    priors = {"mean": Exponential(0.5), "theta": Uniform(0.5, 3)}
    m = quietly("y ~ 1", {"y": COUNTS}, "negative_binomial", priors=priors)
    draws = m.draws[["mean", "theta"]]
    np.testing.assert_allclose(draws["mean"], np.exp(m.draws["Intercept"]))
    assert_matches(draws, moments(density, [(0, 9), (0.5, 3)]))
    assert m.theta == pytest.approx(draws["theta"].mean())


def test_thresholds_stay_in_order_around_a_rare_class():
    def density(low, high):
        chances = np.diff(special.expit(np.hstack([low, high])), prepend=0, append=1)
        return total([5, 1, 4] * np.log(chances), stats.norm.logpdf([low, high], 0, 2).sum(axis=0))

    data = {"y": pd.Categorical(list("abc"), ordered=True), "n": [5, 1, 4]}
    m = quietly("y ~ 1", data, "ordinal", frequency="n", priors={"thresholds": Normal(0, 2)})
    assert_matches(m.draws, moments(density, [(-3, 3), (-3, 4)], 200))
    assert (m.draws["a|b"] < m.draws["b|c"]).all() and m.sampling.divergences == 0


def conflicting(formula, width):
    """A coefficient of 100 by the data and 0 by its prior, and its posterior mean by quadrature."""
    column = np.ones(30) if formula == "y ~ 1" else np.tile([-1.0, 1.0], 15)
    y = 100 * column + np.random.default_rng(1).normal(size=30)
    priors = {"Intercept" if formula == "y ~ 1" else "x": Normal(0, width), "sigma": Cauchy(0, 5)}

    def log_density(b, log_sigma):
        squares = ((y - b * column) ** 2).sum(axis=1, keepdims=True) / np.exp(2 * log_sigma)
        prior = log_sigma - (b / width) ** 2 / 2 - np.log1p(np.exp(2 * log_sigma) / 25)
        return (prior - 30 * log_sigma - squares / 2)[:, 0]

    means, sds = moments(log_density, [(-20, 102), (-1, 6)], points=300)
    return (formula, {"x": column, "y": y}), priors, means[0], sds[0]


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + x"])
@pytest.mark.parametrize("width", [5, 7])
def test_of_two_modes_the_one_with_the_mass_is_found(formula, width):
    arguments, priors, mean, sd = conflicting(formula, width)
    m = quietly(*arguments, priors=priors, method="laplace")
    assert m.coef.iloc[0] == pytest.approx(mean, abs=max(0.15 * sd, 0.2))
    assert not any("second mode" in note.text for note in m.notes)


def test_a_narrow_prior_with_heavy_tails_can_outweigh_the_data():
    data = {"x": np.tile([-1, 1], 10), "y": np.tile([2, 5], 10)}
    priors = {"x": lf.priors.StudentT(3, 0, 1e-6)}
    assert abs(quietly("y ~ x", data, "poisson", priors=priors, method="laplace").coef["x"]) < 1e-5


def test_a_second_mode_that_the_draws_miss_is_warned_of():
    arguments, priors, *_ = conflicting("y ~ 1", 6)
    m = quietly(*arguments, priors=priors, draws=50, method="laplace")
    assert any("second mode" in n.text and n.category is lf.SamplingWarning for n in m.notes)


def test_fixed_steps_give_the_exact_posterior_of_a_linear_model():
    """With flat priors, the coefficients are multivariate t about the least-squares fit."""
    formula, data = "bwt ~ age + lwt + smoke + factor(race)", load("birthwt")
    ols = lf.lm(formula, data)
    priors = dict.fromkeys(ols.coef.index, Normal(0, 1e7)) | {"sigma": lf.priors.LogNormal(6, 99)}
    m = lf.bayes_glm(formula, data, priors=priors, seed=1)
    assert m.sampling.target_accept is None and m.sampling.statistics["n_steps"].mean() < 3.5
    assert_allclose((m.coef - ols.coef) / ols.se, 0, atol=0.05)
    assert_allclose(m.se, ols.se * (ols.df_resid / (ols.df_resid - 2)) ** 0.5, rtol=0.06)
    exact = stats.invgamma(ols.df_resid / 2, scale=ols.deviance / 2)
    assert stats.kstest(m.draws["sigma"][::8] ** 2, exact.cdf).pvalue > 0.001


GRADIENT_CASES = [
    *((name, {}) for name, family in lf.families.FAMILIES.items() if "quasi" not in name),
    ("gaussian", {"priors": {"sigma": Uniform(0.1, 9), "x": Gamma(2, 1), "z": Cauchy(0, 1)}}),
    ("binomial", {"link": "identity", "priors": {"x": HalfNormal(0.2), "z": Normal(0, 0.05)}}),
    ("gaussian", {"dispersion": "~ x"}),
    ("poisson", {"link": "sqrt", "default_prior": "student_t"}),
]


@pytest.mark.parametrize(("family", "options"), GRADIENT_CASES)
def test_the_sampler_is_given_the_gradient_of_its_density(family, options, monkeypatch):
    class Seen(Exception):
        pass

    def inspect(density, reparameterisation, *_):
        raise Seen(reparameterisation.transform_density(density), len(reparameterisation.centre))

    monkeypatch.setattr("linkfit.fitting.bayes.fit.sample", inspect)
    columns = {"trials": BINARY, "counts": COUNTS, "amounts": COUNTS + 0.5, "n": np.arange(16) % 3}
    columns["classes"] = pd.Categorical(np.minimum(COUNTS, 2), ordered=True)
    data = open_data({"x": X, "z": np.cos(9 * X), **columns}, chunk_rows=7)
    with pytest.raises(Seen) as seen:
        lf.bayes_glm(f"{response_for(family)} ~ x + z", data, family, frequency="n", **options)
    density, size = seen.value.args
    point, steps = np.random.default_rng(1).normal(0, 0.3, size), 1e-5 * np.eye(size)
    slopes = [(density(point + step)[0] - density(point - step)[0]) / 2e-5 for step in steps]
    assert_allclose(density(point)[1], slopes, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["logistic", "poisson", "gaussian", "zero_inflated"])
def test_simulation_based_calibration(name):
    path = Path(__file__).parents[2] / "benchmarks" / "calibration.py"
    spec = importlib.util.spec_from_file_location("calibration", path)
    spec.loader.exec_module(calibration := importlib.util.module_from_spec(spec))
    shares, _ = calibration.ranks(calibration.CASES[name], 20, kept=19, thinning=2, warmup=40)
    assert calibration.uniformity(shares)["p_value"].min() > 0.002


def test_a_seed_repeats_the_run_on_any_number_of_threads(monkeypatch):
    arguments = "y ~ x", {"x": X, "y": BINARY}, "binomial"
    first = quietly(*arguments, draws=50, seed=None)
    monkeypatch.setattr(sample, "_THREADED", 0)
    again = quietly(*arguments, draws=50, seed=first.sampling.seed)
    assert_frame_equal(first.draws, again.draws, check_exact=True)
    assert not first.draws.equals(again.update(method="prior").draws)
    assert not first.draws.equals(quietly(*arguments, draws=50, seed=None).draws)


def test_short_chains_are_warned_of_and_the_warning_is_kept():
    with pytest.warns(lf.SamplingWarning) as caught:
        m = lf.bayes_glm("y ~ x", {"x": X, "y": BINARY}, "binomial", draws=25, seed=1)
    texts = [str(each.message) for each in caught]
    assert any("effective sample size" in text and "Set draws=" in text for text in texts)
    assert any("R-hat" in text for text in texts)
    assert texts == [note.text for note in m.notes] and "Warning: The" in repr(m)


def test_divergences_are_warned_of_or_else_sampled_away():
    arguments = "y ~ x", {"x": X, "y": X > 0.5}, "binomial"
    options = {**SHORT, "draws": 150, "priors": dict.fromkeys(["Intercept", "x"], Normal(0, 100))}
    with pytest.warns(lf.SamplingWarning) as caught:
        rash = lf.bayes_glm(*arguments, target_accept=0.4, **options)
    assert f"{rash.sampling.divergences} of 300 draws diverged" in str(caught[0].message)
    assert "target_accept=0.99" in str(caught[0].message)
    careful = quietly(*arguments, **options)
    assert careful.sampling.divergences == 0 and careful.sampling.target_accept > 0.8


def test_chains_that_mix_slowly_are_lengthened_and_thinned(monkeypatch):
    run, lengths = sample._run, []

    def recorded(density, size, settings, rows):
        lengths.append(settings.draws)
        return run(density, size, settings, rows)

    monkeypatch.setattr(sample, "_run", recorded)
    monkeypatch.setattr("linkfit.fitting.bayes.fit._AMPLE", 50)
    m = quietly("y ~ 1", {"y": BINARY}, "binomial", draws=25, warmup=40)
    assert lengths == [25, 100] and m.draws.shape == (50, 1)
    assert {each.shape for each in m.sampling.statistics.values()} == {(2, 25)}
    b, lp = m.draws["Intercept"], m.sampling.statistics["lp"].ravel()
    exact = 8 * special.log_expit(b) + 8 * special.log_expit(-b) - (b / 2.5) ** 2 / 2
    assert np.ptp(exact - lp) < 1e-8


def test_ctrl_c_stops_the_chains_and_returns_no_fit(request):
    # A background job inherits SIGINT as ignored, and Python then installs no handler.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    arguments = "y ~ x", {"x": X, "y": BINARY}, "binomial"
    quietly(*arguments, draws=25)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        lf.bayes_glm(*arguments, draws=10**6, chains=1, progress=False)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


def test_the_laplace_approximation_of_large_data_is_the_maximum_likelihood_fit():
    random = np.random.default_rng(2)
    x = random.normal(size=20_000)
    data = {"x": x, "y": random.gamma(4, np.exp(1 + 0.3 * x) / 4)}
    m = lf.bayes_glm("y ~ x", data, "gamma", link="log", method="laplace", draws=250, seed=1)
    ml = lf.glm("y ~ x", data, "gamma", link="log")
    assert_matches(m.draws[["Intercept", "x"]], (ml.coef.to_numpy(), ml.se.to_numpy()))
    assert m.sigma == pytest.approx(0.5, rel=0.02) and m.sampling.approximation.efficiency > 0.98


def test_a_poor_laplace_approximation_is_warned_of():
    with pytest.warns(lf.SamplingWarning, match="Pareto k.*method='nuts'"):
        priors = {"x": Normal(0, 100)}
        lf.bayes_glm(
            "y ~ x", {"x": X, "y": X > 0.5}, "binomial", priors=priors, **SHORT, method="laplace"
        )


def test_only_sampling_needs_the_extra():
    code = """
import sys
import linkfit as lf
assert not {"nutpie", "arviz"} & set(sys.modules)
sys.modules["nutpie"] = sys.modules["arviz"] = None
m = lf.bayes_glm("low ~ age", lf.datasets.load("birthwt"), "binomial", method="laplace", seed=1)
repr(m), lf.loo(m)
m.update(method="nuts")
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "DependencyError: Sampling needs ArviZ, which is not installed." in run.stderr
    assert 'pip install ".[bayes]"' in run.stderr
