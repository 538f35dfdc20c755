"""From a parsed expression to one that is ready to evaluate: names resolved, transforms learned."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from linkfit.data.columns import FACTOR_KINDS, Column, Kind
from linkfit.design import limits
from linkfit.design.expression import Applied, Expression, Fixed, Raw, is_matrix, probe
from linkfit.design.functions import CONSTANTS, FUNCTIONS, usual_name
from linkfit.design.functions.function import Arguments, Settings
from linkfit.design.functions.operators import learn_chain
from linkfit.design.learner import Learner
from linkfit.design.passes import together
from linkfit.design.syntax import Call, Chain, Group, Literal, Name, Node, Prefix, mistake, quoted
from linkfit.design.values import Matrix, MisuseError, NotNumbersError, scalars_of
from linkfit.errors import FormulaError, no_such_column, suggestion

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
