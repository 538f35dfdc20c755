"""One formula's model matrix: its terms and columns, in R's order and with R's coding."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from itertools import product
from operator import and_

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import code_type
from linkfit.design import limits
from linkfit.design.blocks import Blocks, Coded, Numeric
from linkfit.design.contrasts import contrast_columns, contrast_names
from linkfit.design.smooth import Smooth


@dataclass(frozen=True)
class Predictor:
    """A variable that terms multiply: a column of the data, or an expression of some."""

    label: str
    variables: tuple[str, ...]
    """The raw columns that it reads."""

    levels: tuple[str, ...] | None = None
    """Those that occur, if it is a factor."""

    contrast: str = "treatment"
    width: int = 1
    """Its number of columns, if it is not a factor."""

    @property
    def reference(self) -> str | None:
        """The level that the others are compared with, under treatment contrasts."""
        return self.levels[0] if self.levels and self.contrast == "treatment" else None


@dataclass(frozen=True)
class Term:
    """A product of predictors, and the columns that it takes."""

    label: str
    columns: range
    factors: tuple[str, ...]
    """The labels of the predictors that it multiplies, numeric ones too."""

    variables: tuple[str, ...]
    """The raw columns that it reads."""

    indicators: tuple[str, ...] = ()
    """The factors that have a column for every level here, for want of a margin."""

    smooth: Smooth | None = None
    """The curves and their penalty, if the term is a smooth."""


@dataclass(frozen=True)
class ColumnInfo:
    """What one column of the model matrix, and so one coefficient, stands for."""

    name: str
    term: int | None
    """Its place in `Part.terms`; None for the intercept."""

    levels: tuple[tuple[str, str], ...] = ()
    """The (factor, level) pairs outside which it is 0. Other contrasts than treatment have none."""


@dataclass(frozen=True)
class Part:
    """The model matrix of one formula."""

    formula: str
    intercept: bool
    """Whether column 0 is the intercept, which is not among the terms."""

    terms: tuple[Term, ...]
    predictors: Mapping[str, Predictor]
    offsets: tuple[str, ...]
    """The expressions that are added up to give the offset."""

    @staticmethod
    def of(
        formula: str,
        intercept: bool,
        products: Sequence[tuple[str, ...]],
        predictors: Mapping[str, Predictor],
        offsets: tuple[str, ...],
        smooths: Mapping[str, Smooth],
    ) -> "Part":
        """Lay out the columns of terms, each given as the labels of its predictors."""
        terms, start = [], int(intercept)
        coding = _indicators(products, predictors, intercept)
        for factors, indicators in zip(products, coding, strict=True):
            label = ":".join(factors)
            smooth = smooths.get(label)
            if smooth and smooth.by:
                factors = (label, smooth.by)
            members = [predictors[name] for name in factors]
            widths = [_width(each, each.label in indicators) for each in members]
            columns = range(start, start + (smooth.width if smooth else math.prod(widths)))
            variables = tuple(dict.fromkeys([name for each in members for name in each.variables]))
            terms.append(Term(label, columns, factors, variables, indicators, smooth))
            start = columns.stop
            if start > limits.COEFFICIENTS:
                widest = max(terms, key=lambda term: term.columns.stop - term.columns.start)
                count = widest.columns.stop - widest.columns.start
                check_coefficients(start, f"The widest term, {widest.label}, takes {count:,}.")
        return Part(formula, intercept, tuple(terms), predictors, offsets)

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

    @cached_property
    def roughness(self) -> Floats:
        """Each column's share of its smooth's penalty; 0 for a column that has no penalty."""
        roughness = np.zeros(self.width)
        for term in self.terms:
            if term.smooth:
                roughness[term.columns] = term.smooth.roughness * len(term.smooth.suffixes)
        return roughness

    @property
    def factors(self) -> dict[str, Predictor]:
        """The predictors that have levels."""
        return {label: each for label, each in self.predictors.items() if each.levels is not None}

    @cached_property
    def columns(self) -> tuple[ColumnInfo, ...]:
        """What each column stands for. Within a term, the first predictor varies fastest."""
        columns = [ColumnInfo("Intercept", None)] if self.intercept else []
        for index, term in enumerate(self.terms):
            if term.smooth:
                columns += [ColumnInfo(name, index, mark) for name, mark in term.smooth.columns()]
                continue
            choices = [
                _named(self.predictors[label], label in term.indicators) for label in term.factors
            ]
            for choice in product(*choices[::-1]):
                names, levels = zip(*choice[::-1], strict=True)
                columns.append(ColumnInfo(":".join(names), index, sum(levels, ())))
        return tuple(columns)

    def with_contrasts(self, contrast: str) -> "Part":
        """The same terms, with every factor coded by one contrast."""
        recoded = {label: replace(each, contrast=contrast) for label, each in self.factors.items()}
        return replace(self, predictors={**self.predictors, **recoded})

    def blocks(
        self, rows: int, numbers: Mapping[str, Sequence[Floats]], codes: Mapping[str, Integers]
    ) -> Blocks:
        """The matrix for complete rows, from the columns or the codes of each predictor."""
        numeric = [Numeric(0, _ones(rows))] if self.intercept else []
        coded: list[Coded] = []
        for term in self.terms:
            if len(term.factors) == len(term.columns) == 1 and term.label not in codes:
                numeric.append(Numeric(term.columns.start, numbers[term.label][0]))
                continue
            blocks_of = self._smooth_blocks if term.smooth else self._term_blocks
            for block in blocks_of(term, numbers, codes):
                if isinstance(block, Numeric):
                    numeric.append(block)
                else:
                    coded.append(block)
        offset = reduce(np.add, [numbers[key][0] for key in self.offsets]) if self.offsets else None
        return Blocks(rows, self.width, tuple(numeric), tuple(coded), offset)

    def _smooth_blocks(
        self, term: Term, numbers: Mapping[str, Sequence[Floats]], codes: Mapping[str, Integers]
    ) -> Iterator[Numeric | Coded]:
        assert term.smooth
        smooth, start, basis = term.smooth, term.columns.start, numbers[term.label]
        if smooth.by and (levels := self.predictors[smooth.by].levels):
            return smooth.coded_blocks(start, basis, codes[smooth.by], len(levels))
        return smooth.numeric_blocks(start, basis, numbers)

    def _term_blocks(
        self, term: Term, numbers: Mapping[str, Sequence[Floats]], codes: Mapping[str, Integers]
    ) -> Iterator[Numeric | Coded]:
        """One block for each product of numeric columns, spread over the cells of the factors."""
        products: list[tuple[int, Floats | None]] = [(term.columns.start, None)]
        cells: _Cells | None = None
        stride = 1
        for label in term.factors:
            predictor, whole = self.predictors[label], label in term.indicators
            if predictor.levels and (whole or predictor.contrast == "treatment"):
                steps = stride * np.arange(0 if whole else -1, _width(predictor, whole))
                own = _Cells(np.maximum(steps, -1), codes[label])
                cells = own if cells is None else cells.crossed(own)
            else:
                if predictor.levels:
                    table = contrast_columns(predictor.contrast, len(predictor.levels))
                    columns: Sequence[Floats] = [row.take(codes[label]) for row in table]
                else:
                    columns = numbers[label]
                products = [
                    (first + stride * place, column if values is None else values * column)
                    for place, column in enumerate(columns)
                    for first, values in products
                ]
            stride *= _width(predictor, whole)
        for first, values in products:
            if cells is not None:
                yield Coded(np.where(cells.steps < 0, -1, first + cells.steps), cells.codes, values)
            elif values is not None:
                yield Numeric(first, values)


@dataclass(frozen=True)
class _Cells:
    """Each row's cell, and each cell's distance from a term's first column: -1 if it has none."""

    steps: Integers
    codes: Integers

    def crossed(self, other: "_Cells") -> "_Cells":
        """The combinations of two sets of cells. All that have no column become cell 0."""
        used = (self.steps >= 0)[:, None] & (other.steps >= 0)
        steps = np.concatenate([[-1], np.add.outer(self.steps, other.steps)[used]])
        cell = np.zeros(used.shape, dtype=code_type(len(steps)))
        cell[used] = np.arange(1, len(steps))
        return _Cells(steps, cell.take(self.codes.astype(np.intp) * used.shape[1] + other.codes))


