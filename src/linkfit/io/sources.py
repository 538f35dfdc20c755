"""Open a table, a file or a Dask frame as a source of chunks. Readers are loaded only if needed."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import or_
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from linkfit.data.columns import Column, Factor, Numbers, parse_value
from linkfit.data.metadata import Notation
from linkfit.data.source import Source
from linkfit.data.table import (
    TableChunk,
    as_column,
    cut_into_chunks,
    open_store,
    row_labels,
    snapshot,
)
from linkfit.errors import DataError, OptionError, check_whole

_SIGNS = {"%": "a percent sign", "": "no percent sign"}


def open_data(
    data: Any,
    *,
    attach: Mapping[str, Any] = {},
    expect: Iterable[str] | None = None,
    chunk_rows: int | None = None,
    threads: int | None = None,
    like: Notation | None = None,
) -> Source[TableChunk]:
    """Chunks of a pandas, Polars, Arrow or Dask table, a dict of columns, a file, or a source.

    Parameters
    ----------
    data
        The table. It is never modified, and later edits to it do not reach the chunks.
    attach
        Further columns, one value a row, which `TableChunk.names` does not list.
    expect
        Formulas or names that mention the columns which will be used. Of a large text file or a
        Dask table, only those are made ready; any other costs a further reading when asked for.
    chunk_rows
        The most rows in a chunk. The default depends on nothing but the table's size.
    threads
        The most threads to work on the chunks. A source otherwise keeps its own.
    like
        For new rows of a model, how the file that it was fitted to was written.

    Examples
    --------
    >>> list(open_data({"x": range(10)}, chunk_rows=4).each(lambda table: table.rows))
    [3, 3, 4]
    """
    check_whole("threads", threads, optional=True)
    check_whole("chunk_rows", chunk_rows, optional=True)
    origin = None
    if isinstance(data, str | os.PathLike):
        from linkfit.io.formats import ReadOptions
        from linkfit.io.read import read_or_scan

        origin = str(Path(data).expanduser().absolute())
        data, _ = read_or_scan(data, ReadOptions().following(like), chunk_rows=chunk_rows)
    elif (dask := sys.modules.get("dask.dataframe")) and isinstance(data, dask.DataFrame):
        from linkfit.io.dask import DaskSource

        data = DaskSource.over(data, chunk_rows)
    elif is_several_tables(data):
        raise DataError(
            "This takes one table, but was given a sequence of them. Only lf.glm and lf.lm pool "
            "completed tables. Give one of them, such as tables[0]."
        )
    if not isinstance(data, Source):
        held = Source.of(cut_into_chunks(open_store(data), attach, chunk_rows), threads)
        attrs = dict(data.attrs) if isinstance(data, pd.DataFrame) else None
        return _match_notation(replace(held, origin=origin, attrs=attrs), like)
    if threads is not None and threads != data.threads:
        data = replace(data, threads=threads)
    if expect is not None:
        data.expect(expect)
    return _match_notation(_attach_columns(data, attach) if attach else data, like)


def is_several_tables(data: object) -> bool:
    """Whether some data are a sequence of tables or files, as multiple imputation gives."""
    if isinstance(data, str | bytes) or not (isinstance(data, Sequence) and len(data)):
        return False
    if isinstance(first := data[0], Mapping):  # a list of records has a dict for each row
        return any(map(pd.api.types.is_list_like, first.values()))
    is_table = hasattr(first, "columns") or hasattr(first, "__arrow_c_stream__")
    return is_table or isinstance(first, str | os.PathLike | Source)


def _match_notation(source: Source[TableChunk], fitted: Notation | None) -> Source[TableChunk]:
    """Check new rows against the fitted file's units, and apply its codes for missing values.

    The codes apply only to rows that come straight from a file. A table that a program has built
    or edited may use the same numbers as amounts.
    """
    if fitted is None or source.on_cluster:
        return source
    is_file = source.origin is not None or not source.in_memory
    if fitted.units:
        _check_units(source, fitted, is_file=is_file)
    if fitted.missing_codes and is_file:
        return source.map(partial(_mask_codes, fitted.missing_codes)).cached(lambda table: 0)
    return source


def _mask_codes(codes: Mapping[str, Sequence[float]], table: TableChunk) -> TableChunk:
    """Make each column's own codes missing, whether it holds numbers or numbers as text."""
    masked: dict[str, Column] = {}
    for name in filter(table.__contains__, codes):
        if isinstance(column := table[name], Factor):
            labels = [None if parse_value(each) in codes[name] else each for each in column.levels]
            masked[name] = Factor.of(column.codes, labels, column.kind)
        elif column.kind == "number":
            values = np.where(np.isin(column.values, codes[name]), np.nan, column.values)
            masked[name] = replace(column, values=values)
    return table.with_columns(masked)


def _check_units(source: Source[TableChunk], fitted: Notation, *, is_file: bool) -> None:
    """Refuse a column whose percent or currency sign differs from that in the fitted file."""
    # A stream finds how a column is written when it first reads it.
    names = source.ask(partial(_numeric_among, tuple(fitted.units)))
    if (own := source.metadata.notation) is None:
        return
    is_as_typed = own.delimiter is not None and is_file
    for name in names:
        was, now = fitted.units[name], own.units.get(name, "")
        if was == now or not ("%" in (was, now) or (was and now)):
            continue
        # Outside a text file, percentages may have been converted already: judge by their size.
        if (
            is_as_typed
            or "%" not in (was, now)
            or source.reduce(partial(_exceeds_1, name), or_) == (was == "%")
        ):
            raise DataError(
                f"{name!r} was written with {_SIGNS.get(was, was)} in the file that the model was "
                f"fitted to, but here it has {_SIGNS.get(now, now)}. Write it in the same way"
                f"{'. A value of 12% is read as 0.12' * ('%' in (was, now))}."
            )


def _numeric_among(names: Sequence[str], table: TableChunk) -> list[str]:
    return [name for name in names if name in table and table[name].kind == "number"]


def _exceeds_1(name: str, table: TableChunk) -> bool:
    return bool((np.abs(cast(Numbers, table[name]).values) > 1).any())


def _attach_columns(source: Source[TableChunk], attach: Mapping[str, Any]) -> Source[TableChunk]:
    """Add columns that were given as arrays, with one value for each row, to a source's chunks."""
    if source.on_cluster:
        raise OptionError(
            f"{next(iter(attach)).strip('()')} cannot be given as an array or a Series for a Dask "
            "table. Make it a column of the table, with assign(), and give that column's name."
        )
    index = row_labels(source, range(source.sum(lambda table: table.rows)))
    whole = {name: as_column(snapshot(values), name, index) for name, values in attach.items()}
    return source.map(partial(_attach_slice, whole)).cached(lambda table: 0)


def _attach_slice(whole: Mapping[str, Column], table: TableChunk) -> TableChunk:
    """Add to a chunk its slice of each whole column."""
    rows = slice(table.start, table.start + table.rows)
    return table.with_columns({name: column.take(rows) for name, column in whole.items()})
