"""Write tables as CSV and Excel files, with each number unrounded in a cell of its own."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from io import BytesIO, StringIO
from math import ceil, isfinite, isnan
from typing import Any

import pandas as pd

from linkfit import limits
from linkfit.display import printable, text_width
from linkfit.files import write_atomic
from linkfit.formatting import MINUS, TIMES
from linkfit.present.tables.layout import TableCell, TableColumn, TableLayout, TableRow

MOST_COLUMNS, MOST_ROWS, MOST_CHARACTERS = 16_384, 1_048_576, 32_767
"""Excel's limits for a sheet and a cell. XlsxWriter silently drops whatever exceeds them."""

_PLAIN = re.compile(
    rf"(?P<symbol>\w+ = )?[<>{MINUS}]?(?P<whole>[\d,]*)(?P<decimals>\.\d+)?(?P<percent>%?)"
)
_FORMULA = re.compile(r"(?![-+][\d.]+$)\s*[-+=@]")
_THIN, _THICK = 1, 2
_INDENTS = {"level": 1, "detail": 2}


def write_csv(table: TableLayout) -> bytes:
    """Write CSV: one row of headings, rows with their full labels, and then the footnotes."""
    table = _split_cells(table)
    lines: list[list[object]] = [
        [
            _escape_formula(": ".join(filter(None, [each.spanner, each.heading])))
            for each in table.columns
        ]
    ]
    for first, *rest in _fully_labelled_rows(table):
        lines.append([_csv_field(cell) for cell in (first, *rest)])
    lines += [[_escape_formula(note), *[""] * (len(table.columns) - 1)] for note in table.notes]
    csv.writer(content := StringIO()).writerows(lines)
    return content.getvalue().encode("utf-8-sig")  # without a byte order mark, Excel misreads UTF-8


def save_data(table: pd.DataFrame, path: str) -> None:
    """Write a table of any size as plain CSV, with all its digits and its own names."""
    safe = table.map(lambda cell: _escape_formula(cell) if isinstance(cell, str) else cell)
    write_atomic(path, safe.rename(columns=_escape_formula).to_csv(index=False).encode("utf-8-sig"))


def write_excel(table: TableLayout) -> bytes:
    """Write an Excel sheet like the printed table. Only the cells' formats round the numbers."""
    import xlsxwriter

    table = _split_cells(table)
    book = xlsxwriter.Workbook(content := BytesIO(), {"in_memory": True})
    sheet, style = (
        book.add_worksheet("Table"),
        cache(lambda **properties: book.add_format(properties)),
    )
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    for place, width in enumerate(widths := table.widths):
        sheet.set_column(place, place, width)

    def put(line: int, places: range, cell: TableCell, **properties: Any) -> None:
        text, remedy = (
            printable(cell.text),
            "Excel cannot hold more. Save the table as .csv or .html.",
        )
        limits.check(places.stop, MOST_COLUMNS, "The sheet would have {} columns", remedy)
        limits.check(line + 1, MOST_ROWS, "The sheet would have {} rows", remedy)
        length = len(text.encode("utf-16-le")) // 2  # as Excel counts
        limits.check(
            length, MOST_CHARACTERS, f"The cell {text[:20]!r}... has {{}} characters", remedy
        )
        if len(places) > 1:
            sheet.merge_range(line, places[0], line, places[-1], "", style(**properties))
        if cell.value is not None and isfinite(cell.value):
            sheet.write_number(
                line, places[0], cell.value, style(num_format=_number_format(cell), **properties)
            )
        elif cell.text:  # write() would take text that starts with = for a formula
            sheet.write_string(line, places[0], text, style(**properties))
        else:
            sheet.write_blank(line, places[0], None, style(**properties))

    line, across = 0, range(len(widths))
    if table.title:
        put(line, across[:1], TableCell(table.title), bold=True)
        line += 1
    for name, places in table.spans:
        under = _THIN * bool(name)
        put(line, places, TableCell(name), bold=True, align="center", top=_THICK, bottom=under)
    line += bool(table.spans)
    sides = ["right" if column.numeric else "left" for column in table.columns]
    for k, column in enumerate(table.columns):
        properties = {"align": sides[k], "top": _THICK * (not table.spans), "bottom": _THIN}
        put(line, across[k : k + 1], TableCell(column.heading), bold=True, **properties)
    sheet.freeze_panes(line + 1, 0)
    for row in table.rows:
        line, is_group = line + 1, row.role == "group"
        rules = {"top": _THIN * row.ruled, "bottom": _THICK * (row is table.rows[-1])}
        for k, cell in enumerate(row.cells):
            stub = {} if k else {"bold": is_group, "indent": _INDENTS.get(row.role, 0)}
            put(line, across[k : k + 1], cell, align=sides[k], italic=is_group, **stub, **rules)
    for note in table.notes:
        line += 1
        put(line, across, TableCell(note), font_size=9, text_wrap=True, valign="top")
        # Excel does not grow a row to fit merged cells.
        sheet.set_row(line, 3 + 12 * ceil(text_width(note) / (1.15 * sum(widths))))
    book.close()
    return content.getvalue()


