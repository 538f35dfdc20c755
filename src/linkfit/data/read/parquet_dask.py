"""Parquet as a Dask DataFrame whose workers read it as `read` would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from linkfit.data.read.columnar import read_groups, with_joint_levels
from linkfit.data.read.missing import blank_out
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.shards import Run, index_columns, open_shards, runs_of

_PARTITION_ROWS = 1 << 20


@dataclass(frozen=True)
class _Part:
    run: Run
    start: int
    schema: pa.Schema
    missing: tuple[str, ...]


def parquet_frame(name: str, options: ReadOptions) -> Any:
    """A lazy frame with rows labelled from 0. Only the files' footers are read here."""
    shards, schema = open_shards(name)
    shards = [replace(shard, stamp=shard.stamp.for_other_machines()) for shard in shards]
    labels = index_columns(schema)
    schema = pa.schema([field for field in schema if field.name not in labels])
    nothing = Run(shards[0], (), 0)
    runs = list(runs_of(shards, _PARTITION_ROWS, options.rows)) or [nothing]
    starts = accumulate((run.rows for run in runs), initial=0)
    parts = [_Part(*placed, schema, options.missing) for placed in zip(runs, starts, strict=False)]
    meta = dd.utils.clear_known_categories(_read(_Part(nothing, 0, schema, ())))
    return dd.from_map(_read, parts, meta=meta, enforce_metadata=False, label="read-parquet")


def _read(part: _Part, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Dask passes the columns that are used, since there is a parameter of this name."""
    run, names = part.run, part.schema.names if columns is None else columns
    schema = pa.schema([part.schema.field(name) for name in names])
    frame = with_joint_levels(read_groups(run.shard, run.groups, schema)[: run.rows])
    index = pd.RangeIndex(part.start, part.start + run.rows)
    return blank_out(frame.set_axis(index), part.missing) if names else pd.DataFrame(index=index)
