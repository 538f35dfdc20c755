"""The ids of clusters, strata, units and folds get the checks that predictors get."""

import large
import numpy as np
import pandas as pd
import pytest

import linkfit as lf
from linkfit.data import groups

SCHOOLS = [f"School {letter}" for letter in "ABCDEFGHIJKL"]
NUMBERS = [str(number) for number in range(1, 13)]
USES = {
    "cluster": lambda data: lf.lm("y ~ x", data, cluster="g"),
    "ids": lambda data: lf.lm("y ~ x", data, survey=lf.SurveyDesign(ids="g")),
    "strata": lambda data: lf.lm("y ~ x", data, survey=lf.SurveyDesign(strata="g")),
    "groups": lambda data: lf.cross_validate(lf.lm("y ~ x", data), groups="g", folds=3),
}


def table(ids, odd=None):
    x, y = np.random.default_rng(0).normal(size=(2, 5 * len(ids)))
    frame = pd.DataFrame({"g": np.repeat(ids, 5), "x": x, "y": y})
    if odd is not None:
        frame.loc[len(frame) - 1, "g"] = odd
    return frame


@pytest.mark.parametrize("role", USES)
@pytest.mark.parametrize(
    ("ids", "odd"),
    [
        *((SCHOOLS, odd) for odd in ("school a", "School A ", "School  A", "School A.")),
        (NUMBERS, "01"),
    ],
)
def test_two_spellings_of_one_id_are_refused(role, ids, odd):
    with pytest.raises(lf.DataError, match=f"The {role} column 'g' has ids that differ") as caught:
        USES[role](table(ids, odd))
    assert f"{ids[0]!r} (5 rows, first: row 0) and {odd!r} (1 row, first: row 59)" in str(
        caught.value
    )


@pytest.mark.parametrize(("ids", "odd"), [(SCHOOLS, ""), (SCHOOLS, "NA"), (NUMBERS, "unknown")])
def test_missing_ids_are_no_cluster(ids, odd):
    with pytest.raises(lf.DataError, match=f"holds {odd!r} .* may mean that the id is missing"):
        USES["cluster"](table(ids, odd))


def test_ids_that_are_meant_so_pass():
    twins = table(SCHOOLS, "school a").astype({"g": "category"})
    for data in twins, table([*SCHOOLS[1:], "US"], "NA"), table([f"0{n}" for n in NUMBERS], "12b"):
        assert "13 clusters" in str(USES["cluster"](data).errors)


def test_an_array_of_ids_is_checked_too():
    data = table(SCHOOLS, "school a")
    with pytest.raises(lf.DataError, match="'school a'"):
        lf.lm("y ~ x", data, cluster=data.g.to_numpy())


@pytest.mark.parametrize("kind", large.KINDS)
def test_twins_in_different_chunks_and_passes(kind, monkeypatch):
    monkeypatch.setattr(groups, "HELD_CELLS", 9 * 50)
    data = table([f"Person {number}" for number in range(200)], "person 3")
    with large.out_of_memory(kind, data) as rows, pytest.raises(lf.DataError, match="'person 3'"):
        USES["cluster"](rows)
