"""Marginal means, their letters and ratios of averages, against tests/reference/comparisons.R."""

import json
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from large import KINDS, out_of_memory
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.inference.effects.multiplicity import compact_letters

R = json.loads((Path(__file__).parents[1] / "reference" / "comparisons.json").read_text())
load = lf.datasets.load
COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]
RISK = "low ~ factor(race) * smoke + ui + ht + log(lwt) + poly(age, 2)"


@cache
def absence():
    return lf.glm("Days ~ Eth * Age + Sex * Lrn", load("quine"), "negative_binomial")


@cache
def risk():
    return lf.glm(RISK, load("birthwt"), "binomial")


def test_means_letters_and_ratios_within_groups():
    table = lf.marginal_means(absence(), "Age", by="Eth", letters=True)
    assert list(table) == ["Age", "Eth", *COLUMNS, "letters"]
    printed = [line.split()[:2] for line in str(lf.table(table)).splitlines()[4:12]]
    table = table.sort_values(["Eth", "Age"])
    assert printed == table[["Eth", "Age"]].to_numpy().tolist()
    assert_allclose(table[COLUMNS], R["absence"], rtol=1e-6)
    assert table.letters.tolist() == R["absence_letters"]
    pairs = lf.pairwise(absence(), "Age", "balanced", "Eth", scale="link", exponentiate=True)
    pairs, theirs = pairs.sort_values("Eth", kind="stable"), np.array(R["absence_ratios"])
    assert pairs.contrast.iloc[0] == "F1 / F0"
    assert_allclose(1 / pairs[["estimate", "conf_high", "conf_low"]], theirs[:, :3], rtol=1e-4)
    assert_allclose(pairs.p_value, theirs[:, 3], rtol=1e-5)
    assert "Rate ratio" in str(lf.table(pairs))


def test_indicators_are_crossed_and_numbers_are_held_before_they_are_transformed():
    assert_allclose(lf.marginal_means(risk(), "race")[COLUMNS], R["risk"], rtol=1e-6)


def test_an_exposure_can_be_chosen():
    m = lf.glm(
        "Claims ~ District + Group + Age + offset(log(Holders))", load("Insurance"), "poisson"
    )
    table = lf.marginal_means(m, "Age", at={"Holders": 1000})
    assert_allclose(table.set_index("Age").loc[R["rate_levels"], COLUMNS], R["rates"], rtol=1e-6)
    text = lf.table(table, labels={"Group": "Engine"}).markdown()
    assert "log scale over District and Engine" in text and "Holders = 1000" in text


def test_a_mean_that_needs_an_empty_cell_has_no_value_and_no_letter():
    with pytest.warns(lf.AliasedWarning):
        m = lf.lm("Days ~ Age * Lrn", load("quine"))
    table = lf.marginal_means(m, "Age", letters=True)
    assert_allclose(table[COLUMNS], np.array(R["gappy"], float), rtol=1e-8)
    assert [bool(each) for each in table.letters] == [True, True, True, False]
    texts = lf.plot.marginal_means(m, "Age", ax=Figure()).axes[0].texts
    assert [text.get_text() for text in texts] == ["not estimable"]


def test_a_level_of_zeros_has_a_mean_of_zero_and_no_letter():
    data = load("warpbreaks").assign(breaks=lambda d: d.breaks * (d.tension != "M"))
    with pytest.warns(lf.SeparationWarning):
        m = lf.glm("breaks ~ wool + tension", data, "poisson")
    table = lf.marginal_means(m, "tension", letters=True)
    assert table.letters.tolist() == ["b", "", "a"] and table.estimate[1] == 0


def test_an_impossible_mean_is_missing():
    m = lf.glm("low ~ smoke + lwt", load("birthwt"), "binomial", link="log")
    with pytest.warns(lf.PredictionWarning):
        table = lf.marginal_means(m, {"lwt": [-100, 100]})
    assert table.estimate.isna().tolist() == [True, False]


def test_letters_for_the_cells_of_two_factors():
    m = lf.lm("breaks ~ wool * tension", load("warpbreaks"))
    table = lf.marginal_means(m, ["wool", "tension"], letters=True, adjust="none")
    assert {f"{r.wool} {r.tension}": r.letters for r in table.itertuples()} == R["cell_letters"]
    loose = lf.marginal_means(m, ["wool", "tension"], letters=True, adjust="none", level=0.8)
    assert loose.letters.nunique() > 2


