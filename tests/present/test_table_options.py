"""The options of tables of fits, univariable fits, and the analysis of variance's usual form."""

import csv
import io
import json
from functools import cache
from pathlib import Path

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from command_line import TABLES, run
from large import KINDS, out_of_memory
from numpy.testing import assert_allclose

import linkfit as lf

R = json.loads((Path(__file__).parents[1] / "reference/table_one.json").read_text())
BIRTHS, ARTICLES, HOUSING = map(lf.datasets.load, ["birthwt", "bioChemists", "housing"])
GAPS = BIRTHS.assign(lwt=BIRTHS.lwt.mask(BIRTHS.index < 6))
PLAIN = lf.glm("low ~ smoke + lwt + factor(race)", BIRTHS, "binomial")


@cache
def curved():
    return lf.glm("low ~ smoke + ns(age, 3) + lwt + factor(race)", GAPS, "binomial")


def cells(table):
    return {row.cells[0].text: row.cells[1:] for row in table.layout.rows}


def texts(table):
    return {name: [cell.text for cell in row] for name, row in cells(table).items()}


def names(table):
    return [row.cells[0].text for row in table.layout.rows]


def notes(table):
    return " ".join(table.layout.notes)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"terms": ["race", "Intercept"]}, ["race", "1", "2", "3", "Intercept"]),
        ({"terms": "factor(race)[3]"}, ["race", "1", "3"]),
        ({"terms": ["lwt:smoke", "smoke"]}, ["smoke \u00d7 lwt", "smoke"]),
        ({"terms": "age"}, ["log(age)"]),
        ({"drop": ["Intercept", "factor(race)", "smoke", "age"]}, ["lwt", "smoke \u00d7 lwt"]),
        ({"terms": "race", "drop": "race[2]"}, ["race", "1", "3"]),
    ],
)
def test_terms_are_chosen_and_ordered(options, expected):
    fit = lf.lm("bwt ~ smoke * lwt + factor(race) + log(age)", BIRTHS)
    assert names(lf.table(fit, statistics=[], **options)) == expected


def test_footnotes_about_hidden_terms_go():
    fit = PLAIN.update(". ~ . + lwt:ht + ht")
    for word in "intercept", "Ref.", "interaction":
        assert word in notes(lf.table(fit))
        assert word not in notes(lf.table(fit, terms="smoke"))
    assert "interaction" in notes(lf.table(fit, terms="lwt"))
    assert lf.table(fit, footnotes=False, notes="Mine.").layout.notes == ["Mine."]


def test_only_warnings_about_what_is_shown_stay():
    data = BIRTHS.assign(twice=2 * BIRTHS.lwt, tiny=(BIRTHS.bwt < 1500) * 1)
    with pytest.warns(lf.LinkfitWarning):
        fit = lf.glm("low ~ smoke + lwt + twice + tiny", data, "binomial")
    said = {t: notes(lf.table(fit, terms=t, footnotes=False)) for t in ("smoke", "lwt", "tiny")}
    assert said["smoke"] == ""
    assert "aliased" in said["lwt"]  # its estimate includes the effect of its twin
    assert "tiny" in said["tiny"]
    assert "aliased" not in said["tiny"]


def test_statistics_and_further_rows():
    linear, counts = (
        lf.lm("art ~ fem", ARTICLES),
        lf.glm("art ~ fem", ARTICLES, "negative_binomial"),
    )
    keys = ["bic", "theta", "events", "adjusted_r2", "sigma", "loglik", "deviance", "df_resid"]
    rows = {"Controls": [False, "Some"], "Sites": [1200, None]}
    table = lf.table(linear, counts, terms="fem", statistics=keys, rows=rows, columns=[])
    assert (texts(table)["Controls"], texts(table)["Sites"]) == (["No", "Some"], ["1,200", ""])
    assert [[cell.value for cell in row.cells[1:]] for row in table.layout.rows[5:]] == [
        [linear.bic, counts.bic],
        [None, counts.theta],
        [None, ARTICLES.art.sum()],
        [lf.r2(linear, "adjusted"), None],
        [linear.dispersion**0.5, None],
        [linear.loglik, counts.loglik],
        [linear.deviance, counts.deviance],
        [913, 913],
    ]
    assert "AIC" not in notes(table)


