"""Parquet as chunks, of which only the columns that are asked for are read."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from linkfit.arrays import Integers
from linkfit.data.columns import Column, Factor, FactorKind, code_type, in_order
from linkfit.data.convert import to_column
from linkfit.data.forms import Form, merged_levels
from linkfit.data.read.columnar import conformed, to_frame
from linkfit.data.read.cursors import OpenRun
from linkfit.data.read.missing import blank_out
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.parquet_types import declared_kind, is_text, marked_kind
from linkfit.data.read.shards import index_columns, open_shards, runs_of
from linkfit.data.stream import Progress, Reader, default_chunk_rows
from linkfit.data.threads import thread_count


@dataclass
class _Recent:
    """What has been read of a chunk that some thread may still want."""

    run: OpenRun
    columns: dict[str, pa.ChunkedArray] = field(default_factory=dict)


class ParquetReader(Reader):
    """A Parquet file, folder or glob."""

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
        self.runs = list(runs_of(shards, most, options.rows))
        self.sizes = [_sizes(run.rows, most) for run in self.runs]
        self.chunks = [(run, at) for run, own in enumerate(self.sizes) for at in range(len(own))]
        self._bounds = [0, *accumulate(self.sizes[run][at] for run, at in self.chunks)]
        if not self.chunks:
            self._bounds.append(0)
        self.forms: dict[int, Form | None] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.lock, self.forms_lock = threading.Lock(), threading.Lock()
        self.window = _window(thread_count())
        self.levels: dict[int, tuple[pa.Array, tuple[str, ...]]] = {}
        self.recent: OrderedDict[int, _Recent] = OrderedDict()
        self.open_runs: WeakValueDictionary[int, OpenRun] = WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        passing = ("lock", "forms_lock", "levels", "recent", "open_runs")
        return {key: value for key, value in vars(self).items() if key not in passing}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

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
    def passing(self, threads: int) -> Iterator[None]:
        self.window = _window(threads)
        try:
            yield
        finally:
            with self.lock:
                self.recent.clear()

    def column(self, chunk: int, place: int) -> Column:
        form = self._form(place)
        column = self._own_column(chunk, place)
        return column if form is None else form.given_to(column)

    def _own_column(self, chunk: int, place: int) -> Column:
        own = self.fields[place]
        values, kind = self._read(chunk, own), declared_kind(own)
        if pa.types.is_dictionary(values.type) and (kind or is_text(own.type)):
            coded = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
            codes = coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
            return self._factor(place, codes, coded.dictionary, kind or "text")
        values = conformed(values, own)
        table = pa.table([values], schema=pa.schema([own]))
        if self.missing or marked_kind(own) or pa.types.is_decimal(own.type):
            return to_column(blank_out(to_frame(table), self.missing).iloc[:, 0], own.name)
        is_number = pa.types.is_floating(own.type) or pa.types.is_integer(own.type)
        return to_column(
            values.to_numpy() if is_number and not values.null_count else table, own.name
        )

    def _factor(self, place: int, codes: Integers, words: pa.Array, kind: FactorKind) -> Factor:
        """Chunk after chunk tends to have the same words, which are slow to turn into levels."""
        last, levels = self.levels.get(place, (None, ()))
        if last is None or not last.equals(words):
            _, levels = self.levels[place] = words, tuple(words.to_pylist())
        if self.missing:
            return Factor.of(codes, [None if w in self.missing else w for w in levels], kind)
        return Factor(codes.astype(code_type(len(levels))), levels, kind)

    def _form(self, place: int) -> Form | None:
        """What a column's chunks must be made to share, which for a factor takes a reading."""
        with self.forms_lock:
            if place not in self.forms:
                self.forms[place] = self._find_form(place)
            return self.forms[place]

    def _find_form(self, place: int) -> Form | None:
        own = self.fields[place]
        if kind := declared_kind(own):
            chunks = (self._read(chunk, own) for chunk in range(len(self.chunks)))
            lists = (part.dictionary for values in chunks for part in values.chunks)
            orders = (self._factor(place, np.empty(0, int), words, kind).levels for words in lists)
            return Form(kind, merged_levels(own.name, orders, kind))
        if kind := marked_kind(own):
            parts = (self._own_column(chunk, place).factor for chunk in range(len(self.chunks)))
            return Form(kind, tuple(in_order({level for part in parts for level in part.levels})))
        # These can come as Python objects, whose kind is lost in a chunk that has none.
        if pa.types.is_boolean(own.type):
            return Form("boolean")
        if pa.types.is_time(own.type):
            return Form("duration")
        is_object = own.type in (pa.binary(), pa.large_binary()) or is_text(own.type)
        return Form("text") if is_object else None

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

    def _recent(self, chunk: int) -> _Recent:
        with self.lock:
            if chunk not in self.recent:
                number, _ = self.chunks[chunk]
                run = self.open_runs.get(number) or OpenRun(self.runs[number], self.sizes[number])
                self.open_runs[number], self.recent[chunk] = run, _Recent(run)
                while len(self.recent) > self.window:
                    self.recent.popitem(last=False)
            return self.recent[chunk]


def _window(threads: int) -> int:
    """How many chunks apart the threads of a pass can get."""
    return 2 * threads + 2


def _sizes(rows: int, most: int) -> list[int]:
    """The rows in each chunk of a run: all alike but the last, as Arrow reads them."""
    size = -(-rows // -(-rows // most))
    return [min(size, rows - start) for start in range(0, rows, size)]
