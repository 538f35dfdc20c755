"""Delimited and aligned text. Arrow parses the body, and Python's reader looks at its edges."""

import codecs
import csv
import io
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from linkfit.arrays import Integers
from linkfit.errors import ReadError, counted, read_option
from linkfit.io.cells import PADDING
from linkfit.io.formats import ReadOptions
from linkfit.io.grid import Grid, without_blank_rows
from linkfit.io.layout import MARGIN, Heading, Row, commonest, count_notes, find_heading, first_rows
from linkfit.io.values import is_number
from linkfit.messages import worded

# A table has too little prose for the detector to judge: left to itself, it takes many Western
# files, and some in UTF-8, for another code page. So it gets one code page, and too small a
# sample to doubt valid Unicode. Whatever it picks must still decode the whole file.
_UNICODE, _WESTERN = ["utf_8", "utf_16", "utf_32"], "cp1252"
_DETECTION: dict[str, Any] = {
    "steps": 1,
    "chunk_size": 1,
    "threshold": math.inf,
    "preemptive_behaviour": False,
}
# Where several would do, the one that is least likely to be part of a value comes first.
_DELIMITERS = "\t;|, "
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_QUOTED = re.compile(r'(?<![^\s,;|])(?:"[^"]*")+')

_NAME_THE_LAYOUT = worded(
    "give lf.read the option header, rows or delimiter", "use --header, --rows or --delimiter"
)


@dataclass
class Decoder:
    """Turns one file into UTF-8, without a byte-order mark, and remembers what it assumed."""

    options: ReadOptions
    encoding: str | None = None
    """None while the file has been plain ASCII."""

    example: str = ""
    """If the code page had to be assumed, the first label that depends on that."""

    def whole(self, content: bytes) -> bytes:
        """All of a file at once."""
        self.encoding = encoding = self.options.encoding or self._detected(content)
        try:
            is_ready = self.options.encoding is None and encoding in (None, "utf-8")
            text = content if is_ready else content.decode(encoding or "").encode()
        except UnicodeError as error:
            raise ReadError(f"It is not {encoding} text: {error}.") from None
        return self.noting(text.removeprefix(codecs.BOM_UTF8))

    def pieces(self, content: IO[bytes], size: int) -> Iterator[bytes]:
        """A file a piece at a time. The first piece that is not plain ASCII shows the encoding."""
        self.encoding, decoder, position = self.options.encoding, None, 0
        while True:
            piece = content.read(size)
            if not self.encoding and not (position and piece.isascii()):
                while piece[-1:] >= b"\x80" and (rest_of_letter := content.read(4)):
                    piece += rest_of_letter
                self.encoding = self._detected(
                    piece[:4] if piece.startswith(_WIDE_MARKS) else piece
                )
            if self.encoding and not decoder:
                decoder = codecs.getincrementaldecoder(self.encoding)()
            try:
                text = decoder.decode(piece, final=not piece).encode() if decoder else piece
            except UnicodeError as error:
                raise ReadError(
                    f"It is not {self.encoding} text near byte "
                    f"{position + getattr(error, 'start', 0):,}. Correct it, or name its encoding, "
                    f"as with {read_option('encoding', 'cp1250')}."
                ) from None
            yield text if position else text.removeprefix(codecs.BOM_UTF8)
            if not piece:
                return
            position += len(piece)

    def noting(self, lines: bytes) -> bytes:
        """Whole lines of the result, from which the `example` is taken."""
        is_named = self.options.encoding or self.options.like.encoding
        is_wanted = self.encoding == _WESTERN and not (is_named or self.example)
        if is_wanted and (letter := re.search(rb"[\x80-\xff]", lines)):
            near = lines[max(letter.start() - 40, 0) : letter.start() + 80]
            cells = re.split(r'[\t\r\n,;|"]', near.decode(errors="ignore"))
            self.example = next(cell.strip(" ") for cell in cells if not cell.isascii())
        return lines

    def _detected(self, content: bytes) -> str | None:
        if content.isascii() and b"\0" not in content:  # spares most files the detector's import
            return None
        from charset_normalizer import from_bytes

        fitted = self.options.like.encoding
        choices = _UNICODE if fitted else [*_UNICODE, _WESTERN]
        best = from_bytes(content, cp_isolation=choices, **_DETECTION).best()
        if best is not None and not re.match(
            r".{0,80}\0[^\0\s,;|]", str(best)
        ):  # names hold no NUL
            return best.encoding.replace("_", "-")
        if fitted:
            return fitted
        raise ReadError(
            "It is in no format that linkfit knows. If it is text, name its encoding, as with "
            f"{read_option('encoding', 'cp1250')} or 'utf-16-le'."
        )


def file_encoding(content: IO[bytes], options: ReadOptions) -> str:
    """A file's encoding, from no more of it than shows that."""
    decoder = Decoder(options)
    return next(
        (decoder.encoding for _ in decoder.pieces(content, 1 << 21) if decoder.encoding), "utf-8"
    )


