"""What all readers share: opening a file, detecting its format, options, and change detection."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from linkfit.data.metadata import DEFAULT_NOTATION, Metadata, Notation
from linkfit.errors import OptionError, ReadError, check_choice, check_whole, suggestion, type_name
from linkfit.messages import encode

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

_NAMED_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}
_FORMATS_OF_OPTION = {
    "sheet": {"Excel or ODS"},
    **{option: {"text", "Excel or ODS"} for option in ("header", "skip", "keep", "decimal")},
    "text": {"text", "Excel or ODS"},
    "delimiter": {"text"},
    "encoding": {"text", "SPSS", "Stata", "SAS", "SAS transport"},
}


@contextmanager
def open_binary(
    source: str | os.PathLike[str] | IO[Any], name: str
) -> Iterator[tuple[IO[bytes], str | None]]:
    """Open a source as a seekable binary file. Also yield its encoding, if it was open as text."""
    if not isinstance(source, str | os.PathLike):
        yield _read_into_memory(source)
    elif name == "-":
        yield _read_into_memory(sys.stdin.buffer)
    else:
        path = Path(name).expanduser()
        if not path.exists():
            raise ReadError(no_such_file(path))
        with open_decompressed(path) as (content, _):
            yield (content, None) if content.seekable() else _read_into_memory(content)


@contextmanager
def open_decompressed(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open a file, and yield its decompressed content (readable once) and the raw file."""
    with path.open("rb") as file:
        compression = COMPRESSIONS.get(path.suffix.lower())
        yield pa.input_stream(file, compression=compression) if compression else file, file


@contextmanager
def name_file_in_errors(name: str) -> Iterator[None]:
    """Add the file's name to any error raised while reading it."""
    try:
        yield
    except FileChangedError:
        raise
    except (ReadError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
        shown = "standard input" if name == "-" else repr(name) if name else "the data"
        raise ReadError(f"Cannot read {shown}. {encode(cause)}") from None


def no_such_file(path: Path) -> str:
    """Write the message for a missing file, suggesting a similar name in its folder."""
    neighbours = (neighbour.name for neighbour in path.parent.glob("*"))
    return f"There is no such file.{suggestion(path.name, neighbours)}"


def _read_into_memory(file: IO[Any]) -> tuple[IO[bytes], str | None]:
    if not hasattr(file, "read"):
        raise ReadError(f"Give a path or an open file, not a {type_name(file)}.")
    try:
        content = file.read()
    except UnicodeDecodeError as error:
        raise ReadError(f"It is not {error.encoding} text. Open it with mode 'rb'.") from None
    if isinstance(content, str):
        return io.BytesIO(content.encode()), "utf-8"
    return io.BytesIO(content), None


def detect_format(start: bytes, name: str) -> str:
    """Detect the format from the first bytes, as names can mislead and standard input has none."""
    suffix = Path(name).suffix.lower()
    for suffixes, remedy in _REMEDIES.items():
        if suffix in suffixes:
            raise ReadError(f"{suffix} files are not supported. {remedy}")
    if not start:
        raise ReadError("It is empty.")
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), "text")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword options of `read`, checked."""

    sheet: str | int | None = None
    header: int | None = None
    rows: int | None = None
    skip: tuple[int, ...] = ()
    keep: tuple[int, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    value_labels: bool = True

    like: Notation = DEFAULT_NOTATION
    """The notation of the file that a model was fitted to, which resolves ambiguities here."""

    @staticmethod
    def of(**given: Any) -> "ReadOptions":
        """Build the options from user input, in which one value may stand for a list of one."""
        for option in "missing", "text":
            given[option] = tuple(map(str, _as_tuple(given.get(option))))
        for option in "skip", "keep":
            given[option] = _as_tuple(given.get(option))
        return ReadOptions(**given)

    def __post_init__(self) -> None:
        check_whole("header", self.header, least=0, optional=True)
        check_whole("rows", self.rows, least=0, optional=True)
        for option in "skip", "keep":
            for line in getattr(self, option):
                check_whole(f"A line to {option}", line)
        if both := set(self.skip) & set(self.keep):
            raise OptionError(f"Line {min(both)} is given both to skip and to keep.")
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, [".", ","])
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise OptionError(
                f"delimiter must be a character such as ';', or 'tab' or 'space', not {mark!r}."
            )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(
                f"There is no encoding {self.encoding!r}. Examples are 'utf-8' and 'cp1250'."
            ) from None

    @property
    def separator(self) -> str | None:
        """The delimiter as a character."""
        return self.delimiter and _NAMED_DELIMITERS.get(self.delimiter, self.delimiter)

    def following(self, fitted: Notation | None) -> "ReadOptions":
        """Adapt the options for a model's new data, given the notation of the fitted file."""
        if fitted is None:
            return self
        missing = tuple(dict.fromkeys([*fitted.missing, *self.missing]))
        labelled = self.value_labels and fitted.value_labels
        return replace(self, like=fitted, missing=missing, value_labels=labelled)

    def notation(self, **found: Any) -> dict[str, Any]:
        """Build a table's `Notation` entries from these options and what the reader ``found``."""
        stated = Notation(
            encoding=self.encoding,
            missing=self.missing,
            value_labels=self.value_labels,
            text=self.text,
        )
        return replace(stated, **found).entries()

    def recorded_in(self, attrs: Mapping[Any, Any]) -> dict[Any, Any]:
        """Add these options to the notation in the attrs of a typed file, such as Parquet.

        If the file was converted from text, it keeps that notation, except for the delimiter.
        """
        earlier = Metadata.of(attrs).notation or DEFAULT_NOTATION
        kept = replace(earlier, delimiter=None).entries()
        return {**attrs, "notation": kept | self.notation()}

    def check_applicable(self, kind: str) -> None:
        """Refuse an option that this kind of file would ignore."""
        for option, kinds in _FORMATS_OF_OPTION.items():
            if getattr(self, option) not in (None, ()) and kind not in kinds:
                raise OptionError(f"The option {option} does not apply to {kind} files.")


def _as_tuple(given: Any) -> tuple[Any, ...]:
    """Convert None, one value or several values to a tuple."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(each for each in (given if is_list else [given]) if each is not None)


@dataclass(frozen=True)
class FileStamp:
    """A file's size, modification time and inode when first seen, to detect later changes."""

    path: Path
    marks: tuple[int, ...] | None
    """The size, modification time and inode; None if the file does not exist."""

    @staticmethod
    def of(path: Path) -> "FileStamp":
        try:
            status = path.stat()
        except OSError:
            return FileStamp(path, None)
        return FileStamp(path.absolute(), (status.st_size, status.st_mtime_ns, status.st_ino))

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        return self.marks[0] if self.marks else 0

    def for_other_machines(self) -> "FileStamp":
        """Drop the inode, which may differ on other machines."""
        return FileStamp(self.path, self.marks and self.marks[:2])

    def check(self) -> None:
        """Raise `FileChangedError` if the file has changed or disappeared."""
        marks = FileStamp.of(self.path).marks
        if (marks and marks[: len(self.marks or ())]) != self.marks:
            raise FileChangedError(
                f"{str(self.path)!r} has {'changed' if marks else 'been moved or deleted'} since "
                "it was first read, and its rows are read again whenever they are needed. Start "
                "again when nothing is writing to it, or work on a copy."
            ) from None


class FileChangedError(ReadError):
    """A file changed while it was in use. The message already names the file."""
