"""A design that was changed by hand is refused, or else it still works."""

from dataclasses import replace

import pytest
from design.matrices import GRAMMAR, learn, new_matrix

from linkfit.errors import LinkfitError
from linkfit.saving.design import check_design

TERMS = [
    *("log(z, 2)", "round(x, 1)", "pmin(x, z)", "I(x * z)", 'I(a == "p")', "scale(x)"),
    *("poly(x, 2)", "poly(x, 2, raw = TRUE)", "ns(x, 3)", "bs(x, 4)", "s(x, k = 4)", "cut(x, 3)"),
    *("C(a, sum)", "interaction(a, b)", "substr(a, 1, 1)", "as.numeric(factor(a))"),
]
ODD = [None, "os", 0, -1, 10**9, 0.0, float("nan"), True, (), ("a",), (2.0, 1.0), ((),), {}]


def with_term(design, key, **changes):
    changed = {key: replace(design.inputs.expressions[key], **changes)}
    inputs = {
        name: replace(each, expressions=each.expressions | changed)
        for name, each in [("inputs", design.inputs), ("new_inputs", design.new_inputs)]
    }
    return replace(design, **inputs)


def damaged(expression):
    settings, operands = expression.settings, expression.operands
    for name, value in settings.items():
        yield {"settings": {key: each for key, each in settings.items() if key != name}}
        cut_short = [value[1:], value[::-1], value * 2] if isinstance(value, tuple) else []
        yield from ({"settings": settings | {name: odd}} for odd in ODD + cut_short)
    yield from ({"settings": settings | {"extra": 1}}, {"function": "eval"}, {"function": "exp"})
    yield from ({"operands": ()}, {"operands": operands * 2}, {"kind": "date"}, {"width": 7})


@pytest.mark.parametrize("term", TERMS)
def test_a_damaged_function_never_crashes_a_prediction(term):
    design, refused = learn(f"y ~ {term}"), 0
    check_design(design)
    for changes in damaged(design.inputs.expressions[term]):
        changed = with_term(design, term, **changes)
        try:
            check_design(changed)
            new_matrix(changed, GRAMMAR[:9])
        except ValueError as error:
            assert f"{term!r}" in str(error) or "no function 'eval'" in str(error)
            refused += 1
        except LinkfitError:
            pass  # as for a level that is no longer known
    assert refused > 10


DESIGN = learn("y ~ a + x + offset(z)", extras={"weights": "k"})
PART = DESIGN.parts["mean"]


def with_predictor(key, **changes):
    predictors = PART.predictors | {key: replace(PART.predictors[key], **changes)}
    return {"parts": {"mean": replace(PART, predictors=predictors)}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"parts": {}}, "no main formula"),
        ({"variables": {}}, "not those of the terms"),
        ({"new_inputs": DESIGN.inputs}, "other terms than the fit"),
        ({"rows_used": 0}, "counts of rows"),
        ({"response": replace(DESIGN.response, width=2)}, "wrong width"),
        ({"inputs": replace(DESIGN.inputs, response="w")}, "response has no expression"),
        ({"inputs": replace(DESIGN.inputs, extras={"weights": "a"})}, "not one number"),
        ({"parts": {"mean": replace(PART, offsets=("w",))}}, "an offset, 'w', is not"),
        (with_predictor("a", levels=("p", "p", "r")), "a level twice"),
        (with_predictor("a", levels=None), "has 0 levels"),
        (with_predictor("a", contrast="other"), "no known contrast"),
        (with_predictor("x", levels=("p", "q")), "has no levels"),
        (with_predictor("x", width=2), "wrong width"),
    ],
)
def test_parts_that_do_not_fit_together(changes, words):
    with pytest.raises(ValueError, match=words):
        check_design(replace(DESIGN, **changes))
