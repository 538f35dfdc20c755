"""The bar of absorbed effects, in formulas and designs."""

import pytest

import linkfit as lf
from linkfit.design.design import Design
from linkfit.formula.offsets import add_offset
from linkfit.formula.terms import update_formula
from linkfit.io.sources import open_data

TABLE = {
    "y": [1, 2, 3, 4, 5],
    "x": [2, 3, 5, 7, 11],
    "g": list("ababa"),
    "firm": ["q", "p", None, "p", "q"],
    "year": [2001, 2000, 2000, 2000, 2000],
}


def test_a_design_has_the_levels_of_each_set():
    data = open_data(TABLE)
    design = Design.learn("y~.-1|firm+firm^year+year:firm", data)
    assert design.formula == "y ~ x + g | firm + firm^year + year:firm"
    assert [each.name for each in design.parts["mean"].columns] == ["x", "g[b]"]
    assert {each.name: each.levels for each in design.absorbed} == {
        "firm": ["p", "q"],
        "firm^year": ["p:2000", "q:2000", "q:2001"],
    }
    assert design.missing == {"firm": 1}
    codes = design.rows(data.first()).absorbed
    assert [each.tolist() for each in codes] == [[1, 0, 0, 1], [2, 0, 0, 1]]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . + z", "y ~ x + z | a + b^c"),
        ("~ z", "y ~ z | a + b^c"),
        (". ~ . - x | d", "y ~ 1 | d"),
        (". ~ . | . - c^b + d", "y ~ x | a + d"),
        (". ~ . | 0", "y ~ x"),
        (". ~ 1 + z", "y ~ z | a + b^c"),
        (". ~ . + 1 | 0", "y ~ x"),
    ],
)
def test_an_update_keeps_the_sets_unless_it_has_a_bar(change, expected):
    assert update_formula("y ~ x | a + b^c", change) == expected


def test_an_offset_goes_before_the_bar():
    assert add_offset("y ~ x | a", "offset(t)") == "y ~ x + offset(t) | a"


@pytest.mark.parametrize("right", ["x + 1", "x + 1 + x", "1 + x", "offset(x) + 1"])
def test_a_random_effect_without_its_parentheses_is_refused(right):
    spellings = r"y ~ x \+ \(1 \| g\).*y ~ x \| g"
    with pytest.raises(lf.FormulaError, match=spellings):
        lf.lm(f"y ~ {right} | g", TABLE)
    with pytest.raises(lf.FormulaError, match=spellings):
        lf.lm("y ~ x", TABLE).update(f". ~ {right} | g")


def test_the_effects_alone_take_an_offset_and_are_updated_and_saved(tmp_path):
    alone = lf.glm("y ~ 1 | g", TABLE, "poisson", offset="log(x)")
    loaded = lf.load(alone.save(tmp_path / "alone.json"), data=TABLE)
    for m in alone, loaded:
        assert m.update().deviance == pytest.approx(alone.deviance)
        assert m.update(". ~ . + x").formula == "y ~ x + offset(log(x)) | g"
