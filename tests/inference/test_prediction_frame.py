"""Predictions show the rows that they are for, and keep their own columns."""

import pickle

import pandas as pd
import pytest

import linkfit as lf

BIRTHS = lf.datasets.load("birthwt")


@pytest.fixture
def found():
    m = lf.glm("low ~ factor(race) + age", BIRTHS, "binomial")
    return lf.predictions(m, lf.grid(m, "race", age=[27]))


def test_the_inputs_are_shown_but_are_not_columns(found, tmp_path):
    assert list(found) == ["estimate", "std_error", "conf_low", "conf_high"]
    assert found.with_inputs()[["race", "age"]].to_numpy().tolist() == [[1, 27], [2, 27], [3, 27]]
    for shown in found, found.round(2), pickle.loads(pickle.dumps(found)):
        assert str(shown).split()[:3] == ["race", "age", "estimate"]
    assert "<th>age</th>" in found._repr_html_()
    assert "Black" in str(lf.table(found, labels={"race[2]": "Black"}))
    found.to_parquet(tmp_path / "found.parquet")
    assert pd.concat([found, found]).shape == (6, 4)


def test_rows_that_have_moved_are_never_shown_beside_the_wrong_inputs(found):
    assert "race" not in str(found.sort_values("estimate", ignore_index=True))
    found.iloc[:] = found.to_numpy()[::-1].copy()
    assert "race" not in str(found)


def test_each_class_repeats_the_inputs():
    m = lf.glm("species ~ sepal_length", lf.datasets.load("iris"), "multinomial")
    shown = lf.predictions(m, {"sepal_length": [5.5, None]}).with_inputs()
    assert list(shown)[:2] == ["outcome", "sepal_length"]
    assert shown.sepal_length.fillna(0).tolist() == [5.5, 0] * 3
    assert shown.sepal_length.isna().equals(shown.estimate.isna())
