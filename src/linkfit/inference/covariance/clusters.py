"""Cluster-robust estimators of the meat (HC0, HC1 and CR2), and the leverages of clusters.

Crossed clusters, such as firms and years, are combined by inclusion and exclusion (Cameron, Gelbach
and Miller, 2011).

A cluster's leverage is its share of the information. In coordinates where the total information is
the identity, that is a symmetric matrix with eigenvalues from 0 to 1. They are the eigenvalues of
the cluster's block of the hat matrix, which is never formed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data import groups
from linkfit.data.groups import GroupRows, Keys, RowProducts, sum_over_groups, summarise_groups
from linkfit.engine.linalg import factorise_modified
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.scores import (
    MIN_DF,
    ClusterDimension,
    Meat,
    ScoredChunk,
    sum_score_products,
)
from linkfit.messages import mention

MOST_WAYS = 3


MOST_CLUSTERS = 2_000
"""The most clusters whose leverages are kept singly, if memory allows so many.

Beyond that, the least influential clusters are represented by their average.
"""

T = TypeVar("T")
_ROUNDING = 1e-7  # a leverage this near to 1 is 1


@dataclass(frozen=True)
class ClusterMeat:
    """The cluster-robust estimator: rows are independent unless they share a cluster."""

    kind: str
    columns: tuple[str, ...]

    df_resid: float | None = None
    """For HC1, in place of the fit's, which also counts absorbed effects nested in the clusters."""

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        dimensions = tuple(self._dimension(fit, bread, (column,)) for column in self.columns)
        for column, dimension in zip(self.columns, dimensions, strict=True):
            _check_cluster_count(fit, column, dimension.units)
        overlap = sum(
            (-1) ** size * self._dimension(fit, bread, crossed).matrix
            for size in range(2, len(self.columns) + 1)
            for crossed in combinations(self.columns, size)
        )
        numbers = listing(f"{dimension.units:,}" for dimension in dimensions)
        description = f"clustered by {listing(self.columns)} ({numbers} clusters, {self.kind})"
        description += f", with {fit.working}" if fit.working else ""
        df = min(dimension.df for dimension in dimensions)
        return Meat(dimensions, description, fit.statistics, df, "cluster", overlap=overlap)

    def _dimension(self, fit: Fit, bread: Floats, columns: tuple[str, ...]) -> ClusterDimension:
        """Estimate the meat with one cluster for each combination of these columns' values."""
        if self.kind == "CR2":
            count, squares = _cr2_meat(fit, bread, columns)
            return ClusterDimension(columns, squares, count, count - 1, None)
        count, squares = sum_score_products(ScoredChunk.rows(fit), columns, fit.layout.size)
        is_plain = fit.working and self.kind == "HC0"  # as Liang and Zeger's sandwich is
        scale = 1.0 if is_plain else count / max(count - 1, 1)
        if self.kind == "HC1":
            scale *= (fit.statistics.nobs - 1) / (self.df_resid or fit.statistics.df_resid)
        return ClusterDimension(columns, scale * squares, count, count - 1, scale)


def _check_cluster_count(fit: Fit, column: str, clusters: int) -> None:
    """Refuse too few clusters, in all or for the number of cluster-level coefficients."""
    start = "Clustered standard errors are estimated from the variation between clusters, and"
    if clusters <= MIN_DF:
        raise NotApplicableError(
            f"{start} {column!r} has only {clusters} in the rows used: at least "
            f"{MIN_DF + 1} are needed. Take {column!r} out of "
            f"{mention('cluster')}, and put it in the formula as a factor."
        )
    if clusters >= fit.layout.size + MIN_DF:
        return
    # If the two are equal, the clusters have fixed effects, which get no standard errors anyway.
    between = _count_cluster_level(fit, column)
    if 0 < clusters - between < MIN_DF:
        raise NotApplicableError(
            f"{start} the {clusters} of {column!r} are too few for "
            f"{counted(between, 'coefficient')} of cluster-level terms: at least "
            f"{between + MIN_DF} are needed. Use fewer terms that "
            "are constant within clusters."
        )


