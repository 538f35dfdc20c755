"""Pool predictions that were made by the fit of each of several completed tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.families import Link
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.rubin import PooledValues, pooled_df
from linkfit.inference.prediction.rows import OutputPath, RowWise, positions_in_chunk


@dataclass(frozen=True)
class PooledRowWise(RowWise):
    """The same columns from each table's fit, pooled. For the fitted rows, each has its own."""

    tables: Sequence[RowWise] = field(kw_only=True)
    pool: Callable[[Floats], Floats] = field(kw_only=True)

    @staticmethod
    def of(
        fit: Fit, tables: Sequence[RowWise], links: Sequence[Link] = (), level: float = 0.95
    ) -> "PooledRowWise":
        """Average the columns or, given each outcome's link, pool them as its `Estimates`."""
        pool: Callable[[Floats], Floats] = _mean
        if links:
            complete = pooled_df(fit).in_one_table(fit.coefficients.combinations)
            least = np.fmin.reduce(complete[fit.coefficients.finite], initial=np.inf)
            pool = partial(_pool_estimates, links, float(least), level)
        first, compute = tables[0], partial(_for_new_rows, tables, pool)
        return PooledRowWise(fit, first.names, compute, first.needs_mean, tables=tables, pool=pool)

    def over(self, data: Source[TableChunk] | None, out: OutputPath = None) -> Any:
        if data is not None or out is not None:
            return super().over(data, out)
        frames = [replace(own, warns=not k).over(None) for k, own in enumerate(self.tables)]
        with np.errstate(all="ignore"):
            values = self.pool(np.array([frame.to_numpy().T for frame in frames]))
        return pd.DataFrame(values.T, frames[0].index, frames[0].columns)


def _for_new_rows(
    tables: Sequence[RowWise],
    pool: Callable[[Floats], Floats],
    rows: PredictionRows,
    table: TableChunk,
) -> Floats:
    places = positions_in_chunk(rows, table)
    return pool(np.array([[column[places] for column in own(table).values()] for own in tables]))


def _mean(each: Floats) -> Floats:
    return np.asarray(each.mean(axis=0))


def _pool_estimates(links: Sequence[Link], complete: float, level: float, each: Floats) -> Floats:
    """Pool each outcome on its own scale. Its interval is then built on the link scale."""
    columns: list[Floats] = []
    for link, own in zip(links, np.split(each, len(links), axis=1), strict=True):
        estimate, error, df = PooledValues.of(own[:, 0], own[:, 1], complete)
        centre = link.link(estimate)
        linked = PooledValues(centre, error / np.abs(link.slope(centre)), df).with_intervals(level)
        columns += [estimate, error, *link.interval(linked.conf_low, linked.conf_high)]
    return np.array(columns)
