"""Separation in matched sets: a direction along which no control overtakes a case of its set.

That is ordinary separation, in the differences between a set's rows. Rows that the search left in
doubt must stay level with each other, so the rest need be compared with only one of them.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock, Rows
from linkfit.engine.matrix import DenseMatrix
from linkfit.engine.objective import RowBatch, RowLikelihood
from linkfit.fitting.conditional.likelihood import ConditionalLikelihood, MatchedSets
from linkfit.fitting.maximize import Maximum
from linkfit.fitting.separation.search import find_separation

_CERTAIN = 1e-4  # a row whose outcome is fitted more closely than this may be separated


def in_limit(maximum: Maximum) -> Maximum:
    """Go on to the maximum in the limit, if a search stopped because the sets are separated."""
    objective, optimum = maximum.objective, maximum.optimum
    assert isinstance(objective, ConditionalLikelihood)
    batches = objective.batches.map(partial(_differences, objective, optimum.parameters))
    differences = RowLikelihood(objective.family, batches, objective.scale)
    if not (limit := find_separation(differences, optimum, maximum.problem.layout.transform)):
        return maximum
    start = limit.finite_part(optimum.parameters, objective.scale.norms)
    return replace(maximum, separation=limit).resume(start)


def _differences(objective: ConditionalLikelihood, parameters: Floats, sets: RowBatch) -> RowBatch:
    """Differences between rows, as binomial rows: 1 if one may grow, 0 if shrink, and else 1/2."""
    assert isinstance(sets, MatchedSets)
    (cases, controls), columns = sets.counts > 0, sets.columns
    fitted = objective.probabilities(parameters, sets).reshape(cases.shape)
    doubtful = (cases & (controls | (fitted < 1 - _CERTAIN))) | (controls & (fitted > _CERTAIN))
    is_anchored = doubtful.any(axis=1, keepdims=True)
    own, row = np.nonzero((cases | controls) & is_anchored)
    from_anchor = columns[own, row] - columns[own, doubtful.argmax(axis=1)[own]]
    y = np.where(doubtful, 0.5, cases)[own, row]

    cases = cases & ~is_anchored
    limits.check(
        cases.sum(axis=1) @ controls.sum(axis=1),
        limits.SEPARATED_PAIRS,
        "The predictors tell every case from every control in sets with {} such pairs",
        "The estimates are infinite: check that no predictor is computed from the response.",
    )
    own, case = np.nonzero(cases)
    pair, control = np.nonzero(controls[own])
    between = columns[own[pair], case[pair]] - columns[own[pair], control]

    values, y = np.hstack([from_anchor.T, between.T]), np.append(y, np.ones(len(pair)))
    blocks = MatrixBlocks(len(y), len(values), tuple(NumericBlock(*v) for v in enumerate(values)))
    return RowBatch(sets.layout, Rows(range(len(y)), {}, y, {}, 0), (DenseMatrix(blocks),))
