"""What an expression evaluates to, and the conversions between its forms."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias, cast

import numpy as np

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
    label_of,
    value_of,
)
from linkfit.errors import DataError, FormulaError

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
