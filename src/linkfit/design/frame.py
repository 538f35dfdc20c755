"""A model's variables in one chunk, and which of its rows are complete."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from linkfit.arrays import Booleans, Integers
from linkfit.data.table import Table
from linkfit.design.expression import (
    Expression,
    Fixed,
    evaluate,
    evaluate_column,
    truly_missing,
)
from linkfit.design.faults import Fault, bad_weights, non_finite
from linkfit.design.values import Value, arrays_of


@dataclass
class Frame:
    """The values of the variables in the complete rows of a chunk."""

    scanned: int
    """The rows of the chunk."""

    table: Table
    """The rows that exist, complete or not: those with a frequency of 0 do not."""

    positions: range | Integers
    """Where each complete row stands in the whole table."""

    values: dict[str, Value]
    complete: Booleans | None = None
    """Which rows of the table are complete, unless all are."""

    missing: dict[str, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    def complete_table(self) -> Table:
        """The raw columns in the complete rows."""
        if self.complete is None:
            return self.table
        return self.table.take(np.flatnonzero(self.complete))


@dataclass(frozen=True)
class Inputs:
    """All that a model evaluates in each row. The other fields hold keys of ``expressions``."""

    expressions: Mapping[str, Expression] = field(hash=False)
    response: str | None = None
    extras: Mapping[str, str] = field(default_factory=dict, hash=False)
    required: tuple[str, ...] = ()
    """Columns that only have to be present."""

    def frame(self, table: Table) -> Frame:
        """Evaluate a chunk. Faults are returned, to be added to those of the other chunks."""
        scanned = table.rows
        positions: range | Integers = range(table.start, table.start + scanned)
        if (exists := self._existing(table)) is not None:
            kept = np.flatnonzero(exists)
            table, positions = table.take(kept), table.start + kept
        values = {
            key: evaluate_column(each, table) if isinstance(each, Fixed) else evaluate(each, table)
            for key, each in self.expressions.items()
        }
        frame = Frame(scanned, table, positions, values)
        doubtful = [key for key, value in values.items() if not value.clean]
        if doubtful or not all(table[name].clean for name in self.required):
            self._drop_incomplete(frame, doubtful)
        for role, key in self.extras.items():
            expression, (weights,) = self.expressions[key], arrays_of(frame.values[key])
            frame.faults += bad_weights(role, expression, weights, frame.complete_table)
        return frame

    def _existing(self, table: Table) -> Booleans | None:
        """All rows but those repeated no times, and proportions of no trials; None, if all."""
        if not self.extras:
            return None
        absent = self._is_zero("frequency", table)
        weightless = np.flatnonzero(self._is_zero("weights", table) & ~absent)
        if len(weightless) and self.response is not None:
            response, rows = self.expressions[self.response], table.take(weightless)
            absent[weightless] = evaluate(response, rows).missing() & ~truly_missing(response, rows)
        return ~absent if absent.any() else None

    def _is_zero(self, role: str, table: Table) -> Booleans:
        if role not in self.extras:
            return np.zeros(table.rows, dtype=bool)
        return arrays_of(evaluate_column(self.expressions[self.extras[role]], table))[0] == 0

    def _drop_incomplete(self, frame: Frame, doubtful: list[str]) -> None:
        table, expressions = frame.table, [self.expressions[key] for key in doubtful]
        missing = {each.label: truly_missing(each, table) for each in expressions}
        missing |= {name: table[name].missing() for name in self.required}
        complete = np.ones(table.rows, dtype=bool)
        for label, where in missing.items():
            if count := np.count_nonzero(where):
                frame.missing[label] = int(count)
                complete &= ~where
        for key, expression in zip(doubtful, expressions, strict=True):
            frame.faults += non_finite(expression, frame.values[key], table, complete)
        if frame.missing:
            kept = np.flatnonzero(complete)
            start = frame.positions
            frame.positions = start.start + kept if isinstance(start, range) else start[kept]
            frame.values = {key: value.take(kept) for key, value in frame.values.items()}
            frame.complete = complete
