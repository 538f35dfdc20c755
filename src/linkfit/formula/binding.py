"""Bind a parsed formula to training data: resolve its names, and learn its transformations.

A `Binder` turns each node of the syntax tree into an `Expression`. It looks columns up in a
`Schema`, and gives functions their training data through a `TrainingData`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import or_

import numpy as np

from linkfit import limits
from linkfit.data.columns import FACTOR_KINDS, Column, Kind
from linkfit.data.metadata import Metadata
from linkfit.data.passes import Chunks, run_together
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.errors import DataError, FormulaError, no_such_column, suggestion
from linkfit.formula.arithmetic import learn_chain
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    FixedValues,
    RowFault,
    Transform,
    evaluate_column,
    find_invalid_values,
    is_matrix,
    merge_faults,
    prototype,
    raise_first_fault,
    relabel_counts,
    source_column,
    strip_relabelling,
)
from linkfit.formula.function import Arguments, Settings
from linkfit.formula.parser import (
    Chain,
    FunctionCall,
    Literal,
    Name,
    Node,
    Parentheses,
    Prefix,
    formula_error,
    quote_name,
)
from linkfit.formula.registry import CONSTANTS, FUNCTIONS, canonical_name
from linkfit.formula.training import ColumnChunk, TrainingColumn, count_levels
from linkfit.formula.values import (
    KIND_NAMES,
    ArgumentError,
    LevelCounts,
    MatrixValue,
    NotNumbersError,
    as_numbers,
    scalars_of,
)
from linkfit.messages import mention

_COLUMN_BATCHES = 8
"""The number of batches into which columns are split for reading on threads."""


_NAMED_CONSTANTS: dict[str, float | bool] = {
    **dict.fromkeys(["pi", "np.pi", "math.pi"], math.pi),
    "T": True,
    "F": False,
}
"""Constants that a column of the same name overrides."""
# Unsupported functions of R, and what to write in their place.
_ALTERNATIVES = {
    "addNA": "ifelse(is.na(x), 'missing', x)",
    "ar1": f"a random slope, or fit GEE with {mention('correlation', 'ar1')}",
    "as.logical": "I(x != 0)",
    "as.vector": "c(x)",
    "i": "factor(g), or x:factor(g)",
    **dict.fromkeys(["paste", "paste0"], "interaction(a, b)"),
    "rep": "one value, which stands for every row",
    "Surv": f"the time alone as the response, with {mention('event', 'status')} for its censoring",
    "strata": f"matched sets after a bar, as y ~ x | set, with {mention('method', 'conditional')}",
    **dict.fromkeys(["te", "ti", "t2"], "s(x) + s(z), or ns(x, 3) * ns(z, 3) if they interact"),
}
# Hints for a column given as one of these options, as in min(a, b) or poly(a, 2, b).
_OPTION_HINTS = {
    "na.rm": " To compare in each row, use pmin or pmax.",
    "raw": " poly() takes one variable.",
}


class Binder:
    """Turns parsed nodes into expressions. It keeps the text as typed, for errors to point into."""

    def __init__(self, learner: "TrainingData", typed: str) -> None:
        self.learner, self.typed = learner, typed
        self.fixed_values = 0

    def error_at(self, message: str, node: Node) -> FormulaError:
        """Make an error that points at a node."""
        return formula_error(message, self.typed, node.start)

    def bind(self, node: Node) -> Expression:
        """Turn a node into an expression, learning whatever it needs from the data."""
        if isinstance(node, Name):
            return self._bind_name(node)
        if isinstance(node, Literal):
            return _literal(node.text, node.value)
        if isinstance(node, Parentheses):
            return self.bind(node.inner)
        try:
            if isinstance(node, FunctionCall):
                return self._bind_call(node)
            if isinstance(node, Chain):
                return self._bind_chain(node)
            if isinstance(node, Prefix):
                return self._bind_function(node, f"({node.symbol})", [self.bind(node.operand)], {})
        except ArgumentError as error:
            raise self.error_at(f"In {_abbreviate(node.text)}, {error}", node) from None
        raise self.error_at("A '.' (all other columns) can only be used as a term.", node)

    def bind_all(self, nodes: Iterable[Node]) -> list[Expression]:
        """Bind independent nodes, which share their passes over the data."""
        return run_together(partial(self.bind, node) for node in nodes)

    def bind_numeric(self, node: Node, needed_by: str) -> Expression:
        """Bind a node that must give one number for each row."""
        expression = self.bind(node)
        if expression.kind in FACTOR_KINDS:
            raise self.learner.not_numbers(expression, needed_by)
        if is_matrix(expression) or _is_list(expression):
            raise self.error_at(f"{needed_by} must be one number for each row.", node)
        return expression

    def _bind_name(self, node: Name) -> Expression:
        """Bind a name to its column or, if there is none, to a constant such as ``pi``."""
        if node.name in _NAMED_CONSTANTS and node.name not in self.learner.schema:
            return _literal(node.text, _NAMED_CONSTANTS[node.name])
        self.check_exists(node)
        return DataColumn(node.name, self.learner.schema.kind(node.name))

    def check_exists(self, node: Name) -> None:
        """Raise an error, with the likeliest cause, if no column has this name."""
        schema = self.learner.schema
        if node.name in schema:
            return
        if schema.in_index(node.name):
            message = f"{node.name!r} is in the data's index. Make it a column with reset_index()."
            raise self.error_at(message, node)
        for name in sorted(schema.names, key=len, reverse=True):
            if name.startswith(node.name) and self.typed.startswith(name, node.start):
                raise self.error_at(f"This name needs back quotes: {quote_name(name)}.", node)
        raise self.error_at(no_such_column(node.name, schema.names), node)

    def _bind_chain(self, node: Chain) -> Expression:
        """Bind a run of binary operators."""
        operands = self.bind_all(node.operands)
        if node.symbols[0] == ":":
            if len(operands) > 2 or not all(isinstance(each, FixedValues) for each in operands):
                raise ArgumentError("':' makes a sequence, as in 1:5. To multiply, use '*'.")
            return self._bind_constant(
                node, "seq", [], dict(zip(("from", "to"), operands, strict=True))
            )
        for symbol, operand in zip(node.symbols, operands[1:], strict=True):
            if symbol == "%in%" and not isinstance(operand, FixedValues):
                raise ArgumentError("%in% needs a list of fixed values, such as c('a', 'b').")
        lists = [place for place, symbol in enumerate(node.symbols, 1) if symbol == "%in%"]
        return self._bind_function(
            node, "(operators)", operands, {}, lambda given: learn_chain(given, node.symbols), lists
        )

    def _bind_call(self, node: FunctionCall) -> Expression:
        """Bind a call of a function in the registry, or of ``I()``."""
        name = canonical_name(node.function)
        if name == "I" and len(node.arguments) == 1:
            return _with_label(self.bind(node.arguments[0][1]), node)
        function = FUNCTIONS.get(name) or CONSTANTS.get(name)
        if function is None:
            raise self.error_at(_no_such_function(node.function), node)
        operand_nodes, option_nodes = function.match(node.arguments)
        operands = self.bind_all(operand_nodes)
        if name == "c" and len(operands) == 1 and not isinstance(operands[0], FixedValues):
            return _with_label(operands[0], node)  # R's way to make a vector of scale(x)
        options: dict[str, Expression] = {}
        for option, value in option_nodes.items():
            if option in function.words:
                options |= self._bind_contrast(option, value)
            else:
                options[option] = self.bind(value)
        if name in CONSTANTS:
            return self._bind_constant(node, name, operands, options)
        return self._bind_function(node, name, operands, options)

    def _bind_contrast(self, option: str, node: Node) -> dict[str, Expression]:
        """Bind a contrast, as R writes it (``sum``) or as patsy does (``Treatment('b')``)."""
        if isinstance(node, Name):
            return {option: _literal(node.text, node.name)}
        if not isinstance(node, FunctionCall):
            return {option: self.bind(node)}
        options: dict[str, Expression] = {option: _literal(node.text, node.function)}
        for keyword, value in node.arguments:
            if keyword in ("base", "reference") or (not keyword and node.function[0].isupper()):
                options["base" if keyword == "base" else "reference"] = self.bind(value)
            elif keyword not in (None, "n"):
                raise ArgumentError(f"a contrast has no argument {keyword!r}.")
        return options

    def arguments(
        self, operands: Sequence[Expression], options: dict[str, Expression]
    ) -> Arguments:
        """Check a call's operands and options, and package them for `Function.learn`."""
        for operand in operands:
            if is_matrix(operand):
                raise ArgumentError(f"{operand.label} has several columns, where one is needed.")
        fixed = {}
        for name, option in options.items():
            if not isinstance(option, FixedValues):
                hint = _OPTION_HINTS.get(name, "")
                raise ArgumentError(
                    f"{name} must be fixed, but {option.label} varies by row.{hint}"
                )
            fixed[name] = prototype(option)
        given = [
            prototype(operand) if isinstance(operand, FixedValues) else self.learner.sample(operand)
            for operand in operands
        ]
        return Arguments(given, fixed)

    def _bind_constant(
        self, node: Node, name: str, operands: Sequence[Expression], options: dict[str, Expression]
    ) -> FixedValues:
        """Compute a function whose result is the same for all rows."""
        try:
            column = CONSTANTS[name].compute(self.arguments(operands, options))
        except NotNumbersError as error:
            raise self._explain_not_numbers(error, node, operands) from None
        return self._bind_fixed(node, column)

    def _bind_fixed(self, node: Node, column: Column) -> FixedValues:
        """Store computed values as an expression, within the limit on their total number."""
        self.fixed_values += len(column)
        limits.check(self.fixed_values, limits.FIXED_VALUES, "The formula's lists hold {} values")
        return FixedValues(node.text, column.kind, scalars_of(column))

    def _bind_function(
        self,
        node: Node,
        name: str,
        operands: Sequence[Expression],
        options: dict[str, Expression],
        learn: Callable[[Arguments], Settings] | None = None,
        lists: Sequence[int] = (),
    ) -> Expression:
        """Learn a function's settings, and apply it to zero rows to find its type and width.

        ``lists`` has the positions of the operands that may be lists, as after ``%in%``.
        """
        function = FUNCTIONS[name]
        varies = not all(isinstance(operand, FixedValues) for operand in operands)
        _check_lengths([each for place, each in enumerate(operands) if place not in lists], varies)
        try:
            settings = (learn or function.learn)(self.arguments(operands, options))
            value = function.apply(*map(prototype, operands), **settings)
        except NotNumbersError as error:
            raise self._explain_not_numbers(error, node, operands) from None
        if isinstance(value, MatrixValue):
            if not varies:
                raise ArgumentError("a column is needed, not a fixed value.")
            return Transform(
                node.text, "number", name, tuple(operands), settings, len(value.columns)
            )
        if varies:
            given = tuple(options)
            return Transform(node.text, value.kind, name, tuple(operands), settings, options=given)
        if value.missing().any() and not any(prototype(each).missing().any() for each in operands):
            raise ArgumentError(f"the result is undefined. {function.remedy}".strip())
        return self._bind_fixed(node, value)

    def _explain_not_numbers(
        self, error: NotNumbersError, node: Node, operands: Sequence[Expression]
    ) -> Exception:
        """Make the error for a function given a factor or text, naming the operand if possible."""
        for operand in operands:
            if operand.kind in FACTOR_KINDS and not isinstance(operand, FixedValues):
                return self.learner.not_numbers(operand, _abbreviate(node.text))
        return error


