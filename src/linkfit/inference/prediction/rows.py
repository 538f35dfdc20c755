"""Compute results that have a value for every row, and handle rows whose mean is invalid."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, nan
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, row_labels
from linkfit.errors import LimitError, OptionError, PredictionWarning, counted, warn_caller
from linkfit.families import Family
from linkfit.families.averaged import AveragedFamily
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.io.stream import Stream

RowColumns: TypeAlias = Mapping[str, Floats]
OutputPath: TypeAlias = str | os.PathLike[str] | None

MOST_GATHERED = 10_000_000
"""Rows times columns of a result that is gathered from a stream: 80 MB."""


@dataclass(frozen=True)
class RowWise:
    """A function that computes named columns from a fit, for each row of some data."""

    fit: Fit
    names: Sequence[str]

    compute: Callable[[PredictionRows, TableChunk], Sequence[Floats] | Floats]
    """Computes the columns for a table's complete rows. It is never called with none."""

    needs_mean: bool = False
    """Whether a row that has no valid mean gets NaN, with a warning."""

    warns: bool = True

    def __call__(self, table: TableChunk) -> dict[str, Floats]:
        """A value for every row of a chunk of new data; NaN where an input is missing."""
        with np.errstate(all="ignore"):
            values = self._pad_missing(table, self.fit.prediction_rows(table))
        return dict(zip(self.names, values, strict=True))

    def over(self, data: Source[TableChunk] | None, out: OutputPath = None) -> Any:
        """Compute the columns for new data, or else for the rows that were fitted.

        Given ``out``, it is that file, with a row for every row of the data. Otherwise it is a
        DataFrame, which is Dask's if the data is, and which lacks the rows that the fit left out.
        """
        fit, every_row = self.fit, data is not None or out is not None
        if data is None:
            chunks = fit.model.data.zip(fit.fitted_rows())
        else:
            chunks = data.map(lambda table: (table, fit.prediction_rows(table)))
        frame = partial(self._frame, every_row)
        if out is not None or chunks.on_cluster:
            from linkfit.io.output import lazy_rows, write_rows

            if out is None:
                return lazy_rows(chunks, frame)
            path = write_rows(chunks, frame, out)
            if self._warns_of_invalid:
                warn_of_invalid_means(fit.family, *chunks.sum(self._count_invalid))
            return path
        if not chunks.in_memory:
            _check_result_size(fit.model.data if data is None else data, len(self.names))
        frames, counts = zip(
            *chunks.each(lambda c: (frame(c), self._count_invalid(c))), strict=True
        )
        warn_of_invalid_means(fit.family, *np.sum(counts, axis=0))
        return pd.concat(frames) if len(frames) > 1 else frames[0]

    def refused(self, rows: PredictionRows) -> Booleans:
        """Mark the rows that get NaN because they have no valid mean."""
        if self.needs_mean and is_bounded(self.fit.family) and len(rows.batch):
            return has_invalid_mean(rows)
        return np.zeros(len(rows.batch), dtype=bool)

    @property
    def _warns_of_invalid(self) -> bool:
        return self.warns and self.needs_mean and is_bounded(self.fit.family)

    def _count_invalid(self, chunk: tuple[TableChunk, PredictionRows]) -> Integers:
        """Count the rows to warn of, and all the rows."""
        return np.array([self._warns_of_invalid and self.refused(chunk[1]).sum(), chunk[0].rows])

    def _frame(self, every_row: bool, chunk: tuple[TableChunk, PredictionRows]) -> pd.DataFrame:
        (table, rows), index = chunk, chunk[0].index
        if every_row or len(rows.batch) == table.rows:
            values = self._pad_missing(table, rows)
        else:
            values, index = (
                self._values(table, rows),
                index.take(positions_in_chunk(rows, table)),
            )
        return pd.DataFrame(values.T, index=index, columns=pd.Index(self.names), copy=False)

    def _values(self, table: TableChunk, rows: PredictionRows) -> Floats:
        if not len(rows.batch):
            return np.empty((len(self.names), 0))
        values = np.array(self.compute(rows, table), dtype=float)
        values[:, self.refused(rows)] = np.nan
        return values

    def _pad_missing(self, table: TableChunk, rows: PredictionRows) -> Floats:
        values = self._values(table, rows)
        if len(rows.batch) == table.rows:
            return values
        padded = np.full((len(self.names), table.rows), np.nan)
        padded[:, positions_in_chunk(rows, table)] = values
        return padded


def positions_in_chunk(rows: PredictionRows, table: TableChunk) -> Integers:
    """The positions of the complete rows within their chunk."""
    return rows.batch.rows.places - table.start


