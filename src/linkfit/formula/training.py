"""One variable's values in the training data, as formula functions see them while learning.

A `TrainingColumn` gives summaries and level counts over all the chunks, and checks text for
ambiguity.
"""

import heapq
import math
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, takewhile
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import FACTOR_KINDS, Column, Kind, parse_value
from linkfit.data.metadata import doubtful_codes, is_non_answer, non_answer_codes
from linkfit.data.passes import Chunks, deferrable, unshared_source
from linkfit.data.summaries import Distribution
from linkfit.data.table import TableChunk
from linkfit.errors import listed_levels, read_option
from linkfit.formula.parser import quote_name
from linkfit.formula.values import (
    ArgumentError,
    LevelCounts,
    ManyLevelsError,
    NotNumbersError,
    as_numbers,
)

_EXAMPLE_NUMBERS, _EXAMPLE_WORDS = 200, 100  # kept to check text with too many levels


class ColumnChunk(NamedTuple):
    """An expression's values in one chunk, with the chunk and the frequency of each row."""

    table: TableChunk
    column: Column
    frequency: Floats | None


@dataclass(frozen=True)
class TrainingColumn:
    """The values of one expression in all the chunks. Rows are weighted by their frequency."""

    label: str
    is_raw: bool
    """Whether this is a column of the data, rather than the result of a function."""

    kind: Kind
    pieces: Chunks[ColumnChunk]
    check_finite: Callable[[], None]
    """Raises an error for infinite or undefined values, which would spoil any summary."""

    tally: Callable[[], LevelCounts]

    codes: Callable[[], Mapping[str, float] | None]
    """Gives each level's numeric code in the file, if any; None if the formula lists the levels."""

    check_spellings: Callable[[], None]
    """Raises an error if numbers used as labels were written in two ways, such as 1 and 01."""

    @property
    def term(self) -> str:
        """The label as it is written in a formula."""
        return quote_name(self.label) if self.is_raw else self.label

    def numbers(self) -> Distribution:
        """The distribution of the non-missing values, which must be numbers."""
        if self.kind in FACTOR_KINDS:
            raise NotNumbersError("numbers are needed, not text.")
        with deferrable:
            self.check_finite()
        return Distribution(self.label, self.pieces.map(_drop_missing))

    def counts(self) -> dict[str, int]:
        """The number of rows at each level, in the model's order."""
        self.check_spellings()
        try:
            return self.tally().ordered()
        except ManyLevelsError as error:
            if self.kind == "text" and error.spells_numbers:  # a stray word is the likelier cause
                self._check(self._examples(), as_factor=False, complete=False)
            raise

    def levels(self, *, as_factor: bool = True) -> dict[str, int]:
        """The `counts`, after checking plain text for ambiguity."""
        counts = self.counts()
        if self.kind == "text":
            self._check(counts, as_factor=as_factor)
        return counts

    def check_text(self, *, as_factor: bool) -> None:
        """Refuse ambiguous text, such as numbers mixed with words, however many values it has."""
        try:
            counts = self.tally().ordered()
        except ManyLevelsError:
            self._check(self._examples(), as_factor=as_factor, complete=False)
        else:
            self._check(counts, as_factor=as_factor)

    def check_near_duplicates(self, named: tuple[str, ...]) -> None:
        """Refuse named levels if the data have one that differs only in case or spaces."""
        by_folded = {_fold(name): name for name in named}
        near = self.pieces.reduce(partial(_counts_near, frozenset(by_folded)), _add_counts)
        for level in sorted(near):
            if level in named or not near[level]:
                continue
            if (twin := by_folded[_fold(level)]) not in near:
                raise ArgumentError(f"{self.label!r} is never {twin!r}. Did you mean {level!r}?")
            if self.kind == "text":
                self.check_text(as_factor=True)
                self._check(near, as_factor=True, complete=False)

    def find_non_answers(self, levels: Sequence[str]) -> tuple[list[str], list[str]]:
        """Find the levels that are non-answers, such as "Don't know", and those that may be.

        ``levels`` must be in the data's own order.
        """
        if (codes := self.codes()) is None:
            return [], []
        if not codes.keys() >= set(levels):  # the user may have put one in the middle on purpose
            ends = [*takewhile(is_non_answer, levels), *takewhile(is_non_answer, levels[::-1])]
            return [], [level for level in levels if level in ends]
        labels = {code: level for level, code in codes.items()}
        unanswered = non_answer_codes(labels)
        doubtful = doubtful_codes({c: labels[c] for c in labels if c not in unanswered}, ())
        return (
            [level for level in levels if codes[level] in unanswered],
            [level for level in levels if codes[level] in doubtful],
        )

    def scale_problem(self, levels: Sequence[str]) -> str | None:
        """The error message for using these levels as an ordered scale, if one is a non-answer."""
        certain, doubtful = self.find_non_answers(levels)
        if not (off := certain + doubtful):
            return None
        grades = ", ".join(repr(level) for level in levels if level not in off)
        return (
            f"{self.label!r} has the level {off[0]!r}, which {'is' if certain else 'may be'} a "
            f"non-answer and not part of its scale. To leave out such rows, write "
            f"factor({self.term}, levels=c({grades})), or use {read_option('missing', off[0])}. If "
            "it is a point on the scale, list it among those levels."
        )

    def check_parses_as_numbers(self) -> None:
        """Refuse to parse text as numbers if it has none, or some would be lost or misread."""
        from linkfit.io.ambiguity import check_plain_numbers

        spelled = self.pieces.reduce(_find_numerals, _merge_numerals)
        check_plain_numbers(self.label, list(spelled))
        if not spelled:
            raise ArgumentError(
                f"no value of {self.label!r} is a number. To number its levels, use "
                f"as.numeric(factor({self.term}, levels=c({self.format_levels()}))), "
                "with them in order."
            )

    def format_levels(self) -> str:
        """The levels as arguments of ``c()`` for a message, or "..." if there are many."""
        try:
            counts = count_levels(self.label, unshared_source(self.pieces)).ordered()
        except ManyLevelsError:
            return "..."
        return listed_levels([level for level, count in counts.items() if count])

    def first_row(self, level: str) -> str:
        """Name the first row at a level, for a message."""
        return next(filter(None, self.pieces.each(partial(_first_row, level))))

    def _check(self, counts: Mapping[str, int], *, as_factor: bool, complete: bool = True) -> None:
        from linkfit.io.ambiguity import check_text  # which loads all the readers

        check_text(
            self.label,
            counts,
            term=self.term,
            as_factor=as_factor,
            first_row=self.first_row,
            complete=complete,
        )

    def _examples(self) -> dict[str, int]:
        """A subset of very many values, with counts: words, and numbers too if there are many."""
        spelled, words = unshared_source(self.pieces).reduce(_pick_examples, _merge_examples)
        return {**spelled, **words} if len(spelled) == _EXAMPLE_NUMBERS else words


