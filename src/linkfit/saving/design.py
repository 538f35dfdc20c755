"""Save and load a design: its formulas, levels, knots and centres. A damaged one is refused."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from inspect import Parameter, signature
from math import isfinite
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from linkfit import limits
from linkfit.data.columns import FACTOR_KINDS
from linkfit.data.metadata import Notation
from linkfit.design.design import Design
from linkfit.design.groups import Grouping, RandomTerm
from linkfit.design.model_frame import ModelFrameSpec
from linkfit.design.model_matrix import ModelMatrixSpec, Smooth, Term, TermVariable
from linkfit.design.variables import DataVariable, ResponseVariable
from linkfit.errors import LinkfitError, WriteError
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    FixedValues,
    Transform,
    columns_of,
    is_matrix,
    prototype,
    raw_columns,
    width_of,
)
from linkfit.formula.registry import FUNCTIONS
from linkfit.formula.values import CONTRASTS, KIND_NAMES, LEVELLED_KINDS, MatrixValue
from linkfit.saving.file import Json, absent, no_groups_error, write_number


def write_design(design: Design) -> Json:
    """The sections on the response, the formulas, their variables, and the columns these read."""
    inputs, response = design.inputs, design.response
    content = {
        "formula_as_given": design.typed,
        "response": {
            "name": response.label,
            "variable": inputs.response,
            "levels": _as_list(response.levels),
            "ordered": bool(response.ordered_by_user),
            "width": response.width,
            "columns": list(response.variables),
        },
        "formulas": [_write_part(name, part) for name, part in design.parts.items()],
        "variables": [
            {"name": name, "value": _write_expression(each)}
            for name, each in inputs.expressions.items()
        ],
        "roles": [{"role": role, "variable": name} for role, name in inputs.extras.items()],
        "cluster_columns": list(inputs.required),
        "columns": list(_write_columns(design)),
        "labels": {
            name: design.labels[name] for name in _used_columns(design) if name in design.labels
        },
        "notation": design.notation and design.notation.entries(),
        "remarks": list(design.notes),
        "rows": {
            "total": int(design.rows_total),
            "used": int(design.rows_used),
            "missing": [{"variable": name, "rows": int(n)} for name, n in design.missing.items()],
        },
    }
    groupings = list(map(_write_grouping, design.groupings))
    absorbed = list(map(_write_grouping, design.absorbed))
    return content | {
        key: each for key, each in [("groupings", groupings), ("absorbed", absorbed)] if each
    }


def read_design(content: Json, groups: list[Json] | None = None) -> Design:
    """The reverse of `write_design`. A column whose levels were withheld is given none.

    ``groups`` is the section that names the levels of the groupings, if the file has it.
    """
    response, rows = content["response"], content["rows"]
    expressions = {each["name"]: _read_expression(each["value"]) for each in content["variables"]}
    parts = {each["name"]: _read_part(each) for each in content["formulas"]}
    predicting = [name for part in parts.values() for name in (*part.predictors, *part.offsets)]
    kind = "absorbed" if "absorbed" in content else "groupings"
    written = content.get(kind, [])
    levels = [None] * len(written) if groups is None else groups
    groupings = tuple(
        _read_grouping(*each, expressions) for each in zip(written, levels, strict=True)
    )
    predicting += [key for each in groupings if kind == "absorbed" for key in each.keys]
    design = Design(
        formula=parts["mean"].formula,
        typed=content["formula_as_given"],
        response=ResponseVariable(
            label=response["name"],
            levels=_as_tuple(response["levels"]),
            ordered_by_user=response["ordered"],
            width=response["width"],
            variables=tuple(response["columns"]),
        ),
        parts=parts,
        variables={
            each["name"]: DataVariable(each["type"], _as_tuple(each.get("levels")))
            for each in content["columns"]
        },
        labels=dict(content["labels"]),
        rows_total=rows["total"],
        rows_used=rows["used"],
        missing={each["variable"]: each["rows"] for each in rows["missing"]},
        notes=tuple(content["remarks"]),
        inputs=ModelFrameSpec(
            expressions=expressions,
            response=response["variable"],
            extras={each["role"]: each["variable"] for each in content["roles"]},
            required=tuple(content["cluster_columns"]),
        ),
        new_inputs=ModelFrameSpec({name: expressions[name] for name in predicting}),
        notation=None if content["notation"] is None else Notation.of(content["notation"]),
        groupings=groupings if kind == "groupings" else (),
        absorbed=groupings if kind == "absorbed" else (),
    )
    check_design(design)
    return design


def withheld_columns(content: Json) -> list[str]:
    """The names of the columns whose levels the file omits, for privacy."""
    return [each["name"] for each in content["columns"] if "levels" not in each]


def _write_columns(design: Design) -> Iterator[Json]:
    """Each column's type, with its levels only if the model needs them anyway, as a factor's.

    A term such as ``substr(postcode, 1, 2)`` or ``I(name == "x")`` does not, and the values may
    be as many as the rows.
    """
    expressions = design.inputs.expressions
    named: dict[str, set[object]] = {name: set() for name in design.variables}
    for part in design.parts.values():
        for key, predictor in part.predictors.items():
            for name in predictor.variables:
                named[name].update(predictor.levels or (), _learned_levels(expressions[key]))
    for name, variable in design.variables.items():
        shown = variable.kind == "boolean" or named[name].issuperset(variable.levels or ())
        levels = {"levels": _as_list(variable.levels)} if shown else {}
        yield {"name": name, "type": variable.kind, **levels}


def _learned_levels(expression: Expression) -> Iterator[object]:
    """Yield the levels that are already saved in an expression's settings."""
    if isinstance(expression, Transform):
        for level in expression.settings.get("levels") or ():
            yield from level if isinstance(level, tuple) else [level]
        for operand in expression.operands:
            yield from _learned_levels(operand)


