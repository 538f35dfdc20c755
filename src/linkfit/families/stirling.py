"""Stirling's formula and its error, with which gamma functions of huge numbers lose no digits."""

from math import log, pi

import numpy as np
from scipy import special

from linkfit.arrays import Floats

LOG_ROOT_TWO_PI = log(2 * pi) / 2

_POWERS = np.arange(1, 15, 2)
_SERIES = np.array([_POWERS**0, -_POWERS, _POWERS * (_POWERS + 1)]) * [
    *(1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
]
_LARGE = 10  # from here on, the series is exact to rounding
_MANY = 500  # values, from which a recurrence is quicker than SciPy's functions


def stirling_gap(x: Floats | float) -> Floats:
    """``x log(x) - x - log(x!)``, the log-probability of a Poisson count at its own mean."""
    series = -np.log(2 * pi * x) / 2 - 1 / (12 * np.asarray(x)) + np.power(x, -3.0) / 360
    return np.where(x > 500, series, special.xlogy(x, x) - x - special.gammaln(x + 1))


def stirling_error(x: Floats | float, order: int = 2) -> Floats:
    """``S(x)``, ``x S'(x)`` and ``x**2 S''(x)``, as far as that order of derivative.

    ``S(x) = log(gamma(x)) - (x - 1/2) log(x) + x - log(2 pi) / 2``, which is about ``1 / (12 x)``.
    """
    x = np.atleast_1d(x)
    small = x < _LARGE
    if not (count := np.count_nonzero(small)):
        return _by_series(x, order)
    direct = _by_recurrence if count > _MANY else _by_definition
    if count == len(x):
        return direct(x, order)
    terms, places = _by_series(np.maximum(x, _LARGE), order), np.flatnonzero(small)
    for row, values in zip(terms, direct(x[places], order), strict=True):
        row[places] = values
    return terms


def _by_series(x: Floats, order: int) -> Floats:
    powers = np.empty((len(_POWERS), len(x)))
    square = np.reciprocal(x, out=powers[0], dtype=float) ** 2
    for k in range(1, len(powers)):
        np.multiply(powers[k - 1], square, out=powers[k])
    return _SERIES[: order + 1] @ powers


def _by_definition(x: Floats, order: int) -> Floats:
    log_x = np.log(x)
    terms = [special.gammaln(x + 1) - (x + 0.5) * log_x + x - LOG_ROOT_TWO_PI]
    if order >= 1:
        terms.append(x * (special.digamma(x + 1) - log_x) - 0.5)
    if order >= 2:
        terms.append(x**2 * special.zeta(2, x + 1) - x + 0.5)
    return np.array(terms)


def _by_recurrence(x: Floats, order: int) -> Floats:
    """Step up to ``x + 10``, where the series holds, by ``gamma(x + 1) = x gamma(x)``.

    The factors ``(x + j) (x + 10 - j)`` are taken in pairs, about their middle.
    """
    middle, top = x + _LARGE / 2, x + _LARGE
    square, log_ratio = middle**2, np.log(top / x)
    factors, inverses, squares = middle.copy(), np.zeros_like(top), np.zeros_like(top)
    for gap in range(1, _LARGE // 2):
        pair = square - gap**2
        factors *= pair
        if order >= 1:
            inverses += np.reciprocal(pair, out=pair)
        if order >= 2:
            squares += pair**2
    terms = _by_series(top, order)
    terms[0] += (x + 0.5) * log_ratio + np.log(top ** (_LARGE - 1) / factors) - _LARGE
    if order >= 1:
        harmonic = 1 / middle + 2 * middle * inverses
        terms[1] = x * (log_ratio + (terms[1] - 0.5) / top - harmonic) - 0.5
    if order >= 2:
        harmonic = 1 / square + 4 * square * squares - 2 * inverses
        terms[2] = x**2 * ((top + 0.5 + terms[2]) / top**2 + harmonic) - x + 0.5
    return terms
