"""Average predictions and slopes over groups of rows, and tabulate them with their uncertainty.

The last axis of a ``values_and_gradients`` array holds a value, then its gradient in the
parameters, for the delta method. Such arrays can be added and subtracted as they are. For a fit
with draws, that axis holds the value under each draw instead.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.summaries import merge_by_key
from linkfit.data.table import TableChunk
from linkfit.design.model_matrix import Rows
from linkfit.display import UntruncatedFrame
from linkfit.errors import LimitError, NotApplicableError, OptionError, check_choice, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Estimates, Quantity
from linkfit.formula.expressions import DataColumn, Expression
from linkfit.formula.values import column_of
from linkfit.inference.coefficients import table_attributes
from linkfit.inference.effects.across_tables import AcrossTables, ComputedQuantity, join_tables
from linkfit.inference.effects.balanced import BalancedGrid
from linkfit.inference.effects.population import (
    Cell,
    Population,
    WeightedChunk,
    is_indicator,
    summarise_chunk,
)
from linkfit.inference.effects.variables import (
    LIST_TYPES,
    fill_typical,
    parse_variables,
    sort_cells,
    to_pandas_column,
)
from linkfit.inference.prediction.response import ResponseFunction
from linkfit.inference.prediction.view import check_groups_given, describe_random
from linkfit.messages import mention

T = TypeVar("T")

ResultColumns = Mapping[str, Floats]
"""The numeric columns of a result, by name."""

MOST_GROUPS = 1_000


_MOST_DERIVATIVES = 50_000_000
"""The limit on estimates times parameters, in one group of one table: 400 MB."""

_IN_ONE_PASS = 2_000_000  # a like limit, over all the groups that share a pass


_RESERVED = {"outcome", "term", "contrast", "statistic", "df", "p_value", *Estimates._fields}


class AveragingChunk(NamedTuple):
    """A chunk of weighted rows, with the scale and the parameters at which to predict."""

    table: TableChunk
    weights: Floats
    rows: Rows
    response: ResponseFunction
    parameters: Floats


class RowMeasure(Protocol):
    """Quantities that can be computed for each row and summed, such as slopes or predictions."""

    def sum_with_gradients(self, chunk: AveragingChunk) -> Floats:
        """Their weighted sums with gradients, with shape (outcomes, quantities, 1 + parameters)."""

    def sum_by_draw(self, chunk: AveragingChunk) -> Floats:
        """Their weighted sums under each draw in ``chunk.parameters``."""


@dataclass(frozen=True)
class Averaging:
    """Measures to be averaged on one of a fit's scales."""

    fit: Fit
    response: ResponseFunction
    measures: Sequence[RowMeasure]

    count: int
    """The total number of quantities in the measures."""

    tables: Sequence["Averaging"] = ()
    """For a pooled fit, the same for each completed table, in place of its own measures."""

    @staticmethod
    def of(
        fit: Fit,
        response: ResponseFunction,
        measures: Callable[[Fit], Sequence[RowMeasure]],
        count: int,
    ) -> "Averaging":
        """Set up the measures of a fit, or of each of the fits that it pools."""
        tables = [Averaging(each, response, measures(each), count) for each in fit.fits]
        return Averaging(fit, response, () if tables else measures(fit), count, tables)

    def by_group(self, groups: "Groups") -> Iterator[Floats]:
        """Yield each group's averages with their gradients, by outcome and then quantity."""
        if self.tables:
            each = (own.by_group(groups.in_table(k)) for k, own in enumerate(self.tables))
            yield from map(join_tables, zip(*each, strict=True))
            return
        size = _IN_ONE_PASS // _array_size(self.fit, self.response, self.count)
        for batch in groups.batches(max(size, 1)):
            for sums, weight in batch.reduce(
                self._sum_chunk, lambda a, b: (a[0] + b[0], a[1] + b[1])
            ):
                yield sums / weight

    def _sum_chunk(self, piece: WeightedChunk) -> tuple[Floats, float]:
        fit = self.fit
        parameters = fit.sample.values if fit.sample else fit.parameters
        chunk = AveragingChunk(*piece, fit.design.new_rows(piece.table), self.response, parameters)
        parts = [
            m.sum_by_draw(chunk) if fit.sample else m.sum_with_gradients(chunk)
            for m in self.measures
        ]
        return np.concatenate(parts, axis=1), float(piece.weights.sum())


