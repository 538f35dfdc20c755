"""The model matrix of one formula, with R's order of columns and R's coding of factors.

A `ModelMatrixSpec` describes the terms and columns, and builds the matrix for some rows as
`MatrixBlocks`. In those, numeric columns stay views of the data and factors stay level codes, so
no dummy columns are written out.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from itertools import product
from operator import and_

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats, Integers, ones
from linkfit.data.columns import cached_attribute, code_type
from linkfit.errors import DataError
from linkfit.formula.terms import has_absorbed_effects
from linkfit.formula.values import contrast_columns, contrast_names


@dataclass(frozen=True, slots=True)
class NumericBlock:
    """One column of the model matrix: a view of the user's data, where possible."""

    column: int
    values: Floats


@dataclass(frozen=True)
class CodedBlock:
    """Several columns of the model matrix, of which at most one is non-zero in any row.

    Row ``i`` holds ``values[i]`` (1 if there are no values) in column ``columns[codes[i]]``.
    A column of -1 marks a level that has none, as a reference level does.
    """

    columns: Integers
    codes: Integers
    values: Floats | None = None


@dataclass(frozen=True)
class MatrixBlocks:
    """A model matrix of ``rows`` by ``width`` as blocks of columns, and its offset."""

    rows: int
    width: int
    numeric: tuple[NumericBlock, ...]
    coded: tuple[CodedBlock, ...] = ()
    offset: Floats | None = None


@dataclass(frozen=True)
class GroupedRows:
    """Some rows' part in one grouping of random effects."""

    codes: Integers
    """Each row's level."""

    terms: tuple[MatrixBlocks, ...]
    """The model matrix of each random-effect term: what a level's effects multiply."""


@dataclass(frozen=True)
class Rows:
    """The model matrices and response for the complete rows of one chunk. All values are finite."""

    positions: range | Integers
    """The position of each row in the whole table, counting from 0."""

    parts: Mapping[str, MatrixBlocks]
    """The model matrix of each formula: ``"mean"``, and any other, such as ``"zero"``."""

    response: Floats | None
    """Numbers; level codes, for a factor; two rows, for ``cbind``; None, for new data."""

    extras: Mapping[str, Floats]
    """Other values for each row, such as ``"weights"`` and ``"frequency"``."""

    owned_bytes: int
    """The memory that these rows take beyond the table's own."""

    groups: tuple[GroupedRows, ...] = ()
    """One for each of the design's groupings, unless these are new rows for prediction."""

    absorbed: tuple[Integers, ...] = ()
    """Each row's level in each set of absorbed effects; -1 for one that was not learned."""

    @property
    def places(self) -> Integers:
        """The `positions`, as an array."""
        span = self.positions
        return np.arange(span.start, span.stop) if isinstance(span, range) else span


@dataclass(frozen=True)
class Smooth:
    """A smooth term: one curve, or one for each level of ``by``, in consecutive columns."""

    name: str
    """The name without options, such as ``s(x)``."""

    roughness: tuple[float, ...]
    """The diagonal of one curve's penalty matrix. It is 0 for the constant and the line."""

    reference_curve: tuple[float, ...]
    """The coefficients of a fixed reference curve, which settles a sign in the term's test."""

    by: str | None = None
    """The predictor that multiplies the curve."""

    levels: tuple[str, ...] = ()
    """If that is a factor, the levels that have a curve: all, or all but an ordered one's first."""

    @property
    def width(self) -> int:
        """The number of columns in all the curves."""
        return len(self.roughness) * len(self.suffixes)

    @property
    def suffixes(self) -> list[str]:
        """The suffix of each curve's name, such as ``:g[a]``."""
        if self.by is None:
            return [""]
        return [f":{self.by}[{level}]" for level in self.levels] or [f":{self.by}"]

    def columns(self) -> Iterator[tuple[str, tuple[tuple[str, str], ...]]]:
        """Yield each column's name, and the (factor, level) outside which it is 0, if any."""
        straight = self.roughness.count(0)
        parts = [*("constant", "line")[-straight:], *range(1, len(self.roughness) - straight + 1)]
        marks = [((str(self.by), level),) for level in self.levels]
        for place, suffix in enumerate(self.suffixes):
            for part in parts:
                yield f"{self.name}[{part}]{suffix}", marks[place] if marks else ()

    def numeric_blocks(
        self, start: int, basis: Sequence[Floats], numbers: Mapping[str, Sequence[Floats]]
    ) -> Iterator[NumericBlock]:
        """Build the columns of a single curve."""
        for column, values in enumerate(basis, start):
            yield NumericBlock(column, values if self.by is None else values * numbers[self.by][0])

    def coded_blocks(
        self, start: int, basis: Sequence[Floats], codes: Integers, level_count: int
    ) -> Iterator[CodedBlock]:
        """Build the columns of a curve for each level, in the memory of a single curve."""
        steps = len(basis) * np.arange(len(self.levels) - level_count, len(self.levels))
        for column, values in enumerate(basis, start):
            yield CodedBlock(np.where(steps < 0, -1, column + steps), codes, values)


