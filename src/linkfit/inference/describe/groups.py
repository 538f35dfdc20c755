"""Summarise columns, and expressions of them, by group and a chunk at a time.

Out of memory, summaries that do not depend on each other share a pass, as in `data.passes`.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Numbers
from linkfit.data.passes import (
    Chunks,
    deferrable,
    run_together,
    run_with_shared_passes,
    unshared_source,
)
from linkfit.data.quantiles import exact_quantiles
from linkfit.data.source import Source
from linkfit.data.summaries import ArrayMoments
from linkfit.data.table import TableChunk
from linkfit.design.learning import with_frequency
from linkfit.errors import (
    DataError,
    LimitError,
    OptionError,
    no_such_column,
    options_of,
    type_name,
)
from linkfit.formula.binding import Binder, Schema, TrainingData
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    FixedValues,
    Transform,
    evaluate_column,
    raw_columns,
)
from linkfit.formula.parser import Name, Node, parse_expression, quote_name, strip_parentheses
from linkfit.formula.training import ColumnChunk
from linkfit.formula.values import as_numbers, code_map
from linkfit.inference.covariance.survey import SurveySample
from linkfit.inference.covariance.survey_design import SurveyDesign, columns_of
from linkfit.io.sources import open_data

T = TypeVar("T")

MOST_LEVELS = 100
"""Of a variable whose categories are counted, or that makes groups."""


@dataclass(frozen=True)
class Categories:
    """A variable taken as the levels that occur in it."""

    expression: Expression
    levels: tuple[str, ...]

    def codes(self, table: TableChunk) -> Integers:
        """Each row's level. Missing values come after the last."""
        factor = evaluate_column(self.expression, table).factor
        codes = code_map(factor.levels, self.levels).astype(np.intp)
        return np.where(codes < 0, len(self.levels), codes)[factor.codes]


class GroupSummary(NamedTuple):
    """The moments and the range of a variable in each group."""

    moments: ArrayMoments
    low: Floats
    high: Floats

    def merge(self, other: "GroupSummary") -> "GroupSummary":
        """Combine the summaries of two chunks."""
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return GroupSummary(self.moments.merge(other.moments), *ends)


class GroupedValues(NamedTuple):
    """The rows of a chunk that have both a value and a group."""

    table: TableChunk
    values: Floats
    groups: Integers
    weights: Floats
    """Frequencies, or sampling weights."""


