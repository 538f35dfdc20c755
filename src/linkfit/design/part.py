"""One formula's model matrix: its terms and columns, in R's order and with R's coding."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from itertools import product
from operator import and_

import numpy as np

from linkfit.arrays import Floats, Integers, ones
from linkfit.data.columns import remembered
from linkfit.design import limits
from linkfit.design.blocks import Blocks, Coded, Numeric
from linkfit.design.contrasts import contrast_columns, contrast_names
from linkfit.design.products import Cells, product_blocks
from linkfit.design.smooth import Smooth


@dataclass(frozen=True)
class TermVariable:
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
    predictors: Mapping[str, TermVariable]
    offsets: tuple[str, ...]
    """The expressions that are added up to give the offset."""

    def __reduce__(self) -> tuple[type["Part"], tuple[object, ...]]:
        """Without what it remembers, since every pass on a cluster sends it to the workers."""
        return Part, tuple(getattr(self, field.name) for field in fields(self))

    @staticmethod
    def of(
        formula: str,
        intercept: bool,
        products: Sequence[tuple[str, ...]],
        predictors: Mapping[str, TermVariable],
        offsets: tuple[str, ...],
        smooths: Mapping[str, Smooth],
    ) -> "Part":
        """Lay out the columns of terms, each given as the labels of its predictors."""
        terms, start = [], int(intercept)
        coding = _indicators(products, predictors, intercept)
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

    @remembered
    def roughness(self) -> Floats:
        """Each column's share of its smooth's penalty; 0 for a column that has no penalty."""
        roughness = np.zeros(self.width)
        for term in self.terms:
            if term.smooth:
                roughness[term.columns] = term.smooth.roughness * len(term.smooth.suffixes)
        return roughness

    @property
    def factors(self) -> dict[str, TermVariable]:
        """The predictors that have levels."""
        return {label: each for label, each in self.predictors.items() if each.levels is not None}

    @remembered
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
        numeric = [Numeric(0, ones(rows))] if self.intercept else []
        coded: list[Coded] = []
        for term, column in zip(self.terms, self._simple_columns, strict=True):
            if isinstance(column, int):
                numeric.append(Numeric(column, numbers[term.label][0]))
            elif column is not None:
                coded.append(Coded(column, codes[term.label]))
            else:
                blocks_of = self._smooth_blocks if term.smooth else self._term_blocks
                for block in blocks_of(term, numbers, codes):
                    if isinstance(block, Numeric):
                        numeric.append(block)
                    else:
                        coded.append(block)
        offset = reduce(np.add, [numbers[key][0] for key in self.offsets]) if self.offsets else None
        return Blocks(rows, self.width, tuple(numeric), tuple(coded), offset)

    @remembered
    def _simple_columns(self) -> list[int | Integers | None]:
        """For a term that is one number, its column; for one factor, the column of each level."""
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
    ) -> Iterator[Numeric | Coded]:
        assert term.smooth
        smooth, start, basis = term.smooth, term.columns.start, numbers[term.label]
        if smooth.by and (levels := self.predictors[smooth.by].levels):
            return smooth.coded_blocks(start, basis, codes[smooth.by], len(levels))
        return smooth.numeric_blocks(start, basis, numbers)

    def _term_blocks(
        self, term: Term, numbers: Mapping[str, Sequence[Floats]], codes: Mapping[str, Integers]
    ) -> Iterator[Numeric | Coded]:
        members: list[Cells | Sequence[Floats]] = []
        for label in term.factors:
            predictor, whole = self.predictors[label], label in term.indicators
            if predictor.levels is None:
                members.append(numbers[label])
            elif whole or predictor.contrast == "treatment":
                members.append(Cells(np.arange(len(predictor.levels)) - (not whole), codes[label]))
            else:
                table = contrast_columns(predictor.contrast, len(predictor.levels))
                members.append([row.take(codes[label]) for row in table])
        return product_blocks(term.columns.start, members)


def check_coefficients(count: int, detail: str = "") -> None:
    """Refuse a model that is too wide."""
    remedy = f"{detail} Merge levels, or use fewer interactions.".strip()
    limits.check(count, limits.COEFFICIENTS, "The model has {} coefficients", remedy)


def _indicators(
    products: Sequence[tuple[str, ...]], predictors: Mapping[str, TermVariable], intercept: bool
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


def _width(predictor: TermVariable, whole: bool) -> int:
    return predictor.width if predictor.levels is None else len(predictor.levels) - (not whole)


def _named(predictor: TermVariable, whole: bool) -> list[tuple[str, tuple[tuple[str, str], ...]]]:
    """The name of each of a predictor's columns, with the level that it marks, if it marks one."""
    label, levels = predictor.label, predictor.levels
    if levels is None:
        if predictor.width == 1:
            return [(label, ())]
        return [(f"{label}[{place + 1}]", ()) for place in range(predictor.width)]
    names = levels if whole else contrast_names(predictor.contrast, levels)
    marks = whole or predictor.contrast == "treatment"
    return [(f"{label}[{name}]", ((label, name),) if marks else ()) for name in names]
