"""From a call of ``s()`` to its knots and columns, which span mgcv's cubic regression spline."""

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
from linkfit.formula.expressions import Applied, Expression, Fixed, is_matrix
from linkfit.formula.function import Signature
from linkfit.formula.parser import Call, Node, ungrouped
from linkfit.formula.registry import usual_name
from linkfit.formula.splines import cubic_pieces, curvature_gram, locate
from linkfit.formula.terms import Expansion
from linkfit.formula.values import MisuseError

_SIGNATURE = Signature(options=("k", "by", "bs"))
KNOTS = 10
"""Of a smooth with no ``k``."""

_UNEVEN = 1e-7  # the narrowest gap between knots, as a share of their range, that arithmetic bears


def is_smooth(node: Node) -> TypeGuard[Call]:
    """Whether a term is a call of ``s()``."""
    return isinstance(node, Call) and usual_name(node.function) == "s"


def read_smooths(expansion: Expansion, binder: Binder) -> list["SmoothCall"]:
    """The smooths among a formula's terms."""
    calls: dict[tuple[str, str | None], SmoothCall] = {}
    for term in expansion.terms:
        for node in filter(is_smooth, term):
            if len(term) > 1:
                raise binder.mistake(
                    "A smooth cannot be in an interaction. For a curve at each level of g, write "
                    "g + s(x, by = g); for a slope of z that varies with x, s(x, by = z).",
                    node,
                )
            call = SmoothCall.read(node, binder)
            twin = calls.setdefault((call.name, call.by.text if call.by else None), call)
            if twin is not call:
                raise binder.mistake(f"{twin.text} is already this smooth. Keep one.", node)
    return list(calls.values())


@dataclass(frozen=True)
class SmoothCall:
    """A smooth whose arguments are read. The rest waits until the complete rows are known."""

    text: str
    name: str
    x: Expression
    knots: int
    by: Node | None

    @staticmethod
    def read(node: Call, binder: Binder) -> "SmoothCall":
        """Check the arguments, and bind the variable."""
        try:
            if sum(keyword is None for keyword, _ in node.arguments) > 1:
                raise MisuseError(
                    "a smooth has one variable, and its options need their names, as in "
                    "s(x, k = 20, by = g). For two variables, write s(x) + s(z)."
                )
            (variable,), given = _SIGNATURE.match(node.arguments)
            by = given.pop("by", None)
            options = binder.arguments([], {key: binder.bind(each) for key, each in given.items()})
            if options.label("bs", "cr") != "cr":
                raise MisuseError("the only basis is 'cr', the cubic regression spline.")
            knots, x = options.whole("k", KNOTS, least=3), binder.bind(variable)
            if isinstance(x, Fixed):
                raise MisuseError("a fixed value stands where a column is needed.")
        except MisuseError as error:
            raise binder.mistake(f"In {node.text}, {error}", node) from None
        limits.check(knots, limits.SPLINE_COLUMNS, "A spline has {} columns", "Use a smaller k.")
        if x.kind in FACTOR_KINDS:
            raise DataError(
                f"{binder.learner.not_numbers(x, node.text)} For a curve at each of its levels, "
                f"write s(x, by = {variable.text})."
            )
        if is_matrix(x):
            raise binder.mistake("A smooth needs one number for each row.", variable)
        return SmoothCall(node.text, f"s({variable.text})", x, knots, by and ungrouped(by))

    def learn(
        self, values: Distribution, knots: Floats, levels: tuple[str, ...]
    ) -> tuple[Applied, Smooth]:
        """The columns and their penalty, given the variable and the ``levels`` with a curve."""
        at_knots, roughness = _natural_basis(knots)
        first = np.eye(len(knots))[0]
        if levels or self.by is None:  # a number times a curve has no intercept to be mistaken for
            means = _means(values, knots)
            at_knots, roughness = at_knots[1:] - (at_knots[1:] @ means)[:, None], roughness[1:]
            first = np.linalg.qr(means[:, None], mode="complete").Q[:, 1]
        pointer = np.linalg.lstsq(at_knots.T, first)[0]
        settings = {"knots": tuple(knots.tolist()), "values": tuple(map(tuple, at_knots.tolist()))}
        by = self.by.text if self.by else None
        return (
            Applied(self.text, "number", "s", (self.x,), settings, len(roughness)),
            Smooth(self.name, tuple(roughness.tolist()), tuple(pointer.tolist()), by, levels),
        )

    def placed(self, values: Distribution) -> Floats:
        """Knots at evenly spaced quantiles of the distinct values."""
        knots = values.spaced(self.knots, limits.KNOT_VALUES)
        if (count := len(knots)) < self.knots:
            remedy = f"Give it k = {count} or fewer, or use" if count >= 3 else "Use"
            raise DataError(
                f"{self.text} needs {self.knots} different values for its knots, but "
                f"{values.label!r} has only {count} in the rows used. {remedy} the variable as an "
                "ordinary term."
            )
        if not np.diff(knots).min() > _UNEVEN * (knots[-1] - knots[0]):
            raise DataError(
                f"{values.label!r} is spread too unevenly for {self.text}: it runs from "
                f"{knots[0]:g} to {knots[-1]:g}, yet two knots are only {np.diff(knots).min():g} "
                "apart. Check it for outliers, round it, or smooth its logarithm."
            )
        return knots


def _natural_basis(knots: Floats) -> tuple[Floats, Floats]:
    """Splines by their values at the knots: a constant, a line and ever rougher waves.

    With them comes the roughness of each; that of a mixture has no cross terms. They are found
    by integrating second derivatives, since the penalty's own eigenvectors would lose the
    smoothest waves where the knots are uneven.
    """
    places = (knots - knots[0]) / (knots[-1] - knots[0])
    frame = np.linalg.qr(np.vander(places, 2, increasing=True), mode="complete").Q
    straight = frame[:, :2] * np.sign(frame[-1, :2])
    # A spline's slope changes at the inner knots by `curvature_gram` times its bends there.
    kinks = np.maximum(places[:, None] - places[1:-1], 0)
    root = np.linalg.cholesky(curvature_gram(np.diff(places)))
    mixtures, sizes, _ = np.linalg.svd(frame[:, 2:].T @ kinks @ root)
    waves = frame[:, 2:] @ mixtures
    # Each wave's greatest peak is upward. With even knots two tie, and rounding must not choose.
    peaks = np.abs(waves) > (1 - 1e-6) * np.abs(waves).max(axis=0)
    waves *= np.copysign(1, waves[peaks.argmax(axis=0), range(len(sizes))])
    roughness = np.concatenate([[0, 0], (sizes[0] / sizes) ** 2])
    return np.hstack([straight, waves]).T * len(knots) ** 0.5, roughness


def _means(values: Distribution, knots: Floats) -> Floats:
    """The weights that take a spline's values at the knots to its mean over the rows."""
    totals = values.chunks.sum(partial(_powers, tuple(knots.tolist())))
    return np.tensordot(cubic_pieces(knots, np.eye(len(knots))), totals) / totals[0].sum()


def _powers(knots: tuple[float, ...], chunk: tuple[Floats, Floats]) -> Floats:
    """For each piece between knots, the sums of the powers of the offsets in it."""
    (piece, offset), weights = locate(chunk[0], np.array(knots)), chunk[1]
    powers = weights, weights * offset, weights * offset**2, weights * offset**2 * offset
    return np.array([np.bincount(piece, power, len(knots) + 1) for power in powers])
