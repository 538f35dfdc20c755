"""The model frame: a model's variables evaluated in each chunk, less the incomplete rows.

`ModelFrameSpec.frame` does the work of R's ``model.frame`` with ``na.omit``.
`CompleteCases` adds up the counts of rows, missing values and levels over all the chunks.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import cast

import numpy as np

from linkfit.arrays import Booleans, Integers
from linkfit.data.columns import Column
from linkfit.data.passes import Chunks
from linkfit.data.table import TableChunk
from linkfit.errors import DataError, counted, listing
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    FixedValues,
    RowFault,
    evaluate,
    evaluate_column,
    find_invalid_weights,
    find_non_finite,
    merge_faults,
    missing_in_data,
    raise_first_fault,
)
from linkfit.formula.values import LevelCounts, ManyLevelsError, Value, arrays_of


@dataclass
class ModelFrame:
    """The values of a model's variables in the complete rows of one chunk."""

    spec: "ModelFrameSpec"
    scanned: int
    """The number of rows in the chunk."""

    table: TableChunk
    """The chunk, with its incomplete rows but without those that do not count."""

    positions: range | Integers
    """The position of each complete row in the whole table."""

    values: dict[str, Value]
    complete: Booleans | None = None
    """Which rows of ``table`` are complete, or None if all are."""

    missing: dict[str, int] = field(default_factory=dict)
    faults: list[RowFault] = field(default_factory=list)

    def complete_table(self) -> TableChunk:
        """The data columns in the complete rows."""
        if self.complete is None:
            return self.table
        return self.table.take(np.flatnonzero(self.complete))

    def weightless(self) -> Booleans:
        """Which complete rows have a weight of 0, or no trials. They get only fitted values."""
        spec, found = self.spec, np.zeros(len(self.positions), dtype=bool)
        if "weights" in spec.extras:
            found |= arrays_of(self.values[spec.extras["weights"]])[0] == 0
        if spec.response and len(counts := arrays_of(self.values[spec.response])) == 2:
            found |= (counts[0] == 0) & (counts[1] == 0)
        return found


@dataclass(frozen=True)
class ModelFrameSpec:
    """The variables that a model evaluates. ``response`` and ``extras`` are keys of
    ``expressions``.
    """

    expressions: Mapping[str, Expression] = field(hash=False)
    response: str | None = None
    extras: Mapping[str, str] = field(default_factory=dict, hash=False)
    required: tuple[str, ...] = ()
    """Further columns that must not be missing, such as cluster IDs."""

    same_rows_as: "ModelFrameSpec | None" = None
    """For a refit, the inputs that decide which rows exist. A new frequency of 0 removes none."""

    def frame(self, table: TableChunk) -> ModelFrame:
        """Evaluate a chunk. Invalid values are recorded, so that an error can count all chunks'."""
        scanned = table.rows
        positions: range | Integers = range(table.start, table.start + scanned)
        if (exists := self.existing(table)) is not None:
            kept = np.flatnonzero(exists)
            table, positions = table.take(kept), table.start + kept
        values = {
            key: evaluate_column(each, table)
            if isinstance(each, FixedValues)
            else evaluate(each, table)
            for key, each in self.expressions.items()
        }
        frame = ModelFrame(self, scanned, table, positions, values)
        doubtful = [key for key, value in values.items() if not value.clean]
        if doubtful or not all(table[name].clean for name in self.required):
            self._drop_incomplete(frame, doubtful)
        for role, key in self.extras.items():
            expression, (weights,) = self.expressions[key], arrays_of(frame.values[key])
            frame.faults += find_invalid_weights(role, expression, weights, frame.complete_table)
        return frame

    def for_new_data(self, predicting: "ModelFrameSpec") -> "ModelFrameSpec":
        """The same without the subset, clusters or time, given a prediction's variables."""
        extras = {role: key for role, key in self.extras.items() if role not in ("subset", "time")}
        unused = set(self.extras.values()) - {
            self.response,
            *extras.values(),
            *predicting.expressions,
        }
        expressions = {key: each for key, each in self.expressions.items() if key not in unused}
        return replace(self, expressions=expressions, extras=extras, required=())

    def existing(self, table: TableChunk) -> Booleans | None:
        """Which rows count: those of the subset, but for a frequency of 0 or no trials.

        None if all do.
        """
        if self.same_rows_as:
            return self.same_rows_as.existing(table)
        if not self.extras:
            return None
        absent = self._is_zero("frequency", table)
        if "subset" in self.extras:
            absent |= ~is_true(self.expressions[self.extras["subset"]], table)
        weightless = np.flatnonzero(self._is_zero("weights", table) & ~absent)
        if len(weightless) and self.response is not None:
            response, rows = self.expressions[self.response], table.take(weightless)
            absent[weightless] = evaluate(response, rows).missing() & ~missing_in_data(
                response, rows
            )
        return ~absent if absent.any() else None

    def _is_zero(self, role: str, table: TableChunk) -> Booleans:
        if role not in self.extras:
            return np.zeros(table.rows, dtype=bool)
        return arrays_of(evaluate_column(self.expressions[self.extras[role]], table))[0] == 0

    def _drop_incomplete(self, frame: ModelFrame, doubtful: list[str]) -> None:
        table, expressions = frame.table, [self.expressions[key] for key in doubtful]
        missing = {each.label: missing_in_data(each, table) for each in expressions}
        missing |= {name: table[name].missing() for name in self.required}
        complete = np.ones(table.rows, dtype=bool)
        for label, where in missing.items():
            if count := np.count_nonzero(where):
                frame.missing[label] = int(count)
                complete &= ~where
        for key, expression in zip(doubtful, expressions, strict=True):
            frame.faults += find_non_finite(expression, frame.values[key], table, complete)
        if frame.missing:
            kept = np.flatnonzero(complete)
            start = frame.positions
            frame.positions = start.start + kept if isinstance(start, range) else start[kept]
            frame.values = {key: value.take(kept) for key, value in frame.values.items()}
            frame.complete = complete


