"""What a design tells the layers above it, and what it does that R does not."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from design.matrices import GRAMMAR, dense, learn, matrix, names, new_matrix
from numpy.testing import assert_allclose, assert_array_equal

from linkfit.design.design import Design
from linkfit.design.variables import DataVariable
from linkfit.formula.terms import update_formula
from linkfit.formula.values import contrast_columns
from linkfit.io.sources import open_data

TABLE = open_data(GRAMMAR).first()
DAYS = pd.DataFrame({"y": range(4), "day": pd.date_range("2020-01-30", periods=4)})


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("C(k) + I(x**2) + np.log(z)", "factor(k) + I(x^2) + log(z)"),
        ("np.where(x > 2 and not flag or k in [1, 2], 1, 0)", "ifelse(x>2 & !flag | k%in%1:2,1,0)"),
        ("np.maximum(x, 2) + I(k // 2) + Q('z')", "pmax(x, 2) + I(k %/% 2) + z"),
        ("poly(x, 2, raw=True)", "poly(x, 2, raw=T)"),
        ("C(a, Treatment(reference='q')) + C(b, Sum)", "relevel(a, 'q') + C(b, 'contr.sum')"),
        ("C(k, Treatment(2))", "relevel(factor(k), '2')"),
        ("cut(k, [0, 3, 8], include_lowest=True)", "cut(k, c(0, 3, 8), include.lowest=TRUE)"),
        ("(x + z)**2 + ns(k, 2)", "(x + z)^2 + splines::ns(k, 2L)"),
    ],
)
def test_python_spellings_mean_the_same(python, r):
    assert_array_equal(matrix(learn(f"y ~ {python}")), matrix(learn(f"y ~ {r}")))


def test_columns_and_terms_say_what_they_stand_for():
    part = learn("y ~ a * log(z) + C(b, sum) + poly(x, 2):flag").parts["mean"]
    assert [(each.name, each.term, each.levels) for each in part.columns[:7]] == [
        ("Intercept", None, ()),
        ("a[q]", 0, (("a", "q"),)),
        ("a[r]", 0, (("a", "r"),)),
        ("log(z)", 1, ()),
        ("C(b, sum)[u]", 2, ()),
        ("a[q]:log(z)", 3, (("a", "q"),)),
        ("a[r]:log(z)", 3, (("a", "r"),)),
    ]
    assert part.columns[-1].name == "poly(x, 2)[2]:flag[True]"
    last = part.terms[-1]
    assert (last.columns, last.factors) == (range(7, 11), ("poly(x, 2)", "flag"))
    assert last.variables == ("x", "flag")
    references = {label: each.reference for label, each in part.factors.items()}
    assert references == {"a": "p", "C(b, sum)": None, "flag": "False"}


def test_factors_stay_as_codes():
    blocks = learn("y ~ a * b + flag + a:x").rows(TABLE).parts["mean"]
    assert [block.column for block in blocks.numeric] == [0]
    assert [block.values is None for block in blocks.coded] == [True] * 4 + [False]


def test_raw_variables_list_their_own_levels_reference_first():
    formula = (
        "y ~ relevel(factor(k, 0:2, c('no', 'one', 'two')), 'two') + I(a == 'p') + I(x * flag)"
        " + offset(z)"
    )
    design = learn(formula)
    assert design.variables == {
        "k": DataVariable("number", ("2", "0", "1")),
        "a": DataVariable("text", ("p", "q", "r")),
        "x": DataVariable("number"),
        "flag": DataVariable("boolean", ("False", "True")),
        "z": DataVariable("number"),
    }
    changed = TABLE.with_columns({"k": "0", "flag": "False", "a": "p"})
    assert_array_equal(dense(design.new_rows(changed).parts["mean"]), [[1, 1, 0, 1, 0]] * 120)


def test_all_parts_and_extras_drop_rows_together():
    data = {
        "y": [1, None, 3, 4, 5, 6, 7],
        "x": [1, 2, None, 4, 5, 6, 7],
        "g": ["a", "c", "a", None, "b", "a", "b"],
        "case weight": [1, 1, None, 1, None, 0, 2],
    }
    design = learn("y ~ x", data, parts={"zero": "~ g"}, extras={"weights": "case weight"})
    rows = design.rows(open_data(data).first())
    assert design.missing == {"case weight": 2, "y": 1, "x": 1, "g": 1}
    assert (design.rows_total, design.rows_used, rows.positions.tolist()) == (7, 3, [0, 5, 6])
    assert (rows.extras["weights"].tolist(), names(design, "zero")[1:]) == ([1, 0, 2], ["g[b]"])


def test_rows_that_do_not_exist_are_not_missing():
    data = {"yes": [1, 0, 2, 1], "no": [1, 0, 1, 1], "g": list("aabc"), "n": [1, 1, 2, 0]}
    for extras, kept in [({}, [0, 2, 3]), ({"frequency": "n"}, [0, 2])]:
        design = learn("yes/(yes + no) ~ factor(g)", data, extras={"weights": "yes + no", **extras})
        assert design.rows(open_data(data).first()).positions.tolist() == kept
        assert (design.rows_total, design.rows_used, design.missing) == (len(kept), len(kept), {})


def test_values_in_a_row_that_is_dropped_anyway_do_not_matter():
    data = {"y": [1, 2, None], "x": [1, 2, -1], "w": [1, 1, -9]}
    assert learn("y ~ log(x)", data, extras={"weights": "w"}).missing == {"y": 1}


def test_a_dot_leaves_out_columns_with_another_role():
    data = GRAMMAR[["y", "x", "z", "k", "gap"]].rename(columns={"x": "body mass"})
    source = open_data(data, attach={"(weights)": np.ones(120)})
    extras = {"weights": "(weights)", "frequency": "k"}
    design = Design.learn("y/z~.-gap", source, extras=extras, parts={"zero": "~."})
    assert (design.formula, design.typed) == ("y/z ~ `body mass`", "y/z~.-gap")
    assert design.parts["zero"].formula == "~ `body mass` + gap"
    assert learn("y ~ . - gap", data).rows_used == 120


def test_a_design_checks_each_table_for_itself():
    rows = learn("y ~ x + a").rows(TABLE.with_columns({"x": [np.nan, *range(119)]}))
    assert rows.positions.tolist() == list(range(1, 120))


@pytest.mark.parametrize(
    "levels",
    [[3, 1], [3.0, 1.0], ["3", "1.0"], pd.Categorical([3, 1], [3, 2, 1, 99]), pd.array([3, 1])],
)
@pytest.mark.parametrize("fitted", [[1, 2, 3], ["01", "02", "03"], pd.Categorical([1.0, 2.0, 3.0])])
def test_new_data_may_spell_levels_in_any_way(fitted, levels):
    design = learn("y ~ factor(k)", {"y": [1, 2, 3], "k": fitted})
    assert_array_equal(new_matrix(design, {"k": levels}), [[1, 0, 1], [1, 0, 0]])


def test_new_numbers_may_be_text_that_leaves_no_doubt():
    design = learn("y ~ x + factor(k)", {"y": [1, 2], "x": [1, 2], "k": [1.125, 2.125]})
    new = {"x": ["1.234", "0.5"], "k": ["2.125", "1.125"]}
    assert_array_equal(new_matrix(design, new), [[1, 1.234, 1], [1, 0.5, 0]])


def test_columns_and_codes_are_views_of_a_frame_that_later_edits_cannot_reach(copy_on_write):
    rows = np.arange(40_000)
    data = pd.DataFrame({"y": rows * 1.0, "x": rows * 0.5, "g": pd.Categorical(rows % 3)})
    source = open_data(data)
    chunks = list(source.each(Design.learn("y ~ x + g", source).rows))
    for chunk in chunks:
        blocks = chunk.parts["mean"]
        assert np.shares_memory(blocks.numeric[1].values, data.x.to_numpy())
        assert np.shares_memory(blocks.coded[0].codes, data.g.array.codes)
        assert (blocks.coded[0].codes.dtype, chunk.owned_bytes) == (np.int8, 0)
    data.loc[0, ["x", "g"]] = 2
    first = chunks[0].parts["mean"]
    assert (first.numeric[1].values[0], first.coded[0].codes[0]) == (0, 0)


def test_threads_may_learn_from_one_table_at_once():
    formulas = ["y ~ a * ns(x, 3) + factor(k)", "y ~ s(z) + C(b, sum) + poly(gap, 2)"] * 8
    source = open_data(GRAMMAR, chunk_rows=50)
    with ThreadPoolExecutor(8) as pool:
        designs = list(pool.map(lambda formula: Design.learn(formula, source), formulas))
    assert designs == [learn(formula, chunk_rows=50) for formula in formulas[:2]] * 8


def test_the_order_of_categories_is_frozen():
    size = pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True)
    design = learn("y ~ as.numeric(size) + I(size >= 'M')", {"y": [1, 2, 3], "size": size})
    assert_array_equal(new_matrix(design, {"size": ["L", "S"]}), [[1, 3, 1], [1, 1, 0]])


def test_a_new_column_with_no_values_may_be_of_any_kind():
    assert np.isnan(new_matrix(learn("y ~ a + flag"), {"a": [None], "flag": [np.nan]})).all()


def test_sum_contrasts_can_replace_any_others():
    recoded = learn("y ~ a * flag + C(b, poly):x + gap").with_contrasts("sum")
    assert_array_equal(
        matrix(recoded), matrix(learn("y ~ C(a, sum) * C(flag, sum) + C(b, sum):x + gap"))
    )


def test_polynomial_contrasts_stay_orthonormal_for_many_levels():
    columns = contrast_columns("poly", 60)
    assert_allclose(columns @ columns.T, np.eye(59), atol=1e-12)
    assert_allclose(np.diff(columns[1], 3), 0, atol=1e-12)


def test_dates_are_days_and_compare_with_text():
    design = learn("y ~ day + I(day >= '2020-02-01') + I(day - min(day))", DAYS)
    assert_array_equal(matrix(design, DAYS)[2], [1, 18_293, 1, 2])
    assert_array_equal(new_matrix(design, {"day": ["2020-02-01"]}), [[1, 18_293, 1, 2]])
    assert design.notes == ("'day' is counted in days since 1970-01-01.",)
    assert names(learn("y ~ factor(day)", DAYS))[1] == "factor(day)[2020-01-31]"


def test_a_time_is_the_same_in_every_zone():
    tokyo = DAYS.assign(day=DAYS["day"].dt.tz_localize("Asia/Tokyo"))
    design = learn("y ~ day + I(day >= '2020-02-01 00:00+09:00')", tokyo)
    lima = tokyo.assign(day=tokyo["day"].dt.tz_convert("America/Lima"))
    assert_array_equal(new_matrix(design, lima), matrix(design, tokyo))
    assert matrix(design, tokyo)[:, 2].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("term", "values", "expected"),
    [
        ("tolower(trimws(v))", ["Male", "male ", "female", "Female"], [1, 1, 0, 0]),
        ("factor(v, levels=c('Aa', 'aa'))", ["Aa", "aa", "aa", "Aa"], [0, 1, 1, 0]),
        ("v", pd.Categorical(["Aa", "aa", "aa", "Aa"]), [0, 1, 1, 0]),
        ("I(v %in% c('Male', 'male'))", ["Male", "male", "f", "f"], [1, 1, 0, 0]),
        ("as.numeric(v)", ["1.5", "refused", 3, " 4"], [1.5, 3, 4]),
        ("as.numeric(as.character(v))", pd.Categorical([5, 7, 5, 9]), [5, 7, 5, 9]),
        ("as.Date(v, '%d/%m/%Y')", ["01/02/1970", "02/01/1970", None, "3/1/1970"], [31, 1, 2]),
        ("as.Date(v, '%Y%m%d')", [19700201, 19700102, 19700101, 19700103], [31, 1, 0, 2]),
        ("ifelse(v > 2, '1', '0')", [1, 2, 3, 4], [0, 0, 1, 1]),
        ("ifelse(v > 0, log(v), 0)", [-1, 0, 1, 1], [0, 0, 0, 0]),
    ],
)
def test_the_remedies_in_messages_work(term, values, expected):
    data = {"y": range(4), "v": values}
    assert matrix(learn(f"y ~ {term}", data), data)[:, 1].tolist() == expected


@pytest.mark.parametrize("decimals", [0, 8])
def test_quantiles_over_many_chunks_are_exact(decimals):
    rng = np.random.default_rng(decimals)
    x, n = np.sort(rng.lognormal(1, 1, 30_000).round(decimals)), rng.integers(0, 4, 30_000)
    probabilities = [0, 0.013, 0.25, 0.5, 0.9, 1]
    formula = f"x ~ cut(x, quantile(x, {probabilities}) + 0:5 / 8, include.lowest = TRUE)"
    design = learn(formula, {"x": x, "n": n}, extras={"frequency": "n"}, chunk_rows=400)
    (expression,) = design.new_inputs.expressions.values()
    expected = np.quantile(x.repeat(n), probabilities) + np.arange(6) / 8
    assert_allclose(expression.settings["breaks"], expected, rtol=1e-13)


def test_polynomials_of_timestamps_are_orthonormal():
    data = {"y": range(500), "t": 1.7e12 + np.random.default_rng(0).uniform(0, 8e7, 500)}
    columns = matrix(learn("y ~ poly(t, 12)", data, chunk_rows=99), data)[:, 1:]
    assert_allclose(columns.T @ columns, np.eye(12), atol=1e-10)


def test_a_design_does_not_grow_with_the_rows():
    def size(data):
        return len(pickle.dumps(learn("y ~ ns(x, 4) + factor(k) + scale(z)", data)))

    assert size(pd.concat([GRAMMAR] * 50)) < size(GRAMMAR) + 100


def test_updates_keep_odd_names_and_conditions():
    assert update_formula("`a~b` ~ `c.d` + (x > 2)", "log(.) ~ . - 1 + `.`") == (
        "log(`a~b`) ~ 0 + c.d + (x > 2) + `.`"
    )
    assert update_formula("y ~ x + offset(z)", ". ~ . - offset(z)") == "y ~ x"
    assert update_formula("y ~ 0 + x", ". ~ . + 1") == "y ~ x"


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ("format(day, '%m')", ("01", "02")),
        ("months(day)", ("February", "January")),
        ("weekdays(day)", ("Friday", "Sunday", "Thursday")),
        ("substr(day, 9, 10)", ("02", "30", "31")),
        ("as.ordered(y)", ("0", "1", "2", "3")),
    ],
)
def test_factors_made_of_dates_and_numbers(term, levels):
    data = DAYS.assign(day=DAYS.day.mask(DAYS.y == 2), z=1)
    design = learn(f"z ~ {term}", data, chunk_rows=1)
    assert [each.levels for each in design.parts["mean"].predictors.values()] == [levels]


def test_an_offset_may_name_its_package():
    assert learn("y ~ x + stats::offset(z)").parts["mean"].offsets == ("z",)
