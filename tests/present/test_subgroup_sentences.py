"""Sentences give each subgroup's effect, the test of an interaction, rates, and levels in words."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit import formatting
from linkfit.inference.combinations import tidy_combinations
from linkfit.inference.testing.terms import term_result

R = json.loads((Path(__file__).parents[1] / "reference" / "sentences.json").read_text())
BIRTHS, INSURANCE = lf.datasets.load("birthwt"), lf.datasets.load("Insurance")
NUMBER = r"([-+]?[\d,]*\.?\d+)"
ESTIMATE = rf"(?:{NUMBER} times|difference of {NUMBER}).*?\(95% [a-zA-Z ]+ {NUMBER} to {NUMBER}"


def estimates(text):
    """The estimate and limits of each association, as written."""
    text = text.partition("Averaged")[0].replace(formatting.MINUS, "-")
    return [[each for each in found if each] for found in re.findall(ESTIMATE, text)]


def assert_rounded(written, values):
    for text, value in zip(np.ravel(written), np.ravel(values), strict=True):
        step = 10.0 ** -len(text.partition(".")[2])
        assert abs(float(text.replace(",", "")) - value) <= 0.51 * step


def test_subgroups_and_the_interaction_match_r():
    model = lf.glm("low ~ smoke * factor(race) + age", BIRTHS, "binomial")
    smoke, interaction = lf.interpret(model, "smoke").paragraphs
    assert_rounded(estimates(smoke), np.array(R["subgroups"])[:, :3])
    for race, (*_, p) in enumerate(R["subgroups"], 1):
        assert re.search(rf"in the race {race} group \([^)]*{formatting.p_phrase(p)}\)", smoke)
    statistic, df, p = R["interaction"]
    assert f"vary with race ({formatting.p_phrase(p)} for the interaction)" in smoke
    assert interaction.startswith(
        "The data do not establish an interaction between smoke and race on the scale of the odds "
        f"ratio (likelihood-ratio chi-square = {statistic:.2f} on {df} df, "
        f"{formatting.p_phrase(p)})."
    )


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("bwt", "gaussian", {}),
        ("bwt", "gamma", {"link": "log"}),
        ("low", "binomial", {"method": "firth"}),
        ("low", "binomial", {"vcov": "HC3"}),
        ("low", "binomial", {"cluster": "age"}),
        ("ftv", "negative_binomial", {}),
        ("ordered(ftv > 0)", "ordinal", {}),
    ],
)
def test_a_subgroup_gets_what_its_own_coefficient_would(response, family, options):
    crossed, nested = (
        lf.glm(f"{response} ~ factor(race) {sign} smoke", BIRTHS, family, **options)
        for sign in "*/"
    )
    table = nested.tidy(family != "gaussian")
    expected = table[table["term"].str.endswith(":smoke")][["estimate", "conf_low", "conf_high"]]
    for model in crossed, nested:
        assert_rounded(estimates(lf.interpret(model, "smoke").paragraphs[0]), expected)
    p = lf.anova(crossed)["p_value"].iloc[-1]
    assert f"{formatting.p_phrase(p)} for the interaction" in lf.interpret(crossed, "smoke").text
    assert "interaction" not in lf.interpret(nested, "smoke").text  # its term tests other things


@pytest.mark.parametrize(
    "moderator", ["lwt", "log(lwt)", "I(lwt - 500)", "ns(lwt, 3)", "(lwt + I(lwt^2))"]
)
def test_a_numeric_moderator_is_taken_at_values_in_the_data(moderator):
    model = lf.lm(f"bwt ~ smoke * {moderator}", BIRTHS)
    text = lf.interpret(model, "smoke").paragraphs[0]
    assert re.findall(r"when lwt is (\d+)", text) == ["100", "121", "170"]
    predicted = model.predict(lf.grid(model, lwt=[100, 121, 170], smoke=[0, 1])).to_numpy()
    assert_rounded([row[0] for row in estimates(text)], np.diff(predicted.reshape(3, 2)))


@pytest.mark.parametrize("moderator", ["C(race, sum)", "cut(age, 3)", "I(age > 25)"])
def test_the_coding_of_a_moderator_does_not_matter(moderator):
    crossed, nested = (lf.lm(f"bwt ~ {moderator} {sign} lwt", BIRTHS) for sign in "*/")
    slopes = nested.coef[nested.coef.index.str.endswith(":lwt")]
    text = lf.interpret(crossed, "lwt").paragraphs[0]
    assert_rounded([row[0] for row in estimates(text)], slopes)


def test_several_moderators_are_crossed_or_else_varied_in_turn():
    few = lf.interpret(lf.lm("bwt ~ lwt * smoke * ui", BIRTHS), "lwt")
    assert "where smoke is present and ui is absent" in few.text
    assert "Leaving aside wider interactions" in few.text
    model = lf.lm("bwt ~ smoke * (factor(race) + age + ui)", BIRTHS)
    text = lf.interpret(model, "smoke").paragraphs[0]
    cells = re.findall(r"where race is (\d), age is (\d+) and ui is (\w+)", text)
    assert len(cells) == 6
    for (race, age, ui), (written, *_) in zip(cells, estimates(text), strict=True):
        rows = lf.grid(model, race=int(race), age=int(age), ui=int(ui == "present"), smoke=[0, 1])
        assert_rounded([written], np.diff(model.predict(rows)))


def test_a_product_without_its_main_effects_is_not_tested_as_an_interaction():
    assert "evidence" not in lf.interpret(lf.lm("bwt ~ age:lwt", BIRTHS)).text


def test_a_mixed_model_has_subgroups_and_a_test():
    random = np.random.default_rng(0)
    data = BIRTHS.assign(ward=np.arange(len(BIRTHS)) % 12)
    data["y"] = data["bwt"] + random.normal(0, 400, 12)[data["ward"]]
    crossed, nested = (lf.lm(f"y ~ factor(ui) {sign} age + (1 | ward)", data) for sign in "*/")
    slopes = tidy_combinations(crossed, np.array([[0, 0, 1, 0], [0, 0, 1, 1]]), 0.95)
    columns = ["estimate", "conf_low", "conf_high", "p_value"]
    assert_allclose(slopes[columns], nested.tidy()[columns].iloc[-2:], rtol=1e-4)
    test = term_result(crossed, "mean", crossed.design.parts["mean"].terms[-1])
    assert test.p_value == pytest.approx(lf.anova(crossed)["p_value"].iloc[-1])


def test_a_posterior_has_subgroups_but_no_test():
    model = lf.bayes_glm("low ~ smoke * ui", BIRTHS, "binomial", method="laplace", seed=1)
    text = lf.interpret(model, "smoke").text
    draws = model.draws["smoke"] + model.draws["smoke:ui"]
    assert_rounded([estimates(text)[1][0]], [np.exp(draws.mean())])
    assert f"probability of higher odds {(draws > 0).mean():.0%}" in text
    assert not re.search(r"\bp [<=>]", text)


def test_a_model_without_its_rows_has_wald_intervals_and_says_so(tmp_path):
    model = lf.glm("low ~ age * factor(race)", BIRTHS, "binomial")
    model.save(tmp_path / "model.json")
    words = lf.interpret(lf.load(tmp_path / "model.json"))
    sums = ["age", "age + age:factor(race)[2]", "age + age:factor(race)[3]"]
    table = lf.contrast(model, sums, exponentiate=True).table
    assert_rounded(estimates(words.paragraphs[0]), table[["estimate", "conf_low", "conf_high"]])
    assert "Intervals within subgroups: Wald." in words.notes
    assert "When age is 0" in words.paragraphs[1]
    assert "not known whether the data have such values" in words.paragraphs[1]
    assert "Wald chi-square" in words.paragraphs[2]


@pytest.mark.parametrize(
    ("values", "labels", "words"),
    [
        ((0, 1), {}, "The presence of x is associated"),
        ((False, True), {"x": "Asthma"}, "Asthma is associated"),
        ((0, 1), {"x": "Steroids"}, "The presence of Steroids is associated"),
        (("Men", "Women"), {}, "By x, the odds of low are 2.58 times as high for Women as for Men"),
        (("no", "yes"), {}, "without x, against"),
        ((0, 1), {"x": "Sex"}, "Compared with Sex 0, Sex 1 is associated"),
        (
            (0, 1),
            {"x[0]": "placebo", "x[1]": "aspirin"},
            "times as high for aspirin as for placebo",
        ),
        ((1, 2), {"x[1]": "Yes", "x[2]": "No"}, "The absence of x is associated"),
        (("A", "B"), {"x": "ward"}, "Compared with ward A, ward B is associated"),
    ],
)
def test_levels_are_named_in_words(values, labels, words):
    data = BIRTHS.assign(x=np.take(values, BIRTHS["ui"]))
    text = lf.interpret(lf.glm("low ~ x", data, "binomial"), labels=labels).text
    assert words in text
    assert "2.58 times" in text
    assert not re.search(r"(?<!\bp) = ", text)


def test_a_level_that_two_variables_share_is_named_with_its_variable():
    housing = lf.datasets.load("housing")
    text = lf.interpret(lf.lm("Freq ~ Infl * Cont + Type", housing)).text
    assert "In the Cont High group, Infl Medium is" in text
    assert "By Type, the mean of Freq differs by" in text


@pytest.mark.parametrize(
    ("offset", "size", "per"),
    [
        ("log(Holders)", 1, "per unit of Holders"),
        ("log(Holders / 100)", 100, "per 100 units of Holders"),
        ("log(days)", 1000 / 365, "per 1,000 days"),
        ("logged", 1, "per unit of exposure"),
    ],
)
def test_an_exposure_makes_averages_rates(offset, size, per):
    data = INSURANCE.assign(days=365 * INSURANCE["Holders"], logged=np.log(INSURANCE["Holders"]))
    model = lf.glm(f"Claims ~ factor(District) + Age + offset({offset})", data, "poisson")
    words = lf.interpret(model, "District")
    assert f"the rate of Claims {per} at" in words.text
    assert_rounded(re.findall(rf"{NUMBER} for District", words.text), size * np.array(R["rates"]))
    assert per in words.prediction[-1]


def test_each_subgroup_has_the_rate_of_its_own_exposure():
    model = lf.glm("Claims ~ Age * Group + offset(log(Holders))", INSURANCE, "poisson")
    totals = INSURANCE.groupby(["Group", "Age"], observed=True)[["Claims", "Holders"]].sum()
    written = re.findall(
        rf"{NUMBER} for Age", lf.interpret(model, "Age").paragraphs[0].partition("Averaged")[2]
    )
    assert_rounded(written, totals["Claims"] / totals["Holders"])


@pytest.mark.parametrize(
    ("terms", "family"),
    [
        ("offset(sqrt(t))", "poisson"),
        ("t + offset(log(t))", "poisson"),
        ("offset(log(t))", "hurdle_poisson"),
    ],
)
def test_a_mean_that_is_not_proportional_to_the_offset_stays_a_count(terms, family):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"t": random.uniform(1, 2, 80), "x": random.normal(size=80)})
    model = lf.glm(f"y ~ x + {terms}", data.assign(y=random.poisson(data["t"])), family)
    assert "the slope of the expected count of y" in lf.interpret(model, "x").text
