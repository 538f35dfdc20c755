"""Find the estimates of a mixed model: set up its marginal likelihood, and maximise it.

The model without random effects is fitted first. It gives the working columns, any separation, and
the starting values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.block_cholesky import Blocks
from linkfit.engine.objective import Evaluation
from linkfit.engine.optimize import Optimum, Status
from linkfit.errors import ConvergenceError, DataError, listing
from linkfit.fitting.maximize import Maximum
from linkfit.fitting.mixed.covariance import (
    CovarianceStructure,
    check_identified,
    lower_triangular,
    working_transforms,
)
from linkfit.fitting.mixed.laplace import IndependentRows, LaplaceLikelihood
from linkfit.fitting.mixed.likelihood import MarginalLikelihood
from linkfit.fitting.mixed.linear import LinearEvaluation, LinearLikelihood, LinearSums
from linkfit.fitting.mixed.search import MixedMaximum, NoMaximumError, ascend, confirm
from linkfit.fitting.model import Model
from linkfit.fitting.penalties import SmoothingPenalty, roughness_of
from linkfit.fitting.separation.limit import SeparationLimit
from linkfit.fitting.separation.search import find_separation
from linkfit.fitting.statistics import Statistics

MOST_NODES = 101
_NODES = 5, 7, 9, 13, 19, 27, 41, 65, MOST_NODES
_SMALL_SIGNAL = 1e-3  # a variance over a level's sampling variance, below which it may be 0
_MANY_ROWS = 20_000


@dataclass(frozen=True)
class MixedSolution:
    """The maximum of a marginal likelihood, with what is needed to interpret it."""

    maximum: MixedMaximum
    fixed: Maximum
    """The same coefficients, as a point of the problem without effects, with any separation."""

    transforms: Sequence[Floats]


def maximise_mixed(start: Maximum, *, restricted: bool, nodes: int | None) -> MixedSolution:
    """Maximise the marginal likelihood, given the maximum without random effects.

    With ``nodes`` of None, as many are used as make the likelihood settle.
    """
    model = start.problem.model
    transforms, start = working_transforms(model), _without_unproved_limit(start)
    try:
        if model.family.is_linear:
            likelihood, point = _linear(start, transforms, restricted)
            found = climb(likelihood, point)
        else:
            found, start = _maximise_laplace(start, *_laplace(start, transforms), nodes)
        if roughness := roughness_of(start.problem.objective):
            found, roughness = _choose_smoothness(found, roughness)
            objective = replace(start.problem.objective, penalty=roughness)
            start = replace(start, problem=replace(start.problem, objective=objective))
        found = _to_boundary(found)
    except NoMaximumError as failure:
        raise _convergence_error(model, failure.reached) from None
    return MixedSolution(found, _as_fixed(found, start), transforms)


def restore_maximum(
    fixed: Maximum,
    transforms: Sequence[Floats],
    factors: Sequence[Floats],
    dispersion: float,
    nodes: int | None,
) -> MixedMaximum:
    """Evaluate the marginal likelihood at estimates that are known to maximise it."""
    model = fixed.problem.model
    likelihood: MarginalLikelihood
    if nodes is None:
        likelihood, _ = _linear(fixed, transforms, model.estimator.is_restricted)
    else:
        likelihood = replace(_laplace(fixed, transforms)[0], nodes=nodes)
    point: list[Floats] = [
        fixed.optimum.parameters if nodes else np.empty(0),
        np.log([dispersion] * model.family.estimates_dispersion),
        likelihood.structure.coordinates(factors),
    ]
    likelihood = replace(likelihood, ridge=_ridge(fixed))
    if not (found := likelihood.at(np.concatenate(point))):
        raise _convergence_error(model, None)
    return MixedMaximum(likelihood, found, likelihood.scoring_information(found), converged=True)


def climb(
    likelihood: MarginalLikelihood,
    point: Floats,
    near: MixedMaximum | None = None,
    tolerance: float | None = None,
) -> MixedMaximum:
    """Find the maximum from a point. The true curvature is consulted only where there is doubt."""
    before, information = (near.evaluation, near.information) if near else (None, None)
    found = ascend(likelihood, likelihood.at(point, before), information, tolerance)
    return found if found.converged and not _small_axes(found) else confirm(found)


def _linear(
    start: Maximum, transforms: Sequence[Floats], restricted: bool
) -> tuple[LinearLikelihood, Floats]:
    model, statistics = start.problem.model, Statistics(start.solution, start)
    if statistics.exact or not statistics.dispersion > 0:
        raise DataError(
            f"The fixed terms fit {model.design.response.label!r} exactly, so no variation is left "
            "for random effects. Use fewer terms, and check that none is a copy of the response."
        )
    sums, variance = (
        LinearSums.of(start.problem, transforms, start.optimum.parameters),
        statistics.dispersion,
    )
    structure = CovarianceStructure.of(model.design.groupings)
    check_identified(model, sums.zz, structure)
    own = [sums.zz[g, g] / variance for g in range(len(transforms))]
    sds = _moment_sds(own, [each[:, -1] / variance for each in sums.zx])
    weight = model.totals.weight / model.totals.observations
    share = max(1 - weight * sum(each @ each for each in sds) / variance, 0.1)
    likelihood = LinearLikelihood(
        structure=structure,
        ridge=_ridge(start) / variance,
        rows=model.totals.observations,
        level_precisions=[float(np.diagonal(each).mean()) for each in own],
        sums=sums,
        restricted=restricted,
    )
    return likelihood, np.append(
        log(variance * share), structure.coordinates(list(map(np.diag, sds)))
    )


def _laplace(start: Maximum, transforms: Sequence[Floats]) -> tuple[LaplaceLikelihood, Floats]:
    model, objective, coefficients = start.problem.model, start.objective, start.optimum.parameters
    family, parts = model.family, list(IndependentRows.split(start.problem, transforms))
    structure = CovarianceStructure.of(model.design.groupings)
    check_identified(model, _joined([p.z.cross(p.batch.outcome.copies) for p in parts]), structure)
    _check_variation(model, parts)
    dispersion = Statistics(start.solution, start).dispersion
    crosses, scores = [], []
    for part in parts:
        outcome = part.batch.outcome
        rows = family.derivatives(outcome, objective.eta(part.batch, coefficients), 2, fisher=True)
        crosses.append(part.z.cross(outcome.weigh(np.abs(rows.information[0, 0]) / dispersion)))
        scores.append(part.z.transpose_times(outcome.weigh(rows.score[0] / dispersion)))
    own = [_joined(crosses)[g, g] for g in range(len(transforms))]
    sds = _moment_sds(
        own, [np.concatenate(each, axis=2)[:, 0] for each in zip(*scores, strict=True)]
    )
    factors = [np.diag(each.clip(0, max(objective.scale.eta, 1.5))) for each in sds]
    likelihood = LaplaceLikelihood(
        structure=structure,
        ridge=_ridge(start) / dispersion,
        rows=model.totals.observations,
        level_precisions=[max(float(np.diagonal(each).mean()), 1e-300) for each in own],
        objective=objective,
        parts=parts,
    )
    point: list[Floats] = [
        coefficients,
        np.log([dispersion] * family.estimates_dispersion),
        structure.coordinates(factors),
    ]
    return _in_limit(likelihood, start.separation, np.concatenate(point))


def _joined(parts: Sequence[Blocks]) -> Blocks:
    return {pair: np.concatenate([each[pair] for each in parts], axis=2) for pair in parts[0]}


def _ridge(start: Maximum) -> Floats:
    roughness = roughness_of(start.problem.objective)
    return roughness.diagonal if roughness else np.zeros(start.problem.layout.size)


def _moment_sds(information: Sequence[Floats], scores: Sequence[Floats]) -> list[Floats]:
    """Rough sds, from how far each level's squared score at 0 exceeds its information."""
    sds = []
    for blocks, score in zip(information, scores, strict=True):
        own = np.diagonal(blocks).T + 1e-300
        variances = (score**2 - own).sum(axis=1) / (own**2).sum(axis=1)
        sds.append(np.sqrt(np.fmax(variances, 0.2 / own.mean(axis=1))))
    return sds


