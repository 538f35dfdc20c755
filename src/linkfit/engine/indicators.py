"""Least squares on the dummy columns ``D`` of several sets of levels, which are never written out.

The block of ``D'WD`` that belongs to one set is diagonal. So the largest set is eliminated exactly,
and the Schur complement of the others is solved by preconditioned conjugate gradients. That system
is singular, as the sets share a constant, but any solution gives the same fitted values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, combinations, pairwise, starmap
from typing import Any

import numpy as np
import scipy  # whose sparse parts are then loaded only when they are used
from scipy.linalg import lapack

from linkfit import limits
from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.data.source import threaded_map
from linkfit.errors import ConvergenceError

PRECISE = 1e-10
"""The residual of a precise solution, beside the size of what is regressed."""

_COMPILED_ROWS = 100_000
_CHEAP_PRODUCTS = 40  # for each row, up to which the Schur complement is worth forming
_PIECES = 4  # of its rows, which threads form at once
_PATIENCE = 1_000  # iterations, after which a sparse factor becomes the preconditioner
_MOST_FACTORED = 10_000  # levels, unless they form little more than chains
_MOST_ITERATIONS = 20_000


@dataclass(frozen=True, eq=False)
class Indicators:
    """The matrix ``D``. A vector of effects has the levels of each set in turn."""

    codes: Sequence[Integers]
    """Each row's level in each set."""

    sizes: Sequence[int]
    """The number of levels in each set. Some may have no rows."""

    threads: int | None = 1

    @cached_attribute
    def spans(self) -> list[slice]:
        """Where each set lies in a vector of effects."""
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    @cached_attribute
    def by_size(self) -> list[int]:
        """The sets, from the largest to the smallest."""
        return sorted(range(len(self.sizes)), key=lambda k: -self.sizes[k])

    def take(self, rows: Booleans | Integers) -> "Indicators":
        """Select rows, keeping every level."""
        return Indicators([codes[rows] for codes in self.codes], self.sizes, self.threads)

    def times(self, effects: Floats) -> Floats:
        """``D @ effects``."""
        total = effects[self.spans[0]].take(self.codes[0])
        for span, codes in zip(self.spans[1:], self.codes[1:], strict=True):
            total += effects[span].take(codes)
        return total

    def sum_by(self, k: int, values: Floats | None = None) -> Floats:
        """The total at each level of one set; by default, of its rows."""
        return np.asarray(np.bincount(self.codes[k], values, self.sizes[k]), float)

    def sums(self, values: Floats | None = None) -> Floats:
        """``D.T @ values``."""
        return np.concatenate([self.sum_by(k, values) for k in range(len(self.sizes))])

    def crossed(self, j: int, k: int, weights: Floats) -> Any:
        """The block of ``D'WD`` for two sets."""
        places = self.codes[j].astype(np.int32), self.codes[k].astype(np.int32)
        return scipy.sparse.csr_array((weights, places), (self.sizes[j], self.sizes[k]))

    def rank(self) -> tuple[int, bool]:
        """The rank of ``D``, and whether that is exact rather than an upper bound.

        Two sets lose one level for each connected component of the graph that their rows form.
        More have no such rule, so their Schur complement is factorised if it is small enough.
        """
        used = [int(np.count_nonzero(self.sum_by(k))) for k in self.by_size]
        if len(used) > 2 and sum(used[1:]) <= limits.EXACT_RANK:
            return used[0] + WeightedIndicators(self, np.ones(len(self.codes[0]))).rank(), True
        redundant = (
            max(np.sum(np.bincount(self.components(j, k)) > 1) for j in self.by_size[:place])
            for place, k in enumerate(self.by_size[1:], 1)
        )
        return int(sum(used) - sum(redundant)), len(used) <= 2

    @cached_attribute
    def has_sparse_complement(self) -> bool:
        """Whether the levels of the largest set each meet few others, as workers meet few firms."""
        first, *others = self.by_size
        links = threaded_map(partial(self.cells, first), others, self.threads)
        met = sum(np.diff(each.indptr).astype(float) for each in links)
        return bool(np.square(met).sum() <= _CHEAP_PRODUCTS * len(self.codes[0]))

    def components(self, j: int, k: int) -> Integers:
        """The connected component of each level of one set, and then of another."""
        cells, size = self.cells(j, k), self.sizes[j] + self.sizes[k]
        ends = np.pad(cells.indptr, (0, self.sizes[k]), "edge")
        graph = scipy.sparse.csr_array(
            (cells.data, cells.indices + self.sizes[j], ends), (size, size)
        )
        return np.asarray(scipy.sparse.csgraph.connected_components(graph, connection="weak")[1])

    def cells(self, j: int, k: int) -> Any:
        """The number of rows for each pair of levels of two sets."""
        known = vars(self).setdefault("_known_cells", {})
        if (j, k) not in known:
            known[j, k] = self.crossed(j, k, np.ones(len(self.codes[0])))
        return known[j, k]

    @cached_attribute
    def rest(self) -> "Indicators":
        """All the sets but the largest."""
        others = self.by_size[1:]
        return Indicators([self.codes[k] for k in others], [self.sizes[k] for k in others])

    @cached_attribute
    def compiled(self) -> Callable[..., tuple[Floats, Floats]] | None:
        """`WeightedIndicators.eliminate` as a kernel, if there are rows enough to repay it."""
        if len(self.codes[0]) < _COMPILED_ROWS:
            return None
        from linkfit.engine.indicator_kernels import eliminate

        pairs = zip(self.rest.codes, self.rest.spans, strict=True)
        others = tuple(codes.astype(np.uint32) + np.uint32(span.start) for codes, span in pairs)
        return partial(eliminate, self.codes[self.by_size[0]].astype(np.uint32), others)


