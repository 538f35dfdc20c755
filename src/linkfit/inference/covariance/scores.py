"""Row scores, the meat of a sandwich estimator, and the HC0 to HC3 estimators of it.

The meat is the variance of the total score, estimated from independent units: rows, clusters or a
survey's sampling units. The bread is the inverse information. Throughout this package the argument
``bread`` is a square root of it, so that the bread itself is ``bread @ bread.T``.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import numpy as np
from pandas.util import hash_array

from linkfit.arrays import Floats, Integers
from linkfit.data.groups import GroupRows, Keys, group_keys, sum_over_groups
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock
from linkfit.engine.matrix import DenseMatrix
from linkfit.engine.objective import RowBatch
from linkfit.fitting.fit import Fit
from linkfit.fitting.penalties import predictor_covariances
from linkfit.fitting.statistics import Statistics
from linkfit.messages import mention

if TYPE_CHECKING:
    from linkfit.fitting.gee.clusters import Clusters
    from linkfit.fitting.gee.equations import Equations

MIN_DF = 4
"""With fewer degrees of freedom, over a tenth of standard errors are under half their true size."""

_MANY_ROWS = 10  # for each coefficient


class ClusterDimension(NamedTuple):
    """One division of the rows into independent units, and the meat estimated from it.

    Two-way clustering has two dimensions. Every other estimator has one.
    """

    columns: tuple[str, ...]
    """The columns that identify the units. With none, each observation is a unit."""

    matrix: Floats

    units: int

    df: float
    """The number of units minus the number of strata."""

    scale: float | None
    """The small-sample factor in `matrix`; None if each score was adjusted for leverage instead."""


@dataclass(frozen=True)
class Meat:
    """The estimated variance of the total score, with what a summary says about it."""

    dimensions: tuple[ClusterDimension, ...]
    description: str
    statistics: Statistics

    df: float
    """The degrees of freedom of t tests."""

    unit: str
    """The word for one independent unit in messages, such as "cluster"."""

    advice: str | None = None

    overlap: Floats | float = 0.0
    """What the sum over several dimensions counts more than once, to be subtracted."""


class MeatEstimator(Protocol):
    """An estimator of the meat: from independent rows, from clusters or from a survey design."""

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        """Estimate the meat for a fit, given a square root of its inverse information."""


@dataclass(frozen=True)
class RowMeat:
    """The heteroskedasticity-consistent estimators HC0 to HC3, for independent rows."""

    kind: str

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        rows, nobs, df = ScoredChunk.rows(fit), fit.statistics.nobs, fit.statistics.df_resid
        if power := {"HC2": 0.5, "HC3": 1.0}.get(self.kind):
            rows = rows.map(partial(ScoredChunk.inflated, bread=bread, power=power))
        scale = nobs / df if self.kind == "HC1" else 1
        dimension = ClusterDimension(
            (), scale * rows.sum(ScoredChunk.squares), nobs, nobs - 1, None if power else scale
        )
        advice = None
        if not power and nobs < _MANY_ROWS * (nobs - df):
            advice = (
                f"With fewer than {_MANY_ROWS} rows for each coefficient, {self.kind} standard "
                f"errors tend to be too small. {mention('vcov', 'HC3')} is safer."
            )
        return Meat((dimension,), f"robust ({self.kind})", fit.statistics, df, "row", advice)


@dataclass(frozen=True)
class ScoredChunk:
    """A chunk of fitted rows, with each row's score and information in the linear predictors.

    Both are for one copy of the row, whatever its frequency.
    """

    table: TableChunk
    batch: RowBatch
    scores: Floats
    information: Mapping[tuple[int, int], Floats]

    copies: Floats
    """How many observations each row counts as."""

    @staticmethod
    def rows(fit: Fit) -> Source["ScoredChunk"]:
        """The chunks of a fit, scored at its estimates, with any working correlation taken out."""
        if equations := fit.working and fit.working.equations:
            return equations.structure.clusters.map(partial(_WhitenedChunk.of, equations))
        return ScoredChunk.plain_rows(fit)

    @staticmethod
    def plain_rows(fit: Fit) -> Source["ScoredChunk"]:
        """The same, with the model's own matrices and each row's own score."""
        if fit.absorbed:  # whose levels are slow to look up again
            chunks = fit.model.data.zip(fit.solution.objective.batches)
            return chunks.map(lambda chunk: _score_chunk(fit, *chunk))
        return fit.model.data.map(partial(_score_chunk, fit))

    @property
    def counted(self) -> Integers:
        """The indices of rows with a positive weight. The others have no score and no unit."""
        return np.flatnonzero(self.copies)

    @property
    def counted_table(self) -> TableChunk:
        """The raw columns of the `counted` rows."""
        rows = self.batch.rows.places[self.counted] - self.table.start
        return self.table if len(rows) == self.table.rows else self.table.take(rows)

    def squares(self) -> Floats:
        """The sum over observations of the outer product of the score in the parameters."""
        return self.batch.outer(self.scores, self.copies)

    @property
    def parameter_scores(self) -> Callable[[Integers], Floats]:
        """A function from indices among the `counted` rows to their scores in the parameters.

        Each score is the total over the row's copies.
        """
        rows, scores = self.counted, self.scores * self.copies
        return lambda some: self.batch.jacobian(scores, rows[some])

    def keys(self, names: Sequence[str]) -> Keys:
        """The key of each `counted` row's unit. With no columns named, each row is a unit."""
        if names:
            return group_keys(self.counted_table, names)
        return hash_array(self.batch.rows.places[self.counted] + 1)

    def members(self, names: Sequence[str]) -> GroupRows:
        """The `counted` rows' keys by these columns, with their `parameter_scores`."""
        return GroupRows(self.keys(names), self.parameter_scores)

    def inflated(self, bread: Floats, power: float) -> "ScoredChunk":
        """Divide the scores by ``(1 - leverage) ** power``, as HC2 and HC3 do.

        With several predictors, a row's leverage is a matrix: its information times the
        covariance of its predictors. The power is then taken of that matrix's eigenvalues.
        """
        if len(self.scores) == 1:
            leverage = self.information[0, 0] * self.batch.squared_lengths(np.ones((1, 1)), bread)
            return replace(self, scores=self.scores * _inflation(leverage, power))
        information = np.zeros((len(self.batch), len(self.scores), len(self.scores)))
        for (j, k), entry in self.information.items():
            information[:, j, k] = information[:, k, j] = entry
        covariances = (predictor_covariances(self.batch, bread, r) for r in self.batch.pieces())
        variances, axes = np.linalg.eigh(np.concatenate(list(covariances)))
        root = axes * np.sqrt(variances.clip(0))[:, None, :]
        leverages, axes = np.linalg.eigh(root.transpose(0, 2, 1) @ information @ root)
        root = root @ axes
        # For H = W R R', f(H) = 1 + W R g(R' W R) R' with g(h) = (f(h) - 1) / h: no inverse of R.
        near_zero = np.abs(leverages) < 1e-8
        excess = np.where(near_zero, power, (_inflation(leverages, power) - 1) / leverages)
        projected = excess * np.einsum("ijk,ji->ik", root, self.scores)
        return replace(
            self, scores=self.scores + np.einsum("ijk,ik->ji", information @ root, projected)
        )


