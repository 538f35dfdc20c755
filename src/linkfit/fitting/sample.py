"""A fixed sample of a large table's rows, on which the first steps of a fit are taken."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from linkfit.data.source import Source
from linkfit.data.threads import chunk_count
from linkfit.design.blocks import Blocks, Coded, Numeric, Rows

_FEWEST_ROWS = 50_000  # a smaller table is quick as it is
_RUNS = 32  # from each chunk

# Of rows that are not in memory, only so many chunks are read, and only so many values held.
_MOST_CHUNKS = 64
_MOST_CELLS = 4_000_000


def sample_of(rows: Source[Rows], count: int, parameters: int) -> Source[Rows] | None:
    """Evenly spaced runs of rows, or None where a sample would save nothing."""
    wanted = max(count // 32, 30 * parameters, 10_000)
    if count < max(_FEWEST_ROWS, 4 * wanted):
        return None
    share = wanted / count
    if not rows.in_memory:
        wanted = min(wanted, _MOST_CELLS // rows.ask(_values_in_a_row))
        if wanted < 10 * parameters:
            return None
        chosen = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_CHUNKS)).round().astype(int)
        share, rows = wanted / count * len(rows) / len(chosen), rows.only(chosen.tolist())
    pieces = rows.map(partial(_thinned, share))
    if rows.on_cluster:
        return pieces.held()
    # Copying many short arrays is no work for threads, which would only pass the lock around.
    gathered = list((replace(pieces, threads=1) if rows.in_memory else pieces).each(lambda p: p))
    groups = np.array_split(range(len(gathered)), min(len(gathered), max(chunk_count(wanted), 2)))
    return Source.of([_joined([gathered[i] for i in group]) for group in groups], rows.threads)


def _values_in_a_row(chunk: Rows) -> int:
    return 2 + sum(len(part.numeric) + len(part.coded) for part in chunk.parts.values())


def _thinned(share: float, chunk: Rows) -> Rows:
    count = len(chunk.positions)
    period = max(count // _RUNS, 1)
    chosen = np.add.outer(np.arange(0, count, period), np.arange(ceil(period * min(share, 1))))
    chosen = chosen[chosen < count]
    return rebuilt([chunk], lambda arrays: arrays[0].take(chosen, -1))


def _joined(chunks: Sequence[Rows]) -> Rows:
    return rebuilt(chunks, partial(np.concatenate, axis=-1))


def rebuilt(chunks: Sequence[Rows], combine: Callable[[list[Any]], Any]) -> Rows:
    """Rows in which each array is made of its likes in these chunks."""

    def made(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else combine(arrays)

    def blocks(parts: list[Blocks]) -> Blocks:
        numeric = [
            Numeric(same[0].column, combine([block.values for block in same]))
            for same in zip(*(part.numeric for part in parts), strict=True)
        ]
        coded = [
            Coded(same[0].columns, made([b.codes for b in same]), made([b.values for b in same]))
            for same in zip(*(part.coded for part in parts), strict=True)
        ]
        offset = made([part.offset for part in parts])
        return Blocks(len(positions), parts[0].width, tuple(numeric), tuple(coded), offset)

    first, positions = chunks[0], made([chunk.places for chunk in chunks])
    return Rows(
        positions,
        parts={name: blocks([chunk.parts[name] for chunk in chunks]) for name in first.parts},
        response=made([chunk.response for chunk in chunks]),
        extras={name: made([chunk.extras[name] for chunk in chunks]) for name in first.extras},
        owned_bytes=0,
    )
