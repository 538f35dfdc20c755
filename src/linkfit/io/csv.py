"""Parse delimited and space-aligned text into cells.

`read_delimited` reads a whole file, and `TextBody` reads one in blocks. Both decode it to UTF-8,
detect the delimiter and find the table's `TextLayout`. Python's csv module reads the first and last
lines, where titles and notes may be, and Arrow parses the rest.
"""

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
from linkfit.io.grid import CellGrid, without_blank_rows
from linkfit.io.layout import (
    MARGIN,
    FileRow,
    Heading,
    commonest,
    count_notes,
    find_heading,
    first_rows,
)
from linkfit.io.numbers import is_number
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

ROW_BYTES = 1 << 22  # Arrow parses blocks of this size in parallel; a row must fit in one
TAIL_BYTES = 1 << 15

PIECE_BYTES = 1 << 21
_LONGEST_HEAD = 1 << 26

_NAME_THE_LAYOUT = worded(
    "give lf.read the option header, rows or delimiter", "use --header, --rows or --delimiter"
)


def read_delimited(file: IO[bytes], decoder: "Decoder", options: ReadOptions) -> CellGrid:
    """Read a whole text file as a grid of cells."""
    data = decoder.whole(file.read())
    if (delimiter := _choose_delimiter(data, options)) == " ":
        data = _squeeze_spaces(data)
    layout = _find_layout(data, delimiter, options)
    body = TextBlock(data, layout.start, len(data))
    if options.rows is None:
        body, notes = layout.without_notes(body)
    else:
        body, notes = layout.first_rows(body, options.rows), []
    cells = without_blank_rows(layout.parse(body))
    return CellGrid.of(
        layout.heading,
        cells,
        lines=lambda: [layout.lines(body, len(cells))],
        notes=notes,
        delimiter=delimiter,
        not_unicode=decoder.example,
    )


@dataclass
class TextBody:
    """The rows below a text file's header, which can be read once, block by block."""

    layout: "TextLayout"
    head: bytes
    """The titles and the header, as UTF-8."""

    pieces: Iterator[bytes]
    decoder: "Decoder"
    notes: list[str] = field(default_factory=list)
    """The notes below the table. They are known only after the last block has been read."""

    @staticmethod
    def of(content: IO[bytes], options: ReadOptions) -> "TextBody":
        """Read just enough of a file to find its layout."""
        decoder = Decoder(options)
        pieces = map(decoder.note_example, _whole_lines(decoder.pieces(content, PIECE_BYTES)))
        head, wanted = b"", (options.header or 0) + 4 * MARGIN
        while len(head) < _LONGEST_HEAD and len(head.splitlines()) < wanted:
            if not (piece := next(pieces, b"")):
                break
            head += piece
        delimiter = _choose_delimiter(head, options)
        if delimiter == " ":
            head, pieces = _squeeze_spaces(head), map(_squeeze_spaces, pieces)
        following = next(pieces, b"")
        judged = head[: _last_row_end(head, len(head), delimiter)] if following else head
        layout = _find_layout(judged or head, delimiter, options)
        rest = chain([head[layout.start :], following], pieces)
        return TextBody(layout, head[: layout.start], rest, decoder)

    def blocks(self, *, has_notes: bool = True) -> "Iterator[TextBlock]":
        """Yield blocks of complete rows. The last is long enough to find and cut any notes."""
        delimiter, data, line = self.layout.delimiter, b"", _count_lines(self.head) + 1
        for piece in self.pieces:
            data += piece
            if cut := _last_row_end(data, len(data) - 2 * TAIL_BYTES, delimiter):
                yield TextBlock(data, 0, cut, line)
                data, line = data[cut:], line + _count_lines(data[:cut])
            elif len(data) > 2 * ROW_BYTES:
                self.layout.check(TextBlock(data, 0, len(data), line))
                raise _too_long_error(f"Line {line}")
        last = TextBlock(data, 0, len(data), line)
        if has_notes:
            last, self.notes = self.layout.without_notes(last)
        yield last


