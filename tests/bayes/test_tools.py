"""Every tool takes a posterior, and works draw by draw, or says why it cannot."""

import tracemalloc
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from bayes.exact import load, quietly
from numpy.testing import assert_allclose
from responses import response_for
from scipy import special, stats

import linkfit as lf
from linkfit.errors import import_optional
from linkfit.fitting.bayes.psis import pareto_smooth
from linkfit.fitting.estimators import MAXIMUM_LIKELIHOOD
from linkfit.fitting.uncertainty import NormalApproximation, summarise_draws
from linkfit.result import Result

BIRTHS = load("birthwt")


@cache
def logistic():
    return quietly("low ~ lwt + smoke", BIRTHS, "binomial")


def chances(m, data):
    """Rows by draws."""
    return special.expit(
        np.column_stack([np.ones(len(data)), data[["lwt", "smoke"]]]) @ m.draws.T.values
    )


def assert_summarises(table, values, level=0.95):
    values = np.atleast_2d(values)
    hdi = [np.ravel(import_optional("arviz", "This test").hdi(row, level)) for row in values]
    assert_allclose(table["estimate"], values.mean(axis=1))
    assert_allclose(table[["conf_low", "conf_high"]], hdi)


def test_arviz_keeps_coefficients_that_are_named_as_its_dimensions():
    data = dict(
        zip(["y", "chain", "draw"], np.random.default_rng(0).normal(size=(3, 20)), strict=True)
    )
    m = lf.bayes_glm("y ~ chain + draw", data, method="prior", draws=25, seed=1)
    exported = m.to_arviz().prior
    assert list(exported) == ["Intercept", "(chain)", "(draw)", "sigma"]
    assert_allclose(exported["(draw)"].to_numpy().ravel(), m.draws["draw"])


def test_the_table_of_coefficients_agrees_with_arviz():
    m, arviz = logistic(), import_optional("arviz", "This test")
    table, trace = m.tidy(level=0.8), m.to_arviz()
    assert_summarises(table, m.draws.T.values, 0.8)
    assert_allclose(m.vcov, m.draws.cov())
    assert_allclose(m.confint(0.8), table[["conf_low", "conf_high"]])
    theirs = arviz.summary(trace, kind="diagnostics", round_to="none")
    assert_allclose(
        table[["r_hat", "ess_bulk", "mcse"]],
        theirs[["r_hat", "ess_bulk", "mcse_mean"]].astype(float),
    )
    assert "p_value" not in table and trace.sample_stats["diverging"].shape == (2, 700)


def test_ratios_are_summarised_on_the_log_scale():
    m, ends = logistic(), ["estimate", "conf_low", "conf_high"]
    assert_summarises(np.log(m.tidy(exponentiate=True)[ends]), m.draws.T.values)
    assert_allclose(m.tidy(exponentiate=True)["std_error"], m.se)
    assert_summarises(np.log(lf.ratios(m, {"lwt": -10})[ends]), -10 * m.draws["lwt"])
    table, gap = lf.contrast(m, "smoke + 50 * lwt = 0.1").table, m.draws @ [0, 50, 1]
    assert_summarises(table, gap)
    assert table["probability"][0] == (gap > 0.1).mean()


def test_predictions_and_effects_are_worked_out_draw_by_draw():
    m, drawn = logistic(), chances(logistic(), BIRTHS)
    assert_allclose(m.fitted, drawn.mean(axis=1))
    assert_summarises(lf.predictions(m, BIRTHS[:5], level=0.9), drawn[:5], 0.9)
    without, smoking = (chances(m, BIRTHS.assign(smoke=k)).mean(axis=0) for k in (0, 1))
    slope = (drawn * (1 - drawn)).mean(axis=0) * m.draws["lwt"].to_numpy()
    assert_summarises(lf.marginal_effects(m), [slope, smoking - without])
    assert_summarises(lf.average_predictions(m, "smoke"), [without, smoking])
    assert_summarises(lf.pairwise(m, "smoke"), smoking - without)


def test_classifiers_are_judged_on_the_posterior_mean_probability():
    m, event = logistic(), BIRTHS["low"] == 1
    assert (lf.classify(m, 0.3).table.values == pd.crosstab(event, m.fitted > 0.3).values).all()
    pairs = stats.mannwhitneyu(m.fitted[event], m.fitted[~event]).statistic
    assert lf.roc(m).auc == pytest.approx(pairs / event.sum() / (~event).sum())
    assert lf.r2(m) == pytest.approx(m.fitted[event].mean() - m.fitted[~event].mean())


