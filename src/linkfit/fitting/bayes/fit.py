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
from linkfit.fitting.bayes.sample import Settings, laplace_draws, prior_draws, sample
from linkfit.fitting.bayes.sampling import PosteriorFit, Sampling
from linkfit.fitting.bayes.transforms import log_posterior
from linkfit.fitting.estimators import ESTIMATORS
from linkfit.fitting.maximize import Solution
from linkfit.fitting.model import Model
from linkfit.fitting.notes import Note, aliasing
from linkfit.fitting.problem import Problem, pose
from linkfit.fitting.statistics import Coefficients, Statistics
from linkfit.fitting.uncertainty import PosteriorDraws, convergence
from linkfit.messages import mention
from linkfit.priors import Normal

METHODS = "nuts", "laplace", "prior"

_STRAINED = 2.0  # prior standard deviations
_AMPLE = 4000  # draws
_THINNING = 4

MOST_DRAWS, MOST_CHAINS = 1_000_000, 1_000
MOST_IN_ALL = 4_000_000  # draws over all the chains, with their warm-up
MOST_VALUES = 100_000_000  # and those times the parameters: 800 MB


@dataclass(frozen=True)
class PosteriorStatistics(Statistics):
    """Deviances at the posterior mean. No likelihood was maximised, so there is no AIC."""

    mean_dispersion: float = 1.0

    @property
    def dispersion(self) -> float:
        return self.mean_dispersion

    @property
    def loglik(self) -> float:
        return nan


def fit_posterior(
    model: Model, *, priors: object, default_prior: str, method: str, settings: Settings
) -> PosteriorFit:
    """The fit whose uncertainty is draws, made by one of the `METHODS`."""
    _check(model)
    with model.rows.at_work():
        problem = pose(model)
        if not problem.layout.size:
            raise FormulaError(
                "The formula has no coefficients to draw. Add a term or an intercept."
            )
        _check_size(settings, problem.layout.size)
        prior, objective = joint_prior(problem, priors, default_prior), problem.objective
        mode = None if method == "prior" else find_mode(problem, prior)
        points, draws, sampling = _drawn(problem, prior, mode, method, settings)
        if _worth_lengthening(sampling, settings):
            longer = replace(settings, thinning=_THINNING)
            points, draws, sampling = _drawn(problem, prior, mode, method, longer)
    iterations = mode.iterations if mode else 0
    solution = Solution(problem.model, problem.layout, objective, draws.centre, iterations)
    notes = (
        *aliasing(problem),
        *sampling.notes(list(named_draws(problem, draws)), bounded=objective.bounded),
        *_missed(prior, mode.rivals if mode else (), points),
        *_strained(prior, points.mean(axis=0)),
        *map(Note, model.design.notes),
    )
    statistics = PosteriorStatistics(solution, mean_dispersion=float(draws.dispersions.mean()))
    coefficients, estimator = Coefficients.of(solution), ESTIMATORS[method]
    return PosteriorFit(
        solution, coefficients, draws, statistics, estimator, notes, sampling=sampling
    )


def _drawn(
    problem: Problem, prior: JointPrior, mode: Mode | None, method: str, settings: Settings
) -> tuple[Floats, PosteriorDraws, Sampling]:
    count, random = settings.draws * settings.chains, np.random.default_rng(settings.seed)
    objective = problem.objective
    record: dict[str, Any] = {}
    if mode is None:
        points = prior_draws(objective, prior, count, random)
    elif method == "laplace":
        points, record["approximation"] = laplace_draws(problem, prior, mode, count, random)
    else:
        density = log_posterior(objective, prior, mode.normaliser)
        record = dict(vars(sample(density, mode.chart, settings, problem.model.design.rows_used)))
        points = record.pop("points")
    draws = PosteriorDraws.of(
        points, problem.layout.size, settings.chains if method == "nuts" else None
    )
    named = named_draws(problem, draws)
    diagnostics = convergence(np.array(list(named.values())), draws.chains)
    return points, draws, Sampling(prior, settings.seed, settings.chains, diagnostics, **record)


def _worth_lengthening(sampling: Sampling, settings: Settings) -> bool:
    """Not if the user chose short chains or an acceptance, or the steps are the smallest."""
    automatic = settings.target_accept is None and settings.draws * settings.chains >= _AMPLE
    return automatic and sampling.slow_to_mix and (sampling.target_accept or 0) < 0.99


def _missed(prior: JointPrior, rivals: tuple[Floats, ...], points: Floats) -> Iterator[Note]:
    """A warning of a second mode that no draw came near."""
    if not rivals:
        return
    values, peaks = points @ prior.rows.T, np.array(rivals) @ prior.rows.T
    beyond = ((peaks < values.min(axis=0)) | (peaks > values.max(axis=0))).any(axis=0)
    if names := [repr(prior.beliefs[place].name) for place in np.flatnonzero(beyond)]:
        yield Note(
            "The priors conflict with the data, which gives the posterior a second mode, at other "
            f"values of {listing(names, most=4)}. The draws miss it. Check that the priors suit "
            "the scale of the data, and widen them.",
            SamplingWarning,
        )


def _strained(prior: JointPrior, mean: Floats) -> Iterator[Note]:
    """A note on the default priors that the data pull hard against."""
    names = [
        repr(belief.name)
        for belief in prior.beliefs
        if not belief.given
        and isinstance(belief.prior, Normal)
        and abs(belief.row @ mean - belief.prior.mean) > _STRAINED * belief.prior.sd
    ]
    if names:
        yield Note(
            f"The posterior of {listing(names, most=4)} is far out in its default prior, which "
            f"may be holding it back. Try {mention('default_prior', 'student_t')}, or give a "
            "prior of your own."
        )


def _check_size(settings: Settings, parameters: int) -> None:
    total = settings.chains * (settings.draws + (settings.warmup or 0))
    remedy = "Ask for fewer draws or chains."
    limits.check(total, MOST_IN_ALL, "The chains would make {} draws in all", remedy)
    limits.check(total * parameters, MOST_VALUES, "The draws would have {} values", remedy)


def _check(model: Model) -> None:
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
