"""Sum rows by group (a cluster or sampling unit) in bounded memory, for any number of groups.

A group's rows may lie in any chunks, so its totals are merged by key before anything is squared. A
key is a 64-bit hash of the group's values. Each pass completes as many groups as fit in
`HELD_CELLS`, taking the lowest keys that remain. Most data need only one pass.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from linkfit.arrays import Floats, Integers, run_starts
from linkfit.data.columns import Column, Factor
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.errors import LimitError, listing
from linkfit.messages import mention

HELD_CELLS = 2**24
"""The number of totals that one pass may hold in memory: 128 MB."""

MOST_PASSES = 64

_LAST_KEY = 2**64 - 1
_WRITTEN_CELLS = 2**18  # the most per-row values that are computed at a time

Chunk = TypeVar("Chunk")
T = TypeVar("T")
Keys: TypeAlias = NDArray[np.uint64]


class RowProducts(NamedTuple):
    """The matrix ``left[i].T @ right[i]`` of each row ``i``, stored as its two factors."""

    left: Floats
    right: Floats


RowValues: TypeAlias = Callable[[Integers], Floats | RowProducts]


class GroupRows(NamedTuple):
    """The rows of one chunk that belong to groups: their keys, and the values to sum."""

    keys: Keys

    values: RowValues
    """Maps positions in `keys` to a row of numbers for each. A matrix is flattened to a row."""


def group_keys(table: TableChunk, names: Sequence[str]) -> Keys:
    """Hash each row's values in these columns to its group's key.

    >>> from linkfit.io.sources import open_data
    >>> keys = group_keys(open_data({"g": ["a", "b", "a"], "t": [1, 1, 1.0]}).first(), ["g", "t"])
    >>> (keys == keys[0]).tolist()
    [True, False, True]
    """
    keys = np.full(table.rows, _LAST_KEY // 3, dtype=np.uint64)
    for name in names:
        keys = hash_array(keys + _to_bits(table[name]))
    return keys


def sum_over_groups(
    source: Source[Chunk],
    members: Callable[[Chunk], GroupRows],
    summary: Callable[[Floats], Floats],
    *,
    width: int,
    names: Sequence[str],
) -> tuple[int, Floats]:
    """Count the groups, and sum a ``summary`` of their totals.

    ``summary`` receives a block with one row of ``width`` totals for each group. It runs where the
    block was merged, so on a cluster the block stays there. ``names`` are the grouping columns, for
    the error message when there are too many groups.
    """
    count, total = 0, np.zeros(())
    for units, part in summarise_groups(
        source, members, lambda keys, totals: (len(keys), summary(totals)), width=width, names=names
    ):
        count, total = count + units, total + part
    return count, total


def summarise_groups(
    source: Source[Chunk],
    members: Callable[[Chunk], GroupRows],
    summary: Callable[[Keys, Floats], T],
    *,
    width: int,
    names: Sequence[str],
) -> Iterator[T]:
    """Yield ``summary(keys, totals)`` for the groups that each pass completes."""
    room = max(HELD_CELLS // (width + 1), 1)

    def finish(totals: _GroupTotals) -> tuple[int, T, int]:
        whole = totals.compact()
        return len(whole.runs[0].keys), summary(*whole.runs[0]), whole.last

    first, stride = 0, _LAST_KEY
    while first <= _LAST_KEY:
        span = first, min(first + stride, _LAST_KEY)
        of_chunk = partial(_GroupTotals.of, members, span, width, room)
        units, part, last = source.reduce(of_chunk, _GroupTotals.merge, finish)
        if first == 0 and (stride := last) < _LAST_KEY // MOST_PASSES:
            raise LimitError(
                f"The rows fall into about {float(f'{units * _LAST_KEY / (last + 1):.2g}'):,.0f} "
                f"groups by {listing(map(repr, names))}, and linkfit's limit for this model is "
                f"{room * MOST_PASSES:,}. Use larger groups, or fewer terms. If each group is one "
                f"row, use {mention('vcov', 'HC0')}."
            )
        yield part
        first = last + 1


def sum_by_code(codes: Integers, count: int, width: int, values: RowValues) -> Floats:
    """Sum the rows' values by code, for ``count`` codes, computing a few rows at a time."""
    totals, order = np.zeros((count, width)), np.argsort(codes, kind="stable")
    stride = max(_WRITTEN_CELLS // (width + 1), 256)
    for rows in np.split(order, range(stride, len(order), stride)) if count else ():
        starts = run_starts(codes[rows])
        totals[codes[rows[starts]]] += _sum_runs(values(rows), starts)
    return totals


def _sum_runs(values: Floats | RowProducts, starts: Integers) -> Floats:
    """Sum the rows from each start up to the next."""
    if not isinstance(values, RowProducts):
        return np.add.reduceat(values, starts)
    left, right = (each.reshape(len(each) * each.shape[1], each.shape[2]) for each in values)
    ends = pairwise([*starts * values.left.shape[1], len(left)])
    return np.array([(left[start:stop].T @ right[start:stop]).ravel() for start, stop in ends])


class _SortedTotals(NamedTuple):
    """Distinct keys in rising order, and a row of totals for each."""

    keys: Keys
    totals: Floats


@dataclass(frozen=True)
class _GroupTotals:
    """The group totals of some chunks, complete for every key up to ``last``.

    ``room`` is the most groups that may be held.
    """

    runs: tuple[_SortedTotals, ...]
    last: int
    room: int

    @staticmethod
    def of(
        members: Callable[[Chunk], GroupRows],
        span: tuple[int, int],
        width: int,
        room: int,
        chunk: Chunk,
    ) -> "_GroupTotals":
        """Sum the rows of one chunk whose keys lie in ``span``."""
        keys, values = members(chunk)
        rows = np.flatnonzero((keys >= span[0]) & (keys <= span[1]))
        distinct, codes = np.unique(keys[rows], return_inverse=True)
        distinct, last = _keep_lowest(distinct, span[1], room)
        rows, codes = rows[codes < room], codes[codes < room]
        totals = sum_by_code(codes, len(distinct), width, lambda some: values(rows[some]))
        return _GroupTotals((_SortedTotals(distinct, totals),), last, room)

    def merge(self, other: "_GroupTotals") -> "_GroupTotals":
        """Merge lazily: small runs accumulate until they justify copying the large one."""
        both = _GroupTotals(self.runs + other.runs, min(self.last, other.last), self.room)
        sizes = [len(run.keys) for run in both.runs]
        return both.compact() if sum(sizes) >= 1.25 * max(sizes) else both

    def compact(self) -> "_GroupTotals":
        """Combine the runs into one, keeping at most ``room`` groups."""
        if len(self.runs) == 1:
            return self
        keys = np.sort(np.concatenate([run.keys for run in self.runs]), kind="stable")
        wanted = keys <= self.last
        wanted[1:] &= keys[1:] != keys[:-1]
        keys, last = _keep_lowest(keys[wanted], self.last, self.room)
        totals = np.zeros((len(keys), self.runs[0].totals.shape[1]))
        for place, run in enumerate(self.runs):
            kept = slice(run.keys.searchsorted(np.uint64(last), side="right"))
            rows = keys.searchsorted(run.keys[kept])
            totals[rows] = totals[rows] + run.totals[kept] if place else run.totals[kept]
        return _GroupTotals((_SortedTotals(keys, totals),), last, self.room)


def _keep_lowest(keys: Keys, last: int, room: int) -> tuple[Keys, int]:
    """Keep the first ``room`` sorted keys. Also return the last key that they fully cover."""
    return (keys, last) if len(keys) <= room else (keys[:room], int(keys[room]) - 1)


def _to_bits(column: Column) -> Keys:
    """Encode each value in 64 bits. A whole number is encoded alike as a float or an integer."""
    if isinstance(column, Factor):
        codes, used = pd.factorize(column.codes)
        levels = np.array([column.levels[code] for code in used.tolist()], dtype=object)
        return hash_array(levels, categorize=False)[codes]
    if column.exact is not None:
        return column.exact.astype(np.uint64)
    values = column.values
    whole = (values == np.rint(values)) & (np.abs(values) < 2.0**63)
    return np.where(whole, values.astype(np.int64), values.view(np.int64)).view(np.uint64)
