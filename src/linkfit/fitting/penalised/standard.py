"""The problem in standardised columns, which are never written out: only the parameters change."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.design.blocks import Rows
from linkfit.engine.basis import Basis
from linkfit.engine.batch import Batch, Layout
from linkfit.engine.objective import Evaluation, Objective
from linkfit.errors import ConvergenceError, DataError, ResponseError
from linkfit.families import Family
from linkfit.fitting.maximum import Maximum, maximise
from linkfit.fitting.problem import Model, pose
from linkfit.fitting.statistics import Statistics

_CONSTANT = 1e-13  # a standard deviation this small, beside the mean, is rounding
_REMOTE = 100  # a mean this many deviations from 0 is subtracted, or cross-products would lose it


@dataclass(frozen=True)
class Moments:
    """The weighted mean of each column, and its weighted sum of squares about that."""

    weight: float
    mean: Floats
    squares: Floats

    @staticmethod
    def of(family: Family, rows: Rows) -> "Moments":
        """Those of one chunk."""
        weights, blocks = family.outcome_of(rows).weigh(1.0), rows.parts["mean"]
        weight, (mean, squares) = float(weights.sum()), np.zeros((2, blocks.width))
        if weight == 0:
            return Moments(weight, mean, squares)
        for numeric in blocks.numeric:
            mean[numeric.column] = centre = weights @ numeric.values / weight
            squares[numeric.column] = weights @ np.square(numeric.values - centre)
        for coded in blocks.coded:
            by_level = partial(np.bincount, coded.codes, minlength=len(coded.columns))
            shares = by_level(weights)
            if coded.values is None:
                centres = shares / shares.sum()
                inside = shares * (1 - centres) ** 2
            else:
                centres = by_level(weights * coded.values) / shares.sum()
                inside = by_level(weights * (coded.values - centres[coded.codes]) ** 2)
            own = coded.columns >= 0
            mean[coded.columns[own]] = centres[own]
            squares[coded.columns[own]] = (inside + (shares.sum() - shares) * centres**2)[own]
        return Moments(weight, mean, squares)

    def __add__(self, other: "Moments") -> "Moments":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (weight or 1)
        between = gap**2 * self.weight * share
        return Moments(weight, self.mean + share * gap, self.squares + other.squares + between)


@dataclass(frozen=True)
class Standard:
    """A model's log-likelihood per unit of weight, as a function of a *point*.

    A point has an entry for each column: its coefficient times its standard deviation.
    """

    model: Model
    objective: Objective
    """Over all the columns, less their `shift`."""

    unit: Floats
    """Each column's standard deviation or, if it is constant, its size."""

    shift: Floats

    free: int | None
    """The column that is not penalised: the intercept, or else the first constant other than 0."""

    strength: Floats
    """What takes each entry of a point to the slope that is penalised; 0 for the `free` one."""

    origin: Statistics
    """Where searches start: the fit of the `free` column alone or, if that gives no valid means, as
    with an inverse link and no intercept, the fit with no penalty."""

    @staticmethod
    def of(model: Model, *, standardize: bool) -> "Standard":
        """The problem, with means and deviations learned from the model's rows."""
        family, part = model.family, model.design.parts["mean"]
        moments = model.rows.sum(partial(Moments.of, family))
        mean, deviation = moments.mean, np.sqrt(moments.squares / moments.weight)
        if not np.isfinite(deviation).all():
            name = part.columns[np.argmin(np.isfinite(deviation))].name
            raise DataError(f"{name!r} is too large to be squared. Rescale it.")
        varies = deviation > _CONSTANT * np.abs(mean)
        constants = np.flatnonzero(~varies & (mean != 0))[:1].tolist()
        unit = np.where(varies, deviation, np.where(mean == 0, 1.0, np.abs(mean)))
        remote = varies & (np.abs(mean) > _REMOTE * deviation) & part.intercept

        origin = _origin(model, constants)
        if origin.limit:
            raise ResponseError(
                f"{model.design.response.label!r} is {model.totals.average:g} in every row, so the "
                "intercept, which is not penalised, has no finite estimate."
            )
        rows, shift = model.rows, mean * remote
        if remote.any():
            shift *= rows.ask(_is_numeric)
            rows = rows.map(partial(_shifted, shift))
        layout = Layout(family, {"mean": Basis(part.width, tuple(range(part.width)))})
        scale = replace(origin.objective.scale, norms=unit * model.totals.observations**0.5)
        return Standard(
            model,
            Objective(family, model.batches(layout, rows), scale),
            unit,
            shift,
            constants[0] if constants else None,
            varies / (1.0 if standardize else unit),
            Statistics(origin),
        )

    @property
    def usable(self) -> Booleans:
        """The columns that may have a coefficient other than 0."""
        return (self.strength > 0) | (np.arange(len(self.unit)) == self.free)

    @property
    def start(self) -> Floats:
        """The point of the `origin`."""
        maximum = self.origin.maximum
        return maximum.problem.layout.transform @ maximum.optimum.parameters * self.unit

    def coefficients(self, point: Floats) -> Floats:
        """The coefficients on the data's scale."""
        coefficients = point / self.unit
        coefficients[:1] -= coefficients @ self.shift
        return coefficients + 0.0  # no -0

    def evaluate(self, point: Floats) -> Evaluation:
        """The value and gradient, in one pass over the rows."""
        found, weight = self.objective.evaluate(point / self.unit, 1), self.model.totals.weight
        if not found.feasible:
            return found
        return replace(
            found, value=found.value / weight, gradient=found.gradient / self.unit / weight
        )

    def information(self, point: Floats, columns: Integers, *, fisher: bool) -> Floats:
        """The information in some columns, outside which the point is 0."""
        objective, unit = self._narrowed(columns), self.unit[columns]
        found = objective.evaluate(point[columns] / unit, 2, fisher=fisher)
        return found.information / self.model.totals.weight / unit / unit[:, None]

    def row_information(self) -> float:
        """The mean information of a row at the `start`, and so roughly that of each slope."""
        family, parameters = self.model.family, self.start / self.unit

        def total(batch: Batch) -> float:
            rows = family.derivatives(batch.outcome, batch.eta(parameters), 2, fisher=True)
            return float(batch.outcome.weigh(rows.information[0, 0]).sum())

        return self.objective.batches.sum(total) / self.model.totals.weight

    def _narrowed(self, columns: Integers) -> Objective:
        """The objective in some of the columns."""
        if len(columns) == len(self.unit):
            return self.objective
        basis = Basis(len(self.unit), tuple(columns.tolist()))
        layout = Layout(self.model.family, {"mean": basis})

        def narrow(batch: Batch) -> Batch:
            return layout.batch(batch.rows, type(batch.matrices[0]))

        return replace(self.objective, batches=self.objective.batches.map(narrow))


def _origin(model: Model, constants: list[int]) -> Maximum:
    try:
        return maximise(pose(model, {"mean": constants}))
    except ConvergenceError:
        if constants or (whole := maximise(pose(model))).limit:
            raise
        return whole


def _is_numeric(rows: Rows) -> Booleans:
    blocks = rows.parts["mean"]
    return np.isin(np.arange(blocks.width), [block.column for block in blocks.numeric])


def _shifted(shift: Floats, rows: Rows) -> Rows:
    blocks = rows.parts["mean"]
    numeric = tuple(
        replace(block, values=block.values - shift[block.column]) if shift[block.column] else block
        for block in blocks.numeric
    )
    copied = 8 * blocks.rows * int(np.count_nonzero(shift))
    parts = {"mean": replace(blocks, numeric=numeric)}
    return replace(rows, parts=parts, owned_bytes=rows.owned_bytes + copied)