@dataclass(frozen=True)
class Observations:
    """A table whose rows count as often as their frequency says."""

    learner: TrainingData

    sample: SurveySample | None = None
    sampling_weight: Expression | None = None

    @staticmethod
    def run(
        work: Callable[["Observations"], T],
        data: object,
        frequency: object,
        used: Iterable[object] | None,
        survey: SurveyDesign | None = None,
    ) -> T:
        """Call ``work(rows)``, perhaps repeatedly, on any data and frequency that a model takes.

        ``used`` are the variables that it will ask for, or None for all the columns.
        """
        attached = {} if isinstance(frequency, str | None) else {"(frequency)": frequency}
        text = "(frequency)" if attached else frequency
        named = () if survey is None else columns_of(survey)
        expected = ["."] if used is None else [str(each) for each in (*used, text, *named)]
        source = open_data(data, attach=attached, expect=expected)
        sample = None if survey is None else SurveySample.of_table(survey, source)
        source, weight = (sample and sample.weighted(source)) or (source, None)
        schema = Schema(source)
        if weight is not None:  # a row of weight 0 is no part of the sample
            text = f"as.numeric({quote_name(weight) if weight in schema else weight} > 0)"

        def attempt(chunks: Chunks[TableChunk]) -> T:
            learner = TrainingData(schema, chunks)
            if isinstance(text, str):
                learner = with_frequency(learner, _parse_variable(text, schema), text)
            rows = Observations(learner, sample)
            return work(replace(rows, sampling_weight=rows.variable(weight)) if weight else rows)

        with options_of("lf.glm", "weights="):
            return run_with_shared_passes(attempt, source)

    @property
    def weighted(self) -> "Observations":
        """The same rows, each counted as often as its sampling weight says, if it has one."""
        if self.sampling_weight is None:
            return self
        return Observations(replace(self.learner, frequency=self.sampling_weight), self.sample)

    @property
    def roles(self) -> set[str]:
        """The columns that hold frequencies or a survey's design."""
        frequency = self.learner.frequency
        names = {raw.label for raw in raw_columns(frequency)} if frequency else set()
        return names | set(columns_of(self.sample.design) if self.sample else ())

    def variable(self, text: object) -> Expression:
        """A column, or an expression in the language of formulas."""
        if not isinstance(text, str | int):
            raise OptionError(
                f"A variable is given by its column's name, not as {type_name(text)}."
            )
        binder, node = (
            Binder(self.learner, str(text)),
            _parse_variable(str(text), self.learner.schema),
        )
        expression = binder.bind(node)
        if isinstance(expression, FixedValues) or (
            isinstance(expression, Transform) and expression.width
        ):
            raise binder.error_at("A variable must have one value for each row.", node)
        return expression

    def label(self, expression: Expression) -> str:
        """The variable's SPSS or Stata label, or else its name."""
        return self.learner.schema.metadata.labels.get(expression.label, expression.label)

    def distinct(self, expression: Expression) -> int:
        """The number of different values, counted no further than just past `MOST_LEVELS`."""
        return len(self.learner.sample(expression).pieces.reduce(_few_values, _merge_few_values))

    def categories(self, expression: Expression) -> Categories:
        """The variable's levels, in the order that a model gives them."""
        sample = self.learner.sample(expression)
        if self.distinct(expression) > MOST_LEVELS:
            if expression.kind == "text":  # a stray word among numbers has a better message
                sample.check_text(as_factor=False)
            raise LimitError(
                f"{expression.label!r} has more than {MOST_LEVELS} different values, which is "
                "linkfit's limit for a table of counts. Merge its levels, or band numbers with "
                "cut()."
            )
        counts = sample.levels(as_factor=not isinstance(expression, DataColumn))
        return Categories(expression, tuple(level for level, count in counts.items() if count))

    def counts(self, variable: Categories, groups: Categories | None) -> Integers:
        """Levels by groups. The last row and the last column are those of missing values."""
        return self.totals(variable, groups).astype(np.int64)

    def totals(self, variable: Categories, groups: Categories | None) -> Floats:
        """The `counts`, which need not be whole if the rows are `weighted`."""
        pieces = self.learner.sample(variable.expression).pieces
        totals = pieces.sum(partial(_counts, variable, groups))
        return totals.reshape(_width(variable), _width(groups))

    def sizes(self, groups: Categories | None) -> Integers:
        """The observations in each group, and then those in none."""
        everyone = Categories(FixedValues("all", "boolean", (1.0,)), ("True",))
        return self.counts(everyone, groups)[0]

    def summarise(self, expression: Expression, groups: Categories | None) -> GroupSummary:
        """Each group's moments and range. The last group holds the rows that have none."""
        sample = self.learner.sample(expression)
        with deferrable:
            sample.check_finite()
        return sample.pieces.reduce(partial(_summarise_groups, groups), GroupSummary.merge)

    def quartiles(self, expression: Expression, groups: Categories | None) -> Floats:
        """The quartiles of all the rows, and then of each group.

        They are R's default ones: type 7, or for a survey the least values that have such a share
        of the weight at or below them.
        """
        pieces = self.learner.sample(expression).pieces
        scale, shares = 1.0, np.array([0.25, 0.5, 0.75])
        if self.sample:  # with so many copies of each row, type 7 has no gaps to interpolate
            scale, shares = 1e15, shares - 1e-11
        found = run_together(
            partial(exact_quantiles, pieces.map(partial(_of_group, groups, code, scale)), shares)
            for code in (None, *range(_width(groups) - 1))
        )
        return np.array([np.full(3, np.nan) if each is None else each for each in found])

    def grouped(
        self, variable: Expression | Categories, groups: Categories
    ) -> Source[GroupedValues]:
        """A variable's values, or its levels' codes, for work that takes passes of its own."""
        expression = variable.expression if isinstance(variable, Categories) else variable
        pieces = unshared_source(self.learner.sample(expression).pieces)
        return pieces.map(partial(_grouped_values, variable, groups))


