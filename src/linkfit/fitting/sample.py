"""A fixed sample of a large table's rows, on which the first steps of a fit are taken."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from linkfit.data.source import Source
from linkfit.design.blocks import Blocks, Coded, Numeric, Rows

_FEWEST_ROWS = 50_000  # a smaller table is quick as it is
_RUNS = 32  # from each chunk


def sample_of(rows: Source[Rows], count: int, parameters: int) -> Source[Rows] | None:
    """Evenly spaced runs of rows, or None where a sample would save nothing."""
    wanted = max(count // 32, 30 * parameters, 10_000)
    if count < max(_FEWEST_ROWS, 4 * wanted):
        return None

    def thin(chunk: Rows) -> Rows:
        period = max(len(chunk.positions) // _RUNS, 1)
        chosen = np.flatnonzero(np.arange(len(chunk.positions)) % period < period * wanted / count)
        return _joined([chunk], chosen)

    pieces = list(rows.each(thin))
    groups = np.array_split(np.arange(len(pieces)), min(len(pieces), wanted // 5_000))
    return Source.of([_joined([pieces[i] for i in group]) for group in groups])


def _joined(chunks: Sequence[Rows], chosen: np.ndarray | None = None) -> Rows:
    """Several chunks as one; or the chosen rows of a single chunk."""

    def join(arrays: Iterable[Any]) -> Any:
        first, *rest = arrays
        if first is None:
            return None
        return np.concatenate([first, *rest], axis=-1) if chosen is None else first.take(chosen, -1)

    def join_blocks(parts: Sequence[Blocks]) -> Blocks:
        numeric = [
            Numeric(same[0].column, join(block.values for block in same))
            for same in zip(*(part.numeric for part in parts), strict=True)
        ]
        coded = [
            Coded(same[0].columns, join(b.codes for b in same), join(b.values for b in same))
            for same in zip(*(part.coded for part in parts), strict=True)
        ]
        offset = join(part.offset for part in parts)
        return Blocks(len(positions), parts[0].width, tuple(numeric), tuple(coded), offset)

    first, positions = chunks[0], join(chunk.places for chunk in chunks)
    return Rows(
        positions,
        parts={name: join_blocks([chunk.parts[name] for chunk in chunks]) for name in first.parts},
        response=join(chunk.response for chunk in chunks),
        extras={name: join(chunk.extras[name] for chunk in chunks) for name in first.extras},
        owned_bytes=0,
    )
