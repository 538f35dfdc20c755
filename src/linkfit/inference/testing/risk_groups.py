"""Cut binomial trials at quantiles of their fitted probability."""

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, counted
from linkfit.families.outcome import fractional
from linkfit.fitting.fit import Fit, Placed


def risk_groups(fit: Fit, count: int) -> pd.DataFrame:
    """Observed and expected successes in at most ``count`` groups. Ties stay together.

    The cuts are R's default quantiles of the single trials, however rows group those.
    """
    risk, trials, successes = _merged(np.hstack(list(fit.fitted_rows().each(_tallied))))
    if fractional(trials, 1e-3).any():
        raise NotApplicableError("It counts trials, but the weights are not whole numbers.")
    if len(risk) <= max(count, fit.layout.size):
        found = counted(len(risk), "distinct fitted probability", "distinct fitted probabilities")
        raise NotApplicableError(
            f"The model has only {found}, and the test needs more than it has groups or "
            "coefficients. The deviance and Pearson tests suit such data, with one row of "
            "cbind(successes, failures) for each pattern of the predictors."
        )
    passed = np.cumsum(np.rint(trials)).astype(np.int64)
    rank, share = np.divmod((passed[-1] - 1) * np.arange(count + 1), count)
    below, above = (
        risk[np.searchsorted(passed, r, side="right")] for r in (rank, rank + (share > 0))
    )
    cuts = np.unique(below + (above - below) * share / count)
    _, starts = np.unique(np.searchsorted(cuts[1:], risk), return_index=True)
    return pd.DataFrame(
        {
            "low": risk[starts],
            "high": np.maximum.reduceat(risk, starts),
            "trials": np.add.reduceat(trials, starts),
            "observed": np.add.reduceat(successes, starts),
            "expected": np.add.reduceat(trials * risk, starts),
        }
    )


def _tallied(placed: Placed) -> Floats:
    outcome = placed.batch.outcome
    rows = [placed.fit.family.mean(placed.eta()), outcome.weigh(1.0), outcome.weigh(outcome.y)]
    return _merged(np.array(rows)[:, outcome.copies > 0])


def _merged(tally: Floats) -> Floats:
    """Risks in order, with their sums. Equal rows may differ in the last digits of their risk."""
    ordered = tally[:, np.argsort(tally[0])]
    starts = np.flatnonzero(np.diff(ordered[0], prepend=-1.0) > 1e-13 * ordered[0])
    return np.vstack([ordered[0, starts], np.add.reduceat(ordered[1:], starts, axis=1)])