def _literal(text: str, value: float | str | bool | None) -> FixedValues:
    if isinstance(value, str):
        return FixedValues(text, "text", (value,))
    kind: Kind = "number" if isinstance(value, float) else "boolean"
    return FixedValues(text, kind, (None if value is None else float(value),))


def _with_label(expression: Expression, node: Node) -> Expression:
    return (
        expression if isinstance(expression, DataColumn) else replace(expression, label=node.text)
    )


def _is_list(expression: Expression) -> bool:
    return isinstance(expression, FixedValues) and len(expression.scalars) != 1


def _check_lengths(operands: Sequence[Expression], varies: bool) -> None:
    """Refuse lists of unequal length, which R would recycle."""
    lists = [each for each in operands if isinstance(each, FixedValues) and _is_list(each)]
    if lists and varies:
        raise ArgumentError(
            f"{_abbreviate(lists[0].label)} is a list, where one value is needed. To test for "
            "any of several values, use %in%."
        )
    if len({len(each.scalars) for each in lists}) > 1:
        raise ArgumentError("the lists differ in length.")


def _abbreviate(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:97]}..."


def _no_such_function(name: str) -> str:
    if name == "offset":
        return "An offset must be a term of its own, added with +."
    if name == "I":
        return "I() takes one expression."
    if name in _ALTERNATIVES:
        return f"A formula cannot call {name!r}. Write {_ALTERNATIVES[name]}."
    known = [known for known in (*FUNCTIONS, *CONSTANTS, "offset") if known[0] != "("]
    hint = suggestion(name, known)
    compute = "If not, compute" if hint else "Compute"
    return f"A formula cannot call {name!r}.{hint} {compute} it first, as a column of the data."