def test_stars_follow_the_p_values_and_have_a_key():
    table = lf.table(PLAIN, stars=True, footnotes=False)
    assert [texts(table)[name][0] for name in ("Intercept", "smoke", "lwt")] == [
        "0.90",
        "2.89**",
        "0.987*",
    ]
    assert table.layout.notes == ["* p < .05; ** p < .01; *** p < .001."]
    table = lf.table(PLAIN, stars=[0.01, 0.1, 0.05])
    assert (texts(table)["smoke"][0], table.layout.notes[0][:9]) == ("2.89***", "* p < .1;")


def test_every_format_has_the_stacked_layout():
    linear = lf.lm("low ~ smoke", BIRTHS)
    assert texts(lf.table(linear, layout="stacked", terms="smoke"))[""] == [
        f"({linear.se.smoke:.3f})"
    ]
    options = {"columns": ["std_error", "interval", "p_value"], "rows": {"a_b": ["x"]}}
    table = lf.table(PLAIN, layout="stacked", terms="smoke", stars=True, label="tab:a_1", **options)
    expected = ["2.89**", "(0.38)", "[1.39 to 6.20]", "p = .005", "x"]
    assert [row.cells[1].text for row in table.layout.rows[:5]] == expected
    word = docx.Document(io.BytesIO(table.render("docx"))).tables[0]
    assert [row.cells[1].text for row in word.rows[1:6]] == expected
    for text in repr(table), table.html(), table.markdown().replace("\\", ""):
        assert all(each in text for each in expected)
    assert r"\label{tab:a_1}" in table.latex()
    assert 'id="tab:a_1"' in table.html()
    tidy = PLAIN.tidy(exponentiate=True).iloc[1]
    numbers = tidy[["estimate", "std_error", "conf_low", "conf_high", "p_value"]].tolist()
    lines = list(csv.reader(io.StringIO(table.render("csv").decode())))[1:6]
    assert [line[0] for line in lines][2:4] == ["smoke: 95% CI low", "smoke: 95% CI high"]
    assert_allclose([float(line[1]) for line in lines], numbers)
    assert lines[0][2] == "**"
    sheet = openpyxl.load_workbook(io.BytesIO(table.render("xlsx"))).active
    assert_allclose([sheet.cell(row, 2).value for row in range(3, 8)], numbers)


def test_splines_and_factors_have_the_tests_of_r():
    table = lf.table(lf.univariable(curved()), curved(), term_tests=True, labels={"age": "Age"})
    found = cells(table)
    for name, place in ("Age (spline)", 1), ("race", 3):
        expected = R["crude_p"][place], R["adjusted_p"][place]
        assert_allclose([found[name][2].value, found[name][5].value], expected, rtol=1e-7)
    assert texts(table)["Age (spline)"][:2] == ["3 df", ""]
    assert texts(table)["2"][2] == ""
    assert "cannot be interpreted" not in notes(table)
    assert "cannot be interpreted" in notes(lf.table(curved(), basis=True))


def test_a_spline_counts_only_the_coefficients_that_a_lasso_keeps():
    fit = lf.lm("bwt ~ ns(age, 3)", BIRTHS, penalty=lf.ElasticNet(alpha=500, l1_ratio=1))
    assert texts(lf.table(fit))["age (spline)"] == ["0 df"]


def test_a_loaded_model_has_wald_tests_of_terms(tmp_path):
    table = lf.table(lf.load(curved().save(tmp_path / "m.json")))
    expected = lf.anova(curved(), test="wald").p_value[1]
    assert cells(table)["age (spline)"][2].value == pytest.approx(expected)
    assert "joint Wald test" in notes(table)


