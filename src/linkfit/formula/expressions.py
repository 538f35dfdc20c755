"""Expressions: the variables of a formula in a form that can be evaluated on any table.

`binding` makes an `Expression` from a parsed node. It holds everything that was learned from the
training data, such as knots and levels, as R's ``predvars`` do. This module evaluates expressions,
finds the rows where their values are invalid, and makes placeholders for them.

Placeholders save passes over data that are not in memory. ``scale(x)`` is missing exactly where
``x`` is, and ``factor(k)`` has the levels of ``k`` under other names. So the complete rows, and the
levels in them, can be counted from ``x`` and ``k``, in the same pass that learns those functions.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, cast

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import FACTOR_KINDS, Column, Factor, FactorKind, Kind, Numbers
from linkfit.data.table import TableChunk
from linkfit.errors import DataError, counted, listing, suggestion
from linkfit.formula.parser import FunctionCall, Node, quote_name, strip_parentheses
from linkfit.formula.registry import COMPUTED, FUNCTIONS, canonical_name
from linkfit.formula.values import (
    KIND_NAMES,
    LevelCounts,
    Scalar,
    UnseenLevelError,
    Value,
    column_of,
    infinite_rows,
    parse_levels,
)
from linkfit.messages import mention


@dataclass(frozen=True)
class DataColumn:
    """A column of the data. ``label`` is its name, and ``kind`` its type in the training data."""

    label: str
    kind: Kind


@dataclass(frozen=True)
class OptionalColumn(DataColumn):
    """A column that is missing in every row of a table that lacks it."""


@dataclass(frozen=True)
class FixedValues:
    """Values that are the same in all rows: a literal, a list, or a summary such as ``mean(x)``."""

    label: str
    kind: Kind
    scalars: tuple[Scalar, ...]


@dataclass(frozen=True)
class Transform:
    """A function applied row by row to other expressions. ``settings`` holds what it learned."""

    label: str
    kind: Kind
    function: str
    operands: tuple["Expression", ...]
    settings: Mapping[str, Any] = field(hash=False)
    width: int | None = None
    """The number of columns, if the result is a matrix."""

    options: tuple[str, ...] = field(default=(), compare=False)
    """The names of the options given in the formula. A saved model does not keep them."""


Expression: TypeAlias = DataColumn | FixedValues | Transform


def evaluate(expression: Expression, table: TableChunk) -> Value:
    """Evaluate an expression in each row of a table. Fixed values are not repeated by row."""
    if isinstance(expression, DataColumn):
        if isinstance(expression, OptionalColumn) and expression.label not in table:
            return column_of([None], expression.kind).take(np.zeros(table.rows, np.intp))
        column = table[expression.label]
        return (
            column
            if column.kind == expression.kind
            else _convert_to_fitted_kind(column, expression, table)
        )
    if isinstance(expression, FixedValues):
        return column_of(expression.scalars, expression.kind)
    operands = [evaluate(operand, table) for operand in expression.operands]
    try:
        return FUNCTIONS[expression.function].apply(*operands, **expression.settings)
    except UnseenLevelError as unseen:
        raise unseen_level_error(expression.operands[unseen.operand].label, unseen, table) from None


def evaluate_column(expression: Expression, table: TableChunk) -> Column:
    """Evaluate an expression that is not a matrix, repeating a fixed value in every row."""
    column = cast(Column, evaluate(expression, table))
    return (
        column.take(np.zeros(table.rows, np.intp))
        if isinstance(expression, FixedValues)
        else column
    )


def _convert_to_fitted_kind(column: Column, raw: DataColumn, table: TableChunk) -> Column:
    """Convert a column of new data to its type in the training data, or raise if it cannot be."""
    if raw.kind in FACTOR_KINDS:
        factor = column.factor
        return Factor(factor.codes, factor.levels, cast(FactorKind, raw.kind))
    kind = cast(Any, raw.kind)
    if isinstance(column, Factor):
        converted = parse_levels(column, kind)
    elif {column.kind, kind} == {"number", "boolean"}:
        converted = Numbers(column.values, kind)
    else:
        converted = Numbers(np.full(table.rows, np.nan), kind)
    wrong = ~np.isin(converted.values, (0, 1)) if kind == "boolean" else converted.missing()
    wrong &= ~column.missing()
    if wrong.any():
        example = column.take(np.flatnonzero(wrong)[:1]).factor
        raise DataError(
            f"{raw.label!r} held {KIND_NAMES[kind]} when the model was fitted, but here it "
            f"holds {KIND_NAMES[column.kind]}, such as {example.levels[example.codes[0]]!r}, in "
            f"{counted(wrong.sum(), 'row')} (first: {table.first_row(wrong)}). Convert the "
            f"column to {KIND_NAMES[kind]}."
        )
    return converted


def raw_columns(expression: Expression) -> Iterator[DataColumn]:
    """Yield the data columns that an expression reads."""
    if isinstance(expression, DataColumn):
        yield expression
    elif isinstance(expression, Transform):
        for operand in expression.operands:
            yield from raw_columns(operand)


def source_column(expression: Expression) -> DataColumn | None:
    """The data column whose levels an expression has, unless the formula lists or renames them."""
    while isinstance(expression, Transform):
        if FUNCTIONS[expression.function].keeps != "levels" or {"levels", "labels"} & {
            *expression.options
        }:
            return None
        expression = expression.operands[0]
    return expression if isinstance(expression, DataColumn) else None


def columns_of(expression: Expression) -> tuple[str, ...]:
    """The distinct names of the data columns that an expression reads."""
    if isinstance(expression, DataColumn):
        return (expression.label,)
    return tuple(dict.fromkeys(raw.label for raw in raw_columns(expression)))


def is_matrix(expression: Expression) -> bool:
    """Whether an expression gives a `Matrix`, even one of a single column."""
    return isinstance(expression, Transform) and expression.width is not None


def width_of(expression: Expression) -> int:
    """The number of columns that an expression gives."""
    return expression.width or 1 if isinstance(expression, Transform) else 1


def prototype(expression: Expression) -> Column:
    """A column of the expression's type that needs no data: its fixed values, or else no rows."""
    return column_of(
        expression.scalars if isinstance(expression, FixedValues) else (), expression.kind
    )


