"""One kind and one order of levels for a column that comes in many parts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import chain, pairwise
from math import isnan

import numpy as np

from linkfit.data.columns import (
    FACTOR_KINDS,
    Column,
    Factor,
    Kind,
    Numbers,
    code_type,
    in_order,
    value_of,
)
from linkfit.errors import DataError


def merged_levels(name: str, parts: Iterable[Sequence[str]], kind: Kind) -> tuple[str, ...]:
    """All the levels, in an order that every part agrees with, and otherwise sorted.

    Where the parts contradict each other, levels come as they are met, unless they are ranks.

    >>> merged_levels("dose", [["mid", "high"], ["low", "mid"]], "ordered")
    ('low', 'mid', 'high')
    """
    orders = list(dict.fromkeys(map(tuple, parts)))
    met = tuple(dict.fromkeys(chain(*orders)))
    if kind == "factor":
        return tuple(in_order(met))
    if len(orders) < 2:
        return met
    # pandas sorts by code point, and parts that it sorted each alone are to look sorted as one.
    by_pandas = all(list(order) == sorted(order) for order in orders)
    has_words = any(isnan(value_of(level)) for level in met)
    usual = sorted(met) if by_pandas and has_words else in_order(met)
    rank = {level: place for place, level in enumerate(usual)}
    sorter = TopologicalSorter(dict.fromkeys(range(len(usual)), ()))
    for earlier, later in {pair for order in orders for pair in pairwise(order)}:
        sorter.add(rank[later], rank[earlier])
    try:
        sorter.prepare()
    except CycleError as error:
        if kind != "ordered":
            return met
        one, other = (usual[place] for place in error.args[1][:2])
        raise DataError(
            f"The parts of the data rank the levels of {name!r} differently, such as {one!r} and "
            f"{other!r}. Give every part the same categories."
        ) from None
    ready: list[int] = []
    levels = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heappush(ready, place)
        levels.append(usual[place := heappop(ready)])
        sorter.done(place)
    return tuple(levels)


@dataclass(frozen=True)
class Form:
    """What every part of a column is to look like."""

    kind: Kind
    levels: tuple[str, ...] | None = None
    """None where a part may have levels of its own, as text does."""

    def given_to(self, column: Column) -> Column:
        """A part in this form. One of another kind must have no values."""
        if self.kind not in FACTOR_KINDS:
            if column.kind == self.kind:
                return column
            return Numbers(np.full(len(column), np.nan), self.kind)  # type: ignore[arg-type]
        if not isinstance(column, Factor):
            column = Factor(np.full(len(column), -1, np.int8), ())
        codes, levels = column.codes, column.levels
        if self.levels is not None and levels != self.levels:
            code_of = {level: code for code, level in enumerate(self.levels)}
            recoding = [*(code_of.get(level, -1) for level in levels), -1]
            codes, levels = np.array(recoding, code_type(len(self.levels)))[codes], self.levels
        return Factor(codes, levels, self.kind)  # type: ignore[arg-type]
