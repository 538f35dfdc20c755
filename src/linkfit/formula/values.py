"""The values that expressions give, and the tools for their levels.

A value is a column of numbers, a factor, or a `MatrixValue`. This module converts between them,
matches levels to those of the training data, counts levels, and builds contrast matrices.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linkfit import limits
from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import (
    FACTOR_KINDS,
    Column,
    Factor,
    FactorKind,
    Kind,
    Numbers,
    NumbersKind,
    code_type,
    format_level,
    parse_value,
    sort_levels,
)
from linkfit.errors import DataError, FormulaError, LimitError

Scalar: TypeAlias = float | str | None

LEVELLED_KINDS = FACTOR_KINDS | {"boolean"}
"""The column types that a model codes as factors."""

KIND_NAMES: dict[Kind, str] = {
    "number": "numbers",
    "boolean": "booleans",
    "date": "dates",
    "instant": "times with a zone",
    "duration": "durations",
    "text": "text",
    "factor": "categories",
    "categorical": "categories",
    "ordered": "categories",
}
"""What messages call each column type."""


class ArgumentError(FormulaError):
    """A function was given an invalid argument. `Binder` adds the position in the formula."""


class NotNumbersError(ArgumentError):
    """A function that needs numbers was given text or a factor."""


class UnseenLevelError(DataError):
    """Some rows have a level that the training data lacked. The caller names the rows."""

    def __init__(self, level: str, where: Booleans, known: Sequence[str], operand: int = 0) -> None:
        self.level, self.where, self.known, self.operand = level, where, known, operand


class ManyLevelsError(LimitError):
    """A variable has more levels than the limit allows."""

    spells_numbers = False
    """Whether the levels look like measurements, which a stray word may have turned into text."""


@dataclass(frozen=True, eq=False)
class MatrixValue:
    """A variable with several numeric columns, such as a spline basis."""

    columns: tuple[Floats, ...]

    def take(self, rows: Integers | Booleans) -> "MatrixValue":
        """Select rows."""
        return MatrixValue(tuple(column[rows] for column in self.columns))

    def missing(self) -> Booleans:
        """Which rows lack a value in any column."""
        return np.any([np.isnan(column) for column in self.columns], axis=0)

    @property
    def clean(self) -> bool:
        """True only if every value is present and finite."""
        return all(Numbers(column).clean for column in self.columns)


Value: TypeAlias = Column | MatrixValue


def column_of(scalars: Sequence[Scalar], kind: Kind) -> Column:
    """Make a short column from Python values, with None for missing."""
    if kind in FACTOR_KINDS:
        labels = cast("Sequence[str | None]", scalars)
        return Factor.of(np.arange(len(labels)), labels, cast(FactorKind, kind))
    return Numbers(np.array(scalars, dtype=np.float64), cast(NumbersKind, kind))


def scalars_of(column: Column) -> tuple[Scalar, ...]:
    """The Python values of a short column, with None for missing."""
    if isinstance(column, Factor):
        return tuple(column.levels[code] if code >= 0 else None for code in column.codes)
    return tuple(None if math.isnan(value) else value for value in column.values.tolist())


def as_numbers(column: Column) -> Floats:
    """The floats of a numeric column. A factor is an error."""
    if isinstance(column, Factor):
        raise NotNumbersError("numbers are needed, not text.")
    return column.values


def arrays_of(value: Value) -> tuple[Floats, ...]:
    """The numeric columns of a value. A factor has none."""
    if isinstance(value, Numbers):
        return (value.values,)
    return value.columns if isinstance(value, MatrixValue) else ()


def infinite_rows(value: Value) -> Booleans:
    """Which rows hold an infinite number."""
    if isinstance(value, Factor):
        return np.zeros(len(value), dtype=bool)
    return np.any([np.isinf(column) for column in arrays_of(value)], axis=0)


def parse_levels(factor: Factor, kind: NumbersKind) -> Numbers:
    """Parse a factor's levels as numbers, dates or durations, with NaN where that fails."""
    values = [parse_value(level, kind) for level in factor.levels]
    exact = None
    long = any(2**53 <= abs(value) < 2**63 for value in values)
    if long and all(re.fullmatch("-?[0-9]{1,19}", level) for level in factor.levels):
        exact = np.array([*map(int, factor.levels), 0], dtype=object)[factor.codes]
    return Numbers(factor.spread(values), kind, exact)


def recode(column: Column, levels: tuple[str, ...]) -> Integers:
    """Code a column by the given levels, with -1 for missing. Any other level is an error."""
    factor = column.factor
    if factor.levels == levels:
        return factor.codes
    codes = code_map(factor.levels, levels).take(factor.codes)
    if codes.min(initial=0) == -2:
        unseen = codes == -2
        code = factor.codes[unseen.argmax()]
        raise UnseenLevelError(factor.levels[code], factor.codes == code, levels)
    return codes


@lru_cache(maxsize=64)
def code_map(labels: tuple[str, ...], levels: tuple[str, ...]) -> Integers:
    """Map each label to its position in ``levels``, or to -2 if it is absent.

    A label with no exact match is matched by value: ``2.0`` finds ``2``. A last entry of -1 lets
    the missing code, -1, map to itself.
    """
    place = {level: code for code, level in enumerate(levels)}
    codes = [place.get(label, -2) for label in labels]
    if -2 in codes:
        respell = LevelSpellings(place)
        codes = [place.get(label if label in place else respell(label), -2) for label in labels]
    return np.array([*codes, -1], dtype=code_type(len(levels)))


