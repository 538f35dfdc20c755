"""The bootstrap: against long runs in R, against refits made one by one, and with every tool."""

import json
import re
import threading
import tracemalloc
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import as_json, flat, run
from fitting.cases import CASES
from large import streamed
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri

import linkfit as lf
from linkfit.fitting.refit import refit_many
from linkfit.inference.resampling.cases import CaseSampler

R = json.loads((Path(__file__).parents[1] / "reference" / "refits.json").read_text())
BIRTHS, QUINE, RECOVERY, SCHOOLS = map(
    lf.datasets.load, ["birthwt", "quine", "recovery", "apistrat"]
)
ENDS = ["conf_low", "conf_high"]


@cache
def births():
    m = lf.glm("low ~ lwt + smoke + factor(race)", BIRTHS, "binomial")
    return m, lf.bootstrap(m, 200, seed=1)


def percentiles(values, level=0.95):
    return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0).T


@pytest.mark.parametrize(
    ("name", "fit", "kind"),
    [
        ("rows", lambda: lf.glm("low ~ lwt + smoke", BIRTHS, "binomial"), None),
        ("clusters", lambda: lf.lm("flexion ~ week", RECOVERY, cluster="patient"), "nonparametric"),
        ("parametric", lambda: lf.glm("Days ~ Eth + Sex", QUINE, "poisson"), "parametric"),
    ],
)
def test_it_agrees_with_boot(name, fit, kind):
    b, se = lf.bootstrap(fit(), 4000, seed=0, kind=kind), np.array(R[name]["se"])
    assert_allclose(b.se, se, rtol=0.04)
    assert np.abs((b.confint().to_numpy() - R[name]["ends"]) / se[:, None]).max() < 0.15


def test_a_survey_is_resampled_within_its_strata():
    m = lf.lm("api00 ~ ell + meals", SCHOOLS, survey=lf.SurveyDesign(strata="stype", weights="pw"))
    assert_allclose(lf.bootstrap(m, 4000, seed=0).se, R["survey"], rtol=0.04)


