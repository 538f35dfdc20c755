"""Sentences have the right scale, direction, reference and conditions."""

import re
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import linkfit as lf
from linkfit import formatting

load = cache(lf.datasets.load)


def fit(formula, family="binomial", data="birthwt", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lf.LinkfitWarning)
        return lf.glm(formula, load(data) if isinstance(data, str) else data, family, **options)


def figures(text):
    found = re.findall(r"(?<![\w.])[-+]?\d[\d,]*\.?\d*", text.replace(formatting.MINUS, "-"))
    return [float(each.replace(",", "")) for each in found]


def quoted(text):
    """The first estimate after "associated with"."""
    return figures(text.partition("associated with")[2])[0]


def change(model, before, after):
    """In the linear predictor, between two rows that are otherwise typical."""
    rows = pd.concat([lf.grid(model, before), lf.grid(model, after)])
    return np.diff(model.predict(rows, "link"))[0]


def test_a_logistic_slope_is_an_odds_ratio_and_then_a_change_in_probability():
    model = fit("passed_test ~ hours_studied + alcohol", data="students")
    assert lf.interpret(model).paragraphs[0] == (
        "Each additional unit of hours_studied is associated with 1.48 times the odds of "
        "passed_test (95% CI 1.39 to 1.58, p < .001), holding the other predictors constant. "
        "Averaged over the sample, the slope of the probability of passed_test is +5.5 percentage "
        "points per unit of hours_studied (95% CI 4.9 to 6.2)."
    )


@pytest.mark.parametrize(
    ("term", "words", "before", "after"),
    [
        ("lwt", "Each additional unit of lwt", 100, 101),
        ("I(-lwt)", "Each additional unit of lwt", 100, 101),
        ("I(12 - lwt / 10)", "Each additional 10 units of lwt", 100, 110),
        ("I(2 * (lwt - mean(lwt)))", "Each additional 0.5 units of lwt", 100, 100.5),
        ("scale(lwt)", "standard deviation of lwt (30.6 units)", 100, 130.5794),
        ("scale(lwt, scale = 20)", "Each additional 20 units of lwt", 100, 120),
        ("log(lwt)", "Each doubling of lwt", 100, 200),
        ("log10(lwt)", "Each doubling of lwt", 100, 200),
        ("I(-log(lwt, 3))", "Each doubling of lwt", 100, 200),
        ("log(lwt + 300)", "Each 10% increase in lwt + 300", 100, 140),
        ("log1p(lwt)", "Each additional unit of log1p(lwt)", 99, 100 * np.e - 1),
        ("sqrt(lwt)", "Each additional unit of sqrt(lwt)", 100, 121),
        ("I(100 / lwt)", "units of", 100, 100 / 1.1),
        ("I(lwt > 120)", "Compared with having lwt ≤ 120, having lwt > 120", 100, 130),
    ],
)
def test_the_step_that_is_named_is_the_one_that_is_quoted(term, words, before, after):
    model = fit(f"bwt ~ {term} + smoke", "gaussian")
    text = lf.interpret(model).paragraphs[0]
    assert words in text
    assert quoted(text) == pytest.approx(change(model, {"lwt": before}, {"lwt": after}), rel=5e-3)


def test_units_suit_the_data_and_can_be_chosen():
    data = load("birthwt").assign(share=lambda d: d.lwt / 300, sex=lambda d: 1 + 2 * d.smoke)
    model = fit("age ~ bwt + share + sex", "gaussian", data)
    grams, share, sex = lf.interpret(model).paragraphs
    assert grams.startswith("Each additional 100 units of bwt")
    assert share.startswith("Each additional 0.1 units of share")
    assert sex.startswith("Compared with sex 1, sex 3")
    assert quoted(sex) == pytest.approx(2 * model.coef["sex"], abs=0.006)
    text = lf.interpret(model, "bwt", units={"bwt": 500}).text
    assert quoted(text) == pytest.approx(500 * model.coef["bwt"], abs=0.006)