def sniff_delimiter(head: str) -> str:
    r"""The delimiter of a file's first lines. A space stands for any run of white space.

    The sniffer gives up on lines that disagree, as a title and a table do. So it is shown runs
    of lines, long before short and early before late, until it finds one that is regular.

    >>> sniff_delimiter("Doses, by day\ndose;day\n0,5;1\n1,5;2")
    ';'
    """
    lines = re.split("[\r\n]", _QUOTED.sub("x", head))
    outlines = [_outline(line) for line in lines if line.strip() and not line.startswith("# ")]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    runs = [
        outlines[start : start + length]
        for length in (10, 5, 3, 2)
        for start in range(len(outlines) - length + 1)
    ]
    for run in [outlines[:10], *runs, outlines[:1]]:
        with suppress(csv.Error):
            delimiter = sniffer.sniff("\n".join(run), _DELIMITERS).delimiter
            return "," if delimiter == " " and _is_one_column(head) else delimiter
    return ","


def _is_one_column(head: str) -> bool:
    """Whether one word heads labels that hold spaces, rather than being the title of a table."""
    name, first, *rest = [line.split() for line in head.strip().splitlines()] + [[]]
    is_header = not any(map(is_number, first)) and any(any(map(is_number, each)) for each in rest)
    return len(name) == 1 and bool(first) and first[0][0].isalpha() and not is_header


def _outline(line: str) -> str:
    """A line's delimiters, with a space for each gap between its words."""
    return "x" + re.sub(r"[^\t;|,]", "", line) + " " * (len(line.split()) - 1)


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
                f"If the table was misjudged, {_NAME_THE_LAYOUT}."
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


PIECE_BYTES = 1 << 21
_LONGEST_HEAD = 1 << 26


@dataclass
class Body:
    """What follows a text file's header. It can be gone through once."""

    layout: Layout
    head: bytes
    """The titles and the header, as UTF-8."""

    pieces: Iterator[bytes]
    decoder: Decoder
    notes: list[str] = field(default_factory=list)
    """What stands below the table. It is known once all the blocks have been taken."""

    @staticmethod
    def of(content: IO[bytes], options: ReadOptions) -> "Body":
        """Read just enough of a file to find its layout."""
        decoder = Decoder(options)
        pieces = map(decoder.noting, _whole_lines(decoder.pieces(content, PIECE_BYTES)))
        head, wanted = b"", (options.header or 0) + 4 * MARGIN
        while len(head) < _LONGEST_HEAD and len(head.splitlines()) < wanted:
            if not (piece := next(pieces, b"")):
                break
            head += piece
        delimiter = delimiter_of(head, options)
        if delimiter == " ":
            head, pieces = squeezed(head), map(squeezed, pieces)
        following = next(pieces, b"")
        judged = head[: _last_row_end(head, len(head), delimiter)] if following else head
        layout = find_layout(judged or head, delimiter, options)
        rest = chain([head[layout.start :], following], pieces)
        return Body(layout, head[: layout.start], rest, decoder)

    def blocks(self, *, has_notes: bool = True) -> Iterator[Block]:
        """The rows, in order. The last block is long enough to hold any notes, and lacks them."""
        delimiter, data, line = self.layout.delimiter, b"", line_count(self.head) + 1
        for piece in self.pieces:
            data += piece
            if cut := _last_row_end(data, len(data) - 2 * TAIL_BYTES, delimiter):
                yield Block(data, 0, cut, line)
                data, line = data[cut:], line + line_count(data[:cut])
            elif len(data) > 2 * ROW_BYTES:
                self.layout.check(Block(data, 0, len(data), line))
                raise _too_long(f"Line {line}")
        last = Block(data, 0, len(data), line)
        if has_notes:
            last, self.notes = self.layout.without_notes(last)
        yield last


def _whole_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        data = rest + piece
        if cut := _last_line_end(data, len(data) - data.endswith(b"\r")):
            yield data[:cut]
        if len(rest := data[cut:]) > 2 * ROW_BYTES:
            raise _too_long("A line")
    if rest:
        yield rest


def _too_long(line: str) -> ReadError:
    return ReadError(f"{line} is longer than the {ROW_BYTES >> 20} MB that a row may be.")


def _last_line_end(data: bytes, before: int) -> int:
    before = max(before, 0)
    end = data.rfind(b"\n", 0, before) + 1
    end = max(end, data.rfind(b"\r", end, before) + 1)
    return end + (end > 0 and data[end - 1 : end + 1] == b"\r\n")


def _last_row_end(data: bytes, before: int, delimiter: str) -> int:
    r"""The last line end that is not within quotes; 0, if there is none.

    Only at the start of a cell does a quote open anything, so counting them would not do.

    >>> _last_row_end(b'5",a\nb,"c\nd\n', 12, ",")
    5
    """
    edge = rf"{re.escape(delimiter)}\r\n"
    quoted = re.compile(rf'"(?<![^{edge}]")[^"]*(?:""[^"]*)*("?)'.encode())
    # A lone quote within a cell either closes it or is plain text, so none is open after it.
    settling = re.compile(rf'"(?<=[^{edge}"]")(?!")'.encode())
    while end := _last_line_end(data, before):
        settled = settling.search(data, max(end - 10_000, 0), end)
        last = deque(quoted.finditer(data, settled.end() if settled else 0, end), maxlen=1)
        if not last or last[0][1]:
            break
        before = last[0].start()
    return end