def row_count(data: Source[TableChunk]) -> int:
    """Count the rows of a table, without a pass over them."""
    return data.only([len(data) - 1]).ask(lambda table: table.start + table.rows)


def open_new_data(fit: Fit, newdata: object, out: OutputPath) -> Source[TableChunk] | None:
    """Check ``out``, then open any new data for the model's variables."""
    if out is not None:
        _check_out(out, [newdata, fit.model.data])
    return None if newdata is None else fit.design.open(newdata)


def gather_rows(
    fit: Fit, newdata: object, compute: Callable[[PredictionRows], RowColumns]
) -> pd.DataFrame:
    """Gather computed columns for all the rows, which must be in memory."""
    data = open_new_data(fit, newdata, None)
    source = fit.model.data if data is None else data
    source.require_memory("This tool", "Use a sample of the rows, as a table in memory.")
    model_rows = fit.fitted_rows() if data is None else data.map(fit.prediction_rows)
    chunks = list(model_rows.each(lambda rows: (rows.batch.rows.places, compute(rows))))
    places = np.concatenate([chunk for chunk, _ in chunks])
    values = {name: np.concatenate([chunk[name] for _, chunk in chunks]) for name in chunks[0][1]}
    if data is None:
        return pd.DataFrame(values, index=row_labels(source, places), copy=False)
    every = range(row_count(data))
    return pd.DataFrame(values, index=places).reindex(every).set_axis(row_labels(data, every))


def _check_out(out: object, tables: Sequence[object]) -> None:
    if not isinstance(out, str | os.PathLike) or Path(out).suffix.lower() != ".parquet":
        raise OptionError(f"out must be the name of a file that ends in .parquet, not {out!r}.")
    target = Path(out).expanduser().resolve()
    for name in map(_path_of, tables):
        if isinstance(name, str | os.PathLike):
            place = Path(name).expanduser().resolve()
            if target.is_relative_to(place) or target.match(str(place)):
                raise OptionError(
                    f"{str(out)!r} would replace the data in {str(name)!r}, or become a part of "
                    "it. Write the result somewhere else."
                )


def _path_of(data: object) -> object:
    if isinstance(data, Stream):
        return data.reader.name
    return data.origin if isinstance(data, Source) else data


def _check_result_size(data: Source[TableChunk], columns: int) -> None:
    if (rows := row_count(data)) * columns > MOST_GATHERED:
        raise LimitError(
            f"The result would have {counted(rows, 'row')} and {counted(columns, 'column')}, and "
            f"linkfit returns at most {MOST_GATHERED:,} values from rows that {data.location}. "
            "Write it to a file with out=, as in m.predict(data, out='scores.parquet')."
        )


def is_bounded(family: Family) -> bool:
    """Whether some values of the linear predictor give no valid mean."""
    return family.bounds != (-inf, inf)


def outside_bounds(fit: Fit, eta: Floats) -> Booleans:
    """Mark rows whose predictors give no valid mean, allowing for rounding in a boundary fit."""
    low, high = fit.family.bounds
    rounding = 1e-9 * fit.scale.eta if fit.solution.boundary else 0.0
    return (eta[0] < low - rounding) | (eta[0] > high + rounding)


def clip_to_bounds(family: Family, eta: Floats) -> Floats:
    """Clip the predictors to the family's bounds; NaN where the bound's mean is infinite."""
    if not is_bounded(family):
        return eta
    first = np.clip(eta[0], *family.bounds)
    with np.errstate(all="ignore"):
        first[(first != eta[0]) & np.isinf(family.link.inverse(first))] = nan
    return np.vstack([first, eta[1:]])


def has_invalid_mean(rows: PredictionRows) -> Booleans:
    """Mark rows with no valid mean at the estimates, or an infinite one in many posterior draws."""
    fit, eta = rows.fit, rows.eta()
    invalid = outside_bounds(fit, eta)
    if isinstance(fit.family, AveragedFamily):  # the typical group's may be valid, and not the mean
        invalid |= outside_bounds(fit, fit.family.at_average(eta))
    if fit.can("posterior"):
        lost = np.isnan(rows.expected(lambda drawn: clip_to_bounds(fit.family, drawn)[0]))
        invalid |= lost & ~np.isnan(eta[0])
    return invalid


def warn_of_invalid_means(family: Family, count: int, rows: int, result: str = "NaN") -> None:
    """Warn once that ``count`` rows have no valid mean, unless there are none."""
    if count:
        what = family.kind.invalid_mean
        safe = family.kind.safe_link
        warn_caller(
            f"With the {family.link.name} link, the {family.name} model gives {what} in {count:,} "
            f"of {counted(rows, 'row')}, so the result there is {result}. Look for values beyond "
            f"those fitted, or fit with the {safe} link, which gives every row a valid mean.",
            PredictionWarning,
        )
