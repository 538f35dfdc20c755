"""The variance of the total score, from independent rows or from independent clusters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.linear import made_definite
from linkfit.errors import NotApplicableError, counted
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import Statistics
from linkfit.inference.covariance.groups import Key, merged
from linkfit.inference.covariance.scores import Scored, score_totals

FEWEST_DF = 4
"""With fewer degrees of freedom, over a tenth of errors come out under half their true size."""

_MANY_CLUSTERS = 30
_MANY_ROWS = 10  # for each coefficient


@dataclass(frozen=True)
class Meat:
    """The variance of the total score, and what it was estimated from."""

    matrix: Floats
    words: str
    statistics: Statistics

    df: float
    """The degrees of freedom of t tests."""

    unit: str
    """What one independent unit is called."""

    unit_numbers: Callable[[Scored], Floats]
    """A different whole number for each row's unit; NaN where the row is several units."""

    advice: str | None = None


class Filling(Protocol):
    """A way to estimate the meat."""

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        """The meat for a fit, given a root of its inverse information."""


@dataclass(frozen=True)
class ByRow:
    """Rows are independent, but their variances need not be the family's."""

    kind: str

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        rows, nobs, df = Scored.rows(fit), fit.statistics.nobs, fit.statistics.df_resid
        if power := {"HC2": 0.5, "HC3": 1.0}.get(self.kind):
            rows = rows.map(partial(Scored.inflated, bread=bread, power=power))
        matrix = rows.sum(Scored.squares) * (nobs / df if self.kind == "HC1" else 1)
        advice = None
        if not power and nobs < _MANY_ROWS * (nobs - df):
            advice = (
                f"With under {_MANY_ROWS} rows for each coefficient, {self.kind} errors tend to "
                "be too small. vcov='HC3' is safer."
            )
        words = f"robust ({self.kind})"
        return Meat(matrix, words, fit.statistics, df, "row", row_numbers, advice)


@dataclass(frozen=True)
class ByCluster:
    """Clusters are independent, but the rows within one need not be."""

    kind: str
    column: str

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        statistics = fit.statistics
        places, totals = score_totals(Scored.rows(fit), [self.column])
        clusters = len(places)
        self._check_enough(fit, clusters)
        scale = clusters / (clusters - 1)
        if self.kind == "HC1":
            scale *= (statistics.nobs - 1) / statistics.df_resid
        advice = None
        if clusters < _MANY_CLUSTERS:
            advice = (
                f"With only {clusters} clusters, the errors are themselves uncertain, and tend to "
                "be too small. test='t' allows for the uncertainty."
            )
        return Meat(
            scale * (totals.T @ totals),
            f"clustered by {self.column} ({counted(clusters, 'cluster')}, {self.kind})",
            statistics,
            df=clusters - 1,
            unit="cluster",
            unit_numbers=partial(group_numbers, [self.column], places),
            advice=advice,
        )

    def _check_enough(self, fit: Fit, clusters: int) -> None:
        start = "Clustered errors come from the differences between clusters, and"
        if clusters <= FEWEST_DF:
            raise NotApplicableError(
                f"{start} {self.column!r} has only {clusters} in the rows used: at least "
                f"{FEWEST_DF + 1} are needed for them to mean anything. Leave out cluster=, and "
                f"put {self.column!r} in the formula as a factor."
            )
        if clusters >= fit.layout.size + FEWEST_DF:
            return
        # With none to spare, the clusters have fixed effects, and those get no errors anyway.
        between = _constant_within(fit, self.column)
        if 0 < clusters - between < FEWEST_DF:
            raise NotApplicableError(
                f"{start} the {clusters} of {self.column!r} are too few for {between} coefficients "
                f"that only compare whole clusters: at least {between + FEWEST_DF} are needed for "
                "them to mean anything. Use fewer terms that are constant within clusters."
            )


def _constant_within(fit: Fit, column: str) -> int:
    """How many combinations of the main formula's columns are constant within clusters."""
    own, first = fit.layout.slices[0], np.eye(len(fit.layout.slices), 1)
    # With a score of 1 in each row, sums of scores are sums of the model matrix.
    rows = Scored.rows(fit).map(lambda chunk: replace(chunk, scores=first * (chunk.copies > 0)))

    def sizes(chunk: Scored) -> tuple[list[Key], Floats]:
        groups = chunk.groups([column])
        return groups.keys, groups.sum(chunk.copies)[: len(groups.keys), None]

    scaled = score_totals(rows, [column])[1][:, own] / np.sqrt(merged(rows.each(sizes))[1])
    whitened = scaled @ made_definite(rows.sum(Scored.squares)[own, own]).inverse_root()
    return int(np.sum(np.linalg.svd(whitened, compute_uv=False) > 1 - 1e-8))


def row_numbers(chunk: Scored) -> Floats:
    """`Meat.unit_numbers` where each observation is a unit."""
    return np.where(chunk.copies > 1, np.nan, chunk.batch.rows.places)


def group_numbers(names: Sequence[str], places: Mapping[Key, int], chunk: Scored) -> Floats:
    """`Meat.unit_numbers` where each group is a unit."""
    return chunk.by_group(names, places)
