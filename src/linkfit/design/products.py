"""The columns of a term that multiplies several variables, with its factors kept as codes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import code_type
from linkfit.design.blocks import Coded, Numeric


@dataclass(frozen=True)
class Cells:
    """Each row's cell, and each cell's distance from a term's first column: -1 if it has none."""

    steps: Integers
    codes: Integers

    def crossed(self, other: "Cells") -> "Cells":
        """The combinations of two sets of cells. All that have no column become cell 0."""
        used = (self.steps >= 0)[:, None] & (other.steps >= 0)
        steps = np.concatenate([[-1], np.add.outer(self.steps, other.steps)[used]])
        cell = np.zeros(used.shape, dtype=code_type(len(steps)))
        cell[used] = np.arange(1, len(steps))
        return Cells(steps, cell.take(self.codes.astype(np.intp) * used.shape[1] + other.codes))


def product_blocks(
    start: int, members: Iterable[Cells | Sequence[Floats]]
) -> Iterator[Numeric | Coded]:
    """One block for each product of numeric columns, spread over the cells of the factors.

    The columns begin at ``start``, and the first member varies fastest.
    """
    products: list[tuple[int, Floats | None]] = [(start, None)]
    cells: Cells | None = None
    stride = 1
    for member in members:
        if isinstance(member, Cells):
            own = Cells(np.maximum(stride * member.steps, -1), member.codes)
            cells = own if cells is None else cells.crossed(own)
            stride *= int(member.steps[-1]) + 1
        else:
            products = [
                (first + stride * place, column if values is None else values * column)
                for place, column in enumerate(member)
                for first, values in products
            ]
            stride *= len(member)
    for first, values in products:
        if cells is not None:
            yield Coded(np.where(cells.steps < 0, -1, first + cells.steps), cells.codes, values)
        elif values is not None:
            yield Numeric(first, values)
