"""Proportions, truncated counts, survival times, Tweedie amounts and modelled dispersion."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import linkfit as lf
from linkfit.families.stirling import stirling_error
from linkfit.families.varying_trials import VaryingTrials
from linkfit.present.plot.survival import KaplanMeier

R = json.loads((Path(__file__).parents[1] / "reference" / "more_families.json").read_text())
load = lf.datasets.load
AIR = load("airquality").dropna(subset="Ozone").eval("share = Ozone / 200")
QUINE, LUNG, AUTHORS = load("quine"), load("lung"), load("bioChemists").query("art > 0")
TRIALS = "cbind(Days, 190 - Days) ~ Eth + Sex"

GLMMTMB = {
    "beta": ("share ~ Temp + Wind", AIR, None),
    "beta_binomial": (TRIALS, QUINE, None),
    "truncated_poisson": ("art ~ kid5 + ment", AUTHORS, None),
    "truncated_negative_binomial": ("art ~ kid5 + ment", AUTHORS, None),
    "gaussian_dispersion": ("Ozone ~ Temp + Wind", AIR, "~ Wind"),
    "gamma_dispersion": ("Ozone ~ Temp + Wind", AIR, "~ Temp"),
    "beta_dispersion": ("share ~ Temp + Wind", AIR, "~ Wind"),
    "negative_binomial_dispersion": ("Days ~ Eth + Sex", QUINE, "~ Eth"),
    "beta_binomial_dispersion": (TRIALS, QUINE, "~ Eth"),
}


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    table = pd.DataFrame({"x": x, "g": list("abcd") * 50, "w": random.integers(1, 5, 200)})
    return table.assign(
        measure=x + random.normal(size=200) * np.exp(x / 2),
        time=random.weibull(1.6, 200) * np.exp(x / 2),
        event=random.random(200) < 0.7,
        loss=random.gamma(2 * random.poisson(np.exp(np.sin(2 * x))), 1),
        hits=random.binomial(10, random.beta(2, 3, 200)),
        share=random.beta(*special.expit([2 * x, -2 * x]) * 12 + 0.1),
    )


@pytest.mark.parametrize("key", GLMMTMB)
def test_the_fit_is_glmmtmbs(key):
    (formula, data, dispersion), expected = GLMMTMB[key], R[key]
    link = "log" if key.startswith("gamma") else None
    m = lf.glm(formula, data, key.removesuffix("_dispersion"), link=link, dispersion=dispersion)
    shapes = list(m.constants.values())
    assert_allclose([*m.coef, *(-np.log(v) for v, _ in shapes)], expected["parameters"], 1e-7)
    assert_allclose([*m.se, *(se / value for value, se in shapes)], expected["se"], 1e-6)
    assert_allclose([m.loglik, m.aic], [expected["loglik"], expected["aic"]], 1e-10)
    assert_allclose(m.fitted[:3], expected["fitted"], 1e-4)  # before R's fit was finished


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_beta_is_betareg(link):
    m, expected = lf.glm("share ~ Temp + Wind", AIR, "beta", link=link), R[f"beta_{link}"]
    for name in "coef", "theta", "loglik", "aic":
        assert_allclose(getattr(m, name), expected[name], rtol=1e-5)
    assert_allclose(m.residuals("pearson")[:3], expected["pearson"], rtol=1e-4)


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
def test_times_are_survregs(family):
    m, expected = lf.glm("time ~ age + sex", LUNG, family, event="status"), R[family]
    found = {name: getattr(m, name) for name in ("coef", "se", "loglik", "aic")} | {
        "sigma": m.constants["sigma"],
        "median": m.predict(scale="median")[:3],
        "residuals": m.residuals()[:6],
        "robust": m.update(vcov="HC0").se,
    }
    for name, value in found.items():
        assert_allclose(value, expected[name], rtol=1e-7, err_msg=name)
    assert_allclose(lf.r2(m), -np.expm1(2 * (expected["null_loglik"] - m.loglik) / m.nobs))


def test_an_estimated_power_is_glmmtmbs_and_is_then_taken_as_known():
    m, expected = lf.glm("Days ~ Eth + Sex", QUINE, "tweedie"), R["tweedie"]
    (power, error), (phi, _) = m.constants["power"], m.constants["phi"]
    assert_allclose([*m.coef, np.log(phi), special.logit(power - 1)], expected["parameters"], 1e-6)
    assert_allclose(error / (power - 1) / (2 - power), expected["se"][-1], 1e-5)
    assert_allclose([m.loglik, m.aic], [expected["loglik"], expected["aic"]], 1e-9)
    given = m.update(family=lf.families.Tweedie(power=power))
    pd.testing.assert_frame_equal(m.tidy(), given.tidy())
    smaller = m.update(". ~ . - Eth")
    assert smaller.constants["power"][0] != power
    assert_allclose(lf.anova(smaller, m).p_value[1], lf.anova(given).p_value[0])


def test_a_smooth_is_as_wiggly_with_the_power_estimated(rows):
    m = lf.glm("loss ~ s(x)", rows, "tweedie")
    given = m.update(family=lf.families.Tweedie(power=m.constants["power"][0]))
    assert_allclose(m.fitted, given.fitted, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("measure ~ x", {"dispersion": "~ x"}),
        ("time ~ x", {"family": "gamma", "link": "log", "dispersion": "~ x"}),
    ],
)
def test_a_weight_divides_the_dispersion_unless_it_is_a_sampling_weight(rows, formula, options):
    weighted = lf.glm(formula, rows, weights="w", **options)
    offset = weighted.update(weights=None, dispersion="~ x + offset(-log(w))")
    assert_allclose([weighted.coef, weighted.se], [offset.coef, offset.se], rtol=1e-7)
    assert_allclose(weighted.loglik, offset.loglik)
    assert_allclose(*(m.residuals("quantile", seed=1) for m in (weighted, offset)), atol=1e-6)
    sampled = lf.glm(formula, rows, survey=lf.SurveyDesign(weights="w"), **options)
    assert_allclose(sampled.coef, lf.glm(formula, rows, frequency="w", **options).coef, rtol=1e-7)


def test_a_tweedie_weight_is_an_exposure(rows):
    m = lf.glm("loss ~ x", rows, "tweedie", weights="w")
    (p, _), (phi, _) = m.constants["power"], m.constants["phi"]
    mean, scale, n = m.fitted.to_numpy(), phi / rows.w.to_numpy(), np.arange(1, 200)[:, None]
    rate, y = mean ** (2 - p) / (2 - p) / scale, rows.loss.to_numpy()
    amounts = stats.gamma(n * (2 - p) / (p - 1), scale=scale * (p - 1) * mean ** (p - 1))
    density = (stats.poisson.pmf(n, rate) * amounts.pdf(y + (y == 0))).sum(axis=0)
    assert_allclose(m.loglik, np.where(y == 0, -rate, np.log(density)).sum())


def test_a_constant_dispersion_is_the_plain_fit_and_is_nested_in_a_formula(rows):
    plain = lf.lm("measure ~ x", rows)
    constant, m = plain.update(dispersion="~ 1"), plain.update(formulas={"dispersion": "~ x"})
    assert_allclose([*constant.coef[:2], constant.aic], [*plain.coef, plain.aic])
    assert_allclose(lf.anova(constant, m).statistic[1], 2 * (m.loglik - plain.loglik))
    assert m.update(dispersion=None).coef.equals(plain.coef)
    with pytest.raises(lf.NotApplicableError, match="dispersion='~ 1'"):
        lf.anova(plain, m)


def test_the_exponential_is_nested_in_the_weibull():
    m = lf.glm("time ~ sex", LUNG, "weibull", event="status")
    plain = m.update(family="exponential")
    assert_allclose(lf.anova(plain, m).p_value[1], stats.chi2.sf(2 * (m.loglik - plain.loglik), 1))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_response_changes_no_slope_of_a_spread(rows, unit):
    def fits(table):
        tweedie = lf.glm("loss ~ x", table, "tweedie")
        spread = lf.glm("measure ~ x", table, dispersion="~ x").coef["dispersion~x"]
        weibull = lf.glm("time ~ x", table, "weibull", event="event")
        return spread, tweedie.constants["power"][0], *weibull.constants["sigma"]

    scaled = rows.assign(**rows[["loss", "measure", "time"]] * unit)
    assert_allclose(fits(scaled), fits(rows), rtol=1e-6)


def test_a_posterior_takes_a_formula_for_the_dispersion(rows):
    m = lf.bayes_glm("measure ~ x", rows, dispersion="~ x", method="laplace", draws=500, seed=1)
    best = lf.glm("measure ~ x", rows, dispersion="~ x")
    assert (abs(m.coef - best.coef) < 0.3 * best.se).all()


def test_responses_are_simulated_from_chosen_coefficients():
    new = {"x": np.linspace(-1, 1, 3000)}
    truth = [0.5, 1, -2, 1]
    y = lf.simulate("y ~ x", new, "beta", coefficients=truth, dispersion="~ x", seed=1)
    m = lf.glm("y ~ x", {**new, "y": y}, "beta", dispersion="~ x")
    assert (abs(m.coef - truth) < 3 * m.se).all()


# Random effects


def marginal_loglik(m, rows, log_density):
    """Integrate each group's likelihood over its intercept, on a fine grid."""
    effects, sd = np.linspace(-8, 8, 801), m.variance_components(method="wald").estimate[0]
    eta = (m.coef["Intercept"] + m.coef["x"] * rows.x.to_numpy()) + sd * effects[:, None]
    sums = pd.DataFrame(log_density(eta).T).groupby(rows.site.to_numpy()).sum().to_numpy()
    return special.logsumexp(sums + special.log_softmax(-(effects**2) / 2), axis=1).sum()


