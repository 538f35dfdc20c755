"""Where the rows come from, and where they go."""

import io
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import pyarrow as pa

from linkfit.cli.scoring import tables
from linkfit.cli.scoring.scores import Scores
from linkfit.cli.scoring.text import TextFile
from linkfit.data.read.folders import parquet_parts
from linkfit.data.read.formats import COMPRESSIONS, SIGNATURE_BYTES, detect_format, unpacking
from linkfit.data.read.options import ReadOptions
from linkfit.display import printable
from linkfit.errors import OptionError, ReadError
from linkfit.files import writing_whole

_DELIMITERS = {".csv": ",", ".txt": ",", ".dat": ",", ".tsv": "\t", ".tab": "\t"}
_PARQUET = ".parquet", ".parq", ".pq"


def delimiter_for(out: str | None) -> str | None:
    """What an output's name asks for between cells; None, for Parquet."""
    path = Path(("out.csv" if out is None else out).lower())
    if path.suffix in _PARQUET:
        return None
    suffix = Path(path.stem).suffix if path.suffix in COMPRESSIONS else path.suffix
    if suffix not in _DELIMITERS:
        raise OptionError(
            f"Predictions are written as text or Parquet, and {out!r} names neither. End the name "
            "with .csv, .tsv, .txt or .parquet. Text may also end with .gz, .bz2 or .zst."
        )
    return _DELIMITERS[suffix]


@contextmanager
def rereadable(name: str) -> Iterator[str]:
    """The name of a file; or for a pipe, which can be read only once, that of a copy."""
    path = Path(name).expanduser()
    if name != "-" and not path.is_fifo() and not path.is_char_device():
        yield name
        return
    with TemporaryDirectory() as folder, ExitStack() as closing:
        copy = Path(folder, path.name)
        pipe = sys.stdin.buffer if name == "-" else closing.enter_context(path.open("rb"))
        with copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            yield str(copy)
        except ReadError as error:
            shown = "standard input" if name == "-" else repr(name)
            raise ReadError(str(error).replace(repr(str(copy)), shown)) from None


def write_scored(
    name: str, options: ReadOptions, scores: Scores, names: Sequence[str], out: str | None
) -> str:
    """Write the file's rows with their predictions, whole or not at all; and count them."""
    path, delimiter = Path(name).expanduser(), delimiter_for(out)
    kind, packed = "Parquet", False
    if not parquet_parts(name):
        with unpacking(path) as (content, raw):
            kind, packed = detect_format(content.read(SIGNATURE_BYTES), name), content is not raw
    text = TextFile.at(path, options) if kind == "text" else None
    with _printed(text.encoding if text else "utf-8") if out is None else _saved(out) as file:
        if text and delimiter:
            text.copy(scores, names, file, options.decimal)
        elif text:
            tables.write(text.tables(options.decimal), scores, names, file, delimiter)
        elif kind == "Parquet" and not packed:
            tables.write(tables.parquet_batches(name), scores, names, file, delimiter)
        else:
            tables.write([tables.whole_file(name, kind, options)], scores, names, file, delimiter)
        return scores.finish()


@contextmanager
def _saved(out: str) -> Iterator[IO[bytes]]:
    with writing_whole(out) as file:
        if compression := COMPRESSIONS.get(Path(out).suffix.lower()):
            # Arrow closes what it compresses into, so it gets a handle of its own.
            own = open(file.fileno(), "wb", closefd=False)  # noqa: SIM115
            with pa.CompressedOutputStream(own, compression) as packing:
                yield packing
        else:
            yield file


@contextmanager
def _printed(encoding: str) -> Iterator[IO[bytes]]:
    """Held back until it is complete, so that no later step of a pipeline takes a part for all."""
    with TemporaryFile() as file:
        yield file
        file.seek(0)
        if sys.stdout.isatty():
            with io.TextIOWrapper(file, encoding) as lines:
                sys.stdout.writelines(printable(line, keep="\t\n") for line in lines)
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)
