"""Numbers that lie in many chunks, and their statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.design.passes import Chunks
from linkfit.design.summaries.distinct import Distinct
from linkfit.design.summaries.moments import Moments
from linkfit.design.summaries.quantiles import exact_quantiles
from linkfit.design.summaries.recurrence import Recurrence
from linkfit.errors import DataError


@dataclass(frozen=True)
class Distribution:
    """Finite numbers, each with its frequency. All but `quantiles` take one pass."""

    label: str
    chunks: Chunks[tuple[Floats, Floats]]
    condition: str = ""
    """In words, what the values were selected by."""

    def where(self, condition: Callable[[Floats], Booleans], words: str) -> "Distribution":
        """The values that meet a condition."""
        return Distribution(self.label, self.chunks.map(partial(_selected, condition)), words)

    def moments(self) -> Moments:
        """The count, total, mean, spread and range."""
        moments = self.chunks.sum(Moments.of)
        if not moments.count:
            raise self._empty()
        return moments

    def mean(self) -> float:
        """The mean."""
        return self.moments().mean

    def variance(self) -> float:
        """The sum of squares about the mean, over one less than the number of values."""
        moments = self.moments()
        return moments.squares_about(moments.mean) / max(moments.count - 1, 1)

    def range(self) -> tuple[float, float]:
        """The least and the greatest value."""
        moments = self.moments()
        return moments.low, moments.high

    def recurrence(self, degree: int) -> Recurrence:
        """That of the orthonormal polynomials up to a degree."""
        recurrence = self.chunks.sum(partial(Recurrence.of, degree))
        if not recurrence.count:
            raise self._empty()
        return recurrence

    def quantiles(self, probabilities: Floats) -> Floats:
        """R's default quantiles, exactly."""
        if (quantiles := exact_quantiles(self.chunks, probabilities)) is None:
            raise self._empty()
        return quantiles

    def distinct(self, most: int) -> int:
        """The number of different values, counted no further than ``most``."""
        return min(self.chunks.reduce(partial(Distinct.of, most), add, finish=_count), most)

    def spaced(self, count: int, most: int) -> Floats:
        """Evenly spaced quantiles of the different values; or all of those, if they are fewer.

        Past ``most`` different values, the quantiles are those of a sample of that many.
        """
        return self.chunks.reduce(partial(Distinct.of, most), add, finish=partial(_spaced, count))

    def _empty(self) -> DataError:
        cause = f"none lies {self.condition}" if self.condition else "all are missing"
        return DataError(f"{self.label!r} has no values to learn from: {cause}.")


def _selected(
    condition: Callable[[Floats], Booleans], chunk: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    chosen = condition(chunk[0])
    return chunk[0][chosen], chunk[1][chosen]


def _count(distinct: Distinct) -> int:
    return len(distinct.values())


def _spaced(count: int, distinct: Distinct) -> Floats:
    values = distinct.values()
    return values if len(values) < count else np.quantile(values, np.linspace(0, 1, count))
