"""Average over rows, within groups, and tabulate the results.

Averages of predictions and of their slopes, as functions of the parameters, in one pass.

A *jet* is a value followed by its derivatives in the parameters, along an array's last axis.
Sums and differences of jets are the jets of the sums and differences. For a posterior, the values
under all its draws take a jet's place.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.model_matrix import Rows
from linkfit.display import WholeFrame
from linkfit.errors import LimitError, OptionError, check_choice, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Estimates, Quantity
from linkfit.formula.expressions import Raw
from linkfit.formula.values import column_of
from linkfit.inference.coefficients import table_attributes
from linkfit.inference.effects.population import Cell, Piece, Population, answers, merged
from linkfit.inference.effects.variables import LISTS, filled, ordered_cells, shown
from linkfit.inference.prediction.response import Curves

T = TypeVar("T")

MOST_GROUPS = 1_000


@dataclass(frozen=True)
class Groups:
    """The rows at each of some combinations of levels. By default, all the rows as one group."""

    population: Population
    columns: Sequence[Raw] = ()
    cells: Sequence[Cell] = ((),)

    @staticmethod
    def of(fit: Fit, population: Population, names: Sequence[str]) -> "Groups":
        """Every combination that these columns have, in order."""
        if not names:
            return Groups(population)
        columns = [Raw(name, population.kind(name)) for name in names]
        if (cells := population.cells(columns, MOST_GROUPS)) is None:
            raise LimitError(
                f"Grouping by {listing(map(repr, names))} makes more than {MOST_GROUPS:,} groups, "
                "which is linkfit's limit. Cut it into bands, or choose values with "
                "at=lf.grid(...)."
            )
        return Groups(population, columns, ordered_cells(fit.design, columns, cells))

    @property
    def labels(self) -> dict[str, Any]:
        """Each column's value in each group, for pandas."""
        return {
            column.label: shown(column_of(levels, "categorical"), column.kind)
            for column, levels in zip(self.columns, zip(*self.cells, strict=True), strict=True)
        }

    def reduce(self, function: Callable[[Piece], T], merge: Callable[[T, T], T]) -> list[T]:
        """A function of each group's rows, merged over the chunks that have any."""
        columns, wanted = self.columns, set(self.cells)

        def of_piece(piece: Piece) -> dict[Cell, T]:
            cells = piece.cells(columns) if piece.table.rows else ()
            return {cell: function(piece.take(rows)) for cell, rows in cells if cell in wanted}

        def of_both(left: dict[Cell, T], right: dict[Cell, T]) -> dict[Cell, T]:
            return left | {c: merge(left[c], own) if c in left else own for c, own in right.items()}

        found = self.population.pieces.reduce(of_piece, of_both)
        return [found[cell] for cell in self.cells]

    def batches(self, size: int) -> Iterator["Groups"]:
        """The same groups, so many at a time."""
        for start in range(0, len(self.cells), size):
            yield replace(self, cells=self.cells[start : start + size])

    def at_means(self, fit: Fit) -> Iterator["Groups"]:
        """In place of each group, the one row of its means and modes."""
        for population in self._populations():
            yield Groups(Population.given(fit, Source.of([filled(fit, population, {})])))

    def _populations(self) -> Iterator[Population]:
        whole = self.population
        if not self.columns:
            yield whole
            return
        found = self.reduce(partial(answers, whole.census), merged)
        for cell, known in zip(self.cells, found, strict=True):
            pieces = whole.pieces.map(partial(_within, self.columns, cell))
            yield replace(whole, pieces=pieces, known=known)


def grouping(by: Any) -> list[str]:
    """The columns that ``by`` names."""
    names = [] if by is None else list(by) if isinstance(by, LISTS) else [by]
    if not all(isinstance(name, str) for name in names):
        raise OptionError("by must be the name of a column of the data, or a list of names.")
    return list(dict.fromkeys(names))


def _within(columns: Sequence[Raw], cell: Cell, piece: Piece) -> Piece:
    return piece.take(dict(piece.cells(columns)).get(cell, np.arange(0)))


MOST_DERIVATIVES = 50_000_000
"""Estimates times parameters, in one group of one table: 400 MB."""

_IN_ONE_PASS = 2_000_000  # the same, over the groups that share a pass


class Chunk(NamedTuple):
    """Some of a population's rows, and the question that is asked of them."""

    table: Table
    weights: Floats
    rows: Rows
    curves: Curves
    parameters: Floats


class Measure(Protocol):
    """Several quantities that each row has."""

    def totals(self, chunk: Chunk) -> Floats:
        """The jets of their weighted sums: outcomes by quantities."""

    def drawn(self, chunk: Chunk) -> Floats:
        """The sums under each of the draws that are the chunk's parameters."""


