"""Numeric columns of a table, within the groups of another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Kind, in_order
from linkfit.data.table import Table, open_data
from linkfit.design.expression import Raw
from linkfit.design.values import code_map, as_numbers
from linkfit.errors import DataError, LimitError, OptionError
from linkfit.inference.effects.population import Piece, Population
from linkfit.inference.views.thinning import Sample

MOST_GROUPS = 12


@dataclass(frozen=True)
class Grouped:
    """The rows of a table that have a group."""

    population: Population
    columns: Mapping[str, Kind]
    by: Raw | None
    levels: tuple[str, ...]

    @staticmethod
    def of(data: object, columns: str | Sequence[str] | None, by: str | None) -> "Grouped":
        """These columns; by default, all the numeric ones."""
        source = open_data(data)
        source.require_memory("A plot of the data", "Plot a sample of them, as a table in memory.")
        first = source.first()
        if columns is None:
            columns = [name for name in first.names if first[name].kind == "number" and name != by]
        kinds = {
            name: first[name].kind for name in ([columns] if isinstance(columns, str) else columns)
        }
        if not kinds:
            raise OptionError("There is no column of numbers to plot.")
        for name, kind in kinds.items():
            if kind in FACTOR_KINDS:
                raise DataError(f"{name!r} holds no numbers. To group by it, use by={name!r}.")

        def piece(table: Table) -> Piece:
            whole = Piece(table, np.ones(table.rows))
            return whole if by is None else whole.where(~table[by].missing())

        population = Population(source.map(piece))
        if population.total == 0:
            raise DataError("There are no rows to plot.")
        if by is None:
            return Grouped(population, kinds, None, ("",))
        raw = Raw(by, first[by].kind)
        if (cells := population.cells([raw], MOST_GROUPS)) is None:
            raise LimitError(
                f"{by!r} has more than {MOST_GROUPS} values, which no colours can tell apart. "
                "Merge some, or cut it into bands."
            )
        present = [str(level) for (level,) in cells]
        own = first[by].factor.levels if raw.kind in ("categorical", "ordered") else ()
        order = dict.fromkeys([*(level for level in own if level in present), *in_order(present)])
        return Grouped(population, kinds, raw, tuple(order))

    @property
    def labels(self) -> Mapping[str, str]:
        """What the data calls its columns in words."""
        return self.population.pieces.metadata.labels

    def drawn(self) -> tuple[Sample, Integers, Floats]:
        """A sample of the rows, each one's group, and a row of values for each column."""

        def columns(table: Table) -> Floats:
            return np.array([self._groups(table), *(as_numbers(table[name]) for name in self.columns)])

        sample = Sample.of(self.population)
        found = sample.gather(columns)
        return sample, found[0].astype(np.intp), np.where(np.isfinite(found[1:]), found[1:], np.nan)

    def quartiles(self, name: str) -> Floats:
        """A row for each group, over all its values of one column."""

        def columns(piece: Piece) -> Floats:
            values = as_numbers(piece.table[name])
            return np.array([self._groups(piece.table), values])[:, np.isfinite(values)]

        groups, values = np.hstack(list(self.population.pieces.each(columns)))
        members = (values[groups == place] for place in range(len(self.levels)))
        return np.array(
            [np.quantile(v, [0.25, 0.5, 0.75]) if len(v) else [np.nan] * 3 for v in members]
        )

    def _groups(self, table: Table) -> Integers:
        if self.by is None:
            return np.zeros(table.rows, dtype=np.intp)
        factor = table[self.by.label].factor
        return code_map(factor.levels, self.levels).take(factor.codes)
