"""The rows over which effects are averaged, and summaries of their variables."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Column, Kind
from linkfit.data.source import Source
from linkfit.data.summaries import Distribution, Moments, merge_by_key
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.model_matrix import Rows
from linkfit.errors import DataError, check_choice, suggestion
from linkfit.families import Family
from linkfit.fitting.fit import Fit
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    Transform,
    evaluate,
    evaluate_column,
    raw_columns,
)
from linkfit.formula.registry import COMPUTED
from linkfit.formula.values import arrays_of, as_numbers, recode
from linkfit.io.sources import open_data

T = TypeVar("T")

Cell: TypeAlias = tuple[str | None, ...]
"""One level of each of several expressions, with None for missing."""

Summaries: TypeAlias = dict[Hashable, Any]
"""Summaries by key. Adding the values of two sets of rows gives those of their union."""

_MOST_LISTED = 10
"""A numeric variable with at most this many distinct values has them listed in its summary."""

_FRACTIONAL = "fractional weights"
"""The key under which summaries count the chunks that have a non-integer weight."""


class WeightedChunk(NamedTuple):
    """A chunk of complete rows, with their positive weights."""

    table: TableChunk
    weights: Floats

    def take(self, rows: Integers) -> "WeightedChunk":
        """Select the rows at these positions, which must be sorted."""
        whole = len(rows) == self.table.rows
        return self if whole else WeightedChunk(self.table.take(rows), self.weights[rows])

    def where(self, mask: Booleans) -> "WeightedChunk":
        """Select rows by a mask."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def cells(self, expressions: Sequence[Expression]) -> Iterator[tuple[Cell, Integers]]:
        """Yield each combination of levels that occurs, with the positions of its rows."""
        factors = [evaluate_column(each, self.table).factor for each in expressions]
        if not factors:
            yield (), np.arange(self.table.rows)
            return
        order = np.lexsort([factor.codes for factor in factors[::-1]])
        changes = [np.diff(factor.codes[order], prepend=-2) != 0 for factor in factors]
        starts = np.flatnonzero(np.any(changes, axis=0))
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
            codes = ((factor.levels, factor.codes[order[start]]) for factor in factors)
            yield (
                tuple(levels[code] if code >= 0 else None for levels, code in codes),
                order[start:stop],
            )


@dataclass(frozen=True)
class NumericSummary:
    """Weighted summary statistics of a numeric variable. Adding two pools their rows."""

    moments: Moments

    values: tuple[float, ...] | None
    """The distinct values in order, if there are at most `_MOST_LISTED`."""

    @staticmethod
    def of(values: Floats, weights: Floats) -> "NumericSummary":
        """Summarise finite values. The first few usually show that there are many distinct ones."""
        return NumericSummary(
            Moments.of((values, weights)),
            _distinct_if_few(values[: 8 * _MOST_LISTED]) and _distinct_if_few(values),
        )

    def __add__(self, other: "NumericSummary") -> "NumericSummary":
        if self.values is None or other.values is None:
            return NumericSummary(self.moments + other.moments, None)
        return NumericSummary(
            self.moments + other.moments, _distinct_if_few(np.array(self.values + other.values))
        )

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
class SummaryRequest:
    """The summaries to compute in a pass: statistics of numbers, and level weights of factors."""

    numbers: Sequence[Expression] = ()
    factors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @staticmethod
    def of(design: Design) -> "SummaryRequest":
        """Request everything that tools need of a model's variables and their transformations."""
        variables = design.variables.items()
        raw: list[Expression] = [
            DataColumn(name, each.kind) for name, each in variables if not each.levels
        ]
        transformed = [
            each
            for each in design.new_inputs.expressions.values()
            if isinstance(each, Transform) and each.function != COMPUTED
        ]
        numbers = [each for each in [*raw, *transformed] if each.kind not in FACTOR_KINDS]
        return SummaryRequest(
            numbers, {name: each.levels for name, each in variables if each.levels}
        )

    def __or__(self, other: "SummaryRequest") -> "SummaryRequest":
        numbers = {_summary_key(each): each for each in (*self.numbers, *other.numbers)}
        return SummaryRequest(list(numbers.values()), {**self.factors, **other.factors})

    def compute(self, table: TableChunk, weights: Floats) -> Summaries:
        """Summarise some rows: numbers under `_summary_key`, level weights under ``(name,)``."""
        summaries: Summaries = {_FRACTIONAL: int((weights != np.rint(weights)).any())}
        for expression in self.numbers:
            value = evaluate(expression, table)
            for column, values in enumerate(arrays_of(value)):
                kept = slice(None) if value.clean else np.isfinite(values)
                summaries[_summary_key(expression, column)] = NumericSummary.of(
                    values[kept], weights[kept]
                )
        for name, levels in self.factors.items():
            codes = recode(table[name], levels).astype(np.intp) + 1
            summaries[(name,)] = np.bincount(codes, weights, len(levels) + 1)[1:]
        return summaries


