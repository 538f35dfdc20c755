"""Fit an elastic net at one alpha, along a regularisation path, or by cross-validation.

Three or more classes have their own entry point, `fit_softmax`. `glm` measures each class against
the first, and a penalty on those contrasts would favour that class. So, as in glmnet and
scikit-learn, every class has slopes of its own, and all are penalised alike.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import nan

import numpy as np

from linkfit import limits
from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.model_matrix import Rows
from linkfit.engine.matrix import Matrix
from linkfit.engine.objective import Evaluation, ParameterLayout
from linkfit.engine.rank import ColumnBasis
from linkfit.errors import BoundaryWarning, LinkfitError, NotApplicableError, OptionError, listing
from linkfit.families import Family
from linkfit.fitting.elastic_net.penalty import ElasticNet, StandardisedProblem
from linkfit.fitting.elastic_net.solver import Curvature, ProximalNewton
from linkfit.fitting.estimators import ELASTIC_NET, MAXIMUM_LIKELIHOOD
from linkfit.fitting.fit import Fit
from linkfit.fitting.folds import Folds, Split, fold_failure, held_out_deviance, mean_over_folds
from linkfit.fitting.maximize import Solution
from linkfit.fitting.model import Model, check_response
from linkfit.fitting.notes import Note
from linkfit.fitting.statistics import Coefficient, Coefficients, Statistics
from linkfit.fitting.uncertainty import Unquantified
from linkfit.messages import worded

_PATH_TOLERANCE, _FOLD_TOLERANCE = 1e-14, 1e-12
_TOLERANCE = 1e-19
_SOFTMAX_TOLERANCE = 1e-16


@dataclass(frozen=True)
class Shrinkage:
    """The penalty of a fit, with its alpha, degrees of freedom and any cross-validation."""

    penalty: ElasticNet
    alpha: float

    df: float
    """The effective degrees of freedom. For the lasso, the rank of the columns that it kept."""

    scales: Floats
    """Each column's standard deviation; 0 for a constant."""

    tuning: "CrossValidatedPath | None" = None

    @property
    def description(self) -> str:
        """The penalty and how its alpha was chosen, in a sentence or two."""
        penalty = self.penalty
        mix = f" and l1_ratio = {penalty.l1_ratio:g}" if 0 < penalty.l1_ratio < 1 else ""
        on = "standardised columns" if penalty.standardize else "unstandardised columns"
        said = f"{penalty.name.capitalize()} with alpha = {self.alpha:.4g}{mix}, on {on}."
        if self.tuning is None:
            return said
        rule = "the one-standard-error rule" if penalty.rule == "one_se" else "the least deviance"
        return f"{said} Alpha was chosen by {rule}, over {self.tuning.folds}."


def fit_penalised(model: Model, penalty: ElasticNet) -> tuple[Fit, Shrinkage]:
    """Fit at the penalty's alpha, or at the one that cross-validation chooses."""
    if model.has_smooths:
        raise OptionError(
            "s() has a penalty of its own, which does not combine with another. Use a spline of "
            "fixed size, as ns(x, 4)."
        )
    if penalty.is_tuned:
        require_memory(model, "Choosing alpha")
    with model.rows.numerical_context():
        problem = StandardisedProblem.of(model, standardize=penalty.standardize)
        tuning = CrossValidatedPath.of(problem, penalty) if penalty.is_tuned else None
        alpha = tuning.alpha(penalty.rule) if tuning else float(penalty.alpha)
        solver = ProximalNewton(problem, penalty.l1_ratio)
        point, _ = solver.minimise(alpha, _TOLERANCE)
        df = _effective_df(problem, point, alpha * (1 - penalty.l1_ratio))
        shrinkage = Shrinkage(
            penalty, alpha, df, problem.unit * (problem.penalty_factor > 0), tuning
        )
        solution = _build_solution(problem, problem.coefficients(point), solver.iterations)
        notes = tuple(_notes(problem, point, shrinkage))
    return _build_fit(solution, shrinkage, notes), shrinkage


def require_memory(model: Model, what: str) -> None:
    """Refuse data that are not in memory, since a path takes hundreds of passes over the rows."""
    model.rows.require_memory(
        f"{what} takes hundreds of passes over the data, so it",
        "Choose alpha on a sample that fits in memory, and give it as "
        f"{worded('a number', '--alpha')}.",
    )


