"""From a model and a penalty to a `Fit` that has estimates, and no uncertainty."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import nan

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.basis import Basis
from linkfit.engine.batch import Layout
from linkfit.engine.newton import Ending, Optimum
from linkfit.engine.objective import Evaluation
from linkfit.errors import BoundaryWarning, OptionError, listing
from linkfit.fitting.coefficients import Coefficient, Coefficients
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.notes import Note
from linkfit.fitting.penalised.curvature import Curvature
from linkfit.fitting.penalised.descent import Descent
from linkfit.fitting.penalised.net import ElasticNet
from linkfit.fitting.penalised.path import Tuning
from linkfit.fitting.penalised.standard import Standard
from linkfit.fitting.penalised.unquantified import NO_INFERENCE, Unquantified
from linkfit.fitting.problem import Model, Problem
from linkfit.fitting.statistics import Statistics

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

    @property
    def exact(self) -> bool:
        return False

    def null_of(self, model: Model) -> Statistics:
        return super().null_of(replace(model, method="ml"))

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
        maximum = _maximum(standard, standard.coefficients(point), descent.iterations)
        notes = tuple(_notes(standard, point, shrinkage))
    return penalised_fit(maximum, shrinkage, notes), shrinkage


def penalised_fit(maximum: Maximum, shrinkage: Shrinkage, notes: tuple[Note, ...]) -> Fit:
    """The fit whose parameters are the coefficients that the penalty left. The others are 0."""
    layout, part = maximum.problem.layout, maximum.problem.model.design.parts["mean"]
    items = tuple(Coefficient(layout.family.predictors[0], column) for column in part.columns)
    none = np.zeros(len(items), dtype=bool)
    return Fit(
        maximum,
        Coefficients(items, layout.transform, none, np.zeros(len(items)), none),
        Unquantified.at(maximum.optimum.parameters),
        ShrunkStatistics(maximum, df=shrinkage.df),
        "penalised",
        notes,
    )


def require_memory(model: Model, what: str) -> None:
    """For a path, which takes hundreds of passes over the rows."""
    model.rows.require_memory(
        f"{what} takes hundreds of passes over the data, so it",
        "Choose alpha on a sample that fits in memory, and give it as a number.",
    )


def _maximum(standard: Standard, coefficients: Floats, iterations: int) -> Maximum:
    model = replace(standard.model, method="penalised")
    kept = np.flatnonzero((coefficients != 0) | (np.arange(len(coefficients)) == standard.free))
    layout = Layout(model.family, {"mean": Basis(len(coefficients), tuple(kept.tolist()))})
    scale = replace(standard.objective.scale, norms=standard.objective.scale.norms[kept])
    objective = replace(standard.objective, batches=model.batches(layout), scale=scale)
    unknown = Evaluation(nan)
    optimum = Optimum(coefficients[kept], unknown, Ending.CONVERGED, iterations)
    return Maximum(Problem(model, layout, objective, (), None), optimum)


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
    yield from map(Note, [shrinkage.description, NO_INFERENCE])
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
