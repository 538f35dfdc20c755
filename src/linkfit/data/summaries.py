"""Summaries of a numeric column that merge across chunks.

`Distribution` is the entry point. It gives moments, quantiles, distinct values and the recurrence
of orthogonal polynomials, from which a formula learns its centres, knots and bases.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np
from pandas.util import hash_array

from linkfit.arrays import Booleans, Floats
from linkfit.data.passes import Chunks
from linkfit.data.quantiles import exact_quantiles
from linkfit.errors import DataError

K = TypeVar("K")
V = TypeVar("V")

_ROUNDING = 1e-13  # a Lanczos vector that shrinks by this factor is only rounding error


@dataclass(frozen=True)
class Distribution:
    """A column of finite numbers with frequencies. Every summary but `quantiles` takes one pass."""

    label: str
    chunks: Chunks[tuple[Floats, Floats]]
    condition: str = ""
    """The words that describe any selection by `where`, for error messages."""

    def where(self, condition: Callable[[Floats], Booleans], words: str) -> "Distribution":
        """Select the values that meet a condition, which ``words`` describes."""
        return Distribution(self.label, self.chunks.map(partial(_select, condition)), words)

    def moments(self) -> "Moments":
        """The count, total, mean, spread and range."""
        moments = self.chunks.sum(Moments.of)
        if not moments.count:
            raise self._no_values_error()
        return moments

    def mean(self) -> float:
        """The mean."""
        return self.moments().mean

    def variance(self) -> float:
        """The sample variance, with denominator n - 1."""
        moments = self.moments()
        return moments.squares_about(moments.mean) / max(moments.count - 1, 1)

    def range(self) -> tuple[float, float]:
        """The least and the greatest value."""
        moments = self.moments()
        return moments.low, moments.high

    def recurrence(self, degree: int) -> "Recurrence":
        """The recurrence of the orthonormal polynomials up to a degree."""
        recurrence = self.chunks.sum(partial(Recurrence.of, degree))
        if not recurrence.count:
            raise self._no_values_error()
        return recurrence

    def quantiles(self, probabilities: Floats) -> Floats:
        """R's default quantiles, exactly."""
        if (quantiles := exact_quantiles(self.chunks, probabilities)) is None:
            raise self._no_values_error()
        return quantiles

    def distinct(self, most: int) -> int:
        """The number of different values, counted no further than ``most``."""
        return min(
            self.chunks.reduce(partial(DistinctValues.of, most), add, finish=_count_distinct), most
        )

    def spaced(self, count: int, most: int) -> Floats:
        """Evenly spaced quantiles of the different values; or all of those, if they are fewer.

        Past ``most`` different values, the quantiles are those of a sample of that many.
        """
        return self.chunks.reduce(
            partial(DistinctValues.of, most), add, finish=partial(_spaced_quantiles, count)
        )

    def _no_values_error(self) -> DataError:
        cause = f"none lies {self.condition}" if self.condition else "all are missing"
        return DataError(f"{self.label!r} has no values to learn from: {cause}.")


@dataclass(frozen=True)
class Moments:
    """Sums about a centre near the mean, so that large values such as timestamps lose no digits."""

    count: float = 0.0
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    centre: float = 0.0
    gaps: float = 0.0
    """The sum of the differences from the centre."""

    squares: float = 0.0
    """The sum of their squares."""

    @staticmethod
    def of(chunk: tuple[Floats, Floats]) -> "Moments":
        """The moments of values with their frequencies."""
        values, frequency = chunk
        if not (count := float(frequency.sum())) > 0:
            return Moments()
        total = float((values * frequency).sum())
        low, high = float(values.min()), float(values.max())
        # Clipping makes a constant's mean that very constant, and so its spread exactly 0.
        centre = min(max(total / count, low), high)
        gaps = values - centre
        counted = gaps * frequency
        sums = float(counted.sum()), float((counted * gaps).sum())
        return Moments(count, total, low, high, centre, *sums)

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        centre = self.centre + (other.centre - self.centre) * (other.count / count)
        return Moments(
            count,
            self.total + other.total,
            min(self.low, other.low),
            max(self.high, other.high),
            centre,
            self._gaps_about(centre) + other._gaps_about(centre),
            self.squares_about(centre) + other.squares_about(centre),
        )

    @property
    def mean(self) -> float:
        """The mean, refined as R refines it."""
        return self.centre + self.gaps / self.count

    def squares_about(self, centre: float) -> float:
        """The sum of the squared differences from any centre."""
        shift = self.centre - centre
        return max(self.squares + shift * (self.gaps + self._gaps_about(centre)), 0.0)

    def _gaps_about(self, centre: float) -> float:
        return self.gaps + self.count * (self.centre - centre)


