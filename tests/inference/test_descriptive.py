"""Distribution checks, descriptive tables and cross-tabulation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import linkfit as lf
from linkfit.inference.describe.tests import fisher_exact
from linkfit.io.sources import open_data

R = json.loads((Path(__file__).parents[1] / "reference/descriptive.json").read_text())
BIRTHWT, LUNG = lf.datasets.load("birthwt"), lf.datasets.load("lung")
DAYS, OZONE = lf.datasets.load("quine")["Days"], lf.datasets.load("airquality")["Ozone"]
SAMPLES = {
    "normal": (OZONE, {}),
    "poisson": (DAYS, {}),
    "negative_binomial": (DAYS, {}),
    "gamma": (OZONE / 100, {}),
    "exponential": (OZONE, {}),
    "binomial": (BIRTHWT["ftv"], {"trials": 6}),
}


def numbers_of(description):
    return description.tests.select_dtypes("number").iloc[0].dropna().to_numpy()


@pytest.mark.parametrize("name", SAMPLES)
def test_distributions_agree_with_r(name):
    (values, options), expected = SAMPLES[name], R["distributions"][name]
    result = lf.check_distribution(values, name, **options)
    assert_allclose(result.params, expected["params"], rtol=1e-5)
    assert_allclose(result.se, expected["se"], rtol=1e-4)
    assert result.loglik == pytest.approx(expected["loglik"], rel=1e-9)
    assert_allclose(result.quantiles["expected"], expected["quantiles"], rtol=1e-4)
    assert_array_equal(result.quantiles["observed"], np.sort(values.dropna()))

    table = result.table
    binned = pd.cut(values, [*table["low"], np.inf]).value_counts(sort=False)
    assert_array_equal(table["observed"], binned)
    assert table["expected"].sum() == pytest.approx(values.count())


@pytest.mark.parametrize("name", SAMPLES)
def test_a_frequency_table_is_checked_as_its_values_are(name):
    values, options = SAMPLES[name]
    counts = values.value_counts()
    tabled = lf.check_distribution(
        pl.Series(values.name, [*counts.index, -1], pl.Float64),
        name,
        frequency=[*counts, 0],
        **options,
    )
    assert repr(tabled) == repr(lf.check_distribution(values.dropna(), name, **options))


def test_expected_counts_are_the_distributions_own():
    result = lf.check_distribution([0, 0, 1, 3], "poisson")
    expected = 4 * np.exp(-1) * np.array([1, 1, 1 / 2])
    assert_allclose(result.table["expected"], [*expected, 4 - expected.sum()])
    assert np.isnan(result.test.p_value)


def test_an_exponential_time_may_be_zero():
    result = lf.check_distribution([0, 0, 3, 5], "exponential")
    assert [*result.params, result.loglik] == pytest.approx([0.5, 4 * np.log(0.5) - 4], rel=1e-12)


@pytest.mark.parametrize("shape", [0.02, 1, 300, 1e9])
def test_a_gamma_of_any_shape_is_recovered(shape):
    values = np.random.default_rng(1).gamma(shape, 1e6, 5000)
    result = lf.check_distribution(values, "gamma")
    assert abs(result.params["shape"] - shape) < 4 * result.se["shape"] < shape / 10
    assert len(result.quantiles) <= 2000
    assert result.quantiles["observed"].iloc[[0, -1]].tolist() == [values.min(), values.max()]


def test_the_test_of_fit_is_quiet_on_its_own_distribution_and_fires_on_another():
    generator = np.random.default_rng(2)

    def rejected(samples):
        return sum(lf.check_distribution(each, "poisson").test.p_value < 0.05 for each in samples)

    assert rejected(generator.poisson(3, (40, 200))) <= 5
    assert rejected(generator.negative_binomial(2, 0.4, (10, 200))) == 10


def test_counts_with_no_overdispersion_have_an_infinite_shape():
    with pytest.warns(lf.BoundaryWarning, match="Poisson"):
        result = lf.check_distribution([1, 2, 2, 3], "negative_binomial")
    assert result.params.tolist() == [np.inf, 2]
    assert result.loglik == pytest.approx(lf.check_distribution([1, 2, 2, 3], "poisson").loglik)


@pytest.mark.parametrize(
    ("values", "name", "words"),
    [
        ([1, 2.5], "poisson", "row 1 has 2.5"),
        ([1, -1], "negative_binomial", "negative"),
        ([0, 1], "gamma", "positive"),
        ([0, 2], "binomial", "trials="),
        ([1, np.inf], "normal", "infinite"),
        ([3, 3], "normal", "always 3"),
        ([None, None], "normal", "no values"),
        (["a", "b"], "normal", "needs numbers"),
        (BIRTHWT, "normal", "one column"),
        ([1, 2], "poison", "'poisson'"),
    ],
)
def test_values_that_cannot_be_checked_are_refused(values, name, words):
    with pytest.raises(lf.LinkfitError, match=words):
        lf.check_distribution(values, name)


@pytest.mark.parametrize("by", ["low", "race"])
@pytest.mark.parametrize("variant", [False, True])
def test_tests_of_groups_agree_with_r(by, variant):
    means = lf.describe(BIRTHWT, "lwt", by, equal_variances=variant)
    assert_allclose(numbers_of(means), R["means"][by]["equal" if variant else "welch"], rtol=1e-9)
    counts = lf.describe(BIRTHWT, "smoke", by, yates=variant)
    assert_allclose(numbers_of(counts), R["counts"][by]["yates" if variant else "plain"], rtol=1e-9)


@pytest.mark.parametrize("case", R["exact"], ids=lambda case: str(np.shape(case["counts"])))
def test_the_exact_test_agrees_with_r(case):
    assert fisher_exact(np.array(case["counts"])) == (pytest.approx(case["p_value"], rel=1e-6), 0)


def test_a_table_too_large_to_list_is_simulated():
    counts, exact = np.array(R["too_large"]["counts"]), R["too_large"]["p_value"]
    p, draws = fisher_exact(counts)
    assert draws
    assert abs(p - exact) < 4 * (exact * (1 - exact) / draws) ** 0.5


def test_small_expected_counts_get_the_exact_test():
    tests = lf.describe(BIRTHWT, ["ht", "ui"], "low").tests
    assert [name.split()[0] for name in tests["test"]] == ["Fisher's", "chi-square"]


def test_the_tidy_table_has_what_pandas_finds():
    table = lf.describe(LUNG, ["wt.loss", "sex"], "ph.ecog").table
    loss, sex = (table[table["variable"] == name] for name in ("wt.loss", "sex"))
    summaries = ["count", "mean", "std", "min", "max"]
    expected = [LUNG["wt.loss"].agg(summaries)]
    expected += list(LUNG.groupby("ph.ecog")["wt.loss"].agg(summaries).to_numpy())
    assert_allclose(loss[["n", "mean", "sd", "min", "max"]], expected)
    assert loss["missing"].tolist() == [14, 2, 7, 5, 0]
    shares = sex.dropna(subset="group").pivot(index="level", columns="group", values="proportion")
    assert_allclose(shares, pd.crosstab(LUNG["sex"], LUNG["ph.ecog"], normalize="columns"))


def test_every_kind_of_table_and_frequencies_give_the_same_description(tmp_path):
    data = LUNG.assign(copies=np.arange(len(LUNG)) % 3).sort_values("ph.ecog")
    repeated = data.loc[data.index.repeat(data["copies"])].drop(columns="copies")
    expected = lf.describe(repeated, by="sex")
    data.to_csv(tmp_path / "lung.csv", index=False)
    arrow = pa.Table.from_pandas(data, preserve_index=False)
    for form in open_data(data, chunk_rows=60), arrow, pl.from_arrow(arrow), tmp_path / "lung.csv":
        found = lf.describe(form, by="sex", frequency="copies")
        assert_frame_equal(found.table, expected.table)
        assert_frame_equal(found.tests, expected.tests)


def test_which_numbers_are_categories():
    def is_counted(data, column="x", **options):
        return lf.describe(data, column, **options).table["level"].notna().all()

    assert is_counted({"x": list(range(9)) * 2})
    assert not is_counted({"x": list(range(10)) * 2})
    assert not is_counted({"x": [1.2, 3.4, 2.2, 3.4]})
    assert not is_counted(BIRTHWT, "ftv", continuous="ftv")
    assert is_counted(BIRTHWT, "factor(age)")


def test_long_ids_are_not_few_values_for_being_alike_as_floats():
    data = {"id": 10**18 + np.arange(1000) % 500, "g": [0, 1] * 500}
    assert len(lf.describe(data, "id").table) == 1
    with pytest.raises(lf.LimitError, match="more than 100 different values"):
        lf.crosstab(data, "id", "g")


def test_a_large_origin_costs_no_accuracy():
    near, far = (lf.describe(BIRTHWT, f"lwt + {origin}", "low") for origin in ("0", "1.7e12"))
    assert_allclose(far.table["sd"], near.table["sd"], rtol=1e-6)
    assert_allclose(numbers_of(far), numbers_of(near), rtol=2e-4)


def test_what_cannot_be_tested_says_why():
    data = {"g": list("aabb"), "same": ["x"] * 4, "flat": [0.1, 0.1, 0.7, 0.7], "none": [None] * 4}
    data["half"] = [1, 2, None, None]
    result = lf.describe(data, by="g", continuous="flat")
    assert result.tests["p_value"].isna().all()
    for reason in "only one value: same", "do not vary: flat", "two groups: none and half":
        assert reason in repr(result)


def test_names_are_left_out_unless_asked_for():
    data = BIRTHWT[["age"]].assign(name=[f"mother {row}" for row in range(189)])
    assert "more than 100 levels are left out: name" in repr(lf.describe(data))
    with pytest.raises(lf.LimitError, match="'name'"):
        lf.describe(data, "name")


@pytest.mark.parametrize(
    ("values", "words"),
    [(["1.5", "2.5", "3", "n/k"], "also 'n/k'"), (["a", "A"], "case"), ([1, np.inf], "infinite")],
)
def test_a_doubtful_column_is_refused_as_a_model_refuses_it(values, words):
    with pytest.raises(lf.DataError, match=words):
        lf.describe({"x": values})


def test_a_misspelt_name_is_not_read_as_an_expression():
    with pytest.raises(lf.DataError, match="Did you mean 'birth weight'"):
        lf.describe({"birth weight": [1, 2]}, "birth wieght")


def test_labels_dates_and_markup_are_printed_as_text():
    data = pd.DataFrame({"x": ["<b>", "a"], "day": pd.to_datetime(["2020-01-01", "2020-01-03"])})
    data.attrs["labels"] = {"x": "Treatment"}
    result = lf.describe(data)
    assert "Treatment, n (%)" in repr(result)
    assert "2020-01-02 (1.4)" in repr(result)
    assert "<b>" not in result._repr_html_()


def test_a_cross_table_agrees_with_r():
    result = lf.crosstab(BIRTHWT, "smoke", "race")
    assert_array_equal(result.table, R["cells"]["observed"])
    assert_allclose(result.expected, R["cells"]["expected"])
    assert_allclose(result.residuals, R["cells"]["stdres"])
    assert result.test.p_value == pytest.approx(R["counts"]["race"]["yates"][2])


@pytest.mark.parametrize(
    ("percent", "normalize"), [("row", "index"), ("column", "columns"), ("total", "all")]
)
def test_a_cross_table_drops_and_counts_missing_values(percent, normalize):
    result = lf.crosstab(LUNG, "ph.ecog", "sex", percent=percent)
    expected = pd.crosstab(LUNG["ph.ecog"], LUNG["sex"], normalize=normalize)
    assert_allclose(result.proportions, expected)
    assert f"36 ({expected.iloc[0, 0]:.1%})" in repr(result)
    assert result.dropped == 1


def test_variable_labels_head_groups_and_margins():
    data = BIRTHWT.copy()
    data.attrs["labels"] = {"low": "Low weight", "smoke": "Smoker"}
    described, crossed = lf.describe(data, "age", by="low"), lf.crosstab(data, "smoke", "low")
    assert "Low weight = 1" in str(described)
    assert "Descriptive statistics by Low weight" in lf.table(described).html()
    assert "Smoker by Low weight" in str(crossed)
    assert "Smoker by Low weight" in lf.table(crossed).html()
    assert (crossed.table.index.name, crossed.table.columns.name) == ("smoke", "low")


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize(
    ("name", "powers"), [("normal", [1, 1]), ("gamma", [0, -1]), ("exponential", [-1])]
)
def test_a_distribution_does_not_depend_on_units(name, powers, unit):
    plain, scaled = (lf.check_distribution(values, name) for values in (OZONE, OZONE * unit))
    assert_allclose(scaled.params, plain.params * unit ** np.array(powers))
    assert_allclose(scaled.se, plain.se * unit ** np.array(powers))
    assert_allclose(scaled.loglik, plain.loglik - plain.nobs * np.log(unit))
    assert_allclose(scaled.quantiles["expected"], plain.quantiles["expected"] * unit)
    assert_allclose(scaled.table["expected"], plain.table["expected"])


def test_vast_poisson_counts_are_as_good_as_normal():
    values = np.random.default_rng(1).poisson(1e12, 200)
    result, law = lf.check_distribution(values, "poisson"), stats.norm(values.mean(), 1e6)
    assert_allclose(result.loglik, law.logpdf(values).sum(), atol=1e-3)
    expected = law.ppf(result.quantiles["probability"])
    assert_allclose(result.quantiles["expected"], expected, rtol=0, atol=5)
