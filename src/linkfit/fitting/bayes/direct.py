"""Independent draws: from the normal approximation to a posterior, or from the prior."""

from dataclasses import replace

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.engine.batch import Batch
from linkfit.engine.objective import Objective
from linkfit.errors import ConvergenceError
from linkfit.fitting.bayes.mode import Mode
from linkfit.fitting.bayes.pareto import smoothed
from linkfit.fitting.bayes.prior import JointPrior
from linkfit.fitting.bayes.sampling import Approximation
from linkfit.fitting.bayes.sweep import Sweep, tiled
from linkfit.fitting.problem import Problem

_CHECK_CELLS = 50_000_000  # rows times draws that the check of an approximation may take
_FEWEST_CHECKED = 100
_ROUNDS = 200


def laplace_draws(
    problem: Problem, prior: JointPrior, mode: Mode, count: int, random: np.random.Generator
) -> tuple[Floats, Approximation]:
    """Draws that are normal in the mode's coordinates, and their check against the posterior."""
    objective, rows = problem.objective, problem.model.design.rows_used
    coordinates = random.standard_normal((count, len(mode.chart.centre)))
    points, log_jacobians = mode.chart.points(coordinates)
    some = slice(max(_CHECK_CELLS // rows, _FEWEST_CHECKED))
    heights = _log_likelihoods(objective, points[some])
    if mode.normaliser:
        levels = [mode.normaliser(each)[0] for each in points[some, -1]]
        heights = heights * np.exp(-points[some, -1]) + levels
    heights += [prior.value_and_gradient(point)[0] for point in points[some]]
    ratios = heights + log_jacobians[some] + (coordinates[some] ** 2).sum(axis=1) / 2
    weights, shape = smoothed(np.nan_to_num(ratios, nan=-np.inf)[None])
    efficiency = 1 / (len(ratios) * np.exp(2 * weights).sum())
    return points, Approximation(float(shape[0]), float(efficiency), len(ratios))


def prior_draws(
    objective: Objective, prior: JointPrior, count: int, random: np.random.Generator
) -> Floats:
    """Draws from the prior, cut off where thresholds are out of order or a mean is invalid."""
    cuts = [place for place, b in enumerate(prior.beliefs) if len(prior.gaps) and b.row[0]]
    # Sorting does at once for thresholds with one prior what rejection would take ages over.
    alike = len({(prior.beliefs[j].prior, prior.beliefs[j].given) for j in cuts}) == 1
    kept = np.empty((0, len(prior.beliefs)))
    sizes = np.abs(prior.rows).max(axis=1)
    for _ in range(_ROUNDS):
        values = np.array([belief.draw(random, max(count, 2000)) for belief in prior.beliefs])
        if alike:
            values[cuts] = np.sort(values[cuts], axis=0)
        points = np.linalg.solve(prior.rows / sizes[:, None], values / sizes[:, None]).T
        points = points[(points @ prior.gaps.T > 0).all(axis=1)]
        kept = np.vstack([kept, points[_valid(objective, points)] if len(points) else points])
        if len(kept) >= count:
            return kept[:count]
    raise ConvergenceError(
        f"Almost no draw from the priors gives every row a valid {objective.family.name} "
        "distribution. Choose priors that keep thresholds in order and means within their range."
    )


def _valid(objective: Objective, points: Floats) -> Booleans:
    if not objective.bounded:
        return np.ones(len(points), dtype=bool)
    low, high = objective.family.bounds

    def outside(batch: Batch) -> Floats:
        def count(sweep: Sweep) -> Floats:
            copies = batch.outcome.copies[sweep.rows]
            return sweep.totals(lambda eta, _: (eta[0] <= low) | (eta[0] >= high), copies)

        return sum(map(count, Sweep.over(batch, points)), np.zeros(len(points)))

    return objective.batches.sum(outside) == 0


def _log_likelihoods(objective: Objective, points: Floats) -> Floats:
    """At a dispersion of 1, up to a constant."""
    family, (low, high) = objective.family, objective.family.bounds

    def of_sweep(sweep: Sweep) -> Floats:
        outcome = sweep.batch.outcome
        weights = outcome.weigh(1.0)[sweep.rows]
        repeated = tiled(replace(outcome, prior=None, frequency=None), sweep.rows)

        def values(eta: Floats, draws: slice) -> Floats:
            value = family.derivatives(repeated(eta), eta, 0).value
            if objective.bounded:
                value = np.where((low < eta[0]) & (eta[0] < high), value, -np.inf)
            return value

        return sweep.totals(values, weights)

    def of_batch(batch: Batch) -> Floats:
        return sum(map(of_sweep, Sweep.over(batch, points)), np.zeros(len(points)))

    return objective.batches.sum(of_batch)
