"""Units, 0/1 columns and subgroups are named as a paper names them, and far values set no axis."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.present.labels import CROSS
from linkfit.present.units import Measure

BIRTHS, INSURANCE = lf.datasets.load("birthwt"), lf.datasets.load("Insurance")
LABELS = {"smoke": "Smoking", "ui": "Irritability", "age": "Age (years)", "ftv": "Visits"}
FIT = lf.glm("low ~ smoke * ui + age + ftv", BIRTHS, "binomial")


def column(result, place=0, labels=LABELS):
    return [row.cells[place].text for row in lf.table(result, labels=labels).layout.rows]


def caption(figure):
    return " ".join(" ".join(text.get_text() for text in figure.texts).split())


@pytest.mark.parametrize(
    ("label", "amount", "value"),
    [
        ("Age (years)", "year of Age", "5 years"),
        ("Stay (in days)", "day of Stay", "5 days"),
        ("BMI (kg/m²)", "kg/m² of BMI", "5 kg/m²"),
        ("Cover (%)", "percentage point of Cover", "5%"),
        ("Income (log)", "unit of Income (log)", "5"),
        ("Income (1,000 USD)", "unit of Income (1,000 USD)", "5"),
        ("Attitude (items)", "unit of Attitude (items)", "5"),
    ],
)
def test_only_a_known_unit_is_read_from_a_label(label, amount, value):
    assert (Measure.of(label).amount("1"), Measure.of(label).value("5")) == (amount, value)


def test_sentences_speak_in_the_unit_of_a_label():
    model = lf.lm("bwt ~ age * smoke + log(lwt + 1)", BIRTHS)
    text = lf.interpret(model, labels=LABELS | {"lwt": "Weight"}, units={"age": 10}).text
    assert "Each additional 10 years of Age is" in text
    assert "when Age is 23 years" in text
    assert "Each doubling of Weight + 1" in text


def test_a_labelled_indicator_is_no_and_yes_in_every_table():
    assert column(lf.marginal_means(FIT, "smoke")) == ["No", "Yes"]
    assert column(lf.marginal_effects(FIT, "smoke", comparison="ratio"), 1) == ["Yes / No"]
    assert column(lf.ratios(FIT, "smoke", by="ui"), 2)[0] == "Irritability = No"
    assert column(lf.describe(BIRTHS, ["smoke"]))[-2:] == ["No", "Yes"]
    assert column(lf.crosstab(BIRTHS, "smoke", "low"))[:2] == ["No", "Yes"]
    assert column(lf.lm("bwt ~ factor(ui)", BIRTHS))[2:4] == ["No", "Yes"]


@pytest.mark.parametrize(
    ("name", "labels", "levels"),
    [
        ("smoke", {}, ["0", "1"]),
        ("smoke", {"smoke": "Sex"}, ["0", "1"]),
        ("smoke", {"smoke": "Site", "smoke[1]": "York"}, ["0", "York"]),
        ("ftv", LABELS, ["0", "1"]),
    ],
)
def test_other_zeros_and_ones_keep_their_codes(name, labels, levels):
    assert column(lf.marginal_means(FIT, {name: [0, 1]}), labels=labels) == levels


def test_equations_and_captions_word_an_indicator():
    words = lf.interpret(lf.lm("bwt ~ factor(ui) + smoke + ftv", BIRTHS), at={"ftv": 1})
    assert "[ui present]" in words.equation[0]
    assert words.prediction[0] == "For ui absent, smoke absent and ftv = 1:"
    assert "Held at smoke absent, ui absent" in caption(lf.plot.effect(FIT, "age"))
    assert "[Age >35]" in lf.interpret(lf.lm("Claims ~ Age", INSURANCE)).equation[0]


def test_the_terms_of_an_anova_are_labelled():
    model = lf.lm("bwt ~ smoke * ns(age, 2) + log(ftv + 1) + sqrt(ui)", BIRTHS)
    terms = column(lf.anova(model))
    assert {f"Smoking{CROSS}Age (years; spline)", "sqrt(Irritability)"} < set(terms)


def test_subgroups_are_named_by_their_columns():
    result = lf.subgroups(FIT, "smoke", by=["age>=25", "ht", "cut(age, c(0, 20, 50))"])
    assert column(result, labels=LABELS | {"ht": "Hypertension"})[1:8] == [
        *("Age (years)", "< 25", "≥ 25"),
        *("Hypertension", "No", "Yes"),
        "Age (years)",
    ]
    assert lf.table(result, labels=LABELS).layout.columns[1].heading == "Smoking: Yes"


def test_a_subgroup_has_no_back_quotes():
    fit = lf.glm("low ~ smoke", BIRTHS.rename(columns={"lwt": "body mass"}), "binomial")
    result = lf.subgroups(fit, "smoke", by=["`body mass` >= 120", "cut(`body mass`, 2)"])
    assert column(result, labels={"body mass": "Mass"})[1:5] == ["Mass", "< 120", "≥ 120", "Mass"]


def test_pairs_that_were_adjusted_together_are_shown_together():
    model = lf.lm("breaks ~ wool * tension", lf.datasets.load("warpbreaks"))
    assert column(lf.pairwise(model, "tension", by="wool")) == list("AAABBB")


def test_a_centred_column_is_held_at_zero():
    data = BIRTHS.assign(z=(BIRTHS["age"] - BIRTHS["age"].mean()).round(6))
    assert lf.marginal_means(lf.lm("bwt ~ ui + z", data), "ui").attrs["held_at"] == {"z": "0"}


def test_plotted_means_are_rates_unless_the_exposure_is_held():
    model = lf.glm("Claims ~ Age", INSURANCE, "poisson", offset="log(Holders)")
    totals = INSURANCE.groupby("Age", observed=True)[["Claims", "Holders"]].sum()
    for at, size, label in (None, 1, "Claims per unit of Holders"), ({"Holders": 50}, 50, "Claims"):
        figure = lf.plot.marginal_means(model, "Age", at=at)
        drawn = figure.axes[0].lines[0].get_ydata()
        assert_allclose(drawn, size * totals["Claims"] / totals["Holders"])
        assert figure.axes[0].get_ylabel() == label
        assert ("Held at" in caption(figure)) == bool(at)


@pytest.mark.parametrize(("size", "far"), [(15, 400), (500, 400), (500, -400)])
def test_a_far_value_does_not_set_the_x_axis(size, far):
    x = np.append(np.linspace(0, 10, size), far)
    model = lf.lm("y ~ x", pd.DataFrame({"x": x, "y": np.sin(x)}))
    figure = lf.plot.effect(model)
    low, high = figure.axes[0].get_xlim()
    assert -4 < low < 0 and 10 < high < 14
    assert "400" in caption(figure) and "1 point beyond" in caption(figure)
    assert np.ptp(lf.plot.effect(model, {"x": [0, far]}).axes[0].get_xlim()) > 400


def test_a_forest_leaves_out_a_spline_unless_it_is_asked_for():
    def lines(formula, **options):
        return len(lf.plot.coefficients(lf.lm(formula, BIRTHS), **options).axes[0].get_yticks())

    assert lines("bwt ~ smoke + ns(age, 3)") == 1
    assert lines("bwt ~ smoke + ns(age, 3)", terms="age") == lines("bwt ~ ns(age, 3)") == 3
