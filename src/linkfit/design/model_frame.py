"""The model frame: a model's variables in each chunk, and its complete cases."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import cast

import numpy as np

from linkfit.arrays import Booleans, Integers
from linkfit.data.columns import Column
from linkfit.data.passes import Chunks
from linkfit.data.table import Table
from linkfit.errors import DataError, counted, listing
from linkfit.formula.expressions import (
    Expression,
    Fault,
    Fixed,
    Raw,
    bad_weights,
    evaluate,
    evaluate_column,
    merged,
    non_finite,
    refuse,
    truly_missing,
)
from linkfit.formula.values import ManyLevelsError, Tally, Value, arrays_of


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

    same_rows_as: "Inputs | None" = None
    """For a refit, the inputs that decide which rows exist. A new frequency of 0 removes none."""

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
        if self.same_rows_as:
            return self.same_rows_as._existing(table)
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


@dataclass(frozen=True)
class Census:
    """What is found in some rows. Those of two chunks add up."""

    scanned: int
    rows: int
    """Those that exist."""

    complete: int
    observations: float
    """The complete rows, each as often as its frequency says."""

    missing: Mapping[str, int]
    faults: list[Fault]
    factors: Mapping[str, Tally]
    """For each of the model's factors, the levels of the complete rows."""

    columns: Mapping[Raw, Tally | None]
    """The same for some columns of the data: None, if they are too many to list."""

    @staticmethod
    def take(
        frames: Chunks[Frame],
        frequency: str | None,
        factors: tuple[tuple[str, str], ...] = (),
        columns: tuple[Raw, ...] = (),
    ) -> "Census":
        """Go over all the rows. Each factor is given by its key and its label."""
        census = frames.sum(partial(_count, frequency, factors, columns))
        refuse(census.faults, census.scanned)
        if census.rows == 0:
            raise DataError("The data has no rows with a frequency or a number of trials above 0.")
        if census.complete == 0:
            worst = Counter(census.missing).most_common()
            raise DataError(
                f"None of the {counted(census.rows, 'row')} is complete. Values are missing for "
                f"{listing(f'{label!r} in {count:,}' for label, count in worst)}. Leave out the "
                "variables that lack the most."
            )
        return census

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.scanned + other.scanned,
            self.rows + other.rows,
            self.complete + other.complete,
            self.observations + other.observations,
            Counter(self.missing) + Counter(other.missing),
            merged(self.faults, other.faults),
            {key: tally + other.factors[key] for key, tally in self.factors.items()},
            {raw: _both(tally, other.columns[raw]) for raw, tally in self.columns.items()},
        )


def _count(
    frequency: str | None,
    factors: tuple[tuple[str, str], ...],
    columns: tuple[Raw, ...],
    frame: Frame,
) -> Census:
    complete, table = len(frame.positions), frame.complete_table() if columns else frame.table
    return Census(
        frame.scanned,
        frame.table.rows,
        complete,
        float(arrays_of(frame.values[frequency])[0].sum()) if frequency else complete,
        frame.missing,
        frame.faults,
        {key: Tally.occurring(label, cast(Column, frame.values[key])) for key, label in factors},
        {raw: _if_few(Tally.occurring, raw.label, evaluate_column(raw, table)) for raw in columns},
    )


def _both(left: Tally | None, right: Tally | None) -> Tally | None:
    return left and right and _if_few(add, left, right)


def _if_few(tally: Callable[..., Tally], *arguments: object) -> Tally | None:
    try:
        return tally(*arguments)
    except ManyLevelsError:
        return None
