"""`Description`, the result of `describe`: its numbers, rows and footnotes."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from math import isnan

import pandas as pd

from linkfit.arrays import Integers
from linkfit.data.columns import TEXT
from linkfit.display import ConsoleFrame, Displayed, TextTable, p_value
from linkfit.errors import counted, listing
from linkfit.formatting import capitalise
from linkfit.inference.describe import tests
from linkfit.inference.describe.balance import SMD
from linkfit.inference.describe.tests import Comparison
from linkfit.inference.describe.variables import DescribedLine, DescribedVariable

_TIDY = {
    **dict.fromkeys(["variable", "level", "group"], TEXT),
    **dict.fromkeys(["n", "missing"], "int64"),
    **dict.fromkeys(["proportion", "mean", "sd", "min", "max", "median", "q1", "q3"], "float64"),
}
_SIGNED = {
    "Cohen's d": "d is for the first group less the second.",
    "rank-biserial r": "r is positive if the first group is higher.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Description(Displayed):
    """Variables described overall and by group. `table` and `tests` have the numbers."""

    variables: tuple[DescribedVariable, ...]
    by: str | None
    by_label: str
    groups: tuple[str, ...]
    sizes: Integers
    """The observations in each group, and then those in none."""

    notes: tuple[str, ...]

    overall: bool = True
    """Whether a column for all the observations is printed."""

    tested: bool = True

    effect_heading: str | None = "Effect size"
    """None if there are no effect sizes."""

    @property
    def table(self) -> pd.DataFrame:
        """One row for each variable, level and group. ``group`` is missing for all the rows.

        ``n`` counts a level, or a number's values; ``missing`` counts its missing values.
        """
        records = [
            {"variable": variable.name, "group": group, "missing": self._missing(variable, chosen)}
            | record
            for variable in self.variables
            for group, chosen in zip([None, *self.groups], self._subsets, strict=True)
            for record in variable.records(chosen)
        ]
        table = pd.DataFrame(records, columns=list(_TIDY)).astype(_TIDY)
        return table.mask(table.isna())  # before pandas 3, text would have None for NaN

    @property
    def tests(self) -> pd.DataFrame:
        """One row for each variable: its test of the groups, and its effect size."""
        records = [{"variable": v.name} | asdict(v.test) for v in self.variables if v.test]
        return ConsoleFrame(records, columns=["variable", *(f.name for f in fields(Comparison))])

    def blocks(self) -> Iterator[str | TextTable]:
        names = ["Overall"] * self.overall + [f"{self.by_label} = {each}" for each in self.groups]
        blank = [""] * len(self.comparison_headings)
        body = [["N", *(f"{self.sizes[chosen].sum():,}" for chosen in self.columns), *blank]]
        for variable in self.variables:
            first, *rest = self.lines(variable, {})
            body.append([first.label, *first.cells, *self._comparison_cells(variable.test)])
            body += [[f"  {line.label}", *line.cells, *blank] for line in rest]
        yield TextTable(["", *names, *self.comparison_headings], body)
        yield "\n".join(self.footnotes())

    @property
    def columns(self) -> list[slice]:
        """The groups in each printed column."""
        return self._subsets[not self.overall :]

    @property
    def comparison_headings(self) -> list[str]:
        """The headings of the columns that compare the groups."""
        headings = ["p" * self.tested, self.effect_heading] if self.groups else []
        return [heading for heading in headings if heading]

    def lines(self, variable: DescribedVariable, labels: dict[str, str]) -> list[DescribedLine]:
        """A variable's printed rows, ending with its missing values if it has any."""
        missing = [self._missing(variable, chosen) for chosen in self.columns]
        counts = DescribedLine("Missing", [f"{n:,}" for n in missing], [{"n": n} for n in missing])
        return [*variable.lines(self.columns, labels), *[counts] * any(missing)]

    def footnotes(self) -> Iterator[str]:
        """The sentences that go under the table."""
        labels: dict[str, list[str]] = {}
        effects: dict[str, None] = {}
        for variable in self.variables:
            if (test := variable.test) and test.test:
                labels.setdefault(test.test, []).append(variable.label)
            effects |= dict.fromkeys([test.effect] if test and test.effect else [])
        for name, tested in labels.items():
            yield f"{capitalise(name)}: {listing(tested, most=len(tested))}."
        if SMD in effects:
            averaged = ", averaged over pairs of groups" * (len(self.groups) > 2)
            yield f"SMD = absolute {SMD}{averaged}."
        elif effects:
            signs = (sentence for name, sentence in _SIGNED.items() if name in effects)
            yield " ".join([f"Effect sizes: {listing(effects)}.", *signs])
        if self.groups and self.sizes[-1]:
            fates = ["counted under Overall"] * self.overall
            if self.comparison_headings or not fates:
                fates.append("left out" + " of the tests" * self.overall)
            lacking = counted(self.sizes[-1], "observation")
            yield f"{self.by_label} is missing for {lacking}, {' but '.join(fates)}."
        yield from self.notes

    @property
    def _subsets(self) -> list[slice]:
        return [slice(None), *(slice(place, place + 1) for place in range(len(self.groups)))]

    def _missing(self, variable: DescribedVariable, chosen: slice) -> int:
        return int(self.sizes[chosen].sum()) - variable.present(chosen)

    def _comparison_cells(self, test: Comparison | None) -> list[str]:
        if test is None:
            return []
        p = "" if isnan(test.p_value) else p_value(test.p_value)
        return [p] * self.tested + [tests.effect_size(test)] * bool(self.effect_heading)
