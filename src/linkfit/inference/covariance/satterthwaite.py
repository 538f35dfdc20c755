"""Satterthwaite's degrees of freedom for clustered tests (Bell and McCaffrey, 2002).

An estimated variance is matched to the chi-square that has its mean and variance when the model's
own variance is right. An estimated covariance of several contrasts is matched to a Wishart in the
same way, which gives Hotelling's test (Pustejovsky and Tipton, 2018).

With ``B`` for a cluster's leverage and ``T = B / sqrt(1 - B)``, the corrected scores of clusters g
and h have the covariance ``B[g]`` if they are the same, and otherwise ``-T[g] @ T[h]``. Everything
follows from that, since the variance of a sum of squares is twice the sum of squared covariances.

Errors other than CR2 are also too small on average, by a factor that the leverages give. Where that
would make a test reject too often, it gets fewer degrees of freedom to make up for it.

Below, ``sets`` is an array of hypotheses by contrasts by parameters. The contrasts of a hypothesis
are orthonormal, in the coordinates where the information is the identity.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isqrt

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.clusters import Leverages, share_of_rows, summarise_leverages
from linkfit.inference.covariance.scores import Way

MOST_FOR_MOMENTS = 16
"""The parameters up to which `Moments` are kept. Their number grows as the fourth power."""

MOST_REJECTED = 0.06
"""The share of true nulls that a test at the 5% level may be expected to reject."""

_BLOCK = 2**21  # cells of work at a time
_MOST_WORK = 2e10  # multiplications for one joint test


@dataclass(frozen=True)
class Moments:
    """The covariance between every two entries of the estimated covariance matrix.

    It gives exact degrees of freedom in a time that does not depend on the number of clusters.
    """

    matrix: Floats
    """It has a row and a column for each entry of an upper triangle."""

    @staticmethod
    def of(leverages: Leverages) -> "Moments":
        """The moments that some clusters give."""
        values, size = leverages.values, leverages.values.shape[1]

        def kronecker(eigenvalues: Floats) -> Floats:
            """The sum over the clusters of a matrix's Kronecker product with itself."""
            flat = leverages.matrices(eigenvalues).reshape(len(values), size**2)
            products = (flat.T * leverages.counts @ flat).reshape((size,) * 4)
            return products.transpose(0, 2, 1, 3).reshape(size**2, size**2)

        across = kronecker(_crossed(values))
        whole = across @ across + kronecker(values) - kronecker(_crossed(values) ** 2)
        whole, (j, k) = whole.reshape((size,) * 4), np.triu_indices(size)
        matrix = whole[j, k][:, j, k] + whole[j, k][:, k, j]
        return Moments(np.ascontiguousarray(matrix + matrix.T) / 2)

    def df(self, sets: Floats) -> Floats:
        """The degrees of freedom of each hypothesis."""
        count, (j, k) = sets.shape[1], np.triu_indices(isqrt(2 * len(self.matrix)))
        variance = np.zeros(len(sets))
        for s, t in zip(*np.triu_indices(count), strict=True):
            left, right = sets[:, s], sets[:, t]
            entry = (left[:, j] * right[:, k] + left[:, k] * right[:, j]) / (1 + (j == k))
            variance += (1 + (s != t)) * np.einsum("ij,ij->i", entry @ self.matrix, entry)
        return count * (count + 1) / variance.clip(1e-300)


@dataclass(frozen=True)
class Bound:
    """For a wider model: each coefficient's degrees of freedom, and a lower bound on any others.

    The bound is ``1 / (c @ sum(T @ T) @ c)``. It is exact for clusters that are all alike.
    """

    matrix: Floats

    coefficients: Floats
    """The direction of each coefficient, of length 1."""

    coefficient_df: Floats

    leverages: Leverages | None = None
    """If they are at hand, they are used in place of the bound."""

    @staticmethod
    def of(leverages: Leverages, coefficients: Floats) -> "Bound":
        """The bound that some clusters give."""
        df = _from_leverages(leverages, coefficients[:, None])
        df = np.minimum(df, 1 / leverages.concentrations.clip(1e-300))
        return Bound(leverages.total(_crossed(leverages.values) ** 2), coefficients, df)

    def df(self, sets: Floats) -> Floats:
        """The degrees of freedom of each hypothesis."""
        _, count, size = sets.shape
        df = count / np.einsum("ijk,ijk->i", sets @ self.matrix, sets).clip(1e-300)
        known = np.zeros(len(sets), dtype=bool)
        if count == 1:
            cosines = np.abs(sets[:, 0] @ self.coefficients.T)
            known = cosines.max(axis=1) > 1 - 1e-12
            df[known] = self.coefficient_df[cosines[known].argmax(axis=1)]
        if self.leverages and (len(self.leverages.counts) * count) ** 2 * size < _MOST_WORK:
            df[~known] = _from_leverages(self.leverages, sets[~known])
        return df


