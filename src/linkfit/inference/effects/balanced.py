"""The balanced (or reference) grid: every combination of levels, with numbers at their means."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.fitting.fit import Fit
from linkfit.formatting import MINUS
from linkfit.formula.expressions import DataColumn
from linkfit.formula.values import as_numbers, scalars_of
from linkfit.inference.effects.population import Population, make_table
from linkfit.inference.effects.variables import (
    VariableUsage,
    cross_positions,
    resolve_values,
    typical_value,
)


@dataclass(frozen=True)
class BalancedGrid:
    """The values that each variable of a model takes in the grid."""

    fit: Fit
    axes: Mapping[str, Column]

    @staticmethod
    def of(fit: Fit, population: Population, chosen: Mapping[str, Any]) -> "BalancedGrid":
        """Take the chosen values, and otherwise all of a factor's levels or a number's mean."""

        def values(usage: VariableUsage) -> Column:
            if usage.name in chosen or usage.is_factor(population):
                return resolve_values(usage, population, chosen.get(usage.name))
            return typical_value(usage, population)

        design = fit.design
        return BalancedGrid(fit, {n: values(VariableUsage.of(design, n)) for n in design.variables})

    def population(self, ignored: Collection[str]) -> Population:
        """Every row of the grid. The ``ignored`` variables, which the caller sets, do not vary."""
        crossed = {name: len(axis) for name, axis in self.axes.items() if name not in ignored}
        return Population.given(self.fit, Source.of([self._table([cross_positions(crossed)])]))

    def weighted_rows(self, ignored: Collection[str]) -> tuple[TableChunk, Floats]:
        """A few rows whose weighted sum of any linear predictor is its mean over the whole grid.

        Variables that share no term add their effects, so need not be crossed. Each set that does
        is varied alone from the grid's first row, and that row's weight makes the total 1.
        """
        sets = [cross_positions(sizes) for sizes in self._interacting(ignored)]
        counts = [len(next(iter(positions.values()))) for positions in sets]
        weights = np.concatenate([[1.0 - len(sets)], *(np.full(n, 1 / n) for n in counts)])
        return self._table([{}, *sets]), weights

    def attributes(self, ignored: Collection[str]) -> dict[str, Any]:
        """For a table's ``attrs``: the variables that are averaged over, and the others' values."""
        rest = {name: axis for name, axis in self.axes.items() if name not in ignored}
        held = {name: self._format(name) for name, axis in rest.items() if len(axis) == 1}
        return {"averaged_over": [name for name in rest if name not in held], "held_at": held}

    def _interacting(self, ignored: Collection[str]) -> list[dict[str, int]]:
        """Split the variables that vary into sets that share no term, with their sizes."""
        sets: list[set[str]] = []
        varying = [
            name for name, axis in self.axes.items() if len(axis) > 1 and name not in ignored
        ]
        for name in varying:
            companions = set(VariableUsage.of(self.fit.design, name).companions)
            joined = {name}.union(*(names for names in sets if names & companions))
            sets = [*(names for names in sets if not names & companions), joined]
        return [{name: len(self.axes[name]) for name in sorted(names)} for names in sets]

    def _table(self, blocks: list[dict[str, Any]]) -> TableChunk:
        """Stack blocks of positions on the axes. A variable that a block lacks is at its first."""
        firsts = [np.zeros(max(map(len, block.values()), default=1), np.intp) for block in blocks]
        pairs = list(zip(blocks, firsts, strict=True))
        return make_table(
            {
                name: axis.take(np.concatenate([block.get(name, first) for block, first in pairs]))
                for name, axis in self.axes.items()
            }
        )

    def _format(self, name: str) -> str:
        """A variable's one value as text, to four significant digits if it is a number."""
        if (value := self.axes[name]).kind != "number":
            return str(scalars_of(value.factor)[0])
        (number,) = as_numbers(value)
        if 0 < abs(number) < 1e-4:  # the mean of a centred column is 0, but for rounding
            number *= abs(number) > 1e-5 * Population.of(self.fit).sd(DataColumn(name, "number"))
        text = f"{number:z{'.4g' if abs(number) < 1e4 else '.0f'}}"
        return text.replace("-", MINUS, int(number < 0))
