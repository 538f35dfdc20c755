"""The size, mean, spread and range of each group's numbers, in a form that chunks can merge."""

from math import inf
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers


class Moments(NamedTuple):
    """The numbers in each of several groups, summed up."""

    n: Floats
    mean: Floats
    squares: Floats
    """The sum of squared deviations from the mean."""

    low: Floats
    high: Floats

    @staticmethod
    def of(values: Floats, frequency: Floats, codes: Integers, groups: int) -> "Moments":
        """Of values that are all present, each in the group that its code gives."""

        def totals(each: Floats | float) -> Floats:
            return np.bincount(codes, frequency * each, groups).astype(np.float64)

        n, low, high = totals(1.0), np.full(groups, inf), np.full(groups, -inf)
        np.minimum.at(low, codes, values)
        np.maximum.at(high, codes, values)
        # Clipping makes a constant's mean that very constant, and so its spread exactly 0.
        rough = np.where(n > 0, np.clip(totals(values) / np.maximum(n, 1), low, high), 0.0)
        gaps = values - rough[codes]
        shift = totals(gaps) / np.maximum(n, 1)  # what rounding cost the sum, as of timestamps
        return Moments(n, rough + shift, np.maximum(totals(gaps**2) - n * shift**2, 0), low, high)

    def merged(self, other: "Moments") -> "Moments":
        """Those of both sets of numbers together."""
        n, gap = self.n + other.n, other.mean - self.mean
        share = other.n / np.maximum(n, 1)
        squares = self.squares + other.squares + self.n * share * gap * gap
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(n, self.mean + share * gap, squares, *ends)
