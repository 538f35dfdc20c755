"""Learn a design from its formulas and rows: the variables' roles, levels and smooths."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.metadata import PLAIN
from linkfit.data.passes import Waiting, meanwhile, together
from linkfit.data.summaries import Distribution
from linkfit.design.model_frame import Census, Frame, Inputs
from linkfit.design.model_matrix import Part, Smooth, TermVariable, check_coefficients
from linkfit.design.smooths import SmoothCall, is_smooth, read_smooths
from linkfit.design.variables import Response, describe_variables, taken_as_levels
from linkfit.errors import DataError, FormulaError, LimitError, counted, no_such_column
from linkfit.formula.binding import Binder, Learner, Schema
from linkfit.formula.expressions import (
    Applied,
    Expression,
    Fixed,
    Raw,
    can_stand_in,
    columns_of,
    core,
    likely_outline,
    outline,
    raw_columns,
    stand_in,
    tally_from_core,
    width_of,
)
from linkfit.formula.parser import (
    Call,
    Formula,
    Name,
    Node,
    mistake,
    names_in,
    parse_expression,
    parse_formula,
    quoted,
    ungrouped,
)
from linkfit.formula.terms import Expansion, expand, has_dot
from linkfit.formula.values import LEVELLED_KINDS, arrays_of
from linkfit.messages import mention


def with_frequency(learner: Learner, node: Node, typed: str) -> Learner:
    """The learner in which each row counts so many times, if that is a count."""
    frequency = Binder(learner, typed).numeric(node, mention("frequency"))
    inputs = Inputs({node.text: frequency}, extras={"frequency": node.text})
    with meanwhile:
        Census.take(learner.data.map(partial(Inputs.frame, inputs)), node.text)
    return replace(learner, frequency=frequency)


class Roles:
    """The expressions of one model, each under the text that spells it, which is its key."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.expressions: dict[str, Expression] = {}
        self.smooths: dict[str, SmoothCall] = {}
        self.is_outline = False
        """Whether some of the expressions only stand in for those that are not yet learned."""

    def bind_extras(self, nodes: Mapping[str, Node], typed: Mapping[str, str]) -> dict[str, str]:
        """The key of each extra. The frequency comes first, since all else is learned with it."""
        roles = {}
        if node := nodes.get("frequency"):
            self.learner = with_frequency(self.learner, node, typed["frequency"])
            assert self.learner.frequency
            self.expressions[node.text], roles["frequency"] = self.learner.frequency, node.text
        for role, node in nodes.items():
            if role not in roles:
                expression = Binder(self.learner, typed[role]).numeric(node, mention(role))
                self.expressions[node.text], roles[role] = expression, node.text
        return roles

    def bind_terms(
        self, formula: Formula, expansion: Expansion
    ) -> tuple[list[str], tuple[str, ...]]:
        """The keys of a formula's predictors, and of its offsets."""
        binder = Binder(self.learner, formula.typed)
        for node in expansion.removed:
            if isinstance(node, Name):
                binder.check_exists(node)
            elif not is_smooth(node):
                with meanwhile:
                    binder.bind(node)
        tasks: list[Callable[[], object]] = [
            partial(self.bind_variable, node, binder, "a term")
            for node in expansion.variables
            if not is_smooth(node)
        ]
        keys = [node.text for node in expansion.variables]
        if len(tasks) < len(keys):
            tasks.append(lambda: keys.extend(self.bind_smooths(expansion, binder)))
        tasks += [partial(self.bind_offset, offset, binder) for offset in expansion.offsets]
        together(tasks)
        return keys, tuple([offset.arguments[0][1].text for offset in expansion.offsets])

    def bind_smooths(self, expansion: Expansion, binder: Binder) -> list[str]:
        """The keys of their multipliers. Until it has knots, a smooth stands for its variable."""
        multipliers = []
        for call in read_smooths(expansion, binder):
            self.smooths[call.text], self.expressions[call.text] = call, call.x
            if call.by:
                self.bind_variable(call.by, binder, "by=")
                if width_of(self.expressions[call.by.text]) > 1:
                    raise binder.mistake("by= must be one column.", call.by)
                multipliers.append(call.by.text)
        return multipliers

    def bind_offset(self, offset: Call, binder: Binder) -> None:
        """Bind what stands inside ``offset()``."""
        if len(offset.arguments) != 1:
            raise binder.mistake("offset() takes one expression.", offset)
        node = offset.arguments[0][1]
        self.expressions[node.text] = binder.numeric(node, "An offset")

    def bind_variable(self, node: Node, binder: Binder, role: str) -> None:
        """Bind the response or a predictor, or else its outline."""
        try:
            expression = self.expressions.get(node.text) or binder.bind(node)
        except Waiting:
            if (likely := likely_outline(node)) is None:
                raise
            keeps, inner = likely[0], binder.bind(likely[1])
            if not can_stand_in(keeps, inner):
                raise  # the call is refused, once the pass has found the words
            self.expressions[node.text], self.is_outline = stand_in(node.text, keeps, inner), True
            return
        if isinstance(expression, Fixed):
            message = f"{node.text} is the same in every row: it cannot be {role}."
            raise binder.mistake(message, node)
        if node.text not in self.expressions and expression.kind == "text":
            with meanwhile:
                self.learner.sample(expression).levels(as_factor=not _is_raw_text(expression))
        self.expressions[node.text] = expression


