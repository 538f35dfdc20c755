"""Excel and OpenDocument workbooks."""

import re
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from linkfit.data.read.grid import Grid
from linkfit.data.read.layout import MARGIN, Row, count_notes, find_header, first_rows, subheads
from linkfit.data.read.options import ReadOptions
from linkfit.errors import ReadError, listing, suggestion

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


def read_workbook(file: IO[bytes], options: ReadOptions) -> Grid:
    return Grid.of(*sheet_table(file, options), options)


def sheet_table(
    file: IO[bytes], options: ReadOptions
) -> tuple[Sequence[str] | None, pa.Table, list[str]]:
    """A sheet's column names, its cells with any blank rows, and the text around them."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    try:
        with CalamineWorkbook.from_filelike(file) as book:
            sheet = _first_table(book) if options.sheet is None else _named(book, options.sheet)
    except PasswordError:
        raise ReadError("It is protected by a password. Save a copy without one.") from None
    except CalamineError as error:
        raise ReadError(f"It is not a whole Excel or ODS workbook: {error}.") from None

    cells = _cells(sheet)
    rows = (_row(cells, position) for position in range(len(cells)))
    head = first_rows((row for row in rows if row.filled), options.header)
    if not head:
        raise ReadError(f"The sheet {sheet.name!r} is empty.")
    header = find_header(head, options.header)
    under = subheads(header, head)
    start, width = [header, *under][-1].number if header else 0, len(cells[0])
    tail = [_row(cells, at) for at in range(max(start, len(cells) - MARGIN), len(cells))]
    notes = tail[len(tail) - count_notes(tail, width) :] if options.rows is None else []
    body = cells[start : len(cells) - len(notes)]
    table = pa.table({str(at): _column([row[at] for row in body]) for at in range(width)})
    above = [row for row in head if row.number <= start and row is not header]
    skipped = [str(row) for row in (*above, *notes) if row.filled]
    return header.cells if header else None, table, skipped


def _named(book: "CalamineWorkbook", wanted: str | int) -> "CalamineSheet":
    names = book.sheet_names
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    # The command line gives a position as text, and a year may be given as a number.
    by_name = {name: name for name in names}
    choices = by_name | by_position if isinstance(wanted, int) else by_position | by_name
    if str(wanted) not in choices:
        raise ReadError(
            f"It has no sheet {wanted!r}.{suggestion(str(wanted), names)} "
            f"Its sheets, counted from 1, are {listing(map(repr, names))}."
        )
    return book.get_sheet_by_name(choices[str(wanted)])


def _first_table(book: "CalamineWorkbook") -> "CalamineSheet":
    """The first visible sheet that is more than a list of notes; failing that, the first."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name)
            if sheet.width > 1 and sheet.height > 1:
                return sheet
    return book.get_sheet_by_index(0)


def _cells(sheet: "CalamineSheet") -> list[list[Any]]:
    """The sheet's values from A1 on. A cell merged over several rows counts in each of them."""
    cells = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in cells[top + 1 : bottom + 1]:
            row[left : left + 1] = cells[top][left : left + 1]
    return cells


def _row(cells: Sequence[Sequence[Any]], position: int) -> Row:
    return Row(position + 1, [_text(value) for value in cells[position]])


def _column(values: Sequence[Any]) -> pa.Array:
    """Numbers as they are; anything else as the text that a CSV file would hold."""
    if all(type(value) in (float, int) or value == "" for value in values):
        return pa.array([None if value == "" else float(value) for value in values], pa.float64())
    return pa.array([_text(value) or None for value in values], pa.string())


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    # A fourth decimal keeps a true number from passing for one with grouped thousands.
    return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