class Schema:
    """The names and types of a table's columns. Types are found on demand; no rows is an error."""

    def __init__(self, data: Source[TableChunk]) -> None:
        self._data = data
        self.names, rows = data.ask(_names_and_rows)
        if not rows and not any(data.each(lambda table: table.rows)):
            raise DataError("The data has no rows.")
        self._known = dict.fromkeys(self.names, True)
        self._kinds: dict[str, Kind] = {}

    def __contains__(self, name: str) -> bool:
        if name not in self._known:  # it may be an attached array, such as the weights
            self._known[name] = self._data.ask(lambda table: name in table)
        return self._known[name]

    @property
    def metadata(self) -> Metadata:
        """The labels and codes from the table's file. A stream has them for the columns read so
        far.
        """
        return self._data.metadata

    def in_index(self, name: str) -> bool:
        """Whether this is the name of the table's index, or of one of its levels."""
        return self._data.ask(lambda table: name in table.index.names)

    def kind(self, name: str) -> Kind:
        """The type of a column."""
        if name not in self._kinds:
            self._kinds |= self._data.ask(partial(_kinds, [name]))
        return self._kinds[name]

    def expect(self, names: Iterable[str]) -> None:
        """Find the types of several columns in one reading. Unknown names are ignored."""
        new = [name for name in names if self._known.get(name) and name not in self._kinds]
        data = self._data
        if data.in_memory and len(data) > 8:
            # This is when whole columns are first read. Long ones are worth sharing among threads.
            shares = Source.of(
                [new[at::_COLUMN_BATCHES] for at in range(_COLUMN_BATCHES)], data.threads
            )
            self._kinds |= shares.reduce(partial(_kinds, table=data.first()), or_)
        elif new:
            self._kinds |= data.ask(partial(_kinds, new))


