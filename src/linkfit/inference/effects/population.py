"""The rows over which effects are averaged, and summaries of their variables."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Column, Kind
from linkfit.data.source import Source
from linkfit.data.summaries import Distribution, Moments
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.model_matrix import Rows
from linkfit.errors import DataError, check_choice
from linkfit.families import Family
from linkfit.fitting.fit import Fit
from linkfit.formula.expressions import (
    Applied,
    Expression,
    Raw,
    evaluate,
    evaluate_column,
    raw_columns,
)
from linkfit.formula.values import arrays_of, as_numbers, recoded
from linkfit.io.sources import open_data

FEW = 10
"""A number with no more values than this has them listed."""

FRACTIONAL = "fractional weights"
"""The key of the number of chunks in which some weight is not whole."""

Answers: TypeAlias = dict[Hashable, Any]


@dataclass(frozen=True)
class Summary:
    """Weighted numbers. The sum of two summaries is that of all their numbers."""

    moments: Moments

    values: tuple[float, ...] | None
    """The distinct values in order, if there are at most `FEW`."""

    @staticmethod
    def of(values: Floats, weights: Floats) -> "Summary":
        """From finite values, of which the first few mostly show that there are many."""
        return Summary(
            Moments.of((values, weights)), _if_few(values[: 8 * FEW]) and _if_few(values)
        )

    def __add__(self, other: "Summary") -> "Summary":
        if self.values is None or other.values is None:
            return Summary(self.moments + other.moments, None)
        return Summary(self.moments + other.moments, _if_few(np.array(self.values + other.values)))

    @property
    def mean(self) -> float:
        """The weighted mean."""
        return self.moments.mean

    @property
    def low(self) -> float:
        """The least value."""
        return self.moments.low

    @property
    def high(self) -> float:
        """The greatest value."""
        return self.moments.high


@dataclass(frozen=True)
class Census:
    """What to find out: a `Summary` of each number, and the weight at each level of each factor."""

    numbers: Sequence[Expression] = ()
    factors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @staticmethod
    def of(design: Design) -> "Census":
        """All that tools ask of a model's variables and of the numbers made from them."""
        variables = design.variables.items()
        raw: list[Expression] = [
            Raw(name, each.kind) for name, each in variables if not each.levels
        ]
        made = [e for e in design.new_inputs.expressions.values() if isinstance(e, Applied)]
        numbers = [each for each in [*raw, *made] if each.kind not in FACTOR_KINDS]
        return Census(numbers, {name: each.levels for name, each in variables if each.levels})

    def __or__(self, other: "Census") -> "Census":
        numbers = {key_of(each): each for each in (*self.numbers, *other.numbers)}
        return Census(list(numbers.values()), {**self.factors, **other.factors})

    def answers(self, table: Table, weights: Floats) -> Answers:
        """For some rows: summaries under `key_of`, and levels' weights under ``(name,)``."""
        found: Answers = {FRACTIONAL: int((weights != np.rint(weights)).any())}
        for expression in self.numbers:
            value = evaluate(expression, table)
            for column, values in enumerate(arrays_of(value)):
                kept = slice(None) if value.clean else np.isfinite(values)
                found[key_of(expression, column)] = Summary.of(values[kept], weights[kept])
        for name, levels in self.factors.items():
            codes = recoded(table[name], levels).astype(np.intp) + 1
            found[(name,)] = np.bincount(codes, weights, len(levels) + 1)[1:]
        return found


def merged(left: Answers, right: Answers) -> Answers:
    """The answers for two sets of rows together."""
    return left | {key: left[key] + each if key in left else each for key, each in right.items()}


def key_of(expression: Expression, column: int = 0) -> Hashable:
    """What tells one number from another, even a column that is named ``log(x)`` from the log."""
    return expression.label, isinstance(expression, Raw), column


def _if_few(values: Floats) -> tuple[float, ...] | None:
    distinct = pd.unique(values + 0.0)
    return tuple(sorted(distinct.tolist())) if len(distinct) <= FEW else None


T = TypeVar("T")

Cell: TypeAlias = tuple[str | None, ...]
"""One level of each of several expressions, with None for missing."""


