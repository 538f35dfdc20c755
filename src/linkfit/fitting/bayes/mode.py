"""Find the posterior mode and its curvature.

They give the Laplace approximation, and the coordinates in which the sampler works.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import exp, inf, log

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.engine.objective import INFEASIBLE, Evaluation, RowBatch, RowLikelihood
from linkfit.engine.optimize import Optimum, Status, covariance_factor
from linkfit.errors import ConvergenceError, DataError, OptionError
from linkfit.families.links import Identity
from linkfit.fitting.bayes.priors import JointPrior, null_dispersion
from linkfit.fitting.bayes.transforms import (
    LinkBoundsTransform,
    NonCentredTransform,
    Normaliser,
    PriorBoundsTransform,
    Reparameterisation,
    log_posterior,
)
from linkfit.fitting.maximize import maximize_from
from linkfit.fitting.problem import Problem, find_feasible_start

_DISTANT_BOUND = 8.0  # standard deviations; a bound this far away needs no transform
_FUNNEL_SD = 0.2  # the SD of the log-dispersion at about 50 residual df
NEGLIGIBLE_MASS = log(1000)  # a mode with this much less mass than another moves no interval
EXACT_FIT = -58.0  # the log of the share of the dispersion below which residuals are rounding


@dataclass(frozen=True)
class Mode:
    """A posterior mode, and a reparameterisation that standardises the posterior around it."""

    reparameterisation: Reparameterisation
    normaliser: Normaliser | None
    iterations: int

    location: Floats
    """The point at the mode."""

    other_modes: tuple[Floats, ...] = ()
    """Modes with appreciable mass that were found from other starts. They may repeat this one."""


@dataclass(frozen=True)
class _PriorPenalty:
    """The log-prior at a fixed dispersion, as a penalty on the likelihood.

    It is multiplied by the dispersion, since the objective is not divided by it.
    """

    prior: JointPrior
    constraints: PriorBoundsTransform | None
    log_dispersion: float | None

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        log_prior = self.log_prior(self.point(parameters))
        if self.log_dispersion is None or not log_prior.feasible:
            return log_prior if log_prior.feasible else INFEASIBLE
        scale = exp(self.log_dispersion)
        gradient, information = log_prior.gradient[:-1], log_prior.information[:-1, :-1]
        return Evaluation(scale * log_prior.value, scale * gradient, scale * information)

    def point(self, parameters: Floats) -> Floats:
        """The parameters, followed by any log-dispersion."""
        extra = [] if self.log_dispersion is None else [self.log_dispersion]
        return np.append(parameters, extra)

    def log_prior(self, point: Floats) -> Evaluation:
        """The log-prior of a point, plus the barrier of any constraints."""
        density = self.prior(point, 2)
        return density + self.constraints.barrier(point) if self.constraints else density


def find_mode(problem: Problem, prior: JointPrior) -> Mode:
    """Find the posterior mode that has the most mass.

    A prior that conflicts with the data can make two modes, and no chain would cross between them.
    One is near the likelihood's maximum. The other is near the prior's, where a large sigma may
    absorb the misfit.
    """
    likelihood = replace(problem.objective, penalty=None)
    log_null_dispersion = (
        log(null_dispersion(problem)) if likelihood.family.estimates_dispersion else None
    )
    penalty, optimum = _maximise_from_defaults(
        problem, likelihood, _PriorPenalty(prior.without_kinks(), None, log_null_dispersion)
    )
    modes = [_build_mode(problem, prior, penalty, optimum, log_null_dispersion)]
    for start in _other_starts(likelihood, prior, modes[0].location, log_null_dispersion):
        if searched := _maximise_from(likelihood, penalty, start):
            modes.append(_build_mode(problem, prior, *searched, log_null_dispersion))
    if len(modes) == 1:
        return modes[0]
    masses = np.nan_to_num([_log_mass(problem, prior, mode) for mode in modes], nan=-inf)
    best, *others = (
        modes[k] for k in np.argsort(-masses) if masses[k] >= masses.max() - NEGLIGIBLE_MASS
    )
    return replace(best, other_modes=tuple(other.location for other in others))


def _other_starts(
    likelihood: RowLikelihood,
    prior: JointPrior,
    location: Floats,
    log_null_dispersion: float | None,
) -> Iterator[Floats]:
    """Starts near the maxima of the prior and the likelihood, if the two conflict."""
    if (recentred := prior.recentre(location)) is not None:
        yield recentred
    # The first search starts near the likelihood's maximum, but its large dispersion may let the
    # prior dominate.
    if log_null_dispersion is not None and any(
        parameter.given for parameter in prior.components[:-1]
    ):
        unpenalised, _ = maximize_from(likelihood, location[:-1])
        dispersion = -2 * unpenalised.evaluation.value / likelihood.scale.rows
        if dispersion > exp(log_null_dispersion + EXACT_FIT / 2):
            point = np.append(unpenalised.parameters, log(dispersion))
            if prior.recentre(point) is not None:
                yield point


def _maximise_from(
    likelihood: RowLikelihood, penalty: _PriorPenalty, start: Floats
) -> tuple[_PriorPenalty, Optimum] | None:
    """Maximise the posterior from a start. Returns None if the start is infeasible.

    If there is a dispersion, no step is taken yet, since the dispersion must be updated first.
    """
    dispersed = penalty.log_dispersion is not None
    if (parameters := find_feasible_start(likelihood, start[:-1] if dispersed else start)) is None:
        return None
    penalty = replace(penalty, log_dispersion=float(start[-1]) if dispersed else None)
    for shifted, inside in _interior_starts(penalty, parameters):
        objective = replace(likelihood, penalty=shifted)
        if (here := objective.evaluate(inside, 0)).feasible:
            if dispersed:
                return shifted, Optimum(inside, here, Status.CONVERGED, 0)
            return shifted, maximize_from(objective, inside, ignore_divergence=True)[0]
    return None


def _log_mass(problem: Problem, prior: JointPrior, mode: Mode) -> float:
    """The log of a mode's posterior mass by the Laplace approximation, up to a constant."""
    density = log_posterior(problem.objective, prior, mode.normaliser)
    at_mode, _ = mode.reparameterisation.transform_density(density)(np.zeros(len(mode.location)))
    return at_mode + float(np.linalg.slogdet(mode.reparameterisation.root)[1])


