"""Row mathematics at every draw, a few rows at a time, so memory never holds rows times draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.engine.batch import Batch
from linkfit.families.outcome import Outcome

_HELD = 2**21  # rows times draws, of which a result for each is held: 16 MB
_AT_ONCE = 2**14  # rows times draws in one call to a family, which then works in cache

RowFunction = Callable[[Floats, slice], Any]
"""Takes the predictors of the rows under some draws, side by side, and the slice of those draws.
Its result's last axis runs over the same."""


@dataclass(frozen=True)
class Sweep:
    """Some rows of a batch, under each of many draws."""

    batch: Batch
    rows: slice

    draws: Floats
    """One row for each. Any columns past the parameters are left alone."""

    undetermined: Booleans | None = None
    """Which predictors of which of the batch's rows the data do not determine."""

    @staticmethod
    def over(
        batch: Batch, draws: Floats, undetermined: Booleans | None = None
    ) -> Iterator["Sweep"]:
        """Sweeps that together cover a batch."""
        stride = max(_HELD // max(len(draws) * len(batch.matrices), batch.layout.size), 16)
        for start in range(0, max(len(batch), 1), stride):
            yield Sweep(batch, slice(start, min(start + stride, len(batch))), draws, undetermined)

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start

    def eta(self, draws: slice) -> Floats:
        """The predictors: the rows under the first of these draws, then under the next..."""
        chosen, slices = self.draws[draws], self.batch.layout.slices
        eta = np.empty((len(slices), len(chosen), len(self)))
        for own, (columns, offset), places in zip(eta, self._matrices, slices, strict=True):
            np.matmul(chosen[:, places], columns, out=own)
            if offset is not None:
                own += offset
        if self.undetermined is not None:
            eta = np.where(self.undetermined[:, None, self.rows], np.nan, eta)
        return eta.reshape(len(eta), -1)

    def values(self, function: RowFunction) -> Floats:
        """The function's results, whose last two axes become the rows and the draws."""
        return np.concatenate([block.swapaxes(-1, -2) for block in self._blocks(function)], axis=-1)

    def totals(self, function: RowFunction, weights: Floats) -> Floats:
        """Their weighted sums over the rows. A row of weight 0 adds 0, whatever its value."""
        used = slice(None) if weights.all() else weights != 0
        sums = [block[..., used] @ weights[used] for block in self._blocks(function)]
        return np.concatenate(sums, axis=-1)

    def _blocks(self, function: RowFunction) -> Iterator[Floats]:
        # A family takes a constant, such as theta, to be the same in all the rows that it is given.
        alone = any(p.part is None and not p.threshold for p in self.batch.layout.family.predictors)
        stride = 1 if alone else max(_AT_ONCE // max(len(self), 1), 1)
        for start in range(0, len(self.draws), stride):
            draws = slice(start, min(start + stride, len(self.draws)))
            found = np.asarray(function(self.eta(draws), draws))
            yield found.reshape(*found.shape[:-1], draws.stop - start, len(self))

    @cached_property
    def _matrices(self) -> list[tuple[Floats, Floats | None]]:
        dense = {matrix: matrix.dense(self.rows).T for matrix in set(self.batch.matrices)}
        offsets = (matrix.blocks.offset for matrix in self.batch.matrices)
        cut = (None if offset is None else offset[self.rows] for offset in offsets)
        return list(zip(map(dense.__getitem__, self.batch.matrices), cut, strict=True))


def paired_eta(batch: Batch, draws: Floats) -> Floats:
    """The predictors of each row under a draw of its own."""
    pairs = zip(batch.matrices, batch.layout.slices, strict=True)
    products = [np.einsum("ij,ij->i", matrix.dense(), draws[:, own]) for matrix, own in pairs]
    return batch.eta(np.zeros(batch.layout.size)) + products


def tiled(outcome: Outcome, rows: slice) -> Callable[[Floats], Outcome]:
    """A function that repeats some rows' outcomes to match a sweep's predictors."""

    @cache
    def repeated(times: int) -> Outcome:
        arrays = (getattr(outcome, field.name) for field in fields(outcome))
        copies: list[Any] = [a if a is None else np.tile(a[rows], times) for a in arrays]
        return Outcome(*copies)

    return lambda eta: repeated(eta.shape[1] // max(rows.stop - rows.start, 1))
