"""Columns, and expressions of them, summed up by group a chunk at a time."""

import re
from dataclasses import dataclass
from math import inf

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Numbers
from linkfit.data.table import Table, no_such_column, open_data
from linkfit.design.binding import Binder
from linkfit.design.expression import Applied, Expression, Fixed, Raw, evaluate_column
from linkfit.design.learner import Learner
from linkfit.design.parser import parse_expression
from linkfit.design.roles import with_frequency
from linkfit.design.sample import Piece
from linkfit.design.schema import Schema
from linkfit.design.syntax import Name, Node, quoted, ungrouped
from linkfit.design.values import code_map, numbers
from linkfit.errors import DataError, LimitError, OptionError
from linkfit.inference.descriptive.comparisons import Moments

MOST_LEVELS = 100
"""Of a variable whose categories are counted, or that makes groups."""


@dataclass(frozen=True)
class Categories:
    """A variable taken as the levels that occur in it."""

    expression: Expression
    levels: tuple[str, ...]

    def codes(self, table: Table) -> Integers:
        """Each row's level. Missing values come after the last."""
        factor = evaluate_column(self.expression, table).factor
        codes = code_map(factor.levels, self.levels).astype(np.intp)
        return np.where(codes < 0, len(self.levels), codes)[factor.codes]


@dataclass(frozen=True)
class Rows:
    """A table whose rows count as often as their frequency says."""

    learner: Learner

    @staticmethod
    def of(data: object, frequency: object) -> "Rows":
        """Any data that a model takes, with a frequency as a model takes it."""
        attached = {} if isinstance(frequency, str | None) else {"(frequency)": frequency}
        source = open_data(data, attach=attached)
        learner = Learner(Schema(source), source)
        if frequency is None:
            return Rows(learner)
        text = frequency if isinstance(frequency, str) else "(frequency)"
        return Rows(with_frequency(learner, _parsed(text, learner.schema), text))

    def variable(self, text: object) -> Expression:
        """A column, or an expression in the language of formulas."""
        if not isinstance(text, str | int):
            raise OptionError(
                f"A variable is given by its column's name, not as {type(text).__name__}."
            )
        binder, node = Binder(self.learner, str(text)), _parsed(str(text), self.learner.schema)
        expression = binder.bind(node)
        if isinstance(expression, Fixed) or (isinstance(expression, Applied) and expression.width):
            raise binder.mistake("A variable must have one value for each row.", node)
        return expression

    def label(self, expression: Expression) -> str:
        """The variable's SPSS or Stata label, or else its name."""
        return self.learner.schema.labels.get(expression.label, expression.label)

    def distinct(self, expression: Expression) -> int:
        """The number of different values, counted no further than just past `MOST_LEVELS`."""

        def first_few(piece: Piece) -> set[str] | set[float]:
            column = piece.column
            if isinstance(column, Numbers):
                values = pd.unique(column.values[~column.missing()])
                return set(values[: MOST_LEVELS + 1].tolist())
            used = np.flatnonzero(column.counts)[: MOST_LEVELS + 1]
            return {column.levels[code] for code in used}

        found: set[str | float] = set()
        for values in self.learner.sample(expression).pieces.each(first_few):
            found |= values
            if len(found) > MOST_LEVELS:
                break
        return len(found)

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
        counts = sample.levels(as_factor=not isinstance(expression, Raw))
        return Categories(expression, tuple(level for level, count in counts.items() if count))

    def counts(self, variable: Categories, groups: Categories | None) -> Integers:
        """Levels by groups. The last row and the last column are those of missing values."""
        shape = len(variable.levels) + 1, _width(groups)

        def count(piece: Piece) -> Floats:
            cells = variable.codes(piece.table) * shape[1] + _codes(groups, piece)
            return np.bincount(cells, piece.frequency, shape[0] * shape[1]).astype(float)

        pieces = self.learner.sample(variable.expression).pieces
        return pieces.sum(count).reshape(shape).astype(np.int64)

    def sizes(self, groups: Categories | None) -> Integers:
        """The observations in each group, and then those in none."""
        everyone = Categories(Fixed("all", "boolean", (1.0,)), ("True",))
        return self.counts(everyone, groups)[0]

    def moments(self, expression: Expression, groups: Categories | None) -> Moments:
        """Each group's numbers, summed up. The last group is that of rows which have none."""
        sample, width = self.learner.sample(expression), _width(groups)
        sample.check_finite()

        def present(piece: Piece) -> tuple[Integers, Floats, Floats]:
            values = numbers(piece.column)
            frequency = np.ones(len(values)) if piece.frequency is None else piece.frequency
            kept = ~np.isnan(values)
            return _codes(groups, piece)[kept], values[kept], frequency[kept]

        def totals(chunk: tuple[Integers, Floats, Floats]) -> Floats:
            codes, values, frequency = chunk
            sums = [np.bincount(codes, each, width) for each in (frequency, frequency * values)]
            low, high = np.full(width, inf), np.full(width, -inf)
            np.minimum.at(low, codes, values)
            np.maximum.at(high, codes, values)
            return np.array([*sums, low, high])

        def merge(left: Floats, right: Floats) -> Floats:
            ends = np.minimum(left[2], right[2]), np.maximum(left[3], right[3])
            return np.array([*(left[:2] + right[:2]), *ends])

        def about_mean(chunk: tuple[Integers, Floats, Floats]) -> Floats:
            codes, values, frequency = chunk
            gaps = values - rough[codes]
            return np.array([np.bincount(codes, frequency * gaps**k, width) for k in (1, 2)], float)

        chunks = sample.pieces.map(present)
        n, total, low, high = chunks.reduce(totals, merge)
        # Clipping makes a constant's mean that very constant, and so its spread exactly 0.
        rough = np.where(n > 0, np.clip(total / np.maximum(n, 1), low, high), 0.0)
        gaps, squares = chunks.sum(about_mean)
        shift = gaps / np.maximum(n, 1)  # what rounding cost the first sum, as of timestamps
        return Moments(n, rough + shift, np.maximum(squares - gaps * shift, 0), low, high)


def _parsed(text: str, schema: Schema) -> Node:
    if text in schema:
        return Name(quoted(text), 0, text)
    if re.fullmatch(r"[\w. ]*", text):  # a misspelt name, which as an expression would puzzle
        raise DataError(no_such_column(text, schema.names))
    return ungrouped(parse_expression(text))


def _width(groups: Categories | None) -> int:
    return 1 if groups is None else len(groups.levels) + 1


def _codes(groups: Categories | None, piece: Piece) -> Integers:
    return np.zeros(piece.table.rows, np.intp) if groups is None else groups.codes(piece.table)
