"""A fit's coefficients, and its deviance, likelihood and degrees of freedom."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf, log, nan
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.design.design import Design
from linkfit.design.model_matrix import ColumnInfo, Rows, Term
from linkfit.engine.objective import ParameterLayout, RowBatch
from linkfit.engine.optimize import factor_information
from linkfit.errors import ConvergenceError
from linkfit.families import ExponentialFamily, NegativeBinomial, Predictor
from linkfit.fitting.maximize import Maximum, Solution, maximise
from linkfit.fitting.model import Model
from linkfit.fitting.penalties import SmoothingPenalty, roughness_of
from linkfit.fitting.problem import build_problem
from linkfit.fitting.uncertainty import Estimates, NormalApproximation, Quantity, Uncertainty


class NullDeviance(NamedTuple):
    """The deviance and residual degrees of freedom of the null model."""

    deviance: float
    df_resid: float


class NamedStatistic(NamedTuple):
    """A number that describes a whole fit, as a row under its estimates in a table."""

    key: str
    """Its name in `table`'s ``statistics=``. Several rows may share one."""

    label: str
    value: float
    decimals: int | None = None
    """0 for a count. By default it is rounded as an estimate is."""


@dataclass(frozen=True)
class Statistics:
    """Deviances, likelihood and degrees of freedom, as R defines them."""

    solution: Solution

    maximum: Maximum | None = None
    """If the estimates maximise an objective."""

    design_df: float | None = None
    """For a survey, primary sampling units minus strata. Survey weights give no likelihood."""

    @property
    def is_survey(self) -> bool:
        """Whether the fit has a survey's design, so that its weights are sampling weights."""
        return self.design_df is not None

    @property
    def nobs(self) -> int:
        """The rows of positive weight, each as often as its frequency says.

        The weights of classes count cases, as they do for ``polr`` and ``multinom``.
        """
        model = self.solution.model
        cases = model.family.kind.is_categorical and not self.is_survey
        return round(model.totals.weight if cases else model.totals.observations)

    @property
    def roughness(self) -> SmoothingPenalty | None:
        """The penalty on the smooths, if there are any."""
        return roughness_of(self.solution.objective)

    @cached_attribute
    def effective_df(self) -> tuple[Floats, Floats]:
        """Each parameter's effective and reference degrees of freedom: 1 unless it is penalised."""
        if self.roughness is None or self.maximum is None:
            return (np.ones(self.solution.layout.size),) * 2
        with self.solution.model.rows.numerical_context():
            return self.roughness.effective_df(self.maximum.covariance_factor())

    @property
    def parameters(self) -> float:
        """The parameters that AIC charges for. A smooth costs its reference degrees of freedom."""
        family = self.solution.objective.family
        others = len(family.estimates) or family.estimates_dispersion
        return self._count(self.effective_df[1]) + others

    @property
    def coefficients(self) -> float:
        """The number of estimated coefficients; with smooths, their effective number."""
        predictors = self.solution.layout.family.predictors
        return self._count(self.effective_df[0]) - sum(
            predictor.nuisance for predictor in predictors
        )

    @property
    def df_resid(self) -> float:
        """Observations less coefficients; for a survey, as ``svyglm`` counts them."""
        return self._total_df - self.coefficients

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit, at a dispersion of 1."""
        return self._deviance_and_pearson[0]

    @property
    def pearson(self) -> float:
        """The sum of squared Pearson residuals; NaN for classes."""
        return self._deviance_and_pearson[1]

    @property
    def dispersion(self) -> float:
        """1 where the family fixes it, and otherwise Pearson's estimate, or Fletcher's."""
        if not self.solution.objective.family.estimates_dispersion:
            return 1.0
        df = self.nobs - self._count(self.effective_df[0])
        return self.pearson / df / (1 + self._fletcher_correction) if df > 0 else nan

    @property
    def exact(self) -> bool:
        """Whether the residuals are only rounding error, so that standard errors mean nothing."""
        if not self.solution.model.family.estimates_dispersion or self.solution.boundary:
            return False
        if self.maximum is None:
            return False
        optimum = self.maximum.optimum
        sizes = np.abs(optimum.parameters) + self.solution.objective.scale.eta / self.nobs
        if self.roughness:
            sizes *= self.roughness.diagonal == 0
        return bool(self.pearson <= 1e-28 * sizes @ np.abs(optimum.evaluation.information) @ sizes)

    @cached_attribute
    def loglik(self) -> float:
        """The log-likelihood with all its constants; NaN for a quasi family."""
        objective, totals = self.solution.objective, self.solution.model.totals
        family = objective.family
        if not family.has_likelihood or self.is_survey:
            return nan
        dispersion = 1.0
        if family.estimates_dispersion:
            if self.exact or self.deviance == 0:
                return inf
            dispersion = family.likelihood_dispersion(self.deviance, self.nobs, totals.weight)

        def total(batch: RowBatch) -> float:
            outcome, eta = batch.outcome, self.solution.eta(batch)
            return outcome.total(family.log_likelihood(outcome, eta, np.float64(dispersion)))

        return objective.batches.sum(total)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's information criterion."""
        return log(self.nobs) * self.parameters - 2 * self.loglik

    @cached_attribute
    def null(self) -> NullDeviance:
        """The deviance and degrees of freedom of the model with only intercepts and offsets."""
        model = self.solution.conditional_model()
        model = model.with_intercept_alone() if model.design.absorbed else model
        if (deviance := _deviance_at_average(model)) is not None:
            return NullDeviance(deviance, self._total_df - 1)
        try:
            fitted = self.null_of(model)
        except ConvergenceError:
            if model.design.parts["mean"].intercept:
                raise
            return NullDeviance(nan, self._total_df)  # a predictor of 0 gives no valid mean
        comparable = self.solution.model.family.has_comparable_deviances
        return NullDeviance(fitted.deviance if comparable else nan, fitted.df_resid)

    def null_of(self, model: Model) -> "Statistics":
        """Fit the null model to any rows. A nuisance constant keeps its value in this fit."""
        intercepts = {name: range(part.intercept) for name, part in model.design.parts.items()}
        model = replace(model, family=self.solution.conditional_model().family)
        with model.rows.numerical_context():
            maximum = maximise(build_problem(model, intercepts))
        return Statistics(maximum.solution, maximum, self.design_df)

    @property
    def _total_df(self) -> float:
        return self.nobs if self.design_df is None else self.design_df + 1

    def _count(self, effective_df: Floats) -> float:
        return float(effective_df.sum()) if self.roughness else len(effective_df)

    @cached_attribute
    def _fletcher_correction(self) -> float:
        """Fletcher's (2012) correction to Pearson's dispersion, which mgcv makes."""
        objective, family = self.solution.objective, self.solution.objective.family
        if self.roughness is None or not isinstance(family, ExponentialFamily):
            return 0.0

        def total(batch: RowBatch) -> float:
            mean = family.mean(self.solution.eta(batch))
            residuals, copies = batch.outcome.y - mean, batch.outcome.copies
            rows = residuals * family.variance_slope(mean) / family.variance(mean)
            return float(np.sum(copies * rows, where=(copies > 0) & np.isfinite(rows)))

        return max(objective.batches.sum(total) / self.nobs, -0.9)

    @cached_attribute
    def _deviance_and_pearson(self) -> tuple[float, float]:
        objective = self.solution.objective
        if self.maximum and (squares := _residual_sum_of_squares(self.maximum)) is not None:
            return squares, squares

        def sums(batch: RowBatch) -> np.ndarray:
            eta, outcome = self.solution.eta(batch), batch.outcome
            deviance = objective.family.unit_deviance(outcome, eta)
            classes = objective.family.kind.is_categorical
            pearson = nan if classes else objective.family.pearson(outcome, eta) ** 2
            return np.array([outcome.weigh(deviance).sum(), outcome.weigh(pearson).sum()])

        deviance, pearson = objective.batches.sum(sums)
        return float(deviance), float(pearson)


