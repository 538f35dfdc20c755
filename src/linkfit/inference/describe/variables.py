"""The variables of a description: their summaries by group, and their rows in a table.

``chosen`` picks groups out of the arrays, whose last group is the rows that have none.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import floor, isnan, log10, nan
from typing import Any, NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Kind, format_level
from linkfit.data.summaries import ArrayMoments
from linkfit.display import number
from linkfit.inference.describe import balance, tests
from linkfit.inference.describe.groups import GroupSummary
from linkfit.inference.describe.tests import Comparison

_AFFIRMATIVE = {"1", "true", "yes", "y"}
_NEGATIVE = {"0", "false", "no", "n"}


class DescribedLine(NamedTuple):
    """One row of a printed description."""

    label: str
    cells: Sequence[str]

    records: Sequence[dict[str, Any]] = ()
    """The numbers behind each cell, named as in `Description.table`."""


@dataclass(frozen=True, eq=False)
class DescribedVariable(ABC):
    """One variable of a description."""

    name: str
    label: str
    test: Comparison | None

    @abstractmethod
    def effect_size(self) -> tuple[str | None, float]:
        """The name and value of the usual measure of how much its groups differ."""

    @abstractmethod
    def smd(self) -> float:
        """The standardised mean difference between its groups."""

    @abstractmethod
    def present(self, chosen: slice) -> int:
        """How many observations have a value."""

    @abstractmethod
    def records(self, chosen: slice) -> Iterator[dict[str, Any]]:
        """Its rows of the tidy table, for one group or for all."""

    @abstractmethod
    def lines(self, columns: Sequence[slice], labels: dict[str, str]) -> Iterator[DescribedLine]:
        """Its rows of the printed table: its own, and then any levels', named by ``labels``."""


@dataclass(frozen=True, eq=False)
class ContinuousVariable(DescribedVariable):
    """A continuous variable, with a mean and a standard deviation, and perhaps its quartiles."""

    kind: Kind
    summary: GroupSummary
    """Weighted by any sampling weights."""

    sizes: Floats
    """The number of values in each group."""

    quartiles: Floats | None = None
    """A row for all the observations, and then one for each group."""

    @property
    def moments(self) -> ArrayMoments:
        """The moments of the groups, with any sampling weights scaled to average 1."""
        weight, mean, squares = np.array(self.summary.moments)[:, :-1]
        scale = self.sizes[:-1].sum() / (weight.sum() or 1)
        return ArrayMoments(weight * scale, mean, squares * scale)

    def effect_size(self) -> tuple[str | None, float]:
        return tests.effect_of_means(self.moments)

    def smd(self) -> float:
        groups = (slice(place, place + 1) for place in np.flatnonzero(self.sizes[:-1]))
        records = [next(self.records(chosen)) for chosen in groups]
        means, sds = (np.array([each[name] for each in records]) for name in ("mean", "sd"))
        return balance.smd_of_means(means, sds**2)

    def present(self, chosen: slice) -> int:
        return int(self.sizes[chosen].sum())

    def records(self, chosen: slice) -> Iterator[dict[str, Any]]:
        weights, means, squares = np.array(self.summary.moments)[:, chosen]
        low, high = self.summary.low[chosen], self.summary.high[chosen]
        if not (n := self.present(chosen)):
            yield {"n": 0, "mean": nan, "sd": nan}
            return
        mean = np.clip(weights @ means / weights.sum(), low.min(), high.max())
        spread = (squares.sum() + weights @ (means - mean) ** 2) * (n / weights.sum())
        sd = (spread / (n - 1)) ** 0.5 if n > 1 else nan
        record = {"n": n, "mean": mean, "sd": sd, "min": low.min(), "max": high.max()}
        if self.quartiles is not None:
            own = self.quartiles[0 if chosen.start is None else chosen.start + 1]
            record |= dict(zip(["q1", "median", "q3"], own, strict=True))
        yield record

    def lines(self, columns: Sequence[slice], labels: dict[str, str]) -> Iterator[DescribedLine]:
        records = [next(self.records(chosen)) for chosen in columns]
        dated, by_rank = self.kind in ("date", "instant"), self.quartiles is not None
        decimals = self._decimals([each for each in records if each["n"]])

        def text(value: float) -> str:
            return number(value) if decimals is None else f"{value:z,.{decimals}f}"

        def place(value: float) -> str:
            return format_level(floor(value), "date") if dated else text(value)

        def cell(record: dict[str, Any]) -> str:
            if not record["n"]:
                return ""
            if by_rank:
                return f"{place(record['median'])} ({place(record['q1'])} to {place(record['q3'])})"
            return place(record["mean"]) + f" ({text(record['sd'])})" * (not isnan(record["sd"]))

        unit = "; in days" if self.kind == "duration" else " in days" * (dated and not by_rank)
        summary = f"median (IQR{unit})" if by_rank else f"mean (SD{unit})"
        yield DescribedLine(f"{self.label}, {summary}", list(map(cell, records)), records)

    def _decimals(self, records: Sequence[dict[str, Any]]) -> int | None:
        """The decimals that give the row's smallest SD or IQR two or three digits, if few do."""
        spreads = [each["sd"] for each in records]
        if self.quartiles is not None:
            shown = [each[name] for each in records for name in ("q1", "median", "q3")]
            if all(value % 1 == 0 and abs(value) < 1e12 for value in shown):
                return 0
            spreads = [each["q3"] - each["q1"] or abs(each["median"]) for each in records]
        sizes = [floor(log10(each)) for each in spreads if each > 0]
        if not sizes or not -6 < (size := min(sizes)) < 12:
            return None
        return max(1 - size, 1) if size < 2 else 0


