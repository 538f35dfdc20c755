"""lf.check is quiet on sound models and names each fault. benchmarks/checks.py has the rates."""

import json
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import linkfit as lf
from linkfit.engine import matrix
from linkfit.inference.diagnostics.check import advice

ROOT = Path(__file__).parents[2]
R = json.loads((ROOT / "tests/reference/diagnostics.json").read_text())
STUDY = runpy.run_path(str(ROOT / "benchmarks/checks.py"))
load = lf.datasets.load


def row(m, name):
    return lf.check(m).table.set_index("check").loc[name]


def normals(count, rows):
    return np.random.default_rng(1).normal(size=(count, rows))


@pytest.mark.parametrize("name", STUDY["SOUND"])
def test_a_sound_model_seldom_raises_an_alarm(name):
    rates = STUDY["rates"](STUDY["SOUND"][name], rows=200, repeats=10)
    assert rates["any"] <= 0.2
    assert rates["advice"] == 0


@pytest.mark.parametrize("name", STUDY["FAULTY"])
def test_each_fault_raises_its_alarm(name):
    check, fit = STUDY["FAULTY"][name]
    assert STUDY["rates"](fit, rows=1500, repeats=2)[check] == 1


def test_a_significant_but_trivial_departure_is_no_problem():
    table = {"x": [-1, 0, 1] * 2, "y": [1] * 3 + [0] * 3, "n": [40, 51, 60, 60, 49, 40]}
    found = row(lf.glm("y ~ x", table, "binomial", frequency="n * 10000"), "non_linearity")
    assert found.p_value < 1e-10
    assert found.status == "ok"
    assert "but below the threshold of 0.1%" in found.message


def test_the_curve_is_judged_by_the_score_statistic():
    m = lf.glm("low ~ lwt", load("birthwt"), "binomial")
    assert row(m, "non_linearity").value * m.deviance == pytest.approx(R["square_score"], rel=1e-6)


@pytest.mark.parametrize("weights", [None, "Month"])
def test_unequal_variance_is_koenkers_test(weights):
    m = lf.lm("Ozone ~ Wind + Temp", load("airquality"), weights=weights)
    found = row(m, "unequal_variance")
    assert [found.value, found.p_value] == pytest.approx(R["koenker"][weights or "plain"], rel=1e-7)


def test_a_growing_variance_is_a_problem_until_the_errors_allow_for_it():
    m = lf.lm("retweets ~ funny", load("tweets"))
    assert row(m, "unequal_variance").status == "problem"
    assert "as large above the average" in row(m, "unequal_variance").message
    assert "as large below" in row(m.update("I(-retweets) ~ ."), "unequal_variance").message
    assert row(m.update(vcov="HC3"), "unequal_variance").status == "skipped"


def test_pairs_do_not_pass_for_unequal_variance():
    data = {"y": normals(1, 200)[0], "pair": np.arange(100).repeat(2)}
    assert row(lf.lm("y ~ factor(pair)", data), "unequal_variance").status == "ok"


def test_proportional_odds_is_near_the_likelihood_ratio_of_a_saturated_model():
    ordinal, free = (
        lf.glm("Sat ~ Infl", load("housing"), family, frequency="Freq")
        for family in ("ordinal", "multinomial")
    )
    found = row(ordinal, "proportional_odds")
    assert "on 2 degrees" in found.message
    assert found.value * ordinal.deviance == pytest.approx(2 * (free.loglik - ordinal.loglik), 0.02)


def test_findings_name_the_culprit_and_the_remedy_cures_it():
    x, z, noise = normals(3, 200)
    data = pd.DataFrame({"x": x, "z": z, "y": x + z + z**2 + noise}).rename(index="id{}".format)
    assert "effect of z is curved" in row(lf.lm("y ~ x + z", data), "non_linearity").message
    assert lf.check(lf.lm("y ~ x + poly(z, 2)", data)).problems == []
    data.loc["id7", ["x", "y"]] = 8, -30
    assert "row 'id7'" in row(lf.lm("y ~ x + poly(z, 2)", data), "influential_rows").message