def _is_raw_text(expression: Expression) -> bool:
    """Whether this is the data's own text. What ifelse(g == 'a', '1', '0') makes is meant so."""
    if expression.kind != "text" or isinstance(expression, Fixed):
        return False
    return isinstance(expression, Raw) or any(map(_is_raw_text, expression.operands))


@dataclass(frozen=True)
class Findings:
    """What the complete rows show."""

    census: Census
    missing: dict[str, int]
    """The rows that lack each variable, in the model's own order."""

    levels: dict[str, tuple[str, ...]]
    """Those of each factor, by its key."""

    values: dict[Expression, tuple[str, ...]]
    """Those of the columns that terms take as levels, unless they would name single rows."""

    smooths: dict[str, tuple[Applied, Smooth]]

    @staticmethod
    def of(roles: Roles, inputs: Inputs) -> "Findings":
        """One pass finds all but the centres of smooths, which take another."""
        rough, frequency = _outlined(inputs, roles.smooths), inputs.extras.get("frequency")
        frames = roles.learner.data.map(partial(Inputs.frame, rough))
        calls = list(roles.smooths.values())
        smoothed = [
            Distribution(call.x.label, frames.map(partial(_values, call.text, frequency)))
            for call in calls
        ]
        tasks: list[Callable[[], object]] = [
            partial(Census.take, frames, frequency, *_with_levels(rough)),
            *[partial(call.placed, x) for call, x in zip(calls, smoothed, strict=True)],
        ]
        if roles.is_outline:
            # An outline is a guess, so what is wrong with its rows need not be with the model's.
            with suppress(DataError, LimitError):
                together(tasks)
            raise Waiting
        census, *knots = together(tasks)
        levels = _levels(inputs, census)
        smooths = together(
            partial(call.learn, x, placed, _curves(call, inputs, levels))
            for call, x, placed in zip(calls, smoothed, knots, strict=True)
        )
        return Findings(
            census,
            _missing(inputs, census),
            levels,
            _values_inside(inputs, census),
            dict(zip(roles.smooths, smooths, strict=True)),
        )


def _outlined(inputs: Inputs, smooths: Iterable[str]) -> Inputs:
    exact = {*inputs.extras.values(), *smooths}  # whose very values are needed
    outlines = {
        key: each if isinstance(each, Raw) or key in exact else outline(each)
        for key, each in inputs.expressions.items()
    }
    return Inputs(outlines, inputs.response, inputs.extras, inputs.required)


