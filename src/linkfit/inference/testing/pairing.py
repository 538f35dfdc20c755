"""Set the rows of two models side by side. In memory, their chunks may be cut differently."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from linkfit.arrays import Booleans
from linkfit.data.source import Source
from linkfit.design.blocks import Rows
from linkfit.fitting.problem import Model
from linkfit.fitting.sample import rebuilt


def weighing(model: Model, rows: Source[Rows] | None = None) -> Source[Rows]:
    """The model's rows without those of weight 0, which are as good as dropped."""

    def kept(chunk: Rows) -> Rows:
        ignored = model.family.outcome_of(chunk).ignored
        return chunk if ignored is None else _gathered([(chunk, ~ignored)])

    return (rows or model.rows).map(kept)


def weighing_count(model: Model) -> int:
    """How many rows `weighing` leaves."""
    if "weights" not in model.design.inputs.extras and model.design.response.width == 1:
        return model.design.rows_used
    return weighing(model).sum(_length)


def paired(first: Source[Rows], second: Source[Rows]) -> Source[tuple[Rows, Rows]]:
    """Each chunk of the first, with the same run of the equally long second.

    Out of memory it is with the second's own chunk, which `check_same_rows` finds to be as long.
    """
    if not (first.in_memory and second.in_memory):
        return first.zip(second)
    ends, other_ends = (np.cumsum([0, *rows.each(_length)]) for rows in (first, second))

    def pair(chunk: int) -> tuple[Rows, Rows]:
        start, stop = ends[chunk : chunk + 2]
        low, high = np.searchsorted(other_ends, [start, stop - 1], side="right") - 1
        if (other_ends[low], other_ends[low + 1]) == (start, stop):
            return first.makers[chunk](), second.makers[low]()
        pieces = [
            (second.makers[k](), slice(max(start - other_ends[k], 0), stop - other_ends[k]))
            for k in range(low, high + 1)
        ]
        return first.makers[chunk](), _gathered(pieces)

    return Source(
        [partial(pair, chunk) for chunk in np.flatnonzero(np.diff(ends)).tolist()], first.threads
    )


def _length(rows: Rows) -> int:
    return len(rows.positions)


def _gathered(pieces: Sequence[tuple[Rows, slice | Booleans]]) -> Rows:
    """One chunk made of the chosen rows of several."""
    chunks, choices = zip(*pieces, strict=True)

    def join(arrays: list[Any]) -> Any:
        chosen = [array[..., choice] for array, choice in zip(arrays, choices, strict=True)]
        return np.concatenate(chosen, axis=-1)

    return rebuilt(chunks, join)
