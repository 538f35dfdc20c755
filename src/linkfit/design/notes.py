"""What a summary should say of the formula."""

from collections.abc import Iterable, Iterator

from linkfit.design.expression import Expression, raw_columns
from linkfit.design.part import Part
from linkfit.design.values import LEVELLED_KINDS

_UNITS = {
    "date": "is counted in days since 1970-01-01",
    "instant": "is counted in days since 1970-01-01 UTC",
    "duration": "is counted in days",
}


def notes_on_units(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Sentences on the units of dates and durations."""
    timed = [
        each
        for expression in expressions
        if expression.kind not in LEVELLED_KINDS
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
