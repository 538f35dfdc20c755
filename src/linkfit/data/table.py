"""Any table that a user has, as a source of chunks of named columns."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import or_
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Integers
from linkfit.data.columns import Column, Numbers
from linkfit.data.metadata import Notation
from linkfit.data.source import Source
from linkfit.data.stores import Store, as_column, own_copy, store_of
from linkfit.data.threads import chunk_count
from linkfit.errors import DataError, OptionError, check_whole

_SIGNS = {"%": "a percent sign", "": "no percent sign"}


@dataclass(frozen=True, eq=False)
class Table:
    """A chunk of raw named columns.

    >>> table = open_data({"x": [1.5, None, 3], "g": ["b", "a", "b"]}).first()
    >>> table["x"].values, table["g"].levels
    (array([1.5, nan, 3. ]), ('b', 'a'))
    """

    _store: Store
    _selection: slice | Integers
    rows: int
    start: int
    """The position of the first row in the whole table."""

    _added: Mapping[str, Column]
    _sliced: dict[str, Column] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._store, self._selection, self.rows, self.start, self._added)

    @property
    def names(self) -> tuple[str, ...]:
        """The data's own columns, without those attached later."""
        return self._store.names

    @property
    def index(self) -> pd.Index:
        """The labels of the rows."""
        return self._store.index[self._selection]

    def __contains__(self, name: str) -> bool:
        return name in self._store.place or name in self._added

    def __getitem__(self, name: str) -> Column:
        if name in self._added:
            return self._added[name]
        # A chunk keeps its columns, so what they learn of themselves lasts from pass to pass.
        if (column := self._sliced.get(name)) is None:
            column = self._sliced[name] = self._store[name].take(self._selection)
        return column

    def with_columns(self, columns: Mapping[str, Any]) -> "Table":
        """The same rows with columns replaced or added: each a column, an array or one value."""
        added = {name: as_column(values, name, self.index) for name, values in columns.items()}
        return replace(self, _added={**self._added, **added})

    def take(self, positions: Sequence[int] | Integers) -> "Table":
        """A table of its own, of the rows at these positions in this chunk, counted from 0."""
        chosen = np.asarray(positions, dtype=np.intp)
        within = self._selection
        selection = within.start + chosen if isinstance(within, slice) else within[chosen]
        added = {name: column.take(chosen) for name, column in self._added.items()}
        return Table(self._store, selection, len(chosen), 0, added)

    def to_pandas(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """Columns as linkfit sees them: numbers as floats, and levels as text."""
        chosen = self.names if names is None else names
        return pd.DataFrame({name: self[name].to_pandas() for name in chosen}, index=self.index)

    def first_row(self, where: Booleans) -> str:
        """How a message names the first of these rows."""
        return row_name(self.index[int(where.argmax())])


def open_data(
    data: Any,
    *,
    attach: Mapping[str, Any] = {},
    expect: Iterable[str] | None = None,
    chunk_rows: int | None = None,
    threads: int | None = None,
    like: Notation | None = None,
) -> Source[Table]:
    """Chunks of a pandas, Polars, Arrow or Dask table, a dict of columns, a file, or a source.

    Parameters
    ----------
    data
        The table. It is never modified, and later edits to it do not reach the chunks.
    attach
        Further columns, one value a row, which `Table.names` does not list.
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
        from linkfit.data.read.options import ReadOptions
        from linkfit.data.scan import read_or_scan

        origin = str(Path(data).expanduser().absolute())
        data, _ = read_or_scan(data, ReadOptions().following(like), chunk_rows=chunk_rows)
    elif (dask := sys.modules.get("dask.dataframe")) and isinstance(data, dask.DataFrame):
        from linkfit.data.spread import Spread

        data = Spread.over(data, chunk_rows)
    if not isinstance(data, Source):
        held = Source.of(_cut(store_of(data), attach, chunk_rows), threads)
        attrs = dict(data.attrs) if isinstance(data, pd.DataFrame) else None
        return _in_fitted_units(replace(held, origin=origin, attrs=attrs), like)
    if threads is not None and threads != data.threads:
        data = replace(data, threads=threads)
    if expect is not None:
        data.expect(expect)
    return _in_fitted_units(_attached(data, attach) if attach else data, like)


def _in_fitted_units(source: Source[Table], fitted: Notation | None) -> Source[Table]:
    """The same rows, refused if a column has another percent or currency sign than it had."""
    if fitted is None or not fitted.units or source.on_cluster:
        return source
    # A stream finds how a column is written when it first reads it.
    names = source.ask(partial(_numeric_among, tuple(fitted.units)))
    if (own := source.metadata.notation) is None:
        return source
    is_as_typed = own.delimiter is not None and (source.origin is not None or not source.in_memory)
    for name in names:
        was, now = fitted.units[name], own.units.get(name, "")
        if was == now or not ("%" in (was, now) or (was and now)):
            continue
        # Numbers that were stored, or that a program has had in hand, may have been converted.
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
    return source


def _numeric_among(names: Sequence[str], table: Table) -> list[str]:
    return [name for name in names if name in table and table[name].kind == "number"]


def _exceeds_1(name: str, table: Table) -> bool:
    return bool((np.abs(cast(Numbers, table[name]).values) > 1).any())


def _cut(store: Store, attach: Mapping[str, Any], chunk_rows: int | None) -> list[Table]:
    added = {name: as_column(own_copy(each), name, store.index) for name, each in attach.items()}
    rows = len(store.index)
    if chunk_rows is None:
        chunk_rows = max(-(-rows // chunk_count(rows)), 1)
    tables = []
    for low, high in even_spans(rows, chunk_rows) or [(0, 0)]:
        own = {name: column.take(slice(low, high)) for name, column in added.items()}
        tables.append(Table(store, slice(low, high), high - low, low, own))
    return tables


def even_spans(rows: int, most: int) -> list[tuple[int, int]]:
    """The fewest runs of at most so many rows, as alike in length as they can be.

    >>> even_spans(10, 4)
    [(0, 3), (3, 6), (6, 10)]
    """
    count = -(-rows // most)
    return list(pairwise(rows * span // max(count, 1) for span in range(count + 1)))


def _attached(source: Source[Table], attach: Mapping[str, Any]) -> Source[Table]:
    if source.on_cluster:
        raise OptionError(
            f"{next(iter(attach)).strip('()')} cannot be given as an array or a Series for a Dask "
            "table. Make it a column of the table, with assign(), and give that column's name."
        )
    index = row_labels(source, range(source.sum(lambda table: table.rows)))
    whole = {name: as_column(own_copy(values), name, index) for name, values in attach.items()}
    return source.map(partial(_with_own_rows, whole)).kept(lambda table: 0)


def _with_own_rows(whole: Mapping[str, Column], table: Table) -> Table:
    rows = slice(table.start, table.start + table.rows)
    return table.with_columns({name: column.take(rows) for name, column in whole.items()})


def row_name(label: object) -> str:
    """How every message names a row: by its label in the data's index.

    >>> row_name(17), row_name("Ohio")
    ('row 17', "row 'Ohio'")
    """
    if isinstance(label, tuple):
        return f"row ({', '.join(row_name(part).removeprefix('row ') for part in label)})"
    return f"row {str(label)!r}" if isinstance(label, str) else f"row {label}"


def row_labels(source: Source[Table], positions: Sequence[int] | Integers) -> pd.Index:
    """The index labels of the rows at these positions in the whole table."""
    if not source.in_memory:  # such rows are numbered in order
        first = source.ask(lambda table: table.index.start - table.start)  # type: ignore[attr-defined]
        return pd.Index(positions, dtype=np.int64) + first
    first, *rest = source.each(lambda table: table.index)
    whole = first.append(rest) if rest else first
    if isinstance(positions, range) and positions == range(len(whole)):
        return whole
    return whole.take(np.asarray(positions, dtype=np.intp))
