"""Fit a model by drawing from its posterior."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import nan
from typing import Any, Protocol

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.errors import (
    FormulaError,
    NotApplicableError,
    OptionError,
    SamplingWarning,
    listing,
    options_of,
)
from linkfit.fitting.bayes.mode import Mode, find_mode
from linkfit.fitting.bayes.parameters import joint_prior, named_draws, with_natural_scales
from linkfit.fitting.bayes.priors import JointPrior
from linkfit.fitting.bayes.sample import Drawn, SamplerSettings, laplace_draws, prior_draws, sample
from linkfit.fitting.bayes.sampling import PosteriorFit, Sampling
from linkfit.fitting.bayes.sensitivity import Sensitivity
from linkfit.fitting.bayes.transforms import log_posterior
from linkfit.fitting.estimators import ESTIMATORS, Capability
from linkfit.fitting.maximize import Solution
from linkfit.fitting.mixed.covariance import working_transforms
from linkfit.fitting.mixed.fit import check_random_effects, conditional_objective
from linkfit.fitting.model import Model
from linkfit.fitting.notes import Note, aliasing_notes
from linkfit.fitting.penalties import roughness_of
from linkfit.fitting.problem import Problem, build_problem
from linkfit.fitting.statistics import Coefficients, NullDeviance, Statistics
from linkfit.fitting.uncertainty import PosteriorDraws, convergence
from linkfit.messages import mention, worded

METHODS = "nuts", "laplace", "prior"

_AMPLE = 4000  # with fewer draws than this, the user chose a short run
_THINNING = 4

MOST_DRAWS, MOST_CHAINS = 1_000_000, 1_000
MOST_IN_ALL = 4_000_000  # draws over all the chains, with their warm-up
MOST_VALUES = 100_000_000  # and those times the parameters: 800 MB


@dataclass(frozen=True)
class PosteriorStatistics(Statistics):
    """Fit statistics at the posterior mean. No likelihood was maximised, so there is no AIC."""

    mean_dispersion: float = 1.0
    mean_df: Floats | None = None

    @staticmethod
    def of(solution: Solution, draws: PosteriorDraws, sampling: Sampling) -> "PosteriorStatistics":
        """Those of a solution at the mean of these draws."""
        dispersion = float(draws.dispersions.mean())
        return PosteriorStatistics(solution, None, None, dispersion, sampling.effective_df)

    @cached_attribute
    def effective_df(self) -> tuple[Floats, Floats]:
        return (np.ones(self.solution.layout.size) if self.mean_df is None else self.mean_df,) * 2

    @cached_attribute
    def null(self) -> NullDeviance:
        """NaN if the deviance is conditional on random effects, since no null model matches it."""
        mixed = self.solution.model.design.groupings
        return NullDeviance(nan, nan) if mixed else Statistics(self.solution).null

    @property
    def dispersion(self) -> float:
        return self.mean_dispersion

    @property
    def loglik(self) -> float:
        return nan


class _Sampler(Protocol):
    """A model that is ready to be drawn from."""

    @property
    def iterations(self) -> int:
        """Those of the search for the mode."""

    @property
    def other_modes(self) -> tuple[Floats, ...]:
        """Any other points at which the posterior has a mode."""

    def notes(self) -> Iterable[Note]:
        """What a reader should know of the model."""

    def draw(self, settings: SamplerSettings) -> Drawn:
        """Make the draws."""


@dataclass(frozen=True)
class _SingleLevelSampler:
    """The `_Sampler` of a model that has no random effects or smooths."""

    problem: Problem
    prior: JointPrior
    method: str
    mode: Mode | None

    @property
    def iterations(self) -> int:
        return self.mode.iterations if self.mode else 0

    @property
    def other_modes(self) -> tuple[Floats, ...]:
        return self.mode.other_modes if self.mode else ()

    def notes(self) -> Iterable[Note]:
        return ()

    def draw(self, settings: SamplerSettings) -> Drawn:
        count, random = settings.draws * settings.chains, np.random.default_rng(settings.seed)
        problem, prior, mode, chains = self.problem, self.prior, self.mode, None
        details: dict[str, Any] = {}
        if mode is None:
            points = prior_draws(problem.objective, prior, count, random)
        elif self.method == "laplace":
            points, details["approximation"] = laplace_draws(problem, prior, mode, count, random)
        else:
            density = log_posterior(problem.objective, prior, mode.normaliser)
            run = sample(density, mode.reparameterisation, settings, problem.model.design.rows_used)
            details, chains = dict(vars(run)), settings.chains
            points = details.pop("points")
        return Drawn(points, PosteriorDraws.of(points, problem.layout.size, chains), details)


def fit_posterior(
    model: Model, *, priors: object, default_prior: str, method: str, settings: SamplerSettings
) -> PosteriorFit:
    """Fit a Bayesian model by one of the `METHODS`, and check its draws."""
    _check_model(model, method)
    with model.rows.numerical_context():
        problem = build_problem(allowing_variances(model))
        if not problem.layout.size:
            raise FormulaError(
                "The formula has no coefficients to estimate. Add a term or an intercept."
            )
        effects = sum(each.size * len(each.columns) for each in model.design.groupings)
        _check_size(settings, problem.layout.size + effects)
        prior = joint_prior(problem, priors, default_prior)
        sampler = _prepare(problem, prior, method)
        drawn, sampling = _draw(sampler, problem, prior, settings)
        if _needs_longer_chains(sampling, settings):
            drawn, sampling = _draw(sampler, problem, prior, replace(settings, thinning=_THINNING))
        points, draws, _, random = drawn
        named = named_draws(problem, draws)
        notes = (
            *aliasing_notes(problem),
            *sampling.notes(list(named), bounded=problem.objective.bounded),
            *_missed_mode_notes(prior, sampler.other_modes, points),
            *map(Note, filter(None, [sampling.prior_influence(named)])),
            *sampler.notes(),
            *map(Note, model.design.notes),
        )
    solution = Solution(
        problem.model, problem.layout, problem.objective, draws.centre, sampler.iterations
    )
    if random:
        solution = replace(solution, objective=conditional_objective(solution, random))
    statistics = PosteriorStatistics.of(solution, draws, sampling)
    coefficients, estimator = Coefficients.of(solution), ESTIMATORS[method]
    return PosteriorFit(
        solution,
        coefficients,
        draws,
        statistics,
        estimator,
        notes,
        random=random,
        sampling=sampling,
    )


def draw_from_prior(
    solution: Solution, prior: JointPrior, settings: SamplerSettings
) -> dict[str, Any]:
    """The fields of a posterior fit that change when its draws are from the prior instead."""
    model, layout = solution.model, solution.layout
    with model.rows.numerical_context():
        objective = replace(solution.objective, batches=model.batches(layout))
        problem = Problem(model, layout, objective, [solution.parameters], None)
        _, draws, _, random = _prepare(problem, prior, "prior").draw(settings)
    if random:
        solution = replace(solution, objective=conditional_objective(solution, random))
    return {"solution": solution, "uncertainty": draws, "random": random}


def allowing_variances(model: Model) -> Model:
    """Let a model have the smooths and random effects whose variances a posterior estimates."""
    added: list[Capability] = (
        ["smooths", "random effects"] if model.design.groupings else ["smooths"]
    )
    allowed = model.estimator.capabilities | frozenset(added)
    return replace(model, estimator=replace(model.estimator, capabilities=allowed))


def _prepare(problem: Problem, prior: JointPrior, method: str) -> _Sampler:
    if problem.model.design.groupings or roughness_of(problem.objective):
        from linkfit.fitting.bayes.multilevel import MultilevelSampler  # which loads Numba

        return MultilevelSampler.of(problem, prior, with_data=method != "prior")
    mode = None if method == "prior" else find_mode(problem, prior)
    return _SingleLevelSampler(problem, prior, method, mode)


def _draw(
    sampler: _Sampler, problem: Problem, prior: JointPrior, settings: SamplerSettings
) -> tuple[Drawn, Sampling]:
    """Make the draws, and the record of how they were made."""
    drawn = sampler.draw(settings)
    drawn = drawn._replace(draws=with_natural_scales(problem, prior, drawn.points, drawn.draws))
    named = named_draws(problem, drawn.draws)
    values = np.array(list(named.values()))
    diagnostics, details = convergence(values, drawn.draws.chains), dict(drawn.details)
    if details:  # which draws from the prior alone lack
        details["sensitivity"] = Sensitivity.of(prior, drawn.points, named)
    return drawn, Sampling(prior, settings.seed, settings.chains, diagnostics, **details)


def _needs_longer_chains(sampling: Sampling, settings: SamplerSettings) -> bool:
    """Whether to rerun slowly mixing chains for longer, and thin them.

    Not if the user chose short chains or ``target_accept``, or that is already at its highest.
    """
    automatic = settings.target_accept is None and settings.draws * settings.chains >= _AMPLE
    return automatic and sampling.slow_to_mix and (sampling.target_accept or 0) < 0.99


def _missed_mode_notes(
    prior: JointPrior, other_modes: tuple[Floats, ...], points: Floats
) -> Iterator[Note]:
    """Warn of a second mode that lies outside the range of the draws."""
    if not other_modes:
        return
    values, peaks = points @ prior.rows.T, np.array(other_modes) @ prior.rows.T
    beyond = ((peaks < values.min(axis=0)) | (peaks > values.max(axis=0))).any(axis=0)
    if names := [repr(prior.components[place].name) for place in np.flatnonzero(beyond)]:
        yield Note(
            "The priors conflict with the data, so the posterior has a second mode at other values "
            f"of {listing(names, most=4)}, which the draws did not reach. Check that the priors "
            "suit the scale of the data, and widen them.",
            SamplingWarning,
        )


def _check_size(settings: SamplerSettings, parameters: int) -> None:
    """Refuse a run whose draws would exceed the size limits."""
    total = settings.chains * (settings.draws + (settings.warmup or 0))
    remedy = "Ask for fewer draws or chains."
    limits.check(total, MOST_IN_ALL, "The chains would make {} draws in all", remedy)
    limits.check(total * parameters, MOST_VALUES, "The draws would have {} values", remedy)


def _check_model(model: Model, method: str) -> None:
    """Refuse a family with no likelihood, and variances that cannot be sampled."""
    family = model.family
    if not family.has_likelihood:
        raise NotApplicableError(
            f"A posterior needs a likelihood, and this {family.name} family has none. Use "
            f"{family.remedies.no_likelihood}."
        )
    if model.design.groupings or model.has_smooths:
        by_likelihood = worded("fit by likelihood, with lf.glm", "leave --bayes out")
        if method == "laplace":
            raise OptionError(
                "The posterior of random effects and smooths is too far from normal for "
                f"{mention('method', method)}. Leave {mention('method')} out, or {by_likelihood}."
            )
        model.rows.require_memory(
            "A posterior with random effects or smooths", f"Load the rows, or {by_likelihood}."
        )
    if model.design.groupings:
        with options_of("lf.glm", "cluster="):
            check_random_effects(model)
        working_transforms(model)  # which refuses a slope whose column is aliased
