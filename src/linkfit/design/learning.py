"""Learn a design from its formulas and the training data.

`learn_design_fields` expands the formulas, binds their variables (`_ModelVariables`), finds the
complete rows with their levels and knots (`_CompleteRowSummary`), and lays out each model matrix.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.metadata import DEFAULT_NOTATION
from linkfit.data.passes import PassNeeded, deferrable, run_together
from linkfit.data.summaries import Distribution
from linkfit.data.table import TableChunk
from linkfit.design.groups import GroupLevels, RandomTerm, lay_out_groupings
from linkfit.design.model_frame import CompleteCases, ModelFrame, ModelFrameSpec, is_true
from linkfit.design.model_matrix import ModelMatrixSpec, Smooth, TermVariable, check_coefficients
from linkfit.design.notes import notes_on_smooths, notes_on_units
from linkfit.design.smooths import SmoothCall, is_smooth, read_smooths
from linkfit.design.variables import ResponseVariable, describe_variables, factor_columns
from linkfit.errors import DataError, FormulaError, LimitError, counted, no_such_column
from linkfit.formula.binding import Binder, Schema, TrainingData
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    FixedValues,
    Transform,
    accepts_operand,
    columns_of,
    is_matrix,
    make_placeholder,
    predict_placeholder,
    raw_columns,
    relabel_counts,
    simplify_to_placeholder,
    strip_relabelling,
    width_of,
)
from linkfit.formula.parser import (
    Formula,
    FunctionCall,
    Name,
    Node,
    formula_error,
    names_in,
    parse_expression,
    parse_formula,
    quote_name,
    strip_parentheses,
)
from linkfit.formula.terms import Expansion, RandomExpansion, check_parentheses, expand, has_dot
from linkfit.formula.values import KIND_NAMES, LEVELLED_KINDS, arrays_of
from linkfit.messages import mention


def learn_design_fields(
    learner: TrainingData,
    typed: str,
    others: Mapping[str, str],
    extras: Mapping[str, str],
    required: Sequence[str],
) -> tuple[dict[str, Any], CompleteCases]:
    """Learn the fields of a `Design` from the main formula, one-sided ``others`` and extras.

    Also returns the counts of rows. If the data are not in memory, this may raise `PassNeeded`, and
    is called again after the next pass.
    """
    main, schema = parse_formula(typed), learner.schema
    if main.left is None:
        raise formula_error("The formula needs a response before the ~, as in 'y ~ x'.", typed, 0)
    check_parentheses(main)
    left = strip_parentheses(main.left)
    formulas = {"mean": main} | {
        name: _parse_one_sided(name, text) for name, text in others.items()
    }
    for name in required:
        if name not in schema:
            raise DataError(no_such_column(name, schema.names))
    extra_nodes = {role: _parse_extra(text, schema) for role, text in extras.items()}
    taking = (node for role, node in extra_nodes.items() if role not in ("subset", "time"))
    taken = [name.name for node in (left, *taking) for name in names_in(node)]
    expansions = {name: _expand_with_dot(each, learner, taken) for name, each in formulas.items()}
    for name in others:
        for term in expansions[name].random:
            message = f"Random effects go in the main formula, not in the {name} formula."
            raise formula_error(message, others[name], term.node.start)
        if bar := formulas[name].absorbed:
            message = f"Absorbed effects go in the main formula, not in the {name} formula."
            raise formula_error(message, others[name], bar.start)
    random, absorbed = expansions["mean"].random, expansions["mean"].absorbed
    if random and absorbed:
        raise formula_error(
            "A formula cannot have both random and absorbed effects. Make the absorbed sets "
            "factors or random effects, or absorb them all.",
            typed,
            random[0].node.start,
        )
    schema.expect(taken + [name for each in expansions.values() for name in each.columns])

    bound = _ModelVariables(learner)
    extra_keys = bound.bind_extras(extra_nodes, extras)
    _, *layouts, _ = run_together(
        [partial(bound.bind_variable, left, Binder(bound.learner, typed), "the response")]
        + [partial(bound.bind_terms, formulas[name], each) for name, each in expansions.items()]
        + [partial(bound.bind_groups, main, random, absorbed)]
    )
    summary = _CompleteRowSummary.of(
        bound, ModelFrameSpec(bound.expressions, left.text, extra_keys, tuple(required))
    )
    expressions = bound.expressions | {key: basis for key, (basis, _) in summary.smooths.items()}

    parts = {
        name: _lay_out_matrix(formulas[name], expansions[name], keys, offsets, expressions, summary)
        for name, (keys, offsets) in zip(formulas, layouts, strict=True)
    }
    check_coefficients(sum(part.width for part in parts.values()))
    keys = [key for part in parts.values() for key in (*part.predictors, *part.offsets)]
    predicting = {key: expressions[key] for key in keys}
    terms = [(term, _lay_out_random_term(typed, term, expressions, summary)) for term in random]
    groupings = lay_out_groupings(summary.groups, terms, expressions, summary.cases.complete)
    set_keys = {key: expressions[key] for each in groupings if absorbed for key in each.keys}
    response = _describe_response(
        learner, left.text, expressions[left.text], summary.levels.get(left.text)
    )
    metadata, raws = schema.metadata, [r for e in expressions.values() for r in raw_columns(e)]
    notes = notes_on_units([expressions[left.text], *predicting.values()])
    if metadata.notation:
        columns = dict.fromkeys(raw.label for raw in raws)
        notes += tuple(metadata.notes(columns, chain(*summary.levels.values(), columns)))
    notation = (metadata.notation or DEFAULT_NOTATION).for_columns(
        r.label for r in raws if r.kind == "number"
    )
    fields = {
        "formula": parts["mean"].formula,
        "typed": typed,
        "response": response,
        "parts": parts,
        "variables": describe_variables(parts.values(), expressions, summary.values),
        "labels": dict(metadata.labels),
        "rows_total": summary.cases.rows,
        "rows_used": summary.cases.complete,
        "missing": summary.missing,
        "notes": (*notes, *notes_on_smooths(parts.values())),
        "inputs": ModelFrameSpec(expressions, left.text, extra_keys, tuple(required)),
        "new_inputs": ModelFrameSpec(predicting | set_keys),
        "notation": None if notation == DEFAULT_NOTATION else notation,
        "absorbed" if absorbed else "groupings": groupings,
    }
    return fields, summary.cases


def _expand_with_dot(formula: Formula, learner: TrainingData, taken: Iterable[str]) -> Expansion:
    """Expand a formula, with ``.`` standing for every column that is not ``taken``."""
    others: tuple[str, ...] = ()
    if has_dot(formula):
        bare = expand(formula, ("",))
        groups = chain(bare.absorbed, *(term.groupings for term in bare.random))
        taken = {*taken, *(name.name for nodes in groups for n in nodes for name in names_in(n))}
        others = tuple(name for name in learner.schema.names if name not in taken)
    try:
        return expand(formula, others)
    except FormulaError:
        # An unquoted name such as blood-pressure parses as a subtraction: report that instead.
        for name in names_in(formula.right, in_calls=False):
            Binder(learner, formula.typed).check_exists(name)
        raise


def _parse_one_sided(name: str, text: str) -> Formula:
    formula = parse_formula(text)
    if formula.left is not None:
        raise formula_error(f"The {name} formula has no response: start it with the ~.", text, 0)
    return formula


def _parse_extra(text: str, schema: Schema) -> Node:
    """Parse an extra, such as the weights. A column's exact name needs no back quotes."""
    if isinstance(text, str) and text in schema:
        return Name(quote_name(text), 0, text)
    return strip_parentheses(parse_expression(text))


