"""Parquet and Feather, whose columns come with their types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.convert import is_polars_categorical, with_sorted_levels, without_null_level
from linkfit.data.forms import merged_levels
from linkfit.data.read.parquet_types import (
    declared_kind,
    is_text,
    marked_kind,
    open_parquet,
    with_levels_marked,
)
from linkfit.data.read.shards import Shard, open_shards
from linkfit.errors import ReadError


def read_parquet(file: IO[bytes]) -> pd.DataFrame:
    with _explained("a whole Parquet file"):
        table = open_parquet(file).read()
        return with_joint_levels(pa.table(table.columns, schema=with_levels_marked(table.schema)))


def read_feather(file: IO[bytes]) -> pd.DataFrame:
    with _explained("a whole Feather file"):
        return to_frame(pa.ipc.open_file(pa.py_buffer(file.read())).read_all())


def read_parquet_parts(name: str) -> pd.DataFrame:
    """Stack the files of a folder or glob. Folders named like year=2024 become columns."""
    shards, schema = open_shards(name)
    tables = [read_groups(shard, range(len(shard.groups)), schema) for shard in shards]
    return with_joint_levels(pa.concat_tables(tables))


def with_joint_levels(table: pa.Table) -> pd.DataFrame:
    """Each row group has a dictionary of its own, and Arrow would list the levels as they come."""
    for place, field in enumerate(table.schema):
        if kind := declared_kind(field):
            parts = table[place].chunks
            orders = (part.dictionary.to_pylist() for part in parts)
            levels = pa.array(merged_levels(field.name, orders, kind), field.type.value_type)
            codes = [pc.index_in(part.dictionary, levels).take(part.indices) for part in parts]
            joined = pa.chunked_array(codes, pa.int32()).combine_chunks()
            column = pa.DictionaryArray.from_arrays(joined, levels, ordered=field.type.ordered)
            table = table.set_column(place, field.with_type(column.type), column)
    return to_frame(table)


def read_groups(shard: Shard, groups: Sequence[int], schema: pa.Schema) -> pa.Table:
    """These columns of some of a file's row groups."""
    if not (rows := sum(shard.groups[group] for group in groups)):
        return schema.empty_table()
    stored = [name for name in schema.names if name not in shard.keys]
    with shard.reading(), pa.OSFile(str(shard.stamp.path)) as file:
        table = open_parquet(file).read_row_groups(list(groups), stored)
        for name, value in shard.keys.items():
            table = table.append_column(name, pa.repeat(value, rows))
        return pa.table([conformed(table[field.name], field) for field in schema], schema=schema)


def conformed(values: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """One file's column in the type that suits all the files. Long integers may be rounded."""
    if values.type == field.type:
        return values
    try:
        return values.cast(field.type, safe=not pa.types.is_floating(field.type))
    except pa.ArrowInvalid:
        raise ReadError(
            f"Its files have different types for {field.name!r}, and {field.type}, which suits the "
            f"others, cannot hold all the values of one that has {values.type}. Save them alike."
        ) from None


@contextmanager
def _explained(expected: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ReadError(f"It is not {expected}: {error}") from None


def to_frame(table: pa.Table) -> pd.DataFrame:
    for position, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            # By way of text, because Arrow's direct cast does not give the nearest float.
            numbers = table.column(position).cast(pa.string()).cast(pa.float64())
            table = table.set_column(position, field.name, numbers)
        elif pa.types.is_dictionary(field.type):
            table = table.set_column(position, field, without_null_level(table.column(position)))
    frame = table.to_pandas(date_as_object=False)
    fields = {field.name: field for field in table.schema}
    for position, (name, column) in enumerate(frame.items()):
        if column.dtype == object and pd.api.types.infer_dtype(column) == "boolean":
            frame.isetitem(position, column.astype("boolean").array)
        elif column.dtype == object and name in fields and is_text(fields[name].type):
            frame.isetitem(position, column.mask(column.isna()).array)  # before pandas 3: not None
        elif name in fields and is_polars_categorical(fields[name]):
            frame.isetitem(position, with_sorted_levels(column))
        elif name in fields and (kind := marked_kind(fields[name])):
            frame.isetitem(position, pd.Categorical(column, ordered=kind == "ordered"))
    return frame
