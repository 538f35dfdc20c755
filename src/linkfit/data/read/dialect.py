"""From bytes to text, and from text to its delimiter."""

import codecs
import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import IO, Any

from linkfit.data.read.options import setting
from linkfit.errors import ReadError

# A table has too little prose for the detector to judge: left to itself, it takes many Western
# files, and some in UTF-8, for another code page. So it gets one code page, and too small a
# sample to doubt valid Unicode. Whatever it picks must still decode the whole file.
_DETECTION: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252"],
    "steps": 1,
    "chunk_size": 1,
    "threshold": math.inf,
    "preemptive_behaviour": False,
}
# Where several would do, the one that is least likely to be part of a value comes first.
_DELIMITERS = "\t;|, "
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_QUOTED = re.compile(r'(?<![^\s,;|])(?:"[^"]*")+')


def to_utf8(content: bytes, encoding: str | None) -> bytes:
    """A whole file as UTF-8, without a byte-order mark."""
    encoding = encoding or _encoding_of(content)
    try:
        text = content if encoding is None else content.decode(encoding).encode()
    except UnicodeError as error:
        raise ReadError(f"It is not {encoding} text: {error}.") from None
    return text.removeprefix(codecs.BOM_UTF8)


def utf8_pieces(content: IO[bytes], encoding: str | None, size: int) -> Iterator[bytes]:
    """Like `to_utf8`, a piece at a time."""
    decoder, position = None, 0
    for piece, known in _pieces(content, encoding, size):
        if known and not decoder:
            decoder = codecs.getincrementaldecoder(known)()
        try:
            text = decoder.decode(piece, final=not piece).encode() if decoder else piece
        except UnicodeError as error:
            raise ReadError(
                f"It is not {known} text near byte {position + getattr(error, 'start', 0):,}. "
                f"Correct it, or name its encoding, for example with "
                f"{setting('encoding', 'cp1250')}."
            ) from None
        yield text if position else text.removeprefix(codecs.BOM_UTF8)
        position += len(piece)


def file_encoding(content: IO[bytes]) -> str:
    """A file's encoding, from no more of it than shows that."""
    return next((known for _, known in _pieces(content, None, 1 << 21) if known), "utf-8")


def _pieces(
    content: IO[bytes], encoding: str | None, size: int
) -> Iterator[tuple[bytes, str | None]]:
    """Pieces, of which the last is empty, with the encoding once one is not plain ASCII."""
    for number in count():
        piece = content.read(size)
        if not encoding and not (number and piece.isascii()):
            while piece[-1:] >= b"\x80" and (rest_of_letter := content.read(4)):
                piece += rest_of_letter
            encoding = _encoding_of(piece[:4] if piece.startswith(_WIDE_MARKS) else piece)
            encoding = encoding or (None if piece.isascii() else "utf-8")
        yield piece, encoding
        if not piece:
            return


def _encoding_of(content: bytes) -> str | None:
    """None for UTF-8, which needs no decoding."""
    if content.isascii() and b"\0" not in content:  # spares most files the detector's import
        return None
    from charset_normalizer import from_bytes

    best = from_bytes(content, **_DETECTION).best()
    if best is None or re.match(r".{0,80}\0[^\0\s,;|]", str(best)):  # names hold no NUL
        raise ReadError(
            "It is in no format that linkfit knows. If it is text, name its encoding, for example "
            f"with {setting('encoding', 'cp1250')} or 'utf-16-le'."
        )
    return None if best.encoding == "utf_8" else best.encoding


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
            return sniffer.sniff("\n".join(run), _DELIMITERS).delimiter
    return ","


def _outline(line: str) -> str:
    """A line's delimiters, with a space for each gap between its words."""
    return "x" + re.sub(r"[^\t;|,]", "", line) + " " * (len(line.split()) - 1)
