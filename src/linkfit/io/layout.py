"""Locate a table's header, body and row names among the titles and notes around it.

`find_heading` examines the first rows, `count_notes` the last rows, and `are_row_names` the first
column. Text files and spreadsheets share these heuristics.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.columns import DURATION, parse_value
from linkfit.errors import LimitError, ReadError, counted, read_option
from linkfit.io.cells import PADDING, CellColumn, Spool
from linkfit.io.dates import DATE
from linkfit.io.formats import ReadOptions
from linkfit.io.numbers import is_number
from linkfit.io.values import MISSING

MOST_COLUMNS = 100_000
# How many rows at each end of a file are looked at.
MARGIN = 200

_NOTE_MARK = re.compile(r"(notes?|sources?)\s*[:.]|[*†‡©]|# |```|[-_]{3}|\(\d+ rows", re.IGNORECASE)
_PROSE = re.compile(r"\b[^\W\d]{2,}[,:]? \S+ [^\W\d]{2,}")
_RULE = re.compile(r"[-=_+:| ]*[-=_]{3}[-=_+:| ]*")
_YEAR = re.compile(r"(19|20)\d\d")
_TIME = re.compile(f"{DATE}|{DURATION}")
# What SurveyMonkey and Qualtrics write under a column's name.
_PLACEHOLDER = re.compile(r'(Open-Ended )?Response( ID)?|\{"ImportId".*')
_SYMBOL = (
    "[kcmµμunpd]?(g|m|L|l|mol|s|Pa|J|W|V|Hz|M)|°?[CFK]|°|%|‰|mmHg|ppm|ppb|bpm|k?cal|ha|lbs?|oz|in|ft"
    "|h|hr|d|y|yr|(sec|second|min|minute|hour|day|week|month|year|yr|hr|count|unit|point)s?"
    "|USD|EUR|GBP|[$€£]|deg(rees)? ?[CF]?"
)
_UNIT = re.compile(rf"[(\[].+[)\]]|({_SYMBOL})([ /.·*^-]*({_SYMBOL}|[1-3²³]))*")
_NUMBER, _DATE = "(number)", "(date)"
_UNLIKELY = 1e-3

_BLOCKS_AT_ONCE = 32


@dataclass(frozen=True)
class FileRow:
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

    @cached_property
    def kinds(self) -> dict[int, str]:
        """Each present cell's class, for comparing rows: a number, a date, or else its own text."""
        return {
            at: _NUMBER if at not in self.words else _DATE if _TIME.fullmatch(cell) else cell
            for at, cell in self.filled.items()
            if cell not in MISSING
        }

    @property
    def numbers(self) -> list[str]:
        return [self.filled[at] for at, kind in self.kinds.items() if kind == _NUMBER]

    @property
    def height(self) -> int:
        """The number of lines that it takes up."""
        return 1

    def __str__(self) -> str:
        return " ".join(self.filled.values())


AnyRow = TypeVar("AnyRow", bound=FileRow)


def first_rows(rows: Iterable[AnyRow], header: int | None) -> list[AnyRow]:
    """Take enough of the first rows to infer the layout from: fewer if they are very wide."""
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
    """The most frequent count. A tie goes to the later one, as titles come first in a file."""
    return Counter(reversed(list(counts))).most_common(1)[0][0]


@dataclass(frozen=True)
class Heading:
    """Everything above a table's data: its titles, its header and any rows such as units."""

    header: Sequence[str] | None = None
    """The cells of the row that names the columns."""

    names: Sequence[str] | None = None
    """The column names: the header, combined with any second row of names."""

    last_line: int = 0
    titles: Sequence[str] = ()
    subheads: Sequence[str] = ()
    """The rows between the header and the data."""


def find_heading(rows: Sequence[FileRow], options: ReadOptions) -> Heading:
    """Find the heading among a file's first non-blank rows."""
    unskipped = [row for row in rows if row.number not in options.skip]
    if (header := _find_header(unskipped or rows, options.header)) is None:
        return Heading()
    below = [row for row in rows if row.number > header.number]
    names, subheads = header.cells, list[FileRow]()
    for place, row in enumerate(below[:3]):
        if row.number in options.keep:
            break
        columns = _ColumnProfiles(below[place + 1 :])
        if row.number not in options.skip:
            if not subheads and _is_two_row_header(header, row, columns):
                names = _join_header_rows(header, row)
            elif not _is_subhead(row, header, columns):
                break
        subheads.append(row)
    return Heading(
        header.cells,
        names,
        [header, *subheads][-1].number,
        [str(row) for row in unskipped if row.number < header.number],
        [str(row) for row in subheads if row.number not in options.skip],
    )


