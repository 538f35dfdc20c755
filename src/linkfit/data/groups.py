"""Totals by cluster or sampling unit, in bounded memory however many units there are.

A unit's rows may lie in any chunks, so its totals are merged by key before anything is squared.
A key is a 64-bit hash of the unit's values. Each pass finishes as many units as fit in
`HELD_CELLS`, those with the lowest keys not yet done, and most data need only one.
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

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Factor
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.errors import LimitError, listing
from linkfit.messages import mention

HELD_CELLS = 2**24
"""The totals that one pass holds: 128 MB of them."""

MOST_PASSES = 64

_LAST_KEY = 2**64 - 1
_WRITTEN_CELLS = 2**18  # of the rows' own values, at a time

Chunk = TypeVar("Chunk")
T = TypeVar("T")
Keys: TypeAlias = NDArray[np.uint64]


class Products(NamedTuple):
    """For each row ``i``, the matrix ``left[i].T @ right[i]``, which is never written out."""

    left: Floats
    right: Floats


Values: TypeAlias = Callable[[Integers], Floats | Products]


class Members(NamedTuple):
    """The rows of one chunk that belong to units."""

    keys: Keys

    values: Values
    """From places among the keys, a row of numbers for each. A matrix counts as its cells."""


def keys_of(table: Table, names: Sequence[str]) -> Keys:
    """Each row's key, which depends only on its values in these columns.

    >>> from linkfit.io.sources import open_data
    >>> keys = keys_of(open_data({"g": ["a", "b", "a"], "t": [1, 1, 1.0]}).first(), ["g", "t"])
    >>> (keys == keys[0]).tolist()
    [True, False, True]
    """
    keys = np.full(table.rows, _LAST_KEY // 3, dtype=np.uint64)
    for name in names:
        keys = hash_array(keys + _bits(table[name]))
    return keys


def over_units(
    source: Source[Chunk],
    members: Callable[[Chunk], Members],
    summary: Callable[[Floats], Floats],
    *,
    width: int,
    names: Sequence[str],
) -> tuple[int, Floats]:
    """The number of units, and the sum of a ``summary`` over blocks of their totals.

    A block has a row of ``width`` totals for each unit, and stays where it was merged. The
    ``names`` of the columns that make the units are for a refusal.
    """
    count, total = 0, np.zeros(())
    for units, part in in_passes(
        source, members, lambda keys, totals: (len(keys), summary(totals)), width=width, names=names
    ):
        count, total = count + units, total + part
    return count, total


def in_passes(
    source: Source[Chunk],
    members: Callable[[Chunk], Members],
    summary: Callable[[Keys, Floats], T],
    *,
    width: int,
    names: Sequence[str],
) -> Iterator[T]:
    """The ``summary`` of the keys and totals of the units that each pass finishes."""
    room = max(HELD_CELLS // (width + 1), 1)

    def finish(totals: _Totals) -> tuple[int, T, int]:
        whole = totals.joined()
        return len(whole.runs[0].keys), summary(*whole.runs[0]), whole.last

    first, stride = 0, _LAST_KEY
    while first <= _LAST_KEY:
        span = first, min(first + stride, _LAST_KEY)
        of_chunk = partial(_Totals.of, members, span, width, room)
        units, part, last = source.reduce(of_chunk, _Totals.merged, finish)
        if first == 0 and (stride := last) < _LAST_KEY // MOST_PASSES:
            raise LimitError(
                f"The rows fall into about {float(f'{units * _LAST_KEY / (last + 1):.2g}'):,.0f} "
                f"groups by {listing(map(repr, names))}, and linkfit's limit for this model is "
                f"{room * MOST_PASSES:,}. Use larger groups, or fewer terms. If each group is one "
                f"row, use {mention('vcov', 'HC0')}."
            )
        yield part
        first = last + 1


def summed(codes: Integers, count: int, width: int, values: Values) -> Floats:
    """For each of so many codes, the total of its rows' values, made a few rows at a time."""
    totals, order = np.zeros((count, width)), np.argsort(codes, kind="stable")
    stride = max(_WRITTEN_CELLS // (width + 1), 256)
    for rows in np.split(order, range(stride, len(order), stride)) if count else ():
        starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
        totals[codes[rows[starts]]] += _sum_runs(values(rows), starts)
    return totals


def _sum_runs(values: Floats | Products, starts: Integers) -> Floats:
    """The total of the rows from each start to the next."""
    if not isinstance(values, Products):
        return np.add.reduceat(values, starts)
    left, right = (each.reshape(-1, each.shape[2]) for each in values)
    ends = pairwise([*starts * values.left.shape[1], len(left)])
    return np.array([(left[start:stop].T @ right[start:stop]).ravel() for start, stop in ends])


class _Run(NamedTuple):
    """Distinct keys in rising order, and a row of totals for each."""

    keys: Keys
    totals: Floats


@dataclass(frozen=True)
class _Totals:
    """The totals of the units in some chunks, whole for the keys up to the ``last``."""

    runs: tuple[_Run, ...]
    last: int
    room: int

    @staticmethod
    def of(
        members: Callable[[Chunk], Members],
        span: tuple[int, int],
        width: int,
        room: int,
        chunk: Chunk,
    ) -> "_Totals":
        keys, values = members(chunk)
        rows = np.flatnonzero((keys >= span[0]) & (keys <= span[1]))
        distinct, codes = np.unique(keys[rows], return_inverse=True)
        distinct, last = _lowest(distinct, span[1], room)
        rows, codes = rows[codes < room], codes[codes < room]
        totals = summed(codes, len(distinct), width, lambda some: values(rows[some]))
        return _Totals((_Run(distinct, totals),), last, room)

    def merged(self, other: "_Totals") -> "_Totals":
        """Small runs wait until there are enough to pay for copying the large one."""
        both = _Totals(self.runs + other.runs, min(self.last, other.last), self.room)
        sizes = [len(run.keys) for run in both.runs]
        return both.joined() if sum(sizes) >= 1.25 * max(sizes) else both

    def joined(self) -> "_Totals":
        """The same as one run, of no more units than there is room for."""
        if len(self.runs) == 1:
            return self
        keys = np.sort(np.concatenate([run.keys for run in self.runs]), kind="stable")
        wanted = keys <= self.last
        wanted[1:] &= keys[1:] != keys[:-1]
        keys, last = _lowest(keys[wanted], self.last, self.room)
        totals = np.zeros((len(keys), self.runs[0].totals.shape[1]))
        for place, run in enumerate(self.runs):
            kept = slice(run.keys.searchsorted(np.uint64(last), side="right"))
            rows = keys.searchsorted(run.keys[kept])
            totals[rows] = totals[rows] + run.totals[kept] if place else run.totals[kept]
        return _Totals((_Run(keys, totals),), last, self.room)


def _lowest(keys: Keys, last: int, room: int) -> tuple[Keys, int]:
    """As many distinct, sorted keys as there is room for, and the last that they account for."""
    return (keys, last) if len(keys) <= room else (keys[:room], int(keys[room]) - 1)


def _bits(column: Column) -> Keys:
    """A whole number has the same bits whether its chunk holds it as a float or exactly."""
    if isinstance(column, Factor):
        codes, used = pd.factorize(column.codes)
        levels = np.array([column.levels[code] for code in used.tolist()], dtype=object)
        return hash_array(levels, categorize=False)[codes]
    if column.exact is not None:
        return column.exact.astype(np.uint64)
    values = column.values
    whole = (values == np.rint(values)) & (np.abs(values) < 2.0**63)
    return np.where(whole, values.astype(np.int64), values.view(np.int64)).view(np.uint64)
