"""Columns of raw cells as blocks of Arrow arrays, kept in memory or in a temporary file.

`CellColumn` is the column, and `Spool` the temporary file. The functions match and clean the text
of one block.
"""

import mmap
import os
import pickle
import tempfile
import threading
import unicodedata
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from linkfit.errors import WriteError

# Most columns fail a test within their first values, which spares a pass over the rest.
PROBE_ROWS = 200
PADDING = " \t\r\n\0\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"


@dataclass(frozen=True)
class CellColumn:
    """A column as Arrow arrays: one block in memory, or many that are loaded on each access.

    >>> CellColumn([pa.array(["1"]), pa.array(["2.5"])]).cast(pa.int64()) is None
    True
    """

    blocks: Sequence[Any]
    steps: tuple[Callable[[Any], Any], ...] = ()

    def __getitem__(self, block: int) -> Any:
        values = self.blocks[block]
        for step in self.steps:
            values = step(values)
        return values

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self.blocks)))

    @property
    def type(self) -> pa.DataType:
        return self[0].type

    @property
    def last(self) -> Any:
        """The value in the last row; None, if it is missing."""
        return self[-1][-1].as_py()

    def map(self, function: Callable[[Any], Any]) -> "CellColumn":
        """Apply a function to each block: at once if there is only one, and otherwise lazily."""
        if len(self.blocks) == 1:
            return CellColumn([function(self[0])])
        return CellColumn(self.blocks, (*self.steps, function))

    def cast(self, kind: pa.DataType) -> "CellColumn | None":
        """Cast the column to another type, or return None if any value cannot be cast."""
        cast = self.map(partial(cast_or_none, kind=kind))
        return None if any(block is None for block in cast) else cast

    def all_match(self, pattern: str) -> bool:
        """Whether every value that is present fits a regular expression."""
        return all(all_match(block, pattern) for block in self)

    def has_missing(self) -> bool:
        """Whether any value is missing."""
        return any(block.null_count for block in self)

    def is_blank(self) -> bool:
        """Whether every value is missing."""
        return all(block.null_count == len(block) for block in self)


def matches(values: pa.Array, pattern: str) -> pa.Array:
    """Whether the whole of each value fits a regular expression."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def all_match(values: pa.Array, pattern: str) -> bool:
    """Whether every value that is present fits a regular expression."""
    return all(
        pc.all(matches(part, pattern), min_count=0).as_py()
        for part in (values[:PROBE_ROWS], values)
    )


def is_among(values: pa.Array, words: Collection[str]) -> pa.Array:
    """Whether each value is one of these words."""
    return pc.is_in(values, pa.array(words, values.type))


def any_true(flags: pa.Array) -> bool:
    return pc.any(flags, min_count=0).as_py()


def cast_or_none(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Cast an array to another type, or return None if any value cannot be cast."""
    try:
        values[:PROBE_ROWS].cast(kind)
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None


def clean_text(values: pa.Array) -> pa.Array:
    """Trim white space, replace no-break spaces, and normalise accented letters to NFC."""
    # A parser sees no quotes where a space comes between them and the delimiter.
    if any_true(pc.starts_with(values, ' "')):
        values = pc.replace_substring_regex(values, r'^ +"(.*)" *$', r"\1")
    if pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        return pc.ascii_trim(values, "".join(filter(str.isascii, PADDING)))
    values = pc.replace_substring(pc.utf8_trim(values, PADDING), "\xa0", " ")
    # By Python, because older releases of Arrow take accents apart and do not join them again.
    distinct = pc.unique(values).drop_null()
    joined = [unicodedata.normalize("NFC", value) for value in distinct.to_pylist()]
    return pc.take(pa.array(joined, values.type), pc.index_in(values, distinct))


def end_bytes(cells: pa.Array) -> NDArray[np.uint8]:
    """The first and last byte of each cell, as two rows. They are arbitrary for an empty cell."""
    bounds, letters = text_bytes(cells)
    if not len(letters):
        return np.zeros((2, len(cells)), np.uint8)
    return np.stack([letters.take(at, mode="clip") for at in (bounds[:-1], bounds[1:] - 1)])


def text_bytes(cells: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The raw buffers of a string array: the offsets of its cells from 0, and their bytes."""
    _, offsets, text = cells.buffers()
    if not (text and len(cells)):
        return np.zeros(len(cells) + 1, np.int32), np.empty(0, np.uint8)
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    letters = np.frombuffer(text, np.uint8)[bounds[0] : bounds[-1]]
    return bounds - bounds[0] if bounds[0] else bounds, letters


def chunks_of(values: pa.Array) -> list[pa.Array]:
    """The plain arrays that make up a column."""
    return values.chunks if isinstance(values, pa.ChunkedArray) else [values]


def bytes_within(values: pa.Array, least: str, most: str) -> bool:
    """Whether a column has no character outside a range. This is far faster than any search."""
    texts = (text_bytes(part)[1] for part in chunks_of(values))
    return all(ord(least) <= t.min(initial=255) and t.max(initial=0) <= ord(most) for t in texts)


@dataclass(frozen=True)
class SpoolEntry:
    """The location of one value in a `Spool`."""

    spool: "Spool"
    file: IO[bytes]
    start: int
    stop: int
    size: int
    """The size in bytes before compression."""

    def load(self) -> Any:
        """Read the value back."""
        # A map has no position for threads, or forked processes, to fight over.
        offset = self.start - self.start % mmap.ALLOCATIONGRANULARITY
        length = self.stop - offset
        with mmap.mmap(self.file.fileno(), length, access=mmap.ACCESS_READ, offset=offset) as view:
            packed = view[self.start - offset :]
        return pickle.loads(pa.decompress(packed, self.size, "lz4"))


class Spool:
    """A temporary file of compressed, pickled values.

    Only its owner can read it, and it disappears when the process ends, however that happens.
    """

    def __init__(self) -> None:
        self.files: dict[int, IO[bytes]] = {}
        self.lock = threading.Lock()
        self.discard = weakref.finalize(self, _close, self.files)

    @contextmanager
    def discard_on_error(self) -> Iterator["Spool"]:
        """Delete the file if the enclosed work fails. A notebook's traceback would keep it."""
        try:
            yield self
        except BaseException:
            self.discard()
            raise

    def put(self, value: Any) -> SpoolEntry:
        """Append a value, and return its location."""
        content = pickle.dumps(value, protocol=5)
        packed = pa.compress(content, "lz4")
        try:
            with self.lock:
                file = self._own_file()
                start = file.tell()
                file.write(packed)
                file.flush()
        except OSError as error:
            raise WriteError(
                f"Cannot keep a temporary copy of the file's columns in {tempfile.gettempdir()!r}: "
                f"{error.strerror}. Set TMPDIR to a folder with more room, or use Parquet."
            ) from None
        return SpoolEntry(self, file, start, start + len(packed), len(content))

    def _own_file(self) -> IO[bytes]:
        """Get this process's file. After a fork, sharing one would overwrite the parent's data."""
        if (process := os.getpid()) not in self.files:
            self.files[process] = tempfile.TemporaryFile()  # noqa: SIM115
        return self.files[process]


def _close(files: dict[int, IO[bytes]]) -> None:
    for file in files.values():
        with suppress(OSError):  # on a full disk, it closes but cannot write what was left
            file.close()
