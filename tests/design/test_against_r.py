"""Every formula gives R's model matrix, however the rows are chunked, counted or stored."""

import json
import pickle
import re

import numpy as np
import pytest
from design.matrices import GRAMMAR, TESTS, dense, learn, matrix, names, new_matrix
from numpy.testing import assert_allclose, assert_array_equal

from linkfit.formula.terms import update_formula
from linkfit.io.sources import open_data
from linkfit.saving.design import check_design

REFERENCE = json.loads((TESTS / "reference" / "formulas.json").read_text())
NEW = GRAMMAR.iloc[[0, 2, 3, 5]].assign(x=[-1.5, 0.9, 2.2, 7])

every_case = pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["formula"])


def assert_digest(values, digest):
    assert_allclose(values[:3], digest["head"], rtol=1e-10, atol=1e-12)
    sums = np.sin(np.arange(1, len(values) + 1)) @ values
    assert_allclose(sums, digest["sums"], rtol=1e-10, atol=1e-11)


@every_case
def test_the_matrix_is_rs(case):
    design = learn(case["formula"])
    rows, part = design.rows(open_data(GRAMMAR).first()), design.parts["mean"]
    assert design.rows_used == case["rows"]
    assert [term.label for term in part.terms] == case["terms"]
    assert [0 if each.term is None else each.term + 1 for each in part.columns] == case["assign"]
    assert_digest(dense(rows.parts["mean"]), case["matrix"])
    assert_digest(np.atleast_2d(rows.response).T, case["response"])
    assert part.has_offset == ("offset" in case)
    if part.has_offset:
        assert_digest(rows.parts["mean"].offset[:, None], case["offset"])


@every_case
def test_names_are_rs_with_brackets(case):
    def bare(name):
        return re.sub(r"[][() ]", "", name).upper()

    ours = names(learn(case["formula"]))
    assert len(set(ours)) == len(ours)
    # R numbers the columns of these contrasts, and names those of cbind.
    if not re.search(r"sum\)|helmert|base = 2|cbind\(x|poly\(x, 1\)|ns\(x\)", case["formula"]):
        assert list(map(bare, ours)) == list(map(bare, case["names"]))


@every_case
def test_new_data_gets_what_was_learned(case):
    design = learn(case["formula"])
    if "new" in case:
        expected = np.array(case["new"], dtype=float)
        expected[np.isnan(expected).any(axis=1)] = np.nan
        assert_allclose(new_matrix(design, NEW), expected, rtol=1e-9, atol=1e-11)
    assert_allclose(new_matrix(design, GRAMMAR[:1]), new_matrix(design, GRAMMAR)[:1], atol=1e-14)
    assert new_matrix(design, GRAMMAR[:0]).shape == (0, design.parts["mean"].width)


@every_case
def test_chunking_changes_nothing(case):
    data = GRAMMAR.sort_values(["a", "k", "x"], ascending=False)  # early chunks lack levels
    whole, chunked = learn(case["formula"], data), learn(case["formula"], data, chunk_rows=25)
    assert (chunked.parts, chunked.variables) == (whole.parts, whole.variables)
    assert (chunked.response, chunked.missing) == (whole.response, whole.missing)
    assert_allclose(matrix(chunked, data, chunk_rows=25), matrix(whole, data), atol=1e-12)


@every_case
def test_a_frequency_is_so_many_repeated_rows(case):
    counts = np.random.default_rng(1).integers(0, 4, len(GRAMMAR))
    data, repeated = GRAMMAR.assign(n=counts), GRAMMAR.loc[GRAMMAR.index.repeat(counts)]
    counted = learn(case["formula"], data, extras={"frequency": "n"}, chunk_rows=70)
    spelled_out = learn(case["formula"], repeated)
    rows = counted.rows(open_data(data).first())
    values = dense(rows.parts["mean"]).repeat(rows.extras["frequency"].astype(int), axis=0)
    assert counted.parts == spelled_out.parts
    assert_allclose(values, matrix(spelled_out, repeated), atol=1e-12)


@every_case
def test_a_design_is_sound_and_survives_pickle(case):
    design = learn(case["formula"])
    copy = pickle.loads(pickle.dumps(design))
    check_design(copy)
    assert copy == design
    assert_array_equal(matrix(copy), matrix(design))


@every_case
def test_the_printed_formula_means_the_same(case):
    design = learn(case["formula"])
    assert_array_equal(matrix(learn(design.formula)), matrix(design))


@pytest.mark.parametrize(("old", "change", "expected"), REFERENCE["updates"])
def test_updates_are_rs(old, change, expected):
    assert update_formula(old, change).replace(" ", "") == expected.replace(" ", "")
