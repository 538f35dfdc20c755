"""Design-based tests of groups, as survey's ``svyttest``, ``svyranktest`` and ``svychisq``.

Each statistic is linearised: every row gets its influence on the estimates, and the design gives
the covariance of the total influence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import nan
from typing import TypeAlias

import numpy as np
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.data.quantiles import Bands
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.inference.covariance.survey import SurveySample
from linkfit.inference.describe.groups import GroupedValues
from linkfit.inference.describe.ranks import midranks
from linkfit.inference.describe.tests import ONE_GROUP, ONE_VALUE, Comparison

_Classes: TypeAlias = Callable[[GroupedValues], Integers]

MOST_TESTED_DF = 200
"""Of a design-based test of counts."""

_TOO_FEW_UNITS = Comparison("not tested, since there are too few sampling units")
_NO_VARIANCE = Comparison("not tested, since the design leaves no variance between the groups")
_TOO_LARGE = Comparison(f"not tested, since it would take over {MOST_TESTED_DF} degrees of freedom")


@dataclass(frozen=True)
class SurveyedVariable:
    """A variable's values, groups and sampling weights, in the rows that have all three."""

    sample: SurveySample
    rows: Source[GroupedValues]
    groups: int

    def compare_means(self) -> Comparison:
        """The t test of two groups' weighted means, or the Wald F test of more."""
        return self._compare_scores(
            lambda values: values, "t test", "Wald F test", lambda rows: rows.groups
        )

    def compare_ranks(self, bands: Bands) -> Comparison:
        """Lumley and Scott's (2013) test of weighted mid-ranks, given each value's weight."""
        ranks = midranks(bands) / bands.sums.sum()
        return self._compare_scores(
            lambda values: ranks[bands.low.searchsorted(values)],
            "Wilcoxon rank-sum test",
            "Kruskal-Wallis test",
        )

    def compare_counts(self, totals: Floats) -> Comparison:
        """Pearson's test with Rao and Scott's (1984) second-order correction, as an F test.

        ``totals`` are the weights of the levels by groups, and the values are the levels' codes.
        """
        levels, groups = np.flatnonzero(totals.sum(axis=1)), np.flatnonzero(totals.sum(axis=0))
        if min(len(levels), len(groups)) < 2:
            return ONE_GROUP if len(groups) < 2 else ONE_VALUE
        if (len(levels) - 1) * (len(groups) - 1) > MOST_TESTED_DF:
            return _TOO_LARGE
        weight, shares = totals.sum(), totals / totals.sum()
        contrasts = np.kron(_contrasts(levels, len(totals)), _contrasts(groups, self.groups))
        cells = shares.ravel()
        scaled = contrasts * np.divide(1, cells, np.zeros(len(cells)), where=cells > 0)[:, None]
        influences = (scaled - cells @ scaled) / weight
        covariance, design_df = self._covariance(
            lambda rows: influences[rows.values.astype(np.intp) * self.groups + rows.groups],
            influences.shape[1],
            lambda rows: np.zeros_like(rows.groups),
        )
        effects = np.linalg.pinv(contrasts.T @ scaled, hermitian=True) @ covariance
        if design_df < 1:
            return _TOO_FEW_UNITS
        if not (trace := float(effects.trace())) > 1e-20:
            return _NO_VARIANCE
        expected = np.outer(shares.sum(axis=1), shares.sum(axis=0))[np.ix_(levels, groups)]
        statistic = float(
            ((shares[np.ix_(levels, groups)] - expected) ** 2 / expected).sum() / trace
        )
        df = trace**2 / float((effects @ effects).trace())
        p = float(special.fdtrc(df, df * design_df, statistic))
        return Comparison("Rao-Scott chi-square test", statistic, df, df * design_df, p)

    def _compare_scores(
        self,
        score: Callable[[Floats], Floats],
        two: str,
        more: str,
        means_of: _Classes | None = None,
    ) -> Comparison:
        """Test that the groups have the same mean score. ``two`` and ``more`` name the test."""
        width = self.groups

        def sums(rows: GroupedValues) -> Floats:
            terms = rows.weights, rows.weights * score(rows.values)
            return np.array([np.bincount(rows.groups, each, width) for each in terms], dtype=float)

        weights, totals = self.rows.sum(sums)
        if len(present := np.flatnonzero(weights)) < 2:
            return ONE_GROUP
        weights[weights == 0] = 1
        means, contrasts = totals / weights, _contrasts(present, width)
        slopes = contrasts / weights[:, None]
        covariance, design_df = self._covariance(
            lambda rows: (score(rows.values) - means[rows.groups])[:, None] * slopes[rows.groups],
            df := len(present) - 1,
            means_of,
        )
        if (df_resid := design_df - df) < 1:
            return _TOO_FEW_UNITS
        variances = np.linalg.eigvalsh(covariance)
        if variances[0] <= max(1e-12 * variances[-1], 1e-26 * np.max(means**2)):
            return _NO_VARIANCE
        gaps = means @ contrasts
        ratio = float(gaps @ np.linalg.solve(covariance, gaps)) / df
        p = float(special.fdtrc(df, df_resid, ratio))
        if df > 1:
            return Comparison(f"design-based {more}", ratio, df, df_resid, p)
        return Comparison(
            f"design-based {two}", float(np.sign(gaps[0]) * ratio**0.5), df_resid, nan, p
        )

    def _covariance(
        self, influence: Callable[[GroupedValues], Floats], width: int, means_of: _Classes | None
    ) -> tuple[Floats, float]:
        """The covariance of the rows' total influence, and its degrees of freedom.

        If the estimates are means of some classes of rows, each replicate finds them exactly.
        """
        if replicates := self.sample.replicates:

            def by_class(rows: GroupedValues) -> Floats:
                weights = np.vstack([rows.weights, replicates.relative_weights(rows.table)])
                terms = np.column_stack([influence(rows), np.ones(len(rows.weights))])
                own = means_of(rows) if means_of else np.zeros_like(rows.groups)
                return np.array(
                    [weights[:, own == k] @ terms[own == k] for k in range(self.groups)]
                )

            sums = self.rows.sum(by_class)
            totals, weights = np.split(sums[sums[:, 0, -1] > 0], [width], axis=2)
            if means_of and not weights.all():
                return np.zeros((width, width)), 0.0  # some replicate leaves a class empty
            totals = (totals * weights[:, :1] / weights if means_of else totals).sum(axis=0)
            root = replicates.root(totals[0], totals[1:])
            return root @ root.T, replicates.df

        def weighted(rows: GroupedValues) -> tuple[TableChunk, Floats]:
            return rows.table, rows.weights[:, None] * influence(rows)

        return self.sample.covariance_of_totals(self.rows.map(weighted), width)


def _contrasts(present: Integers, count: int) -> Floats:
    """A column for each but the first of these categories: the first, less that one."""
    identity = np.eye(count)
    return identity[:, present[:1]] - identity[:, present[1:]]
