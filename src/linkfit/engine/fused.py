"""The commonest likelihoods, compiled into one sweep that reads each row from memory once.

They repeat what their families' `derivatives` say, and a test holds the two together. The
system's ``exp`` and ``log1p`` take one number at a time, so these are series that vectorise.
"""

from math import factorial

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.engine.compiler import formula, kernel, part, pointer
from linkfit.engine.kernels import add_product, add_transposed
from linkfit.engine.rules import LOG_LINEAR, LOGISTIC

# Each series is cut where its terms fall below rounding, and starts with the highest.
_EXP = np.array([1 / factorial(k) for k in range(13, -1, -1)])
_ATANH = np.array([1 / (2 * k + 1) for k in range(16, -1, -1)])

# log(2) in two parts, the first of which has so few bits that its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.4286068203094173e-06


@formula
def _exp(x: float) -> float:
    x = -750.0 if x < -750 else 750.0 if x > 750 else x  # which overflow all the same
    twos = np.rint(x * (1 / (_LOG2_HIGH + _LOG2_LOW)))
    rest, series = x - twos * _LOG2_HIGH - twos * _LOG2_LOW, 0.0
    for k in range(14):
        series = series * rest + _EXP[k]
    half = np.rint(twos / 2)
    return series * _power_of_two(half) * _power_of_two(twos - half)


@formula
def _power_of_two(exponent: float) -> float:
    """Adding 2 ** 52 leaves the biased exponent in the lowest bits, from which it is shifted."""
    bits = np.float64(exponent + (2.0**52 + 1023)).view(np.int64)
    return np.int64(bits << 52).view(np.float64)


@formula
def _log1p(x: float) -> float:
    """For ``x`` from 0 to 1, as ``2 atanh(x / (2 + x))``."""
    ratio, series = x / (2 + x), 0.0
    for k in range(17):
        series = series * (ratio * ratio) + _ATANH[k]
    return 2 * ratio * series


@part
def _differentiate(rule: int, response: int, weights: int, eta: Floats, out: Floats) -> float:
    """The log-likelihood of some rows. Scores replace ``eta``; the information goes ``out``."""
    y, weight, value = pointer(response), pointer(weights), 0.0
    if rule == LOGISTIC:
        for i in range(len(eta)):
            sign = 2 * y[i] - 1
            margin = sign * eta[i]
            odds = _exp(-abs(margin))  # of the less likely outcome, so it never overflows
            likelier = 1 / (1 + odds)
            value += weight[i] * ((margin if margin < 0 else 0.0) - _log1p(odds))
            eta[i] = weight[i] * sign * likelier * (1.0 if margin < 0 else odds)
            out[i] = weight[i] * odds * likelier * likelier
    elif rule == LOG_LINEAR:
        for i in range(len(eta)):
            mean = _exp(eta[i])
            value += weight[i] * (y[i] * eta[i] + y[i] - mean)
            eta[i], out[i] = weight[i] * (y[i] - mean), weight[i] * mean
    else:
        for i in range(len(eta)):
            residual = y[i] - eta[i]
            value -= weight[i] * residual * residual / 2
            eta[i], out[i] = weight[i] * residual, weight[i]
    return value


@kernel
def sweep(
    numeric: Integers,
    columns: Integers,
    places: Integers,
    values: Integers | None,
    rule: int,
    offset: int,
    response: int,
    weights: int,
    rows: int,
    factors: Floats,
    run: Floats,
    gradient: Floats,
    information: Floats,
) -> float:
    """The log-likelihood at ``factors``; its ``gradient``; and each row's ``information``.

    The rows are taken a ``run`` at a time, so that the gradient finds them still in the cache.
    If the information is not wanted, room for one run of it is enough.
    """
    value = 0.0
    for start in range(0, rows, len(run)):
        eta, own, skip = run[: rows - start], information[start % len(information) :], 8 * start
        for i in range(len(eta)):
            eta[i] = pointer(offset + skip)[i] if offset else 0.0
        add_product(numeric, columns, places, values, start, factors, eta)
        value += _differentiate(rule, response + skip, weights + skip, eta, own)
        add_transposed(numeric, columns, places, values, start, eta, gradient)
    return value