def _check_variation(model: Model, parts: Sequence[IndependentRows]) -> None:
    """Refuse a grouping within which a binary or ordinal response never varies."""
    kind = model.family.kind
    if not (
        kind.is_categorical or (kind.has_trials and all(p.batch.outcome.binary for p in parts))
    ):
        return
    for g, grouping in enumerate(model.design.groupings):
        for part in parts:
            used = part.batch.outcome.copies > 0
            codes, y = part.z.codes[g][used], part.batch.outcome.y[used]
            last = np.zeros(part.z.pattern.shapes[g][1])
            last[codes] = y
            if (last[codes] != y).any():
                break
        else:
            raise DataError(
                f"{model.design.response.label!r} never varies within a level of "
                f"{grouping.name!r}, so the variance between levels cannot be estimated. Take that "
                "term out of the formula, and give one row for each level."
            )


def _without_unproved_limit(start: Maximum) -> Maximum:
    """Undo a limit, such as an infinite shape, that need not hold once there are random effects."""
    if start.separation is None or start.separation.proved:
        return start
    parameters = start.optimum.parameters.copy()
    for indices in start.problem.layout.slices:
        if start.separation.space[indices].any():
            parameters[indices] = start.problem.starts[0][indices]
    return replace(start, optimum=replace(start.optimum, parameters=parameters), separation=None)


