"""Variables summed up by group: as tidy numbers, and as a paper prints them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from math import floor, isnan, log10, nan
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Integers
from linkfit.data.columns import TEXT, Kind, label_of
from linkfit.display import Displayed, Grid, number, p_value
from linkfit.errors import counted, listing
from linkfit.inference.common.frames import LegibleFrame
from linkfit.inference.descriptive import wording
from linkfit.inference.descriptive.comparisons import Comparison, compare_counts, compare_means
from linkfit.inference.descriptive.moments import Moments

_TIDY = {
    **dict.fromkeys(["variable", "level", "group"], TEXT),
    **dict.fromkeys(["n", "missing"], "int64"),
    **dict.fromkeys(["proportion", "mean", "sd", "min", "max"], "float64"),
}
_UNITS = {"date": "SD in days", "instant": "SD in days", "duration": "SD; in days"}
_INDENT = "  "

# Below, `chosen` picks groups out of the arrays, whose last group is the rows that have none.


@dataclass(frozen=True, eq=False)
class Variable(ABC):
    """One variable of a description."""

    name: str
    label: str
    test: Comparison | None

    @abstractmethod
    def compared(self, *, equal_variances: bool, yates: bool) -> Comparison:
        """The test of its groups."""

    @abstractmethod
    def present(self, chosen: slice) -> int:
        """How many observations have a value."""

    @abstractmethod
    def records(self, chosen: slice) -> Iterator[dict[str, Any]]:
        """Its rows of the tidy table, for some groups taken together."""

    @abstractmethod
    def lines(self, columns: Sequence[slice]) -> Iterator[list[str]]:
        """Its rows of the printed table."""


@dataclass(frozen=True, eq=False)
class Measured(Variable):
    """Numbers, with a mean and a standard deviation."""

    kind: Kind
    moments: Moments

    def compared(self, *, equal_variances: bool, yates: bool) -> Comparison:
        grouped = Moments(*np.array(self.moments)[:, :-1])
        return compare_means(grouped, equal_variances=equal_variances)

    def present(self, chosen: slice) -> int:
        return int(self.moments.n[chosen].sum())

    def records(self, chosen: slice) -> Iterator[dict[str, Any]]:
        n, means, squares, low, high = np.array(self.moments)[:, chosen]
        if not (total := self.present(chosen)):
            yield {"n": 0, "mean": nan, "sd": nan}
            return
        mean = np.clip(n @ means / total, low.min(), high.max())
        spread = squares.sum() + n @ (means - mean) ** 2
        sd = (spread / (total - 1)) ** 0.5 if total > 1 else nan
        yield {"n": total, "mean": mean, "sd": sd, "min": low.min(), "max": high.max()}

    def lines(self, columns: Sequence[slice]) -> Iterator[list[str]]:
        records = [next(self.records(chosen)) for chosen in columns]
        # The whole row has the decimals that give its smallest SD two or three digits.
        spreads = [record["sd"] for record in records if record["sd"] > 0]
        size = floor(log10(min(spreads))) if spreads else None

        def text(value: float) -> str:
            if size is None or not -6 < size < 12:
                return number(value)
            return f"{value:z,.{max(1 - size, 1) if size < 2 else 0}f}"

        def cell(mean: float, sd: float) -> str:
            if isnan(mean):
                return ""
            dated = self.kind in ("date", "instant")
            centre = label_of(floor(mean), "date") if dated else text(mean)
            return centre if isnan(sd) else f"{centre} ({text(sd)})"

        heading = f"{self.label}, mean ({_UNITS.get(self.kind, 'SD')})"
        yield [heading, *(cell(record["mean"], record["sd"]) for record in records)]


@dataclass(frozen=True, eq=False)
class Counted(Variable):
    """Categories, with counts and their shares of the observations that have a value."""

    levels: tuple[str, ...]
    counts: Integers
    """Levels, and then missing values, by groups."""

    def compared(self, *, equal_variances: bool, yates: bool) -> Comparison:
        return compare_counts(self.counts[:-1, :-1], yates=yates)

    def present(self, chosen: slice) -> int:
        return int(self.counts[:-1, chosen].sum())

    def records(self, chosen: slice) -> Iterator[dict[str, Any]]:
        total = self.present(chosen) or nan
        for level, n in zip(self.levels, self.counts[:-1, chosen].sum(axis=1), strict=True):
            yield {"level": level, "n": n, "proportion": n / total}
        if not self.levels:
            yield {"n": 0}

    def lines(self, columns: Sequence[slice]) -> Iterator[list[str]]:
        yield [f"{self.label}, n (%)", *[""] * len(columns)]
        for level, *records in zip(self.levels, *map(self.records, columns), strict=False):
            cells = (wording.count_with_share(each["n"], each["proportion"]) for each in records)
            yield [_INDENT + level, *cells]


@dataclass(frozen=True, repr=False, eq=False)
class Description(Displayed):
    """Variables described overall and by group. `table` and `tests` have the numbers."""

    variables: tuple[Variable, ...]
    by: str | None
    by_label: str
    groups: tuple[str, ...]
    sizes: Integers
    """The observations in each group, and then those in none."""

    notes: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each variable, level and group. ``group`` is missing for all the rows.

        ``n`` counts a level, or a number's values; ``missing`` counts the variable's gaps.
        """
        records = [
            {"variable": variable.name, "group": group, "missing": self._missing(variable, chosen)}
            | record
            for variable in self.variables
            for group, chosen in zip([None, *self.groups], self._columns, strict=True)
            for record in variable.records(chosen)
        ]
        table = pd.DataFrame(records, columns=list(_TIDY)).astype(_TIDY)
        return table.mask(table.isna())  # before pandas 3, text would have None for NaN

    @property
    def tests(self) -> pd.DataFrame:
        """One row for each variable: its test of the groups, and its effect size."""
        records = [{"variable": v.name} | asdict(v.test) for v in self.variables if v.test]
        return LegibleFrame(records, columns=["variable", *(f.name for f in fields(Comparison))])

    def blocks(self) -> Iterator[str | Grid]:
        names = ["Overall", *(f"{self.by_label} = {group}" for group in self.groups)]
        tested = ["p", "Effect size"] * bool(self.groups)
        blank = [""] * len(tested)
        body = [["N", *(f"{self.sizes[chosen].sum():,}" for chosen in self._columns), *blank]]
        for variable in self.variables:
            first, *rest = variable.lines(self._columns)
            missing = [self._missing(variable, chosen) for chosen in self._columns]
            if any(missing):
                rest.append([f"{_INDENT}Missing", *(f"{count:,}" for count in missing)])
            body += [first + _test_cells(variable.test), *(line + blank for line in rest)]
        yield Grid(["", *names, *tested], body)
        yield "\n".join(self._footnotes())

    @property
    def _columns(self) -> list[slice]:
        return [slice(None), *(slice(place, place + 1) for place in range(len(self.groups)))]

    def _missing(self, variable: Variable, chosen: slice) -> int:
        return int(self.sizes[chosen].sum()) - variable.present(chosen)

    def _footnotes(self) -> Iterator[str]:
        labels: dict[str, list[str]] = {}
        effects: dict[str, None] = {}
        for variable in self.variables:
            if test := variable.test:
                labels.setdefault(test.test, []).append(variable.label)
                effects |= dict.fromkeys([test.effect] if test.effect else [])
        for name, tested in labels.items():
            yield f"{name[0].upper()}{name[1:]}: {listing(tested, most=len(tested))}."
        if effects:
            signed = "Cohen's d" in effects
            yield f"Effect sizes: {listing(effects)}." + (
                " d is for the first group less the second." * signed
            )
        if self.groups and self.sizes[-1]:
            lacking = counted(self.sizes[-1], "observation")
            yield f"{self.by_label} is missing for {lacking}, counted under Overall but in no test."
        yield from self.notes


def _test_cells(test: Comparison | None) -> list[str]:
    if test is None:
        return []
    return ["" if isnan(test.p_value) else p_value(test.p_value), wording.effect_size(test)]