def with_frequency(learner: TrainingData, node: Node, typed: str) -> TrainingData:
    """Bind and check the frequency, and return the training data weighted by it."""
    frequency = Binder(learner, typed).bind_numeric(node, mention("frequency"))
    inputs = ModelFrameSpec({node.text: frequency}, extras={"frequency": node.text})
    with deferrable:
        CompleteCases.count(learner.data.map(partial(ModelFrameSpec.frame, inputs)), node.text)
    return replace(learner, frequency=frequency)


def _bind_subset(learner: TrainingData, node: Node, typed: str) -> tuple[TrainingData, Expression]:
    """Bind and check a subset's condition. Also return the training data that satisfy it."""
    condition = Binder(learner, typed).bind(node)
    name = "the array" if typed == "(subset)" else repr(condition.label)
    if condition.kind != "boolean":
        raise DataError(
            f"{mention('subset')} must be true or false in each row, but {name} holds "
            f"{KIND_NAMES[condition.kind]}. Give a condition, as in "
            f"{mention('subset', 'age >= 18')}."
        )
    rows = learner.data.map(partial(_take_subset, condition))
    with deferrable:
        if not rows.sum(_count_rows):
            raise DataError(
                f"No row is in the subset: {name} is never true. Check the condition against the "
                "data's values."
            )
    return replace(learner, data=rows), condition


