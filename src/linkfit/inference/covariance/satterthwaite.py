"""Satterthwaite's degrees of freedom for clustered tests (Bell and McCaffrey, 2002).

An estimated variance is matched to the chi-square that has its mean and variance when the model's
own variance is right. An estimated covariance of several contrasts is matched to a Wishart in the
same way, which gives Hotelling's test (Pustejovsky and Tipton, 2018).

With ``B`` for a cluster's leverage and ``T = B / sqrt(1 - B)``, the corrected scores of clusters g
and h have the covariance ``B[g]`` if they are the same, and otherwise ``-T[g] @ T[h]``. Everything
follows from that, since the variance of a sum of squares is twice the sum of squared covariances.

Estimators other than CR2 are also biased downwards, by a factor that the leverages give. Where that
would make a test reject too often, its degrees of freedom are reduced to compensate.

Below, ``hypotheses`` has the shape (hypotheses, contrasts, parameters). The contrasts of each
hypothesis are orthonormal, in the coordinates where the information is the identity.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import isqrt

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.clusters import Leverages, summarise_leverages, total_leverage
from linkfit.inference.covariance.scores import ClusterDimension

MOST_FOR_MOMENTS = 16
"""The most parameters for `CovarianceMoments`, whose size grows as their fourth power."""

MOST_REJECTED = 0.06
"""The highest type I error rate allowed to a test at the nominal 5% level."""

_BLOCK = 2**21  # cells of work at a time
_MOST_WORK = 2e10  # multiplications for one joint test


@dataclass(frozen=True)
class Satterthwaite:
    """The degrees of freedom of any estimate: the minimum over the dimensions of clustering."""

    dimensions: tuple["DimensionDf", ...]

    @staticmethod
    def of(fit: Fit, bread: Floats, dimensions: Iterable[ClusterDimension]) -> "Satterthwaite":
        """Compute it for a fit, given a square root of the inverse information."""
        return Satterthwaite(
            tuple(DimensionDf.of(fit, bread, dimension) for dimension in dimensions)
        )

    def single(self, jacobian: Floats) -> Floats:
        """The degrees of freedom of each row's linear function of the parameters."""
        found = np.full(len(jacobian), np.nan)
        usable = np.flatnonzero(np.isfinite(jacobian).all(axis=1))
        for rows in np.array_split(usable, len(usable) * 256 // _BLOCK + 1):
            each = [
                dimension.df(_unit_rows(jacobian[rows] @ dimension.root)[:, None])
                for dimension in self.dimensions
            ]
            found[rows] = np.min(each, axis=0)
        return found

    def joint(self, constraints: Floats) -> float:
        """The Wishart degrees of freedom for a joint test of independent linear functions."""
        bases = (
            np.linalg.qr((constraints @ dimension.root).T).Q.T for dimension in self.dimensions
        )
        return float(
            min(
                dimension.df(each[None])[0]
                for dimension, each in zip(self.dimensions, bases, strict=True)
            )
        )

    def f_test(self, constraints: Floats) -> tuple[float, float]:
        """The factor and denominator degrees of freedom of Hotelling's test."""
        df = self.joint(constraints)
        denominator_df = df - len(constraints) + 1
        return denominator_df / df, denominator_df

    def summarised(self) -> "Satterthwaite":
        """Drop the leverages of single clusters, leaving sums that are quick and can be saved."""
        return Satterthwaite(
            tuple(
                replace(dimension, variability=replace(dimension.variability, exact=None))
                if isinstance(dimension.variability, DfBound)
                else dimension
                for dimension in self.dimensions
            )
        )


@dataclass(frozen=True)
class DimensionDf:
    """Satterthwaite's degrees of freedom for one dimension of clustering."""

    units: int

    most: float
    """The upper limit, reached if all units are alike: the units minus the strata."""

    root: Floats
    """A square root of the inverse information, without directions that one unit determines."""

    mean: Floats
    """The expected value of the estimated covariance. It is the identity if that is unbiased."""

    variability: "CovarianceMoments | DfBound"

    @staticmethod
    def of(fit: Fit, bread: Floats, dimension: ClusterDimension) -> "DimensionDf":
        """Compute it for a fit, given a square root of the inverse information."""
        units, most, scale = dimension.units, dimension.df, dimension.scale
        combinations, leverage_sum = fit.coefficients.combinations, total_leverage(fit, bread)
        on_cluster = fit.model.rows.on_cluster

        def summary(leverages: Leverages) -> DimensionDf:
            root, mean = bread @ leverages.estimable, np.eye(len(leverage_sum))
            if scale is not None:
                mean += scale * leverages.expected_meat() - leverage_sum
            if len(mean) <= MOST_FOR_MOMENTS:
                return DimensionDf(units, most, root, mean, CovarianceMoments.of(leverages))
            bound = DfBound.of(leverages, _unit_rows(combinations @ root))
            exact = None if on_cluster else partial(_affordable_df, leverages)
            return DimensionDf(units, most, root, mean, replace(bound, exact=exact))

        found = summarise_leverages(fit, bread, dimension, summary)
        if on_cluster and isinstance(bound := found.variability, DfBound):
            exact = partial(_df_on_workers, fit, bread, dimension)
            return replace(found, variability=replace(bound, exact=exact))
        return found

    def df(self, hypotheses: Floats) -> Floats:
        """The degrees of freedom of each hypothesis."""
        count = hypotheses.shape[1]
        centring = 1 / self.most - 1 / (self.units - 1)  # the cost of centring within strata
        df = (1 / (1 / self.variability.df(hypotheses) + centring)).clip(1, self.most)
        bias = np.einsum("ijk,ijk->i", hypotheses @ self.mean, hypotheses) / count
        return np.minimum(df, _bias_adjusted_df(bias, df, count))


@dataclass(frozen=True)
class CovarianceMoments:
    """The covariance between every two entries of the estimated covariance matrix.

    It gives exact degrees of freedom in a time that does not depend on the number of clusters.
    """

    matrix: Floats
    """It has a row and a column for each entry of an upper triangle."""

    @staticmethod
    def of(leverages: Leverages) -> "CovarianceMoments":
        """Compute the moments from the clusters' leverages."""
        values, size = leverages.values, leverages.values.shape[1]

        def kronecker(eigenvalues: Floats) -> Floats:
            """The sum over the clusters of a matrix's Kronecker product with itself."""
            flat = leverages.matrices(eigenvalues).reshape(len(values), size**2)
            products = (flat.T * leverages.counts @ flat).reshape((size,) * 4)
            return products.transpose(0, 2, 1, 3).reshape(size**2, size**2)

        across = kronecker(_cross_eigenvalues(values))
        whole = across @ across + kronecker(values) - kronecker(_cross_eigenvalues(values) ** 2)
        whole, (j, k) = whole.reshape((size,) * 4), np.triu_indices(size)
        matrix = whole[j, k][:, j, k] + whole[j, k][:, k, j]
        return CovarianceMoments(np.ascontiguousarray(matrix + matrix.T) / 2)

    def df(self, hypotheses: Floats) -> Floats:
        """The degrees of freedom of each hypothesis."""
        count, (j, k) = hypotheses.shape[1], np.triu_indices(isqrt(2 * len(self.matrix)))
        variance = np.zeros(len(hypotheses))
        for s, t in zip(*np.triu_indices(count), strict=True):
            left, right = hypotheses[:, s], hypotheses[:, t]
            entry = (left[:, j] * right[:, k] + left[:, k] * right[:, j]) / (1 + (j == k))
            variance += (1 + (s != t)) * np.einsum("ij,ij->i", entry @ self.matrix, entry)
        return count * (count + 1) / variance.clip(1e-300)


@dataclass(frozen=True)
class DfBound:
    """For wider models: each coefficient's df, and a lower bound for contrasts.

    The bound is ``1 / (c @ sum(T @ T) @ c)``. It is exact for clusters that are all alike.
    """

    matrix: Floats

    coefficients: Floats
    """A unit vector in the direction of each coefficient."""

    coefficient_df: Floats

    exact: Callable[[Floats], Floats] | None = None
    """If given, it replaces the bound wherever its result is not NaN. It cannot be saved."""

    @staticmethod
    def of(leverages: Leverages, coefficients: Floats) -> "DfBound":
        """Compute the bound from the clusters' leverages."""
        df = _exact_df(leverages, coefficients[:, None])
        df = np.minimum(df, 1 / leverages.concentrations.clip(1e-300))
        return DfBound(leverages.total(_cross_eigenvalues(leverages.values) ** 2), coefficients, df)

    def df(self, hypotheses: Floats) -> Floats:
        """The degrees of freedom of each hypothesis."""
        count = hypotheses.shape[1]
        df = count / np.einsum("ijk,ijk->i", hypotheses @ self.matrix, hypotheses).clip(1e-300)
        known = np.zeros(len(hypotheses), dtype=bool)
        if count == 1:
            cosines = np.abs(hypotheses[:, 0] @ self.coefficients.T)
            known = cosines.max(axis=1) > 1 - 1e-12
            df[known] = self.coefficient_df[cosines[known].argmax(axis=1)]
        if self.exact is not None and not known.all():
            exact = self.exact(hypotheses[~known])
            df[~known] = np.where(np.isnan(exact), df[~known], exact)
        return df


def _affordable_df(leverages: Leverages, hypotheses: Floats) -> Floats:
    """Exact degrees of freedom; NaN for a joint test so large that they would take too long."""
    _, count, size = hypotheses.shape
    if (len(leverages.counts) * count) ** 2 * size >= _MOST_WORK:
        return np.full(len(hypotheses), np.nan)
    return _exact_df(leverages, hypotheses)


def _df_on_workers(
    fit: Fit, bread: Floats, dimension: ClusterDimension, hypotheses: Floats
) -> Floats:
    """The same in one more pass, since the leverages of single clusters stay on Dask's workers."""
    return summarise_leverages(
        fit, bread, dimension, partial(_affordable_df, hypotheses=hypotheses)
    )


def _bias_adjusted_df(bias: Floats, df: Floats, count: int) -> Floats:
    """The degrees of freedom that hold a biased test's type I error rate to `MOST_REJECTED`.

    The test has ``count`` contrasts. Its estimated covariance has ``df`` degrees of freedom, and an
    expected value of ``bias`` times the true covariance.
    """
    grid, usual, lenient = _critical_values(count)
    needed = np.interp(-np.log(df), grid, lenient) - np.log(bias.clip(1e-300))
    return np.exp(-np.interp(needed, usual, grid, left=-np.inf))


@lru_cache
def _critical_values(count: int) -> tuple[Floats, Floats, Floats]:
    """The logarithms of 1 / df, and of Hotelling's critical values at 5% and at `MOST_REJECTED`."""
    denominators = np.geomspace(1e6, 1, 1000)
    df = denominators + count - 1
    usual, lenient = (
        np.log(df / denominators * special.fdtri(count, denominators, 1 - size))
        for size in (0.05, MOST_REJECTED)
    )
    return -np.log(df), usual, lenient


def _exact_df(leverages: Leverages, hypotheses: Floats) -> Floats:
    """Exact degrees of freedom, as a sum over every pair of clusters."""
    values, axes, counts = leverages.values[:, None], leverages.axes, leverages.counts
    (_, count, size), dfs = hypotheses.shape, []
    for block in np.array_split(
        hypotheses, len(hypotheses) * count * size * len(counts) // _BLOCK + 1
    ):
        shape = len(counts), len(block), count, size
        projected = block.reshape(-1, size) @ axes
        own = (projected * np.sqrt(values)).reshape(shape)
        crossed = (projected * _cross_eigenvalues(values) @ axes.transpose(0, 2, 1)).reshape(shape)
        same = _pair_variance(own @ own.swapaxes(2, 3)) - _pair_variance(
            crossed @ crossed.swapaxes(2, 3)
        )
        weighted = (crossed * np.sqrt(counts)[:, None, None, None]).swapaxes(0, 1)
        variance = counts @ same + np.array([_sum_pair_variances(each) for each in weighted])
        dfs.append(count * (count + 1) / variance.clip(1e-300))
    return np.concatenate(dfs)


def _sum_pair_variances(crossed: Floats) -> float:
    """The sum of `_pair_variance` over all pairs of clusters."""
    clusters, count, size = crossed.shape
    flat = crossed.reshape(-1, size)
    if count == 1:
        return 2 * float(np.square(flat.T @ flat if size < clusters else flat @ flat.T).sum())
    products = ((flat @ each.T).reshape(clusters, count, count) for each in crossed)
    return float(sum(_pair_variance(each).sum() for each in products))


def _pair_variance(covariances: Floats) -> Floats:
    """One pair of clusters' contribution to the total variance of the estimated covariance."""
    trace = np.trace(covariances, axis1=-2, axis2=-1)
    return trace**2 + np.einsum("...ij,...ji->...", covariances, covariances)


def _cross_eigenvalues(leverages: Floats) -> Floats:
    """The eigenvalues of ``T = B / sqrt(1 - B)``, from those of the leverage ``B``."""
    return leverages / np.sqrt(1 - leverages)


def _unit_rows(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
