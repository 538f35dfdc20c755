"""Describe a model's response and the data columns behind its terms.

Tools such as marginal effects vary these columns, rather than those of the model matrix.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from linkfit.data.columns import Kind
from linkfit.design.model_matrix import ModelMatrixSpec, TermVariable
from linkfit.formula.expressions import DataColumn, Expression, Transform, raw_columns, relabel
from linkfit.formula.parser import quote_name
from linkfit.formula.registry import FUNCTIONS
from linkfit.formula.values import LEVELLED_KINDS, recode

_READ_AS_NUMBERS = ("as.numeric", "as.double", "as.integer", "as.Date", "as.difftime")


@dataclass(frozen=True)
class ResponseVariable:
    """The response variable: the left side of the formula."""

    label: str
    levels: tuple[str, ...] | None
    """The levels that occur in text or a factor; both levels of a boolean; None for numbers."""

    ordered_by_user: bool
    """Whether the levels have a meaningful order, rather than an alphabetical one."""

    width: int
    variables: tuple[str, ...]
    """The data columns that it reads."""

    scale_problem: str | None = field(default=None, compare=False, repr=False)
    """Why the levels cannot form an ordinal scale, if they cannot, as with "Don't know"."""

    @property
    def term(self) -> str:
        """The label as it is written in a formula."""
        return quote_name(self.label) if self.variables == (self.label,) else self.label


@dataclass(frozen=True)
class DataVariable:
    """A data column that the right side of a formula reads."""

    kind: Kind
    levels: tuple[str, ...] | None = None
    """Its values in the rows used, with the reference first, if the model treats them as levels.

    Any of them can be put into the column as text, whatever the column's type.
    """

    is_group: bool = False
    """Whether it only names the groups of random effects, so that new data need not have it."""

    @property
    def reference(self) -> str | None:
        """The level that the others are compared with."""
        return self.levels[0] if self.levels else None


def describe_variables(
    parts: Iterable[ModelMatrixSpec],
    expressions: Mapping[str, Expression],
    values: Mapping[Expression, tuple[str, ...]],
) -> dict[str, DataVariable]:
    """Describe each data column that the right sides read, in order of appearance.

    ``values`` has the distinct values in the complete rows, for the columns from `factor_columns`.
    """
    variables: dict[str, DataVariable] = {}
    pending: dict[DataColumn, Expression] = {}
    for part in parts:
        for key in (*part.predictors, *part.offsets):
            expression = expressions[key]
            if isinstance(expression, DataColumn):
                levels = part.predictors[key].levels if key in part.predictors else None
                if levels or expression.label not in variables:
                    variables[expression.label] = DataVariable(expression.kind, levels)
                continue
            for raw in raw_columns(expression):
                variables.setdefault(raw.label, DataVariable(raw.kind))
            for raw, factor in factor_columns(expression):
                pending.setdefault(raw, factor)
    for raw, factor in pending.items():
        if raw in values and not variables[raw.label].levels:
            order = np.argsort(relabel(factor, values[raw]).codes, kind="stable")
            variables[raw.label] = DataVariable(
                raw.kind, tuple(values[raw][code] for code in order)
            )
    return variables


def in_order_of(
    factor: TermVariable, expression: Expression, variables: Mapping[str, DataVariable]
) -> Iterator[tuple[str, DataVariable]]:
    """The data column that a factor relabels, if any, with its levels in that factor's order."""
    for raw, ordering in factor_columns(expression):
        if ordering is expression and (levels := variables[raw.label].levels):
            codes = recode(relabel(expression, levels), factor.levels or ())
            ordered = tuple(levels[place] for place in np.argsort(codes, kind="stable"))
            yield raw.label, replace(variables[raw.label], levels=ordered)


def factor_columns(expression: Expression) -> Iterator[tuple[DataColumn, Expression]]:
    """Yield each data column that is treated as a factor, with the expression that orders it."""
    if isinstance(expression, DataColumn):
        if expression.kind in LEVELLED_KINDS:
            yield expression, expression
    elif isinstance(expression, Transform):
        inner: Expression = expression
        while isinstance(inner, Transform) and FUNCTIONS[inner.function].keeps == "levels":
            inner = inner.operands[0]
        if isinstance(inner, DataColumn):
            yield inner, expression
            return
        for operand in expression.operands:
            if isinstance(operand, DataColumn) and expression.function == "interaction":
                yield operand, operand
            elif expression.function not in _READ_AS_NUMBERS or operand.kind != "text":
                yield from factor_columns(operand)