@pytest.mark.parametrize(
    ("formula", "family", "data", "options", "words"),
    [
        ("sch.wide ~ ell", "quasibinomial", "apistrat", {}, ["odds of sch.wide ("]),
        ("low ~ smoke", "binomial", "birthwt", {"link": "log"}, ["1.61 times the risk of low"]),
        ("low ~ smoke", "binomial", "birthwt", {"link": "identity"}, ["+15.32 percentage points"]),
        ("low ~ smoke", "binomial", "birthwt", {"link": "probit"}, ["probit of the probability"]),
        ("low ~ smoke", "robust_binomial", "birthwt", {}, ["not guesses", "posterior modes"]),
        ("low ~ smoke", "binomial", "birthwt", {"vcov": "HC3"}, ["robust (HC3)"]),
        ("cbind(Menarche, Total - Menarche) ~ Age", "binomial", "menarche", {}, ["odds of Men"]),
        ("Days ~ Eth", "negative_binomial", "quine", {}, ["0.57 times the expected count"]),
        ("Claims ~ Age + offset(log(Holders))", "poisson", "Insurance", {}, ["the rate of Claims"]),
        ("bwt ~ smoke", "gamma", "birthwt", {}, ["a fall in the mean of bwt"]),
        ("bwt ~ smoke", "gamma", "birthwt", {"link": "log"}, ["0.91 times the mean of bwt"]),
        ("log10(bwt) ~ smoke", "gaussian", "birthwt", {}, ["0.91 times the geometric mean of bwt"]),
        ("time ~ sex", "exponential", "lung", {"event": "status"}, ["1.65 times the mean of time"]),
        (
            "art ~ ment",
            "zero_inflated_poisson",
            "bioChemists",
            {"zero": "~ ment"},
            ["that are not structural zeros", "0.88 times the odds of a structural zero"],
        ),
        (
            "art ~ ment",
            "hurdle_poisson",
            "bioChemists",
            {"zero": "~ fem"},
            ["untruncated", "odds of a zero in art are an estimated 1.30 times as high for Women"],
        ),
        ("species ~ sepal_width", "multinomial", "iris", {}, ["virginica rather than setosa"]),
        (
            "Sat ~ Cont",
            "ordinal",
            "housing",
            {"frequency": "Freq"},
            ["odds of a higher rather than a lower class", "Low < Medium < High"],
        ),
        ("accel ~ s(times, k = 20)", "gaussian", "mcycle", {}, ["11.8 effective degrees"]),
    ],
)
def test_each_kind_of_fit_has_its_scale(formula, family, data, options, words):
    model = fit(formula, family, data, **options)
    found = lf.interpret(model)
    text = " ".join([found.text, *found.notes])
    assert [each for each in words if each not in text] == []
    assert not re.search(r"\b(nan|effects?|causes?|increases|reduces|leads|significant)\b", text)
    if family not in ("multinomial", "ordinal"):  # the arithmetic ends in the model's prediction
        by_hand, stated = figures(found.prediction[-2])[-1], found.prediction[-1].rpartition(" at ")
        size = 100 if "%" in stated[2].partition("(")[0] else 1
        assert size * by_hand == pytest.approx(figures(stated[2])[0], rel=6e-3)


def test_an_interaction_is_quoted_as_a_change_in_a_slope():
    model = fit("bwt ~ age * smoke", "gaussian")
    product = lf.interpret(model).paragraphs[-1]
    assert "from those without smoke to those with smoke" in product
    difference = figures(product.partition("changes by")[2])[0]
    assert difference == pytest.approx(model.coef["age:smoke"], rel=5e-3)


@pytest.mark.parametrize("term", ["lwt + I(lwt^2)", "poly(lwt, 2)", "ns(lwt, 3)", "s(lwt)"])
def test_a_curve_is_told_by_its_predictions(term):
    model = fit(f"low ~ {term}")
    text = lf.interpret(model).text
    assert "Each additional" not in text
    for value in 100, 121, 170:
        assert f"{model.predict({'lwt': [value]}).iloc[0]:.1%} when lwt is {value}" in text


@pytest.mark.parametrize("terms", ["C(race, sum)", "C(race, poly)", "0 + factor(race)"])
def test_a_coding_with_no_reference_is_not_read_as_if_it_had_one(terms):
    text = lf.interpret(fit(f"low ~ {terms}")).text
    assert "times the odds" not in text
    assert "24.0% for race 1, against 42.3% for race 2" in text


def test_a_wide_interval_leaves_the_question_open():
    text = lf.interpret(fit("low ~ ftv")).text
    assert "an estimated 0.87 times" in text
    assert "compatible with both lower and higher odds" in text
    assert "holding" not in text


def test_a_limit_is_not_quoted_as_an_estimate():
    found = lf.interpret(fit("low ~ factor(ptl)"), at={"ptl": 3})
    assert "for ptl 3 compared with ptl 0 has no finite estimate: it runs to 0" in found.text
    assert "Averaged" not in found.text
    assert "separated" in found.warnings[0]
    assert found.prediction[-1].startswith("In the limit")