@dataclass
class Decoder:
    """Converts one file to UTF-8 without a byte-order mark, and records the encoding it assumed."""

    options: ReadOptions
    encoding: str | None = None
    """None while the file has been plain ASCII."""

    example: str = ""
    """If the code page had to be assumed, the first label that depends on that."""

    def whole(self, content: bytes) -> bytes:
        """Decode a whole file at once."""
        self.encoding = encoding = self.options.encoding or self._detect_encoding(content)
        try:
            is_ready = self.options.encoding is None and encoding in (None, "utf-8")
            text = content if is_ready else content.decode(encoding or "").encode()
        except UnicodeError as error:
            raise ReadError(f"It is not {encoding} text: {error}.") from None
        return self.note_example(text.removeprefix(codecs.BOM_UTF8))

    def pieces(self, content: IO[bytes], size: int) -> Iterator[bytes]:
        """Decode a file piece by piece. The encoding is detected from the first non-ASCII piece."""
        self.encoding, decoder, position = self.options.encoding, None, 0
        while True:
            piece = content.read(size)
            if not self.encoding and not (position and piece.isascii()):
                while piece[-1:] >= b"\x80" and (rest_of_letter := content.read(4)):
                    piece += rest_of_letter
                self.encoding = self._detect_encoding(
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

    def note_example(self, lines: bytes) -> bytes:
        """Pass decoded lines through, taking the `example` from them if one is needed."""
        is_named = self.options.encoding or self.options.like.encoding
        is_wanted = self.encoding == _WESTERN and not (is_named or self.example)
        if is_wanted and (letter := re.search(rb"[\x80-\xff]", lines)):
            near = lines[max(letter.start() - 40, 0) : letter.start() + 80]
            cells = re.split(r'[\t\r\n,;|"]', near.decode(errors="ignore"))
            self.example = next(cell.strip(" ") for cell in cells if not cell.isascii())
        return lines

    def _detect_encoding(self, content: bytes) -> str | None:
        """Detect the encoding; None for plain ASCII."""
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
    """Detect a file's encoding, reading no more of it than is needed."""
    decoder = Decoder(options)
    return next(
        (decoder.encoding for _ in decoder.pieces(content, 1 << 21) if decoder.encoding), "utf-8"
    )


def sniff_delimiter(head: str) -> str:
    r"""Detect the delimiter from a file's first lines. A space means any run of white space.

    The sniffer gives up on lines that disagree, as a title and a table do. So it is shown runs
    of lines, long before short and early before late, until it finds one that is regular.

    >>> sniff_delimiter("Doses, by day\ndose;day\n0,5;1\n1,5;2")
    ';'
    """
    lines = re.split("[\r\n]", _QUOTED.sub("x", head))
    outlines = [
        _delimiter_pattern(line) for line in lines if line.strip() and not line.startswith("# ")
    ]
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


def _delimiter_pattern(line: str) -> str:
    """Reduce a line to its delimiters, with a space for each gap between its words."""
    return "x" + re.sub(r"[^\t;|,]", "", line) + " " * (len(line.split()) - 1)


@dataclass(frozen=True)
class _TextRow(FileRow):
    """A row of text, which may span several lines, with its byte offsets in the file."""

    start: int
    end: int

    @property
    def height(self) -> int:
        return 1 + sum(cell.count("\n") for cell in self.cells)


@dataclass(frozen=True)
class TextBlock:
    """Complete rows of UTF-8 text, ``data[start:end]``. ``data`` begins at line number ``line``."""

    data: bytes
    start: int
    end: int
    line: int = 1


@dataclass(frozen=True)
class TextLayout:
    """A text table's delimiter, heading and width, with the methods that parse its rows."""

    delimiter: str
    heading: Heading
    width: int
    start: int
    """The offset of the first row of data."""

    def first_rows(self, block: TextBlock, count: int) -> TextBlock:
        """Cut a block down to its first ``count`` non-blank rows."""
        wanted = islice(self._rows(block), count)
        return replace(block, end=max((row.end for row in wanted), default=block.start))

    def without_notes(self, block: TextBlock) -> tuple[TextBlock, list[str]]:
        """Split a file's last block into its rows and the notes that follow them."""
        offset = max(block.start, block.end - TAIL_BYTES)
        lines = block.data[offset:].splitlines(keepends=True)[offset > block.start :][-MARGIN:]
        cells = (next(csv.reader([line.decode()], delimiter=self.delimiter)) for line in lines)
        rows = [FileRow(0, each) for each in cells]
        kept = len(rows) - count_notes(rows, self.width)
        if b"".join(lines[kept:]).count(b'"') % 2:  # these lines end a value that began above them
            return block, []
        end = block.end - sum(map(len, lines[kept:]))
        return replace(block, end=end), [str(row) for row in rows[kept:] if row.filled]

    def parse(self, block: TextBlock, *, use_threads: bool = True) -> pa.Table:
        """Parse every cell as text, so that no type is guessed from only part of the file."""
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
            raise ReadError(f"It is not a table of text: {_quote_line(str(error))}.") from None
        if has_quotes and any(map(_has_line_break, cells.columns)):
            self.check(block)  # an open quote swallows rows unseen
        return cells

    def lines(self, block: TextBlock, rows: int) -> Integers:
        """Find the line number of each of a block's first ``rows`` non-blank rows."""
        above = _count_lines(block.data[: block.start])
        if _count_lines(block.data[block.start : block.end].rstrip()) + 1 == rows:
            return block.line + above + np.arange(rows)
        return np.array([row.number for row in islice(self._rows(block), rows)], dtype=np.intp)

    def check(self, block: TextBlock) -> None:
        """Raise a `ReadError` for the first row that has the wrong number of cells."""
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
                f"{_quote_line(block.data[row.start : row.end].decode())}. {remedy}. "
                f"If the table was misjudged, {_NAME_THE_LAYOUT}."
            )

    def _rows(self, block: TextBlock) -> Iterator[_TextRow]:
        return _rows(block.data[: block.end], self.delimiter, block.start, block.line)


