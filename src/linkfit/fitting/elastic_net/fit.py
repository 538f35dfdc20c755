"""Fit an elastic net: at one strength, along a path, or by cross-validation.

The elastic net for three or more classes.

`glm` measures each class against the first, and a penalty on those contrasts would favour it.
Here, as in glmnet and scikit-learn, every class has slopes of its own, and all are penalised alike.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import nan

import numpy as np

from linkfit import limits
from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.model_matrix import Rows
from linkfit.engine.matrix import Matrix
from linkfit.engine.objective import Evaluation, Layout
from linkfit.engine.rank import Basis
from linkfit.errors import BoundaryWarning, LinkfitError, NotApplicableError, OptionError, listing
from linkfit.families import Family
from linkfit.fitting.elastic_net.penalty import ElasticNet, Standard
from linkfit.fitting.elastic_net.solver import Curvature, Descent
from linkfit.fitting.estimators import ELASTIC_NET, MAXIMUM_LIKELIHOOD
from linkfit.fitting.fit import Fit
from linkfit.fitting.folds import Folds, Split, fold_failure, held_out_deviance, mean_over_folds
from linkfit.fitting.maximize import Solution
from linkfit.fitting.model import Model, checked_totals
from linkfit.fitting.notes import Note
from linkfit.fitting.statistics import Coefficient, Coefficients, Statistics
from linkfit.fitting.uncertainty import Unquantified
from linkfit.messages import worded

_PATH_TOLERANCE, _FOLD_TOLERANCE = 1e-14, 1e-12


@dataclass(frozen=True)
class Trail:
    """The fits along a path, from the largest alpha down."""

    alphas: Floats
    coefficients: Floats
    """One row for each alpha, on the data's scale."""

    deviances: Floats

    @staticmethod
    def of(
        descent: Descent, alphas: int | Sequence[float] | Floats, tolerance: float = _PATH_TOLERANCE
    ) -> "Trail":
        """At these strengths; or at so many, of which the last are left off if they gain nothing.

        The rule for ending early is glmnet's.
        """
        standard, chosen = descent.standard, not isinstance(alphas, int)
        grid = _grid(descent, alphas) if isinstance(alphas, int) else np.array(alphas)
        coefficients, deviances, null = [], [], standard.origin.deviance
        for alpha in grid:
            point, deviance = descent.minimise(alpha, tolerance)
            coefficients.append(standard.coefficients(point))
            deviances.append(deviance)
            if not chosen and len(deviances) >= 5:
                explained, gained = null - deviance, deviances[-2] - deviance
                if explained > 0.999 * null or gained < 1e-5 * explained:
                    break
        return Trail(grid[: len(deviances)], np.array(coefficients), np.array(deviances))


@dataclass(frozen=True)
class Tuning:
    """A path, and the cross-validated deviance per unit of weight along it."""

    trail: Trail
    deviances: Floats
    errors: Floats
    folds: str
    """How the rows were split, in words."""

    @staticmethod
    def of(standard: Standard, penalty: ElasticNet) -> "Tuning":
        """Follow the path of all the rows, and then the same alphas without each fold."""
        model = standard.model
        folds = Folds.of(model, penalty.splitting)
        trail = Trail.of(Descent(standard, penalty.l1_ratio), penalty.alphas)
        sums = np.empty((folds.count, 1 + len(trail.alphas)))
        for fold in range(folds.count):
            try:
                rest = Standard.of(_without(model, folds, fold), standardize=penalty.standardize)
                found = Trail.of(Descent(rest, penalty.l1_ratio), trail.alphas, _FOLD_TOLERANCE)
            except LinkfitError as error:
                raise fold_failure(error, folds, fold) from error
            held_out = folds.split(fold).map(partial(Split.side, held_out=True))
            sums[fold] = held_out.sum(partial(_held_out_sums, model, found.coefficients))
        mean, errors = mean_over_folds(sums[:, 1:] / sums[:, :1], sums[:, 0])
        if not np.isfinite(mean).any():
            raise NotApplicableError(
                f"At every alpha, the {model.family.link.name} link gives some held-out row a mean "
                f"that no {model.family.name} response can have. Use another link, or give alpha."
            )
        return Tuning(trail, mean, errors, folds.description)

    def alpha(self, rule: str) -> float:
        """The alpha that ``"min"`` or ``"one_se"`` chooses."""
        best = int(self.deviances.argmin())
        allowed = self.deviances[best] + (self.errors[best] if rule == "one_se" else 0.0)
        return float(self.trail.alphas[np.argmax(self.deviances <= allowed)])