def _of_group(
    groups: Categories | None, code: int | None, scale: float, piece: ColumnChunk
) -> tuple[Floats, Floats]:
    values = as_numbers(piece.column)
    kept = ~np.isnan(values) & (code is None or _codes(groups, piece) == code)
    return values[kept], scale * _frequency(piece)[kept]


def _grouped_values(
    variable: Expression | Categories, groups: Categories, piece: ColumnChunk
) -> GroupedValues:
    if isinstance(variable, Categories):
        codes = variable.codes(piece.table)
        values = np.where(codes < len(variable.levels), codes, np.nan)
    else:
        values = as_numbers(piece.column)
    codes = groups.codes(piece.table)
    kept = np.flatnonzero(~np.isnan(values) & (codes < len(groups.levels)))
    return GroupedValues(piece.table.take(kept), values[kept], codes[kept], _frequency(piece)[kept])


def _frequency(piece: ColumnChunk) -> Floats:
    return np.ones(piece.table.rows) if piece.frequency is None else piece.frequency


def _few_values(piece: ColumnChunk) -> set[str | float]:
    column = piece.column
    if isinstance(column, Numbers):
        values: Any = column.values if column.exact is None else column.exact
        return set(pd.unique(values[~column.missing()])[: MOST_LEVELS + 1].tolist())
    return {column.levels[code] for code in np.flatnonzero(column.counts)[: MOST_LEVELS + 1]}


def _merge_few_values(left: set[str | float], right: set[str | float]) -> set[str | float]:
    return set(islice(left | right, MOST_LEVELS + 1))


def _counts(variable: Categories, groups: Categories | None, piece: ColumnChunk) -> Floats:
    cells = variable.codes(piece.table) * _width(groups) + _codes(groups, piece)
    return np.bincount(cells, piece.frequency, _width(variable) * _width(groups)).astype(float)


def _summarise_groups(groups: Categories | None, piece: ColumnChunk) -> GroupSummary:
    values = as_numbers(piece.column)
    kept, width = ~np.isnan(values), _width(groups)
    values, frequency, codes = values[kept], _frequency(piece)[kept], _codes(groups, piece)[kept]

    def totals(each: Floats | float) -> Floats:
        return np.bincount(codes, frequency * each, width).astype(np.float64)

    n, low, high = totals(1.0), np.full(width, np.inf), np.full(width, -np.inf)
    np.minimum.at(low, codes, values)
    np.maximum.at(high, codes, values)
    divisor = np.where(n > 0, n, 1)
    # Clipping makes a constant's mean that very constant, and so its spread exactly 0.
    rough = np.where(n > 0, np.clip(totals(values) / divisor, low, high), 0.0)
    gaps = values - rough[codes]
    shift = totals(gaps) / divisor  # what rounding cost the sum, as of timestamps
    squares = np.maximum(totals(gaps**2) - n * shift**2, 0)
    return GroupSummary(ArrayMoments(n, rough + shift, squares), low, high)


def _parse_variable(text: str, schema: Schema) -> Node:
    if text in schema:
        return Name(quote_name(text), 0, text)
    if re.fullmatch(r"[\w. ]*", text):  # a misspelt name, which as an expression would puzzle
        raise DataError(no_such_column(text, schema.names))
    return strip_parentheses(parse_expression(text))


def _width(groups: Categories | None) -> int:
    return 1 if groups is None else len(groups.levels) + 1


def _codes(groups: Categories | None, piece: ColumnChunk) -> Integers:
    return np.zeros(piece.table.rows, np.intp) if groups is None else groups.codes(piece.table)
