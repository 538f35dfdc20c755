"""The groupings of random and absorbed effects: their levels, and any columns of ``Z``.

A grouping may have millions of levels, far more than a factor may. So its levels are kept as arrays
of the data's own values, and the work on a chunk depends only on the levels in that chunk.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linkfit import limits
from linkfit.arrays import Integers
from linkfit.data.columns import Column, Factor, Kind, cached_attribute, format_level, sort_levels
from linkfit.design.model_frame import ModelFrame, ModelFrameSpec
from linkfit.design.model_matrix import ModelMatrixSpec
from linkfit.errors import DataError, FormulaError, counted
from linkfit.formula.expressions import Expression, columns_of
from linkfit.formula.terms import RandomExpansion
from linkfit.formula.values import LevelSpellings, Value

LevelValues: TypeAlias = tuple[NDArray[Any], ...]
"""For each variable of a grouping, its value at each level: a number, or a label."""


@dataclass(frozen=True)
class RandomTerm:
    """The left side of one term such as ``(1 + x | g)``."""

    matrix: ModelMatrixSpec
    correlated: bool
    """False for ``||``, which makes each column's effect independent of the others."""

    def label(self, group: str) -> str:
        """The term as a formula has it, given the name of its grouping."""
        side = self.matrix.formula.removeprefix("~ ")
        return f"({side} {'|' if self.correlated else '||'} {group})"


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor, with all the random-effect terms that share it, or none if absorbed."""

    keys: tuple[str, ...]
    """The variables that it crosses, as keys of the design's expressions."""

    name: str
    """Such as ``school``, ``school:class`` or, for absorbed effects, ``region^year``."""

    kinds: tuple[Kind, ...]
    values: LevelValues
    terms: tuple[RandomTerm, ...]

    def __reduce__(self) -> tuple[type["Grouping"], tuple[object, ...]]:
        """Pickle without cached values, since every pass on a cluster sends this to the workers."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.values[0])

    @property
    def columns(self) -> list[str]:
        """The name of each effect that a level has, such as ``Intercept``."""
        return [column.name for term in self.terms for column in term.matrix.columns]

    def data_columns(self, inputs: ModelFrameSpec) -> list[str]:
        """The columns of the data that give a row's level."""
        return [name for key in self.keys for name in columns_of(inputs.expressions[key])]

    @property
    def blocks(self) -> list[range]:
        """The sets of `columns` whose effects may be correlated with each other."""
        blocks: list[range] = []
        for term in self.terms:
            start, width = blocks[-1].stop if blocks else 0, term.matrix.width
            step = width if term.correlated else 1
            blocks += [range(first, first + step) for first in range(start, start + width, step)]
        return blocks

    @cached_attribute
    def levels(self) -> list[str]:
        """The label of each level. Those of crossed variables are joined by colons."""
        labels = (
            [_label(value, kind) for value in values.tolist()]
            for values, kind in zip(self.values, self.kinds, strict=True)
        )
        return [":".join(each) for each in zip(*labels, strict=True)]

    def codes(self, columns: Sequence[Column]) -> Integers:
        """Each row's level, given a column for each of the `keys`; -1 if it is new or missing."""
        if len(columns) == 1 and isinstance(factor := columns[0], Factor):
            return self._code_map(factor.levels).take(factor.codes)
        rows, found = _distinct_in(columns)
        codes: Integers = self._find(found)[rows]
        for column in columns:
            if not column.clean:
                codes[column.missing()] = -1
        return codes

    def respell(self, place: int, column: Column) -> Column:
        """Spell the labels of one of the `keys` as those fitted that have the same values."""
        if not isinstance(column, Factor):
            return column
        codes, labels = _factorize(column)
        respelled = tuple(map(self._spellings[place], labels))
        return Factor(np.where(column.missing(), -1, codes), respelled, column.kind)

    @cached_attribute
    def _spellings(self) -> list[LevelSpellings]:
        return [LevelSpellings(pd.unique(v) if v.dtype == object else ()) for v in self.values]

    def extends(self, other: "Grouping") -> bool:
        """Whether this crosses another grouping's variables with more, as ``a:b`` does ``a``."""
        return set(self.keys) > set(other.keys)

    def codes_in(self, outer: "Grouping") -> Integers:
        """For each level, the one that contains it in a grouping that this `extends`."""
        values = tuple(self.values[self.keys.index(key)] for key in outer.keys)
        return outer._find(values)

    def _code_map(self, labels: tuple[str, ...]) -> Integers:
        """Each label's level, and then -1. The chunks of a table mostly share their labels."""
        known, codes = vars(self).get("_last_map", (None, None))
        if known is not labels:
            codes = np.append(self._find((np.array(labels, dtype=object),)), -1)
            vars(self)["_last_map"] = labels, codes
        return cast(Integers, codes)

    def _find(self, values: LevelValues) -> Integers:
        """The level that has each combination of values, or -1."""
        (first, _), *later = self._indexes
        codes = first.get_indexer(_as_index(values[0]))
        for (index, cells), each in zip(later, values[1:], strict=True):
            own = index.get_indexer(_as_index(each))
            codes = cells.get_indexer(_as_index(np.where(own < 0, -1, codes * len(index) + own)))
        return codes

    @cached_attribute
    def _indexes(self) -> list[tuple[pd.Index, pd.Index]]:
        """For each variable, its distinct values, and its combinations with those before it."""
        indexes, codes = [], np.zeros(self.size, np.intp)
        for values in self.values:
            own, distinct = pd.factorize(values)
            codes, cells = pd.factorize(codes * len(distinct) + own)
            indexes.append((_as_index(distinct), _as_index(cells)))
            for index in indexes[-1]:  # pandas builds its hash table on first use, without a lock
                index.get_indexer(index[:1])
        return indexes