def _split_cells(table: TableLayout) -> TableLayout:
    """Split cells that hold several numbers, such as intervals, into separate columns."""
    columns = [
        TableColumn(heading, column.spanner, column.numeric)
        for column in table.columns
        for heading in column.parts or [column.heading]
    ]

    def parts(cell: TableCell, column: TableColumn) -> tuple[TableCell, ...]:
        return _padded(cell, len(column.parts))

    rows = [
        row._replace(cells=[part for each in map(parts, row.cells, table.columns) for part in each])
        for whole in table.rows
        for row in _split_row(whole)
    ]
    return replace(table, columns=columns, rows=rows)


def _split_row(row: TableRow) -> list[TableRow]:
    """Make a labelled row of each number that is stacked beneath the estimates."""
    split = zip(*(_padded(cell, len(row.parts)) for cell in row.cells[1:]), strict=True)
    named = zip(row.parts, split, strict=False)
    return [TableRow([TableCell(name), *cells], row.role) for name, cells in named] or [row]


def _padded(cell: TableCell, count: int) -> tuple[TableCell, ...]:
    parts = cell.parts or (cell,)
    return (*parts, *[TableCell()] * (count - len(parts)))


def _fully_labelled_rows(table: TableLayout) -> Iterator[list[TableCell]]:
    """The rows labelled in full, as ``Zero part: Race: Black``, without mere headings."""
    group = entry = level = ""
    for row, after in zip(table.rows, [*table.rows[1:], None], strict=False):
        name, *rest = row.cells
        group = name.text if row.role == "group" else "" if row.ruled else group
        entry = name.text if row.role == "entry" else entry
        level = name.text if row.role == "level" else level * (row.role == "detail")
        heads = row.role == "group" or (row.role == "entry" and after and after.role == "level")
        if heads and not any(cell.text for cell in rest):
            continue
        above = [group] * (row.role != "group" and bool(group))
        above += [entry] * (row.role in _INDENTS) + [level] * (row.role == "detail" and bool(level))
        yield [TableCell(": ".join([*above, name.text])) if above else name, *rest]


def _csv_field(cell: TableCell) -> object:
    if cell.value is None:
        return _escape_formula(cell.text)
    return "" if isnan(cell.value) else repr(cell.value).removesuffix(".0")


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would otherwise run as a formula."""
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) else text


def _number_format(cell: TableCell) -> str:
    """The Excel number format that displays a cell's value as its text."""
    if cell.text in ("<.001", ">.999"):
        return f'[{cell.text[0]}0{cell.text[1:]}]"{cell.text}";.000'
    if cell.text in ("p < .001", "p > .999"):
        return f'[{cell.text[2]}0{cell.text[4:]}]"{cell.text}";"p = ".000'
    if TIMES in cell.text:
        return "0.0#E+00"
    if not (match := _PLAIN.fullmatch(cell.text)):
        return f'"{cell.text}"'  # such as Ref.
    whole = "#,##0" if "," in match["whole"] else "0" * bool(match["whole"])
    symbol = f'"{match["symbol"]}"' if match["symbol"] else ""
    return symbol + whole + re.sub(r"\d", "0", match["decimals"] or "") + match["percent"]