def tabulate_averages(
    averaging: Averaging,
    population: Population,
    compute: Callable[[Floats], ResultColumns],
    *,
    at: object,
    by: str | Sequence[str] | None,
    labels: Mapping[str, Any],
    assigned: Collection[str] = (),
) -> pd.DataFrame:
    """Tabulate averages in long form: by outcome, then by ``labels``, and then by group.

    ``compute`` turns one group's averages and gradients into columns, outcome by outcome.
    ``assigned`` names variables that every measure sets, so that a grid need not vary them.
    """
    fit, outcomes, names = averaging.fit, list(averaging.response.links), parse_by(by)
    attributes: dict[str, Any] = {}
    if not isinstance(at, str):
        population = Population.given(fit, at)
        if not any(fit.design.variables[name].is_group for name in assigned):
            attributes = describe_random(fit, population.pieces.map(lambda piece: piece.table))
    elif at == "balanced":
        grid = BalancedGrid.of(fit, population, parse_variables(fit.design, names))
        population = grid.population(set(assigned) - set(names))
        attributes = grid.attributes([*assigned, *names])
    else:
        check_choice("at", at, ["average", "mean", "balanced"])
    if isinstance(at, str) and at == "mean" and not fit.absorbed:  # whose effects then cancel
        check_groups_given(fit, [*names, *assigned], partial(mention, "by"))
    groups = Groups.of(fit, population, names)
    batches = groups.at_means(fit) if isinstance(at, str) and at == "mean" else [groups]
    with fit.model.rows.numerical_context():
        results = [
            compute(values_and_gradients)
            for batch in batches
            for values_and_gradients in averaging.by_group(batch)
        ]
    count = len(results[0]["estimate"]) // len(outcomes)
    outcome, label, group = np.indices((len(outcomes), count, len(results))).reshape(3, -1)
    columns: dict[str, Any] = {}
    if len(outcomes) > 1:
        columns["outcome"] = pd.Categorical.from_codes(outcome, pd.Index(outcomes))
    columns |= {name: pd.Index(values).take(label) for name, values in labels.items()}
    columns |= {name: values.take(group) for name, values in rename_reserved(groups.labels).items()}
    columns |= {
        name: np.column_stack([each[name] for each in results]).ravel() for name in results[0]
    }
    return UntruncatedFrame.of(pd.DataFrame(columns), **attributes)


def parse_by(by: Any) -> list[str]:
    """Check the ``by`` option, and return its distinct column names."""
    names = [] if by is None else list(by) if isinstance(by, LIST_TYPES) else [by]
    if not all(isinstance(name, str) for name in names):
        raise OptionError("by must be the name of a column of the data, or a list of names.")
    return list(dict.fromkeys(names))


def check_size(fit: Fit, response: ResponseFunction, count: int) -> None:
    """Refuse a request whose gradients or draws would take too much memory."""
    each = "draws" if fit.sample else "parameters"
    what = f"The number of estimates times the number of {each} is {{}}"
    remedy = "Ask for fewer variables or values at a time."
    limits.check(_array_size(fit, response, count), _MOST_DERIVATIVES, what, remedy)


def _array_size(fit: Fit, response: ResponseFunction, count: int) -> int:
    depth = len(fit.sample.values) if fit.sample else 1 + fit.layout.size
    return max(count, 1) * len(response.links) * depth * max(len(fit.fits), 1)


def as_quantity(values_and_gradients: Floats) -> Quantity:
    """Wrap values and gradients, or draws, as a flat `Quantity`.

    It ignores the parameters that it is given, so is valid only at the fit's estimates or draws.
    """
    flat = values_and_gradients.reshape(-1, values_and_gradients.shape[-1])
    return ComputedQuantity(lambda _: flat[:, 0].copy(), lambda _: flat[:, 1:], lambda _: flat)


def summarise_quantity(fit: Fit, quantity: Quantity, level: float) -> Estimates:
    """Compute a quantity's estimate, standard error and interval.

    An estimate at a separation limit gets NaN for the last two: a width of 0 would claim certainty.
    """
    source = AcrossTables.of(fit, quantity) or fit.uncertainty
    estimate, *uncertainty = source.summarise(quantity, level)
    usable = np.isfinite(estimate) & ((uncertainty[0] > 0) | (fit.solution.separation is None))
    return Estimates(estimate, *(np.where(usable, each, np.nan) for each in uncertainty))


def tidy_with_tests(fit: Fit, quantity: Quantity, estimates: Estimates) -> dict[str, Floats]:
    """Make the columns of ``tidy``: with tests against 0 or, for a posterior, diagnostics."""
    estimate, std_error, low, high = estimates
    if fit.sample and not fit.can("tests"):
        return estimates._asdict() | fit.sample.diagnostics(quantity)
    statistic = estimate / (std_error * np.nan if fit.statistics.exact else std_error)
    tests = (AcrossTables.of(fit, quantity) or fit.normal).tests(quantity, statistic)
    return {
        "estimate": estimate,
        "std_error": std_error,
        **tests,
        "conf_low": low,
        "conf_high": high,
    }


