"""Each row's log-likelihood under each draw."""

from collections.abc import Iterator

import numpy as np

from linkfit.arrays import Floats
from linkfit.fitting.bayes.density import log_likelihood
from linkfit.fitting.bayes.sweep import Sweep, tiled
from linkfit.fitting.fit import Placed
from linkfit.fitting.uncertainty import Draws


def log_likelihoods(placed: Placed, draws: Draws) -> Iterator[Floats]:
    """For a few rows at a time: that of one copy of each row, with a column for each draw."""
    family, (low, high) = placed.fit.family, placed.fit.family.bounds

    def of_sweep(sweep: Sweep) -> Floats:
        repeated = tiled(placed.batch.outcome, sweep.rows)

        def values(eta: Floats, some: slice) -> Floats:
            dispersions = np.repeat(draws.dispersions[some], len(sweep))
            found = log_likelihood(family, repeated(eta), eta, dispersions)
            return np.where((low < eta[0]) & (eta[0] < high), found, -np.inf)

        return sweep.values(values)

    return map(of_sweep, placed.sweeps(draws.values))
