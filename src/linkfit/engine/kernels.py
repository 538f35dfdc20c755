"""Numba kernels for large model matrices, and for the commonest likelihoods.

The kernels read the data's columns in place. A set of columns is passed as an array of their
addresses, so one compiled version serves any number of them. The caller keeps the columns alive,
and they are contiguous float64. Numeric columns come in fours and coded blocks in pairs, which
keeps several reads from memory going at once.

``X`` stands for the numeric ``columns``, which have the indices ``numeric`` in the model matrix.
``Z`` stands for the coded (factor) blocks: block ``s`` has ``values[s]`` in the columns
``indices[s]``.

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

from linkfit.arrays import Floats, Integers
from linkfit.engine.compiled_families import LOG_LINEAR, LOGISTIC
from linkfit.engine.simd import LANES, load, pointer_to, prefetch, store, total, vector_of

Function = Callable[..., Any]

RUN = 512
"""The rows that are worked on at a time. They stay in the cache, while the next are prefetched."""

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


@_inline
def _four(columns: Integers, first: int, start: int) -> Any:
    """Pointers to four consecutive columns, at the row ``start``."""
    return (
        pointer_to(columns[first] + 8 * start),
        pointer_to(columns[first + 1] + 8 * start),
        pointer_to(columns[first + 2] + 8 * start),
        pointer_to(columns[first + 3] + 8 * start),
    )


@_inline
def _add_at(sums: Any, index: int, vector: Any) -> None:
    store(sums, index, load(sums, index) + vector)


@_inline
def _value(values: Integers | None, block: int, row: int) -> float:
    """A coded block's entry in one row.

    Plain factors have no values, and get kernels of their own with nothing to multiply.
    """
    return 1.0 if values is None else pointer_to(values[block])[row]


@kernel
def look_up(table: Integers, codes: Integers, out: Integers) -> None:
    """``out[:] = table[codes]``."""
    for i in range(len(codes)):
        out[i] = table[codes[i]]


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
    """``out += [X, Z] @ coefficients``, for the rows from ``start`` on."""
    sums, whole = pointer_to(out.ctypes.data), len(out) // LANES * LANES
    for j in range(0, len(numeric), 4):
        a, b, c, d = _four(columns, j, start)
        fa, fb = coefficients[numeric[j]], coefficients[numeric[j + 1]]
        fc, fd = coefficients[numeric[j + 2]], coefficients[numeric[j + 3]]
        for i in range(0, whole, LANES):
            prefetch(a, i + RUN)
            prefetch(b, i + RUN)
            _add_at(sums, i, fa * load(a, i) + fb * load(b, i) + fc * load(c, i) + fd * load(d, i))
        for i in range(whole, len(out)):
            out[i] += fa * a[i] + fb * b[i] + fc * c[i] + fd * d[i]
    for s in range(0, len(indices), 2):
        first, second = indices[s, start:], indices[s + 1, start:]
        for i in range(len(out)):
            x, y = _value(values, s, start + i), _value(values, s + 1, start + i)
            out[i] += coefficients[first[i]] * x + coefficients[second[i]] * y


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
    entries, whole = pointer_to(vector.ctypes.data), len(vector) // LANES * LANES
    for j in range(0, len(numeric), 4):
        a, b, c, d = _four(columns, j, start)
        sa = sb = sc = sd = vector_of(0.0)
        for i in range(0, whole, LANES):
            prefetch(c, i + RUN)
            prefetch(d, i + RUN)
            x = load(entries, i)
            sa, sb = sa + x * load(a, i), sb + x * load(b, i)
            sc, sd = sc + x * load(c, i), sd + x * load(d, i)
        for k, sums in enumerate((sa, sb, sc, sd), j):
            out[numeric[k]] += total(sums) + _dot(entries, columns[k], start, whole, len(vector))
    for s in range(0, len(indices), 2):
        first, second = indices[s, start:], indices[s + 1, start:]
        for i in range(len(vector)):
            entry = vector[i]
            out[first[i]] += entry * _value(values, s, start + i)
            out[second[i]] += entry * _value(values, s + 1, start + i)


@_inline
def _dot(entries: Any, column: int, start: int, low: int, high: int) -> float:
    """A run's product with a column, over the last few rows, which do not fill a vector."""
    found = 0.0
    for i in range(low, high):
        found += entries[i] * pointer_to(column)[start + i]
    return found


@kernel
def gather(columns: Integers, start: int, scale: Floats, out: Floats) -> None:
    """Copy the rows from ``start`` on into ``out``, one column to a row, times ``scale``."""
    for j in range(len(columns)):
        column = pointer_to(columns[j] + 8 * start)
        for i in range(len(scale)):
            out[j, i] = column[i] * scale[i]


