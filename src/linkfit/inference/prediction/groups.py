"""A mixed model's random effects as expressions of the data's columns, for any rows.

As expressions they are evaluated, differentiated and set to other values just as terms are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, permutations
from typing import cast

import numpy as np
from scipy.linalg import block_diag, cholesky

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Factor, Numbers
from linkfit.design.design import Design
from linkfit.design.model_matrix import GroupedRows
from linkfit.engine.block_cholesky import every_level
from linkfit.errors import MissingRowsError
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects
from linkfit.fitting.mixed.likelihood import EffectsPrecision
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    OptionalColumn,
    Transform,
    columns_of,
    computed,
)
from linkfit.formula.values import MatrixValue, UnseenLevelError, Value, arrays_of, code_map, recode
from linkfit.messages import in_python, mention

_SOLVED = 2**21  # effects times right-hand sides, in one solve


@dataclass(frozen=True)
class GroupTerms:
    """How to find a row's level in one grouping, and its working columns of ``Z``."""

    effects: GroupEffects

    keys: tuple[Expression, ...]
    """The grouping's variables. They are missing where the data lacks their columns."""

    slopes: dict[str, Expression]
    """The variables of its random slopes."""

    as_typed: tuple[str, ...]
    """The columns that were read as text on request. In others, ``7`` matches a fitted ``007``."""

    @staticmethod
    def of(design: Design, effects: GroupEffects) -> "GroupTerms":
        """Take the expressions from the design."""
        grouping, expressions = effects.grouping, design.inputs.expressions
        as_typed = tuple(design.notation.text) if design.notation else ()
        keys = tuple(allowing_new_levels(expressions[key], as_typed) for key in grouping.keys)
        slopes = {key: expressions[key] for t in grouping.terms for key in t.matrix.predictors}
        return GroupTerms(effects, keys, slopes, as_typed)

    @property
    def level(self) -> Expression:
        """The position of each row's level; -1 if it is new or missing."""
        label = f"(level of {self.effects.grouping.name})"
        codes = computed(label, self._codes, self.keys)
        return Transform(label, "number", "floor", (codes,), {})  # a step, which has no slope

    @property
    def columns(self) -> Expression:
        """The working columns, for a grouping that has slopes. Otherwise they are `constant`."""
        label, width = f"(columns of {self.effects.grouping.name})", len(self.effects.factor)
        return computed(label, self._columns, list(self.slopes.values()), width)

    @property
    def constant(self) -> Floats:
        """The working column of a grouping that has only an intercept, as for a single row."""
        return self.effects.transform.T

    @property
    def operands(self) -> list[Expression]:
        """The `level`, and the `columns` if they vary."""
        return [self.level, self.columns] if self.slopes else [self.level]

    def read(self, level: Value, columns: Value | None = None) -> tuple[Integers, Floats]:
        """Convert the values of the `operands` to codes, and an array of effects by rows."""
        codes = arrays_of(level)[0].astype(np.intp)
        if columns is None:
            return codes, self.constant.repeat(len(codes), axis=1)
        return codes, np.array(arrays_of(columns))

    def _codes(self, *keys: Column) -> Numbers:
        grouping = self.effects.grouping
        codes = grouping.codes(keys).astype(float)
        if len(new := np.flatnonzero((codes < 0) & ~np.any([k.missing() for k in keys], axis=0))):
            columns = [key.take(new) for key in keys]
            for place, key in enumerate(self.keys):
                if set(columns_of(key)).isdisjoint(self.as_typed):
                    columns[place] = grouping.respell(place, columns[place])
            codes[new] = grouping.codes(columns)
        return Numbers(codes)

    def _columns(self, *values: Value) -> MatrixValue:
        given, terms = dict(zip(self.slopes, values, strict=True)), self.effects.grouping.terms
        missing, codes = np.any([value.missing() for value in values], axis=0), {}
        for key, factor in (each for term in terms for each in term.matrix.factors.items()):
            try:
                codes[key] = recode(cast(Column, given[key]), factor.levels or ()).clip(0)
            except UnseenLevelError as unseen:
                unseen.operand = list(given).index(key)
                raise
        numbers = {key: arrays_of(value) for key, value in given.items()}
        blocks = tuple(term.matrix.blocks(len(missing), numbers, codes) for term in terms)
        columns = working_columns(GroupedRows(np.arange(0), blocks), self.effects.transform)
        return MatrixValue(tuple(np.where(missing, np.nan, columns)))


