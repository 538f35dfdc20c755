"""Assign observations to the folds of a cross-validation.

The assignment is computed chunk by chunk, and never stored. A row is in a fold some number of
times: 0 or 1, or any part of its frequency. So the training and held-out sets are both the model's
own rows with other frequencies.

Folds are assigned by a column, by group, or by stratum. Each rule needs one pass to set up. Its
``inside`` then gives, from any chunk alone, how many times each row is in a fold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Factor
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.model_matrix import Rows
from linkfit.errors import DataError, LinkfitError, OptionError, check_whole, counted, listing
from linkfit.families import Family
from linkfit.families.base import restore_infinities
from linkfit.families.outcome import Outcome
from linkfit.fitting.model import Model
from linkfit.io.ambiguity import check_ids
from linkfit.messages import encode, mention

MOST_FOLDS = 1000

_MOST_DEALT = 2**16  # groups. With more, chance alone makes the folds even.
_MOST_COPIES = 2**20  # likewise, for the observations that frequencies add to a stratum
_MOST_COLUMNS = 4

_TableAndRows = tuple[TableChunk, Rows]
_Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class FoldOptions:
    """A user's choice of folds."""

    folds: int | str = 10
    groups: str | Sequence[str] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.folds, str):
            check_whole("folds, unless it names a column,", self.folds, least=2, most=MOST_FOLDS)
        if self.groups is not None and not (
            0 < len(self.columns) <= _MOST_COLUMNS and all(isinstance(c, str) for c in self.columns)
        ):
            raise OptionError(
                f"groups must be the name of a column, or a list of up to {_MOST_COLUMNS} names, "
                f"not {self.groups!r:.80}."
            )
        if self.groups is not None and isinstance(self.folds, str):
            raise OptionError(
                f"{mention('groups')} cannot be combined with a column of folds, which already "
                "assigns every row. Give only one of them."
            )
        check_whole("seed", self.seed, least=0)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that decide the folds."""
        given: Any = self.folds if isinstance(self.folds, str) else self.groups
        if isinstance(given, list | tuple):
            return tuple(given)
        return () if given is None else (given,)


class Split(NamedTuple):
    """One chunk, and how many times each of the rows used is inside a fold and outside it."""

    table: TableChunk
    rows: Rows
    inside: Floats
    outside: Floats

    def side(self, *, held_out: bool) -> Rows:
        """The rows, with the frequencies that they have in the fold, or else outside it."""
        rows, frequency = self.rows, self.inside if held_out else self.outside
        extras = {**rows.extras, "frequency": frequency}
        return replace(rows, extras=extras, owned_bytes=rows.owned_bytes + frequency.nbytes)


@dataclass(frozen=True)
class Folds:
    """A model's observations, each in one fold."""

    model: Model
    rule: "_ByColumn | _ByGroup | _ByStratum"
    labels: tuple[str, ...]
    description: str

    @staticmethod
    def of(model: Model, splitting: FoldOptions) -> "Folds":
        """Assign the folds. They do not depend on how the rows are cut into chunks."""
        model.data.expect(splitting.columns)
        chunks, count, seed = model.data.zip(model.rows), splitting.folds, int(splitting.seed)
        if isinstance(count, str):
            check_ids(model.data, count, "folds")
            given = _ByColumn.of(chunks, model.family, count)
            return Folds(model, given, given.labels, f"{len(given.labels)} folds given by {count}")
        rule: _ByGroup | _ByStratum
        if groups := splitting.columns:
            for name in groups:
                check_ids(model.data, name, "groups")
            rule = _ByGroup.of(chunks, model.family, groups, int(count), seed)
            units, how = counted(len(rule.sorted_keys), "group"), f" grouped by {listing(groups)}"
            too_few = len(rule.sorted_keys) < count
        else:
            rule = _ByStratum.of(chunks, model, int(count), seed)
            units, too_few = counted(rule.sizes.sum(), "observation"), rule.sizes.sum() < count
            how = " stratified by the response" if np.count_nonzero(rule.sizes) > 1 else ""
        if too_few:
            raise OptionError(
                f"{units} cannot fill {count} folds. Ask for fewer, with {mention('folds')}."
            )
        labels = tuple(str(fold + 1) for fold in range(count))
        return Folds(model, rule, labels, f"{count} folds{how}, seed {seed}")

    @property
    def count(self) -> int:
        """The number of folds."""
        return len(self.labels)

    def split(self, fold: int) -> Source[Split]:
        """The model's rows, each divided between one fold and the others."""
        family, rule = self.model.family, self.rule

        def divide(chunk: _TableAndRows) -> Split:
            outcome = family.outcome_of(chunk[1])
            inside = rule.inside(chunk, outcome, fold)
            return Split(*chunk, inside, outcome.copies - inside)

        return self.model.data.zip(self.model.rows).map(divide)