@dataclass(frozen=True)
class GroupLevels:
    """The levels of a grouping that occur in some rows. Those of two chunks can be added."""

    name: str
    runs: tuple[LevelValues, ...]
    """Lists of levels, which may overlap."""

    orders: tuple[tuple[str, ...] | None, ...]
    """For each categorical variable, its categories in order."""

    @staticmethod
    def of(name: str, keys: tuple[str, ...], frame: ModelFrame) -> "GroupLevels":
        """Find the levels in the complete rows of one chunk."""
        columns = grouping_columns(keys, frame.values)
        orders = (c.levels if isinstance(c, Factor) and c.kind != "text" else None for c in columns)
        return GroupLevels(name, (_distinct_in(columns)[1],), tuple(orders))

    def __add__(self, other: "GroupLevels") -> "GroupLevels":
        """Merge lazily: short lists accumulate until they justify a pass over the long one."""
        both = GroupLevels(self.name, self.runs + other.runs, self.orders)
        sizes = [len(run[0]) for run in both.runs]
        if sum(sizes) < 4 * max(*sizes, 2**16):
            return both
        return GroupLevels(self.name, (both._merged(),), self.orders)

    def in_order(self) -> LevelValues:
        """The distinct levels, sorted as a factor's are, with the first variable slowest."""
        values = self._merged()
        ranks = [_ranks(each, order) for each, order in zip(values, self.orders, strict=True)]
        order = np.lexsort(ranks[::-1])
        return tuple(each[order] for each in values)

    def _merged(self) -> LevelValues:
        joined = [np.concatenate(each) for each in zip(*self.runs, strict=True)]
        values = _cross([pd.factorize(each) for each in joined])[1]
        limits.check(len(values[0]), limits.GROUPS, f"{self.name!r} has {{}} levels")
        return values


def lay_out_groupings(
    levels: Mapping[tuple[str, ...], GroupLevels],
    random: Sequence[tuple[RandomExpansion, RandomTerm]],
    expressions: Mapping[str, Expression],
    rows: int,
) -> tuple[Grouping, ...]:
    """Give each grouping its levels and its random-effect terms. An absorbed one has no terms."""
    terms: dict[frozenset[str], list[RandomTerm]] = {frozenset(keys): [] for keys in levels}
    for written, term in random:
        for nodes in written.groupings:
            terms[frozenset(node.text for node in nodes)].append(term)
    groupings = []
    for (keys, found), own in zip(levels.items(), terms.values(), strict=True):
        kinds = tuple(expressions[key].kind for key in keys)
        groupings.append(Grouping(keys, found.name, kinds, found.in_order(), tuple(own)))
        if own:
            _check_grouping(groupings[-1], rows)
    return tuple(groupings)