@pytest.fixture
def sites(rows):
    site = np.arange(200) % 23
    shift = np.random.default_rng(1).normal(scale=0.7, size=23)[site]
    return rows.assign(site=site, time=rows.time * np.exp(shift), measure=rows.measure + shift)


@pytest.mark.parametrize(
    ("family", "error"), [("weibull", stats.gumbel_l), ("lognormal", stats.norm)]
)
def test_censored_times_with_a_random_intercept(sites, family, error):
    m = lf.glm("time ~ x + (1 | site)", sites, family, event="event")
    sigma, log_time = m.constants["sigma"][0], np.log(sites.time.to_numpy())

    def log_density(eta):
        law = error(eta, sigma)
        return np.where(sites.event, law.logpdf(log_time) - log_time, law.logsf(log_time))

    assert_allclose(m.loglik, marginal_loglik(m, sites, log_density), atol=1e-4)
    between = m.variance_components(method="wald").estimate[0] ** 2
    assert_allclose(lf.icc(m), between / (between + error(scale=sigma).var()))


def test_a_constant_dispersion_beside_random_effects_is_the_linear_mixed_model(sites):
    m = lf.lm("measure ~ x + (1 | site)", sites, dispersion="~ x")
    constant, plain = m.update(dispersion="~ 1"), m.update(dispersion=None, method="ml")
    assert_allclose([*constant.coef[:2], constant.aic], [*plain.coef, plain.aic], rtol=1e-6)
    assert_allclose(lf.anova(m).statistic.iloc[-1], 2 * (m.loglik - plain.loglik), rtol=1e-6)


