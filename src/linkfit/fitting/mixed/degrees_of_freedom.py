"""Denominator degrees of freedom for mixed models: Satterthwaite's, and between-within."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.engine.block_cholesky import per_level
from linkfit.fitting.maximize import Solution
from linkfit.fitting.mixed.laplace import IndependentRows
from linkfit.fitting.mixed.linear import LinearEvaluation, LinearLikelihood
from linkfit.fitting.mixed.search import MixedMaximum
from linkfit.fitting.notes import Note
from linkfit.messages import mention

_MOST_GROUP_LEVEL = (
    0.15  # coefficients for each group: at 0.2, tests reject about 10% of true nulls
)

FEW_GROUPS = 30
"""With fewer levels than this in any grouping, a non-linear model's tests are t, not z."""


@dataclass(frozen=True)
class SatterthwaiteDf:
    """Satterthwaite's approximation for a linear mixed model, as in lmerTest.

    An estimate's variance is taken to be a scaled chi-square, with the variance that the delta
    method gives it from the observed information of the variance parameters.
    """

    root: Floats
    """A root of the coefficients' covariance."""

    source: MixedMaximum | Floats
    """The `slopes`, or the maximum from which they are found when they are first needed."""

    most: float

    @cached_attribute
    def slopes(self) -> Floats:
        """How the whitened covariance changes along each standard error of the variances."""
        if not isinstance(maximum := self.source, MixedMaximum):
            return maximum
        likelihood, found = maximum.likelihood, maximum.evaluation
        assert isinstance(likelihood, LinearLikelihood) and isinstance(found, LinearEvaluation)
        with np.errstate(all="ignore"):
            changes = np.tensordot(maximum.root.T, likelihood.information_slopes(found), 1)
        return np.asarray(self.root.T @ changes @ self.root)

    def single(self, jacobian: Floats) -> Floats:
        """The degrees of freedom of each row's linear function of the coefficients."""
        return self._of_whitened(jacobian[:, : len(self.root)] @ self.root)

    def f_test(self, constraints: Floats) -> tuple[float, float]:
        """Match the mean of the sum of squared t statistics (Fai and Cornelius, 1996).

        Those are taken along the axes of the covariance's own variability, so that the result does
        not depend on how the constraints are written.
        """
        basis = np.linalg.qr((constraints[:, : len(self.root)] @ self.root).T).Q
        slopes = basis.T @ self.slopes @ basis
        df = self._of_whitened((basis @ np.linalg.eigh((slopes @ slopes).sum(axis=0))[1]).T)
        if df.min() <= 2:
            return 1.0, float(df.min())
        return 1.0, float(2 + len(df) / np.sum(1 / (df - 2)))

    def summarised(self) -> "SatterthwaiteDf":
        """The same, without the likelihood."""
        return SatterthwaiteDf(self.root, self.slopes, self.most)

    @np.errstate(all="ignore")
    def _of_whitened(self, rows: Floats) -> Floats:
        units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        variance = sum((units @ slope * units).sum(axis=1) ** 2 for slope in self.slopes)
        return np.where(rows.any(axis=1), np.minimum(2 / variance, self.most), self.most)