def is_true(condition: Expression, table: TableChunk) -> Booleans:
    """Where a condition holds. It does not where it is missing."""
    return arrays_of(evaluate_column(condition, table))[0] == 1


@dataclass(frozen=True)
class CompleteCases:
    """Counts of the complete cases, missing values and levels. Those of two chunks can be added."""

    scanned: int
    """The number of rows read."""

    rows: int
    """The number of rows, less those outside the subset, or of frequency 0 or no trials."""

    complete: int
    weightless: int
    """The number of complete rows that have a weight of 0, or no trials."""

    observations: float
    """The number of complete rows, weighted by their frequency."""

    missing: Mapping[str, int]
    faults: list[RowFault]
    factors: Mapping[str, LevelCounts]
    """The levels of each factor in the complete rows."""

    columns: Mapping[DataColumn, LevelCounts | None]
    """The same for some data columns, with None for one that has too many."""

    @staticmethod
    def count(
        frames: Chunks[ModelFrame],
        frequency: str | None,
        factors: tuple[tuple[str, str], ...] = (),
        columns: tuple[DataColumn, ...] = (),
    ) -> "CompleteCases":
        """Count over all the chunks, and raise an error for invalid values or no complete rows.

        Each factor is given as its key and its label.
        """
        cases = frames.sum(partial(_count_chunk, frequency, factors, columns))
        raise_first_fault(cases.faults, cases.scanned)
        if cases.rows == 0:
            raise DataError("The data has no rows with a frequency or a number of trials above 0.")
        if cases.complete == 0:
            worst = Counter(cases.missing).most_common()
            raise DataError(
                f"None of the {counted(cases.rows, 'row')} is complete. Values are missing for "
                f"{listing(f'{label!r} in {count:,}' for label, count in worst)}. Leave out the "
                "variables with the most missing values."
            )
        return cases

    def __add__(self, other: "CompleteCases") -> "CompleteCases":
        return CompleteCases(
            self.scanned + other.scanned,
            self.rows + other.rows,
            self.complete + other.complete,
            self.weightless + other.weightless,
            self.observations + other.observations,
            Counter(self.missing) + Counter(other.missing),
            merge_faults(self.faults, other.faults),
            {key: tally + other.factors[key] for key, tally in self.factors.items()},
            {raw: _add_counts(tally, other.columns[raw]) for raw, tally in self.columns.items()},
        )


def _count_chunk(
    frequency: str | None,
    factors: tuple[tuple[str, str], ...],
    columns: tuple[DataColumn, ...],
    frame: ModelFrame,
) -> CompleteCases:
    complete, table = len(frame.positions), frame.complete_table() if columns else frame.table
    return CompleteCases(
        frame.scanned,
        frame.table.rows,
        complete,
        int(np.count_nonzero(frame.weightless())),
        float(arrays_of(frame.values[frequency])[0].sum()) if frequency else complete,
        frame.missing,
        frame.faults,
        {
            key: LevelCounts.occurring(label, cast(Column, frame.values[key]))
            for key, label in factors
        },
        {
            raw: _unless_too_many(LevelCounts.occurring, raw.label, evaluate_column(raw, table))
            for raw in columns
        },
    )


def _add_counts(left: LevelCounts | None, right: LevelCounts | None) -> LevelCounts | None:
    return left and right and _unless_too_many(add, left, right)


def _unless_too_many(tally: Callable[..., LevelCounts], *arguments: object) -> LevelCounts | None:
    """Call ``tally``, or return None if there are too many levels."""
    try:
        return tally(*arguments)
    except ManyLevelsError:
        return None