def allowing_new_levels(expression: Expression, as_typed: Sequence[str] = ()) -> Expression:
    """Rewrite a grouping's variable to be missing where it would have been refused."""
    if isinstance(expression, DataColumn):
        return OptionalColumn(expression.label, expression.kind)
    if not isinstance(expression, Transform):
        return expression
    operands = tuple(allowing_new_levels(each, as_typed) for each in expression.operands)
    known = expression.settings.get("levels", ())
    if known and isinstance(known[0], str):
        known = (known,)
    if len(known) == len(operands):
        operands = tuple(
            computed(
                each.label,
                partial(_only_levels, levels, each.label in as_typed),
                [each],
                kind="categorical",
            )
            for each, levels in zip(operands, known, strict=True)
        )
    return replace(expression, operands=operands)


def _only_levels(levels: tuple[str, ...], exactly: bool, column: Column) -> Factor:
    factor = column.factor
    codes = code_map(factor.levels, levels).clip(-1)
    if exactly:
        codes[:-1][~np.isin(factor.levels, levels)] = -1
    return Factor(codes.take(factor.codes), levels)


@dataclass(frozen=True)
class ModeErrors:
    """How far the true effects may be from their modes, with the variances taken as known.

    The modes move with the coefficients, and have a covariance of their own given those.
    """

    groups: Sequence[GroupEffects]

    slopes: Sequence[Floats]
    """For each grouping, the modes' derivatives, by effect, parameter and level."""

    precision: EffectsPrecision | None
    """What links the levels of several groupings. One grouping's levels are independent."""

    saved: Mapping[tuple[int, int], Floats]
    """In place of that, for a fit without its rows: its `nested_inverse`."""

    @staticmethod
    def of(random: RandomEffects) -> "ModeErrors":
        """Gather the derivatives and covariances of a fit's modes."""
        linked = len(random.groups) > 1 and random.has_likelihood
        precision = random.likelihood.evaluation.modes[0].precision if linked else None
        return ModeErrors(random.groups, random.mode_slopes, precision, random.nested_inverse)

    def of_rows(self, codes: Sequence[Integers], columns: Sequence[Floats]) -> Floats:
        """For each row's sum of effects, its slope in each parameter, and then its own sd."""
        columns = [z * (own >= 0) for z, own in zip(columns, codes, strict=True)]
        found = np.zeros((self.slopes[0].shape[1] + 1, len(codes[0])))
        for group, slopes, own, z in zip(self.groups, self.slopes, codes, columns, strict=True):
            for column, effect, covariances in zip(z, slopes, group.mode_covariances, strict=True):
                found[:-1] += column * effect.take(own, axis=1)
                found[-1] += column * (covariances.take(own, axis=1) * z).sum(axis=0)
        for g, h in combinations(range(len(self.groups)), 2):
            if not len(rows := np.flatnonzero((codes[g] >= 0) & (codes[h] >= 0))):
                continue
            left, right = (self.groups[k].factor.T @ columns[k][:, rows] for k in (g, h))
            blocks = self._inverse_between(g, h, codes[g][rows], codes[h][rows])
            found[-1, rows] += 2 * np.einsum("in,ijn,jn->n", left, blocks, right)
        found[-1] = np.sqrt(found[-1].clip(0))
        return found

    def joint(self) -> tuple[Floats, Floats]:
        """The slopes of all the modes, and a root of their own covariance.

        Both have a row for each grouping, effect and level, of which the last varies fastest.
        """
        slopes = np.vstack([each.swapaxes(1, 2).reshape(-1, each.shape[1]) for each in self.slopes])
        if self.precision is None:
            if len(self.groups) > 1:
                raise MissingRowsError
            (group,) = self.groups
            sizes, axes = np.linalg.eigh(group.mode_covariances.T)
            roots = axes * np.sqrt(sizes.clip(0))[:, None]
            order = np.arange(len(slopes)).reshape(len(roots), -1).T.ravel()
            return slopes, block_diag(*roots)[order]
        shapes = [each.modes.shape for each in self.groups]
        ends = np.cumsum([effects * levels for effects, levels in shapes])[:-1]

        def stacked(matrix: Floats) -> list[Floats]:
            pairs = zip(np.split(matrix, ends), shapes, strict=True)
            return [each.reshape(*shape, -1).swapaxes(1, 2) for each, shape in pairs]

        def flat(vectors: Sequence[Floats]) -> Floats:
            return np.vstack([each.swapaxes(1, 2).reshape(-1, len(slopes)) for each in vectors])

        inverse = flat(self.precision.cholesky.solve(stacked(np.eye(len(slopes)))))
        parts = zip(self.groups, stacked(cholesky(inverse, lower=True)), strict=True)
        return slopes, flat([every_level(group.factor, part) for group, part in parts])

    def nested_inverse(self) -> dict[tuple[int, int], Floats]:
        """The blocks of the inverse precision that link each level of ``a:b`` to its own ``a``.

        They are keyed by the inner grouping and then the outer. Unlike those of other groupings,
        they show nothing of the rows that the levels' names do not.
        """
        groupings, found = [each.grouping for each in self.groups], {}
        for (g, inner), (h, outer) in permutations(enumerate(groupings), 2):
            if inner.extends(outer):
                levels = np.arange(inner.size)
                found[g, h] = self._inverse_between(g, h, levels, inner.codes_in(outer))
        return found

    def _inverse_between(self, g: int, h: int, first: Integers, second: Integers) -> Floats:
        """The blocks of the inverse precision for pairs of levels, of which some may never meet."""
        order = self.precision.cholesky.pattern.order if self.precision else None
        if (h, g) in self.saved if order is None else order.index(h) < order.index(g):
            return self._inverse_between(h, g, second, first).swapaxes(0, 1)
        if self.precision is None:
            if (g, h) not in self.saved:
                raise _crossed_error(self.groups[g].grouping.name, self.groups[h].grouping.name)
            return self.saved[g, h].take(first, axis=2)
        factor, shapes = self.precision.cholesky, self.precision.cholesky.pattern.shapes
        cells, (effects, levels) = factor.pattern.cells[g, h], shapes[h]
        known, wanted = cells.first * levels + cells.second, first * levels + second
        places = known.searchsorted(wanted).clip(0, len(known) - 1)
        blocks = self.precision.inverse[g, h].take(places, axis=2)
        apart = known[places] != wanted
        needed = np.unique(second[apart])
        stride = max(_SOLVED // (effects * sum(a * b for a, b in shapes)), 1)
        for some in (needed[start : start + stride] for start in range(0, len(needed), stride)):
            units = [np.zeros((height, effects * len(some), count)) for height, count in shapes]
            effect, place = np.divmod(vector := np.arange(effects * len(some)), len(some))
            units[h][effect, vector, some[place]] = 1
            solved = factor.solve(units)[g].reshape(shapes[g][0], effects, len(some), -1)
            rows = np.flatnonzero(apart & np.isin(second, some))
            blocks[..., rows] = solved[:, :, some.searchsorted(second[rows]), first[rows]]
        return blocks


def _crossed_error(first: str, second: str) -> MissingRowsError:
    return MissingRowsError(
        f"The standard error of a prediction for a known {first} and a known {second} depends on "
        "which of their levels occurred together, and a saved model does not hold that. Predict "
        f"with no interval, or with {mention('random', 'marginal')}; or load the model with its "
        f"rows, by {in_python('lf.load(path, data=...)')}."
    )
