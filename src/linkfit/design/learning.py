"""Learning a design: what the formulas name, what the transforms need, and which levels occur."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import FACTOR_KINDS, Column
from linkfit.data.source import Source
from linkfit.data.table import Table, no_such_column
from linkfit.design import limits
from linkfit.design.binding import Binder, Learner
from linkfit.design.expression import (
    Applied,
    Expression,
    Fixed,
    Raw,
    raw_columns,
)
from linkfit.design.faults import Fault, refuse
from linkfit.design.frame import Inputs
from linkfit.design.parser import parse_expression, parse_formula
from linkfit.design.part import Part, Predictor, check_coefficients
from linkfit.design.sample import Distribution
from linkfit.design.smooth import Smooth
from linkfit.design.smooth_learning import SmoothCall, is_smooth, read_smooths
from linkfit.design.syntax import Formula, Name, Node, mistake, names_in, quoted, ungrouped
from linkfit.design.terms import Expansion, expand, has_dot
from linkfit.design.values import arrays_of, code_map
from linkfit.design.variables import Response, describe_variables, notes_on, notes_on_smooths
from linkfit.errors import DataError, FormulaError, LimitError, counted, listing


@dataclass
class _Census:
    """What a pass over the rows finds. Those of two chunks add up."""

    scanned: int
    rows: int
    """Those that exist."""

    complete: int
    missing: Counter[str]
    faults: list[Fault]
    occurs: dict[str, Booleans]
    """For each factor, which of its levels a complete row has."""

    def __add__(self, other: "_Census") -> "_Census":
        return _Census(
            self.scanned + other.scanned,
            self.rows + other.rows,
            self.complete + other.complete,
            self.missing + other.missing,
            self.faults + other.faults,
            {key: occurs | other.occurs[key] for key, occurs in self.occurs.items()},
        )


class Learning:
    """The work of learning one design."""

    def __init__(self, data: Source[Table]) -> None:
        self.data, self.learner = data, Learner(data)
        self.expressions: dict[str, Expression] = {}
        self.levels: dict[str, tuple[str, ...]] = {}
        """Each factor's levels in all rows, complete or not."""
        self.calls: dict[str, SmoothCall] = {}
        self.rows_are_groups = False
        """Whether each row counts many trials, and so can support a level of its own."""

    def run(
        self,
        typed: str,
        others: Mapping[str, str],
        extras: Mapping[str, str],
        required: Sequence[str],
    ) -> dict[str, Any]:
        """The fields of the design, from the main formula, one-sided ``others`` and extras."""
        main = parse_formula(typed)
        if main.left is None:
            raise mistake("The formula needs a response before the ~, as in 'y ~ x'.", typed, 0)
        left, table = ungrouped(main.left), self.learner.table
        formulas = {"mean": main} | {name: _one_sided(name, text) for name, text in others.items()}
        if table.rows == 0 and not any(self.data.each(lambda chunk: chunk.rows)):
            raise DataError("The data has no rows.")
        for name in required:
            if name not in table:
                raise DataError(no_such_column(name, table.names))
        extra_nodes = {role: _extra(text, table) for role, text in extras.items()}
        expansions = {
            name: self.expand(formula, [left, *extra_nodes.values()])
            for name, formula in formulas.items()
        }
        roles = self.bind_extras(extra_nodes, extras)
        self.bind_variable(left, Binder(self.learner, typed), "the response")
        self.rows_are_groups = _width(self.expressions[left.text]) == 2
        layouts = {name: self.bind_terms(formulas[name], each) for name, each in expansions.items()}
        inputs = Inputs(self.expressions, left.text, roles, tuple(required))
        census = self.census(inputs)
        smooths = self.learn_smooths(inputs, census)
        parts = {
            name: self.part(formulas[name], expansions[name], *layout, smooths, census)
            for name, layout in layouts.items()
        }
        check_coefficients(sum(part.width for part in parts.values()))
        keys = [key for part in parts.values() for key in (*part.predictors, *part.offsets)]
        new_inputs = Inputs({key: self.expressions[key] for key in keys})
        notes = notes_on(self.expressions[key] for key in dict.fromkeys([left.text, *keys]))
        return {
            "formula": parts["mean"].formula,
            "typed": typed,
            "response": self.response(left.text, census),
            "parts": parts,
            "variables": describe_variables(parts.values(), inputs, self.learner),
            "labels": dict(table.labels),
            "rows_total": census.rows,
            "rows_used": census.complete,
            "missing": dict(census.missing),
            "notes": (*notes, *notes_on_smooths(parts.values())),
            "inputs": inputs,
            "new_inputs": new_inputs,
        }

    def expand(self, formula: Formula, spoken_for: Iterable[Node]) -> Expansion:
        """A formula's terms, where ``.`` is every column that has no other role."""
        others: tuple[str, ...] = ()
        if has_dot(formula):
            taken = {name.name for node in spoken_for for name in names_in(node)}
            others = tuple(name for name in self.learner.table.names if name not in taken)
        try:
            return expand(formula, others)
        except FormulaError:
            # A name such as blood-pressure reads as bad algebra, but that is not the cause.
            for name in names_in(formula.right, in_calls=False):
                Binder(self.learner, formula.typed).check_exists(name)
            raise

    def bind_extras(self, nodes: Mapping[str, Node], typed: Mapping[str, str]) -> dict[str, str]:
        """The frequency comes first, and is checked, since all else is learned with it."""
        roles = {}
        for role in sorted(nodes, key=lambda role: role != "frequency"):
            binder, key = Binder(self.learner, typed[role]), nodes[role].text
            self.expressions[key] = expression = binder.numeric(nodes[role], f"{role}=")
            roles[role] = key
            if role == "frequency":
                self.census(Inputs({key: expression}, extras={role: key}))
                self.learner = Learner(self.data, expression)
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
                binder.bind(node)
        nodes = {node.text: node for term in expansion.terms for node in term}
        for node in nodes.values():
            if not is_smooth(node):
                self.bind_variable(node, binder, "a term")
        multipliers = []
        for call in read_smooths(expansion, binder):
            # Until its knots are placed, a smooth stands for its variable.
            self.calls[call.text], self.expressions[call.text] = call, call.x
            if call.by:
                self.bind_variable(call.by, binder, "by=")
                if _width(self.expressions[call.by.text]) > 1:
                    raise binder.mistake("by= must be one column.", call.by)
                multipliers.append(call.by.text)
        offsets = []
        for offset in expansion.offsets:
            if len(offset.arguments) != 1:
                raise binder.mistake("offset() takes one expression.", offset)
            node = offset.arguments[0][1]
            self.expressions[node.text] = binder.numeric(node, "An offset")
            offsets.append(node.text)
        return [*nodes, *multipliers], tuple(offsets)

    def bind_variable(self, node: Node, binder: Binder, role: str) -> None:
        """Bind the response or a predictor, and find its levels if it has any."""
        expression = self.expressions.get(node.text) or binder.bind(node)
        if isinstance(expression, Fixed):
            raise binder.mistake(
                f"{node.text} is the same in every row: it cannot be {role}.", node
            )
        self.expressions[node.text] = expression
        if expression.kind == "boolean":
            self.levels[node.text] = ("False", "True")
        elif expression.kind in FACTOR_KINDS and node.text not in self.levels:
            counts = self.learner.sample(expression).levels(as_factor=not _is_raw_text(expression))
            if not self.rows_are_groups:
                _check_not_identifier(expression.label, counts)
            self.levels[node.text] = tuple(counts)

    def census(self, inputs: Inputs) -> _Census:
        """Go over all the rows, and refuse what cannot be used."""

        def count(table: Table) -> _Census:
            frame = inputs.frame(table)
            occurs = {}
            for key, levels in self.levels.items():
                factor = cast(Column, frame.values[key]).factor
                occurs[key] = np.zeros(len(levels), dtype=bool)
                occurs[key][code_map(factor.levels, levels)[:-1][factor.counts > 0]] = True
            missing = Counter(frame.missing)
            rows = (table.rows, frame.table.rows, len(frame.positions))
            return _Census(*rows, missing, frame.faults, occurs)

        census = self.data.sum(count)
        refuse(census.faults, census.scanned)
        if census.rows == 0:
            raise DataError("The data has no rows with a frequency or a number of trials above 0.")
        if census.complete == 0:
            gaps = (f"{label!r} in {count:,}" for label, count in census.missing.most_common())
            raise DataError(
                f"None of the {counted(census.rows, 'row')} is complete. Values are missing for "
                f"{listing(gaps)}. Leave out the variables that lack the most."
            )
        return census

    def learn_smooths(self, inputs: Inputs, census: _Census) -> dict[str, Smooth]:
        """Place knots and centre curves: as in mgcv, by the complete rows alone."""

        def values(key: str, table: Table) -> tuple[Floats, Floats]:
            found, frequency = inputs.frame(table).values, inputs.extras.get("frequency")
            (x,) = arrays_of(found[key])
            return x, arrays_of(found[frequency])[0] if frequency else np.ones(len(x))

        learned = {}
        for key, call in self.calls.items():
            levels: tuple[str, ...] = ()
            if call.by and (used := self.used_levels(call.by.text, census)):
                levels = used[self.expressions[call.by.text].kind == "ordered" :]
            chunks = self.data.map(partial(values, key))
            learned[key] = call.learn(Distribution(call.x.label, chunks), levels)
        self.expressions.update({key: basis for key, (basis, _) in learned.items()})
        return {key: smooth for key, (_, smooth) in learned.items()}

    def used_levels(self, key: str, census: _Census) -> tuple[str, ...] | None:
        """The levels that complete rows have; None, for numbers."""
        if key not in self.levels:
            return None
        pairs = zip(self.levels[key], census.occurs[key].tolist(), strict=True)
        return tuple([level for level, occurs in pairs if occurs])

    def response(self, key: str, census: _Census) -> Response:
        """What the left side is."""
        expression = self.expressions[key]
        width = _width(expression)
        if width > 2:
            raise FormulaError(
                f"The response {key} has {width} columns, but it can have only one, or two, as "
                "cbind(successes, failures) has."
            )
        levels = self.levels[key] if expression.kind == "boolean" else self.used_levels(key, census)
        ordered = expression.kind in ("categorical", "ordered", "boolean")
        if isinstance(expression, Raw) and expression.kind == "categorical" and levels:
            # astype("category") sorts words, which declares nothing; numerals sort as they should.
            ordered = list(levels) != sorted(levels) or all(level[:1].isdigit() for level in levels)
        return Response(expression.label, levels, ordered, width, _names(expression))

    def part(
        self,
        formula: Formula,
        expansion: Expansion,
        keys: Sequence[str],
        offsets: tuple[str, ...],
        smooths: Mapping[str, Smooth],
        census: _Census,
    ) -> Part:
        """The columns of one formula."""
        predictors = {}
        for key in keys:
            expression, levels = self.expressions[key], self.used_levels(key, census)
            if levels is not None and len(levels) < 2:
                raise _one_level(expression.label, levels[0], census)
            settings = expression.settings if isinstance(expression, Applied) else {}
            contrast = settings.get("contrast", "treatment")
            predictors[key] = Predictor(
                key, _names(expression), levels, contrast, _width(expression)
            )
        right = expansion.text if has_dot(formula) else formula.right.text
        text = f"{formula.left.text} ~ {right}" if formula.left else f"~ {right}"
        products = [tuple([node.text for node in term]) for term in expansion.terms]
        return Part.of(text, expansion.intercept, products, predictors, offsets, smooths)