@dataclass(frozen=True)
class StoredStatistics(Statistics):
    """Statistics that are given, as a file's or a pooled fit's are. Others come from the rows."""

    nobs: int = 0
    df_resid: float = nan
    coefficients: float = nan
    parameters: float = nan
    deviance: float = nan
    pearson: float = nan
    dispersion: float = nan
    loglik: float = nan
    exact: bool = False


def model_based_uncertainty(maximum: Maximum, statistics: Statistics) -> NormalApproximation:
    """The model-based covariance: the inverse information times the dispersion."""
    family = maximum.objective.family
    df = statistics.df_resid if family.estimates_dispersion else inf
    root = maximum.covariance_factor() * statistics.dispersion**0.5
    return NormalApproximation(maximum.optimum.parameters, root, df, df)


def _residual_sum_of_squares(maximum: Maximum) -> float | None:
    """A linear model's residual sum of squares from the last Newton pass, if that is accurate."""
    objective, last = maximum.objective, maximum.optimum.evaluation
    if not objective.family.is_linear:
        return None
    if (
        objective.penalty
        or not maximum.problem.model.estimator.is_plain
        or last.information.ndim < 2
    ):
        return None
    if (
        factor := factor_information(objective, last.information)
    ) is None or objective.constraints is not None:
        return None
    gain = float(factor.solve(last.gradient) @ last.gradient)
    return -2 * last.value - gain if gain < -1e-6 * last.value else None


