"""What missing values cost a fit, whether they were imputed or their rows were dropped."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from linkfit.fitting.fit import Fit
from linkfit.fitting.rubin import pooled_df
from linkfit.messages import Message, worded

_MANY_DROPPED = 0.1


@np.errstate(all="ignore")
def missing_information(fit: Fit) -> pd.DataFrame:
    """The ``df``, ``riv`` and ``fmi`` of a pooled fit's coefficients: see `Pooled.pooling`."""
    own, rows = pooled_df(fit), fit.coefficients.combinations
    within, between = own.variances(rows)
    riv, df = between / within, np.where(fit.coefficients.finite, own.single(rows), np.nan)
    columns = {"df": df, "riv": riv, "fmi": (riv + 2 / (df + 3)) / (riv + 1)}
    return pd.DataFrame(columns, index=fit.coefficients.names)


def missing_data_advice(fit: Fit) -> Iterator[str]:
    """A pointer to imputation if many rows were dropped, or to more tables if they are too few."""
    design = fit.design
    if (share := 1 - design.rows_used / design.rows_total) > _MANY_DROPPED + 1e-12:
        yield Message.of(
            f"Missing values cost {share:.0%} of the rows, which loses precision and can bias the "
            f"estimates. {worded('lf.missing(m)', 'linkfit missing')} shows their pattern, and "
            f"{worded('lf.impute', 'linkfit fit --impute 20')} keeps those rows."
        )
    # Beyond this, other imputations would often move an estimate by a quarter of its error.
    if fit.fits and (most := missing_information(fit)["fmi"].max()) > len(fit.fits) / 16:
        yield (
            f"With {most:.0%} of the information missing, {len(fit.fits)} imputations leave much "
            f"to chance. About {10 * np.ceil(10 * most):.0f} would steady the results."
        )
