"""Where a design mentions each raw variable, so that no tool searches it once for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import finalize

from linkfit.design.design import Design
from linkfit.design.expression import Expression, raw_columns


@dataclass(frozen=True)
class Mentions:
    """Those of one variable."""

    place: int
    """Its own among the variables."""

    readers: dict[str, Expression] = field(default_factory=dict)
    """The predictors and offsets that read it."""

    terms: dict[str, list[int]] = field(default_factory=dict)
    """For each formula that has it in some terms, their places."""


_FOUND: dict[int, Mapping[str, Mentions]] = {}  # by identity, as a design has no hash


def mentions(design: Design) -> Mapping[str, Mentions]:
    """Those of every variable. They are kept for as long as the design is."""
    if (key := id(design)) not in _FOUND:
        _FOUND[key] = _search(design)
        finalize(design, _FOUND.pop, key, None)
    return _FOUND[key]


def _search(design: Design) -> dict[str, Mentions]:
    found = {name: Mentions(place) for place, name in enumerate(design.variables)}
    for key, expression in design.new_inputs.expressions.items():
        for raw in raw_columns(expression):
            found[raw.label].readers[key] = expression
    for formula, part in design.parts.items():
        for place, term in enumerate(part.terms):
            for name in term.variables:
                found[name].terms.setdefault(formula, []).append(place)
    return found
