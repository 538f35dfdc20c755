"""Pareto-smoothed importance sampling (PSIS), which checks an approximation and serves `loo`.

It follows Vehtari, Simpson, Gelman, Yao and Gabry (2024), with Zhang and Stephens's (2009) estimate
of the tail. ArviZ's takes one set of weights at a time, and differs between its versions.
"""

from math import ceil, log10

import numpy as np
from scipy import special

from linkfit.arrays import Floats


def pareto_k_threshold(draws: int) -> float:
    """The highest Pareto k at which so many draws give a reliable estimate."""
    return min(1 - 1 / log10(draws), 0.7)


def pareto_smooth(log_ratios: Floats) -> tuple[Floats, Floats]:
    """Pareto-smooth each row of log importance ratios.

    Returns the normalised log-weights, and each row's Pareto k.
    """
    count = log_ratios.shape[1]
    length = ceil(min(count / 5, 3 * count**0.5))
    weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
    largest = np.argpartition(weights, -length - 1, axis=1)[:, -length - 1 :]
    order = np.take_along_axis(weights, largest, axis=1).argsort(axis=1)
    largest = np.take_along_axis(largest, order, axis=1)
    logs = np.take_along_axis(weights, largest, axis=1)
    cutoff = np.exp(logs[:, :1])
    shape, scale = _fit_generalised_pareto(np.exp(logs[:, 1:]) - cutoff)
    exceeding = -np.log1p(-(np.arange(length) + 0.5) / length)
    quantiles = scale[:, None] * exceeding * special.exprel(shape[:, None] * exceeding)
    fitted = np.isfinite(shape)
    tail = np.where(fitted[:, None], np.minimum(np.log(cutoff + quantiles), 0), logs[:, 1:])
    np.put_along_axis(weights, largest[:, 1:], tail, axis=1)
    weights -= np.log(np.exp(weights).sum(axis=1, keepdims=True))
    # A tail with no fit is either flat, and so harmless, or all in its very largest weights.
    return weights, np.where(fitted, shape, np.where(logs[:, 0] > -1e-6, 0.0, np.inf))


def _fit_generalised_pareto(excesses: Floats) -> tuple[Floats, Floats]:
    """Estimate the generalised Pareto shape and scale of each sorted row.

    The estimate is a posterior mean over a grid (Zhang and Stephens, 2009).
    """
    count = excesses.shape[1]
    size = 30 + int(count**0.5)
    quartile = excesses[:, int(count / 4 + 0.5) - 1]
    steps = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    grid = 1 / excesses[:, -1] + steps[:, None] / (3 * quartile)
    shapes = np.array([np.log1p(-each[:, None] * excesses).mean(axis=1) for each in grid])
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    best = (special.softmax(profile, axis=0) * grid).sum(axis=0)
    shape = np.log1p(-best[:, None] * excesses).mean(axis=1)
    return (count * shape + 5) / (count + 10), -shape / best  # a prior worth 10 draws at 0.5
