"""Read a column of Parquet a piece at a time, however large its row group is."""

import threading
from collections.abc import Iterator, Sequence

import pyarrow as pa

from linkfit.data.read.parquet_types import is_text, open_parquet
from linkfit.data.read.shards import Run

_BUFFER_BYTES = 1 << 16  # without a buffer, Arrow reads a row group's whole column at once


class OpenRun:
    """A run's file, and how far each of its columns has been read.

    A row group can only be read from its start, so each column has a cursor that moves forward.
    """

    def __init__(self, run: Run, sizes: Sequence[int]) -> None:
        self.run, self.sizes = run, sizes
        self.file = pa.OSFile(str(run.shard.stamp.path))
        whole = open_parquet(self.file)
        self.footer, self.schema = whole.metadata, whole.schema_arrow
        self.leaves = {whole.schema.column(at).path: at for at in range(self.footer.num_columns)}
        self.cursors: dict[str, tuple[int, Iterator[pa.ChunkedArray]]] = {}
        self.locks: dict[str, threading.Lock] = {}

    def advance(self, name: str, to: int) -> Iterator[tuple[int, pa.ChunkedArray]]:
        """The pieces of a column up to this one, from wherever its cursor is."""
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
        return _cut(batches, name, self.sizes)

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


def _cut(
    batches: Iterator[pa.RecordBatch], name: str, sizes: Sequence[int]
) -> Iterator[pa.ChunkedArray]:
    """Pieces of these sizes. As a method it would make a cycle, and keep a half-read run alive."""
    waiting: list[pa.Array] = []
    for size in sizes:
        while sum(map(len, waiting)) < size:
            if (batch := next(batches, None)) is None:
                raise OSError(f"{name!r} has fewer rows than the file says.")
            waiting.append(batch.column(name))
        joined = pa.chunked_array(waiting)
        waiting = [rest for rest in joined[size:].chunks if len(rest)]
        yield joined[:size]
