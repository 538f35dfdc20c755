"""A fitted model as every tool sees it, and fitting one by maximum likelihood."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from math import nan
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design, mask_unusable
from linkfit.engine.objective import ParameterLayout, ProblemScale, RowBatch
from linkfit.errors import (
    MissingRowsError,
    NotApplicableError,
    OptionError,
    check_choice,
    type_name,
)
from linkfit.families import Family
from linkfit.fitting.estimators import FIRTH, REML, Capability, Estimator
from linkfit.fitting.maximize import Maximum, Solution, maximise
from linkfit.fitting.model import Model, check_not_degenerate
from linkfit.fitting.notes import Note, notes_on
from linkfit.fitting.penalties import check_firth, roughness_of
from linkfit.fitting.problem import build_problem
from linkfit.fitting.reml import fit_reml
from linkfit.fitting.separation.outline import prepare_prediction
from linkfit.fitting.statistics import (
    Coefficients,
    NamedStatistic,
    Statistics,
    model_based_uncertainty,
)
from linkfit.fitting.uncertainty import (
    DrawBlock,
    Draws,
    NormalApproximation,
    Uncertainty,
    mean_of_draws,
)
from linkfit.formatting import capitalise
from linkfit.messages import unwanted

if TYPE_CHECKING:
    from linkfit.fitting.absorbed.effects import AbsorbedEffects
    from linkfit.fitting.gee.fit import WorkingCorrelation
    from linkfit.fitting.mixed.effects import RandomEffects

T = TypeVar("T")


class SavedResults(NamedTuple):
    """The saved results of a model that was loaded without its data."""

    results: Mapping[Hashable, Any]
    """Results that needed the data, under the keys that tools give `Fit.cached`."""

    text: str
    """The whole file, which is what saving the model again writes."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Estimates and their uncertainty, with what their estimator allows tools to do.

    Both are held in the working parameters, where arithmetic is well conditioned.
    `coefficients` has the linear map from those to what users see.
    """

    solution: Solution
    coefficients: Coefficients
    uncertainty: Uncertainty
    statistics: Statistics
    estimator: Estimator
    notes: tuple[Note, ...] = ()

    maximum: Maximum | None = None
    """If the estimates maximise a likelihood whose rows are at hand. Tools use `likelihood`."""

    errors: object = None
    """The robust or survey covariance, if one replaces the model's. Its ``str`` describes it."""

    record: SavedResults | None = None
    """For a model that was loaded without its rows."""

    random: "RandomEffects | None" = None
    """For a mixed model. Its fitted rows are then conditional on these effects."""

    working: "WorkingCorrelation | None" = None
    """For a fit by estimating equations."""

    absorbed: "AbsorbedEffects | None" = None
    """The estimates of the effects after the formula's bar."""

    fits: tuple["Fit", ...] = ()
    """If it pools the fits of several completed tables, those. It then has no rows of its own."""

    def __getstate__(self) -> dict[str, Any]:
        return self.as_fields()

    def as_fields(self) -> dict[str, Any]:
        """The fields by name, without anything that has been cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def method(self) -> str:
        """The name of the estimator."""
        return self.estimator.name

    @property
    def model(self) -> Model:
        """The family, the design and the rows."""
        return self.solution.model

    @property
    def family(self) -> Family:
        """The family of the response."""
        return self.model.family

    @property
    def design(self) -> Design:
        """How raw columns become model matrices."""
        return self.model.design

    @property
    def layout(self) -> ParameterLayout:
        """Which parameters belong to which predictor."""
        return self.solution.layout

    @property
    def scale(self) -> ProblemScale:
        """The sizes of the columns and predictors, by which tolerances are judged."""
        return self.solution.objective.scale

    @property
    def parameters(self) -> Floats:
        """The estimates of the working parameters."""
        return self.uncertainty.centre

    def can(self, capability: Capability) -> bool:
        """Whether the estimator gives what a tool needs."""
        return capability in self.estimator.capabilities

    def require(self, capability: Capability, tool: str, instead: str | None = None) -> None:
        """Raise an error, with the reason and a remedy, unless the estimator has a capability."""
        if not self.can(capability):
            self.estimator.refuse(capability, tool, instead)

    def require_predictions(self) -> None:
        """Raise an error if the fit has no intercepts with which to predict."""
        if self.estimator.is_conditional:
            self.require("maximum", "A prediction, or anything made from one,")

    @property
    def likelihood(self) -> Maximum:
        """The likelihood at its maximum, for tools that profile, refit or differentiate it."""
        if not self.estimator.is_conditional:  # which can be profiled, though not row by row
            self.require("maximum", "This")
        if self.maximum is None:
            raise MissingRowsError
        return self.maximum

    @property
    def peak(self) -> Maximum:
        """The `likelihood`, for tools that need only its value and curvature at the maximum.

        With absorbed effects those are right, though it holds the effects at their estimates.
        """
        if not self.absorbed:
            return self.likelihood
        if self.statistics.maximum is None:
            raise MissingRowsError
        return self.statistics.maximum

    def covariance_factor(self) -> Floats:
        """A square root of the inverse information at a dispersion of 1: a sandwich's bread."""
        if self.working and self.working.equations:
            return self.working.equations.regress()[0]
        return self.peak.covariance_factor()

    @property
    def has_rows(self) -> bool:
        """False for a model that was loaded without its data."""
        return self.record is None

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return ``compute()`` the first time, and the same result afterwards or from the file."""
        if key not in self._cache:
            self._cache[key] = compute()
        found: T = self._cache[key]
        return found

    def is_cached(self, key: Hashable) -> bool:
        """Whether `cached` has this result already."""
        return key in self._cache

    @cached_attribute
    def _cache(self) -> dict[Hashable, Any]:
        return dict(self.record.results) if self.record else {}

    @property
    def normal(self) -> NormalApproximation:
        """The normal approximation, on which joint tests rest. A posterior has none."""
        normal = getattr(self.uncertainty, "normal", self.uncertainty)
        assert isinstance(normal, NormalApproximation)
        return normal

    @property
    def sample(self) -> Draws | None:
        """The posterior or bootstrap draws, or None if the fit has none."""
        return self.uncertainty if isinstance(self.uncertainty, Draws) else None

    def coefficient_diagnostics(self) -> dict[str, Floats]:
        """Table columns of convergence diagnostics for the coefficients' draws, if any."""
        return {}

    @property
    def is_linear(self) -> bool:
        """Whether this is least squares, where t and F distributions are exact."""
        return self.family.is_linear

    @property
    def rests_on_likelihood(self) -> bool:
        """Whether likelihood ratios can be trusted, as they cannot under robust standard errors."""
        return self.family.has_likelihood and self.errors is None and self.can("likelihood ratios")

    @property
    def has_residual_deviance(self) -> bool:
        """Whether the deviance and residual df measure the fit; a mixed model's do not."""
        return self.can("deviance") and not self.random

    @property
    def has_independent_rows(self) -> bool:
        """False if the fit allows for clusters, a survey design or random effects."""
        design = self.design
        return not self.statistics.is_survey and not (design.inputs.required or design.groupings)

    @property
    def random_attributes(self) -> dict[str, str]:
        """For a result's ``attrs``: how its predictions treat any random effects."""
        return {}

    @property
    def constants(self) -> dict[str, tuple[float, float]]:
        """The estimate and standard error of each of the family's constants, such as theta."""
        links, found = {p.name: p.link for p in self.family.predictors}, {}
        for name, (row, value) in self.solution.constants().items():
            std_error = np.linalg.norm(row @ self.uncertainty.root)
            slope = links[name].slope(row[None] @ self.parameters)[0]
            found[name] = value, float(std_error * slope) if value not in links[name].means else nan
        return {**found, **self.family.estimates}

    def declared_statistics(self) -> list[NamedStatistic]:
        """What tables show of this kind of fit, between its sample size and its R²."""
        if self.estimator.is_conditional:
            from linkfit.fitting.conditional.fit import matched_counts

            return matched_counts(self.statistics)
        if self.working:
            return self.working.statistics(self.statistics.deviance, self.normal)
        return [
            NamedStatistic(name, capitalise(name), value)
            for name, (value, _) in self.constants.items()
        ]

    def fitted_rows(self) -> Source["PredictionRows"]:
        """The rows that were fitted, with their outcomes."""
        self.require_predictions()
        return self.solution.objective.batches.map(
            lambda batch: PredictionRows(self, batch, fitted=True)
        )

    def prediction_rows(self, table: TableChunk, *, with_outcome: bool = False) -> "PredictionRows":
        """Prepare the complete rows of any chunk of data for prediction."""
        self.require_predictions()
        if self.random:  # see `apply_random`
            raise NotApplicableError(
                "This tool cannot allow for random effects in its predictions. Use lf.predictions."
            )
        rows = self.design.rows(table) if with_outcome else self.design.new_rows(table)
        return PredictionRows(self, self.layout.batch(rows, self.model.matrix_kind(table.rows)))