def unseen_level_error(label: str, unseen: UnseenLevelError, table: TableChunk) -> DataError:
    """Make the error for a level that was not in the training data."""
    return DataError(
        f"{label!r} has the level {unseen.level!r} (first: {table.first_row(unseen.where)}), "
        f"which the model has not seen.{suggestion(unseen.level, unseen.known)} "
        f"The levels it knows are {listing(map(repr, unseen.known))}."
    )


_USUAL_REMEDY = "Correct or remove those rows, or say what they should be with ifelse()."


@dataclass(frozen=True)
class RowFault:
    """An invalid value of one variable: what is wrong, in how many rows, and the first of them."""

    variable: str
    problem: str
    remedy: str
    count: int
    first: str


def find_non_finite(
    expression: Expression, value: Value, table: TableChunk, among: Booleans
) -> Iterator[RowFault]:
    """Find infinite or undefined values in the rows ``among``, which excludes missing data."""
    wrong = among & (value.missing() | infinite_rows(value))
    if not wrong.any():
        return
    row = table.take([int(wrong.argmax())])
    cause = _find_cause(expression, row)
    what = "is infinite" if infinite_rows(evaluate(cause, row)).any() else "is undefined"
    remedy = "Correct those values, or make them missing to leave the rows out."
    if isinstance(cause, Transform):
        remedy = FUNCTIONS[cause.function].remedy or _USUAL_REMEDY
    problem = f"{cause.label!r} {what}"
    yield RowFault(expression.label, problem, remedy, int(wrong.sum()), table.first_row(wrong))


