"""Whether one model is nested in another, where either may absorb effects."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Rows
from linkfit.engine.indicators import Indicators, WeightedIndicators
from linkfit.engine.matrix import DenseMatrix
from linkfit.fitting.absorbed.within import Within
from linkfit.fitting.problem import WorkingModel


def regress_within(
    small: WorkingModel, large: WorkingModel, inner: Rows, outer: Rows
) -> Floats | None:
    """Regress the smaller model's working columns and offset on the larger's and its effects.

    Returns the coefficients of the larger's columns; or None if anything is left over, or if its
    effects cannot stand in for the smaller's. One random choice of those stands for them all.
    """

    def columns(model: WorkingModel, rows: Rows) -> tuple[Floats, Floats, Indicators]:
        blocks, sizes = rows.parts["mean"], [each.size for each in model.model.design.absorbed]
        working = model.layout.bases["mean"].apply(blocks, DenseMatrix).dense().T
        offset = np.zeros(blocks.rows) if blocks.offset is None else blocks.offset
        constant = [np.zeros(blocks.rows, np.intp)]
        return working, offset, Indicators(rows.absorbed or constant, sizes or [1])

    targets, own_offset, own_sets = columns(small, inner)
    given, offset, sets = columns(large, outer)
    effects = own_sets.times(np.random.default_rng(0).standard_normal(sum(own_sets.sizes)))
    stacked = np.vstack([given, targets, own_offset - offset, effects])
    system = WeightedIndicators(sets, np.ones(len(offset)))
    aliased = Within.of(
        stacked, range(len(stacked)), system, large.model.rows.threads
    ).basis.aliased
    if not aliased.keys() >= set(added := range(len(given), len(stacked))):
        return None
    return -np.array([aliased[j].combination[: len(given)] for j in added[:-1]]).T
