"""Workbooks, made in memory."""

import io
import zipfile

import openpyxl

_SPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text", "manifest")
)


def workbook(merged=None, hidden=(), formats=(), **sheets):
    """An Excel file. The last sheet has the merged range, and a number format for each column."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    for column, shown in zip(sheet.columns, formats, strict=False):
        for cell in column[1:]:
            cell.number_format = shown
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def ods_cell(value, rows=1):
    """A cell that spans so many rows; one that is covered, for None; or XML as it is."""
    if value is None:
        return "<table:covered-table-cell/>"
    if str(value).startswith("<"):
        return value
    kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
    if str(value).startswith("PT"):
        kind = f'"time" office:time-value="{value}"'
    start = f'<table:table-cell office:value-type={kind} table:number-rows-spanned="{rows}">'
    return f"{start}<text:p>{value}</text:p></table:table-cell>"


def ods(**sheets):
    """An OpenDocument file."""
    tables = "".join(
        f'<table:table table:name="{name}">'
        + "".join(
            f"<table:table-row>{''.join(map(ods_cell, row))}</table:table-row>" for row in rows
        )
        + "</table:table>"
        for name, rows in sheets.items()
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {_SPACES}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {_SPACES}><office:body><office:spreadsheet>{tables}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return io.BytesIO(file.getvalue())