def _take_subset(condition: Expression, table: TableChunk) -> TableChunk:
    return table.take(np.flatnonzero(is_true(condition, table)))


def _count_rows(table: TableChunk) -> int:
    return table.rows


class _ModelVariables:
    """Binds the variables of one model, and stores each under its text in the formula, its key."""

    def __init__(self, learner: TrainingData) -> None:
        self.learner = learner
        self.expressions: dict[str, Expression] = {}
        self.smooths: dict[str, SmoothCall] = {}
        self.groupings: dict[frozenset[str], tuple[str, ...]] = {}
        """The keys of each grouping of random or absorbed effects, in the order first written."""
        self.crossing = ":"
        """What joins those keys in a grouping's name."""
        self.only_groups: set[str] = set()
        """The keys that are in a grouping, but in no term."""
        self.has_placeholders = False
        """Whether some expressions are placeholders for functions that are not yet learned."""

    def bind_extras(self, nodes: Mapping[str, Node], typed: Mapping[str, str]) -> dict[str, str]:
        """Bind the extras, and return their keys. The rest is learned under the first two."""
        roles = {}
        if node := nodes.get("frequency"):
            self.learner = with_frequency(self.learner, node, typed["frequency"])
            assert self.learner.frequency
            self.expressions[node.text], roles["frequency"] = self.learner.frequency, node.text
        if node := nodes.get("subset"):
            roles["subset"] = key = node.text
            self.learner, self.expressions[key] = _bind_subset(self.learner, node, typed["subset"])
        for role, node in nodes.items():
            if role not in roles:
                expression = Binder(self.learner, typed[role]).bind_numeric(node, mention(role))
                self.expressions[node.text], roles[role] = expression, node.text
        return roles

    def bind_terms(
        self, formula: Formula, expansion: Expansion
    ) -> tuple[list[str], tuple[str, ...]]:
        """Bind a formula's right side, and return the keys of its predictors and of its offsets."""
        binder = Binder(self.learner, formula.typed)
        for node in expansion.removed:
            if isinstance(node, Name):
                binder.check_exists(node)
            elif not is_smooth(node):
                with deferrable:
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
        run_together(tasks)
        return keys, tuple([offset.arguments[0][1].text for offset in expansion.offsets])

    def bind_groups(
        self, formula: Formula, terms: Sequence[RandomExpansion], absorbed: Sequence[Sequence[Node]]
    ) -> None:
        """Bind the variables of random and absorbed effects, after all the others."""
        binder, self.crossing = Binder(self.learner, formula.typed), "^" if absorbed else ":"
        for node in (node for term in terms for node in term.effects.variables):
            if is_smooth(node):
                raise binder.error_at("A smooth cannot be a random slope. Try ns(x, 3).", node)
        run_together(partial(self.bind_terms, formula, term.effects) for term in terms)
        for nodes in chain(absorbed, *(term.groupings for term in terms)):
            keys = tuple(node.text for node in nodes)
            self.groupings.setdefault(frozenset(keys), keys)
            for node in nodes:
                expression = binder.bind(node)
                if isinstance(expression, FixedValues) or is_matrix(expression):
                    raise binder.error_at(f"{node.text} is not one column of groups.", node)
                if node.text not in self.expressions:
                    self.expressions[node.text] = expression
                    self.only_groups.add(node.text)

    def grouping_name(self, keys: Iterable[str]) -> str:
        """The name of the grouping that crosses these variables."""
        return self.crossing.join(self.expressions[key].label for key in keys)

    def bind_smooths(self, expansion: Expansion, binder: Binder) -> list[str]:
        """Bind the smooths, and return the keys of their ``by`` variables.

        Until its knots are known, a smooth is represented by its variable.
        """
        multipliers = []
        for call in read_smooths(expansion, binder):
            self.smooths[call.text], self.expressions[call.text] = call, call.x
            if call.by:
                self.bind_variable(call.by, binder, "by=")
                if width_of(self.expressions[call.by.text]) > 1:
                    raise binder.error_at("by= must be one column.", call.by)
                multipliers.append(call.by.text)
        return multipliers

    def bind_offset(self, offset: FunctionCall, binder: Binder) -> None:
        """Bind the argument of ``offset()``."""
        if len(offset.arguments) != 1:
            raise binder.error_at("offset() takes one expression.", offset)
        node = offset.arguments[0][1]
        self.expressions[node.text] = binder.bind_numeric(node, "An offset")

    def bind_variable(self, node: Node, binder: Binder, role: str) -> None:
        """Bind the response or a predictor; or a placeholder, if it needs another pass."""
        try:
            expression = self.expressions.get(node.text) or binder.bind(node)
        except PassNeeded:
            if (likely := predict_placeholder(node)) is None:
                raise
            keeps, inner = likely[0], binder.bind(likely[1])
            if not accepts_operand(keeps, inner):
                raise  # the call is invalid, but its error message needs the next pass
            self.expressions[node.text], self.has_placeholders = (
                make_placeholder(node.text, keeps, inner),
                True,
            )
            return
        if isinstance(expression, FixedValues):
            message = f"{node.text} is the same in every row: it cannot be {role}."
            raise binder.error_at(message, node)
        if node.text not in self.expressions and expression.kind == "text":
            with deferrable:
                self.learner.sample(expression).levels(as_factor=not _is_raw_text(expression))
        self.expressions[node.text] = expression


