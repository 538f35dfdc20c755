"""Totals by cluster or stratum. Groups span chunks, so they are matched by their values."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Factor
from linkfit.data.table import Table

Key: TypeAlias = tuple[Hashable, ...]
"""A group's value in each of the columns that define it."""


class Groups(NamedTuple):
    """The groups of one chunk, in order of appearance, and which of them each row is in."""

    keys: list[Key]
    codes: Integers

    @staticmethod
    def of(table: Table, names: Sequence[str]) -> "Groups":
        """The rows grouped by these columns. With no columns, they are all one group."""
        codes = np.zeros(table.rows, dtype=np.intp)
        if not names:
            return Groups([()] if table.rows else [], codes)
        for depth, name in enumerate(names):
            own, distinct = pd.factorize(_comparable(table[name]), use_na_sentinel=False)
            codes = pd.factorize(codes * len(distinct) + own)[0] if depth else own
        examples = np.empty(codes.max(initial=-1) + 1, dtype=np.intp)
        examples[codes] = np.arange(table.rows)
        values = (_values(table[name], examples) for name in names)
        return Groups(list(zip(*values, strict=True)), codes)

    def sum(self, values: Floats) -> Floats:
        """Each group's total of one value for each row."""
        return np.asarray(np.bincount(self.codes, values, len(self.keys)), dtype=np.float64)


def merged(chunks: Iterable[tuple[list[Key], Floats]]) -> tuple[dict[Key, int], Floats]:
    """Add up the chunks' totals, a row for each key. Returns each key's row, and the rows."""
    places: dict[Key, int] = {}
    totals = np.zeros((0, 0))
    for keys, sums in chunks:
        rows = [places.setdefault(key, len(places)) for key in keys]
        if len(places) > len(totals) or not len(totals):
            # Growing by a ratio keeps the copying linear in the groups.
            spare = len(places) * 3 // 2 - len(totals)
            totals = np.pad(totals, [(0, spare), (0, sums.shape[1] - totals.shape[1])])
        totals[rows] += sums
    return places, totals[: len(places)]


def _comparable(column: Column) -> Floats | Integers:
    if isinstance(column, Factor):
        return column.codes
    return column.values if column.exact is None else column.exact


def _values(column: Column, rows: Integers) -> list[Hashable]:
    values = _comparable(column)[rows].tolist()
    return [column.levels[code] for code in values] if isinstance(column, Factor) else values