class Piece(NamedTuple):
    """Rows that are complete, and their weights, which are positive."""

    table: Table
    weights: Floats

    def take(self, rows: Integers) -> "Piece":
        """The rows at these places, which are in order."""
        whole = len(rows) == self.table.rows
        return self if whole else Piece(self.table.take(rows), self.weights[rows])

    def where(self, chosen: Booleans) -> "Piece":
        """Some of the rows."""
        return self if chosen.all() else self.take(np.flatnonzero(chosen))

    def cells(self, expressions: Sequence[Expression]) -> Iterator[tuple[Cell, Integers]]:
        """Each combination of levels that occurs, with the places of its rows."""
        factors = [evaluate_column(each, self.table).factor for each in expressions]
        if not factors:
            yield (), np.arange(self.table.rows)
            return
        order = np.lexsort([factor.codes for factor in factors[::-1]])
        changes = [np.diff(factor.codes[order], prepend=-2) != 0 for factor in factors]
        starts = np.flatnonzero(np.any(changes, axis=0))
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
            codes = ((factor.levels, factor.codes[order[start]]) for factor in factors)
            yield tuple(own[code] if code >= 0 else None for own, code in codes), order[start:stop]


@dataclass(frozen=True)
class Population:
    """Weighted rows of raw columns. What a pass finds out about them is never sought again."""

    pieces: Source[Piece]

    sampled: bool = False
    """Whether the weights are a survey's, which count no observations even if they are whole."""

    observations: float = inf
    """How many there are in the whole sample, for when the weights do not count them."""

    census: Census = field(default_factory=Census)
    """What the first pass finds out unasked, where each pass has to read the rows again."""

    known: Answers = field(default_factory=dict)

    @staticmethod
    def of(fit: Fit, weighted: bool | None = None) -> "Population":
        """The rows that were fitted.

        Prior weights count by default where they stand for individuals: trials, cases of a
        class, and sampling weights. Elsewhere they are precisions, and each row counts once.
        """
        check_choice("weighted", weighted, [None, True, False])
        design, totals, sampled = fit.design, fit.model.totals, fit.statistics.design_df is not None
        if weighted is None:
            weighted = sampled or fit.family.kind.predicts_probability
        pieces = fit.model.data.map(partial(_fitted, design, fit.family, weighted))
        if pieces.in_memory:
            shared = design.rows_used == design.rows_total  # if so, the columns are not copied
            row_bytes = 8 if shared else 8 * (len(design.variables) + 1)
            pieces = pieces.kept(lambda piece: piece.table.rows * row_bytes)
        total = totals.weight if weighted else totals.observations
        known: Answers = fit.cached(("population", weighted), lambda: {"total": total})
        return Population(pieces, sampled, fit.statistics.nobs, Census.of(design), known)

    @staticmethod
    def given(fit: Fit, data: object) -> "Population":
        """The complete rows of any table, each counted once."""
        pieces = fit.design.open(data).map(partial(_given, fit.design))
        population = Population(pieces, census=Census.of(fit.design))
        if population.total == 0:
            raise DataError("The table given as at= has no row with every variable of the model.")
        return population

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return self._once("total", lambda: self.pieces.sum(lambda p: float(p.weights.sum())))

    def kind(self, name: str) -> Kind:
        """The kind of any column of the data."""
        return self._once(("kind", name), lambda: self.pieces.ask(lambda p: p.table[name].kind))

    def summary(self, expression: Expression, column: int = 0) -> Summary:
        """Of a numeric expression, or of one of its columns, where it has a value."""
        found: Summary = self._answer(key_of(expression, column), Census([expression]))
        if not found.moments.count:
            raise DataError(f"{expression.label!r} has no values to learn from: all are missing.")
        return found

    def deviation(self, expression: Expression, column: int = 0) -> float:
        """The standard deviation; where weights count observations, that of the repeated rows."""
        moments = self.summary(expression, column).moments
        count = moments.count if self._counts else self.observations
        variance = moments.squares_about(moments.mean) / moments.count
        return float(np.sqrt(variance / (1 - 1 / max(count, 2))))

    def level_weights(self, name: str, levels: tuple[str, ...]) -> Floats:
        """The weight at each level of a variable."""
        found: Floats = self._answer((name,), Census(factors={name: levels}))
        return found

    def is_indicator(self, raw: Raw) -> bool:
        """Whether a column holds both 0 and 1, and nothing else."""

        def has_others(piece: Piece) -> bool:
            values = as_numbers(evaluate_column(raw, piece.table))
            return bool((np.isfinite(values) & (values != 0) & (values != 1)).any())

        if self.pieces.in_memory and self.pieces.ask(has_others):
            return False
        return self.summary(raw).values == (0, 1)

    def quantiles(self, expression: Expression, probabilities: Floats) -> Floats:
        """R's quantiles of the repeated rows; for other weights, those of a vast population."""
        scale = None if self._counts else 1e14 / self.total
        values = Distribution(
            expression.label, self.pieces.map(partial(_present, expression, scale))
        )
        key = "quantiles", key_of(expression), *probabilities
        return self._once(key, lambda: values.quantiles(probabilities)).copy()

    def nearest(self, raw: Raw, number: Expression, target: float) -> Column:
        """The value of a column whose number is nearest to a target; of two, the lower."""

        def best(piece: Piece) -> tuple[float, float, Column | None]:
            values = as_numbers(evaluate_column(number, piece.table))
            gaps = np.nan_to_num(np.abs(values - target), nan=inf, posinf=inf)
            if gaps.min(initial=inf) == inf:
                return inf, inf, None
            row = np.where(gaps == gaps.min(), values, inf).argmin()
            return gaps[row], values[row], piece.table[raw.label].take(np.array([row]))

        def search() -> Any:
            return self.pieces.reduce(best, lambda a, b: a if a[:2] <= b[:2] else b)[2]

        found: Column = self._once(("nearest", key_of(number), target), search)
        return found

    def first_value(self, name: str) -> Column:
        """A column's value in the first of the rows."""

        def first(piece: Piece) -> Column:
            return piece.table[name].take(np.arange(min(piece.table.rows, 1)))

        def search() -> Column:
            return self.pieces.reduce(first, lambda a, b: a if len(a) else b)

        return self._once(("first", name), search)

    def cells(
        self, expressions: Sequence[Expression], most: int, *, also: Collection[str] = ()
    ) -> Mapping[Cell, Mapping[str, Column]] | None:
        """Each combination of levels that occurs; None past ``most``.

        Each comes with values that give it: of the columns that are read, and of any others named.
        """
        names = {raw.label for each in expressions for raw in raw_columns(each)} | set(also)

        def find(piece: Piece) -> dict[Cell, dict[str, Column]] | None:
            found: dict[Cell, dict[str, Column]] = {}
            for cell, rows in piece.cells(expressions) if piece.table.rows else ():
                if len(found) == most:
                    return None
                found[cell] = {name: piece.table[name].take(rows[:1]) for name in names}
            return found

        def search() -> dict[Cell, dict[str, Column]] | None:
            found: dict[Cell, dict[str, Column]] = {}
            for more in self.pieces.each(find):
                if more is None or len(found := more | found) > most:
                    return None
            return found

        return self._once(("cells", most, *map(key_of, expressions), *also), search)

    @property
    def _counts(self) -> bool:
        return not self.sampled and not self._answer(FRACTIONAL, Census())

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self.known:
            self.known[key] = compute()
        found: T = self.known[key]
        return found

    def _answer(self, key: Hashable, census: Census) -> Any:
        if key not in self.known:
            if not self.pieces.in_memory and FRACTIONAL not in self.known:
                census |= self.census
            self.known.update(self.pieces.reduce(partial(answers, census), merged))
        return self.known[key]