def _count_cluster_level(fit: Fit, column: str) -> int:
    """Count the independent combinations of the main formula's columns constant within clusters."""
    own, first = fit.layout.slices[0], np.eye(len(fit.layout.slices), 1)
    # With a score of 1 in each row, sums of scores are sums of the model matrix.
    rows = ScoredChunk.plain_rows(fit).map(
        lambda chunk: replace(chunk, scores=first * (chunk.copies > 0))
    )

    def with_sizes(chunk: ScoredChunk) -> GroupRows:
        keys, scores = chunk.keys([column]), chunk.parameter_scores
        copies = chunk.copies[chunk.counted]
        return GroupRows(keys, lambda some: np.column_stack([scores(some)[:, own], copies[some]]))

    def explained(totals: Floats) -> Floats:
        return totals[:, :-1].T / totals[:, -1] @ totals[:, :-1]

    _, between = sum_over_groups(rows, with_sizes, explained, width=own.stop + 1, names=[column])
    root = factorise_modified(rows.sum(ScoredChunk.squares)[own, own]).inverse_root()
    return int(np.sum(np.linalg.eigvalsh(root.T @ between @ root) > 1 - 2e-8))


@dataclass(frozen=True)
class Leverages:
    """The eigendecomposition of each cluster's leverage matrix."""

    values: Floats
    """A row of eigenvalues for each cluster. An eigenvalue of 1 is stored as 0: see `estimable`."""

    axes: Floats
    """One matrix for each cluster, with an eigenvector in each column."""

    counts: Floats
    """How many units each entry represents: 1, a row's frequency, or the number averaged."""

    estimable: Floats
    """The projection that removes every direction which one cluster alone determines."""

    concentrations: Floats
    """For each coefficient, about 1 over the effective number of clusters that inform it.

    It is 0 unless some clusters were averaged.
    """

    @staticmethod
    def of(
        shares: Floats, counts: Floats, whole: Floats, clusters: int, concentrations: Floats
    ) -> "Leverages":
        """Decompose the leverages of some clusters, and add the average of the rest.

        ``whole`` is the sum of the leverages of all the ``clusters``.
        """
        if (others := clusters - counts.sum()) > 0:
            average = (whole - (counts[:, None, None] * shares).sum(axis=0)) / others
            shares, counts = np.concatenate([shares, [average]]), np.append(counts, others)
        values, axes = np.linalg.eigh(shares)
        is_one = np.abs(1 - values) < _ROUNDING
        determined = axes.transpose(0, 2, 1)[is_one]
        # Nearer to 1 than this, sums over pairs of clusters would lose their digits.
        values = np.where(is_one, 0.0, values.clip(0, 1 - 1e-5))
        return Leverages(
            values, axes, counts, np.eye(len(whole)) - determined.T @ determined, concentrations
        )

    def matrices(self, values: Floats) -> Floats:
        """Rebuild each cluster's matrix with these eigenvalues in place of its own."""
        return self.axes * values[:, None, :] @ self.axes.transpose(0, 2, 1)

    def total(self, values: Floats) -> Floats:
        """The sum of `matrices` over all the clusters."""
        return np.tensordot(self.counts, self.matrices(values), 1)

    def expected_meat(self) -> Floats:
        """The expected value of the uncorrected meat, if the model's variance is right.

        It is less than the identity because the fit is drawn towards each cluster.
        """
        return self.total(self.values * (1 - self.values))


def total_leverage(fit: Fit, bread: Floats) -> Floats:
    """The sum of all the leverages: the identity, less the share of any penalty."""
    whole, penalty = np.eye(bread.shape[1]), fit.solution.objective.penalty
    return whole - bread.T @ penalty(fit.parameters, 2).information @ bread if penalty else whole


def _cr2_meat(fit: Fit, bread: Floats, columns: Sequence[str]) -> tuple[int, Floats]:
    """Count the clusters, and estimate the meat by CR2 (Bell and McCaffrey, 2002).

    Each cluster's total score is multiplied by ``(I - leverage) ** -0.5``.
    """
    size = bread.shape[1]

    def members(chunk: ScoredChunk) -> GroupRows:
        counted, scores = chunk.counted, chunk.scores * chunk.copies

        def with_scores(some: Integers) -> RowProducts:
            left, right = _information(chunk, bread, counted[some])
            return RowProducts(left, np.dstack([right, scores.T[counted[some]]]))

        return GroupRows(chunk.keys(columns), with_scores)

    def squares(totals: Floats) -> Floats:
        totals = totals.reshape(len(totals), size, size + 1)
        values, axes = np.linalg.eigh(totals[:, :, :-1])
        complement = np.abs(1 - values)
        projected = np.einsum("gij,gi->gj", axes, totals[:, :, -1])
        projected *= np.where(
            complement < _ROUNDING, 0.0, np.maximum(complement, _ROUNDING) ** -0.5
        )
        scores = np.einsum("gij,gj->gi", axes, projected)
        return scores.T @ scores

    width = size * (size + 1)
    count, meat = sum_over_groups(
        ScoredChunk.rows(fit), members, squares, width=width, names=columns
    )
    norms = fit.scale.norms
    inverse = np.linalg.pinv(norms[:, None] * bread, 0.0) * norms
    return count, inverse.T @ meat @ inverse


