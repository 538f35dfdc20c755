"""Cross-tabulation of two variables."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.passes import run_together
from linkfit.display import Displayed, TextTable
from linkfit.errors import DataError, check_choice, counted
from linkfit.inference.describe import tests
from linkfit.inference.describe.groups import Categories, Observations
from linkfit.inference.describe.tests import Comparison, compare_counts, expected_counts

PERCENT_BASES = {"row": "each row", "column": "each column", "total": "the total"}
_AXES = {"row": 1, "column": 0, "total": None}


@dataclass(frozen=True, repr=False, eq=False)
class Crosstab(Displayed):
    """The counts of two variables' levels, and a test that they are independent."""

    table: pd.DataFrame
    test: Comparison
    """With ``statistic``, ``df``, ``p_value``, and Cramér's V as ``effect_size``."""

    percent: str | None
    dropped: int
    """The observations that lack either variable."""

    @property
    def proportions(self) -> pd.DataFrame:
        """The counts as shares of each row or column, as ``percent`` says, or else of all."""
        totals = self.table.to_numpy().sum(axis=_AXES[self.percent or "total"], keepdims=True)
        return self.table / np.broadcast_to(totals, self.table.shape)

    @property
    def expected(self) -> pd.DataFrame:
        """The counts that independence implies."""
        counts = expected_counts(self.table.to_numpy())
        return pd.DataFrame(counts, index=self.table.index, columns=self.table.columns)

    @property
    def residuals(self) -> pd.DataFrame:
        """Standardised residuals. A cell beyond about 2 departs from independence."""
        counts, expected = self.table.to_numpy(), self.expected
        others = np.outer(*(1 - counts.sum(axis=axis) / counts.sum() for axis in (1, 0)))
        return (self.table - expected) / (expected * others) ** 0.5

    def with_totals(self) -> tuple[Integers, Floats]:
        """The counts with their totals, and the shares that ``percent`` asks for; or else NaN."""
        counts = add_totals(self.table)
        bases = {"row": counts[:, -1:], "column": counts[-1:], "total": counts[-1, -1]}
        return counts, counts / (bases[self.percent] if self.percent else np.nan)

    def blocks(self) -> Iterator[str | TextTable]:
        counts, shares = self.with_totals()
        labels = self.table.attrs["labels"]
        down, across = (labels[axis.name] for axis in self.table.axes)
        yield f"{down} by {across}" + (
            f", with percentages of {PERCENT_BASES[self.percent]}" if self.percent else ""
        )
        names = [*self.table.index, "Total"]
        yield TextTable(
            [down, *self.table.columns, "Total"],
            [
                [name, *map(tests.count_with_share, *row)]
                for name, *row in zip(names, counts, shares, strict=True)
            ],
        )
        dropped = f"\n{counted(self.dropped, 'observation')} dropped for missing values."
        yield tests.result(self.test) + dropped * bool(self.dropped)


def add_totals(table: pd.DataFrame) -> Integers:
    """A table's counts, with a last row and column of totals."""
    counts = np.column_stack([table, table.sum(axis=1)])
    return np.vstack([counts, counts.sum(axis=0)])


def crosstab(
    data: object,
    rows: str,
    columns: str,
    *,
    percent: str | None = "row",
    frequency: object = None,
    yates: bool = True,
) -> Crosstab:
    """Count two variables against each other, and test whether they are independent.

    The test is Pearson's chi-square or, if any expected count is below 5, Fisher's exact test.

    Parameters
    ----------
    data
        Any data that `glm` takes.
    rows, columns
        Columns of the data, or expressions such as ``"age > 30"``.
    percent
        Percentages are of each ``"row"``, each ``"column"`` or the ``"total"``; or None.
    frequency
        Counts of identical rows, as in `glm`.
    yates
        Whether the chi-square test of a 2 by 2 table has Yates's correction, as R's does.

    Examples
    --------
    >>> import linkfit as lf
    >>> result = lf.crosstab(lf.datasets.load("birthwt"), "smoke", "low")
    >>> result.table
    low     0   1
    smoke
    0      86  29
    1      44  30
    >>> round(result.test.p_value, 4)
    0.0396
    """
    check_choice("percent", percent, [*_AXES, None])

    def count(source: Observations) -> tuple[Categories, Categories, Integers, dict[str, str]]:
        variables = [source.variable(name) for name in (rows, columns)]
        down, across = run_together(partial(source.categories, each) for each in variables)
        labels = {each.label: source.label(each) for each in variables}
        return down, across, source.counts(down, across), labels

    down, across, counts, labels = Observations.run(count, data, frequency, [rows, columns])
    complete = counts[:-1, :-1]
    if not complete.any():
        raise DataError(f"No row has both {rows!r} and {columns!r}, so there is nothing to count.")
    table = pd.DataFrame(
        complete,
        index=pd.Index(down.levels, name=down.expression.label),
        columns=pd.Index(across.levels, name=across.expression.label),
    )
    table = table.iloc[np.flatnonzero(complete.sum(axis=1)), np.flatnonzero(complete.sum(axis=0))]
    table.attrs["labels"] = labels
    dropped = int(counts.sum() - complete.sum())
    return Crosstab(table, compare_counts(complete, yates=yates), percent, dropped)
