"""Folds, and the cross-validation of every kind of fit."""

import numpy as np
import pytest
from large import out_of_memory
from numpy.testing import assert_allclose, assert_array_equal
from penalised.nets import TERMS, net, simulated

import linkfit as lf
from linkfit.fitting import folds
from linkfit.fitting.folds import FoldOptions, Folds
from linkfit.io.sources import open_data

DATA = simulated().assign(k=np.arange(120) % 3)
FORMULA = "event ~ x0 + x1"


def membership(fit, *splitting):
    """How many times each row is in each fold."""
    split = Folds.of(fit.model, FoldOptions(*splitting))
    sides = (split.split(fold).each(lambda each: each.inside) for fold in range(split.count))
    return np.array([np.concatenate(list(side)) for side in sides])


def by_hand(fit_to, deviance):
    """The mean held-out deviance over the folds in ``k``."""
    parts = (deviance(fit_to(DATA[DATA.k != k]), DATA[DATA.k == k]) for k in range(3))
    return np.concatenate(list(parts)).mean()


def binomial_deviance(fit, test):
    chance = np.asarray(fit.predict(test)).reshape(len(test), -1)[:, -1]
    return -2 * np.log(np.where(test.event, chance, 1 - chance))


def test_folds_are_even_stratified_seeded_and_free_of_chunks():
    fit = lf.glm(FORMULA, DATA, "binomial")
    inside = membership(fit, 7)
    assert (inside.sum(axis=0) == 1).all()
    assert np.ptp(inside.sum(axis=1)) <= 1 and np.ptp(inside @ DATA.event) <= 1
    assert (inside != membership(fit, 7, None, 1)).any()
    for other in lf.lda(FORMULA, DATA), lf.lm(FORMULA, open_data(DATA, chunk_rows=11)):
        assert_array_equal(membership(other, 7), inside)


def test_neighbours_share_a_fold_as_often_as_chance_has_it():
    fit = lf.lm("y ~ 1", DATA)
    places = np.array([membership(fit, 4, None, seed).argmax(axis=0) for seed in range(25)])
    assert_allclose(np.mean(places[:, 1:] == places[:, :-1]), 29 / 119, atol=0.025)


@pytest.mark.parametrize("most_dealt", [1000, 8])
def test_groups_stay_whole(most_dealt, monkeypatch):
    monkeypatch.setattr(folds, "_MOST_DEALT", most_dealt)
    inside = membership(lf.lm("y ~ x0", open_data(DATA, chunk_rows=11)), 5, "unit")
    assert (inside.sum(axis=0) == 1).all() and inside.any(axis=1).all()
    assert (np.ptp(inside.reshape(5, -1, 4), axis=2) == 0).all()
    assert most_dealt < 30 or (inside.sum(axis=1) == 24).all()


def test_frequencies_are_split_as_repeated_rows_would_be():
    counted = lf.glm(FORMULA, DATA, "binomial", frequency="n")
    repeated = lf.glm(FORMULA, DATA.loc[DATA.index.repeat(DATA.n)], "binomial")
    assert_allclose(lf.cross_validate(counted, 3).folds, lf.cross_validate(repeated, 3).folds)
    inside = membership(counted.update(frequency="n * 1e8"), 4)
    assert_array_equal(inside.sum(axis=0), DATA.n * 1e8)
    assert_allclose(inside / inside.sum(axis=0), 0.25, atol=1e-3)


@pytest.mark.parametrize(
    "fit_to",
    [
        lambda data: lf.glm(FORMULA, data, "binomial", method="firth"),
        lambda data: lf.glm("event ~ s(x0, k = 5)", data, "binomial"),
        lambda data: lf.glm(FORMULA, data, "multinomial", vcov="HC0"),
        lambda data: lf.lda(FORMULA, data, prior={0: 0.3, 1: 0.7}),
        lambda data: net(f"event ~ {TERMS}", data, "binomial"),
        lambda data: lf.glm(FORMULA, data, "binomial", penalty=lf.ElasticNet(alphas=6, folds=3)),
    ],
    ids=["firth", "smooth", "multinomial", "lda", "lasso", "tuned lasso"],
)
def test_the_whole_call_is_made_again_without_each_fold(fit_to):
    found = lf.cross_validate(fit_to(DATA), "k")
    assert_allclose(found.deviance, by_hand(fit_to, binomial_deviance), rtol=1e-6)
    assert 0.6 < found.auc < 0.9


