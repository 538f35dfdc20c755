"""`describe`: a paper's "Table 1"."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from itertools import compress
from math import floor, isnan, log10, nan
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Integers
from linkfit.data.columns import FACTOR_KINDS, TEXT, Kind, format_level
from linkfit.data.passes import run_together
from linkfit.data.summaries import ArrayMoments
from linkfit.display import ConsoleFrame, Displayed, TextTable, number, p_value
from linkfit.errors import DataError, LimitError, OptionError, counted, listing
from linkfit.formula.expressions import Expression, raw_columns
from linkfit.inference.describe import tests
from linkfit.inference.describe.groups import MOST_LEVELS, Categories, GroupSummary, Observations
from linkfit.inference.describe.tests import Comparison, compare_counts, compare_means

_TIDY = {
    **dict.fromkeys(["variable", "level", "group"], TEXT),
    **dict.fromkeys(["n", "missing"], "int64"),
    **dict.fromkeys(["proportion", "mean", "sd", "min", "max"], "float64"),
}
_UNITS = {"date": "SD in days", "instant": "SD in days", "duration": "SD; in days"}
_INDENT = "  "

# Below, `chosen` picks groups out of the arrays, whose last group is the rows that have none.


@dataclass(frozen=True, eq=False)
class DescribedVariable(ABC):
    """One variable of a description."""

    name: str
    label: str
    test: Comparison | None

    @abstractmethod
    def compare(self, *, equal_variances: bool, yates: bool) -> Comparison:
        """Test whether its groups differ."""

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
class ContinuousVariable(DescribedVariable):
    """A continuous variable, with a mean and a standard deviation."""

    kind: Kind
    summary: GroupSummary

    def compare(self, *, equal_variances: bool, yates: bool) -> Comparison:
        grouped = ArrayMoments(*np.array(self.summary.moments)[:, :-1])
        return compare_means(grouped, equal_variances=equal_variances)

    def present(self, chosen: slice) -> int:
        return int(self.summary.moments.weight[chosen].sum())

    def records(self, chosen: slice) -> Iterator[dict[str, Any]]:
        n, means, squares = np.array(self.summary.moments)[:, chosen]
        low, high = self.summary.low[chosen], self.summary.high[chosen]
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
            centre = format_level(floor(mean), "date") if dated else text(mean)
            return centre if isnan(sd) else f"{centre} ({text(sd)})"

        heading = f"{self.label}, mean ({_UNITS.get(self.kind, 'SD')})"
        yield [heading, *(cell(record["mean"], record["sd"]) for record in records)]


@dataclass(frozen=True, eq=False)
class CategoricalVariable(DescribedVariable):
    """A categorical variable, with counts and their shares of the non-missing observations."""

    levels: tuple[str, ...]
    counts: Integers
    """Levels, and then missing values, by groups."""

    def compare(self, *, equal_variances: bool, yates: bool) -> Comparison:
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
            cells = (tests.count_with_share(each["n"], each["proportion"]) for each in records)
            yield [_INDENT + level, *cells]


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

    @property
    def table(self) -> pd.DataFrame:
        """One row for each variable, level and group. ``group`` is missing for all the rows.

        ``n`` counts a level, or a number's values; ``missing`` counts its missing values.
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
        return ConsoleFrame(records, columns=["variable", *(f.name for f in fields(Comparison))])

    def blocks(self) -> Iterator[str | TextTable]:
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
        yield TextTable(["", *names, *tested], body)
        yield "\n".join(self._footnotes())

    @property
    def _columns(self) -> list[slice]:
        return [slice(None), *(slice(place, place + 1) for place in range(len(self.groups)))]

    def _missing(self, variable: DescribedVariable, chosen: slice) -> int:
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
            yield (
                f"{self.by_label} is missing for {lacking}, counted under Overall but left out "
                "of the tests."
            )
        yield from self.notes


def _test_cells(test: Comparison | None) -> list[str]:
    if test is None:
        return []
    return ["" if isnan(test.p_value) else p_value(test.p_value), tests.effect_size(test)]


FEW_VALUES = 9
"""Numbers with no more distinct values than this, each seen twice on average, are categories."""


