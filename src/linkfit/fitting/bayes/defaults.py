"""Weakly informative priors that take their scale from the data.

Each column is first centred: on the intercept, and on the earlier terms in the same variables,
as ``x:z`` is on ``x`` and ``z``. A prior is then put on the coefficient of what is left, per
standard deviation of that. So no column's unit or origin changes a prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import hypot

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from linkfit.arrays import Floats
from linkfit.design.part import Part
from linkfit.engine.batch import Batch
from linkfit.engine.linear import Cholesky
from linkfit.families import ExponentialFamily, Family
from linkfit.fitting.bulk import Bulk
from linkfit.fitting.problem import Problem
from linkfit.priors import Normal, Prior, StudentT

SPREAD = 2.5
"""The prior SD of a predictor's centre, and of its change per SD of a column."""

THRESHOLD_SPREAD = 5.0

KINDS = "normal", "student_t"
_DF = 4


@dataclass(frozen=True)
class Default:
    """The default prior of one coefficient, and the combination of parameters that it is on."""

    prior: Prior
    row: Floats


def shaped(kind: str, centre: float, scale: float) -> Prior:
    """A prior of one of the `KINDS`."""
    return Normal(centre, scale) if kind == "normal" else StudentT(_DF, centre, scale)


def column_defaults(problem: Problem, kind: str) -> dict[int, Default]:
    """The default of each parameter that has a column, by its place in the layout."""
    layout, design = problem.layout, problem.model.design
    predictors, found = layout.family.predictors, {}
    centred = {name: _centred(problem, name, part) for name, part in design.parts.items()}
    for k, (predictor, own) in enumerate(zip(predictors, layout.slices, strict=True)):
        if predictor.part is None:
            continue
        intercept, (rows, sds) = design.parts[predictor.part].intercept, centred[predictor.part]
        centre, unit = _location_and_unit(problem, k)
        unit = unit if intercept else hypot(centre, unit)  # the slopes must carry the level too
        for place, (row, sd) in enumerate(zip(rows, sds, strict=True)):
            whole = np.zeros(layout.size)
            whole[own] = row
            middle = centre if intercept and place == 0 else 0.0
            found[own.start + place] = Default(shaped(kind, middle, SPREAD * unit / sd), whole)
    return found


def null_dispersion(problem: Problem) -> float:
    """The dispersion if the predictors explained nothing."""
    family, totals = problem.model.family, problem.model.totals
    assert isinstance(family, ExponentialFamily)

    def squares(batch: Batch) -> float:
        offset = batch.matrices[0].blocks.offset
        y = batch.outcome.y - (offset if offset is not None and _has_units(family) else 0)
        return float(batch.outcome.weigh((y - totals.average) ** 2).sum())

    variance = problem.objective.batches.sum(squares) / totals.observations
    relative = family.variance(np.array([totals.average]))[0]
    return float((variance or totals.average**2 or 1.0) / (relative or 1.0))


def _has_units(family: Family) -> bool:
    """Whether the predictor is in units of the response, as a logarithm or a logit is not."""
    return family.link.name != "log" and family.link.means != (0, 1)


def _location_and_unit(problem: Problem, k: int) -> tuple[float, float]:
    """Where a predictor lies without its offset, and what counts as a sizeable change in it."""
    family, totals = problem.model.family, problem.model.totals
    batches = problem.objective.batches

    def without_offset(batch: Batch, eta: Floats) -> Floats:
        offset = batch.matrices[k].blocks.offset
        return eta if offset is None else eta - offset

    def level(batch: Batch) -> Floats:
        constant = family.starts(batch.outcome, totals.average)[-1][k]
        return batch.outcome.weigh(without_offset(batch, constant)).sum()

    centre = float(batches.sum(level)) / totals.weight
    if k or not _has_units(family):
        return centre, 1.0

    def squares(batch: Batch) -> Floats:
        eta = family.link.link(0.99 * batch.outcome.y + 0.01 * totals.average)
        gaps = without_offset(batch, eta) - centre
        return batch.outcome.weigh(np.where(np.isfinite(gaps), gaps, 0) ** 2).sum()

    unit = (float(batches.sum(squares)) / totals.weight) ** 0.5 / 0.99
    return centre, unit if unit > 1e-14 * abs(centre) else abs(centre) or 1.0


def _centred(problem: Problem, name: str, part: Part) -> tuple[Floats, Floats]:
    """The map from working parameters to the centred columns' coefficients; and their SDs.

    Sums of squares of raw columns would lose the digits of a timestamp, so the columns are
    stood in for by a triangular factor of the working ones.
    """
    basis = problem.layout.bases[name]
    working = np.linalg.cholesky(_moments(problem, name))
    raw = solve_triangular(basis.transform[list(basis.kept)], working, trans="T").T
    terms = np.array([-1 if (t := part.columns[j].term) is None else t for j in basis.kept])
    centred = raw.copy()
    for place, term in enumerate(part.terms):
        lower = [
            i for i, each in enumerate(part.terms[:place]) if {*each.variables} <= {*term.variables}
        ]
        # Columns that are already centred span the same space, and are better conditioned.
        space, _ = np.linalg.qr(centred[:, np.isin(terms, [-1, *lower])])
        own = terms == place
        centred[:, own] -= space @ (space.T @ raw[:, own])
    return solve_triangular(centred, working.T), np.linalg.norm(centred, axis=0)


def _moments(problem: Problem, name: str) -> Floats:
    """The mean products of a formula's working columns.

    A robust family is there to discount far rows, so they must not set its prior's scale.
    """
    family, batches = problem.model.family, problem.objective.batches
    k = [predictor.part for predictor in family.predictors].index(name)

    def averaged(weights: Callable[[Batch], Floats]) -> Floats:
        def sums(batch: Batch) -> Floats:
            own, matrix = weights(batch), batch.matrices[k]
            return block_diag(matrix.cross(own, matrix), own.sum())

        summed = batches.sum(sums)
        return summed[:-1, :-1] / summed[-1, -1]

    if family.needs_prior:
        bulk = averaged(Bulk.of(batches).weights)
        if (factor := Cholesky.of(bulk)) and factor.weakest > 1e-12:
            return bulk
    return averaged(lambda batch: batch.outcome.weigh(1.0))
