"""Numba kernels for large model matrices, and for the commonest likelihoods.

The kernels read the data's columns in place. A set of columns is passed as an array of their
addresses, so one compiled version serves any number of them. The caller keeps the columns alive,
and they are contiguous float64.

``X`` stands for the numeric ``columns``, which have the indices ``numeric`` in the model matrix.
``Z`` stands for the coded (factor) blocks: block ``s`` has ``values[s]`` in the columns
``indices[:, s]``.

The logistic, Poisson and Gaussian likelihoods are compiled into `loglik_and_derivatives`, which
reads each row from memory once. It duplicates those families' `derivatives`, and a test checks that
they agree. The system's ``exp`` and ``log1p`` take one number at a time, so it uses series that
vectorise.
"""

from collections.abc import Callable
from math import factorial
from pathlib import Path
from typing import Any
from zlib import crc32

import numba
import numpy as np
from numba.extending import intrinsic

from linkfit.arrays import Floats, Integers
from linkfit.engine.compiled_families import LOG_LINEAR, LOGISTIC

Function = Callable[..., Any]

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered, so that they vectorise; infinities and NaNs keep their meaning.
    "fastmath": {"reassoc", "contract"},
}

# Numba notices a change in a kernel's own file, but not in the files of what it calls. So the
# name under which a kernel is cached includes a hash of all of them.
_SOURCE_HASH = crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


def kernel(function: Function) -> Function:
    """Compile a function, and cache it on disk if any folder can be written."""
    function.__qualname__ += f"_{_SOURCE_HASH:x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache
        return numba.njit(**_OPTIONS)(function)