class WeightedIndicators:
    """The normal equations ``D'WD @ effects = D' @ values``, for weights of 0 or more."""

    def __init__(self, indicators: Indicators, weights: Floats) -> None:
        self.indicators, self.weights = indicators, weights
        self._first, *self._others = indicators.by_size
        self._inverse = _reciprocal(indicators.sum_by(self._first, weights))
        if self._others:
            self._totals = indicators.rest.sums(weights)
            self._is_formed = indicators.has_sparse_complement
            self._scaling = _reciprocal(self._diagonal if self._is_formed else self._totals)

    def solve(self, values: Floats, tolerance: float, share: float = 0.0) -> Floats:
        """Solve until the residual is within a ``tolerance``, or a ``share`` of what it was.

        It is measured as the norm of a weighted fit would be. ``values`` include their weights.
        """
        if not self._others:
            return self._inverse * self.indicators.sums(values)
        spans, effects = self.indicators.spans, np.empty(self.indicators.spans[-1].stop)
        means, right = self.eliminate(values, np.zeros(len(self._totals)))
        rest = self._iterate(right, tolerance, share)
        effects[spans[self._first]] = self.eliminate(values, rest)[0] if rest.any() else means
        for k, span in zip(self._others, self.indicators.rest.spans, strict=True):
            effects[spans[k]] = rest[span]
        return effects

    def eliminate(self, values: Floats | None, rest: Floats) -> tuple[Floats, Floats]:
        """Given the other sets' effects: the largest set's, and the others' sums of residuals."""
        indicators, weights = self.indicators, self.weights
        if indicators.compiled:
            return indicators.compiled(weights, self._inverse, values, rest)
        left = (0.0 if values is None else values) - weights * indicators.rest.times(rest)
        means = self._inverse * indicators.sum_by(self._first, left)
        return means, indicators.rest.sums(left - weights * means[indicators.codes[self._first]])

    def demean(self, column: Floats, precision: float = PRECISE) -> Floats:
        """Replace a column by its residuals, in place, and return the effects taken out.

        If little is left, it is demeaned again, so that the residuals are precise in themselves.
        """
        effects, weighted = np.zeros(self.indicators.spans[-1].stop), self.weights * column
        size = float(weighted @ column) ** 0.5
        for _ in range(3):
            effects += (change := self.solve(weighted, precision * size))
            column -= self.indicators.times(change)
            np.multiply(self.weights, column, out=weighted)
            size, before = float(weighted @ column) ** 0.5, size
            if size >= 1e-2 * before:
                break
        return effects

    def rank(self) -> int:
        """The rank of the Schur complement."""
        if not len(used := np.flatnonzero(self._diagonal)):
            return 0
        scale = scipy.sparse.diags_array(self._totals[used] ** -0.5)
        matrix = (scale @ self._complement[used][:, used] @ scale).toarray(order="F")
        return int(lapack.dpstrf(matrix, tol=1e-11, overwrite_a=True)[2])

    def _times(self, rest: Floats) -> Floats:
        return self._complement @ rest if self._is_formed else -self.eliminate(None, rest)[1]

    @cached_attribute
    def _complement(self) -> Any:
        others, crossed = self._others, self.indicators.cells
        if (self.weights != 1).any():
            crossed = partial(self.indicators.crossed, weights=self.weights)
        links = scipy.sparse.hstack([crossed(self._first, k) for k in others], "csr")
        links.data = links.data * np.repeat(np.sqrt(self._inverse), np.diff(links.indptr))
        blocks = np.full((len(others),) * 2, None)
        for a, span in enumerate(self.indicators.rest.spans):
            blocks[a, a] = scipy.sparse.diags_array(self._totals[span], format="csr")
        for a, b in combinations(range(len(others)), 2):
            blocks[a, b] = crossed(others[a], others[b])
            blocks[b, a] = blocks[a, b].T.tocsr()
        own, transposed = scipy.sparse.block_array(blocks, format="csr"), links.T.tocsr()
        shares = np.linspace(0, transposed.nnz, _PIECES + 1)[1:-1]
        ends = pairwise([0, *transposed.indptr.searchsorted(shares), own.shape[0]])
        pieces = threaded_map(
            lambda rows: own[rows] - transposed[rows] @ links,
            starmap(slice, ends),
            self.indicators.threads,
        )
        return scipy.sparse.vstack(list(pieces), "csr")

    @cached_attribute
    def _diagonal(self) -> Floats:
        """That of the complement. It is 0 for a level that the largest set determines."""
        diagonal = self._complement.diagonal()
        return np.where(diagonal > 1e-12 * self._totals, diagonal, 0.0)

    def _iterate(self, right: Floats, tolerance: float, share: float) -> Floats:
        goal = max(tolerance**2, share**2 * float(right**2 @ self._scaling))
        solution, direction, previous = np.zeros(len(right)), np.zeros(len(right)), np.inf
        solve_roughly: Callable[[Floats], Floats] | None = None
        for iteration in range(_MOST_ITERATIONS):
            scaled = self._scaling * right
            if (size := float(right @ scaled)) <= goal:
                return solution
            if iteration == _PATIENCE and (solve_roughly := self._factor):
                previous = np.inf
            if solve_roughly:
                size = float(right @ (scaled := solve_roughly(right)))
            direction = scaled + size / previous * direction
            image = self._times(direction)
            if not (curvature := float(direction @ image)) > 0:
                break
            solution += size / curvature * direction
            right, previous = right - size / curvature * image, size
        raise ConvergenceError(
            f"The absorbed effects did not converge in {iteration + 1:,} iterations, so there are "
            "no estimates to report. Few rows connect their levels, or the rows' weights differ "
            "by many orders of magnitude. Absorb fewer sets, or coarser ones."
        )

    @cached_attribute
    def _factor(self) -> Callable[[Floats], Floats] | None:
        """A direct solver, for the long chains of levels along which iterations are slow."""
        size = len(self._totals)
        is_chain = self.indicators.has_sparse_complement and self._complement.nnz <= 8 * size
        if size > _MOST_FACTORED and not is_chain:
            return None
        ridge = scipy.sparse.diags_array(np.where(self._diagonal > 0, 1e-11 * self._totals, np.inf))
        matrix = (self._complement + ridge.minimum(1e150)).tocsc()
        solve: Callable[[Floats], Floats] = scipy.sparse.linalg.splu(
            matrix, "MMD_AT_PLUS_A", 0.0
        ).solve
        return solve


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 1e-300)
