"""The summary of a discriminant analysis."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linkfit.display import Grid, number
from linkfit.present.summary import Summary


@dataclass(frozen=True, repr=False)
class DiscriminantSummary(Summary):
    """The classes' priors and means, and the directions that best tell them apart."""

    classes: pd.DataFrame
    discriminants: pd.DataFrame

    def blocks(self) -> Iterator[str | Grid]:
        yield "\n".join(["Linear discriminant analysis", self.fit.design.formula, self._rows()])
        yield from self._warnings()
        yield _grid("Class means", self.classes)
        yield _grid("Discriminants", self.discriminants)


def _grid(title: str, table: pd.DataFrame) -> Grid:
    rows = [[str(name), *map(number, row)] for name, *row in table.itertuples()]
    return Grid([title, *map(str, table.columns)], rows)