def _build_mode(
    problem: Problem,
    prior: JointPrior,
    penalty: _PriorPenalty,
    optimum: Optimum,
    log_null_dispersion: float | None,
) -> Mode:
    """Estimate any dispersion, and build the reparameterisation from the curvature at the mode."""
    likelihood = replace(problem.objective, penalty=None)
    normaliser, iterations, dispersion_root, power = None, optimum.iterations, [], 0.0
    if log_null_dispersion is not None:
        penalty, optimum, normaliser, sd, effective_df = _estimate_dispersion(
            likelihood, penalty, optimum, log_null_dispersion
        )
        dispersion_root = [[sd]]
        power = effective_df / problem.layout.size / 2 if sd > _FUNNEL_SD else 0.0
    information = replace(likelihood, penalty=penalty).evaluate(optimum.parameters, 2).information
    root = covariance_factor(likelihood, information) * exp((penalty.log_dispersion or 0) / 2)
    link_bounds = _build_link_transform(problem, prior, optimum.parameters, root)
    location, root = penalty.point(optimum.parameters), block_diag(root, *dispersion_root)
    point, root = (
        penalty.constraints.unconstrain(location, root) if penalty.constraints else (location, root)
    )
    candidates = (
        NonCentredTransform(point, power) if power else None,
        penalty.constraints,
        link_bounds,
    )
    reparameterisation = Reparameterisation(point, root, tuple(each for each in candidates if each))
    return Mode(reparameterisation, normaliser, iterations, location)


def _maximise_from_defaults(
    problem: Problem, likelihood: RowLikelihood, penalty: _PriorPenalty
) -> tuple[_PriorPenalty, Optimum]:
    """Maximise the posterior from the problem's usual starts, and keep the best."""
    starts = [
        s for guess in problem.starts if (s := find_feasible_start(likelihood, guess)) is not None
    ]
    if starts and len(penalty.prior.limits.rows):
        penalty = replace(
            penalty, constraints=_build_prior_transform(likelihood, penalty, starts[-1])
        )
    best = None
    for start in starts:
        for shifted, parameters in _interior_starts(penalty, start):
            objective = replace(likelihood, penalty=shifted)
            if objective.evaluate(parameters, 0).feasible:
                optimum, _ = maximize_from(objective, parameters, ignore_divergence=True)
                if best is None or optimum.evaluation.value > best[1].evaluation.value:
                    best = shifted, optimum
                break
        if best and likelihood.family.concave:
            break
    if best is None or not best[1].evaluation.feasible:
        family = likelihood.family
        raise ConvergenceError(
            f"No coefficients were found that the priors allow and that give every row a valid "
            f"{family.name} mean with the {family.link.name} link. Widen the priors, add an "
            "intercept, or use another link."
        )
    return best


def _build_prior_transform(
    likelihood: RowLikelihood, penalty: _PriorPenalty, parameters: Floats
) -> PriorBoundsTransform:
    """Build the transform for the prior's constraints, from a rough posterior covariance."""
    prior, size = penalty.prior, len(parameters)
    widths = [each.prior.spread if each.link == Identity() else inf for each in prior.components]
    rows = prior.rows[:, :size] / np.array(widths)[:, None]
    information = likelihood.evaluate(parameters, 2, fisher=True).information
    root = covariance_factor(
        likelihood, information / exp(penalty.log_dispersion or 0) + rows.T @ rows
    )
    if penalty.log_dispersion is not None:
        root = block_diag(root, (2 / likelihood.scale.rows) ** 0.5)
    limits = prior.limits.rows @ root
    if np.linalg.matrix_rank(limits / np.linalg.norm(limits, axis=1)[:, None]) < len(limits):
        raise OptionError(
            "The thresholds are constrained to be in order, so only one of them can have a "
            "bounded prior. Give the others a prior such as lf.priors.Normal."
        )
    return PriorBoundsTransform.of(prior.limits, root @ root.T)


