"""Learn the smooth terms, ``s()``: their arguments, knots, basis and penalty.

The basis spans the same space as mgcv's cubic regression spline, ``bs = "cr"``.
"""

from dataclasses import dataclass
from functools import partial
from typing import TypeGuard

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.columns import FACTOR_KINDS
from linkfit.data.summaries import Distribution
from linkfit.design.model_matrix import Smooth
from linkfit.errors import DataError
from linkfit.formula.binding import Binder
from linkfit.formula.expressions import Expression, FixedValues, Transform, is_matrix
from linkfit.formula.function import Signature
from linkfit.formula.parser import FunctionCall, Node, strip_parentheses
from linkfit.formula.registry import canonical_name
from linkfit.formula.splines import cubic_pieces, curvature_gram, locate
from linkfit.formula.terms import Expansion
from linkfit.formula.values import ArgumentError

_SIGNATURE = Signature(options=("k", "by", "bs"))
KNOTS = 10
"""The default number of knots, ``k``."""

_MIN_KNOT_GAP = 1e-7  # narrower gaps between knots, relative to their range, lose precision


def is_smooth(node: Node) -> TypeGuard[FunctionCall]:
    """Whether a term is a call of ``s()``."""
    return isinstance(node, FunctionCall) and canonical_name(node.function) == "s"


def read_smooths(expansion: Expansion, binder: Binder) -> list["SmoothCall"]:
    """Read and check the ``s()`` calls among a formula's terms."""
    calls: dict[tuple[str, str | None], SmoothCall] = {}
    for term in expansion.terms:
        for node in filter(is_smooth, term):
            if len(term) > 1:
                raise binder.error_at(
                    "A smooth cannot be in an interaction. For a curve at each level of g, write "
                    "g + s(x, by = g); for a slope of z that varies with x, s(x, by = z).",
                    node,
                )
            call = SmoothCall.read(node, binder)
            earlier = calls.setdefault((call.name, call.by.text if call.by else None), call)
            if earlier is not call:
                raise binder.error_at(f"{earlier.text} is already this smooth. Keep one.", node)
    return list(calls.values())


@dataclass(frozen=True)
class SmoothCall:
    """The arguments of an ``s()`` call. Its knots and basis come later, from the complete rows."""

    text: str
    name: str
    x: Expression
    knots: int
    by: Node | None

    @staticmethod
    def read(node: FunctionCall, binder: Binder) -> "SmoothCall":
        """Check the arguments, and bind the variable."""
        try:
            if sum(keyword is None for keyword, _ in node.arguments) > 1:
                raise ArgumentError(
                    "a smooth has one variable, and its options need their names, as in "
                    "s(x, k = 20, by = g). For two variables, write s(x) + s(z)."
                )
            (variable,), given = _SIGNATURE.match(node.arguments)
            by = given.pop("by", None)
            options = binder.arguments([], {key: binder.bind(each) for key, each in given.items()})
            if options.label("bs", "cr") != "cr":
                raise ArgumentError("the only basis is 'cr', the cubic regression spline.")
            knots, x = options.whole("k", KNOTS, least=3), binder.bind(variable)
            if isinstance(x, FixedValues):
                raise ArgumentError("a column is needed, not a fixed value.")
        except ArgumentError as error:
            raise binder.error_at(f"In {node.text}, {error}", node) from None
        limits.check(knots, limits.SPLINE_COLUMNS, "A spline has {} columns", "Use a smaller k.")
        if x.kind in FACTOR_KINDS:
            raise DataError(
                f"{binder.learner.not_numbers(x, node.text)} For a curve at each of its levels, "
                f"write s(x, by = {variable.text})."
            )
        if is_matrix(x):
            raise binder.error_at("A smooth needs one number for each row.", variable)
        return SmoothCall(node.text, f"s({variable.text})", x, knots, by and strip_parentheses(by))

    def learn(
        self, values: Distribution, knots: Floats, levels: tuple[str, ...]
    ) -> tuple[Transform, Smooth]:
        """Build the basis and its penalty. ``levels`` are those of ``by`` that get a curve."""
        at_knots, roughness = _natural_basis(knots)
        first = np.eye(len(knots))[0]
        if levels or self.by is None:  # centre it, unless a numeric by= makes it identifiable
            means = _mean_weights(values, knots)
            at_knots, roughness = at_knots[1:] - (at_knots[1:] @ means)[:, None], roughness[1:]
            first = np.linalg.qr(means[:, None], mode="complete").Q[:, 1]
        pointer = np.linalg.lstsq(at_knots.T, first)[0]
        settings = {"knots": tuple(knots.tolist()), "values": tuple(map(tuple, at_knots.tolist()))}
        by = self.by.text if self.by else None
        return (
            Transform(self.text, "number", "s", (self.x,), settings, len(roughness)),
            Smooth(self.name, tuple(roughness.tolist()), tuple(pointer.tolist()), by, levels),
        )

    def place_knots(self, values: Distribution) -> Floats:
        """Place the knots at evenly spaced quantiles of the distinct values."""
        knots = values.spaced(self.knots, limits.KNOT_VALUES)
        if (count := len(knots)) < self.knots:
            remedy = f"Give it k = {count} or fewer, or use" if count >= 3 else "Use"
            raise DataError(
                f"{self.text} needs {self.knots} different values for its knots, but "
                f"{values.label!r} has only {count} in the rows used. {remedy} the variable as an "
                "ordinary term."
            )
        if not np.diff(knots).min() > _MIN_KNOT_GAP * (knots[-1] - knots[0]):
            raise DataError(
                f"{values.label!r} is spread too unevenly for {self.text}: it runs from "
                f"{knots[0]:g} to {knots[-1]:g}, yet two knots are only {np.diff(knots).min():g} "
                "apart. Check it for outliers, round it, or smooth its logarithm."
            )
        return knots


