"""Convert pandas, Arrow and Python columns to `Numbers` or `Factor`.

When a column is converted a chunk at a time, `merge_levels` and `ColumnType` give every chunk the
same type and levels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import chain, pairwise
from math import isnan
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from linkfit.arrays import Integers
from linkfit.data.columns import (
    FACTOR_KINDS,
    Column,
    Factor,
    FactorKind,
    Kind,
    Numbers,
    code_type,
    format_level,
    mark_clean,
    parse_value,
    sort_levels,
)
from linkfit.errors import DataError

_NUMBER = (Real, Decimal, np.bool_)
_DAY = np.timedelta64(1, "D")
_TEXT_PROBE = 20_000


@dataclass(frozen=True, eq=False)
class LazyText:
    """A text column with so many distinct values that it is factorized lazily, chunk by chunk."""

    series: "pd.Series[Any]"

    def take(self, rows: slice | Integers) -> Factor:
        """Factorize some rows. The result has only the levels that occur in them."""
        return _factorize(self.series.iloc[rows])


def to_column(values: Any, name: str) -> Column:
    """Convert a pandas Series, a one-column Arrow table, or anything that makes a Series."""
    column = to_lazy_column(values, name)
    return column.take(slice(None)) if isinstance(column, LazyText) else column


def to_lazy_column(values: Any, name: str) -> Column | LazyText:
    """Like `to_column`, but leave text with very many distinct values as `LazyText`."""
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
        return _from_categorical(series.array)
    if isinstance(dtype, pd.StringDtype):
        return _from_text(series)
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


def _from_categorical(values: Any, unranked: FactorKind = "categorical") -> Factor:
    kind, categories = "ordered" if values.ordered else unranked, values.categories
    codes, levels = np.ascontiguousarray(values.codes), categories.tolist()
    if isinstance(categories.dtype, pd.StringDtype):  # already text, and distinct
        return Factor(codes.astype(code_type(len(levels)), copy=False), tuple(levels), kind)
    return Factor.of(codes, [_to_label(level) for level in levels], kind)


def _from_text(series: "pd.Series[Any]") -> Factor | LazyText:
    if len(series) > _TEXT_PROBE and 2 * series.iloc[:_TEXT_PROBE].nunique() > _TEXT_PROBE:
        return LazyText(series)
    return _factorize(series)


def _factorize(text: "pd.Series[Any]") -> Factor:
    codes, levels = text.array.factorize()
    return Factor(codes.astype(code_type(len(levels))), tuple(map(str, levels.tolist())))


def _from_numpy(values: Any) -> Numbers:
    floats, kind = np.ascontiguousarray(values, dtype=np.float64), values.dtype.kind
    if kind == "f":
        return Numbers(floats)
    if kind == "b":
        return mark_clean(Numbers(floats, "boolean"))
    is_long = values.itemsize > 4 and np.einsum("i,i->", floats, floats) >= 2.0**106
    return mark_clean(Numbers(floats, exact=values if is_long else None))


def _from_nullable(series: "pd.Series[Any]") -> Numbers:
    plain = np.dtype(f"{series.dtype.kind}{1 if series.dtype.kind == 'b' else 8}")
    if plain.kind == "f":
        return _from_numpy(series.to_numpy(plain, na_value=np.nan))
    column = _from_numpy(series.to_numpy(plain, na_value=plain.type(0).item()))
    column.values[series.isna().to_numpy()] = np.nan
    return Numbers(column.values, column.kind, column.exact)  # a new one, not marked clean


def _from_times(series: "pd.Series[Any]") -> Numbers:
    if series.dtype.kind == "m":
        return Numbers(series.to_numpy() / _DAY, "duration")
    zoned = isinstance(series.dtype, pd.DatetimeTZDtype)
    moments = (series.dt.tz_convert(None) if zoned else series).to_numpy()
    return Numbers((moments - np.datetime64(0, "D")) / _DAY, "instant" if zoned else "date")


def is_polars_categorical(field: Any) -> bool:
    """Whether an Arrow field is a Polars Categorical, whose levels are in order of appearance."""
    return any(mark.startswith(b"_PL_CATEGORICAL") for mark in field.metadata or ())


def with_sorted_levels(series: "pd.Series[Any]") -> Any:
    """Convert to a Categorical whose levels are sorted by `sort_levels`."""
    categories = pd.Categorical(series)
    return categories.reorder_categories(sort_levels(categories.categories))


def without_null_level(column: Any) -> Any:
    """Turn any null entry in an Arrow column's dictionary into ordinary nulls in the column."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def recoded(part: Any) -> Any:
        levels = part.dictionary.drop_null()
        codes = pc.index_in(part.dictionary, levels).cast(part.type.index_type).take(part.indices)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=part.type.ordered)

    parts = column.chunks if pa.types.is_dictionary(column.type) else ()
    is_plain = not any(part.dictionary.null_count for part in parts)
    return column if is_plain else pa.chunked_array(map(recoded, parts), column.type)


