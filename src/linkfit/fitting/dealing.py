"""Three rules that deal observations into folds.

Each learns a little in one pass. Its ``inside`` then says, from any chunk alone, how many times
each of the rows used is in a fold.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Factor
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.blocks import Rows
from linkfit.errors import DataError, OptionError
from linkfit.families import Family
from linkfit.families.outcome import Outcome
from linkfit.fitting.problem import Model

MOST_FOLDS = 1000

_MOST_DEALT = 2**16  # groups. With more, chance alone makes the folds even.
_MOST_COPIES = 2**20  # likewise, of the observations that frequencies add to a stratum

Chunk = tuple[Table, Rows]
_Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class ByColumn:
    """Each value of a column is a fold."""

    name: str
    labels: tuple[str, ...]

    @staticmethod
    def of(chunks: Source[Chunk], family: Family, name: str) -> "ByColumn":
        def checked(labels: set[str]) -> set[str]:
            if len(labels) > MOST_FOLDS:
                raise OptionError(
                    f"{name!r} has more than {MOST_FOLDS:,} values, which is linkfit's limit for "
                    f"folds. To keep the rows of each value together, use groups={name!r}."
                )
            return labels

        def labels(chunk: Chunk) -> set[str]:
            factor, counts = _factor(chunk, name), family.outcome_of(chunk[1]).copies > 0
            return checked({factor.levels[code] for code in np.unique(factor.codes[counts])})

        found = chunks.reduce(labels, lambda left, right: checked(left | right))
        if len(found) < 2:
            raise OptionError(f"{name!r} has only one value, so it makes only one fold.")
        return ByColumn(name, tuple(sorted(found, key=lambda label: (len(label), label))))

    def inside(self, chunk: Chunk, outcome: Outcome, fold: int) -> Floats:
        factor = _factor(chunk, self.name)
        chosen = np.array([level == self.labels[fold] for level in factor.levels], dtype=bool)
        return outcome.copies * chosen[factor.codes]


@dataclass(frozen=True)
class ByGroup:
    """Groups are put in the order of a seeded hash of their labels, and dealt out in turn."""

    names: tuple[str, ...]
    count: int
    seed: int
    dealt: _Keys

    @staticmethod
    def of(
        chunks: Source[Chunk], family: Family, names: tuple[str, ...], count: int, seed: int
    ) -> "ByGroup":
        undealt = ByGroup(names, count, seed, np.empty(0, np.uint64))

        def keys(chunk: Chunk) -> _Keys:
            return np.unique(undealt._keys(chunk)[family.outcome_of(chunk[1]).copies > 0])

        dealt = chunks.reduce(keys, lambda left, right: np.union1d(left, right)[:_MOST_DEALT])
        return replace(undealt, dealt=dealt[:_MOST_DEALT])

    def inside(self, chunk: Chunk, outcome: Outcome, fold: int) -> Floats:
        keys = self._keys(chunk)
        places = np.searchsorted(self.dealt, keys).astype(np.uint64)
        return outcome.copies * (np.where(keys > self.dealt[-1], keys, places) % self.count == fold)

    def _keys(self, chunk: Chunk) -> _Keys:
        keys = _secrets(self.seed, 0)[:1]
        for name in self.names:
            factor = _factor(chunk, name)
            keys = hash_array(
                keys + hash_array(np.array(factor.levels, dtype=object))[factor.codes]
            )
        return keys


@dataclass(frozen=True)
class ByStratum:
    """The observations of each stratum are shuffled, and dealt out in turn."""

    family: Family
    count: int
    seed: int
    rows: int
    sizes: Integers
    before: Mapping[int, Integers]
    """By a chunk's first row, the observations of each stratum in the chunks before it."""

    @staticmethod
    def of(chunks: Source[Chunk], model: Model, count: int, seed: int) -> "ByStratum":
        family, strata = model.family, max(len(model.design.response.levels or ()), 2)

        def sizes(chunk: Chunk) -> tuple[int, Integers]:
            outcome = family.outcome_of(chunk[1])
            found = np.bincount(_strata(family, outcome), outcome.copies, strata)
            return chunk[0].start, np.rint(found).astype(np.int64)

        before, total = {}, np.zeros(strata, dtype=np.int64)
        for start, found in chunks.each(sizes):
            before[start], total = total, total + found
        return ByStratum(family, count, seed, model.design.rows_used, total, before)

    def inside(self, chunk: Chunk, outcome: Outcome, fold: int) -> Floats:
        strata, start = _strata(self.family, outcome), chunk[0].start
        inside = np.zeros(len(strata))
        for stratum in np.unique(strata).tolist():
            rows, size = np.flatnonzero(strata == stratum), int(self.sizes[stratum])
            copies = np.rint(outcome.copies[rows]).astype(np.int64)
            if size > self.rows + _MOST_COPIES:
                generator = np.random.default_rng([self.seed, stratum, start])
                for left in range(self.count, self.count - fold - 1, -1):
                    inside[rows] = drawn = generator.binomial(copies, 1 / left)
                    copies = copies - drawn
            else:
                numbers = self.before[start][stratum] + np.arange(copies.sum())
                places = _shuffled(numbers, size, _secrets(self.seed, stratum))
                chosen = (places + self.sizes[:stratum].sum()) % self.count == fold
                inside += np.bincount(np.repeat(rows, copies)[chosen], minlength=len(inside))
        return inside


def _strata(family: Family, outcome: Outcome) -> Integers:
    """Each row's class, or else whether its response is 0. Families mostly agree on that."""
    return (outcome.y if family.support == "classes" else outcome.y != 0).astype(np.intp)


def _shuffled(numbers: Integers, size: int, secrets: _Keys) -> Integers:
    """The places of some numbers in a pseudo-random permutation of ``range(size)``.

    A Feistel network permutes a power of 4, and is applied again to whatever falls outside.
    """
    half = np.uint64(max(-(-(size - 1).bit_length() // 2), 1))
    mask = (np.uint64(1) << half) - np.uint64(1)
    places, outside = numbers.astype(np.uint64), np.arange(len(numbers))
    while len(outside):
        left, right = places[outside] >> half, places[outside] & mask
        for secret in secrets:
            left, right = right, (left + hash_array(right + secret)) & mask
        places[outside] = left << half | right
        outside = outside[places[outside] >= size]
    return places.astype(np.int64)


def _secrets(seed: int, stream: int) -> _Keys:
    return np.asarray(
        np.random.SeedSequence([seed, stream]).generate_state(6, np.uint64), np.uint64
    )


def _factor(chunk: Chunk, name: str) -> Factor:
    """A column's labels in the rows that the model uses."""
    table, rows = chunk
    places = rows.places - table.start
    factor = table[name].factor.take(places)
    if (missing := factor.codes < 0).any():
        raise DataError(
            f"{name!r} decides the folds, and it is missing in "
            f"{table.take(places).first_row(missing)}. Fill it in, or leave such rows out."
        )
    return factor
