"""Write tables as Word documents."""

from io import BytesIO

import docx
from docx.document import Document
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Pt
from docx.table import Table, _Cell

from linkfit import limits
from linkfit.display import printable
from linkfit.present.tables.layout import TableLayout, width_in_digits

MOST_COLUMNS = 63
"""Word cannot open a wider table."""

_FONT_SIZE, _SMALLEST_FONT = 10.5, 7.0
_MARGIN = 72
"""Font sizes and the page margin, in points."""

_DIGIT_WIDTH = 0.5
"""The width of a digit of Times New Roman, as a share of the font's size."""

_HEAVY, _LIGHT = 10, 4
"""The weights of rules, in eighths of a point."""


def write_word(table: TableLayout) -> bytes:
    """Write a document of one table, with smaller type or in landscape if it is wide."""
    remedy = "Word cannot open a wider table. Split it, or save it as .xlsx, .html or .csv."
    limits.check(len(table.columns), MOST_COLUMNS, "The table has {} columns", remedy)
    document = docx.Document()
    properties = document.core_properties
    properties.author = properties.comments = ""  # the template names its own maker
    text_width = _set_up_page(
        document, landscape=table.breadth * _DIGIT_WIDTH * (_FONT_SIZE - 1.5) > 470
    )
    size = max(
        min(_FONT_SIZE, text_width / (table.breadth * _DIGIT_WIDTH) // 0.5 / 2), _SMALLEST_FONT
    )
    _add_styles(document, size)
    scale = min(
        max(size * _DIGIT_WIDTH, 0.6 * text_width / table.breadth), text_width / table.breadth
    )
    if table.title:
        title = document.add_paragraph(printable(table.title), "Table Title")
        title.paragraph_format.keep_with_next = True
    grid = document.add_table(0, len(table.columns))
    grid.autofit = False
    for column, width in zip(grid.columns, table.widths, strict=True):
        column.width = Pt(width * scale)
    _add_head(grid, table)
    _add_body(grid, table, size * _DIGIT_WIDTH)
    for note in table.notes:
        paragraph = document.add_paragraph(printable(note), "Table Note")
        paragraph.paragraph_format.right_indent = Pt(max(text_width - table.breadth * scale, 0))
    document.save(content := BytesIO())
    return content.getvalue()


def _set_up_page(document: Document, *, landscape: bool) -> float:
    """Set the page's margins and orientation, and return the width of its text in points."""
    page = document.sections[0]
    page.left_margin = page.right_margin = Pt(_MARGIN)
    if landscape:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    assert page.page_width
    return page.page_width.pt - 2 * _MARGIN


def _add_styles(document: Document, size: float) -> None:
    for name, points, before, after in [
        ("Normal", size, 1.5, 1.5),
        ("Table Title", size + 0.5, 0, 6),
        ("Table Note", size - 1.5, 3, 0),
    ]:
        styles = document.styles
        style = styles[name] if name in styles else styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.font.name, style.font.size = "Times New Roman", Pt(points)
        style.font.bold = name == "Table Title"
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(before), Pt(after), 1


def _add_head(grid: Table, table: TableLayout) -> None:
    if table.spans:
        cells = _new_row(grid)
        for name, places in table.spans:
            cell = cells[places[0]].merge(cells[places[-1]])
            _write_cell(cell, name, centred=True, bold=True)
            _add_borders(cell, top=_HEAVY)
            if name:  # a paragraph's rule stops short of the cell's edges, and so of the next rule
                _underline(cell)
    for cell, column in zip(_new_row(grid), table.columns, strict=True):
        _write_cell(cell, column.heading, centred=column.numeric, bold=True)
        _add_borders(cell, top=0 if table.spans else _HEAVY, bottom=_LIGHT)
    for row in grid.rows:  # repeat them on every page
        row._tr.get_or_add_trPr().append(parse_xml(f"<w:tblHeader {nsdecls('w')}/>"))


def _add_body(grid: Table, table: TableLayout, digit: float) -> None:
    rows = zip(table.rows, table.margins(width_in_digits), table.continued, strict=True)
    for row, margins, continued in rows:
        bottom, is_group = _HEAVY * (row is table.rows[-1]), row.role == "group"
        cells = zip(_new_row(grid), row.cells, table.columns, margins, strict=True)
        for place, (cell, content, column, (before, after)) in enumerate(cells):
            _write_cell(cell, content.text, centred=column.numeric, bold=is_group and not place)
            _add_borders(cell, top=_LIGHT * row.ruled, bottom=bottom)
            paragraph, indent = cell.paragraphs[0], 2 * (row.role == "level" and not place)
            if left := indent + max(before - after, 0):
                paragraph.paragraph_format.left_indent = Pt(left * digit)
            if after > before:
                paragraph.paragraph_format.right_indent = Pt((after - before) * digit)
            if continued:
                paragraph.paragraph_format.keep_with_next = True
            if row.role == "detail":
                paragraph.paragraph_format.space_before = Pt(0)
            if is_group:
                paragraph.runs[0].italic = paragraph.paragraph_format.keep_with_next = True
                paragraph.paragraph_format.space_before = Pt(5)


def _new_row(grid: Table) -> tuple[_Cell, ...]:
    return grid.add_row().cells  # type: ignore[no-untyped-call]


def _write_cell(cell: _Cell, text: str, *, centred: bool, bold: bool) -> None:
    paragraph = cell.paragraphs[0]
    run = paragraph.add_run(printable(text))
    if bold:
        run.bold = True
    if centred:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER


def _add_borders(cell: _Cell, **weights: int) -> None:
    """Add a border of the given weight to each named side of a cell; 0 adds none."""
    if lines := "".join(_border_xml(side, weight) for side, weight in weights.items() if weight):
        borders = parse_xml(f"<w:tcBorders {nsdecls('w')}>{lines}</w:tcBorders>")
        cell._tc.get_or_add_tcPr().append(borders)


def _underline(cell: _Cell) -> None:
    border = parse_xml(f"<w:pBdr {nsdecls('w')}>{_border_xml('bottom', _LIGHT)}</w:pBdr>")
    cell.paragraphs[0]._p.get_or_add_pPr().insert(0, border)


def _border_xml(side: str, weight: int) -> str:
    return f'<w:{side} w:val="single" w:sz="{weight}" w:space="2" w:color="auto"/>'