def test_aliasing_is_owned_up_to():
    data = load("birthwt").assign(kg=lambda d: d.lwt / 2.2)
    pounds, kilograms = lf.interpret(fit("low ~ lwt + kg", data=data)).paragraphs
    assert "cannot be told apart from the association of kg" in pounds
    assert "aliased" in kilograms
    without_the_reference_cell = data[(data.race > 1) | (data.smoke == 1)]
    model = fit("low ~ factor(race) * smoke", data=without_the_reference_cell)
    smoke = lf.interpret(model, "smoke").paragraphs[0]
    assert "In the race 1 group, the odds ratio of low for the presence of smoke cannot" in smoke
    alone = fit("low ~ smoke", data=data[data.race == 2])
    assert quoted(smoke) == pytest.approx(np.exp(alone.coef["smoke"]), abs=0.006)


def test_an_exact_fit_has_no_intervals():
    found = lf.interpret(fit("I(2 * age) ~ age + lwt", "gaussian"))
    assert "CI" not in found.text
    assert "exactly" in found.warnings[0]


def test_a_posterior_has_credible_intervals_and_no_test():
    model = lf.bayes_glm("low ~ lwt + ftv", load("birthwt"), "binomial", method="laplace", seed=1)
    weight, visits = lf.interpret(model, units={"lwt": 50}, level=0.9).paragraphs
    assert quoted(weight) == pytest.approx(np.exp(50 * model.draws["lwt"].mean()), abs=0.006)
    assert "90% credible interval" in weight
    assert not re.search(r"\bp [<=>]|CI", weight + visits)
    assert f"probability of higher odds is {(model.draws['ftv'] > 0).mean():.0%}" in visits


def test_a_discriminant_has_odds_but_no_intervals():
    text = lf.interpret(lf.lda("species ~ sepal_length", load("iris"))).text
    assert "33.43 times the odds of species being versicolor rather than setosa." in text
    assert "CI" not in text


def test_the_worked_prediction_goes_through_the_odds():
    model = fit("low ~ age + factor(race)")
    found = lf.interpret(model, at={"age": 30, "race": 2})
    logit = model.predict({"age": [30], "race": [2]}, "link").iloc[0]
    assert found.prediction[0] == "For age = 30 and race = 2:"
    expected = [logit, np.exp(logit), 1 / (1 + np.exp(-logit))]
    assert [figures(line)[-1] for line in found.prediction[1:4]] == pytest.approx(expected, 1e-3)


def test_the_equation_has_digits_enough_where_terms_cancel():
    data = load("birthwt").assign(year=lambda d: d.age + 1980)
    model = fit("bwt ~ year + I(year^2) + I(year^3)", "gaussian", data)
    right = lf.interpret(model).equation[0].partition(" = ")[2]
    a, b, c, d = figures(right.replace(f"{formatting.MINUS} ", "-"))
    expected = model.predict({"year": [2003]}).iloc[0]
    assert a + b * 2003 + c * 2003**2 + d * 2003**3 == pytest.approx(expected, rel=0.01)


def test_a_wide_model_is_told_in_brief():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(400, 31))).add_prefix("x")
    found = lf.interpret(lf.lm("x0 ~ g + .", data.assign(g=[f"g{k % 40}" for k in range(400)])))
    assert len(found.paragraphs) == 20
    assert found.paragraphs[0].startswith("Of the 39 estimates for g, only the lowest and the")
    assert "11 more variables" in found.notes[0]
    assert "46 more terms" in found.equation[0]


def test_labels_are_used_and_stay_text():
    labels = {"low": "<script>", "race": "a_b & 5%", "race[1]": "体重", "race[2]": "\x1b[31m"}
    found = lf.interpret(fit("low ~ factor(race)"), labels=labels)
    assert found.text.startswith("Compared with a_b & 5% 体重")
    assert "<script>" not in found._repr_html_()
    assert "\x1b" not in repr(found)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"variables": "agee"}, "Did you mean 'age'?"),
        ({"units": {"age": 0}}, "positive"),
        ({"units": {"lwt": 10}}, "not linear in"),
        ({"units": 10}, "takes a dict"),
        ({"at": {"age": [20, 30]}}, "one value"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(lf.OptionError, match=re.escape(words)):
        lf.interpret(fit("low ~ age + log(lwt)"), **options)
