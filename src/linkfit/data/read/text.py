"""Tools for Arrow columns of text."""

import unicodedata
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Most columns fail a test within their first values, which spares a pass over the rest.
PROBE = 200
PADDING = " \t\r\n\0\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"


def matches(values: pa.Array, pattern: str) -> pa.Array:
    """Whether the whole of each value fits a regular expression."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def all_match(values: pa.Array, pattern: str) -> bool:
    """Whether every value that is present fits a regular expression."""
    return all(
        pc.all(matches(part, pattern), min_count=0).as_py() for part in (values[:PROBE], values)
    )


def among(values: pa.Array, words: Collection[str]) -> pa.Array:
    """Whether each value is one of these words."""
    return pc.is_in(values, pa.array(words, values.type))


def any_true(flags: pa.Array) -> bool:
    return pc.any(flags, min_count=0).as_py()


def cast_or_none(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        values[:PROBE].cast(kind)
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None


def tidy(values: pa.Array) -> pa.Array:
    """The values without padding, and with one spelling of a space and of each accented letter."""
    # A parser sees no quotes where a space comes between them and the delimiter.
    if any_true(pc.starts_with(values, ' "')):
        values = pc.replace_substring_regex(values, r'^ +"(.*)" *$', r"\1")
    if pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        return pc.ascii_trim(values, "".join(filter(str.isascii, PADDING)))
    values = pc.replace_substring(pc.utf8_trim(values, PADDING), "\xa0", " ")
    # By Python, because older releases of Arrow take accents apart and do not join them again.
    distinct = pc.unique(values).drop_null()
    joined = [unicodedata.normalize("NFC", value) for value in distinct.to_pylist()]
    return pc.take(pa.array(joined, values.type), pc.index_in(values, distinct))


def end_bytes(cells: pa.Array) -> NDArray[np.uint8]:
    """The first byte of each cell, and the last, as two rows. An empty cell's mean nothing."""
    bounds, letters = text_bytes(cells)
    if not len(letters):
        return np.zeros((2, len(cells)), np.uint8)
    return np.stack([letters.take(at, mode="clip") for at in (bounds[:-1], bounds[1:] - 1)])


def text_bytes(cells: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Where each cell starts, and then the last one ends, in the bytes of them all."""
    _, offsets, text = cells.buffers()
    if not (text and len(cells)):
        return np.zeros(len(cells) + 1, np.int32), np.empty(0, np.uint8)
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    letters = np.frombuffer(text, np.uint8)[bounds[0] : bounds[-1]]
    return bounds - bounds[0] if bounds[0] else bounds, letters


def chunks_of(values: pa.Array) -> list[pa.Array]:
    """The plain arrays that make up a column."""
    return values.chunks if isinstance(values, pa.ChunkedArray) else [values]


def bytes_within(values: pa.Array, least: str, most: str) -> bool:
    """Whether a column has no character outside a range. This is far faster than any search."""
    texts = (text_bytes(part)[1] for part in chunks_of(values))
    return all(ord(least) <= t.min(initial=255) and t.max(initial=0) <= ord(most) for t in texts)
