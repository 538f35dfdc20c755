"""Bind a parsed expression to a table: resolve its names, and learn its transforms."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import or_

import numpy as np

from linkfit import limits
from linkfit.data.columns import FACTOR_KINDS, Column, Kind
from linkfit.data.metadata import Metadata
from linkfit.data.passes import Chunks, together
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.errors import DataError, FormulaError, no_such_column, suggestion
from linkfit.formula.arithmetic import learn_chain
from linkfit.formula.expressions import (
    Applied,
    Expression,
    Fault,
    Fixed,
    Raw,
    column_behind,
    core,
    evaluate_column,
    is_matrix,
    merged,
    probe,
    refuse,
    tally_from_core,
    unusable,
)
from linkfit.formula.function import Arguments, Settings
from linkfit.formula.parser import Call, Chain, Group, Literal, Name, Node, Prefix, mistake, quoted
from linkfit.formula.registry import CONSTANTS, FUNCTIONS, usual_name
from linkfit.formula.training import Piece, Sample, tally_of
from linkfit.formula.values import (
    DESCRIPTIONS,
    Matrix,
    MisuseError,
    NotNumbersError,
    Tally,
    as_numbers,
    scalars_of,
)

_SHARES = 8


class Schema:
    """What a table, which must have rows, says of its columns. Kinds are found when asked for."""

    def __init__(self, data: Source[Table]) -> None:
        self._data = data
        self.names, rows = data.ask(_heading)
        if not rows and not any(data.each(lambda table: table.rows)):
            raise DataError("The data has no rows.")
        self._known = dict.fromkeys(self.names, True)
        self._kinds: dict[str, Kind] = {}

    def __contains__(self, name: str) -> bool:
        if name not in self._known:  # it may have been attached
            self._known[name] = self._data.ask(lambda table: name in table)
        return self._known[name]

    @property
    def metadata(self) -> Metadata:
        """What the table's file told of it. A stream knows it for the columns asked for so far."""
        return self._data.metadata

    def in_index(self, name: str) -> bool:
        """Whether the labels of the rows go by this name."""
        return self._data.ask(lambda table: name in table.index.names)

    def kind(self, name: str) -> Kind:
        """What a column holds."""
        if name not in self._kinds:
            self._kinds |= self._data.ask(partial(_kinds, [name]))
        return self._kinds[name]

    def expect(self, names: Iterable[str]) -> None:
        """Find the kinds of any of these that are columns now, since one look serves for all."""
        new = [name for name in names if self._known.get(name) and name not in self._kinds]
        data = self._data
        if data.in_memory and len(data) > 1:
            # This is when whole columns are first read, so it is worth sharing among threads.
            shares = Source.of([new[at::_SHARES] for at in range(_SHARES)], data.threads)
            self._kinds |= shares.reduce(partial(_kinds, table=data.first()), or_)
        elif new:
            self._kinds |= data.ask(partial(_kinds, new))


def _heading(table: Table) -> tuple[tuple[str, ...], int]:
    return table.names, table.rows


def _kinds(names: list[str], table: Table) -> dict[str, Kind]:
    return {name: table[name].kind for name in names}


