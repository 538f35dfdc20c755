"""The raw columns behind a model, as the tools that vary them need to know them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from linkfit.data.columns import FACTOR_KINDS, Factor, Kind, in_order
from linkfit.data.table import Table, open_data
from linkfit.design import limits
from linkfit.design.binding import Learner
from linkfit.design.expression import Applied, Expression, Raw, evaluate_column, raw_columns
from linkfit.design.frame import Inputs
from linkfit.design.part import Part

_KEEP_LEVELS = ("factor", "as.factor", "droplevels", "ordered", "as.ordered", "relevel", "C")
_READ_AS_NUMBERS = ("as.numeric", "as.double", "as.integer", "as.Date")
_UNITS = {
    "date": "is counted in days since 1970-01-01",
    "instant": "is counted in days since 1970-01-01 UTC",
    "duration": "is counted in days",
}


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
    parts: Iterable[Part], inputs: Inputs, learner: Learner
) -> dict[str, Variable]:
    """Each raw column of the right sides, in order of appearance."""
    variables: dict[str, Variable] = {}
    pending: dict[Raw, Expression] = {}
    for part in parts:
        for key in (*part.predictors, *part.offsets):
            expression = inputs.expressions[key]
            if isinstance(expression, Raw):
                levels = part.predictors[key].levels if key in part.predictors else None
                if levels or expression.label not in variables:
                    variables[expression.label] = Variable(expression.kind, levels)
                continue
            for raw in raw_columns(expression):
                variables.setdefault(raw.label, Variable(raw.kind))
            for raw, factor in _taken_as_levels(expression):
                pending.setdefault(raw, factor)
    pending = {raw: each for raw, each in pending.items() if not variables[raw.label].levels}
    if pending:
        for raw, found in _values_used(list(pending), inputs, learner).items():
            if len(found) <= limits.VALUES:
                levels = _ordered(raw, found, pending[raw], learner)
                variables[raw.label] = Variable(raw.kind, levels)
    return variables


def notes_on(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Sentences for the summary, on the units of dates and durations."""
    timed = [
        each
        for expression in expressions
        if expression.kind not in FACTOR_KINDS and expression.kind != "boolean"
        for each in ([expression] if expression.kind in _UNITS else raw_columns(expression))
        if each.kind in _UNITS
    ]
    return tuple(dict.fromkeys(f"{each.label!r} {_UNITS[each.kind]}." for each in timed))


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


def _taken_as_levels(expression: Expression) -> Iterator[tuple[Raw, Expression]]:
    """The raw columns whose values are levels, each with the expression that orders them."""
    if isinstance(expression, Raw):
        if expression.kind in FACTOR_KINDS or expression.kind == "boolean":
            yield expression, expression
    elif isinstance(expression, Applied):
        inner: Expression = expression
        while isinstance(inner, Applied) and inner.function in _KEEP_LEVELS:
            inner = inner.operands[0]
        if isinstance(inner, Raw):
            yield inner, expression
            return
        for operand in expression.operands:
            if isinstance(operand, Raw) and expression.function == "interaction":
                yield operand, operand
            elif expression.function not in _READ_AS_NUMBERS or operand.kind != "text":
                yield from _taken_as_levels(operand)


def _values_used(columns: list[Raw], inputs: Inputs, learner: Learner) -> dict[Raw, set[str]]:
    def gather(table: Table) -> dict[Raw, set[str]]:
        table = inputs.frame(table).complete_table()
        factors = {raw: evaluate_column(raw, table).factor for raw in columns}
        return {
            raw: {factor.levels[code] for code in np.flatnonzero(factor.counts)}
            for raw, factor in factors.items()
        }

    def merge(left: dict[Raw, set[str]], right: dict[Raw, set[str]]) -> dict[Raw, set[str]]:
        for raw, found in left.items():
            if len(found) <= limits.VALUES:
                found |= right[raw]
        return left

    return learner.data.reduce(gather, merge)


def _ordered(raw: Raw, found: set[str], factor: Expression, learner: Learner) -> tuple[str, ...]:
    """A column's values in the order of the factor that is made of them."""
    if isinstance(factor, Raw) and raw.kind in FACTOR_KINDS - {"text"}:
        return tuple(level for level in learner.sample(raw).counts(limit=False) if level in found)
    levels = tuple(in_order(found))
    if isinstance(factor, Raw) or not levels:
        return levels
    table = open_data({raw.label: Factor(np.arange(len(levels)), levels)}, chunk_rows=len(levels))
    codes = evaluate_column(factor, table.first()).factor.codes
    return tuple(levels[place] for place in np.argsort(codes, kind="stable"))