def find_invalid_values(expression: Expression, value: Value, table: TableChunk) -> list[RowFault]:
    """Find an expression's infinite or undefined values, even in rows that others leave out."""
    if value.clean:
        return []
    return list(find_non_finite(expression, value, table, ~missing_in_data(expression, table)))


def find_invalid_weights(
    role: str, expression: Expression, values: Floats, table: Callable[[], TableChunk]
) -> Iterator[RowFault]:
    """Find invalid weights, frequencies, times or event indicators."""
    checks, label = [], expression.label
    if role in ("weights", "frequency"):
        checks.append((values < 0, "negative", f"The {role} must be 0 or more."))
    if role == "frequency":
        remedy = f"A frequency counts identical rows; other weights go in {mention('weights')}."
        checks.append((values > np.floor(values), "not a whole number", remedy))
    if role == "time":
        remedy = "Number the visits, or count the time in a smaller unit, such as days."
        checks.append((values > np.floor(values), "not a whole number", remedy))
    if role == "event":
        term = quote_name(label) if isinstance(expression, DataColumn) else label
        example = f"{term} == {np.nanmax(values, initial=1):.15g}"
        remedy = f"Say which rows had the event, as in {mention('event', example)}."
        if label == "(event)":  # an array, which no formula can name
            remedy = "Give 1 where the event happened, and 0 where the time is censored."
        checks.append(((values * (values - 1) != 0) & ~np.isnan(values), "neither 0 nor 1", remedy))
    for wrong, what, remedy in checks:
        if wrong.any():
            problem, count = f"{label!r} is {what}", int(wrong.sum())
            yield RowFault(f"{role} {what}", problem, remedy, count, table().first_row(wrong))


def merge_faults(left: list[RowFault], right: list[RowFault]) -> list[RowFault]:
    """Merge the faults of two chunks: keep each variable's first, and add up the row counts."""
    found: dict[str, RowFault] = {}
    for fault in left + right:
        first = found.get(fault.variable)
        found[fault.variable] = replace(first, count=first.count + fault.count) if first else fault
    return list(found.values())


def raise_first_fault(faults: list[RowFault], rows: int | None = None) -> None:
    """Raise a `DataError` for the first fault, if there is one."""
    if faults:
        fault, count = faults[0], faults[0].count
        extent = counted(count, "row") if rows is None else f"{count:,} of {counted(rows, 'row')}"
        raise DataError(f"{fault.problem} in {extent} (first: {fault.first}). {fault.remedy}")


def missing_in_data(expression: Expression, table: TableChunk) -> Booleans:
    """Which rows are missing because the data are, or because the formula makes them NA.

    Any other row without a value comes from an undefined result, such as ``log(-1)``, and is an
    error.
    """
    if not isinstance(expression, Transform):
        return evaluate_column(expression, table).missing()
    missing = evaluate(expression, table).missing()
    if expression.function == "ifelse":
        test, yes, no = (missing_in_data(operand, table) for operand in expression.operands)
        chosen = cast(Numbers, evaluate_column(expression.operands[0], table))
        return missing & np.where(chosen.missing(), test, np.where(chosen.values != 0, yes, no))
    explained = np.zeros(table.rows, dtype=bool)
    for operand in _single_valued(expression):
        explained |= missing_in_data(operand, table)
        if FUNCTIONS[expression.function].omits:
            explained |= ~evaluate(operand, table).missing()
    return missing & explained


def _find_cause(expression: Expression, row: TableChunk) -> Expression:
    """Find the innermost expression that has no finite value, given a table of one such row."""
    if not isinstance(expression, Transform):
        return expression
    operands = _single_valued(expression)
    if expression.function == "ifelse":
        test = cast(Numbers, evaluate(operands[0], row)).values[0]
        operands = [operands[0 if np.isnan(test) else 1 if test else 2]]
    for operand in operands:
        value = evaluate(operand, row)
        if (value.missing() | infinite_rows(value)).any():
            return _find_cause(operand, row)
    return expression