def _interior_starts(
    penalty: _PriorPenalty, start: Floats
) -> Iterator[tuple[_PriorPenalty, Floats]]:
    """Points within the prior's constraints, ever nearer the start in case the link bars some."""
    if penalty.constraints is None:
        yield penalty, start
        return
    for share in 0.5, 1e-2, 1e-5:
        point = penalty.constraints.move_inside(penalty.point(start), share)
        dispersion = None if penalty.log_dispersion is None else float(point[-1])
        yield replace(penalty, log_dispersion=dispersion), point[: len(start)]


def _estimate_dispersion(
    likelihood: RowLikelihood, penalty: _PriorPenalty, optimum: Optimum, log_null_dispersion: float
) -> tuple[_PriorPenalty, Optimum, Normaliser, float, float]:
    """Maximise over the coefficients and the dispersion in turn.

    The last two results are the SD of the log-dispersion and the effective number of coefficients.
    As in EM, the dispersion is fitted to the expected deviance over the coefficients' posterior,
    since the joint mode lies at 0 when there are few residual degrees of freedom.
    """
    for _ in range(60):
        current, parameters = penalty.log_dispersion or 0.0, optimum.parameters
        fitted, prior = likelihood.evaluate(parameters, 2), penalty(parameters, 2)
        root = covariance_factor(likelihood, fitted.information + prior.information)
        effective_df = float(np.sum(root * (fitted.information @ root)))
        loss = -fitted.value + effective_df * exp(current) / 2
        normaliser = Normaliser(likelihood, parameters)
        new, information = _update_dispersion(penalty, parameters, normaliser, loss)
        if new < log_null_dispersion + EXACT_FIT:
            raise DataError(
                "The model fits every row exactly, so the dispersion has no posterior. Check that "
                "the response is not constant, or computed from the predictors."
            )
        penalty = replace(penalty, log_dispersion=new)
        optimum, _ = maximize_from(
            replace(likelihood, penalty=penalty), parameters, ignore_divergence=True
        )
        net_information = max(information - effective_df / 2, 0.25)
        if abs(new - current) * information < 0.05 * net_information**0.5:
            break
    return penalty, optimum, normaliser, net_information**-0.5, effective_df


def _update_dispersion(
    penalty: _PriorPenalty, parameters: Floats, normaliser: Normaliser, loss: float
) -> tuple[float, float]:
    """Find the best log-dispersion for ``loss``, a half deviance, and its information."""

    def prior_at(log_dispersion: float) -> Evaluation:
        return penalty.log_prior(np.append(parameters, log_dispersion))

    here = log(2 * loss / normaliser.objective.scale.rows)
    if not prior_at(here).feasible:
        here = penalty.log_dispersion or 0.0
    for _ in range(100):
        prior, fit = prior_at(here), loss * exp(-here)
        information = fit + max(prior.information[-1, -1], 0)
        step = np.clip((fit + normaliser(here)[1] + prior.gradient[-1]) / information, -1, 1)
        while not prior_at(here + step).feasible and abs(step) > 1e-12:
            step /= 2
        if step**2 * information < 1e-6:
            break
        here += float(step)
    return here, information


def _build_link_transform(
    problem: Problem, prior: JointPrior, parameters: Floats, root: Floats
) -> LinkBoundsTransform | None:
    """Build the transform for a link's bounds, if one is near and the intercept is free."""
    objective, intercept = problem.objective, problem.model.design.parts["mean"].intercept
    if not (objective.bounded and intercept) or prior.limits.rows[:, 0].any():
        return None
    first = np.eye(len(problem.layout.slices))[:, :1]

    def nearest(batch: RowBatch) -> float:
        slack = objective.slack(batch, batch.eta(parameters))
        return float(np.min(slack / np.sqrt(batch.squared_lengths(first, root)), initial=inf))

    if objective.batches.reduce(nearest, min) > _DISTANT_BOUND:
        return None
    objective.batches.require_memory(
        f"A posterior that comes near a bound of the {objective.family.link.name} link",
        "Use a link that has no bound, or load the rows with lf.read or compute().",
    )
    conditional_sd = 1 / np.linalg.norm(np.linalg.solve(root, np.eye(len(root))[0]))
    return LinkBoundsTransform(
        np.eye(len(prior.components))[:, :1], np.array([conditional_sd]), objective
    )
