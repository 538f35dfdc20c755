"""Read Parquet lazily, and only the needed columns: as a stream's chunks or as a Dask frame."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from linkfit.arrays import Integers
from linkfit.data.columns import Column, Factor, FactorKind, code_type, sort_levels
from linkfit.data.convert import ColumnType, merge_levels, to_column
from linkfit.data.source import thread_count
from linkfit.io.formats import ReadOptions
from linkfit.io.parquet import (
    RowGroupRun,
    cast_to_field,
    declared_kind,
    gather_row_groups,
    index_columns,
    is_text,
    marked_kind,
    open_parquet,
    open_shards,
    read_groups,
    to_frame,
    to_frame_with_merged_levels,
)
from linkfit.io.stream import ChunkReader, Progress, default_chunk_rows
from linkfit.io.values import blank_out

_BUFFER_BYTES = 1 << 16  # without a buffer, Arrow reads a row group's whole column at once

_PARTITION_ROWS = 1 << 20


class ParquetReader(ChunkReader):
    """Reads the chunks of a Parquet file, folder or glob."""

    def __init__(
        self, name: str, options: ReadOptions, chunk_rows: int | None, progress: Progress
    ) -> None:
        self.name, self.progress, self.missing = name, progress, options.missing
        shards, self.schema = open_shards(name)
        labels = index_columns(self.schema)
        self.fields = [each for each in self.schema if each.name not in labels]
        self._names = [each.name for each in self.fields]
        self._attrs: dict[Any, Any] = options.recorded_in(to_frame(self.schema.empty_table()).attrs)
        most = chunk_rows or default_chunk_rows(len(self.fields))
        self.runs = list(gather_row_groups(shards, most, options.rows))
        self.sizes = [_chunk_sizes(run.rows, most) for run in self.runs]
        self.chunks = [(run, at) for run, own in enumerate(self.sizes) for at in range(len(own))]
        self._bounds = [0, *accumulate(self.sizes[run][at] for run, at in self.chunks)]
        if not self.chunks:
            self._bounds.append(0)
        self.forms: dict[int, ColumnType | None] = {}
        self._reset_caches()

    def _reset_caches(self) -> None:
        """Create the locks and caches, which are not pickled."""
        self.lock, self.forms_lock = threading.Lock(), threading.Lock()
        self.window = _window(thread_count())
        self.levels: dict[int, tuple[pa.Array, tuple[str, ...]]] = {}
        self.recent: OrderedDict[int, _RecentChunk] = OrderedDict()
        self.open_runs: WeakValueDictionary[int, OpenRun] = WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        transient = ("lock", "forms_lock", "levels", "recent", "open_runs")
        return {key: value for key, value in vars(self).items() if key not in transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_caches()

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def bounds(self) -> Sequence[int]:
        return self._bounds

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self._attrs

    @contextmanager
    def during_pass(self, threads: int) -> Iterator[None]:
        self.window = _window(threads)
        try:
            yield
        finally:
            with self.lock:
                self.recent.clear()

    def column(self, chunk: int, place: int) -> Column:
        form = self._form(place)
        column = self._convert_chunk(chunk, place)
        return column if form is None else form.conform(column)

    def _convert_chunk(self, chunk: int, place: int) -> Column:
        """Read and convert one chunk of a column, before its levels are matched to the others'."""
        own = self.fields[place]
        values, kind = self._read(chunk, own), declared_kind(own)
        if pa.types.is_dictionary(values.type) and (kind or is_text(own.type)):
            coded = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
            codes = coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
            return self._factor(place, codes, coded.dictionary, kind or "text")
        values = cast_to_field(values, own)
        table = pa.table([values], schema=pa.schema([own]))
        if self.missing or marked_kind(own) or pa.types.is_decimal(own.type):
            return to_column(blank_out(to_frame(table), self.missing).iloc[:, 0], own.name)
        is_number = pa.types.is_floating(own.type) or pa.types.is_integer(own.type)
        return to_column(
            values.to_numpy() if is_number and not values.null_count else table, own.name
        )

    def _factor(self, place: int, codes: Integers, words: pa.Array, kind: FactorKind) -> Factor:
        """Build a factor. Levels are slow to build, so the last chunk's are reused if equal."""
        last, levels = self.levels.get(place, (None, ()))
        if last is None or not last.equals(words):
            _, levels = self.levels[place] = words, tuple(words.to_pylist())
        if self.missing:
            return Factor.of(codes, [None if w in self.missing else w for w in levels], kind)
        return Factor(codes.astype(code_type(len(levels))), levels, kind)

    def _form(self, place: int) -> ColumnType | None:
        """Get the type that all of a column's chunks must share. For a factor, this reads them."""
        with self.forms_lock:
            if place not in self.forms:
                self.forms[place] = self._find_form(place)
            return self.forms[place]

    def _find_form(self, place: int) -> ColumnType | None:
        own = self.fields[place]
        if kind := declared_kind(own):
            chunks = (self._read(chunk, own) for chunk in range(len(self.chunks)))
            lists = (part.dictionary for values in chunks for part in values.chunks)
            orders = (self._factor(place, np.empty(0, int), words, kind).levels for words in lists)
            return ColumnType(kind, merge_levels(own.name, orders, kind))
        if kind := marked_kind(own):
            parts = (self._convert_chunk(chunk, place).factor for chunk in range(len(self.chunks)))
            return ColumnType(
                kind, tuple(sort_levels({level for part in parts for level in part.levels}))
            )
        # These can come as Python objects, whose kind is lost in a chunk that has none.
        if pa.types.is_boolean(own.type):
            return ColumnType("boolean")
        if pa.types.is_time(own.type):
            return ColumnType("duration")
        is_object = own.type in (pa.binary(), pa.large_binary()) or is_text(own.type)
        return ColumnType("text") if is_object else None

    def _read(self, chunk: int, own: pa.Field) -> pa.ChunkedArray:
        if not self.chunks:
            return pa.chunked_array([], own.type)
        number, piece = self.chunks[chunk]
        shard = self.runs[number].shard
        if own.name in shard.keys:
            rows = self.sizes[number][piece]
            return pa.chunked_array([pa.repeat(shard.keys[own.name], rows)])
        with shard.reading():
            recent = self._recent(chunk)
            with recent.run.locks.setdefault(own.name, threading.Lock()):
                if own.name not in recent.columns:
                    for at, values in recent.run.advance(own.name, piece):
                        if at == piece:
                            recent.columns[own.name] = values
                        elif at > piece - self.window:  # another thread is about to ask for it
                            self._recent(chunk - piece + at).columns[own.name] = values
            return recent.columns[own.name]

    def _recent(self, chunk: int) -> "_RecentChunk":
        with self.lock:
            if chunk not in self.recent:
                number, _ = self.chunks[chunk]
                run = self.open_runs.get(number) or OpenRun(self.runs[number], self.sizes[number])
                self.open_runs[number], self.recent[chunk] = run, _RecentChunk(run)
                while len(self.recent) > self.window:
                    self.recent.popitem(last=False)
            return self.recent[chunk]


