"""How often each count was observed, and how often a fit expects it."""

from functools import partial
from itertools import count
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, check_whole
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Draws
from linkfit.inference.common.bands import Bands, banded

MOST_BINS = 40

_MANY_ROWS, _STEP = 5_000, 0.02
"""Past so many rows, those whose predictors agree to this step share their mean's distribution."""

_DRAWS = 40


def count_frequencies(fit: Fit, up_to: int | None = None) -> pd.DataFrame:
    """The ``observed`` and ``expected`` number of counts from ``low`` to ``high``, inclusive.

    The last bin holds all counts above ``up_to``. Zero always has a bin to itself.

    >>> import linkfit as lf
    >>> m = lf.glm("art ~ ment", lf.datasets.load("bioChemists"), "poisson")
    >>> count_frequencies(m, up_to=1).round()
       low  high  observed  expected
    0  0.0   0.0     275.0     186.0
    1  1.0   1.0     246.0     286.0
    2  2.0   inf     394.0     443.0
    """
    if fit.family.support != "counts":
        raise NotApplicableError(
            f"The {fit.family.name} family gives no probabilities of counts, so it has no "
            "rootogram. Use lf.plot.diagnostics, or a family such as 'negative_binomial'."
        )
    check_whole("up_to", up_to, least=0, optional=True)
    if up_to is None:
        counts = fit.fitted_rows().map(lambda placed: [_counts(placed)])
        (up_to,) = banded(counts, np.arcsinh, _nearly_greatest)
    round_widths = (step * 10**power for power in count() for step in (1, 2, 5))
    width = next(width for width in round_widths if width * MOST_BINS >= up_to)
    highs = np.arange(0.0, up_to + width, width)

    draws = fit.uncertainty.values if isinstance(fit.uncertainty, Draws) else fit.parameters[None]
    many = fit.design.rows_used > _MANY_ROWS
    draws = draws[:: ceil(len(draws) / (_DRAWS // 10 if many else _DRAWS))]
    chunks = fit.fitted_rows().map(partial(_cells, draws, highs))
    tally = partial(_observed_and_expected, fit, highs)
    found = chunks.reduce(_pooled_together, _pooled_together, tally) if many else chunks.sum(tally)
    observed, below = found
    # Weights are scaled to count the observations, which sampling weights would not.
    size = fit.model.totals.observations
    return pd.DataFrame(
        {
            "low": np.append(0, highs + 1),
            "high": np.append(highs, np.inf),
            "observed": size * observed / observed.sum(),
            "expected": size * np.diff(below / below[-1], prepend=0).clip(0),
        }
    )


def _counts(placed: Placed) -> tuple[Floats, Floats]:
    outcome = placed.batch.outcome
    return outcome.y, outcome.weigh(1.0)[None]


def _nearly_greatest(bands: Bands) -> int:
    weights = bands.sums[0].cumsum()
    return max(int(bands.high[weights.searchsorted(0.995 * weights[-1])]), 2)


def _cells(draws: Floats, highs: Floats, placed: Placed) -> list[Floats]:
    """The weight observed in each bin; then, for each draw, the rows' weights and predictors."""
    y, (weights,) = _counts(placed)
    found: list[Any] = [np.bincount(highs.searchsorted(y), weights, len(highs) + 1)]
    for eta in map(placed.eta, draws):
        found.append(np.vstack([weights, eta])[:, (weights > 0) & ~np.isnan(eta).any(axis=0)])
    return found


def _observed_and_expected(fit: Fit, highs: Floats, chunk: list[Floats]) -> Floats:
    """Two rows: the weight observed in each bin, and that expected up to it, over all draws."""
    (observed, *cells), found = chunk, np.zeros(len(highs) + 1)
    for weights, *eta in (rows for rows in cells if rows.size):
        eta[0] = eta[0].clip(*fit.family.bounds)  # a fit on a bound may be past it by rounding
        with np.errstate(all="ignore"):
            law = fit.family.law(np.array(eta), 1.0)
            found += [*(law.at_most(high) @ weights for high in highs), weights.sum()]
    return np.array([observed, found])


def _pooled_together(*chunks: list[Floats]) -> list[Floats]:
    observed, *cells = zip(*chunks, strict=True)
    return [np.sum(observed, axis=0), *(_pooled(np.hstack(own)) for own in cells)]


def _pooled(rows: Floats) -> Floats:
    """Weights and predictors, with one weighted mean for all the rows that are nearly alike."""
    weights, keys = rows[0], np.rint(rows[1:] / _STEP)
    totals = pd.DataFrame(np.vstack([weights, weights * rows[1:]]).T).groupby(list(keys)).sum()
    sums = totals.to_numpy().T
    return np.vstack([sums[0], sums[1:] / sums[0]])