def _grid(descent: Descent, count: int) -> Floats:
    """glmnet's, which follows the gradient, unless a ridge calls for another range.

    How much a ridge shrinks depends on the information instead. Gradients have the units of the
    response, so a large response would otherwise be given only ridges that are far too strong.
    """
    standard, l1_ratio, pull = descent.standard, descent.l1_ratio, descent.strongest_pull
    if standard.start[standard.strength > 0].any():
        raise NotApplicableError(
            f"With no intercept, the {standard.model.family.link.name} link has no valid means "
            "once every slope is 0, where a path starts. Add an intercept, or list the alphas."
        )
    if not pull > 0 or standard.origin.exact:
        raise NotApplicableError(
            "Every alpha gives this model the same fit, since no column varies with the response. "
            "So there is no path to follow, and no alpha to choose."
        )
    strengths = standard.strength[standard.strength > 0]
    share = 1e-2 if standard.model.totals.observations < len(strengths) else 1e-4
    if l1_ratio == 1:
        return np.geomspace(pull, share * pull, count)
    # The alpha at which the ridge alone would halve each slope.
    halving = standard.row_information() / strengths**2 / (1 - l1_ratio)
    largest = pull / max(l1_ratio, 1e-3) if l1_ratio else 1e3 * halving.max()
    return np.geomspace(largest, share * min(largest, 10 * halving.min()), count)


def _without(model: Model, folds: Folds, fold: int) -> Model:
    """The model with the same columns, of the rows outside a fold."""
    rows = folds.split(fold).map(partial(Split.side, held_out=False))
    rows = rows.kept(lambda chunk: chunk.owned_bytes)
    totals = checked_totals(model.design, model.family, model.data, rows)
    return replace(model, rows=rows, totals=totals)


def _held_out_sums(model: Model, coefficients: Floats, rows: Rows) -> Floats:
    """The rows' weight, and then their deviance under each set of coefficients."""
    family, blocks = model.family, rows.parts["mean"]
    outcome, matrix = family.outcome_of(rows), model.matrix_kind()(blocks)
    sums = [outcome.weigh(1.0).sum()]
    for own in coefficients:
        eta = matrix.times(own) + (0.0 if blocks.offset is None else blocks.offset)
        sums.append(outcome.weigh(held_out_deviance(family, outcome, eta[None])).sum())
    return np.array(sums)


_TOLERANCE = 1e-19


@dataclass(frozen=True)
class Shrinkage:
    """What a penalised fit holds beyond an ordinary one."""

    penalty: ElasticNet
    alpha: float

    df: float
    """The effective degrees of freedom. For the lasso, the rank of the columns that it kept."""

    scales: Floats
    """Each column's standard deviation; 0 for a constant."""

    tuning: Tuning | None = None

    @property
    def description(self) -> str:
        """The penalty and its source, in a sentence or two."""
        penalty = self.penalty
        mix = f" and l1_ratio = {penalty.l1_ratio:g}" if 0 < penalty.l1_ratio < 1 else ""
        on = "standardised columns" if penalty.standardize else "the columns as they are"
        said = f"{penalty.name.capitalize()} with alpha = {self.alpha:.4g}{mix}, on {on}."
        if self.tuning is None:
            return said
        rule = "the one-standard-error rule" if penalty.rule == "one_se" else "the least deviance"
        return f"{said} Alpha was chosen by {rule}, over {self.tuning.folds}."


@dataclass(frozen=True)
class ShrunkStatistics(Statistics):
    """The measures of a fit whose coefficients cost less than a degree of freedom each."""

    df: float = field(kw_only=True)

    @property
    def parameters(self) -> float:
        """NaN, and so are AIC and BIC, which are for a maximum of the likelihood."""
        return nan

    def null_of(self, model: Model) -> Statistics:
        return super().null_of(replace(model, estimator=MAXIMUM_LIKELIHOOD))

    def _count(self, freedom: Floats) -> float:
        return self.df


def fit_penalised(model: Model, penalty: ElasticNet) -> tuple[Fit, Shrinkage]:
    """The fit at the penalty's alpha, or at the one that cross-validation chooses."""
    if model.has_smooths:
        raise OptionError(
            "s() has a penalty of its own, which does not combine with another. Use a spline of "
            "fixed size, as ns(x, 4)."
        )
    if penalty.is_tuned:
        require_memory(model, "Choosing alpha")
    with model.rows.at_work():
        standard = Standard.of(model, standardize=penalty.standardize)
        tuning = Tuning.of(standard, penalty) if penalty.is_tuned else None
        alpha = tuning.alpha(penalty.rule) if tuning else float(penalty.alpha)
        descent = Descent(standard, penalty.l1_ratio)
        point, _ = descent.minimise(alpha, _TOLERANCE)
        df = _freedom(standard, point, alpha * (1 - penalty.l1_ratio))
        shrinkage = Shrinkage(penalty, alpha, df, standard.unit * (standard.strength > 0), tuning)
        solution = _solution(standard, standard.coefficients(point), descent.iterations)
        notes = tuple(_notes(standard, point, shrinkage))
    return _penalised_fit(solution, shrinkage, notes), shrinkage