def _is_raw_text(expression: Expression) -> bool:
    """Whether text comes from the data. Digits from ifelse(g == 'a', '1', '0') are deliberate."""
    if expression.kind != "text" or isinstance(expression, FixedValues):
        return False
    return isinstance(expression, DataColumn) or any(map(_is_raw_text, expression.operands))


@dataclass(frozen=True)
class _CompleteRowSummary:
    """What is learned from the complete rows: missing counts, levels and smooths."""

    cases: CompleteCases
    missing: dict[str, int]
    """The number of missing values in each variable, in the model's order."""

    levels: dict[str, tuple[str, ...]]
    """The levels of each factor, by its key."""

    values: dict[Expression, tuple[str, ...]]
    """The distinct values of the data columns that are treated as factors, unless they are IDs."""

    smooths: dict[str, tuple[Transform, Smooth]]

    groups: dict[tuple[str, ...], GroupLevels]
    """The levels of each grouping of random or absorbed effects, by its keys."""

    @staticmethod
    def of(bound: _ModelVariables, inputs: ModelFrameSpec) -> "_CompleteRowSummary":
        """Summarise the complete rows in one pass. Centring the smooths takes a second."""
        groupings, frequency = list(bound.groupings.values()), inputs.extras.get("frequency")
        simplified = _with_placeholders(inputs, chain(bound.smooths, *groupings))
        factors = _list_factors(
            _with_placeholders(inputs, bound.smooths) if groupings else simplified,
            bound.only_groups,
        )
        frames = bound.learner.data.map(partial(ModelFrameSpec.frame, simplified))
        calls = list(bound.smooths.values())
        smoothed = [
            Distribution(call.x.label, frames.map(partial(_smooth_values, call.text, frequency)))
            for call in calls
        ]
        tasks: list[Callable[[], object]] = [
            partial(CompleteCases.count, frames, frequency, *factors),
            *[
                partial(frames.sum, partial(GroupLevels.of, bound.grouping_name(keys), keys))
                for keys in groupings
            ],
            *[partial(call.place_knots, x) for call, x in zip(calls, smoothed, strict=True)],
        ]
        if bound.has_placeholders:
            # A placeholder is a guess, so an error in its rows may not be one in the model's.
            with suppress(DataError, LimitError):
                run_together(tasks)
            raise PassNeeded
        cases, *found = run_together(tasks)
        groups, knots = found[: len(groupings)], found[len(groupings) :]
        levels = _find_levels(inputs, cases)
        smooths = run_together(
            partial(call.learn, x, its_knots, _curve_levels(call, inputs, levels))
            for call, x, its_knots in zip(calls, smoothed, knots, strict=True)
        )
        return _CompleteRowSummary(
            cases,
            _missing_counts(inputs, cases),
            levels,
            _inner_levels(inputs, cases),
            dict(zip(bound.smooths, smooths, strict=True)),
            dict(zip(groupings, groups, strict=True)),
        )