def _names_and_rows(table: TableChunk) -> tuple[tuple[str, ...], int]:
    return table.names, table.rows


def _kinds(names: list[str], table: TableChunk) -> dict[str, Kind]:
    return {name: table[name].kind for name in names}


@dataclass(frozen=True)
class TrainingData:
    """The training data, with the frequency that says how many times each row counts."""

    schema: Schema
    data: Chunks[TableChunk]
    frequency: Expression | None = None

    def sample(self, expression: Expression) -> TrainingColumn:
        """An expression's values in all the rows with a frequency above 0."""
        return TrainingColumn(
            expression.label,
            isinstance(expression, DataColumn),
            expression.kind,
            self._pieces(expression),
            partial(self._check_finite, expression),
            partial(self._tally, expression),
            partial(self._codes, expression),
            partial(self._check_spellings, expression),
        )

    def not_numbers(self, expression: Expression, needed_by: str) -> DataError:
        """Make the error for a factor or text where numbers are needed.

        If the text is numbers with a few stray words, the error that names those is raised instead.
        """
        label = expression.label
        remedy = "Compare it with a level, or number its levels with as.numeric()."
        if expression.kind == "text":
            self.sample(expression).check_text(as_factor=False)
            remedy = "If these are numbers or dates, convert it with as.numeric() or as.Date()."
        holds = KIND_NAMES[expression.kind]
        return DataError(f"{needed_by} needs numbers, but {label!r} holds {holds}. {remedy}")

    def _codes(self, expression: Expression) -> Mapping[str, float] | None:
        column = source_column(expression)
        return None if column is None else self.schema.metadata.codes.get(column.label, {})

    def _check_spellings(self, expression: Expression) -> None:
        if isinstance(expression, DataColumn) and expression.kind == "number":
            term = quote_name(expression.label)
            merged = f"write as.numeric({term}) in place of {term}"
            self.schema.metadata.check_spellings(expression.label, merged)

    def _pieces(self, expression: Expression) -> Chunks[ColumnChunk]:
        return self.data.map(partial(_evaluate_chunk, expression, self.frequency))

    def _check_finite(self, expression: Expression) -> None:
        raise_first_fault(
            self._pieces(expression).reduce(partial(_find_chunk_faults, expression), merge_faults)
        )

    def _tally(self, expression: Expression) -> LevelCounts:
        inner = strip_relabelling(expression)
        return relabel_counts(expression, count_levels(inner.label, self._pieces(inner)))


def _evaluate_chunk(
    expression: Expression, frequency: Expression | None, table: TableChunk
) -> ColumnChunk:
    if frequency is None:
        return ColumnChunk(table, evaluate_column(expression, table), None)
    copies = as_numbers(evaluate_column(frequency, table))
    # A bad frequency is refused by a check of its own, which may be in this very pass.
    if not (exists := (copies > 0) & (copies < np.inf)).all():
        table, copies = table.take(np.flatnonzero(exists)), copies[exists]
    return ColumnChunk(table, evaluate_column(expression, table), copies)


def _find_chunk_faults(expression: Expression, piece: ColumnChunk) -> list[RowFault]:
    return find_invalid_values(expression, piece.column, piece.table)