@dataclass(frozen=True)
class Averaging:
    """Measures to be averaged on one of a fit's scales."""

    fit: Fit
    curves: Curves
    measures: Sequence[Measure]

    count: int
    """How many quantities they have between them."""

    def over(self, groups: Groups) -> Iterator[Floats]:
        """The jets of the averages in each group: outcomes by quantities."""
        size = _IN_ONE_PASS // _size(self.fit, self.curves, self.count)
        for batch in groups.batches(max(size, 1)):
            for sums, weight in batch.reduce(self._totals, lambda a, b: (a[0] + b[0], a[1] + b[1])):
                yield sums / weight

    def _totals(self, piece: Piece) -> tuple[Floats, float]:
        fit = self.fit
        own = fit.sample.values if fit.sample else fit.parameters
        chunk = Chunk(*piece, fit.design.new_rows(piece.table), self.curves, own)
        parts = [m.drawn(chunk) if fit.sample else m.totals(chunk) for m in self.measures]
        return np.concatenate(parts, axis=1), float(piece.weights.sum())


def check_size(fit: Fit, curves: Curves, count: int) -> None:
    """Refuse more estimates than there is room for."""
    each = "draws" if fit.sample else "parameters"
    what = f"The estimates, times the model's {each}, come to {{}}"
    remedy = "Ask for fewer variables or values at a time."
    limits.check(_size(fit, curves, count), MOST_DERIVATIVES, what, remedy)


def quantity(jets: Floats) -> Quantity:
    """The flat vector of which these are the jets, at the fit's own estimates or draws."""
    flat = jets.reshape(-1, jets.shape[-1])
    return Quantity(lambda _: flat[:, 0].copy(), lambda _: flat[:, 1:], lambda _: flat)


def _size(fit: Fit, curves: Curves, count: int) -> int:
    depth = len(fit.sample.values) if fit.sample else 1 + fit.layout.size
    return max(count, 1) * len(curves.links) * depth


_RESERVED = {"outcome", "term", "contrast", "statistic", "df", "p_value", *Estimates._fields}

Numbers = Mapping[str, Floats]


def tabulated(
    averaging: Averaging,
    sample: Population,
    compute: Callable[[Floats], Numbers],
    *,
    at: object,
    by: str | Sequence[str] | None,
    labels: Mapping[str, Any],
) -> pd.DataFrame:
    """A long table: outcomes vary slowest, then what the ``labels`` name, and then the groups.

    ``compute`` gives one group's numbers, outcome by outcome, from the jets of its averages.
    """
    fit, outcomes, names = averaging.fit, list(averaging.curves.links), grouping(by)
    if isinstance(at, str):
        check_choice("at", at, ["average", "mean"])
    groups = Groups.of(fit, sample if isinstance(at, str) else Population.given(fit, at), names)
    batches = groups.at_means(fit) if isinstance(at, str) and at == "mean" else [groups]
    with fit.model.rows.at_work():
        found = [compute(jets) for batch in batches for jets in averaging.over(batch)]
    count = len(found[0]["estimate"]) // len(outcomes)
    outcome, label, group = np.indices((len(outcomes), count, len(found))).reshape(3, -1)
    columns: dict[str, Any] = {}
    if len(outcomes) > 1:
        columns["outcome"] = pd.Categorical.from_codes(outcome, pd.Index(outcomes))
    columns |= {name: pd.Index(values).take(label) for name, values in labels.items()}
    columns |= {name: values.take(group) for name, values in own_names(groups.labels).items()}
    columns |= {name: np.column_stack([each[name] for each in found]).ravel() for name in found[0]}
    return pd.DataFrame(columns)


def described(table: pd.DataFrame, fit: Fit, title: str, level: float) -> pd.DataFrame:
    """The table, with what a publication needs to know of it in its ``attrs``."""
    response = fit.design.response.label
    return WholeFrame.of(table, **table_attributes(fit, level), title=title, response=response)


def own_names(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Users' columns, with an underscore after any name that a table has for itself."""
    return {f"{name}_" if name in _RESERVED else name: each for name, each in columns.items()}


def summarised(fit: Fit, quantity: Quantity, level: float) -> Estimates:
    """A quantity with its errors. One at a limit has none: a width of 0 would claim certainty."""
    estimate, *spread = fit.uncertainty.summarise(quantity, level)
    usable = np.isfinite(estimate) & ((spread[0] > 0) | (fit.solution.separation is None))
    return Estimates(estimate, *(np.where(usable, each, np.nan) for each in spread))


def tested(fit: Fit, quantity: Quantity, estimates: Estimates) -> dict[str, Floats]:
    """The columns of ``tidy``: with a test of whether each estimate is 0, or else convergence."""
    estimate, error, low, high = estimates
    if fit.sample:
        return estimates._asdict() | fit.sample.diagnostics(quantity)
    statistic = estimate / (error * np.nan if fit.statistics.exact else error)
    tests = fit.normal.tests(quantity, statistic)
    return {"estimate": estimate, "std_error": error, **tests, "conf_low": low, "conf_high": high}
