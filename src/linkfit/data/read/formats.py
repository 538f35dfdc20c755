"""Find a source's bytes, and tell which format they are in."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from linkfit.data.read.stamps import ChangedError
from linkfit.errors import ReadError, suggestion

SIGNATURE_BYTES = 32

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_SIGNATURES = {
    "Parquet": rb"PAR1\x15",
    "Feather": rb"ARROW1\x00\x00",
    "Excel or ODS": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "SPSS": rb"\$FL[23]@\(#\)",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",  # before Stata 13: release, byte order, 1
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_REMEDIES = {
    (".zip", ".xz", ".7z", ".tar"): "Unpack it first.",
    (".rds", ".rda", ".rdata"): "Save the table from R with write.csv or arrow::write_parquet.",
    (".json", ".jsonl", ".html", ".xml", ".pdf", ".pkl", ".pickle"): "Save the table as CSV.",
}


@contextmanager
def opened(
    source: str | os.PathLike[str] | IO[Any], name: str
) -> Iterator[tuple[IO[bytes], str | None]]:
    """A seekable file of the source's bytes, and their encoding if they came as text."""
    if not isinstance(source, str | os.PathLike):
        yield _in_memory(source)
    elif name == "-":
        yield _in_memory(sys.stdin.buffer)
    else:
        path = Path(name).expanduser()
        if not path.exists():
            raise ReadError(no_such_file(path))
        with unpacking(path) as (content, _):
            yield (content, None) if content.seekable() else _in_memory(content)


@contextmanager
def unpacking(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """A file's content, to be read once from its start, and the file that it comes from."""
    with path.open("rb") as file:
        compression = COMPRESSIONS.get(path.suffix.lower())
        yield pa.input_stream(file, compression=compression) if compression else file, file


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say in any failure which file it is that cannot be read."""
    try:
        yield
    except ChangedError:
        raise
    except (ReadError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
        shown = "standard input" if name == "-" else repr(name) if name else "the data"
        raise ReadError(f"Cannot read {shown}. {cause}") from None


def no_such_file(path: Path) -> str:
    """The sentences that say a file is absent, and what there is instead."""
    neighbours = (neighbour.name for neighbour in path.parent.glob("*"))
    return f"There is no such file.{suggestion(path.name, neighbours)}"


def _in_memory(file: IO[Any]) -> tuple[IO[bytes], str | None]:
    if not hasattr(file, "read"):
        raise ReadError(f"Give a path or an open file, not a {type(file).__name__}.")
    try:
        content = file.read()
    except UnicodeDecodeError as error:
        raise ReadError(f"It is not {error.encoding} text. Open it with mode 'rb'.") from None
    if isinstance(content, str):
        return io.BytesIO(content.encode()), "utf-8"
    return io.BytesIO(content), None


def detect_format(start: bytes, name: str) -> str:
    """The format, by the first bytes: names can mislead, and standard input has none."""
    suffix = Path(name).suffix.lower()
    for suffixes, remedy in _REMEDIES.items():
        if suffix in suffixes:
            raise ReadError(f"{suffix} files are not supported. {remedy}")
    if not start:
        raise ReadError("It is empty.")
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), "text")
