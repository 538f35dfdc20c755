"""Subgroup analyses, against tests/reference/comparisons.R and against separate fits."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from large import out_of_memory
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import linkfit as lf

R = json.loads((Path(__file__).parents[1] / "reference" / "comparisons.json").read_text())
BIRTHS = lf.datasets.load("birthwt")
ENDS = ["estimate", "conf_low", "conf_high"]
NUMBERS = [*ENDS, "p_interaction"]


def logistic(right="smoke + lwt", data=BIRTHS, **options):
    return lf.glm(f"low ~ {right}", data, "binomial", **options)


def test_against_emmeans():
    table = lf.subgroups(logistic(), "smoke", by=["race", "age >= 25", "ui"]).table
    assert list(table) == ["variable", "level", "n", *NUMBERS]
    assert table.n.tolist() == [96, 26, 67, 120, 69, 161, 28]
    assert_allclose(table[NUMBERS], R["subgroups"], rtol=1e-6)
    robust = lf.subgroups(logistic(vcov="HC3"), "smoke", by="race")
    assert_allclose(robust.table[NUMBERS], R["robust_subgroups"], rtol=1e-6)
    assert "Wald tests" in robust.method and "HC3" in robust.method


@pytest.mark.parametrize(
    "right", ["smoke + lwt + ui", "factor(smoke) + lwt + factor(ui)", "ui * smoke + lwt"]
)
def test_it_does_not_matter_how_the_model_has_the_variable(right):
    table = lf.subgroups(logistic(right), "smoke", by="ui").table
    assert_allclose(table[NUMBERS], R["subgroups"][-2:], rtol=1e-6)


def test_the_overall_row_is_the_models_own():
    m = logistic()
    result = lf.subgroups(m, "smoke", by="ui", level=0.9)
    assert_allclose(result.overall[ENDS], m.tidy(exponentiate=True, level=0.9)[ENDS][1:2])


def test_several_arms_are_compared_with_the_reference_as_in_separate_fits():
    data = BIRTHS.assign(**{"an arm": BIRTHS.race.map({1: "a", 2: "b", 3: "c"})})
    result = lf.subgroups(lf.lm("bwt ~ `an arm`", data), "an arm", by="smoke")
    apart = [lf.lm("bwt ~ `an arm`", rows).coef.iloc[1:] for _, rows in data.groupby("smoke")]
    assert result.table.contrast.tolist() == ["b - a", "b - a", "c - a", "c - a"]
    assert_allclose(result.table.estimate, np.transpose(apart).ravel())
    assert result.measure == "mean difference" and "c vs. a" in str(lf.table(result))


def test_chosen_values_of_a_number_and_other_interactions():
    result = lf.subgroups(logistic("lwt * age"), {"lwt": [100, 110]}, by="smoke")
    b, ages = logistic("lwt * age + lwt * smoke").coef, BIRTHS.groupby("smoke").age.mean()
    slopes = b["lwt"] + b["lwt:age"] * ages + b["lwt:smoke"] * ages.index
    assert_allclose(result.table.estimate, np.exp(10 * slopes))
    assert "115" in {text.get_text() for text in result.plot(ax=Figure()).findobj(Text)}


def test_grouped_rows_count_as_their_trials():
    cells = BIRTHS.groupby(["smoke", "race"]).low.agg(["sum", "size"]).reset_index()
    grouped = lf.glm("cbind(sum, size - sum) ~ smoke", cells, "binomial")
    one, other = (lf.subgroups(m, "smoke", by="race") for m in (grouped, logistic("smoke")))
    assert_allclose(one.table[["n", *NUMBERS]], other.table[["n", *NUMBERS]], rtol=1e-6)
    assert_allclose(one.counts[["n", "events"]], other.counts[["n", "events"]])
    assert one.counts[["n", "events"]][:2].to_numpy().tolist() == [[115, 29], [74, 30]]


def test_empty_and_separated_subgroups_spoil_no_other():
    data = BIRTHS[(BIRTHS.race != 2) | (BIRTHS.smoke == 0)]
    data = data.assign(low=data.low.where((data.race != 3) | (data.smoke == 0), 0))
    with pytest.warns((lf.AliasedWarning, lf.SeparationWarning)):
        result = lf.subgroups(logistic("smoke", data), "smoke", by="race")
    first = np.exp(logistic("smoke", data[data.race == 1]).coef["smoke"])
    assert_allclose(result.table.estimate, [first, np.nan, 0])
    assert "not estimable" in {text.get_text() for text in result.plot(ax=Figure()).findobj(Text)}


def test_a_mixed_model_has_its_own_test_of_interaction():
    knees = lf.datasets.load("recovery")
    m = lf.lm("flexion ~ care + week + (1 | patient)", knees)
    larger = m.update(". ~ . + care * I(age >= 70)")
    table = lf.subgroups(m, "care", by="age >= 70").table
    assert_allclose(table.p_interaction, lf.anova(larger).p_value.iloc[-1], rtol=1e-6)
    assert_allclose(table.estimate[0], larger.coef["care[exercise]"], rtol=1e-6)


def test_rows_that_lack_a_variable_are_reported():
    data = BIRTHS.assign(ui=BIRTHS.ui.where(BIRTHS.age > 16))
    result = lf.subgroups(logistic(data=data), "smoke", by=["ui", "race"])
    lost = int(data.ui.isna().sum())
    assert result.table.groupby("variable").n.sum().to_dict() == {"race": 189, "ui": 189 - lost}
    assert f"{lost} for Irritable" in lf.table(result, labels={"ui": "Irritable"}).markdown()


@pytest.mark.parametrize("kind", ["stream", "dask"])
def test_rows_out_of_memory(kind):
    with out_of_memory(kind, BIRTHS) as rows:
        table = lf.subgroups(logistic(data=rows), "smoke", by="race").table
    assert_allclose(table[NUMBERS], R["subgroups"][:3], rtol=1e-6)


def test_the_table_and_the_plot_show_the_estimates():
    result, labels = lf.subgroups(logistic(), "smoke", by="race"), {"race[2]": "$1 or $2"}
    sheet = pd.read_csv(io.BytesIO(lf.table(result, labels=labels).render(".csv")))
    assert_allclose(sheet["Odds ratio"].dropna()[1:], result.table.estimate)
    figure = result.plot(labels=labels, favours=("Better", "Worse"), ax=Figure())
    squares = [line.get_xdata()[0] for line in figure.axes[0].lines if line.get_gid() == "estimate"]
    assert_allclose(squares, result.table.estimate)
    texts = {text.get_text() for text in figure.findobj(Text)}
    assert {r"\$1 or \$2", "30 / 74", "Worse →"} <= texts


@pytest.mark.parametrize(
    ("treatment", "by", "message"),
    [
        ("smoke", "age", "too many values.*age >= 65"),
        ("smoke", "smoke", "is the treatment"),
        ("smoke", [], "at least one"),
        ("smoke", "rcae", "Did you mean 'race'"),
        ("lwt", "race", "no arms"),
        ("ui", "race", "no variable 'ui'"),
    ],
)
def test_refusals(treatment, by, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.subgroups(logistic(), treatment, by)
