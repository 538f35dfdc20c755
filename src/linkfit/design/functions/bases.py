"""Centring and scaling, polynomials and splines, with R's columns."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column, Numbers
from linkfit.design import limits
from linkfit.design.functions.function import Arguments, Function, Settings
from linkfit.design.sample import Distribution
from linkfit.design.values import Matrix, MisuseError, numbers


def _scale(x: Column, *, centre: float, spread: float) -> Numbers:
    return Numbers((numbers(x) - centre) / spread)


def _learn_scale(arguments: Arguments) -> Settings:
    values = arguments.sample().numbers()
    if arguments.is_flag("center"):
        centre = values.mean() if arguments.flag("center", True) else 0.0
    else:
        centre = arguments.number("center")
    if arguments.is_flag("scale"):
        spread = math.sqrt(values.variance(centre)) if arguments.flag("scale", True) else 1.0
    else:
        spread = arguments.number("scale")
    if spread == 0 or not math.isfinite(spread):
        raise MisuseError(f"{values.label!r} cannot be scaled, since its spread is {spread:g}.")
    return {"centre": centre, "spread": spread}


def _degree(arguments: Arguments, default: int) -> int:
    degree = arguments.whole("degree", default)
    limits.check(degree, limits.DEGREE, "A polynomial's degree is {}", "Use a spline, as ns().")
    return degree


def _orthonormal(x: Floats, shifts: Sequence[float], norms: Sequence[float]) -> list[Floats]:
    """Polynomials by their three-term recurrence, from degree 0. Those with a norm are scaled."""
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for degree, shift in enumerate(shifts):
        column = (x - shift) * columns[-1] - norms[degree] * columns[-2]
        columns.append(column / norms[degree + 1] if degree + 1 < len(norms) else column)
    return columns[1:]


def _poly(
    x: Column,
    *,
    degree: int,
    centre: float = 0.0,
    shifts: tuple[float, ...] = (),
    norms: tuple[float, ...] = (),
) -> Matrix:
    if not norms:
        return Matrix(tuple(numbers(x) ** power for power in range(1, degree + 1)))
    return Matrix(tuple(_orthonormal(numbers(x) - centre, shifts, norms)[1:]))


def _learn_poly(arguments: Arguments) -> Settings:
    """Stieltjes' procedure: one pass for each degree gives its norm and the next shift."""
    degree = _degree(arguments, 1)
    if arguments.flag("raw"):
        return {"degree": degree}
    values = arguments.sample().numbers()
    centre = values.mean()
    if (distinct := values.distinct(degree + 1)) <= degree:
        raise MisuseError(
            f"the degree must be less than the number of different values of {values.label!r}, "
            f"which is {distinct}."
        )
    count, residue = values.totals(lambda x: [x - centre])
    shifts, norms = [residue / count], [math.sqrt(count)]

    def moments(x: Floats) -> list[Floats]:
        squares = _orthonormal(x - centre, shifts, norms)[-1] ** 2
        return [squares, (x - centre) * squares]

    for _ in range(degree):
        _, squares, moment = values.totals(moments)
        if not 0 < squares < math.inf:
            raise MisuseError(f"{values.label!r} is too large or too small. Rescale it.")
        shifts.append(moment / squares)
        norms.append(math.sqrt(squares))
    return {"degree": degree, "centre": centre, "shifts": tuple(shifts[:-1]), "norms": tuple(norms)}


@lru_cache(maxsize=64)
def _spline(knots: tuple[float, ...], degree: int, intercept: bool, natural: bool) -> Any:
    """All the basis functions as one spline. ``knots`` starts and ends with the boundary."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    weights = np.eye(len(padded) - degree - 1)[:, 0 if intercept else 1 :]
    if natural:
        # Keep the combinations with no curvature at either end; the QR picks R's among them.
        curvature = BSpline(padded, weights, degree)([knots[0], knots[-1]], nu=2)
        weights = weights @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    return BSpline(padded, np.ascontiguousarray(weights), degree)


def _columns(basis: Floats) -> Matrix:
    return Matrix(tuple(column.copy() for column in basis.T))


def _bs(x: Column, *, knots: tuple[float, ...], degree: int, intercept: bool) -> Matrix:
    """Beyond the boundary, the outermost polynomial pieces carry on."""
    return _columns(_spline(knots, degree, intercept, False)(numbers(x)))


def _ns(x: Column, *, knots: tuple[float, ...], intercept: bool) -> Matrix:
    """Beyond the boundary, straight lines carry on."""
    spline, values = _spline(knots, 3, intercept, True), numbers(x)
    inside = values.clip(knots[0], knots[-1])
    basis, beyond = spline(inside), np.abs(values - inside) > 0
    basis[beyond] += (values - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return _columns(basis)


def _learn_knots(arguments: Arguments, columns_without_knots: int) -> Settings:
    values, intercept = arguments.sample().numbers(), arguments.flag("intercept")
    if "Boundary.knots" in arguments.options:
        if len(boundary := np.sort(arguments.numbers("Boundary.knots"))) != 2:
            raise MisuseError("Boundary.knots must be two numbers.")
        low, high = boundary.tolist()
    else:
        low, high = values.range()
    if not 0 < high - low < math.inf:
        raise MisuseError(f"a spline needs a range, but it would run from {low:g} to {high:g}.")
    fewest = columns_without_knots + intercept
    if given := "knots" in arguments.options:
        count = len(arguments.numbers("knots"))
    else:
        count = arguments.whole("df", fewest, least=fewest) - fewest
    limits.check(count + fewest, limits.SPLINE_COLUMNS, "A spline has {} columns")
    knots = np.sort(arguments.numbers("knots")) if given else _spaced(values, count, low, high)
    if count and not low < knots[0] <= knots[-1] < high:
        raise MisuseError(f"the knots must lie inside the boundary, from {low:g} to {high:g}.")
    return {"knots": (low, *knots.tolist(), high), "intercept": intercept}


def _spaced(values: Distribution, count: int, low: float, high: float) -> Floats:
    """Knots at quantiles. As in R, any on the boundary moves an eighth of the way to the next."""
    if count == 0:
        return np.empty(0)
    inside = values.where(lambda x: (low <= x) & (x <= high))
    knots = inside.quantiles(np.linspace(0, 1, count + 2)[1:-1])
    for end in (low, high):
        if (on_end := knots == end).all():
            raise MisuseError(
                f"so many values of {values.label!r} are {end:g} that every knot falls there. "
                "Place the knots yourself, with knots=."
            )
        others = knots[~on_end]
        knots[on_end] += (others[np.abs(others - end).argmin()] - end) / 8
    return knots


def _learn_bs(arguments: Arguments) -> Settings:
    degree = _degree(arguments, 3)
    return {"degree": degree, **_learn_knots(arguments, degree)}


FUNCTIONS = {
    "scale": Function(_scale, _learn_scale, options=("center", "scale")),
    "poly": Function(_poly, _learn_poly, options=("degree", "raw")),
    "ns": Function(
        _ns,
        lambda arguments: _learn_knots(arguments, 1),
        options=("df", "knots", "intercept", "Boundary.knots"),
    ),
    "bs": Function(
        _bs, _learn_bs, options=("df", "knots", "degree", "intercept", "Boundary.knots")
    ),
}
