"""The variance of the total score from independent clusters, which may be of several kinds.

Kinds that cross, as firms and years do, are combined by inclusion and exclusion (Cameron, Gelbach
and Miller, 2011).
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.groups import Members, over_units
from linkfit.engine.linear import made_definite
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.leverage import bias_reduced_squares
from linkfit.inference.covariance.meat import FEWEST_DF, Meat, Way
from linkfit.inference.covariance.scores import Scored, unit_squares

MOST_WAYS = 3


@dataclass(frozen=True)
class ByCluster:
    """Rows are independent unless they share a cluster in one of these columns."""

    kind: str
    columns: tuple[str, ...]

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        ways = tuple(self._way(fit, bread, (column,)) for column in self.columns)
        for column, way in zip(self.columns, ways, strict=True):
            _check_enough(fit, column, way.units)
        overlap = sum(
            (-1) ** size * self._way(fit, bread, crossed).matrix
            for size in range(2, len(self.columns) + 1)
            for crossed in combinations(self.columns, size)
        )
        numbers = listing(f"{way.units:,}" for way in ways)
        words = f"clustered by {listing(self.columns)} ({numbers} clusters, {self.kind})"
        df = min(way.df for way in ways)
        return Meat(ways, words, fit.statistics, df, "cluster", overlap=overlap)

    def _way(self, fit: Fit, bread: Floats, columns: tuple[str, ...]) -> Way:
        """The variance by the clusters that these columns make together."""
        if self.kind == "CR2":
            count, squares = bias_reduced_squares(fit, bread, columns)
            return Way(columns, squares, count, count - 1, None)
        count, squares = unit_squares(Scored.rows(fit), columns, fit.layout.size)
        scale = count / max(count - 1, 1)
        if self.kind == "HC1":
            scale *= (fit.statistics.nobs - 1) / fit.statistics.df_resid
        return Way(columns, scale * squares, count, count - 1, scale)


def _check_enough(fit: Fit, column: str, clusters: int) -> None:
    start = "Clustered errors come from the differences between clusters, and"
    if clusters <= FEWEST_DF:
        raise NotApplicableError(
            f"{start} {column!r} has only {clusters} in the rows used: at least "
            f"{FEWEST_DF + 1} are needed for them to mean anything. Take {column!r} out of "
            "cluster=, and put it in the formula as a factor."
        )
    if clusters >= fit.layout.size + FEWEST_DF:
        return
    # With none to spare, the clusters have fixed effects, and those get no errors anyway.
    between = _constant_within(fit, column)
    if 0 < clusters - between < FEWEST_DF:
        raise NotApplicableError(
            f"{start} the {clusters} of {column!r} are too few for "
            f"{counted(between, 'coefficient')} that only compare whole clusters: at least "
            f"{between + FEWEST_DF} are needed for them to mean anything. Use fewer terms that "
            "are constant within clusters."
        )


def _constant_within(fit: Fit, column: str) -> int:
    """How many combinations of the main formula's columns are constant within clusters."""
    own, first = fit.layout.slices[0], np.eye(len(fit.layout.slices), 1)
    # With a score of 1 in each row, sums of scores are sums of the model matrix.
    rows = Scored.rows(fit).map(lambda chunk: replace(chunk, scores=first * (chunk.copies > 0)))

    def with_sizes(chunk: Scored) -> Members:
        keys, scores = chunk.keys([column]), chunk.parameter_scores
        copies = chunk.copies[chunk.counted]
        return Members(keys, lambda some: np.column_stack([scores(some)[:, own], copies[some]]))

    def explained(totals: Floats) -> Floats:
        return totals[:, :-1].T / totals[:, -1] @ totals[:, :-1]

    _, between = over_units(rows, with_sizes, explained, width=own.stop + 1, names=[column])
    root = made_definite(rows.sum(Scored.squares)[own, own]).inverse_root()
    return int(np.sum(np.linalg.eigvalsh(root.T @ between @ root) > 1 - 2e-8))
