"""A non-answer is never an amount or a grade; anchors and top codes stay numbers."""

import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from command_line import flat
from numpy.testing import assert_allclose, assert_array_equal

import linkfit as lf

AGES = [19, 24, 31, 36, 42, 47, 53, 60, 66, 71, 78, 88]
SCALE = [1, 2, 3, 4, 5, 6, 7]
GRADES = {1: "Poor", 2: "Fair", 3: "Good", 4: "Great"}


@pytest.fixture(params=["sav", "dta"])
def survey(request, tmp_path):
    def path_of(codes, labels):
        y = np.array(codes) + 0.1 * (-1) ** (np.arange(len(codes)) // (len(codes) // 2))
        frame = pd.DataFrame({"y": y, "x": np.array(codes, float), "z": np.sin(range(len(y)))})
        write = getattr(pyreadstat, f"write_{request.param}")
        write(frame, path := tmp_path / "survey", variable_value_labels={"x": labels})
        return path

    return path_of


@pytest.mark.parametrize(
    ("answers", "code", "label"),
    [
        (AGES, 99, "Refused"),
        (AGES, 89, "Don\u2019t know"),
        (AGES, 77, "REFUSED TO ANSWER"),
        (AGES, 0, "IAP"),
        (AGES, 98, "DK/NA"),
        (AGES, -9, "-9. Not ascertained"),
        (AGES, 97, "Weiß nicht"),
        (SCALE, 8, "Can't choose"),
        (SCALE, 0, "Not applicable"),
    ],
)
def test_a_non_answer_is_missing_however_near(survey, answers, code, label):
    path = survey([*answers, code], {code: label})
    assert_array_equal(lf.read(path).x, [*answers, np.nan])
    assert lf.read(path, value_labels=False).x.tolist() == [*answers, code]
    for term in "x", "as.numeric(x)":
        m = lf.lm(f"y ~ {term}", path)
        assert m.nobs == len(answers)
        assert f"In 'x', a code labelled {label!r} was taken as missing." in flat(str(m))
    assert label not in str(lf.lm("y ~ z", path))


@pytest.mark.parametrize("first", ["40", "040"])
def test_a_model_takes_its_non_answer_codes_as_missing_in_new_files(survey, tmp_path, first):
    path = survey([*AGES, 97, 99], {97: "Other", 98: "Don't know", 99: "Refused"})
    m = lf.lm("y ~ x + z", lf.read(path, missing="Other"))
    m.save(saved := tmp_path / "model.json")
    (new := tmp_path / "new.csv").write_text(f"x,z\n{first},99\n97,0\n98,0\n99,0\n")
    expected = [m.coef @ [1, 40, 99], np.nan, np.nan, np.nan]
    for model in m, lf.load(saved):
        assert_allclose(model.predict(new), expected)
    assert_allclose(m.predict(lf.scan(new, chunk_rows=3)), expected)
    assert_allclose(m.predict({"x": [99], "z": [0]}), m.coef @ [1, 99, 0])
    assert lf.lm("y ~ x", lf.read(path, value_labels=False)).predict(new).notna().all()


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        (SCALE, {1: "Never", 7: "Always"}),
        (SCALE, {1: "Nie", 4: "Teils", 7: "Immer"}),
        (SCALE, {7: "Extremely"}),
        (SCALE, {1: "Left", 7: "Right", 8: "Don't know", 9: "Refused"}),
        (list(range(11)), {0: "Gauche", 10: "Droite"}),
        (list(range(-3, 4)), {-3: "Cold", 3: "Warm"}),
        ([0, 15, 30, 50, 60, 85, 100], {0: "Cold", 100: "Warm"}),
        ([*AGES, 89], {89: "89 or older"}),
        ([*AGES[:6], 90], {90: "90+"}),
        ([0, 1, 2, 3, 4, 5, 8], {0: "None", 8: "Eight or more"}),
        ([0, 1200, 3400, 5000], {0: "No income"}),
    ],
)
def test_anchors_and_top_codes_stay_numbers(survey, codes, labels):
    assert lf.read(survey(codes, labels)).x.tolist() == codes


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ([*AGES, 99], {99: "Kieltäytyi"}),
        ([*AGES, 89], {89: "Other"}),
        ([*AGES, 77], {77: "Ei tiedä"}),
        ([*AGES, 996], {996: "Over 120"}),
        ([*SCALE, 8], {1: "Never", 7: "Always", 8: "Ei tiedä"}),
        ([*SCALE, -1], {-1: "Puuttuu"}),
    ],
)
def test_a_label_that_leaves_doubt_is_refused(survey, codes, labels):
    path, label = survey(codes, labels), labels[codes[-1]]
    with pytest.raises(lf.DataError, match=f"missing={label!r}"):
        lf.lm("y ~ x", path)
    assert_array_equal(lf.read(path, missing=label).x, [*codes[:-1], np.nan])


