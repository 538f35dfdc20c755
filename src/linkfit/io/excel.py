"""Read a sheet of an Excel or OpenDocument workbook as a grid of cells."""

import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import IO, TYPE_CHECKING, Any, TypeAlias
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from linkfit.data.columns import format_duration
from linkfit.errors import ReadError, listing, read_option, suggestion
from linkfit.io.formats import ReadOptions
from linkfit.io.grid import CellGrid, blank_rows
from linkfit.io.layout import MARGIN, FileRow, Heading, count_notes, find_heading, first_rows

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_Merge: TypeAlias = tuple[int, int, int]
"""The top row, the bottom row and the left column of merged cells, from 0."""

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_DURATION = re.compile(r"^(-?)PT(\d+)H(\d\d)M(\d\d(?:\.\d+)?)S$")


def read_workbook(file: IO[bytes], options: ReadOptions) -> CellGrid:
    """Read the chosen sheet, without its blank rows."""
    heading, table, notes = sheet_table(file, options)
    filled = np.flatnonzero(~blank_rows(table))[: options.rows]
    lines = heading.last_line + 1 + filled
    return CellGrid.of(heading, table.take(filled), lines=lambda: [lines], notes=notes)


def sheet_table(file: IO[bytes], options: ReadOptions) -> tuple[Heading, pa.Table, list[str]]:
    """Split a sheet into its heading, its cells (with any blank rows) and the notes below them."""
    name, cells = _read_sheet(file, options.sheet)
    rows = (_to_row(cells, position) for position in range(len(cells)))
    head = first_rows((row for row in rows if row.filled), options.header)
    if not head:
        raise ReadError(f"The sheet {name!r} is empty.")
    heading = find_heading(head, options)
    start, width = heading.last_line, len(cells[0])
    tail = [_to_row(cells, at) for at in range(max(start, len(cells) - MARGIN), len(cells))]
    notes = tail[len(tail) - count_notes(tail, width) :] if options.rows is None else []
    body = cells[start : len(cells) - len(notes)]
    table = pa.table({str(at): _to_column([row[at] for row in body]) for at in range(width)})
    return heading, table, [str(row) for row in notes if row.filled]


def _read_sheet(file: IO[bytes], wanted: str | int | None) -> tuple[str, list[list[Any]]]:
    """Read a sheet's name and its values from A1. A cell merged over rows is repeated in each."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    try:
        archive = _repack(file) if zipfile.is_zipfile(file) else None
        is_ods = archive is not None and "content.xml" in archive.namelist()
        (content := archive.fp if archive and archive.fp else file).seek(0)
        with CalamineWorkbook.from_filelike(content) as book:
            names = _visible_sheets(book) if wanted is None else [_find_sheet(book, wanted)]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names)
            sheet = _first_table(sheets)
        cells = sheet.to_python(skip_empty_area=False)
        if archive and is_ods:
            merges = list(_ods_merges(archive.read("content.xml"), sheet.name))
        else:
            merges = [(top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges]
    except PasswordError:
        raise ReadError("It is protected by a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError) as error:
        raise ReadError(f"It is a damaged or incomplete Excel or ODS workbook: {error}.") from None
    for top, bottom, left in merges:
        for row in cells[top + 1 : bottom + 1]:
            row[left : left + 1] = cells[top][left : left + 1]
    return sheet.name, cells


def _repack(file: IO[bytes]) -> zipfile.ZipFile:
    """Copy a zip archive with fresh headers.

    Some exporters give a part two different dates, which calamine takes for damage.
    """
    with (
        zipfile.ZipFile(file) as source,
        zipfile.ZipFile(packed := io.BytesIO(), "w") as copy,
    ):
        for name in dict.fromkeys(source.namelist()):
            with source.open(name) as part, copy.open(name, "w", force_zip64=True) as same:
                shutil.copyfileobj(part, same)
    return zipfile.ZipFile(packed)


def _find_sheet(book: "CalamineWorkbook", wanted: str | int) -> str:
    """Find a sheet's name, given its name or its position from 1."""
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
    return choices[str(wanted)]


def _visible_sheets(book: "CalamineWorkbook") -> list[str]:
    """List the worksheets that are not hidden."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    shown = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    if names := [each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown]:
        return names
    raise ReadError(
        f"Its sheets, {listing(map(repr, book.sheet_names))}, are all hidden or hold no cells. "
        f"Name one, as with {read_option('sheet', 1)}."
    )


def _first_table(sheets: Iterator["CalamineSheet"]) -> "CalamineSheet":
    """Pick the first sheet with at least two rows and two columns, or else the longest."""
    seen = []
    for sheet in sheets:
        if sheet.width > 1 and sheet.height > 1:
            return sheet
        seen.append(sheet)
    return max(seen, key=lambda sheet: sheet.height)


def _ods_merges(content: bytes, sheet: str) -> Iterator[_Merge]:
    """Find the cells of an OpenDocument sheet that span rows, which calamine does not report."""
    if not re.search(rb"number-rows-spanned=.(?!1\D)", content):
        return
    row, is_wanted = 0, False
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            row, is_wanted = 0, element.get(f"{_TABLE}name") == sheet
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            column = 0
            for cell in element if is_wanted else ():
                repeats = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                if (span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                    yield from ((row, row + span - 1, column + at) for at in range(repeats))
                column += repeats
            row += int(element.get(f"{_TABLE}number-rows-repeated", 1))
            element.clear()


def _to_row(cells: Sequence[Sequence[Any]], position: int) -> FileRow:
    return FileRow(position + 1, [_to_text(value) for value in cells[position]])


def _to_column(values: Sequence[Any]) -> pa.Array:
    """Convert cells to floats if all are numbers, or else to the text that a CSV would hold."""
    kinds = {type(value) for value in values if value != ""}
    if kinds <= {float, int}:
        return pa.array([None if value == "" else float(value) for value in values], pa.float64())
    if kinds & {time, timedelta}:
        values = list(map(_date_to_duration, values))
    return pa.array([_to_text(value) or None for value in values], pa.string())


def _date_to_duration(value: object) -> object:
    """Convert a date in 1900 to a duration.

    That is how Excel stores a time of 24 hours or more. It wrongly takes 1900 for a leap year.
    """
    if not isinstance(value, date) or value.year != 1900:
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment - datetime(1899, 12, 31 if value.month < 3 else 30)


def _to_text(value: object) -> str:
    if isinstance(value, timedelta):
        return format_duration(value / timedelta(days=1))
    if not isinstance(value, float):
        return _ODS_DURATION.sub(r"\1\2:\3:\4", text) if "PT" in (text := str(value)) else text
    text = repr(value).removesuffix(".0")
    # A fourth decimal keeps a true number from passing for one with grouped thousands.
    return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
