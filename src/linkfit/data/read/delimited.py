"""Delimited and aligned text. Arrow parses the body; Python's reader looks at its edges."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from linkfit.arrays import Integers
from linkfit.data.read.dialect import Decoder, sniff_delimiter
from linkfit.data.read.grid import Grid, without_blank_rows
from linkfit.data.read.layout import (
    MARGIN,
    Heading,
    Row,
    commonest,
    count_notes,
    find_heading,
    first_rows,
)
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.text import PADDING
from linkfit.errors import ReadError, counted

ROW_BYTES = 1 << 22  # Arrow parses blocks of this size in parallel; a row must fit in one
TAIL_BYTES = 1 << 15


@dataclass(frozen=True)
class _Line(Row):
    """A row of text, which may span lines, with its place among the file's bytes."""

    start: int
    end: int

    @property
    def height(self) -> int:
        return 1 + sum(cell.count("\n") for cell in self.cells)


@dataclass(frozen=True)
class Block:
    """Whole rows: those from ``start`` to ``end`` of some UTF-8, which begins at ``line``."""

    data: bytes
    start: int
    end: int
    line: int = 1


@dataclass(frozen=True)
class Layout:
    """How a table stands in its file, as its first lines show."""

    delimiter: str
    heading: Heading
    width: int
    start: int
    """The offset of the first row of data."""

    def first_rows(self, block: Block, count: int) -> Block:
        """At most so many rows that are not blank."""
        wanted = islice(self._rows(block), count)
        return replace(block, end=max((row.end for row in wanted), default=block.start))

    def without_notes(self, block: Block) -> tuple[Block, list[str]]:
        """The rows of a file's last block, and the notes that follow them."""
        offset = max(block.start, block.end - TAIL_BYTES)
        lines = block.data[offset:].splitlines(keepends=True)[offset > block.start :][-MARGIN:]
        cells = (next(csv.reader([line.decode()], delimiter=self.delimiter)) for line in lines)
        rows = [Row(0, each) for each in cells]
        kept = len(rows) - count_notes(rows, self.width)
        if b"".join(lines[kept:]).count(b'"') % 2:  # these lines end a value that began above them
            return block, []
        end = block.end - sum(map(len, lines[kept:]))
        return replace(block, end=end), [str(row) for row in rows[kept:] if row.filled]

    def parse(self, block: Block, *, use_threads: bool = True) -> pa.Table:
        """Every cell as text, so that no type is guessed from a part of the file."""
        from pyarrow import csv as arrow_csv

        schema = pa.schema((str(position), pa.string()) for position in range(self.width))
        if block.start == block.end:
            return schema.empty_table()
        has_quotes = block.data.find(b'"', block.start, block.end) >= 0
        blank = PADDING + self.delimiter + '"'
        try:
            cells = arrow_csv.read_csv(
                pa.py_buffer(block.data)[block.start : block.end],
                arrow_csv.ReadOptions(
                    column_names=schema.names, block_size=ROW_BYTES, use_threads=use_threads
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=has_quotes,
                    invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
                ),
                arrow_csv.ConvertOptions(
                    column_types=schema,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            self.check(block)
            raise ReadError(f"It is not a table of text: {_shown(str(error))}.") from None
        if has_quotes and any(map(_has_line_break, cells.columns)):
            self.check(block)  # an open quote swallows rows unseen
        return cells

    def lines(self, block: Block, rows: int) -> Integers:
        """The line on which each of a block's first rows starts, if it is not blank."""
        above = line_count(block.data[: block.start])
        if line_count(block.data[block.start : block.end].rstrip()) + 1 == rows:
            return block.line + above + np.arange(rows)
        return np.array([row.number for row in islice(self._rows(block), rows)], dtype=np.intp)

    def check(self, block: Block) -> None:
        """Name the first line that does not fit the table."""
        for row in self._rows(block):
            if len(row.cells) == self.width:
                continue
            mark = self.delimiter
            remedy = (
                "Write NA for a missing value, and put quotes around a name or value with spaces"
                if mark == " "
                else f"Give each row every cell, and put quotes around a value with {mark!r}"
            )
            raise ReadError(
                f"Line {row.number} has {counted(len(row.cells), 'cell')} where the table has "
                f"{counted(self.width, 'column')}: "
                f"{_shown(block.data[row.start : row.end].decode())}. {remedy}. "
                "If the table was misjudged, give lf.read the option header, rows or delimiter."
            )

    def _rows(self, block: Block) -> Iterator[_Line]:
        return _rows(block.data[: block.end], self.delimiter, block.start, block.line)


def read_delimited(file: IO[bytes], decoder: Decoder, options: ReadOptions) -> Grid:
    data = decoder.whole(file.read())
    if (delimiter := delimiter_of(data, options)) == " ":
        data = squeezed(data)
    layout = find_layout(data, delimiter, options)
    body = Block(data, layout.start, len(data))
    if options.rows is None:
        body, notes = layout.without_notes(body)
    else:
        body, notes = layout.first_rows(body, options.rows), []
    cells = without_blank_rows(layout.parse(body))
    return Grid.of(
        layout.heading,
        cells,
        lines=lambda: [layout.lines(body, len(cells))],
        notes=notes,
        delimiter=delimiter,
        not_unicode=decoder.example,
    )


def delimiter_of(data: bytes, options: ReadOptions) -> str:
    """The delimiter that was given, or else that of a file's first lines."""
    above = max((options.header or 1) - 1, 0)
    return options.separator or sniff_delimiter(
        "".join(islice(_lines(data), above, above + MARGIN))
    )


def squeezed(data: bytes) -> bytes:
    """Aligned lines, with one space between their cells."""
    return b"".join(" ".join(line.split()).encode() + b"\n" for line in _lines(data))


def find_layout(data: bytes, delimiter: str, options: ReadOptions) -> Layout:
    """The layout, from as much of a file as holds its first rows."""
    head = first_rows(_rows(data, delimiter), options.header)
    if not head:
        raise ReadError("It is empty.")
    heading = find_heading(head, options)
    body = [row for row in head if row.number > heading.last_line][: options.rows]
    if heading.header is None or heading.names is None:
        return Layout(delimiter, heading, commonest(len(row.cells) for row in body or head[:1]), 0)
    start = next(row.end for row in head if row.number == heading.last_line)
    first = int(_is_commented(heading.header, body))
    width = _width(Row(0, heading.names[first:]), body)
    header, names = (cells[first : first + width] for cells in (heading.header, heading.names))
    return Layout(delimiter, replace(heading, header=header, names=names), width, start)


def line_count(data: bytes) -> int:
    """The line ends in some text."""
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + lone_returns


def _lines(data: bytes, start: int = 0) -> Iterator[str]:
    file = io.BytesIO(data)
    file.seek(start)
    return io.TextIOWrapper(file, encoding="utf-8", newline="")


def _rows(data: bytes, delimiter: str, start: int = 0, first_line: int = 1) -> Iterator[_Line]:
    """The rows that are not blank, from an offset on."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    lines, number = _lines(data, start), line_count(data[:start]) + first_line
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


def _is_commented(header: Sequence[str], body: Sequence[Row]) -> bool:
    """Whether a first # names no column, but marks the line, as NumPy's savetxt does."""
    return header[0] == "#" and {len(row.cells) for row in body} == {len(header) - 1}


def _width(header: Row, body: Sequence[Row]) -> int:
    """The number of cells that every row must have."""
    named = len(header.cells)
    # Rows may add R's row name or a last delimiter, or lack the delimiters that end the header.
    counts = [len(row.cells) for row in body if max(header.filled) < len(row.cells) <= named + 1]
    return named if named in counts or not counts else commonest(counts)


def _has_line_break(column: pa.ChunkedArray) -> bool:
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
    return any(((text == ord("\n")) | (text == ord("\r"))).any() for text in texts)


def _shown(line: str) -> str:
    line = line.strip()
    return repr(line if len(line) <= 80 else line[:77] + "...")
