"""Residuals of the fitted rows. Under ``frequency``, each is that of one copy of its row."""

from collections.abc import Callable
from functools import partial
from math import nan
from typing import Any

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.table import TableChunk
from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.families.base import FAR
from linkfit.families.links import product
from linkfit.fitting.fit import Fit, PredictionRows, precompute_statistics
from linkfit.inference.diagnostics.influence import (
    deletions,
    deviance_residuals,
    is_censored,
    with_leverages,
)
from linkfit.inference.mixed.conditional import with_drawn_effects
from linkfit.inference.prediction.distribution import (
    ResponseDistributions,
    make_generator,
    precisions,
    prior_precision,
    row_uniforms,
    unit_dispersion,
    weights_are_trials,
)
from linkfit.inference.prediction.rows import OutputPath, RowWise, open_new_data, positions_in_chunk

_KINDS = "deviance", "pearson", "response", "working", "standardized", "studentized", "quantile"

_TAIL = 1e-12  # nearer to 0 or 1 than this, a probability has too few digits to be inverted


def residuals(fit: Fit, kind: str, *, seed: int | None = None, out: OutputPath = None) -> Any:
    """The residuals of one kind. Response residuals of classes have a column for each class."""
    check_choice("kind of residual", kind, _KINDS)
    if seed is not None and kind != "quantile":
        raise OptionError(f"Only quantile residuals are random, so {kind} residuals take no seed.")
    data = open_new_data(fit, None, out)
    if fit.family.kind.is_categorical and kind == "response":
        return RowWise(fit, fit.family.classes(fit.design.response) or (), _by_class).over(
            data, out
        )
    fit = with_leverages(fit) if kind in ("standardized", "studentized") else fit
    if kind == "quantile":
        start = _fixed_seed(seed)
        compute, fit = _quantile(fit, start), with_drawn_effects(fit, start)
    else:
        compute = _non_random(fit, kind)
    found = RowWise(fit, [kind], lambda rows, table: [compute(rows, table)]).over(data, out)
    return found if out is not None else found[kind]


def _non_random(fit: Fit, kind: str) -> Callable[[PredictionRows, TableChunk], Floats]:
    """Choose the function for any kind of residual but the randomised quantile ones."""
    if kind in ("standardized", "studentized"):
        delete = deletions(fit)
        precompute_statistics(fit)
        return lambda rows, _: getattr(delete(rows), kind)
    if kind == "deviance":
        return lambda rows, _: deviance_residuals(rows)
    if fit.family.kind.is_categorical:
        raise NotApplicableError(
            f"Classes have no mean or variance, so a {fit.family.name} model has no {kind} "
            "residuals. Use the response residuals, which have a column for each class."
        )
    residual = _SIMPLE_RESIDUALS[kind]
    return lambda rows, _: np.where(is_censored(rows), nan, residual(rows))


def _response(rows: PredictionRows) -> Floats:
    return rows.batch.outcome.y - rows.fit.family.mean(rows.eta())


def _pearson(rows: PredictionRows) -> Floats:
    unweighted = rows.fit.family.pearson(rows.batch.outcome, rows.eta())
    return product(np.sqrt(prior_precision(rows)), unweighted)


def _working(rows: PredictionRows) -> Floats:
    (reading,) = rows.fit.family.readings(rows.eta(), "response").values()
    residual = _response(rows)
    if rows.fit.family.kind.has_trials:  # a probability near 1 has lost its gap from 1
        gap = np.exp(reading.link.log_complement(reading.value).value)
        residual = np.where((rows.batch.outcome.y == 1) & (gap > 0), gap, residual)
    return residual / reading.link.slope(reading.value)


_SIMPLE_RESIDUALS: dict[str, Callable[[PredictionRows], Floats]] = {
    "pearson": _pearson,
    "response": _response,
    "working": _working,
}


def _by_class(rows: PredictionRows, _: TableChunk) -> Floats:
    family = rows.fit.family
    return family.class_shares(rows.batch.outcome) - family.class_probabilities(rows.eta())


def _fixed_seed(seed: int | None) -> int:
    generator = make_generator(seed)
    return seed if isinstance(seed, int) else int(generator.integers(2**63))


def _quantile(fit: Fit, seed: int) -> Callable[[PredictionRows, TableChunk], Floats]:
    """Build the function for Dunn and Smyth's randomised quantile residuals."""
    if fit.family.kind.is_categorical and not fit.family.ordered:
        raise NotApplicableError(
            f"The classes of a {fit.family.name} model have no order, and so no quantiles. Use "
            "the response residuals, which have a column for each class."
        )
    return partial(_normal_scores, seed, unit_dispersion(fit), weights_are_trials(fit))


def _normal_scores(
    seed: int, dispersion: float, whole: bool, rows: PredictionRows, table: TableChunk
) -> Floats:
    family, outcome, eta = rows.fit.family, rows.batch.outcome, rows.eta()
    if family.takes_event:  # in a group with no events, any vast time serves for the infinite one
        eta = np.where(is_censored(rows) & (eta == FAR), 300.0, eta)
    places, values = positions_in_chunk(rows, table), np.full(len(outcome.y), nan)
    responses = ResponseDistributions(
        family, table.index[places], eta, dispersion, precisions(rows, whole)
    )
    if not (known := responses.known).any():
        return values
    uniforms = row_uniforms(seed, table.start + places[known])
    law, y = responses.law(), outcome.y[known]
    low, high = law.below(y), np.where(is_censored(rows)[known], 1.0, law.at_most(y))
    probability = low + (high - low) * uniforms
    score = special.ndtri(np.clip(probability, _TAIL, 1 - _TAIL))
    # Further out, the root of the deviance is the tail's leading term.
    tail_score = np.sqrt(family.unit_deviance(outcome, eta) * responses.precision / dispersion)[
        known
    ]
    beyond = np.minimum(probability, 1 - probability) < _TAIL
    values[known] = np.where(beyond, np.copysign(np.fmax(tail_score, np.abs(score)), score), score)
    return values