def check_coefficients(count: int, detail: str = "") -> None:
    """Refuse a model that is too wide."""
    remedy = f"{detail} Merge levels, or use fewer interactions.".strip()
    limits.check(count, limits.COEFFICIENTS, "The model has {} coefficients", remedy)


def _indicators(
    products: Sequence[tuple[str, ...]], predictors: Mapping[str, Predictor], intercept: bool
) -> Iterator[tuple[str, ...]]:
    """For each term, the factors that need a column for every level.

    R's rule: a factor is coded by contrasts if the rest of its term lies within an earlier term.
    With no intercept, the first factor of all stands in for it.
    """
    holders = dict.fromkeys(predictors, 0)  # the earlier terms that hold each, one bit a term
    for index, factors in enumerate(products):
        whole = []
        for label in factors:
            if predictors[label].levels is not None:
                margin = reduce(and_, [holders[other] for other in factors if other != label], -1)
                if not margin or not intercept:
                    whole.append(label)
                intercept = True
        yield tuple(whole)
        for label in factors:
            holders[label] |= 1 << index


def _width(predictor: Predictor, whole: bool) -> int:
    return predictor.width if predictor.levels is None else len(predictor.levels) - (not whole)


def _named(predictor: Predictor, whole: bool) -> list[tuple[str, tuple[tuple[str, str], ...]]]:
    """The name of each of a predictor's columns, with the level that it marks, if it marks one."""
    label, levels = predictor.label, predictor.levels
    if levels is None:
        if predictor.width == 1:
            return [(label, ())]
        return [(f"{label}[{place + 1}]", ()) for place in range(predictor.width)]
    names = levels if whole else contrast_names(predictor.contrast, levels)
    marks = whole or predictor.contrast == "treatment"
    return [(f"{label}[{name}]", ((label, name),) if marks else ()) for name in names]


def _ones(rows: int) -> Floats:
    shared = _shared_ones()
    return shared[:rows] if rows <= len(shared) else np.ones(rows)


@cache
def _shared_ones() -> Floats:
    ones = np.ones(32_768)
    ones.flags.writeable = False
    return ones