def test_a_posterior_is_judged_at_its_mean():
    def fit_to(data):
        return lf.bayes_glm("y ~ x0", data, method="laplace", seed=1)

    expected = by_hand(fit_to, lambda fit, test: (test.y - fit.predict(test)) ** 2)
    found = lf.cross_validate(fit_to(DATA), "k")
    assert_allclose(found.deviance, expected, rtol=1e-6)
    assert np.isnan(found.auc)


def test_the_search_for_alpha_has_the_same_folds_and_standardises_within_them():
    tuned = lf.glm(f"y ~ {TERMS}", DATA, penalty=lf.ElasticNet(alphas=[0.1], folds=4, seed=3))
    found = lf.cross_validate(net(f"y ~ {TERMS}", DATA, alpha=0.1), 4, seed=3)
    assert_allclose(tuned.cv.table.iloc[0, 2:], [found.deviance, found.deviance_se])


def test_clusters_and_sampling_units_stay_whole_by_default():
    expected = lf.cross_validate(lf.lm("y ~ x0", DATA, weights="n"), 3, groups="unit").deviance
    clustered = lf.lm("y ~ x0", DATA, weights=DATA.n, cluster="unit")
    surveyed = lf.lm("y ~ x0", DATA, survey=lf.SurveyDesign(ids="unit", weights="n"))
    for fit in clustered, surveyed:
        assert_allclose(lf.cross_validate(fit, 3).deviance, expected)
    with pytest.raises(lf.OptionError, match="groups="):
        lf.cross_validate(lf.lm("y ~ x0", DATA.assign(t=DATA.index % 7), cluster=["unit", "t"]))


def test_a_level_in_one_fold_is_counted_and_not_scored():
    data = DATA.assign(rare=np.where(DATA.index == 5, "a", "b"))
    with pytest.warns(lf.LinkfitWarning, match="1 of 120 observations .* a level of rare"):
        found = lf.cross_validate(lf.lm("y ~ x0 + rare", data), "k")
    assert found.unscored == 1
    assert_allclose(found.folds, lf.cross_validate(lf.lm("y ~ x0", data.drop(5)), "k").folds)
    with pytest.raises(lf.NotApplicableError, match="120 of 120"):
        lf.cross_validate(lf.lm("y ~ g", DATA), "g")
    with pytest.raises(lf.NotApplicableError, match="all fall in one fold"):
        lf.cross_validate(lf.glm("rare ~ x0", data, "binomial"))


def test_separation_does_not_hide_the_hardest_rows():
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("I(x0 > 0) ~ x0 + x1", DATA, "binomial")
    found = lf.cross_validate(fit, 3)
    assert (found.deviance, found.unscored) == (np.inf, 0)
    assert "Firth" in repr(found)


def test_rows_that_the_fit_dropped_are_in_no_fold():
    data = DATA.assign(x0=DATA.x0.mask(DATA.index < 9), k=DATA.k.mask(DATA.index < 4))
    found, expected = (lf.cross_validate(lf.lm("y ~ x0", d), "k") for d in (data, DATA[9:]))
    assert_allclose(found.folds, expected.folds)
    with pytest.raises(lf.DataError, match="'k' decides the folds, and it is missing in row 0"):
        lf.cross_validate(lf.lm("y ~ x1", data), "k")


@pytest.mark.parametrize(("kind", "groups"), [("stream", "unit"), ("dask", None)])
def test_out_of_memory_the_answer_is_the_same(kind, groups):
    formula = "event ~ x0 + g"
    expected = lf.cross_validate(lf.glm(formula, DATA, "binomial"), 2, groups=groups)
    with out_of_memory(kind, DATA, rows=False) as data:
        found = lf.cross_validate(lf.glm(formula, data, "binomial"), 2, groups=groups)
    assert_allclose(found.folds, expected.folds)
