"""Working correlations: how each is estimated, and how it is taken out of a cluster's rows.

Each is fitted by least squares to the products of two standardised residuals of one cluster, as in
geepack. To whiten a cluster's rows is to multiply them by an inverse square root of their
correlation matrix, which leaves them uncorrelated if that matrix is right.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from math import nan
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.errors import ConvergenceError
from linkfit.fitting.gee.clusters import Clusters
from linkfit.messages import mention

if TYPE_CHECKING:
    from scipy.sparse import coo_array

Residuals: TypeAlias = Callable[[Clusters], Floats]
"""A function that gives each row's residual, scaled so that their mean square is 1."""

_SINGULAR = 1e-10  # an eigenvalue of a correlation matrix that is only rounding error


class Independence:
    """No correlation. The other structures extend this one."""

    description: ClassVar[str] = "an independence"
    needs_time: ClassVar[bool] = False

    def __init__(self, clusters: Source[Clusters]) -> None:
        self.clusters = clusters

    @property
    def names(self) -> list[str]:
        """The name of each parameter."""
        return []

    def advice(self) -> Iterator[str]:
        """Notes for the summary."""
        yield from ()

    def estimate(self, residuals: Residuals) -> Floats:
        """The parameters, or an error if they are not those of a correlation matrix."""
        return np.zeros(0)

    def whiten(self, chunk: Clusters, alpha: Floats, values: Floats) -> Floats:
        """Whiten some variables, which are in rows, with a column for each row of the chunk."""
        return values


class Exchangeable(Independence):
    """One correlation between any two rows of a cluster."""

    description = "an exchangeable"

    @property
    def names(self) -> list[str]:
        return ["alpha"]

    def estimate(self, residuals: Residuals) -> Floats:
        def sums(chunk: Clusters) -> Floats:
            own = np.array([residuals(chunk), np.ones(len(chunk.keys))])
            return np.sum(chunk.totals(own) ** 2 - chunk.totals(own**2), axis=1)

        alpha = np.divide(*self.clusters.sum(sums))
        largest: float = max(self.clusters.each(lambda chunk: float(chunk.sizes.max())))
        if not min(1 - alpha, 1 + (largest - 1) * alpha) > _SINGULAR:
            raise _impossible(
                f"The exchangeable correlation is estimated at {alpha:.3g}, but in a cluster of "
                f"{largest:,.0f} rows it must lie between {-1 / (largest - 1):.3g} and 1."
            )
        return np.array([alpha])

    def whiten(self, chunk: Clusters, alpha: Floats, values: Floats) -> Floats:
        taken = 1 - np.sqrt((1 - alpha) / (1 + (chunk.sizes - 1) * alpha))
        means = np.repeat(chunk.totals(values) * taken / chunk.sizes, chunk.lengths, axis=1)
        return (values - means) / np.sqrt(1 - alpha)


class _Timed(Independence):
    """A correlation that depends on the times of two rows."""

    needs_time = True

    def __init__(self, clusters: Source[Clusters]) -> None:
        super().__init__(clusters)
        self.times = clusters.first().times
        self.check_size()
        self.counts = self.products(lambda chunk: np.ones(len(chunk.keys)))

    def check_size(self) -> None:
        """Refuse more times than can be handled."""
        pairs = self.clusters.sum(lambda chunk: float(chunk.sizes @ (chunk.sizes - 1)))
        limits.check(
            min(pairs, len(self.times) ** 2) / 2,
            limits.TIME_PAIRS,
            "The clusters have {} pairs of times",
            f"Use {mention('correlation', 'exchangeable')}, or fewer times.",
        )

    def products(self, residuals: Residuals) -> "coo_array":
        """`Clusters.products` of the residuals, over all the clusters."""
        return self.clusters.sum(lambda chunk: chunk.products(residuals(chunk))).tocoo()


class Autoregressive(_Timed):
    """A correlation of ``alpha ** lag``, where the lag is the difference of two times."""

    description = "an AR(1)"

    @property
    def names(self) -> list[str]:
        return ["alpha"]

    def estimate(self, residuals: Residuals) -> Floats:
        lags = np.unique(self._lags(self.counts))
        counts, sums = (
            np.bincount(lags.searchsorted(self._lags(each)), each.data, len(lags)).astype(float)
            for each in (self.counts, self.products(residuals))
        )
        fits = [(*_fit_decay(lags, counts, sums * sign**lags), sign) for sign in (1.0, -1.0)]
        _, size, sign = min(fits, key=lambda each: each[0])
        if size == 1:
            raise _impossible(f"The AR(1) correlation is estimated at {sign:g} or beyond.")
        return np.array([sign * size])

    def whiten(self, chunk: Clusters, alpha: Floats, values: Floats) -> Floats:
        carried = alpha ** np.abs(np.diff(self.times[chunk.occasions], prepend=0))
        carried[chunk.starts] = 0
        return (values - carried * np.roll(values, 1, axis=1)) / np.sqrt(1 - carried**2)

    def _lags(self, pairs: "coo_array") -> Floats:
        lags: Floats = self.times[pairs.col] - self.times[pairs.row]
        return lags


