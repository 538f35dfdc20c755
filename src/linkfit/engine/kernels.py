"""Compiled loops over columns that stay where they are.

A set of columns is passed as an array of their addresses, so one compiled version serves any
number of them. The caller keeps the columns alive, and they are contiguous float64.

``X`` stands for the numeric ``columns``, which have the places ``numeric`` in the model matrix.
``Z`` stands for the coded blocks, of which block ``s`` has ``values[s]`` at ``places[:, s]``.
"""

from linkfit.arrays import Floats, Integers
from linkfit.engine.compiler import formula, kernel, pointer


@formula
def _value(values: Integers | None, block: int, row: int) -> float:
    """Plain factors have no values, and get kernels of their own with nothing to multiply."""
    return 1.0 if values is None else pointer(values[block])[row]


@kernel
def look_up(table: Integers, codes: Integers, block: int, places: Integers) -> None:
    """``places[:, block] = table[codes]``."""
    for i in range(len(codes)):
        places[i, block] = table[codes[i]]


@kernel
def add_product(
    numeric: Integers,
    columns: Integers,
    places: Integers,
    values: Integers | None,
    start: int,
    factors: Floats,
    out: Floats,
) -> None:
    """``out += [X, Z] @ factors``, for the rows from ``start`` on.

    The columns come in fours, which keeps several reads from memory going at once.
    """
    skip = 8 * start
    for j in range(0, len(columns), 4):
        a, b = pointer(columns[j] + skip), pointer(columns[j + 1] + skip)
        c, d = pointer(columns[j + 2] + skip), pointer(columns[j + 3] + skip)
        fa, fb = factors[numeric[j]], factors[numeric[j + 1]]
        fc, fd = factors[numeric[j + 2]], factors[numeric[j + 3]]
        for i in range(len(out)):
            out[i] += fa * a[i] + fb * b[i] + fc * c[i] + fd * d[i]
    own = places[start:]
    for i in range(len(out) if places.shape[1] else 0):
        total = out[i]
        for s in range(places.shape[1]):
            total += factors[own[i, s]] * _value(values, s, start + i)
        out[i] = total


@kernel
def add_transposed(
    numeric: Integers,
    columns: Integers,
    places: Integers,
    values: Integers | None,
    start: int,
    vector: Floats,
    out: Floats,
) -> None:
    """``out += [X, Z].T @ vector``, likewise."""
    skip = 8 * start
    for j in range(0, len(columns), 4):
        a, b = pointer(columns[j] + skip), pointer(columns[j + 1] + skip)
        c, d = pointer(columns[j + 2] + skip), pointer(columns[j + 3] + skip)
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
    own = places[start:]
    for i in range(len(vector) if places.shape[1] else 0):
        entry = vector[i]
        for s in range(places.shape[1]):
            out[own[i, s]] += entry * _value(values, s, start + i)


@kernel
def gather(columns: Integers, start: int, scale: Floats, out: Floats) -> None:
    """Copy the rows from ``start`` on into ``out``, one column to a row, times ``scale``."""
    for j in range(len(columns)):
        column = pointer(columns[j] + 8 * start)
        for i in range(len(scale)):
            out[j, i] = column[i] * scale[i]


@kernel
def cross_numeric(
    left: Integers, right: Integers, weights: Floats, half: bool, weighted: Floats, out: Floats
) -> None:
    """``out += L.T @ diag(weights) @ R``; with ``half``, only the tiles on or above the diagonal.

    Both come in threes, so that nine sums stay in registers. On few columns that beats BLAS.
    ``weighted`` is room for three short runs of rows.
    """
    for start in range(0, len(weights), weighted.shape[1]):
        run, skip = weights[start : start + weighted.shape[1]], 8 * start
        for j in range(0, len(left), 3):
            gather(left[j : j + 3], start, run, weighted)
            for k in range(j if half else 0, len(right), 3):
                a = pointer(right[k] + skip)
                b, c = pointer(right[k + 1] + skip), pointer(right[k + 2] + skip)
                ua = ub = uc = va = vb = vc = wa = wb = wc = 0.0
                for i in range(len(run)):
                    u, v, w = weighted[0, i], weighted[1, i], weighted[2, i]
                    ua, ub, uc = ua + u * a[i], ub + u * b[i], uc + u * c[i]
                    va, vb, vc = va + v * a[i], vb + v * b[i], vc + v * c[i]
                    wa, wb, wc = wa + w * a[i], wb + w * b[i], wc + w * c[i]
                sums = ua, ub, uc, va, vb, vc, wa, wb, wc
                for place in range(9):
                    out[j + place // 3, k + place % 3] += sums[place]


@kernel
def cross_mixed(
    places: Integers, values: Integers | None, columns: Integers, weights: Floats, out: Floats
) -> None:
    """``out += Z.T @ diag(weights) @ X``, where the columns of ``X`` come in threes."""
    for j in range(0, len(columns), 3):
        a, b, c = pointer(columns[j]), pointer(columns[j + 1]), pointer(columns[j + 2])
        own = out[:, j:]
        for i in range(len(weights)):
            u, v, w = weights[i] * a[i], weights[i] * b[i], weights[i] * c[i]
            for s in range(places.shape[1]):
                place, value = places[i, s], _value(values, s, i)
                own[place, 0] += value * u
                own[place, 1] += value * v
                own[place, 2] += value * w


@kernel
def cross_coded(
    places: Integers,
    values: Integers | None,
    other_places: Integers,
    other_values: Integers | None,
    weights: Floats,
    half: bool,
    out: Floats,
) -> None:
    """``out += Z.T @ diag(weights) @ other``; with ``half``, each pair of blocks only once.

    Two blocks meet two others at a time, which halves the reading.
    """
    for s in range(0, places.shape[1], 2):
        next_s = min(s + 1, places.shape[1] - 1)
        for t in range(s if half else 0, other_places.shape[1], 2):
            next_t = min(t + 1, other_places.shape[1] - 1)
            for i in range(len(weights)):
                upper, lower = places[i, s], places[i, next_s]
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
def fold(out: Floats) -> None:
    """Complete a symmetric matrix, of which each entry is shared between its two places."""
    for j in range(len(out)):
        for k in range(j):
            out[j, k] = out[k, j] = out[j, k] + out[k, j]
