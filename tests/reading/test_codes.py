"""Codes that are one number, as 1.1 and 1.10 are, are never merged in silence."""

import io

import numpy as np
import pandas as pd
import pytest
from command_line import flat, run
from numpy.testing import assert_allclose
from reading.both import read_both
from reading.sheets import workbook

import linkfit as lf

CODES = ["1.1", "1.2", "2.1", "2.2", "3.1", "1.10"]
USES = {
    **{
        term: lambda data, term=term: lf.lm(f"y ~ {term}", data)
        for term in (
            *("factor(g)", "C(g, sum)", "ordered(g)", "interaction(g, x > 0)"),
            *("factor(as.character(g))", "factor(substr(g, 3, 4))", "I(g == '1.10')"),
        )
    },
    "cluster": lambda data: lf.lm("y ~ x", data, cluster="g"),
    "strata": lambda data: lf.lm("y ~ x", data, survey=lf.SurveyDesign(strata="g")),
    "groups": lambda data: lf.cross_validate(lf.lm("y ~ x", data), groups="g", folds=3),
    "folds": lambda data: lf.cross_validate(lf.lm("y ~ x", data), folds="g"),
}


@pytest.fixture
def path(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 60)).round(3)
    frame = pd.DataFrame({"g": np.repeat(CODES, 10), "x": x, "y": y})
    frame.to_csv(tmp_path / "codes.csv", index=False)
    return tmp_path / "codes.csv"


def streamed(path, **options):
    return lf.scan(path, chunk_rows=7, **options)


@pytest.mark.parametrize("opened", [lf.read, streamed])
@pytest.mark.parametrize("use", USES)
def test_they_are_refused_as_levels_or_ids_until_read_as_text(path, use, opened):
    with pytest.raises(lf.DataError, match=r"'g' holds '1.1' and '1.10'.*text='g' \(--text"):
        USES[use](opened(path))
    USES[use](opened(path, text="g"))


def test_they_are_refused_as_classes_and_in_tables(path):
    with pytest.raises(lf.DataError, match="read as one number"):
        lf.glm("g ~ x", path, family="multinomial")
    with pytest.raises(lf.DataError, match="read as one number"):
        lf.describe(path, by="g")


@pytest.mark.parametrize("opened", [lf.read, streamed])
def test_each_remedy_gives_its_own_levels(path, opened):
    means = pd.read_csv(path, dtype={"g": str}).groupby("g").y.mean()
    assert_allclose(lf.lm("y ~ 0 + factor(g)", opened(path, text="g")).coef, means)
    assert len(lf.lm("y ~ factor(as.numeric(g))", opened(path)).coef) == 5
    assert lf.lm("y ~ factor(g, levels=c('1.1', '2.1'))", opened(path, text="g")).nobs == 20


def test_amounts_are_unaffected(path):
    for formula in "y ~ g", "y ~ cut(g, 2)", "y ~ I(g > 2)":
        assert_allclose(lf.lm(formula, path).coef, lf.lm(formula, pd.read_csv(path)).coef)


def test_a_model_reads_new_files_as_text_too(path):
    fit = "fit 'y ~ factor(g)' codes.csv --family gaussian --save m.json"
    assert "use --text 'g'." in flat(run(fit, path.parent)[2])
    assert run(f"{fit} --text g", path.parent)[0] == 0
    (new := path.with_name("new.csv")).write_text("id,g\na,1.10\nb,1.2\n")
    means = pd.read_csv(path, dtype={"g": str}).groupby("g").y.mean()[["1.10", "1.2"]]
    assert_allclose(lf.load(path.with_name("m.json")).predict(new), means)
    out = run("predict m.json new.csv", path.parent)[1]
    assert_allclose(pd.read_csv(io.StringIO(out)).prediction, means)


def test_a_sheet_holds_such_codes_as_text():
    rows = [["g", "y"], [1.1, 3], ["1.10", 4], [2, 9]]
    assert lf.read(workbook(data=rows)).attrs["spellings"] == {"g": ["1.1", "1.10"]}
    assert lf.read(workbook(data=rows), text=["g", "y"]).to_dict("list") == {
        "g": ["1.1", "1.10", "2"],
        "y": ["3", "4", "9"],
    }


def test_text_must_name_a_column(path):
    with pytest.raises(lf.ReadError, match=r"no column 'G'\. Did you mean 'g'"):
        lf.read(path, text="G")


def test_a_code_for_missing_may_have_two_spellings():
    assert "spellings" not in read_both("g,y\n-99,1\n-99.0,5\n1.5,3\n", missing=-99).attrs


@pytest.mark.parametrize("mark", ".,")
def test_a_pair_is_found_just_where_there_is_one(mark):
    random = np.random.default_rng(0)
    words = ["1.1", "1.10", "1.100", "2", "2.0", "2.00", "20", "20.0", "0.5", "0.50", "02", "2.01"]
    for _ in range(150):
        cells = ["7.25", *random.choice([*words, "", "NA"], random.integers(2, 5))]
        lines = (f"r{row};{cell}\n".replace(".", mark) for row, cell in enumerate(cells))
        found = read_both("id;g\n" + "".join(lines)).attrs.get("spellings")
        typed = set(cells) - {"", "NA"}
        assert bool(found) == (len(set(map(float, typed))) < len(typed)), cells


def test_a_new_code_is_not_scored_as_the_one_with_its_number(path):
    fit = "fit 'y ~ factor(g)' codes.csv --family gaussian --text g --save m.json"
    assert run(fit, path.parent)[0] == 0
    path.with_name("new.csv").write_text("id,g\na,1.2\nb,1.20\n")
    assert "the level '1.20' (first: row 2)" in flat(run("predict m.json new.csv", path.parent)[2])
    out = run("predict m.json new.csv --skip-unseen", path.parent)[1]
    assert pd.read_csv(io.StringIO(out)).prediction.isna().tolist() == [False, True]
