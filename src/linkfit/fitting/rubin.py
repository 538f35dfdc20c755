"""Rubin's rules: the variance, degrees of freedom and tests of estimates from several imputations.

The total variance is the mean variance within the completed tables, plus the variance between
their estimates, which is raised by ``1 + 1 / m`` because only ``m`` tables were drawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import DegreesOfFreedom, Estimates


class PooledValues(NamedTuple):
    """Pooled estimates, each with its standard error and degrees of freedom."""

    estimate: Floats
    std_error: Floats
    df: Floats

    @staticmethod
    @np.errstate(all="ignore")
    def of(estimates: Floats, errors: Floats, complete_df: Floats | float = inf) -> "PooledValues":
        """Pool estimates and their standard errors, of which each table has a row."""
        tables = len(estimates)
        within = np.square(errors).mean(axis=0)
        between = estimates.var(axis=0, ddof=1) * (1 + 1 / tables)
        df = barnard_rubin(within, between, tables, complete_df)
        return PooledValues(estimates.mean(axis=0), np.sqrt(within + between), df)

    def with_intervals(self, level: float) -> Estimates:
        """The same, with t intervals."""
        half = special.stdtrit(self.df, (1 + level) / 2) * self.std_error
        return Estimates(self.estimate, self.std_error, self.estimate - half, self.estimate + half)


@np.errstate(all="ignore")
def barnard_rubin(within: Floats, between: Floats, tables: int, complete: Floats | float) -> Floats:
    """Barnard and Rubin's (1999) degrees of freedom, given those of a complete table."""
    missing = np.where(between > 0, between / (within + between), 0.0)
    observed = (1 - missing) * complete * (1 - 2 / (complete + 3))
    return np.asarray(1 / (missing**2 / (tables - 1) + 1 / observed))


def reiter(increase: float, tested: int, tables: int, complete: float) -> float:
    """The denominator's degrees of freedom in the D1 test, by Reiter (2007).

    His series needs ``tested * (tables - 1)`` above 4, and enough rows. Otherwise this combines
    Li, Raghunathan and Rubin's (1991) value with a complete table's, as Barnard and Rubin do.
    """
    t, most = tested * (tables - 1), complete * (1 - 2 / (complete + 3))
    a = increase * t / max(t - 2, 1)
    first, second = most - 2 * (1 + a), most - 4 * (1 + a)
    if t <= 4 or second <= 0:
        inverse = 2 * (increase / (1 + increase)) ** 2 / (t + tables - 1) + (1 + increase) / most
        return 1 / inverse if inverse else inf
    ratio = 1 + 2 * (1 + a) / second  # first / second, even if both are infinite
    series = ratio / (1 + a) ** 2 + (8 * ratio + 4) / ((1 + a) * second)
    series += 4 / (first * second) + (16 * ratio + 8) / second**2
    inverse = 1 / second + a**2 * series / (t - 4)
    return 4 + 1 / inverse if inverse else inf


@dataclass(frozen=True)
class BarnardRubinDf:
    """The degrees of freedom of linear functions of pooled parameters."""

    within: Floats
    """A root of the mean covariance within the tables."""

    between: Floats
    """A root of what the imputations add to that, with a column for each table."""

    complete: DegreesOfFreedom | float
    """The degrees of freedom in a complete table."""

    def variances(self, jacobian: Floats) -> tuple[Floats, Floats]:
        """The two parts of the variance of each row's linear function."""
        rows = jacobian[:, : len(self.within)]
        return np.square(rows @ self.within).sum(axis=1), np.square(rows @ self.between).sum(axis=1)

    def in_one_table(self, jacobian: Floats) -> Floats:
        """The degrees of freedom that each row's linear function would have with none missing."""
        if isinstance(self.complete, float):
            return np.full(len(jacobian), self.complete)
        return self.complete.single(jacobian)

    def single(self, jacobian: Floats) -> Floats:
        """Barnard and Rubin's degrees of freedom of each row's linear function."""
        tables = self.between.shape[1]
        return barnard_rubin(*self.variances(jacobian), tables, self.in_one_table(jacobian))

    def f_test(self, constraints: Floats) -> tuple[float, float]:
        """The D1 test, whose Wald statistic is under the covariance within the tables.

        A few tables cannot estimate a covariance between them, so all the constraints are taken to
        have the same relative increase in variance.
        """
        own = self.complete
        factor, complete = (1.0, own) if isinstance(own, float) else own.f_test(constraints)
        if complete <= 0:
            return factor, complete
        lower = joined_root([constraints @ self.within])
        increase = np.square(np.linalg.solve(lower, constraints @ self.between)).sum() / len(lower)
        df = reiter(increase, len(constraints), self.between.shape[1], complete)
        return factor / (1 + increase), df

    def summarised(self) -> Self:
        """The same, with a quick form of a complete table's."""
        own = self.complete
        return self if isinstance(own, float) else replace(self, complete=own.summarised())


def pool_vectors(
    estimates: Sequence[Floats], roots: Sequence[Floats]
) -> tuple[Floats, Floats, Floats]:
    """The mean of the tables' estimates, and roots of the covariances within and between them."""
    tables, centre = len(estimates), np.mean(estimates, axis=0)
    between = (np.array(estimates) - centre).T * ((1 + 1 / tables) / (tables - 1)) ** 0.5
    return centre, joined_root(roots) / tables**0.5, between


def joined_root(roots: Sequence[Floats]) -> Floats:
    """A square root of the sum of some covariances, from the roots of each."""
    return np.asarray(np.linalg.qr(np.hstack(roots).T, "r")).T


def pooled_df(fit: Fit) -> BarnardRubinDf:
    """The degrees of freedom of a pooled fit."""
    own_df = fit.uncertainty.own_df
    assert isinstance(own_df, BarnardRubinDf)
    return own_df
