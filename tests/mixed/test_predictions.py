"""Predictions from mixed models, against R and against integrals worked by brute force."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from large import dask_frame, pretend_cluster, streamed
from mixed.shown import data, fitted, flat
from numpy.testing import assert_allclose
from scipy import special, stats

import linkfit as lf
from linkfit.families.averaged import AveragedFamily

R = json.loads((Path(__file__).parents[1] / "reference/mixed_predictions.json").read_text())
NODES = np.linspace(-12, 12, 4001)
WEIGHTS = special.softmax(-(NODES**2) / 2)
OWLS = "calls ~ food + arrival + offset(log(brood)) + (1 | nest)"


def some(table):
    return table.iloc[np.linspace(0, len(table) - 1, 8).astype(int)]


def sd_of(fit):
    return fit.random.groups[0].sds[0]


@cache
def owls(family, **options):
    return lf.glm(OWLS, data("owls"), family, quadrature=1, **options)


@cache
def crossed():
    rows = data("reading").query("(item + subject) % 3 != 0")
    return lf.lm("time ~ load + cue + (1 | item) + (1 + load + cue | subject)", rows)


@cache
def split_plot():
    rows = data("cake").query("(index + 1) % 7 != 0")
    return lf.lm("angle ~ recipe * temp + (1 | replicate) + (1 | replicate:recipe)", rows)


def assert_as_r(table, key, tolerance=1e-5):
    assert_allclose(table["estimate"], R[key]["fit"], tolerance)
    assert_allclose(table["std_error"], R[key]["se.fit"], tolerance)


def test_predictions_and_their_errors_are_those_of_lme4():
    sleep = some(data("sleep"))
    assert_as_r(lf.predictions(fitted("sleep"), sleep), "slopes")
    assert_as_r(lf.predictions(fitted("sleep"), sleep[["Days"]], random="zero"), "slopes_zero")
    assert_as_r(lf.predictions(crossed(), data("reading").iloc[np.r_[:6, 100:106]]), "crossed")
    assert_as_r(lf.predictions(split_plot(), some(data("cake"))), "split_plot")


def test_zero_inflated_predictions_are_those_of_glmmtmb():
    fit, rows = owls("zero_inflated_poisson", zero="~ food"), some(data("owls"))
    assert_allclose(fit.predict(rows), R["calls"], 1e-4)
    assert_as_r(lf.predictions(fit, rows, random="zero"), "calls_zero", 1e-4)


def test_marginal_means_and_their_pairs_are_those_of_emmeans():
    means = lf.marginal_means(split_plot(), "recipe", letters=True)
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    assert_allclose(means[columns].T, np.array(R["means"])[[0, 1, 3, 4]], 1e-5)
    pairs = lf.pairwise(split_plot(), "recipe", "balanced")
    assert_allclose(
        pairs[["estimate", "std_error", "df", "statistic", "p_value"]].T, R["pairs"], 1e-4
    )
    assert set(means["letters"]) == {"a"}


@pytest.mark.parametrize("sd", [0, 1e-7, 0.3, 1, 4, 25])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_averages_and_their_slopes_hold_for_any_spread(link, sd):
    family, nodes = AveragedFamily(lf.families.Binomial(link)), np.linspace(-14, 14, 40_001)
    eta = np.array([[-6, -1, 0, 2.0], [0] * 4, [sd**2] * 4])
    ((value, slopes, link),) = family.readings(eta, "response").values()
    with np.errstate(all="ignore"):
        at, weights = eta[0][:, None] + sd * nodes, special.softmax(-(nodes**2) / 2)
        mean, slope, bend = (np.nan_to_num(each) @ weights for each in link.mean(at))
    assert_allclose(link.inverse(value), mean, 1e-9)
    assert_allclose(slopes[0] * link.slope(value), slope, 1e-8)
    if sd:
        assert_allclose(slopes[-1] * link.slope(value), bend / 2, 1e-6, 1e-10)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fitted("visits"),
        lambda: fitted("wine"),
        lambda: owls("negative_binomial"),
        lambda: owls("zero_inflated_poisson", zero="~ food"),
        lambda: owls("hurdle_negative_binomial"),
    ],
    ids=["binomial", "ordinal", "negative binomial", "zero-inflated", "hurdle"],
)
def test_marginal_predictions_average_every_scale(make):
    fit = make()
    rows, family = fit.fitted_rows().first(), fit.family
    eta = rows.batch.times(fit.parameters)[:, :3]
    eta[0] += np.log(5) * ("brood" in fit.formula)
    new = fit.model.data.first().to_pandas()[:3]
    for scale in family.scales:
        at = eta.repeat(len(NODES), axis=1)
        at[0] += np.tile(sd_of(fit) * NODES, 3)
        with np.errstate(all="ignore"):
            values = [r.link.inverse(r.value) for r in family.readings(at, scale).values()]
        found = fit.predict(new, scale, random="marginal").to_numpy().reshape(3, -1)
        assert_allclose(found.T, np.reshape(values, (-1, 3, len(NODES))) @ WEIGHTS, 1e-9)


def test_a_marginal_error_allows_for_the_variance():
    fit = fitted("visits")
    x, centre = np.array([1, 1, 2.0]), np.append(fit.coef, sd_of(fit) ** 2)
    to_user = np.zeros((4, 4))
    to_user[:3, :3] = fit.coefficients.combinations
    to_user[3, 3] = fit.random.groups[0].transform.item() ** 2

    def mean(point):
        return special.expit(x @ point[:3] + point[3] ** 0.5 * NODES) @ WEIGHTS

    gradient = np.array([mean(centre + h) - mean(centre - h) for h in 1e-5 * np.eye(4)]) / 2e-5
    found = lf.predictions(fit, {"treated": [1], "visit": [2]})
    assert found.attrs["random"] == "marginal"
    assert_allclose(found["std_error"], np.linalg.norm(gradient @ to_user @ fit.random.joint_root))


def test_a_conditional_error_is_that_of_hendersons_equations():
    """For a count, the equations are weighted, and the coefficients have their own covariance."""
    fit, rows = owls("poisson"), data("owls")
    x = np.column_stack([np.ones(len(rows)), rows.food == "satiated", rows.arrival])
    z, weights = pd.get_dummies(rows.nest).to_numpy(float), fit.fitted.to_numpy()
    inverse = np.linalg.inv(z.T * weights @ z + np.eye(z.shape[1]) / sd_of(fit) ** 2)
    moved = x - z @ inverse @ (z.T * weights @ x)
    covariance = moved @ fit.vcov.to_numpy() @ moved.T + z @ inverse @ z.T
    assert_allclose(lf.predictions(fit, scale="link")["std_error"], covariance.diagonal() ** 0.5)
    average = lf.average_predictions(fit, random="conditional")
    assert_allclose(average["std_error"], (weights @ covariance @ weights) ** 0.5 / len(rows))


@pytest.mark.parametrize("group", ["Subject", "factor(Subject)", "interaction(Subject, Days > 4)"])
def test_a_new_missing_or_absent_group_is_marginal(group):
    fit = fitted("sleep", f"round(Reaction) ~ Days + (Days | {group})").update(family="poisson")
    new = pd.DataFrame({"Days": [3, 3, 3, None], "Subject": [308, 1, None, 308]})
    found, marginal = (lf.predictions(fit, new, random=each) for each in (None, "marginal"))
    assert_allclose(found[:1], lf.predictions(fit)[3:4])
    assert_allclose(found[1:], marginal[1:])
    assert f"in {2 + ('Days' in group)} of 4 rows with a new or missing" in flat(found)
    absent = fit.predict(new[["Days"]])
    assert_allclose(absent, marginal["estimate"])
    assert (found.attrs["random"], absent.attrs["random"]) == ("conditional", "marginal")


def test_only_the_unknown_grouping_is_averaged():
    formula = "correct ~ primed + (1 + primed | person) + (1 | word)"
    fit = lf.glm(formula, data("words"), "binomial")
    people, words = fit.random.groups
    row = {"primed": [1], "person": [1]}
    eta = fit.coef.sum() + people.user_modes()[0][:, 0].sum()
    assert_allclose(fit.predict(row), special.expit(eta + words.sds[0] * NODES) @ WEIGHTS)
    sd = np.hypot(np.linalg.norm(people.user_factor.sum(axis=0)), words.sds[0])
    expected = special.expit(fit.coef.sum() + sd * NODES) @ WEIGHTS
    assert_allclose(fit.predict(row, random="marginal"), expected)


def test_rows_without_their_group_or_slope_stay_left_out():
    rows = data("classes")
    rows.loc[0, "school"], rows.loc[1, "grade"] = None, np.nan
    fit = lf.lm("score ~ hours + (1 + grade | school)", rows, weights="pupils")
    for random in "conditional", "zero", "marginal":
        assert fit.predict(random=random).index.equals(fit.residuals().index)
    assert_allclose(fit.fitted, rows.score[fit.fitted.index] - fit.residuals("response"))
    assert fit.predict(rows[:2]).isna().tolist() == [False, True]


def test_count_probabilities():
    fit, row = owls("poisson"), data("owls")[:1]
    means = fit.predict(row, random="zero").item() * np.exp(sd_of(fit) * NODES)
    expected = stats.poisson.pmf(np.arange(61)[:, None], means) @ WEIGHTS
    found = lf.count_probabilities(fit, row, up_to=60, random="marginal")
    assert_allclose(found.iloc[0], expected, 1e-7)
    known = lf.count_probabilities(fit, row).iloc[0]
    assert_allclose(known, stats.poisson.pmf(range(11), fit.fitted[0]))


def test_linear_prediction_intervals_have_each_source_of_variance():
    fit, new = fitted("sleep"), {"Days": [9, 9], "Subject": [308, 1]}
    found = lf.predictions(fit, new, interval="prediction")
    between = np.sum(([1, 9] @ fit.random.groups[0].user_factor) ** 2)
    sds = np.sqrt(found["std_error"] ** 2 + fit.dispersion + np.array([0, between]))
    known, unknown = (found["conf_high"] - found["estimate"]) / sds
    assert stats.t.ppf(0.975, 174) < known < stats.t.ppf(0.975, 100)
    assert stats.t.ppf(0.975, 30) < unknown < stats.t.ppf(0.975, 17)  # most is from 18 subjects


@pytest.mark.parametrize("brood", [3, 3000])
def test_a_new_groups_count_interval_covers_its_mixture(brood):
    fit, row = owls("poisson"), {"food": ["deprived"], "arrival": [25], "brood": [brood]}
    found = lf.predictions(fit, row, interval="prediction").iloc[0]
    eta, error = lf.predictions(fit, row, "link").iloc[0, :2]

    def quantiles(widening):
        means = np.exp(eta + widening * np.hypot(error, sd_of(fit)) * NODES)
        counts = np.unique(np.geomspace(1, 20 * np.exp(eta), 300).round()) - 1
        return counts[
            (stats.poisson.cdf(counts[:, None], means) @ WEIGHTS).searchsorted([0.025, 0.975])
        ]

    (low, high), (lowest, highest) = quantiles(1), quantiles(1.1)  # t on 13 df is 1.1 z
    assert lowest <= found["conf_low"] <= low
    assert high <= found["conf_high"] <= highest


def test_a_mean_with_no_average_is_refused():
    rows = data("costs")
    fit = lf.glm("I(cost / 1000) ~ urgent + (1 | hospital)", rows, "gamma", link="inverse")
    assert_allclose(lf.predictions(fit, rows)["estimate"], 1 / fit.predict(scale="link"))
    assert np.isfinite(lf.marginal_effects(fit, random="conditional")["std_error"]).all()
    assert_allclose(*(fit.predict(rows, "link", random=each) for each in ("zero", "marginal")))
    for tool in lambda: lf.marginal_effects(fit), lambda: fit.predict({"urgent": [1]}):
        with pytest.raises(lf.NotApplicableError, match=r"inverse link, the mean has no average"):
            tool()


def test_a_bounded_link_with_a_finite_average():
    fit = lf.glm("calls ~ food + (1 | nest)", data("owls"), "poisson", link="sqrt")
    typical, marginal = (fit.predict(random=each) for each in ("zero", "marginal"))
    assert_allclose(marginal, typical + sd_of(fit) ** 2)


def test_an_average_risk_above_one_is_no_prediction():
    rows = data("herds")
    fit = lf.glm(
        "cbind(incidence, size - incidence) ~ period + (1 | herd)", rows, "binomial", link="log"
    )
    period = (-(sd_of(fit) ** 2) / 4 - fit.coef["Intercept"]) / fit.coef["period"]
    with pytest.warns(lf.PredictionWarning, match="1 of 2 rows"):
        found = lf.predictions(fit, {"period": [period, 2]})
    assert found["estimate"].isna().tolist() == [True, False]


def test_separation_and_aliasing():
    rows = data("visits").assign(twice=lambda d: 2 * d.visit)
    rows["cured"] = (rows.ill == 0) & (rows.index % 9 == 0)
    with pytest.warns((lf.SeparationWarning, lf.AliasedWarning)):
        fit = lf.glm("ill ~ cured + visit + twice + (1 | patient)", rows, "binomial")
    rest = lf.glm("ill ~ visit + (1 | patient)", rows[~rows.cured], "binomial")
    new = pd.DataFrame(
        {"cured": [False, True, False], "visit": 1, "twice": [2, 2, 3], "patient": 2}
    )
    for random in "conditional", "zero", "marginal":
        found, expected = (lf.predictions(m, new, random=random) for m in (fit, rest))
        assert_allclose(found.iloc[0, :2], expected.iloc[0, :2], 1e-4)
        assert_allclose(found[1:], [[0, *[np.nan] * 3], [np.nan] * 4])
        assert (fit.predict(random=random)[rows.cured] == 0).all()
    effect = lf.marginal_effects(fit, "cured")["estimate"]
    assert_allclose(effect, -rest.predict(rows, random="marginal").mean(), 1e-4)


def test_a_variance_of_zero_changes_nothing():
    tables = [
        lf.predictions(fitted("dyestuff"), random=r) for r in ("conditional", "zero", "marginal")
    ]
    assert_allclose(tables[:2], tables[1:])


def test_files_streams_and_dask_give_the_same(tmp_path):
    fit, rows = crossed(), data("reading")[:120].assign(item=lambda d: d.item + 3)
    expected = lf.predictions(fit, rows, interval="prediction")
    path = lf.predictions(fit, streamed(rows), interval="prediction", out=tmp_path / "a.parquet")
    assert_allclose(pd.read_parquet(path), expected)
    with pretend_cluster(rows=False):
        lazy = lf.predictions(fit, dask_frame(rows), interval="prediction")
        assert_allclose(lazy.compute(), expected)


def test_a_fit_on_dask_predicts_and_averages_there():
    whole = fitted("sleep")
    with pretend_cluster(rows=False):
        fit = lf.lm(whole.formula, dask_frame(data("sleep")))
        assert_allclose(lf.predictions(fit).compute(), lf.predictions(whole), 1e-6)
        for random in "marginal", "conditional":
            tables = (lf.marginal_effects(m, random=random).iloc[:, 2:5] for m in (fit, whole))
            assert_allclose(*tables, 1e-6)


def test_random_is_only_for_mixed_models():
    plain = lf.lm("Reaction ~ Days", data("sleep"))
    for tool in lf.predictions, lf.marginal_effects, lf.average_predictions, lf.simulate, lf.lift:
        with pytest.raises(lf.OptionError, match="this fit has none"):
            tool(plain, random="marginal")
    with pytest.raises(lf.OptionError, match="'conditional'"):
        fitted("sleep").predict(random="none")
    with pytest.raises(lf.NotApplicableError, match="cannot allow for random effects"):
        fitted("sleep").prediction_rows(plain.model.data.first())