@dataclass(frozen=True)
class Clustering:
    """What one way to part the rows into independent units says about degrees of freedom."""

    units: int

    most: float
    """The degrees of freedom if the units are all alike: their number, less 1 for each stratum."""

    root: Floats
    """A root of the inverse information, less what any one unit alone determines."""

    mean: Floats
    """The mean of the estimated covariance, whose true value is the identity."""

    variability: Moments | Bound

    @staticmethod
    def of(fit: Fit, bread: Floats, way: Way) -> "Clustering":
        """For a fit, given a root of its bread."""
        units, most, scale = way.units, way.df, way.scale
        combinations, of_rows = fit.coefficients.combinations, share_of_rows(fit, bread)
        on_cluster = fit.model.rows.on_cluster

        def summary(leverages: Leverages) -> Clustering:
            root, mean = bread @ leverages.estimable, np.eye(len(of_rows))
            if scale is not None:
                mean += scale * leverages.expected_meat() - of_rows
            if len(mean) <= MOST_FOR_MOMENTS:
                return Clustering(units, most, root, mean, Moments.of(leverages))
            bound = Bound.of(leverages, _unit_rows(combinations @ root))
            kept = None if on_cluster else leverages
            return Clustering(units, most, root, mean, replace(bound, leverages=kept))

        return summarise_leverages(fit, bread, way, summary)

    def df(self, sets: Floats) -> Floats:
        """The degrees of freedom of each hypothesis."""
        count = sets.shape[1]
        strata = 1 / self.most - 1 / (self.units - 1)  # what centring in each of them adds
        df = (1 / (1 / self.variability.df(sets) + strata)).clip(1, self.most)
        bias = np.einsum("ijk,ijk->i", sets @ self.mean, sets) / count
        return np.minimum(df, _making_up_for(bias, df, count))


@dataclass(frozen=True)
class Satterthwaite:
    """The degrees of freedom of any estimate. Where clusters cross, they are the least of any."""

    ways: tuple[Clustering, ...]

    @staticmethod
    def of(fit: Fit, bread: Floats, ways: Iterable[Way]) -> "Satterthwaite":
        """For a fit, given a root of its bread."""
        return Satterthwaite(tuple(Clustering.of(fit, bread, way) for way in ways))

    def single(self, jacobian: Floats) -> Floats:
        """Those of each row's linear function of the parameters."""
        found = np.full(len(jacobian), np.nan)
        usable = np.flatnonzero(np.isfinite(jacobian).all(axis=1))
        for rows in np.array_split(usable, len(usable) * 256 // _BLOCK + 1):
            each = [way.df(_unit_rows(jacobian[rows] @ way.root)[:, None]) for way in self.ways]
            found[rows] = np.min(each, axis=0)
        return found

    def joint(self, constraints: Floats) -> float:
        """Those of the covariance of some independent linear functions."""
        bases = (np.linalg.qr((constraints @ way.root).T).Q.T for way in self.ways)
        return float(min(way.df(each[None])[0] for way, each in zip(self.ways, bases, strict=True)))

    def summarised(self) -> "Satterthwaite":
        """The same from sums over the clusters alone, which are quick, and can be saved."""
        return Satterthwaite(
            tuple(
                replace(way, variability=replace(way.variability, leverages=None))
                if isinstance(way.variability, Bound)
                else way
                for way in self.ways
            )
        )


def _making_up_for(bias: Floats, df: Floats, count: int) -> Floats:
    """The degrees of freedom on which a test of so many contrasts rejects `MOST_REJECTED`, if its
    covariance truly has ``df`` and is ``bias`` times what it should be."""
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


def _from_leverages(leverages: Leverages, sets: Floats) -> Floats:
    """Exact degrees of freedom, as a sum over every pair of clusters."""
    values, axes, counts = leverages.values[:, None], leverages.axes, leverages.counts
    (_, count, size), found = sets.shape, []
    for some in np.array_split(sets, len(sets) * count * size * len(counts) // _BLOCK + 1):
        shape = len(counts), len(some), count, size
        along = some.reshape(-1, size) @ axes
        own = (along * np.sqrt(values)).reshape(shape)
        crossed = (along * _crossed(values) @ axes.transpose(0, 2, 1)).reshape(shape)
        same = _squared(own @ own.swapaxes(2, 3)) - _squared(crossed @ crossed.swapaxes(2, 3))
        weighed = (crossed * np.sqrt(counts)[:, None, None, None]).swapaxes(0, 1)
        variance = counts @ same + np.array([_over_pairs(each) for each in weighed])
        found.append(count * (count + 1) / variance.clip(1e-300))
    return np.concatenate(found)


def _over_pairs(crossed: Floats) -> float:
    """The sum of `_squared` over the products of every two clusters' contrasts."""
    clusters, count, size = crossed.shape
    flat = crossed.reshape(-1, size)
    if count == 1:
        return 2 * float(np.square(flat.T @ flat if size < clusters else flat @ flat.T).sum())
    products = ((flat @ each.T).reshape(clusters, count, count) for each in crossed)
    return float(sum(_squared(each).sum() for each in products))


def _squared(covariances: Floats) -> Floats:
    """What the covariance of two clusters' scores adds to the variance of all the entries."""
    trace = np.trace(covariances, axis1=-2, axis2=-1)
    return trace**2 + np.einsum("...ij,...ji->...", covariances, covariances)


def _crossed(leverages: Floats) -> Floats:
    """The eigenvalues of ``T``."""
    return leverages / np.sqrt(1 - leverages)


def _unit_rows(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
