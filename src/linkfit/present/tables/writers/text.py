"""Tables for a terminal."""

from collections.abc import Callable, Sequence

from linkfit.display import legible, printable, text_width, wrapped
from linkfit.present.numbers import MINUS
from linkfit.present.tables.layout import Layout

_GAP, _RULE = 3, "─"
_NARROWEST_NOTE, _WIDEST_NOTE = 60, 96


def write_text(table: Layout, encoding: str = "utf-8") -> str:
    """The table in columns of fixed width, and in characters that the encoding has."""

    def shown(text: str) -> str:
        return legible(printable(text), encoding)

    header = [shown(column.heading) for column in table.columns]
    body, dash = _text_body(table, shown), shown(_RULE)
    widths = [max(map(text_width, column)) for column in zip(header, *body, strict=True)]
    spans = [(shown(name), places) for name, places in table.spans]

    def across(places: range) -> int:
        return sum(widths[place] + _GAP for place in places) - _GAP

    for name, places in spans:
        for extra in range(text_width(name) - across(places)):
            widths[places[extra % len(places)]] += 1

    def line(cells: Sequence[str]) -> str:
        fitted = zip(cells, widths, table.columns, strict=True)
        return _joined([_padded(cell, size, centred=each.numeric) for cell, size, each in fitted])

    rule = dash * across(range(len(widths)))
    lines = [shown(table.title)] * bool(table.title) + [rule]
    if spans:
        lines.append(_joined([_padded(name, across(at), centred=True) for name, at in spans]))
        lines.append(_joined([(dash if name else " ") * across(at) for name, at in spans]))
    lines += [line(header), rule]
    for row, cells in zip(table.rows, body, strict=True):
        apart = row.role == "group" and row is not table.rows[0]
        lines += [rule] * row.ruled + [""] * apart + [line(cells)]
    room = min(max(len(rule), _NARROWEST_NOTE), _WIDEST_NOTE)
    return "\n".join([*lines, rule, *(wrapped(shown(note), room) for note in table.notes)])


def _text_body(table: Layout, shown: Callable[[str], str]) -> list[list[str]]:
    body, spaces = [], table.margins(lambda text: text_width(shown(text)))
    for row, margins in zip(table.rows, spaces, strict=True):
        cells = []
        for cell, column, (before, after) in zip(row.cells, table.columns, margins, strict=True):
            # With a plain hyphen, a number that is copied from a terminal is still a number.
            text = cell.text.replace(MINUS, "-") if column.numeric else cell.text
            cells.append(" " * int(before) + shown(text) + " " * int(after))
        body.append(["  " * (row.role == "level") + cells[0], *cells[1:]])
    return body


def _padded(text: str, width: int, *, centred: bool) -> str:
    spare = width - text_width(text)
    before = (spare + 1) // 2 if centred else 0
    return " " * before + text + " " * (spare - before)


def _joined(cells: Sequence[str]) -> str:
    return (" " * _GAP).join(cells).rstrip()