class _ColumnProfiles:
    """Counts of the cell classes in each column of some data rows, to compare other rows with."""

    def __init__(self, rows: Sequence[FileRow]) -> None:
        self.rows = rows
        self.kinds: dict[int, Counter[str]] = defaultdict(Counter)
        for row in rows:
            for at, kind in row.kinds.items():
                self.kinds[at][kind] += 1

    def are_numbers(self, at: int) -> bool:
        """Whether a column is mostly of numbers or dates."""
        kinds = self.kinds[at]
        return 2 * (kinds[_NUMBER] + kinds[_DATE]) >= kinds.total() > 0

    def like_data(self, row: FileRow) -> set[int]:
        """Find a row's cells whose class also occurs in the data below.

        A column with only one word does not count, since a ticked box may repeat its column's name.
        """
        kinds = self.kinds
        return {
            at
            for at, kind in row.kinds.items()
            if kinds[at][kind]
            and (
                self.are_numbers(at)
                if kind in (_NUMBER, _DATE)
                else len(kinds[at]) > 1 and not self.are_numbers(at)
            )
        }

    def chance(self, row: FileRow) -> float:
        """Estimate, by Good-Turing, the probability that a data row has this row's unseen cells."""
        chances = []
        for at, kind in row.kinds.items():
            if (kinds := self.kinds[at]) and not kinds[kind]:
                novel = ([*kinds.values()].count(1) + 1) / (kinds.total() + 1)
                chances.append(min(novel, 0.02) if self.are_numbers(at) else novel)
        if min(chances, default=1) < 0.1:  # cells that are missing tend to be so together
            filled = [kinds.total() for at, kinds in self.kinds.items() if at not in row.kinds]
            chances.append(1 - max(filled, default=0) / (len(self.rows) + 1))
        return math.prod(chances)


def _find_header(rows: Sequence[FileRow], given: int | None) -> FileRow | None:
    """Find the row of column names; None if there is none.

    It is the row above the data that names the most columns. A title, or a row of group names,
    names fewer, or names as many but has a blank line below it.
    """
    if given is not None:
        header = next((row for row in rows if row.number == given), None)
        if given and header is None:
            raise ReadError(f"Line {given} holds no column names. Lines are counted from 1.")
        return header
    width = commonest(len(row.cells) for row in rows)
    several = [row for row in rows if len(row.filled) > 1]  # titles and notes fill one cell
    usual = commonest(len(row.filled) for row in (several if len(several) > 2 else rows))
    left = min(min(row.filled) for row in rows)
    # The first column may have no name, and a title fills it and little else.
    wide = [row for row in rows if 2 * len(row.filled.keys() - {left}) >= usual - 1] or rows
    body = [row for row in wide if len(row.cells) == width]
    numeric = _numeric_columns(body)
    header = (
        _find_header_above_numbers(rows, wide, body, numeric)
        if numeric
        else _find_header_above_words(wide, width)
    )

    below = [row for row in body if row.number > header.number and row.cells != header.cells]
    columns = _ColumnProfiles(below)
    above = [row for row in rows if row.number == header.number - 1 and len(row.cells) == width]
    if above and len(above[0].filled) > 1 and _is_two_row_header(above[0], header, columns):
        return above[0]
    like_data = columns.like_data(header) if len(header.cells) == width else set()
    if _are_names(header.numbers):
        like_data &= header.words
    if 2 * len(like_data) > len(header.filled):
        raise _no_header_error(header, width)
    return header


def _find_header_above_numbers(
    rows: Sequence[FileRow], wide: Sequence[FileRow], body: Sequence[FileRow], numeric: set[int]
) -> FileRow:
    """Find the header of a table that has numeric columns, above their first numbers."""
    width = len(body[0].cells)
    first = next((row for row in body if _holds_numbers(row, numeric)), body[-1])
    below = next((row for row in body if row.number > first.number), first)
    taken = accumulate((row.height for row in rows), initial=0)
    blanks_above = {row.number: row.number - lines for row, lines in zip(rows, taken, strict=False)}

    def merit(row: FileRow) -> tuple[bool, int, int]:
        named = row.kinds if row is first else row.words
        names = sum(not _PLACEHOLDER.fullmatch(row.filled[at]) for at in named)
        return _fits(row, width), names + (len(row.cells) == width - 1), blanks_above[row.number]

    above = [row for row in wide if row.number < first.number]
    has_years = _are_years(first.numbers) and not any(map(_YEAR.fullmatch, below.numbers))
    if above:
        return max([*above, *[first] * (has_years and len(first.numbers) > 1)], key=merit)
    if blanks_above[below.number] > blanks_above[first.number] and numeric <= below.words:
        return below  # the first row was a detail such as "Year, 2024"
    if has_years or (first.words and _are_years(first.numbers)):
        return first
    raise _no_header_error(first, width)