def _build_fit(solution: Solution, shrinkage: Shrinkage, notes: tuple[Note, ...]) -> Fit:
    """Build the fit. Its parameters are the non-zero coefficients."""
    layout, part = solution.layout, solution.model.design.parts["mean"]
    items = tuple(Coefficient(layout.family.predictors[0], column) for column in part.columns)
    none = np.zeros(len(items), dtype=bool)
    return Fit(
        solution,
        Coefficients(items, layout.transform, none, np.zeros(len(items)), none),
        Unquantified.at(solution.parameters),
        _PenalisedStatistics(solution, df=shrinkage.df),
        ELASTIC_NET,
        notes,
    )


@dataclass(frozen=True)
class _PenalisedStatistics(Statistics):
    """Fit statistics that use a penalised fit's effective degrees of freedom."""

    df: float = field(kw_only=True)

    @property
    def parameters(self) -> float:
        """NaN, and so are AIC and BIC, which need a maximum-likelihood fit."""
        return nan

    def null_of(self, model: Model) -> Statistics:
        return super().null_of(replace(model, estimator=MAXIMUM_LIKELIHOOD))

    def _count(self, freedom: Floats) -> float:
        return self.df


def _build_solution(
    problem: StandardisedProblem, coefficients: Floats, iterations: int
) -> Solution:
    """Build the solution over the selected columns and the unpenalised one."""
    model = replace(problem.model, estimator=ELASTIC_NET)
    kept = np.flatnonzero((coefficients != 0) | (np.arange(len(coefficients)) == problem.free))
    layout = ParameterLayout(
        model.family, {"mean": ColumnBasis(len(coefficients), tuple(kept.tolist()))}
    )
    scale = replace(problem.objective.scale, norms=problem.objective.scale.norms[kept])
    objective = replace(problem.objective, batches=model.batches(layout), scale=scale)
    return Solution(model, layout, objective, coefficients[kept], iterations)


def _effective_df(problem: StandardisedProblem, point: Floats, ridge: float) -> float:
    """The effective degrees of freedom (Zou, Hastie and Tibshirani, 2007).

    They are the trace of the hat matrix of the selected columns.
    """
    used = np.flatnonzero(problem.usable & ((point != 0) | (problem.penalty_factor == 0)))
    if len(used) < 2 and not ridge:
        return len(used)
    curvature = Curvature.at(problem, point, used)
    least = 1e-13 * np.maximum(curvature.diagonal, curvature.diagonal.mean() if len(used) else 0)
    df = curvature.effective_df(np.maximum(ridge * problem.penalty_factor[used] ** 2, least))
    return df if ridge else round(df)


def _notes(problem: StandardisedProblem, point: Floats, shrinkage: Shrinkage) -> Iterator[Note]:
    """The notes and warnings of a penalised fit."""
    model, objective, penalty = problem.model, problem.objective, shrinkage.penalty
    yield from map(Note, [shrinkage.description, ELASTIC_NET.limitation])
    slack = objective.least_slack(point / problem.unit) if objective.bounded else np.inf
    if slack < 1e-5 * objective.scale.eta:
        yield Note(
            f"Some fitted means are on the boundary of the {model.family.name} family's range, so "
            "predictions for new rows may fall outside it. "
            f"The {model.family.default_link} link avoids this.",
            BoundaryWarning,
        )
    elif penalty.l1_ratio == 1 and shrinkage.df < np.count_nonzero(point):
        yield Note(
            "Some of the columns that the lasso kept are linear combinations of others, so other "
            "coefficients would give the same fitted values. An l1_ratio below 1 makes the "
            "solution unique."
        )
    columns = model.design.parts["mean"].columns
    if constant := [repr(columns[j].name) for j in np.flatnonzero(~problem.usable)]:
        yield Note(f"A column that does not vary has a coefficient of 0: {listing(constant)}.")
    tuning = shrinkage.tuning
    if tuning and (invalid := np.isinf(tuning.deviances).sum()):
        yield Note(
            f"{invalid} of the alphas could not be chosen, as they give some held-out row an "
            "impossible mean. A link that keeps every mean in range may do better."
        )
    elif tuning and tuning.deviances.argmin() == len(tuning.deviances) - 1:
        yield Note(
            "The cross-validated deviance is lowest at the smallest alpha tried, so a weaker "
            "penalty, or none, may predict better."
        )
    yield from map(Note, model.design.notes)