def _choose_delimiter(data: bytes, options: ReadOptions) -> str:
    """Return the delimiter that the user gave, or else detect it."""
    above = max((options.header or 1) - 1, 0)
    return options.separator or sniff_delimiter(
        "".join(islice(_lines(data), above, above + MARGIN))
    )


def _squeeze_spaces(data: bytes) -> bytes:
    """Replace each run of white space in aligned lines with one space."""
    return b"".join(" ".join(line.split()).encode() + b"\n" for line in _lines(data))


def _find_layout(data: bytes, delimiter: str, options: ReadOptions) -> TextLayout:
    """Find a table's layout from the first rows of its file."""
    head = first_rows(_rows(data, delimiter), options.header)
    if not head:
        raise ReadError("It is empty.")
    heading = find_heading(head, options)
    body = [row for row in head if row.number > heading.last_line][: options.rows]
    if heading.header is None or heading.names is None:
        return TextLayout(
            delimiter, heading, commonest(len(row.cells) for row in body or head[:1]), 0
        )
    start = next(row.end for row in head if row.number == heading.last_line)
    first = int(_is_commented(heading.header, body))
    width = _width(FileRow(0, heading.names[first:]), body)
    header, names = (cells[first : first + width] for cells in (heading.header, heading.names))
    return TextLayout(delimiter, replace(heading, header=header, names=names), width, start)


def _count_lines(data: bytes) -> int:
    """Count the line endings in some text, whether LF, CRLF or CR."""
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + lone_returns


def _lines(data: bytes, start: int = 0) -> Iterator[str]:
    file = io.BytesIO(data)
    file.seek(start)
    return io.TextIOWrapper(file, encoding="utf-8", newline="")


def _rows(data: bytes, delimiter: str, start: int = 0, first_line: int = 1) -> Iterator[_TextRow]:
    """Parse the non-blank rows from a byte offset onwards, with Python's csv module."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    lines, number = _lines(data, start), _count_lines(data[:start]) + first_line
    try:
        for cells in csv.reader(take(), delimiter=delimiter):
            if "\n" in "".join(cells) or len(taken) > 1:
                # Only a strict reading tells a line break in a value from a quote left open.
                next(csv.reader(taken, delimiter=delimiter, strict=True))
            row = _TextRow(number, cells, start, start + len("".join(taken).encode()))
            if row.filled:
                yield row
            number, start = number + len(taken), row.end
            taken.clear()
    except csv.Error:
        raise ReadError(
            f"Line {number} opens a quote that is not closed, or holds a value of more than "
            f"{csv.field_size_limit():,} characters: {_quote_line(taken[0])}."
        ) from None


def _is_commented(header: Sequence[str], body: Sequence[FileRow]) -> bool:
    """Whether the header starts with a comment mark, #, as NumPy's savetxt writes it."""
    return header[0] == "#" and {len(row.cells) for row in body} == {len(header) - 1}


def _width(header: FileRow, body: Sequence[FileRow]) -> int:
    """The number of cells that every row must have."""
    named = len(header.cells)
    # Rows may add R's row name or a last delimiter, or lack the delimiters that end the header.
    counts = [len(row.cells) for row in body if max(header.filled) < len(row.cells) <= named + 1]
    return named if named in counts or not counts else commonest(counts)


def _has_line_break(column: pa.ChunkedArray) -> bool:
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
    return any(((text == ord("\n")) | (text == ord("\r"))).any() for text in texts)


def _quote_line(line: str) -> str:
    line = line.strip()
    return repr(line if len(line) <= 80 else line[:77] + "...")


def _whole_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Recut pieces of text so that each ends at a line ending."""
    rest = b""
    for piece in pieces:
        data = rest + piece
        if cut := _last_line_end(data, len(data) - data.endswith(b"\r")):
            yield data[:cut]
        if len(rest := data[cut:]) > 2 * ROW_BYTES:
            raise _too_long_error("A line")
    if rest:
        yield rest


def _too_long_error(line: str) -> ReadError:
    return ReadError(f"{line} is longer than the {ROW_BYTES >> 20} MB that a row may be.")


def _last_line_end(data: bytes, before: int) -> int:
    """Find the offset just past the last line ending before ``before``; 0 if there is none."""
    before = max(before, 0)
    end = data.rfind(b"\n", 0, before) + 1
    end = max(end, data.rfind(b"\r", end, before) + 1)
    return end + (end > 0 and data[end - 1 : end + 1] == b"\r\n")


def _last_row_end(data: bytes, before: int, delimiter: str) -> int:
    r"""Find the last line ending that is not inside quotes; 0 if there is none.

    A quote opens a value only at the start of a cell, so counting quotes is not enough.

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
