"""`TableChunk`, one chunk of named columns, and the functions that split users' data into them."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Integers
from linkfit.data.columns import Column, Factor, Numbers
from linkfit.data.convert import LazyText, to_column, to_lazy_column
from linkfit.data.source import Source, chunk_count
from linkfit.errors import DataError, counted, no_such_column, type_name

_BEFORE_PANDAS_3 = pd.__version__.startswith("2.")

_WORD = re.compile(r"[\w.]+")


@dataclass(frozen=True, eq=False)
class TableChunk:
    """A chunk of raw named columns.

    >>> from linkfit.io.sources import open_data
    >>> table = open_data({"x": [1.5, None, 3], "g": ["b", "a", "b"]}).first()
    >>> table["x"].values, table["g"].levels
    (array([1.5, nan, 3. ]), ('b', 'a'))
    """

    _store: "ColumnStore"
    _selection: slice | Integers
    rows: int
    start: int
    """The position of the first row in the whole table."""

    _added: Mapping[str, Column]
    _sliced: dict[str, Column] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return TableChunk, (self._store, self._selection, self.rows, self.start, self._added)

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
        # A chunk keeps its columns, so that their cached properties last from pass to pass.
        if (column := self._sliced.get(name)) is None:
            column = self._sliced[name] = self._store[name].take(self._selection)
        return column

    def with_columns(self, columns: Mapping[str, Any]) -> "TableChunk":
        """Replace or add columns, each given as a column, an array or a scalar."""
        added = {name: as_column(values, name, self.index) for name, values in columns.items()}
        return replace(self, _added={**self._added, **added})

    def take(self, positions: Sequence[int] | Integers) -> "TableChunk":
        """Select rows by position in this chunk, as a new table whose `start` is 0."""
        chosen = np.asarray(positions, dtype=np.intp)
        within = self._selection
        selection = within.start + chosen if isinstance(within, slice) else within[chosen]
        added = {name: column.take(chosen) for name, column in self._added.items()}
        return TableChunk(self._store, selection, len(chosen), 0, added)

    def to_pandas(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """Columns as linkfit sees them: numbers as floats, and levels as text."""
        chosen = self.names if names is None else names
        return pd.DataFrame({name: self[name].to_pandas() for name in chosen}, index=self.index)

    def first_row(self, where: Booleans) -> str:
        """Name the first row of a mask, for a message."""
        return row_name(self.index[int(where.argmax())])


def cut_into_chunks(
    store: "ColumnStore", attach: Mapping[str, Any], chunk_rows: int | None
) -> list[TableChunk]:
    """Split a table, with the extra columns in ``attach``, into chunks of nearly equal size."""
    added = {name: as_column(snapshot(each), name, store.index) for name, each in attach.items()}
    rows = len(store.index)
    if chunk_rows is None:
        chunk_rows = max(-(-rows // chunk_count(rows)), 1)
    tables = []
    for low, high in even_spans(rows, chunk_rows) or [(0, 0)]:
        own = {name: column.take(slice(low, high)) for name, column in added.items()}
        tables.append(TableChunk(store, slice(low, high), high - low, low, own))
    return tables


def join_chunks(source: Source[TableChunk]) -> TableChunk:
    """All the rows of a table in memory, as one chunk."""
    first, *_ = tables = source.gather()
    if len(tables) == 1:
        return first
    assert all(table._store is first._store for table in tables)
    places = np.concatenate([np.r_[table._selection] for table in tables])
    added = {name: _join_columns([table[name] for table in tables]) for name in first._added}
    return TableChunk(first._store, places, len(places), 0, added)


def _join_columns(parts: Sequence[Any]) -> Column:
    if isinstance(first := parts[0], Factor):
        starts = accumulate((len(each.levels) for each in parts), initial=0)
        pairs = zip(parts, starts, strict=False)
        codes = [np.where(each.missing(), -1, each.codes + np.intp(at)) for each, at in pairs]
        labels = [label for each in parts for label in each.levels]
        return Factor.of(np.concatenate(codes), labels, first.kind)
    exact = None if first.exact is None else np.concatenate([each.exact for each in parts])
    return Numbers(np.concatenate([each.values for each in parts]), first.kind, exact)


def select_rows(table: TableChunk, positions: Integers, threads: int | None) -> Source[TableChunk]:
    """Make a table of some of a chunk's rows, which may be repeated.

    >>> from linkfit.io.sources import open_data
    >>> select_rows(open_data({"x": [5, 6, 7]}).first(), [2, 2, 0], None).first()["x"].values
    array([7., 7., 5.])
    """
    spans = even_spans(len(positions), -(-len(positions) // chunk_count(len(positions))))
    chunks = [replace(table.take(positions[low:high]), start=low) for low, high in spans]
    return Source.of(chunks, threads)


def even_spans(rows: int, most: int) -> list[tuple[int, int]]:
    """Split the rows into the fewest spans of at most ``most`` rows, as equal as possible.

    >>> even_spans(10, 4)
    [(0, 3), (3, 6), (6, 10)]
    """
    count = -(-rows // most)
    return list(pairwise(rows * span // max(count, 1) for span in range(count + 1)))


class ColumnStore:
    """The columns of a whole table, each converted on first use. Its chunks share it."""

    def __init__(
        self, names: Iterable[object], index: pd.Index, fetch: Callable[[int], Any]
    ) -> None:
        self.names = tuple(map(str, names))
        self.index, self.fetch = index, fetch
        self.place = {name: place for place, name in enumerate(self.names)}
        repeats = Counter(self.names) if len(self.place) < len(self.names) else {}
        self.repeats = {name: count for name, count in repeats.items() if count > 1}
        self.columns: dict[str, Column | LazyText] = {}
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnStore, (self.names, self.index, self.fetch)

    def __getitem__(self, name: str) -> Column | LazyText:
        if name not in self.columns:
            with self.lock:
                if name not in self.columns:
                    self.columns[name] = self._convert(name)
        return self.columns[name]

    def _convert(self, name: str) -> Column | LazyText:
        if name not in self.place:
            raise DataError(no_such_column(name, self.names))
        if name in self.repeats:
            raise DataError(
                f"The data has {self.repeats[name]} columns named {name!r}, so it is not clear "
                "which is meant. Rename or remove all but one."
            )
        return to_lazy_column(self.fetch(self.place[name]), name)


def open_store(data: Any) -> ColumnStore:
    """Wrap a pandas, Polars or Arrow table, or a dict, without converting any column yet."""
    if isinstance(data, pd.DataFrame):
        frame = snapshot(data)
        frame.attrs = {}  # pandas would copy them, deeply, into every column that it hands out
        labels = frame.columns.tolist()
        return ColumnStore(labels, frame.index, partial(_pandas_column, frame, labels))
    if isinstance(data, Mapping):
        return _open_mapping(data)
    if hasattr(data, "to_series") and hasattr(data, "__arrow_c_stream__"):
        # Polars: a column at a time, since Arrow cannot take every type that it has.
        polars = data.clone()
        index = pd.RangeIndex(len(polars))
        return ColumnStore(polars.columns, index, partial(_polars_column, polars))
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "to_frame"):
        import pyarrow as pa

        arrow = pa.table(data)
        index = pd.RangeIndex(len(arrow))
        return ColumnStore(arrow.column_names, index, partial(_arrow_column, arrow))
    raise DataError(
        "The data must be a pandas, Polars, Arrow or Dask table, a dict of columns or a file's "
        f"path, not {type_name(data)}."
        f"{' Call its collect() method first.' if hasattr(data, 'collect') else ''}"
    )


def _pandas_column(frame: pd.DataFrame, labels: Sequence[object], place: int) -> Any:
    # Lookup by name takes half the time. Other labels can be ambiguous, as 1 and True are.
    return frame[label] if isinstance(label := labels[place], str) else frame.iloc[:, place]


def _polars_column(frame: Any, place: int) -> Any:
    return frame.to_series(place).to_frame()


def _arrow_column(table: Any, place: int) -> Any:
    return table.select([place])


def _listed_column(columns: list[Any], rows: int, place: int) -> Any:
    return _broadcast(columns[place], rows)


def _open_mapping(data: Mapping[Any, Any]) -> ColumnStore:
    """Wrap a dict of columns, in which a scalar is repeated for every row."""
    names, columns = [str(name) for name in data], [snapshot(values) for values in data.values()]
    full = [values for values in columns if not _is_scalar(values)]
    indexes = [values.index for values in full if isinstance(values, pd.Series)]
    index = indexes[0] if indexes else pd.RangeIndex(len(full[0]) if full else min(len(names), 1))
    for name, values in zip(names, columns, strict=True):
        _check_rows(values, name, index)
    return ColumnStore(names, index, partial(_listed_column, columns, len(index)))


def snapshot(values: Any) -> Any:
    """Copy values as cheaply as possible, so that the user's later edits do not affect them."""
    if isinstance(values, Numbers | Factor):
        return values
    if isinstance(values, pd.Series | pd.DataFrame):
        # With copy-on-write, which pandas 3 always has, an edit leaves a shallow copy as it was.
        return values.copy(
            deep=_BEFORE_PANDAS_3 and pd.get_option("mode.copy_on_write") is not True
        )
    if _is_scalar(values):
        return values[()] if isinstance(values, np.ndarray) else values
    if isinstance(values, Mapping):
        return pd.Series(values)
    if hasattr(values, "__arrow_c_stream__") and hasattr(values, "to_frame"):
        return values.to_frame()  # a Polars Series
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        import pyarrow as pa

        return pa.table({"values": values})
    return copy(values) if hasattr(values, "dtype") else list(values)