class LevelSpellings:
    """Respells a label as the one level that has its value, as ``007`` for ``7``, if any has."""

    def __init__(self, levels: Iterable[str]) -> None:
        self._by_value: dict[str, str | None] = {}
        for level in levels:
            value = _standard_label(level)
            self._by_value[value] = None if value in self._by_value else level

    def __call__(self, label: str) -> str:
        return self._by_value.get(_standard_label(label)) or label


def _standard_label(label: str) -> str:
    """The standard spelling of a label that is a number, boolean or duration."""
    value = parse_value(label, "duration" if ":" in label else "boolean")
    return format_level(value) if abs(value) < 2**53 else label


_IDENTIFIER = re.compile("0[0-9]+|[0-9]{16,}")


@dataclass(frozen=True)
class LevelCounts:
    """The number of rows at each level of a variable. Counts from two chunks can be added.

    Text lists only the levels that occur. A categorical column lists all, in every chunk.
    """

    label: str
    kind: FactorKind
    levels: tuple[str, ...]
    counts: NDArray[Any]
    """The count for each level; or, from `occurring`, only whether it is above 0."""

    @staticmethod
    def of(label: str, column: Column, frequency: Floats | None) -> "LevelCounts":
        """Count the rows at each level in one chunk."""
        factor = _as_factor(label, column)
        return LevelCounts._from_counts(label, factor, factor.weighted_counts(frequency))

    @staticmethod
    def occurring(label: str, column: Column) -> "LevelCounts":
        """Find which levels occur in one chunk. Unlike counting, this can often stop early."""
        factor = _as_factor(label, column)
        return LevelCounts._from_counts(label, factor, factor.occurs)

    @staticmethod
    def _from_counts(label: str, factor: Factor, counts: NDArray[Any]) -> "LevelCounts":
        levels = factor.levels
        if factor.kind == "text" and not counts.all():
            levels, counts = tuple(compress(levels, counts.tolist())), counts[counts != 0]
        return LevelCounts(label, factor.kind, levels, counts)._check_size()

    def __add__(self, other: "LevelCounts") -> "LevelCounts":
        if self.levels == other.levels:
            return LevelCounts(
                self.label, self.kind, self.levels, self.counts + other.counts
            )._check_size()
        levels = tuple(dict.fromkeys(self.levels + other.levels))
        place = {level: code for code, level in enumerate(levels)}
        counts = np.zeros(len(levels), np.result_type(self.counts, other.counts))
        counts[: len(self.levels)] = self.counts
        counts[[place[level] for level in other.levels]] += other.counts
        return LevelCounts(self.label, self.kind, levels, counts)._check_size()

    def ordered(self) -> dict[str, int]:
        """The count for each level, in the model's order of levels."""
        counts = dict(zip(self.levels, map(int, self.counts.tolist()), strict=True))
        return (
            {each: counts[each] for each in sort_levels(counts)} if self.kind == "text" else counts
        )

    def used(self) -> tuple[str, ...]:
        """The levels that occur, in order."""
        used = compress(self.levels, self.counts.tolist())
        return tuple(sort_levels(used) if self.kind == "text" else used)

    def _check_size(self) -> "LevelCounts":
        if len(self.levels) > limits.VALUES and np.count_nonzero(self.counts) > limits.VALUES:
            error, first = _many_levels(self.label), self.levels[:100]
            if not any(map(_IDENTIFIER.fullmatch, first)):
                error.spells_numbers = sum(not math.isnan(parse_value(each)) for each in first) > 50
            raise error
        return self


def _as_factor(label: str, column: Column) -> Factor:
    """Convert a column to a factor. Numeric IDs are refused before each is made into a label."""
    most = 2 * limits.VALUES  # with room for values that differ too little to be two levels
    is_long = isinstance(column, Numbers) and len(column) > most
    if is_long and len(pd.unique(cast(Numbers, column).values[: 2 * most])) > most:
        raise _many_levels(label)
    return column.factor


def _many_levels(label: str) -> ManyLevelsError:
    remedy = (
        f"If it identifies rows, leave it out; otherwise merge its levels. {limits.ABSORB_LEVELS}"
    )
    return ManyLevelsError(limits.sentence(limits.VALUES, f"{label!r} has {{}} levels", remedy))


CONTRASTS = ("treatment", "sum", "poly", "helmert")


def contrast_names(contrast: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    """Name the columns of a contrast: by the level that each compares, or by polynomial degree.

    >>> contrast_names("sum", ("a", "b", "c")), contrast_names("poly", ("a", "b", "c"))
    (('a', 'b'), ('.L', '.Q'))
    """
    if contrast == "poly":
        return (".L", ".Q", ".C", *(f"^{k}" for k in range(4, len(levels))))[: len(levels) - 1]
    return levels[:-1] if contrast == "sum" else levels[1:]


@lru_cache(maxsize=16)
def contrast_columns(contrast: str, count: int) -> Floats:
    """The transpose of R's ``contr.sum``, ``contr.helmert`` or ``contr.poly`` matrix.

    Treatment contrasts need no matrix, since they are kept as level codes.
    """
    if contrast == "sum":
        return np.hstack([np.eye(count - 1), np.full((count - 1, 1), -1.0)])
    degrees = np.arange(1.0, count)
    if contrast == "helmert":
        return np.eye(count - 1, count, 1) * degrees[:, None] - np.tri(count - 1, count)
    # The eigenvectors of a recurrence's Jacobi matrix hold its orthonormal polynomials at the
    # points (Golub and Welsch, 1969). Unlike a QR of powers, this stays exact for many levels.
    recurrence = degrees * np.sqrt((count**2 - degrees**2) / (4 * degrees**2 - 1))
    vectors = np.linalg.eigh(np.diag(recurrence, -1)).eigenvectors
    return np.ascontiguousarray((vectors * np.sign(vectors[0]))[1:])