@dataclass(frozen=True)
class BetweenWithinDf:
    """Between-within degrees of freedom (Schluchter and Elashoff, 1990).

    A column is between groups if their effects could stand in for it: if it is constant within each
    level, or has a random slope. Its degrees of freedom then come from the number of levels, and
    otherwise from the number of rows. An estimate has the fewest of the coefficients that it uses.
    """

    by_column: Floats

    loadings: Floats
    """It takes a slope in the parameters to those in each column's coefficient, per its error."""

    @staticmethod
    def of(solution: Solution, parts: Sequence[IndependentRows], root: Floats) -> "BetweenWithinDf":
        """Classify the columns of a fit, given a root of its parameters' covariance."""
        layout, groupings = solution.layout, solution.model.design.groupings
        kept, sizes = list(layout.bases["mean"].kept), [each.size for each in groupings]
        between = _spanned_columns(parts)[:, kept]
        constant = _spanned_columns(parts, slopes=False)[:, kept]
        observations, cells = solution.model.totals.observations, parts[0].z.pattern.cells
        outer: list[int | None] = [None] * len(groupings)
        for g, h in sorted(permutations(range(len(sizes)), 2), key=lambda pair: sizes[pair[1]]):
            if sizes[h] < sizes[g] == len((cells.get((g, h)) or cells[h, g]).first):
                outer[g] = h
        limits = []
        for g, (grouping, parent) in enumerate(zip(groupings, outer, strict=True)):
            own, above = (
                (between[g], 0)
                if parent is None
                else (between[g] & ~between[parent], sizes[parent])
            )
            # The constant columns all compete with the intercepts; the others share the slopes.
            level = np.count_nonzero(own & constant[g])
            slopes = max(len(grouping.columns) - (between[g] & constant[g]).any(), 1)
            spent = max(level, np.ceil((own.sum() - level) / slopes))
            limits.append(max(sizes[g] - above - spent, 1))
        within = max(observations - max(sizes) - (layout.size - between.any(axis=0).sum()), *limits)
        by_column = np.full(layout.size, float(within))
        by_column[: len(kept)] = np.where(between, np.array(limits)[:, None], within).min(axis=0)

        bases = (layout.bases.get(each.part or "") for each in layout.family.predictors)
        to_raw = block_diag(*(b.transform[list(b.kept)] if b else np.ones((1, 1)) for b in bases))
        return BetweenWithinDf(
            by_column, np.linalg.inv(to_raw) * np.linalg.norm(to_raw @ root, axis=1)
        )

    def single(self, jacobian: Floats) -> Floats:
        """The degrees of freedom of each row's linear function of the parameters."""
        shares = np.abs(jacobian[:, : len(self.loadings)] @ self.loadings)
        most = self.by_column.max(initial=1)
        used = shares > 1e-8 * shares.max(axis=1, keepdims=True, initial=0)
        return np.where(used, self.by_column, most).min(axis=1, initial=most)

    def f_test(self, constraints: Floats) -> tuple[float, float]:
        """A joint test has the fewest degrees of freedom of its constraints."""
        return 1.0, float(self.single(constraints).min())

    def summarised(self) -> Self:
        """The same, since it is quick already."""
        return self


def group_level_notes(solution: Solution, parts: Sequence[IndependentRows]) -> Iterator[Note]:
    """Advise where so many coefficients are constant within groups that the variance is too low.

    Maximum likelihood takes them as known, and so loses about their share of the groups from it.
    """
    kept, groupings = list(solution.layout.bases["mean"].kept), solution.model.design.groupings
    if len(kept) < _MOST_GROUP_LEVEL * min(each.size for each in groupings):
        return
    counts = _spanned_columns(parts, slopes=False)[:, kept].sum(axis=1)
    for grouping, count in zip(groupings, counts, strict=True):
        if count > 1 and count >= _MOST_GROUP_LEVEL * grouping.size:
            yield Note(
                f"{count} coefficients are constant within the {grouping.size} levels of "
                f"{grouping.name!r}. Maximum likelihood then underestimates the variance between "
                "them, and their tests reject too often. Use fewer such terms, or "
                f"{mention('bayes', python='lf.bayes_glm')}."
            )


def _spanned_columns(parts: Sequence[IndependentRows], *, slopes: bool = True) -> Booleans:
    """Which raw columns of the main formula each grouping's effects span, or its intercepts."""
    explained, squares = [], []
    for part in parts:
        batch, z = part.batch, part.z
        if not slopes:
            z = replace(z, columns=[np.ones_like(each) for each in z.columns])
        raw, copies = type(batch.matrices[0])(batch.rows.parts["mean"]), batch.outcome.copies
        cross, own = z.cross(copies), []
        for g, products in enumerate(z.cross_fixed(copies, raw)):
            inverse: Floats = np.linalg.pinv(cross[g, g].T, 1e-12, hermitian=True).T.astype(float)
            own.append((products * per_level(inverse, products)).sum(axis=(0, 2)))
        explained.append(own)
        squares.append(raw.cross(copies, raw).diagonal())
    return np.asarray(np.sum(explained, axis=0) >= (1 - 1e-11) * np.sum(squares, axis=0))
