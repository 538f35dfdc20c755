"""Posteriors with random effects and smooths: their density, their draws, and the tools on them."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from bayes.exact import assert_matches, load, moments, quietly
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import linkfit as lf
from linkfit.fitting.bayes import multilevel
from linkfit.priors import LKJ, Cauchy, Exponential, HalfNormal, LogNormal, Normal, Uniform

BRIEF = {"draws": 50, "chains": 1, "warmup": 40, "target_accept": 0.8}
SCHOOLS = pd.DataFrame(
    {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18], "g": range(8)}
)
NEW = pd.DataFrame({"x": [0.5, 0.5, -1.0], "g": ["c", "new", None]})


@cache
def rows(count=60):
    random = np.random.default_rng(3)
    g, h = random.integers(4, size=count), random.integers(3, size=count)
    x, z = random.normal(1, size=(2, count))
    eta = 0.4 * x + np.array([-1, 0.2, 0.9, -0.3])[g] + np.array([0.3, -0.3, 0, 0.2])[g] * x
    return pd.DataFrame({"x": x, "z": z, "g": np.array(list("dbca"))[g], "h": h}).assign(
        y=random.normal(eta),
        count=random.poisson(np.exp(eta)),
        event=1 * (random.logistic(eta) > 0),
        copies=random.integers(3, size=count),
    )


@cache
def fitted(response, family):
    return quietly(f"{response} ~ x + (x | g)", rows(), family, **BRIEF)


def drawn_predictors(fit, data):
    """Each draw's linear predictor for rows of known groups, from the export alone."""
    drawn = fit.to_arviz().posterior.isel(chain=0).sel({"g level": data["g"].to_numpy()})
    intercepts, slopes = (
        drawn[name].to_numpy()[:, None] + drawn[f"{name} | g"].to_numpy()
        for name in ("Intercept", "x")
    )
    return intercepts + slopes * data["x"].to_numpy()


def drawn_sds(fit, x):
    """Each draw's sd of a new group's effects at these values."""
    first, second, rho = fit.draws.to_numpy().T[-3:, :, None]
    return np.sqrt(first**2 + 2 * rho * first * second * x + (second * x) ** 2)


# The density


class PreparedError(Exception):
    """Carries a sampler out of a fit, before it draws."""


def prepared(monkeypatch, *arguments, **options):
    def stop(sampler, _):
        raise PreparedError(sampler)

    monkeypatch.setattr(multilevel.MultilevelSampler, "draw", stop)
    with pytest.raises(PreparedError) as caught:
        lf.bayes_glm(*arguments, **options)
    return caught.value.args[0]


