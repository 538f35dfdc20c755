"""One expression over all the rows, and the summaries that a transform learns from it.

Every summary is merged from small results of single chunks, and counts a row as often as its
frequency says. Missing values are passed over.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from linkfit.arrays import Booleans, Floats
from linkfit.data.ambiguity import check_text
from linkfit.data.columns import FACTOR_KINDS, Column, Kind, in_order, value_of
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design import limits
from linkfit.design.syntax import quoted
from linkfit.design.values import NotNumbersError, numbers
from linkfit.errors import DataError

_CUTS_PER_CHUNK, _CUTS = 64, 4096
_IDENTIFIER = re.compile("0[0-9]+|[0-9]{16,}")


class Piece(NamedTuple):
    """An expression's values in one chunk."""

    table: Table
    column: Column
    frequency: Floats | None


@dataclass(frozen=True)
class Sample:
    """The values of one expression, chunk by chunk."""

    label: str
    is_raw: bool
    """Whether this is a column of the data, and not something that the formula makes."""

    kind: Kind
    pieces: Source[Piece]
    check_finite: Callable[[], None]
    """Refuses infinite and destroyed values, which would spoil any summary."""

    @property
    def term(self) -> str:
        """The label as a formula spells it."""
        return quoted(self.label) if self.is_raw else self.label

    def numbers(self) -> "Distribution":
        """The values, which must be numbers, for summing up."""
        if self.kind in FACTOR_KINDS:
            raise NotNumbersError("text stands where numbers are needed.")
        self.check_finite()
        return Distribution(self.label, self.pieces.map(_present))

    def counts(self, *, limit: bool = True) -> dict[str, int]:
        """The rows at each level: in a factor's own order, or else in no order at all."""
        counts: Counter[str] = Counter()
        for levels, found in self.pieces.each(_level_counts):
            if limit and len(found) - found.count(0) > limits.VALUES:
                self._refuse_many(levels)
            counts.update(dict(zip(levels, found, strict=True)))
            if limit and len(counts) > limits.VALUES:
                if sum(map(bool, counts.values())) > limits.VALUES:
                    self._refuse_many(counts)
                limit = self.kind == "text"  # a categorical's unused levels are all known by now
        if self.kind == "text":
            return {level: count for level, count in counts.items() if count}
        return counts

    def levels(self, *, as_factor: bool = True) -> dict[str, int]:
        """The rows at each level, in order. Plain text is first checked for ambiguity."""
        counts = self.counts()
        if self.kind == "text":
            self.check_text(counts, as_factor=as_factor)
        elif self.kind in FACTOR_KINDS or self.kind == "boolean":
            return counts
        return {level: counts[level] for level in in_order(counts)}

    def check_text(self, counts: dict[str, int], *, as_factor: bool) -> None:
        """Refuse text that could be meant in more than one way."""
        check_text(
            self.label, counts, term=self.term, as_factor=as_factor, first_row=self.first_row
        )

    def first_row(self, level: str) -> str:
        """How a message names the first row at a level."""

        def search(piece: Piece) -> str:
            factor = piece.column.factor
            if level not in factor.levels:
                return ""
            where = factor.codes == factor.levels.index(level)
            return piece.table.first_row(where) if where.any() else ""

        return next(filter(None, self.pieces.each(search)))

    def _refuse_many(self, levels: Iterable[str]) -> None:
        # Numbers with a stray word have a better message, which is worth reading all rows for.
        first = list(islice(levels, 100))
        numeric = sum(not math.isnan(value_of(level)) for level in first)
        if self.kind == "text" and numeric > 50 and not any(map(_IDENTIFIER.fullmatch, first)):
            self.check_text(self.counts(limit=False), as_factor=False)
        remedy = "If it identifies rows, leave it out; otherwise merge its levels."
        limits.check(math.inf, limits.VALUES, f"{self.label!r} has {{}} levels", remedy)


def _level_counts(piece: Piece) -> tuple[Sequence[str], list[int]]:
    factor = piece.column.factor
    if piece.frequency is None:
        return factor.levels, factor.counts.tolist()
    shifted = factor.codes.astype(np.intp) + 1
    counts = np.bincount(shifted, piece.frequency, len(factor.levels) + 1)[1:]
    return factor.levels, [int(count) for count in counts]


def _present(piece: Piece) -> tuple[Floats, Floats]:
    values = numbers(piece.column)
    frequency = np.ones(len(values)) if piece.frequency is None else piece.frequency
    if piece.column.clean:
        return values, frequency
    present = ~np.isnan(values)
    return values[present], frequency[present]


