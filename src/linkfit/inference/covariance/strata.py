"""The strata of a survey. They are few beside the rows, so each is known by its own value."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Factor
from linkfit.data.table import Table


class Strata(NamedTuple):
    """The strata of one chunk, in order of appearance, and which of them each row is in."""

    labels: list[Hashable]
    codes: Integers

    @staticmethod
    def of(table: Table, name: str | None) -> "Strata":
        """The strata that a column makes. With no column there is one, whose label is None."""
        if name is None:
            return Strata([None] if table.rows else [], np.zeros(table.rows, dtype=np.intp))
        column = table[name]
        if isinstance(column, Factor):
            codes, used = pd.factorize(column.codes)
            return Strata([column.levels[c] if c >= 0 else None for c in used.tolist()], codes)
        values: Any = column.values if column.exact is None else column.exact
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        return Strata([*distinct.tolist()], codes)

    def sum(self, values: Floats) -> Floats:
        """Each stratum's total of one value for each row."""
        return np.asarray(np.bincount(self.codes, values, len(self.labels)), dtype=np.float64)

    def spread(self, values: Mapping[Hashable, float]) -> Floats:
        """Give each row its stratum's value, or 1 if that has none."""
        return np.array([values.get(label, 1.0) for label in self.labels])[self.codes]


def merged(
    left: Mapping[Hashable, Floats], right: Mapping[Hashable, Floats]
) -> Mapping[Hashable, Floats]:
    """Add up two chunks' totals for each stratum."""
    return {**left, **{s: left[s] + totals if s in left else totals for s, totals in right.items()}}
