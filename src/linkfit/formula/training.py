"""One expression over all the rows, as a function that learns from it sees it."""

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
from linkfit.data.columns import FACTOR_KINDS, Column, Kind, value_of
from linkfit.data.metadata import doubtful_codes, is_non_answer, non_answers
from linkfit.data.passes import Chunks, at_once, meanwhile
from linkfit.data.summaries import Distribution
from linkfit.data.table import Table
from linkfit.errors import listed_levels, read_option
from linkfit.formula.parser import quoted
from linkfit.formula.values import ManyLevelsError, MisuseError, NotNumbersError, Tally, as_numbers

_EXAMPLE_NUMBERS, _EXAMPLE_WORDS = 200, 100  # by which text of very many values is judged


class Piece(NamedTuple):
    """An expression's values in one chunk."""

    table: Table
    column: Column
    frequency: Floats | None


@dataclass(frozen=True)
class Sample:
    """The values of one expression, chunk by chunk. A row counts as often as its frequency says."""

    label: str
    is_raw: bool
    """Whether this is a column of the data, and not something that the formula makes."""

    kind: Kind
    pieces: Chunks[Piece]
    check_finite: Callable[[], None]
    """Refuses infinite and destroyed values, which would spoil any summary."""

    tally: Callable[[], Tally]

    codes: Callable[[], Mapping[str, float] | None]
    """What the file coded each level as, if it said. None, if the formula lists the levels."""

    check_spellings: Callable[[], None]
    """Refuses numbers as labels, if the file wrote one of them in two ways."""

    @property
    def term(self) -> str:
        """The label as a formula spells it."""
        return quoted(self.label) if self.is_raw else self.label

    def numbers(self) -> Distribution:
        """The values, which must be numbers, for summing up."""
        if self.kind in FACTOR_KINDS:
            raise NotNumbersError("text stands where numbers are needed.")
        with meanwhile:
            self.check_finite()
        return Distribution(self.label, self.pieces.map(_present))

    def counts(self) -> dict[str, int]:
        """The rows at each level, in order."""
        self.check_spellings()
        try:
            return self.tally().ordered()
        except ManyLevelsError as error:
            if self.kind == "text" and error.spells_numbers:  # a stray word is the likelier cause
                self._check(self._examples(), as_factor=False, complete=False)
            raise

    def levels(self, *, as_factor: bool = True) -> dict[str, int]:
        """The `counts`, once plain text has been checked for ambiguity."""
        counts = self.counts()
        if self.kind == "text":
            self._check(counts, as_factor=as_factor)
        return counts

    def check_text(self, *, as_factor: bool) -> None:
        """Refuse text that could be meant in more than one way, however many values it has."""
        try:
            counts = self.tally().ordered()
        except ManyLevelsError:
            self._check(self._examples(), as_factor=as_factor, complete=False)
        else:
            self._check(counts, as_factor=as_factor)

    def check_no_twin(self, named: tuple[str, ...]) -> None:
        """Refuse to pick levels by name and pass over one that differs only in case or padding."""
        by_folded = {_folded(name): name for name in named}
        near = self.pieces.reduce(partial(_counts_near, frozenset(by_folded)), _added)
        for level in sorted(near):
            if level in named or not near[level]:
                continue
            if (twin := by_folded[_folded(level)]) not in near:
                raise MisuseError(f"{self.label!r} is never {twin!r}. Did you mean {level!r}?")
            if self.kind == "text":
                self.check_text(as_factor=True)
                self._check(near, as_factor=True, complete=False)

    def off_scale(self, levels: Sequence[str]) -> tuple[list[str], list[str]]:
        """Of levels in the data's own order, those that are non-answers and those that may be."""
        if (codes := self.codes()) is None:
            return [], []
        if not codes.keys() >= set(levels):  # the user may have put one in the middle on purpose
            ends = [*takewhile(is_non_answer, levels), *takewhile(is_non_answer, levels[::-1])]
            return [], [level for level in levels if level in ends]
        labels = {code: level for level, code in codes.items()}
        unanswered = non_answers(labels)
        doubtful = doubtful_codes({c: labels[c] for c in labels if c not in unanswered}, ())
        return (
            [level for level in levels if codes[level] in unanswered],
            [level for level in levels if codes[level] in doubtful],
        )

    def doubt_of_grades(self, levels: Sequence[str]) -> str | None:
        """The refusal for levels that are to be graded in their order, if one is no grade."""
        certain, doubtful = self.off_scale(levels)
        if not (off := certain + doubtful):
            return None
        grades = ", ".join(repr(level) for level in levels if level not in off)
        return (
            f"{self.label!r} has the level {off[0]!r}, which {'is' if certain else 'may be'} a "
            f"non-answer and no part of its scale. To leave out such rows, write "
            f"factor({self.term}, levels=c({grades})), or use {read_option('missing', off[0])}. If "
            "it is a grade, list it among those levels."
        )

    def check_spells_numbers(self) -> None:
        """Refuse text as numbers if it spells none, or some that would be lost or misread."""
        from linkfit.io.ambiguity import check_plain_numbers

        spelled = self.pieces.reduce(_spelled_numbers, _telling_of_both)
        check_plain_numbers(self.label, list(spelled))
        if not spelled:
            raise MisuseError(
                f"no value of {self.label!r} spells a number. To number its levels, use "
                f"as.numeric(factor({self.term}, levels=c({self.listed()}))), with them in order."
            )

    def listed(self) -> str:
        """The levels as ``c()`` takes them, if they are few."""
        try:
            counts = tally_of(self.label, at_once(self.pieces)).ordered()
        except ManyLevelsError:
            return "..."
        return listed_levels([level for level, count in counts.items() if count])

    def first_row(self, level: str) -> str:
        """How a message names the first row at a level."""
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
        """A few of very many values, with their counts: words, and numbers if those abound."""
        spelled, words = at_once(self.pieces).reduce(_examples, _examples_of_both)
        return {**spelled, **words} if len(spelled) == _EXAMPLE_NUMBERS else words


