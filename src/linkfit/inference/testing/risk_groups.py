"""Cut binomial trials at quantiles of their fitted probability."""

import numpy as np
import pandas as pd

from linkfit.errors import NotApplicableError, counted
from linkfit.fitting.fit import Fit
from linkfit.inference.predictive.judged import Judged
from linkfit.inference.predictive.tally import Tally


def risk_groups(fit: Fit, count: int) -> pd.DataFrame:
    """Observed and expected successes in at most ``count`` groups. Ties stay together.

    The cuts are R's default quantiles of the single trials, however rows group those.
    """
    judged = Judged.of(fit, None)
    if not judged.counts_trials:
        raise NotApplicableError("It counts trials, but the weights are not whole numbers.")
    tally = Tally.of(judged, None, "Hosmer and Lemeshow's test")
    risk, trials, successes = tally.probability, tally.events + tally.others, tally.events
    if len(risk) <= max(count, fit.layout.size):
        found = counted(len(risk), "distinct fitted probability", "distinct fitted probabilities")
        raise NotApplicableError(
            f"The model has only {found}, and the test needs more than it has groups or "
            "coefficients. The deviance and Pearson tests suit such data, with one row of "
            "cbind(successes, failures) for each pattern of the predictors."
        )
    passed = np.cumsum(trials)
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
