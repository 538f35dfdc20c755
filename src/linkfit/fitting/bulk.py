"""The bulk of the rows: those that are not far out in any numeric column."""

from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.engine.batch import Batch

FAR_OUT = 6.0
"""In standard deviations of the bulk itself."""


@dataclass(frozen=True)
class Bulk:
    """A centre and a variance for each numeric column of the first predictor."""

    centre: Floats
    variance: Floats

    @staticmethod
    def of(batches: Source[Batch]) -> "Bulk":
        """Moments in which a value counts less the further it is beyond 3 SD, to convergence."""
        size = batches.ask(lambda batch: len(batch.matrices[0].blocks.numeric))
        plain = bulk = Bulk(np.zeros(size), np.full(size, np.inf))._refined(batches)
        for _ in range(60):
            before, bulk = bulk, bulk._refined(batches)
            # A column that is mostly one value shrinks to it. It has no scale, and so no strays.
            spent = (before.variance == np.inf) | ~(bulk.variance > 1e-24 * plain.variance)
            bulk = Bulk(np.nan_to_num(bulk.centre), np.where(spent, np.inf, bulk.variance))
            if np.allclose(before.variance, bulk.variance, rtol=1e-3, atol=0):
                break
        return bulk

    def weights(self, batch: Batch) -> Floats:
        """The rows' own weights, and 0 for those that are far out."""
        inside = np.ones(len(batch), dtype=bool)
        for place, block in enumerate(batch.matrices[0].blocks.numeric):
            inside &= (block.values - self.centre[place]) ** 2 <= FAR_OUT**2 * self.variance[place]
        return batch.outcome.weigh(inside.astype(float))

    def _refined(self, batches: Source[Batch]) -> "Bulk":
        weight, shift, square = batches.sum(self._moments)
        return Bulk(self.centre + shift / weight, square / weight - (shift / weight) ** 2)

    def _moments(self, batch: Batch) -> Floats:
        moments = np.empty((3, len(self.centre)))
        for place, block in enumerate(batch.matrices[0].blocks.numeric):
            deviation = block.values - self.centre[place]
            weight = batch.outcome.weigh(np.fmin(9 * self.variance[place] / deviation**2, 1) ** 2)
            moments[:, place] = weight.sum(), weight @ deviation, weight @ deviation**2
        return moments
