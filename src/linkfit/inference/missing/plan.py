"""Decide how each column is imputed: on what scale, by which family, and from which others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Factor, Numbers, cached_attribute, sort_levels
from linkfit.data.table import TableChunk
from linkfit.design.variables import ResponseVariable
from linkfit.errors import DataError
from linkfit.families import Binomial, Family, Gaussian, Multinomial, Ordinal
from linkfit.families.categorical import MOST_CLASSES
from linkfit.formula.values import recode
from linkfit.inference.missing.regression import EffectColumn

_MOST_CELLS = 100_000_000  # 800 MB, and as much again for each thread
_MOST_PREDICTORS = 100
_MOST_COEFFICIENTS = 300  # over all the classes of a multinomial regression
_ROWS_PER_PREDICTOR = 4


@dataclass(frozen=True)
class CodedColumn:
    """A column as a predictor and, where it has gaps, as a response.

    An imputed value is always that of a donor, which is a place in the `pool`.
    """

    name: str
    rows: int

    pool: Column
    """The column, followed by any values beyond those observed that it may be given."""

    values: Floats
    """The pool as standardised numbers, or as codes of the levels that occur. NaN where missing."""

    family: Family

    units: EffectColumn | None = None
    """The groups within which it is constant, if any. It is then drawn once for each."""

    predictors: Sequence[str] = ()

    @staticmethod
    def of(
        name: str, rows: int, pool: Column, column: Column, groups: Sequence[EffectColumn]
    ) -> "CodedColumn":
        """Code a pool, given as ``column`` on its model's scale. Two distinct values are levels."""
        present = ~column.missing()
        raw = column.values if isinstance(column, Numbers) else column.codes
        distinct, codes = np.unique(raw[present], return_inverse=True)
        values = np.full(len(raw), np.nan)
        family: Family = Gaussian()
        if isinstance(column, Numbers) and len(distinct) != 2:
            seen = raw[:rows][present[:rows]]
            values = (raw - seen.mean()) / (seen.std() if len(distinct) > 1 else np.inf)
        else:
            values[present] = codes
            family = _family_of_levels(len(distinct), ordered=column.kind == "ordered")
        units = next((each for each in groups if _is_constant_within(each, values[:rows])), None)
        return CodedColumn(name, rows, pool, values, family, units)

    @cached_attribute
    def missing(self) -> Integers:
        """The rows to fill in."""
        return np.flatnonzero(np.isnan(self.values))

    @cached_attribute
    def observed(self) -> Integers:
        """The rows that have a value: one for each of any `units`."""
        return self._one_per_unit(np.flatnonzero(~np.isnan(self.values[: self.rows])))

    @cached_attribute
    def unknown(self) -> Integers:
        """The rows to draw a value for: the `missing`, or one for each unit that has no value."""
        rows = self._one_per_unit(self.missing)
        if self.units is None:
            return rows
        return rows[~np.isin(self.units.codes[rows], self.units.codes[self.observed])]

    @cached_attribute
    def by_value(self) -> Integers:
        """The first donor of each distinct value, from the lowest to the highest."""
        distinct, first = np.unique(self.values, return_index=True)
        return first[~np.isnan(distinct)]

    @cached_attribute
    def coding(self) -> Floats:
        """Its centred columns as a predictor, which are 0 where it is missing."""
        columns = self.values[None]
        if not self.family.is_linear:
            columns = 1.0 * (columns == np.arange(1, len(self.by_value))[:, None])
        centred = columns - columns[:, self.observed].mean(axis=1, keepdims=True)
        return np.where(np.isnan(self.values), 0.0, centred)

    def donors(self, drawn: Integers) -> Integers:
        """The donor of each `missing` row, given those of the `unknown`, on the last axis."""
        if self.units is None:
            return drawn
        codes, by_unit = self.units.codes, np.zeros((*drawn.shape[:-1], self.units.size), np.intp)
        by_unit[..., codes[self.observed]], by_unit[..., codes[self.unknown]] = self.observed, drawn
        return by_unit[..., codes[self.missing]]

    def filled(self, donors: Integers) -> Integers:
        """Each row's place in the pool, given the donors of the `missing`."""
        places = np.arange(self.rows)
        places[self.missing] = donors
        return places

    def _one_per_unit(self, rows: Integers) -> Integers:
        if self.units is None:
            return rows
        return rows[np.unique(self.units.codes[rows], return_index=True)[1]]