def _information(chunk: ScoredChunk, root: Floats, rows: Integers) -> RowProducts:
    """Each row's information matrix, in the coordinates given by the columns of ``root``."""
    pairs = zip(chunk.batch.matrices, chunk.batch.layout.slices, strict=True)
    left = np.stack([matrix.dense(rows) @ root[own] for matrix, own in pairs], axis=1)
    right = np.zeros_like(left)
    for (j, k), entry in chunk.information.items():
        weight = (entry[rows] * chunk.copies[rows])[:, None]
        right[:, j] += weight * left[:, k]
        if j != k:
            right[:, k] += weight * left[:, j]
    return RowProducts(left, right)


def summarise_leverages(
    fit: Fit, bread: Floats, dimension: ClusterDimension, summary: Callable[[Leverages], T]
) -> T:
    """Apply ``summary`` to the leverages of one dimension's clusters.

    On Dask it runs on a worker, so that only its result is sent back.
    """
    columns, clusters, size = dimension.columns, dimension.units, bread.shape[1]
    capacity = min(MOST_CLUSTERS, groups.HELD_CELLS // 2 // (size**2 + 1))
    whole, chosen, concentrations = (
        total_leverage(fit, bread),
        None,
        np.zeros(len(fit.coefficients)),
    )
    repeated = not columns and "frequency" in fit.design.inputs.extras
    if clusters > capacity:
        chosen, concentrations = _find_influential(fit, bread, columns, capacity)

    def members(chunk: ScoredChunk) -> GroupRows:
        keys, rows = chunk.keys(columns), chunk.counted
        if chosen is not None:
            wanted = np.isin(keys, chosen)
            keys, rows = keys[wanted], rows[wanted]

        def values(some: Integers) -> Floats | RowProducts:
            information = _information(chunk, bread, rows[some])
            if not repeated:
                return information
            cells = np.einsum("ikj,ikl->ijl", *information).reshape(len(some), size**2)
            return np.column_stack([cells, chunk.copies[rows[some]]])

        return GroupRows(keys, values)

    def summarise(keys: Keys, totals: Floats) -> T:
        shares, counts = totals[:, : size**2].reshape(len(keys), size, size), np.ones(len(keys))
        if repeated:  # each copy of a row is a unit, with an equal part of the row's leverage
            shares, counts = shares / totals[:, -1, None, None], totals[:, -1]
        return summary(Leverages.of(shares, counts, whole, clusters, concentrations))

    width = size**2 + repeated
    (found,) = summarise_groups(
        ScoredChunk.rows(fit), members, summarise, width=width, names=columns
    )
    return found


def _find_influential(
    fit: Fit, bread: Floats, columns: Sequence[str], count: int
) -> tuple[Keys, Floats]:
    """Find the keys of the clusters with the most leverage, and `Leverages.concentrations`."""
    directions = fit.coefficients.combinations @ bread
    lengths = np.linalg.norm(directions, axis=1)
    root = bread @ directions.T / np.where(lengths > 0, lengths, 1)

    def members(chunk: ScoredChunk) -> GroupRows:
        counted = chunk.counted

        def shares(some: Integers) -> Floats:
            found = np.einsum("ikj,ikj->ij", *_information(chunk, root, counted[some]))
            return found if columns else np.column_stack([found, chunk.copies[counted[some]]])

        return GroupRows(chunk.keys(columns), shares)

    def summary(keys: Keys, totals: Floats) -> tuple[Keys, Floats, Floats]:
        units = np.ones((len(keys), 1)) if columns else totals[:, -1:]
        return _rank_clusters(count, keys, totals[:, : len(lengths)] / units, units)

    width = len(lengths) + (not columns)
    passes = summarise_groups(ScoredChunk.rows(fit), members, summary, width=width, names=columns)
    keys, importance, sums = zip(*passes, strict=True)
    return np.concatenate(keys)[np.argsort(-np.concatenate(importance))[:count]], np.sum(
        sums, axis=0
    )


def _rank_clusters(
    count: int, keys: Keys, shares: Floats, units: Floats
) -> tuple[Keys, Floats, Floats]:
    """Rank clusters by their leverages on the coefficients.

    Returns the keys and importances of the top ``count``, and each coefficient's concentration.
    """
    shares = shares.clip(0, 1)
    terms = np.where(shares < 1 - _ROUNDING, shares**2 / np.maximum(1 - shares, _ROUNDING), 0.0)
    terms *= units
    importance = terms.sum(axis=1)
    top = np.argsort(-importance)[:count]
    return keys[top], importance[top], terms.sum(axis=0)
