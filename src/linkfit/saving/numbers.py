"""Numbers in JSON, which has no infinity and no NaN. Python prints a float to its last bit."""

from math import isfinite, isnan
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linkfit.arrays import Floats

Json: TypeAlias = dict[str, Any]


def write_number(value: float) -> float | str:
    """The number, or its name if it is not finite."""
    if isinstance(value, int):
        return value
    if isfinite(value):
        return float(value)
    return "NaN" if isnan(value) else "Infinity" if value > 0 else "-Infinity"


def read_number(content: float | str) -> float:
    """The reverse of `write_number`, for a count that must stay an ``int``. Else use ``float``."""
    return content if isinstance(content, int) else float(content)


def write_array(values: ArrayLike) -> Any:
    """Nested lists of numbers. A matrix is a list of its rows."""
    array = np.asarray(values)
    if (odd := ~np.isfinite(array)).any():
        array = array.astype(object)
        array[odd] = [write_number(value) for value in array[odd]]
    return array.tolist()


def read_array(content: Any, *shape: int) -> Floats:
    """An array that must have this shape, in which -1 stands for any length."""
    array = np.array(content, dtype=float)
    if not len(array) and len(shape) == 2:  # a matrix of no rows does not show its width
        array = array.reshape(0, max(shape[1], 0))
    if any(wanted not in (-1, found) for wanted, found in zip(shape, array.shape, strict=True)):
        raise ValueError(f"an array has the shape {array.shape}, where {shape} is needed")
    return array
