"""What tables say, for every kind of fit and of result."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from responses import response_for

import linkfit as lf
from linkfit import formatting
from linkfit.present.labels import Labels

BIRTHS, ARTICLES = lf.datasets.load("birthwt"), lf.datasets.load("bioChemists")
HOUSING = lf.datasets.load("housing")


def rows_of(table):
    return [[cell.text for cell in row.cells] for row in table.layout.rows]


def by_name(table):
    return {name: rest for name, *rest in rows_of(table)}


def headings(table):
    return [column.heading for column in table.layout.columns]


def groups(table):
    return [row.cells[0].text for row in table.layout.rows if row.role == "group"]


def notes(table):
    return " ".join(table.layout.notes)


def logistic(formula, data=BIRTHS, **options):
    return lf.glm(formula, data, "binomial", **options)


def fitted(family):
    if family in ("multinomial", "ordinal"):
        return lf.glm("Sat ~ Cont", HOUSING, family, frequency="Freq")
    if family.startswith(("beta", "truncated", "tweedie")):
        return lf.glm(
            f"{response_for(family, '(phd + ment)', 'art', '(kid5 > 0)')} ~ fem",
            ARTICLES[::5],
            family,
        )
    if "binomial" in family and "negative" not in family:
        return lf.glm("low ~ lwt + factor(race)", BIRTHS, family)
    if "poisson" in family or "negative" in family:
        return lf.glm(
            "art ~ fem", ARTICLES, family, zero="~ ment" if "inflated" in family else None
        )
    return lf.glm("bwt ~ factor(race)", BIRTHS, family)


@pytest.mark.parametrize("family", lf.families.FAMILIES)
def test_every_family_shows_its_own_coefficients(family):
    fit = fitted(family)
    table, tidy = lf.table(fit), fit.tidy()
    shown = [
        [cells[1].value, *(end.value for end in cells[2].parts), cells[3].value]
        for cells, *_ in table.layout.rows
        if cells[2].parts
    ]
    expected = tidy[["estimate", "conf_low", "conf_high", "p_value"]].to_numpy(copy=True)
    ratio = np.array([item.predictor.ratio is not None for item in fit.coefficients])
    expected[ratio, :3] = np.exp(expected[ratio, :3])
    np.testing.assert_allclose(shown, expected)
    measures = by_name(table)
    assert measures["Observations"][0] == f"{fit.nobs:,}"
    assert ("AIC" in measures) == fit.family.has_likelihood
    assert ("Theta" in measures) == (fit.theta is not None)
    assert [cells[0] for name, cells in measures.items() if "R²" in name] == [f"{lf.r2(fit):.3f}"]


@pytest.mark.parametrize(
    ("family", "link", "heading"),
    [
        ("binomial", "logit", "Odds ratio"),
        ("binomial", "log", "Risk ratio"),
        ("binomial", "probit", "Estimate"),
        ("poisson", "log", "Risk ratio"),
        ("gaussian", "log", "Mean ratio"),
        ("gaussian", "identity", "Estimate"),
    ],
)
def test_ratios_have_their_names(family, link, heading):
    fit = lf.glm("low ~ smoke", BIRTHS, family, link=link)
    assert headings(lf.table(fit))[1] == heading
    assert headings(lf.table(fit, exponentiate=False, level=0.9))[1:3] == ["Estimate", "90% CI"]


def test_parts_classes_and_thresholds_are_groups():
    table = lf.table(fitted("poisson"), fitted("hurdle_poisson"), fitted("zero_inflated_poisson"))
    assert groups(table) == ["Count part", "Zero part"]
    assert all(by_name(table)["Women"][::3])
    assert by_name(table)["Zero part"][::3] == ["", "OR", "OR"]
    assert "Hurdle Poisson: The zero part models the odds of any zero." in notes(table)
    assert groups(lf.table(fitted("multinomial"))) == ["Medium vs. Low", "High vs. Low"]
    assert groups(lf.table(fitted("ordinal"))) == ["Thresholds"]


def test_rows_are_matched_by_meaning():
    data = BIRTHS.assign(race=pd.Categorical(BIRTHS.race, [1, 2, 3]))
    reordered = data.assign(race=data.race.cat.reorder_categories([3, 2, 1]))
    fits = logistic("low ~ race + age * ht", data), logistic("low ~ ht * age + race", reordered)
    rows = by_name(lf.table(*fits, columns=[]))
    assert rows["1"][0] == rows["3"][1] == "Ref."
    assert rows[f"age {formatting.TIMES} ht"][0] == rows[f"age {formatting.TIMES} ht"][1] != ""


def test_equal_labels_do_not_merge_rows():
    labels = {"race[2]": "Same", "race[3]": "Same", "age": "Same", "lwt": "Same"}
    table = lf.table(logistic("low ~ factor(race) + age + lwt"), labels=labels)
    assert [row[0] for row in rows_of(table)].count("Same") == 4


@pytest.mark.parametrize("formula", ["bwt ~ 0 + factor(race)", "bwt ~ C(race, sum)"])
def test_only_treatment_contrasts_have_a_reference(formula):
    assert "Ref." not in repr(lf.table(lf.lm(formula, BIRTHS)))


def test_labels_come_from_the_file_and_then_the_user(tmp_path):
    pyreadstat.write_sav(
        BIRTHS[["low", "age", "lwt", "race"]],
        path := tmp_path / "births.sav",
        column_labels={"low": "Low weight", "age": "Age", "lwt": "Pounds", "race": "Race"},
        variable_value_labels={"race": {1: "White", 2: "Black", 3: "Other"}},
    )
    fit = logistic("low ~ age + I(age^2) + log(lwt) + race", path)
    table = lf.table(fit, labels={"lwt": "Weight"})
    assert table.layout.title == "Logistic regression of Low weight"
    assert list(by_name(table))[1:7] == ["Age", "Age²", "log(Weight)", "Race", "White", "Black"]
    assert Labels.of(fit).coefficient(fit.coefficients.items[-1]) == "Race: Other"


def test_footnotes_tell_the_fits_apart():
    formula = "low ~ smoke"
    fits = logistic(formula), logistic(formula, vcov="HC3"), logistic(formula, method="firth")
    said = {note.partition(":")[0]: note for note in lf.table(*fits).layout.notes}
    assert "profile-likelihood intervals" in said["Model 1"]
    assert "Wald intervals" in said["Model 2"] and "HC3" in said["Model 2"]
    assert "Firth" in said["Model 3"] and "penalised likelihood ratio tests" in said["Model 3"]
    assert "cannot be compared" not in notes(lf.table(*fits[:2]))
    assert "cannot be compared" in notes(lf.table(fits[0], logistic(formula, BIRTHS[:-5])))


def test_separation_and_aliasing_are_footnotes():
    with pytest.warns(lf.LinkfitWarning):
        fit = logistic("low ~ factor(ftv) + smoke + twice", BIRTHS.assign(twice=2 * BIRTHS.smoke))
    table = lf.table(fit)
    assert by_name(table)["6"][0] == "0"
    assert by_name(table)["twice"] == [formatting.DASH, "", ""]
    assert len(fit.notes) == 2
    assert all(note.text in notes(table) for note in fit.notes)
    assert by_name(lf.table(fit, exponentiate=False))["6"][0] == f"{formatting.MINUS}∞"
    assert table.render(".xlsx")


def test_a_smooth_is_one_row_for_each_curve():
    data = BIRTHS.assign(smoke=BIRTHS.smoke.map({0: "no", 1: "yes"}))
    fit = lf.lm("bwt ~ smoke + s(lwt, by = smoke, k = 5) + s(age)", data)
    table = lf.table(fit, labels={"age": "Age"})
    names = [f"s(lwt) {formatting.TIMES} smoke: {level}" for level in ("no", "yes")] + ["s(Age)"]
    assert list(by_name(table))[4:8] == ["Smooth terms", *names]
    assert [by_name(table)[name][0] for name in names] == [f"{x:.2f}" for x in lf.smooths(fit).edf]


def test_a_posterior_has_its_own_interval_and_no_test():
    posterior = lf.bayes_glm("low ~ smoke", BIRTHS, "binomial", method="laplace", seed=1)
    table = lf.table(logistic("low ~ smoke"), posterior)
    assert headings(table)[1:] == ["OR", "95% CI", "p", "OR", "95% HDI"]
    assert table.layout.rows[1].cells[4].value == pytest.approx(
        np.exp(posterior.draws.smoke.mean())
    )
    assert by_name(table)["AIC"][3] == ""


def test_other_results():
    fit = logistic("low ~ lwt + smoke")
    assert by_name(lf.table(lf.crosstab(BIRTHS, "smoke", "low")))["1"] == [
        "44 (59.5%)",
        "30 (40.5%)",
        "74 (100.0%)",
    ]
    classes = lf.classify(fit)
    assert by_name(lf.table(classes))["Sensitivity"][-1] == f"{classes.sensitivity:.1%}"
    described = lf.table(lf.describe(BIRTHS, ["lwt"], by="low"), labels={"lwt": "Weight"})
    assert by_name(described)["Weight, mean (SD)"][-2:] == [".013", "d = 0.37"]
    assert headings(lf.table(lf.anova(fit)))[-3:] == ["Statistic", "df", "p"]
    assert by_name(lf.table(lf.compare(fit)))["lwt + smoke"][2] == f"{fit.aic:.1f}"
    effects = lf.table(lf.marginal_effects(fitted("ordinal")))
    assert groups(effects) == ["Low", "Medium", "High"]
    assert headings(lf.table(lf.contrast(fit, "lwt = 0", level=0.9)))[2] == "90% CI"


def test_a_frame_is_shown_as_it_is():
    frame = pd.DataFrame(
        {
            "year": [2020, 1999],
            "id": [2**60 + 1, 3],
            "x": pd.array([0.0001, None]),
            "ok": [True, None],
        },
        index=pd.Index(["a", "b"], name="site"),
    )
    assert rows_of(lf.table(frame)) == [
        ["a", "2020", str(2**60 + 1), "0.00010", "True"],
        ["b", "1999", "3", "", ""],
    ]
    ends = pd.DataFrame({"estimate": [1.0], "conf_low": [0.0], "conf_high": [2.0]})
    assert headings(lf.table(ends)) == ["Estimate", "Interval"]  # of an unknown level


def test_refusals():
    fit = lf.lm("bwt ~ age", BIRTHS)
    for arguments, options, message in [
        ((), {}, "got nothing"),
        ((fit, BIRTHS), {}, "Result and DataFrame"),
        (("m",), {}, "not str"),
        ((fit, fit), {"names": ["a", "a"]}, "2 names"),
        ((fit,), {"labels": ["Age"]}, "takes a dict"),
        ((fit,), {"columns": ["pvalue"]}, "p_value"),
        ((fit,), {"exponentiate": True}, "not the logarithms"),
        ((fit,), {"level": 95}, "level"),
        ((BIRTHS,), {"level": 0.9}, "Only a table of fits"),
        ((pd.DataFrame({"x": range(60_000)}),), {}, "limit"),
        ((pd.DataFrame(),), {}, "no columns"),
    ]:
        with pytest.raises(lf.LinkfitError, match=message):
            lf.table(*arguments, **options)


def read_back(text):
    plain = (
        text.replace(formatting.MINUS, "-").replace(",", "").replace(f"{formatting.TIMES}10", "e")
    )
    return float(plain.translate(str.maketrans(formatting.SUPERSCRIPTS, "0123456789-")))


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.floats(-40, 40), st.floats(1e-9, 20))
def test_a_ratio_and_its_interval_keep_two_digits_and_their_order(centre, reach):
    values = np.exp([centre, centre - reach, centre + reach])
    shown = [read_back(text) for text in formatting.with_interval(*values, ratio=True)]
    np.testing.assert_allclose(shown, values, rtol=0.05)
    assert shown[1] < shown[0] < shown[2]


def test_a_posterior_ratio_points_the_way_of_its_coefficient():
    data = pd.DataFrame({"g": ["a", "b"], "yes": [3, 3], "no": [3, 4]})
    fit = lf.bayes_glm("cbind(yes, no) ~ g", data, "binomial", method="laplace", seed=1)
    assert fit.coef.iloc[1] < 0 < np.log(np.exp(fit.draws.iloc[:, 1]).mean())
    ratio = by_name(lf.table(fit))["b"][0]
    assert float(ratio) == pytest.approx(np.exp(fit.coef.iloc[1]), abs=0.005)
    assert f"{ratio} times the odds" in lf.interpret(fit).text


def test_grouped_rows_show_their_trials():
    data = pd.DataFrame({"x": [1, 2, 3], "yes": [3, 5, 8], "no": [7, 5, 4]})
    assert by_name(lf.table(logistic("cbind(yes, no) ~ x", data)))["Trials"][0] == "32"
    assert "Trials" not in by_name(lf.table(logistic("low ~ smoke")))


@pytest.mark.parametrize(
    ("terms", "crossed", "curved"),
    [("age * smoke", True, False), ("ns(age, 2)", False, True), ("lwt + age:smoke", False, False)],
)
def test_coefficients_that_cannot_be_read_alone_are_footnoted(terms, crossed, curved):
    said = notes(lf.table(lf.lm(f"bwt ~ {terms}", BIRTHS)))
    assert ("interaction" in said, "spline" in said) == (crossed, curved)


def test_r_squared_is_not_offered_as_a_ranking_of_families():
    plain, wide = (lf.glm("art ~ kid5", ARTICLES, f) for f in ("poisson", "negative_binomial"))
    assert "cannot rank" in notes(lf.table(plain, wide))
    assert "cannot rank" not in notes(lf.table(plain, plain))
