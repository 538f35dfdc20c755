"""How sure each row's linear predictors are, from which its leverage follows."""

from itertools import combinations_with_replacement

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.batch import Batch


def predictor_covariances(batch: Batch, root: Floats, rows: slice) -> Floats:
    """A K by K covariance for each of a few rows, if ``root @ root.T`` is the parameters'."""
    count = len(batch.matrices)
    covariances = np.zeros((len(range(len(batch))[rows]), count, count))
    spreads = {
        k: batch.matrices[k].dense(rows) @ root[own]
        for k, own in enumerate(batch.layout.slices)
        if root[own].any()
    }
    for j, k in combinations_with_replacement(spreads, 2):
        covariances[:, j, k] = covariances[:, k, j] = np.einsum("ij,ij->i", spreads[j], spreads[k])
    return covariances