@dataclass(frozen=True)
class RegularisationPath:
    """A regularisation path: the fits at a decreasing sequence of alphas."""

    alphas: Floats
    coefficients: Floats
    """One row for each alpha, on the data's scale."""

    deviances: Floats

    @staticmethod
    def of(
        solver: ProximalNewton,
        alphas: int | Sequence[float] | Floats,
        tolerance: float = _PATH_TOLERANCE,
    ) -> "RegularisationPath":
        """Fit the path at the given alphas, or at a given number of them.

        Given a number, the path ends early once the deviance stops falling, by glmnet's rule.
        """
        problem, chosen = solver.problem, not isinstance(alphas, int)
        grid = _alpha_grid(solver, alphas) if isinstance(alphas, int) else np.array(alphas)
        coefficients, deviances, null = [], [], problem.origin.deviance
        for alpha in grid:
            point, deviance = solver.minimise(alpha, tolerance)
            coefficients.append(problem.coefficients(point))
            deviances.append(deviance)
            if not chosen and len(deviances) >= 5:
                explained, gained = null - deviance, deviances[-2] - deviance
                if explained > 0.999 * null or gained < 1e-5 * explained:
                    break
        return RegularisationPath(
            grid[: len(deviances)], np.array(coefficients), np.array(deviances)
        )


@dataclass(frozen=True)
class CrossValidatedPath:
    """A path, and the cross-validated deviance per unit of weight along it."""

    fits: RegularisationPath
    deviances: Floats
    errors: Floats
    """The standard errors of the `deviances`."""

    folds: str
    """How the rows were split, in words."""

    @staticmethod
    def of(problem: StandardisedProblem, penalty: ElasticNet) -> "CrossValidatedPath":
        """Cross-validate: fit the path to all the rows, and then without each fold."""
        model = problem.model
        folds = Folds.of(model, penalty.splitting)
        path = RegularisationPath.of(ProximalNewton(problem, penalty.l1_ratio), penalty.alphas)
        sums = np.empty((folds.count, 1 + len(path.alphas)))
        for fold in range(folds.count):
            try:
                training = StandardisedProblem.of(
                    _drop_fold(model, folds, fold), standardize=penalty.standardize
                )
                fold_path = RegularisationPath.of(
                    ProximalNewton(training, penalty.l1_ratio), path.alphas, _FOLD_TOLERANCE
                )
            except LinkfitError as error:
                raise fold_failure(error, folds, fold) from error
            held_out = folds.split(fold).map(partial(Split.side, held_out=True))
            sums[fold] = held_out.sum(partial(_held_out_sums, model, fold_path.coefficients))
        mean, errors = mean_over_folds(sums[:, 1:] / sums[:, :1], sums[:, 0])
        if not np.isfinite(mean).any():
            raise NotApplicableError(
                f"At every alpha, the {model.family.link.name} link gives some held-out row a mean "
                f"outside the {model.family.name} family's range. Use another link, or give alpha."
            )
        return CrossValidatedPath(path, mean, errors, folds.description)

    def alpha(self, rule: str) -> float:
        """The alpha that ``"min"`` or ``"one_se"`` chooses."""
        best = int(self.deviances.argmin())
        allowed = self.deviances[best] + (self.errors[best] if rule == "one_se" else 0.0)
        return float(self.fits.alphas[np.argmax(self.deviances <= allowed)])


def _alpha_grid(solver: ProximalNewton, count: int) -> Floats:
    """Choose the alphas: glmnet's grid, based on the gradient, with its range adapted for a ridge.

    How much a ridge shrinks depends on the information instead. Gradients have the units of the
    response, so a large response would otherwise be given only ridges that are far too strong.
    """
    problem, l1_ratio, lambda_max = solver.problem, solver.l1_ratio, solver.lambda_max
    if problem.start[problem.penalty_factor > 0].any():
        raise NotApplicableError(
            f"With no intercept, the {problem.model.family.link.name} link has no valid means "
            "once every slope is 0, where a path starts. Add an intercept, or list the alphas."
        )
    if not lambda_max > 0 or problem.origin.exact:
        raise NotApplicableError(
            "Every alpha gives this model the same fit, since no column varies with the response. "
            "So there is no path to follow, and no alpha to choose."
        )
    factors = problem.penalty_factor[problem.penalty_factor > 0]
    share = 1e-2 if problem.model.totals.observations < len(factors) else 1e-4
    if l1_ratio == 1:
        return np.geomspace(lambda_max, share * lambda_max, count)
    # The alpha at which the ridge alone would halve each slope.
    halving = problem.row_information() / factors**2 / (1 - l1_ratio)
    largest = lambda_max / max(l1_ratio, 1e-3) if l1_ratio else 1e3 * halving.max()
    return np.geomspace(largest, share * min(largest, 10 * halving.min()), count)


def _drop_fold(model: Model, folds: Folds, fold: int) -> Model:
    """Drop one fold's rows from a model, keeping the same columns."""
    rows = folds.split(fold).map(partial(Split.side, held_out=False))
    rows = rows.cached(lambda chunk: chunk.owned_bytes)
    totals = check_response(model.design, model.family, model.data, rows)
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


