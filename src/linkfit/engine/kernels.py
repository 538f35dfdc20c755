"""Compiled loops over columns that stay where they are.

A set of columns is passed as an array of their addresses, so one compiled version serves any
number of them. The caller keeps the columns alive, and they are contiguous float64.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from linkfit.arrays import Floats, Integers

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_RUN = 512  # rows that stay in a core's nearest cache

# Sums may be reordered, so that they vectorise; infinities and NaNs keep their meaning.
_kernel: _Decorator = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
_intrinsic: _Decorator = intrinsic


@_intrinsic
def _pointer(context: Any, address: Any) -> Any:
    kind = numba.types.CPointer(numba.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return kind(address), generate


@_kernel
def add_numeric(columns: Integers, factors: Floats, out: Floats) -> None:
    """``out += X @ factors``. Four columns at a time keep several reads from memory going."""
    rows, whole = len(out), len(columns) // 4 * 4
    for j in range(0, whole, 4):
        a, b = _pointer(columns[j]), _pointer(columns[j + 1])
        c, d = _pointer(columns[j + 2]), _pointer(columns[j + 3])
        fa, fb, fc, fd = factors[j], factors[j + 1], factors[j + 2], factors[j + 3]
        for i in range(rows):
            out[i] += fa * a[i] + fb * b[i] + fc * c[i] + fd * d[i]
    for j in range(whole, len(columns)):
        a, fa = _pointer(columns[j]), factors[j]
        for i in range(rows):
            out[i] += fa * a[i]


@_kernel
def dot_numeric(columns: Integers, vector: Floats, out: Floats) -> None:
    """``out = X.T @ vector``."""
    rows, whole = len(vector), len(columns) // 4 * 4
    for j in range(0, whole, 4):
        a, b = _pointer(columns[j]), _pointer(columns[j + 1])
        c, d = _pointer(columns[j + 2]), _pointer(columns[j + 3])
        sa = sb = sc = sd = 0.0
        for i in range(rows):
            sa += vector[i] * a[i]
            sb += vector[i] * b[i]
            sc += vector[i] * c[i]
            sd += vector[i] * d[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = sa, sb, sc, sd
    for j in range(whole, len(columns)):
        a, sa = _pointer(columns[j]), 0.0
        for i in range(rows):
            sa += vector[i] * a[i]
        out[j] = sa


@_kernel
def gather(columns: Integers, start: int, scale: Floats, out: Floats) -> None:
    """Copy the rows from ``start`` on into ``out``, one column to a row, times ``scale``."""
    for j in range(len(columns)):
        column = _pointer(columns[j] + 8 * start)
        for i in range(len(scale)):
            out[j, i] = column[i] * scale[i]


@_kernel
def cross_numeric(
    left: Integers, right: Integers, weights: Floats, half: bool, out: Floats
) -> None:
    """``out += L.T @ diag(weights) @ R``; with ``half``, only the tiles on or above the diagonal.

    Both come in threes, so that nine sums stay in registers. On few columns that beats BLAS.
    """
    weighted = np.empty((3, _RUN))
    u, v, w = weighted[0], weighted[1], weighted[2]
    for start in range(0, len(weights), _RUN):
        run, skip = weights[start : start + _RUN], 8 * start
        for j in range(0, len(left), 3):
            gather(left[j : j + 3], start, run, weighted)
            for k in range(j if half else 0, len(right), 3):
                a = _pointer(right[k] + skip)
                b, c = _pointer(right[k + 1] + skip), _pointer(right[k + 2] + skip)
                ua = ub = uc = va = vb = vc = wa = wb = wc = 0.0
                for i in range(len(run)):
                    ua, ub, uc = ua + u[i] * a[i], ub + u[i] * b[i], uc + u[i] * c[i]
                    va, vb, vc = va + v[i] * a[i], vb + v[i] * b[i], vc + v[i] * c[i]
                    wa, wb, wc = wa + w[i] * a[i], wb + w[i] * b[i], wc + w[i] * c[i]
                for place, total in enumerate((ua, ub, uc, va, vb, vc, wa, wb, wc)):
                    out[j + place // 3, k + place % 3] += total


@_kernel
def add_coded(places: Integers, values: Integers, factors: Floats, out: Floats) -> None:
    """``out += Z @ factors``, where block ``s`` of ``Z`` has ``values[s]`` at ``places[s]``."""
    for s in range(len(values)):
        value = _pointer(values[s])
        for i in range(len(out)):
            out[i] += factors[places[s, i]] * value[i]


@_kernel
def dot_coded(places: Integers, values: Integers, vector: Floats, out: Floats) -> None:
    """``out += Z.T @ vector``."""
    for i in range(len(vector)):
        for s in range(len(values)):
            out[places[s, i]] += vector[i] * _pointer(values[s])[i]


@_kernel
def cross_mixed(
    places: Integers, values: Integers, columns: Integers, weights: Floats, out: Floats
) -> None:
    """``out += Z.T @ diag(weights) @ X``."""
    row = np.empty(len(columns))
    for i in range(len(weights)):
        for j in range(len(columns)):
            row[j] = weights[i] * _pointer(columns[j])[i]
        for s in range(len(values)):
            place, value = places[s, i], _pointer(values[s])[i]
            for j in range(len(columns)):
                out[place, j] += value * row[j]


@_kernel
def cross_coded(
    places: Integers,
    values: Integers,
    other_places: Integers,
    other_values: Integers,
    weights: Floats,
    half: bool,
    out: Floats,
) -> None:
    """``out += Z.T @ diag(weights) @ other``; with ``half``, each pair of blocks only once."""
    for s in range(len(values)):
        value = _pointer(values[s])
        for t in range(s if half else 0, len(other_values)):
            other_value = _pointer(other_values[t])
            for i in range(len(weights)):
                out[places[s, i], other_places[t, i]] += weights[i] * value[i] * other_value[i]
