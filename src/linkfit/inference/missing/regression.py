"""The regression behind one column's imputations, whose parameters are drawn anew each time.

It is any family's likelihood with a weak ridge, so that separation and collinear columns do no
harm. Coefficients are drawn from the normal approximation to their posterior, and any random
effects by a Gibbs step. Matrices have a row for each predictor, and a column for each observation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.engine.linalg import Cholesky, factorise
from linkfit.engine.objective import INFEASIBLE, Evaluation, ProblemScale
from linkfit.engine.optimize import newton
from linkfit.families import Family
from linkfit.families.outcome import Outcome

_RIDGE = 2.5**-2  # a prior sd of 2.5, for standardised predictors
_SD_GRID = np.geomspace(0.01, 3, 64)


class EffectColumn(NamedTuple):
    """One random effect for each group, and what it multiplies in each row."""

    codes: Integers
    size: int
    values: Floats

    def totals(self, by_row: Floats, power: int = 1) -> Floats:
        """Each group's sum of something, times a power of the `values`."""
        return np.asarray(np.bincount(self.codes, by_row * self.values**power, self.size), float)


class Regressors(NamedTuple):
    """What a regression reads of some rows. The first of ``columns`` is the intercept."""

    columns: Floats
    effects: Sequence[EffectColumn] = ()
    offset: Floats | None = None

    def take(self, rows: Integers) -> "Regressors":
        """Select rows."""
        effects = [EffectColumn(e.codes[rows], e.size, e.values[rows]) for e in self.effects]
        offset = None if self.offset is None else self.offset[rows]
        return Regressors(self.columns.take(rows, axis=1), effects, offset)


@dataclass
class DrawnRegression:
    """One chain's latest estimate and draw of a regression."""

    family: Family
    estimate: Floats = field(default_factory=lambda: np.zeros(0))
    drawn: Floats = field(default_factory=lambda: np.zeros(0))
    dispersion: float = 1.0

    effects: dict[tuple[int, int], tuple[Floats, float]] = field(default_factory=dict)
    """By linear predictor and `EffectColumn`: the drawn effects, and their variance."""

    def draw(self, x: Regressors, outcome: Outcome, generator: np.random.Generator) -> None:
        """Fit to these rows from the last estimate, and draw all the parameters."""
        if not len(self.estimate):
            self.estimate = self._start(x, outcome)
            if x.effects:
                self._draw_coefficients(x, outcome, generator)
        for k, predictor in enumerate(self.family.predictors):
            for j in range(len(x.effects) * (predictor.part == "mean")):
                self._draw_effects(x, outcome, k, j, generator)
        self._draw_coefficients(x, outcome, generator)

    def eta(self, x: Regressors, parameters: Floats | None = None) -> Floats:
        """The linear predictors with the drawn effects; by default, at the drawn coefficients."""
        likelihood = _RidgeLikelihood(self.family, x.columns, self._offsets(x))
        return likelihood.eta(self.drawn if parameters is None else parameters)

    def log_density(
        self, x: Regressors, outcome: Outcome, units: EffectColumn | None = None
    ) -> Floats:
        """The log-likelihood under the draw: of each row, or of each of some groups.

        The effects of those groups are integrated out, by Laplace's method. Otherwise they would
        have absorbed whatever is wrong in a group's present values.
        """
        rows = self.family.derivatives(outcome, self.eta(x), 2 if units else 0)
        total = outcome.weigh(rows.value) / self.dispersion
        if units is None:
            return total
        total = units.totals(total)
        own = [(k, j) for k, j in self.effects if np.array_equal(x.effects[j].codes, units.codes)]
        scores, curvatures = (
            np.zeros((units.size, len(own))),
            np.zeros((units.size, *[len(own)] * 2)),
        )
        for a, (k, j) in enumerate(own):
            (effects, variance), column = self.effects[k, j], x.effects[j]
            scores[:, a] = column.totals(outcome.weigh(rows.score[k])) / self.dispersion
            scores[:, a], curvatures[:, a, a] = scores[:, a] - effects / variance, 1 / variance
            for b, (other, i) in enumerate(own):
                weights = outcome.weigh(rows.information.get((min(k, other), max(k, other)), 0.0))
                curvatures[:, a, b] += (
                    column.totals(weights * x.effects[i].values) / self.dispersion
                )
        steps = np.linalg.solve(curvatures, scores[:, :, None])[:, :, 0]
        return total + ((scores * steps).sum(axis=1) - np.linalg.slogdet(curvatures)[1]) / 2

    def _start(self, x: Regressors, outcome: Outcome) -> Floats:
        average = float(np.average(outcome.y, weights=outcome.weight))
        constants = (self.family.starts(outcome, average)[-1] - self._offsets(x)).mean(axis=1)
        widths = (len(x.columns) if each.part else 1 for each in self.family.predictors)
        return np.hstack([np.eye(1, n)[0] * c for n, c in zip(widths, constants, strict=True)])

    def _offsets(self, x: Regressors) -> Floats:
        offsets = np.zeros((len(self.family.predictors), x.columns.shape[1]))
        if x.offset is not None:
            offsets[0] = x.offset
        for (k, j), (effects, _) in self.effects.items():
            offsets[k] += effects[x.effects[j].codes] * x.effects[j].values
        return offsets

    def _draw_coefficients(
        self, x: Regressors, outcome: Outcome, generator: np.random.Generator
    ) -> None:
        likelihood = _RidgeLikelihood(self.family, x.columns, self._offsets(x), outcome)
        self.estimate, factor = likelihood.maximise(self.estimate, partial(self._start, x, outcome))
        if self.family.estimates_dispersion:
            pearson = self.family.pearson(outcome, likelihood.eta(self.estimate))
            df = max(len(pearson) - len(self.estimate), 1)
            self.dispersion = max(outcome.weigh(pearson**2).sum() / generator.chisquare(df), 1e-300)
        root = factor.inverse_root() * self.dispersion**0.5
        self.drawn = self.estimate + root @ generator.standard_normal(len(root))

    def _draw_effects(
        self, x: Regressors, outcome: Outcome, k: int, j: int, generator: np.random.Generator
    ) -> None:
        """Draw a variance with its effects integrated out, under a flat prior; and then those."""
        column, rows = x.effects[j], self.family.derivatives(outcome, self.eta(x), 2)
        score, precision = (
            np.nan_to_num(column.totals(outcome.weigh(each), power) / self.dispersion)
            for power, each in enumerate([rows.score[k], np.maximum(rows.information[k, k], 0)], 1)
        )
        pull = score + precision * self.effects.get((k, j), (0.0,))[0]
        seen = precision > 1e-8 * precision.max()
        spread = np.sum(pull[seen] ** 2 / precision[seen]) / precision.sum()
        sds = _SD_GRID * (spread if spread > 0 else 1.0) ** 0.5 * generator.uniform(0.95, 1.05)
        posterior = precision + sds[:, None] ** -2
        weights = (pull**2 / posterior - np.log(posterior * sds[:, None] ** 2)).sum(axis=1) / 2
        choice = choose((weights + np.log(sds))[:, None], generator)[0]
        noise = generator.standard_normal(column.size) * posterior[choice] ** 0.5
        self.effects[k, j] = (pull + noise) / posterior[choice], float(sds[choice] ** 2)