def test_counts_are_those_of_the_rows_used():
    used, found = GAPS.dropna(), texts(lf.table(curved(), counts=True))
    for name, rows in {
        "smoke": used[used.smoke == 1],
        "lwt": used,
        **{str(level): rows for level, rows in used.groupby("race")},
    }.items():
        assert found[name][0] == f"{rows.low.sum()} / {len(rows)}"
    other = lf.glm("low ~ factor(race)", BIRTHS, "binomial")
    table = lf.table(curved(), other, counts=True, columns=[])
    assert texts(table)["1"] == ["23 / 93", "Ref.", "23 / 96", "Ref."]


def test_counts_are_of_cases_however_the_rows_are_grouped():
    grouped = BIRTHS.groupby("race").low.agg(yes="sum", n="size").reset_index()
    cases = BIRTHS.groupby(["race", "low"]).size().rename("n").reset_index()
    weighted, design = BIRTHS.assign(w=BIRTHS.lwt / 7), lf.SurveyDesign(weights="w")
    for response, data, options in [
        ("cbind(yes, n - yes)", grouped, {}),
        ("I(yes / n)", grouped, {"weights": "n"}),
        ("low", cases, {"frequency": "n"}),
        ("low", weighted, {"survey": design}),
        ("low", weighted, {"weights": "w", "vcov": "HC0"}),
    ]:
        fit = lf.glm(f"{response} ~ factor(race)", data, "binomial", **options)
        found = texts(lf.table(fit, counts=True))
        assert [found[level][0] for level in "123"] == ["23 / 96", "11 / 26", "25 / 67"]
    lung = lf.datasets.load("lung")
    fit = lf.glm("time ~ factor(sex)", lung, "exponential", event="status")
    assert texts(lf.table(fit, counts=True))["2"][0] == "53 / 90"
    assert texts(lf.table(lf.lm("bwt ~ factor(race)", BIRTHS), counts=True))["2"][0] == "26"


def test_univariable_fits_agree_with_r_on_the_same_rows():
    crude = lf.univariable(curved())
    assert_allclose(np.column_stack([crude.coef, crude.se]), R["crude"], rtol=1e-6)
    assert (
        crude.coef.index.tolist() == crude.tidy().term.tolist() == curved().coef.index[1:].tolist()
    )
    assert {crude[term].nobs for term in crude} == {crude.nobs} == {183}
    assert_allclose(crude.tidy(exponentiate=True).estimate, np.exp(crude.coef))


def test_univariable_fits_keep_options_offsets_and_margins():
    options = {"family": "poisson", "survey": lf.SurveyDesign(ids="age", weights="bwt")}
    fit = lf.glm("ftv ~ lwt:smoke + smoke + lwt + ui + offset(log(age))", GAPS, **options)
    crude, masked = lf.univariable(fit), GAPS.assign(ftv=GAPS.ftv.mask(GAPS.lwt.isna()))
    assert crude.coef.index.tolist() == fit.coef.index[1:].tolist()
    for term, right in ("ui", "ui"), ("lwt:smoke", "lwt * smoke"):
        expected = lf.glm(f"ftv ~ {right} + offset(log(age))", masked, **options)
        assert_allclose(
            [crude.coef[term], crude.se[term]], [expected.coef[term], expected.se[term]]
        )
    crude = lf.univariable(lf.lm("bwt ~ 0 + factor(race) + lwt", BIRTHS))
    assert_allclose(crude.coef[:3], BIRTHS.groupby("race").bwt.mean())
    assert crude.coef["lwt"] == pytest.approx(lf.lm("bwt ~ lwt", BIRTHS).coef["lwt"])


