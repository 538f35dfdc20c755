"""Score tests of columns that the model lacks. They cost a pass or two, and no refit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.engine.batch import Batch
from linkfit.engine.matrix import Matrix
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.quadratic import Quadratic, residual_df

Added = Callable[[Batch], Mapping[int, Matrix]]
"""Gives the extra columns of some predictors."""

_NEW = 1e-7  # the share of a column's information that must be its own, for it to be tested


class Test(NamedTuple):
    """What a group of columns would add to the fit."""

    gain: float
    """The share of the deviance that they would remove."""

    df: int
    p_value: float


@dataclass(frozen=True)
class Extension:
    """Extra columns, cleared of all that the model's own can do and scaled to unit information.

    Clearing the score as well as the information (Neyman's C(alpha) test) keeps the test valid
    at estimates that are penalised, as Firth's and a smooth's are.
    """

    quadratic: Quadratic
    added: Added

    directions: Floats
    """Each row takes the model's parameters and the extra ones to one cleared column."""

    score: Floats
    information: Floats

    @staticmethod
    def of(quadratic: Quadratic, added: Added) -> "Extension":
        """The extension of a fit by these columns."""
        sums = quadratic.fit.fitted_rows().sum(lambda placed: _sums(quadratic, added, placed))
        score, information, root = sums[0], sums[1:], quadratic.root
        own, extra = slice(len(root)), slice(len(root), None)
        inverse = np.linalg.pinv(root.T @ information[own, own] @ root, 1e-12, hermitian=True)
        explained = information[extra, own] @ root @ inverse @ root.T
        sizes = np.sqrt(np.abs(information.diagonal()[extra]))
        directions = np.hstack([-explained, np.eye(len(sizes))])
        directions /= np.where(sizes > 0, sizes, 1.0)[:, None]
        cleared = directions @ information @ directions.T
        return Extension(quadratic, added, directions, directions @ score, cleared)

    @property
    def singly(self) -> Floats:
        """The fall in deviance from each column alone; NaN if the model already spans it."""
        information = self.information.diagonal()
        return np.where(information > _NEW, self.score**2 / information, np.nan)

    def test(self, columns: Sequence[int]) -> Test | None:
        """The test of these columns together, or None if nothing is left to test them with."""
        fit = self.quadratic.fit
        values, vectors = np.linalg.eigh(self.information[np.ix_(columns, columns)])
        values, vectors = values[values > _NEW], vectors[:, values > _NEW]
        df, df_left = len(values), residual_df(fit) - len(values)
        if df == 0 or (fit.family.estimates_dispersion and df_left <= 0):
            return None
        step = vectors @ (self.score[columns] @ vectors / values)
        fall = float(step @ self.score[columns])
        if not fall > 0:
            return Test(0.0, df, 1.0)
        # The larger of the model's variance and the rows' own keeps a wrong variance, which is
        # another fault, from passing for this one.
        observed = self._observed_variance(step @ self.directions[columns], fall) / fall
        scale = np.fmax(observed, self._design_effect() if fit.errors else _scale(fit, fall, df))
        df_left = min(df_left if fit.family.estimates_dispersion else 1e9, fit.uncertainty.test_df)
        p_value = float(special.fdtrc(df, df_left, fall / scale / df))
        return Test(min(float(np.divide(fall, fit.statistics.deviance)), 1.0), df, p_value)

    def _observed_variance(self, step: Floats, fall: float) -> float:
        """The sum of the rows' squared scores along a step that has been taken, as in HC3."""

        def squares(placed: Placed) -> float:
            terms = self.quadratic.terms(placed)
            change = np.zeros_like(terms.score)
            for predictor, matrix, own in _blocks(self.added, placed.batch):
                change[predictor] += matrix.times(step[own])
            taken = terms.square(change)
            left = (change * terms.score).sum(axis=0) - taken
            scores = left / np.maximum(1 - taken / fall, 0.01)
            return float(placed.batch.outcome.copies @ scores**2)

        return self.quadratic.fit.fitted_rows().sum(squares)

    def _design_effect(self) -> float:
        """The most by which robust or survey errors inflate a coefficient's variance."""
        fit = self.quadratic.fit
        combinations = fit.coefficients.combinations[fit.coefficients.finite]
        robust, plain = (
            np.sum((combinations @ root) ** 2, axis=1)
            for root in (fit.uncertainty.root, self.quadratic.root)
        )
        return float(np.fmax.reduce(robust / plain, initial=0.0))


def _scale(fit: Fit, fall: float, df: int) -> float:
    """The dispersion once the deviance has fallen. A fixed one is raised if it is plainly wrong."""
    statistics, left = fit.statistics, residual_df(fit) - df
    if fit.family.estimates_dispersion:
        return (statistics.pearson - fall) / left
    misfit = np.minimum(statistics.pearson, statistics.deviance) - fall
    return float(np.fmax(misfit / max(left, 1), 1.0))


def _blocks(added: Added, batch: Batch) -> list[tuple[int, Matrix, slice]]:
    """The model's matrices and then the extra ones, each with its predictor and parameters."""
    matrices = [*enumerate(batch.matrices), *added(batch).items()]
    ends = pairwise(accumulate((matrix.blocks.width for _, matrix in matrices), initial=0))
    return [(*pair, slice(*end)) for pair, end in zip(matrices, ends, strict=True)]


def _sums(quadratic: Quadratic, added: Added, placed: Placed) -> Floats:
    """The score of the extended model, above its information."""
    terms, copies = quadratic.terms(placed), placed.batch.outcome.copies
    blocks = _blocks(added, placed.batch)
    score = np.concatenate([m.transpose_times(copies * terms.score[k]) for k, m, _ in blocks])
    information = np.zeros((len(score), len(score)))
    for (j, left, rows), (k, right, columns) in combinations_with_replacement(blocks, 2):
        if (weights := terms.information.get((min(j, k), max(j, k)))) is not None:
            block = left.cross(copies * weights, right)
            information[rows, columns], information[columns, rows] = block, block.T
    return np.vstack([score, information])
