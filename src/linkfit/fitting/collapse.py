"""Detect a density that collapses on to some responses, so that the likelihood has no bound.

Where the mean can fit some rows exactly, and a predictor of the spread can single those out, their
variance tends to 0 and their density to infinity.
"""

from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.objective import RowBatch, RowLikelihood
from linkfit.engine.optimize import Optimum, Status
from linkfit.errors import ConvergenceError, counted
from linkfit.fitting.problem import Problem

_VANISHING = 1e-12  # a relative variance, which a search that has not converged is still shrinking
_ROUNDING = 1e-24  # and one that only rounding error keeps from 0


def has_collapsed(objective: RowLikelihood, parameters: Floats, least: float = _VANISHING) -> bool:
    """Whether some row's variance is negligible at this point."""
    family = objective.family
    if not (family.kind.is_continuous and any(each.spread for each in family.predictors)):
        return False
    return objective.batches.sum(partial(_count, objective, parameters, least)) > 0


def ends_collapsed(objective: RowLikelihood, optimum: Optimum) -> bool:
    """Whether a search failed for that reason, or was stopped only by rounding error."""
    if optimum.status is Status.CONVERGED:
        return optimum.iterations > 10 and has_collapsed(objective, optimum.parameters, _ROUNDING)
    return has_collapsed(objective, optimum.parameters)


def collapse_error(problem: Problem, parameters: Floats) -> ConvergenceError:
    """The refusal of a model whose likelihood is unbounded near this point."""
    objective, model = problem.objective, problem.model
    rows = objective.batches.sum(partial(_count, objective, parameters, _VANISHING))
    remedy = "Use fewer terms, and check that the response is not computed from the predictors."
    if rows < model.totals.observations:
        remedy = (
            "Simplify the formula for the dispersion: a level needs several rows whose responses "
            "differ."
        )
    return ConvergenceError(
        f"The {model.family.name} likelihood has no maximum: the model can fit "
        f"{model.design.response.label!r} exactly, with no spread at all, in {rows:,.0f} of "
        f"{counted(model.totals.observations, 'row')}. {remedy}"
    )


def _count(objective: RowLikelihood, parameters: Floats, least: float, batch: RowBatch) -> float:
    family, eta, y = objective.family, objective.eta(batch, parameters), batch.outcome.y
    if not len(y):
        return 0.0
    size = family.mean(eta) ** 2 if family.means[0] == 0 else np.var(y) + least * np.mean(y**2)
    return float(batch.outcome.copies @ (family.variance_at(eta) < least * size))
