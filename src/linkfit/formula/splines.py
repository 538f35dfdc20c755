"""Formula functions that scale a variable or expand it into a basis.

``scale()``, ``poly()``, ``ns()`` and ``bs()`` give the same columns as in R. ``s()`` evaluates a
cubic regression spline whose knots and basis are learned in `design.smooths`.
"""

import math
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import Column, Numbers
from linkfit.data.passes import run_together
from linkfit.data.summaries import Distribution
from linkfit.formula.function import MANY, Arguments, Function, Settings
from linkfit.formula.values import ArgumentError, MatrixValue, as_numbers


def _scale(x: Column, *, centre: float, spread: float) -> Numbers:
    return Numbers((as_numbers(x) - centre) / spread)


def _learn_scale(arguments: Arguments) -> Settings:
    values = arguments.sample().numbers()
    moments = values.moments()
    if arguments.is_flag("center"):
        centre = moments.mean if arguments.flag("center", True) else 0.0
    else:
        centre = arguments.number("center")
    if not arguments.is_flag("scale"):
        spread = arguments.number("scale")
    elif arguments.flag("scale", True):
        spread = math.sqrt(moments.squares_about(centre) / max(moments.count - 1, 1))
    else:
        spread = 1.0
    if spread == 0:
        raise ArgumentError(f"{values.label!r} cannot be scaled, since it would be divided by 0.")
    ends = [(end - centre) / spread for end in (moments.low, moments.high)]
    if not all(map(math.isfinite, (spread, *ends))):
        raise ArgumentError(f"{values.label!r} is too large to be scaled. Divide it by a constant.")
    return {"centre": centre, "spread": spread}


def _is_valid_scale(*, centre: float, spread: float) -> bool:
    return spread != 0 and math.isfinite(spread) and math.isfinite(centre)


def _degree(arguments: Arguments, default: int) -> int:
    degree = arguments.whole("degree", default)
    limits.check(degree, limits.DEGREE, "A polynomial's degree is {}", "Use a spline, as ns().")
    return degree


def _poly(
    x: Column,
    *,
    degree: int,
    centre: float = 0.0,
    shifts: tuple[float, ...] = (),
    norms: tuple[float, ...] = (),
) -> MatrixValue:
    """Evaluate orthogonal polynomials by their three-term recurrence, or else raw powers."""
    if not norms:
        return MatrixValue(tuple(as_numbers(x) ** power for power in range(1, degree + 1)))
    gaps = as_numbers(x) - centre
    columns = [np.zeros_like(gaps), np.full_like(gaps, 1 / norms[0])]
    for shift, (norm, next_norm) in zip(shifts, pairwise(norms), strict=True):
        columns.append(((gaps - shift) * columns[-1] - norm * columns[-2]) / next_norm)
    return MatrixValue(tuple(columns[2:]))


def _learn_poly(arguments: Arguments) -> Settings:
    degree = _degree(arguments, 1)
    if arguments.flag("raw"):
        return {"degree": degree}
    values = arguments.sample().numbers()
    distinct, found = run_together(
        [partial(values.distinct, degree + 1), partial(values.recurrence, degree)]
    )
    if distinct <= degree:
        raise ArgumentError(
            f"the degree must be less than the number of different values of {values.label!r}, "
            f"which is {distinct}."
        )
    shifts, norms = found.shifts[:degree], (math.sqrt(found.count), *found.norms)
    settings = {"degree": degree, "centre": found.centre, "shifts": shifts, "norms": norms}
    if not _is_valid_poly(**settings):
        raise ArgumentError(f"{values.label!r} is too large, too small or too uneven. Rescale it.")
    return settings


def _is_valid_poly(
    *,
    degree: int,
    centre: float = 0.0,
    shifts: tuple[float, ...] = (),
    norms: tuple[float, ...] = (),
) -> bool:
    return (
        1 <= degree <= limits.DEGREE
        and (len(shifts), len(norms)) in ((0, 0), (degree, degree + 1))
        and all(map(math.isfinite, (centre, *shifts, *norms)))
        and all(norm > 0 for norm in norms)
    )