def _used_columns(design: Design) -> list[str]:
    """The columns that the model reads. The file says nothing of any other."""
    raws = (raw for each in design.inputs.expressions.values() for raw in raw_columns(each))
    return [*(raw.label for raw in raws), *design.inputs.required]


def _write_part(name: str, part: ModelMatrixSpec) -> Json:
    return {
        "name": name,
        "formula": part.formula,
        "intercept": part.intercept,
        "terms": [_write_term(term) for term in part.terms],
        "offsets": list(part.offsets),
        "coding": [
            {"variable": key, "columns": list(each.variables)}
            | (
                {"width": each.width}
                if each.levels is None
                else {"levels": list(each.levels), "contrast": each.contrast}
            )
            for key, each in part.predictors.items()
        ],
    }


def _read_part(content: Json) -> ModelMatrixSpec:
    predictors = {
        each["variable"]: TermVariable(
            label=each["variable"],
            variables=tuple(each["columns"]),
            levels=_as_tuple(each.get("levels")),
            contrast=each.get("contrast", "treatment"),
            width=each.get("width", 1),
        )
        for each in content["coding"]
    }
    terms, offsets = content["terms"], tuple(content["offsets"])
    products = [tuple(term["variables"]) for term in terms]
    smooths = {t["variables"][0]: _read_smooth(t["smooth"]) for t in terms if "smooth" in t}
    return ModelMatrixSpec.of(
        content["formula"], content["intercept"], products, predictors, offsets, smooths
    )


@dataclass(frozen=True, eq=False)
class UnnamedGrouping(Grouping):
    """A grouping that was saved without its levels, of which only the number is known."""

    size: int = 0


def _write_grouping(grouping: Grouping) -> Json:
    return {
        "name": grouping.name,
        "variables": list(grouping.keys),
        "size": grouping.size,
        "formulas": [
            {**_write_part(grouping.name, term.matrix), "correlated": term.correlated}
            for term in grouping.terms
        ],
    }


def _read_grouping(
    content: Json, levels: Json | None, expressions: Mapping[str, Expression]
) -> Grouping:
    name, keys, size = content["name"], tuple(content["variables"]), int(content["size"])
    kinds = tuple(expressions[key].kind for key in keys)
    terms = tuple(RandomTerm(_read_part(each), each["correlated"]) for each in content["formulas"])
    _require(keys and size > bool(terms), f"{name!r} has no effects")
    if levels is None:
        return UnnamedGrouping(keys, name, kinds, absent(no_groups_error), terms, size)
    values = tuple(
        np.array(each, dtype=object if kind in FACTOR_KINDS else None)
        for each, kind in zip(levels["values"], kinds, strict=True)
    )
    for each, kind in zip(values, kinds, strict=True):
        types = {str} if kind in FACTOR_KINDS else {int, float}
        _require(set(map(type, each.tolist())) <= types, f"{name!r} has a level of the wrong type")
    distinct = set(zip(*levels["values"], strict=True))
    _require(len(distinct) == len(values[0]) == size, f"{name!r} does not have {size:,} levels")
    return Grouping(keys, name, kinds, values, terms)


