"""The printed summary of a discriminant analysis."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linkfit.display import TextTable, number
from linkfit.present.summary.base import Summary


@dataclass(frozen=True, repr=False)
class DiscriminantSummary(Summary):
    """The summary of a discriminant analysis: class priors and means, and the discriminants."""

    classes: pd.DataFrame
    discriminants: pd.DataFrame

    def blocks(self) -> Iterator[str | TextTable]:
        yield "\n".join(
            ["Linear discriminant analysis", self.fit.design.formula, self._rows_used()]
        )
        yield from self._warnings()
        yield _frame_grid("Class means", self.classes)
        yield _frame_grid("Discriminants", self.discriminants)


def _frame_grid(title: str, table: pd.DataFrame) -> TextTable:
    rows = [[str(name), *map(number, row)] for name, *row in table.itertuples()]
    return TextTable([title, *map(str, table.columns)], rows)
