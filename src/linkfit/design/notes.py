"""Notes on how a formula was read: the units of times, and curves that have no main effect."""

from collections.abc import Iterable, Iterator

from linkfit.design.model_matrix import ModelMatrixSpec
from linkfit.formula.expressions import DataColumn, Expression, FixedValues, Transform
from linkfit.formula.parser import quote_name
from linkfit.formula.values import LEVELLED_KINDS

_UNITS = {
    "date": "is counted in days since 1970-01-01",
    "instant": "is counted in days since 1970-01-01 UTC",
    "duration": "is counted in days",
}


def notes_on_units(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Write notes on the units of dates and durations."""
    timed = (
        each for one in expressions if one.kind not in LEVELLED_KINDS for each in _find_times(one)
    )
    return tuple(dict.fromkeys(map(_unit_note, timed)))


def _find_times(expression: Expression) -> Iterator[Expression]:
    """Yield the dates and durations whose unit affects an expression that does not name one."""
    if expression.kind in _UNITS:
        yield expression
    elif isinstance(expression, Transform) and "per_day" not in expression.settings:
        for operand in expression.operands:
            yield from () if isinstance(operand, FixedValues) else _find_times(operand)


def _unit_note(time: Expression) -> str:
    sentence = f"{time.label!r} {_UNITS[time.kind]}."
    if time.kind != "duration":
        return sentence
    term = quote_name(time.label) if isinstance(time, DataColumn) else time.label
    return f"{sentence} For another unit, write as.numeric({term}, units='hours')."


def notes_on_smooths(parts: Iterable[ModelMatrixSpec]) -> Iterator[str]:
    """Write a note for each factor that has a curve at each level, but no main effect."""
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
                    f"in shape but not in mean. To let their means differ, add + {smooth.by}."
                )