@dataclass(frozen=True)
class PredictionRows:
    """Rows prepared for prediction, allowing for separation and aliased coefficients."""

    fit: Fit
    batch: RowBatch
    fitted: bool = False
    """Whether these are the fitted rows, whose limits under separation are already known."""

    contrast: Floats | None = None
    """If given, the one combination of the predictors that matters. No other goes to a limit."""

    def eta(self, parameters: Floats | None = None) -> Floats:
        """The linear predictors, at the estimates by default.

        They are ``FAR`` where infinite, and NaN where the data cannot determine them.
        """
        parameters = self.fit.parameters if parameters is None else parameters
        if self._limit_signs is None or (self.fitted and self.batch.outcome.ignored is None):
            eta = self.fit.solution.eta(self.batch, parameters)
        else:
            eta = self.fit.family.limit(self.batch.eta(parameters), self._limit_signs)
            if self.fitted:  # only the rows of no weight need deciding
                fitted_eta = self.fit.solution.eta(self.batch, parameters)
                eta = np.where(self.batch.outcome.copies > 0, fitted_eta, eta)
        return eta if self._undetermined is None else np.where(self._undetermined, nan, eta)

    def expected(self, function: Callable[[Floats], Floats], *, bounded: bool = False) -> Floats:
        """A function of `eta`, row by row: at the estimates, or averaged over a posterior.

        One that is ``bounded``, as a probability is, has a mean, so never takes a median instead.
        """
        if (draws := self.fit.sample) is None or not self.fit.can("posterior"):
            return function(self.eta())
        blocks = self.draw_blocks(draws.values)
        average = mean_of_draws if bounded else draws.estimate
        means = [average(block.values(lambda eta, _: function(eta))) for block in blocks]
        return np.concatenate(means, axis=-1)

    def draw_blocks(self, draws: Floats) -> Iterator[DrawBlock]:
        """Split the rows into blocks, each to be evaluated under all of these draws."""
        return DrawBlock.over(self.batch, draws, self._undetermined)

    @cached_attribute
    def _undetermined(self) -> Booleans | None:
        """Which predictors of which rows depend on an aliased coefficient; None if none is."""
        if not any(basis.aliased for basis in self.fit.layout.bases.values()):
            return None
        kind, parts = type(self.batch.matrices[0]), self.fit.layout.blocks(self.batch.rows)
        found = {
            part: basis.undetermined(kind(parts[part]))
            for part, basis in self.fit.layout.bases.items()
            if basis.aliased
        }
        none = np.zeros(len(self.batch), dtype=bool)
        return np.array([found.get(p.part or "", none) for p in self.fit.family.predictors])

    @cached_attribute
    def _limit_signs(self) -> Callable[[Floats], Floats] | None:
        """Under separation, the sign of the limit of a combination of each row's predictors.

        This is the function that `Family.limit` takes.
        """
        separation, batch = self.fit.solution.separation, self.batch
        if separation is None:
            return None
        known: dict[bytes, Floats] = {}

        def signs(weights: Floats) -> Floats:
            if self.contrast is not None and np.any(np.abs(weights[:, 0]) != np.abs(self.contrast)):
                return np.zeros(len(batch))
            common_sign = self.fit.solution.predictor_limits @ weights[:, 0]
            if common_sign and np.count_nonzero(weights) == 1:
                return np.full(len(batch), common_sign)
            if (key := weights.tobytes()) not in known:
                known[key] = separation.signs_in(batch, weights)
            return known[key]

        return signs


