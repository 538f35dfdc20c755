"""The predictions for a file's rows, to be taken a batch at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.expression import Expression, evaluate, truly_missing
from linkfit.design.values import code_map, infinite
from linkfit.errors import DataError, ReadError, counted, listing, no_such_column
from linkfit.inference.rowwise.rows import RowWise, within


@dataclass(frozen=True)
class _Scored:
    values: Floats
    """A row for each column of predictions."""

    causes: Counter[str]
    """How many rows lack a prediction, for each reason."""


class Scores:
    """A queue of predictions, which keeps count of the rows that have none."""

    def __init__(
        self, scorer: RowWise, data: Source[Table], omitted: Sequence[int], *, skip_unseen: bool
    ) -> None:
        """``omitted`` are the places, among the filled rows, of those that are not in the data."""
        self._omitted, self._filled = np.array(omitted, dtype=np.intp), 0
        self._scorer, self._skip_unseen = scorer, skip_unseen
        self._columns = data.ask(lambda table: table.names)
        if absent := [name for name in scorer.fit.design.variables if name not in self._columns]:
            others = f" The model also needs {listing(map(repr, absent[1:]))}." * (len(absent) > 1)
            raise DataError(no_such_column(absent[0], self._columns) + others)
        self._chunks = self._counted(data.each(self._score))
        self._waiting = np.empty((len(scorer.names), 0))
        self._causes: Counter[str] = Counter()
        self._rows = 0

    def names(self, stem: str, endings: Sequence[str]) -> list[str]:
        """The new columns. Their stem gains a number if one would be mistaken for the file's."""
        known = {name.strip().casefold() for name in self._columns}
        stems = (f"{stem}{number}" if number > 1 else stem for number in count(1))
        choices = ([each + ending for ending in endings] for each in stems)
        return next(names for names in choices if known.isdisjoint(map(str.casefold, names)))

    def beside(self, filled: Booleans) -> Floats:
        """The predictions for the next rows of the file, of which the reader saw the filled ones.

        Totals get none, and nor do any rows after the end of the data.
        """
        places = np.flatnonzero(filled)
        is_omitted = np.isin(self._filled + np.arange(len(places)), self._omitted)
        self._filled += len(places)
        self._causes["blank"] += len(filled) - len(places)
        self._causes["not observations"] += int(is_omitted.sum())
        places = places[~is_omitted]
        while self._waiting.shape[1] < len(places) and (more := next(self._chunks, None)):
            self._waiting = np.hstack([self._waiting, more.values])
        taken, self._waiting = np.split(self._waiting, [len(places)], axis=1)
        values = np.full((len(taken), len(filled)), np.nan)
        values[:, places[: taken.shape[1]]] = taken
        self._rows += len(filled)
        self._causes["after the data"] += len(places) - taken.shape[1]
        return values

    def finish(self) -> str:
        """Check that every prediction found its row, and say how many rows have none."""
        if self._waiting.size or any(chunk.values.size for chunk in self._chunks):
            raise ReadError("The file changed while it was read. Try again once it is complete.")
        causes = [f"{rows:,} {cause}" for cause, rows in self._causes.items() if rows]
        if not (lacking := self._causes.total()):
            return f"Scored {counted(self._rows, 'row')}."
        scored = f"{self._rows - lacking:,} of {counted(self._rows, 'row')}"
        return f"Scored {scored}. Left empty: {listing(causes)}."

    def _counted(self, chunks: Iterator[_Scored]) -> Iterator[_Scored]:
        for chunk in chunks:
            self._causes += chunk.causes
            yield chunk

    def _score(self, table: Table) -> _Scored:
        values = np.full((len(self._scorer.names), table.rows), np.nan)
        places, causes = np.arange(table.rows), Counter[str]()
        for cause, find in self._obstacles():
            if (wrong := find(table)).any():
                causes[cause] = int(wrong.sum())
                table, places = table.take(np.flatnonzero(~wrong)), places[~wrong]
        if table.rows:
            values[:, places] = list(self._scorer(table).values())
        unexplained = np.isnan(values[0, places])
        for name in self._scorer.fit.design.variables:
            lacking = unexplained & table[name].missing()
            causes[f"with no {name!r}"], unexplained = int(lacking.sum()), unexplained & ~lacking
        if unexplained.any():
            placed = self._scorer.fit.place(table)
            refused = within(placed, table)[self._scorer.refused(placed)]
            causes["where the model gives an impossible mean"] = len(refused)
            unexplained[refused] = False
        causes["that the model does not determine"] = int(unexplained.sum())
        return _Scored(values, causes)

    def _obstacles(self) -> Iterator[tuple[str, Callable[[Table], Booleans]]]:
        """What the model would refuse a row for, and how to find such rows."""
        design = self._scorer.fit.design
        for name, variable in design.variables.items():
            if self._skip_unseen and variable.levels:
                yield f"with a new level of {name!r}", partial(_unseen, design, name)
        for expression in design.new_inputs.expressions.values():
            cause = f"where {expression.label!r} is infinite or undefined"
            yield cause, partial(_unusable, expression)


def _unseen(design: Design, name: str, table: Table) -> Booleans:
    factor, levels = table[name].factor, design.variables[name].levels or ()
    unseen: Booleans = code_map(factor.levels, levels)[factor.codes] == -2
    return unseen | design.respelled(name, table)


def _unusable(expression: Expression, table: Table) -> Booleans:
    with np.errstate(all="ignore"):
        value = evaluate(expression, table)
        if value.clean:
            return np.zeros(table.rows, dtype=bool)
        return (value.missing() | infinite(value)) & ~truly_missing(expression, table)