def held_out_deviance(family: Family, outcome: Outcome, eta: Floats) -> Floats:
    """Each row's unit deviance. It is infinite where there is no valid mean.

    If the saturated model would change from fit to fit, it is minus twice the log-likelihood.
    """
    low, high = family.bounds
    if family.has_comparable_deviances:
        deviance = restore_infinities(family.unit_deviance(outcome, eta))
    else:
        deviance = restore_infinities(-2 * family.derivatives(outcome, eta, 0).value)
    return np.where((eta[0] < low) | (eta[0] > high) | np.isnan(deviance), np.inf, deviance)


def mean_over_folds(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean over the first axis, and its standard error, as ``cv.glmnet`` has them."""
    with np.errstate(all="ignore"):
        mean = np.average(values, axis=0, weights=weights)
        variance = np.average((values - mean) ** 2, axis=0, weights=weights)
        return mean, np.sqrt(variance / (len(weights) - 1))


def fold_failure(error: LinkfitError, folds: Folds, fold: int) -> LinkfitError:
    """Return the same error, naming the fold in which it arose."""
    where = f"with fold {folds.labels[fold]} left out ({folds.description})"
    return type(error)(f"Cross-validation failed {where}. {encode(error)}")


@dataclass(frozen=True)
class _ByColumn:
    """Each value of a column is a fold."""

    name: str
    labels: tuple[str, ...]

    @staticmethod
    def of(chunks: Source[_TableAndRows], family: Family, name: str) -> "_ByColumn":
        def check_count(labels: set[str]) -> set[str]:
            if len(labels) > MOST_FOLDS:
                raise OptionError(
                    f"{name!r} has more than {MOST_FOLDS:,} values, which is linkfit's limit for "
                    "folds. To keep the rows of each value together, use "
                    f"{mention('groups', name)}."
                )
            return labels

        def labels(chunk: _TableAndRows) -> set[str]:
            factor, counts = _factor(chunk, name), family.outcome_of(chunk[1]).copies > 0
            return check_count({factor.levels[code] for code in np.unique(factor.codes[counts])})

        found = chunks.reduce(labels, lambda left, right: check_count(left | right))
        if len(found) < 2:
            raise OptionError(f"{name!r} has only one value, so it makes only one fold.")
        return _ByColumn(name, tuple(sorted(found, key=lambda label: (len(label), label))))

    def inside(self, chunk: _TableAndRows, outcome: Outcome, fold: int) -> Floats:
        factor = _factor(chunk, self.name)
        chosen = np.array([level == self.labels[fold] for level in factor.levels], dtype=bool)
        return outcome.copies * chosen[factor.codes]


@dataclass(frozen=True)
class _ByGroup:
    """Groups are sorted by a seeded hash of their labels, and assigned to folds in rotation."""

    names: tuple[str, ...]
    count: int
    seed: int
    sorted_keys: _Keys

    @staticmethod
    def of(
        chunks: Source[_TableAndRows], family: Family, names: tuple[str, ...], count: int, seed: int
    ) -> "_ByGroup":
        unassigned = _ByGroup(names, count, seed, np.empty(0, np.uint64))

        def keys(chunk: _TableAndRows) -> _Keys:
            return np.unique(unassigned._keys(chunk)[family.outcome_of(chunk[1]).copies > 0])

        sorted_keys = chunks.reduce(keys, lambda left, right: np.union1d(left, right)[:_MOST_DEALT])
        return replace(unassigned, sorted_keys=sorted_keys[:_MOST_DEALT])

    def inside(self, chunk: _TableAndRows, outcome: Outcome, fold: int) -> Floats:
        keys = self._keys(chunk)
        positions = np.searchsorted(self.sorted_keys, keys).astype(np.uint64)
        return outcome.copies * (
            np.where(keys > self.sorted_keys[-1], keys, positions) % self.count == fold
        )

    def _keys(self, chunk: _TableAndRows) -> _Keys:
        keys = _round_keys(self.seed, 0)[:1]
        for name in self.names:
            factor = _factor(chunk, name)
            keys = hash_array(
                keys + hash_array(np.array(factor.levels, dtype=object))[factor.codes]
            )
        return keys


@dataclass(frozen=True)
class _ByStratum:
    """The observations of each stratum are shuffled, and assigned to folds in rotation."""

    family: Family
    count: int
    seed: int
    rows: int
    sizes: Integers
    before: Mapping[int, Integers]
    """By a chunk's first row, the observations of each stratum in the chunks before it."""

    @staticmethod
    def of(chunks: Source[_TableAndRows], model: Model, count: int, seed: int) -> "_ByStratum":
        family, strata = model.family, max(len(model.design.response.levels or ()), 2)

        def sizes(chunk: _TableAndRows) -> tuple[int, Integers]:
            outcome = family.outcome_of(chunk[1])
            found = np.bincount(_strata(family, outcome), outcome.copies, strata)
            return chunk[0].start, np.rint(found).astype(np.int64)

        before, total = {}, np.zeros(strata, dtype=np.int64)
        for start, found in chunks.each(sizes):
            before[start], total = total, total + found
        return _ByStratum(family, count, seed, model.design.rows_used, total, before)

    def inside(self, chunk: _TableAndRows, outcome: Outcome, fold: int) -> Floats:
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
                positions = _permute(numbers, size, _round_keys(self.seed, stratum))
                chosen = (positions + self.sizes[:stratum].sum()) % self.count == fold
                inside += np.bincount(np.repeat(rows, copies)[chosen], minlength=len(inside))
        return inside


def _strata(family: Family, outcome: Outcome) -> Integers:
    """Each row's stratum: its class, or else whether its response is 0.

    Different families mostly agree on that, and so get the same folds.
    """
    return (outcome.y if family.kind.is_categorical else outcome.y != 0).astype(np.intp)


def _permute(numbers: Integers, size: int, round_keys: _Keys) -> Integers:
    """The positions of some numbers in a pseudo-random permutation of ``range(size)``.

    A Feistel network permutes a power of 4, and is applied again to whatever falls outside.
    """
    half = np.uint64(max(-(-(size - 1).bit_length() // 2), 1))
    mask = (np.uint64(1) << half) - np.uint64(1)
    positions, outside = numbers.astype(np.uint64), np.arange(len(numbers))
    while len(outside):
        left, right = positions[outside] >> half, positions[outside] & mask
        for key in round_keys:
            left, right = right, (left + hash_array(right + key)) & mask
        positions[outside] = left << half | right
        outside = outside[positions[outside] >= size]
    return positions.astype(np.int64)


def _round_keys(seed: int, stream: int) -> _Keys:
    """The round keys of the Feistel network, for one seed and stream."""
    return np.asarray(
        np.random.SeedSequence([seed, stream]).generate_state(6, np.uint64), np.uint64
    )


def _factor(chunk: _TableAndRows, name: str) -> Factor:
    """A column's labels in the rows that the model uses."""
    table, rows = chunk
    positions = rows.places - table.start
    factor = table[name].factor.take(positions)
    if (missing := factor.codes < 0).any():
        raise DataError(
            f"{name!r} decides the folds, and it is missing in "
            f"{table.take(positions).first_row(missing)}. Fill it in, or leave such rows out."
        )
    return factor
