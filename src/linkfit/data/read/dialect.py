"""From bytes to text, and from text to its delimiter."""

import codecs
import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from linkfit.data.read.numbers import is_number
from linkfit.data.read.options import ReadOptions
from linkfit.errors import ReadError, read_option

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
