"""Residuals of the fitted rows. Under ``frequency``, each is that of one copy of its row."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import check_choice
from linkfit.families.links import product
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.rows import by_row


def residuals(fit: Fit, kind: str) -> pd.Series:
    """The residuals of one kind."""
    check_choice("kind of residual", kind, list(_KINDS))
    return by_row(fit, None, lambda placed: {kind: _KINDS[kind](placed)})[kind]


def _response(placed: Placed) -> Floats:
    return placed.batch.outcome.y - placed.fit.family.mean(placed.eta())


def _pearson(placed: Placed) -> Floats:
    outcome = placed.batch.outcome
    return product(np.sqrt(outcome.precision), placed.fit.family.pearson(outcome, placed.eta()))


def _deviance(placed: Placed) -> Floats:
    outcome = placed.batch.outcome
    deviance = placed.fit.family.unit_deviance(outcome, placed.eta())
    return product(np.sqrt(outcome.precision), np.copysign(np.sqrt(deviance), _response(placed)))


def _working(placed: Placed) -> Floats:
    (reading,) = placed.fit.family.readings(placed.eta(), "response").values()
    return _response(placed) / reading.link.slope(reading.value)


_KINDS: dict[str, Callable[[Placed], Floats]] = {
    "deviance": _deviance,
    "pearson": _pearson,
    "response": _response,
    "working": _working,
}