def _is_scalar(values: Any) -> bool:
    if isinstance(values, Numbers | Factor) or hasattr(values, "__arrow_c_stream__"):
        return False
    return not pd.api.types.is_list_like(values)


def _broadcast(values: Any, rows: int) -> Any:
    return pd.Series([values]).repeat(rows) if _is_scalar(values) else values


def _check_rows(values: Any, name: str, index: pd.Index) -> None:
    """Refuse values whose length or index differs from the data's."""
    if not _is_scalar(values) and len(values) != len(index):
        raise DataError(
            f"{name!r} has {counted(len(values), 'value')}, but the data has "
            f"{counted(len(index), 'row')}."
        )
    if isinstance(values, pd.Series) and not values.index.equals(index):
        raise DataError(
            f"{name!r} is a Series whose index differs from the data's. Match it by label with "
            ".reindex(data.index), or by position with .to_numpy()."
        )


def as_column(values: Any, name: str, index: pd.Index) -> Column:
    """Convert one value for each row of ``index``, or a scalar for all of them, to a column."""
    _check_rows(values, name, index)
    return to_column(_broadcast(values, len(index)), name)


def row_name(label: object) -> str:
    """Name a row for a message, by its label in the data's index.

    >>> row_name(17), row_name("Ohio")
    ('row 17', "row 'Ohio'")
    """
    if isinstance(label, tuple):
        return f"row ({', '.join(row_name(part).removeprefix('row ') for part in label)})"
    return f"row {str(label)!r}" if isinstance(label, str) else f"row {label}"


def row_labels(source: Source[TableChunk], positions: Sequence[int] | Integers) -> pd.Index:
    """The index labels of the rows at these positions in the whole table."""
    if not source.in_memory:  # such rows are numbered in order
        first = source.ask(lambda table: table.index.start - table.start)  # type: ignore[attr-defined]
        return pd.Index(positions, dtype=np.int64) + first
    first, *rest = source.each(lambda table: table.index)
    whole = first.append(rest) if rest else first
    if isinstance(positions, range) and positions == range(len(whole)):
        return whole
    return whole.take(np.asarray(positions, dtype=np.intp))


def find_mentioned(names: Sequence[str], mentions: Iterable[str]) -> set[int]:
    """Find the positions of the names that occur in some formulas. A ``.`` mentions them all.

    >>> sorted(find_mentioned(["y", "x", "x1", "a b"], ["y ~ log(x1) + `a b`"]))
    [0, 2, 3]
    """
    text = "\n".join(mentions)
    words = set(_WORD.findall(text))
    return {
        place
        for place, name in enumerate(names)
        if "." in words or (name in words if _WORD.fullmatch(name) else name in text)
    }