def _no_header_error(row: FileRow, width: int) -> ReadError:
    return ReadError(
        f"Line {row.number} looks like data, and no line above it names its "
        f"{counted(width, 'column')}. Use {read_option('header', 0)} to call them V1, V2 and so "
        f"on, or {read_option('header', row.number)} if it does hold their names."
    )


def _are_years(numbers: Sequence[str]) -> bool:
    """Whether these could head the columns of a table by year."""
    if not (numbers and all(map(_YEAR.fullmatch, numbers))):
        return False
    steps = [int(after) - int(before) for before, after in pairwise(numbers)]
    return len(numbers) > 3 or all(abs(step) <= 10 for step in steps)


def _are_names(numbers: Sequence[str]) -> bool:
    """Whether numbers form a sequence, as years, survey waves or doses do in column names."""
    values = [parse_value(each.replace(",", ".")) for each in numbers]
    steps = {after - before for before, after in pairwise(values)}
    is_monotone = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    is_regular = steps <= {1} or len(numbers) > 3 or (len(numbers) == 3 and len(steps) == 1)
    return _are_years(numbers) or (is_monotone and is_regular)


def _is_two_row_header(upper: FileRow, lower: FileRow, columns: _ColumnProfiles) -> bool:
    """Whether two rows form one header, with group names above and column names below."""
    unnamed = lower.filled.keys() - upper.filled.keys()
    if not unnamed or min(unnamed) < min(upper.filled) or len(upper.cells) != len(lower.cells):
        return False
    is_marked = any(map(_PLACEHOLDER.fullmatch, lower.filled.values()))
    like_data = columns.like_data(lower) & (
        lower.words if _are_names(lower.numbers) else {*lower.kinds}
    )
    return not like_data and (
        is_marked
        or (
            min(upper.filled) not in lower.filled
            and columns.kinds[min(upper.filled)].total() > 0
            and len(lower.filled) > 1
        )
    )


def _join_header_rows(upper: FileRow, lower: FileRow) -> list[str]:
    """Combine a two-row header. A repeated or numeric name is prefixed with its group's name."""
    pairs, group = [], ""
    for at in range(len(upper.cells)):
        group, own = upper.filled.get(at, group), lower.filled.get(at, "")
        is_spanned = at not in upper.filled or (at + 1 in lower.filled.keys() - upper.filled.keys())
        is_own = own and is_spanned and not _PLACEHOLDER.fullmatch(own)
        pairs.append((group, own) if is_own else ("", upper.filled.get(at, "")))
    uses = Counter(name for _, name in pairs)
    return [
        f"{group}: {name}" if group and (uses[name] > 1 or is_number(name)) else name
        for group, name in pairs
    ]


def _is_subhead(row: FileRow, header: FileRow, columns: _ColumnProfiles) -> bool:
    """Whether a row under the header describes the columns, as units do. Raise if it is unclear."""
    following = columns.rows[0].filled.values() if columns.rows else ()
    is_qualtrics = any(
        cell.startswith('{"ImportId"') for cell in (*following, *row.filled.values())
    )
    if is_qualtrics or _is_ruled_line(row, header):
        return True
    if not columns.rows or len(row.cells) != len(columns.rows[0].cells):
        return False
    if _numbers_the_columns(row, columns):
        return True
    if columns.like_data(row):
        return False
    cells = {at: row.filled[at] for at, kind in row.kinds.items() if not columns.kinds[at][kind]}
    if any(map(_PLACEHOLDER.fullmatch, cells.values())) and len(header.filled) > 1:
        return True
    among_numbers = [cell for at, cell in cells.items() if columns.are_numbers(at)]
    has_units = any(map(_UNIT.fullmatch, among_numbers))
    has_questions = any(re.search(r"\w \w.*\?$", cell) for cell in cells.values())
    if not (has_units or columns.chance(row) < _UNLIKELY * (100 if has_questions else 1)):
        return False
    if has_units and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells.values()) > len(cells):
        return True
    raise ReadError(
        f"Line {row.number} is unlike the rows below it, so it may be a second header, such as "
        f"units, and not an observation: {str(row)[:60]!r}. To leave it out, use "
        f"{read_option('skip', row.number)}. To read it as data, use "
        f"{read_option('keep', row.number)}."
    )