def without_group_levels(content: Json) -> Json:
    """Remove from a design's JSON the levels that a call such as ``factor(id)`` has learned.

    A call that only defines groups is replaced by the columns that it reads, which the digest
    covers.
    """
    groupings = content.get("absorbed") or content["groupings"]
    values = {v["name"]: v["value"] for v in content["variables"]}
    formulas = [*content["formulas"], *(f for each in groupings for f in each["formulas"])]
    coded = {each["variable"]: each for formula in formulas for each in formula["coding"]}
    for grouping in groupings:
        keys = grouping["variables"]
        columns = {name for key in keys for name in columns_of(_read_expression(values[key]))}
        for term in (term["variables"] for formula in formulas for term in formula["terms"]):
            read = {name for key in term for name in coded[key]["columns"]}
            if read == columns and all("levels" in coded[key] for key in term):
                raise WriteError(
                    f"The levels of {grouping['name']!r} cannot be left out, because the term "
                    f"{':'.join(term)} has a column for each. Save the model with its groups."
                )
    used = {*coded, content["response"]["variable"], *(r["variable"] for r in content["roles"])}
    for key in dict.fromkeys(key for each in groupings for key in each["variables"]):
        if key not in used:
            first, *others = raw_columns(_read_expression(values[key]))
            values = {raw.label: _write_expression(raw) for raw in others} | values
            values[key] = _write_expression(first)
    return content | {"variables": [{"name": key, "value": each} for key, each in values.items()]}


def _write_term(term: Term) -> Json:
    if (smooth := term.smooth) is None:
        return {"variables": list(term.factors)}
    curve = {
        "name": smooth.name,
        "by": smooth.by,
        "levels": list(smooth.levels),
        "penalty": list(smooth.roughness),
        "reference_curve": list(smooth.reference_curve),
    }
    return {"variables": [term.label], "smooth": curve}


def _read_smooth(content: Json) -> Smooth:
    return Smooth(
        name=content["name"],
        roughness=tuple(content["penalty"]),
        reference_curve=tuple(content["reference_curve"]),
        by=content["by"],
        levels=tuple(content["levels"]),
    )


def _write_expression(expression: Expression) -> Json:
    if isinstance(expression, DataColumn):
        return {"column": expression.label, "type": expression.kind}
    common = {"text": expression.label, "type": expression.kind}
    if isinstance(expression, FixedValues):
        return {**common, "values": _write_value(expression.scalars)}
    return {
        **common,
        "function": expression.function,
        "arguments": [_write_expression(each) for each in expression.operands],
        "settings": {name: _write_value(each) for name, each in expression.settings.items()},
        "width": expression.width,
    }


def _read_expression(content: Json) -> Expression:
    if "column" in content:
        return DataColumn(label=content["column"], kind=content["type"])
    if "values" in content:
        return FixedValues(content["text"], content["type"], _read_value(content["values"]))
    return Transform(
        label=content["text"],
        kind=content["type"],
        function=content["function"],
        operands=tuple(map(_read_expression, content["arguments"])),
        settings={name: _read_value(each) for name, each in content["settings"].items()},
        width=content["width"],
    )


def _write_value(value: Any) -> Any:
    """Encode a setting. A non-finite number is tagged, since "NaN" could also be a level."""
    if isinstance(value, tuple):
        return [_write_value(each) for each in value]
    if isinstance(value, float) and not isfinite(value):
        return {"number": write_number(value)}
    return value


def _read_value(content: Any) -> Any:
    if isinstance(content, list):
        return tuple(map(_read_value, content))
    return float(content["number"]) if isinstance(content, Mapping) else content


def _as_list(levels: tuple[str, ...] | None) -> list[str] | None:
    return None if levels is None else list(levels)


def _as_tuple(levels: list[str] | None) -> tuple[str, ...] | None:
    return None if levels is None else tuple(levels)