def differences(function, point, step=1e-5):
    shifts = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in shifts]) / (2 * step)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_the_density_is_the_joint_one_with_its_jacobian(monkeypatch, family):
    """Three correlated effects, a crossed one, frequencies, and priors that have bounds."""
    data, priors = rows(), {"Intercept": Cauchy(0, 2), "x": Uniform(0, 0.5), "cor": LKJ(1.5)}
    priors |= {"sd(g)": HalfNormal(1), "sd(h)": Uniform(0.1, 2)}
    priors |= {"sigma": Exponential(2)} if family == "gaussian" else {}
    formula = "count ~ x + (x + z | g) + (1 | h)"
    sampler = prepared(monkeypatch, formula, data, family, priors=priors, frequency="copies")
    (pilot, *_), model = sampler.pilots, sampler.model
    g, columns = pd.factorize(data["g"], sort=True)[0], np.c_[np.ones(60), data[["x", "z"]]]

    def natural(coordinates):
        found = pilot.density.locate(coordinates)
        factor, scalar = (each[0] for each in sampler._factors(found.point[None]))
        sds = np.linalg.norm(factor, axis=1)
        correlations = (factor @ factor.T / np.outer(sds, sds))[np.triu_indices(3, 1)]
        sigma = np.exp(found.point[2:3] / 2)[: family == "gaussian"]
        effects = [found.x[each].ravel() for each in model.places]
        coefficients = model.problem.layout.transform @ found.point[:2]
        return np.concatenate([coefficients, sds, correlations, scalar[0], *effects, sigma])

    def joint(coordinates):
        (a, b), sds, rhos, (sd,), by_g, by_h, sigma = np.split(
            natural(coordinates), [2, 5, 8, 9, 21, 24]
        )
        matrix, by_g = np.eye(3), by_g.reshape(3, 4).T
        for pair, rho in zip(combinations(range(3), 2), rhos, strict=True):
            matrix[pair] = matrix[pair[::-1]] = rho
        eta = a + b * data["x"] + (columns * by_g[g]).sum(axis=1) + by_h[data["h"]]
        y = data["count"]
        fit = (
            stats.norm.logpdf(y, eta, sigma) if len(sigma) else stats.poisson.logpmf(y, np.exp(eta))
        )
        terms = (
            fit * data["copies"],
            stats.multivariate_normal.logpdf(by_g, cov=matrix * np.outer(sds, sds)),
            stats.norm.logpdf(by_h, 0, sd),
            stats.cauchy.logpdf(a, 0, 2) - sds @ sds / 2 - 2 * sigma.sum(),
            0.5 * np.linalg.slogdet(matrix)[1],
            np.linalg.slogdet(differences(natural, coordinates))[1],
        )
        return sum(map(np.sum, terms))

    points = np.random.default_rng(0).normal(
        np.pad(pilot.centre, (0, 15)), 0.4, (3, len(pilot.centre) + 15)
    )
    gaps = [pilot.density(point)[0] - joint(point) for point in points]
    assert_allclose(gaps, gaps[0], atol=1e-5)
    slopes = differences(lambda point: pilot.density(point)[0], points[0])
    assert_allclose(pilot.density(points[0])[1], slopes, atol=1e-5)
    if family == "gaussian":  # the effects are exactly standard normal, so can be left out
        outer, effects = np.split(points[0], [-15])
        assert pilot.density(points[0])[0] == pytest.approx(
            pilot.density(outer)[0] - effects @ effects / 2
        )


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (
            "count ~ s(x, k=4) + (1 | g/h)",
            "zero_inflated_negative_binomial",
            {"zero": "~ s(z, k=3)"},
        ),
        ("pmin(count, 2) ~ x + (x || g)", "ordinal", {}),
        ("exp(y) ~ s(x, k=4, by=z) + (1 | g)", "gamma", {"link": "log", "weights": "copies + 1"}),
    ],
)
@np.errstate(all="ignore")
def test_the_gradient_in_other_families(monkeypatch, formula, family, options):
    (pilot, *_) = prepared(monkeypatch, formula, rows(), family, **options).pilots
    coordinates = pilot.reparameterisation
    density = coordinates.transform_density(pilot.density)
    start = np.random.default_rng(0).normal(0.5, 0.5, len(coordinates.centre))
    assert_allclose(density(start)[1], differences(lambda z: density(z)[0], start), atol=1e-5)
    jacobian = differences(lambda z: coordinates.points(z[None])[0][0], start)
    expected = pilot.density(coordinates.points(start[None])[0][0])[0]
    expected += np.linalg.slogdet(jacobian)[1] - np.linalg.slogdet(coordinates.root)[1]
    assert density(start)[0] == pytest.approx(expected, abs=1e-6)


# The draws


def test_the_eight_schools():
    priors = {"Intercept": Normal(0, 5), "sd": Cauchy(0, 5)}
    fit = quietly("y ~ (1 | g)", SCHOOLS, dispersion="~ 0 + offset(log(se^2))", priors=priors)
    y, se = SCHOOLS["y"].to_numpy(), SCHOOLS["se"].to_numpy()

    def log_density(mean, sd):
        own = stats.norm.logpdf(mean, 0, 5) + stats.cauchy.logpdf(sd, 0, 5)
        return own[:, 0] + stats.norm.logpdf(y, mean, np.hypot(sd, se)).sum(axis=1)

    assert_matches(fit.draws.to_numpy(), moments(log_density, [(-15, 25), (0, 50)], points=150))
    assert fit.sampling.divergences == 0
    between = fit.draws["sd(Intercept | g)"].mean() ** 2
    assert lf.icc(fit) == pytest.approx(between / (between + np.mean(se**2)))


