"""Values that no model can use. They are counted over all chunks before they are reported."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.table import Table
from linkfit.design.expression import Applied, Expression, Raw, culprit, evaluate, truly_missing
from linkfit.design.functions import FUNCTIONS
from linkfit.design.syntax import quoted
from linkfit.design.values import Value, infinite
from linkfit.errors import DataError, counted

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
        remedy = "A frequency counts identical rows; other weights go in weights=."
        checks.append((values > np.floor(values), "not a whole number", remedy))
    if role == "event":
        term = quoted(label) if isinstance(expression, Raw) else label
        example = f"{term} == {np.nanmax(values, initial=1):.15g}"
        remedy = f"Say which rows had the event, as in event={example!r}."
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
