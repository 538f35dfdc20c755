"""Fit a model by drawing from its posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.errors import FormulaError, NotApplicableError, SamplingWarning, listing
from linkfit.fitting.bayes.mode import Mode, find_mode
from linkfit.fitting.bayes.parameters import joint_prior, named_draws
from linkfit.fitting.bayes.priors import JointPrior
from linkfit.fitting.bayes.sample import SamplerSettings, laplace_draws, prior_draws, sample
from linkfit.fitting.bayes.sampling import PosteriorFit, Sampling
from linkfit.fitting.bayes.transforms import log_posterior
from linkfit.fitting.estimators import ESTIMATORS
from linkfit.fitting.maximize import Solution
from linkfit.fitting.model import Model
from linkfit.fitting.notes import Note, aliasing_notes
from linkfit.fitting.problem import Problem, build_problem
from linkfit.fitting.statistics import Coefficients, Statistics
from linkfit.fitting.uncertainty import PosteriorDraws, convergence
from linkfit.messages import mention
from linkfit.priors import Normal

METHODS = "nuts", "laplace", "prior"

_CONFLICT_SDS = 2.0  # prior SDs between the prior and posterior means
_AMPLE = 4000  # with fewer draws than this, the user chose a short run
_THINNING = 4

MOST_DRAWS, MOST_CHAINS = 1_000_000, 1_000
MOST_IN_ALL = 4_000_000  # draws over all the chains, with their warm-up
MOST_VALUES = 100_000_000  # and those times the parameters: 800 MB


@dataclass(frozen=True)
class PosteriorStatistics(Statistics):
    """Fit statistics at the posterior mean. No likelihood was maximised, so there is no AIC."""

    mean_dispersion: float = 1.0

    @property
    def dispersion(self) -> float:
        return self.mean_dispersion

    @property
    def loglik(self) -> float:
        return nan


def fit_posterior(
    model: Model, *, priors: object, default_prior: str, method: str, settings: SamplerSettings
) -> PosteriorFit:
    """Fit a Bayesian model by one of the `METHODS`, and check its draws."""
    _check_model(model)
    with model.rows.numerical_context():
        problem = build_problem(model)
        if not problem.layout.size:
            raise FormulaError(
                "The formula has no coefficients to estimate. Add a term or an intercept."
            )
        _check_size(settings, problem.layout.size)
        prior, objective = joint_prior(problem, priors, default_prior), problem.objective
        mode = None if method == "prior" else find_mode(problem, prior)
        points, draws, sampling = _draw(problem, prior, mode, method, settings)
        if _needs_longer_chains(sampling, settings):
            longer = replace(settings, thinning=_THINNING)
            points, draws, sampling = _draw(problem, prior, mode, method, longer)
    iterations = mode.iterations if mode else 0
    solution = Solution(problem.model, problem.layout, objective, draws.centre, iterations)
    notes = (
        *aliasing_notes(problem),
        *sampling.notes(list(named_draws(problem, draws)), bounded=objective.bounded),
        *_missed_mode_notes(prior, mode.other_modes if mode else (), points),
        *_prior_conflict_notes(prior, points.mean(axis=0)),
        *map(Note, model.design.notes),
    )
    statistics = PosteriorStatistics(solution, mean_dispersion=float(draws.dispersions.mean()))
    coefficients, estimator = Coefficients.of(solution), ESTIMATORS[method]
    return PosteriorFit(
        solution, coefficients, draws, statistics, estimator, notes, sampling=sampling
    )


def _draw(
    problem: Problem, prior: JointPrior, mode: Mode | None, method: str, settings: SamplerSettings
) -> tuple[Floats, PosteriorDraws, Sampling]:
    """Draw from the posterior. Returns the points, the same as draws, and the sampling record."""
    count, random = settings.draws * settings.chains, np.random.default_rng(settings.seed)
    objective = problem.objective
    details: dict[str, Any] = {}
    if mode is None:
        points = prior_draws(objective, prior, count, random)
    elif method == "laplace":
        points, details["approximation"] = laplace_draws(problem, prior, mode, count, random)
    else:
        density = log_posterior(objective, prior, mode.normaliser)
        details = dict(
            vars(sample(density, mode.reparameterisation, settings, problem.model.design.rows_used))
        )
        points = details.pop("points")
    draws = PosteriorDraws.of(
        points, problem.layout.size, settings.chains if method == "nuts" else None
    )
    named = named_draws(problem, draws)
    diagnostics = convergence(np.array(list(named.values())), draws.chains)
    return points, draws, Sampling(prior, settings.seed, settings.chains, diagnostics, **details)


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


def _prior_conflict_notes(prior: JointPrior, mean: Floats) -> Iterator[Note]:
    """Note each default prior that the posterior mean lies far from."""
    names = [
        repr(parameter.name)
        for parameter in prior.components
        if not parameter.given
        and isinstance(parameter.prior, Normal)
        and abs(parameter.row @ mean - parameter.prior.mean) > _CONFLICT_SDS * parameter.prior.sd
    ]
    if names:
        yield Note(
            f"The posterior of {listing(names, most=4)} is far out in its default prior, which "
            f"may be shrinking it too much. Try {mention('default_prior', 'student_t')}, or give a "
            "prior of your own."
        )


def _check_size(settings: SamplerSettings, parameters: int) -> None:
    """Refuse a run whose draws would exceed the size limits."""
    total = settings.chains * (settings.draws + (settings.warmup or 0))
    remedy = "Ask for fewer draws or chains."
    limits.check(total, MOST_IN_ALL, "The chains would make {} draws in all", remedy)
    limits.check(total * parameters, MOST_VALUES, "The draws would have {} values", remedy)


def _check_model(model: Model) -> None:
    """Refuse a model with smooths, or a family with no likelihood."""
    family = model.family
    if model.has_smooths:
        raise FormulaError(
            f"{mention('bayes', python='lf.bayes_glm')} has no prior for the smoothness of s(). "
            "Use a spline of fixed size, as ns(x, 4), or fit the smooth with lf.glm."
        )
    if not family.has_likelihood:
        raise NotApplicableError(
            f"A posterior needs a likelihood, and this {family.name} family has none. Use "
            f"{family.remedies.no_likelihood}."
        )
