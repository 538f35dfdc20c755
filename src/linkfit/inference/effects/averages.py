"""Averages of predictions and of their slopes, as functions of the parameters, in one pass.

A *jet* is a value followed by its derivatives in the parameters, along an array's last axis.
Sums and differences of jets are the jets of the sums and differences. For a posterior, the values
under all its draws take a jet's place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.table import Table
from linkfit.design import limits
from linkfit.design.blocks import Rows
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Draws, Quantity
from linkfit.inference.effects.curves import Curves
from linkfit.inference.effects.groups import Groups
from linkfit.inference.effects.population import Piece

MOST_DERIVATIVES = 50_000_000
"""Estimates times parameters, in one group of one table: 400 MB."""

_IN_ONE_PASS = 2_000_000  # the same, over the groups that share a pass


class Chunk(NamedTuple):
    """Some of a population's rows, and the question that is asked of them."""

    table: Table
    weights: Floats
    rows: Rows
    curves: Curves
    parameters: Floats


class Measure(Protocol):
    """Several quantities that each row has."""

    def totals(self, chunk: Chunk) -> Floats:
        """The jets of their weighted sums: outcomes by quantities."""

    def drawn(self, chunk: Chunk) -> Floats:
        """The sums under each of the draws that are the chunk's parameters."""


@dataclass(frozen=True)
class Averaging:
    """Measures to be averaged on one of a fit's scales."""

    fit: Fit
    curves: Curves
    measures: Sequence[Measure]

    count: int
    """How many quantities they have between them."""

    def over(self, groups: Groups) -> Iterator[Floats]:
        """The jets of the averages in each group: outcomes by quantities."""
        size = _IN_ONE_PASS // _size(self.fit, self.curves, self.count)
        for batch in groups.batches(max(size, 1)):
            for sums, weight in batch.reduce(self._totals, lambda a, b: (a[0] + b[0], a[1] + b[1])):
                yield sums / weight

    def _totals(self, piece: Piece) -> tuple[Floats, float]:
        fit = self.fit
        own = fit.uncertainty.values if isinstance(fit.uncertainty, Draws) else fit.parameters
        chunk = Chunk(*piece, fit.design.new_rows(piece.table), self.curves, own)
        parts = [m.drawn(chunk) if fit.is_posterior else m.totals(chunk) for m in self.measures]
        return np.concatenate(parts, axis=1), float(piece.weights.sum())


def check_size(fit: Fit, curves: Curves, count: int) -> None:
    """Refuse more estimates than there is room for."""
    each = "draws" if fit.is_posterior else "parameters"
    what = f"The estimates, times the model's {each}, come to {{}}"
    remedy = "Ask for fewer variables or values at a time."
    limits.check(_size(fit, curves, count), MOST_DERIVATIVES, what, remedy)


def quantity(jets: Floats) -> Quantity:
    """The flat vector of which these are the jets, at the fit's own estimates or draws."""
    flat = jets.reshape(-1, jets.shape[-1])
    return Quantity(lambda _: flat[:, 0].copy(), lambda _: flat[:, 1:], lambda _: flat)


def _size(fit: Fit, curves: Curves, count: int) -> int:
    drawn = fit.uncertainty
    depth = len(drawn.values) if isinstance(drawn, Draws) else 1 + fit.layout.size
    return max(count, 1) * len(curves.links) * depth