class OpenRun:
    """An open file for one run of row groups, with how far each column has been read.

    A row group can only be read from its start, so each column has a cursor that moves forward.
    """

    def __init__(self, run: RowGroupRun, sizes: Sequence[int]) -> None:
        self.run, self.sizes = run, sizes
        self.file = pa.OSFile(str(run.shard.stamp.path))
        whole = open_parquet(self.file)
        self.footer, self.schema = whole.metadata, whole.schema_arrow
        self.leaves = {whole.schema.column(at).path: at for at in range(self.footer.num_columns)}
        self.cursors: dict[str, tuple[int, Iterator[pa.ChunkedArray]]] = {}
        self.locks: dict[str, threading.Lock] = {}

    def advance(self, name: str, to: int) -> Iterator[tuple[int, pa.ChunkedArray]]:
        """Yield a column's numbered pieces up to ``to``, from its cursor or else from the start."""
        at, pieces = self.cursors.pop(name, (to + 1, iter(())))
        if at > to:
            at, pieces = 0, self._pieces(name)
        yield from zip(range(at, to + 1), pieces, strict=False)
        if to + 1 < len(self.sizes):
            self.cursors[name] = to + 1, pieces

    def _pieces(self, name: str) -> Iterator[pa.ChunkedArray]:
        file = open_parquet(
            self.file,
            metadata=self.footer,
            read_dictionary=[name] if self._has_few_words(name) else None,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
        )
        batches = file.iter_batches(self.sizes[0], list(self.run.groups), [name], use_threads=False)
        return _recut(batches, name, self.sizes)

    def _has_few_words(self, name: str) -> bool:
        """Whether text is stored as codes into a short list, which are far quicker to read."""
        if not is_text(self.schema.field(name).type):
            return False
        stored = (self.footer.row_group(at).column(self.leaves[name]) for at in self.run.groups)
        return all(
            each.has_dictionary_page
            and each.data_page_offset - each.dictionary_page_offset < _BUFFER_BYTES
            and each.total_uncompressed_size < 2 * each.num_values + 1_000
            for each in stored
        )