def _one_sided(name: str, text: str) -> Formula:
    formula = parse_formula(text)
    if formula.left is not None:
        raise mistake(f"The {name} formula has no response: start it with the ~.", text, 0)
    return formula


def _extra(text: str, table: Table) -> Node:
    if isinstance(text, str) and text in table:
        return Name(quoted(text), 0, text)
    return ungrouped(parse_expression(text))


def _names(expression: Expression) -> tuple[str, ...]:
    if isinstance(expression, Raw):
        return (expression.label,)
    return tuple(dict.fromkeys(raw.label for raw in raw_columns(expression)))


def _width(expression: Expression) -> int:
    return expression.width or 1 if isinstance(expression, Applied) else 1


def _is_raw_text(expression: Expression) -> bool:
    """Whether this is the data's own text. What ifelse(g == 'a', '1', '0') makes is meant so."""
    if expression.kind != "text" or isinstance(expression, Fixed):
        return False
    return isinstance(expression, Raw) or any(map(_is_raw_text, expression.operands))


def _check_not_identifier(label: str, counts: Mapping[str, int]) -> None:
    levels, rows = sum(map(bool, counts.values())), sum(counts.values())
    if levels > max(limits.IDENTIFIER_LEVELS, limits.IDENTIFIER_SHARE * rows):
        raise LimitError(
            f"{label!r} has {levels:,} levels in {counted(rows, 'row')}, so it identifies rows "
            "and does not group them. Leave it out of the formula or, if it is a measurement, "
            "use it as a number."
        )


def _one_level(label: str, level: str, census: _Census) -> DataError:
    which = "" if census.complete == census.rows else " that have no missing value"
    return DataError(
        f"{label!r} has only one level, {level!r}, in the {counted(census.complete, 'row')}"
        f"{which}, so it has nothing to compare. Leave it out of the formula."
    )
