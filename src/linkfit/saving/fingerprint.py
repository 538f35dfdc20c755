"""A digest by which a model knows its own rows again, however they are stored or cut up.

It is part of the format, so it rests on nothing that another library could change. There is one
for the whole table: a digest of a single column with few values could be undone by trial.
"""

import hashlib
from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from linkfit.data.columns import Column, Factor
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.expression import Raw, evaluate_column, raw_columns

Words = NDArray[np.uint64]

_MISSING = np.uint64(0x7FF8000000000000)


def columns_read(design: Design, others: Iterable[str]) -> dict[str, Raw | None]:
    """The columns that a model reads, in sorted order, with their kinds where those matter."""
    raws = (raw for each in design.inputs.expressions.values() for raw in raw_columns(each))
    found = dict.fromkeys([*design.inputs.required, *others]) | {raw.label: raw for raw in raws}
    return {name: found[name] for name in sorted(found)}


def fingerprint(data: Source[Table], columns: dict[str, Raw | None]) -> tuple[int, str]:
    """The number of rows, and a digest of their values and their order. It takes one pass."""
    rows, total = map(int, data.sum(partial(_sums, columns)))
    return rows, hashlib.sha256(total.to_bytes(8, "big")).hexdigest()


def _sums(columns: dict[str, Raw | None], table: Table) -> Words:
    marks = np.arange(table.start, table.start + table.rows, dtype=np.uint64)
    for name, raw in columns.items():
        marks = _mixed(marks) ^ _words(evaluate_column(raw, table) if raw else table[name])
    return np.array([table.rows, _mixed(marks).sum()], dtype=np.uint64)


def _words(column: Column) -> Words:
    """The bits of each number; for a level, the first eight bytes of the SHA-256 of its text."""
    if isinstance(column, Factor):
        texts = (level.encode(errors="surrogatepass") for level in column.levels)
        starts = b"".join(hashlib.sha256(text).digest()[:8] for text in texts)
        return np.append(np.frombuffer(starts, ">u8"), _MISSING)[column.codes]
    return np.where(column.missing(), _MISSING, (column.values + 0.0).view(np.uint64))


def _mixed(words: Words) -> Words:
    """One step of SplitMix64, in which every bit of a word moves about half of the others."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
