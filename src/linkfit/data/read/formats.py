"""Find a source's bytes, and tell which format they are in."""

import glob
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from linkfit.errors import ReadError, suggestion

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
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


def parquet_parts(name: str) -> list[Path]:
    """The files that a folder or glob stands for; none if the name is that of a single file."""
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise ReadError("Only local files are read. Download it first.")
    path = Path(name).expanduser()
    if name and path.is_dir():
        # Writers such as Spark leave their own records beside the data, under these prefixes.
        parts = [
            part
            for part in path.rglob("*")
            if part.suffix.lower() in (".parquet", ".parq", ".pq")
            and not any(step.startswith(("_", ".")) for step in part.relative_to(path).parts)
        ]
    elif not path.exists() and re.search(r"[*?\[]", name):
        parts = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        return []
    if not (files := [part for part in parts if part.is_file()]):
        raise ReadError("No Parquet file is there.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), str(file)))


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
            neighbours = (neighbour.name for neighbour in path.parent.glob("*"))
            raise ReadError(f"There is no such file.{suggestion(path.name, neighbours)}")
        with path.open("rb") as file:
            if compression := _COMPRESSIONS.get(path.suffix.lower()):
                yield _in_memory(pa.input_stream(file, compression=compression))
            else:
                yield (file, None) if file.seekable() else _in_memory(file)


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


def detect_format(file: IO[bytes], name: str) -> str:
    """The format, by the first bytes: names can mislead, and standard input has none."""
    suffix = Path(name).suffix.lower()
    for suffixes, remedy in _REMEDIES.items():
        if suffix in suffixes:
            raise ReadError(f"{suffix} files are not supported. {remedy}")
    start = file.read(32)
    file.seek(0)
    if not start:
        raise ReadError("It is empty.")
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), "text")