@dataclass(frozen=True)
class Population:
    """The weighted rows to average over, as raw columns, with a cache of their summaries."""

    pieces: Source[WeightedChunk]

    is_survey: bool = False
    """Whether these are sampling weights, which are not counts even if they are integers."""

    observations: float = inf
    """The sample size, for use when the weights are not counts."""

    request: SummaryRequest = field(default_factory=SummaryRequest)
    """Summaries to compute ahead on the first pass, if each pass must read the rows again."""

    known: Summaries = field(default_factory=dict)

    tables: Sequence["Population"] = ()
    """For a pooled fit, each table's own. The `pieces` are then all theirs, with less weight."""

    @staticmethod
    def of(fit: Fit, weighted: bool | None = None) -> "Population":
        """The rows that were fitted.

        Prior weights count by default where they stand for individuals: trials, cases of a
        class, and sampling weights. Elsewhere they are precisions, and each row counts once.
        """
        check_choice("weighted", weighted, [None, True, False])
        if tables := [Population.of(each, weighted) for each in fit.fits]:
            stacked = Source([make for each in tables for make in each.pieces.makers])
            pieces = stacked.map(lambda piece: piece._replace(weights=piece.weights / len(tables)))
            cache: Summaries = fit.cached(("population", weighted), dict)
            return replace(tables[0], pieces=pieces, known=cache, tables=tables)
        design, totals, sampled = fit.design, fit.model.totals, fit.statistics.is_survey
        if weighted is None:
            weighted = sampled or fit.family.kind.predicts_probability
        pieces = fit.model.data.map(partial(_fitted_chunk, design, fit.family, weighted))
        if pieces.in_memory:
            shared = design.rows_used == design.rows_total  # if so, the columns are not copied
            row_bytes = 8 if shared else 8 * (len(design.variables) + 1)
            pieces = pieces.cached(lambda piece: piece.table.rows * row_bytes)
        total = totals.weight if weighted else totals.observations
        known: Summaries = fit.cached(("population", weighted), lambda: {"total": total})
        return Population(pieces, sampled, fit.statistics.nobs, SummaryRequest.of(design), known)

    @staticmethod
    def given(fit: Fit, data: object) -> "Population":
        """The complete rows of any table, each counted once."""
        source = fit.design.open(data)
        names = source.ask(lambda table: table.names)
        for name, variable in fit.design.variables.items():
            if name not in names and not variable.is_group:
                raise DataError(
                    f"The table given as at= has no column {name!r}.{suggestion(name, names)} It "
                    "needs every variable of the model. To set only some, with the others at their "
                    "mean or mode, use at=lf.grid(m, name=value)."
                )
        pieces = source.map(partial(_new_chunk, fit.design))
        population = Population(pieces, request=SummaryRequest.of(fit.design))
        if population.total == 0:
            raise DataError("The table given as at= has no row with every variable of the model.")
        return population

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return self._cached("total", lambda: self.pieces.sum(lambda p: float(p.weights.sum())))

    def kind(self, name: str) -> Kind:
        """The kind of any column of the data."""
        return self._cached(("kind", name), lambda: self.pieces.ask(lambda p: p.table[name].kind))

    def summary(self, expression: Expression, column: int = 0) -> NumericSummary:
        """Summarise the non-missing values of a numeric expression, or of one of its columns."""
        summary: NumericSummary = self._get_summary(
            _summary_key(expression, column), SummaryRequest([expression])
        )
        if not summary.moments.count:
            raise DataError(f"{expression.label!r} has no values to learn from: all are missing.")
        return summary

    def sd(self, expression: Expression, column: int = 0) -> float:
        """The standard deviation. Weights that are counts act as repeated rows."""
        moments = self.summary(expression, column).moments
        count = moments.count if self._weights_are_counts else self.observations
        variance = moments.squares_about(moments.mean) / moments.count
        return float(np.sqrt(variance / (1 - 1 / max(count, 2))))

    def level_weights(self, name: str, levels: tuple[str, ...]) -> Floats:
        """The weight at each level of a variable."""
        weights: Floats = self._get_summary((name,), SummaryRequest(factors={name: levels}))
        return weights

    def is_indicator(self, raw: DataColumn) -> bool:
        """Whether a column holds both 0 and 1, and nothing else."""

        def has_others(piece: WeightedChunk) -> bool:
            values = as_numbers(evaluate_column(raw, piece.table))
            return bool((np.isfinite(values) & (values != 0) & (values != 1)).any())

        if self.pieces.in_memory and self.pieces.ask(has_others):
            return False
        return self.summary(raw).values == (0, 1)

    def quantiles(self, expression: Expression, probabilities: Floats) -> Floats:
        """Weighted quantiles: R's of the repeated rows for counts, else the large-sample limit."""
        scale = None if self._weights_are_counts else 1e14 / self.total
        values = Distribution(
            expression.label, self.pieces.map(partial(_finite_values, expression, scale))
        )
        key = "quantiles", _summary_key(expression), *probabilities
        return self._cached(key, lambda: values.quantiles(probabilities)).copy()

    def nearest(self, raw: DataColumn, number: Expression, target: float) -> Column:
        """Find the column's value whose ``number`` is nearest to a target; on a tie, the lower."""

        def best(piece: WeightedChunk) -> tuple[float, float, Column | None]:
            values = as_numbers(evaluate_column(number, piece.table))
            gaps = np.nan_to_num(np.abs(values - target), nan=inf, posinf=inf)
            if gaps.min(initial=inf) == inf:
                return inf, inf, None
            row = np.where(gaps == gaps.min(), values, inf).argmin()
            return gaps[row], values[row], piece.table[raw.label].take(np.array([row]))

        def search() -> Any:
            return self.pieces.reduce(best, lambda a, b: a if a[:2] <= b[:2] else b)[2]

        value: Column = self._cached(("nearest", _summary_key(number), target), search)
        return value

    def first_value(self, name: str) -> Column:
        """A column's value in the first of the rows."""

        def first(piece: WeightedChunk) -> Column:
            return piece.table[name].take(np.arange(min(piece.table.rows, 1)))

        def search() -> Column:
            return self.pieces.reduce(first, lambda a, b: a if len(a) else b)

        return self._cached(("first", name), search)

    def cells(
        self, expressions: Sequence[Expression], most: int, *, also: Collection[str] = ()
    ) -> Mapping[Cell, Mapping[str, Column]] | None:
        """Find each combination of levels that occurs; None if there are more than ``most``.

        Each maps to one row that has it: the columns that the expressions use, and those in
        ``also``.
        """
        names = {raw.label for each in expressions for raw in raw_columns(each)} | set(also)

        def find(piece: WeightedChunk) -> dict[Cell, dict[str, Column]] | None:
            examples: dict[Cell, dict[str, Column]] = {}
            for cell, rows in piece.cells(expressions) if piece.table.rows else ():
                if len(examples) == most:
                    return None
                examples[cell] = {name: piece.table[name].take(rows[:1]) for name in names}
            return examples

        def search() -> dict[Cell, dict[str, Column]] | None:
            examples: dict[Cell, dict[str, Column]] = {}
            for more in self.pieces.each(find):
                if more is None or len(examples := more | examples) > most:
                    return None
            return examples

        return self._cached(("cells", most, *map(_summary_key, expressions), *also), search)

    @property
    def _weights_are_counts(self) -> bool:
        return not self.is_survey and not self._get_summary(_FRACTIONAL, SummaryRequest())

    def _cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self.known:
            self.known[key] = compute()
        value: T = self.known[key]
        return value

    def _get_summary(self, key: Hashable, request: SummaryRequest) -> Any:
        if key not in self.known:
            if not self.pieces.in_memory and _FRACTIONAL not in self.known:
                request |= self.request
            found: Summaries = self.pieces.reduce(partial(summarise_chunk, request), merge_by_key)
            self.known.update(found)
        return self.known[key]


