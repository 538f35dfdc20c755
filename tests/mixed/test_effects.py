"""Effects, simulation, cross-validation and measures of predictive power, for mixed models."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from mixed.shown import data, fitted, flat
from numpy.testing import assert_allclose
from scipy import special, stats

import linkfit as lf
from linkfit import limits

RANDOM = "conditional", "zero", "marginal"


@cache
def slopes():
    """A binary response, with one random slope that has no coefficient."""
    random = np.random.default_rng(1)
    rows = pd.DataFrame({"g": np.repeat(range(30), 20), "x": random.normal(size=600)})
    rows["w"], rows["arm"] = random.normal(size=600), random.choice(["a", "b"], 600)
    b = random.normal(size=(3, 30))[:, rows.g]
    eta = 0.5 + b[0] + (1 + b[1]) * rows.x + b[2] * rows.w + (rows.arm == "b")
    rows["y"] = 1 * (random.random(600) < special.expit(eta))
    return lf.glm("y ~ x + arm + (1 + x | g) + (0 + w | g)", rows, "binomial"), rows


@pytest.mark.parametrize("random", RANDOM)
def test_effects_are_changes_in_the_predictions(random):
    fit, rows = slopes()

    def mean(**changes):
        return fit.predict(rows.assign(**changes), random=random).mean()

    expected = {
        "x": (mean(x=rows.x + 1e-4) - mean(x=rows.x - 1e-4)) / 2e-4,
        "arm": mean(arm="b") - mean(arm="a"),
        "w": (mean(w=rows.w + 1e-4) - mean(w=rows.w - 1e-4)) / 2e-4,
    }
    found = lf.marginal_effects(fit, random=random)
    assert found["term"].tolist() == ["x", "arm", "w"][: 3 - (random == "zero")]
    assert_allclose(found["estimate"], found["term"].map(expected), 1e-6)
    assert found.attrs["random"] == random
    assert found.attrs["note"] in flat(found)
    assert_allclose(
        lf.pairwise(fit, "arm", random=random).iloc[0, 2:4].tolist(), found.iloc[1, 2:4].tolist()
    )
    averages = lf.average_predictions(fit, "arm", random=random)["estimate"]
    assert_allclose(averages, [mean(arm="a"), mean(arm="b")])


@pytest.mark.parametrize("random", RANDOM)
def test_the_errors_of_slopes_averages_and_rows_agree(random):
    fit, rows = slopes()
    row, x = rows[5:6], rows.x[5]
    columns = ["estimate", "std_error"]
    average = lf.average_predictions(fit, at=row, random=random)[columns]
    assert_allclose(average, lf.predictions(fit, row, random=random)[columns])
    slope = lf.marginal_effects(fit, "x", row, random=random)[columns]
    step = lf.marginal_effects(fit, {"x": [x - 1e-4, x + 1e-4]}, row, random=random)[columns]
    assert_allclose(slope, step / 2e-4, 1e-5)


def test_nested_groups_have_the_same_errors_in_averages_and_rows():
    fit = fitted("pastes")
    averages = lf.average_predictions(fit, by=["batch", "cask"], random="conditional")
    assert_allclose(averages["std_error"], lf.predictions(fit)["std_error"][::2])


def test_each_groups_own_slope_ratio_and_boundary():
    fit, _ = slopes()
    modes = fit.random_effects("g").pivot(index="level", columns="term", values="estimate")
    modes = modes.loc[[str(level) for level in range(30)]]
    own = fit.coef["x"] + modes["x"]
    found = lf.marginal_effects(fit, "x", by="g", scale="link", random="conditional")
    assert_allclose(found["estimate"], own)
    ratios = lf.ratios(fit, "x", lf.grid(fit, "g"), random="conditional")
    assert_allclose(ratios["estimate"], np.exp(own))
    assert_allclose(ratios["std_error"], found["std_error"])
    along = {"g": [0, 1], "w": 0, "arm": "a"}
    ends = lf.decision_boundary(fit, "x", along, within=[-50, 50], random="conditional")
    assert_allclose(ends["estimate"], (-(fit.coef["Intercept"] + modes["Intercept"]) / own)[:2])


def test_a_typical_row_has_no_group_to_condition_on():
    fit, _ = slopes()
    for tool in (
        lambda: lf.marginal_effects(fit, at="mean", random="conditional"),
        lambda: lf.ratios(fit, random="conditional"),
        lambda: lf.decision_boundary(fit, "x", random="conditional"),
    ):
        with pytest.raises(lf.OptionError, match="belongs to no g"):
            tool()
    assert list(lf.grid(fit, "arm")) == ["arm", "x", "w"]
    found = lf.average_predictions(fit, at=lf.grid(fit, "arm"), random="conditional")
    assert found.attrs["random"] == "marginal"


def test_conditional_averages_have_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "CONDITIONAL_EFFECTS", 10)
    with pytest.raises(lf.LimitError, match="joint covariance of more than 10 random effects"):
        lf.marginal_effects(
            lf.lm("Reaction ~ Days + (1 | Subject)", data("sleep")), random="conditional"
        )


def test_ratios_are_within_a_group_unless_marginal():
    fit = fitted("visits")
    within = lf.ratios(fit)
    assert_allclose(within["estimate"], np.exp(fit.coef[1:]))
    assert "Within a typical group" in flat(within)
    odds = lf.odds(fit.predict({"treated": [0, 1], "visit": [2, 2]}))
    marginal = lf.ratios(fit, "treated", {"treated": [0], "visit": [2]}, random="marginal")
    assert_allclose(marginal["estimate"], odds[1] / odds[0])
    assert marginal["at"].tolist() == ["visit = 2"]
    rates = (lf.ratios(fitted("owls"), random=each).iloc[:, 4:] for each in ("zero", "marginal"))
    assert_allclose(*rates)
    with pytest.raises(lf.NotApplicableError, match="from threshold to threshold"):
        lf.ratios(fitted("wine"), random="marginal")


def test_a_boundary_and_marginal_means_are_marginal():
    fit = fitted("visits")
    (visit,) = lf.decision_boundary(fit, "visit", {"treated": 1}, threshold=0.2)["estimate"]
    assert_allclose(fit.predict({"treated": [1], "visit": [visit]}), 0.2)
    means = lf.marginal_means(fit, "treated", at={"visit": 1})
    rows = lf.predictions(fit, {"treated": [0, 1], "visit": [1, 1]})
    assert_allclose(means.iloc[:, 1:], rows)


def test_ordinal_effects_add_up_to_nothing():
    for random in RANDOM:
        found = lf.marginal_effects(fitted("wine"), "temp", random=random)
        rows = (data("wine").assign(temp=each) for each in ("cold", "warm"))
        cold, warm = (fitted("wine").predict(each, random=random).mean() for each in rows)
        assert_allclose(found["estimate"], warm - cold)
        assert abs(found["estimate"].sum()) < 1e-12


@pytest.mark.parametrize("random", [None, "conditional", "zero"])
def test_simulated_rows_share_the_effects_of_their_group(random):
    fit = fitted("sleep", "Reaction ~ Days + (Days | factor(Subject))")
    new = pd.DataFrame({"Days": [0, 9, 2, 7, 5, 5], "Subject": [308, 308, 1, 1, None, None]})
    drawn = lf.simulate(fit, new, draws=600, seed=0, random=random)
    loadings = np.column_stack([np.ones(6), new.Days]) @ fit.random.groups[0].user_factor
    loadings[: {None: 0, "conditional": 2, "zero": 6}[random]] = 0
    group = np.array([0, 0, 1, 1, 2, 3])
    covariance = loadings @ loadings.T * (group[:, None] == group) + fit.dispersion * np.eye(6)
    centred = drawn.to_numpy() - fit.predict(new, random=random or "zero").to_numpy()[:, None]
    white = np.linalg.solve(np.linalg.cholesky(covariance), centred)
    assert_allclose(white @ white.T / 600, np.eye(6), atol=4 * (2 / 600) ** 0.5)
    assert drawn.attrs["random"] == (random or "marginal")


def test_simulation_of_the_fitted_rows():
    rows = data("owls").assign(copies=lambda d: d.index % 3)
    fit = lf.glm("calls ~ food + (1 | nest)", rows, "poisson", frequency="copies")
    for random in RANDOM:
        drawn = lf.simulate(fit, draws=200, seed=0, random=random)
        expected = fit.predict(random=random)[drawn.index]
        means = drawn.groupby(rows.nest[drawn.index].to_numpy()).mean()
        errors = means.mean(axis=1) - expected.groupby(rows.nest).mean().to_numpy()
        assert len(drawn) == rows.copies.sum()
        assert (errors / means.sem(axis=1)).abs().max() < 4


@pytest.mark.parametrize("column", ["by group", "by row"])
def test_cross_validation_scores_each_folds_own_predictions(column):
    rows = data("visits").assign(
        **{"by group": lambda d: d.patient // 2 % 2, "by row": lambda d: d.visit % 2}
    )
    fit = lf.glm("ill ~ treated + (1 | patient)", rows, "binomial")
    found = lf.cross_validate(fit, column)

    def deviance(fit, rows, random=None):
        return -2 * stats.bernoulli.logpmf(rows.ill, fit.predict(rows, random=random)).mean()

    sides = [(rows[rows[column] != k], rows[rows[column] == k]) for k in (0, 1)]
    expected = [deviance(fit.update(data=training), held) for training, held in sides]
    assert_allclose(found.folds["deviance"], expected, 1e-6)
    random = "marginal" if column == "by group" else "conditional"
    assert_allclose(found.fitted_deviance, deviance(fit, rows, random))
    assert random in found.notes[-1]


def test_cross_validation_holds_out_the_outer_groups_by_default():
    fit = fitted("pastes", "strength ~ 1 + (1 | batch:cask) + (1 | batch)")
    found, rows = lf.cross_validate(fit), data("pastes")
    assert found.description == "10 folds grouped by batch, seed 0"
    others = (rows.strength.sum() - rows.groupby("batch").strength.transform("sum")) / 54
    assert_allclose(found.deviance, ((rows.strength - others) ** 2).mean())
    assert lf.cross_validate(fitted("dyestuff")).description.startswith("6 folds")


def test_cross_validation_of_classes_and_counts_is_marginal():
    fit, rows = fitted("wine"), data("wine")
    chances = fit.predict(random="marginal").to_numpy()[rows.index, rows.rating - 1]
    assert_allclose(lf.cross_validate(fit, 3).fitted_deviance, -2 * np.log(chances).mean())
    y, mean = data("owls").calls, fitted("owls").predict(random="marginal")
    assert_allclose(
        lf.cross_validate(fitted("owls"), 2).fitted_deviance, 2 * special.kl_div(y, mean).mean()
    )


@pytest.mark.parametrize("random", [None, *RANDOM])
@pytest.mark.parametrize("is_new", [False, True])
def test_measures_of_predictive_power(random, is_new):
    fit, rows = slopes()
    rows = rows.assign(g=rows.g + 15 * is_new)
    options = {"newdata": rows if is_new else None, "random": random}
    chance, events = fit.predict(rows, random=random), rows.y == 1
    area = stats.mannwhitneyu(chance[events], chance[~events]).statistic
    curve = lf.roc(fit, **options)
    assert_allclose(curve.auc, area / events.sum() / (~events).sum())
    assert fit.predict(rows, random=random).attrs["note"] in flat(curve)
    assert_allclose(lf.classify(fit, **options).sensitivity, (chance[events] > 0.5).mean())
    assert_allclose(lf.calibration(fit, **options).brier, ((chance - rows.y) ** 2).mean())


def test_r2_of_new_rows_uses_their_predictions():
    fit, rows = fitted("sleep"), data("sleep")
    for new in rows, rows.drop(columns="Subject"):
        share = ((rows.Reaction - fit.predict(new)) ** 2).mean() / rows.Reaction.var(ddof=0)
        assert_allclose(lf.r2(fit, newdata=new), 1 - share)


def test_lift_takes_no_random_effect_for_exposure():
    fit, rows = fitted("owls"), data("owls")
    for options in {}, {"newdata": rows}, {"random": "marginal"}:
        table = lf.lift(fit, 1, **options).table
        expected = fit.predict(random=options.get("random")).sum() / rows.brood.sum()
        assert_allclose(table["expected_rate"], expected)


def test_subgroups_are_within_groups():
    fit = fitted("wine")
    found, larger = lf.subgroups(fit, "temp", "contact"), fit.update(". ~ . + temp:contact")
    assert_allclose(found.table["estimate"][0], np.exp(larger.coef["temp[warm]"]))
    assert_allclose(found.table["p_interaction"], lf.anova(fit, larger)["p_value"].iloc[1], 1e-4)
    assert "within a typical judge" in found.method


def test_univariable_fits_keep_the_groups_and_their_own_slopes():
    assert [each.formula for each in lf.univariable(slopes()[0]).fits.values()] == [
        "y ~ x + (1 + x | g)",
        "y ~ arm + (1 | g)",
    ]
    alone = lf.univariable(fitted("owls"))["food"]
    assert alone.formula == "calls ~ food + offset(log(brood)) + (1 | nest)"
