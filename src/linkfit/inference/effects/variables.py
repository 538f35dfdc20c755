"""How a raw variable enters a model, and so whether it has a slope or levels to compare."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit.data.columns import FACTOR_KINDS, Column, Factor, in_order, label_of
from linkfit.design import limits
from linkfit.design.design import Design
from linkfit.design.expression import Applied, Expression, Raw, evaluate_column, raw_columns
from linkfit.design.values import column_of, scalars_of
from linkfit.errors import NotApplicableError, OptionError, listing, suggestion
from linkfit.inference.effects.mentions import mentions
from linkfit.inference.effects.population import Cell, Population, table_of

MOVED = "(moved)"
"""The column that stands in for a variable wherever a formula is continuous in it."""

MOST_STEPS = 50
"""A rounded number with more steps than this is compared between its extremes."""

LISTS = (list, tuple, pd.Index)
"""The forms in which several names may be given."""

_ROUNDINGS = {"floor", "ceiling", "round", "trunc", "sign", "as.integer", "as.Date", "cut"}


class Levels(NamedTuple):
    """Values of a variable, the reference first, and what to call them."""

    values: Column
    labels: Sequence[str]

    @staticmethod
    def of(values: Column) -> "Levels":
        """Values that are called what they are."""
        return Levels(values, [str(label) for label in scalars_of(values.factor)])


@dataclass(frozen=True)
class Usage:
    """One raw variable, with every predictor and offset that reads it."""

    design: Design
    name: str
    readers: Mapping[str, Expression]

    @staticmethod
    def of(design: Design, name: object) -> "Usage":
        """The variable of this name, which the model must have."""
        if not isinstance(name, str) or name not in design.variables:
            known = listing(map(repr, design.variables)) or "none"
            raise OptionError(
                f"The model has no variable {name!r}.{suggestion(str(name), design.variables)} "
                f"Name a column of the data, not a term. The model's are {known}."
            )
        return Usage(design, name, mentions(design)[name].readers)

    @property
    def raw(self) -> Raw:
        """The column itself."""
        return Raw(self.name, self.design.variables[self.name].kind)

    @property
    def number(self) -> Expression | None:
        """The variable as a number: itself, or the conversion that the formula makes of it."""
        if self.raw.kind not in FACTOR_KINDS:
            return self.raw
        own = (node for node in self._nodes() if _names(node) == {self.name})
        return next((node for node in own if node.kind not in {*FACTOR_KINDS, "boolean"}), None)

    @property
    def moving(self) -> dict[str, Expression]:
        """The readers that vary continuously, with their steps held still: see `MOVED`."""
        number = self.number
        found = {key: _moving(each, number) for key, each in self.readers.items()}
        return {key: each for key, each in found.items() if each is not None}

    @property
    def jumps(self) -> bool:
        """Whether some reader has a step in it."""
        number = self.number
        steps = (node for node in self._nodes() if _is_step(node) and node != number)
        return any(self.name in _names(step) for step in steps)

    @property
    def companions(self) -> list[str]:
        """The other variables that share a term or an offset with it."""
        found, parts = mentions(self.design), self.design.parts
        terms = (parts[part].terms[k] for part, own in found[self.name].terms.items() for k in own)
        names = {name for term in terms for name in term.variables}
        names = names.union(*map(_names, self.readers.values())) - {self.name}
        return sorted(names, key=lambda name: found[name].place)

    @property
    def is_plain(self) -> bool:
        """Whether it only ever enters as itself and alone, so that its slope is constant."""
        return not self.companions and all(isinstance(e, Raw) for e in self.readers.values())

    def as_number(self) -> Expression:
        """The `number`, where there is no other way to vary the variable."""
        if (number := self.number) is None:
            raise NotApplicableError(
                f"{self.name!r} is not a number, and has too many values to take them all. "
                f"Choose some, as in {{{self.name!r}: ['a', 'b']}}."
            )
        return number

    def levels(self, population: Population) -> Levels | None:
        """What to compare, for a variable that has no slope; otherwise None."""
        if levels := self.design.variables[self.name].levels:
            return Levels(Factor.of(np.arange(len(levels)), levels), levels)
        if self.raw.kind == "number" and population.is_indicator(self.raw):
            return Levels.of(column_of([0.0, 1.0], "number"))
        return None if self.moving else self._steps(population)

    def _nodes(self) -> Iterator[Expression]:
        return (node for reader in self.readers.values() for node in _inside_out(reader))

    def _steps(self, population: Population) -> Levels:
        """A value from each stretch over which the model is flat."""
        found = [step for reader in self.readers.values() for step in _own_steps(reader, self.name)]
        steps = list({step.label: step for step in found}.values())
        most = limits.VALUES if all(s.kind in FACTOR_KINDS for s in steps) else MOST_STEPS
        cells = None if self.raw in steps else population.cells(steps, most)
        if cells is None or len(cells) < 2:
            return self._extremes(population)
        order = ordered_cells(self.design, steps, cells)
        values = [scalars_of(cells[cell][self.name])[0] for cell in order]
        labels = [" & ".join(map(_step_label, steps, cell)) for cell in order]
        return Levels(column_of(values, self.raw.kind), labels)

    def _extremes(self, population: Population) -> Levels:
        number = self.as_number()
        found = population.summary(number)
        ends = found.low, found.high
        return Levels(column_of(ends, number.kind), [label_of(end, number.kind) for end in ends])


def chosen(design: Design, variables: object) -> dict[str, Any]:
    """Variables given by name, in a list or as a mapping, each with its values or None."""
    if isinstance(variables, Mapping):
        return {Usage.of(design, name).name: values for name, values in variables.items()}
    if isinstance(variables, LISTS):
        return {name: v for each in variables for name, v in chosen(design, each).items()}
    return {Usage.of(design, variables).name: None}


def in_terms(design: Design) -> list[str]:
    """The variables that have coefficients, as those that only make an offset have not."""
    return [name for name, found in mentions(design).items() if found.terms]


def ordered_cells(
    design: Design, expressions: Sequence[Expression], cells: Mapping[Cell, Mapping[str, Column]]
) -> list[Cell]:
    """Cells in the order of the model's levels, or else of the data's. Missing comes last."""
    known = {name: variable.levels for name, variable in design.variables.items()}
    known |= {key: p.levels for part in design.parts.values() for key, p in part.factors.items()}
    ranks = []
    for place, expression in enumerate(expressions):
        order = list(known.get(expression.label) or ())
        if expression.kind in ("categorical", "ordered"):
            order += evaluate_column(expression, table_of(next(iter(cells.values())))).factor.levels
        order += in_order({level for cell in cells if (level := cell[place]) is not None})
        ranks.append({level: rank for rank, level in enumerate(dict.fromkeys([*order, None]))})
    return sorted(cells, key=lambda cell: [rank[c] for rank, c in zip(ranks, cell, strict=True)])


def _names(expression: Expression) -> set[str]:
    return {raw.label for raw in raw_columns(expression)}


def _inside_out(expression: Expression) -> Iterator[Expression]:
    for operand in expression.operands if isinstance(expression, Applied) else ():
        yield from _inside_out(operand)
    yield expression


def _is_step(node: Expression) -> bool:
    return isinstance(node, Applied) and (
        node.kind in {*FACTOR_KINDS, "boolean"}
        or node.function in _ROUNDINGS
        or "%/%" in node.settings.get("symbols", ())
    )


def _moving(node: Expression, number: Expression | None) -> Expression | None:
    if isinstance(node, Raw | Applied) and node == number:
        return Raw(MOVED, node.kind)
    if not isinstance(node, Applied) or _is_step(node):
        return None
    moved = [_moving(operand, number) for operand in node.operands]
    if node.function == "ifelse":
        moved[0] = None  # a number is a test too
    operands = tuple(new or old for new, old in zip(moved, node.operands, strict=True))
    return replace(node, operands=operands) if any(moved) else None


def _own_steps(node: Expression, name: str) -> Iterator[Expression]:
    """The outermost steps that read this variable alone; or the variable, where there is none."""
    if _names(node) == {name} and (isinstance(node, Raw) or _is_step(node)):
        yield node
    elif isinstance(node, Applied):
        for operand in node.operands:
            yield from _own_steps(operand, name)


def _step_label(step: Expression, level: str | None) -> str:
    if step.kind in FACTOR_KINDS:
        return str(level)
    text = step.label[2:-1] if step.label.startswith("I(") else step.label
    if step.kind == "boolean":
        return f"({text})" if level == "True" else f"!({text})"
    return f"({text} == {level})"
