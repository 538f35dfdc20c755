"""The different values among some numbers, or a sample of them."""

from dataclasses import dataclass

import numpy as np
from pandas.util import hash_array

from linkfit.arrays import Floats


@dataclass(frozen=True)
class Distinct:
    """Past ``most``, only the least, the greatest and those with the smallest hashes are kept.

    So the sample does not depend on the order of the rows, their chunks or their repeats.
    """

    most: int
    pieces: tuple[Floats, ...]

    @staticmethod
    def of(most: int, chunk: tuple[Floats, Floats]) -> "Distinct":
        """The different values in a chunk."""
        return Distinct(most, (Distinct(most, chunk[:1]).values(),))

    def __add__(self, other: "Distinct") -> "Distinct":
        both = Distinct(self.most, self.pieces + other.pieces)
        # Sorting at every merge would cost the size of the sample for each chunk.
        if sum(map(len, both.pieces)) <= 2 * self.most:
            return both
        return Distinct(self.most, (both.values(),))

    def values(self) -> Floats:
        """The values that are kept, in order."""
        values = np.unique(np.concatenate(self.pieces)) + 0.0  # since -0.0 has a hash of its own
        if len(values) <= self.most:
            return values
        kept = np.zeros(len(values), dtype=bool)
        kept[np.argpartition(hash_array(values), self.most)[: self.most]] = kept[[0, -1]] = True
        return values[kept]