@pytest.mark.parametrize("family", [name for name in lf.families.FAMILIES if "quasi" not in name])
def test_every_family_gives_what_its_draws_would_one_by_one(family):
    support = lf.families.FAMILIES[family].support
    response = response_for(family, "bwt", "ftv", "low", "factor(race)")
    formula, link = (
        f"{response} ~ log(age) + smoke",
        "log" if support == "amounts" else None,
    )
    formula += "" if support == "classes" else " + offset(lwt / 500)"
    m = quietly(formula, BIRTHS[::3], family, link=link, method="laplace", draws=25, chains=1)
    root = np.zeros((m.layout.size, 1))
    singles = [
        Result(
            m.solution,
            m.coefficients,
            NormalApproximation(draw, root),
            m.statistics,
            MAXIMUM_LIKELIHOOD,
            call=m.call,
        )
        for draw in m.uncertainty.values
    ]
    assert_allclose(m.fitted, np.mean([each.fitted for each in singles], axis=0))
    with np.errstate(all="ignore"):
        effects = np.array([lf.marginal_effects(each)["estimate"] for each in singles])
    assert_summarises(lf.marginal_effects(m), effects.T)
    assert lf.posterior_predictive(m, draws=3, seed=1).notna().all(axis=None)
    assert len(lf.predictive_check(m, prior=True, draws=5, seed=1).statistics) == 5
    assert "Priors" in repr(m) and "Checks of" in repr(lf.check(m))


def test_missing_and_undetermined_rows_have_no_prediction():
    with pytest.warns(lf.AliasedWarning):
        m = quietly(
            "low ~ age + twice",
            BIRTHS.assign(twice=2 * BIRTHS["age"]),
            "binomial",
            method="laplace",
        )
    new = {"age": [20, 20, None], "twice": [40, 41, 40]}
    assert lf.predictions(m, new).isna().all(axis=1).tolist() == [False, True, True]
    assert m.predict(new).isna().tolist() == [False, True, True]
    assert m.tidy(exponentiate=True).iloc[2, 1:].isna().all() and "NaN" in repr(m)
    assert lf.marginal_effects(m)["estimate"].isna().all()


def test_the_boundary_of_a_curve_is_each_of_its_crossings():
    x = np.linspace(1, 9, 300)
    y = np.random.default_rng(1).random(300) < special.expit(3 - 8 * (np.log(x) - 1.2) ** 2)
    m = quietly(
        "y ~ log(x) + I(log(x)^2)", {"x": x, "y": y}, "binomial", method="laplace", draws=100
    )
    roots = np.exp([np.sort(np.roots(draw[::-1])) for draw in m.draws.to_numpy()])
    found = lf.decision_boundary(m, "x")
    assert_allclose(found["estimate"], np.median(roots, axis=0), rtol=1e-6)
    assert_allclose(found["std_error"], roots.std(axis=0, ddof=1), rtol=1e-5)


def test_a_quantity_that_few_draws_lack_is_summarised_by_the_rest():
    values = np.tile(np.arange(100.0), (2, 1))
    values[0, :4], values[1, :6] = np.nan, np.nan
    found = np.array(summarise_draws(values, 0.5))
    assert_allclose(found[:, 0], np.ravel(summarise_draws(values[:1, 4:], 0.5)))
    assert np.isnan(found[:, 1]).all()


def test_new_responses_carry_the_uncertainty_of_the_parameters():
    data, new = BIRTHS[::10], {"age": [70]}
    flat = dict.fromkeys(["Intercept", "age"], lf.priors.Normal(0, 1e7))
    m = quietly("bwt ~ age", data, priors=flat | {"sigma": lf.priors.LogNormal(6, 99)})
    exact = lf.predictions(lf.lm("bwt ~ age", data), new, interval="prediction", level=0.8).iloc[0]
    ends, width = exact[["conf_low", "conf_high"]], exact["conf_high"] - exact["conf_low"]
    found = lf.predictions(m, new, interval="prediction", level=0.8).iloc[0]
    assert_allclose(found[ends.index], ends, atol=0.07 * width)
    drawn = lf.posterior_predictive(m, new, draws=700, seed=1).iloc[0]
    assert_allclose(drawn.quantile([0.1, 0.9]), ends, atol=0.1 * width)


def test_predictive_checks_find_what_a_poisson_model_misses():
    fits = [
        quietly("Days ~ Eth + Age", load("quine"), family, method="laplace", draws=200)
        for family in ("poisson", "negative_binomial")
    ]
    poor, good = (lf.predictive_check(m, draws=200, seed=1) for m in fits)
    assert poor.problems == ["sd", "max", "share of zeros"] and good.problems == []
    assert good.replicates.shape == (146, 50) and good.observed.equals(load("quine")["Days"] * 1.0)
    assert "predictive_check" in lf.check(fits[0]).problems
    assert_allclose(
        lf.count_probabilities(fits[1], up_to=0)[0].mean(), good.table["estimate"][3], rtol=0.1
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lf.SamplingWarning)
        table = lf.compare(*fits)
    assert table["delta_elpd"][0] > 4 * table["delta_std_error"][0] and table["weight"][1] > 0.8
    assert table["delta_elpd"][1] == 0 and table["weight"].sum() == pytest.approx(1)


