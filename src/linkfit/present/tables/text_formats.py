"""Write tables as plain text, Markdown and HTML, escaping any markup in the user's text."""

import re
from collections.abc import Callable, Iterator, Sequence

from linkfit.display import column_widths, escape_html, legible, pad, printable, text_width, wrap
from linkfit.formatting import MINUS
from linkfit.present.tables.layout import TableLayout, width_in_digits

_GAP, _RULE = 3, "─"
_NARROWEST_NOTE, _WIDEST_NOTE = 60, 96


def write_text(table: TableLayout, encoding: str = "utf-8") -> str:
    """Write the table in fixed-width columns, using only characters that the encoding has."""

    def shown(text: str) -> str:
        return legible(printable(text), encoding)

    header = [shown(column.heading) for column in table.columns]
    body, dash = _text_body(table, shown), shown(_RULE)
    widths = column_widths([header, *body])
    aligns = ["centre" if column.numeric else "left" for column in table.columns]
    spans = [(shown(name), places) for name, places in table.spans]

    def span_width(places: range) -> int:
        return sum(widths[place] + _GAP for place in places) - _GAP

    for name, places in spans:
        for extra in range(text_width(name) - span_width(places)):
            widths[places[extra % len(places)]] += 1

    def line(cells: Sequence[str]) -> str:
        return _join_cells(list(map(pad, cells, widths, aligns)))

    rule = dash * span_width(range(len(widths)))
    lines = [shown(table.title)] * bool(table.title) + [rule]
    if spans:
        lines.append(_join_cells([pad(name, span_width(at), "centre") for name, at in spans]))
        lines.append(_join_cells([(dash if name else " ") * span_width(at) for name, at in spans]))
    lines += [line(header), rule]
    for row, cells in zip(table.rows, body, strict=True):
        apart = row.role == "group" and row is not table.rows[0]
        lines += [rule] * row.ruled + [""] * apart + [line(cells)]
    note_width = min(max(len(rule), _NARROWEST_NOTE), _WIDEST_NOTE)
    return "\n".join([*lines, rule, *(wrap(shown(note), note_width) for note in table.notes)])


def _text_body(table: TableLayout, shown: Callable[[str], str]) -> list[list[str]]:
    """The text of each body cell, padded so that a column's numbers align."""
    body, spaces = [], table.margins(lambda text: text_width(shown(text)))
    for row, margins in zip(table.rows, spaces, strict=True):
        cells = []
        for cell, column, (before, after) in zip(row.cells, table.columns, margins, strict=True):
            # With a plain hyphen, a number that is copied from a terminal is still a number.
            text = cell.text.replace(MINUS, "-") if column.numeric else cell.text
            cells.append(" " * int(before) + shown(text) + " " * int(after))
        body.append(["  " * (row.role == "level") + cells[0], *cells[1:]])
    return body


def _join_cells(cells: Sequence[str]) -> str:
    return (" " * _GAP).join(cells).rstrip()


# Inline markup, mathematics and citations; smart dashes; links and emoji; the mark of a list.
_MARKUP = re.compile(r"[\\`*_\[\]<>|$&~^#@{]|(?<=-)-|:(?=\S)|^[-+=:(]")
_NUMBERED = re.compile(r"^(\w+)([.)] )")


def write_markdown(table: TableLayout) -> str:
    """Write the table as Markdown.

    Markdown has one row of headings, so a spanning heading is prefixed to its first column's.
    """
    header = [_escape_markdown(column.heading) for column in table.columns]
    for name, places in table.spans:
        if name:
            header[places[0]] = f"{_escape_markdown(name)}: {header[places[0]]}"
    body = []
    for row in table.rows:
        name, *rest = (_escape_markdown(cell.text) for cell in row.cells)
        marked = {"level": f"&emsp;{name}", "group": name and f"**{name}**"}
        body.append([marked.get(row.role, name), *rest])
    widths = [max(3, width) for width in column_widths([header, *body])]
    aligns = ["right" if column.numeric else "left" for column in table.columns]
    shapes = [(size, column.numeric) for size, column in zip(widths, table.columns, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(pad, cells, widths, aligns))} |"

    rule = [":".rjust(size, "-") if numeric else ":".ljust(size, "-") for size, numeric in shapes]
    grid = "\n".join(map(line, [header, rule, *body]))
    title = [f"**{_escape_markdown(table.title)}**"] * bool(table.title)
    notes = (_NUMBERED.sub(r"\1\\\2", _escape_markdown(note)) for note in table.notes)
    return "\n\n".join([*title, grid, *notes]) + "\n"


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())