@pytest.mark.parametrize("kind", KINDS)
def test_univariable_fits_and_counts_out_of_memory(kind):
    def shown(data):
        fit = lf.glm("low ~ smoke + lwt", data, "binomial", vcov="HC0")
        return repr(lf.table(lf.univariable(fit), counts=True))

    with out_of_memory(kind, GAPS) as data:
        assert shown(data) == shown(GAPS)


def test_univariable_fits_are_one_series_of_a_forest():
    crude = lf.univariable(PLAIN)
    figure = lf.plot.coefficients(crude, PLAIN, terms="smoke")
    numbers = [text.get_text() for text in figure.axes[0].texts if text.get_gid() == "numbers"]
    assert numbers == ["2.02 (1.08 to 3.80)", "2.89 (1.39 to 6.20)"]
    legend = figure.legends[0] if figure.legends else figure.axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["Unadjusted", "Adjusted"]


RIGHT = "ns(ment, 2) + fem + kid5"
KINDS_OF_FIT = {
    "zero part": lambda: lf.glm(f"art ~ {RIGHT}", ARTICLES[::4], "hurdle_poisson", zero="~ mar"),
    "ordinal": lambda: lf.glm(f"pmin(art, 2) ~ {RIGHT}", ARTICLES[::4], "ordinal"),
    "multinomial": lambda: lf.glm(
        f"pmin(art, 2) ~ {RIGHT}", ARTICLES[::4], "multinomial", vcov="HC0"
    ),
    "lda": lambda: lf.lda(f"pmin(art, 2) ~ {RIGHT}", ARTICLES),
    "smooth": lambda: lf.lm(f"art ~ {RIGHT} + s(phd)", ARTICLES),
    "clusters": lambda: lf.lm(f"art ~ {RIGHT}", ARTICLES, cluster="phd"),
    "penalised": lambda: lf.lm(f"art ~ {RIGHT}", ARTICLES, penalty=lf.ElasticNet(alpha=0.01)),
    "posterior": lambda: lf.bayes_glm(
        f"art ~ {RIGHT}", ARTICLES, "poisson", method="laplace", seed=1
    ),
}


@pytest.mark.parametrize("kind", KINDS_OF_FIT)
def test_every_kind_of_fit_takes_every_option(kind):
    fit = KINDS_OF_FIT[kind]()
    crude = lf.univariable(fit)
    options = {"stars": True, "term_tests": True, "counts": True, "statistics": ["nobs", "events"]}
    for layout in "wide", "stacked":
        table = lf.table(crude, fit, drop=["Intercept", "kid5"], layout=layout, **options)
        assert "kid5" not in repr(table)
        assert "ment (spline)" in names(table)
        women = [cell.value for cell in cells(table)["Women"][1:] if cell.value is not None]
        last = [each.coef.filter(like="fem[Women]").iloc[-1] for each in (crude, fit)]
        logged = any(item.predictor.ratio for item in fit.coefficients)
        assert_allclose([women[0], women[-1]], np.exp(last) if logged else last)
        assert table.render("xlsx") and table.render("csv")


@pytest.mark.parametrize("kind", [1, 2])
def test_a_linear_model_s_analysis_of_variance(kind):
    found = lf.anova(lf.lm("bwt ~ smoke * factor(race) + lwt", BIRTHS), type=kind)
    *terms, (squares, df) = R["anova"][str(kind)]
    assert_allclose(found[["sum_sq", "df"]], terms, rtol=1e-9)
    assert_allclose(found.partial_eta_sq, [each / (each + squares) for each, _ in terms], rtol=1e-9)
    assert list(found.columns[:7]) == list(lf.anova(PLAIN).columns)
    table = lf.table(found)
    assert [column.heading for column in table.layout.columns] == [
        "Term",
        "Sum of squares",
        "df",
        "Mean square",
        "F",
        "p",
        "Partial η²",
    ]
    assert_allclose(
        [cell.value for cell in cells(table)["Residuals"][:3]], [squares, df, squares / df]
    )
    assert repr(found).splitlines()[-1].split()[0] == "Residuals"
    assert "Residuals" in found._repr_html_()
    assert "sum_sq" not in lf.anova(lf.lm("bwt ~ smoke", BIRTHS, vcov="HC3"))


