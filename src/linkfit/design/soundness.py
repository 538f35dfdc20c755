"""Check a design that was read from a file, so that damage shows before any prediction."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import cache
from inspect import Parameter, signature
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from linkfit.data.columns import FACTOR_KINDS
from linkfit.design import limits
from linkfit.design.contrasts import CONTRASTS
from linkfit.design.design import Design
from linkfit.design.expression import (
    Applied,
    Expression,
    Fixed,
    columns_of,
    is_matrix,
    probe,
    width_of,
)
from linkfit.design.frame import Inputs
from linkfit.design.functions import FUNCTIONS
from linkfit.design.part import Part
from linkfit.design.values import DESCRIPTIONS, LEVELLED_KINDS, Matrix
from linkfit.errors import LinkfitError


def check_sound(design: Design) -> None:
    """Raise a ValueError, whose words are a clause, unless the design could have been learned.

    The fields must already be of the right types, but for the settings of functions.
    """
    inputs, response = design.inputs, design.response
    for expression in inputs.expressions.values():
        _check_expression(expression)
    for role, key in inputs.extras.items():
        _check_numeric(inputs, key, f"the {role}")
    _require(inputs.response in inputs.expressions, "the response has no expression")
    left = inputs.expressions[inputs.response or ""]
    _require(response.width == width_of(left) <= 2, "the response has the wrong width")
    if response.levels is not None or left.kind in FACTOR_KINDS:
        _check_levels(response.levels or (), response.label, least=1)
    _require("mean" in design.parts, "there is no main formula")
    for part in design.parts.values():
        _check_part(part, inputs)
    keys = [key for part in design.parts.values() for key in (*part.predictors, *part.offsets)]
    predicting = Inputs({key: inputs.expressions[key] for key in keys})
    _require(design.new_inputs == predicting, "predictions would use other terms than the fit")
    columns = {name for each in predicting.expressions.values() for name in columns_of(each)}
    _require(set(design.variables) == columns, "the variables are not those of the terms")
    for name, variable in design.variables.items():
        _require(variable.kind in DESCRIPTIONS, f"{name!r} is of no known kind")
        _check_levels(variable.levels or (), name, least=0)
    _require(0 < design.rows_used <= design.rows_total, "the counts of rows are impossible")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _check_levels(levels: Collection[str], label: str, *, least: int) -> None:
    _require(len(set(levels)) == len(levels), f"{label!r} has a level twice")
    _require(least <= len(levels) <= limits.VALUES, f"{label!r} has {len(levels):,} levels")


def _check_numeric(inputs: Inputs, key: str, role: str) -> None:
    expression = inputs.expressions.get(key)
    _require(
        expression and expression.kind not in FACTOR_KINDS and width_of(expression) == 1,
        f"{role}, {key!r}, is not one number for each row",
    )


def _check_part(part: Part, inputs: Inputs) -> None:
    for key in part.offsets:
        _check_numeric(inputs, key, "an offset")
    for key, predictor in part.predictors.items():
        _require(key == predictor.label and key in inputs.expressions, f"{key!r} has no expression")
        expression = inputs.expressions[key]
        _require(predictor.contrast in CONTRASTS, f"{key!r} has no known contrast")
        _require(predictor.width == width_of(expression), f"{key!r} has the wrong width")
        _require(predictor.variables == columns_of(expression), f"{key!r} reads other columns")
        if expression.kind in LEVELLED_KINDS:
            _check_levels(predictor.levels or (), key, least=2)
        else:
            _require(predictor.levels is None, f"{key!r} holds numbers, and has no levels")
    for term in part.terms:
        if smooth := term.smooth:
            levels = part.predictors[smooth.by].levels or () if smooth.by else ()
            _require(
                len(smooth.roughness) == len(smooth.pointer) == part.predictors[term.label].width
                and all(0 <= each < math.inf for each in smooth.roughness)
                and smooth.roughness.count(0) in (1, 2)
                and smooth.levels in (levels, levels[1:]),
                f"the curves of {term.label!r} do not match its columns",
            )


def _check_expression(expression: Expression) -> None:
    label = expression.label
    _require(expression.kind in DESCRIPTIONS, f"{label!r} is of no known kind")
    if isinstance(expression, Fixed):
        scalar = (str if expression.kind in FACTOR_KINDS else float) | None
        _require(all(_is(each, scalar) for each in expression.scalars), f"{label!r} is mistyped")
    if not isinstance(expression, Applied):
        return
    _require(expression.function in FUNCTIONS, f"there is no function {expression.function!r}")
    for operand in expression.operands:
        _check_expression(operand)
    function, settings = FUNCTIONS[expression.function], expression.settings
    _require(
        _are_settings_of(function.apply, settings) and function.sound(**settings),
        f"{label!r} has settings that {expression.function} cannot have",
    )
    try:
        with np.errstate(all="ignore"):
            value = function.apply(*map(probe, expression.operands), **settings)
    except (LinkfitError, TypeError, ValueError) as error:
        raise ValueError(
            f"{label!r} has operands that {expression.function} cannot take"
        ) from error
    gives = ("number", len(value.columns)) if isinstance(value, Matrix) else (value.kind, None)
    _require(
        gives == (expression.kind, expression.width)
        and not any(map(is_matrix, expression.operands)),
        f"{label!r} is not what {expression.function} gives",
    )


def _are_settings_of(apply: Callable[..., Any], settings: Mapping[str, Any]) -> bool:
    """A function's settings are its keyword-only parameters, and their types are annotated."""
    parameters = _keywords(apply)
    return settings.keys() <= parameters.keys() and all(
        _is(settings[name], each.annotation) if name in settings else each.default is not each.empty
        for name, each in parameters.items()
    )


@cache
def _keywords(apply: Callable[..., Any]) -> dict[str, Parameter]:
    parameters = signature(apply).parameters.items()
    return {name: each for name, each in parameters if each.kind is Parameter.KEYWORD_ONLY}


def _is(value: object, annotation: Any) -> bool:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is(value, member) for member in members)
    if origin is tuple:
        return isinstance(value, tuple) and all(_is(each, members[0]) for each in value)
    if origin is Literal:
        return value in members
    # Some writers of JSON spell 1.0 as 1.
    return type(value) is annotation or (annotation is float and type(value) is int)