def _penalised_fit(solution: Solution, shrinkage: Shrinkage, notes: tuple[Note, ...]) -> Fit:
    """The fit whose parameters are the coefficients that the penalty left. The others are 0."""
    layout, part = solution.layout, solution.model.design.parts["mean"]
    items = tuple(Coefficient(layout.family.predictors[0], column) for column in part.columns)
    none = np.zeros(len(items), dtype=bool)
    return Fit(
        solution,
        Coefficients(items, layout.transform, none, np.zeros(len(items)), none),
        Unquantified.at(solution.parameters),
        ShrunkStatistics(solution, df=shrinkage.df),
        ELASTIC_NET,
        notes,
    )


def require_memory(model: Model, what: str) -> None:
    """For a path, which takes hundreds of passes over the rows."""
    model.rows.require_memory(
        f"{what} takes hundreds of passes over the data, so it",
        "Choose alpha on a sample that fits in memory, and give it as "
        f"{worded('a number', '--alpha')}.",
    )


def _solution(standard: Standard, coefficients: Floats, iterations: int) -> Solution:
    model = replace(standard.model, estimator=ELASTIC_NET)
    kept = np.flatnonzero((coefficients != 0) | (np.arange(len(coefficients)) == standard.free))
    layout = Layout(model.family, {"mean": Basis(len(coefficients), tuple(kept.tolist()))})
    scale = replace(standard.objective.scale, norms=standard.objective.scale.norms[kept])
    objective = replace(standard.objective, batches=model.batches(layout), scale=scale)
    return Solution(model, layout, objective, coefficients[kept], iterations)


def _freedom(standard: Standard, point: Floats, ridge: float) -> float:
    """The trace of the hat matrix of the columns in use (Zou, Hastie and Tibshirani, 2007)."""
    used = np.flatnonzero(standard.usable & ((point != 0) | (standard.strength == 0)))
    if len(used) < 2 and not ridge:
        return len(used)
    curvature = Curvature.at(standard, point, used)
    least = 1e-13 * np.maximum(curvature.diagonal, curvature.diagonal.mean() if len(used) else 0)
    freedom = curvature.freedom(np.maximum(ridge * standard.strength[used] ** 2, least))
    return freedom if ridge else round(freedom)


def _notes(standard: Standard, point: Floats, shrinkage: Shrinkage) -> Iterator[Note]:
    model, objective, penalty = standard.model, standard.objective, shrinkage.penalty
    yield from map(Note, [shrinkage.description, ELASTIC_NET.limitation])
    slack = objective.least_slack(point / standard.unit) if objective.bounded else np.inf
    if slack < 1e-5 * objective.scale.eta:
        yield Note(
            f"Some fitted means are on the edge of what the {model.family.name} family allows, so "
            f"new rows may get impossible ones. The {model.family.default_link} link has no edge.",
            BoundaryWarning,
        )
    elif penalty.l1_ratio == 1 and shrinkage.df < np.count_nonzero(point):
        yield Note(
            "Some of the columns that the lasso kept are combinations of others, so other "
            "coefficients would give the same fitted values. An l1_ratio below 1 settles that."
        )
    columns = model.design.parts["mean"].columns
    if idle := [repr(columns[j].name) for j in np.flatnonzero(~standard.usable)]:
        yield Note(f"A column that does not vary has a coefficient of 0: {listing(idle)}.")
    tuning = shrinkage.tuning
    if tuning and (invalid := np.isinf(tuning.deviances).sum()):
        yield Note(
            f"{invalid} of the alphas could not be chosen, as they give some held-out row an "
            "impossible mean. A link with no edge may do better."
        )
    elif tuning and tuning.deviances.argmin() == len(tuning.deviances) - 1:
        yield Note(
            "The cross-validated deviance is least at the smallest alpha tried, so a weaker "
            "penalty, or none, may predict better."
        )
    yield from map(Note, model.design.notes)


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
        point, _ = Descent(every, penalty.l1_ratio).minimise(
            float(penalty.alpha), _SOFTMAX_TOLERANCE
        )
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
        origin = self.origin.solution
        contrasts = origin.layout.transform @ origin.parameters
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