@pytest.mark.parametrize("seed", range(20))
def test_means_share_a_letter_exactly_if_they_do_not_differ(seed):
    random = np.random.default_rng(seed)
    p = random.uniform(0, 0.06 + seed / 100, 36)
    letters = compact_letters(random.normal(size=9), p, 0.05)
    assert [bool(set(a) & set(b)) for a, b in combinations(letters, 2)] == list(p >= 0.05)
    assert all(letters)


def test_many_factors_need_no_full_grid():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.integers(0, 2, (300, 40))).add_prefix("x")
    m = lf.lm("y ~ . + x1:x2 + x2:x3", data.assign(y=random.normal(size=300)))
    halves = pd.DataFrame(0.5, range(2), data.columns).assign(x0=[0, 1])
    assert_allclose(lf.marginal_means(m, "x0")[COLUMNS], lf.predictions(m, halves), rtol=1e-9)


def test_the_balanced_grid_is_a_table_like_any_other():
    grid = lf.grid(risk(), "race", "smoke", "ui", "ht")
    for tool in lf.pairwise, lf.average_predictions, lf.marginal_effects:
        named, given = (tool(risk(), "race", at, "smoke") for at in ("balanced", grid))
        assert_allclose(named[COLUMNS], given[COLUMNS], rtol=1e-9)
    means = lf.marginal_means(risk(), "race", scale="link", weighted=False)
    averages = lf.average_predictions(risk(), "race", "balanced", scale="link")
    assert_allclose(means[COLUMNS], averages[COLUMNS], rtol=1e-9)


def test_a_posterior_is_summarised_draw_by_draw():
    m = lf.bayes_glm(
        "breaks ~ wool + tension", load("warpbreaks"), "poisson", method="laplace", seed=1
    )
    b = m.draws
    means = lf.marginal_means(m, "tension")
    assert_allclose(means.estimate[0], np.exp(b["Intercept"] + b["wool[B]"] / 2).mean())
    ratio = lf.marginal_effects(m, "wool", comparison="ratio")
    assert_allclose(ratio.estimate, np.exp(b["wool[B]"].mean()))
    with pytest.raises(lf.NotApplicableError, match="letter display"):
        lf.marginal_means(m, "tension", letters=True)


def test_marginal_risk_ratios():
    table = lf.marginal_effects(risk(), ["smoke", "lwt"], comparison="ratio")
    assert table.contrast.tolist() == ["1 / 0", "+1"]
    assert_allclose(table[COLUMNS], R["risk_ratios"], rtol=1e-6)
    assert_allclose(table.statistic, np.log(table.estimate) / table.std_error)
    assert "Risk ratio" in str(lf.table(table))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_out_of_memory(kind):
    with out_of_memory(kind, load("birthwt")) as rows:
        m = lf.glm(RISK, rows, "binomial")
        assert_allclose(lf.marginal_means(m, "race")[COLUMNS], R["risk"], rtol=1e-6)
        ratios = lf.marginal_effects(m, ["smoke", "lwt"], comparison="ratio")
    assert_allclose(ratios[COLUMNS], R["risk_ratios"], rtol=1e-6)


@pytest.mark.parametrize("name", ["F1", "a name far too long to stand under its tick"])
def test_the_plot_has_each_groups_means_and_letters(name):
    options = {"by": "Eth", "letters": True}
    table = lf.marginal_means(absence(), "Age", **options)
    figure = lf.plot.marginal_means(
        absence(), "Age", labels={"Age[F1]": name}, ax=Figure(), **options
    )
    for axes, (_, rows) in zip(figure.axes, table.groupby("Eth", observed=True), strict=True):
        assert [text.get_text() for text in axes.texts] == rows.letters.tolist()
        assert_allclose(axes.lines[0].get_data()[name == "F1"], rows.estimate)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: lf.marginal_means(m, "race", by="race"), "more than one"),
        (lambda m: lf.marginal_means(m, "race", by="ftv"), "no variable 'ftv'"),
        (lambda m: lf.marginal_means(m, "race", at="mean"), "values by name"),
        (lambda m: lf.marginal_means(m, "race", at={"lwt": -1}), "lwt"),
        (lambda m: lf.pairwise(m, "race", exponentiate=True), "scale='link'"),
        (lambda m: lf.pairwise(m, "race", at="balance"), "Did you mean 'balanced'"),
        (lambda m: lf.marginal_effects(m, comparison="ratio", scale="link"), "lf.ratios"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lf.LinkfitError, match=message):
        call(risk())
