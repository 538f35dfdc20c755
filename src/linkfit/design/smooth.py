"""What a smooth term is made of: one curve, or one for each level, and how rough each column is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.design.blocks import Coded, Numeric


@dataclass(frozen=True)
class Smooth:
    """The curves of one term. Each has the same columns, and they follow one another."""

    name: str
    """Such as ``s(x)``, whatever its options."""

    roughness: tuple[float, ...]
    """A curve's penalty is the sum of these times its squared coefficients. The line's is 0."""

    pointer: tuple[float, ...]
    """The coefficients of one fixed curve, which settles a sign in the term's test."""

    by: str | None = None
    """The predictor that multiplies the curve."""

    levels: tuple[str, ...] = ()
    """If that is a factor, the levels that have a curve: all, or all but an ordered one's first."""

    @property
    def width(self) -> int:
        """The columns of all the curves."""
        return len(self.roughness) * len(self.suffixes)

    @property
    def suffixes(self) -> list[str]:
        """What tells each curve's name from the others'."""
        if self.by is None:
            return [""]
        return [f":{self.by}[{level}]" for level in self.levels] or [f":{self.by}"]

    def columns(self) -> Iterator[tuple[str, tuple[tuple[str, str], ...]]]:
        """The name of each column, with the level outside which it is 0, if there is one."""
        straight = self.roughness.count(0)
        parts = [*("constant", "line")[-straight:], *range(1, len(self.roughness) - straight + 1)]
        marks = [((str(self.by), level),) for level in self.levels]
        for place, suffix in enumerate(self.suffixes):
            for part in parts:
                yield f"{self.name}[{part}]{suffix}", marks[place] if marks else ()

    def numeric_blocks(
        self, start: int, basis: Sequence[Floats], numbers: Mapping[str, Sequence[Floats]]
    ) -> Iterator[Numeric]:
        """The columns of a single curve."""
        for column, values in enumerate(basis, start):
            yield Numeric(column, values if self.by is None else values * numbers[self.by][0])

    def coded_blocks(
        self, start: int, basis: Sequence[Floats], codes: Integers, level_count: int
    ) -> Iterator[Coded]:
        """The columns of a curve for each level, which take the room of one."""
        steps = len(basis) * np.arange(len(self.levels) - level_count, len(self.levels))
        for column, values in enumerate(basis, start):
            yield Coded(np.where(steps < 0, -1, column + steps), codes, values)