def test_powers_and_interactions_are_not_collinearity():
    x, z, w, noise = normals(4, 200)
    data = {"x": x + 50, "z": z + 50, "near": z + w / 10, "y": noise}
    m = lf.lm("y ~ x * z + I(x^2)", data)
    assert lf.vif(m).gvif.min() > 1000
    assert row(m, "collinearity").status == "ok"
    found = row(lf.lm("y ~ x * z + near", data), "collinearity")
    assert found.value == pytest.approx(lf.vif(lf.lm("y ~ x + z + near", data)).gvif.max())


def test_counts_given_as_weights_are_not_overdispersion():
    data = load("birthwt").groupby(["low", "smoke", "race"], as_index=False).size()
    m = lf.glm("low ~ smoke + factor(race)", data, "binomial", weights="size")
    assert lf.check(m).problems == advice(m) == []


def test_grouped_rows_check_alike_in_both_forms():
    data = load("menarche")
    counts = lf.glm("cbind(Menarche, Total - Menarche) ~ Age", data, "binomial", link="cloglog")
    shares = lf.glm("Menarche / Total ~ Age", data, "binomial", link="cloglog", weights="Total")
    pd.testing.assert_frame_equal(lf.check(counts).table, lf.check(shares).table)
    assert "non_linearity" in lf.check(counts).problems


def test_clusters_do_not_pass_for_a_curve():
    x, shared = normals(2, 40).repeat(50, axis=1)
    data = {"x": x, "y": x + 3 * shared + normals(1, 2000)[0], "id": np.arange(40).repeat(50)}
    assert row(lf.lm("y ~ x", data), "non_linearity").status == "problem"
    assert row(lf.lm("y ~ x", data, cluster="id"), "non_linearity").status == "ok"


def test_advice():
    quine = load("quine")
    (sentence,) = advice(lf.glm("Days ~ Eth + Age", quine, "poisson"))
    assert "13.8 times" in sentence
    assert advice(lf.glm("Days ~ Eth + Age", quine, "poisson", vcov="HC0")) == []
    assert advice(lf.glm("Days ~ Eth + Age", quine, "quasipoisson")) == []
    (sentence,) = advice(lf.glm("ht ~ age + lwt", load("birthwt"), "binomial"))
    assert "12 cases of the rarer outcome ('1') for 2 slopes" in sentence


def test_the_fits_warnings_come_first():
    with pytest.warns(lf.SeparationWarning) as caught:
        m = lf.glm("y ~ x", {"y": [0, 0, 0, 1, 1, 1], "x": range(6)}, "binomial")
    assert lf.check(m).table.message[0] == str(caught[0].message)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ 1", "poisson"),
        ("y ~ 0 + offset(log(y))", "poisson"),
        ("y ~ factor(x)", "poisson"),
        ("y ~ factor(x)", "gaussian"),
        ("y ~ x", "gaussian"),
        ("y ~ 0 + x", "gamma"),
        ("I(0 * y) ~ x", "poisson"),
    ],
)
def test_degenerate_models_raise_no_test(formula, family):
    with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
        m = lf.glm(formula, {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}, family)
    assert set(lf.check(m).problems) <= {"warning", "too_few_events", "too_few_rows"}


def test_large_data_are_checked_alike(monkeypatch):
    arguments = "art ~ fem + ment + kid5", load("bioChemists"), "zero_inflated_poisson"
    small = lf.check(lf.glm(*arguments)).table
    monkeypatch.setattr(matrix, "DENSE_CELLS", 0)
    pd.testing.assert_frame_equal(lf.check(lf.glm(*arguments)).table, small)


def test_names_stay_text():
    x, noise = normals(2, 100)
    shown = lf.check(lf.lm("y ~ `<b>`", {"<b>": x, "y": x**2 + noise}))._repr_html_()
    assert "<b>" not in shown
    assert "&lt;b&gt;` is curved" in shown


def test_a_passed_check_is_not_headed_by_the_name_of_a_fault():
    m = lf.glm("Days ~ Eth + Age", lf.datasets.load("quine"), "negative_binomial")
    passed = str(lf.check(m)).partition("Passed")[2]
    assert "Number of events:" in passed
    assert not any(fault in passed for fault in ("Too few", "Excess", "Non-linearity"))