def choose(log_weights: Floats, generator: np.random.Generator) -> Integers:
    """For each column, draw the index of a row in proportion to its weight. NaN is never drawn."""
    return np.fmax(log_weights + generator.gumbel(size=log_weights.shape), -np.inf).argmax(axis=0)


@dataclass(frozen=True)
class _RidgeLikelihood:
    """The `Objective` of a family in which every formula has the same dense columns."""

    family: Family
    columns: Floats
    offsets: Floats
    outcome: Outcome | None = None

    free: ClassVar[None] = None
    bounded: ClassVar[bool] = False
    barrier: ClassVar[float] = 0.0
    has_fisher: ClassVar[bool] = False

    @property
    def scale(self) -> ProblemScale:
        rows, size = self.columns.shape[1], sum(map(len, self._matrices))
        return ProblemScale(np.full(size, rows**0.5), rows, 1.0)

    def eta(self, parameters: Floats) -> Floats:
        eta, start = self.offsets.copy(), 0
        for own, matrix in zip(eta, self._matrices, strict=True):
            own += parameters[start : (start := start + len(matrix))] @ matrix
        return eta

    def maximise(self, start: Floats, afresh: Callable[[], Floats]) -> tuple[Floats, Cholesky]:
        """The estimates, to well within their sampling error, and a factor of the information."""
        assert self.outcome is not None
        if self.family.is_linear:
            ridge = np.diag(np.arange(len(start)).clip(0, 1) * _RIDGE)
            factor = factorise(self.columns @ self.columns.T + ridge)
            return factor.solve(self.columns @ (self.outcome.y - self.offsets[0])), factor
        found = newton(self, start, ignore_divergence=True, rough=True)
        if not found.evaluation.feasible:  # new values of the other columns ruled that start out
            found = newton(self, afresh(), ignore_divergence=True, rough=True)
        return found.parameters, factorise(found.evaluation.information)

    def evaluate(self, parameters: Floats, order: int, *, fisher: bool = False) -> Evaluation:
        assert self.outcome is not None
        weigh, matrices = self.outcome.weigh, self._matrices
        rows = self.family.derivatives(self.outcome, self.eta(parameters), 2)
        ends = np.cumsum([0, *map(len, matrices)]).tolist()
        ridge = np.full(len(parameters), _RIDGE)
        ridge[ends[:-1]] = 0.01  # so that a shape cannot run away
        ridge[0] = 0
        information = np.diag(ridge)
        for (j, k), weight in rows.information.items():
            block = (matrices[j] * weigh(weight)) @ matrices[k].T
            information[ends[j] : ends[j + 1], ends[k] : ends[k + 1]] += block
            if j != k:
                information[ends[k] : ends[k + 1], ends[j] : ends[j + 1]] += block.T
        scores = [matrix @ weigh(s) for matrix, s in zip(matrices, rows.score, strict=True)]
        value = float(weigh(rows.value).sum() - ridge @ parameters**2 / 2)
        found = Evaluation(value, np.concatenate(scores) - ridge * parameters, information)
        return found if found.feasible else INFEASIBLE

    @property
    def _matrices(self) -> list[Floats]:
        return [self.columns if each.part else self.columns[:1] for each in self.family.predictors]
