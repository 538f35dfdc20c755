"""The elastic net for three or more classes.

`glm` measures each class against the first, and a penalty on those contrasts would favour it.
Here, as in glmnet and scikit-learn, every class has slopes of its own, and all are penalised alike.
"""

from dataclasses import dataclass, replace

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.table import Table
from linkfit.design import limits
from linkfit.design.design import Design
from linkfit.engine.basis import Basis
from linkfit.engine.batch import Layout
from linkfit.engine.matrix import Matrix
from linkfit.engine.objective import Evaluation
from linkfit.errors import OptionError
from linkfit.families import Family
from linkfit.fitting.penalised.descent import Descent
from linkfit.fitting.penalised.net import ElasticNet
from linkfit.fitting.penalised.standard import Standard
from linkfit.fitting.problem import Model

_SOFTMAX_TOLERANCE = 1e-16


@dataclass(frozen=True)
class Softmax:
    """A penalised multinomial model, with as much as predictions need."""

    design: Design
    family: Family
    matrix_kind: type[Matrix]

    coefficients: Floats
    """A row for each class, and a column for each of the design's."""

    def eta(self, table: Table) -> Floats:
        """The log-odds of each class against the first."""
        width = self.coefficients.shape[1]
        layout = Layout(self.family, {"mean": Basis(width, tuple(range(width)))})
        batch = layout.batch(self.design.new_rows(table), self.matrix_kind)
        return batch.eta(_against_first(self.coefficients))


def fit_softmax(model: Model, penalty: ElasticNet) -> Softmax:
    """The minimum of the objective that `ElasticNet` states."""
    if penalty.is_tuned or model.has_smooths:
        raise OptionError(
            "With three or more classes, a penalty takes neither alpha='cv' nor s(). Choose alpha "
            "with GridSearchCV, and use a spline of fixed size, as ns(x, 4)."
        )
    part, classes = model.design.parts["mean"], len(model.family.predictors) + 1
    limits.check(
        part.width * classes, limits.COEFFICIENTS, "The classes have {} coefficients in all"
    )
    with model.rows.at_work():
        one = Standard.of(model, standardize=penalty.standardize)
        every = replace(_EveryClass(**vars(one)), strength=np.tile(one.strength, classes))
        point, _ = Descent(every, penalty.l1_ratio).minimise(float(penalty.alpha), _SOFTMAX_TOLERANCE)
    coefficients = np.array([one.coefficients(own) for own in point.reshape(classes, -1)])
    if part.intercept:
        coefficients[:, 0] -= coefficients[:, 0].mean()
    return Softmax(model.design, model.family, model.matrix_kind(), coefficients)


@dataclass(frozen=True)
class _EveryClass(Standard):
    """The problem whose point, like its `strength`, has all the columns of one class after another.

    Adding one number to a column in every class changes no probability, so the information is
    singular. The damping of `Descent` allows for that, as it does for duplicate columns.
    """

    @property
    def usable(self) -> Booleans:
        return (self.strength > 0) | (np.arange(len(self.strength)) % len(self.unit) == self.free)

    @property
    def start(self) -> Floats:
        maximum = self.origin.maximum
        contrasts = maximum.problem.layout.transform @ maximum.optimum.parameters
        return (centred(contrasts.reshape(-1, len(self.unit))) * self.unit).ravel()

    def evaluate(self, point: Floats) -> Evaluation:
        parameters = _against_first(point.reshape(-1, len(self.unit)) / self.unit)
        found, weight = self.objective.evaluate(parameters, 1), self.model.totals.weight
        if not found.feasible:
            return found
        gradient = _by_class(found.gradient, self.unit) / weight
        return replace(found, value=found.value / weight, gradient=gradient)

    def information(self, point: Floats, columns: Integers, *, fisher: bool) -> Floats:
        classes, own = np.divmod(columns, len(self.unit))
        used, places = np.unique(own, return_inverse=True)
        unit, wanted = self.unit[used], classes * len(used) + places
        parameters = _against_first(point.reshape(-1, len(self.unit))[:, used] / unit)
        matrix = self._narrowed(used).evaluate(parameters, 2).information
        return _by_class(_by_class(matrix, unit)[wanted].T, unit)[wanted] / self.model.totals.weight


def _against_first(coefficients: Floats) -> Floats:
    """The multinomial family's parameters, from a row of coefficients for every class."""
    return (coefficients[1:] - coefficients[0]).ravel()


def _by_class(slopes: Floats, unit: Floats) -> Floats:
    """Derivatives in those parameters, along the first axis, as derivatives in a point."""
    later = slopes.reshape(-1, len(unit), slopes[0].size) / unit[:, None]
    every = np.concatenate([-later.sum(axis=0, keepdims=True), later])
    return every.reshape(-1, *slopes.shape[1:])


def centred(against_first: Floats) -> Floats:
    """From a row for each class after the first to one for every class, summing to 0."""
    every = np.concatenate([np.zeros_like(against_first[:1]), against_first])
    return every - every.mean(axis=0)
