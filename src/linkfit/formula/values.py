"""The values of expressions, the levels of factors, and their contrasts."""

import math
import re
from collections.abc import Sequence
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
    in_order,
    label_of,
    value_of,
)
from linkfit.errors import DataError, FormulaError, LimitError

Scalar: TypeAlias = float | str | None

LEVELLED_KINDS = FACTOR_KINDS | {"boolean"}
"""Those that a model codes as factors."""

DESCRIPTIONS: dict[Kind, str] = {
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


class MisuseError(FormulaError):
    """A function was given the wrong thing. Whoever catches this says where in the formula."""


class NotNumbersError(MisuseError):
    """A function that needs numbers was given levels."""


class UnseenError(DataError):
    """Some rows have a level that was not learned. Whoever catches this names the rows."""

    def __init__(self, level: str, where: Booleans, known: Sequence[str], operand: int = 0) -> None:
        self.level, self.where, self.known, self.operand = level, where, known, operand


@dataclass(frozen=True, eq=False)
class Matrix:
    """Several columns of numbers that make one variable, such as a spline's."""

    columns: tuple[Floats, ...]

    def take(self, rows: Integers | Booleans) -> "Matrix":
        """Some of the rows."""
        return Matrix(tuple(column[rows] for column in self.columns))

    def missing(self) -> Booleans:
        """Which rows lack a value in any column."""
        return np.any([np.isnan(column) for column in self.columns], axis=0)

    @property
    def clean(self) -> bool:
        """True only if every value is present and finite."""
        return all(Numbers(column).clean for column in self.columns)


Value: TypeAlias = Column | Matrix


def column_of(scalars: Sequence[Scalar], kind: Kind) -> Column:
    """A short column from plain values, with None for missing."""
    if kind in FACTOR_KINDS:
        labels = cast("Sequence[str | None]", scalars)
        return Factor.of(np.arange(len(labels)), labels, cast(FactorKind, kind))
    return Numbers(np.array(scalars, dtype=np.float64), cast(NumbersKind, kind))


def scalars_of(column: Column) -> tuple[Scalar, ...]:
    """The plain values of a short column, with None for missing."""
    if isinstance(column, Factor):
        return tuple(column.levels[code] if code >= 0 else None for code in column.codes)
    return tuple(None if math.isnan(value) else value for value in column.values.tolist())


def as_numbers(column: Column) -> Floats:
    """The floats of a column that must not be a factor."""
    if isinstance(column, Factor):
        raise NotNumbersError("text stands where numbers are needed.")
    return column.values


def arrays_of(value: Value) -> tuple[Floats, ...]:
    """The columns of floats in a value: none, for a factor."""
    if isinstance(value, Numbers):
        return (value.values,)
    return value.columns if isinstance(value, Matrix) else ()


def infinite(value: Value) -> Booleans:
    """Which rows hold an infinite number."""
    if isinstance(value, Factor):
        return np.zeros(len(value), dtype=bool)
    return np.any([np.isinf(column) for column in arrays_of(value)], axis=0)


def parsed(factor: Factor, kind: NumbersKind) -> Numbers:
    """The numbers that a factor's levels spell, and NaN where they spell none."""
    values = [value_of(level, kind) for level in factor.levels]
    exact = None
    long = any(2**53 <= abs(value) < 2**63 for value in values)
    if long and all(re.fullmatch("-?[0-9]{1,19}", level) for level in factor.levels):
        exact = np.array([*map(int, factor.levels), 0], dtype=object)[factor.codes]
    return Numbers(factor.spread(values), kind, exact)


def recoded(column: Column, levels: tuple[str, ...]) -> Integers:
    """The codes of a column among learned levels, -1 where it is missing."""
    factor = column.factor
    if factor.levels == levels:
        return factor.codes
    codes = code_map(factor.levels, levels).take(factor.codes)
    if codes.min(initial=0) == -2:
        unseen = codes == -2
        code = factor.codes[unseen.argmax()]
        raise UnseenError(factor.levels[code], factor.codes == code, levels)
    return codes


@lru_cache(maxsize=64)
def code_map(labels: tuple[str, ...], levels: tuple[str, ...]) -> Integers:
    """Each label's place among the levels, or -2; and at the end, for missing codes, -1.

    A label that is not there as written may be there as a value: ``2.0`` finds ``2``.
    """
    place = {level: code for code, level in enumerate(levels)}
    codes = [place.get(label, -2) for label in labels]
    if -2 in codes:
        by_value: dict[str, int] = {}
        for level, code in place.items():
            by_value[_plain(level)] = -2 if _plain(level) in by_value else code
        codes = [place.get(label, by_value.get(_plain(label), -2)) for label in labels]
    return np.array([*codes, -1], dtype=code_type(len(levels)))


def _plain(label: str) -> str:
    value = value_of(label, "duration" if ":" in label else "boolean")
    return label_of(value) if abs(value) < 2**53 else label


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


CONTRASTS = ("treatment", "sum", "poly", "helmert")


def contrast_names(contrast: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    """What each column is called: after the level that it sets apart, or its degree.

    >>> contrast_names("sum", ("a", "b", "c")), contrast_names("poly", ("a", "b", "c"))
    (('a', 'b'), ('.L', '.Q'))
    """
    if contrast == "poly":
        return (".L", ".Q", ".C", *(f"^{k}" for k in range(4, len(levels))))[: len(levels) - 1]
    return levels[:-1] if contrast == "sum" else levels[1:]


@lru_cache(maxsize=16)
def contrast_columns(contrast: str, count: int) -> Floats:
    """One row for each column of the contrast, holding its value at each level.

    Treatment contrasts need none: they stay as codes.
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