def count_levels(label: str, pieces: Chunks[ColumnChunk]) -> LevelCounts:
    """Count the rows at each level, over all the chunks."""
    return pieces.sum(partial(_count_chunk, label))


def _count_chunk(label: str, piece: ColumnChunk) -> LevelCounts:
    return LevelCounts.of(label, piece.column, piece.frequency)


def _drop_missing(piece: ColumnChunk) -> tuple[Floats, Floats]:
    """The non-missing values of a chunk, and their frequencies."""
    values = as_numbers(piece.column)
    frequency = np.ones(len(values)) if piece.frequency is None else piece.frequency
    if piece.column.clean:
        return values, frequency
    present = ~np.isnan(values)
    return values[present], frequency[present]


def _counts(piece: ColumnChunk) -> dict[str, int]:
    """Count the rows at each level of a chunk. Only text leaves out levels with no rows."""
    factor = piece.column.factor
    pairs = zip(factor.levels, factor.weighted_counts(piece.frequency).tolist(), strict=True)
    return {level: int(count) for level, count in pairs if count or factor.kind != "text"}


def _add_counts(left: Mapping[str, int], right: Mapping[str, int]) -> dict[str, int]:
    both = Counter(left)
    both.update(right)
    return both


def _fold(level: str) -> str:
    return level.strip().casefold()


def _counts_near(folded: frozenset[str], piece: ColumnChunk) -> dict[str, int]:
    """Count the levels that are among ``folded`` once case and outer spaces are ignored."""
    return {level: count for level, count in _counts(piece).items() if _fold(level) in folded}


def _find_numerals(piece: ColumnChunk) -> dict[str, int]:
    from linkfit.io.ambiguity import are_numbers

    counts = _counts(piece)
    found = zip(counts, are_numbers(counts), strict=True)
    return _pick_numerals({level: counts[level] for level, is_number in found if is_number})


def _pick_numerals(numbers: dict[str, int]) -> dict[str, int]:
    """Pick examples of numbers in the standard notation, and of numbers in any other."""
    others = {level: numbers.pop(level) for level in [*numbers] if math.isnan(parse_value(level))}
    return _sample_by_hash(others, _EXAMPLE_WORDS) | _sample_by_hash(numbers, _EXAMPLE_NUMBERS)


def _merge_numerals(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return _pick_numerals(_add_counts(left, right))


def _first_row(level: str, piece: ColumnChunk) -> str:
    factor = piece.column.factor
    if level not in factor.levels:
        return ""
    where = factor.codes == factor.levels.index(level)
    return piece.table.first_row(where) if where.any() else ""


def _pick_examples(piece: ColumnChunk) -> tuple[dict[str, int], dict[str, int]]:
    from linkfit.io.ambiguity import are_numbers

    counts = _counts(piece)
    spelled = {level: counts.pop(level) for level in compress([*counts], are_numbers(counts))}
    return _sample_by_hash(spelled, _EXAMPLE_NUMBERS), _sample_by_hash(counts, _EXAMPLE_WORDS)


def _merge_examples(
    left: tuple[dict[str, int], dict[str, int]], right: tuple[dict[str, int], dict[str, int]]
) -> tuple[dict[str, int], dict[str, int]]:
    spelled, words = map(_add_counts, left, right)
    return _sample_by_hash(spelled, _EXAMPLE_NUMBERS), _sample_by_hash(words, _EXAMPLE_WORDS)


def _sample_by_hash(counts: Mapping[str, int], most: int) -> dict[str, int]:
    """Keep the levels with the smallest hashes. Every chunk keeps those, so counts stay exact."""
    kept = heapq.nsmallest(most, counts, key=lambda level: (zlib.crc32(level.encode()), level))
    return {level: counts[level] for level in kept}