def test_loo_agrees_with_arviz():
    m = logistic()
    ours, trace = lf.loo(m), m.to_arviz(log_likelihood=True)
    rows = stats.bernoulli.logpmf(BIRTHS[["low"]], chances(m, BIRTHS))
    assert_allclose(np.reshape(trace.log_likelihood["low"].values, (-1, 189)), rows.T)
    theirs = import_optional("arviz", "This test").loo(trace, pointwise=True, reff=1.0)
    assert ours.elpd_loo == pytest.approx(
        getattr(theirs, "elpd_loo", None) or theirs.elpd, abs=1e-3
    )
    assert ours.std_error == pytest.approx(theirs.se, rel=0.01)
    assert_allclose(ours.pointwise["pareto_k"], theirs.pareto_k, atol=0.05)


def test_loo_is_what_refitting_gives_and_counts_every_copy():
    """A Poisson mean with a gamma prior predicts a row left out by a negative binomial."""
    y, n, priors = (
        np.array([0, 1, 2, 3, 9]),
        np.array([2, 5, 4, 3, 0]),
        {"mean": lf.priors.Gamma(2, 1)},
    )
    found = lf.loo(quietly("y ~ 1", {"y": y, "n": n}, "poisson", frequency="n", priors=priors))
    exact = np.repeat(stats.nbinom.logpmf(y, 2 + y @ n - y, n.sum() / (n.sum() + 1)), n)
    assert found.elpd_loo == pytest.approx(exact.sum(), abs=0.15)
    assert found.std_error == pytest.approx(exact.std(ddof=1) * len(exact) ** 0.5, rel=0.05)


def test_pareto_k_is_the_shape_of_the_tail():
    uniform = np.random.default_rng(1).random((200, 4000))
    with np.errstate(all="ignore"):
        assert pareto_smooth(-0.8 * np.log(uniform))[1].mean() == pytest.approx(0.8, abs=0.03)
        assert pareto_smooth(np.zeros((1, 100)))[1] == 0


def test_loo_warns_of_a_row_that_it_cannot_leave_out():
    y = np.append(np.linspace(-1, 1, 20), 60)
    with pytest.warns(lf.SamplingWarning, match=r"1 observation \(worst: row"):
        assert lf.loo(quietly("y ~ 1", {"y": y})).unreliable == 1


def test_memory_never_holds_rows_times_draws(monkeypatch):
    monkeypatch.setattr("linkfit.fitting.uncertainty._HELD", 2**16)
    x = np.linspace(-2, 2, 4000)
    data = {"x": x, "y": np.random.default_rng(1).poisson(np.exp(x))}
    m = quietly("y ~ x", data, "poisson", method="laplace", draws=500)
    for tool in lf.predictions, lf.marginal_effects, lf.loo, lambda m: m.fitted:
        tracemalloc.start()
        tool(m)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4000 * 1000 * 8 / 4


@pytest.mark.parametrize(
    "tool",
    [
        lf.anova,
        lf.influence,
        lf.dfbetas,
        lf.goodness_of_fit,
        lambda m: m.aic,
        lambda m: m.confint(method="profile"),
        lambda m: m.residuals("studentized"),
        lambda m: lf.compare(lf.glm(m.formula, BIRTHS, "binomial"), m),
    ],
)
def test_tools_of_the_likelihood_refuse_a_posterior(tool):
    with pytest.raises(lf.NotApplicableError, match="posterior"):
        tool(logistic())


@pytest.mark.parametrize("tool", [lf.loo, lf.predictive_check, lf.prior_predictive])
def test_tools_of_a_posterior_refuse_other_fits(tool):
    with pytest.raises(lf.NotApplicableError, match=r"lf\.bayes_glm"):
        tool(lf.lm("bwt ~ age", BIRTHS))


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("ftv ~ age", {"family": "quasipoisson"}, "has none. Use family='negative_binomial'"),
        ("bwt ~ 0", {}, "no coefficients"),
        ("I(2 * age) ~ age", {}, "fits every row exactly"),
        ("bwt ~ age", {"draws": 2.5}, "draws must be a whole number"),
        ("bwt ~ age", {"chains": 0}, "chains must be a whole number"),
        ("bwt ~ age", {"seed": -1}, "seed must be a whole number"),
        ("bwt ~ age", {"target_accept": 95}, "between 0 and 1"),
        ("bwt ~ age", {"method": "ml"}, "'nuts', 'laplace' or 'prior'"),
        ("bwt ~ age", {"event": "low"}, "no censoring"),
    ],
)
def test_what_has_no_posterior_is_refused(formula, options, words):
    with pytest.raises(lf.LinkfitError, match=words):
        lf.bayes_glm(formula, BIRTHS, **options)
