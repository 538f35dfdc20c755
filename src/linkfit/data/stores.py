"""The tables that users hold in memory, behind one way to ask for a column."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linkfit.data.columns import Column, Factor, Numbers
from linkfit.data.convert import VariedText, to_column, to_stored
from linkfit.errors import DataError, counted, no_such_column

_BEFORE_PANDAS_3 = pd.__version__.startswith("2.")


class Store:
    """The columns of a table, each converted when it is first asked for."""

    def __init__(
        self, names: Iterable[object], index: pd.Index, fetch: Callable[[int], Any]
    ) -> None:
        self.names = tuple(map(str, names))
        self.index, self.fetch = index, fetch
        self.place = {name: place for place, name in enumerate(self.names)}
        repeats = Counter(self.names) if len(self.place) < len(self.names) else {}
        self.repeats = {name: count for name, count in repeats.items() if count > 1}
        self.columns: dict[str, Column | VariedText] = {}
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.names, self.index, self.fetch)

    def __getitem__(self, name: str) -> Column | VariedText:
        if name not in self.columns:
            with self.lock:
                if name not in self.columns:
                    self.columns[name] = self._convert(name)
        return self.columns[name]

    def _convert(self, name: str) -> Column | VariedText:
        if name not in self.place:
            raise DataError(no_such_column(name, self.names))
        if name in self.repeats:
            raise DataError(
                f"The data has {self.repeats[name]} columns named {name!r}, so it is not clear "
                "which is meant. Rename or remove all but one."
            )
        return to_stored(self.fetch(self.place[name]), name)


def store_of(data: Any) -> Store:
    """The columns of a pandas, Polars or Arrow table, or of a dict."""
    if isinstance(data, pd.DataFrame):
        frame = own_copy(data)
        frame.attrs = {}  # pandas would copy them, deeply, into every column that it hands out
        return Store(frame.columns.tolist(), frame.index, partial(_pandas_column, frame))
    if isinstance(data, Mapping):
        return _open_mapping(data)
    if hasattr(data, "to_series") and hasattr(data, "__arrow_c_stream__"):
        # Polars: a column at a time, since Arrow cannot take every type that it has.
        polars = data.clone()
        index = pd.RangeIndex(len(polars))
        return Store(polars.columns, index, partial(_polars_column, polars))
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "to_frame"):
        import pyarrow as pa

        arrow = pa.table(data)
        index = pd.RangeIndex(len(arrow))
        return Store(arrow.column_names, index, partial(_arrow_column, arrow))
    raise DataError(
        "The data must be a pandas, Polars, Arrow or Dask table, a dict of columns or a file's "
        f"path, not {type(data).__name__}."
        f"{' Call its collect().' if hasattr(data, 'collect') else ''}"
    )


def _pandas_column(frame: pd.DataFrame, place: int) -> Any:
    return frame.iloc[:, place]


def _polars_column(frame: Any, place: int) -> Any:
    return frame.to_series(place).to_frame()


def _arrow_column(table: Any, place: int) -> Any:
    return table.select([place])


def _listed_column(columns: list[Any], rows: int, place: int) -> Any:
    return _repeated(columns[place], rows)


def _open_mapping(data: Mapping[Any, Any]) -> Store:
    names, columns = [str(name) for name in data], [own_copy(values) for values in data.values()]
    full = [values for values in columns if not _is_single(values)]
    indexes = [values.index for values in full if isinstance(values, pd.Series)]
    index = indexes[0] if indexes else pd.RangeIndex(len(full[0]) if full else min(len(names), 1))
    for name, values in zip(names, columns, strict=True):
        _check_rows(values, name, index)
    return Store(names, index, partial(_listed_column, columns, len(index)))


def own_copy(values: Any) -> Any:
    """Values that no later edit can reach."""
    if isinstance(values, Numbers | Factor):
        return values
    if isinstance(values, pd.Series | pd.DataFrame):
        # With copy-on-write, which pandas 3 always has, an edit leaves a shallow copy as it was.
        return values.copy(
            deep=_BEFORE_PANDAS_3 and pd.get_option("mode.copy_on_write") is not True
        )
    if _is_single(values):
        return values[()] if isinstance(values, np.ndarray) else values
    if isinstance(values, Mapping):
        return pd.Series(values)
    if hasattr(values, "__arrow_c_stream__") and hasattr(values, "to_frame"):
        return values.to_frame()  # a Polars Series
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        import pyarrow as pa

        return pa.table({"values": values})
    return copy(values) if hasattr(values, "dtype") else list(values)


def _is_single(values: Any) -> bool:
    if isinstance(values, Numbers | Factor) or hasattr(values, "__arrow_c_stream__"):
        return False
    return not pd.api.types.is_list_like(values)


def _repeated(values: Any, rows: int) -> Any:
    return pd.Series([values]).repeat(rows) if _is_single(values) else values


def _check_rows(values: Any, name: str, index: pd.Index) -> None:
    if not _is_single(values) and len(values) != len(index):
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
    """One value for each of these rows, or one for all, as a column."""
    _check_rows(values, name, index)
    return to_column(_repeated(values, len(index)), name)
