"""The raw columns behind a model, as the tools that vary them need to know them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from linkfit.data.columns import Kind
from linkfit.design.model_matrix import Part
from linkfit.formula.expressions import Applied, Expression, Raw, raw_columns, relabelled
from linkfit.formula.parser import quoted
from linkfit.formula.registry import FUNCTIONS
from linkfit.formula.values import LEVELLED_KINDS

_READ_AS_NUMBERS = ("as.numeric", "as.double", "as.integer", "as.Date", "as.difftime")


@dataclass(frozen=True)
class Response:
    """The left side of the formula."""

    label: str
    levels: tuple[str, ...] | None
    """Those that occur, for text and categories; both, for a boolean; None, for numbers."""

    ordered_by_user: bool
    """Whether the order of the levels means something, as an alphabetical one does not."""

    width: int
    variables: tuple[str, ...]
    """The raw columns that it reads."""

    doubt_of_grades: str | None = field(default=None, compare=False)
    """Why its levels cannot be the grades of a scale, as when one is "Don't know"."""

    @property
    def term(self) -> str:
        """The label as a formula spells it."""
        return quoted(self.label) if self.variables == (self.label,) else self.label


@dataclass(frozen=True)
class Variable:
    """A raw column that the right side of a formula reads."""

    kind: Kind
    levels: tuple[str, ...] | None = None
    """Its own values in the rows used, if the model takes them as levels; the reference first.

    Any of them can be put into the column as text, whatever its kind.
    """

    @property
    def reference(self) -> str | None:
        """The level that the others are compared with."""
        return self.levels[0] if self.levels else None


def describe_variables(
    parts: Iterable[Part],
    expressions: Mapping[str, Expression],
    values: Mapping[Expression, tuple[str, ...]],
) -> dict[str, Variable]:
    """Each raw column of the right sides, in order of appearance.

    ``values`` has those of the complete rows, for the columns that are `taken_as_levels`.
    """
    variables: dict[str, Variable] = {}
    pending: dict[Raw, Expression] = {}
    for part in parts:
        for key in (*part.predictors, *part.offsets):
            expression = expressions[key]
            if isinstance(expression, Raw):
                levels = part.predictors[key].levels if key in part.predictors else None
                if levels or expression.label not in variables:
                    variables[expression.label] = Variable(expression.kind, levels)
                continue
            for raw in raw_columns(expression):
                variables.setdefault(raw.label, Variable(raw.kind))
            for raw, factor in taken_as_levels(expression):
                pending.setdefault(raw, factor)
    for raw, factor in pending.items():
        if raw in values and not variables[raw.label].levels:
            order = np.argsort(relabelled(factor, values[raw]).codes, kind="stable")
            variables[raw.label] = Variable(raw.kind, tuple(values[raw][code] for code in order))
    return variables


def taken_as_levels(expression: Expression) -> Iterator[tuple[Raw, Expression]]:
    """The raw columns whose values are levels, each with the expression that orders them."""
    if isinstance(expression, Raw):
        if expression.kind in LEVELLED_KINDS:
            yield expression, expression
    elif isinstance(expression, Applied):
        inner: Expression = expression
        while isinstance(inner, Applied) and FUNCTIONS[inner.function].keeps == "levels":
            inner = inner.operands[0]
        if isinstance(inner, Raw):
            yield inner, expression
            return
        for operand in expression.operands:
            if isinstance(operand, Raw) and expression.function == "interaction":
                yield operand, operand
            elif expression.function not in _READ_AS_NUMBERS or operand.kind != "text":
                yield from taken_as_levels(operand)
