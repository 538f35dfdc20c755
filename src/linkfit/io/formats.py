"""A file's format, the options for reading it, and whether it changes while in use."""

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

from linkfit.data.metadata import PLAIN, Metadata, Notation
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
        raise ReadError(f"Cannot read {shown}. {encode(cause)}") from None


def no_such_file(path: Path) -> str:
    """The sentences that say a file is absent, and what there is instead."""
    neighbours = (neighbour.name for neighbour in path.parent.glob("*"))
    return f"There is no such file.{suggestion(path.name, neighbours)}"


def _in_memory(file: IO[Any]) -> tuple[IO[bytes], str | None]:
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
    """The format, by the first bytes: names can mislead, and standard input has none."""
    suffix = Path(name).suffix.lower()
    for suffixes, remedy in _REMEDIES.items():
        if suffix in suffixes:
            raise ReadError(f"{suffix} files are not supported. {remedy}")
    if not start:
        raise ReadError("It is empty.")
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), "text")


_NAMED_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}
_FORMATS_OF_OPTION = {
    "sheet": {"Excel or ODS"},
    **{option: {"text", "Excel or ODS"} for option in ("header", "skip", "keep", "decimal")},
    "text": {"text", "Excel or ODS"},
    "delimiter": {"text"},
    "encoding": {"text", "SPSS", "Stata", "SAS", "SAS transport"},
}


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

    like: Notation = PLAIN
    """How the file that a model was fitted to was written. It settles what this one leaves open."""

    @staticmethod
    def of(**given: Any) -> "ReadOptions":
        """From the options as users give them, where one value may stand for a list of one."""
        for option in "missing", "text":
            given[option] = tuple(map(str, _several(given.get(option))))
        for option in "skip", "keep":
            given[option] = _several(given.get(option))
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
        """The options for new rows of a model, whose own file was written so."""
        if fitted is None:
            return self
        missing = tuple(dict.fromkeys([*fitted.missing, *self.missing]))
        labelled = self.value_labels and fitted.value_labels
        return replace(self, like=fitted, missing=missing, value_labels=labelled)

    def notation(self, **found: Any) -> dict[str, Any]:
        """The entries of a table's notation: what these options say, and what was ``found``."""
        stated = Notation(
            encoding=self.encoding,
            missing=self.missing,
            value_labels=self.value_labels,
            text=self.text,
        )
        return replace(stated, **found).entries()

    def recorded_in(self, attrs: Mapping[Any, Any]) -> dict[Any, Any]:
        """The attrs of a file whose columns have types. It may have been converted from text."""
        earlier = Metadata.of(attrs).notation or PLAIN
        kept = replace(earlier, delimiter=None).entries()
        return {**attrs, "notation": kept | self.notation()}

    def check_fit(self, kind: str) -> None:
        """Refuse an option that this kind of file would ignore."""
        for option, kinds in _FORMATS_OF_OPTION.items():
            if getattr(self, option) not in (None, ()) and kind not in kinds:
                raise OptionError(f"The option {option} does not apply to {kind} files.")


def _several(given: Any) -> tuple[Any, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(each for each in (given if is_list else [given]) if each is not None)


@dataclass(frozen=True)
class Stamp:
    """A file as it was when it was first seen."""

    path: Path
    marks: tuple[int, ...] | None
    """Its size, time of last change and inode; None, if it is gone."""

    @staticmethod
    def of(path: Path) -> "Stamp":
        try:
            status = path.stat()
        except OSError:
            return Stamp(path, None)
        return Stamp(path.absolute(), (status.st_size, status.st_mtime_ns, status.st_ino))

    @property
    def size(self) -> int:
        """In bytes."""
        return self.marks[0] if self.marks else 0

    def for_other_machines(self) -> "Stamp":
        """Without the inode, which they need not see alike."""
        return Stamp(self.path, self.marks and self.marks[:2])

    def check(self) -> None:
        """Refuse to go on with a file that is no longer the same."""
        marks = Stamp.of(self.path).marks
        if (marks and marks[: len(self.marks or ())]) != self.marks:
            raise ChangedError(
                f"{str(self.path)!r} has {'changed' if marks else 'been moved or deleted'} since "
                "it was first read, and its rows are read again whenever they are needed. Start "
                "again when nothing is writing to it, or work on a copy."
            ) from None


class ChangedError(ReadError):
    """A file is not what it was. The message names it."""
