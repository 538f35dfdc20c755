"""The names and kinds of a table's columns, without its rows."""

from collections.abc import Iterable
from functools import partial
from operator import or_

from linkfit.data.columns import Kind
from linkfit.data.metadata import Metadata
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.errors import DataError

_SHARES = 8


class Schema:
    """What a table, which must have rows, says of its columns. Kinds are found when asked for."""

    def __init__(self, data: Source[Table]) -> None:
        self._data = data
        self.names, rows = data.ask(_heading)
        if not rows and not any(data.each(lambda table: table.rows)):
            raise DataError("The data has no rows.")
        self._known = dict.fromkeys(self.names, True)
        self._kinds: dict[str, Kind] = {}

    def __contains__(self, name: str) -> bool:
        if name not in self._known:  # it may have been attached
            self._known[name] = self._data.ask(lambda table: name in table)
        return self._known[name]

    @property
    def metadata(self) -> Metadata:
        """What the table's file told of it. A stream knows it for the columns asked for so far."""
        return self._data.metadata

    def in_index(self, name: str) -> bool:
        """Whether the labels of the rows go by this name."""
        return self._data.ask(lambda table: name in table.index.names)

    def kind(self, name: str) -> Kind:
        """What a column holds."""
        if name not in self._kinds:
            self._kinds |= self._data.ask(partial(_kinds, [name]))
        return self._kinds[name]

    def expect(self, names: Iterable[str]) -> None:
        """Find the kinds of any of these that are columns now, since one look serves for all."""
        new = [name for name in names if self._known.get(name) and name not in self._kinds]
        data = self._data
        if data.in_memory and len(data) > 1:
            # This is when whole columns are first read, so it is worth sharing among threads.
            shares = Source.of([new[at::_SHARES] for at in range(_SHARES)], data.threads)
            self._kinds |= shares.reduce(partial(_kinds, table=data.first()), or_)
        elif new:
            self._kinds |= data.ask(partial(_kinds, new))


def _heading(table: Table) -> tuple[tuple[str, ...], int]:
    return table.names, table.rows


def _kinds(names: list[str], table: Table) -> dict[str, Kind]:
    return {name: table[name].kind for name in names}