def _helper(function: Function) -> Function:
    """Compile a function that only kernels call, so that it needs no Python wrapper."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def _inline(function: Function) -> Function:
    """Compile scalar arithmetic to be inlined in kernels, with no reordering of operations."""
    options = {**_OPTIONS, "fastmath": {"contract"}, "no_cpython_wrapper": True}
    return numba.njit(forceinline=True, **options)(function)


def _pointer(context: Any, address: Any) -> Any:
    kind = numba.types.CPointer(numba.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return kind(address), generate


_pointer_to: Function = intrinsic(_pointer)
"""Within a kernel, convert an address to a pointer to float64."""


@_inline
def _value(values: Integers | None, block: int, row: int) -> float:
    """A coded block's entry in one row.

    Plain factors have no values, and get kernels of their own with nothing to multiply.
    """
    return 1.0 if values is None else _pointer_to(values[block])[row]


@kernel
def look_up(table: Integers, codes: Integers, block: int, indices: Integers) -> None:
    """``indices[:, block] = table[codes]``."""
    for i in range(len(codes)):
        indices[i, block] = table[codes[i]]


@kernel
def add_product(
    numeric: Integers,
    columns: Integers,
    indices: Integers,
    values: Integers | None,
    start: int,
    coefficients: Floats,
    out: Floats,
) -> None:
    """``out += [X, Z] @ coefficients``, for the rows from ``start`` on.

    The columns come in fours, which keeps several reads from memory going at once.
    """
    byte_offset = 8 * start
    for j in range(0, len(columns), 4):
        a, b = _pointer_to(columns[j] + byte_offset), _pointer_to(columns[j + 1] + byte_offset)
        c, d = _pointer_to(columns[j + 2] + byte_offset), _pointer_to(columns[j + 3] + byte_offset)
        fa, fb = coefficients[numeric[j]], coefficients[numeric[j + 1]]
        fc, fd = coefficients[numeric[j + 2]], coefficients[numeric[j + 3]]
        for i in range(len(out)):
            out[i] += fa * a[i] + fb * b[i] + fc * c[i] + fd * d[i]
    run_indices = indices[start:]
    for i in range(len(out) if indices.shape[1] else 0):
        total = out[i]
        for s in range(indices.shape[1]):
            total += coefficients[run_indices[i, s]] * _value(values, s, start + i)
        out[i] = total


@kernel
def add_transposed(
    numeric: Integers,
    columns: Integers,
    indices: Integers,
    values: Integers | None,
    start: int,
    vector: Floats,
    out: Floats,
) -> None:
    """``out += [X, Z].T @ vector``, for the rows from ``start`` on."""
    byte_offset = 8 * start
    for j in range(0, len(columns), 4):
        a, b = _pointer_to(columns[j] + byte_offset), _pointer_to(columns[j + 1] + byte_offset)
        c, d = _pointer_to(columns[j + 2] + byte_offset), _pointer_to(columns[j + 3] + byte_offset)
        sa = sb = sc = sd = 0.0
        for i in range(len(vector)):
            sa += vector[i] * a[i]
            sb += vector[i] * b[i]
            sc += vector[i] * c[i]
            sd += vector[i] * d[i]
        out[numeric[j]] += sa
        out[numeric[j + 1]] += sb
        out[numeric[j + 2]] += sc
        out[numeric[j + 3]] += sd
    run_indices = indices[start:]
    for i in range(len(vector) if indices.shape[1] else 0):
        entry = vector[i]
        for s in range(indices.shape[1]):
            out[run_indices[i, s]] += entry * _value(values, s, start + i)


@kernel
def gather(columns: Integers, start: int, scale: Floats, out: Floats) -> None:
    """Copy the rows from ``start`` on into ``out``, one column to a row, times ``scale``."""
    for j in range(len(columns)):
        column = _pointer_to(columns[j] + 8 * start)
        for i in range(len(scale)):
            out[j, i] = column[i] * scale[i]


@kernel
def cross_numeric(
    left: Integers, right: Integers, weights: Floats, half: bool, weighted: Floats, out: Floats
) -> None:
    """``out += L.T @ diag(weights) @ R``; with ``half``, only the tiles on or above the diagonal.

    Both come in threes, so that nine sums stay in registers. On few columns that beats BLAS.
    ``weighted`` is scratch space for three short runs of rows.
    """
    for start in range(0, len(weights), weighted.shape[1]):
        run, byte_offset = weights[start : start + weighted.shape[1]], 8 * start
        for j in range(0, len(left), 3):
            gather(left[j : j + 3], start, run, weighted)
            for k in range(j if half else 0, len(right), 3):
                a = _pointer_to(right[k] + byte_offset)
                b = _pointer_to(right[k + 1] + byte_offset)
                c = _pointer_to(right[k + 2] + byte_offset)
                ua = ub = uc = va = vb = vc = wa = wb = wc = 0.0
                for i in range(len(run)):
                    u, v, w = weighted[0, i], weighted[1, i], weighted[2, i]
                    ua, ub, uc = ua + u * a[i], ub + u * b[i], uc + u * c[i]
                    va, vb, vc = va + v * a[i], vb + v * b[i], vc + v * c[i]
                    wa, wb, wc = wa + w * a[i], wb + w * b[i], wc + w * c[i]
                sums = ua, ub, uc, va, vb, vc, wa, wb, wc
                for index in range(9):
                    out[j + index // 3, k + index % 3] += sums[index]


@kernel
def cross_mixed(
    indices: Integers, values: Integers | None, columns: Integers, weights: Floats, out: Floats
) -> None:
    """``out += Z.T @ diag(weights) @ X``, where the columns of ``X`` come in threes."""
    for j in range(0, len(columns), 3):
        a, b, c = _pointer_to(columns[j]), _pointer_to(columns[j + 1]), _pointer_to(columns[j + 2])
        target = out[:, j:]
        for i in range(len(weights)):
            u, v, w = weights[i] * a[i], weights[i] * b[i], weights[i] * c[i]
            for s in range(indices.shape[1]):
                index, value = indices[i, s], _value(values, s, i)
                target[index, 0] += value * u
                target[index, 1] += value * v
                target[index, 2] += value * w


@kernel
def cross_coded(
    indices: Integers,
    values: Integers | None,
    other_places: Integers,
    other_values: Integers | None,
    weights: Floats,
    half: bool,
    out: Floats,
) -> None:
    """``out += Z.T @ diag(weights) @ other``; with ``half``, each pair of blocks only once.

    Blocks are multiplied two by two, which halves the reads from memory.
    """
    for s in range(0, indices.shape[1], 2):
        next_s = min(s + 1, indices.shape[1] - 1)
        for t in range(s if half else 0, other_places.shape[1], 2):
            next_t = min(t + 1, other_places.shape[1] - 1)
            for i in range(len(weights)):
                upper, lower = indices[i, s], indices[i, next_s]
                left, right = other_places[i, t], other_places[i, next_t]
                u, v = weights[i] * _value(values, s, i), weights[i] * _value(values, next_s, i)
                x, y = _value(other_values, t, i), _value(other_values, next_t, i)
                out[upper, left] += u * x
                if next_t > t:
                    out[upper, right] += u * y
                if next_s > s and not (half and s == t):
                    out[lower, left] += v * x
                if next_s > s and next_t > t:
                    out[lower, right] += v * y


@kernel
def symmetrise(out: Floats) -> None:
    """Symmetrise in place: ``out[j, k]`` and ``out[k, j]`` both become their sum."""
    for j in range(len(out)):
        for k in range(j):
            out[j, k] = out[k, j] = out[j, k] + out[k, j]


# Each series is cut where its terms fall below rounding, and starts with the highest.
_EXP = np.array([1 / factorial(k) for k in range(13, -1, -1)])
_ATANH = np.array([1 / (2 * k + 1) for k in range(16, -1, -1)])

# log(2) in two parts, the first of which has so few bits that its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.4286068203094173e-06


@_inline
def _exp(x: float) -> float:
    """``exp(x)``, by range reduction and a Taylor series."""
    x = -750.0 if x < -750 else 750.0 if x > 750 else x  # which overflow all the same
    twos = np.rint(x * (1 / (_LOG2_HIGH + _LOG2_LOW)))
    rest, series = x - twos * _LOG2_HIGH - twos * _LOG2_LOW, 0.0
    for k in range(14):
        series = series * rest + _EXP[k]
    half = np.rint(twos / 2)
    return series * _power_of_two(half) * _power_of_two(twos - half)


@_inline
def _power_of_two(exponent: float) -> float:
    """``2 ** exponent`` for a whole exponent, by bit manipulation.

    Adding 2 ** 52 leaves the biased exponent in the lowest bits, from which it is shifted.
    """
    bits = np.float64(exponent + (2.0**52 + 1023)).view(np.int64)
    return np.int64(bits << 52).view(np.float64)


@_inline
def _log1p(x: float) -> float:
    """``log(1 + x)`` for ``x`` from 0 to 1, as ``2 atanh(x / (2 + x))``."""
    ratio, series = x / (2 + x), 0.0
    for k in range(17):
        series = series * (ratio * ratio) + _ATANH[k]
    return 2 * ratio * series


@_helper
def _differentiate(
    family_code: int, response: int, weights: int, eta: Floats, out: Floats
) -> float:
    """Return some rows' log-likelihood. Write scores to ``eta``, and information to ``out``."""
    y, weight, value = _pointer_to(response), _pointer_to(weights), 0.0
    if family_code == LOGISTIC:
        for i in range(len(eta)):
            sign = 2 * y[i] - 1
            margin = sign * eta[i]
            odds = _exp(-abs(margin))  # of the less likely outcome, so it never overflows
            likelier = 1 / (1 + odds)
            value += weight[i] * ((margin if margin < 0 else 0.0) - _log1p(odds))
            eta[i] = weight[i] * sign * likelier * (1.0 if margin < 0 else odds)
            out[i] = weight[i] * odds * likelier * likelier
    elif family_code == LOG_LINEAR:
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
def loglik_and_derivatives(
    numeric: Integers,
    columns: Integers,
    indices: Integers,
    values: Integers | None,
    family_code: int,
    offset: int,
    response: int,
    weights: int,
    rows: int,
    coefficients: Floats,
    buffer: Floats,
    gradient: Floats,
    information: Floats,
) -> float:
    """Return the log-likelihood, and fill in its ``gradient`` and each row's ``information``.

    The rows are taken a ``buffer`` at a time, so that the gradient finds them still in the cache.
    If the information is not wanted, an array as long as the buffer is enough.
    """
    value = 0.0
    for start in range(0, rows, len(buffer)):
        eta = buffer[: rows - start]
        run_information = information[start % len(information) :]
        byte_offset = 8 * start
        for i in range(len(eta)):
            eta[i] = _pointer_to(offset + byte_offset)[i] if offset else 0.0
        add_product(numeric, columns, indices, values, start, coefficients, eta)
        value += _differentiate(
            family_code, response + byte_offset, weights + byte_offset, eta, run_information
        )
        add_transposed(numeric, columns, indices, values, start, eta, gradient)
    return value
