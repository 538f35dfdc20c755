"""Temporary storage for columns that are too long to hold."""

import mmap
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Sequence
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
        if (process := os.getpid()) not in self.files:
            self.files[process] = file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, file.close)
        return self.files[process]


@dataclass(frozen=True)
class Spooled(Sequence[Any]):
    """Values that are loaded each time that they are asked for."""

    slots: Sequence[Slot]

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, place: Any) -> Any:
        return self.slots[place].load()
