"""From the many types of pandas, Arrow and Python to `Numbers` or a `Factor`."""

from datetime import date, time
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from linkfit.data.columns import Column, Factor, Numbers, code_type, in_order, label_of
from linkfit.errors import DataError

_NUMBER = (Real, Decimal, np.bool_)
_DAY = np.timedelta64(1, "D")


def to_column(values: Any, name: str) -> Column:
    """Convert a pandas Series, a one-column Arrow table, or anything that makes a Series."""
    if isinstance(values, Numbers | Factor):
        return values
    if not isinstance(values, pd.Series) and hasattr(values, "__arrow_c_stream__"):
        return _from_arrow(values, name)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise DataError(f"{name!r} has {values.ndim} dimensions, but a column has one.")
    series = values if isinstance(values, pd.Series) else pd.Series(values, copy=False)
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return _from_numpy(series.values)
    if isinstance(dtype, pd.CategoricalDtype):
        labels = [_label(level) for level in dtype.categories.tolist()]
        codes = np.ascontiguousarray(series.array.codes)  # type: ignore[attr-defined]
        return Factor.of(codes, labels, "ordered" if dtype.ordered else "categorical")
    if isinstance(dtype, pd.StringDtype):
        codes, levels = series.array.factorize()
        return Factor(codes.astype(code_type(len(levels))), tuple(levels.tolist()))
    if isinstance(dtype, pd.SparseDtype):
        return to_column(series.to_numpy(), name)
    if isinstance(dtype, pd.PeriodDtype):
        return _from_times(pd.PeriodIndex(series).to_timestamp().to_series())
    if dtype.kind in "fiub":
        return _from_nullable(series)
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(series.to_frame("values").reset_index(drop=True), name)
    if dtype.kind in "Mm":
        return _from_times(series)
    return _from_objects(series.astype(object), name)


def _from_numpy(values: Any) -> Numbers:
    floats = np.ascontiguousarray(values, dtype=np.float64)
    if values.dtype.kind == "b":
        return Numbers(floats, "boolean")
    if values.dtype.kind in "iu" and np.einsum("i,i->", floats, floats) >= 2.0**106:
        return Numbers(floats, exact=values)
    return Numbers(floats)


def _from_nullable(series: "pd.Series[Any]") -> Numbers:
    plain = np.dtype(f"{series.dtype.kind}{1 if series.dtype.kind == 'b' else 8}")
    if plain.kind == "f":
        return _from_numpy(series.to_numpy(plain, na_value=np.nan))
    column = _from_numpy(series.to_numpy(plain, na_value=plain.type(0).item()))
    column.values[series.isna().to_numpy()] = np.nan
    return column


def _from_times(series: "pd.Series[Any]") -> Numbers:
    if series.dtype.kind == "m":
        return Numbers(series.to_numpy() / _DAY, "duration")
    zoned = isinstance(series.dtype, pd.DatetimeTZDtype)
    moments = (series.dt.tz_convert(None) if zoned else series).to_numpy()
    return Numbers((moments - np.datetime64(0, "D")) / _DAY, "instant" if zoned else "date")


def _from_arrow(table: Any, name: str) -> Column:
    import pyarrow as pa

    def keep_whole(kind: Any) -> Any:
        # By default, integers with nulls become floats, and booleans objects.
        whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        return pd.ArrowDtype(kind) if whole else None

    try:
        table = pa.table(table)
        series = table.column(0).to_pandas(date_as_object=False, types_mapper=keep_whole)
    except pa.ArrowException as error:
        raise DataError(f"{name!r} has a type that a model cannot use: {error}") from None
    column = to_column(series, name)
    marks = table.schema.field(0).metadata or {}
    if isinstance(column, Factor) and any(mark.startswith(b"_PL_CATEGORICAL") for mark in marks):
        # Polars lists these levels as it met them, which is nobody's choice of order.
        levels = in_order(column.levels)
        place = {level: code for code, level in enumerate(levels)}
        codes = np.array([*(place[level] for level in column.levels), -1])[column.codes]
        return Factor.of(codes, levels, "factor")
    return column


def _from_objects(series: "pd.Series[Any]", name: str) -> Column:
    present = series.notna().to_numpy()
    holds = pd.api.types.infer_dtype(series[present])
    if holds in ("boolean", "integer") and series[present].abs().max() < 2**63:
        return _from_nullable(series.astype("boolean" if holds == "boolean" else "Int64"))
    if holds in ("timedelta", "timedelta64"):
        return _from_times(pd.to_timedelta(series))
    if holds in ("date", "datetime", "datetime64"):
        zoned = {getattr(value, "tzinfo", None) is not None for value in series[present]}
        if len(zoned) > 1:
            raise DataError(f"{name!r} has times with a zone and times without. Give all one.")
        return _from_times(pd.to_datetime(series, utc=zoned.pop()))
    types = set(map(type, series[present].tolist()))
    if all(issubclass(each, _NUMBER) for each in types):
        return _from_numpy(series.to_numpy(np.float64, na_value=np.nan))
    for each in types:
        if not issubclass(each, (*_NUMBER, str, bytes, date, time, UUID, pd.Interval)):
            raise DataError(
                f"{name!r} holds values of type {each.__name__}, but a model needs numbers, "
                "booleans, dates or text."
            )
    codes, distinct = pd.factorize(series.to_numpy())
    return Factor.of(codes, [_label(value) for value in distinct])


def _label(value: object) -> str:
    if isinstance(value, float | np.floating | Decimal):
        return label_of(float(value))
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