def _numbers_the_columns(row: FileRow, columns: _ColumnProfiles) -> bool:
    """Whether a row is 1, 2, 3 and so on, even above words. A spreadsheet makes (1) into -1."""
    cells = [cell.removeprefix("-") for cell in row.filled.values()]
    if len(cells) < 3 or cells != [str(place) for place in range(1, len(cells) + 1)]:
        return False
    return any(columns.kinds[at] and not columns.kinds[at][_NUMBER] for at in row.filled)


def _is_ruled_line(row: FileRow, header: FileRow) -> bool:
    """Whether a row is dashes from side to side. A lone --- may stand for a missing value."""
    spans = len(row.cells) == 1 or row.filled.keys() >= header.filled.keys()
    return spans and len(header.filled) > 1 and all(map(_RULE.fullmatch, row.filled.values()))


def _fits(row: FileRow, width: int) -> bool:
    """Whether a row has a cell for each column, or for all but that of R's row names."""
    return len(row.cells) >= width - 1 and max(row.filled) < width


def _numeric_columns(rows: Sequence[FileRow]) -> set[int]:
    """The columns in which numbers are at least as common as words."""
    present = Counter(at for row in rows for at, cell in row.filled.items() if cell not in MISSING)
    words = Counter(at for row in rows for at in row.words)
    return {at for at, count in present.items() if 2 * words[at] <= count}


def _holds_numbers(row: FileRow, numeric: set[int]) -> bool:
    return bool(numeric & row.filled.keys()) and not numeric & row.words


def _find_header_above_words(rows: Sequence[FileRow], width: int) -> FileRow:
    """Find the header of a table with no numbers: a row whose cells do not recur below it."""
    header = next((row for row in rows if _fits(row, width)), rows[0])
    others = (row for row in rows if row.number > header.number and row.cells != header.cells)
    below = {cell for row in others for cell in row.filled.items()}
    return rows[0] if below & set(header.filled.items()) else header


def count_notes(rows: Sequence[FileRow], width: int) -> int:
    """Count the last rows that are footnotes. A row that could be data is never one."""

    def could_be_data(row: FileRow) -> bool:
        return len(row.cells) == width and len(row.filled) >= min(2, width)

    start = len(rows)
    while start and not could_be_data(rows[start - 1]):
        start -= 1
    # A note starts with a mark or follows a blank line. Otherwise it may be a truncated data row.
    after_blank = False
    for position, row in enumerate(rows[start:], start):
        if _NOTE_MARK.match(str(row)) or (after_blank and _is_prose(row)):
            return len(rows) - position
        after_blank = not row.filled
    return 0


def _is_prose(row: FileRow) -> bool:
    return len(row.words) == len(row.filled) == 1 or _PROSE.search(str(row)) is not None


def are_row_names(column: CellColumn) -> bool:
    """Whether a column could be row names: distinct integers or text, with none missing."""
    if column.type not in (pa.int64(), pa.string()) or column.has_missing():
        return False
    return counts_rows(column) or _are_distinct(column)


def counts_rows(column: CellColumn) -> bool:
    """Whether a column only numbers the rows, from 0 or from 1."""
    if column.type != pa.int64():
        return False
    first = column[0][:1].to_pylist() or [0]
    starts = accumulate(map(len, column), initial=first[0])
    return first[0] in (0, 1) and all(
        np.array_equal(block, start + np.arange(len(block)))
        for block, start in zip(column, starts, strict=False)
    )


def _are_distinct(column: CellColumn) -> bool:
    """Whether no value repeats. A long column is partitioned by hash, to bound the memory used."""
    if not all(map(_has_no_repeat, column)):
        return False
    if (blocks := len(column.blocks)) == 1:
        return True
    spool, count = Spool(), -(-blocks // _BLOCKS_AT_ONCE)
    heaps = []
    for block in column:
        heap = pd.util.hash_array(block.to_numpy(zero_copy_only=False), categorize=False) % count
        heaps.append([spool.put(block.filter(heap == each)) for each in range(count)])
    return all(
        _has_no_repeat(pa.chunked_array([slot.load() for slot in heap]))
        for heap in zip(*heaps, strict=True)
    )


def _has_no_repeat(values: pa.Array) -> bool:
    return pc.count_distinct(values).as_py() == len(values)