def _check_grouping(grouping: Grouping, rows: int) -> None:
    name, columns = grouping.name, grouping.columns
    if grouping.size < 2:
        raise DataError(
            f"{name!r} has only one level, {grouping.levels[0]!r}, in the "
            f"{counted(rows, 'complete row')}, so it has no variance to estimate. Take "
            "its random effects out of the formula."
        )
    remedy = "The groups go after the bar, as in (1 + x | group). Use fewer random slopes."
    limits.check(len(columns), limits.GROUP_EFFECTS, f"Each {name} has {{}} random effects", remedy)
    if repeated := [column for column in columns if columns.count(column) > 1]:
        raise FormulaError(
            f"Two terms give {name!r} a random {repeated[0]!r}. Every term has an intercept unless "
            f"it starts with 0, so for a separate slope write (0 + x | {name})."
        )


def grouping_columns(keys: Sequence[str], values: Mapping[str, Value]) -> list[Column]:
    """Select a grouping's variables from the values of a model frame."""
    return [cast(Column, values[key]) for key in keys]


def _distinct_in(columns: Sequence[Column]) -> tuple[Integers, LevelValues]:
    """Each row's position among the combinations of values that occur, and those combinations."""
    return _cross([_factorize(column) for column in columns])


def _factorize(column: Column) -> tuple[Integers, NDArray[Any]]:
    if isinstance(column, Factor):
        rows, used = _factorize_integers(column.codes)
        labels = column.levels or ("",)  # a column of missing values has none
        return rows, np.array([labels[code] for code in used.tolist()], dtype=object)
    if column.exact is not None and column.exact.max(initial=0) >= 2**63:
        return pd.factorize(column.exact)
    values = column.values if column.exact is None else column.exact
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    if (whole == values).all() and values.max(initial=0) < 2.0**63:
        return _factorize_integers(whole)
    return pd.factorize(values, use_na_sentinel=False)


def _factorize_integers(values: Integers) -> tuple[Integers, Integers]:
    """As ``pd.factorize``, in any order. Where the range is short, a table replaces the hashing."""
    if not len(values) or int(values.max()) - (low := int(values.min())) > 8 * len(values):
        return pd.factorize(values)
    places = values.astype(np.intp) - low
    occurs = np.zeros(places.max() + 1, dtype=bool)
    occurs[places] = True
    codes, used = np.empty(len(occurs), np.intp), np.flatnonzero(occurs)
    codes[used] = np.arange(len(used))
    return codes.take(places), used + low


def _cross(variables: Sequence[tuple[Integers, NDArray[Any]]]) -> tuple[Integers, LevelValues]:
    """Combine the codes and distinct values of several variables."""
    rows, first = variables[0]
    crossed: LevelValues = (first,)
    for codes, values in variables[1:]:
        rows, cells = _factorize_integers(rows * len(values) + codes)
        earlier, own = np.divmod(cells, max(len(values), 1))
        crossed = *(each[earlier] for each in crossed), values[own]
    return rows, crossed


def _as_index(values: NDArray[Any]) -> pd.Index:
    return pd.Index(values, dtype=values.dtype, copy=False)


def _ranks(values: NDArray[Any], order: Sequence[str] | None) -> NDArray[Any]:
    """Numbers that sort as these values do: by value, by category, or else alphabetically."""
    if values.dtype != object:
        return values
    order = order or sort_levels(pd.unique(values))
    return pd.Index(np.array(order, dtype=object), dtype=object).get_indexer(
        pd.Index(values, dtype=object)
    )


def _label(value: str | float, kind: Kind) -> str:
    if kind == "boolean":
        return str(bool(value))
    is_exact = isinstance(value, str) or (kind == "number" and isinstance(value, int))
    return str(value) if is_exact else format_level(float(value), kind)
