"""The polynomials that are orthonormal over some numbers, in one pass.

The coefficients of their three-term recurrence make a small tridiagonal matrix, which holds the
moments of the numbers up to twice the degree without the cancellation of sums of powers. The
matrix of two chunks together comes from theirs alone (Elhay, Golub and Kautsky, 1992).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.summaries.moments import Moments

_ROUNDING = 1e-13  # a polynomial this small a share of what it was made from is only rounding


@dataclass(frozen=True)
class Recurrence:
    """``norms[k] p[k+1] = (x - centre - shifts[k]) p[k] - norms[k-1] p[k-1]``.

    It stops short of the degree if the numbers have too few different values.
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
    """The diagonal, and what lies beside it, of a symmetric map as seen from a unit vector."""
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
        for _ in range(2):  # the second time takes out what rounding left
            vector -= (vectors[:found] @ vector) @ vectors[:found]
        if not (norm := math.sqrt(vector @ vector)) > _ROUNDING * size:
            break
        norms.append(norm)
        vectors[found] = vector / norm
    return tuple(shifts), tuple(norms)
