"""A raw variable, as values along an axis or as groups."""

from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Column
from linkfit.data.table import Table
from linkfit.design.expression import Expression, evaluate_column
from linkfit.design.values import code_map, column_of, as_numbers, scalars_of
from linkfit.inference.effects.grids import values_of
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.variables import Usage, ordered_cells

_FEW_STEPS, _FEW_GROUPS, _MOST_LABELS = 12, 5, 1_000


@dataclass(frozen=True)
class Axis:
    """Some values of a variable."""

    name: str
    values: Column

    number: Expression | None
    """How to read the variable as a number; None if its values are levels."""

    @staticmethod
    def across(usage: Usage, population: Population, points: int, wanted: object = None) -> "Axis":
        """All its levels, or so many points over its range, or the values wanted."""
        levels = _levels(usage, population)
        if wanted is not None:
            values = values_of(usage, population, wanted)
            return Axis(usage.name, values, None if levels else usage.as_number())
        if levels:
            return Axis(usage.name, levels, None)
        number = usage.as_number()
        found = population.summary(number)
        spaced = np.linspace(found.low, found.high, points)
        return Axis(usage.name, column_of(spaced.tolist(), number.kind), number)

    @staticmethod
    def grouping(usage: Usage, population: Population, wanted: object) -> "Axis":
        """The values wanted; by default all, or of many numbers a low, a middle and a high one."""
        axis = Axis.across(usage, population, 2, wanted)
        if axis.number is None or wanted is not None:
            return axis
        few = population.summary(axis.number).values
        if few and len(few) <= _FEW_GROUPS:
            return axis.at(np.array(few))
        return axis.at(np.unique(population.quantiles(axis.number, np.array([0.1, 0.5, 0.9]))))

    def at(self, places: Floats) -> "Axis":
        """The same numeric variable, at other values."""
        return Axis(self.name, column_of(places.tolist(), self.values.kind), self.number)

    @property
    def places(self) -> Floats:
        """Where each value lies on the axis. Levels are numbered from 0."""
        return (
            np.arange(len(self.values), dtype=float)
            if self.number is None
            else as_numbers(self.values)
        )

    @property
    def levels(self) -> tuple[str, ...]:
        """Each value as text."""
        return tuple(map(str, scalars_of(self.values.factor)))

    def locate(self, table: Table) -> Floats:
        """Where each row lies on the axis; NaN if it has another level."""
        if self.number is not None:
            return as_numbers(evaluate_column(self.number, table))
        factor = table[self.name].factor
        codes = code_map(factor.levels, self.levels).take(factor.codes)
        return np.where(codes < 0, np.nan, codes)

    def nearest(self, table: Table) -> Integers:
        """The value that each row has or is nearest to; -1 if it has another level."""
        places = self.locate(table)
        return np.where(np.isnan(places), -1, np.abs(places[:, None] - self.places).argmin(axis=1))


def _levels(usage: Usage, population: Population) -> Column | None:
    """None for a number with many values, even if the model moves with it only in steps."""
    if (levels := usage.levels(population)) is None:
        return None
    if usage.design.variables[usage.name].levels:
        return levels.values
    raw = usage.raw
    if raw.kind not in FACTOR_KINDS and (few := population.summary(raw).values):
        return column_of(few, raw.kind)
    cells = population.cells([raw], _MOST_LABELS if raw.kind in FACTOR_KINDS else _FEW_STEPS)
    if cells is None:
        return None
    order = ordered_cells(usage.design, [raw], cells)
    return column_of([scalars_of(cells[c][raw.label])[0] for c in order if c != (None,)], raw.kind)
