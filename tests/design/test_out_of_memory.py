"""Rows that are streamed, or on Dask, teach what they would in memory, and in few passes."""

import json
import re
from dataclasses import fields, is_dataclass

import large
import numpy as np
import pandas as pd
import pytest
from design.matrices import GRAMMAR, TESTS, learn, matrix
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.design.design import Design
from linkfit.errors import LimitError, LinkfitError
from linkfit.formula.registry import CONSTANTS, FUNCTIONS
from linkfit.io.sources import open_data

CASES = json.loads((TESTS / "reference" / "formulas.json").read_text())["cases"]

# Early chunks lack levels, and the first has no value at all of 'late' or 'word'.
DATA = (
    GRAMMAR.sort_values(["a", "k", "x"], ascending=False)
    .reset_index(drop=True)
    .assign(
        late=lambda rows: rows.x.where(rows.index >= 45),
        word=lambda rows: rows.b.where(rows.index >= 45),
        size=pd.Categorical(np.repeat(["L", "S", "M"], 40), ["S", "M", "L", "XL"], ordered=True),
        day=pd.date_range("2020-01-01", periods=120, freq="3D"),
        typed=pd.date_range("2020-01-01", periods=60).strftime("%d/%m/%Y").repeat(2),
        amount=[*map(str, np.arange(119) // 2), "refused"],
        lap=[f"{n // 7}:{n % 60:02}" for n in range(120)],
        sex=["female"] * 60 + ["male"] * 59 + ["Male"],
        ratio=np.where(np.arange(120) % 50 == 49, np.inf, 1.0),
        n=np.arange(120) % 4,
    )
)
SIMPLE = [
    name
    for name, function in FUNCTIONS.items()
    if function.apply.__qualname__.startswith("_elementwise") and name not in ("acosh", "sign")
]
EVERY_FUNCTION = [
    " + ".join(f"{name}(plogis(x))" for name in SIMPLE) + " + acosh(z + 1) + sign(x - 2)",
    "log(z, 3) + power(z, 2) + round(x, 1) + pmin(x, z) + pmax(late, 1, na.rm = T) + is.na(late)",
    "ifelse(k > 2, a, b) + cbind(x, -z) + I(!flag) + I(+k %in% c(1, 3)) + I(a == 'p')",
    "tolower(sex) + toupper(word) + trimws(b) + as.character(size) + substr(typed, 3, 6)",
    "format(day, '%m') + months(day) + weekdays(day) + as.Date(typed, '%d/%m/%Y')",
    "as.difftime(lap, '%M:%S') + as.Date(k, origin = '1899-12-30')",
    "as.numeric(amount) + as.double(size) + as.integer(factor(word)) + I(size > 'S')",
    "factor(k) + as.factor(word) + droplevels(size) + ordered(b, c('v', 'u')) + as.ordered(n)",
    "relevel(factor(k), '2') + C(a, sum) + C(size, poly) + interaction(a, word)",
    "factor(a, c('r', 'p')) + factor(a, labels = c('no', 'yes', 'yes'))",
    "cut(x, 3) + cut(late, quantile(late, seq(0, 1, 0.25)), include.lowest = TRUE)",
    "scale(late) + poly(x, 4) + ns(z, 3) + bs(late, 5) + ns(x, 3, Boundary.knots = c(1, 3))",
    "I((late - mean(late))/sd(late)) + I(x > median(x)) + I(z/IQR(z) - var(z)) + I(k/sum(k))",
    "I((x - min(x))/max(x)) + ns(z, 2, Boundary.knots = rev(range(z)))",
    "ns(scale(log(z)), 3) + factor(round(scale(x))) + offset(scale(z))",
    "s(scale(k/sd(gap)), k = 4) + s(n/sd(x), k = 3)",
    "s(late) + size + s(z, by = size, k = 4) + s(scale(x), by = k) + word + flag",
]


def assert_alike(found, expected):
    """Equal, but for the rounding of sums that were taken in another order."""
    assert type(found) is type(expected)
    if is_dataclass(found):
        for field in fields(found):
            assert_alike(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(found, dict):
        assert_alike(tuple(found.items()), tuple(expected.items()))
    elif isinstance(found, tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(found, float):
        assert found == pytest.approx(expected, rel=1e-11, abs=1e-12)
    else:
        assert found == expected


@pytest.fixture(scope="module", params=large.KINDS)
def source(request):
    with large.out_of_memory(request.param, DATA, most_bytes=4_000) as data:
        yield open_data(data)


def test_no_function_is_left_out():
    called = set(re.findall(r"([\w.]+)\(", " ".join(EVERY_FUNCTION)))
    assert {name for name in FUNCTIONS | CONSTANTS if name[0] != "("} <= called


@pytest.mark.parametrize("extras", [{}, {"frequency": "n"}], ids=["rows", "frequency"])
@pytest.mark.parametrize("terms", EVERY_FUNCTION)
def test_every_function_learns_the_same(source, terms, extras):
    formula = f"y ~ {terms}"
    assert_alike(Design.learn(formula, source, extras=extras), learn(formula, DATA, extras=extras))


def test_the_formulas_that_r_checks_give_the_same_matrices():
    stream = open_data(large.streamed(DATA[GRAMMAR.columns], 2), threads=1)
    for formula in (case["formula"] for case in CASES):
        whole = learn(formula, DATA[GRAMMAR.columns])
        assert_allclose(
            matrix(Design.learn(formula, stream), DATA), matrix(whole, DATA), atol=1e-12
        )


@pytest.mark.parametrize(
    ("formula", "count"),
    [
        ("y ~ x + a * word + size + flag + log(z) + offset(k)", 1),
        ("factor(k) ~ relevel(factor(n), '2') + C(a, sum) + factor(b, c('v', 'u'))", 1),
        ("scale(y) ~ scale(x) + poly(z, 5) + ns(late, 4) + bs(k, 4)", 1),
        ("y ~ I(a == 'p') + as.numeric(amount) + cut(x, c(-Inf, 2, Inf)) + tolower(sex)", 1),
        ("y ~ I((x - mean(x))/sd(x)) + cut(z, 3) + interaction(a, b) + factor(k, 0:2)", 2),
        ("y ~ s(x) + s(z, by = a) + factor(k)", 2),
        ("y ~ ns(scale(x), 3)", 2),
    ],
)
def test_independent_summaries_share_a_pass(source, formula, count):
    with large.counted_passes() as passes:
        Design.learn(formula, source, parts={"zero": "~ factor(n)"}, extras={"frequency": "n + 1"})
    assert len(passes) == count


@pytest.mark.parametrize(
    ("formula", "extras"),
    [
        ("y ~ factor(k) + sex", {}),
        ("y ~ I(sex == 'male')", {}),
        ("y ~ I(a == 'P')", {}),
        ("y ~ amount", {}),
        ("y ~ log(amount)", {}),
        ("y ~ as.numeric(a)", {}),
        ("y ~ scale(a)", {}),
        ("y ~ ns(amount, 3)", {}),
        ("y ~ scale(cbind(x, z), center = mean(x))", {}),
        ("y ~ factor(cbind(x, z), levels = range(k))", {}),
        ("y ~ x + ns(c(1, 2), knots = median(x))", {}),
        ("y ~ typed", {}),
        ("y ~ ratio + scale(x)", {}),
        ("y ~ poly(ratio, 2)", {}),
        ("y ~ ns(log(k), 3)", {}),
        ("y ~ s(ratio * x)", {}),
        ("y ~ s(k)", {}),
        ("y ~ poly(flag, 2)", {}),
        ("y ~ scale(ifelse(k > 99, x, NA))", {}),
        ("y ~ late + ifelse(is.na(late), x, NA)", {}),
        ("y ~ late + is.na(word)", {}),
        ("y ~ factor(a, c('P', 'q'))", {}),
        ("y ~ factor(k) + nothing", {}),
        ("y ~ factor(k) + ns(x, 3)", {"frequency": "n - 1"}),
        ("y ~ factor(k) + a + ns(x, 3)", {"frequency": "ratio"}),
        ("y ~ scale(x)", {"weights": "scale(x)"}),
    ],
)
def test_refusals_are_in_the_same_words(source, formula, extras):
    with pytest.raises(LinkfitError) as expected:
        learn(formula, DATA, extras=extras)
    with pytest.raises(type(expected.value)) as found:
        Design.learn(formula, source, extras=extras)
    assert str(found.value) == str(expected.value)


def test_a_bad_value_does_not_matter_in_a_row_that_levels_leave_out(source):
    formula = "y ~ relevel(factor(k, levels = 1:3), '2') + log(k)"
    assert_alike(Design.learn(formula, source), learn(formula, DATA))


def test_a_slip_in_the_formula_costs_no_pass(source):
    with large.counted_passes() as passes, pytest.raises(lf.FormulaError, match="cannot call"):
        Design.learn("y ~ factor(k) + ns(x, 3) + lgo(z)", source)
    assert not passes


def test_empty_partitions_and_those_with_categories_of_their_own():
    with large.pretend_cluster():
        frame = large.dask_frame(DATA, 6).astype({"a": "category"})
        found = Design.learn(
            "y ~ a + poly(x, 2) + word", open_data(frame[frame.x * 0 + frame.late > 0])
        )
    kept = DATA[DATA.late > 0].astype({"a": "category"})
    assert_alike(found, learn("y ~ a + poly(x, 2) + word", kept))


def test_shards_with_categories_of_their_own(tmp_path):
    for number, levels in enumerate([["low", "high"], [], ["low", "mid", "high"]]):
        dose = pd.Categorical(levels, pd.Index(levels, dtype="str"), ordered=True)
        shard = pd.DataFrame({"y": np.ones(len(levels)), "dose": dose})
        shard.to_parquet(tmp_path / f"{number}.parquet")
    design = Design.learn("y ~ dose", lf.scan(tmp_path, chunk_rows=2))
    assert design.variables["dose"].levels == ("low", "mid", "high")


ROWS = np.arange(60_000)
MANY = pd.DataFrame(
    {
        "y": np.random.default_rng(0).normal(size=len(ROWS)),
        "number": ROWS,
        "id": pd.array([f"p{row}" for row in ROWS]),
        "dose": pd.array([*map(str, ROWS[1:]), "refused"]),
        "g": ROWS % 7,
    }
)


def test_what_travels_does_not_grow_with_the_rows():
    formula = "number ~ ns(y, 5) + poly(y, 3) + s(y) + factor(g) + I(id == 'p7') + I(y > median(y))"
    with large.pretend_cluster(most_bytes=2_500) as traffic:
        found = Design.learn(formula, open_data(large.dask_frame(MANY, 4)))
    assert max(traffic.sent) < 6_000
    assert_alike(found, learn(formula, MANY))
    assert found.variables["id"].levels is None


@pytest.mark.parametrize("term", ["id", "factor(number)", "C(id, sum)", "interaction(id, g)"])
def test_an_identifier_ends_the_pass_early(term):
    seen = []
    stream = large.streamed(MANY, 30).map(lambda table: seen.append(table.start) or table)
    with pytest.raises(LimitError, match="more than 10,000 levels"):
        Design.learn(f"y ~ scale(g) + {term}", open_data(stream, threads=1))
    assert max(seen) < 25_000


@pytest.mark.parametrize("kind", large.KINDS)
def test_a_stray_word_among_very_many_numbers_is_named(kind):
    words = r"but also 'refused' \(1 row, first: row 59999\).* If its values are categories"
    with (
        large.out_of_memory(kind, MANY, most_bytes=4_000) as data,
        pytest.raises(lf.DataError, match=words),
    ):
        Design.learn("y ~ scale(g) + dose", open_data(data))
