"""The posterior's mode and curvature: the normal approximation, and the sampler's coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import exp, inf, log

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.engine.objective import INFEASIBLE, Batch, Evaluation, RowLikelihood
from linkfit.engine.optimize import Ending, Optimum, spread
from linkfit.errors import ConvergenceError, DataError, OptionError
from linkfit.families.links import Identity
from linkfit.fitting.bayes.priors import JointPrior, null_dispersion
from linkfit.fitting.bayes.transforms import Box, Chart, Funnel, Normaliser, Walls, log_posterior
from linkfit.fitting.maximize import climb
from linkfit.fitting.problem import Problem, feasible

_OUT_OF_REACH = 8.0  # standard deviations; a wall this far off needs no fence
_UNSURE = 0.2  # the SD of a log-dispersion that has some 50 rows to spare
_SLIGHT = log(1000)  # a mode with this much less mass than another moves no interval
_EXACT = -58.0  # the log of the share of the dispersion below which residuals are rounding


@dataclass(frozen=True)
class Mode:
    """Where the posterior is highest, and coordinates fitted to it there."""

    chart: Chart
    normaliser: Normaliser | None
    iterations: int

    peak: Floats
    """The point itself."""

    rivals: tuple[Floats, ...] = ()
    """The peaks of other climbs, where the mass matters. They may be this one again."""


@dataclass(frozen=True)
class _Penalty:
    """The prior at a fixed dispersion, which multiplies it since the objective leaves it out."""

    prior: JointPrior
    box: Box | None
    log_dispersion: float | None

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        whole = self.whole(self.point(parameters))
        if self.log_dispersion is None or not whole.feasible:
            return whole if whole.feasible else INFEASIBLE
        scale = exp(self.log_dispersion)
        gradient, information = whole.gradient[:-1], whole.information[:-1, :-1]
        return Evaluation(scale * whole.value, scale * gradient, scale * information)

    def point(self, parameters: Floats) -> Floats:
        extra = [] if self.log_dispersion is None else [self.log_dispersion]
        return np.append(parameters, extra)

    def whole(self, point: Floats) -> Evaluation:
        return self.prior(point, 2) + self.box.barrier(point) if self.box else self.prior(point, 2)


def find_mode(problem: Problem, prior: JointPrior) -> Mode:
    """The mode with the most mass.

    A prior that conflicts with the data can make two, and no chain would cross between them. At
    one the prior gives way. At the other the data do, and a large sigma may take up the misfit.
    """
    plain = replace(problem.objective, penalty=None)
    null = log(null_dispersion(problem)) if plain.family.estimates_dispersion else None
    penalty, optimum = _first_climb(problem, plain, _Penalty(prior.smoothed(), None, null))
    modes = [_fitted(problem, prior, penalty, optimum, null)]
    for start in _other_starts(plain, prior, modes[0].peak, null):
        if begun := _begun(plain, penalty, start):
            modes.append(_fitted(problem, prior, *begun, null))
    if len(modes) == 1:
        return modes[0]
    masses = np.nan_to_num([_log_mass(problem, prior, mode) for mode in modes], nan=-inf)
    best, *others = (modes[k] for k in np.argsort(-masses) if masses[k] >= masses.max() - _SLIGHT)
    return replace(best, rivals=tuple(other.peak for other in others))


def _other_starts(
    plain: RowLikelihood, prior: JointPrior, peak: Floats, null: float | None
) -> Iterator[Floats]:
    """Where the given priors conflict with the data: a point on the side of each."""
    if (relaxed := prior.relaxed(peak)) is not None:
        yield relaxed
    # The first climb sets out from the data's side, unless its first dispersion drowns them.
    if null is not None and any(belief.given for belief in prior.beliefs[:-1]):
        alone, _ = climb(plain, peak[:-1])
        dispersion = -2 * alone.evaluation.value / plain.scale.rows
        if dispersion > exp(null + _EXACT / 2):
            point = np.append(alone.parameters, log(dispersion))
            if prior.relaxed(point) is not None:
                yield point


def _begun(
    plain: RowLikelihood, penalty: _Penalty, start: Floats
) -> tuple[_Penalty, Optimum] | None:
    """The climb from a point. A dispersion must move first, so there it has yet to take a step."""
    dispersed = penalty.log_dispersion is not None
    if (parameters := feasible(plain, start[:-1] if dispersed else start)) is None:
        return None
    penalty = replace(penalty, log_dispersion=float(start[-1]) if dispersed else None)
    for own, inside in _inside(penalty, parameters):
        objective = replace(plain, penalty=own)
        if (here := objective.evaluate(inside, 0)).feasible:
            if dispersed:
                return own, Optimum(inside, here, Ending.CONVERGED, 0)
            return own, climb(objective, inside, patient=True)[0]
    return None


def _log_mass(problem: Problem, prior: JointPrior, mode: Mode) -> float:
    """By the normal approximation, up to a constant."""
    density = mode.chart.pulled_back(log_posterior(problem.objective, prior, mode.normaliser))
    return density(np.zeros(len(mode.peak)))[0] + float(np.linalg.slogdet(mode.chart.root)[1])


def _fitted(
    problem: Problem, prior: JointPrior, penalty: _Penalty, optimum: Optimum, null: float | None
) -> Mode:
    """Settle any dispersion, and fit coordinates to the curvature."""
    plain = replace(problem.objective, penalty=None)
    normaliser, iterations, width, power = None, optimum.iterations, [], 0.0
    if null is not None:
        penalty, optimum, normaliser, sd, used = _with_dispersion(plain, penalty, optimum, null)
        width, power = [[sd]], used / problem.layout.size / 2 if sd > _UNSURE else 0.0
    information = replace(plain, penalty=penalty).evaluate(optimum.parameters, 2).information
    root = spread(plain, information) * exp((penalty.log_dispersion or 0) / 2)
    walls = _walls(problem, prior, optimum.parameters, root)
    peak, root = penalty.point(optimum.parameters), block_diag(root, *width)
    point, root = penalty.box.freed(peak, root) if penalty.box else (peak, root)
    maps = Funnel(point, power) if power else None, penalty.box, walls
    chart = Chart(point, root, tuple(each for each in maps if each))
    return Mode(chart, normaliser, iterations, peak)


def _first_climb(
    problem: Problem, plain: RowLikelihood, penalty: _Penalty
) -> tuple[_Penalty, Optimum]:
    starts = [s for guess in problem.starts if (s := feasible(plain, guess)) is not None]
    if starts and len(penalty.prior.limits.rows):
        penalty = replace(penalty, box=_box(plain, penalty, starts[-1]))
    best = None
    for start in starts:
        for own, parameters in _inside(penalty, start):
            objective = replace(plain, penalty=own)
            if objective.evaluate(parameters, 0).feasible:
                optimum, _ = climb(objective, parameters, patient=True)
                if best is None or optimum.evaluation.value > best[1].evaluation.value:
                    best = own, optimum
                break
        if best and plain.family.concave:
            break
    if best is None or not best[1].evaluation.feasible:
        family = plain.family
        raise ConvergenceError(
            f"No coefficients were found that the priors allow and that give every row a valid "
            f"{family.name} mean with the {family.link.name} link. Widen the priors, add an "
            "intercept, or use another link."
        )
    return best


def _box(plain: RowLikelihood, penalty: _Penalty, parameters: Floats) -> Box:
    """The prior's limits, softened by a rough guess at the posterior's covariance."""
    prior, size = penalty.prior, len(parameters)
    widths = [b.prior.spread if b.link == Identity() else inf for b in prior.beliefs]
    rows = prior.rows[:, :size] / np.array(widths)[:, None]
    information = plain.evaluate(parameters, 2, fisher=True).information
    root = spread(plain, information / exp(penalty.log_dispersion or 0) + rows.T @ rows)
    if penalty.log_dispersion is not None:
        root = block_diag(root, (2 / plain.scale.rows) ** 0.5)
    limits = prior.limits.rows @ root
    if np.linalg.matrix_rank(limits / np.linalg.norm(limits, axis=1)[:, None]) < len(limits):
        raise OptionError(
            "Thresholds are already held in order, so only one of them can have a prior of "
            "limited range. Give the others a prior such as lf.priors.Normal."
        )
    return Box.of(prior.limits, root @ root.T)


def _inside(penalty: _Penalty, start: Floats) -> Iterator[tuple[_Penalty, Floats]]:
    """Points within the prior's limits, ever nearer to the start in case a link forbids some."""
    if penalty.box is None:
        yield penalty, start
        return
    for share in 0.5, 1e-2, 1e-5:
        point = penalty.box.nudged(penalty.point(start), share)
        dispersion = None if penalty.log_dispersion is None else float(point[-1])
        yield replace(penalty, log_dispersion=dispersion), point[: len(start)]


