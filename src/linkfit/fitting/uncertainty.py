"""How sure the estimates are, and so how sure any function of them is."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import OptionError


class Quantity(NamedTuple):
    """A vector-valued function of the parameters: coefficients, predictions, effects."""

    value: Callable[[Floats], Floats]
    jacobian: Callable[[Floats], Floats]
    """One row for each value, one column for each parameter."""


class Estimates(NamedTuple):
    """A quantity summarised. The fields are named as the columns of every table."""

    estimate: Floats
    std_error: Floats
    conf_low: Floats
    conf_high: Floats


@dataclass(frozen=True)
class Normal:
    """Parameters that are approximately normal about their estimates."""

    centre: Floats
    root: Floats
    """The covariance is ``root @ root.T``, so no variance can come out negative."""

    test_df: float = inf
    """The degrees of freedom of t tests; infinite for z tests."""

    interval_df: float = inf
    """The same for intervals. As in R, an estimated dispersion alone does not make it finite."""

    def covariance(self, quantity: Quantity) -> Floats:
        """The covariance of a quantity, by the delta method."""
        spread = quantity.jacobian(self.centre) @ self.root
        return spread @ spread.T

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        """A quantity with its delta-method errors and Wald intervals."""
        estimate = quantity.value(self.centre)
        error = np.linalg.norm(quantity.jacobian(self.centre) @ self.root, axis=1)
        half = critical_value(level, self.interval_df) * error
        return Estimates(estimate, error, estimate - half, estimate + half)

    def p_value(self, statistic: Floats) -> Floats:
        """The two-sided p-value of ``estimate / std_error``."""
        if self.test_df == inf:
            return 2 * special.ndtr(-np.abs(statistic))
        return 2 * special.stdtr(self.test_df, -np.abs(statistic))


def critical_value(level: float, df: float = inf) -> float:
    """How many standard errors a two-sided interval reaches on each side."""
    if isinstance(level, bool) or not isinstance(level, float | int) or not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, as 0.95 does, but it is {level!r}.")
    tail = (1 + level) / 2
    return float(special.ndtri(tail) if df == inf else special.stdtrit(df, tail))
