"""ArviZ's diagnostics of Markov chains."""

from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import import_optional


class Convergence(NamedTuple):
    """For each of several quantities. The fields are named as the columns of every table."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    mcse: Floats
    """The Monte Carlo standard error of the mean."""


def convergence(values: Floats, chains: int | None) -> Convergence:
    """The diagnostics of each row of draws. Without chains, the draws are independent."""
    found, count = np.full((4, len(values)), np.nan), values.shape[1]
    for place, row in enumerate(values):
        if not (np.isfinite(row).all() and (sd := row.std(ddof=1)) > 0):
            continue
        if chains is None:
            found[1:, place] = count, count, sd / count**0.5
            continue
        arviz = import_optional("arviz", "Checking the chains")
        # ArviZ takes draws that differ by under 1e-15 to be constant, whatever their unit.
        draws = np.ldexp(row, -np.frexp(sd)[1]).reshape(chains, -1)
        halves = draws if chains > 1 else draws[0, : count // 2 * 2].reshape(2, -1)
        with np.errstate(all="ignore"):
            found[:, place] = (
                arviz.rhat(halves),
                arviz.ess(draws, method="bulk"),
                arviz.ess(draws, method="tail", prob=(0.05, 0.95)),
                sd * np.asarray(arviz.ess(draws, method="mean")) ** -0.5,
            )
    return Convergence(*found)
