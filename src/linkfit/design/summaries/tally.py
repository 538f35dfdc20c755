"""The levels of a variable, and the rows that have each."""

import math
import re
from dataclasses import dataclass
from itertools import compress
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linkfit.arrays import Floats
from linkfit.data.columns import Column, Factor, FactorKind, Numbers, in_order, value_of
from linkfit.design import limits
from linkfit.errors import LimitError

_IDENTIFIER = re.compile("0[0-9]+|[0-9]{16,}")


class ManyLevelsError(LimitError):
    """A variable has too many levels to be listed."""

    spells_numbers = False
    """Whether they look like measurements, which a stray word may have made into text."""


@dataclass(frozen=True)
class Tally:
    """Text has only the levels that occur. Categories have all, the same in every chunk."""

    label: str
    kind: FactorKind
    levels: tuple[str, ...]
    counts: NDArray[Any]
    """The rows at each level; or, where that is all that matters, whether there are any."""

    @staticmethod
    def of(label: str, column: Column, frequency: Floats | None) -> "Tally":
        """The rows at each level of one chunk."""
        factor = _as_factor(label, column)
        return Tally._listing(label, factor, factor.weighted_counts(frequency))

    @staticmethod
    def occurring(label: str, column: Column) -> "Tally":
        """Which levels one chunk has, which is often known long before its last row."""
        factor = _as_factor(label, column)
        return Tally._listing(label, factor, factor.occurs)

    @staticmethod
    def _listing(label: str, factor: Factor, counts: NDArray[Any]) -> "Tally":
        levels = factor.levels
        if factor.kind == "text" and not counts.all():
            levels, counts = tuple(compress(levels, counts.tolist())), counts[counts != 0]
        return Tally(label, factor.kind, levels, counts)._checked()

    def __add__(self, other: "Tally") -> "Tally":
        if self.levels == other.levels:
            return Tally(self.label, self.kind, self.levels, self.counts + other.counts)._checked()
        levels = tuple(dict.fromkeys(self.levels + other.levels))
        place = {level: code for code, level in enumerate(levels)}
        counts = np.zeros(len(levels), np.result_type(self.counts, other.counts))
        counts[: len(self.levels)] = self.counts
        counts[[place[level] for level in other.levels]] += other.counts
        return Tally(self.label, self.kind, levels, counts)._checked()

    def ordered(self) -> dict[str, int]:
        """Each level with its count, in the order that a model gives them."""
        counts = dict(zip(self.levels, map(int, self.counts.tolist()), strict=True))
        return {each: counts[each] for each in in_order(counts)} if self.kind == "text" else counts

    def used(self) -> tuple[str, ...]:
        """The levels that occur, in order."""
        used = compress(self.levels, self.counts.tolist())
        return tuple(in_order(used) if self.kind == "text" else used)

    def _checked(self) -> "Tally":
        if len(self.levels) > limits.VALUES and np.count_nonzero(self.counts) > limits.VALUES:
            error, first = _many_levels(self.label), self.levels[:100]
            if not any(map(_IDENTIFIER.fullmatch, first)):
                error.spells_numbers = sum(not math.isnan(value_of(each)) for each in first) > 50
            raise error
        return self


def _as_factor(label: str, column: Column) -> Factor:
    """Numbers that identify rows show it early, before each of them has been spelled out."""
    most = 2 * limits.VALUES  # with room for values that differ too little to be two levels
    is_long = isinstance(column, Numbers) and len(column) > most
    if is_long and len(pd.unique(cast(Numbers, column).values[: 2 * most])) > most:
        raise _many_levels(label)
    return column.factor


def _many_levels(label: str) -> ManyLevelsError:
    remedy = "If it identifies rows, leave it out; otherwise merge its levels."
    return ManyLevelsError(limits.sentence(limits.VALUES, f"{label!r} has {{}} levels", remedy))