def _with_dispersion(
    plain: RowLikelihood, penalty: _Penalty, optimum: Optimum, null: float
) -> tuple[_Penalty, Optimum, Normaliser, float, float]:
    """Alternate between the coefficients and the dispersion.

    Last come the SD of its logarithm, and how many of the coefficients the data decide.
    The dispersion is fitted to the deviance that is expected over the coefficients' errors, as
    in EM, since the joint mode lies at 0 when there are few rows to spare.
    """
    for _ in range(60):
        current, parameters = penalty.log_dispersion or 0.0, optimum.parameters
        fitted, prior = plain.evaluate(parameters, 2), penalty(parameters, 2)
        root = spread(plain, fitted.information + prior.information)
        used = float(np.sum(root * (fitted.information @ root)))
        loss = -fitted.value + used * exp(current) / 2
        normaliser = Normaliser(plain, parameters)
        new, information = _best_dispersion(penalty, parameters, normaliser, loss)
        if new < null + _EXACT:
            raise DataError(
                "The model fits every row exactly, so the dispersion has no posterior. Check that "
                "the response is not constant, or computed from the predictors."
            )
        penalty = replace(penalty, log_dispersion=new)
        optimum, _ = climb(replace(plain, penalty=penalty), parameters, patient=True)
        left = max(information - used / 2, 0.25)
        if abs(new - current) * information < 0.05 * left**0.5:
            break
    return penalty, optimum, normaliser, left**-0.5, used


