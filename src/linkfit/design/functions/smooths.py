"""The columns of ``s(x)``: natural cubic splines, each given by its values at the knots."""

from functools import lru_cache

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column
from linkfit.design import limits
from linkfit.design.functions.function import MANY, Arguments, Function, Settings
from linkfit.design.values import Matrix, MisuseError, as_numbers


def curvature_gram(gaps: Floats) -> Floats:
    """A spline's integrated squared second derivative, as a form in those at the inner knots."""
    beside = np.diag(gaps[1:-1] / 6, 1)
    return np.diag((gaps[:-1] + gaps[1:]) / 3) + beside + beside.T


def cubic_pieces(knots: Floats, values: Floats) -> Floats:
    """The splines through each row of ``values``: by spline, by power of `locate`'s offset,
    and by piece. The first and last pieces are the straight lines beyond the knots."""
    gaps = np.diff(knots) / (knots[-1] - knots[0])
    chords = np.diff(values) / gaps
    bends = np.pad(np.linalg.solve(curvature_gram(gaps), np.diff(chords).T).T, [(0, 0), (1, 1)])
    slopes = chords - gaps * (2 * bends[:, :-1] + bends[:, 1:]) / 6
    last = chords[:, -1:] + gaps[-1] * bends[:, -2:-1] / 6
    powers = [
        np.hstack([values[:, :1], values]),
        np.hstack([slopes[:, :1], slopes, last]),
        np.pad(bends / 2, [(0, 0), (1, 0)]),
        np.pad(np.diff(bends) / gaps / 6, [(0, 0), (1, 1)]),
    ]
    return np.stack(powers, axis=1)


def locate(x: Floats, knots: Floats) -> tuple[np.ndarray, Floats]:
    """The piece that each value is in, and its offset there as a share of the knots' range."""
    piece = knots.searchsorted(x, side="right")
    return piece, (x - np.append(knots[0], knots).take(piece)) / (knots[-1] - knots[0])


@lru_cache(maxsize=64)
def _pieces(knots: tuple[float, ...], values: tuple[tuple[float, ...], ...]) -> Floats:
    return cubic_pieces(np.array(knots), np.array(values))


def _smooth(
    x: Column, *, knots: tuple[float, ...], values: tuple[tuple[float, ...], ...]
) -> Matrix:
    piece, offset = locate(as_numbers(x), np.array(knots))
    columns = []
    for powers in _pieces(knots, values):
        column = powers[3].take(piece)
        for coefficients in powers[2::-1]:
            column *= offset
            column += coefficients.take(piece)
        columns.append(column)
    return Matrix(tuple(columns))


def _misplaced(arguments: Arguments) -> Settings:
    """A smooth that is a term never comes here: it is learned from the complete rows."""
    raise MisuseError("a smooth must be a term of its own, added with +.")


def _sound(*, knots: tuple[float, ...], values: tuple[tuple[float, ...], ...]) -> bool:
    return (
        3 <= len(knots) <= limits.SPLINE_COLUMNS
        and 0 < len(values) <= len(knots)
        and all(len(spline) == len(knots) for spline in values)
        and bool(np.isfinite([knots, *values]).all() and np.diff(knots).min() > 0)
    )


SMOOTHS = {"s": Function(_smooth, _misplaced, operands=(MANY,), sound=_sound)}