def is_indicator(fit: Fit, name: str) -> bool:
    """Whether a column that a fit's predictors use is known to be 0 and 1, or false and true."""
    if (variable := fit.design.variables.get(name)) is None or variable.is_group:
        return False
    if variable.levels or variable.kind != "number":
        return is_binary_code(variable.levels or ())
    return fit.has_rows and Population.of(fit).is_indicator(DataColumn(name, "number"))


def is_binary_code(levels: Iterable[str]) -> bool:
    """Whether some levels are 0 and 1, or false and true."""
    return set(levels) in ({"0", "1"}, {"False", "True"})


def _summary_key(expression: Expression, column: int = 0) -> Hashable:
    """A key for an expression, which tells a column named ``log(x)`` from the logarithm of x."""
    return expression.label, isinstance(expression, DataColumn), column


def _distinct_if_few(values: Floats) -> tuple[float, ...] | None:
    distinct = pd.unique(values + 0.0)
    return tuple(sorted(distinct.tolist())) if len(distinct) <= _MOST_LISTED else None


def summarise_chunk(request: SummaryRequest, piece: WeightedChunk) -> Summaries:
    """Compute the requested summaries of one chunk, which may be empty."""
    return request.compute(*piece) if piece.table.rows else {}


def make_table(columns: Mapping[str, Column]) -> TableChunk:
    """Make a table of columns of equal length. With no columns, it has one row."""
    rows = max(map(len, columns.values()), default=1)
    return open_data({"(row)": np.zeros(rows), **columns}, chunk_rows=rows).first()


def _fitted_chunk(
    design: Design, family: Family, weighted: bool, table: TableChunk
) -> WeightedChunk:
    rows = design.rows(table)
    outcome = family.outcome_of(rows)
    weights = outcome.weigh(1.0) if weighted else outcome.copies
    return WeightedChunk(_complete_rows(table, rows), weights).where(weights > 0)


def _new_chunk(design: Design, table: TableChunk) -> WeightedChunk:
    complete = _complete_rows(table, design.new_rows(table))
    return WeightedChunk(complete, np.ones(complete.rows))


def _complete_rows(table: TableChunk, rows: Rows) -> TableChunk:
    return table if len(rows.positions) == table.rows else table.take(rows.places - table.start)


def _finite_values(
    expression: Expression, scale: float | None, piece: WeightedChunk
) -> tuple[Floats, Floats]:
    """The finite values and their weights. Given a scale, weights are scaled up to integers."""
    value = evaluate(expression, piece.table)
    values = arrays_of(value)[0]
    kept = slice(None) if value.clean else np.isfinite(values)
    weights = piece.weights[kept]
    return values[kept], weights if scale is None else np.ceil(scale * weights)