@lru_cache(maxsize=64)
def _spline(knots: tuple[float, ...], degree: int, intercept: bool, natural: bool) -> Any:
    """Build all the basis functions as one spline. ``knots`` includes the boundary knots."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    weights = np.eye(len(padded) - degree - 1)[:, 0 if intercept else 1 :]
    if natural:
        # Keep the combinations with no curvature at either end; the QR picks R's among them.
        curvature = BSpline(padded, weights, degree)([knots[0], knots[-1]], nu=2)
        weights = weights @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    return BSpline(padded, np.ascontiguousarray(weights), degree)


def _columns(basis: Floats) -> MatrixValue:
    return MatrixValue(tuple(column.copy() for column in basis.T))


def _bs(x: Column, *, knots: tuple[float, ...], degree: int, intercept: bool) -> MatrixValue:
    """Evaluate a B-spline basis. The outermost polynomials continue beyond the boundary knots."""
    return _columns(_spline(knots, degree, intercept, False)(as_numbers(x)))


def _ns(x: Column, *, knots: tuple[float, ...], intercept: bool) -> MatrixValue:
    """Evaluate a natural cubic spline basis, which is linear beyond the boundary knots."""
    spline, values = _spline(knots, 3, intercept, True), as_numbers(x)
    inside = values.clip(knots[0], knots[-1])
    basis, beyond = spline(inside), np.abs(values - inside) > 0
    basis[beyond] += (values - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return _columns(basis)


def _learn_knots(arguments: Arguments, columns_without_knots: int) -> Settings:
    values, intercept = arguments.sample().numbers(), arguments.flag("intercept")
    fewest = columns_without_knots + intercept
    if given := "knots" in arguments.options:
        count = len(arguments.numbers("knots"))
    else:
        count = arguments.whole("df", fewest, least=fewest) - fewest
    limits.check(count + fewest, limits.SPLINE_COLUMNS, "A spline has {} columns")
    (low, high), knots = _place_knots(arguments, values, 0 if given else count)
    knots = (
        np.sort(arguments.numbers("knots"))
        if given
        else _move_off_boundary(knots, low, high, values)
    )
    if count and not low < knots[0] <= knots[-1] < high:
        raise ArgumentError(f"the knots must lie inside the boundary, from {low:g} to {high:g}.")
    return {"knots": (low, *knots.tolist(), high), "intercept": intercept}


def _place_knots(
    arguments: Arguments, values: Distribution, count: int
) -> tuple[tuple[float, float], Floats]:
    """Find the boundary knots, and ``count`` interior knots at quantiles between them."""

    def quantiles(inside: Distribution) -> Floats:
        return inside.quantiles(np.linspace(0, 1, count + 2)[1:-1]) if count else np.empty(0)

    if "Boundary.knots" not in arguments.options:
        ends, knots = run_together([values.range, partial(quantiles, values)])
        return _boundary(*ends), knots
    if len(given := np.sort(arguments.numbers("Boundary.knots"))) != 2:
        raise ArgumentError("Boundary.knots must be two numbers.")
    ends = _boundary(*given.tolist())
    inside = values.where(partial(_between, *ends), "from {:g} to {:g}".format(*ends))
    return ends, quantiles(inside)


def _boundary(low: float, high: float) -> tuple[float, float]:
    if not 0 < high - low < math.inf:
        raise ArgumentError(f"a spline needs a range, but it would run from {low:g} to {high:g}.")
    return low, high


def _between(low: float, high: float, x: Floats) -> Booleans:
    return (low <= x) & (x <= high)


def _move_off_boundary(knots: Floats, low: float, high: float, values: Distribution) -> Floats:
    """Move any knot on the boundary an eighth of the way to the next knot, as R does."""
    for end in (low, high):
        if not (on_end := knots == end).any():
            continue
        if on_end.all():
            raise ArgumentError(
                f"so many values of {values.label!r} are {end:g} that every knot falls there. "
                "Place the knots yourself, with knots=."
            )
        others = knots[~on_end]
        knots[on_end] += (others[np.abs(others - end).argmin()] - end) / 8
    return knots


def _is_valid_spline(*, knots: tuple[float, ...], intercept: bool, degree: int = 3) -> bool:
    return (
        1 <= degree <= limits.DEGREE
        and 2 <= len(knots) <= limits.SPLINE_COLUMNS + 1
        and -math.inf < knots[0] < knots[1]
        and knots[-2] < knots[-1] < math.inf
        and all(low <= high for low, high in pairwise(knots))
    )


def _learn_bs(arguments: Arguments) -> Settings:
    degree = _degree(arguments, 3)
    return {"degree": degree, **_learn_knots(arguments, degree)}


def curvature_gram(gaps: Floats) -> Floats:
    """The matrix of a cubic spline's integrated squared second derivative.

    It is a quadratic form in the second derivatives at the interior knots, which are ``gaps``
    apart.
    """
    beside = np.diag(gaps[1:-1] / 6, 1)
    return np.diag((gaps[:-1] + gaps[1:]) / 3) + beside + beside.T


def cubic_pieces(knots: Floats, values: Floats) -> Floats:
    """The polynomial coefficients of the natural cubic spline through each row of ``values``.

    They are indexed by spline, by power of the offset from `locate`, and by interval. The first and
    last intervals are the straight lines beyond the knots.
    """
    gaps = np.diff(knots) / (knots[-1] - knots[0])
    chords = np.diff(values) / gaps
    second = np.pad(np.linalg.solve(curvature_gram(gaps), np.diff(chords).T).T, [(0, 0), (1, 1)])
    slopes = chords - gaps * (2 * second[:, :-1] + second[:, 1:]) / 6
    last = chords[:, -1:] + gaps[-1] * second[:, -2:-1] / 6
    powers = [
        np.hstack([values[:, :1], values]),
        np.hstack([slopes[:, :1], slopes, last]),
        np.pad(second / 2, [(0, 0), (1, 0)]),
        np.pad(np.diff(second) / gaps / 6, [(0, 0), (1, 1)]),
    ]
    return np.stack(powers, axis=1)


def locate(x: Floats, knots: Floats) -> tuple[np.ndarray, Floats]:
    """Find each value's interval between knots, and its offset there over the knots' range."""
    piece = knots.searchsorted(x, side="right")
    return piece, (x - np.append(knots[0], knots).take(piece)) / (knots[-1] - knots[0])


@lru_cache(maxsize=64)
def _pieces(knots: tuple[float, ...], values: tuple[tuple[float, ...], ...]) -> Floats:
    return cubic_pieces(np.array(knots), np.array(values))


def _smooth(
    x: Column, *, knots: tuple[float, ...], values: tuple[tuple[float, ...], ...]
) -> MatrixValue:
    """Evaluate the basis of ``s()`` by Horner's rule, from each function's values at the knots."""
    piece, offset = locate(as_numbers(x), np.array(knots))
    columns = []
    for powers in _pieces(knots, values):
        column = powers[3].take(piece)
        for coefficients in powers[2::-1]:
            column *= offset
            column += coefficients.take(piece)
        columns.append(column)
    return MatrixValue(tuple(columns))


def _refuse_nested_smooth(arguments: Arguments) -> Settings:
    """Refuse ``s()`` inside another call. As a term, it is learned in `design.smooths` instead."""
    raise ArgumentError("a smooth must be a term of its own, added with +.")


def _is_valid_smooth(*, knots: tuple[float, ...], values: tuple[tuple[float, ...], ...]) -> bool:
    return (
        3 <= len(knots) <= limits.SPLINE_COLUMNS
        and 0 < len(values) <= len(knots)
        and all(len(spline) == len(knots) for spline in values)
        and bool(np.isfinite([knots, *values]).all() and np.diff(knots).min() > 0)
    )


FUNCTIONS = {
    "scale": Function(
        _scale, _learn_scale, options=("center", "scale"), keeps="rows", is_valid=_is_valid_scale
    ),
    "poly": Function(
        _poly, _learn_poly, options=("degree", "raw"), keeps="rows", is_valid=_is_valid_poly
    ),
    "ns": Function(
        _ns,
        lambda arguments: _learn_knots(arguments, 1),
        options=("df", "knots", "intercept", "Boundary.knots"),
        keeps="rows",
        is_valid=_is_valid_spline,
    ),
    "bs": Function(
        _bs,
        _learn_bs,
        options=("df", "knots", "degree", "intercept", "Boundary.knots"),
        keeps="rows",
        is_valid=_is_valid_spline,
    ),
    "s": Function(_smooth, _refuse_nested_smooth, operands=(MANY,), is_valid=_is_valid_smooth),
}