def _deviance_at_average(model: Model) -> float | None:
    """The null deviance in one pass, if the null model's mean is known to be the average."""
    family, part = model.family, model.design.parts["mean"]
    plain = isinstance(family, ExponentialFamily | NegativeBinomial) and not family.takes_event
    if not (plain and part.intercept) or part.has_offset or model.estimator.reduces_bias:
        return None
    with np.errstate(all="ignore"):
        (eta,) = family.link.link(np.array([model.totals.average]))
    if len(family.predictors) > 1 or not family.bounds[0] < eta < family.bounds[1]:
        return None

    def deviance(rows: Rows) -> float:
        outcome = model.family.outcome_of(rows)
        return outcome.weigh(family.unit_deviance(outcome, np.full((1, len(outcome.y)), eta))).sum()

    return float(model.rows.sum(deviance))


def is_binary(model: Model) -> bool:
    """Whether every response is 0 or 1. Where it is not, the first chunk mostly shows it."""

    def other(rows: Rows) -> bool:
        return not model.family.outcome_of(rows).binary

    return not (model.rows.ask(other) or any(model.rows.each(other)))


class Coefficient(NamedTuple):
    """What one coefficient multiplies, and in which predictor."""

    predictor: Predictor
    column: ColumnInfo

    @property
    def name(self) -> str:
        """Such as ``age`` or ``zero~age``."""
        prefix = self.predictor.name
        return f"{prefix}~{self.column.name}" if prefix else self.column.name

    def term_in(self, design: Design) -> Term | None:
        """The term that it belongs to; None for an intercept or a threshold."""
        part, term = self.predictor.part, self.column.term
        return None if part is None or term is None else design.parts[part].terms[term]


@dataclass(frozen=True)
class Coefficients:
    """Every coefficient of a fit, in the order in which they are reported."""

    items: tuple[Coefficient, ...]

    combinations: Floats
    """Row ``i`` takes the working parameters to coefficient ``i``."""

    aliased: Booleans

    limit_value: Floats
    """0 for a finite estimate; otherwise -inf or inf (separated), or NaN (undetermined)."""

    pinned: Booleans
    """Which have no standard error: those fixed by a bound, or by one row or cluster alone."""

    @staticmethod
    def of(solution: Solution) -> "Coefficients":
        """The coefficients at a solution."""
        items, combinations = reported_coefficients(solution.layout, solution.model.design)
        return Coefficients.at(solution, items, combinations)

    @staticmethod
    def at(solution: Solution, items: list[Coefficient], combinations: Floats) -> "Coefficients":
        """Any linear combinations of the parameters, taken as coefficients."""
        aliased, norms = np.count_nonzero(combinations, axis=1) == 0, solution.objective.scale.norms
        limit_value, pinned = np.where(aliased, nan, 0.0), np.zeros_like(aliased)
        if solution.separation:
            limit_value += solution.limit_signs(combinations)
            limit_value[limit_value != 0] *= inf
        if (face := solution.boundary_face()) is not None:
            free_norms = np.linalg.norm(combinations @ face, axis=1)
            pinned = free_norms < 1e-9 * np.linalg.norm(combinations / norms, axis=1)
        return Coefficients(tuple(items), combinations, aliased, limit_value, pinned)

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
        return self.limit_value == 0

    @property
    def have_std_errors(self) -> Booleans:
        """Which also have a standard error."""
        return self.finite & ~self.pinned

    @property
    def quantity(self) -> Quantity:
        """The finite parts of the coefficients, as a function of the parameters."""
        return Quantity.linear(self.combinations)

    def estimates(self, uncertainty: Uncertainty, level: float = 0.95) -> Estimates:
        """Each coefficient with any standard error and Wald or credible interval."""
        estimate, *precision = uncertainty.summarise(self.quantity, level)
        usable = self.have_std_errors
        return Estimates(
            np.where(self.finite, estimate, self.limit_value),
            *(np.where(usable, s, nan) for s in precision),
        )

    def covariance(self, uncertainty: Uncertainty) -> Floats:
        """The covariance matrix, with NaN for the coefficients that have no standard error."""
        usable = self.have_std_errors
        return np.where(np.outer(usable, usable), uncertainty.covariance(self.quantity), nan)


def reported_coefficients(
    layout: ParameterLayout, design: Design
) -> tuple[list[Coefficient], Floats]:
    """List the coefficients by predictor, thresholds last, with the map from the parameters."""
    transform, start = layout.transform, 0
    items, rows, thresholds, threshold_rows = [], [], [], []
    for predictor in layout.family.predictors:
        part = predictor.part
        columns = design.parts[part].columns if part else ()
        block = transform[start : start + len(columns)]
        start = start + (len(columns) if part else 1)
        if predictor.threshold:  # it is measured from the first predictor's intercept
            thresholds.append(
                Coefficient(Predictor("", None), ColumnInfo(predictor.threshold, None))
            )
            threshold_rows.append((0 if part else transform[start - 1]) - transform[:1])
            columns, block = columns[1:], block[1:]
        items += [Coefficient(predictor, column) for column in columns]
        rows.append(block)
    return items + thresholds, np.vstack(rows + threshold_rows)
