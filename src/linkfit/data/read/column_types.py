"""Give columns of text their types. A column that could be meant in two ways stays text."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.columns import TEXT
from linkfit.data.metadata import PLAIN
from linkfit.data.read import numbers
from linkfit.data.read.cells import Cells
from linkfit.data.read.dates import read_dates, read_durations
from linkfit.data.read.missing import MISSING, MISSING_UNLESS_LABELS, codes, doubtful, without
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.text import chunks_of, tidy
from linkfit.data.threads import threaded_map


@dataclass(frozen=True)
class _Examined:
    """A column as far as it can be read alone: which reading holds depends on the others."""

    values: Cells
    readings: numbers.Readings = field(default_factory=numbers.Readings)
    date_order: str | None = None
    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    """Under each decimal mark, any two ways in which it writes one number."""


@dataclass(frozen=True)
class Typed:
    """A column of numbers, booleans, times or text."""

    values: Cells
    is_nullable: bool
    """Whether these are booleans with gaps, for which pandas has a type of its own."""

    decimal: str | None
    unit: str
    date_order: str | None
    spellings: list[str]


class Columns:
    """A table's columns, each typed when it is first asked for."""

    def __init__(
        self,
        cells: Sequence[Cells],
        options: ReadOptions,
        delimiter: str | None,
        as_text: Collection[int] = (),
    ) -> None:
        self.cells, self.options, self.as_text = cells, options, as_text
        # A fitted file speaks for this one only if the two have the same dialect.
        self.like = options.like if options.like.delimiter == delimiter else PLAIN
        self.usual_mark = "," if "," in (usual_mark(delimiter), options.like.decimal) else "."
        self.examined: dict[int, _Examined] = {}
        self.typed: dict[int, Typed] = {}

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, place: int) -> Typed:
        if place not in self.typed:
            column = self._examined(place)
            mark = self._mark(column.readings)
            values = column.values if mark is None else column.readings.by_mark[mark]
            values = _with_room_for_gaps(values, codes(self.options.missing))
            self.typed[place] = Typed(
                values,
                is_nullable=values.type == pa.bool_() and values.has_gaps(),
                decimal=mark or None,
                unit="" if mark is None else column.readings.unit,
                date_order=column.date_order,
                spellings=[] if mark is None else column.spellings.get(mark, []),
            )
        return self.typed[place]

    def examine(self, places: Iterable[int], threads: int | None) -> None:
        """Do the bulk of the work on these columns now, on several threads."""
        list(threaded_map(self._examined, places, threads))

    def _mark(self, readings: numbers.Readings) -> str | None:
        if (given := self.options.decimal) and "," in readings.by_mark:
            return given if given in readings.by_mark else None
        table = (self._examined(other).readings for other in range(len(self)))
        return numbers.choose_mark(readings, table, known=self.like.decimal, usual=self.usual_mark)

    def _examined(self, place: int) -> _Examined:
        if place not in self.examined:
            cells, missing = self.cells[place], self.options.missing
            if place in self.as_text:
                text = cells.map(lambda block: tidy(block.cast(pa.string())))
                self.examined[place] = _labels(text, missing)
            else:
                self.examined[place] = _examine(cells, missing, self.like.date_order)
        return self.examined[place]


def usual_mark(delimiter: str | None) -> str:
    """The decimal mark that goes with a delimiter. Semicolons are those of a decimal comma."""
    return "," if delimiter == ";" else "."


def _examine(cells: Cells, missing: Collection[str], date_order: str | None) -> _Examined:
    if cells.type == pa.float64():  # a sheet's numbers, which are floats even when whole
        return _Examined(cells.cast(pa.int64()) or cells)
    if not cells.is_blank() and (plain := numbers.plain_readings(cells)):
        return _numbers(cells, plain, missing)
    cells = cells.map(tidy)
    values = cells.map(partial(without, spellings={*MISSING, *MISSING_UNLESS_LABELS, *missing}))
    if values.is_blank():
        return _Examined(values.map(lambda block: block.cast(pa.float64())))
    if readings := numbers.readings(values):
        return _numbers(values, readings, missing)
    if values.all_match("(?i:true|false)"):
        return _Examined(values.map(lambda block: pc.equal(pc.ascii_lower(block), "true")))
    if dates := read_dates(values, date_order):
        return _Examined(dates[0], date_order=dates[1])
    if durations := read_durations(values):
        return _Examined(durations)
    return _labels(cells, missing)


def _numbers(text: Cells, readings: numbers.Readings, missing: Collection[str]) -> _Examined:
    spellings = {
        mark: numbers.two_spellings(text, values, mark, codes(missing))
        for mark, values in readings.by_mark.items()
        if values.type == pa.float64() and not readings.unit
    }
    return _Examined(text, readings, spellings=spellings)


def _labels(cells: Cells, missing: Collection[str]) -> _Examined:
    surely = MISSING.difference(*map(doubtful, cells))
    return _Examined(cells.map(partial(without, spellings={*surely, *missing})))


def _with_room_for_gaps(values: Cells, missing: Sequence[float]) -> Cells:
    """Whole numbers with gaps, or with codes that will be gaps, are floats in every block."""
    has_codes = (np.isin(block, missing).any() for block in (values if missing else ()))
    if values.type == pa.int64() and (values.has_gaps() or any(has_codes)):
        return values.map(lambda block: block.cast(pa.float64(), safe=False))
    return values


def to_series(column: Typed, block: int) -> "pd.Series[Any]":
    """One block of a column, in the type that pandas has for all of it."""
    values = column.values[block]
    if column.is_nullable:
        return values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    if values.type == pa.string():
        text = values.to_pandas().astype(TEXT)
        return text.mask(text.isna()) if values.null_count else text
    # Joined by NumPy, because a view of Arrow's memory could not be edited.
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks_of(values)]
    return pd.Series(np.concatenate(parts or [np.empty(0)]), copy=False)
