"""Files whose cells have types, as Arrow tables; and such tables written with predictions."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from linkfit.arrays import Booleans
from linkfit.cli.scoring.scores import Scores
from linkfit.data.columns import clock_time
from linkfit.data.read.columnar import conformed
from linkfit.data.read.formats import opened
from linkfit.data.read.grid import blank_rows, column_names
from linkfit.data.read.labelled import as_entered
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.parquet_types import open_parquet
from linkfit.data.read.shards import open_shards
from linkfit.data.read.text import cast_or_none
from linkfit.data.stream import default_chunk_rows
from linkfit.errors import WriteError


class Batch(NamedTuple):
    """Some rows, as the file has them."""

    table: pa.Table

    filled: Booleans
    """Which of them the reader takes for data: in text and sheets, those that are not blank."""

    @staticmethod
    def whole(table: pa.Table) -> "Batch":
        """Rows that are all data."""
        return Batch(table, np.ones(len(table), dtype=bool))


def parquet_batches(name: str) -> Iterator[Batch]:
    """The rows of a file, folder or glob, with the columns that the folders' names give."""
    shards, schema = open_shards(name)
    yield Batch.whole(schema.empty_table())
    for shard in shards:
        with shard.reading(), pa.OSFile(str(shard.stamp.path)) as file:
            parquet = open_parquet(file, buffer_size=1 << 20, pre_buffer=False)
            for rows in parquet.iter_batches(default_chunk_rows(len(schema))):
                table = pa.table(rows)
                for key, value in shard.keys.items():
                    table = table.append_column(key, pa.repeat(value, len(table)))
                if table.schema != schema:
                    table = pa.table([conformed(table[f.name], f) for f in schema], schema=schema)
                yield Batch.whole(table)


def whole_file(name: str, kind: str, options: ReadOptions) -> Batch:
    """The rows of a format that cannot be read in parts. Codes for missing values are kept."""
    with opened(name, name) as (file, _):
        if kind == "Parquet":
            return Batch.whole(open_parquet(file).read())
        if kind == "Feather":
            return Batch.whole(pa.ipc.open_file(pa.py_buffer(file.read())).read_all())
        if kind == "Excel or ODS":
            return _sheet(file, options)
        frame = as_entered(file, kind, options)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    return Batch.whole(pa.table(list(map(_plainest, table.columns)), table.column_names))


def write(
    batches: Iterable[Batch],
    scores: Scores,
    names: Sequence[str],
    file: IO[bytes],
    delimiter: str | None,
) -> None:
    """Write the rows and their predictions as delimited text or, with no delimiter, as Parquet."""
    from pyarrow.csv import CSVWriter, WriteOptions
    from pyarrow.parquet import ParquetWriter

    def joined(batch: Batch) -> pa.Table:
        table = batch.table
        for name, values in zip(names, scores.beside(batch.filled), strict=True):
            table = table.append_column(name, pa.array(values, from_pandas=True))
        return table if delimiter is None else _as_text(table)

    tables = map(joined, batches)
    first = next(tables)
    if delimiter is None:
        writer = ParquetWriter(file, first.schema)
    else:
        writer = CSVWriter(file, first.schema, write_options=WriteOptions(delimiter=delimiter))
    with writer:
        for table in filter(len, chain([first], tables)):
            writer.write_table(table)


def _sheet(file: IO[bytes], options: ReadOptions) -> Batch:
    from linkfit.data.read.workbook import sheet_table

    heading, table, _ = sheet_table(file, options)
    names = column_names(heading.names, table.num_columns)
    kept = {
        place: name or f"V{place + 1}"
        for place, name in enumerate(names)
        if name or table[place].null_count < len(table)
    }
    filled = ~blank_rows(table)
    return Batch(pa.table([_plainest(table[at]) for at in kept], list(kept.values())), filled)


def _plainest(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whole numbers, dates and clock times, where the format has only floats and instants."""
    if pa.types.is_floating(column.type):
        whole = cast_or_none(column, pa.int64())
        return column if whole is None else whole
    if pa.types.is_duration(column.type):
        days = (each and each / timedelta(days=1) for each in column.to_pylist())
        return pa.chunked_array(
            [[None if d is None else clock_time(d or 0) for d in days]], pa.string()
        )
    if pa.types.is_timestamp(column.type):
        days = column.cast(pa.date32())
        return days if days.cast(column.type).equals(column) else column
    return column


def _as_text(table: pa.Table) -> pa.Table:
    """The table, if Arrow can spell all of its values."""
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_primitive(field.type):
            continue
        try:
            column.cast(pa.large_string())
        except pa.ArrowException:
            raise WriteError(
                f"Text cannot hold the column {field.name!r}, whose type is {field.type}. Give "
                "--out a name that ends in .parquet."
            ) from None
    return table
