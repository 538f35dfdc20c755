"""Pool averages that were found in each of several completed tables.

A pooled fit's ``values_and_gradients`` array has the mean of the tables' values, and then each
table's own value and gradient in turn. So it too can be added, subtracted and scaled as it is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats
from linkfit.fitting.fit import Fit
from linkfit.fitting.rubin import PooledValues, pooled_df
from linkfit.fitting.uncertainty import Estimates, Quantity


def join_tables(each: Sequence[Floats]) -> Floats:
    """Join the tables' values and gradients into those of the pooled fit."""
    return np.concatenate([np.mean([own[..., :1] for own in each], axis=0), *each], axis=-1)


def in_each_table(fit: Fit, function: Callable[[Floats], Floats], joined: Floats) -> Floats:
    """Transform values and gradients; for a pooled fit, before they are pooled."""
    if not fit.fits:
        return function(joined)
    return join_tables(list(map(function, np.split(joined[..., 1:], len(fit.fits), axis=-1))))


class ComputedQuantity(Quantity):
    """A quantity that is known only by its values and gradients, such as an average."""


@dataclass(frozen=True)
class AcrossTables:
    """The uncertainty of a quantity that was made from `join_tables`, by Rubin's rules."""

    fit: Fit

    @staticmethod
    def of(fit: Fit, quantity: Quantity) -> "AcrossTables | None":
        """None if the fit's own uncertainty serves, as for any function of its parameters."""
        return AcrossTables(fit) if fit.fits and isinstance(quantity, ComputedQuantity) else None

    def summarise(self, quantity: Quantity, level: float) -> Estimates:
        """The quantity with its standard errors and intervals."""
        return self._pool(quantity).with_intervals(level)

    def tests(self, quantity: Quantity, statistic: Floats) -> dict[str, Floats]:
        """The columns of a table that test it."""
        df = np.where(np.isnan(statistic), np.nan, self._pool(quantity).df)
        return {"statistic": statistic, "df": df, "p_value": self.fit.normal.p_value(statistic, df)}

    def _pool(self, quantity: Quantity) -> PooledValues:
        fit, centre = self.fit, self.fit.parameters
        each = np.array(np.hsplit(quantity.jacobian(centre), len(fit.fits)))
        errors = [
            table.normal.summarise(Quantity.linear(own[:, 1:])).std_error
            for own, table in zip(each, fit.fits, strict=True)
        ]
        complete = pooled_df(fit).in_one_table(each[0, :, 1:])
        pooled = PooledValues.of(each[..., 0], np.array(errors), complete)
        return pooled._replace(estimate=quantity.value(centre))