def _with_placeholders(inputs: ModelFrameSpec, needed: Iterable[str]) -> ModelFrameSpec:
    """Replace expressions by placeholders, where only their complete rows and levels matter."""
    exact = {*inputs.extras.values(), *needed}  # their actual values are needed
    outlines = {
        key: each if isinstance(each, DataColumn) or key in exact else simplify_to_placeholder(each)
        for key, each in inputs.expressions.items()
    }
    return ModelFrameSpec(outlines, inputs.response, inputs.extras, inputs.required)


def _list_factors(
    inputs: ModelFrameSpec, but: Container[str]
) -> tuple[tuple[tuple[str, str], ...], tuple[DataColumn, ...]]:
    """List each factor's key and label, and the other columns that terms treat as factors."""
    expressions = [(key, each) for key, each in inputs.expressions.items() if key not in but]
    cores = {
        key: strip_relabelling(each) for key, each in expressions if each.kind in LEVELLED_KINDS
    }
    inside = [
        raw
        for key, each in expressions
        if isinstance(each, Transform) and key != inputs.response
        for raw, _ in factor_columns(each)
    ]
    others = set(inside).difference(cores.values()) if inside else ()
    factors = tuple([(key, each.label) for key, each in cores.items()])
    return factors, tuple([raw for raw in dict.fromkeys(inside) if raw in others])


def _smooth_values(key: str, frequency: str | None, frame: ModelFrame) -> tuple[Floats, Floats]:
    """A smooth's variable in the complete rows of a chunk, and their frequencies."""
    (x,) = arrays_of(frame.values[key])
    return x, arrays_of(frame.values[frequency])[0] if frequency else np.ones(len(x))


def _find_levels(inputs: ModelFrameSpec, cases: CompleteCases) -> dict[str, tuple[str, ...]]:
    """Find the levels that occur in each factor, and refuse a factor that is a row ID."""
    # A row that counts many trials can support a level of its own.
    rows_are_groups = width_of(inputs.expressions[inputs.response or ""]) == 2
    found = {}
    for key, tally in cases.factors.items():
        expression, rows = inputs.expressions[key], cases.observations
        levels = found[key] = relabel_counts(expression, tally).used()
        if not rows_are_groups and limits.identifies_rows(len(levels), rows):
            raise LimitError(
                f"{expression.label!r} has {len(levels):,} levels in {counted(rows, 'row')}, so it "
                "identifies rows and does not group them. Leave it out of the formula or, if it is "
                "a measurement, use it as a number."
            )
    return found


