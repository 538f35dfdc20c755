"""The coefficients that users see, as linear functions of the working parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, nan
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.design.design import Design
from linkfit.design.part import ColumnInfo
from linkfit.engine.batch import Layout
from linkfit.families.base import Predictor
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.uncertainty import Estimates, Quantity, Uncertainty


class Coefficient(NamedTuple):
    """What one coefficient multiplies, and in which predictor."""

    predictor: Predictor
    column: ColumnInfo

    @property
    def name(self) -> str:
        """Such as ``age`` or ``zero~age``."""
        prefix = self.predictor.name
        return f"{prefix}~{self.column.name}" if prefix else self.column.name


@dataclass(frozen=True)
class Coefficients:
    """Every coefficient of a fit, in the order in which they are reported."""

    items: tuple[Coefficient, ...]

    combinations: Floats
    """Row ``i`` takes the working parameters to coefficient ``i``."""

    aliased: Booleans

    fate: Floats
    """0 for an ordinary coefficient; otherwise its value, which is infinite or NaN."""

    pinned: Booleans
    """Which have no standard error: those fixed by a bound, or by one row or cluster alone."""

    @staticmethod
    def of(maximum: Maximum) -> "Coefficients":
        """The coefficients at a maximum."""
        problem = maximum.problem
        items, combinations = reported(problem.layout, problem.model.design)
        aliased, norms = np.count_nonzero(combinations, axis=1) == 0, problem.objective.scale.norms
        fate, pinned = np.where(aliased, nan, 0.0), np.zeros_like(aliased)
        if maximum.limit:
            fate += maximum.limit.signs_of(combinations, norms)
            fate[fate != 0] *= inf
        if maximum.edge:
            freedom = np.linalg.norm(combinations @ maximum.edge.face(maximum.objective), axis=1)
            pinned = freedom < 1e-9 * np.linalg.norm(combinations / norms, axis=1)
        return Coefficients(tuple(items), combinations, aliased, fate, pinned)

    def __iter__(self) -> Iterator[Coefficient]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def names(self) -> list[str]:
        """The name of each."""
        return [item.name for item in self.items]

    @property
    def finite(self) -> Booleans:
        """Which have an ordinary estimate."""
        return self.fate == 0

    @property
    def have_errors(self) -> Booleans:
        """Which also have a standard error."""
        return self.finite & ~self.pinned

    @property
    def quantity(self) -> Quantity:
        """The finite parts of the coefficients, as a function of the parameters."""
        return Quantity.linear(self.combinations)

    def estimates(self, uncertainty: Uncertainty, level: float = 0.95) -> Estimates:
        """Each coefficient with its error and its Wald or credible interval, where it has them."""
        estimate, *spread = uncertainty.summarise(self.quantity, level)
        usable = self.have_errors
        return Estimates(
            np.where(self.finite, estimate, self.fate), *(np.where(usable, s, nan) for s in spread)
        )

    def covariance(self, uncertainty: Uncertainty) -> Floats:
        """The covariance matrix, with NaN for the coefficients that have no error."""
        usable = self.have_errors
        return np.where(np.outer(usable, usable), uncertainty.covariance(self.quantity), nan)


def reported(layout: Layout, design: Design) -> tuple[list[Coefficient], Floats]:
    """The coefficients, predictor by predictor and then any thresholds; and the map to them."""
    transform, start = layout.transform, 0
    items, rows, thresholds, threshold_rows = [], [], [], []
    for predictor in layout.family.predictors:
        part = predictor.part
        columns = design.parts[part].columns if part else ()
        own, start = transform[start : start + len(columns)], start + (len(columns) if part else 1)
        if predictor.threshold:  # it is measured from the first predictor's intercept
            thresholds.append(
                Coefficient(Predictor("", None), ColumnInfo(predictor.threshold, None))
            )
            threshold_rows.append((0 if part else transform[start - 1]) - transform[:1])
            columns, own = columns[1:], own[1:]
        items += [Coefficient(predictor, column) for column in columns]
        rows.append(own)
    return items + thresholds, np.vstack(rows + threshold_rows)
