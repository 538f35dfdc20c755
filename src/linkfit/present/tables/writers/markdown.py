"""Tables in Markdown, as GitHub, Quarto and pandoc read it."""

import re
from collections.abc import Sequence

from linkfit.display import printable, text_width
from linkfit.present.tables.layout import Layout

# Inline markup, mathematics and citations; smart dashes; links and emoji; the mark of a list.
_MARKUP = re.compile(r"[\\`*_\[\]<>|$&~^#@{]|(?<=-)-|:(?=\S)|^[-+=:(]")
_NUMBERED = re.compile(r"^(\w+)([.)] )")


def write_markdown(table: Layout) -> str:
    """The table. Markdown has one row of headings, so each spanner joins its first column's."""
    header = [_escaped(column.heading) for column in table.columns]
    for name, places in table.spans:
        if name:
            header[places[0]] = f"{_escaped(name)}: {header[places[0]]}"
    body = []
    for row in table.rows:
        name, *rest = (_escaped(cell.text) for cell in row.cells)
        marked = {"level": f"&emsp;{name}", "group": name and f"**{name}**"}
        body.append([marked.get(row.role, name), *rest])
    widths = [max(3, *map(text_width, column)) for column in zip(header, *body, strict=True)]
    shapes = [(size, column.numeric) for size, column in zip(widths, table.columns, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = []
        for cell, (size, numeric) in zip(cells, shapes, strict=True):
            gap = " " * (size - text_width(cell))
            padded.append(gap + cell if numeric else cell + gap)
        return f"| {' | '.join(padded)} |"

    rule = [":".rjust(size, "-") if numeric else ":".ljust(size, "-") for size, numeric in shapes]
    grid = "\n".join(map(line, [header, rule, *body]))
    title = [f"**{_escaped(table.title)}**"] * bool(table.title)
    notes = (_NUMBERED.sub(r"\1\\\2", _escaped(note)) for note in table.notes)
    return "\n\n".join([*title, grid, *notes]) + "\n"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())
