"""What a table is, in no format at all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import isnan, nan
from typing import Literal, NamedTuple

from linkfit import formatting
from linkfit.display import text_width

_GUTTER, _WIDEST = 3, 40
"""In digits. Longer text is wrapped."""

_IN_DIGITS = (
    dict.fromkeys(".,() ", 0.5) | dict.fromkeys(f"<>{formatting.MINUS}", 1.13) | {"%": 1.67}
)

Role = Literal["entry", "level", "group", "measure"]


class Cell(NamedTuple):
    """Text, and the number that it was rounded from."""

    text: str = ""
    value: float | None = None

    parts: tuple["Cell", ...] = ()
    """If it holds several numbers, one for each of its column's ``parts``."""


class Column(NamedTuple):
    """A column's headings."""

    heading: str
    spanner: str = ""
    """The heading above it, which neighbours with the same one share."""

    numeric: bool = True
    parts: tuple[str, ...] = ()
    """The columns that a spreadsheet makes of it, if it has several numbers in a cell."""


class Row(NamedTuple):
    """One cell for each column. The first names the row."""

    cells: Sequence[Cell]
    role: Role = "entry"
    """A level is indented under the entry before it. A group heads all up to the next rule.
    A measure is of the whole column, and its number does not line up with the others.
    """

    ruled: bool = False
    """Whether a line is drawn above it."""


@dataclass(frozen=True, repr=False)
class Layout:
    """A title, columns, rows and footnotes."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def spans(self) -> list[tuple[str, range]]:
        """Each spanner, empty ones too, with its columns. Nothing if all are empty."""
        runs = groupby(range(len(self.columns)), lambda place: self.columns[place].spanner)
        spans = [(spanner, list(places)) for spanner, places in runs]
        if not any(spanner for spanner, _ in spans):
            return []
        return [(spanner, range(places[0], places[-1] + 1)) for spanner, places in spans]

    @cached_property
    def widths(self) -> list[float]:
        """About how many digits wide each column should be, with its gutters."""
        widths = [float(text_width(column.heading)) for column in self.columns]
        for row, margins in zip(self.rows, self.margins(in_digits), strict=True):
            for place, cell in enumerate(row.cells):
                if self.columns[place].numeric:
                    size = in_digits(cell.text) + sum(margins[place])
                else:
                    size = text_width(cell.text) + 2 * (row.role == "level")
                widths[place] = max(widths[place], min(size, _WIDEST))
        return [width + _GUTTER for width in widths]

    @property
    def breadth(self) -> float:
        """The same for the whole table."""
        return sum(self.widths)

    def margins(self, width: Callable[[str], float]) -> list[list[tuple[float, float]]]:
        """The space before and after each cell that lines up a column's numbers, when centred."""
        columns = [
            list(
                _margins(
                    [Cell() if row.role == "measure" else row.cells[place] for row in self.rows],
                    width,
                )
            )
            if column.numeric
            else [(0.0, 0.0)] * len(self.rows)
            for place, column in enumerate(self.columns)
        ]
        return [list(row) for row in zip(*columns, strict=True)]


def in_digits(text: str) -> float:
    """About how many digits wide some text is, in a book face."""
    return sum(_IN_DIGITS.get(c) or text_width(c) for c in text)


def row_of(name: str, *cells: Cell, width: int, role: Role) -> Row:
    """A row whose last cells are empty."""
    return Row([Cell(name), *cells, *[Cell()] * (width - 1 - len(cells))], role)


def figure(value: float, write: Callable[[float], str]) -> Cell:
    """A number's cell, which is empty if the number is NaN."""
    return Cell() if isnan(value) else Cell(write(value), float(value))


def with_interval(
    value: float, low: float = nan, high: float = nan, *, ratio: bool, digits: int
) -> tuple[Cell, Cell]:
    """The cells of an estimate and of its interval."""
    written = formatting.with_interval(value, low, high, ratio=ratio, digits=digits)
    ends = Cell(written.low, float(low)), Cell(written.high, float(high))
    interval = Cell() if isnan(low) and isnan(high) else Cell(written.interval, parts=ends)
    return Cell(written.estimate, float(value)), interval


def interval_column(heading: str, spanner: str = "") -> Column:
    """The column for intervals, whose ends a spreadsheet keeps apart."""
    return Column(heading, spanner, parts=(f"{heading} low", f"{heading} high"))


def _margins(cells: Sequence[Cell], width: Callable[[str], float]) -> Iterator[tuple[float, float]]:
    sides = [_sides(cell.text) for cell in cells]
    sizes = [side and (width(side[0]), width(side[1])) for side in sides]
    left, right = (max((size[k] for size in sizes if size), default=0) for k in (0, 1))
    return ((left - size[0], right - size[1]) if size else (0, 0) for size in sizes)


def _sides(text: str) -> tuple[str, str] | None:
    """A number's text, cut where it lines up with others: between two numbers, or at the point."""
    # A power of ten would push all the others off centre.
    if not any(map(str.isdigit, text)) or (formatting.TIMES in text and " to " not in text):
        return None
    cut = next((text.index(mark) for mark in (" to ", " (", ".", "%") if mark in text), len(text))
    return text[:cut], text[cut:]