# Colours are the page's own, so a dark notebook stays readable. Doubling the class outranks the
# stripes and borders that notebooks give every table. On a phone, a shadow at the right edge shows
# that there is more, until the cover that scrolls with the table reaches it.
_STYLE = """
& { display: block; width: fit-content; min-width: min(100%, 24em); max-width: 100%;
  margin: 1em 0; line-height: 1.3; font-variant-numeric: lining-nums tabular-nums }
& figcaption, & p { width: 0; min-width: 100%; text-align: left; overflow-wrap: anywhere }
& figcaption { margin-bottom: .55em; font-weight: 600; break-after: avoid }
& p { margin: .3em 0 0; font-size: .84em; line-height: 1.4 }
& > div { margin-bottom: .5em; overflow-x: auto }
& table { display: table; width: 100%; margin: 0; border: solid currentColor;
  border-width: 2px 0; border-collapse: collapse; table-layout: auto; font: inherit;
  color: inherit }
& tr, & th, & td { border: 0; background: none; font: inherit }
& th, & td { padding: .22em .65em; text-align: center; vertical-align: baseline;
  white-space: nowrap }
& tr > :first-child { padding-left: .1em }
& tbody th { min-width: var(--stub) }
& .apart { padding-left: 1.5em }
& thead th { padding-block: .4em; font-weight: 600; vertical-align: bottom }
& thead div { margin-bottom: -.4em; padding-bottom: .3em; border-bottom: 1px solid;
  white-space: normal }
& .words { text-align: left; white-space: normal }
& tr.level > :first-child { padding-left: 1.2em }
& tr.detail > * { padding-top: 0 }
& tr.group > * { padding-top: .65em; font-style: italic }
& tr.group > :first-child { font-weight: 600 }
& tbody { border-top: 1px solid }
& tbody tr:first-child > * { padding-top: .45em }
& tbody tr:last-child > * { padding-bottom: .45em }
@media screen and (max-width: 30em) { & { font-size: .88em } & th, & td { padding-inline: .4em }
  & > div { background: linear-gradient(Canvas, Canvas) right / 1em 100% no-repeat local,
    linear-gradient(to left, #8888, transparent) right / .8em 100% no-repeat } }
@media print { & { font-size: min(10pt, 190vw / var(--digits)) } & > div { overflow: visible }
  & tr, & p { break-inside: avoid } & tr.group { break-after: avoid }
  & tr.detail { break-before: avoid } }
""".replace("&", ".linkfit-table.linkfit-table")

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<body style="margin: 1rem; font: 1rem Charter, Cambria, 'Times New Roman', serif">
{table}
</body>
</html>
"""


def write_html_page(table: TableLayout) -> str:
    """Write the table as a complete HTML page."""
    return _PAGE.format(title=escape_html(table.title or "Table"), table=write_html(table))


def write_html(table: TableLayout) -> str:
    """Write the table as an HTML fragment with its own style. It scrolls on a narrow page."""
    key = f'id="{escape_html(table.label)}" ' * bool(table.label)
    stub = min(table.widths[0] - 3, 16)
    return "\n".join(
        [
            # The other classes keep notebooks from reading dollar signs as mathematics.
            '<figure class="linkfit-table tex2jax_ignore mathjax_ignore" '
            f'{key}style="--digits: {table.breadth:.0f}; --stub: {stub:.0f}ch">',
            *[f"<figcaption>{escape_html(table.title)}</figcaption>"] * bool(table.title),
            f"<style>{_STYLE}</style>",
            "<div><table>",
            *_html_head(table),
            *_html_body(table),
            "</table></div>",
            *(f"<p>{escape_html(note)}</p>" for note in table.notes),
            "</figure>",
        ]
    )


def _html_head(table: TableLayout) -> Iterator[str]:
    yield "<thead>"
    if table.spans:
        spanners = (
            f'<th colspan="{len(places)}" class="{"apart" * bool(name and places[0])}">'
            f"{name and f'<div>{escape_html(name)}</div>'}</th>"
            for name, places in table.spans
        )
        yield f"<tr>{''.join(spanners)}</tr>"
    headings = (
        f'<th scope="col"{kind}>{escape_html(column.heading)}</th>'
        for column, kind in zip(table.columns, _column_classes(table), strict=True)
    )
    yield f"<tr>{''.join(headings)}</tr></thead>"


def _html_body(table: TableLayout) -> Iterator[str]:
    yield "<tbody>"
    kinds = _column_classes(table)
    for row, margins in zip(table.rows, table.margins(width_in_digits), strict=True):
        cells: list[str] = []
        for cell, kind, (before, after) in zip(row.cells, kinds, margins, strict=True):
            text = escape_html(cell.text)
            if before or after:
                text = f'<span style="margin: 0 {after:.2f}ch 0 {before:.2f}ch">{text}</span>'
            cells.append(
                f"<td{kind}>{text}</td>" if cells else f'<th scope="row"{kind}>{text}</th>'
            )
        yield "</tbody><tbody>" * row.ruled + f'<tr class="{row.role}">{"".join(cells)}</tr>'
    yield "</tbody>"


def _column_classes(table: TableLayout) -> list[str]:
    """Each column's CSS class: text is left-aligned, and a gap precedes a spanning heading."""
    starts = {places[0] for name, places in table.spans if name}
    return [
        ' class="words"' if not column.numeric else ' class="apart"' * (place in starts)
        for place, column in enumerate(table.columns)
    ]