def _from_arrow(table: Any, name: str) -> Column | LazyText:
    import pyarrow as pa

    try:
        table = pa.table(table)
        column = without_null_level(table.column(0))
        # By default, integers with nulls become floats, and booleans objects. With any mapper,
        # text goes by way of Python objects, which is slow.
        whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        mapper = pd.ArrowDtype if whole else None
        series = column.to_pandas(date_as_object=False, types_mapper=mapper)
    except pa.ArrowException as error:
        raise DataError(f"{name!r} has a type that a model cannot use: {error}") from None
    if is_polars_categorical(table.schema.field(0)):
        return _from_categorical(with_sorted_levels(series), "factor")
    return to_lazy_column(series, name)


def _from_objects(series: "pd.Series[Any]", name: str) -> Column | LazyText:
    """Convert a column of Python objects, by the types of the values that it holds."""
    if pd.api.types.infer_dtype(series) == "string":
        return _from_text(series)
    present = series.notna().to_numpy()
    holds = pd.api.types.infer_dtype(series[present])
    if holds in ("boolean", "integer") and series[present].abs().max() < 2**63:
        return _from_nullable(series.astype("boolean" if holds == "boolean" else "Int64"))
    if holds in ("timedelta", "timedelta64"):
        return _from_times(pd.to_timedelta(series))
    if holds == "time":
        return _from_times(pd.to_timedelta(series.map(_since_midnight, na_action="ignore")))
    if holds in ("date", "datetime", "datetime64"):
        zoned = {getattr(value, "tzinfo", None) is not None for value in series[present]}
        if len(zoned) > 1:
            raise DataError(
                f"{name!r} has times with a zone and times without. Give them all a time zone, or "
                "remove it from all."
            )
        if zoned.pop():
            return _from_times(pd.to_datetime(series, utc=True))
        return _from_times(pd.Series(series.where(present, None).to_numpy().astype("M8[us]")))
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
    return Factor.of(codes, [_to_label(value) for value in distinct])


def _since_midnight(moment: time) -> timedelta:
    return datetime.combine(date.min, moment, None) - datetime.min


def _to_label(value: object) -> str:
    if isinstance(value, float | np.floating | Decimal):
        return format_level(float(value))
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def merge_levels(name: str, parts: Iterable[Sequence[str]], kind: Kind) -> tuple[str, ...]:
    """Merge the level lists of a column's parts by topological sort.

    The result keeps the order within every part, and is otherwise sorted. If the parts contradict
    each other, levels come in order of appearance, or an ordered factor is refused.

    >>> merge_levels("dose", [["mid", "high"], ["low", "mid"]], "ordered")
    ('low', 'mid', 'high')
    """
    orders = list(dict.fromkeys(map(tuple, parts)))
    met = tuple(dict.fromkeys(chain(*orders)))
    if kind == "factor":
        return tuple(sort_levels(met))
    if len(orders) < 2:
        return met
    # pandas sorts by code point. If it sorted every part, sort the whole in the same way.
    by_pandas = all(list(order) == sorted(order) for order in orders)
    has_words = any(isnan(parse_value(level)) for level in met)
    usual = sorted(met) if by_pandas and has_words else sort_levels(met)
    rank = {level: place for place, level in enumerate(usual)}
    sorter = TopologicalSorter(dict.fromkeys(range(len(usual)), ()))
    for earlier, later in {pair for order in orders for pair in pairwise(order)}:
        sorter.add(rank[later], rank[earlier])
    try:
        sorter.prepare()
    except CycleError as error:
        if kind != "ordered":
            return met
        one, other = (usual[place] for place in error.args[1][:2])
        raise DataError(
            f"The data's files or partitions rank the levels of {name!r} differently, such as "
            f"{one!r} and {other!r}. Give them all the same ordered categories."
        ) from None
    ready: list[int] = []
    levels = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heappush(ready, place)
        levels.append(usual[place := heappop(ready)])
        sorter.done(place)
    return tuple(levels)


@dataclass(frozen=True)
class ColumnType:
    """The kind and levels that every chunk of a column must have."""

    kind: Kind
    levels: tuple[str, ...] | None = None
    """None if each chunk may have its own levels, as text does."""

    def conform(self, column: Column) -> Column:
        """Convert a chunk to this type. A chunk of another kind must be all missing."""
        if self.kind not in FACTOR_KINDS:
            if column.kind == self.kind:
                return column
            return Numbers(np.full(len(column), np.nan), self.kind)  # type: ignore[arg-type]
        if not isinstance(column, Factor):
            column = Factor(np.full(len(column), -1, np.int8), ())
        codes, levels = column.codes, column.levels
        if self.levels is not None and levels != self.levels:
            code_of = {level: code for code, level in enumerate(self.levels)}
            recoding = [*(code_of.get(level, -1) for level in levels), -1]
            codes, levels = np.array(recoding, code_type(len(self.levels)))[codes], self.levels
        return Factor(codes, levels, self.kind)  # type: ignore[arg-type]