@dataclass(frozen=True)
class Learner:
    """A table whose rows count as often as their frequency says."""

    schema: Schema
    data: Chunks[Table]
    frequency: Expression | None = None

    def sample(self, expression: Expression) -> Sample:
        """An expression's values in every row that exists."""
        return Sample(
            expression.label,
            isinstance(expression, Raw),
            expression.kind,
            self._pieces(expression),
            partial(self._check_finite, expression),
            partial(self._tally, expression),
            partial(self._codes, expression),
            partial(self._check_spellings, expression),
        )

    def not_numbers(self, expression: Expression, needed_by: str) -> DataError:
        """The error for levels where numbers are needed, unless stray words explain it better."""
        label = expression.label
        remedy = "Compare it with a level, or number its levels with as.numeric()."
        if expression.kind == "text":
            self.sample(expression).check_text(as_factor=False)
            remedy = "If it spells numbers or dates, convert it with as.numeric() or as.Date()."
        holds = DESCRIPTIONS[expression.kind]
        return DataError(f"{needed_by} needs numbers, but {label!r} holds {holds}. {remedy}")

    def _codes(self, expression: Expression) -> Mapping[str, float] | None:
        column = column_behind(expression)
        return None if column is None else self.schema.metadata.codes.get(column.label, {})

    def _check_spellings(self, expression: Expression) -> None:
        if isinstance(expression, Raw) and expression.kind == "number":
            term = quoted(expression.label)
            merged = f"write as.numeric({term}) in place of {term}"
            self.schema.metadata.check_spellings(expression.label, merged)

    def _pieces(self, expression: Expression) -> Chunks[Piece]:
        return self.data.map(partial(_piece, expression, self.frequency))

    def _check_finite(self, expression: Expression) -> None:
        refuse(self._pieces(expression).reduce(partial(_unusable, expression), merged))

    def _tally(self, expression: Expression) -> Tally:
        inner = core(expression)
        return tally_from_core(expression, tally_of(inner.label, self._pieces(inner)))


def _piece(expression: Expression, frequency: Expression | None, table: Table) -> Piece:
    if frequency is None:
        return Piece(table, evaluate_column(expression, table), None)
    copies = as_numbers(evaluate_column(frequency, table))
    # A bad frequency is refused by a check of its own, which may be in this very pass.
    if not (exists := (copies > 0) & (copies < np.inf)).all():
        table, copies = table.take(np.flatnonzero(exists)), copies[exists]
    return Piece(table, evaluate_column(expression, table), copies)


def _unusable(expression: Expression, piece: Piece) -> list[Fault]:
    return unusable(expression, piece.column, piece.table)


_UNLESS_A_COLUMN: dict[str, float | bool] = {
    **dict.fromkeys(["pi", "np.pi", "math.pi"], math.pi),
    "T": True,
    "F": False,
}
# Functions of R that are not here, and what does their usual job.
_INSTEAD = {
    "addNA": "ifelse(is.na(x), 'missing', x)",
    "as.logical": "I(x != 0)",
    "as.vector": "c(x)",
    **dict.fromkeys(["paste", "paste0"], "interaction(a, b)"),
    "rep": "one value, which stands for every row",
}
# What it usually means when a column is given for these options.
_IF_IT_VARIES = {
    "na.rm": " To compare in each row, use pmin or pmax.",
    "raw": " poly() takes one variable.",
}