@dataclass(frozen=True)
class TermVariable:
    """A variable in a formula's terms: a data column, or an expression such as ``log(x)``."""

    label: str
    variables: tuple[str, ...]
    """The data columns that it reads."""

    levels: tuple[str, ...] | None = None
    """The levels that occur, if it is a factor."""

    contrast: str = "treatment"
    width: int = 1
    """Its number of columns, if it is not a factor."""

    @property
    def reference(self) -> str | None:
        """The level that the others are compared with, under treatment contrasts."""
        return self.levels[0] if self.levels and self.contrast == "treatment" else None


@dataclass(frozen=True)
class Term:
    """A main effect, interaction or smooth, and its columns in the model matrix."""

    label: str
    columns: range
    factors: tuple[str, ...]
    """The labels of the predictors that it multiplies, numeric ones too."""

    variables: tuple[str, ...]
    """The data columns that it reads."""

    indicators: tuple[str, ...] = ()
    """The factors coded with a dummy for every level, because a marginal term is absent."""

    smooth: Smooth | None = None
    """The curves and their penalty, if the term is a smooth."""


@dataclass(frozen=True)
class ColumnInfo:
    """What one column of the model matrix, and so one coefficient, stands for."""

    name: str
    term: int | None
    """The index of its term in `ModelMatrixSpec.terms`; None for the intercept."""

    levels: tuple[tuple[str, str], ...] = ()
    """The (factor, level) pairs outside which it is 0. Only dummy columns have any."""


