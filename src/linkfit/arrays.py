"""The kinds of array that every layer passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]

_ONES = np.ones(65_536)
_ONES.flags.writeable = False


def ones(rows: int) -> Floats:
    """A column of ones, which chunks share, so it must not be written to."""
    return _ONES[:rows] if rows <= len(_ONES) else np.ones(rows)


def run_starts(values: NDArray[Any]) -> Integers:
    """The position at which each run of equal values starts.

    >>> run_starts(np.array([7, 7, 2, 7])).tolist()
    [0, 2, 3]
    """
    return np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
