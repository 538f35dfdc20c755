"""Labels of levels reach every table and forest."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

import linkfit as lf

BIRTHS = lf.datasets.load("birthwt")
RACES = {"race": "Race", "race[1]": "White", "race[2]": "Black", "race[3]": "Other"}


def cells(result, labels):
    return {cell.text for row in lf.table(result, labels=labels).layout.rows for cell in row.cells}


def lines(figure):
    return [tick.get_text() for tick in figure.axes[0].get_yticklabels()]


@pytest.mark.parametrize("name", ["race", "factor(race)"])
def test_contrasts_are_labelled(name):
    m = lf.glm("low ~ factor(race) + age", BIRTHS, "binomial")
    labels = {key.replace("race", name): label for key, label in RACES.items()}
    assert {"Race", "Black / White"} <= cells(lf.ratios(m), labels)
    assert {"Race", "Other - White"} <= cells(lf.marginal_effects(m), labels)
    assert {"Race", "Other - Black"} <= cells(lf.pairwise(m, "race"), labels)
    assert {"White", "Black"} <= cells(lf.average_predictions(m, "race"), labels)
    assert "Race" in cells(lf.anova(m), labels)
    assert "Black vs. White" in lines(lf.plot.marginal_effects(m, labels=labels, ax=Figure()))[0]


def test_groups_settings_and_classes_are_labelled():
    labels = RACES | {"smoke": "Smoking", "smoke[1]": "smoker", "age": "Age"}
    m = lf.glm("low ~ age * smoke", BIRTHS, "binomial")
    assert {"0", "smoker"} <= cells(lf.marginal_effects(m, "age", by="smoke"), labels)
    assert "Smoking = smoker" in cells(lf.ratios(m, "age", at=lf.grid(m, "smoke")), labels)
    classes = lf.glm("race ~ smoke", BIRTHS, "multinomial")
    assert {"Black", "smoker - 0"} <= cells(lf.marginal_effects(classes), labels)
    assert {"Black~Smoking", "smoker / 0"} <= cells(lf.ratios(classes), labels)


def test_levels_may_have_dashes_and_slashes():
    data = {"g": ["0 - 9", "10 - 19", "n / a"] * 3, "y": range(1, 10)}
    m, labels = lf.glm("y ~ g", data, "poisson"), {"g[10 - 19]": "Teen", "g[n / a]": "Unknown"}
    assert {"Teen - 0 - 9", "Unknown - Teen"} <= cells(lf.pairwise(m, "g"), labels)
    assert "Unknown / 0 - 9" in cells(lf.ratios(m), labels)


def test_labelling_leaves_the_frame_and_other_columns_alone():
    frame = pd.DataFrame({"race": [1, 2], "n": [1, 2]})
    assert cells(frame, RACES) == {"White", "Black", "1", "2"}
    assert frame.race.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("right", "key", "line"),
    [
        ("tension", "tension[M]", "tension: Medium vs. L"),
        ("factor(tension)", "tension[M]", "tension: Medium vs. L"),
        ("factor(tension)", "factor(tension)[M]", "tension: Medium vs. L"),
        ("0 + tension", "tension[M]", "tension: Medium"),
    ],
)
def test_a_forest_keeps_the_variable_and_the_reference(right, key, line):
    m = lf.glm(f"breaks ~ {right}", lf.datasets.load("warpbreaks"), "poisson")
    assert line in lines(lf.plot.coefficients(m, labels={key: "Medium"}, ax=Figure()))
