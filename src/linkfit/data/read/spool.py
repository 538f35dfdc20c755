"""Temporary storage for columns that are too long to hold."""

import mmap
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from linkfit.errors import WriteError


@dataclass(frozen=True)
class Slot:
    """Where one value lies in a spool."""

    spool: "Spool"
    file: IO[bytes]
    start: int
    stop: int
    size: int
    """Before compression."""

    def load(self) -> Any:
        # A map has no position for threads, or forked processes, to fight over.
        offset = self.start - self.start % mmap.ALLOCATIONGRANULARITY
        length = self.stop - offset
        with mmap.mmap(self.file.fileno(), length, access=mmap.ACCESS_READ, offset=offset) as view:
            packed = view[self.start - offset :]
        return pickle.loads(pa.decompress(packed, self.size, "lz4"))


class Spool:
    """A file that only its owner can read, and that goes when the process does, however it ends."""

    def __init__(self) -> None:
        self.files: dict[int, IO[bytes]] = {}
        self.lock = threading.Lock()
        self.discard = weakref.finalize(self, _close, self.files)

    @contextmanager
    def filling(self) -> Iterator["Spool"]:
        """Around work that is of no use if it fails: a notebook's traceback would keep the file."""
        try:
            yield self
        except BaseException:
            self.discard()
            raise

    def put(self, value: Any) -> Slot:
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
        return Slot(self, file, start, start + len(packed), len(content))

    def _own_file(self) -> IO[bytes]:
        """A forked process has a file of its own, as it would write over its parent's."""
        if (process := os.getpid()) not in self.files:
            self.files[process] = tempfile.TemporaryFile()  # noqa: SIM115
        return self.files[process]


def _close(files: dict[int, IO[bytes]]) -> None:
    for file in files.values():
        with suppress(OSError):  # on a full disk, it closes but cannot write what was left
            file.close()
