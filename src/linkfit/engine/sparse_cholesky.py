"""A sparse Cholesky factor that can be differentiated, for standardising normal variables.

A sampler needs the gradient of ``x = H⁻¹c + L⁻ᵀz`` in the entries of ``H = LL'``, which each step
here gives by running backwards (Smith, 1995). An ``adjoint`` is the gradient of the final result in
the array of the same shape. The vector ``c`` is a last row of ``H``, and ``x`` ends in -1 to match.
"""

from dataclasses import dataclass
from math import log, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from linkfit.arrays import Floats, Integers
from linkfit.engine.kernels import kernel

Indices = NDArray[np.uint32]
"""Numba checks a signed index for being negative, which doubles the time of these loops."""


@dataclass(frozen=True)
class FactorPattern:
    """Where a factor has entries. They are stored by column, each starting at its diagonal."""

    starts: Indices
    rows: Indices
    columns: Indices

    row_starts: Indices
    by_row: Indices
    """The places of the entries, row after row."""

    @staticmethod
    def of(rows: Integers, columns: Integers, size: int) -> "FactorPattern":
        """The pattern for a lower triangle that has these entries, and ``size`` columns."""
        given = sparse.csc_array((np.ones(len(rows)), (rows, columns)), shape=(size + 1, size))
        below = [set(each.tolist()) for each in np.split(given.indices, given.indptr[1:-1])]
        ordered = []
        for j, own in enumerate(below):  # eliminating a column fills in the first that it meets
            ordered.append(found := sorted(own | {j, size}))
            if found[1] < size:
                below[found[1]].update(found[1:])
        counts, filled = list(map(len, ordered)), np.concatenate(ordered)
        arrays = (
            np.cumsum([0, *counts]),
            filled,
            np.repeat(np.arange(size), counts),
            np.append(0, np.bincount(filled).cumsum()),
            np.argsort(filled, kind="stable"),
        )
        return FactorPattern(*(each.astype(np.uint32) for each in arrays))

    def places(self, rows: Integers, columns: Integers) -> Indices:
        """Where these entries are stored."""
        height = np.int64(len(self.starts))
        known = self.columns * height + self.rows
        return known.searchsorted(columns * height + rows).astype(np.uint32)

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The first arguments of `decompose` and its adjoint."""
        return self.starts, self.rows, self.columns, self.row_starts, self.by_row

    @property
    def work(self) -> float:
        """The multiplications in one factorisation."""
        return float(np.square(np.diff(self.starts), dtype=float).sum() / 2)


@kernel
def assemble(places: Indices, kinds: Indices, values: Floats, weights: Floats, size: int) -> Floats:
    """Sum the terms of a matrix: each is a value, times the weight of its kind, in its place."""
    matrix = np.zeros(size)
    for t in range(len(places)):
        matrix[places[t]] += weights[kinds[t]] * values[t]
    return matrix


@kernel
def assemble_adjoint(
    places: Indices, kinds: Indices, values: Floats, adjoint: Floats, weights_adjoint: Floats
) -> None:
    """Add the gradient in the weights."""
    for t in range(len(places)):
        weights_adjoint[kinds[t]] += adjoint[places[t]] * values[t]


@kernel
def quadratic_form(
    rows: Indices,
    columns: Indices,
    kinds: Indices,
    values: Floats,
    weights: Floats,
    x: Floats,
    weights_adjoint: Floats,
    x_adjoint: Floats,
) -> float:
    """``-x'Hx / 2`` for some of the terms. Its gradients are added to the adjoints."""
    total = 0.0
    for t in range(len(values)):
        i, j, weight = rows[t], columns[t], weights[kinds[t]]
        value = values[t] / 2 if i == j else values[t]
        total -= weight * value * x[i] * x[j]
        weights_adjoint[kinds[t]] -= value * x[i] * x[j]
        x_adjoint[i] -= weight * value * x[j]
        x_adjoint[j] -= weight * value * x[i]
    return total


@kernel
def decompose(
    starts: Indices,
    rows: Indices,
    columns: Indices,
    row_starts: Indices,
    by_row: Indices,
    lower: Floats,
) -> float:
    """Replace a matrix by its factor. Returns the factor's log-determinant; NaN if it has none."""
    work, total = np.zeros(len(starts)), 0.0
    for j in range(len(starts) - 1):
        for p in range(starts[j], starts[j + 1]):
            work[rows[p]] = lower[p]
        for e in range(row_starts[j], row_starts[j + 1] - 1):
            first = by_row[e]
            multiplier = lower[first]
            for p in range(first, starts[columns[first] + 1]):
                work[rows[p]] -= multiplier * lower[p]
        pivot = sqrt(work[j])
        total += log(pivot)
        for p in range(starts[j], starts[j + 1]):
            lower[p] = work[rows[p]] / pivot
    return total


@kernel
def decompose_adjoint(
    starts: Indices,
    rows: Indices,
    columns: Indices,
    row_starts: Indices,
    by_row: Indices,
    lower: Floats,
    adjoint: Floats,
) -> None:
    """Turn the factor's adjoint into the matrix's, for a result less the log-determinant."""
    work = np.zeros(len(starts))
    for j in range(len(starts) - 2, -1, -1):
        pivot, through_pivot = lower[starts[j]], 1.0
        for p in range(starts[j], starts[j + 1]):
            through_pivot += adjoint[p] * lower[p]
            adjoint[p] = work[rows[p]] = adjoint[p] / pivot
        adjoint[starts[j]] = work[j] = work[j] - through_pivot / (2 * pivot**2)
        for e in range(row_starts[j], row_starts[j + 1] - 1):
            first, total = by_row[e], 0.0
            multiplier = lower[first]
            for p in range(first, starts[columns[first] + 1]):
                total += work[rows[p]] * lower[p]
                adjoint[p] -= work[rows[p]] * multiplier
            adjoint[first] -= total


@kernel
def substitute(
    starts: Indices, rows: Indices, lower: Floats, first: int, z: Floats, x: Floats
) -> None:
    """Find as many entries of ``x`` as ``z`` has, from the ``first``, given all the later ones."""
    for j in range(first + len(z) - 1, first - 1, -1):
        total = z[j - first]
        for p in range(starts[j] + 1, starts[j + 1]):
            total -= lower[p] * x[rows[p]]
        x[j] = total / lower[starts[j]]


@kernel
def substitute_adjoint(
    starts: Indices,
    rows: Indices,
    lower: Floats,
    first: int,
    last: int,
    x: Floats,
    adjoint: Floats,
    x_adjoint: Floats,
) -> None:
    """Turn those entries' adjoint into that of ``z``, and pass it on to the factor and the rest."""
    for j in range(first, last):
        own = x_adjoint[j] / lower[starts[j]]
        for p in range(starts[j], starts[j + 1]):
            adjoint[p] = -own * x[rows[p]]
            x_adjoint[rows[p]] -= own * lower[p]
        x_adjoint[j] = own
