"""Expressions whose names are resolved and whose learning is done: ready for any table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import numpy as np

from linkfit.arrays import Booleans
from linkfit.data.columns import FACTOR_KINDS, Column, Factor, FactorKind, Kind, Numbers
from linkfit.data.table import Table
from linkfit.design.functions import FUNCTIONS
from linkfit.design.values import (
    DESCRIPTIONS,
    Scalar,
    UnseenError,
    Value,
    column_of,
    infinite,
    parsed,
)
from linkfit.errors import DataError, counted, listing, suggestion


@dataclass(frozen=True)
class Raw:
    """A column of the data, whose name is the label, and the kind that it had in the fit."""

    label: str
    kind: Kind


@dataclass(frozen=True)
class Fixed:
    """Values that are the same for all rows: typed, or learned, as ``mean(x)`` is."""

    label: str
    kind: Kind
    scalars: tuple[Scalar, ...]


@dataclass(frozen=True)
class Applied:
    """A function of other expressions, row by row. Its settings hold all that it learned."""

    label: str
    kind: Kind
    function: str
    operands: tuple["Expression", ...]
    settings: Mapping[str, Any] = field(hash=False)
    width: int | None = None
    """The number of columns, if the result is a matrix."""

    options: tuple[str, ...] = field(default=(), compare=False)
    """The names of the options that were typed. They are known only while a design is learned."""


Expression: TypeAlias = Raw | Fixed | Applied


def evaluate(expression: Expression, table: Table) -> Value:
    """The value of an expression in each row; or just once, if it is `Fixed`."""
    if isinstance(expression, Raw):
        column = table[expression.label]
        return column if column.kind == expression.kind else _conformed(column, expression, table)
    if isinstance(expression, Fixed):
        return column_of(expression.scalars, expression.kind)
    operands = [evaluate(operand, table) for operand in expression.operands]
    try:
        return FUNCTIONS[expression.function].apply(*operands, **expression.settings)
    except UnseenError as unseen:
        raise unseen_level(expression.operands[unseen.operand].label, unseen, table) from None


def evaluate_column(expression: Expression, table: Table) -> Column:
    """One value for each row, from an expression that is known not to be a matrix."""
    column = cast(Column, evaluate(expression, table))
    return column.take(np.zeros(table.rows, np.intp)) if isinstance(expression, Fixed) else column


def raw_columns(expression: Expression) -> Iterator[Raw]:
    """The columns that an expression reads."""
    if isinstance(expression, Raw):
        yield expression
    elif isinstance(expression, Applied):
        for operand in expression.operands:
            yield from raw_columns(operand)


def column_behind(expression: Expression) -> Raw | None:
    """The column whose levels these are, with their names and in their order, if there is one."""
    while isinstance(expression, Applied):
        if FUNCTIONS[expression.function].keeps != "levels" or {"levels", "labels"} & {
            *expression.options
        }:
            return None
        expression = expression.operands[0]
    return expression if isinstance(expression, Raw) else None


def columns_of(expression: Expression) -> tuple[str, ...]:
    """The names of those columns, each once."""
    if isinstance(expression, Raw):
        return (expression.label,)
    return tuple(dict.fromkeys(raw.label for raw in raw_columns(expression)))


def is_matrix(expression: Expression) -> bool:
    """Whether an expression gives a `Matrix`, even one of a single column."""
    return isinstance(expression, Applied) and expression.width is not None


def width_of(expression: Expression) -> int:
    """The number of values that an expression has in each row."""
    return expression.width or 1 if isinstance(expression, Applied) else 1


def probe(expression: Expression) -> Column:
    """The values of what is fixed, and no rows of what is not."""
    return column_of(expression.scalars if isinstance(expression, Fixed) else (), expression.kind)


def unseen_level(label: str, unseen: UnseenError, table: Table) -> DataError:
    """The error for a level that the model has no coefficient for."""
    return DataError(
        f"{label!r} has the level {unseen.level!r} (first: {table.first_row(unseen.where)}), "
        f"which the model has not seen.{suggestion(unseen.level, unseen.known)} "
        f"The levels it knows are {listing(map(repr, unseen.known))}."
    )


def truly_missing(expression: Expression, table: Table) -> Booleans:
    """The rows that lack a value because the data do, or the formula says so.

    The other rows without a value had theirs destroyed, as by ``log(-1)``.
    """
    if not isinstance(expression, Applied):
        return evaluate_column(expression, table).missing()
    missing = evaluate(expression, table).missing()
    if expression.function == "ifelse":
        test, yes, no = (truly_missing(operand, table) for operand in expression.operands)
        chosen = cast(Numbers, evaluate_column(expression.operands[0], table))
        return missing & np.where(chosen.missing(), test, np.where(chosen.values != 0, yes, no))
    excused = np.zeros(table.rows, dtype=bool)
    for operand in _single_valued(expression):
        excused |= truly_missing(operand, table)
        if FUNCTIONS[expression.function].omits:
            excused |= ~evaluate(operand, table).missing()
    return missing & excused


def culprit(expression: Expression, row: Table) -> Expression:
    """The innermost expression that gives no finite value, in a table of one such row."""
    if not isinstance(expression, Applied):
        return expression
    operands = _single_valued(expression)
    if expression.function == "ifelse":
        test = cast(Numbers, evaluate(operands[0], row)).values[0]
        operands = [operands[0 if np.isnan(test) else 1 if test else 2]]
    for operand in operands:
        value = evaluate(operand, row)
        if (value.missing() | infinite(value)).any():
            return culprit(operand, row)
    return expression


def _single_valued(expression: Applied) -> list[Expression]:
    """The operands that have a value in each row, as the list after ``%in%`` has not."""
    return [
        operand
        for operand in expression.operands
        if not isinstance(operand, Fixed) or len(operand.scalars) == 1
    ]


def _conformed(column: Column, raw: Raw, table: Table) -> Column:
    """New data's column as the kind that was fitted, if its values leave no doubt."""
    if raw.kind in FACTOR_KINDS:
        factor = column.factor
        return Factor(factor.codes, factor.levels, cast(FactorKind, raw.kind))
    kind = cast(Any, raw.kind)
    if isinstance(column, Factor):
        converted = parsed(column, kind)
    elif {column.kind, kind} == {"number", "boolean"}:
        converted = Numbers(column.values, kind)
    else:
        converted = Numbers(np.full(table.rows, np.nan), kind)
    wrong = ~np.isin(converted.values, (0, 1)) if kind == "boolean" else converted.missing()
    wrong &= ~column.missing()
    if wrong.any():
        example = column.take(np.flatnonzero(wrong)[:1]).factor
        raise DataError(
            f"{raw.label!r} held {DESCRIPTIONS[kind]} when the model was fitted, but here it "
            f"holds {DESCRIPTIONS[column.kind]}, such as {example.levels[example.codes[0]]!r}, in "
            f"{counted(wrong.sum(), 'row')} (first: {table.first_row(wrong)}). Convert the "
            f"column to {DESCRIPTIONS[kind]}."
        )
    return converted
