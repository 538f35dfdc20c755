"""Clustered covariances, and the leverage of whole clusters.

The variance of the total score from independent clusters, which may be of several kinds.

Kinds that cross, as firms and years do, are combined by inclusion and exclusion (Cameron, Gelbach
and Miller, 2011).

The leverage of whole clusters: the share of the information that each one holds.

In coordinates where the whole information is the identity, a cluster's share is a symmetric matrix
with eigenvalues from 0 to 1. They are those of the cluster's block of the hat matrix, which is
never formed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data import groups
from linkfit.data.groups import Keys, Members, Products, in_passes, over_units
from linkfit.engine.linalg import made_definite
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.scores import FEWEST_DF, Meat, Scored, Way, unit_squares
from linkfit.messages import mention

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
            f"{mention('cluster')}, and put it in the formula as a factor."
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


MOST_CLUSTERS = 2_000
"""Past this, or half the totals that a pass may hold, only the clusters that matter most keep
leverages of their own."""

T = TypeVar("T")

_ROUNDING = 1e-7  # a leverage this near to 1 is 1


@dataclass(frozen=True)
class Leverages:
    """The eigenvalues and eigenvectors of each cluster's share of the information."""

    values: Floats
    """One row for each cluster. A direction that it alone determines has 0 here, and not 1."""

    axes: Floats
    """One matrix for each cluster, with an eigenvector in each column."""

    counts: Floats
    """How many clusters each stands for: 1, a frequency, or the number that were averaged."""

    estimable: Floats
    """The projection that removes every direction which one cluster alone determines."""

    concentrations: Floats
    """For each coefficient, about 1 over the number of other clusters that inform it, where some
    clusters were averaged. Otherwise 0."""

    @staticmethod
    def of(
        shares: Floats, counts: Floats, whole: Floats, clusters: int, concentrations: Floats
    ) -> "Leverages":
        """From the shares of some of the clusters, how many have each, and the sum of them all."""
        if (others := clusters - counts.sum()) > 0:
            average = (whole - (counts[:, None, None] * shares).sum(axis=0)) / others
            shares, counts = np.concatenate([shares, [average]]), np.append(counts, others)
        values, axes = np.linalg.eigh(shares)
        alone = np.abs(1 - values) < _ROUNDING
        owned = axes.transpose(0, 2, 1)[alone]
        # Nearer to 1 than this, sums over pairs of clusters would lose their digits.
        values = np.where(alone, 0.0, values.clip(0, 1 - 1e-5))
        return Leverages(values, axes, counts, np.eye(len(whole)) - owned.T @ owned, concentrations)

    def matrices(self, values: Floats) -> Floats:
        """Each cluster's matrix, with these in place of its eigenvalues."""
        return self.axes * values[:, None, :] @ self.axes.transpose(0, 2, 1)

    def total(self, values: Floats) -> Floats:
        """The sum of those matrices over all the clusters."""
        return np.tensordot(self.counts, self.matrices(values), 1)

    def expected_meat(self) -> Floats:
        """What the clusters' squared scores sum to on average, if the model's variance is right.

        It is less than the identity because the fit is drawn towards each cluster.
        """
        return self.total(self.values * (1 - self.values))


def share_of_rows(fit: Fit, bread: Floats) -> Floats:
    """The sum of all the leverages: the identity, less the share of any penalty."""
    whole, penalty = np.eye(bread.shape[1]), fit.likelihood.objective.penalty
    return whole - bread.T @ penalty(fit.parameters, 2).information @ bread if penalty else whole


def bias_reduced_squares(fit: Fit, bread: Floats, columns: Sequence[str]) -> tuple[int, Floats]:
    """The number of clusters, and the meat of CR2 (Bell and McCaffrey, 2002).

    Each cluster's total score is divided by the root of 1 less its leverage.
    """
    size = bread.shape[1]

    def members(chunk: Scored) -> Members:
        counted, scores = chunk.counted, chunk.scores * chunk.copies

        def with_scores(some: Integers) -> Products:
            left, right = _information(chunk, bread, counted[some])
            return Products(left, np.dstack([right, scores.T[counted[some]]]))

        return Members(chunk.keys(columns), with_scores)

    def squares(totals: Floats) -> Floats:
        totals = totals.reshape(len(totals), size, size + 1)
        values, axes = np.linalg.eigh(totals[:, :, :-1])
        rest = np.abs(1 - values)
        along = np.einsum("gij,gi->gj", axes, totals[:, :, -1])
        along *= np.where(rest < _ROUNDING, 0.0, np.maximum(rest, _ROUNDING) ** -0.5)
        scores = np.einsum("gij,gj->gi", axes, along)
        return scores.T @ scores

    width = size * (size + 1)
    count, meat = over_units(Scored.rows(fit), members, squares, width=width, names=columns)
    norms = fit.scale.norms
    inverse = np.linalg.pinv(norms[:, None] * bread, 0.0) * norms
    return count, inverse.T @ meat @ inverse


