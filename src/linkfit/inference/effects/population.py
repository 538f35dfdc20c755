"""The rows that an effect is averaged over, and how much each of them counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.source import Source
from linkfit.data.table import Table, open_data
from linkfit.design.blocks import Rows
from linkfit.design.expression import Expression, evaluate, evaluate_column
from linkfit.design.sample import Distribution
from linkfit.design.values import arrays_of
from linkfit.errors import DataError, check_choice
from linkfit.fitting.fit import Fit

Cell: TypeAlias = tuple[str | None, ...]
"""One level of each of several expressions, with None for missing."""


class Piece(NamedTuple):
    """Rows that are complete, and their weights, which are positive."""

    table: Table
    weights: Floats

    def where(self, chosen: Booleans) -> "Piece":
        """Some of the rows."""
        if chosen.all():
            return self
        return Piece(self.table.take(np.flatnonzero(chosen)), self.weights[chosen])


@dataclass(frozen=True)
class Population:
    """Weighted rows of raw columns."""

    pieces: Source[Piece]

    sampled: bool = False
    """Whether the weights are a survey's, which count no observations even if they are whole."""

    observations: float = inf
    """How many there are in the whole sample, for when the weights do not count them."""

    @staticmethod
    def of(fit: Fit, weighted: bool | None = None) -> "Population":
        """The rows that were fitted.

        Prior weights count by default where they stand for individuals: trials, cases of a
        class, and sampling weights. Elsewhere they are precisions, and each row counts once.
        """
        check_choice("weighted", weighted, [None, True, False])
        sampled = fit.statistics.design_df is not None
        if weighted is None:
            weighted = sampled or fit.family.support in ("trials", "classes")

        def piece(table: Table) -> Piece:
            rows = fit.design.rows(table)
            assert rows.response is not None
            outcome = fit.family.outcome(rows.response, rows.extras)
            weights = outcome.weigh(1.0) if weighted else outcome.copies
            return Piece(_complete(table, rows), weights).where(weights > 0)

        row_bytes = 8 * (len(fit.design.variables) + 1)
        whole = fit.design.rows_used == fit.design.rows_total  # if so, the columns are shared
        pieces = fit.model.data.map(piece)
        kept = pieces.kept(lambda p: p.table.rows * (8 if whole else row_bytes))
        return Population(kept, sampled, fit.statistics.nobs)

    @staticmethod
    def given(fit: Fit, data: object) -> "Population":
        """The complete rows of any table, each counted once."""

        def piece(table: Table) -> Piece:
            complete = _complete(table, fit.design.new_rows(table))
            return Piece(complete, np.ones(complete.rows))

        population = Population(open_data(data).map(piece))
        if population.total == 0:
            raise DataError("The table given as at= has no row with every variable of the model.")
        return population

    @cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return self.pieces.sum(lambda piece: float(piece.weights.sum()))

    @cached_property
    def row(self) -> Table:
        """One of the rows."""
        tables = (make().table for make in self.pieces.makers)
        return next(table for table in tables if table.rows).take([0])

    def distribution(self, expression: Expression, column: int = 0) -> Distribution:
        """The values of a numeric expression, or of one of its columns, where it has any."""

        def present(piece: Piece) -> tuple[Floats, Floats]:
            value = evaluate(expression, piece.table)
            values = arrays_of(value)[column]
            kept = slice(None) if value.clean else np.isfinite(values)
            return values[kept], piece.weights[kept]

        return Distribution(expression.label, self.pieces.map(present))

    def deviation(self, expression: Expression, column: int = 0) -> float:
        """The standard deviation; where weights count observations, that of the repeated rows."""
        values = self.distribution(expression, column)
        centre = values.mean()
        weight, squares = values.totals(lambda x: [(x - centre) ** 2])
        count = weight if self._counts else self.observations
        return float(np.sqrt(squares / weight / (1 - 1 / max(count, 2))))

    def quantiles(self, expression: Expression, probabilities: Floats) -> Floats:
        """R's quantiles of the repeated rows; for other weights, those of a vast population."""
        values, scale = self.distribution(expression), 1e14 / self.total
        if not self._counts:
            chunks = values.chunks.map(lambda chunk: (chunk[0], np.ceil(scale * chunk[1])))
            values = replace(values, chunks=chunks)
        return values.quantiles(probabilities)

    def cells(self, expressions: Sequence[Expression], most: int) -> dict[Cell, Table] | None:
        """Each combination of levels that occurs, with a row that has it; None past ``most``."""

        def find(piece: Piece) -> dict[Cell, Table] | None:
            factors = [evaluate_column(each, piece.table).factor for each in expressions]
            codes = np.zeros(piece.table.rows, dtype=np.intp)
            first = codes[:1]
            for factor in factors:
                crossed = codes * (len(factor.levels) + 1) + factor.codes + 1
                _, first, codes = np.unique(crossed, return_index=True, return_inverse=True)
            if len(first) > most:
                return None
            labels = [((*factor.levels, None), factor.codes) for factor in factors]
            return {
                tuple(levels[own[row]] for levels, own in labels): piece.table.take([row])
                for row in first
            }

        found: dict[Cell, Table] = {}
        for more in self.pieces.each(find):
            if more is None or len(found := more | found) > most:
                return None
        return found

    def within(self, expressions: Sequence[Expression], cell: Cell) -> "Population":
        """The rows that have these levels."""
        return replace(self, pieces=self.pieces.map(partial(_within, expressions, cell)))

    @cached_property
    def _counts(self) -> bool:
        return not self.sampled and not any(self.pieces.each(lambda p: (p.weights % 1).any()))


def _complete(table: Table, rows: Rows) -> Table:
    return table if len(rows.positions) == table.rows else table.take(rows.places - table.start)


def _within(expressions: Sequence[Expression], cell: Cell, piece: Piece) -> Piece:
    chosen = np.ones(piece.table.rows, dtype=bool)
    for expression, level in zip(expressions, cell, strict=True):
        factor = evaluate_column(expression, piece.table).factor
        code = -1 if level is None else (*factor.levels, level).index(level)
        chosen &= factor.codes == code
    return piece.where(chosen)