def _with_levels(inputs: Inputs) -> tuple[tuple[tuple[str, str], ...], tuple[Raw, ...]]:
    """The key and label of each factor; and the other columns that terms take as levels."""
    expressions = inputs.expressions.items()
    cores = {key: core(each) for key, each in expressions if each.kind in LEVELLED_KINDS}
    inside = [
        raw
        for key, each in expressions
        if isinstance(each, Applied) and key != inputs.response
        for raw, _ in taken_as_levels(each)
    ]
    others = set(inside).difference(cores.values()) if inside else ()
    factors = tuple([(key, each.label) for key, each in cores.items()])
    return factors, tuple([raw for raw in dict.fromkeys(inside) if raw in others])


def _values(key: str, frequency: str | None, frame: Frame) -> tuple[Floats, Floats]:
    (x,) = arrays_of(frame.values[key])
    return x, arrays_of(frame.values[frequency])[0] if frequency else np.ones(len(x))


def _levels(inputs: Inputs, census: Census) -> dict[str, tuple[str, ...]]:
    # A row that counts many trials can support a level of its own.
    rows_are_groups = width_of(inputs.expressions[inputs.response or ""]) == 2
    found = {}
    for key, tally in census.factors.items():
        expression, rows = inputs.expressions[key], census.observations
        levels = found[key] = tally_from_core(expression, tally).used()
        if not rows_are_groups and limits.identifies_rows(len(levels), rows):
            raise LimitError(
                f"{expression.label!r} has {len(levels):,} levels in {counted(rows, 'row')}, so it "
                "identifies rows and does not group them. Leave it out of the formula or, if it is "
                "a measurement, use it as a number."
            )
    return found


def _curves(
    call: SmoothCall, inputs: Inputs, levels: Mapping[str, tuple[str, ...]]
) -> tuple[str, ...]:
    """The levels that have a curve of their own in a smooth."""
    if call.by is None or call.by.text not in levels:
        return ()
    return levels[call.by.text][inputs.expressions[call.by.text].kind == "ordered" :]


def _missing(inputs: Inputs, census: Census) -> dict[str, int]:
    if not census.missing:
        return {}
    labels = [*(each.label for each in inputs.expressions.values()), *inputs.required]
    return {label: census.missing[label] for label in labels if label in census.missing}


def _values_inside(inputs: Inputs, census: Census) -> dict[Expression, tuple[str, ...]]:
    found: dict[Expression, tuple[str, ...]] = {}
    for raw, tally in census.columns.items():
        if tally and not limits.identifies_rows(len(used := tally.used()), census.observations):
            found[raw] = used
    for key, tally in census.factors.items():
        if isinstance(expression := inputs.expressions[key], Applied):
            found[core(expression)] = tally.used()
    return found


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


_UNITS = {
    "date": "is counted in days since 1970-01-01",
    "instant": "is counted in days since 1970-01-01 UTC",
    "duration": "is counted in days",
}


def notes_on_units(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Sentences on the units of dates and durations."""
    timed = (each for one in expressions if one.kind not in LEVELLED_KINDS for each in _timed(one))
    return tuple(dict.fromkeys(map(_on_unit, timed)))


def _timed(expression: Expression) -> Iterator[Expression]:
    """The times whose unit an expression's numbers depend on, unless it names the unit itself."""
    if expression.kind in _UNITS:
        yield expression
    elif isinstance(expression, Applied) and "per_day" not in expression.settings:
        for operand in expression.operands:
            yield from () if isinstance(operand, Fixed) else _timed(operand)


def _on_unit(time: Expression) -> str:
    sentence = f"{time.label!r} {_UNITS[time.kind]}."
    if time.kind != "duration":
        return sentence
    term = quoted(time.label) if isinstance(time, Raw) else time.label
    return f"{sentence} For another unit, write as.numeric({term}, units='hours')."


def notes_on_smooths(parts: Iterable[Part]) -> Iterator[str]:
    """Sentences on the factors that have a curve at each level, but no main effect."""
    for part in parts:
        main = {name for term in part.terms if not term.smooth for name in term.variables}
        for term in part.terms:
            smooth = term.smooth
            if (
                smooth
                and smooth.levels
                and main.isdisjoint(part.predictors[term.factors[1]].variables)
            ):
                yield (
                    f"The curves of {term.label} are centred, so the levels of {smooth.by} differ "
                    f"in shape but not in height. To let them, add + {smooth.by}."
                )
