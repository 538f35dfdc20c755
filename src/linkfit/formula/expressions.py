"""Expressions that are ready to evaluate on any table, and the invalid values that they may give.

What can be told of a variable before the functions around it are learned.

``scale(x)`` is missing just where ``x`` is, and ``factor(k)`` has the levels of ``k`` under other
names. So the complete rows, and the levels in them, are counted in the pass that learns those
functions, and without evaluating them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, cast

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import FACTOR_KINDS, Column, Factor, FactorKind, Kind, Numbers
from linkfit.data.table import Table
from linkfit.errors import DataError, counted, listing, suggestion
from linkfit.formula.parser import Call, Node, quoted, ungrouped
from linkfit.formula.registry import FUNCTIONS, usual_name
from linkfit.formula.values import (
    DESCRIPTIONS,
    Scalar,
    Tally,
    UnseenError,
    Value,
    column_of,
    infinite,
    parsed,
)
from linkfit.messages import mention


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


_STAND_INS = {"levels": "(levels)", "rows": "(+)"}


def outline(expression: Expression) -> Expression:
    """An expression with the same label, complete rows and `core`, and no more than that needs."""
    if (keeps := _keeps(expression)) is None:
        return expression
    assert isinstance(expression, Applied)
    inner = core(expression) if keeps == "levels" else expression.operands[0]
    return stand_in(expression.label, keeps, inner)


def likely_outline(node: Node) -> tuple[str, Node] | None:
    """What a call keeps of which node inside it, if learning it brings no surprise."""
    function = FUNCTIONS.get(usual_name(node.function)) if isinstance(node, Call) else None
    if function is None or function.keeps is None:
        return None
    assert isinstance(node, Call)
    inner = ungrouped(function.match(node.arguments)[0][0])
    deeper = likely_outline(inner)
    return deeper if deeper and deeper[0] == function.keeps == "levels" else (function.keeps, inner)


def can_stand_in(keeps: str, inner: Expression) -> bool:
    """Whether a function that keeps rows or levels could take this operand at all."""
    is_column = not isinstance(inner, Fixed) and not is_matrix(inner)
    return is_column and (keeps == "levels" or inner.kind not in FACTOR_KINDS)


def stand_in(label: str, keeps: str, inner: Expression) -> Applied:
    """The outline of a function that keeps the rows or the levels of an expression."""
    return Applied(
        label, "text" if keeps == "levels" else "number", _STAND_INS[keeps], (inner,), {}
    )


def core(expression: Expression) -> Expression:
    """What is left when the functions that only rename and reorder its levels are taken off."""
    while isinstance(expression, Applied) and _keeps(expression) == "levels":
        expression = expression.operands[0]
    return expression


def relabelled(expression: Expression, levels: tuple[str, ...]) -> Factor:
    """What functions that keep levels make of each of these levels of the innermost operand."""
    if not isinstance(expression, Applied) or FUNCTIONS[expression.function].keeps != "levels":
        return Factor(np.arange(len(levels)), levels)
    return _applied(expression, relabelled(expression.operands[0], levels))


def tally_from_core(expression: Expression, tally: Tally) -> Tally:
    """An expression's tally, given that of its `core`."""
    if not isinstance(expression, Applied) or _keeps(expression) != "levels":
        return tally
    inner = tally_from_core(expression.operands[0], tally)
    used = np.flatnonzero(inner.counts)
    factor = _applied(expression, Factor(used, inner.levels))
    counts = factor.weighted_counts(inner.counts[used].astype(np.float64))
    return Tally(expression.label, factor.kind, factor.levels, counts)


def _applied(expression: Applied, operand: Factor) -> Factor:
    value = FUNCTIONS[expression.function].apply(operand, **expression.settings)
    assert isinstance(value, Factor)
    return value


def _keeps(expression: Expression) -> str | None:
    if not isinstance(expression, Applied):
        return None
    leaves_out_levels = None in (expression.settings.get("labels") or ())
    may_overflow = expression.function == "poly" and "norms" not in expression.settings
    return None if leaves_out_levels or may_overflow else FUNCTIONS[expression.function].keeps


_USUAL_REMEDY = "Correct or remove those rows, or say what they should be with ifelse()."


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with some rows of one variable."""

    variable: str
    problem: str
    remedy: str
    count: int
    first: str


def non_finite(
    expression: Expression, value: Value, table: Table, among: Booleans
) -> Iterator[Fault]:
    """Rows where a value is infinite or was destroyed. ``among`` leaves out the truly missing."""
    wrong = among & (value.missing() | infinite(value))
    if not wrong.any():
        return
    row = table.take([int(wrong.argmax())])
    cause = culprit(expression, row)
    what = "is infinite" if infinite(evaluate(cause, row)).any() else "is undefined"
    remedy = "Correct those values, or make them missing to leave the rows out."
    if isinstance(cause, Applied):
        remedy = FUNCTIONS[cause.function].remedy or _USUAL_REMEDY
    problem = f"{cause.label!r} {what}"
    yield Fault(expression.label, problem, remedy, int(wrong.sum()), table.first_row(wrong))


def unusable(expression: Expression, value: Value, table: Table) -> list[Fault]:
    """Rows where an expression is infinite or destroyed, whatever other variables hold."""
    if value.clean:
        return []
    return list(non_finite(expression, value, table, ~truly_missing(expression, table)))


def bad_weights(
    role: str, expression: Expression, values: Floats, table: Callable[[], Table]
) -> Iterator[Fault]:
    """Rows whose weight, frequency or event cannot be one."""
    checks, label = [], expression.label
    if role in ("weights", "frequency"):
        checks.append((values < 0, "negative", f"The {role} must be 0 or more."))
    if role == "frequency":
        remedy = f"A frequency counts identical rows; other weights go in {mention('weights')}."
        checks.append((values > np.floor(values), "not a whole number", remedy))
    if role == "event":
        term = quoted(label) if isinstance(expression, Raw) else label
        example = f"{term} == {np.nanmax(values, initial=1):.15g}"
        remedy = f"Say which rows had the event, as in {mention('event', example)}."
        if label == "(event)":  # an array, which no formula can name
            remedy = "Give 1 where the event happened, and 0 where the time is censored."
        checks.append(((values * (values - 1) != 0) & ~np.isnan(values), "neither 0 nor 1", remedy))
    for wrong, what, remedy in checks:
        if wrong.any():
            problem, count = f"{label!r} is {what}", int(wrong.sum())
            yield Fault(f"{role} {what}", problem, remedy, count, table().first_row(wrong))


def merged(left: list[Fault], right: list[Fault]) -> list[Fault]:
    """The faults of two chunks: the first of each variable, with the rows of all."""
    found: dict[str, Fault] = {}
    for fault in left + right:
        first = found.get(fault.variable)
        found[fault.variable] = replace(first, count=first.count + fault.count) if first else fault
    return list(found.values())


def refuse(faults: list[Fault], rows: int | None = None) -> None:
    """Raise the first fault, if there is one."""
    if faults:
        fault, count = faults[0], faults[0].count
        extent = counted(count, "row") if rows is None else f"{count:,} of {counted(rows, 'row')}"
        raise DataError(f"{fault.problem} in {extent} (first: {fault.first}). {fault.remedy}")
