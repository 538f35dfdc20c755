"""`missing`: how many values each column lacks, and which are missing together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linkfit.data.table import TableChunk, snapshot
from linkfit.design.model_frame import ModelFrameSpec
from linkfit.display import Displayed, TextTable
from linkfit.errors import DataError, OptionError, counted, listing, no_such_column
from linkfit.fitting.fit import Fit
from linkfit.inference.missing.provenance import model_columns
from linkfit.inference.plottable import Plottable
from linkfit.io.sources import open_data

MOST_PATTERNS = 12
"""The most patterns that are printed or drawn."""


@dataclass(frozen=True, repr=False, eq=False)
class MissingValues(Displayed, Plottable):
    """The missing values of a table."""

    table: pd.DataFrame
    """For each ``column``, most incomplete first: the number ``missing``, its ``share`` of the
    rows, and the rows that lack it ``alone``, which leaving it out of a model would win back."""

    patterns: pd.DataFrame
    """Each pattern that occurs, commonest first, with True for the columns that it lacks. The
    index is its number of ``rows``."""

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.patterns.index.to_numpy().sum())

    @property
    def complete(self) -> int:
        """The number of rows that lack nothing."""
        return int(self.patterns.index.to_numpy()[~self.patterns.to_numpy(bool).any(axis=1)].sum())

    def blocks(self) -> Iterator[str | TextTable]:
        if self.complete == self.rows:
            yield f"No value is missing in {counted(self.rows, 'row')}."
            return
        lost = self.rows - self.complete
        yield f"Incomplete: {lost:,} of {counted(self.rows, 'row')} ({lost / self.rows:.1%})."
        gaps = self.table["missing"] > 0
        rows = [
            [name, f"{count:,}", f"{share:.1%}", f"{alone:,}"]
            for name, count, share, alone in self.table[gaps].itertuples(index=False)
        ]
        yield TextTable(["", "Missing", "Share", "Alone"], rows)
        shown, names = self.patterns[:MOST_PATTERNS], self.patterns.columns
        rows = [
            [listing(names[lacks], most=5) or "Nothing", f"{count:,}", f"{count / self.rows:.1%}"]
            for count, lacks in zip(shown.index, shown.to_numpy(bool), strict=True)
        ]
        if len(rest := self.patterns.index.to_numpy()[MOST_PATTERNS:]):
            share = f"{rest.sum() / self.rows:.1%}"
            rows.append([counted(len(rest), "other pattern"), f"{rest.sum():,}", share])
        yield TextTable(["Missing together", "Rows", "Share"], rows)
        if not gaps.all():
            yield f"Complete: {listing(self.table['column'][~gaps])}."


def missing(data: object, columns: str | Sequence[str] | None = None) -> MissingValues:
    """Count the missing values of each column, and the patterns in which they occur together.

    Parameters
    ----------
    data
        A table or a file, of any size; or a fit, for its columns, in the rows of any subset.
    columns
        The columns to look at. By default they are all, or all that the fit uses.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.missing({"a": [1, None, None, 4], "b": [1, 2, None, 4], "c": [1, 2, 3, 4]})
    Incomplete: 2 of 4 rows (50.0%).
    <BLANKLINE>
       Missing  Share  Alone
    a        2  50.0%      1
    b        1  25.0%      0
    <BLANKLINE>
    Missing together  Rows  Share
    Nothing              2  50.0%
    a                    1  25.0%
    a and b              1  25.0%
    <BLANKLINE>
    Complete: c.
    """
    inputs = data.design.inputs if isinstance(data, Fit) else None
    if isinstance(data, Fit):
        used = [*model_columns(data.design), *data.design.inputs.required]
        columns, data = used if columns is None else columns, data.model.data
    source = open_data(data)
    names = source.ask(
        lambda t: parse_columns("columns", t.names if columns is None else columns, t)
    )
    source.expect(names)
    if not (found := source.sum(partial(_count_patterns, names, inputs))):
        raise DataError("The data has no rows, so none can have missing values.")
    ordered = sorted(found, key=lambda key: (-found[key], key))
    packed = np.frombuffer(b"".join(ordered), np.uint8).reshape(len(ordered), -1)
    lacks, rows = (
        np.unpackbits(packed, axis=1, count=len(names)),
        np.array([found[k] for k in ordered]),
    )
    counts, alone = rows @ lacks, (rows * (lacks.sum(axis=1) == 1)) @ lacks
    table = pd.DataFrame(
        {"column": names, "missing": counts, "share": counts / rows.sum(), "alone": alone}
    ).sort_values("missing", ascending=False, kind="stable", ignore_index=True)
    patterns = pd.DataFrame(lacks > 0, pd.Index(rows, name="rows"), names)
    return MissingValues(table, patterns[table["column"][table["missing"] > 0].tolist()])


def _count_patterns(
    names: Sequence[str], inputs: ModelFrameSpec | None, table: TableChunk
) -> Counter[bytes]:
    if inputs and (wanted := inputs.existing(table)) is not None:
        table = table.take(np.flatnonzero(wanted))
    packed = np.packbits(np.column_stack([table[name].missing() for name in names]), axis=1)
    patterns, counts = np.unique(packed.view(f"V{packed.shape[1]}"), return_counts=True)
    return Counter(dict(zip(map(bytes, patterns), counts.tolist(), strict=True)))


def parse_columns(option: str, given: Any, table: TableChunk) -> list[str]:
    """Check an option that names one column or several."""
    names = list(given) if pd.api.types.is_list_like(given) else [given]
    if not (names and all(isinstance(name, str) for name in names)):
        raise OptionError(f"{option}= takes the name of a column of the data, or a list of names.")
    for name in names:
        if name not in table:
            raise DataError(no_such_column(name, table.names))
    return list(dict.fromkeys(names))


def open_whole_table(data: object, tool: str) -> tuple[pd.DataFrame, TableChunk]:
    """Any table in memory as a data frame with its own types and labels, and as a single chunk."""
    if not isinstance(data, pd.DataFrame):
        source = open_data(data)
        source.require_memory(tool, "Read the columns that you need with lf.read, or a sample.")
        data = pd.concat(source.each(TableChunk.to_pandas))
        data.attrs = dict(source.attrs or {})
    return snapshot(data), open_data(data, chunk_rows=max(len(data), 1)).first()