def annotate_table(
    table: pd.DataFrame, fit: Fit, title: str, level: float, heading: str | None = None
) -> pd.DataFrame:
    """Record in ``attrs`` what `table` prints, including any ``heading`` for the estimates."""
    own = {key: table.attrs[key] for key in fit.random_attributes if key in table.attrs}
    attributes = table_attributes(fit, level) | own
    named = {*table.columns, *table.get("term", ())}
    named.update(each.partition(" = ")[0] for at in table.get("at", ()) for each in at.split(", "))
    attributes["indicators"] = [
        n for n in fit.design.variables if n in named and is_indicator(fit, n)
    ]
    if heading:
        attributes["labels"] = {**fit.design.labels, "estimate": heading}
    return UntruncatedFrame.of(table, **attributes, title=title, response=fit.design.response.label)


def rename_reserved(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Append an underscore to any user's column whose name clashes with a result column."""
    return {f"{name}_" if name in _RESERVED else name: each for name, each in columns.items()}


@dataclass(frozen=True)
class Groups:
    """Rows grouped by the levels of some columns. By default, all the rows are one group."""

    population: Population
    columns: Sequence[Expression] = ()
    cells: Sequence[Cell] = ((),)

    @staticmethod
    def of(fit: Fit, population: Population, names: Sequence[str]) -> "Groups":
        """Group by every combination of levels that occurs in these columns, in order."""
        if not names:
            return Groups(population)
        columns = [DataColumn(name, population.kind(name)) for name in names]
        if (cells := population.cells(columns, MOST_GROUPS)) is None:
            raise LimitError(
                f"Grouping by {listing(map(repr, names))} makes more than {MOST_GROUPS:,} groups, "
                "which is linkfit's limit. Group by a binned variable, or choose values with "
                "at=lf.grid(...)."
            )
        return Groups(population, columns, sort_cells(fit.design, columns, cells))

    @property
    def labels(self) -> dict[str, Any]:
        """Each column's value in each group, for pandas."""
        return {
            column.label: to_pandas_column(column_of(levels, "categorical"), column.kind)
            for column, levels in zip(self.columns, zip(*self.cells, strict=True), strict=True)
        }

    def reduce(self, function: Callable[[WeightedChunk], T], merge: Callable[[T, T], T]) -> list[T]:
        """Apply a function to each group's rows, and merge its results over the chunks."""
        columns, wanted = self.columns, set(self.cells)

        def reduce_chunk(piece: WeightedChunk) -> dict[Cell, T]:
            cells = piece.cells(columns) if piece.table.rows else ()
            return {cell: function(piece.take(rows)) for cell, rows in cells if cell in wanted}

        results = self.population.pieces.reduce(reduce_chunk, partial(merge_by_key, merge=merge))
        return [results[cell] for cell in self.cells]

    def in_table(self, place: int) -> "Groups":
        """The same groups in one completed table, if these are the rows of them all."""
        if not self.population.tables:
            return self
        own = self.population.tables[place]
        if self.columns and len(own.cells(self.columns, MOST_GROUPS) or ()) < len(self.cells):
            raise NotApplicableError(
                f"Some groups by {listing(repr(each.label) for each in self.columns)} have no rows "
                f"in completed table {place + 1}, so their averages cannot be pooled. Merge the "
                "smallest groups."
            )
        return replace(self, population=own)

    def batches(self, size: int) -> Iterator["Groups"]:
        """Split into batches of at most ``size`` groups."""
        for start in range(0, len(self.cells), size):
            yield replace(self, cells=self.cells[start : start + size])

    def at_means(self, fit: Fit) -> Iterator["Groups"]:
        """Replace each group by a single row of its means and modes."""
        for population in self._populations():
            yield Groups(Population.given(fit, Source.of([fill_typical(fit, population, {})])))

    def _populations(self) -> Iterator[Population]:
        whole = self.population
        if not self.columns:
            yield whole
            return
        summaries = self.reduce(partial(summarise_chunk, whole.request), merge_by_key)
        for cell, known in zip(self.cells, summaries, strict=True):
            pieces = whole.pieces.map(partial(_select_group, self.columns, cell))
            yield replace(whole, pieces=pieces, known=known)


def _select_group(columns: Sequence[Expression], cell: Cell, piece: WeightedChunk) -> WeightedChunk:
    return piece.take(dict(piece.cells(columns)).get(cell, np.arange(0)))