def tally_of(label: str, pieces: Chunks[Piece]) -> Tally:
    """The rows at each level."""
    return pieces.sum(partial(_tally, label))


def _tally(label: str, piece: Piece) -> Tally:
    return Tally.of(label, piece.column, piece.frequency)


def _present(piece: Piece) -> tuple[Floats, Floats]:
    values = as_numbers(piece.column)
    frequency = np.ones(len(values)) if piece.frequency is None else piece.frequency
    if piece.column.clean:
        return values, frequency
    present = ~np.isnan(values)
    return values[present], frequency[present]


def _counts(piece: Piece) -> dict[str, int]:
    """The rows at each level that occurs and, for categories, at those that do not."""
    factor = piece.column.factor
    pairs = zip(factor.levels, factor.weighted_counts(piece.frequency).tolist(), strict=True)
    return {level: int(count) for level, count in pairs if count or factor.kind != "text"}


def _added(left: Mapping[str, int], right: Mapping[str, int]) -> dict[str, int]:
    both = Counter(left)
    both.update(right)
    return both


def _folded(level: str) -> str:
    return level.strip().casefold()


def _counts_near(folded: frozenset[str], piece: Piece) -> dict[str, int]:
    return {level: count for level, count in _counts(piece).items() if _folded(level) in folded}


def _spelled_numbers(piece: Piece) -> dict[str, int]:
    from linkfit.io.ambiguity import spell_numbers

    counts = _counts(piece)
    found = zip(counts, spell_numbers(counts), strict=True)
    return _telling({level: counts[level] for level, is_number in found if is_number})


def _telling(numbers: dict[str, int]) -> dict[str, int]:
    """A few of these that are written as programs write them, and a few of any others."""
    others = {level: numbers.pop(level) for level in [*numbers] if math.isnan(value_of(level))}
    return _some(others, _EXAMPLE_WORDS) | _some(numbers, _EXAMPLE_NUMBERS)


def _telling_of_both(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return _telling(_added(left, right))


def _first_row(level: str, piece: Piece) -> str:
    factor = piece.column.factor
    if level not in factor.levels:
        return ""
    where = factor.codes == factor.levels.index(level)
    return piece.table.first_row(where) if where.any() else ""


def _examples(piece: Piece) -> tuple[dict[str, int], dict[str, int]]:
    from linkfit.io.ambiguity import spell_numbers

    counts = _counts(piece)
    spelled = {level: counts.pop(level) for level in compress([*counts], spell_numbers(counts))}
    return _some(spelled, _EXAMPLE_NUMBERS), _some(counts, _EXAMPLE_WORDS)


def _examples_of_both(
    left: tuple[dict[str, int], dict[str, int]], right: tuple[dict[str, int], dict[str, int]]
) -> tuple[dict[str, int], dict[str, int]]:
    spelled, words = map(_added, left, right)
    return _some(spelled, _EXAMPLE_NUMBERS), _some(words, _EXAMPLE_WORDS)


def _some(counts: Mapping[str, int], most: int) -> dict[str, int]:
    """The levels with the smallest hashes. Every chunk keeps those, so their counts stay exact."""
    kept = heapq.nsmallest(most, counts, key=lambda level: (zlib.crc32(level.encode()), level))
    return {level: counts[level] for level in kept}