def _best_dispersion(
    penalty: _Penalty, parameters: Floats, normaliser: Normaliser, loss: float
) -> tuple[float, float]:
    """The log-dispersion for this half deviance, and its information."""

    def prior_at(log_dispersion: float) -> Evaluation:
        return penalty.whole(np.append(parameters, log_dispersion))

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


def _walls(problem: Problem, prior: JointPrior, parameters: Floats, root: Floats) -> Walls | None:
    """The fence for a bounded link, if the posterior comes near and the intercept is free."""
    objective, intercept = problem.objective, problem.model.design.parts["mean"].intercept
    if not (objective.bounded and intercept) or prior.limits.rows[:, 0].any():
        return None
    first = np.eye(len(problem.layout.slices))[:, :1]

    def nearest(batch: Batch) -> float:
        slack = objective.slack(batch, batch.eta(parameters))
        return float(np.min(slack / np.sqrt(batch.squared_lengths(first, root)), initial=inf))

    if objective.batches.reduce(nearest, min) > _OUT_OF_REACH:
        return None
    objective.batches.require_memory(
        f"A posterior that comes near a bound of the {objective.family.link.name} link",
        "Use a link that has no bound, or load the rows with lf.read or compute().",
    )
    alone = 1 / np.linalg.norm(np.linalg.solve(root, np.eye(len(root))[0]))
    return Walls(np.eye(len(prior.beliefs))[:, :1], np.array([alone]), objective)