def _family_of_levels(count: int, *, ordered: bool) -> Family:
    if count <= 2:
        return Binomial() if count == 2 else Gaussian()
    response = ResponseVariable("", tuple(map(str, range(count))), True, 1, ())
    return (Ordinal() if ordered else Multinomial()).for_response(response)


def _is_constant_within(groups: EffectColumn, values: Floats) -> bool:
    """Whether no group has two different values, when enough have two that it is no accident."""
    rows = np.flatnonzero(~np.isnan(values))
    codes, own = groups.codes[rows], np.zeros(groups.size)
    own[codes] = values[rows]
    return bool((own[codes] == values[rows]).all() and len(rows) > 1.2 * len(np.unique(codes)))


def in_level_order(column: Column) -> Column:
    """The column with any levels in a model's order, rather than in their order of appearance."""
    if column.kind not in ("text", "factor"):
        return column
    levels = tuple(sort_levels(column.factor.levels))
    return Factor(recode(column, levels), levels, column.factor.kind)


def why_unusable(column: Column) -> str | None:
    """The reason why a column can neither be imputed nor help to impute others, if there is one."""
    if not (observed := np.count_nonzero(~column.missing())):
        return "no values"
    if isinstance(column, Numbers):
        return None
    levels = np.count_nonzero(column.occurs)
    return "too many levels" if levels > min(MOST_CLASSES, max(observed / 2, 5)) else None


def groups_of(table: TableChunk, names: Sequence[str]) -> EffectColumn:
    """The random intercept of the groups that some columns define together."""
    for name in names:
        if (absent := table[name].missing()).any():
            raise DataError(
                f"The groups in {name!r} cannot be imputed, and are missing in {absent.sum():,} of "
                f"the rows (first: {table.first_row(absent)}). Fill them in, or drop those rows."
            )
    labels = np.array([table[name].factor.codes for name in names])
    codes = np.unique(labels, axis=1, return_inverse=True)[1].ravel()
    return EffectColumn(codes, int(codes.max()) + 1, np.ones(table.rows))


def with_predictors(
    columns: Mapping[str, CodedColumn], required: Collection[str], wanted: Collection[str]
) -> dict[str, CodedColumn]:
    """Choose the predictors of each column that has gaps or is ``wanted``.

    They are all the others, unless those are too many for its rows. Then they are the ``required``,
    and those most related to the column or to its being missing.
    """
    rows, width = next(iter(columns.values())).rows, 0
    for each in columns.values():
        width += 1 if each.family.is_linear else len(each.by_value) - 1
    remedy = "Choose fewer with columns=, or impute a sample of the rows."
    what = "The rows times the numbers and levels to impute from make {} cells"
    limits.check(rows * width, _MOST_CELLS, what, remedy)
    absent = {name: np.isnan(each.values[:rows]) for name, each in columns.items()}
    order = {name: place for place, name in enumerate(columns)}

    def adds_nothing(name: str, target: CodedColumn) -> bool:
        """Whether it is missing wherever the target is, and is to be drawn given the target.

        If each predicted the other, a column and its copy would keep their first random values.
        """
        later = (len(columns[name].missing), order[name]) > (
            len(target.missing),
            order[target.name],
        )
        return later and len(target.missing) > 0 and bool(absent[name][target.missing].all())

    def choose(target: CodedColumn) -> list[str]:
        others = [n for n in columns if n != target.name and not adds_nothing(n, target)]
        classes = sum(each.part == "mean" for each in target.family.predictors)
        room = min(
            len(target.observed) // _ROWS_PER_PREDICTOR,
            _MOST_PREDICTORS,
            _MOST_COEFFICIENTS // classes,
        )
        if sum(len(columns[name].coding) for name in others) <= room:
            return others
        signals = _unit_rows(np.vstack([target.coding[:, :rows], absent[target.name]]))
        related = {
            n: np.abs(_unit_rows(columns[n].coding[:, :rows]) @ signals.T).max() for n in others
        }
        chosen = []
        for name in sorted(others, key=lambda name: (name not in required, -related[name])):
            if name in required or len(columns[name].coding) <= room:
                chosen.append(name)
                room -= len(columns[name].coding)
        return chosen

    return {
        name: replace(each, predictors=choose(each))
        if len(each.missing) or name in wanted
        else each
        for name, each in columns.items()
    }


def _unit_rows(matrix: Floats) -> Floats:
    centred = matrix - matrix.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300))
