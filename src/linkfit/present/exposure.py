"""The exposure in a model's offset, by which plots and sentences turn counts into rates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from math import isclose, log
from operator import add

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column
from linkfit.data.table import TableChunk
from linkfit.errors import DataError
from linkfit.fitting.fit import Fit
from linkfit.formatting import TIMES
from linkfit.formula.expressions import DataColumn, Expression, evaluate_column, raw_columns
from linkfit.formula.values import as_numbers, column_of
from linkfit.inference.effects.average import Groups
from linkfit.inference.effects.population import Population, WeightedChunk, make_table
from linkfit.inference.effects.variables import term_variables
from linkfit.present.labels import Labels
from linkfit.present.units import Measure

_UNITS = (1.0, 1_000.0, 100_000.0)
_LEAST_RATE = 0.01
"""A rate is quoted per the first of `_UNITS` in which the overall rate is at least this."""


@dataclass(frozen=True)
class Exposure:
    """What a fit's mean is proportional to, such as the years in ``offset(log(years))``.

    Examples
    --------
    >>> import linkfit as lf
    >>> d = lf.datasets.load("Insurance")
    >>> m = lf.glm("Claims ~ Age + offset(log(Holders / 100))", d, "poisson")
    >>> Exposure.of(m).per(Labels.of(m))
    'per 100 units of Holders'
    """

    fit: Fit
    offsets: tuple[Expression, ...]
    columns: tuple[str, ...]

    is_logged: bool
    """Whether the offset is a column that holds the logarithm already."""

    @staticmethod
    def of(fit: Fit) -> "Exposure | None":
        """Find the exposure; None unless doubling it doubles the mean and changes nothing else."""
        design, keys = fit.design, fit.design.parts["mean"].offsets
        if not keys or sum(part.has_offset for part in design.parts.values()) > 1:
            return None
        offsets = tuple(design.new_inputs.expressions[key] for key in keys)
        kinds = {raw.label: raw.kind for each in offsets for raw in raw_columns(each)}
        if set(kinds.values()) != {"number"} or kinds.keys() & set(term_variables(design)):
            return None
        is_logged = len(offsets) == 1 and isinstance(offsets[0], DataColumn)
        exposure = Exposure(fit, offsets, tuple(kinds), is_logged)
        is_proportional = _mean_doubles(fit) and (is_logged or exposure._is_product())
        return exposure if is_proportional else None

    @property
    def keys(self) -> tuple[str, ...]:
        """The offsets, as the formula writes them."""
        return self.fit.design.parts["mean"].offsets

    @cached_property
    def unit(self) -> float:
        """How much of the exposure a rate is quoted per. It is 1 where the offset is 0."""
        if not self.fit.has_rows:
            return 1.0
        rate = self.fit.model.totals.average / self._means(None)[0]
        return next((each for each in _UNITS if rate * each >= _LEAST_RATE), _UNITS[-1])

    @property
    def held(self) -> dict[str, Column]:
        """Values of its columns at which the predicted mean is the rate."""
        return self._row({self.columns[0]: log(self.unit) if self.is_logged else self._size})

    def per(self, labels: Labels) -> str:
        """Words such as ``per 1,000 person-years``."""
        name = f" {TIMES} ".join(map(labels.variable, self.columns))
        measure = Measure.of_exposure("exposure" if self.is_logged else name)
        return f"per {measure.amount(f'{self._size:,.6g}')}"

    def amounts(self, table: TableChunk) -> Floats:
        """Each row's exposure, in the `unit`."""
        return _exposures(self.offsets, table) / self.unit

    def means(self, by: str | None = None) -> Floats:
        """The mean exposure in the `unit`, of the fitted rows or of each of their groups.

        An average count divided by this is the total count over the total exposure.
        """
        return self._means(by) / self.unit

    def _means(self, by: str | None) -> Floats:
        def compute() -> Floats:
            groups = Groups.of(self.fit, Population.of(self.fit), [] if by is None else [by])
            sums = np.array(groups.reduce(partial(_sum_exposures, self.offsets), add))
            return sums[:, 0] / sums[:, 1]

        return self.fit.cached(("mean exposure", by), compute)

    @property
    def _size(self) -> float:
        """The `unit`, in the columns' own units."""
        return self.unit if self.is_logged else self.unit / self._at({})

    def _is_product(self) -> bool:
        try:
            base = self._at({})
            trials = [(self._at({name: k}), k * base) for name in self.columns for k in (2.0, 1e6)]
        except DataError:
            return False
        return 0 < base < np.inf and all(isclose(*each) for each in trials)

    def _row(self, values: Mapping[str, float]) -> dict[str, Column]:
        return {name: column_of([values.get(name, 1.0)], "number") for name in self.columns}

    def _at(self, values: Mapping[str, float]) -> float:
        with np.errstate(all="ignore"):
            return float(_exposures(self.offsets, make_table(self._row(values)))[0])


def _mean_doubles(fit: Fit) -> bool:
    """Whether adding log 2 to the offset doubles the mean, as it does not in a hurdle model."""
    family = fit.family
    if family.link.name != "log" or family.kind.predicts_probability:
        return False
    eta = np.zeros((len(family.predictors), 2))
    eta[0, 1] = log(2)
    single, double = family.mean(eta)
    return isclose(2 * single, double)


def _exposures(offsets: tuple[Expression, ...], table: TableChunk) -> Floats:
    return np.exp(np.sum([as_numbers(evaluate_column(each, table)) for each in offsets], axis=0))


def _sum_exposures(offsets: tuple[Expression, ...], piece: WeightedChunk) -> Floats:
    return np.array([piece.weights @ _exposures(offsets, piece.table), piece.weights.sum()])