def test_classifications_stand_side_by_side():
    results = [lf.classify(PLAIN, cut) for cut in (0.3, 0.5)]
    table = lf.table(results)
    assert [name for name, _ in table.layout.spans] == ["", "Cut-off 0.3", "Cut-off 0.5"]
    found = cells(table)
    assert [cell.value for cell in found["1"]] == [n for r in results for n in r.table.iloc[1]]
    assert [cell.value for cell in found["Sensitivity"][1::2]] == [r.sensitivity for r in results]
    classes = lf.classify(lf.lda("Sat ~ Cont", HOUSING, frequency="Freq"))
    assert len(lf.table(classes, classes, names=["a", "b"]).layout.columns) == 7
    with pytest.raises(lf.NotApplicableError, match="cannot share rows"):
        lf.table(results[0], classes)


def test_other_results_take_rows_a_label_and_no_footnotes():
    result = lf.crosstab(BIRTHS, "race", "low")
    table = lf.table(result, rows={"Sites": [1, 2, 3]}, label="t", footnotes=False, title="")
    assert (texts(table)["Sites"], table.layout.notes) == (["1", "2", "3"], [])
    assert r"\caption{}\label{t}" in table.latex()
    with pytest.raises(lf.OptionError, match="Only a table of fits takes terms= and stars="):
        lf.table(pd.DataFrame({"a": [1]}), terms="a", stars=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"terms": "smok"}, "Did you mean 'smoke'"),
        ({"drop": [3]}, "takes a list of names, not int"),
        ({"terms": []}, "no estimates"),
        ({"statistics": ["AIC"]}, "Did you mean 'aic'"),
        ({"rows": {"Controls": ["No", "Yes"]}}, "has 2 values, but the table has 1 fit"),
        ({"rows": ["Controls"]}, "takes a dict"),
        ({"stars": [5]}, "between 0 and 1"),
        ({"layout": "long"}, "'wide' or 'stacked'"),
        ({"label": r"a}\input{b"}, "such as 'tab:main'"),
        ({"counts": "yes"}, "no counts 'yes'"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(lf.OptionError, match=words):
        lf.table(PLAIN, **options)


def test_the_command_line_takes_the_options(tmp_path):
    data = f"'{TABLES / 'birthwt.csv'}'"
    flags = (
        "--terms race --terms smoke --drop 'race[2]' --statistics nobs,events --stars --counts "
        "--table-row Controls=No,Yes --layout stacked --columns interval --term-tests --basis "
        "--univariable --no-footnotes --title Mine --label tab:a"
    )
    assert (
        run(f"fit '{PLAIN.formula}' {data} --table t.tex --save m.json {flags}", tmp_path)[0] == 0
    )
    expected = lf.table(
        lf.univariable(PLAIN),
        PLAIN,
        terms=["race", "smoke"],
        drop="race[2]",
        statistics=["nobs", "events"],
        stars=True,
        counts=True,
        rows={"Controls": ["No", "Yes"]},
        layout="stacked",
        term_tests=True,
        footnotes=False,
        title="Mine",
        label="tab:a",
    )
    assert (tmp_path / "t.tex").read_text("utf-8") == expected.latex()
    run("show m.json --table t.md --statistics none", tmp_path)
    assert (tmp_path / "t.md").read_text("utf-8") == lf.table(PLAIN, statistics=[]).markdown()
    _, out, _ = run(f"compare 'low ~ smoke' 'low ~ smoke + ht' {data} --stars --univariable")
    assert "2.02*" in out
    assert "Unadjusted" in out
    assert "--stars goes with --table" in run(f"fit 'low ~ smoke' {data} --stars")[2]
    assert "need the rows" in run("show m.json --table t.md --counts", tmp_path)[2]