def test_a_linear_models_effects_are_drawn_given_each_draws_parameters():
    fit = quietly("y ~ (1 | g)", rows(), **BRIEF | {"draws": 150})
    mean, sigma, sd = fit.draws.to_numpy().T[:, :, None]
    sizes, averages = rows().groupby("g")["y"].agg(["size", "mean"]).to_numpy().T
    precision = sizes / sigma**2 + 1 / sd**2
    effects = fit.to_arviz().posterior["Intercept | g"].to_numpy()[0]
    scores = (effects - sizes * (averages - mean) / sigma**2 / precision) * precision**0.5
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01
    assert_allclose(fit.random_effects()["estimate"], effects.mean(axis=0))
    assert_allclose(fit.random_effects()["std_error"], effects.std(axis=0, ddof=1))


def test_a_smooth_is_near_the_one_that_reml_chooses():
    formula, crashes = "accel ~ s(times, k = 15)", load("mcycle")
    fit, reml = quietly(formula, crashes, **BRIEF), lf.lm(formula, crashes)
    assert lf.smooths(fit)["edf"][0] == pytest.approx(lf.smooths(reml)["edf"][0], abs=1)
    assert np.abs((fit.fitted - reml.fitted) / lf.predictions(reml)["std_error"]).max() < 0.8
    assert "sd(s(times))" in str(fit) and "s(times, k = 15)[3]" not in str(
        fit.summary()._parameters()
    )


def test_a_prior_that_conflicts_with_the_data_does_not_hide_the_larger_mode(monkeypatch):
    """Either the data overrule the prior of the intercept, or the groups' sd absorbs the misfit."""
    data = rows().assign(y=rows()["y"] + 100)
    for width, sd, intercept in (12, 1, 100), (5, 100, 0):
        priors = {"Intercept": Normal(0, width), "sd": HalfNormal(sd), "sigma": HalfNormal(1)}
        (pilot, *_) = prepared(monkeypatch, "y ~ (1 | g)", data, priors=priors).pilots
        assert pilot.location[0] == pytest.approx(intercept, abs=3)


# Priors


def test_default_priors_are_free_of_units_and_origins():
    moved = rows().assign(y=1e3 * rows()["y"] - 7, x=rows()["x"] / 50 + 2000)
    fits = [
        lf.bayes_glm("y ~ x + s(z, k=4) + (x | g)", data, method="prior", draws=25, seed=1)
        for data in (rows(), moved)
    ]
    assert_allclose(1e3 * fits[0].fitted - 7, fits[1].fitted, rtol=1e-6)


