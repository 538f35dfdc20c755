"""A column in blocks, so that one set of rules types a small file and a file of any size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from linkfit.data.read.text import all_match, cast_or_none


@dataclass(frozen=True)
class Cells:
    """A column as Arrow arrays: one that is held, or many that are read for each question.

    >>> Cells([pa.array(["1"]), pa.array(["2.5"])]).cast(pa.int64()) is None
    True
    """

    blocks: Sequence[Any]
    steps: tuple[Callable[[Any], Any], ...] = ()

    def __getitem__(self, block: int) -> Any:
        values = self.blocks[block]
        for step in self.steps:
            values = step(values)
        return values

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self.blocks)))

    @property
    def type(self) -> pa.DataType:
        return self[0].type

    @property
    def last(self) -> Any:
        """The value in the last row; None, if it is missing."""
        return self[-1][-1].as_py()

    def map(self, function: Callable[[Any], Any]) -> "Cells":
        """A function of each block: computed now if there is one, and otherwise whenever read."""
        if len(self.blocks) == 1:
            return Cells([function(self[0])])
        return Cells(self.blocks, (*self.steps, function))

    def cast(self, kind: pa.DataType) -> "Cells | None":
        """The column in another type, if every value has one."""
        cast = self.map(partial(cast_or_none, kind=kind))
        return None if any(block is None for block in cast) else cast

    def all_match(self, pattern: str) -> bool:
        """Whether every value that is present fits a regular expression."""
        return all(all_match(block, pattern) for block in self)

    def has_gaps(self) -> bool:
        return any(block.null_count for block in self)

    def is_blank(self) -> bool:
        return all(block.null_count == len(block) for block in self)
