"""Likelihood-ratio tests of coefficients, where a Wald test contradicts a profile interval."""

from contextlib import suppress
from functools import partial
from math import nan

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats
from linkfit.errors import ConvergenceError
from linkfit.fitting.fit import Fit
from linkfit.inference.common.remembered import remembered
from linkfit.inference.estimates.coefficients import SAVED_LEVEL, tidy
from linkfit.inference.estimates.profile import signed_root

LIKELIHOOD_RATIO = "likelihood ratio"


def consistent_tidy(fit: Fit, level: float) -> pd.DataFrame:
    """`tidy`, with tests that agree with its intervals.

    If any coefficient is `disputed`, all have likelihood-ratio tests, of which the statistic is
    the signed root. A file from before those were saved has only the disputed tests left out.
    """
    table, doubtful = tidy(fit, level), disputed(fit, level)
    if not doubtful.any():
        return table
    if (roots := _signed_roots(fit)) is None:
        table.attrs["withheld"] = bool(table["p_value"][doubtful].notna().any())
        table.loc[doubtful, ["statistic", "p_value"]] = nan
        return table
    table["statistic"], table["p_value"] = roots, fit.uncertainty.p_value(roots)
    table.attrs["tests"] = LIKELIHOOD_RATIO
    return table


def disputed(fit: Fit, level: float) -> Booleans:
    """The coefficients of which the Wald test and the profile interval do not both reject 0.

    Either one does, at this level or at 95%: a test that fails at the usual level is not shown at
    another. An estimate that is infinite or on a bound has no Wald test, so that rejects nothing.
    """
    found = np.zeros(len(fit.coefficients), dtype=bool)
    for each in dict.fromkeys([level, SAVED_LEVEL]):
        table = tidy(fit, each)
        if table.attrs.get("tests") != "Wald" or "profile" not in _method(table):
            break
        low, high, p = (table[name].to_numpy() for name in ("conf_low", "conf_high", "p_value"))
        found |= ~np.isnan(low) & (((low > 0) | (high < 0)) != (p < 1 - each))
    return found


def roots_to_save(fit: Fit) -> Floats | None:
    """The signed roots, if a table at 95% needs them."""
    return _signed_roots(fit) if disputed(fit, SAVED_LEVEL).any() else None


def _method(table: pd.DataFrame) -> str:
    """The kind of intervals, without the reason for it."""
    return str(table.attrs["intervals"]).partition(" (")[0]


def _signed_roots(fit: Fit) -> Floats | None:
    if fit.record:
        return fit.record.signed_roots
    return remembered(fit, "signed roots", partial(_searched, fit))


def _searched(fit: Fit) -> Floats:
    """NaN for a coefficient that has no estimate, or without which the model cannot be fitted."""
    roots = np.full(len(fit.coefficients), nan)
    with fit.model.rows.at_work():
        peak = fit.maximum.objective.evaluate(fit.parameters, 0).value
        for index in np.flatnonzero(~np.isnan(fit.coefficients.fate)).tolist():
            with suppress(ConvergenceError):
                roots[index] = signed_root(fit, index, peak)
    # Only a bound of the link can rule 0 out altogether. Elsewhere the search has failed.
    return roots if fit.maximum.objective.bounded else np.where(np.isinf(roots), nan, roots)
