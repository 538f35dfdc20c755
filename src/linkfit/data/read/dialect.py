"""From bytes to text, and from text to its delimiter."""

import csv
import math
import re
from contextlib import suppress
from typing import Any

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
_QUOTED = re.compile(r'(?<![^\s,;|])(?:"[^"]*")+')


def to_utf8(content: bytes, encoding: str | None) -> bytes:
    from charset_normalizer import from_bytes

    if encoding is not None:
        try:
            return content.decode(encoding).encode()
        except UnicodeError as error:
            raise ReadError(f"It is not {encoding} text: {error}.") from None
    best = from_bytes(content, **_DETECTION).best()
    if best is None or re.match(r".{0,80}\0[^\0\s,;|]", str(best)):  # names hold no NUL
        raise ReadError(
            "It is in no format that linkfit knows. If it is text, name its encoding, for example "
            f"with {setting('encoding', 'cp1250')} or 'utf-16-le'."
        )
    return content if best.encoding == "utf_8" else best.output()  # spares a large file a copy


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
