"""Learn a design: from its formulas to the fields that freeze it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from linkfit.data.metadata import PLAIN
from linkfit.design.binding import Binder
from linkfit.design.census import Census
from linkfit.design.expression import Applied, Expression, Raw, columns_of, raw_columns, width_of
from linkfit.design.findings import Findings
from linkfit.design.frame import Inputs
from linkfit.design.learner import Learner
from linkfit.design.notes import notes_on_smooths, notes_on_units
from linkfit.design.parser import parse_expression, parse_formula
from linkfit.design.part import Part, TermVariable, check_coefficients
from linkfit.design.passes import together
from linkfit.design.roles import Roles
from linkfit.design.schema import Schema
from linkfit.design.syntax import Formula, Name, Node, mistake, names_in, quoted, ungrouped
from linkfit.design.terms import Expansion, expand, has_dot
from linkfit.design.variables import Response, describe_variables
from linkfit.errors import DataError, FormulaError, counted, no_such_column


def learned(
    learner: Learner,
    typed: str,
    others: Mapping[str, str],
    extras: Mapping[str, str],
    required: Sequence[str],
) -> dict[str, Any]:
    """The fields of the design, from the main formula, one-sided ``others`` and extras.

    Out of memory this may end by `Waiting` for a pass, and is then called again.
    """
    main, schema = parse_formula(typed), learner.schema
    if main.left is None:
        raise mistake("The formula needs a response before the ~, as in 'y ~ x'.", typed, 0)
    left = ungrouped(main.left)
    formulas = {"mean": main} | {name: _one_sided(name, text) for name, text in others.items()}
    for name in required:
        if name not in schema:
            raise DataError(no_such_column(name, schema.names))
    extra_nodes = {role: _extra(text, schema) for role, text in extras.items()}
    taken = [name.name for node in (left, *extra_nodes.values()) for name in names_in(node)]
    expansions = {name: _expanded(each, learner, taken) for name, each in formulas.items()}
    schema.expect(taken + [name for each in expansions.values() for name in each.columns])

    roles = Roles(learner)
    extra_keys = roles.bind_extras(extra_nodes, extras)
    _, *layouts = together(
        [partial(roles.bind_variable, left, Binder(roles.learner, typed), "the response")]
        + [partial(roles.bind_terms, formulas[name], each) for name, each in expansions.items()]
    )
    findings = Findings.of(roles, Inputs(roles.expressions, left.text, extra_keys, tuple(required)))
    expressions = roles.expressions | {key: basis for key, (basis, _) in findings.smooths.items()}

    parts = {
        name: _part(formulas[name], expansions[name], keys, offsets, expressions, findings)
        for name, (keys, offsets) in zip(formulas, layouts, strict=True)
    }
    check_coefficients(sum(part.width for part in parts.values()))
    keys = [key for part in parts.values() for key in (*part.predictors, *part.offsets)]
    predicting = {key: expressions[key] for key in keys}
    response = _response(learner, left.text, expressions[left.text], findings.levels.get(left.text))
    metadata, raws = schema.metadata, [r for e in expressions.values() for r in raw_columns(e)]
    notes = notes_on_units([expressions[left.text], *predicting.values()])
    if metadata.notation:
        columns = dict.fromkeys(raw.label for raw in raws)
        notes += tuple(metadata.notes(columns, chain(*findings.levels.values(), columns)))
    notation = (metadata.notation or PLAIN).for_columns(r.label for r in raws if r.kind == "number")
    return {
        "formula": parts["mean"].formula,
        "typed": typed,
        "response": response,
        "parts": parts,
        "variables": describe_variables(parts.values(), expressions, findings.values),
        "labels": dict(metadata.labels),
        "rows_total": findings.census.rows,
        "rows_used": findings.census.complete,
        "missing": findings.missing,
        "notes": (*notes, *notes_on_smooths(parts.values())) if findings.smooths else notes,
        "inputs": Inputs(expressions, left.text, extra_keys, tuple(required)),
        "new_inputs": Inputs(predicting),
        "notation": None if notation == PLAIN else notation,
    }


def _expanded(formula: Formula, learner: Learner, taken: Iterable[str]) -> Expansion:
    """A formula's terms, where ``.`` is every column that has no other role."""
    others: tuple[str, ...] = ()
    if has_dot(formula):
        taken = set(taken)
        others = tuple(name for name in learner.schema.names if name not in taken)
    try:
        return expand(formula, others)
    except FormulaError:
        # A name such as blood-pressure reads as bad algebra, but that is not the cause.
        for name in names_in(formula.right, in_calls=False):
            Binder(learner, formula.typed).check_exists(name)
        raise


def _response(
    learner: Learner, key: str, expression: Expression, levels: tuple[str, ...] | None
) -> Response:
    if (width := width_of(expression)) > 2:
        raise FormulaError(
            f"The response {key} has {width} columns, but it can have only one, or two, as "
            "cbind(successes, failures) has."
        )
    if expression.kind == "boolean":
        levels = ("False", "True")
    ordered = expression.kind in ("categorical", "ordered", "boolean")
    if isinstance(expression, Raw) and expression.kind == "categorical" and levels:
        # astype("category") sorts words, which declares nothing; numerals sort as they should.
        ordered = list(levels) != sorted(levels) or all(level[:1].isdigit() for level in levels)
    doubt = learner.sample(expression).doubt_of_grades(levels) if levels and ordered else None
    return Response(expression.label, levels, ordered, width, columns_of(expression), doubt)


def _part(
    formula: Formula,
    expansion: Expansion,
    keys: Sequence[str],
    offsets: tuple[str, ...],
    expressions: Mapping[str, Expression],
    findings: Findings,
) -> Part:
    predictors = {}
    for key in keys:
        expression, levels = expressions[key], findings.levels.get(key)
        if levels is not None and len(levels) < 2:
            raise _one_level(expression.label, levels[0], findings.census)
        settings = expression.settings if isinstance(expression, Applied) else {}
        contrast, width = settings.get("contrast", "treatment"), width_of(expression)
        predictors[key] = TermVariable(key, columns_of(expression), levels, contrast, width)
    right = expansion.text if has_dot(formula) else formula.right.text
    text = f"{formula.left.text} ~ {right}" if formula.left else f"~ {right}"
    products = [tuple([node.text for node in term]) for term in expansion.terms]
    smooths = {key: smooth for key, (_, smooth) in findings.smooths.items()}
    return Part.of(text, expansion.intercept, products, predictors, offsets, smooths)


def _one_sided(name: str, text: str) -> Formula:
    formula = parse_formula(text)
    if formula.left is not None:
        raise mistake(f"The {name} formula has no response: start it with the ~.", text, 0)
    return formula


def _extra(text: str, schema: Schema) -> Node:
    if isinstance(text, str) and text in schema:
        return Name(quoted(text), 0, text)
    return ungrouped(parse_expression(text))


def _one_level(label: str, level: str, census: Census) -> DataError:
    which = "" if census.complete == census.rows else " that have no missing value"
    return DataError(
        f"{label!r} has only one level, {level!r}, in the {counted(census.complete, 'row')}"
        f"{which}, so it has nothing to compare. Leave it out of the formula."
    )
