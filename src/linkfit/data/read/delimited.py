"""Delimited and aligned text. Arrow parses the body; Python's reader looks at its edges."""

import codecs
import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import IO

import numpy as np
import pyarrow as pa

from linkfit.data.read.dialect import sniff_delimiter, to_utf8
from linkfit.data.read.grid import Grid
from linkfit.data.read.layout import (
    MARGIN,
    Row,
    commonest,
    count_notes,
    find_header,
    first_rows,
    subheads,
)
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.text import PADDING
from linkfit.errors import ReadError, counted

_BLOCK_BYTES = 1 << 22  # Arrow parses blocks of this size in parallel; a row must fit in one
_TAIL_BYTES = 1 << 15


@dataclass(frozen=True)
class _Line(Row):
    """A row of text, which may span lines, with its place among the file's bytes."""

    start: int
    end: int

    @property
    def height(self) -> int:
        return 1 + sum(cell.count("\n") for cell in self.cells)


def read_delimited(file: IO[bytes], encoding: str | None, options: ReadOptions) -> Grid:
    data = to_utf8(file.read(), encoding).removeprefix(codecs.BOM_UTF8)
    above = max((options.header or 1) - 1, 0)
    delimiter = options.separator or sniff_delimiter(
        "".join(islice(_lines(data), above, above + MARGIN))
    )
    if delimiter == " ":
        data = b"".join(" ".join(line.split()).encode() + b"\n" for line in _lines(data))

    head = first_rows(_rows(data, delimiter), options.header)
    if not head:
        raise ReadError("It is empty.")
    header = find_header(head, options.header)
    titles = [row for row in head if header and row.number < header.number]
    under = subheads(header, head)
    first = len(titles) + bool(header) + len(under)
    body = head[first:][: options.rows]
    start = head[first - 1].end if header else 0
    if header and _is_commented(header, body):
        header = Row(header.number, header.cells[1:])
    width = _width(header, body or head[len(titles) :][:1])

    if options.rows is None:
        end, notes = _end_of_table(data, start, delimiter, width)
    else:
        wanted = islice(_rows(data, delimiter, start), options.rows)
        end, notes = max((row.end for row in wanted), default=start), []
    cells = _parse(data, start, end, delimiter, width)
    return Grid(
        names=header.cells[:width] if header else None,
        cells=cells,
        skipped=[*map(str, titles + under), *notes],
        point_is_usual=delimiter != ";",  # semicolons are the mark of a decimal-comma locale
    )


def _lines(data: bytes, start: int = 0) -> Iterator[str]:
    file = io.BytesIO(data)
    file.seek(start)
    return io.TextIOWrapper(file, encoding="utf-8", newline="")


def _rows(data: bytes, delimiter: str, start: int = 0) -> Iterator[_Line]:
    """The rows that are not blank, from an offset on."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    lines, number = _lines(data, start), len(data[:start].splitlines()) + 1
    try:
        for cells in csv.reader(take(), delimiter=delimiter):
            if "\n" in "".join(cells) or len(taken) > 1:
                # Only a strict reading tells a line break in a value from a quote left open.
                next(csv.reader(taken, delimiter=delimiter, strict=True))
            row = _Line(number, cells, start, start + len("".join(taken).encode()))
            if row.filled:
                yield row
            number, start = number + len(taken), row.end
            taken.clear()
    except csv.Error:
        raise ReadError(
            f"Line {number} opens a quote that is not closed, or holds a value of more than "
            f"{csv.field_size_limit():,} characters: {_shown(taken[0])}."
        ) from None


def _is_commented(header: Row, body: Sequence[Row]) -> bool:
    """Whether a first # names no column, but marks the line, as NumPy's savetxt does."""
    return header.cells[0] == "#" and {len(row.cells) for row in body} == {len(header.cells) - 1}


def _width(header: Row | None, body: Sequence[Row]) -> int:
    """The number of cells that every row must have."""
    if header is None:
        return commonest(len(row.cells) for row in body)
    named = len(header.cells)
    # Rows may add R's row name or a last delimiter, or lack the delimiters that end the header.
    counts = [len(row.cells) for row in body if max(header.filled) < len(row.cells) <= named + 1]
    return named if named in counts or not counts else commonest(counts)


def _end_of_table(data: bytes, start: int, delimiter: str, width: int) -> tuple[int, list[str]]:
    """The offset at which the table ends, and the notes that follow it."""
    offset = max(start, len(data) - _TAIL_BYTES)
    lines = data[offset:].splitlines(keepends=True)[offset > start :][-MARGIN:]
    rows = [Row(0, next(csv.reader([line.decode()], delimiter=delimiter))) for line in lines]
    kept = len(rows) - count_notes(rows, width)
    if b"".join(lines[kept:]).count(b'"') % 2:  # these lines end a value that began above them
        return len(data), []
    return len(data) - sum(map(len, lines[kept:])), [str(row) for row in rows[kept:] if row.filled]


def _parse(data: bytes, start: int, end: int, delimiter: str, width: int) -> pa.Table:
    """Every cell as text, so that no type is guessed from a part of the file."""
    from pyarrow import csv as arrow_csv

    schema = pa.schema((str(position), pa.string()) for position in range(width))
    if start == end:
        return schema.empty_table()
    has_quotes = data.find(b'"', start, end) >= 0
    blank = PADDING + delimiter + '"'
    try:
        cells = arrow_csv.read_csv(
            pa.py_buffer(data)[start:end],
            arrow_csv.ReadOptions(column_names=schema.names, block_size=_BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=has_quotes,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            arrow_csv.ConvertOptions(
                column_types=schema, null_values=[""], strings_can_be_null=True, check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        _check_rows(data, start, end, delimiter, width)
        raise ReadError(f"It is not a table of text: {_shown(str(error))}.") from None
    if has_quotes and any(map(_has_line_break, cells.columns)):
        _check_rows(data, start, end, delimiter, width)  # an open quote swallows rows unseen
    return cells


def _has_line_break(column: pa.ChunkedArray) -> bool:
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
    return any(((text == ord("\n")) | (text == ord("\r"))).any() for text in texts)


def _check_rows(data: bytes, start: int, end: int, delimiter: str, width: int) -> None:
    """Name the first line that does not fit the table."""
    for row in takewhile(lambda row: row.start < end, _rows(data, delimiter, start)):
        if len(row.cells) == width:
            continue
        remedy = (
            "Write NA for a missing value, and put quotes around a name or value with spaces"
            if delimiter == " "
            else f"Give each row every cell, and put quotes around a value with {delimiter!r}"
        )
        raise ReadError(
            f"Line {row.number} has {counted(len(row.cells), 'cell')} where the table has "
            f"{counted(width, 'column')}: {_shown(data[row.start : row.end].decode())}. {remedy}. "
            "If the table was misjudged, set the option header, rows or delimiter."
        )


def _shown(line: str) -> str:
    line = line.strip()
    return repr(line if len(line) <= 80 else line[:77] + "...")
