"""Parquet and Feather, whose columns come with their types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from linkfit.data.convert import sorted_if_polars
from linkfit.errors import ReadError


def read_parquet(file: IO[bytes]) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with _explained("a whole Parquet file"):
        return _to_frame(ParquetFile(file).read())


def read_feather(file: IO[bytes]) -> pd.DataFrame:
    with _explained("a whole Feather file"):
        return _to_frame(pa.ipc.open_file(pa.py_buffer(file.read())).read_all())


def read_parquet_parts(parts: Sequence[Path]) -> pd.DataFrame:
    """Stack the files. Folders named like year=2024 become columns."""
    from pyarrow.dataset import dataset

    paths = [str(part.absolute()) for part in parts]
    with _explained("a set of Parquet files with matching columns"):
        found = dataset(paths, format="parquet", partitioning="hive")
        # Left alone, Arrow would force the first file's columns and types on the others.
        schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        table = dataset(paths, schema, format="parquet", partitioning="hive").to_table()
        return _to_frame(table)


@contextmanager
def _explained(expected: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ReadError(f"It is not {expected}: {error}") from None


def _to_frame(table: pa.Table) -> pd.DataFrame:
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