def fit_model(
    model: Model, *, method: str | None = None, columns: Mapping[str, Sequence[int]] | None = None
) -> Fit:
    """Fit the model, or only these columns of some of its formulas."""
    check_not_degenerate(model)
    if "random effects" in model.estimator.capabilities:
        from linkfit.fitting.mixed.fit import fit_mixed

        with model.rows.numerical_context():
            return Fit(**fit_mixed(model, columns))
    if model.estimator.correlation:
        from linkfit.fitting.gee.fit import fit_gee

        with model.rows.numerical_context():
            return Fit(**fit_gee(build_problem(model, columns)))
    if model.design.absorbed:
        return _fit_within_sets(model, method, columns)
    if method in ("reml", "REML"):
        if not model.has_smooths:
            raise OptionError(
                "REML is for random effects and the smoothness of s() terms, and the formula has "
                f"neither. Leave {unwanted('method')} out."
            )
    elif method not in (None, model.estimator.name):
        check_choice("method", method, ["ml", "firth"])
    if method == "firth":
        check_firth(model.family)
        model = replace(model, estimator=FIRTH)
    with model.rows.numerical_context():
        problem = build_problem(model, columns)
        fit = fit_at((fit_reml if roughness_of(problem.objective) else maximise)(problem))
        settled = model.family.settled(fit.constants)
    if settled is model.family:
        return fit
    return fit_model(replace(model, family=settled), columns=columns)