@kernel
def cross_numeric(
    left: Integers, right: Integers, weights: Floats, half: bool, weighted: Floats, out: Floats
) -> None:
    """``out += L.T @ diag(weights) @ R``; with ``half``, only the tiles that reach the diagonal.

    A tile is four columns by three, whose twelve sums stay in registers. On few columns that beats
    BLAS. ``weighted`` is scratch space for four runs. ``right`` ends with two columns of padding.
    """
    for start in range(0, len(weights), RUN):
        run, tile = weights[start : start + RUN], 0
        whole = len(run) // LANES * LANES
        for j in range(0, len(left), 4):
            gather(left[j : j + 4], start, run, weighted)
            p, q = pointer_to(weighted[0].ctypes.data), pointer_to(weighted[1].ctypes.data)
            r, s = pointer_to(weighted[2].ctypes.data), pointer_to(weighted[3].ctypes.data)
            for k in range(j if half else 0, len(right) - 2, 3):
                a, b = pointer_to(right[k] + 8 * start), pointer_to(right[k + 1] + 8 * start)
                c = pointer_to(right[k + 2] + 8 * start)
                ahead, tile = pointer_to(right[tile % len(right)] + 8 * start), tile + 1
                ps = qs = rs = ss = vector_of(0.0), vector_of(0.0), vector_of(0.0)
                for i in range(0, whole, LANES):
                    prefetch(ahead, i + RUN)
                    three = load(a, i), load(b, i), load(c, i)
                    ps, qs = _add_times(ps, load(p, i), three), _add_times(qs, load(q, i), three)
                    rs, ss = _add_times(rs, load(r, i), three), _add_times(ss, load(s, i), three)
                for row, (x, y, z) in enumerate((ps, qs, rs, ss)):
                    u, v, w = total(x), total(y), total(z)
                    for i in range(whole, len(run)):
                        entry = weighted[row, i]
                        u, v, w = u + entry * a[i], v + entry * b[i], w + entry * c[i]
                    out[j + row, k] += u
                    out[j + row, k + 1] += v
                    out[j + row, k + 2] += w


@_inline
def _add_times(sums: Any, factor: Any, three: Any) -> Any:
    return sums[0] + factor * three[0], sums[1] + factor * three[1], sums[2] + factor * three[2]


@kernel
def cross_mixed(
    indices: Integers, values: Integers | None, columns: Integers, weights: Floats, out: Floats
) -> None:
    """``out += Z.T @ diag(weights) @ X``. A row of four columns of ``X`` is one vector."""
    width = out.shape[1]
    for start in range(0, len(weights), RUN):
        run = weights[start : start + RUN]
        for j in range(0, len(columns), 4):
            (a, b, c, d), sums = _four(columns, j, start), pointer_to(out.ctypes.data + 8 * j)
            for s in range(0, len(indices), 2):
                first, second = indices[s, start:], indices[s + 1, start:]
                for i in range(len(run)):
                    row = run[i] * vector_of(a[i], b[i], c[i], d[i])
                    _add_at(sums, first[i] * width, _value(values, s, start + i) * row)
                    _add_at(sums, second[i] * width, _value(values, s + 1, start + i) * row)


@kernel
def cross_coded(
    indices: Integers,
    values: Integers | None,
    other_indices: Integers,
    other_values: Integers | None,
    weights: Floats,
    half: bool,
    out: Floats,
) -> None:
    """``out += Z.T @ diag(weights) @ other``; with ``half``, what `symmetrise` turns into that."""
    for s in range(0, len(indices), 2):
        for t in range(0, s + 2 if half else len(other_indices), 2):
            share = 0.5 if half and s == t else 1.0
            for i in range(len(weights)):
                upper, lower = out[indices[s, i]], out[indices[s + 1, i]]
                left, right = other_indices[t, i], other_indices[t + 1, i]
                weight = share * weights[i]
                u, v = weight * _value(values, s, i), weight * _value(values, s + 1, i)
                x, y = _value(other_values, t, i), _value(other_values, t + 1, i)
                upper[left] += u * x
                upper[right] += u * y
                lower[left] += v * x
                lower[right] += v * y


@kernel
def symmetrise(out: Floats) -> None:
    """``out += out.T``, in place."""
    for j in range(len(out)):
        for k in range(j + 1):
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
    y, weight, value = pointer_to(response), pointer_to(weights), 0.0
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
    Each of the two products prefetches half the columns of the next run.
    If the information is not wanted, an array as long as the buffer is enough.
    """
    value = 0.0
    for start in range(0, rows, len(buffer)):
        eta = buffer[: rows - start]
        run_information = information[start % len(information) :]
        byte_offset = 8 * start
        for i in range(len(eta)):
            eta[i] = pointer_to(offset + byte_offset)[i] if offset else 0.0
        add_product(numeric, columns, indices, values, start, coefficients, eta)
        value += _differentiate(
            family_code, response + byte_offset, weights + byte_offset, eta, run_information
        )
        add_transposed(numeric, columns, indices, values, start, eta, gradient)
    return value