@dataclass(frozen=True)
class ModelMatrixSpec:
    """The layout of one formula's model matrix: its terms, their columns and their coding."""

    formula: str
    intercept: bool
    """Whether column 0 is the intercept, which is not among the terms."""

    terms: tuple[Term, ...]
    predictors: Mapping[str, TermVariable]
    offsets: tuple[str, ...]
    """The expressions that are added up to give the offset."""

    def __reduce__(self) -> tuple[type["ModelMatrixSpec"], tuple[object, ...]]:
        """Pickle without cached values, since every pass on a cluster sends this to the workers."""
        return ModelMatrixSpec, tuple(getattr(self, field.name) for field in fields(self))

    @staticmethod
    def of(
        formula: str,
        intercept: bool,
        products: Sequence[tuple[str, ...]],
        predictors: Mapping[str, TermVariable],
        offsets: tuple[str, ...],
        smooths: Mapping[str, Smooth],
    ) -> "ModelMatrixSpec":
        """Lay out the columns of terms, each given as the labels of its predictors."""
        terms, start = [], int(intercept)
        coding = _indicators(products, predictors, intercept or has_absorbed_effects(formula))
        for factors, indicators in zip(products, coding, strict=True):
            label, width = ":".join(factors), 1
            smooth = smooths.get(label)
            if smooth and smooth.by:
                factors = (label, smooth.by)
            variables: tuple[str, ...] = ()
            for name in factors:
                width *= _width(predictors[name], name in indicators)
                variables += predictors[name].variables
            columns = range(start, start + (smooth.width if smooth else width))
            variables = tuple(dict.fromkeys(variables))
            terms.append(Term(label, columns, factors, variables, indicators, smooth))
            start = columns.stop
            if start > limits.COEFFICIENTS:
                widest = max(terms, key=lambda term: term.columns.stop - term.columns.start)
                count = widest.columns.stop - widest.columns.start
                is_factor = all(predictors[name].levels for name in widest.factors)
                detail = f"The widest term, {widest.label}, takes {count:,}."
                check_coefficients(
                    start, f"{detail} {limits.ABSORB_LEVELS}" if is_factor else detail
                )
        return ModelMatrixSpec(formula, intercept, tuple(terms), predictors, offsets)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.terms[-1].columns.stop if self.terms else int(self.intercept)

    @property
    def has_offset(self) -> bool:
        """Whether the formula has an offset."""
        return bool(self.offsets)

    @property
    def has_smooths(self) -> bool:
        """Whether any term is a smooth."""
        return any(term.smooth for term in self.terms)

    @cached_attribute
    def roughness(self) -> Floats:
        """The diagonal of the smooths' penalty matrix, with 0 for unpenalised columns."""
        roughness = np.zeros(self.width)
        for term in self.terms:
            if term.smooth:
                roughness[term.columns] = term.smooth.roughness * len(term.smooth.suffixes)
        return roughness

    @property
    def factors(self) -> dict[str, TermVariable]:
        """The predictors that have levels."""
        return {label: each for label, each in self.predictors.items() if each.levels is not None}

    @cached_attribute
    def columns(self) -> tuple[ColumnInfo, ...]:
        """What each column stands for. Within a term, the first predictor varies fastest."""
        columns = [ColumnInfo("Intercept", None)] if self.intercept else []
        for index, term in enumerate(self.terms):
            if term.smooth:
                columns += [ColumnInfo(name, index, mark) for name, mark in term.smooth.columns()]
                continue
            choices = [
                _name_columns(self.predictors[label], label in term.indicators)
                for label in term.factors
            ]
            for choice in product(*choices[::-1]):
                names, levels = zip(*choice[::-1], strict=True)
                columns.append(ColumnInfo(":".join(names), index, sum(levels, ())))
        return tuple(columns)

    def check_squares(self, columns: Sequence[int], squares: Floats) -> None:
        """Refuse the first of these columns whose sum of squares has overflowed."""
        if not (finite := np.isfinite(squares)).all():
            name = self.columns[columns[int(finite.argmin())]].name
            raise DataError(f"{name!r} is too large to be squared. Rescale it.")

    def with_contrasts(self, contrast: str) -> "ModelMatrixSpec":
        """Copy the layout, with every factor coded by one contrast."""
        recoded = {label: replace(each, contrast=contrast) for label, each in self.factors.items()}
        return replace(self, predictors={**self.predictors, **recoded})

    def blocks(
        self, rows: int, numbers: Mapping[str, Sequence[Floats]], codes: Mapping[str, Integers]
    ) -> MatrixBlocks:
        """Build the matrix for complete rows, from each predictor's numbers or level codes."""
        numeric = [NumericBlock(0, ones(rows))] if self.intercept else []
        coded: list[CodedBlock] = []
        for term, column in zip(self.terms, self._simple_columns, strict=True):
            if isinstance(column, int):
                numeric.append(NumericBlock(column, numbers[term.label][0]))
            elif column is not None:
                coded.append(CodedBlock(column, codes[term.label]))
            else:
                blocks_of = self._smooth_blocks if term.smooth else self._term_blocks
                for block in blocks_of(term, numbers, codes):
                    if isinstance(block, NumericBlock):
                        numeric.append(block)
                    else:
                        coded.append(block)
        offset = reduce(np.add, [numbers[key][0] for key in self.offsets]) if self.offsets else None
        return MatrixBlocks(rows, self.width, tuple(numeric), tuple(coded), offset)

    @cached_attribute
    def _simple_columns(self) -> list[int | Integers | None]:
        """A shortcut for main effects: a number's column, or each level's. None for other terms."""
        simple: list[int | Integers | None] = []
        for term in self.terms:
            first, others = self.predictors[term.factors[0]], term.factors[1:]
            if not others and first.levels is None and first.width == 1:
                simple.append(term.columns.start)
            elif not others and first.reference is not None and not term.indicators:
                simple.append(np.array([-1, *term.columns]))
            else:
                simple.append(None)
        return simple

    def _smooth_blocks(
        self, term: Term, numbers: Mapping[str, Sequence[Floats]], codes: Mapping[str, Integers]
    ) -> Iterator[NumericBlock | CodedBlock]:
        assert term.smooth
        smooth, start, basis = term.smooth, term.columns.start, numbers[term.label]
        if smooth.by and (levels := self.predictors[smooth.by].levels):
            return smooth.coded_blocks(start, basis, codes[smooth.by], len(levels))
        return smooth.numeric_blocks(start, basis, numbers)

    def _term_blocks(
        self, term: Term, numbers: Mapping[str, Sequence[Floats]], codes: Mapping[str, Integers]
    ) -> Iterator[NumericBlock | CodedBlock]:
        members: list[_FactorCells | Sequence[Floats]] = []
        for label in term.factors:
            predictor, all_levels = self.predictors[label], label in term.indicators
            if predictor.levels is None:
                members.append(numbers[label])
            elif all_levels or predictor.contrast == "treatment":
                members.append(
                    _FactorCells(np.arange(len(predictor.levels)) - (not all_levels), codes[label])
                )
            else:
                table = contrast_columns(predictor.contrast, len(predictor.levels))
                members.append([row.take(codes[label]) for row in table])
        return _product_blocks(term.columns.start, members)


