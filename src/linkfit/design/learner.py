"""The rows that a formula's functions learn from: as in R, all of them, complete or not."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from linkfit.data.table import Table
from linkfit.design.expression import Expression, Raw, column_behind, evaluate_column
from linkfit.design.faults import Fault, merged, refuse, unusable
from linkfit.design.outline import core, tally_from_core
from linkfit.design.passes import Chunks
from linkfit.design.sample import Piece, Sample, tally_of
from linkfit.design.schema import Schema
from linkfit.design.summaries.tally import Tally
from linkfit.design.syntax import quoted
from linkfit.design.values import DESCRIPTIONS, as_numbers
from linkfit.errors import DataError


@dataclass(frozen=True)
class Learner:
    """A table whose rows count as often as their frequency says."""

    schema: Schema
    data: Chunks[Table]
    frequency: Expression | None = None

    def sample(self, expression: Expression) -> Sample:
        """An expression's values in every row that exists."""
        return Sample(
            expression.label,
            isinstance(expression, Raw),
            expression.kind,
            self._pieces(expression),
            partial(self._check_finite, expression),
            partial(self._tally, expression),
            partial(self._codes, expression),
            partial(self._check_spellings, expression),
        )

    def not_numbers(self, expression: Expression, needed_by: str) -> DataError:
        """The error for levels where numbers are needed, unless stray words explain it better."""
        label = expression.label
        remedy = "Compare it with a level, or number its levels with as.numeric()."
        if expression.kind == "text":
            self.sample(expression).check_text(as_factor=False)
            remedy = "If it spells numbers or dates, convert it with as.numeric() or as.Date()."
        holds = DESCRIPTIONS[expression.kind]
        return DataError(f"{needed_by} needs numbers, but {label!r} holds {holds}. {remedy}")

    def _codes(self, expression: Expression) -> Mapping[str, float] | None:
        column = column_behind(expression)
        return None if column is None else self.schema.metadata.codes.get(column.label, {})

    def _check_spellings(self, expression: Expression) -> None:
        if isinstance(expression, Raw) and expression.kind == "number":
            term = quoted(expression.label)
            merged = f"write as.numeric({term}) in place of {term}"
            self.schema.metadata.check_spellings(expression.label, merged)

    def _pieces(self, expression: Expression) -> Chunks[Piece]:
        return self.data.map(partial(_piece, expression, self.frequency))

    def _check_finite(self, expression: Expression) -> None:
        refuse(self._pieces(expression).reduce(partial(_unusable, expression), merged))

    def _tally(self, expression: Expression) -> Tally:
        inner = core(expression)
        return tally_from_core(expression, tally_of(inner.label, self._pieces(inner)))


def _piece(expression: Expression, frequency: Expression | None, table: Table) -> Piece:
    if frequency is None:
        return Piece(table, evaluate_column(expression, table), None)
    copies = as_numbers(evaluate_column(frequency, table))
    # A bad frequency is refused by a check of its own, which may be in this very pass.
    if not (exists := (copies > 0) & (copies < np.inf)).all():
        table, copies = table.take(np.flatnonzero(exists)), copies[exists]
    return Piece(table, evaluate_column(expression, table), copies)


def _unusable(expression: Expression, piece: Piece) -> list[Fault]:
    return unusable(expression, piece.column, piece.table)
