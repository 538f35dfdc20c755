"""The estimated effects of a fit, and which combinations of their levels the data determine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock, Rows
from linkfit.engine.indicators import Indicators, WeightedIndicators
from linkfit.engine.matrix import DenseMatrix


@dataclass(frozen=True, eq=False)
class Estimability:
    """Tells whether the sum of a row's effects is determined by the rows that were fitted.

    It is so if no change of the effects that leaves those rows alone would alter it. One random
    such change, the `probe`, stands for them all.
    """

    fitted: Indicators

    def __call__(self, codes: Sequence[Integers]) -> Booleans:
        change = Indicators(codes, self.fitted.sizes).times(self.probe)
        return (np.abs(change) < 1e-7) & np.logical_and.reduce([each >= 0 for each in codes])

    @cached_attribute
    def probe(self) -> Floats:
        """Effects that add up to 0 in every fitted row. They are NaN for a level that has none."""
        fitted, used = self.fitted, self.fitted.sums() > 0
        probe = np.random.default_rng(0).standard_normal(len(used))
        change = fitted.times(probe)
        probe -= WeightedIndicators(fitted, np.ones(len(change))).demean(change)
        return np.where(used, probe, np.nan)


@dataclass(frozen=True, eq=False)
class AbsorbedEffects:
    """What a fit with absorbed effects has beyond its slopes ``b``.

    A row's predictor is ``(X - D @ column_means) @ b + D @ means``. The estimates of the two parts
    are uncorrelated, so the first alone gives the slopes' standard errors.
    """

    sizes: tuple[int, ...]
    """The number of levels in each set, with those that were dropped."""

    means: Floats

    column_means: Floats
    """A row for each column of the model matrix."""

    used: tuple[int, ...]
    """The number of levels of each set in the rows that were fitted."""

    rank: int
    """How many of the effects are free."""

    is_rank_exact: bool
    """If not, `rank` is an upper bound."""

    dropped: int
    """The number of rows that the effects alone fit perfectly."""

    def within(self, rows: Rows) -> Rows:
        """Demean the model matrix of some rows, and add the effects' part to their offset."""
        if not rows.absorbed:  # these are differences between rows, in which the effects cancel
            return rows
        indicators, mean = Indicators(rows.absorbed, self.sizes), rows.parts["mean"]
        offset, columns = indicators.times(self.means), DenseMatrix(mean).array.T
        for column, effects in zip(columns, self.column_means, strict=True):
            column -= indicators.times(effects)
        numeric = tuple(NumericBlock(*each) for each in enumerate(columns))
        offset = offset if mean.offset is None else offset + mean.offset
        blocks = MatrixBlocks(mean.rows, mean.width, numeric, (), offset)
        return replace(rows, parts={"mean": blocks}, absorbed=())