class Unstructured(_Timed):
    """A correlation for each pair of times. It is NaN if no cluster has both."""

    description = "an unstructured"

    @property
    def names(self) -> list[str]:
        return [f"{first:.0f}:{second:.0f}" for first, second in combinations(self.times, 2)]

    def advice(self) -> Iterator[str]:
        count, wanted = self.clusters.sum(lambda chunk: len(chunk.starts)), 10 * len(self.times)
        if count < wanted:
            yield (
                f"An unstructured correlation of {len(self.times)} times needs about {wanted} "
                f"clusters, and there are {count}. Standard errors ignore its own uncertainty, and "
                f"may be too small. {mention('correlation', 'ar1')} or 'exchangeable' is safer."
            )

    def check_size(self) -> None:
        limits.check(
            len(self.times),
            limits.UNSTRUCTURED_TIMES,
            "An unstructured correlation has a value for every two times, and there are {} times",
            f"Number the visits, or use {mention('correlation', 'ar1')}.",
        )

    def estimate(self, residuals: Residuals) -> Floats:
        upper = np.triu_indices(len(self.times), 1)
        counts = self.counts.toarray()[upper]
        sums: Floats = self.products(residuals).toarray()[upper]
        return sums / np.where(counts > 0, counts, nan)

    def whiten(self, chunk: Clusters, alpha: Floats, values: Floats) -> Floats:
        matrix, whitened = np.eye(len(self.times)), np.empty_like(values)
        matrix.T[np.triu_indices(len(matrix), 1)] = alpha  # only the lower triangle is read
        bits = np.add.reduceat(1 << chunk.occasions.astype(np.uint64), chunk.starts)
        for length in np.unique(chunk.lengths):
            rows = chunk.starts[chunk.lengths == length, None] + np.arange(length)
            _, first, pattern = np.unique(
                bits[chunk.lengths == length], return_index=True, return_inverse=True
            )
            own = chunk.occasions[rows[first]]
            sizes, axes = np.linalg.eigh(matrix[own[:, :, None], own[:, None, :]])
            if not sizes.min() > _SINGULAR:
                raise _impossible(
                    f"The {np.isfinite(alpha).sum():,} unstructured correlations, each estimated "
                    "from its own pairs of rows, do not make a correlation matrix. That happens "
                    "with few clusters, many missing visits, or a variance that changes with time.",
                    f"Try {mention('correlation', 'ar1')} or 'exchangeable'",
                )
            roots = (axes / np.sqrt(sizes[:, None, :]))[pattern]
            whitened[:, rows] = (values[:, rows].swapaxes(0, 1) @ roots).swapaxes(0, 1)
        return whitened


STRUCTURES: dict[str, type[Independence]] = {
    "independence": Independence,
    "exchangeable": Exchangeable,
    "ar1": Autoregressive,
    "unstructured": Unstructured,
}


def _fit_decay(lags: Floats, counts: Floats, sums: Floats) -> tuple[float, float]:
    """Fit ``alpha ** lag`` to each lag's mean product, for an ``alpha`` from 0 to 1.

    Returns the sum of squares, less a constant, and ``alpha``. There may be several local minima,
    and the times may be in any unit, so the search is over a wide grid of rates of decay.
    """
    from scipy.optimize import brentq

    def squares(rate: float) -> float:
        fitted = np.exp(-rate * lags)
        return float(fitted @ (counts * fitted - 2 * sums))

    def slope(rate: float) -> float:
        fitted = np.exp(-rate * lags)
        return float(lags * fitted @ (sums - counts * fitted))

    grid = np.geomspace(_SINGULAR / lags[0], 40 / lags[0], 120)
    rising = np.array([slope(rate) > 0 for rate in grid])
    minima = (
        brentq(slope, *grid[j : j + 2], xtol=1e-300)
        for j in np.flatnonzero(rising[1:] & ~rising[:-1])
    )
    rate = min([np.inf, 0.0, *minima], key=squares)
    return squares(rate), float(np.exp(-rate))


def _impossible(finding: str, remedy: str = "Use a simpler structure") -> ConvergenceError:
    return ConvergenceError(
        f"{finding} {remedy}. {mention('correlation', 'independence')} always serves, and its "
        "standard errors still allow for any correlation within clusters."
    )
