"""Summarise columns, and expressions of them, by group and a chunk at a time.

Out of memory, summaries that do not depend on each other share a pass, as in `data.passes`.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Numbers
from linkfit.data.passes import Chunks, deferrable, run_with_shared_passes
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
)
from linkfit.formula.parser import Name, Node, parse_expression, quote_name, strip_parentheses
from linkfit.formula.training import ColumnChunk
from linkfit.formula.values import as_numbers, code_map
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


@dataclass(frozen=True)
class Observations:
    """A table whose rows count as often as their frequency says."""

    learner: TrainingData

    @staticmethod
    def run(
        work: Callable[["Observations"], T],
        data: object,
        frequency: object,
        used: Iterable[object] | None,
    ) -> T:
        """Call ``work(rows)``, perhaps repeatedly, on any data and frequency that a model takes.

        ``used`` are the variables that it will ask for, or None for all the columns.
        """
        attached = {} if isinstance(frequency, str | None) else {"(frequency)": frequency}
        text = "(frequency)" if attached else frequency
        expected = ["."] if used is None else [str(each) for each in (*used, text)]
        source = open_data(data, attach=attached, expect=expected)
        schema = Schema(source)

        def attempt(chunks: Chunks[TableChunk]) -> T:
            learner = TrainingData(schema, chunks)
            if isinstance(text, str):
                learner = with_frequency(learner, _parse_variable(text, schema), text)
            return work(Observations(learner))

        with options_of("lf.glm", "weights="):
            return run_with_shared_passes(attempt, source)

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
        shape = _width(variable), _width(groups)
        pieces = self.learner.sample(variable.expression).pieces
        return pieces.sum(partial(_counts, variable, groups)).reshape(shape).astype(np.int64)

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
    frequency = np.ones(len(values)) if piece.frequency is None else piece.frequency
    kept, width = ~np.isnan(values), _width(groups)
    values, frequency, codes = values[kept], frequency[kept], _codes(groups, piece)[kept]

    def totals(each: Floats | float) -> Floats:
        return np.bincount(codes, frequency * each, width).astype(np.float64)

    n, low, high = totals(1.0), np.full(width, np.inf), np.full(width, -np.inf)
    np.minimum.at(low, codes, values)
    np.maximum.at(high, codes, values)
    # Clipping makes a constant's mean that very constant, and so its spread exactly 0.
    rough = np.where(n > 0, np.clip(totals(values) / np.maximum(n, 1), low, high), 0.0)
    gaps = values - rough[codes]
    shift = totals(gaps) / np.maximum(n, 1)  # what rounding cost the sum, as of timestamps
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
