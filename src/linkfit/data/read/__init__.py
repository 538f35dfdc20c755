"""Read a data file, as people really save it, into a data frame."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import IO, Any, Literal

import pandas as pd

from linkfit.data.read.columnar import read_feather, read_parquet, read_parquet_parts
from linkfit.data.read.delimited import read_delimited
from linkfit.data.read.dialect import Decoder
from linkfit.data.read.folders import parquet_parts
from linkfit.data.read.formats import SIGNATURE_BYTES, detect_format, naming, opened
from linkfit.data.read.grid import Arrangement, arrange
from linkfit.data.read.labelled import read_labelled
from linkfit.data.read.missing import blank_out
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.workbook import read_workbook

__all__ = ["read"]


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


def read_table(
    source: str | os.PathLike[str] | IO[Any], options: ReadOptions
) -> tuple[pd.DataFrame, Sequence[int]]:
    """`read`; and the positions, among the rows that are not blank, of those that it left out."""
    name = _name(source)
    with naming(name):
        table = _read(source, name, options)
    if isinstance(table, Arrangement):
        return blank_out(table.frame(), options.missing), table.omitted
    table.attrs = options.recorded_in(table.attrs)
    return blank_out(table.iloc[: options.rows], options.missing), ()


def _name(source: object) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", "")
    return os.fspath(name) if isinstance(name, str | os.PathLike) else ""


def _read(
    source: str | os.PathLike[str] | IO[Any], name: str, options: ReadOptions
) -> pd.DataFrame | Arrangement:
    if isinstance(source, str | os.PathLike) and parquet_parts(name):
        options.check_fit("Parquet")
        return read_parquet_parts(name)
    with opened(source, name) as (file, known_encoding):
        kind = detect_format(file.read(SIGNATURE_BYTES), name)
        file.seek(0)
        options.check_fit(kind)
        match kind:
            case "text":
                decoder = Decoder(replace(options, encoding=known_encoding or options.encoding))
                return arrange(read_delimited(file, decoder, options), options)
            case "Excel or ODS":
                return arrange(read_workbook(file, options), options)
            case "Parquet":
                return read_parquet(file)
            case "Feather":
                return read_feather(file)
            case _:
                return read_labelled(file, kind, options)