class Binder:
    """Binds the nodes of one piece of typed text, so that its errors can point into it."""

    def __init__(self, learner: Learner, typed: str) -> None:
        self.learner, self.typed = learner, typed
        self.fixed_values = 0

    def mistake(self, message: str, node: Node) -> FormulaError:
        """An error that points at a node."""
        return mistake(message, self.typed, node.start)

    def bind(self, node: Node) -> Expression:
        """The expression for a node, with everything that it needs from the data learned."""
        if isinstance(node, Name):
            return self.name(node)
        if isinstance(node, Literal):
            return _literal(node.text, node.value)
        if isinstance(node, Group):
            return self.bind(node.inner)
        try:
            if isinstance(node, Call):
                return self.call(node)
            if isinstance(node, Chain):
                return self.chain(node)
            if isinstance(node, Prefix):
                return self.apply(node, f"({node.symbol})", [self.bind(node.operand)], {})
        except MisuseError as error:
            raise self.mistake(f"In {_brief(node.text)}, {error}", node) from None
        raise self.mistake("A '.' stands for the other columns, and only as a term.", node)

    def bind_all(self, nodes: Iterable[Node]) -> list[Expression]:
        """The expressions for nodes that can be learned side by side."""
        return together(partial(self.bind, node) for node in nodes)

    def numeric(self, node: Node, needed_by: str) -> Expression:
        """The expression for a node that must give one number for each row."""
        expression = self.bind(node)
        if expression.kind in FACTOR_KINDS:
            raise self.learner.not_numbers(expression, needed_by)
        if is_matrix(expression) or _is_list(expression):
            raise self.mistake(f"{needed_by} must be one number for each row.", node)
        return expression

    def name(self, node: Name) -> Expression:
        """A column; or one of a few constants, if no column has its name."""
        if node.name in _UNLESS_A_COLUMN and node.name not in self.learner.schema:
            return _literal(node.text, _UNLESS_A_COLUMN[node.name])
        self.check_exists(node)
        return Raw(node.name, self.learner.schema.kind(node.name))

    def check_exists(self, node: Name) -> None:
        """Refuse a name that is not a column's."""
        schema = self.learner.schema
        if node.name in schema:
            return
        if schema.in_index(node.name):
            message = f"{node.name!r} is in the data's index. Make it a column with reset_index()."
            raise self.mistake(message, node)
        for name in sorted(schema.names, key=len, reverse=True):
            if name.startswith(node.name) and self.typed.startswith(name, node.start):
                raise self.mistake(f"This name needs back quotes: {quoted(name)}.", node)
        raise self.mistake(no_such_column(node.name, schema.names), node)

    def chain(self, node: Chain) -> Expression:
        """Operators in a row."""
        operands = self.bind_all(node.operands)
        if node.symbols[0] == ":":
            if len(operands) > 2 or not all(isinstance(each, Fixed) for each in operands):
                raise MisuseError("':' makes a sequence, as in 1:5. To multiply, use '*'.")
            return self.constant(node, "seq", [], dict(zip(("from", "to"), operands, strict=True)))
        for symbol, operand in zip(node.symbols, operands[1:], strict=True):
            if symbol == "%in%" and not isinstance(operand, Fixed):
                raise MisuseError("%in% needs a list of fixed values, such as c('a', 'b').")
        lists = [place for place, symbol in enumerate(node.symbols, 1) if symbol == "%in%"]
        return self.apply(
            node, "(operators)", operands, {}, lambda given: learn_chain(given, node.symbols), lists
        )

    def call(self, node: Call) -> Expression:
        """A function from the tables."""
        name = usual_name(node.function)
        if name == "I" and len(node.arguments) == 1:
            return _relabelled(self.bind(node.arguments[0][1]), node)
        function = FUNCTIONS.get(name) or CONSTANTS.get(name)
        if function is None:
            raise self.mistake(_no_such_function(node.function), node)
        operand_nodes, option_nodes = function.match(node.arguments)
        operands = self.bind_all(operand_nodes)
        if name == "c" and len(operands) == 1 and not isinstance(operands[0], Fixed):
            return _relabelled(operands[0], node)  # R's way to make a vector of scale(x)
        options: dict[str, Expression] = {}
        for option, value in option_nodes.items():
            if option in function.words:
                options |= self.word(option, value)
            else:
                options[option] = self.bind(value)
        if name in CONSTANTS:
            return self.constant(node, name, operands, options)
        return self.apply(node, name, operands, options)

    def word(self, option: str, node: Node) -> dict[str, Expression]:
        """A contrast, as R writes it (``sum``) or as patsy does (``Treatment('b')``)."""
        if isinstance(node, Name):
            return {option: _literal(node.text, node.name)}
        if not isinstance(node, Call):
            return {option: self.bind(node)}
        options: dict[str, Expression] = {option: _literal(node.text, node.function)}
        for keyword, value in node.arguments:
            if keyword in ("base", "reference") or (not keyword and node.function[0].isupper()):
                options["base" if keyword == "base" else "reference"] = self.bind(value)
            elif keyword not in (None, "n"):
                raise MisuseError(f"a contrast has no argument {keyword!r}.")
        return options

    def arguments(
        self, operands: Sequence[Expression], options: dict[str, Expression]
    ) -> Arguments:
        """What a function's ``learn`` is given."""
        for operand in operands:
            if is_matrix(operand):
                raise MisuseError(f"{operand.label} has several columns, where one is needed.")
        fixed = {}
        for name, option in options.items():
            if not isinstance(option, Fixed):
                hint = _IF_IT_VARIES.get(name, "")
                raise MisuseError(f"{name} must be fixed, but {option.label} varies by row.{hint}")
            fixed[name] = probe(option)
        given = [
            probe(operand) if isinstance(operand, Fixed) else self.learner.sample(operand)
            for operand in operands
        ]
        return Arguments(given, fixed)

    def constant(
        self, node: Node, name: str, operands: Sequence[Expression], options: dict[str, Expression]
    ) -> Fixed:
        """The values of a function that gives the same for all rows."""
        try:
            column = CONSTANTS[name].compute(self.arguments(operands, options))
        except NotNumbersError as error:
            raise self.explained(error, node, operands) from None
        return self.fixed(node, column)

    def fixed(self, node: Node, column: Column) -> Fixed:
        """Values worked out now, once and for all."""
        self.fixed_values += len(column)
        limits.check(self.fixed_values, limits.FIXED_VALUES, "The formula's lists hold {} values")
        return Fixed(node.text, column.kind, scalars_of(column))

    def apply(
        self,
        node: Node,
        name: str,
        operands: Sequence[Expression],
        options: dict[str, Expression],
        learn: Callable[[Arguments], Settings] | None = None,
        lists: Sequence[int] = (),
    ) -> Expression:
        """Learn a function's settings, and try it on no rows to see what it gives."""
        function = FUNCTIONS[name]
        varies = not all(isinstance(operand, Fixed) for operand in operands)
        _check_lengths([each for place, each in enumerate(operands) if place not in lists], varies)
        try:
            settings = (learn or function.learn)(self.arguments(operands, options))
            value = function.apply(*map(probe, operands), **settings)
        except NotNumbersError as error:
            raise self.explained(error, node, operands) from None
        if isinstance(value, Matrix):
            if not varies:
                raise MisuseError("a fixed value stands where a column is needed.")
            return Applied(node.text, "number", name, tuple(operands), settings, len(value.columns))
        if varies:
            given = tuple(options)
            return Applied(node.text, value.kind, name, tuple(operands), settings, options=given)
        if value.missing().any() and not any(probe(each).missing().any() for each in operands):
            raise MisuseError(f"the result is undefined. {function.remedy}".strip())
        return self.fixed(node, value)

    def explained(
        self, error: NotNumbersError, node: Node, operands: Sequence[Expression]
    ) -> Exception:
        """The error for a function that was given levels, naming the operand if it can."""
        for operand in operands:
            if operand.kind in FACTOR_KINDS and not isinstance(operand, Fixed):
                return self.learner.not_numbers(operand, _brief(node.text))
        return error


