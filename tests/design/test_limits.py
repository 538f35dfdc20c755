"""Huge formulas are refused, large ones work, and no text at all causes a crash."""

import contextlib
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from design.matrices import GRAMMAR, dense, learn
from hypothesis import given, settings
from hypothesis import strategies as st

from linkfit.design.design import Design
from linkfit.errors import LimitError, LinkfitError
from linkfit.formula.parser import parse_formula
from linkfit.formula.registry import CONSTANTS, FUNCTIONS
from linkfit.formula.terms import update_formula
from linkfit.io.sources import open_data
from linkfit.saving.design import check_design


def total(count, joiner=" + "):
    return joiner.join(f"x{j}" for j in range(count))


ROWS = np.arange(30_000)
LARGE = pd.DataFrame(
    {"y": 1.0 * ROWS, "id": [f"p{i}" for i in ROWS], "f": ROWS % 100, "g": ROWS % 101}
)
TOO_LARGE = {
    "length": ("y ~ " + "x + " * 60_000 + "x", "more than 200,000 characters"),
    "parentheses": ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested more than 40 deep"),
    "calls": ("y ~ " + "log(" * 5000 + "x" + ")" * 5000, "nested"),
    "signs": ("y ~ " + "-" * 5000 + "x", "nested"),
    "powers": ("y ~ I(" + "x^" * 5000 + "x)", "nested"),
    "crossing": (f"y ~ ({total(26)})^20", "more than 5,000 terms"),
    "stars": (f"y ~ {total(40, '*')}", "more than 5,000 terms"),
    "variables": (f"y ~ {total(6000)}", "more than 5,000 variables"),
    "products": (f"y ~ ({total(12, '*')}):({total(12, '*')})", "products"),
    "cells": ("y ~ factor(f) * factor(g)", "The widest term, factor(f):factor(g), takes 9,900"),
    "bases": ("y ~ " + ":".join(f"poly(f + {j}, 9, TRUE)" for j in range(25)), "coefficients"),
    "text ID": ("y ~ id", "'id' has more than 10,000 levels"),
    "numeric ID": ("f ~ factor(y)", "'y' has more than 10,000 levels"),
    "interaction": ("y ~ interaction(f, g)", "more than 10,000 levels"),
    "degree": ("y ~ poly(f, 1e9)", "degree is more than 25"),
    "df": ("y ~ ns(f, 1e9)", "more than 200 columns"),
    "intervals": ("y ~ cut(f, 1e12)", "more than 10,000 intervals"),
    "sequence": ("y ~ I(f %in% 1:1e12)", "more than 10,000 values"),
    "steps": ("y ~ cut(f, seq(0, 1, 1e-320))", "more than 10,000 values"),
    "list": ("y ~ I(f %in% c(1:9000, 1:9000))", "more than 10,000 values"),
    "lists": ("y ~ I(f %in% c(" + "1:9000, " * 2_000 + "1))", "values"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_what_is_too_large_is_refused_before_it_is_made(case):
    formula, words = TOO_LARGE[case]
    tracemalloc.start()
    try:
        with pytest.raises(LimitError) as caught:
            learn(formula, LARGE)
        assert tracemalloc.get_traced_memory()[1] < 64 * 2**20
    finally:
        tracemalloc.stop()
    assert words in str(caught.value)


def test_an_id_is_told_from_a_factor_with_many_levels():
    assert learn("y ~ id", LARGE[:200]).parts["mean"].width == 200
    assert learn("y ~ id", pd.concat([LARGE[:300]] * 2)).parts["mean"].width == 300
    assert learn("y ~ id", LARGE[:300], extras={"frequency": "2"}).parts["mean"].width == 300
    assert learn("cbind(y, 9) ~ id", LARGE[:300]).parts["mean"].width == 300
    with pytest.raises(LimitError, match="300 levels in 300 rows, so it identifies rows"):
        learn("y ~ id", LARGE[:300])


def test_ids_with_leading_zeros_are_not_offered_as_numbers():
    with pytest.raises(LimitError, match="more than 10,000 levels"):
        learn("y ~ id", {"y": 1, "id": [f"{row:08}" for row in range(11_000)]})


def test_a_stray_word_among_many_numbers_is_named():
    with pytest.raises(LinkfitError, match="'refused'"):
        learn("y ~ dose", LARGE.assign(dose=[*map(str, ROWS[1:]), "refused"]))


def test_the_coefficients_of_all_formulas_count_together():
    with pytest.raises(LimitError, match="more than 5,000 coefficients"):
        learn("y ~ factor(y %% 3000)", LARGE, parts={"zero": "~ factor(y %% 3000)"})


def test_the_longest_sums_work():
    data = open_data({"y": [1.0, 2.0]} | {f"x{j}": np.array([j, 1.0]) for j in range(5000)})
    design = Design.learn(f"y ~ 0 + {total(5000)}", data)
    assert dense(design.rows(data.first()).parts["mean"])[0].tolist() == list(range(5000))
    assert update_formula(design.formula, ". ~ . - x4999") == f"y ~ 0 + {total(4999)}"
    added = Design.learn(f"y ~ I({total(5000)})", data)
    assert dense(added.rows(data.first()).parts["mean"])[1].tolist() == [1, 5000]


def test_the_deepest_nesting_works():
    design = learn("y ~ " + "abs(" * 38 + "gap" + " ^ 1 * 1 + 0)" * 38)
    check_design(design)
    assert pickle.loads(pickle.dumps(design)) == design


SMALL = open_data(
    GRAMMAR[:12].assign(
        day=pd.date_range("2020-01-01", periods=12),
        size=pd.Categorical(["S", "L", None] * 4, ["S", "M", "L"], ordered=True),
    )
)
ATOMS = st.sampled_from(
    [*SMALL.first().names] * 2
    + [".", "0", "1", "2", "3", "0.5", "1e308", "1e999", "NA", "TRUE", "'p'", "''", "'%Y'", "sum"]
    + ["1:3", "c('p', 'q')", "c(0, 2, 9)", "c(1, NA)", "'2020-01-05'", "poly(x, 2)", "factor(k)"]
)
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", "%/%", "==", "<", "&", "|"]
CALLABLE = {name: each for name, each in (FUNCTIONS | CONSTANTS).items() if name[0] != "("}


def calls(name, inner):
    options = CALLABLE[name].options if name in CALLABLE else ()
    keyword = st.sampled_from(["", *(f"{option} = " for option in options)])
    rest = st.lists(st.tuples(keyword, inner).map("".join), max_size=2)
    return st.builds(lambda first, more: f"{name}({', '.join([first, *more])})", inner, rest)


EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.sampled_from([*CALLABLE, "I", "offset"]).flatmap(lambda name: calls(name, inner)),
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}({})".format, st.sampled_from(["", "I", "-", "!"]), inner),
    ),
    max_leaves=6,
)
SOUP = st.lists(ATOMS | st.sampled_from([*OPERATORS, *"~()[],=`'\\ ", "log(", "not"])).map("".join)


def works_or_is_refused(formula):
    try:
        design = Design.learn(formula, SMALL)
    except LinkfitError:
        return
    check_design(design)
    assert dense(design.rows(SMALL.first()).parts["mean"]).shape[0] == design.rows_used
    assert len(design.parts["mean"].columns) == design.parts["mean"].width


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text() | SOUP | SOUP.map("y ~ {}".format))
def test_any_text_gives_a_formula_or_a_clear_error(text):
    right = None
    with contextlib.suppress(LinkfitError):
        right = parse_formula(text).right.text
    if right is not None:
        assert parse_formula(f"~ {right}").right.text == right
    with contextlib.suppress(LinkfitError):
        update_formula("y ~ x * a", text)
    works_or_is_refused(text)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.just("y") | EXPRESSIONS, EXPRESSIONS)
def test_any_formula_gives_a_design_or_a_clear_error(left, right):
    works_or_is_refused(f"{left} ~ {right}")