@dataclass(frozen=True, eq=False)
class CategoricalVariable(DescribedVariable):
    """A categorical variable, with counts and their shares of the non-missing observations."""

    levels: tuple[str, ...]
    counts: Integers
    """Levels, and then missing values, by groups."""

    totals: Floats
    """The same, weighted by any sampling weights."""

    shown: str | None = None
    """The one level that is shown, if the variable takes one line."""

    @property
    def usual_level(self) -> str:
        """Of two levels, the one that says yes; or else the last."""
        yes = (level for level in self.levels if level.casefold() in _AFFIRMATIVE)
        return next(yes, self.levels[-1]) if self._is_yes_or_no else self.levels[-1]

    def effect_size(self) -> tuple[str | None, float]:
        return tests.effect_of_counts(self.totals[:-1, :-1])

    def smd(self) -> float:
        return balance.smd_of_counts(self.totals[:-1, :-1])

    def present(self, chosen: slice) -> int:
        return int(self.counts[:-1, chosen].sum())

    def records(self, chosen: slice) -> Iterator[dict[str, Any]]:
        counts, totals = (each[:-1, chosen].sum(axis=1) for each in (self.counts, self.totals))
        for level, n, total in zip(self.levels, counts, totals, strict=True):
            yield {"level": level, "n": n, "proportion": total / (totals.sum() or nan)}
        if not self.levels:
            yield {"n": 0}

    def lines(self, columns: Sequence[slice], labels: dict[str, str]) -> Iterator[DescribedLine]:
        lines = {}
        for level, *records in zip(self.levels, *map(self.records, columns), strict=False):
            cells = [tests.count_with_share(each["n"], each["proportion"]) for each in records]
            lines[level] = DescribedLine(labels.get(f"{self.name}[{level}]", level), cells, records)
        if self.shown is None:
            yield DescribedLine(f"{self.label}, n (%)", [""] * len(columns))
            yield from lines.values()
        else:
            line = lines[self.shown]
            implied = self._is_yes_or_no and line.label.casefold() in _AFFIRMATIVE
            yield line._replace(label=f"{self.label}{f': {line.label}' * (not implied)}, n (%)")

    @property
    def _is_yes_or_no(self) -> bool:
        return {level.casefold() for level in self.levels} <= _AFFIRMATIVE | _NEGATIVE