# Limits


@pytest.mark.parametrize(
    ("family", "limit", "seed"),
    [("beta_binomial", "binomial", 37), ("negative_binomial", "poisson", 34)],
)
def test_prediction_intervals_near_an_infinite_theta_are_those_of_the_limit(family, limit, seed):
    random, has_trials = np.random.default_rng(seed), limit == "binomial"
    data = {"y": random.binomial(40, 0.5, 100) if has_trials else random.poisson(20, 100)}
    m = lf.glm("cbind(y, 40 - y) ~ 1" if has_trials else "y ~ 1", data, family)
    assert m.constants["theta"][1] > 10 * m.theta
    found, expected = (
        lf.predictions(each, {"y": [20]}, interval="prediction")[["conf_low", "conf_high"]]
        for each in (m, m.update(family=limit))
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("hits", "theta", "left"),
    [("round(10 * plogis(x))", np.inf, "cbind({0}, 10 - {0})"), ("10 * event", 0, "event")],
)
def test_a_precision_at_either_end_gives_a_binomial_fit(rows, hits, theta, left):
    with pytest.warns(lf.BoundaryWarning, match="precision theta is"):
        m = lf.glm(f"cbind({hits}, 10 - {hits}) ~ x", rows, "beta_binomial")
    limit = lf.glm(f"{left.format(hits)} ~ x", rows, "binomial")
    assert m.theta == theta
    assert_allclose([*m.coef, *m.se, m.loglik], [*limit.coef, *limit.se, limit.loglik], rtol=1e-6)


