"""Draw a fit's random effects from their distribution given the data.

Residuals about the conditional modes are too small, and rise with the fitted values, since the
modes are fitted to them and shrunk. Residuals about the population's mean are correlated. But if
the model is right, one conditional draw is as good as the true effects: the drawn effects are
independent normals, and the rows are independent given them (Waagepetersen, 2006). So the
diagnostics of an ordinary fit apply.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Rows
from linkfit.engine.block_cholesky import per_level, sum_by
from linkfit.families import Family
from linkfit.fitting.bayes.effects import PosteriorEffects
from linkfit.fitting.estimators import MAXIMUM_LIKELIHOOD
from linkfit.fitting.fit import Fit, fit_model
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects
from linkfit.fitting.mixed.fit import conditional_objective
from linkfit.fitting.mixed.laplace import IndependentRows, LaplaceLikelihood, RowModes
from linkfit.fitting.mixed.likelihood import EffectModes
from linkfit.inference.prediction.distribution import row_uniforms

_SWEEPS = 25


class _DrawnEffects(RandomEffects):
    """Effects whose ``modes`` are a draw."""


def with_drawn_effects(fit: Fit, seed: int = 0) -> Fit:
    """The fit with a draw in place of its conditional modes. Any other fit is unchanged.

    A posterior takes the coefficients of the same draw, with which its effects are correlated.
    """
    if fit.random is None or isinstance(fit.random, _DrawnEffects):
        return fit
    random, generator = fit.random, np.random.default_rng([seed, 1])
    groups: Sequence[GroupEffects]
    if isinstance(random, PosteriorEffects):
        assert fit.sample
        draw = generator.integers(len(fit.sample.values))
        groups = [replace(g, modes=g.draws[draw], factors=g.factors[[draw]]) for g in random.groups]
        uncertainty = replace(fit.sample, values=fit.sample.values[[draw]])
        solution = replace(fit.solution, parameters=uncertainty.centre)
        fit = replace(fit, solution=solution, uncertainty=uncertainty)
    else:
        with fit.model.rows.numerical_context():
            drawn = zip(random.groups, _draw_standardised(fit, random, generator), strict=True)
        groups = [replace(each, modes=each.factor @ own[:, 0]) for each, own in drawn]
    random = _DrawnEffects(tuple(groups), random.nodes)
    solution = replace(fit.solution, objective=conditional_objective(fit.solution, random))
    return replace(fit, solution=solution, random=random)


def refit_given_effects(fit: Fit) -> Fit:
    """The ordinary fit that has these effects as an offset. It keeps them as its ``random``."""
    assert fit.random
    model, mean = fit.model, fit.design.parts["mean"]
    parts = {**fit.design.parts, "mean": replace(mean, offsets=(*mean.offsets, "(effects)"))}
    design = replace(fit.design, parts=parts, groupings=())
    rows = model.rows.map(fit.random.for_rows().condition).cached(lambda r: 8 * len(r.positions))
    ordinary = fit_model(replace(model, design=design, rows=rows, estimator=MAXIMUM_LIKELIHOOD))
    return replace(ordinary, random=fit.random)


def _draw_standardised(
    fit: Fit, random: RandomEffects, generator: np.random.Generator
) -> list[Floats]:
    maximum = random.likelihood
    likelihood, modes = maximum.likelihood, maximum.evaluation.modes
    if isinstance(likelihood, LaplaceLikelihood):
        parts = [
            _draw_part(fit.family, part, own, generator)
            for part, own in zip(likelihood.parts, modes, strict=True)
        ]
        return [np.concatenate(each, axis=2) for each in zip(*parts, strict=True)]
    chunk = partial(_random_scores, fit.family, random.for_rows(), int(generator.integers(2**63)))
    scores = fit.model.rows.reduce(chunk, lambda left, right: list(map(np.add, left, right)))
    return _perturb(modes[0], [each / fit.statistics.dispersion**0.5 for each in scores], generator)


def _perturb(
    modes: EffectModes, scores: Sequence[Floats], generator: np.random.Generator
) -> list[Floats]:
    """A draw from the normal approximation, given random scores whose covariance is ``Z'WZ``."""
    noise = [s + generator.standard_normal(s.shape) for s in modes.precision.standardise(scores)]
    return list(map(np.add, modes.standardised, modes.precision.cholesky.solve(noise)))


def _random_scores(family: Family, random: RandomEffects, seed: int, rows: Rows) -> list[Floats]:
    if not len(rows.positions):
        return [np.zeros_like(each.modes[:, None]) for each in random.groups]
    weights = family.outcome_of(rows).weigh(1.0)
    noise = special.ndtri(row_uniforms(seed, rows.places)) * weights**0.5
    return [
        sum_by(own.codes, working_columns(own, each.transform) * noise, each.grouping.size)[:, None]
        for each, own in zip(random.groups, rows.groups, strict=True)
    ]


def _draw_part(
    family: Family, part: IndependentRows, modes: EffectModes, generator: np.random.Generator
) -> list[Floats]:
    """Start from the normal approximation, and correct it by Metropolis steps.

    Given the other groupings, the levels of one are independent, so all step at once.
    """
    assert isinstance(modes, RowModes)
    z, outcome, precision, (low, high) = part.z, part.batch.outcome, modes.precision, family.bounds

    def logliks(first: Floats) -> Floats:
        value = family.derivatives(outcome, np.vstack([first, modes.eta[1:]]), 0).value
        value = np.where((low < first) & (first < high) & ~np.isnan(value), value, -inf)
        return outcome.weigh(modes.weight * value)

    weights = modes.information[0].clip(0)
    noise = z.transpose_times(np.sqrt(weights) * generator.standard_normal(len(weights)))
    drawn = _perturb(modes, noise, generator)
    eta = modes.eta[0] + z.times(
        precision.effects(list(map(np.subtract, drawn, modes.standardised)))
    )
    if not np.isfinite(current := logliks(eta)).all():
        drawn, eta, current = list(modes.standardised), modes.eta[0], logliks(modes.eta[0])
    loadings = [factor.T @ own for factor, own in zip(precision.factors, z.columns, strict=True)]
    cross = z.pattern.cross(loadings, weights)
    roots = [_step_root(cross[g, g]) for g in range(len(drawn))]
    for _, g in np.ndindex(_SWEEPS, len(drawn)):
        codes, own = z.codes[g], drawn[g]
        step = per_level(roots[g], generator.standard_normal(own.shape))
        moved = eta + (loadings[g] * step[:, 0].take(codes, axis=1)).sum(axis=0)
        trial = logliks(moved)
        gain = np.bincount(codes, trial - current, own.shape[2])
        gain -= (step * (own + step / 2)).sum(axis=(0, 1))
        taken = gain > -generator.exponential(size=len(gain))
        drawn[g] = own + step * taken
        eta, current = np.where(taken[codes], moved, eta), np.where(taken[codes], trial, current)
    return drawn


def _step_root(information: Floats) -> Floats:
    """A root of each level's proposal covariance, at the scale that suits a random walk."""
    size = len(information)
    root = np.linalg.cholesky(np.linalg.inv(information.T + np.eye(size)))
    return np.moveaxis(root, 0, 2) * 2.4 / size**0.5
