"""Give columns of text their types. A column that could be meant in two ways stays text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read import numbers
from linkfit.data.read.dates import read_dates
from linkfit.data.read.missing import MISSING, MISSING_UNLESS_LABELS, doubtful, without
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.text import all_match, cast_or_none, tidy
from linkfit.data.threads import threaded_map


@dataclass(frozen=True)
class _Column:
    """A column as far as it can be read alone: which reading holds depends on the others."""

    values: Any
    readings: numbers.Readings = field(default_factory=dict)


def typed(
    columns: Sequence[pa.ChunkedArray], options: ReadOptions, *, point_is_usual: bool
) -> list["pd.Series[Any]"]:
    """Each column as numbers, booleans, dates or text."""
    examined = list(threaded_map(partial(_examine, missing=options.missing), columns))
    chosen = numbers.choose_readings(
        [column.readings for column in examined],
        decimal=options.decimal,
        point_is_usual=point_is_usual,
    )
    values = (
        column.values if reading is None else reading
        for column, reading in zip(examined, chosen, strict=True)
    )
    return list(threaded_map(_to_series, values))


def _examine(cells: pa.ChunkedArray, missing: Collection[str]) -> _Column:
    if cells.type == pa.float64():  # a sheet's numbers, which are floats even when whole
        whole = cast_or_none(cells, pa.int64())
        return _Column(cells if whole is None else whole)
    if cells.null_count < len(cells) and (plain := numbers.plain_readings(cells)):
        return _Column(cells, plain)
    cells = tidy(cells)
    values = without(cells, {*MISSING, *MISSING_UNLESS_LABELS, *missing})
    if values.null_count == len(values):
        return _Column(values.cast(pa.float64()))
    if readings := numbers.readings(values):
        return _Column(values, readings)
    if all_match(values, "(?i:true|false)"):
        return _Column(pc.equal(pc.ascii_lower(values), "true"))
    if (dates := read_dates(values)) is not None:
        return _Column(dates)
    return _Column(without(cells, {*(MISSING - doubtful(cells)), *missing}))


def _to_series(values: Any) -> "pd.Series[Any]":
    if isinstance(values, pd.DatetimeIndex):
        return pd.Series(values)
    if values.type == pa.bool_() and values.null_count:
        return values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    if values.type == pa.string():
        return pd.Series(values, dtype="str")
    # Joined by NumPy, because a view of Arrow's memory could not be edited.
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in values.chunks]
    return pd.Series(np.concatenate(parts or [np.empty(0)]), copy=False)