class ArrayMoments(NamedTuple):
    """The weighted moments of several groups or columns, with an entry for each."""

    weight: Floats
    mean: Floats
    squares: Floats
    """The sum of squared deviations from the mean."""

    def merge(self, other: "ArrayMoments") -> "ArrayMoments":
        """Combine the moments of two chunks, by the pairwise update of means and variances."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.where(weight > 0, weight, 1)
        squares = self.squares + other.squares + gap**2 * self.weight * share
        return ArrayMoments(weight, self.mean + share * gap, squares)


@dataclass(frozen=True)
class DistinctValues:
    """The distinct values of a column, or a sample of them if there are more than ``most``.

    The sample is the minimum, the maximum and the values with the smallest hashes. So it does not
    depend on the order of the rows, their chunks or their repeats.
    """

    most: int
    pieces: tuple[Floats, ...]

    @staticmethod
    def of(most: int, chunk: tuple[Floats, Floats]) -> "DistinctValues":
        """Collect the distinct values in a chunk."""
        return DistinctValues(most, (DistinctValues(most, chunk[:1]).values(),))

    def __add__(self, other: "DistinctValues") -> "DistinctValues":
        both = DistinctValues(self.most, self.pieces + other.pieces)
        # Sorting at every merge would cost the size of the sample for each chunk.
        if sum(map(len, both.pieces)) <= 2 * self.most:
            return both
        return DistinctValues(self.most, (both.values(),))

    def values(self) -> Floats:
        """The values that are kept, in order."""
        values = np.unique(np.concatenate(self.pieces)) + 0.0  # since -0.0 has a hash of its own
        if len(values) <= self.most:
            return values
        kept = np.zeros(len(values), dtype=bool)
        kept[np.argpartition(hash_array(values), self.most)[: self.most]] = kept[[0, -1]] = True
        return values[kept]


@dataclass(frozen=True)
class Recurrence:
    """The three-term recurrence of the polynomials that are orthonormal over some numbers.

    ``norms[k] p[k+1] = (x - centre - shifts[k]) p[k] - norms[k-1] p[k-1]``

    The coefficients form a small tridiagonal (Jacobi) matrix, which holds the moments up to twice
    the degree without the cancellation of sums of powers. The matrix of two chunks is computed from
    their two matrices alone (Elhay, Golub and Kautsky, 1992), so one pass is enough. The recurrence
    stops short of ``degree`` if there are too few distinct values.
    """

    degree: int
    count: float = 0.0
    centre: float = 0.0
    shifts: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()

    @staticmethod
    def of(degree: int, chunk: tuple[Floats, Floats]) -> "Recurrence":
        """The recurrence of values with their frequencies."""
        if not (moments := Moments.of(chunk)).count:
            return Recurrence(degree)
        gaps = chunk[0] - moments.centre
        found = _lanczos(gaps.__mul__, np.sqrt(chunk[1] / moments.count), degree)
        return Recurrence(degree, moments.count, moments.centre, *found)

    def __add__(self, other: "Recurrence") -> "Recurrence":
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        centre = self.centre + (other.centre - self.centre) * (other.count / count)
        shifts = [np.add(each.shifts, each.centre - centre) for each in (self, other)]
        beside = np.diag([*self.norms, 0.0, *other.norms], 1)
        both = np.diag(np.concatenate(shifts)) + beside + beside.T
        start = np.zeros(len(both))
        start[[0, len(self.shifts)]] = np.sqrt([self.count / count, other.count / count])
        return Recurrence(self.degree, count, centre, *_lanczos(both.dot, start, self.degree))


def _lanczos(
    times: Callable[[Floats], Floats], start: Floats, degree: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Tridiagonalise the symmetric map ``times`` by Lanczos iteration from a unit vector.

    Returns the diagonal and the off-diagonal.
    """
    vectors = np.empty((min(degree + 1, len(start)), len(start)))
    vectors[0] = start
    shifts: list[float] = []
    norms: list[float] = []
    for found in range(1, len(vectors) + 1):
        vector = times(vectors[found - 1])
        shifts.append(float(vector @ vectors[found - 1]))
        if found == len(vectors):
            break
        size = math.sqrt(vector @ vector)
        for _ in range(2):  # orthogonalise twice, to remove rounding error
            vector -= (vectors[:found] @ vector) @ vectors[:found]
        if not (norm := math.sqrt(vector @ vector)) > _ROUNDING * size:
            break
        norms.append(norm)
        vectors[found] = vector / norm
    return tuple(shifts), tuple(norms)


def _select(
    condition: Callable[[Floats], Booleans], chunk: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    chosen = condition(chunk[0])
    return chunk[0][chosen], chunk[1][chosen]


def _count_distinct(distinct: DistinctValues) -> int:
    return len(distinct.values())


def _spaced_quantiles(count: int, distinct: DistinctValues) -> Floats:
    values = distinct.values()
    return values if len(values) < count else np.quantile(values, np.linspace(0, 1, count))


def merge_by_key(
    left: Mapping[K, V], right: Mapping[K, V], merge: Callable[[V, V], V] = add
) -> dict[K, V]:
    """Merge two chunks' summaries by key, where either may lack some keys.

    >>> merge_by_key({"a": 1, "b": 2}, {"b": 3, "c": 4})
    {'a': 1, 'b': 5, 'c': 4}
    """
    return {**left, **{k: merge(left[k], own) if k in left else own for k, own in right.items()}}