def _in_limit(
    likelihood: LaplaceLikelihood, limit: SeparationLimit | None, point: Floats
) -> tuple[LaplaceLikelihood, Floats]:
    """Take the likelihood to the limit of a separation, and keep what is finite of the point."""
    if limit is None:
        return likelihood, point
    objective, size = (
        limit.applied_to(replace(likelihood.objective, constraints=None)),
        len(limit.space),
    )
    assert objective.constraints is not None
    constraints = np.pad(objective.constraints, ((0, 0), (0, len(point) - size)))
    point = np.append(limit.finite_part(point[:size], objective.scale.norms), point[size:])
    return replace(likelihood, objective=objective, constraints=constraints), point


def _maximise_laplace(
    start: Maximum, likelihood: LaplaceLikelihood, point: Floats, nodes: int | None
) -> tuple[MixedMaximum, Maximum]:
    """Maximise, following any parameter that runs to a limit. Also returns the start, with that."""
    for _ in range(len(likelihood.objective.family.predictors) + 1):
        found = ascend(likelihood, likelihood.at(point), tolerance=None if nodes == 1 else 0.01)
        if nodes != 1:
            found = _by_quadrature(found, nodes)
        if not (limit := _find_limit(found, start)):
            found = confirm(found)
            curved = replace(found, information=found.observed_information(least=1e-10))
            if not (found.undetermined.any() and (limit := _find_limit(curved, start))):
                return found, start
        start = replace(start, separation=limit)
        likelihood, point = _in_limit(likelihood, limit, found.point)
    raise NoMaximumError(found)


def _by_quadrature(found: MixedMaximum, nodes: int | None) -> MixedMaximum:
    """Go on from Laplace's maximum, with these nodes or with enough for the value to settle."""
    likelihood = found.likelihood
    assert isinstance(likelihood, LaplaceLikelihood)
    for _ in range(len(_NODES)):
        choices = [nodes] if nodes else [each for each in _NODES if each >= likelihood.nodes]
        likelihood = replace(likelihood, nodes=choices[0])
        start, sd = likelihood.at(found.point, found.evaluation), found.point[-1]
        for more in choices[1:]:
            finer = replace(likelihood, nodes=more).at(found.point, start)
            if (
                not (start and finer)
                or abs(finer.value - start.value) < 1e-5 + 1e-8 * likelihood.rows
            ):
                break
            likelihood, start = replace(likelihood, nodes=more), finer
        further = ascend(likelihood, start, found.information)
        found = replace(further, iterations=found.iterations + further.iterations)
        if nodes or abs(found.point[-1]) <= 1.05 * abs(sd):
            break
    return found


def _find_limit(found: MixedMaximum, start: Maximum) -> SeparationLimit | None:
    """Find a limit that the coefficients have run towards, beyond any that is known."""
    fixed, problem = _as_fixed(found, start), start.problem
    scale, root = problem.objective.scale, found.approximate_root()[: problem.layout.size]
    if (np.linalg.norm(root, axis=1) * scale.norms).max(initial=0) < 100 * max(
        scale.eta, 1
    ) * scale.rows**0.5:
        return None
    displacement = fixed.optimum.parameters - start.optimum.parameters
    return find_separation(
        fixed.objective,
        fixed.optimum,
        problem.layout.transform,
        known=start.separation,
        displacement=displacement,
    )


def _as_fixed(found: MixedMaximum, start: Maximum) -> Maximum:
    """Describe the coefficients as a maximum of the problem without effects."""
    coefficients = found.evaluation.coefficients
    own = slice(len(coefficients))
    if isinstance(found.evaluation, LinearEvaluation):
        evaluation = Evaluation(
            found.value, np.zeros_like(coefficients), found.evaluation.information
        )
    else:
        evaluation = Evaluation(
            found.value, found.evaluation.gradient[own], found.information[own, own]
        )
    optimum = Optimum(coefficients, evaluation, Status.CONVERGED, found.iterations)
    return Maximum(start.problem, optimum, separation=start.separation)


def coefficient_root(found: MixedMaximum) -> Floats:
    """A root of the coefficients' covariance."""
    if isinstance(found.evaluation, LinearEvaluation):
        return found.evaluation.coefficient_root()
    return found.root[: len(found.evaluation.coefficients)]


