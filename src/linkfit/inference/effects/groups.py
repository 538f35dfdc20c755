"""A population in groups, which one pass over the rows serves together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from linkfit.data.source import Source
from linkfit.design.expression import Raw
from linkfit.design.values import column_of
from linkfit.errors import LimitError, OptionError, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.census import merged
from linkfit.inference.effects.grids import filled, shown
from linkfit.inference.effects.population import Cell, Piece, Population, answers
from linkfit.inference.effects.variables import LISTS, ordered_cells

T = TypeVar("T")

MOST_GROUPS = 1_000


@dataclass(frozen=True)
class Groups:
    """The rows at each of some combinations of levels. By default, all the rows as one group."""

    population: Population
    columns: Sequence[Raw] = ()
    cells: Sequence[Cell] = ((),)

    @staticmethod
    def of(fit: Fit, population: Population, names: Sequence[str]) -> "Groups":
        """Every combination that these columns have, in order."""
        if not names:
            return Groups(population)
        columns = [Raw(name, population.kind(name)) for name in names]
        if (cells := population.cells(columns, MOST_GROUPS)) is None:
            raise LimitError(
                f"Grouping by {listing(map(repr, names))} makes more than {MOST_GROUPS:,} groups, "
                "which is linkfit's limit. Cut it into bands, or choose values with "
                "at=lf.grid(...)."
            )
        return Groups(population, columns, ordered_cells(fit.design, columns, cells))

    @property
    def labels(self) -> dict[str, Any]:
        """Each column's value in each group, for pandas."""
        return {
            column.label: shown(column_of(levels, "categorical"), column.kind)
            for column, levels in zip(self.columns, zip(*self.cells, strict=True), strict=True)
        }

    def reduce(self, function: Callable[[Piece], T], merge: Callable[[T, T], T]) -> list[T]:
        """A function of each group's rows, merged over the chunks that have any."""
        columns, wanted = self.columns, set(self.cells)

        def of_piece(piece: Piece) -> dict[Cell, T]:
            cells = piece.cells(columns) if piece.table.rows else ()
            return {cell: function(piece.take(rows)) for cell, rows in cells if cell in wanted}

        def of_both(left: dict[Cell, T], right: dict[Cell, T]) -> dict[Cell, T]:
            return left | {c: merge(left[c], own) if c in left else own for c, own in right.items()}

        found = self.population.pieces.reduce(of_piece, of_both)
        return [found[cell] for cell in self.cells]

    def batches(self, size: int) -> Iterator["Groups"]:
        """The same groups, so many at a time."""
        for start in range(0, len(self.cells), size):
            yield replace(self, cells=self.cells[start : start + size])

    def at_means(self, fit: Fit) -> Iterator["Groups"]:
        """In place of each group, the one row of its means and modes."""
        for population in self._populations():
            yield Groups(Population.given(fit, Source.of([filled(fit, population, {})])))

    def _populations(self) -> Iterator[Population]:
        whole = self.population
        if not self.columns:
            yield whole
            return
        found = self.reduce(partial(answers, whole.census), merged)
        for cell, known in zip(self.cells, found, strict=True):
            pieces = whole.pieces.map(partial(_within, self.columns, cell))
            yield replace(whole, pieces=pieces, known=known)


def grouping(by: Any) -> list[str]:
    """The columns that ``by`` names."""
    names = [] if by is None else list(by) if isinstance(by, LISTS) else [by]
    if not all(isinstance(name, str) for name in names):
        raise OptionError("by must be the name of a column of the data, or a list of names.")
    return list(dict.fromkeys(names))


def _within(columns: Sequence[Raw], cell: Cell, piece: Piece) -> Piece:
    return piece.take(dict(piece.cells(columns)).get(cell, np.arange(0)))
