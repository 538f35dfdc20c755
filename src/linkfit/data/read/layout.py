"""Find the table among the titles and notes that people put around it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

from linkfit.data.read.missing import MISSING
from linkfit.data.read.numbers import is_number
from linkfit.data.read.options import setting
from linkfit.data.read.text import PADDING
from linkfit.errors import LimitError, ReadError, counted

MOST_COLUMNS = 100_000
# How many rows at each end of a file are looked at.
MARGIN = 200

_NOTE_MARK = re.compile(r"(notes?|sources?)\s*[:.]|[*†‡©]|# |```|\(\d+ rows", re.IGNORECASE)
_PROSE = re.compile(r"\b[^\W\d]{2,}[,:]? \S+ [^\W\d]{2,}")
_RULE = re.compile(r"[-=_+:| ]*[-=_]{3}[-=_+:| ]*")
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class Row:
    """The cells of a line of text or a row of a sheet, and its number from 1."""

    number: int
    cells: Sequence[str]

    @cached_property
    def filled(self) -> dict[int, str]:
        """The cells that are not blank, by position."""
        cells = (cell.strip(PADDING) for cell in self.cells)
        return {position: cell for position, cell in enumerate(cells) if cell}

    @cached_property
    def words(self) -> set[int]:
        """The positions of the cells that are neither numbers nor missing."""
        cells = self.filled.items()
        return {at for at, cell in cells if cell not in MISSING and not is_number(cell.strip('"'))}

    @property
    def height(self) -> int:
        """The number of lines that it takes up."""
        return 1

    def __str__(self) -> str:
        return " ".join(self.filled.values())


AnyRow = TypeVar("AnyRow", bound=Row)


def first_rows(rows: Iterable[AnyRow], header: int | None) -> list[AnyRow]:
    """Enough of the first rows to judge the layout by: fewer where they are very wide."""
    taken: list[AnyRow] = []
    count = cells = 0
    for row in rows:
        if len(row.cells) > MOST_COLUMNS:
            raise LimitError(
                f"Line {row.number} has {len(row.cells):,} cells, and a table may have at most "
                f"{MOST_COLUMNS:,} columns."
            )
        taken.append(row)
        if row.number >= (header or 0):
            count, cells = count + 1, cells + len(row.cells)
        if count >= MARGIN or (count >= 20 and cells >= 100 * MARGIN):
            break
    return taken


def commonest(counts: Iterable[int]) -> int:
    """The most frequent count; in a tie the last, as titles come first."""
    return Counter(reversed(list(counts))).most_common(1)[0][0]


def find_header(rows: Sequence[Row], given: int | None) -> Row | None:
    """The row of column names, among the first rows that are not blank; None if there is none.

    It is the row above the data that best names the columns. A title, or a row of group names,
    names fewer; or as many, with a blank line below it.
    """
    if given is not None:
        header = next((row for row in rows if row.number == given), None)
        if given and header is None:
            raise ReadError(f"Line {given} holds no column names. Lines are counted from 1.")
        return header
    width = commonest(len(row.cells) for row in rows)
    usual = commonest(len(row.filled) for row in rows)
    left = min(min(row.filled) for row in rows)
    # The first column may have no name, and a title fills it and little else.
    wide = [row for row in rows if 2 * len(row.filled.keys() - {left}) >= usual - 1] or rows
    body = [row for row in wide if len(row.cells) == width]
    numeric = _numeric_columns(body)
    if not numeric:
        return _header_of_words(wide, width)

    first = next((row for row in body if _holds_numbers(row, numeric)), body[-1])
    taken = accumulate((row.height for row in rows), initial=0)
    blanks_above = {row.number: row.number - lines for row, lines in zip(rows, taken, strict=False)}

    def merit(row: Row) -> tuple[bool, int, int]:
        names = len(row.words) + (len(row.cells) == width - 1)
        return _fits(row, width), names, blanks_above[row.number]

    if above := [row for row in wide if row.number < first.number]:
        return max(above, key=merit)
    below = next((row for row in body if row.number > first.number), first)
    if blanks_above[below.number] > blanks_above[first.number] and numeric <= below.words:
        return below  # the first row was a detail such as "Year, 2024"
    if first.words and all(_YEAR.fullmatch(first.filled.get(at, "")) for at in numeric):
        return first
    raise ReadError(
        f"Line {first.number} looks like data, and no line above it names its "
        f"{counted(width, 'column')}. Use "
        f"{setting('header', 0)} to call them V1, V2 and so on, or "
        f"{setting('header', first.number)} if it does hold their names."
    )


def subheads(header: Row | None, rows: Sequence[AnyRow]) -> list[AnyRow]:
    """The rows under the header that are surely not data: a rule, or Qualtrics' descriptions."""
    if header is None:
        return []
    below = [row for row in rows if row.number > header.number][:2]
    for count, row in enumerate(below, 1):
        if all(cell.startswith('{"ImportId"') for cell in row.filled.values()):
            return below[:count]
    for row in below[:1]:
        described = ("ResponseId", "Response ID") in zip(header.cells, row.cells, strict=False)
        if described or _is_rule(row, header):
            return [row]
    return []


def _is_rule(row: Row, header: Row) -> bool:
    """Whether a row is dashes from side to side. A lone --- may stand for a missing value."""
    spans = len(row.cells) == 1 or row.filled.keys() >= header.filled.keys()
    return spans and len(header.filled) > 1 and all(map(_RULE.fullmatch, row.filled.values()))


def _fits(row: Row, width: int) -> bool:
    """Whether a row has a cell for each column, or for all but that of R's row names."""
    return len(row.cells) >= width - 1 and max(row.filled) < width


def _numeric_columns(rows: Sequence[Row]) -> set[int]:
    """The columns in which numbers are at least as common as words."""
    present = Counter(at for row in rows for at, cell in row.filled.items() if cell not in MISSING)
    words = Counter(at for row in rows for at in row.words)
    return {at for at, count in present.items() if 2 * words[at] <= count}


def _holds_numbers(row: Row, numeric: set[int]) -> bool:
    return bool(numeric & row.filled.keys()) and not numeric & row.words


def _header_of_words(rows: Sequence[Row], width: int) -> Row:
    """In a table with no numbers, names stand out only in that they do not come again."""
    header = next((row for row in rows if _fits(row, width)), rows[0])
    below = {cell for row in rows if row.number > header.number for cell in row.filled.items()}
    return rows[0] if below & set(header.filled.items()) else header


def count_notes(rows: Sequence[Row], width: int) -> int:
    """How many of these last rows are notes. One that could be data never is."""

    def could_be_data(row: Row) -> bool:
        return len(row.cells) == width and len(row.filled) >= min(2, width)

    start = len(rows)
    while start and not could_be_data(rows[start - 1]):
        start -= 1
    # A row that was cut short is not set off from the table, by a mark or by a blank line.
    after_blank = False
    for position, row in enumerate(rows[start:], start):
        if _NOTE_MARK.match(str(row)) or (after_blank and _is_prose(row)):
            return len(rows) - position
        after_blank = not row.filled
    return 0


def _is_prose(row: Row) -> bool:
    return len(row.words) == len(row.filled) == 1 or _PROSE.search(str(row)) is not None