def check_design(design: Design) -> None:
    """Check that a loaded design is consistent. If not, raise a ValueError with the reason.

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
    slopes = (term.matrix for grouping in design.groupings for term in grouping.terms)
    for part in (*design.parts.values(), *slopes):
        _check_part(part, inputs)
    keys = [key for part in design.parts.values() for key in (*part.predictors, *part.offsets)]
    columns = {name for key in keys for name in columns_of(inputs.expressions[key])}
    keys += [key for each in design.absorbed for key in each.keys]
    predicting = ModelFrameSpec({key: inputs.expressions[key] for key in keys})
    _require(design.new_inputs == predicting, "predictions would use other terms than the fit")
    _require(all(each.terms for each in design.groupings), "a grouping has no random effects")
    _require(set(design.variables) == columns, "the variables are not those of the terms")
    for name, variable in design.variables.items():
        _require(variable.kind in KIND_NAMES, f"{name!r} has an unknown type")
        _check_levels(variable.levels or (), name, least=0)
    _require(0 < design.rows_used <= design.rows_total, "the counts of rows are impossible")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _check_levels(levels: Collection[str], label: str, *, least: int) -> None:
    _require(len(set(levels)) == len(levels), f"{label!r} has a level twice")
    _require(least <= len(levels) <= limits.VALUES, f"{label!r} has {len(levels):,} levels")


def _check_numeric(inputs: ModelFrameSpec, key: str, role: str) -> None:
    expression = inputs.expressions.get(key)
    _require(
        expression and expression.kind not in FACTOR_KINDS and width_of(expression) == 1,
        f"{role}, {key!r}, is not one number for each row",
    )


def _check_part(part: ModelMatrixSpec, inputs: ModelFrameSpec) -> None:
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
                len(smooth.roughness)
                == len(smooth.reference_curve)
                == part.predictors[term.label].width
                and all(0 <= each < math.inf for each in smooth.roughness)
                and smooth.roughness.count(0) in (1, 2)
                and smooth.levels in (levels, levels[1:]),
                f"the curves of {term.label!r} do not match its columns",
            )


def _check_expression(expression: Expression) -> None:
    label = expression.label
    _require(expression.kind in KIND_NAMES, f"{label!r} has an unknown type")
    if isinstance(expression, FixedValues):
        scalar = (str if expression.kind in FACTOR_KINDS else float) | None
        _require(
            all(_has_type(each, scalar) for each in expression.scalars),
            f"{label!r} has the wrong type",
        )
    if not isinstance(expression, Transform):
        return
    _require(expression.function in FUNCTIONS, f"there is no function {expression.function!r}")
    for operand in expression.operands:
        _check_expression(operand)
    function, settings = FUNCTIONS[expression.function], expression.settings
    _require(
        _are_settings_of(function.apply, settings) and function.is_valid(**settings),
        f"{label!r} has settings that {expression.function} cannot have",
    )
    try:
        with np.errstate(all="ignore"):
            value = function.apply(*map(prototype, expression.operands), **settings)
    except (LinkfitError, TypeError, ValueError) as error:
        raise ValueError(
            f"{label!r} has operands that {expression.function} cannot take"
        ) from error
    gives = ("number", len(value.columns)) if isinstance(value, MatrixValue) else (value.kind, None)
    _require(
        gives == (expression.kind, expression.width)
        and not any(map(is_matrix, expression.operands)),
        f"{label!r} is not what {expression.function} gives",
    )


def _are_settings_of(apply: Callable[..., Any], settings: Mapping[str, Any]) -> bool:
    """A function's settings are its keyword-only parameters, and their types are annotated."""
    parameters = _keywords(apply)
    return settings.keys() <= parameters.keys() and all(
        _has_type(settings[name], each.annotation)
        if name in settings
        else each.default is not each.empty
        for name, each in parameters.items()
    )


@cache
def _keywords(apply: Callable[..., Any]) -> dict[str, Parameter]:
    parameters = signature(apply).parameters.items()
    return {name: each for name, each in parameters if each.kind is Parameter.KEYWORD_ONLY}


def _has_type(value: object, annotation: Any) -> bool:
    """Whether a value has the annotated type."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_has_type(value, member) for member in members)
    if origin is tuple:
        return isinstance(value, tuple) and all(_has_type(each, members[0]) for each in value)
    if origin is Literal:
        return value in members
    # Some writers of JSON spell 1.0 as 1.
    return type(value) is annotation or (annotation is float and type(value) is int)