def answers(census: Census, piece: Piece) -> Answers:
    """What one piece adds to a census."""
    return census.answers(*piece) if piece.table.rows else {}


def table_of(columns: Mapping[str, Column]) -> Table:
    """A table of these columns, which are of one length; of one row, if there are none."""
    rows = max(map(len, columns.values()), default=1)
    return open_data({"(row)": np.zeros(rows), **columns}, chunk_rows=rows).first()


def _fitted(design: Design, family: Family, weighted: bool, table: Table) -> Piece:
    rows = design.rows(table)
    outcome = family.outcome_of(rows)
    weights = outcome.weigh(1.0) if weighted else outcome.copies
    return Piece(_complete(table, rows), weights).where(weights > 0)


def _given(design: Design, table: Table) -> Piece:
    complete = _complete(table, design.new_rows(table))
    return Piece(complete, np.ones(complete.rows))


def _complete(table: Table, rows: Rows) -> Table:
    return table if len(rows.positions) == table.rows else table.take(rows.places - table.start)


def _present(expression: Expression, scale: float | None, piece: Piece) -> tuple[Floats, Floats]:
    """The finite values, and their weights; given a scale, as whole numbers of so many to 1."""
    value = evaluate(expression, piece.table)
    values = arrays_of(value)[0]
    kept = slice(None) if value.clean else np.isfinite(values)
    weights = piece.weights[kept]
    return values[kept], weights if scale is None else np.ceil(scale * weights)