def _recut(
    batches: Iterator[pa.RecordBatch], name: str, sizes: Sequence[int]
) -> Iterator[pa.ChunkedArray]:
    """Recut record batches into pieces of these sizes.

    As a method, this generator would form a reference cycle that keeps a half-read run alive.
    """
    waiting: list[pa.Array] = []
    for size in sizes:
        while sum(map(len, waiting)) < size:
            if (batch := next(batches, None)) is None:
                raise OSError(f"{name!r} has fewer rows than the file says.")
            waiting.append(batch.column(name))
        joined = pa.chunked_array(waiting)
        waiting = [rest for rest in joined[size:].chunks if len(rest)]
        yield joined[:size]


@dataclass
class _RecentChunk:
    """The columns already read for a chunk that some thread may still need."""

    run: OpenRun
    columns: dict[str, pa.ChunkedArray] = field(default_factory=dict)


def _window(threads: int) -> int:
    """How many chunks apart the threads of a pass can get."""
    return 2 * threads + 2


def _chunk_sizes(rows: int, most: int) -> list[int]:
    """Split a run into chunk sizes that are equal except for the last, as Arrow reads them."""
    size = -(-rows // -(-rows // most))
    return [min(size, rows - start) for start in range(0, rows, size)]


@dataclass(frozen=True)
class _PartitionPlan:
    """What a worker needs to read one Dask partition."""

    run: RowGroupRun
    start: int
    schema: pa.Schema
    missing: tuple[str, ...]


def parquet_frame(name: str, options: ReadOptions) -> Any:
    """Build a lazy Dask frame with rows labelled from 0. Only the files' footers are read here."""
    shards, schema = open_shards(name)
    shards = [replace(shard, stamp=shard.stamp.for_other_machines()) for shard in shards]
    labels = index_columns(schema)
    schema = pa.schema([field for field in schema if field.name not in labels])
    nothing = RowGroupRun(shards[0], (), 0)
    runs = list(gather_row_groups(shards, _PARTITION_ROWS, options.rows)) or [nothing]
    starts = accumulate((run.rows for run in runs), initial=0)
    parts = [
        _PartitionPlan(*run_and_start, schema, options.missing)
        for run_and_start in zip(runs, starts, strict=False)
    ]
    meta = dd.utils.clear_known_categories(_read_partition(_PartitionPlan(nothing, 0, schema, ())))
    return dd.from_map(
        _read_partition, parts, meta=meta, enforce_metadata=False, label="read-parquet"
    )


def _read_partition(part: _PartitionPlan, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Read one partition. Dask passes the needed ``columns`` because of the parameter's name."""
    run, names = part.run, part.schema.names if columns is None else columns
    schema = pa.schema([part.schema.field(name) for name in names])
    frame = to_frame_with_merged_levels(read_groups(run.shard, run.groups, schema)[: run.rows])
    index = pd.RangeIndex(part.start, part.start + run.rows)
    return blank_out(frame.set_axis(index), part.missing) if names else pd.DataFrame(index=index)