def _literal(text: str, value: float | str | bool | None) -> Fixed:
    if isinstance(value, str):
        return Fixed(text, "text", (value,))
    kind: Kind = "number" if isinstance(value, float) else "boolean"
    return Fixed(text, kind, (None if value is None else float(value),))


def _relabelled(expression: Expression, node: Node) -> Expression:
    return expression if isinstance(expression, Raw) else replace(expression, label=node.text)


def _is_list(expression: Expression) -> bool:
    return isinstance(expression, Fixed) and len(expression.scalars) != 1


def _check_lengths(operands: Sequence[Expression], varies: bool) -> None:
    """Refuse what R would recycle."""
    lists = [each for each in operands if isinstance(each, Fixed) and _is_list(each)]
    if lists and varies:
        raise MisuseError(
            f"{_brief(lists[0].label)} is a list, where one value is needed. To test for any of "
            "several values, use %in%."
        )
    if len({len(each.scalars) for each in lists}) > 1:
        raise MisuseError("the lists differ in length.")


def _brief(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:97]}..."


def _no_such_function(name: str) -> str:
    if name == "offset":
        return "An offset must be a term of its own, added with +."
    if name == "I":
        return "I() takes one expression."
    if name in _INSTEAD:
        return f"A formula cannot call {name!r}. Write {_INSTEAD[name]}."
    known = [known for known in (*FUNCTIONS, *CONSTANTS, "offset") if known[0] != "("]
    hint = suggestion(name, known)
    compute = "If not, compute" if hint else "Compute"
    return f"A formula cannot call {name!r}.{hint} {compute} it first, as a column of the data."
