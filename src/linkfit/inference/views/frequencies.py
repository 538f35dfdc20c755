"""How often each count was observed, and how often a fit expects it."""

from itertools import count
from math import ceil

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Draws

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
    if up_to is not None and (not isinstance(up_to, int | np.integer) or up_to < 0):
        raise OptionError(f"up_to must be a whole number of 0 or more, not {up_to!r}.")
    rows, totals = fit.fitted_rows(), fit.model.totals
    # Weights are scaled to count the observations, which sampling weights would not.
    observed = rows.reduce(_tally, lambda a, b: a.add(b, fill_value=0)).sort_index()
    scale = totals.observations / observed.sum()
    if up_to is None:
        up_to = max(int(observed.index[observed.cumsum().searchsorted(0.995 * observed.sum())]), 2)
    round_widths = (step * 10**power for power in count() for step in (1, 2, 5))
    width = next(width for width in round_widths if width * MOST_BINS >= up_to)
    highs = np.arange(0.0, up_to + width, width)

    draws = fit.uncertainty.values if isinstance(fit.uncertainty, Draws) else fit.parameters[None]
    many = fit.design.rows_used > _MANY_ROWS
    draws = draws[:: ceil(len(draws) / (_DRAWS // 10 if many else _DRAWS))]
    below = np.mean([_expected_below(fit, draw, highs, pooled=many) for draw in draws], axis=0)
    bins = highs.searchsorted(observed.index.to_numpy())
    return pd.DataFrame(
        {
            "low": np.append(0, highs + 1),
            "high": np.append(highs, np.inf),
            "observed": scale * np.bincount(bins, observed.to_numpy(), len(highs) + 1),
            "expected": totals.observations * np.diff(below, prepend=0, append=1).clip(0),
        }
    )


def _tally(placed: Placed) -> pd.Series:
    outcome = placed.batch.outcome
    return pd.Series(outcome.weigh(1.0)).groupby(outcome.y).sum()


def _expected_below(fit: Fit, parameters: Floats, highs: Floats, *, pooled: bool) -> Floats:
    """The share of all counts that is expected at or below each of ``highs``."""

    def cells(placed: Placed) -> Floats:
        weights, eta = placed.batch.outcome.weigh(1.0), placed.eta(parameters)
        rows = np.vstack([weights, eta])[:, (weights > 0) & ~np.isnan(eta).any(axis=0)]
        return _pooled(rows) if pooled else rows

    rows = np.hstack(list(fit.fitted_rows().each(cells)))
    with np.errstate(all="ignore"):
        rows = _pooled(rows) if pooled else rows
        rows[1] = rows[1].clip(*fit.family.bounds)  # a fit on a bound may be past it by rounding
        law = fit.family.law(rows[1:], 1.0)
        return np.array([np.average(law.at_most(high), weights=rows[0]) for high in highs])


def _pooled(rows: Floats) -> Floats:
    """Weights and predictors, with one weighted mean for all the rows that are nearly alike."""
    weights, keys = rows[0], np.rint(rows[1:] / _STEP)
    totals = pd.DataFrame(np.vstack([weights, weights * rows[1:]]).T).groupby(list(keys)).sum()
    sums = totals.to_numpy().T
    return np.vstack([sums[0], sums[1:] / sums[0]])
