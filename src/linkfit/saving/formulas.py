"""A model's formulas, with the levels, knots and centres that they learned."""

from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any

from linkfit.data.metadata import Notation
from linkfit.design.design import Design
from linkfit.design.expression import Applied, Expression, Fixed, Raw, raw_columns
from linkfit.design.frame import Inputs
from linkfit.design.part import Part, TermVariable, Term
from linkfit.design.smooth import Smooth
from linkfit.design.soundness import check_sound
from linkfit.design.variables import Response, Variable
from linkfit.saving.numbers import Json, write_number


def write_design(design: Design) -> Json:
    """The sections on the response, the formulas, their variables, and the columns these read."""
    inputs, response = design.inputs, design.response
    return {
        "formula_as_given": design.typed,
        "response": {
            "name": response.label,
            "variable": inputs.response,
            "levels": _listed(response.levels),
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
        "labels": {name: design.labels[name] for name in _read(design) if name in design.labels},
        "notation": design.notation and design.notation.entries(),
        "remarks": list(design.notes),
        "rows": {
            "total": int(design.rows_total),
            "used": int(design.rows_used),
            "missing": [{"variable": name, "rows": int(n)} for name, n in design.missing.items()],
        },
    }


def read_design(content: Json) -> Design:
    """The reverse of `write_design`. A column whose levels were withheld has none."""
    response, rows = content["response"], content["rows"]
    expressions = {each["name"]: _read_expression(each["value"]) for each in content["variables"]}
    parts = {each["name"]: _read_part(each) for each in content["formulas"]}
    predicting = [name for part in parts.values() for name in (*part.predictors, *part.offsets)]
    design = Design(
        formula=parts["mean"].formula,
        typed=content["formula_as_given"],
        response=Response(
            label=response["name"],
            levels=_tupled(response["levels"]),
            ordered_by_user=response["ordered"],
            width=response["width"],
            variables=tuple(response["columns"]),
        ),
        parts=parts,
        variables={
            each["name"]: Variable(each["type"], _tupled(each.get("levels")))
            for each in content["columns"]
        },
        labels=dict(content["labels"]),
        rows_total=rows["total"],
        rows_used=rows["used"],
        missing={each["variable"]: each["rows"] for each in rows["missing"]},
        notes=tuple(content["remarks"]),
        inputs=Inputs(
            expressions=expressions,
            response=response["variable"],
            extras={each["role"]: each["variable"] for each in content["roles"]},
            required=tuple(content["cluster_columns"]),
        ),
        new_inputs=Inputs({name: expressions[name] for name in predicting}),
        notation=None if content["notation"] is None else Notation.of(content["notation"]),
    )
    check_sound(design)
    return design


def withheld(content: Json) -> list[str]:
    """The columns whose levels the file leaves out."""
    return [each["name"] for each in content["columns"] if "levels" not in each]


def _write_columns(design: Design) -> Iterator[Json]:
    """A column's values are written only if the model needs them anyway, as a factor's levels.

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
        levels = {"levels": _listed(variable.levels)} if shown else {}
        yield {"name": name, "type": variable.kind, **levels}


def _learned_levels(expression: Expression) -> Iterator[object]:
    if isinstance(expression, Applied):
        for level in expression.settings.get("levels") or ():
            yield from level if isinstance(level, tuple) else [level]
        for operand in expression.operands:
            yield from _learned_levels(operand)


def _read(design: Design) -> list[str]:
    """The columns that the model reads. The file says nothing of any other."""
    raws = (raw for each in design.inputs.expressions.values() for raw in raw_columns(each))
    return [*(raw.label for raw in raws), *design.inputs.required]


def _write_part(name: str, part: Part) -> Json:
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


def _read_part(content: Json) -> Part:
    predictors = {
        each["variable"]: TermVariable(
            label=each["variable"],
            variables=tuple(each["columns"]),
            levels=_tupled(each.get("levels")),
            contrast=each.get("contrast", "treatment"),
            width=each.get("width", 1),
        )
        for each in content["coding"]
    }
    terms, offsets = content["terms"], tuple(content["offsets"])
    products = [tuple(term["variables"]) for term in terms]
    smooths = {t["variables"][0]: _read_smooth(t["smooth"]) for t in terms if "smooth" in t}
    return Part.of(content["formula"], content["intercept"], products, predictors, offsets, smooths)


def _write_term(term: Term) -> Json:
    if (smooth := term.smooth) is None:
        return {"variables": list(term.factors)}
    curve = {
        "name": smooth.name,
        "by": smooth.by,
        "levels": list(smooth.levels),
        "penalty": list(smooth.roughness),
        "reference_curve": list(smooth.pointer),
    }
    return {"variables": [term.label], "smooth": curve}


def _read_smooth(content: Json) -> Smooth:
    return Smooth(
        name=content["name"],
        roughness=tuple(content["penalty"]),
        pointer=tuple(content["reference_curve"]),
        by=content["by"],
        levels=tuple(content["levels"]),
    )


def _write_expression(expression: Expression) -> Json:
    if isinstance(expression, Raw):
        return {"column": expression.label, "type": expression.kind}
    common = {"text": expression.label, "type": expression.kind}
    if isinstance(expression, Fixed):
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
        return Raw(label=content["column"], kind=content["type"])
    if "values" in content:
        return Fixed(content["text"], content["type"], _read_value(content["values"]))
    return Applied(
        label=content["text"],
        kind=content["type"],
        function=content["function"],
        operands=tuple(map(_read_expression, content["arguments"])),
        settings={name: _read_value(each) for name, each in content["settings"].items()},
        width=content["width"],
    )


def _write_value(value: Any) -> Any:
    """Here "NaN" could be a level, so a number that is not finite is marked as one."""
    if isinstance(value, tuple):
        return [_write_value(each) for each in value]
    if isinstance(value, float) and not isfinite(value):
        return {"number": write_number(value)}
    return value


def _read_value(content: Any) -> Any:
    if isinstance(content, list):
        return tuple(map(_read_value, content))
    return float(content["number"]) if isinstance(content, Mapping) else content


def _listed(levels: tuple[str, ...] | None) -> list[str] | None:
    return None if levels is None else list(levels)


def _tupled(levels: list[str] | None) -> tuple[str, ...] | None:
    return None if levels is None else tuple(levels)
