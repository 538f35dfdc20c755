"""The structure of a table, whatever its output format: cells, columns, rows and alignment."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import isnan, nan
from typing import Literal, NamedTuple

from linkfit import formatting
from linkfit.display import text_width

_GUTTER, _WIDEST = 3, 40
"""The gap between columns, and the widest column, in digit widths. Longer text is wrapped."""

_CHARACTER_WIDTHS = (
    dict.fromkeys(".,() ", 0.5) | dict.fromkeys(f"<>{formatting.MINUS}", 1.13) | {"%": 1.67}
)

Role = Literal["entry", "level", "group", "measure", "detail"]


class TableCell(NamedTuple):
    """A cell's text and, if it shows a number, the unrounded value."""

    text: str = ""
    value: float | None = None

    parts: tuple["TableCell", ...] = ()
    """If it holds several numbers, one for each of its column's or its row's ``parts``."""

    aligned: bool = True
    """Whether it lines up with the other numbers in its column. If not, it is centred."""


class TableColumn(NamedTuple):
    """A column's headings, and whether it holds numbers."""

    heading: str
    spanner: str = ""
    """A spanning heading above it, which adjacent columns with the same one share."""

    numeric: bool = True
    parts: tuple[str, ...] = ()
    """The columns that a spreadsheet makes of it, if it has several numbers in a cell."""


class TableRow(NamedTuple):
    """One cell for each column. The first cell is the row's label."""

    cells: Sequence[TableCell]
    role: Role = "entry"
    """A "level" is indented under the "entry" before it. A "group" heads the rows up to the next
    rule. A "measure" is a statistic of the whole column, and is not aligned with its numbers.
    A "detail" has no label, and holds the standard errors or intervals of the row above.
    """

    ruled: bool = False
    """Whether a line is drawn above it."""

    parts: tuple[str, ...] = ()
    """For a "detail", the labels of the rows that a spreadsheet makes of it."""


@dataclass(frozen=True, repr=False)
class TableLayout:
    """A title, columns, rows and footnotes."""

    title: str
    columns: Sequence[TableColumn]
    rows: Sequence[TableRow]
    notes: Sequence[str] = ()
    label: str = ""
    """The key by which a document refers to the table."""

    @cached_property
    def spans(self) -> list[tuple[str, range]]:
        """Each spanning heading, even an empty one, with its columns; none if all are empty."""
        runs = groupby(range(len(self.columns)), lambda place: self.columns[place].spanner)
        spans = [(spanner, list(places)) for spanner, places in runs]
        if not any(spanner for spanner, _ in spans):
            return []
        return [(spanner, range(places[0], places[-1] + 1)) for spanner, places in spans]

    @cached_property
    def widths(self) -> list[float]:
        """The approximate width of each column with its gutter, in digit widths."""
        widths = [float(text_width(column.heading)) for column in self.columns]
        for row, margins in zip(self.rows, self.margins(width_in_digits), strict=True):
            for place, cell in enumerate(row.cells):
                if self.columns[place].numeric:
                    size = width_in_digits(cell.text) + sum(margins[place])
                else:
                    size = text_width(cell.text) + 2 * (row.role == "level")
                widths[place] = max(widths[place], min(size, _WIDEST))
        return [width + _GUTTER for width in widths]

    @property
    def breadth(self) -> float:
        """The approximate width of the whole table, in digit widths."""
        return sum(self.widths)

    @cached_property
    def continued(self) -> list[bool]:
        """For each row, whether the next belongs to it, so that no page may end between them."""
        return [
            after is not None
            and (after.role == "detail" or (row.role, after.role) == ("entry", "level"))
            for row, after in zip(self.rows, [*self.rows[1:], None], strict=False)
        ]

    def margins(self, width: Callable[[str], float]) -> list[list[tuple[float, float]]]:
        """The padding before and after each centred cell that aligns a column's numbers."""
        columns = [
            list(
                _column_margins(
                    [
                        TableCell() if row.role == "measure" else row.cells[place]
                        for row in self.rows
                    ],
                    width,
                )
            )
            if column.numeric
            else [(0.0, 0.0)] * len(self.rows)
            for place, column in enumerate(self.columns)
        ]
        return [list(row) for row in zip(*columns, strict=True)]


def width_in_digits(text: str) -> float:
    """The approximate width of text in a proportional serif font, in digit widths."""
    return sum(_CHARACTER_WIDTHS.get(c) or text_width(c) for c in text)


def padded_row(name: str, *cells: TableCell, width: int, role: Role) -> TableRow:
    """Make a row of ``width`` cells, filling the last ones with blanks."""
    return TableRow([TableCell(name), *cells, *[TableCell()] * (width - 1 - len(cells))], role)


def number_cell(value: float, write: Callable[[float], str]) -> TableCell:
    """Make the cell for a number, formatted by ``write``. It is empty for NaN."""
    return TableCell() if isnan(value) else TableCell(write(value), float(value))


def count_cell(count: float, share: float = nan) -> TableCell:
    """Make the cell for a count, with its percentage if it has one."""
    cell = number_cell(count, formatting.count)
    if isnan(share):
        return cell
    return TableCell(
        f"{cell.text} ({formatting.percent(share)})", parts=(cell, percent_cell(share))
    )


def percent_cell(share: float) -> TableCell:
    """Make the cell for a proportion, shown as a percentage."""
    return TableCell(formatting.percent(share), float(share))


def estimate_cells(
    value: float, low: float = nan, high: float = nan, *, ratio: bool, digits: int
) -> tuple[TableCell, TableCell]:
    """The cells of an estimate and of its interval."""
    written = formatting.with_interval(value, low, high, ratio=ratio, digits=digits)
    ends = TableCell(written.low, float(low)), TableCell(written.high, float(high))
    interval = (
        TableCell() if isnan(low) and isnan(high) else TableCell(written.interval, parts=ends)
    )
    return TableCell(written.estimate, float(value)), interval


def interval_column(heading: str, spanner: str = "") -> TableColumn:
    """Make a column for intervals, which a spreadsheet splits into lower and upper ends."""
    return TableColumn(heading, spanner, parts=(f"{heading} low", f"{heading} high"))


def _column_margins(
    cells: Sequence[TableCell], width: Callable[[str], float]
) -> Iterator[tuple[float, float]]:
    """The padding before and after each cell of one column."""
    sides = [_split_at_alignment(cell.text) if cell.aligned else None for cell in cells]
    sizes = [side and (width(side[0]), width(side[1])) for side in sides]
    left, right = (max((size[k] for size in sizes if size), default=0) for k in (0, 1))
    return ((left - size[0], right - size[1]) if size else (0, 0) for size in sizes)


def _split_at_alignment(text: str) -> tuple[str, str] | None:
    """Split a number's text where it aligns: between two numbers, or at the decimal point."""
    # A power of ten would push all the others off centre.
    if not any(map(str.isdigit, text)) or (formatting.TIMES in text and " to " not in text):
        return None
    marks = " (", " to ", " / ", ".", "%", "*", ")"
    cut = next((text.index(mark) for mark in marks if mark in text), len(text))
    return text[:cut], text[cut:]