def _single_valued(expression: Transform) -> list[Expression]:
    """The operands that have one value in each row: all but the list after ``%in%``."""
    return [
        operand
        for operand in expression.operands
        if not isinstance(operand, FixedValues) or len(operand.scalars) == 1
    ]


_PLACEHOLDERS = {"levels": "(levels)", "rows": "(+)"}


def simplify_to_placeholder(expression: Expression) -> Expression:
    """Simplify an expression, keeping its label, its complete rows and its innermost levels."""
    if (keeps := _keeps(expression)) is None:
        return expression
    assert isinstance(expression, Transform)
    inner = strip_relabelling(expression) if keeps == "levels" else expression.operands[0]
    return make_placeholder(expression.label, keeps, inner)


def predict_placeholder(node: Node) -> tuple[str, Node] | None:
    """Predict, before a call is learned, what it `keeps` and from which inner node."""
    function = (
        FUNCTIONS.get(canonical_name(node.function)) if isinstance(node, FunctionCall) else None
    )
    if function is None or function.keeps is None:
        return None
    assert isinstance(node, FunctionCall)
    inner = strip_parentheses(function.match(node.arguments)[0][0])
    deeper = predict_placeholder(inner)
    return deeper if deeper and deeper[0] == function.keeps == "levels" else (function.keeps, inner)


def accepts_operand(keeps: str, inner: Expression) -> bool:
    """Whether a function that `keeps` rows or levels accepts this operand."""
    is_column = not isinstance(inner, FixedValues) and not is_matrix(inner)
    return is_column and (keeps == "levels" or inner.kind not in FACTOR_KINDS)


def make_placeholder(label: str, keeps: str, inner: Expression) -> Transform:
    """Make the placeholder for a function that keeps the rows or the levels of ``inner``."""
    return Transform(
        label, "text" if keeps == "levels" else "number", _PLACEHOLDERS[keeps], (inner,), {}
    )


def strip_relabelling(expression: Expression) -> Expression:
    """Remove the outer functions that only rename or reorder levels, such as ``relevel()``."""
    while isinstance(expression, Transform) and _keeps(expression) == "levels":
        expression = expression.operands[0]
    return expression


def relabel(expression: Expression, levels: tuple[str, ...]) -> Factor:
    """Apply an expression's renaming and reordering to these levels of its innermost operand."""
    if not isinstance(expression, Transform) or FUNCTIONS[expression.function].keeps != "levels":
        return Factor(np.arange(len(levels)), levels)
    return _apply_to_factor(expression, relabel(expression.operands[0], levels))


def relabel_counts(expression: Expression, tally: LevelCounts) -> LevelCounts:
    """Convert level counts from `strip_relabelling` of an expression to the expression's own."""
    if not isinstance(expression, Transform) or _keeps(expression) != "levels":
        return tally
    inner = relabel_counts(expression.operands[0], tally)
    used = np.flatnonzero(inner.counts)
    factor = _apply_to_factor(expression, Factor(used, inner.levels))
    counts = factor.weighted_counts(inner.counts[used].astype(np.float64))
    return LevelCounts(expression.label, factor.kind, factor.levels, counts)


def _apply_to_factor(expression: Transform, operand: Factor) -> Factor:
    value = FUNCTIONS[expression.function].apply(operand, **expression.settings)
    assert isinstance(value, Factor)
    return value


def _keeps(expression: Expression) -> str | None:
    """What this call `keeps`, given its settings: dropped levels or overflow can lose rows."""
    if not isinstance(expression, Transform):
        return None
    leaves_out_levels = None in (expression.settings.get("labels") or ())
    may_overflow = expression.function == "poly" and "norms" not in expression.settings
    return None if leaves_out_levels or may_overflow else FUNCTIONS[expression.function].keeps


def computed(
    label: str,
    function: Callable[..., Value],
    operands: Sequence[Expression],
    width: int | None = None,
    kind: Kind = "number",
) -> Transform:
    """An expression that calls a function with the values of its operands."""
    return Transform(label, kind, COMPUTED, tuple(operands), {"function": function}, width)