def test_a_power_at_its_upper_limit_gives_the_gamma_fit(rows):
    with pytest.warns(lf.BoundaryWarning, match="upper limit of 2"):
        m = lf.glm("exp(measure) ~ x", rows, "tweedie")
    gamma = m.update(family="gamma", link="log")
    assert_allclose(m.constants["power"], [2, np.nan])
    assert_allclose([m.coef, m.se], [gamma.coef, gamma.se], rtol=1e-6)
    assert_allclose(m.loglik, gamma.update(dispersion="~ 1").loglik)


def test_counts_take_the_power_to_its_lower_limit(rows):
    with pytest.warns(lf.BoundaryWarning, match="lower limit of 1.01"):
        m = lf.glm("y ~ x", rows.assign(y=np.random.default_rng(0).poisson(2, 200)), "tweedie")
    assert m.constants["power"][0] == 1.01


@pytest.mark.filterwarnings("ignore::linkfit.BoundaryWarning")
def test_a_tiny_dispersion_is_found():
    y = 100 + np.random.default_rng(0).normal(size=30)
    assert_allclose(lf.glm("y ~ 1", {"y": y}, "tweedie").aic, lf.lm("y ~ 1", {"y": y}).aic, atol=3)


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
def test_a_group_with_no_events_lives_for_ever(rows, family):
    with pytest.warns(lf.SeparationWarning, match="where g is 'b', the time is censored"):
        m = lf.glm("time ~ g + x", rows, family, event="event & g != 'b'")
    rest = lf.glm("time ~ g + x", rows[rows.g != "b"], family, event="event")
    assert m.coef["g[b]"] == np.inf == m.predict(rows[1:2], "median").item()
    assert_allclose([m.coef.drop("g[b]"), m.se.drop("g[b]")], [rest.coef, rest.se], rtol=1e-6)
    assert np.isfinite(m.residuals("quantile", seed=1)).all()


