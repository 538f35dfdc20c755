"""Tell the row names that R and pandas write from a column of data."""

from itertools import accumulate

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.read.cells import Cells
from linkfit.data.read.spool import Spool

_BLOCKS_AT_ONCE = 32


def are_row_names(column: Cells) -> bool:
    """Whether a column is of whole numbers or text, with no gaps and no value twice."""
    if column.type not in (pa.int64(), pa.string()) or column.has_gaps():
        return False
    return counts_rows(column) or _are_distinct(column)


def counts_rows(column: Cells) -> bool:
    """Whether a column only numbers the rows, from 0 or from 1."""
    if column.type != pa.int64():
        return False
    first = column[0][:1].to_pylist() or [0]
    starts = accumulate(map(len, column), initial=first[0])
    return first[0] in (0, 1) and all(
        np.array_equal(block, start + np.arange(len(block)))
        for block, start in zip(column, starts, strict=False)
    )


def _are_distinct(column: Cells) -> bool:
    """Equal values have equal hashes, so a long column is judged one range of hashes at a time."""
    if not all(map(_has_no_repeat, column)):
        return False
    if (blocks := len(column.blocks)) == 1:
        return True
    spool, count = Spool(), -(-blocks // _BLOCKS_AT_ONCE)
    heaps = []
    for block in column:
        heap = pd.util.hash_array(block.to_numpy(zero_copy_only=False), categorize=False) % count
        heaps.append([spool.put(block.filter(heap == each)) for each in range(count)])
    return all(
        _has_no_repeat(pa.chunked_array([slot.load() for slot in heap]))
        for heap in zip(*heaps, strict=True)
    )


def _has_no_repeat(values: pa.Array) -> bool:
    return pc.count_distinct(values).as_py() == len(values)
