"""`read` and `scan`: open a data file as a data frame, or as a stream of chunks.

This module detects the format and size, and passes the file to the matching reader.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

import pandas as pd

from linkfit.data.table import TableChunk
from linkfit.errors import LimitError, OptionError, ReadError, check_choice, check_whole, type_name
from linkfit.io.csv import Decoder, read_delimited
from linkfit.io.excel import read_workbook
from linkfit.io.formats import (
    SIGNATURE_BYTES,
    ReadOptions,
    detect_format,
    name_file_in_errors,
    no_such_file,
    open_binary,
    open_decompressed,
)
from linkfit.io.grid import ParsedTable, extract_table
from linkfit.io.labelled import read_labelled
from linkfit.io.parquet import (
    open_shards,
    parquet_parts,
    read_feather,
    read_parquet,
    read_parquet_parts,
)
from linkfit.io.values import blank_out
from linkfit.messages import in_python

if TYPE_CHECKING:
    from linkfit.io.stream import Stream

__all__ = ["read"]

WHOLE_CELLS = 25_000_000
"""Parquet with more rows times columns than this is streamed."""

WHOLE_BYTES = 128 * 2**20
"""Text larger than this when decompressed, or Parquet larger than this on disk, is streamed."""


def read(
    source: str | os.PathLike[str] | IO[Any],
    *,
    sheet: str | int | None = None,
    header: int | None = None,
    rows: int | None = None,
    skip: int | Iterable[int] = (),
    keep: int | Iterable[int] = (),
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    missing: str | float | Iterable[str | float] = (),
    text: str | Iterable[str] = (),
    value_labels: bool = True,
) -> pd.DataFrame:
    r"""Read delimited or aligned text, Excel, ODS, SPSS, Stata, SAS, Parquet or Feather.

    The format, layout and column types are found from the content. A column that could be
    meant in two ways stays text, and a formula that uses it gets a message with the remedy.

    Parameters
    ----------
    source
        A local path, a folder or glob of Parquet files, an open file, or "-" for standard input.
    sheet
        A workbook's sheet, by name or by position from 1. Default: the first with a table.
    header
        The line or sheet row of the column names, from 1; or 0 to name them V1, V2, ...
    rows
        How many rows to read, below the header. What follows them is ignored.
    skip, keep
        Lines or sheet rows, from 1, to leave out; and to read as data, though they look like
        totals or units.
    delimiter
        The character between cells; "tab"; or "space" for any run of white space.
    decimal
        The decimal mark, which settles numbers such as 1,234.
    encoding
        The text encoding, if it is neither Unicode nor Windows Western (cp1252).
    missing
        Words or numbers that mean missing, besides the usual ones.
    text
        Columns to read as they were typed, such as codes in which 1.1 and 1.10 differ.
    value_labels
        False keeps the codes of an SPSS or Stata file in place of their labels.

    Returns
    -------
    pandas.DataFrame
        `attrs["labels"]` has any variable labels, and `attrs["skipped"]` any titles, notes,
        units and totals that were left out.

    Examples
    --------
    >>> import io
    >>> read(io.StringIO("Trial 3\n\ndose;dead\n0,5;2\n1,25;-99\n"), missing=-99)
       dose  dead
    0  0.50   2.0
    1  1.25   NaN
    """
    options = ReadOptions.of(
        sheet=sheet,
        header=header,
        rows=rows,
        skip=skip,
        keep=keep,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        missing=missing,
        text=text,
        value_labels=value_labels,
    )
    return read_table(source, options)[0]


def scan(
    path: str | os.PathLike[str],
    *,
    chunk_rows: int | None = None,
    progress: bool | None = None,
    header: int | None = None,
    rows: int | None = None,
    skip: int | Iterable[int] = (),
    keep: int | Iterable[int] = (),
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    missing: str | float | Iterable[str | float] = (),
    text: str | Iterable[str] = (),
) -> "Stream[TableChunk]":
    """Open Parquet or delimited text as data that is read a chunk at a time, whatever its size.

    A large file whose path is given as ``data`` is streamed anyway. Call this to stream a small
    one, or to set an option. The values are those that `read` gives, and rows are numbered from 0.

    Parameters
    ----------
    path
        A Parquet file, folder or glob; or a text file, which may end in .gz, .bz2 or .zst.
    chunk_rows
        The most rows in a chunk. The default is 65,536, or fewer beyond 64 columns.
    progress
        Whether to show a bar for each pass, on standard error. By default, only on a terminal.
    header, rows, skip, keep, delimiter, decimal, encoding, missing, text
        As for `read`.

    Returns
    -------
    Stream
        Something to give as ``data`` or ``newdata``, to any number of calls. That of a text
        file also has ``to_parquet(path)``, which converts it a chunk at a time.

    Examples
    --------
    >>> import linkfit as lf, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lf.datasets.load("warpbreaks").to_parquet(f"{folder}/looms.parquet")
    ...     m = lf.glm("breaks ~ wool", lf.scan(folder, chunk_rows=20), family="poisson")
    >>> m.coef.round(3).to_dict()
    {'Intercept': 3.435, 'wool[B]': -0.206}
    """
    options = ReadOptions.of(
        header=header,
        rows=rows,
        skip=skip,
        keep=keep,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        missing=missing,
        text=text,
    )
    return _open_stream(_DataFile.at(path), options, chunk_rows, progress, 0)


def read_or_scan(
    path: str | os.PathLike[str],
    options: ReadOptions,
    *,
    chunk_rows: int | None = None,
    progress: bool | None = None,
    first_label: int = 0,
) -> "tuple[pd.DataFrame | Stream[TableChunk], Callable[[], Sequence[int]]]":
    """Read a small file as a frame, or open a large one as a stream.

    A stream's rows are numbered from ``first_label``. The second result is a function that gives
    the positions of the rows that were left out.
    """
    file = _DataFile.at(path)
    if not file.is_large():
        frame, omitted = read_table(path, options)
        return frame, lambda: omitted
    stream = _open_stream(file, options, chunk_rows, progress, first_label)
    return stream, lambda: stream.reader.omitted


def is_large(path: str | os.PathLike[str]) -> bool:
    """Whether `read_or_scan` would stream the file."""
    return _DataFile.at(path).is_large()


def dask_frame(path: str | os.PathLike[str], options: ReadOptions) -> Any:
    """Open a file as a Dask DataFrame, with the values that `read` gives.

    The workers read Parquet themselves, so they must see the same path. A small file of another
    format is read here, and sent to them.
    """
    import dask
    import dask.dataframe as dd

    from linkfit.io.parquet_stream import parquet_frame

    file = _DataFile.at(path)
    with dask.config.set({"dataframe.convert-string": False}):  # it would turn any object to text
        if file.kind == "Parquet":
            with name_file_in_errors(file.name):
                options.check_applicable(file.kind)
                return parquet_frame(file.name, options)
        if file.is_large():
            raise LimitError(
                f"{file.name!r} is too large to be read here and sent to the cluster, and the "
                "workers cannot read a text file in parts. Convert it to Parquet, with "
                f"{in_python('lf.scan(path)')}.to_parquet(...), or stream it on this machine, "
                "with no cluster."
            )
        table = read_table(path, options)[0].reset_index(drop=True)
        return dd.from_pandas(table, chunksize=1 << 17)


def read_table(
    source: str | os.PathLike[str] | IO[Any], options: ReadOptions
) -> tuple[pd.DataFrame, Sequence[int]]:
    """Read a whole file. Also return the positions, among non-blank rows, of those left out."""
    name = _source_name(source)
    with name_file_in_errors(name):
        table = _read(source, name, options)
    if isinstance(table, ParsedTable):
        return blank_out(table.frame(), options.missing), table.omitted
    table.attrs = options.recorded_in(table.attrs)
    return blank_out(table.iloc[: options.rows], options.missing), ()


def _source_name(source: object) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", "")
    return os.fspath(name) if isinstance(name, str | os.PathLike) else ""


def _read(
    source: str | os.PathLike[str] | IO[Any], name: str, options: ReadOptions
) -> pd.DataFrame | ParsedTable:
    if isinstance(source, str | os.PathLike) and parquet_parts(name):
        options.check_applicable("Parquet")
        return read_parquet_parts(name)
    with open_binary(source, name) as (file, known_encoding):
        kind = detect_format(file.read(SIGNATURE_BYTES), name)
        file.seek(0)
        options.check_applicable(kind)
        match kind:
            case "text":
                decoder = Decoder(replace(options, encoding=known_encoding or options.encoding))
                return extract_table(read_delimited(file, decoder, options), options)
            case "Excel or ODS":
                return extract_table(read_workbook(file, options), options)
            case "Parquet":
                return read_parquet(file)
            case "Feather":
                return read_feather(file)
            case _:
                return read_labelled(file, kind, options)


@dataclass(frozen=True)
class _DataFile:
    """A path and its detected format, which decide whether it is streamed."""

    name: str
    kind: str | None
    """The format; None unless it is a folder or regular file, which can be read repeatedly."""

    @staticmethod
    def at(path: str | os.PathLike[str]) -> "_DataFile":
        if not isinstance(path, str | os.PathLike):
            raise OptionError(
                f"Only a path can be scanned, not a {type_name(path)}. Use lf.read for an open "
                "file, and pass a data frame directly as the data."
            )
        name = os.fspath(path)
        with name_file_in_errors(name):
            if parquet_parts(name):
                return _DataFile(name, "Parquet")
            if name == "-" or not Path(name).expanduser().is_file():
                return _DataFile(name, None)
            with open_decompressed(Path(name).expanduser()) as (content, file):
                kind = detect_format(content.read(SIGNATURE_BYTES), name)
                return _DataFile(
                    name, kind if content is file or kind == "text" else f"compressed {kind}"
                )

    def why_not_streamed(self) -> str:
        if self.kind is not None:
            return f"It is {self.kind}, and only Parquet and text are streamed. Use lf.read."
        if self.name != "-" and not Path(self.name).expanduser().exists():
            return no_such_file(Path(self.name).expanduser())
        return "It can be read only once, and a stream is read many times. Save it as a file."

    def is_large(self) -> bool:
        with name_file_in_errors(self.name):
            if self.kind == "Parquet":
                shards, schema = open_shards(self.name)
                cells = len(schema) * sum(sum(shard.groups) for shard in shards)
                size = sum(shard.stamp.size for shard in shards)
                return cells > WHOLE_CELLS or size > WHOLE_BYTES
            return self.kind == "text" and self._unpacked_size() > WHOLE_BYTES

    def _unpacked_size(self) -> int:
        """The decompressed size in bytes. Counting stops just past `WHOLE_BYTES`."""
        path, size = Path(self.name).expanduser(), 0
        with open_decompressed(path) as (content, file):
            if content is file:
                return path.stat().st_size
            while size <= WHOLE_BYTES and (block := content.read(1 << 20)):
                size += len(block)
        return size


def _open_stream(
    file: _DataFile,
    options: ReadOptions,
    chunk_rows: int | None,
    shown: bool | None,
    first_label: int,
) -> "Stream[TableChunk]":
    from linkfit.io.csv_stream import TextReader, TextStream
    from linkfit.io.parquet_stream import ParquetReader
    from linkfit.io.stream import Progress, Stream

    check_whole("chunk_rows", chunk_rows, optional=True)
    check_choice("setting of progress", shown, [True, False, None])
    with name_file_in_errors(file.name):
        if file.kind not in ("Parquet", "text"):
            raise ReadError(file.why_not_streamed())
        options.check_applicable(file.kind)
        opening = file.name, options, chunk_rows, Progress(shown)
        if file.kind == "text":
            return TextStream.over(TextReader(*opening), first_label)
        return Stream.over(ParquetReader(*opening), first_label)