def test_as_numeric_gives_the_codes(survey, tmp_path):
    labels = {1: "Never", 2: "Rarely", 3: "Sometimes", 4: "Often", 5: "Always", 6: "Refused"}
    m = lf.lm("y ~ as.numeric(x)", survey([1, 2, 4, 5, 6] * 2, labels))
    assert m.nobs == 8
    assert_allclose(m.coef, [0, 1], atol=1e-12)
    loaded = lf.load(m.save(tmp_path / "m.json"))
    assert_allclose(loaded.predict({"x": ["Sometimes", "Refused"]}), [3, np.nan])


@pytest.mark.parametrize("off", [{8: "Don't know"}, {5: "No opinion"}, {-1: "Puuttuu"}, {9: "EOS"}])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("x ~ z", "ordinal"),
        ("factor(x) ~ z", "ordinal"),
        ("ordered(x) ~ z", "ordinal"),
        ("y ~ C(x, poly)", "gaussian"),
        ("y ~ as.numeric(factor(x))", "gaussian"),
    ],
)
def test_a_non_answer_is_no_grade(survey, off, formula, family):
    path = survey([*GRADES, *off] * 4, GRADES | off)
    with pytest.raises(lf.DataError, match="non-answer") as caught:
        lf.glm(formula, path, family)
    remedy = re.search(r"write (factor\(.*levels=c\(.*?\)\))", str(caught.value))[1]
    assert lf.glm(f"{remedy} ~ z", path, "ordinal").nobs == 16
    assert lf.glm(formula, lf.read(path, missing=[*off.values()]), family).nobs == 16
    assert len(lf.lm("y ~ x", path).coef) == 5  # as a category it is a level like any other


def test_an_order_that_the_user_gave_holds():
    order = ["No", "Don't know", "Yes"]
    data = {"x": pd.Categorical(order * 4, order, ordered=True), "z": np.sin(range(12))}
    assert lf.glm("x ~ z", data, "ordinal").nobs == 12
    listed = """factor(x, levels=c('No', 'Yes', "Don't know"))"""
    assert lf.glm(f"{listed} ~ z", data, "ordinal").nobs == 12
    data["x"] = data["x"].reorder_categories(["No", "Yes", "Don't know"])
    with pytest.raises(lf.ResponseError, match="non-answer"):
        lf.glm("x ~ z", data, "ordinal")


def test_an_old_stata_file_says_which_code_page_was_assumed(tmp_path):
    frame = pd.DataFrame(
        {"y": [1.0, 2, 4, 3], "city": ["Łódź".encode("cp1250").decode("latin1"), "Opole"] * 2}
    )
    frame.to_stata(path := tmp_path / "old.dta", version=114, write_index=False)
    assert "not Unicode" in str(lf.lm("y ~ city", path))
    assert lf.read(path, encoding="cp1250").city[0] == "Łódź"


@pytest.mark.parametrize(("code", "label"), [(97, "Never married"), (99, "Over quota")])
def test_a_usual_code_for_missing_is_no_anchor_or_top_code(survey, code, label):
    with pytest.raises(lf.DataError, match=f"also {label!r}"):
        lf.lm("y ~ x", survey([*AGES, 95, code], {code: label}))


@pytest.mark.parametrize("label", ["Hard to say", "Can't tell", "Unable to rate", "Don`t know"])
def test_a_non_answer_after_the_top_grade_has_no_code(survey, label):
    assert lf.lm("y ~ as.numeric(x)", survey([1, 2, 3, 4, 5] * 2, GRADES | {5: label})).nobs == 8


@pytest.mark.parametrize("label", ["Other", "Not relevant", "Haven't heard of it", "It depends"])
def test_a_last_label_that_steps_aside_from_the_scale_is_refused(survey, label):
    path = survey([1, 2, 3, 4, 5] * 2, GRADES | {5: label})
    for term in "as.numeric(x)", "ordered(x)":
        with pytest.raises(lf.DataError, match="may be a non-answer"):
            lf.lm(f"y ~ {term}", path)
    assert len(lf.lm("y ~ x", path).coef) == 5


@pytest.mark.parametrize("label", ["Undecided", "Not sure"])
def test_hesitation_in_the_middle_of_a_scale_is_a_grade(survey, label):
    assert lf.read(survey(SCALE, {1: "Agree", 4: label, 7: "Disagree"})).x.tolist() == SCALE
    path = survey([1, 2, 3, 9] * 3, {1: "Agree", 2: label, 3: "Disagree", 9: "Refused"})
    assert lf.lm("y ~ as.numeric(x)", path).nobs == 9
    assert len(lf.lm("y ~ ordered(x)", lf.read(path, missing="Refused")).coef) == 3
