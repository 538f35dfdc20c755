"""One pass that counts the complete rows, finds the levels in them, and refuses bad values."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import cast

from linkfit.data.columns import Column
from linkfit.design.expression import Raw, evaluate_column
from linkfit.design.faults import Fault, merged, refuse
from linkfit.design.frame import Frame
from linkfit.design.passes import Chunks
from linkfit.design.summaries.tally import ManyLevelsError, Tally
from linkfit.design.values import arrays_of
from linkfit.errors import DataError, counted, listing


@dataclass(frozen=True)
class Census:
    """What is found in some rows. Those of two chunks add up."""

    scanned: int
    rows: int
    """Those that exist."""

    complete: int
    observations: float
    """The complete rows, each as often as its frequency says."""

    missing: Mapping[str, int]
    faults: list[Fault]
    factors: Mapping[str, Tally]
    """For each of the model's factors, the levels of the complete rows."""

    columns: Mapping[Raw, Tally | None]
    """The same for some columns of the data: None, if they are too many to list."""

    @staticmethod
    def take(
        frames: Chunks[Frame],
        frequency: str | None,
        factors: tuple[tuple[str, str], ...] = (),
        columns: tuple[Raw, ...] = (),
    ) -> "Census":
        """Go over all the rows. Each factor is given by its key and its label."""
        census = frames.sum(partial(_count, frequency, factors, columns))
        refuse(census.faults, census.scanned)
        if census.rows == 0:
            raise DataError("The data has no rows with a frequency or a number of trials above 0.")
        if census.complete == 0:
            worst = Counter(census.missing).most_common()
            raise DataError(
                f"None of the {counted(census.rows, 'row')} is complete. Values are missing for "
                f"{listing(f'{label!r} in {count:,}' for label, count in worst)}. Leave out the "
                "variables that lack the most."
            )
        return census

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.scanned + other.scanned,
            self.rows + other.rows,
            self.complete + other.complete,
            self.observations + other.observations,
            Counter(self.missing) + Counter(other.missing),
            merged(self.faults, other.faults),
            {key: tally + other.factors[key] for key, tally in self.factors.items()},
            {raw: _both(tally, other.columns[raw]) for raw, tally in self.columns.items()},
        )


def _count(
    frequency: str | None,
    factors: tuple[tuple[str, str], ...],
    columns: tuple[Raw, ...],
    frame: Frame,
) -> Census:
    complete, table = len(frame.positions), frame.complete_table() if columns else frame.table
    return Census(
        frame.scanned,
        frame.table.rows,
        complete,
        float(arrays_of(frame.values[frequency])[0].sum()) if frequency else complete,
        frame.missing,
        frame.faults,
        {key: Tally.occurring(label, cast(Column, frame.values[key])) for key, label in factors},
        {raw: _if_few(Tally.occurring, raw.label, evaluate_column(raw, table)) for raw in columns},
    )


def _both(left: Tally | None, right: Tally | None) -> Tally | None:
    return left and right and _if_few(add, left, right)


def _if_few(tally: Callable[..., Tally], *arguments: object) -> Tally | None:
    try:
        return tally(*arguments)
    except ManyLevelsError:
        return None
