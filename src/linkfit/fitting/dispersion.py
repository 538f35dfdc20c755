"""The likelihood as a function of the dispersion, for REML, mixed models and posteriors."""

from dataclasses import replace

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.objective import RowBatch, RowLikelihood
from linkfit.families import Family
from linkfit.families.outcome import Outcome

_STEP = 1e-4  # of a central difference, whose error is then about 1e-9


def log_likelihood(
    family: Family, outcome: Outcome, eta: Floats, dispersion: Floats | float
) -> Floats:
    """The log-likelihood of one copy of each row.

    A prior weight divides the dispersion, as in `Family.law`.

    R's gamma likelihood takes a weight as so many copies, which would make the posterior's width
    depend on the unit of the weights.
    """
    if not family.estimates_dispersion:
        return family.log_likelihood(outcome, eta, 1.0)
    row_dispersion = dispersion / np.where(outcome.precision == 0, 1.0, outcome.precision)
    return family.log_likelihood(replace(outcome, prior=None), eta, row_dispersion)  # type: ignore[arg-type]


def saturated_logliks(objective: RowLikelihood, parameters: Floats, dispersions: Floats) -> Floats:
    """The saturated model's `log_likelihood` at each dispersion: the part that no mean changes.

    Any ``parameters`` that fit the data well will do, since their share is subtracted again.
    """
    family = objective.family

    def sums(batch: RowBatch) -> Floats:
        eta, outcome = objective.eta(batch, parameters), batch.outcome
        shortfall = outcome.precision * family.derivatives(outcome, eta, 0).value
        rows = (
            log_likelihood(family, outcome, eta, each) - shortfall / each for each in dispersions
        )
        return np.array([outcome.total(each) for each in rows])

    return objective.batches.sum(sums)


def saturated_curve(
    objective: RowLikelihood, parameters: Floats, dispersion: float
) -> tuple[float, float, float]:
    """The same at one dispersion, with its first two derivatives in the log dispersion."""
    dispersions = dispersion * np.exp([-_STEP, 0, _STEP])
    below, at, above = saturated_logliks(objective, parameters, dispersions)
    return at, (above - below) / (2 * _STEP), (above - 2 * at + below) / _STEP**2
