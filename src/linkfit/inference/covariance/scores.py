"""Each row's pull on the estimates: the raw material of every sandwich."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.engine.batch import Batch
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.groups import Groups, Key, merged


@dataclass(frozen=True)
class Scored:
    """A chunk of fitted rows, with the derivatives of one copy of each in its predictors."""

    table: Table
    batch: Batch
    scores: Floats
    information: Mapping[tuple[int, int], Floats]

    @staticmethod
    def rows(fit: Fit) -> Source["Scored"]:
        """The rows of a fit, at its estimates."""
        return fit.model.data.map(partial(_score, fit))

    @cached_property
    def copies(self) -> Floats:
        """How many observations each row counts as."""
        return self.batch.outcome.copies

    def groups(self, names: Sequence[str]) -> Groups:
        """The groups that have rows which count. The other rows, all zeros, join the first."""
        rows = self.batch.rows.places[self.copies > 0] - self.table.start
        keys, counted = Groups.of(self.table.take(rows), names)
        codes = np.zeros(len(self.batch), dtype=np.intp)
        codes[self.copies > 0] = counted
        return Groups(keys, codes)

    def by_group(self, names: Sequence[str], values: Mapping[Key, float]) -> Floats:
        """Each row's group's value."""
        keys, codes = self.groups(names)
        return np.array([*(values[key] for key in keys), 0.0])[codes]

    def squares(self, scale: Floats | float = 1.0) -> Floats:
        """The sum of each observation's score in the parameters, times itself and its scale."""
        return self.batch.outer(self.scores, self.copies * scale)

    def totals(self, names: Sequence[str]) -> tuple[list[Key], Floats]:
        """Each group's total score in the parameters."""
        keys, codes = self.groups(names)
        totals = np.zeros((len(keys), self.batch.layout.size))
        scores, order = self.scores * self.copies, np.argsort(codes, kind="stable")
        for piece in self.batch.pieces() if keys else ():
            rows = order[piece]
            starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
            totals[codes[rows[starts]]] += np.add.reduceat(
                self.batch.jacobian(scores, rows), starts
            )
        return keys, totals

    def inflated(self, bread: Floats, power: float) -> "Scored":
        """The scores divided by ``(1 - leverage) ** power``, given a root of the bread.

        With several predictors, a row's leverage is a matrix: its information times the
        covariance of its predictors. The power is then taken of that matrix's eigenvalues.
        """
        if len(self.scores) == 1:
            leverage = self.information[0, 0] * self.batch.squared_lengths(np.ones((1, 1)), bread)
            return replace(self, scores=self.scores * _inflation(leverage, power))
        information = np.zeros((len(self.batch), len(self.scores), len(self.scores)))
        for (j, k), entry in self.information.items():
            information[:, j, k] = information[:, k, j] = entry
        variances, axes = np.linalg.eigh(self._predictor_covariances(bread))
        root = axes * np.sqrt(variances.clip(0))[:, None, :]
        leverages, axes = np.linalg.eigh(root.transpose(0, 2, 1) @ information @ root)
        root = root @ axes
        # For H = W R R', f(H) = 1 + W R g(R' W R) R' with g(h) = (f(h) - 1) / h: no inverse of R.
        slight = np.abs(leverages) < 1e-8
        excess = np.where(slight, power, (_inflation(leverages, power) - 1) / leverages)
        along = excess * np.einsum("ijk,ji->ik", root, self.scores)
        return replace(
            self, scores=self.scores + np.einsum("ijk,ik->ji", information @ root, along)
        )

    def _predictor_covariances(self, bread: Floats) -> Floats:
        pairs = list(zip(self.batch.matrices, self.batch.layout.slices, strict=True))
        spreads = (
            np.stack([matrix.dense(rows) @ bread[own] for matrix, own in pairs], axis=1)
            for rows in self.batch.pieces()
        )
        return np.concatenate([spread @ spread.transpose(0, 2, 1) for spread in spreads])


def score_totals(rows: Source[Scored], names: Sequence[str]) -> tuple[dict[Key, int], Floats]:
    """Each group's place, and its total score over all the chunks."""
    return merged(rows.each(lambda chunk: chunk.totals(names)))


def _score(fit: Fit, table: Table) -> Scored:
    objective, edge = fit.maximum.objective, fit.maximum.edge
    batch = fit.layout.batch(fit.design.rows(table), fit.model.matrix_kind())
    outcome = batch.outcome
    found = fit.family.derivatives(outcome, objective.eta(batch, fit.parameters), 2, fisher=True)
    # Rows on a bound cannot move, and their derivatives there may be infinite.
    inert = (outcome.copies == 0) | (edge.rows(objective, batch) if edge else False)

    def weighed(values: Floats | float) -> Floats:
        return np.where(inert, 0.0, outcome.precision * values)

    scores = np.array([weighed(score) for score in found.score])
    return Scored(table, batch, scores, {k: weighed(v) for k, v in found.information.items()})


def _inflation(leverage: Floats, power: float) -> Floats:
    """A row of leverage 1 has a score of 0, which must not become 0 / 0."""
    rest = np.abs(1 - leverage)
    return np.where(rest > 1e-9, rest**-power, 0.0)
