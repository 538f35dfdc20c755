"""Output one result for each row of data that is not in memory: to Parquet, or as a Dask frame."""

import os
from collections.abc import Callable, Iterable
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from linkfit.data.source import Source
from linkfit.errors import OptionError
from linkfit.files import atomic_writer

T = TypeVar("T")


def write_rows(
    source: Source[T], compute: Callable[[T], pd.DataFrame], path: str | os.PathLike[str]
) -> Path:
    """Write the frames that ``compute`` makes of the chunks to one Parquet file."""
    if source.on_cluster:
        raise OptionError(
            "One file cannot be written without bringing every row of the result from the Dask "
            "cluster. Leave out the path, and call to_parquet() on the lazy result."
        )
    return write_parquet(source.each(compute), path)


def write_parquet(
    frames: Iterable[pd.DataFrame], path: str | os.PathLike[str], *, row_names: bool = False
) -> Path:
    """Write frames with the same columns to one Parquet file, atomically.

    Their index is left out, unless ``row_names`` is set and it is more than a row count.
    """
    from pyarrow.parquet import ParquetWriter

    def converted(frame: pd.DataFrame) -> pa.Table:
        is_named = row_names and not isinstance(frame.index, pd.RangeIndex)
        table = pa.Table.from_pandas(frame, preserve_index=is_named)
        # Before pandas 3, text that is all missing has no type.
        fields = (f.with_type(pa.string()) if f.type == pa.null() else f for f in table.schema)
        return table.cast(pa.schema(fields, table.schema.metadata))

    tables = map(converted, frames)
    with atomic_writer(path) as file:
        first = next(tables)
        with ParquetWriter(file, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
    return Path(path).expanduser()


def lazy_rows(source: Source[T], compute: Callable[[T], pd.DataFrame]) -> Any:
    """Build a lazy Dask DataFrame by applying ``compute`` to the chunks of a Dask table.

    It extends the user's own task graph, and does not use the persisted partitions. Dask would
    align those with the user's rows by label, and labels may repeat or change order.
    """
    from dask.dataframe.utils import make_meta

    from linkfit.io.dask import DaskSource
    from linkfit.io.dask_worker import RowsJob

    assert isinstance(source, DaskSource)
    cluster = source.cluster
    meta = source.ask(lambda chunk: compute(chunk).iloc[:0].copy())  # this readies the columns
    meta.index = make_meta(cluster.frame).index
    places = sorted(cluster.reports)
    job = RowsJob(
        source.job(compute).packed(),
        places,
        most=max(max(location.high - location.low for location in source.locations), 1),
        seen=list(zip(cluster.checksums, accumulate(cluster.rows, initial=0), strict=False)),
        empty=meta,
    )
    return cluster.columns(places).map_partitions(job.run, meta=meta, enforce_metadata=False)