def _information(chunk: Scored, root: Floats, rows: Integers) -> Products:
    """The information of each of some rows about the directions in the columns of ``root``."""
    pairs = zip(chunk.batch.matrices, chunk.batch.layout.slices, strict=True)
    left = np.stack([matrix.dense(rows) @ root[own] for matrix, own in pairs], axis=1)
    right = np.zeros_like(left)
    for (j, k), entry in chunk.information.items():
        weight = (entry[rows] * chunk.copies[rows])[:, None]
        right[:, j] += weight * left[:, k]
        if j != k:
            right[:, k] += weight * left[:, j]
    return Products(left, right)


def summarise_leverages(fit: Fit, bread: Floats, way: Way, summary: Callable[[Leverages], T]) -> T:
    """A summary of some clusters' leverages. It is made where the rows are, and they stay there."""
    columns, clusters, size = way.columns, way.units, bread.shape[1]
    room = min(MOST_CLUSTERS, groups.HELD_CELLS // 2 // (size**2 + 1))
    whole, chosen, concentrations = share_of_rows(fit, bread), None, np.zeros(len(fit.coefficients))
    repeated = not columns and "frequency" in fit.design.inputs.extras
    if clusters > room:
        chosen, concentrations = _most_important(fit, bread, columns, room)

    def members(chunk: Scored) -> Members:
        keys, rows = chunk.keys(columns), chunk.counted
        if chosen is not None:
            wanted = np.isin(keys, chosen)
            keys, rows = keys[wanted], rows[wanted]

        def values(some: Integers) -> Floats | Products:
            information = _information(chunk, bread, rows[some])
            if not repeated:
                return information
            cells = np.einsum("ikj,ikl->ijl", *information).reshape(len(some), size**2)
            return np.column_stack([cells, chunk.copies[rows[some]]])

        return Members(keys, values)

    def summarise(keys: Keys, totals: Floats) -> T:
        shares, counts = totals[:, : size**2].reshape(len(keys), size, size), np.ones(len(keys))
        if repeated:  # each copy of a row is a unit, with an equal part of the row's leverage
            shares, counts = shares / totals[:, -1, None, None], totals[:, -1]
        return summary(Leverages.of(shares, counts, whole, clusters, concentrations))

    width = size**2 + repeated
    (found,) = in_passes(Scored.rows(fit), members, summarise, width=width, names=columns)
    return found


def _most_important(
    fit: Fit, bread: Floats, columns: Sequence[str], count: int
) -> tuple[Keys, Floats]:
    """The keys of the clusters on which the coefficients rest most, and the `concentrations`."""
    directions = fit.coefficients.combinations @ bread
    lengths = np.linalg.norm(directions, axis=1)
    root = bread @ directions.T / np.where(lengths > 0, lengths, 1)

    def members(chunk: Scored) -> Members:
        counted = chunk.counted

        def shares(some: Integers) -> Floats:
            found = np.einsum("ikj,ikj->ij", *_information(chunk, root, counted[some]))
            return found if columns else np.column_stack([found, chunk.copies[counted[some]]])

        return Members(chunk.keys(columns), shares)

    def summary(keys: Keys, totals: Floats) -> tuple[Keys, Floats, Floats]:
        units = np.ones((len(keys), 1)) if columns else totals[:, -1:]
        return _greatest(count, keys, totals[:, : len(lengths)] / units, units)

    width = len(lengths) + (not columns)
    passes = in_passes(Scored.rows(fit), members, summary, width=width, names=columns)
    keys, sizes, sums = zip(*passes, strict=True)
    return np.concatenate(keys)[np.argsort(-np.concatenate(sizes))[:count]], np.sum(sums, axis=0)


def _greatest(count: int, keys: Keys, shares: Floats, units: Floats) -> tuple[Keys, Floats, Floats]:
    """From clusters' shares of each coefficient, the greatest of them, and the sum over all."""
    shares = shares.clip(0, 1)
    terms = np.where(shares < 1 - _ROUNDING, shares**2 / np.maximum(1 - shares, _ROUNDING), 0.0)
    terms *= units
    sizes = terms.sum(axis=1)
    top = np.argsort(-sizes)[:count]
    return keys[top], sizes[top], terms.sum(axis=0)
