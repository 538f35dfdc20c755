"""Medians, rank tests, standardised differences and survey weights in `describe`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import as_json, run
from large import KINDS, out_of_memory, streamed
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import linkfit as lf

R = json.loads((Path(__file__).parents[1] / "reference/table_one.json").read_text())
BIRTHS, LUNG, API = map(lf.datasets.load, ["birthwt", "lung", "apistrat"])
API = API.assign(
    score=API.api00 + np.arange(1, 201) / 1000,
    poor=pd.cut(API.meals, [-1, 20, 60, 100], labels=list("abc")),
    rare=pd.cut(API.api99, [0, 420, 860, 1000], labels=list("abc")),
    ell=API.ell.mask(np.arange(200) % 7 == 2),
)
DESIGNS = {
    "strata": lf.SurveyDesign(strata="stype", weights="pw", fpc="fpc"),
    "clusters": lf.SurveyDesign(ids="dnum", strata="stype", weights="pw"),
}
QUARTILES = ["q1", "median", "q3"]


def rows_of(result, **options):
    rows = lf.table(result, **options).layout.rows
    return {row.cells[0].text: [cell.text for cell in row.cells[1:]] for row in rows}


def headings(result):
    return [column.heading for column in lf.table(result).layout.columns[1:]]


@pytest.mark.parametrize(
    ("case", "data", "name", "by", "test"),
    [
        ("two", BIRTHS, "lwt", "low", "Wilcoxon rank-sum test"),
        ("three", BIRTHS, "lwt", "race", "Kruskal-Wallis test"),
        ("exact", BIRTHS.drop_duplicates("bwt")[:120:2], "bwt", "smoke", "exact Wilcoxon"),
        ("missing", LUNG, "wt.loss", "ph.ecog", "Kruskal-Wallis test"),
    ],
)
def test_medians_and_rank_tests_agree_with_r(case, data, name, by, test):
    result, expected = lf.describe(data, name, by, median=True), R["ranks"][case]
    assert result.tests.test[0].startswith(test)
    assert_allclose(result.tests.loc[0, ["statistic", "p_value"]].tolist(), expected["test"], 1e-10)
    assert_allclose(result.table[QUARTILES], expected["quartiles"])


@pytest.mark.parametrize("seed", range(12))
def test_the_rank_sum_test_is_scipy_s(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(k, size=rng.integers(1, 50)).round(9 if seed % 2 else 0) for k in (0, 0.5))
    data = {"x": [*a, *b], "g": [0] * len(a) + [1] * len(b)}
    found = lf.describe(data, "x", "g", median="x").tests.iloc[0]
    expected = stats.mannwhitneyu(a, b, method="exact" if seed % 2 else "asymptotic")
    assert_allclose([found.statistic, found.p_value], expected, rtol=1e-10)
    assert found.effect_size == pytest.approx(np.sign(a[:, None] - b).mean())


def test_frequencies_are_repeated_rows():
    data = BIRTHS.assign(times=BIRTHS.ftv % 3)
    options = {"columns": ["lwt", "ht"], "by": "race", "median": True, "effect_size": "smd"}
    found = lf.describe(data, frequency="times", **options)
    expected = lf.describe(data.loc[data.index.repeat(data.times)], **options)
    assert_frame_equal(found.table, expected.table)
    assert_frame_equal(found.tests, expected.tests)


@pytest.mark.parametrize("by", R["smd"])
def test_standardised_differences_agree_with_r(by):
    columns = ["lwt", "ui", "pmin(ftv, 2)"]
    result = lf.describe(BIRTHS, columns, by, effect_size="smd", tests=False)
    assert_allclose(result.tests.effect_size, R["smd"][by], rtol=1e-10)
    assert result.tests.p_value.isna().all()
    assert headings(result)[-2:] == [str(BIRTHS[by].max()), "SMD"]


def test_groups_with_nothing_in_common_differ_infinitely():
    data = {"g": list("aaabbb"), "c": list("xxyzzw"), "k": [1.0] * 3 + [2.0] * 3, "same": ["s"] * 6}
    result = lf.describe(data, by="g", continuous="k", effect_size="smd")
    assert result.tests.effect_size.tolist() == [np.inf, np.inf, 0]
    assert rows_of(result)["c, n (%)"][-1] == "∞"


@pytest.mark.parametrize("by", ["sch.wide", "stype"])
@pytest.mark.parametrize("design", DESIGNS)
def test_a_survey_agrees_with_r(design, by):
    columns, expected = ["ell", "score", "poor", "rare", "api00"], R["survey"][design][by]
    options = {"median": ["score", "api00"], "effect_size": "smd", "survey": DESIGNS[design]}
    result = lf.describe(API, columns, by, **options)
    table, tests = result.table.set_index("variable"), result.tests.set_index("variable")
    assert_allclose(table.loc["ell", ["mean", "sd"]].T, [expected["means"], expected["sds"]], 1e-9)
    assert_allclose(table.loc["score", QUARTILES], expected["quartiles"])
    assert_allclose(table.proportion["poor"], expected["shares"], rtol=1e-9)
    assert_allclose(tests.p_value[["ell", "score"]], [expected["mean_p"], expected["rank_p"]], 1e-8)
    for name in "poor", "rare":
        found = tests.loc[name, ["statistic", "df", "df_resid", "p_value"]].tolist()
        assert_allclose(found, expected[name], rtol=1e-8)
    assert_allclose(tests.effect_size[["ell", "poor"]], expected["smd"], rtol=1e-9)
    assert table.n["poor"][:3].tolist() == API.poor.value_counts(sort=False).tolist()
    assert "Counts are unweighted" in repr(result)


def test_a_survey_ignores_the_order_of_rows_the_scale_of_weights_and_weights_of_zero():
    design, options = lf.SurveyDesign(ids="dnum", weights="pw"), {"median": "api00"}
    columns = ["ell", "api00", "poor"]
    expected = lf.describe(API, columns, "sch.wide", survey=design, **options)
    extra = API[:9].assign(pw=0.0, ell=1e6, api00=0)
    other = pd.concat([extra, API[::-1].assign(pw=API.pw * 1e-7)])
    found = lf.describe(other, columns, "sch.wide", survey=design, **options)
    assert_frame_equal(found.table, expected.table)
    assert_frame_equal(found.tests, expected.tests)
    assert not {"dnum", "pw"} & set(lf.describe(API, survey=design).table.variable)


def test_weights_follow_from_the_sizes_of_strata():
    design = lf.SurveyDesign(strata="stype", fpc="fpc")
    found = lf.describe(API, "ell", "stype", survey=design).table
    assert_allclose(found["mean"], R["survey"]["strata"]["stype"]["means"], rtol=1e-7)


def test_equal_weights_give_the_usual_effect_sizes():
    options = {"columns": ["lwt", "age", "race"], "by": "low", "median": "age"}
    found = lf.describe(BIRTHS.assign(w=7), survey=lf.SurveyDesign(weights="w"), **options)
    assert_allclose(found.tests.effect_size, lf.describe(BIRTHS, **options).tests.effect_size)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_out_of_memory_give_the_same(kind):
    plain = {"columns": ["api00", "poor"], "by": "stype", "median": True}
    weighted = {"columns": ["ell", "poor"], "by": "sch.wide", "survey": DESIGNS["clusters"]}
    for options in plain, weighted:
        with out_of_memory(kind, API, rows=False) as data:
            found = lf.describe(data, **options)
        expected = lf.describe(API, **options)
        assert_frame_equal(found.table, expected.table)
        assert_frame_equal(found.tests, expected.tests)


def test_the_columns_can_be_chosen():
    def shown(**options):
        return headings(lf.describe(BIRTHS, "age", "low", **options))

    assert shown() == ["Overall", "0", "1", "p", "Effect size"]
    assert shown(effect_size=None) == ["Overall", "0", "1", "p"]
    assert shown(tests=False, overall=False) == ["0", "1"]
    assert "test" not in repr(lf.describe(BIRTHS, "age", "low", tests=False))


def test_a_binary_variable_takes_one_line():
    data = BIRTHS.assign(
        sex=np.where(BIRTHS.ui, "F", "M"),
        smoker=pd.Categorical.from_codes(1 - BIRTHS.smoke, ["Yes", "No"]),
    )
    columns = ["ht", "sex", "smoker", "age > 30", "factor(race)"]
    rows = rows_of(lf.describe(data, columns, one_line=True), labels={"sex[M]": "male"})
    assert rows["ht, n (%)"] == ["12 (6.3%)"]
    assert rows["sex: male, n (%)"] == ["161 (85.2%)"]
    assert rows["smoker, n (%)"] == ["74 (39.2%)"]
    assert list(rows)[4:] == ["age > 30, n (%)", "factor(race), n (%)", "1", "2", "3"]
    rows = rows_of(lf.describe(data, ["sex", "ht"], one_line={"sex": "F", "ht": 0}))
    assert list(rows) == ["N", "sex: F, n (%)", "ht: 0, n (%)"]


def test_medians_in_a_spreadsheet_and_of_dates():
    data = {"x": [-4.0, -2, -1, 9], "day": pd.date_range("2020-01-01", periods=4, freq="4D")}
    result = lf.describe(data, median=["x", "day"])
    assert rows_of(result)["x, median (IQR)"] == ["\u22121.5 (\u22122.5 to 1.5)"]
    lines = lf.table(result).render("csv").decode().splitlines()
    assert lines[2] == '"x, median (IQR)",-1.5,,-2.5,1.5'
    assert lines[3] == '"day, median (IQR)",2020-01-07,,2020-01-04,2020-01-10'


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"median": "ell"}, "median names 'ell'"),
        ({"median": "poor"}, "A median needs numbers"),
        ({"one_line": "poor"}, "'poor' has 3 levels"),
        ({"one_line": {"poor": "z"}}, "The choices are 'a', 'b' or 'c'"),
        ({"effect_size": "SMD"}, "Did you mean 'smd'"),
        ({"tests": "no"}, "no tests 'no'"),
        ({"survey": "pw"}, "takes an lf.SurveyDesign"),
        ({"survey": DESIGNS["strata"], "frequency": "dnum"}, "cannot go with"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(lf.LinkfitError, match=words):
        lf.describe(API, ["api00", "poor"], "stype", **options)


def test_what_a_survey_cannot_test_says_why():
    data = API.assign(flat=1.5, few=API.dnum % 2, empty=np.nan)
    options = {"by": "stype", "continuous": ["flat", "empty"]}
    found = lf.describe(data, ["flat", "empty"], survey=DESIGNS["strata"], **options).tests
    assert found.test.str.startswith("not tested").all()
    found = lf.describe(data, "ell", "stype", survey=lf.SurveyDesign(ids="few")).tests
    assert "too few sampling units" in found.test[0]
    with pytest.raises(lf.LimitError, match="tests=False"):
        lf.describe(streamed(API), "ell", "stype", median=True, survey=DESIGNS["strata"])


def test_the_command_line():
    line = "describe apistrat.csv api00 sch.wide --by stype"
    survey = "--survey-ids dnum --survey-strata stype --survey-weights pw --survey-fpc fpc"
    found = as_json(f"{line} --median api00 --effect-size smd {survey}")["tests"]
    design = lf.SurveyDesign(ids="dnum", strata="stype", weights="pw", fpc="fpc")
    options = {"median": "api00", "effect_size": "smd", "survey": design}
    expected = lf.describe(API, ["api00", "sch.wide"], "stype", **options).tests
    assert_allclose(
        [[t["p_value"], t["effect_size"]] for t in found], expected[["p_value", "effect_size"]]
    )
    _, out, _ = run(f"{line} --medians --one-line --no-overall --no-tests --effect-size none")
    assert [row.split("  ")[0] for row in out.splitlines()[2:]] == [
        "api00, median (IQR)",
        "sch.wide, n (%)",
    ]
    assert out.split()[:3] == ["stype", "=", "E"]