@dataclass(frozen=True)
class Softmax:
    """A penalised multinomial model, with only what predictions need."""

    design: Design
    family: Family
    matrix_kind: type[Matrix]

    coefficients: Floats
    """A row for each class, and a column for each of the design's."""

    def eta(self, table: TableChunk) -> Floats:
        """The log-odds of each class against the first."""
        width = self.coefficients.shape[1]
        layout = ParameterLayout(self.family, {"mean": ColumnBasis(width, tuple(range(width)))})
        batch = layout.batch(self.design.new_rows(table), self.matrix_kind)
        return batch.eta(_to_contrasts(self.coefficients))


def fit_softmax(model: Model, penalty: ElasticNet) -> Softmax:
    """Fit a multinomial elastic net, minimising the objective that `ElasticNet` states."""
    if penalty.is_tuned or model.has_smooths:
        raise OptionError(
            "With three or more classes, a penalty takes neither alpha='cv' nor s(). Choose alpha "
            "with GridSearchCV, and use a spline of fixed size, as ns(x, 4)."
        )
    part, classes = model.design.parts["mean"], len(model.family.predictors) + 1
    limits.check(
        part.width * classes, limits.COEFFICIENTS, "The classes have {} coefficients in all"
    )
    with model.rows.numerical_context():
        single = StandardisedProblem.of(model, standardize=penalty.standardize)
        stacked = replace(
            _MultinomialProblem(**vars(single)),
            penalty_factor=np.tile(single.penalty_factor, classes),
        )
        point, _ = ProximalNewton(stacked, penalty.l1_ratio).minimise(
            float(penalty.alpha), _SOFTMAX_TOLERANCE
        )
    coefficients = np.array([single.coefficients(own) for own in point.reshape(classes, -1)])
    if part.intercept:
        coefficients[:, 0] -= coefficients[:, 0].mean()
    return Softmax(model.design, model.family, model.matrix_kind(), coefficients)


@dataclass(frozen=True)
class _MultinomialProblem(StandardisedProblem):
    """The standardised multinomial problem. A point lists the coefficients class by class.

    Adding one number to a column in every class changes no probability, so the information is
    singular. The damping of `ProximalNewton` allows for that, as it does for duplicate columns.
    """

    @property
    def usable(self) -> Booleans:
        return (self.penalty_factor > 0) | (
            np.arange(len(self.penalty_factor)) % len(self.unit) == self.free
        )

    @property
    def start(self) -> Floats:
        origin = self.origin.solution
        contrasts = origin.layout.transform @ origin.parameters
        return (centre_classes(contrasts.reshape(-1, len(self.unit))) * self.unit).ravel()

    def evaluate(self, point: Floats) -> Evaluation:
        parameters = _to_contrasts(point.reshape(-1, len(self.unit)) / self.unit)
        found, weight = self.objective.evaluate(parameters, 1), self.model.totals.weight
        if not found.feasible:
            return found
        gradient = _to_class_derivatives(found.gradient, self.unit) / weight
        return replace(found, value=found.value / weight, gradient=gradient)

    def information(self, point: Floats, columns: Integers, *, fisher: bool) -> Floats:
        classes, own = np.divmod(columns, len(self.unit))
        used, places = np.unique(own, return_inverse=True)
        unit, wanted = self.unit[used], classes * len(used) + places
        parameters = _to_contrasts(point.reshape(-1, len(self.unit))[:, used] / unit)
        matrix = self._restrict(used).evaluate(parameters, 2).information
        return (
            _to_class_derivatives(_to_class_derivatives(matrix, unit)[wanted].T, unit)[wanted]
            / self.model.totals.weight
        )


def _to_contrasts(coefficients: Floats) -> Floats:
    """Convert a row of coefficients for every class to contrasts with the first class."""
    return (coefficients[1:] - coefficients[0]).ravel()


def _to_class_derivatives(slopes: Floats, unit: Floats) -> Floats:
    """Convert derivatives in the contrasts, along the first axis, to derivatives in a point."""
    later = slopes.reshape(-1, len(unit), slopes[0].size) / unit[:, None]
    every = np.concatenate([-later.sum(axis=0, keepdims=True), later])
    return every.reshape(-1, *slopes.shape[1:])


def centre_classes(against_first: Floats) -> Floats:
    """Convert contrasts with the first class to a row for every class, summing to 0."""
    every = np.concatenate([np.zeros_like(against_first[:1]), against_first])
    return every - every.mean(axis=0)
