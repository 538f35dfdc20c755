"""Odds and probabilities."""

from typing import Any

import numpy as np
import pandas as pd

from linkfit.errors import DataError


def odds(probability: Any) -> Any:
    """The odds ``p / (1 - p)`` of a probability, or of an array, Series or table of them.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.odds(0.75), lf.odds([0, 0.5, 1])
    (3.0, array([ 0.,  1., inf]))
    """
    remedy = "Divide a percentage by 100."
    values = _checked(probability, 1, "A probability lies between 0 and 1", remedy)
    with np.errstate(divide="ignore"):
        return _like(probability, values / (1 - values))


def probability(odds: Any) -> Any:
    """The probability ``odds / (1 + odds)`` of some odds, or of an array, Series or table of them.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.probability(3)
    0.75
    """
    values = _checked(odds, np.inf, "Odds are 0 or more", "For log-odds, take np.exp first.")
    with np.errstate(invalid="ignore"):
        return _like(odds, np.where(values == np.inf, 1.0, values / (1 + values)))


def _checked(given: Any, most: float, rule: str, remedy: str) -> Any:
    try:
        labelled = isinstance(given, pd.Series | pd.DataFrame)
        values = given.to_numpy(float, na_value=np.nan) if labelled else np.asarray(given, float)
    except (TypeError, ValueError):
        raise DataError(f"{rule}, but what was given is not all numbers.") from None
    if (wrong := (values < 0) | (values > most)).any():
        raise DataError(f"{rule}, but one value is {values[wrong][0]:g}. {remedy}")
    return values


def _like(given: Any, values: Any) -> Any:
    if isinstance(given, pd.Series):
        return pd.Series(values, index=given.index, name=given.name)
    if isinstance(given, pd.DataFrame):
        return pd.DataFrame(values, index=given.index, columns=given.columns)
    return values if values.ndim else float(values)
