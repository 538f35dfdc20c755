"""The count, mean, spread and range of some numbers, in one pass."""

import math
from dataclasses import dataclass

from linkfit.arrays import Floats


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
