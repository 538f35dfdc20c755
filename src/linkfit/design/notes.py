"""What a summary should say of the formula."""

from collections.abc import Iterable, Iterator

from linkfit.design.expression import Applied, Expression, Fixed, Raw
from linkfit.design.part import Part
from linkfit.design.syntax import quoted
from linkfit.design.values import LEVELLED_KINDS

_UNITS = {
    "date": "is counted in days since 1970-01-01",
    "instant": "is counted in days since 1970-01-01 UTC",
    "duration": "is counted in days",
}


def notes_on_units(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Sentences on the units of dates and durations."""
    timed = (each for one in expressions if one.kind not in LEVELLED_KINDS for each in _timed(one))
    return tuple(dict.fromkeys(map(_on_unit, timed)))


def _timed(expression: Expression) -> Iterator[Expression]:
    """The times whose unit an expression's numbers depend on, unless it names the unit itself."""
    if expression.kind in _UNITS:
        yield expression
    elif isinstance(expression, Applied) and "per_day" not in expression.settings:
        for operand in expression.operands:
            yield from () if isinstance(operand, Fixed) else _timed(operand)


def _on_unit(time: Expression) -> str:
    sentence = f"{time.label!r} {_UNITS[time.kind]}."
    if time.kind != "duration":
        return sentence
    term = quoted(time.label) if isinstance(time, Raw) else time.label
    return f"{sentence} For another unit, write as.numeric({term}, units='hours')."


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
