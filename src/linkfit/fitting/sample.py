"""A fixed sample of a large table's rows, on which most of a fit's steps can be taken."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.design.blocks import Blocks, Rows

_FEWEST_ROWS = 50_000  # a smaller table is quick as it is
_RUN = 16  # neighbouring rows share a cache line, so they come free


def sample_of(rows: Source[Rows], count: int, parameters: int) -> Source[Rows] | None:
    """Evenly spaced runs of rows, or None where a sample would save nothing."""
    wanted = max(count // 32, 30 * parameters, 10_000)
    if count < max(_FEWEST_ROWS, 4 * wanted):
        return None
    period = _RUN * (count // wanted)

    def thin(chunk: Rows) -> Rows:
        chosen = np.flatnonzero(np.arange(len(chunk.positions)) % period < _RUN)
        return _combined([chunk], chosen)

    pieces = list(rows.each(thin))
    groups = np.array_split(np.arange(len(pieces)), min(len(pieces), 4))
    return Source.of([_combined([pieces[i] for i in group], slice(None)) for group in groups])


def _combined(chunks: Sequence[Rows], chosen: slice | np.ndarray) -> Rows:
    """The chosen rows of each chunk, as one chunk."""

    def join(arrays: Sequence[Floats | None]) -> np.ndarray:
        present = [array[..., chosen] for array in arrays if array is not None]
        return present[0] if len(present) == 1 else np.concatenate(present, axis=-1)

    def join_blocks(parts: Sequence[Blocks]) -> Blocks:
        numeric = [
            replace(same[0], values=join([block.values for block in same]))
            for same in zip(*(part.numeric for part in parts), strict=True)
        ]
        coded = [
            replace(
                same[0],
                codes=join([block.codes for block in same]),
                values=None if same[0].values is None else join([block.values for block in same]),
            )
            for same in zip(*(part.coded for part in parts), strict=True)
        ]
        offset = None if parts[0].offset is None else join([part.offset for part in parts])
        return Blocks(len(positions), parts[0].width, tuple(numeric), tuple(coded), offset)

    first = chunks[0]
    positions = join([_as_array(chunk.positions) for chunk in chunks])
    return Rows(
        positions,
        parts={name: join_blocks([chunk.parts[name] for chunk in chunks]) for name in first.parts},
        response=join([chunk.response for chunk in chunks]),
        extras={name: join([chunk.extras[name] for chunk in chunks]) for name in first.extras},
        owned_bytes=0,
    )


def _as_array(positions: range | np.ndarray) -> np.ndarray:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions
