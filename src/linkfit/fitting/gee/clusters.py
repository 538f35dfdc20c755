"""A model's rows, sorted by cluster and time, in chunks that hold whole clusters."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from linkfit.arrays import Floats, Integers, run_starts
from linkfit.data.columns import cached_attribute
from linkfit.data.groups import Keys, group_keys
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.model_matrix import Rows
from linkfit.design.rows import take_rows
from linkfit.engine.objective import RowBatch
from linkfit.fitting.problem import WorkingModel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CELLS = 2**18  # of a chunk's model matrix


@dataclass(frozen=True)
class Clusters:
    """Some whole clusters, one after another. Every row has a positive weight."""

    batch: RowBatch

    keys: Keys
    """Each row's cluster."""

    times: Floats
    """The distinct times of all the model's rows, in order."""

    occasions: Integers
    """Each row's position in `times`."""

    @cached_attribute
    def starts(self) -> Integers:
        """The first row of each cluster."""
        return run_starts(self.keys)

    @cached_attribute
    def lengths(self) -> Integers:
        """The number of rows in each cluster."""
        return np.diff(self.starts, append=len(self.keys))

    @cached_attribute
    def sizes(self) -> Floats:
        """The number of observations in each cluster, which counts the rows' frequencies."""
        return self.totals(np.ones(len(self.keys)))

    def totals(self, values: Floats) -> Floats:
        """Sum over each cluster's observations, along the last axis."""
        return np.add.reduceat(values * self.batch.outcome.copies, self.starts, axis=-1)

    def products(self, values: Floats) -> "csr_array":
        """For each time and each later one, the sum over clusters of the product of two values."""
        from scipy import sparse

        layout = values, self.occasions, np.append(self.starts, len(values))
        wide = sparse.csr_array(layout, shape=(len(self.starts), len(self.times)))
        return sparse.triu(wide.T @ wide, 1, format="csr")


def sort_into_clusters(working: WorkingModel) -> Source[Clusters]:
    """Gather the rows of a model that has one column of clusters, and perhaps a time."""
    model, layout = working.model, working.layout

    def keys_of(chunk: tuple[TableChunk, Rows]) -> Keys:
        table, rows = chunk
        return group_keys(table.take(rows.places - table.start), model.design.inputs.required)

    keys = np.concatenate(list(model.data.zip(model.rows).each(keys_of)))
    rows = model.all_rows()
    used = np.flatnonzero(model.family.outcome_of(rows).copies)
    times, occasions = np.unique(rows.extras.get("time", 0.0 * keys)[used], return_inverse=True)
    order = np.lexsort([occasions, keys[used]])
    used, occasions = used[order], occasions[order]
    keys, stride = keys[used], max(_CELLS // (layout.size + 1), 1024)
    starts = run_starts(keys)
    ends = [*starts[run_starts(starts // stride)], len(keys)]

    def chunk(own: slice) -> Clusters:
        batch = layout.batch(take_rows(rows, used[own]), model.matrix_kind())
        return Clusters(batch, keys[own], times, occasions[own])

    return Source.of([chunk(slice(*each)) for each in pairwise(ends)], model.rows.threads)
