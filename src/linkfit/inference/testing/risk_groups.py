"""Cut binomial trials at quantiles of their fitted probability."""

from math import inf

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.design.distribution import Distribution
from linkfit.errors import NotApplicableError, counted
from linkfit.fitting.fit import Fit, Placed

_TIED = 1e-11  # probabilities closer than this share of their size differ only by rounding


def risk_groups(fit: Fit, count: int) -> pd.DataFrame:
    """Observed and expected successes in at most ``count`` groups. Ties stay together.

    The cuts are R's default quantiles of the single trials, however rows group those. The
    weights must be whole numbers.
    """
    rows, most = fit.fitted_rows().map(_trials), max(count, fit.layout.size)
    lowest = rows.reduce(
        lambda chunk: _distinct(chunk[0])[: most + 1],
        lambda *both: _distinct(np.concatenate(both))[: most + 1],
    )
    if len(lowest) <= most:
        found = counted(len(lowest), "distinct fitted probability", "distinct fitted probabilities")
        raise NotApplicableError(
            f"The model has only {found}, and the test needs more than it has groups or "
            "coefficients. The deviance and Pearson tests suit such data, with one row of "
            "cbind(successes, failures) for each pattern of the predictors."
        )
    risks = Distribution("the fitted probability", rows.map(lambda chunk: (chunk[0], chunk[1])))
    cuts = _distinct(risks.quantiles(np.linspace(0, 1, count + 1)))[1:-1] * (1 + _TIED)

    def tally(chunk: Floats) -> Floats:
        risk, trials, _ = chunk
        groups, ends = cuts.searchsorted(risk), np.full((2, len(cuts) + 1), -inf)
        np.maximum.at(ends[0], groups, -risk)
        np.maximum.at(ends[1], groups, risk)
        sums = [np.bincount(groups, each, len(cuts) + 1) for each in (*chunk[1:], trials * risk)]
        return np.vstack([ends, sums])

    tallies = rows.reduce(tally, lambda a, b: np.vstack([np.maximum(a[:2], b[:2]), a[2:] + b[2:]]))
    minus_low, high, trials, successes, expected = tallies[:, tallies[2] > 0]
    return pd.DataFrame(
        {
            "low": -minus_low,
            "high": high,
            "trials": np.rint(trials).astype(np.int64),
            "observed": np.rint(successes).astype(np.int64),
            "expected": expected,
        }
    )


def _trials(placed: Placed) -> Floats:
    """The probability, the trials and the successes of each row that has trials."""
    outcome = placed.batch.outcome
    risk, trials = placed.fit.family.mean(placed.eta()), np.rint(outcome.weigh(1.0))
    return np.array([risk, trials, trials * outcome.y])[:, trials > 0]


def _distinct(risks: Floats) -> Floats:
    """In rising order, the first of each run of ties."""
    risks = np.sort(risks)
    return risks[np.diff(risks, prepend=-inf) > _TIED * risks]