def describe(
    data: object,
    columns: str | Iterable[str] | None = None,
    by: str | None = None,
    *,
    continuous: str | Iterable[str] = (),
    frequency: object = None,
    equal_variances: bool = False,
    yates: bool = True,
) -> Description:
    """A paper's "Table 1": mean (SD) or n (%) for each variable, by group, with tests.

    Numbers are compared by a t test or an analysis of variance, and categories by Pearson's
    chi-square test or, if any expected count is below 5, by Fisher's exact test.

    Parameters
    ----------
    data
        Any data that `glm` takes.
    columns
        Columns, or expressions such as ``"log(age)"``; by default, all other columns. Numbers
        with fewer than 10 distinct values, which recur, are counted as categories. For more,
        write ``"factor(x)"``.
    by
        The column or expression that makes the groups.
    continuous
        Those of the columns to give a mean, however few their values.
    frequency
        Counts of identical rows, as in `glm`.
    equal_variances
        Whether to use Student's t test and the classical analysis of variance, not Welch's.
    yates
        Whether the chi-square test of a 2 by 2 table has Yates's correction, as R's does.

    Examples
    --------
    >>> import linkfit as lf
    >>> result = lf.describe(lf.datasets.load("birthwt"), ["lwt", "race"], by="low")
    >>> result.tests[["variable", "test", "p_value", "effect_size"]].round(3)
      variable             test  p_value  effect_size
    0      lwt   Welch's t test    0.013        0.369
    1     race  chi-square test    0.082        0.163
    """
    listed, with_means = None if columns is None else _as_list(columns), _as_list(continuous)

    def add_test(variable: DescribedVariable) -> DescribedVariable:
        test = variable.compare(equal_variances=equal_variances, yates=yates)
        return replace(variable, test=test)

    work = partial(_summarise_variables, columns=listed, by=by, continuous=with_means)
    found = Observations.run(work, data, frequency, None if listed is None else [*listed, by])
    return found if by is None else replace(found, variables=tuple(map(add_test, found.variables)))


def _summarise_variables(
    rows: Observations, columns: Sequence[str] | None, by: str | None, continuous: Sequence[str]
) -> Description:
    groups = None if by is None else rows.categories(rows.variable(by))
    if groups and not groups.levels:
        raise DataError(f"{by!r} is missing in every row, so it makes no groups.")
    chosen, notes = (
        _other_columns(rows, groups) if columns is None else (_variables(rows, columns), [])
    )
    if not chosen:
        raise OptionError(" ".join(["There are no columns to describe.", *notes]))
    with_means = _variables(rows, continuous)
    if strays := with_means.keys() - chosen.keys():
        raise OptionError(
            f"continuous names {listing(map(repr, sorted(strays)))}, but columns does not. "
            "List it in both."
        )

    def summarise(expression: Expression) -> DescribedVariable:
        name, label = expression.label, rows.label(expression)
        if name not in with_means and _is_categorical(rows, expression, groups):
            categories = rows.categories(expression)
            return CategoricalVariable(
                name, label, None, categories.levels, rows.counts(categories, groups)
            )
        if expression.kind in FACTOR_KINDS:
            raise rows.learner.not_numbers(expression, "A mean")
        return ContinuousVariable(
            name, label, None, expression.kind, rows.summarise(expression, groups)
        )

    sizes, *variables = run_together(
        [partial(rows.sizes, groups), *(partial(summarise, each) for each in chosen.values())]
    )
    name, levels = (groups.expression.label, groups.levels) if groups else (None, ())
    label = rows.label(groups.expression) if groups else ""
    return Description(tuple(variables), name, label, levels, sizes, tuple(notes))


def _as_list(names: str | Iterable[str]) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _variables(rows: Observations, names: Iterable[str]) -> dict[str, Expression]:
    expressions = run_together(partial(rows.variable, name) for name in names)
    return {expression.label: expression for expression in expressions}


def _other_columns(
    rows: Observations, groups: Categories | None
) -> tuple[dict[str, Expression], list[str]]:
    """Every column that has no other role and is not a name or free text, and a note of those."""
    roles = [groups and groups.expression, rows.learner.frequency]
    taken = {raw.label for role in roles if role for raw in raw_columns(role)}
    names = [name for name in rows.learner.schema.names if name not in taken]
    rows.learner.schema.expect(names)
    chosen = _variables(rows, names)

    def is_unwieldy(expression: Expression) -> bool:
        try:
            if expression.kind in FACTOR_KINDS:
                rows.categories(expression)
        except LimitError:
            return True
        return False

    unwieldy = list(
        compress(chosen, run_together(partial(is_unwieldy, e) for e in chosen.values()))
    )
    note = f"Columns with more than {MOST_LEVELS} levels are left out: {listing(unwieldy)}."
    return {n: e for n, e in chosen.items() if n not in unwieldy}, [note] * bool(unwieldy)


def _is_categorical(rows: Observations, expression: Expression, groups: Categories | None) -> bool:
    if expression.kind in FACTOR_KINDS or expression.kind == "boolean":
        return True
    if not 0 < (distinct := rows.distinct(expression)) <= FEW_VALUES:
        return False
    # In a handful of rows, measurements have few values too.
    return bool(rows.summarise(expression, groups).moments.weight.sum() >= 2 * distinct)