@dataclass(frozen=True)
class Distribution:
    """Finite numbers, each with its frequency."""

    label: str
    chunks: Source[tuple[Floats, Floats]]

    def where(self, condition: Callable[[Floats], Booleans]) -> "Distribution":
        """The values that meet a condition."""

        def select(chunk: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
            chosen = condition(chunk[0])
            return chunk[0][chosen], chunk[1][chosen]

        return Distribution(self.label, self.chunks.map(select))

    def totals(self, function: Callable[[Floats], Sequence[Floats]]) -> list[float]:
        """The number of values, and then the sum of each array that ``function`` makes of them."""

        def total(chunk: tuple[Floats, Floats]) -> Floats:
            values, frequency = chunk
            return np.array([frequency.sum(), *((a * frequency).sum() for a in function(values))])

        totals: list[float] = self.chunks.sum(total).tolist()
        self._check_present(totals[0] > 0)
        return totals

    def mean(self) -> float:
        """The mean, refined as R refines it, so that a constant's mean is that constant."""
        count, total = self.totals(lambda x: [x])
        rough = total / count
        return rough + self.totals(lambda x: [x - rough])[1] / count

    def variance(self, centre: float) -> float:
        """The sum of squares about a centre, over one less than the number of values."""
        count, squares = self.totals(lambda x: [(x - centre) ** 2])
        return squares / max(count - 1, 1)

    def range(self) -> tuple[float, float]:
        """The least and the greatest value."""
        low, high = self.chunks.reduce(
            lambda chunk: (chunk[0].min(initial=np.inf), chunk[0].max(initial=-np.inf)),
            lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
        )
        self._check_present(low <= high)
        return float(low), float(high)

    def distinct(self, most: int) -> int:
        """The number of different values, counted no further than ``most``."""
        lowest = self.chunks.reduce(
            lambda chunk: np.unique(chunk[0])[:most], lambda a, b: np.union1d(a, b)[:most]
        )
        return len(lowest)

    def distinct_values(self, most: int) -> Floats:
        """The different values, in order; or a sample of ``most``, with the least and greatest.

        The sample is those with the smallest hashes, whatever the order and chunks of the rows.
        """

        def thinned(pieces: list[Floats]) -> Floats:
            values = np.unique(np.concatenate(pieces)) + 0.0  # since -0.0 has a hash of its own
            if len(values) <= most:
                return values
            chosen = np.argpartition(hash_array(values), most)[:most]
            return np.union1d(values[chosen], values[[0, -1]])

        held: list[Floats] = []
        for values in self.chunks.each(lambda chunk: np.unique(chunk[0])):
            held.append(values)
            if sum(map(len, held)) > 4 * most:
                held = [thinned(held)]
        return thinned(held)

    def quantiles(self, probabilities: Floats) -> Floats:
        """R's default quantiles, exactly, without ever holding all the values.

        Cuts that split the values into thousands of bins are found, then the bins are counted,
        and then only the bins that hold a wanted rank are gathered.
        """
        cuts = self._cuts()
        counts = self.chunks.sum(
            lambda chunk: np.bincount(cuts.searchsorted(chunk[0]), chunk[1], len(cuts) + 1)
        )
        self._check_present(counts.sum() > 0)
        index = 1 + (counts.sum() - 1) * probabilities
        ranks = np.array([np.floor(index), np.ceil(index)])
        bins = counts.cumsum().searchsorted(ranks)
        wanted = np.isin(np.arange(len(counts)), bins)
        values, frequency = self.where(lambda x: wanted[cuts.searchsorted(x)])._table()
        passed_over = np.where(wanted, 0, counts).cumsum()[bins]
        low, high = values[frequency.cumsum().searchsorted(ranks - passed_over)]
        share = index - ranks[0]
        return np.where(low == high, low, (1 - share) * low + share * high)

    def _cuts(self) -> Floats:
        def thinned(values: Floats, count: int) -> Floats:
            return np.sort(values)[:: max(len(values) // count, 1)].copy()

        if len(self.chunks) == 1:
            return np.empty(0)
        pooled = list(self.chunks.each(lambda chunk: thinned(chunk[0], _CUTS_PER_CHUNK)))
        return thinned(np.unique(np.concatenate(pooled)), _CUTS)

    def _table(self) -> tuple[Floats, Floats]:
        """Each distinct value, in order, with its frequency."""

        def tabulate(chunk: Sequence[Floats]) -> tuple[Floats, Floats]:
            distinct, codes = np.unique(chunk[0], return_inverse=True)
            return distinct, np.bincount(codes, chunk[1], len(distinct)).astype(np.float64)

        return tabulate([np.concatenate(a) for a in zip(*self.chunks.each(tabulate), strict=True)])

    def _check_present(self, present: bool) -> None:
        if not present:
            raise DataError(f"{self.label!r} has no values to learn from: all are missing.")
