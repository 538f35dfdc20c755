"""The slope of any function of a column, by differences whose step suits each row."""

from collections.abc import Callable

import numpy as np

from linkfit.arrays import Floats, Integers

_EPSILON = float(np.finfo(float).eps)
_AGREED = 1e-7
_SHRINK, _ROUNDS = 8.0, 100

Function = Callable[[Floats, Integers], Floats]
"""Takes values for some of the rows, and their places; returns one row for each column."""


def slopes(function: Function, x: Floats, spread: float) -> Floats:
    """The derivative of each column of a function, at values with this standard deviation.

    No one step will do: ``log(x)`` needs it small beside ``x``, and a timestamp needs it large
    beside its own rounding. So each row's step shrinks until two in a row agree. At the edge of
    the function's domain one side is used, and where the slope is infinite, so is the result.

    >>> with np.errstate(all="ignore"):
    ...     slopes(lambda x, rows: np.sqrt(x)[None], np.array([0, 1e-12, 4]), 2.0).round(2).tolist()
    [[inf, 500000.0, 0.25]]
    """
    spread = spread or float(np.abs(x).max(initial=0)) or 1.0
    step = np.cbrt(_EPSILON * np.maximum(np.abs(x), spread) * spread**2)
    found = _settled(function, x, np.arange(len(x)), step, (1, 1))
    for sides in (0, 1), (1, 0):
        if len(rows := np.flatnonzero(~np.isfinite(found).all(axis=0))):
            retried = _settled(function, x, rows, step[rows], sides)
            found[:, rows] = np.where(np.isnan(retried), found[:, rows], retried)
    return found


def _settled(
    function: Function, x: Floats, rows: Integers, step: Floats, sides: tuple[int, int]
) -> Floats:
    def quotient(places: Integers, step: Floats) -> tuple[Floats, Floats]:
        centre = x[rows[places]]
        low, high = centre - sides[0] * step, centre + sides[1] * step
        before, after = function(low, rows[places]), function(high, rows[places])
        noise = 4 * _EPSILON * np.abs(after).max(axis=0) / (high - low)
        return (after - before) / (high - low), noise

    pending, missed = np.arange(len(rows)), np.full(len(rows), np.inf)
    found, _ = quotient(pending, step)
    for turn in range(_ROUNDS):
        step = step / _SHRINK
        finer, noise = quotient(pending, step)
        coarser = found[:, pending]
        size, gap = np.abs(finer).max(axis=0), np.abs(finer - coarser).max(axis=0)
        # Once the gaps have been small, one that grows again is rounding.
        done = np.isfinite(gap) & (gap <= _AGREED * size + noise)
        done |= (missed < 1e-3 * size) & (gap > missed)
        last = (step < 64 * np.spacing(np.abs(x[rows[pending]]))) | (turn == _ROUNDS - 1)
        growing = last & (np.abs(finer) > 1.1 * np.abs(coarser))
        found[:, pending] = np.where(done, coarser, np.where(growing, finer * np.inf, finer))
        going = ~done & ~last
        pending, step, missed = pending[going], step[going], gap[going]
        if not len(pending):
            break
    return found
