"""The derivatives that only REML needs, by differences, so that no family has to give them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.batch import Batch
from linkfit.engine.objective import Objective
from linkfit.families.base import Derivatives
from linkfit.fitting.leverage import predictor_covariances

_STEP = 1e-4  # of a central difference, whose error is then about 1e-9


def determinant_gradient(objective: Objective, parameters: Floats, root: Floats) -> Floats:
    """The gradient of the information's log-determinant, given a root of its inverse."""
    return objective.batches.sum(partial(_drift, objective, parameters, root))


def perfect_fit(objective: Objective, parameters: Floats, dispersion: float) -> tuple[float, float]:
    """Two derivatives of a perfect fit's log-likelihood in the log of the dispersion.

    As in mgcv, a prior weight divides its row's dispersion.
    """
    family = objective.family

    def sums(batch: Batch) -> Floats:
        eta, outcome = objective.eta(batch, parameters), batch.outcome
        plain, shortfall = replace(outcome, prior=None), family.derivatives(outcome, eta, 0).value
        scales: list[Any] = [dispersion * np.exp(h) / outcome.precision for h in (-_STEP, 0, _STEP)]
        rows = [family.log_likelihood(plain, eta, scale) - shortfall / scale for scale in scales]
        return np.sum(outcome.copies * rows, axis=1, where=outcome.copies > 0)

    below, at, above = objective.batches.sum(sums)
    return (above - below) / (2 * _STEP), (above - 2 * at + below) / _STEP**2


def _drift(objective: Objective, parameters: Floats, root: Floats, batch: Batch) -> Floats:
    family, eta = objective.family, batch.eta(parameters)
    speed = None if objective.direction is None else batch.times(objective.direction)

    def rows_at(moved: Floats) -> Derivatives:
        if speed is not None:
            moved = family.limit(moved, lambda w: objective.scale.heading((w * speed).sum(axis=0)))
        return family.derivatives(batch.outcome, moved, 2)

    covariances = np.concatenate([predictor_covariances(batch, root, r) for r in batch.pieces()])
    slopes = np.zeros_like(eta)
    for k, unit in enumerate(np.eye(len(eta))[:, :, None]):
        step: Floats | float = _STEP * objective.scale.eta
        if k == 0 and objective.bounded:
            step = np.minimum(step, _STEP * objective.slack(batch, eta).clip(step * 1e-6))
        above, below = (rows_at(eta + unit * h).information for h in (step, -step))
        for i, j in above:
            if (covariance := covariances[:, i, j]).any():
                slopes[k] += (2 - (i == j)) * covariance * (above[i, j] - below[i, j]) / (2 * step)
    return batch.transpose_times([batch.outcome.weigh(slope) for slope in slopes])