@dataclass(frozen=True)
class _WhitenedChunk(ScoredChunk):
    """Whole clusters of a GEE fit, as the uncorrelated rows of a linear model. It has no table."""

    clusters: Keys

    @staticmethod
    def of(equations: "Equations", chunk: "Clusters") -> "_WhitenedChunk":
        values, count = equations.whitened(chunk), len(chunk.keys)
        columns = tuple(NumericBlock(*each) for each in enumerate(values[:-1]))
        batch = replace(
            chunk.batch, matrices=(DenseMatrix(MatrixBlocks(count, len(columns), columns)),)
        )
        copies, no_table = chunk.batch.outcome.copies, cast(TableChunk, None)
        return _WhitenedChunk(
            no_table, batch, values[-1:], {(0, 0): np.ones(count)}, copies, chunk.keys
        )

    def keys(self, names: Sequence[str]) -> Keys:
        return self.clusters


def sum_score_products(
    rows: Source[ScoredChunk], names: Sequence[str], size: int
) -> tuple[int, Floats]:
    """Count the units that these columns define, and sum the outer products of their scores."""
    members = partial(ScoredChunk.members, names=names)
    return sum_over_groups(rows, members, lambda totals: totals.T @ totals, width=size, names=names)


def _score_chunk(fit: Fit, table: TableChunk, batch: RowBatch | None = None) -> ScoredChunk:
    if batch is None:
        batch = fit.layout.batch(fit.design.rows(table), fit.model.matrix_kind())
    outcome = batch.outcome
    derivatives = fit.family.derivatives(outcome, fit.solution.eta(batch), 2, fisher=True)
    # Rows on a bound cannot move, and their derivatives there may be infinite.
    excluded = (outcome.copies == 0) | fit.solution.on_boundary(batch)

    def weighted(values: Floats | float) -> Floats:
        return np.where(excluded, 0.0, outcome.precision * values)

    scores = np.array([weighted(score) for score in derivatives.score])
    information = {pair: weighted(part) for pair, part in derivatives.information.items()}
    return ScoredChunk(table, batch, scores, information, outcome.copies)


def _inflation(leverage: Floats, power: float) -> Floats:
    """``(1 - leverage) ** -power``, or 0 at a leverage of 1, where the score is 0 too."""
    rest = np.abs(1 - leverage)
    return np.where(rest > 1e-9, rest**-power, 0.0)
