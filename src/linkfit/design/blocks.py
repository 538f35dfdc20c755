"""What a design makes of a chunk: the rows of a model matrix, without the matrix."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats, Integers


@dataclass(frozen=True, slots=True)
class Numeric:
    """One column of the model matrix. Where it can be, it is a view of the user's data."""

    column: int
    values: Floats


@dataclass(frozen=True)
class Coded:
    """Several columns of the model matrix, of which at most one is non-zero in any row.

    Row ``i`` holds ``values[i]`` (1 if there are no values) in column ``columns[codes[i]]``.
    A column of -1 marks a level that has none, as a reference level does.
    """

    columns: Integers
    codes: Integers
    values: Floats | None = None


@dataclass(frozen=True)
class Blocks:
    """A model matrix of ``rows`` by ``width``, and its offset. Each column is in one block."""

    rows: int
    width: int
    numeric: tuple[Numeric, ...]
    coded: tuple[Coded, ...] = ()
    offset: Floats | None = None


@dataclass(frozen=True)
class Rows:
    """The complete rows of one chunk. Every number in them is finite."""

    positions: range | Integers
    """Where each row stands in the whole table, counting from 0."""

    parts: Mapping[str, Blocks]
    """The model matrix of each formula: ``"mean"``, and any other, such as ``"zero"``."""

    response: Floats | None
    """Numbers; level codes, for a factor; two rows, for ``cbind``; None, for new data."""

    extras: Mapping[str, Floats]
    """Expressions that travel with the rows, such as ``"weights"`` and ``"frequency"``."""

    owned_bytes: int
    """The memory that these rows take beyond the table's own."""

    @property
    def places(self) -> Integers:
        """The `positions`, as an array."""
        span = self.positions
        return np.arange(span.start, span.stop) if isinstance(span, range) else span