def test_priors_are_matched_to_the_narrowest_name():
    priors = {
        "sd": HalfNormal(2),
        "sd(g)": Exponential(3),
        "sd(x|g)": LogNormal(),
        "cor(g)": LKJ(1),
    }
    formula, priors["smooths"] = "y ~ s(z, k=4) + (x + z | g) + (1 | h)", HalfNormal(4)
    fit = lf.bayes_glm(formula, rows(), priors=priors, method="prior", seed=1)
    table = fit.priors.set_index("term")[3:]
    assert table["prior"].to_dict() == {
        "sd(Intercept | g)": Exponential(3),
        "cor(Intercept, x, z | g)": LKJ(1),
        "sd(x | g)": LogNormal(),
        "sd(z | g)": Exponential(3),
        "sd(Intercept | h)": HalfNormal(2),
        "sd(s(z))": HalfNormal(4),
    }
    assert not (table["default"] | table["centred"]).any()
    # Under LKJ(eta), each correlation of three variables has the variance 1 / (2 eta + 2).
    assert_allclose(fit.draws.filter(like="cor(").var(), [0.25] * 3, rtol=0.06)
    assert fit.draws["sd(Intercept | g)"].mean() == pytest.approx(1 / 3, rel=0.05)
    assert fit.update(". ~ . - (1 | h)").priors["term"].tolist()[-2] == "sd(z | g)"


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ (x | g)", {"priors": {"cor": Normal()}}, "take lf.priors.LKJ"),
        ("y ~ (x | g)", {"priors": {"sd": LKJ()}}, "take lf.priors.LKJ"),
        ("y ~ (1 | g)", {"priors": {"sd(h)": HalfNormal()}}, r"not in this model.*'sd\(g\)'"),
        ("y ~ (1 | g)", {"priors": {"sd": Uniform(-2, -1)}}, "has no probability"),
        ("y ~ (1 | g)", {"method": "laplace"}, "too far from normal"),
        ("y ~ s(x)", {"method": "laplace"}, "too far from normal"),
        ("y ~ g + (1 | g)", {}, "is a fixed term"),
        ("y ~ (x + I(2 * x) | g)", {}, "cannot be estimated"),
        ("I(h + x) ~ x + (1 | h)", {}, "fits every row exactly"),
        ("g ~ x + (1 | h)", {"family": "multinomial"}, "cannot have random effects.*lf.glm"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(lf.LinkfitError, match=words):
        lf.bayes_glm(formula, rows(), **options)


def test_variances_that_only_the_priors_separate_are_noted(monkeypatch):
    """Weights are easily mistaken for known variances."""
    options = {"weights": "1 / se^2", "priors": {"sd": Cauchy(0, 5)}}
    (note,) = prepared(monkeypatch, "y ~ (1 | g)", SCHOOLS, **options).notes()
    assert "priors decide" in note.text and "dispersion='~ 0 + offset(log(se^2))'" in note.text


# Tools


def test_components_summarise_the_draws():
    fit = fitted("y", "gaussian")
    table, draws = fit.variance_components(), fit.draws.iloc[:, [3, 4, 5, 2]]
    assert list(table)[3:] == ["estimate", "conf_low", "conf_high", "r_hat", "ess_bulk"]
    assert table["kind"].tolist() == ["sd", "sd", "correlation", "sd"]
    assert_allclose(table["estimate"], draws.mean())
    assert (table["conf_low"].to_numpy() >= draws.min().to_numpy()).all()
    assert f"{(draws.iloc[:, 0] ** 2).mean():.2f}" in str(lf.table(fit))
    assert "Groups: 4 of g" in str(fit) and "cor(Intercept, x | g)" in str(fit)
    assert "Correlation of Intercept, x" in str(lf.table(table))
    assert "credible interval" in str(lf.interpret(fit)).partition("Among the 4 levels")[2]
    (band,) = [c for c in lf.plot.random_effects(fit).axes[0].collections if c.get_gid() == "band"]
    assert np.isin(
        np.array(band.get_segments())[:, :, 0], fit.to_arviz().posterior["Intercept | g"]
    ).all()


def test_predictions_for_known_and_new_groups():
    fit, x = fitted("event", "binomial"), NEW["x"].to_numpy()
    typical = fit.draws[["Intercept", "x"]].to_numpy() @ [np.ones(3), x]
    nodes = np.linspace(-8, 8, 801)
    means = special.expit(typical[..., None] + drawn_sds(fit, x)[..., None] * nodes)
    marginal = means @ special.softmax(-(nodes**2) / 2)
    conditional = np.c_[special.expit(drawn_predictors(fit, NEW[:1])), marginal[:, 1:]]
    expected = {None: conditional, "marginal": marginal, "zero": special.expit(typical)}
    for random, draws in expected.items():
        table = lf.predictions(fit, NEW, random=random)
        assert_allclose(table["estimate"], draws.mean(axis=0))
        assert_allclose(table["std_error"], draws.std(axis=0, ddof=1))
    own = special.expit(drawn_predictors(fit, rows())).mean(axis=0)
    assert_allclose(fit.fitted, own)
    assert lf.r2(fit, "correlation") == pytest.approx(np.corrcoef(own, rows()["event"])[0, 1])


def test_marginal_effects_average_over_each_draws_covariance():
    fit, x = fitted("count", "poisson"), rows()["x"].to_numpy()[:3]

    def means(x):
        typical = fit.draws[["Intercept", "x"]].to_numpy() @ [np.ones(len(x)), x]
        return np.exp(typical + drawn_sds(fit, x) ** 2 / 2).mean(axis=1)

    slopes = (means(x + 1e-6) - means(x - 1e-6)) / 2e-6
    (found,) = lf.marginal_effects(fit, "x", at=rows()[:3]).itertuples()
    assert found.std_error == pytest.approx(slopes.std(ddof=1), rel=1e-5)


def test_a_few_extreme_draws_do_not_decide_a_marginal_count():
    fit, x = fitted("count", "poisson"), np.array([0.0, 8.0])
    typical = fit.draws[["Intercept", "x"]].to_numpy() @ [np.ones(2), x]
    near, far = np.exp(typical + drawn_sds(fit, x) ** 2 / 2).T
    assert far.mean() > 5 * np.median(far)
    table = lf.predictions(fit, {"x": x})
    assert_allclose(table["estimate"], [near.mean(), np.median(far)])
    assert_allclose(fit.predict({"x": x}), table["estimate"])
    assert "median" in table.attrs["note"]


def test_the_probabilities_of_counts_are_means_however_skewed_their_draws():
    fit, new = fitted("count", "poisson"), pd.DataFrame({"x": [6.0], "g": ["c"]})
    drawn = stats.poisson.pmf(np.arange(31), np.exp(drawn_predictors(fit, new)))
    assert (drawn.std(axis=0) > 3 * stats.iqr(drawn, axis=0)).any()
    assert_allclose(lf.count_probabilities(fit, new, up_to=30).iloc[0], drawn.mean(axis=0))
    assert "median" in lf.predictions(fit, new).attrs["note"]


def test_new_responses_have_their_groups_effects_or_new_ones():
    fit, new = fitted("y", "gaussian"), NEW.iloc[[0, 1, 1]]
    sets = lf.posterior_predictive(fit, new, draws=1500, seed=1).to_numpy()
    known, noise = drawn_predictors(fit, NEW[:1]), (fit.draws["sigma"] ** 2).mean()
    shared = (drawn_sds(fit, 0.5) ** 2).mean() + (fit.draws["Intercept"] + fit.draws["x"] / 2).var()
    assert sets[0].mean() == pytest.approx(known.mean(), abs=0.1)
    assert_allclose(sets.var(axis=1), [known.var() + noise, *[shared + noise] * 2], rtol=0.15)
    assert np.cov(sets[1:])[0, 1] == pytest.approx(shared, rel=0.25)
    ends = lf.predictions(fit, NEW.iloc[[0, 1] * 40], interval="prediction", level=0.8)
    widths = (ends["conf_high"] - ends["conf_low"]).to_numpy().reshape(40, 2).mean(axis=0)
    assert_allclose(widths, np.ptp(np.quantile(sets[:2], [0.1, 0.9], axis=1), axis=0), rtol=0.12)
    assert not lf.predictive_check(fit, draws=100, seed=1).problems
    wide = lf.prior_predictive(fit, new, draws=50, seed=1, random="zero")
    assert wide.to_numpy().std() > 2 * sets.std()


def test_loo_pairs_each_draw_with_its_own_effects():
    fit = fitted("count", "poisson")
    expected = stats.poisson.logpmf(rows()["count"], np.exp(drawn_predictors(fit, rows())))
    assert_allclose(fit.to_arviz(log_likelihood=True).log_likelihood["count"][0], expected)
    with pytest.warns(lf.SamplingWarning):
        found = lf.loo(fit)
    assert found.elpd_loo + found.p_loo == pytest.approx(np.log(np.exp(expected).mean(0)).sum())


def test_a_saved_posterior_needs_its_groups_only_to_predict_for_them(tmp_path):
    fit = fitted("event", "binomial")
    loaded = lf.load(fit.save(tmp_path / "m.json"), data=rows())
    assert_frame_equal(lf.predictions(loaded, NEW), lf.predictions(fit, NEW))
    assert_allclose(loaded.fitted, fit.fitted)
    bare = lf.load(fit.save(tmp_path / "bare.json", groups=False))
    assert str(bare) == str(fit)
    assert list(bare.to_arviz().posterior) == list(fit.draws)
    assert_allclose(bare.predict(NEW), fit.predict(NEW, random="marginal"))
    with pytest.raises(lf.MissingRowsError, match="groups=False"):
        bare.random_effects()
    with pytest.raises(lf.MissingRowsError, match="groups=False"):
        lf.load(tmp_path / "bare.json", data=rows())