def _curve_levels(
    call: SmoothCall, inputs: ModelFrameSpec, levels: Mapping[str, tuple[str, ...]]
) -> tuple[str, ...]:
    """The levels of ``by`` that get their own curve: all, or all but an ordered factor's first."""
    if call.by is None or call.by.text not in levels:
        return ()
    return levels[call.by.text][inputs.expressions[call.by.text].kind == "ordered" :]


def _missing_counts(inputs: ModelFrameSpec, cases: CompleteCases) -> dict[str, int]:
    if not cases.missing:
        return {}
    labels = [*(each.label for each in inputs.expressions.values()), *inputs.required]
    return {label: cases.missing[label] for label in labels if label in cases.missing}


def _inner_levels(
    inputs: ModelFrameSpec, cases: CompleteCases
) -> dict[Expression, tuple[str, ...]]:
    """The distinct values of the columns that are treated as factors inside a function call."""
    found: dict[Expression, tuple[str, ...]] = {}
    for raw, tally in cases.columns.items():
        if tally and not limits.identifies_rows(len(used := tally.used()), cases.observations):
            found[raw] = used
    for key, tally in cases.factors.items():
        if isinstance(expression := inputs.expressions[key], Transform):
            found[strip_relabelling(expression)] = tally.used()
    return found


def _describe_response(
    learner: TrainingData, key: str, expression: Expression, levels: tuple[str, ...] | None
) -> ResponseVariable:
    if (width := width_of(expression)) > 2:
        raise FormulaError(
            f"The response {key} has {width} columns, but it can have only one, or two, as "
            "cbind(successes, failures) has."
        )
    if expression.kind == "boolean":
        levels = ("False", "True")
    ordered = expression.kind in ("categorical", "ordered", "boolean")
    if isinstance(expression, DataColumn) and expression.kind == "categorical" and levels:
        # astype("category") sorts levels, so sorted words imply no order. Sorted numerals do.
        ordered = list(levels) != sorted(levels) or all(level[:1].isdigit() for level in levels)
    doubt = learner.sample(expression).scale_problem(levels) if levels and ordered else None
    return ResponseVariable(expression.label, levels, ordered, width, columns_of(expression), doubt)


def _lay_out_matrix(
    formula: Formula,
    expansion: Expansion,
    keys: Sequence[str],
    offsets: tuple[str, ...],
    expressions: Mapping[str, Expression],
    summary: _CompleteRowSummary,
) -> ModelMatrixSpec:
    predictors = {}
    for key in keys:
        expression, levels = expressions[key], summary.levels.get(key)
        if levels is not None and len(levels) < 2:
            raise _one_level_error(expression.label, levels[0], summary.cases)
        settings = expression.settings if isinstance(expression, Transform) else {}
        contrast, width = settings.get("contrast", "treatment"), width_of(expression)
        predictors[key] = TermVariable(key, columns_of(expression), levels, contrast, width)
    text = formula.with_right(expansion.text if has_dot(formula) else formula.right.text)
    products = [tuple([node.text for node in term]) for term in expansion.terms]
    smooths = {key: smooth for key, (_, smooth) in summary.smooths.items()}
    return ModelMatrixSpec.of(text, expansion.intercept, products, predictors, offsets, smooths)


def _lay_out_random_term(
    typed: str,
    term: RandomExpansion,
    expressions: Mapping[str, Expression],
    summary: _CompleteRowSummary,
) -> RandomTerm:
    side, keys = (
        Formula(typed, None, term.node.operands[0]),
        [node.text for node in term.effects.variables],
    )
    matrix = _lay_out_matrix(side, term.effects, keys, (), expressions, summary)
    return RandomTerm(matrix, term.correlated)


def _one_level_error(label: str, level: str, cases: CompleteCases) -> DataError:
    which = "" if cases.complete == cases.rows else " that have no missing value"
    return DataError(
        f"{label!r} has only one level, {level!r}, in the {counted(cases.complete, 'row')}"
        f"{which}, so it has nothing to compare. Leave it out of the formula."
    )
