"""Covariance matrices from unconstrained parameters: their factors, inverses and gradients.

A matrix's parameters are laid out as its lower triangle, row by row. On the diagonal are the
logarithms of the sds. Below it are Fisher's z of the partial correlations: that of variables ``i``
and ``j`` given those before ``j``. The entries of its inverse, the precision, are laid out alike.
"""

from math import cosh, exp, log, tanh

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.engine.kernels import kernel


@kernel
def cholesky_factor(parameters: Floats, size: int) -> Floats:
    """The lower-triangular factor of the covariance that the first parameters describe."""
    factor = np.zeros((size, size))
    for i in range(size):
        start = i * (i + 1) // 2
        rest = exp(parameters[start + i])
        for j in range(i):
            factor[i, j] = rest * tanh(parameters[start + j])
            rest /= cosh(parameters[start + j])
        factor[i, i] = rest
    return factor


@kernel
def _inverse(factor: Floats) -> Floats:
    inverse = np.zeros(factor.shape)
    for i in range(len(factor)):
        inverse[i, i] = 1 / factor[i, i]
        for k in range(i):
            for j in range(k + 1):
                inverse[i, j] -= factor[i, k] * inverse[k, j] / factor[i, i]
    return inverse


@kernel
def precisions(parameters: Floats, sizes: Integers, counts: Integers, out: Floats) -> float:
    """Write the precisions of several matrices, each of which is that of ``counts`` vectors.

    Returns the log of those vectors' normalising constant.
    """
    place, total = 0, 0.0
    for block in range(len(sizes)):
        inverse = _inverse(cholesky_factor(parameters[place:], sizes[block]))
        for i in range(len(inverse)):
            total += counts[block] * log(inverse[i, i])
            for j in range(i + 1):
                out[place] = 0.0
                for k in range(i, len(inverse)):
                    out[place] += inverse[k, i] * inverse[k, j]
                place += 1
    return total


@kernel
def precisions_adjoint(
    parameters: Floats, sizes: Integers, counts: Integers, adjoint: Floats, out: Floats
) -> None:
    """Add the gradient of that constant, and of a function with this gradient in the precisions."""
    place = 0
    for block in range(len(sizes)):
        size = sizes[block]
        factor = cholesky_factor(parameters[place:], size)
        inverse, whitened = _inverse(factor), np.zeros((size, size))
        for i in range(size):
            for j in range(i + 1):
                own = adjoint[place + i * (i + 1) // 2 + j]
                for k in range(i, size):
                    for m in range(j, size):
                        whitened[k, m] += own * inverse[k, i] * inverse[m, j]
        for i in range(size):
            # `later` is the gradient in the log of a scale that the rest of the row shares.
            later, squares = -float(counts[block]), 0.0
            for j in range(i, -1, -1):
                slope = 0.0
                for k in range(i, size):
                    slope -= inverse[k, i] * (whitened[k, j] + whitened[j, k])
                if j < i:
                    z = parameters[place + j]
                    out[place + j] += slope * squares**0.5 / cosh(z) - tanh(z) * later
                later += slope * factor[i, j]
                squares += factor[i, j] ** 2
            out[place + i] += later
            place += i + 1