def test_a_group_of_ones_has_a_truncated_rate_of_zero(rows):
    with pytest.warns(lf.SeparationWarning, match="where g is 'b', y is 1"):
        m = lf.glm("y ~ g", rows.assign(y=1 + rows.hits * (rows.g != "b")), "truncated_poisson")
    assert m.coef["g[b]"] == -np.inf and m.fitted[1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("formula", "options", "count"),
    [
        ("plogis(x) ~ x", {"family": "beta"}, 200),
        ("exp(x) ~ x", {"family": "weibull"}, 200),
        ("ifelse(g == 'b', 0.3, measure) ~ g", {"dispersion": "~ g"}, 50),
        ("measure ~ I(x == max(x))", {"dispersion": "~ I(x == max(x))"}, 1),
    ],
)
def test_an_unbounded_likelihood_is_explained(rows, formula, options, count):
    with pytest.raises(lf.ConvergenceError, match=f"no spread at all, in {count} of 200 rows"):
        lf.glm(formula, rows, **options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("hits / 10 ~ x", {"family": "beta"}, "exactly 0 or 1.*quasibinomial.*beta_binomial"),
        ("100 * share ~ x", {"family": "beta"}, "Divide a percentage"),
        ("share ~ x", {"family": "beta", "link": "log"}, "does not keep the mean between"),
        ("event ~ x", {"family": "beta_binomial"}, "a single trial in every row"),
        ("hits ~ x", {"family": "truncated_poisson"}, "counts of 1 or more.*hurdle_poisson"),
        ("time ~ x", {"family": "weibull", "event": "x > 9"}, "censored in every row"),
        ("Surv(time, event) ~ x", {"family": "weibull"}, "time alone as the response, with event="),
        ("0 * loss ~ x", {"family": "tweedie"}, "0 in every row"),
        ("hits ~ x", {"family": "poisson", "dispersion": "~ x"}, "takes no formula for its disp"),
        ("measure ~ x", {"dispersion": 2.0}, "modelled by a formula"),
        (
            "hits ~ x",
            {"family": lf.families.NegativeBinomial(theta=2), "dispersion": "~ x"},
            "fixes the dispersion",
        ),
    ],
)
def test_refusals_give_the_choices(rows, formula, options, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.glm(formula, rows, **options)


# Advice


@pytest.mark.parametrize(
    ("formula", "options", "check", "remedy"),
    [
        ("cbind(hits, 10 - hits) ~ x", {"family": "binomial"}, "overdispersion", "beta_binomial"),
        ("w ~ x", {"family": "poisson"}, "missing_zeros", "truncated_poisson"),
        ("share ~ x", {}, "impossible_values", "beta"),
        ("loss ~ x", {}, "impossible_values", "tweedie"),
        ("time ~ x", {"family": "exponential", "event": "event"}, "changing_hazard", "weibull"),
        ("measure ~ x + g", {}, "unequal_dispersion", "~ x"),
        ("time ~ x", {"family": "lognormal"}, "skewed_residuals", "weibull"),
        ("w ~ x + (1 | g)", {"family": "poisson"}, "missing_zeros", "truncated_poisson"),
        ("measure ~ x + (1 | g)", {}, "unequal_dispersion", "~ x"),
    ],
)
@pytest.mark.filterwarnings("ignore:The fit is singular")
def test_the_checks_recommend_a_model_that_passes_them(rows, formula, options, check, remedy):
    m, option = lf.glm(formula, rows, **options), "dispersion" if "~" in remedy else "family"
    assert f"{option}={remedy!r}" in lf.check(m).table.set_index("check").message[check]
    assert check not in lf.check(m.update(**{option: remedy})).problems


@pytest.mark.parametrize("true", ["weibull", "lognormal"])
def test_censoring_neither_hides_a_wrong_family_nor_condemns_the_right_one(true):
    random = np.random.default_rng(0)
    time = random.weibull(1.4, 1000) if true == "weibull" else random.lognormal(0, 0.8, 1000)
    end = random.exponential(2, 1000)
    data = {"time": np.minimum(time, end), "event": time < end}
    for family in "weibull", "lognormal":
        found = lf.check(lf.glm("time ~ 1", data, family, event="event")).problems
        assert found == ["skewed_residuals"] * (family != true)


# The pieces


def test_stirlings_error_is_the_same_for_few_values_and_for_many():
    x = np.geomspace(1e-200, 1e3, 3000)
    pieces = np.hstack([stirling_error(piece) for piece in np.split(x, 10)])
    assert_allclose(stirling_error(x), pieces, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("trials", [7, 3000])
@pytest.mark.parametrize(("a", "b"), [(0.3, 2), (40, 9), (2e4, 3e5)])
def test_the_beta_binomial_law_is_scipys(trials, a, b):
    exact = stats.betabinom.pmf(np.arange(trials + 1), trials, a, b).cumsum()
    counts = exact.searchsorted(levels := np.array([0.01, 0.4, 0.99]))
    law = VaryingTrials(*np.full((3, 3), [[trials], [a], [b]], dtype=float))
    assert_allclose(law.at_most(counts / trials), exact[counts], atol=1e-7)
    assert_allclose(law.quantile(levels), counts / trials)


def test_kaplan_meier_is_survfit():
    women = LUNG[LUNG.sex == 2]
    found = KaplanMeier.of(women.time, women.status, np.ones(len(women)), special.ndtri(0.975))
    places = found.time.searchsorted([100, 300, 700], side="right") - 1
    assert_allclose(np.array(found[1:])[:, places], list(R["kaplan_meier"].values()))


def test_the_plot_averages_each_groups_fitted_curves():
    m = lf.glm("time ~ age + sex", LUNG, "weibull", event="status")
    figure = lf.plot.survival(m, "sex", ax=Figure())
    times, drawn = figure.findobj(lambda each: each.get_gid() == "fitted")[1].get_data()
    scales = np.exp(m.predict(scale="link")[LUNG.sex == 2].to_numpy())
    curves = np.exp(-((times[:, None] / scales) ** (1 / m.constants["sigma"][0])))
    assert_allclose(drawn, curves.mean(axis=1))
    with pytest.raises(lf.NotApplicableError, match="no survival curve"):
        lf.plot.survival(lf.lm("time ~ age", LUNG), ax=Figure())
