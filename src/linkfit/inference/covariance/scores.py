"""The scores of rows, and the meat of a sandwich estimator: the variance of their total."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from pandas.util import hash_array

from linkfit.arrays import Floats, Integers
from linkfit.data.groups import Keys, Members, keys_of, over_units
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.engine.objective import Batch
from linkfit.fitting.fit import Fit
from linkfit.fitting.penalties import predictor_covariances
from linkfit.fitting.statistics import Statistics
from linkfit.messages import mention


@dataclass(frozen=True)
class Scored:
    """A chunk of fitted rows, with the derivatives of one copy of each in its predictors."""

    table: Table
    batch: Batch
    scores: Floats
    information: Mapping[tuple[int, int], Floats]

    copies: Floats
    """How many observations each row counts as."""

    @staticmethod
    def rows(fit: Fit) -> Source["Scored"]:
        """The rows of a fit, at its estimates."""
        return fit.model.data.map(partial(_score, fit))

    @property
    def counted(self) -> Integers:
        """The rows that count at all. The others have no score, and belong to no unit."""
        return np.flatnonzero(self.copies)

    @property
    def counted_table(self) -> Table:
        """The raw columns of those rows."""
        rows = self.batch.rows.places[self.counted] - self.table.start
        return self.table if len(rows) == self.table.rows else self.table.take(rows)

    def squares(self) -> Floats:
        """The sum of each observation's score in the parameters, times itself."""
        return self.batch.outer(self.scores, self.copies)

    @property
    def parameter_scores(self) -> Callable[[Integers], Floats]:
        """From places among the `counted` rows, the score of all their copies in the parameters."""
        rows, scores = self.counted, self.scores * self.copies
        return lambda some: self.batch.jacobian(scores, rows[some])

    def keys(self, names: Sequence[str]) -> Keys:
        """The `counted` rows' units by these columns. With none, each row is a unit."""
        if names:
            return keys_of(self.counted_table, names)
        return hash_array(self.batch.rows.places[self.counted] + 1)

    def members(self, names: Sequence[str]) -> Members:
        """The `counted` rows' keys by these columns, with their `parameter_scores`."""
        return Members(self.keys(names), self.parameter_scores)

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
        covariances = (predictor_covariances(self.batch, bread, r) for r in self.batch.pieces())
        variances, axes = np.linalg.eigh(np.concatenate(list(covariances)))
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


def unit_squares(rows: Source[Scored], names: Sequence[str], size: int) -> tuple[int, Floats]:
    """The number of units that these columns make, and the sum of their squared total scores."""
    members = partial(Scored.members, names=names)
    return over_units(rows, members, lambda totals: totals.T @ totals, width=size, names=names)


def _score(fit: Fit, table: Table) -> Scored:
    batch = fit.layout.batch(fit.design.rows(table), fit.model.matrix_kind())
    outcome = batch.outcome
    found = fit.family.derivatives(outcome, fit.solution.eta(batch), 2, fisher=True)
    # Rows on a bound cannot move, and their derivatives there may be infinite.
    inert = (outcome.copies == 0) | fit.solution.on_boundary(batch)

    def weighed(values: Floats | float) -> Floats:
        return np.where(inert, 0.0, outcome.precision * values)

    scores = np.array([weighed(score) for score in found.score])
    information = {pair: weighed(part) for pair, part in found.information.items()}
    return Scored(table, batch, scores, information, outcome.copies)


def _inflation(leverage: Floats, power: float) -> Floats:
    """A row of leverage 1 has a score of 0, which must not become 0 / 0."""
    rest = np.abs(1 - leverage)
    return np.where(rest > 1e-9, rest**-power, 0.0)


FEWEST_DF = 4
"""With fewer degrees of freedom, over a tenth of errors come out under half their true size."""

_MANY_ROWS = 10  # for each coefficient


class Way(NamedTuple):
    """One way to part the rows into independent units, and the variance that it alone gives."""

    columns: tuple[str, ...]
    """Those that tell the units apart. With none, each observation is a unit."""

    matrix: Floats

    units: int

    df: float
    """The units, less 1 for each stratum."""

    scale: float | None
    """What the sum of squared scores was multiplied by; None if each was corrected instead."""


@dataclass(frozen=True)
class Meat:
    """The variance of the total score, and what it was estimated from."""

    ways: tuple[Way, ...]
    words: str
    statistics: Statistics

    df: float
    """The degrees of freedom of t tests."""

    unit: str
    """What one independent unit is called."""

    advice: str | None = None

    overlap: Floats | float = 0.0
    """What the sum of several ways counts more than once."""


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
        scale = nobs / df if self.kind == "HC1" else 1
        way = Way((), scale * rows.sum(Scored.squares), nobs, nobs - 1, None if power else scale)
        advice = None
        if not power and nobs < _MANY_ROWS * (nobs - df):
            advice = (
                f"With under {_MANY_ROWS} rows for each coefficient, {self.kind} errors tend to "
                f"be too small. {mention('vcov', 'HC3')} is safer."
            )
        return Meat((way,), f"robust ({self.kind})", fit.statistics, df, "row", advice)
