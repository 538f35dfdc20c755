"""Select, join and sample the `Rows` of a model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from linkfit.arrays import Integers
from linkfit.data.source import Source, batched
from linkfit.design.model_matrix import CodedBlock, GroupedRows, MatrixBlocks, NumericBlock, Rows

_FEWEST_ROWS = 50_000  # a smaller table is quick as it is
_RUNS = 32  # from each chunk
_JOINED = 8  # chunks, whose runs make one chunk of the sample

# Of rows that are not in memory, only so many chunks are read, and only so many values held.
_MOST_CHUNKS = 64
_MOST_CELLS = 4_000_000


def take_rows(rows: Rows, chosen: Integers) -> Rows:
    """Select rows by their position in the chunk."""
    return combine_rows([rows], lambda arrays: arrays[0].take(chosen, -1))


def concatenate_rows(chunks: Sequence[Rows]) -> Rows:
    """Join chunks of rows into one."""
    return combine_rows(chunks, partial(np.concatenate, axis=-1))


def combine_rows(chunks: Sequence[Rows], combine: Callable[[list[Any]], Any]) -> Rows:
    """Build rows by applying ``combine`` to the corresponding arrays of these chunks."""

    def combine_optional(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else combine(arrays)

    def blocks(parts: Sequence[MatrixBlocks]) -> MatrixBlocks:
        numeric = [
            NumericBlock(same[0].column, combine([block.values for block in same]))
            for same in zip(*(part.numeric for part in parts), strict=True)
        ]
        coded = [
            CodedBlock(
                same[0].columns,
                combine_optional([b.codes for b in same]),
                combine_optional([b.values for b in same]),
            )
            for same in zip(*(part.coded for part in parts), strict=True)
        ]
        offset = combine_optional([part.offset for part in parts])
        return MatrixBlocks(len(positions), parts[0].width, tuple(numeric), tuple(coded), offset)

    def grouped(same: Sequence[GroupedRows]) -> GroupedRows:
        terms = zip(*(each.terms for each in same), strict=True)
        return GroupedRows(combine([each.codes for each in same]), tuple(map(blocks, terms)))

    first, positions = chunks[0], combine_optional([chunk.places for chunk in chunks])
    return Rows(
        positions,
        parts={name: blocks([chunk.parts[name] for chunk in chunks]) for name in first.parts},
        response=combine_optional([chunk.response for chunk in chunks]),
        extras={
            name: combine_optional([chunk.extras[name] for chunk in chunks])
            for name in first.extras
        },
        owned_bytes=0,
        groups=tuple(map(grouped, zip(*(chunk.groups for chunk in chunks), strict=True))),
        absorbed=tuple(
            combine([c.absorbed[k] for c in chunks]) for k in range(len(first.absorbed))
        ),
    )


def sample_of(rows: Source[Rows], count: int, parameters: int) -> Source[Rows] | None:
    """Take a systematic sample of runs of rows; None where a sample would save nothing."""
    wanted = max(count // 20, 30 * parameters, 10_000)
    if count < max(_FEWEST_ROWS, 4 * wanted):
        return None
    joined = min(_JOINED, ceil(len(rows) / 2))
    if rows.in_memory:
        # Copying many short arrays is no work for threads, which would only pass the lock around.
        groups = batched(replace(rows, threads=1).each(lambda chunk: chunk), joined)
        return Source.of(list(map(partial(_thin, wanted / count), groups)), rows.threads)
    wanted = min(wanted, _MOST_CELLS // rows.ask(_values_in_a_row))
    if wanted < 10 * parameters:
        return None
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_CHUNKS)).round().astype(int)
    share = wanted / count * len(rows) / len(chosen)
    # Each chunk is thinned as it is read, so that no more are held than in any other pass.
    pieces = rows.only(chosen.tolist()).map(lambda chunk: _thin(share, [chunk]))
    if rows.on_cluster:
        return pieces.held()
    return Source.of(list(map(concatenate_rows, batched(pieces.gather(), joined))), rows.threads)


def _values_in_a_row(chunk: Rows) -> int:
    return 2 + sum(len(part.numeric) + len(part.coded) for part in chunk.parts.values())


def _thin(share: float, chunks: Sequence[Rows]) -> Rows:
    """Join evenly spaced runs of these chunks' rows."""

    def runs(values: Any) -> Any:
        period = max(len(values) // _RUNS, 1)
        periods = values[: len(values) // period * period].reshape(-1, period)
        return periods[:, : ceil(period * share)]

    def join(arrays: Sequence[Any]) -> Any:
        if arrays[0].ndim > 1:
            return np.array([join(same) for same in zip(*arrays, strict=True)])
        return np.concatenate([runs(values) for values in arrays], axis=None)

    return combine_rows(chunks, join)
