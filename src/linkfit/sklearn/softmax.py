"""The elastic net for three or more classes, by proximal Newton's method.

`glm` measures each class against the first, and a penalty on those contrasts would favour it.
Here, as in glmnet and scikit-learn, every class has slopes of its own, and all are penalised alike.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.table import Table
from linkfit.design import limits
from linkfit.design.design import Design
from linkfit.engine.basis import Basis
from linkfit.engine.batch import Batch, Layout
from linkfit.engine.matrix import Matrix
from linkfit.engine.objective import Evaluation, total
from linkfit.errors import ConvergenceError, OptionError
from linkfit.families import Family
from linkfit.fitting.penalised.curvature import ByColumns
from linkfit.fitting.penalised.net import ElasticNet
from linkfit.fitting.penalised.quadratic import Quadratic
from linkfit.fitting.penalised.standard import Moments
from linkfit.fitting.problem import Model

_MOST_ITERATIONS = 200
_DAMPING = 1e-10  # of a step: adding one number to every class's slope changes no probability


@dataclass(frozen=True)
class Softmax:
    """A penalised multinomial model, with as much as predictions need."""

    design: Design
    layout: Layout
    matrix_kind: type[Matrix]

    coefficients: Floats
    """A row for each class, and a column for each of the design's."""

    @property
    def family(self) -> Family:
        """The multinomial family, with its classes."""
        return self.layout.family

    def eta(self, table: Table) -> Floats:
        """The log-odds of each class against the first."""
        batch = self.layout.batch(self.design.new_rows(table), self.matrix_kind)
        return batch.eta((self.coefficients[1:] - self.coefficients[0]).ravel())


def fit_softmax(model: Model, penalty: ElasticNet) -> Softmax:
    """The minimum of the objective that `ElasticNet` states."""
    if penalty.is_tuned or model.has_smooths:
        raise OptionError(
            "With three or more classes, a penalty takes neither alpha='cv' nor s(). Choose alpha "
            "with GridSearchCV, and use a spline of fixed size, as ns(x, 4)."
        )
    width, classes = model.design.parts["mean"].width, len(model.family.predictors) + 1
    limits.check(width * classes, limits.COEFFICIENTS, "The classes have {} coefficients in all")
    layout = Layout(model.family, {"mean": Basis(width, tuple(range(width)))})
    with model.rows.at_work():
        to_raw, strength = _standardising(model, standardize=penalty.standardize)
        loss = _Loss(model, layout, to_raw)
        strength, alpha = np.tile(strength, classes), float(penalty.alpha)
        lasso, ridge = alpha * penalty.l1_ratio, alpha * (1 - penalty.l1_ratio)
        point = _minimum(loss, lasso * strength, ridge * strength**2)
    coefficients = point.reshape(classes, -1) @ to_raw.T
    if model.design.parts["mean"].intercept:
        coefficients[:, 0] -= coefficients[:, 0].mean()
    return Softmax(model.design, layout, model.matrix_kind(model.design.rows_used), coefficients)


def _standardising(model: Model, *, standardize: bool) -> tuple[Floats, Floats]:
    """The map from standardised coefficients to raw ones, and how much each is penalised.

    Of the columns that do not vary, only the first other than 0 is kept, and it is not penalised.
    """
    moments = model.rows.sum(partial(Moments.of, model.family))
    mean, deviation = moments.mean, np.sqrt(moments.squares / moments.weight)
    kept = varies = deviation > 1e-13 * np.abs(mean)
    unit = np.where(varies, deviation, np.where(mean == 0, 1.0, mean))
    to_raw = np.diag(1 / unit)
    for constant in np.flatnonzero(~varies & (mean != 0))[:1]:
        to_raw[constant] -= varies * mean / unit / mean[constant]
        kept = varies | (np.arange(len(mean)) == constant)
    return to_raw[:, kept], (varies / (1.0 if standardize else unit))[kept]


class _Loss:
    """The log-likelihood for a unit of weight, in the standardised coefficients of every class."""

    def __init__(self, model: Model, layout: Layout, to_raw: Floats) -> None:
        self.batches, self.weight, self.to_raw = model.batches(layout), model.totals.weight, to_raw
        every = np.eye(len(model.family.predictors) + 1)
        self.against_first = every[1:] - every[0]

    def evaluate(self, point: Floats, order: int) -> Evaluation:
        by_class = point.reshape(self.against_first.shape[1], -1)
        raw = (self.against_first @ by_class @ self.to_raw.T).ravel()

        def of_batch(batch: Batch) -> Evaluation:
            rows = batch.layout.family.derivatives(batch.outcome, batch.eta(raw), order)
            return total(batch, rows, order)

        found = self.batches.sum(of_batch)
        if order == 0:
            return replace(found, value=found.value / self.weight)
        gradient, information = (
            self._back(found.gradient),
            self._back(self._back(found.information).T),
        )
        return Evaluation(
            found.value / self.weight, gradient / self.weight, information / self.weight
        )

    def _back(self, slopes: Floats) -> Floats:
        """Derivatives in the raw contrasts, along the last axis, as derivatives in the point."""
        outer = slopes.shape[:-1]
        by_class = slopes.reshape(*outer, len(self.against_first), -1)
        return (self.against_first.T @ by_class @ self.to_raw).reshape(*outer, -1)


def _minimum(loss: _Loss, lasso: Floats, ridge: Floats) -> Floats:
    def objective(point: Floats) -> float:
        return float(lasso @ np.abs(point) + ridge @ point**2 / 2 - loss.evaluate(point, 0).value)

    point = np.zeros(len(lasso))
    height = objective(point)
    for _ in range(_MOST_ITERATIONS):
        here = loss.evaluate(point, 2)
        curvature = ByColumns(np.arange(len(point)), here.information)
        damped = np.maximum(ridge, _DAMPING * curvature.diagonal.max())
        pull = here.gradient - ridge * point
        target, solved = Quadratic(curvature, damped, lasso, point, pull).minimum()
        step, share = target - point, 1.0
        gain = step @ (curvature.times(step) + damped * step)
        if solved and gain <= 1e-12 * height:
            return target
        while not (lower := objective(point + share * step)) <= height * (1 + 1e-13):
            share /= 2
        point, height = target if share == 1 else point + share * step, lower
    raise ConvergenceError("The penalised multinomial fit found no minimum. Try a larger alpha.")