def check_coefficients(count: int, detail: str = "") -> None:
    """Refuse a model that is too wide."""
    remedy = f"{detail} Merge levels, or use fewer interactions.".strip()
    limits.check(count, limits.COEFFICIENTS, "The model has {} coefficients", remedy)


def _indicators(
    products: Sequence[tuple[str, ...]], predictors: Mapping[str, TermVariable], intercept: bool
) -> Iterator[tuple[str, ...]]:
    """Yield, for each term, the factors that need a dummy for every level.

    R's rule: a factor is coded by contrasts if the rest of its term lies within an earlier term.
    With no intercept, the first factor in the formula gets a dummy for every level.
    """
    holders = dict.fromkeys(predictors, 0)  # the earlier terms that hold each, one bit a term
    for index, factors in enumerate(products):
        all_levels = []
        for label in factors:
            if predictors[label].levels is not None:
                margin = reduce(and_, [holders[other] for other in factors if other != label], -1)
                if not margin or not intercept:
                    all_levels.append(label)
                intercept = True
        yield tuple(all_levels)
        for label in factors:
            holders[label] |= 1 << index


def _width(predictor: TermVariable, all_levels: bool) -> int:
    return predictor.width if predictor.levels is None else len(predictor.levels) - (not all_levels)


def _name_columns(
    predictor: TermVariable, all_levels: bool
) -> list[tuple[str, tuple[tuple[str, str], ...]]]:
    """Name each column of a predictor, with the (factor, level) if it is a dummy."""
    label, levels = predictor.label, predictor.levels
    if levels is None:
        if predictor.width == 1:
            return [(label, ())]
        return [(f"{label}[{place + 1}]", ()) for place in range(predictor.width)]
    names = levels if all_levels else contrast_names(predictor.contrast, levels)
    marks = all_levels or predictor.contrast == "treatment"
    return [(f"{label}[{name}]", ((label, name),) if marks else ()) for name in names]


@dataclass(frozen=True)
class _FactorCells:
    """The cells of one or more factors in a term.

    ``codes`` has each row's cell. ``steps`` has each cell's column, counted from the term's first,
    or -1 if it has none.
    """

    steps: Integers
    codes: Integers

    def cross(self, other: "_FactorCells") -> "_FactorCells":
        """Cross two sets of cells. All the combinations that have no column become cell 0."""
        used = (self.steps >= 0)[:, None] & (other.steps >= 0)
        steps = np.concatenate([[-1], np.add.outer(self.steps, other.steps)[used]])
        cell = np.zeros(used.shape, dtype=code_type(len(steps)))
        cell[used] = np.arange(1, len(steps))
        return _FactorCells(
            steps, cell.take(self.codes.astype(np.intp) * used.shape[1] + other.codes)
        )


def _product_blocks(
    start: int, members: Iterable[_FactorCells | Sequence[Floats]]
) -> Iterator[NumericBlock | CodedBlock]:
    """Build a term: a block for each product of numeric columns, split by the factors' cells.

    The columns begin at ``start``, and the first member varies fastest.
    """
    products: list[tuple[int, Floats | None]] = [(start, None)]
    cells: _FactorCells | None = None
    stride = 1
    for member in members:
        if isinstance(member, _FactorCells):
            own = _FactorCells(np.maximum(stride * member.steps, -1), member.codes)
            cells = own if cells is None else cells.cross(own)
            stride *= int(member.steps[-1]) + 1
        else:
            products = [
                (first + stride * place, column if values is None else values * column)
                for place, column in enumerate(member)
                for first, values in products
            ]
            stride *= len(member)
    for first, values in products:
        if cells is not None:
            yield CodedBlock(
                np.where(cells.steps < 0, -1, first + cells.steps), cells.codes, values
            )
        elif values is not None:
            yield NumericBlock(first, values)