def _natural_basis(knots: Floats) -> tuple[Floats, Floats]:
    """Build a basis in which the penalty is diagonal (the Demmler-Reinsch form).

    Returns each function's values at the knots, and its penalty. The functions are a constant, a
    line, and then curves of increasing roughness. They are found by integrating second derivatives,
    since the penalty's own eigenvectors would lose the smoothest curves where the knots are uneven.
    """
    places = (knots - knots[0]) / (knots[-1] - knots[0])
    frame = np.linalg.qr(np.vander(places, 2, increasing=True), mode="complete").Q
    straight = frame[:, :2] * np.sign(frame[-1, :2])
    # A spline's slope changes at the inner knots by `curvature_gram` times its curvature there.
    kinks = np.maximum(places[:, None] - places[1:-1], 0)
    root = np.linalg.cholesky(curvature_gram(np.diff(places)))
    mixtures, sizes, _ = np.linalg.svd(frame[:, 2:].T @ kinks @ root)
    curves = frame[:, 2:] @ mixtures
    # Make each curve's largest peak positive. Even knots give ties, which rounding must not break.
    peaks = np.abs(curves) > (1 - 1e-6) * np.abs(curves).max(axis=0)
    curves *= np.copysign(1, curves[peaks.argmax(axis=0), range(len(sizes))])
    roughness = np.concatenate([[0, 0], (sizes[0] / sizes) ** 2])
    return np.hstack([straight, curves]).T * len(knots) ** 0.5, roughness


def _mean_weights(values: Distribution, knots: Floats) -> Floats:
    """The weights that turn a spline's values at the knots into its mean over the rows."""
    totals = values.chunks.sum(partial(_sum_powers, tuple(knots.tolist())))
    return np.tensordot(cubic_pieces(knots, np.eye(len(knots))), totals) / totals[0].sum()


def _sum_powers(knots: tuple[float, ...], chunk: tuple[Floats, Floats]) -> Floats:
    """Sum the powers 0 to 3 of the rows' offsets, in each interval between knots."""
    (piece, offset), weights = locate(chunk[0], np.array(knots)), chunk[1]
    powers = weights, weights * offset, weights * offset**2, weights * offset**2 * offset
    return np.array([np.bincount(piece, power, len(knots) + 1) for power in powers])