def _choose_smoothness(
    found: MixedMaximum, roughness: SmoothingPenalty
) -> tuple[MixedMaximum, SmoothingPenalty]:
    """Alternate between the variances and the smoothing parameters, which are variances too.

    Those maximise the restricted likelihood with the rest fixed, by the updates of Wood and Fasiolo
    (2017), on the quadratic approximation in the coefficients. For a linear model that is exact.
    """
    penalties, ridge = roughness.unit_penalties, found.likelihood.ridge
    lambdas = (penalties @ ridge) / (penalties**2).sum(axis=1)
    low, high = np.exp(roughness.bounds) * lambdas / np.exp(roughness.log_lambdas)
    ranks, before = np.count_nonzero(penalties, axis=1), np.inf
    for _ in range(50):
        root, estimates = coefficient_root(found), found.evaluation.coefficients
        covariance, fitted = root @ root.T, lambdas
        for _ in range(2000):
            change = np.diag((lambdas - fitted) @ penalties)
            shrink = np.linalg.inv(np.eye(len(change)) + covariance @ change)
            df = ranks - lambdas * (penalties @ (shrink @ covariance).diagonal())
            last, lambdas = (
                lambdas,
                np.clip(df.clip(1e-12) / (penalties @ (shrink @ estimates) ** 2), low, high),
            )
            if (np.abs(np.log(lambdas / last)) * np.sqrt(df.clip(0)) < 1e-8).all():
                break
        likelihood = replace(found.likelihood, ridge=lambdas @ penalties)
        # The information includes the penalty, so it is no guide once that has changed much.
        information = found.observed_information() if np.allclose(lambdas, fitted, 0.5, 0) else None
        further = confirm(
            ascend(likelihood, likelihood.at(found.point, found.evaluation), information)
        )
        found = replace(further, iterations=found.iterations + further.iterations)
        if np.abs(df - before).max() < 1e-5:
            return found, roughness.at(np.log(lambdas))
        before = df
    raise NoMaximumError


def _small_axes(found: MixedMaximum) -> list[tuple[float, int, Floats]]:
    """The axes of the covariances along which the variance may be 0, smallest first.

    Each comes with its signal, its grouping, and its share of the factor.
    """
    likelihood, axes = found.likelihood, []
    for g, factor in enumerate(likelihood.structure.factors(found.point)):
        left, sds, right = np.linalg.svd(factor)
        signals = sds**2 * likelihood.level_precisions[g]
        small = np.flatnonzero(signals < _SMALL_SIGNAL)
        axes += [(signals[j], g, sds[j] * np.outer(left[:, j], right[j])) for j in small]
    return sorted(axes, key=lambda axis: axis[0])


def _to_boundary(found: MixedMaximum) -> MixedMaximum:
    """Set to 0 the variances that only rounding keeps from it, and refuse a flat likelihood.

    A singular factor may be rotated freely, so there only the other parameters must be determined.
    """
    likelihood, best, structure = found.likelihood, found.evaluation, found.likelihood.structure
    factors, others = structure.factors(found.point), found.point[: -structure.size]
    sizes = [np.abs(each).max() for each in factors]
    for _, g, share in _small_axes(found):
        fewer = [each - share if h == g else each for h, each in enumerate(factors)]
        own = structure.coordinates(list(map(_rounded, fewer, sizes)))
        trial = likelihood.at(np.append(others, own), best)
        if trial and trial.value > found.value - 1e-8 - 1e-13 * abs(found.value):
            factors, best = fewer, trial
    if is_singular := best is not found.evaluation:
        found = replace(found, evaluation=best, information=likelihood.scoring_information(best))
    if isinstance(likelihood, LinearLikelihood) and likelihood.rows > _MANY_ROWS:
        return found  # its curvature costs as much as the fit, and waits until a test needs it
    if found.undetermined[: len(others) if is_singular else None].any():
        raise NoMaximumError(found)
    return found


def _rounded(factor: Floats, size: float) -> Floats:
    """Make a factor triangular again, with exact zeros for what is left of a removed axis."""
    lower = lower_triangular(np.where(np.abs(factor) > 1e-13 * size, factor, 0))
    return np.where(np.abs(lower) > 1e-13 * size, lower, 0)


def _convergence_error(model: Model, reached: MixedMaximum | None) -> ConvergenceError:
    family, names = model.family, listing(repr(each.name) for each in model.design.groupings)
    if reached is None and np.isfinite(family.bounds).any():
        return ConvergenceError(
            f"With the {family.link.name} link, the random effects of {names} take some means to "
            f"the edge of their range, where they cannot be integrated out. Use the "
            f"{family.kind.safe_link} link."
        )
    return ConvergenceError(
        f"The mixed model did not converge to a unique maximum, so there are no estimates to "
        f"report. The data may not determine all the variances for {names}, as when a fixed term "
        f"tells the same groups apart, or {model.design.response.label!r} hardly varies within "
        "them. Use fewer random effects."
    )