def _fit_within_sets(
    model: Model, method: str | None, columns: Mapping[str, Sequence[int]] | None
) -> Fit:
    """Absorb the sets' effects, or condition on them. Both drop the rows that say nothing.

    If a factor's reference level goes with those rows, the model is fitted again with another.
    """
    from linkfit.fitting.absorbed.fit import fit_absorbed
    from linkfit.fitting.conditional.fit import fit_conditional

    with model.rows.numerical_context():
        is_conditional = model.estimator.is_conditional
        fields = (
            fit_conditional(model, columns)
            if is_conditional
            else fit_absorbed(model, method, columns)
        )
    fit = Fit(**fields)
    if columns is None and fit.coefficients.aliased.any():
        design = model.design.with_references_in(
            model.data.map(partial(mask_unusable, [fit.design]))
        )
        if design.parts != model.design.parts:
            recoded = replace(model, design=design, rows=model.data.map(design.rows))
            return _fit_within_sets(recoded, method, None)
    return fit


def fit_at(maximum: Maximum) -> Fit:
    """Build the fit at a maximum, with model-based standard errors."""
    coefficients = Coefficients.of(maximum.solution)
    maximum = prepare_prediction(maximum, coefficients)
    statistics = Statistics(maximum.solution, maximum)
    notes = tuple(notes_on(maximum, coefficients, statistics))
    estimator = maximum.problem.model.estimator
    if estimator.is_plain and statistics.roughness:
        estimator = REML
    uncertainty = model_based_uncertainty(maximum, statistics)
    return Fit(maximum.solution, coefficients, uncertainty, statistics, estimator, notes, maximum)


def precompute_statistics(fit: Fit) -> None:
    """Compute and cache the statistics that take a pass, so that no chunk's work starts one."""
    for name in "deviance", "df_resid", "dispersion":
        getattr(fit.statistics, name)


def any_table(fit: Fit) -> Fit:
    """A fit with rows, for what all the completed tables share: the first's, or else itself."""
    return fit.fits[0] if fit.fits else fit


def check_fits(tool: str, fits: Sequence[object]) -> None:
    """Refuse arguments that are not fitted models."""
    for position, fit in enumerate(fits, 1):
        if not isinstance(fit, Fit):
            hint = " Unpack it with a *." if isinstance(fit, list | tuple) else ""
            hint += " Take one of its fits, as in fits[name]." * isinstance(fit, Mapping)
            raise OptionError(
                f"{tool} needs a fitted model, such as lf.glm returns, but argument {position} is "
                f"of type {type_name(fit)}.{hint} Give the model first, and options by name."
            )
