"""The rows of a text file of any size, as blocks of bytes that each end with a row."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO

from linkfit.data.read import delimited
from linkfit.data.read.delimited import (
    Block,
    Layout,
    delimiter_of,
    find_layout,
    line_count,
    squeezed,
)
from linkfit.data.read.dialect import Decoder
from linkfit.data.read.layout import MARGIN
from linkfit.data.read.options import ReadOptions
from linkfit.errors import ReadError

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
            if cut := _last_row_end(data, len(data) - 2 * delimited.TAIL_BYTES, delimiter):
                yield Block(data, 0, cut, line)
                data, line = data[cut:], line + line_count(data[:cut])
            elif len(data) > 2 * delimited.ROW_BYTES:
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
        if len(rest := data[cut:]) > 2 * delimited.ROW_BYTES:
            raise _too_long("A line")
    if rest:
        yield rest


def _too_long(line: str) -> ReadError:
    return ReadError(f"{line} is longer than the {delimited.ROW_BYTES >> 20} MB that a row may be.")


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