@pytest.mark.parametrize("ids", [None, "unit"])
def test_rescaling_gives_a_surveys_variance_in_a_domain_of_a_finite_population(ids):
    d = SCHOOLS.assign(unit=np.arange(200) // 2, copies=np.arange(200) % 3 + 1)
    d["share"] = d.stype.map({"E": 0.6, "H": 1.0, "M": 0.1}).astype(float)
    design = lf.SurveyDesign(ids=ids, strata="stype", weights="pw", fpc="share")
    m = lf.lm("api00 ~ 1", d, survey=design, subset="meals > 30", frequency="copies")
    b = lf.bootstrap(m, 4000, seed=0)
    assert_allclose(b.se, m.se, rtol=0.04)
    assert "Rao and Wu" in str(b.errors)


def test_each_draw_is_the_fit_of_its_resample():
    d = CASES[0].data.assign(x=lambda d: d.x.mask(np.arange(120) % 11 == 0), g=list("abcd") * 30)
    d["site"] = [f"site {k * 7 % 40}" for k in range(120)]
    options = {"offset": "log(exposure)", "weights": "weight", "subset": "z > -1.5"}
    m = lf.glm("count ~ x + g", d, "poisson", cluster="site", frequency="copies + 1", **options)
    frequencies = list(CaseSampler.of(m).draw(3, 5))
    expected = [m.update(frequency=each, cluster=None).coef for each in frequencies]
    assert_allclose(lf.bootstrap(m, 3, seed=5).draws, expected, rtol=1e-7)
    times = (frequencies[0] / (d.copies + 1))[m.fitted.index].groupby(d.site)
    assert (times.nunique() == 1).all() and times.first().sum() == times.ngroups


@pytest.mark.parametrize("kind", ["nonparametric", "parametric"])
@pytest.mark.parametrize(
    ("formula", "family", "role"),
    [
        ("low ~ smoke", "binomial", "frequency"),
        ("low ~ smoke", "binomial", "weights"),
        ("race ~ smoke", "ordinal", "weights"),
    ],
)
def test_rows_that_count_cases_are_resampled_as_those_cases(formula, family, role, kind):
    cells = BIRTHS.groupby(["low", "race", "smoke"]).size().rename("n").reset_index()
    m = lf.glm(formula, cells, family, **{role: "n"})
    assert_allclose(lf.bootstrap(m, 500, seed=0, kind=kind).se, m.se, rtol=0.13)


@pytest.mark.parametrize("place", [1, 5, 6, 15, 20], ids=lambda place: str(CASES[place]))
@pytest.mark.filterwarnings("ignore::linkfit.SamplingWarning")
def test_simulated_responses_give_the_models_own_errors(place):
    m = CASES[place].plain
    assert_allclose(lf.bootstrap(m, 150, seed=0, kind="parametric").se, m.se, rtol=0.25)


def test_every_tool_takes_its_uncertainty_from_the_draws():
    m, b = births()
    draws, x = b.draws, pd.get_dummies(BIRTHS.race, drop_first=True, dtype=float)
    x = np.column_stack([np.ones(189), BIRTHS.lwt, BIRTHS.smoke, x])
    assert b.coef.equals(m.coef) and b.fitted.equals(m.fitted) and b.aic == m.aic
    assert_allclose(b.vcov, draws.cov())
    assert_allclose(b.tidy(level=0.9)[ENDS], percentiles(draws, 0.9))
    assert_allclose(b.confint(method="wald").conf_high, b.coef + ndtri(0.975) * b.se)
    assert_allclose(lf.predictions(b)[ENDS], percentiles(expit(draws @ x.T)))

    def risk(smoke):
        return expit(draws @ np.where(np.arange(5) == 2, smoke, x).T).mean(axis=1)

    assert_allclose(lf.marginal_effects(b, "smoke")[ENDS].iloc[0], percentiles(risk(1) - risk(0)))
    ratio = lf.marginal_effects(b, "smoke", comparison="ratio")
    assert_allclose(ratio[ENDS].iloc[0], percentiles(risk(1) / risk(0)), rtol=1e-3)
    found = lf.contrast(b, "smoke - factor(race)[2] = 1").table.iloc[0]
    gaps = draws["smoke"] - draws["factor(race)[2]"]
    assert_allclose(found[ENDS].astype(float), percentiles(gaps))
    assert_allclose(found.p_value, 2 * (gaps > 1).sum() / 201)
    slopes = b.coef.iloc[3:]
    assert_allclose(
        lf.anova(b).statistic.iloc[-1], slopes @ np.linalg.inv(b.vcov.iloc[3:, 3:]) @ slopes
    )


def test_tests_agree_with_intervals_and_are_adjusted():
    _, b = births()
    for level in 0.8, 0.9, 0.95:
        table = b.tidy(level=level)
        assert ((table.p_value < 1 - level) == (table.conf_low * table.conf_high > 0)).all()
    plain, adjusted = (lf.pairwise(b, "race", adjust=each) for each in ("none", "bonferroni"))
    assert_allclose(adjusted.p_value, np.minimum(3 * plain.p_value, 1))
    assert_allclose(adjusted[ENDS], lf.pairwise(b, "race", adjust="none", level=1 - 0.05 / 3)[ENDS])
    strong = lf.bootstrap(lf.lm("api00 ~ meals", SCHOOLS), 50, seed=0)
    assert strong.tidy().p_value.max() < 1e-10


def test_nothing_calls_it_bayesian_and_everything_says_what_it_is(tmp_path):
    b = lf.bootstrap(lf.glm("low ~ smoke", BIRTHS, "binomial"), 50, seed=3)
    page = re.sub(r"base64,[^\"]+", "", lf.report(b, tmp_path / "b.html").read_text("utf-8"))
    effects, caption = lf.table(lf.marginal_effects(b)), lf.plot.coefficients(b).get_supxlabel()
    for text in map(str, [b, lf.table(b), effects, lf.interpret(b), caption, page]):
        assert "bootstrap" in text
        assert not re.search("Bayes|posterior|credible|HDI|delta method|model-based", text)
    assert "lf.bootstrap(m, 50, seed=3" in page
    assert "Corrected" in page and f"{lf.validate(b, seed=0).corrected['auc']:.3f}" in page


def test_update_bootstraps_again():
    m, b = births()
    smaller = b.update(". ~ . - lwt")
    assert smaller.draws.equals(lf.bootstrap(m.update(". ~ . - lwt"), 200, seed=1).draws)
    assert_allclose(lf.anova(smaller, b).statistic[1], (b.coef / b.se)["lwt"] ** 2)
    with pytest.raises(lf.NotApplicableError, match="Bootstrap them all"):
        lf.anova(smaller, m)
    assert lf.cross_validate(b, 2).deviance == lf.cross_validate(m, 2).deviance


def test_infinite_and_aliased_refits_are_counted_and_spoil_nothing_else():
    d = BIRTHS.assign(rare=BIRTHS.index.isin([0, 1, 186, 187]))
    m = lf.glm("low ~ smoke + rare", d, "binomial")
    with pytest.warns(lf.SamplingWarning) as caught:
        b = lf.bootstrap(m, 120, seed=0)
    frequencies = np.array(list(CaseSampler.of(m).draw(120, 0)))
    others, events = frequencies[:, :2].any(axis=1), frequencies[:, 186:188].any(axis=1)
    drawn = b.draws["rare[True]"]
    assert (np.isposinf(drawn) == (events & ~others)).all()
    assert (np.isneginf(drawn) == (others & ~events)).all()
    assert (drawn.isna() == ~(others | events)).all() and drawn.isna().any()
    assert f"In {np.isinf(drawn).sum()} of 120 refits, an estimate is infinite" in str(
        caught[0].message
    )
    assert len(caught) == 2 and "aliased" in repr(b)
    assert np.isfinite(b.draws.smoke).all() and b.se.isna().tolist() == [False, False, True]
    assert b.confint().conf_low["rare[True]"] == -np.inf
    risks = lf.predictions(b, {"smoke": [0], "rare": [True]}).iloc[0]
    assert risks.conf_low == 0 and 0.1 < risks.std_error < 0.5


def test_failures_are_counted_or_if_many_refused():
    d = BIRTHS.assign(ftv=BIRTHS.ftv.clip(upper=4))
    with pytest.warns(lf.SamplingWarning, match=r"\d of 200 refits failed.*No row of positive"):
        b = lf.bootstrap(lf.glm("ftv ~ age", d, "ordinal"), 200, seed=1)
    assert len(b.draws) == 200 and b.draws.age.isna().any() and b.se.notna().all()
    with pytest.raises(lf.ConvergenceError, match="of 20 refits failed, which is too many"):
        lf.bootstrap(lf.glm("ftv ~ age", BIRTHS, "ordinal"), 20, seed=0)


def test_a_smooths_band_allows_for_the_bias_of_smoothing():
    m = lf.lm("I(z + 2 * sin(3 * x)) ~ s(x)", CASES[0].data)
    rough = m.coef.index.str.contains(r"\[\d")
    assert_allclose(lf.bootstrap(m, 400, seed=0).se[rough], m.se[rough], rtol=0.2)


def test_constants_are_drawn_too():
    b = lf.bootstrap(lf.glm("Days ~ Eth", QUINE, "negative_binomial"), 50, seed=0)
    assert_allclose(b.constants["theta"], [b.theta, b.draws.theta.std()])


def test_few_units_are_warned_of():
    m = lf.lm("flexion ~ week", RECOVERY[:60], cluster="patient")
    with pytest.warns(lf.SamplingWarning, match=r"only \d+ clusters to resample"):
        lf.bootstrap(m, 20, seed=0)


def test_a_parametric_bootstrap_is_still_checked_for_overdispersion():
    m = lf.glm("Days ~ Eth", QUINE, "poisson")
    assert "overdispersed" in repr(lf.bootstrap(m, 20, kind="parametric"))
    assert "overdispersed" not in repr(lf.bootstrap(m, 20))


def test_a_seed_gives_the_same_draws_on_any_threads():
    m, _ = births()
    found = lf.bootstrap(m.update(threads=1), 1000)
    assert found.draws.equals(lf.bootstrap(m.update(threads=3), 1000, found.seed).draws)
    assert not found.draws.equals(lf.bootstrap(m, 300).draws)


def test_memory_does_not_grow_with_draws_times_rows():
    m, peaks = lf.lm("y ~ 1", {"y": np.random.default_rng(0).normal(size=4000)}, threads=1), []
    for draws in 140, 280:
        tracemalloc.start()
        lf.bootstrap(m, draws, seed=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 140 * 4000 * 8 / 10


def test_an_interrupt_stops_the_threads_and_clears_the_bar(capsys):
    def vectors():
        yield from np.ones((1000, 189))
        raise KeyboardInterrupt

    m = births()[0].update(threads=2)
    with pytest.raises(KeyboardInterrupt):
        refit_many(m, "frequency", vectors(), count=5000, progress=True)
    assert not [each for each in threading.enumerate() if each.name.startswith("ThreadPool")]
    shown = capsys.readouterr().err
    assert "Refitting" in shown and not shown.rstrip("\r").rpartition("\r")[2].strip()
    lf.bootstrap(m, 5, progress=True)
    assert "/5" in capsys.readouterr().err


def logistic(formula="low ~ smoke", data=BIRTHS, **options):
    with warnings.catch_warnings(action="ignore"):
        return lf.glm(formula, data, "binomial", **options)


@pytest.mark.parametrize(
    ("fit", "kind", "reason"),
    [
        (lambda: births()[1], None, "bootstrapped already"),
        (lambda: logistic("low ~ bwt"), None, "needs finite estimates.*separated"),
        (lambda: logistic(penalty=lf.ElasticNet(0.1)), None, "penalised"),
        (lambda: logistic(cluster=["age", "lwt"]), None, "cross"),
        (lambda: logistic(cluster="age", correlation="exchangeable"), None, "GEE"),
        (lambda: logistic("low ~ smoke | race"), None, "(?i)absorb"),
        (lambda: logistic("low ~ smoke | age", method="conditional"), None, "own intervals"),
        (lambda: logistic(data=streamed(BIRTHS)), None, "all the rows at once"),
        (lambda: logistic("low ~ smoke + (1 | race)"), "nonparametric", "not resampled"),
        (lambda: logistic(cluster="age"), "parametric", "model being wrong"),
        (lambda: lf.glm("ftv ~ 1", BIRTHS, "quasipoisson"), "parametric", "no distribution"),
        (lambda: lf.glm("ftv ~ 1", BIRTHS, "poisson", weights="age"), "parametric", "weights"),
        (lambda: lf.glm("age ~ 1", BIRTHS, "weibull", event="low"), "parametric", "censored"),
        (lambda: logistic("low ~ s(lwt)"), "parametric", "smoothed twice"),
        (logistic, "wild", "no kind of bootstrap 'wild'"),
    ],
)
def test_refusals(fit, kind, reason):
    with pytest.raises(lf.LinkfitError, match=reason):
        lf.bootstrap(fit(), 10, kind=kind)


def test_an_effect_in_clusters_is_tested_as_the_coefficient_that_it_equals():
    b = lf.bootstrap(lf.lm("flexion ~ week + care", RECOVERY, cluster="patient"), 20, seed=1)
    assert_allclose(np.log(lf.marginal_effects(b).p_value), np.log(b.tidy().p_value[1:]), 1e-5)
    assert (lf.anova(b).df_resid < 48).all()
    assert "20 refits are too few" in str(b.summary())
    with pytest.raises(lf.LinkfitError, match="bootstrap standard errors"):
        lf.compare(b, b)


def test_the_command_line_bootstraps_saves_and_validates(tmp_path):
    line = "fit 'low ~ lwt + smoke + factor(race)' birthwt.csv --bootstrap 200 --seed 1"
    found, (m, b) = as_json(f"{line} --validate --save {tmp_path / 'b.json'}"), births()
    assert_allclose([row["conf_low"] for row in found["coefficients"]], b.confint().conf_low)
    assert found["bootstrap"] == {"kind": "nonparametric", "seed": 1, "draws": 200, "failed": 0}
    assert_allclose(
        found["validation"]["auc"]["corrected"], lf.validate(m, seed=1).corrected["auc"]
    )
    assert_allclose(lf.load(tmp_path / "b.json").draws, b.draws)
    _, out, err = run(f"{line} --bootstrap-kind parametric --progress")
    assert "simulated from the model" in flat(out) and "Refitting" in err
    assert "does not go with --bootstrap" in run(f"{line} --bayes")[2]
