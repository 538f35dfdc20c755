"""Residuals of the fitted rows. Under ``frequency``, each is that of one copy of its row."""

from collections.abc import Callable
from math import nan

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.families.links import product
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.deletion import censored, deviance_residuals
from linkfit.inference.diagnostics.measures import by_deletion
from linkfit.inference.responses import Responses, generator
from linkfit.inference.rows import Columns, by_row

_KINDS = "deviance", "pearson", "response", "working", "standardized", "studentized", "quantile"

_TAIL = 1e-12  # nearer to 0 or 1 than this, a probability has too few digits to be inverted


def residuals(fit: Fit, kind: str, *, seed: int | None = None) -> pd.Series | pd.DataFrame:
    """The residuals of one kind. Response residuals of classes have a column for each class."""
    check_choice("kind of residual", kind, _KINDS)
    if kind == "quantile":
        return _quantile(fit, seed)
    if seed is not None:
        raise OptionError(f"Only quantile residuals are random, so {kind} residuals take no seed.")
    if kind in ("standardized", "studentized"):
        return by_deletion(fit, lambda deletion: {kind: getattr(deletion, kind)})[kind]
    if kind == "deviance":
        return by_row(fit, None, lambda placed: {kind: deviance_residuals(placed)})[kind]
    if fit.family.support == "classes":
        if kind == "response":
            return by_row(fit, None, _by_class)
        raise NotApplicableError(
            f"Classes have no mean or variance, so a {fit.family.name} model has no {kind} "
            "residuals. Use the response residuals, which have a column for each class."
        )
    error = _ERRORS[kind]
    return by_row(fit, None, lambda rows: {kind: np.where(censored(rows), nan, error(rows))})[kind]


def _response(placed: Placed) -> Floats:
    return placed.batch.outcome.y - placed.fit.family.mean(placed.eta())


def _pearson(placed: Placed) -> Floats:
    outcome, weight = placed.batch.outcome, placed.batch.outcome.precision
    if placed.fit.statistics.design_df is not None:  # as svyglm, without the sampling weights
        weight = 1.0 if outcome.trials is None else outcome.trials
    return product(np.sqrt(weight), placed.fit.family.pearson(outcome, placed.eta()))


def _working(placed: Placed) -> Floats:
    (reading,) = placed.fit.family.readings(placed.eta(), "response").values()
    error = _response(placed)
    if placed.fit.family.support == "trials":  # a probability near 1 has lost its gap from 1
        gap = np.exp(reading.link.log_complement(reading.value).value)
        error = np.where((placed.batch.outcome.y == 1) & (gap > 0), gap, error)
    return error / reading.link.slope(reading.value)


_ERRORS: dict[str, Callable[[Placed], Floats]] = {
    "pearson": _pearson,
    "response": _response,
    "working": _working,
}


def _by_class(placed: Placed) -> Columns:
    family = placed.fit.family
    errors = family.class_shares(placed.batch.outcome) - family.class_probabilities(placed.eta())
    return dict(zip(family.classes(placed.fit.design.response) or (), errors, strict=True))


def _quantile(fit: Fit, seed: int | None) -> pd.Series:
    """Dunn and Smyth's residuals, which are standard normal under the model."""
    if fit.family.support == "classes" and not fit.family.ordered:
        raise NotApplicableError(
            f"The classes of a {fit.family.name} model have no order, and so no quantiles. Use "
            "the response residuals, which have a column for each class."
        )

    def observed(placed: Placed) -> Columns:
        outcome = placed.batch.outcome
        deviance = fit.family.unit_deviance(outcome, placed.eta())
        return {"y": outcome.y, "censored": censored(placed).astype(float), "deviance": deviance}

    responses, random = Responses.fitted(fit), generator(seed)
    known, values = responses.known, np.full(len(responses.index), nan)
    y, is_censored, deviance = by_row(fit, None, observed).to_numpy()[known].T
    with np.errstate(all="ignore"):
        law = responses.law()
        low, high = law.below(y), np.where(is_censored, 1.0, law.at_most(y))
        chance = low + (high - low) * random.random(len(y))
        score = special.ndtri(np.clip(chance, _TAIL, 1 - _TAIL))
        # Further out, the root of the deviance is the tail's leading term.
        far = np.sqrt(deviance * responses.precision[known] / responses.dispersion)
        beyond = np.minimum(chance, 1 - chance) < _TAIL
        values[known] = np.where(beyond, np.copysign(np.fmax(far, np.abs(score)), score), score)
    return pd.Series(values, index=responses.index, name="quantile")
