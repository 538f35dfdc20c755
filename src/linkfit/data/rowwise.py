"""The two ways out for results with a value for every row, when the rows are not in memory."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from linkfit.data.source import Source
from linkfit.errors import OptionError
from linkfit.files import writing_whole

if TYPE_CHECKING:
    from linkfit.data.partitions import Spot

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
    """Write frames of the same columns as one file, whole or not at all.

    Their index is left out, unless ``row_names`` is set and it does more than count the rows.
    """
    from pyarrow.parquet import ParquetWriter

    def converted(frame: pd.DataFrame) -> pa.Table:
        is_named = row_names and not isinstance(frame.index, pd.RangeIndex)
        return pa.Table.from_pandas(frame, preserve_index=is_named)

    tables = map(converted, frames)
    with writing_whole(path) as file:
        first = next(tables)
        with ParquetWriter(file, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
    return Path(path).expanduser()


def lazy_rows(source: Source[T], compute: Callable[[T], pd.DataFrame]) -> Any:
    """A Dask DataFrame of what ``compute`` makes of the chunks of a Dask table.

    Each frame must be indexed by ``table.index``, or by a part of it. The result has the user's
    own index and partitions, so it lines up with their table.
    """
    import dask.dataframe as dd
    from dask.delayed import delayed

    from linkfit.data.spread import Spread

    assert isinstance(source, Spread)
    cluster = source.cluster
    frames: Spread[Any] = replace(source, recipe=partial(_frame, source.recipe, compute))
    meta = frames.ask(lambda frame: frame.iloc[:0].copy())  # which also readies the columns
    tasks = cluster.tasks(frames.job(lambda frame: frame), source.pieces)
    filled = dict(
        zip(dict.fromkeys(piece.partition for piece in source.pieces), tasks, strict=True)
    )
    parts = [
        delayed(_joined)(filled[at]) if at in filled else delayed(meta)
        for at in range(len(cluster.rows))
    ]
    return dd.from_delayed(parts, meta, divisions=cluster.frame.divisions, verify_meta=False)


def _frame(
    recipe: Callable[["Spot"], T], compute: Callable[[T], pd.DataFrame], spot: "Spot"
) -> pd.DataFrame:
    frame = compute(recipe(spot))
    shift = spot.piece.low - spot.piece.label
    return frame.set_axis(spot.partition.index.take(np.asarray(frame.index, np.intp) + shift))


def _joined(frames: Any) -> pd.DataFrame:
    if not isinstance(frames, list):
        raise frames.error
    return pd.concat(frames)
