"""Parquet and Feather, whose columns come with their types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import pandas as pd
import pyarrow as pa

from linkfit.data.columns import Kind
from linkfit.data.convert import sorted_if_polars
from linkfit.data.forms import merged_levels
from linkfit.data.read.shards import Shard, open_shards
from linkfit.errors import ReadError


def read_parquet(file: IO[bytes]) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with _explained("a whole Parquet file"):
        return to_frame(ParquetFile(file).read())


def read_feather(file: IO[bytes]) -> pd.DataFrame:
    with _explained("a whole Feather file"):
        return to_frame(pa.ipc.open_file(pa.py_buffer(file.read())).read_all())


def read_parquet_parts(name: str) -> pd.DataFrame:
    """Stack the files of a folder or glob. Folders named like year=2024 become columns."""
    shards, schema = open_shards(name)
    tables = [read_groups(shard, range(len(shard.groups)), schema) for shard in shards]
    table = pa.concat_tables(tables)
    frame = to_frame(table)
    for field, column in zip(schema, table.columns, strict=True):
        if pa.types.is_dictionary(field.type) and field.name in frame and not is_unsorted(field):
            orders = (part.dictionary.to_pylist() for part in column.chunks)
            kind: Kind = "ordered" if field.type.ordered else "categorical"
            levels = merged_levels(field.name, orders, kind)
            frame[field.name] = frame[field.name].cat.set_categories(levels)
    return frame


def read_groups(shard: Shard, groups: Sequence[int], schema: pa.Schema) -> pa.Table:
    """These columns of some of a file's row groups."""
    from pyarrow.parquet import ParquetFile

    if not (rows := sum(shard.groups[group] for group in groups)):
        return schema.empty_table()
    stored = [name for name in schema.names if name not in shard.keys]
    with shard.reading(), pa.OSFile(str(shard.stamp.path)) as file:
        table = ParquetFile(file).read_row_groups(list(groups), stored)
        for name, value in shard.keys.items():
            table = table.append_column(name, pa.repeat(value, rows))
        return pa.table([conformed(table[field.name], field) for field in schema], schema=schema)


def conformed(values: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """One file's column in the type that suits all the files. Long integers may be rounded."""
    return values if values.type == field.type else values.cast(field.type, safe=False)


def is_unsorted(field: pa.Field) -> bool:
    """Whether this is a Polars Categorical, whose levels stand as they were met."""
    return any(mark.startswith(b"_PL_CATEGORICAL") for mark in field.metadata or ())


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
    frame = table.to_pandas(date_as_object=False)
    fields = {field.name: field for field in table.schema}
    for position, (name, column) in enumerate(frame.items()):
        if column.dtype == object and pd.api.types.infer_dtype(column) == "boolean":
            frame.isetitem(position, column.astype("boolean").array)
        elif name in fields and (levels := sorted_if_polars(fields[name], column)) is not None:
            frame.isetitem(position, levels)
    return frame
