"""Pareto-smoothed importance sampling, for many sets of weights at once.

The method is Vehtari, Simpson, Gelman, Yao and Gabry's (2024), with Zhang and Stephens's (2009)
estimate of the tail. ArviZ's own takes one set at a time, and differs between its versions.
"""

from math import ceil, log10

import numpy as np
from scipy import special

from linkfit.arrays import Floats


def trusted_shape(draws: int) -> float:
    """The highest Pareto k at which so many draws give a reliable estimate."""
    return min(1 - 1 / log10(draws), 0.7)


def smoothed(log_ratios: Floats) -> tuple[Floats, Floats]:
    """Each row's normalised log-weights, with the largest smoothed; and its Pareto k."""
    count = log_ratios.shape[1]
    length = ceil(min(count / 5, 3 * count**0.5))
    weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
    largest = np.argpartition(weights, -length - 1, axis=1)[:, -length - 1 :]
    order = np.take_along_axis(weights, largest, axis=1).argsort(axis=1)
    largest = np.take_along_axis(largest, order, axis=1)
    logs = np.take_along_axis(weights, largest, axis=1)
    cutoff = np.exp(logs[:, :1])
    shape, scale = _generalised_pareto(np.exp(logs[:, 1:]) - cutoff)
    exceeding = -np.log1p(-(np.arange(length) + 0.5) / length)
    quantiles = scale[:, None] * exceeding * special.exprel(shape[:, None] * exceeding)
    fitted = np.isfinite(shape)
    tail = np.where(fitted[:, None], np.minimum(np.log(cutoff + quantiles), 0), logs[:, 1:])
    np.put_along_axis(weights, largest[:, 1:], tail, axis=1)
    weights -= np.log(np.exp(weights).sum(axis=1, keepdims=True))
    # A tail with no fit is either flat, and so harmless, or all in its very largest weights.
    return weights, np.where(fitted, shape, np.where(logs[:, 0] > -1e-6, 0.0, np.inf))


def _generalised_pareto(excesses: Floats) -> tuple[Floats, Floats]:
    """The shape and scale of each sorted row, as a posterior mean over a grid."""
    count = excesses.shape[1]
    size = 30 + int(count**0.5)
    quartile = excesses[:, int(count / 4 + 0.5) - 1]
    steps = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    grid = 1 / excesses[:, -1] + steps[:, None] / (3 * quartile)
    shapes = np.array([np.log1p(-each[:, None] * excesses).mean(axis=1) for each in grid])
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    best = (special.softmax(profile, axis=0) * grid).sum(axis=0)
    shape = np.log1p(-best[:, None] * excesses).mean(axis=1)
    return (count * shape + 5) / (count + 10), -shape / best  # ten more draws say 0.5
