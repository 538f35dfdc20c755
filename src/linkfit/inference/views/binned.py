"""Gelman and Hill's binned residuals, from one pass over the rows."""

from functools import partial
from math import ceil

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.table import Table
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.common.bands import POOLED, Bands, banded, widened
from linkfit.inference.diagnostics.deletion import censored
from linkfit.inference.rowwise.responses import own_dispersion, prior_precision
from linkfit.inference.views.scatter import abscissae, fitted_means

_MOST_USUAL_BINS = 40


def bin_residuals(fit: Fit, against: str | None, bins: int | None) -> list[pd.DataFrame]:
    """Bins of equal weight along the fitted means or a column: a table, or one for each class.

    The columns are ``x``, the mean ``residual``, its ``std_error`` if the model is right, and
    their ratio ``z``. In ``attrs``, "pooling" says how the bins differ from those in memory.
    """
    rows = fit.model.data.zip(fit.fitted_rows())
    terms = rows.map(partial(_terms, against, own_dispersion(fit)))
    return banded(terms, np.arcsinh, partial(_table, bins))


def _terms(
    against: str | None, dispersion: float, chunk: tuple[Table, Placed]
) -> list[tuple[Floats, Floats]]:
    table, placed = chunk
    family, outcome = placed.fit.family, placed.batch.outcome
    if censored(placed).any():
        raise NotApplicableError(
            "A censored time has no error to average. Use lf.plot.residuals, whose quantile "
            "residuals allow for censoring."
        )
    means, weight, precision = fitted_means(placed), outcome.weigh(1.0), prior_precision(placed)
    if family.support == "classes":
        errors, variances = family.class_shares(outcome) - means, means * (1 - means)
    else:
        errors, variances = outcome.y - means, dispersion * family.variance_at(placed.eta())[None]
    squares = weight**2 / outcome.copies * variances / precision
    size = outcome.copies * (precision if family.support in ("trials", "classes") else 1)
    found, places = [], means if against is None else abscissae(against, table, placed)
    for x, error, square in zip(places, errors, squares, strict=True):
        kept = np.isfinite(x + error + square)
        sums = np.array([weight, weight * x, weight * error, square, size])
        found.append((x[kept], sums[:, kept]))
    return found


def _table(bins: int | None, bands: Bands) -> pd.DataFrame:
    """Equal values stay together."""
    notes = [POOLED] if bands.step else []
    if len(bands.low):
        count = bins or int(np.clip(ceil(bands.sums[-1].sum() ** 0.5), 1, _MOST_USUAL_BINS))
        shares = bands.sums[0].cumsum() / bands.sums[0].sum()
        lasts = shares.searchsorted(np.arange(1, count) / count - 1e-12)
        starts = bands.spaced(wanted := np.union1d(0, lasts[lasts < len(shares) - 1] + 1))
        notes += [widened("bin")] * (len(starts) < len(wanted))
        bands = bands.joined(starts)
    total, x, residual, square, _ = bands.sums
    columns = {"x": x / total, "residual": residual / total, "std_error": np.sqrt(square) / total}
    table = pd.DataFrame(columns)
    table.attrs["pooling"] = notes
    return table.assign(z=table["residual"] / table["std_error"])
