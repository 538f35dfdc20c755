"""Ordered classes: cumulative link models."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.errors import ResponseError, check_choice, listing
from linkfit.families.base import FAR, Derivatives, Margin, Predictor, Reading, Response
from linkfit.families.classes import AHEAD, ClassFamily
from linkfit.families.links import Curve, Link, Logit, log_one_minus_exp, product
from linkfit.families.outcome import Outcome


class Ordinal(ClassFamily):
    """``link(P(Y <= j)) = threshold[j] - slopes``, as ``MASS::polr``.

    The first predictor is the slopes less the first threshold, which is thus its intercept. Each
    other predictor is the constant distance from the first threshold to a later one.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.glm("Sat ~ Cont", lf.datasets.load("housing"), "ordinal", frequency="Freq").coef.round(3)
    Cont[High]     0.165
    Low|Medium    -0.580
    Medium|High    0.513
    Name: estimate, dtype: float64
    """

    name, default_link, ordered = "ordinal", "logit", True

    def __init__(self, link: str | Link | None = None) -> None:
        super().__init__(link)
        check_choice("ordinal link", self.link.name, ["logit", "probit", "cloglog"])

    def for_response(self, response: Response) -> Self:
        bound = super().for_response(response)
        if not response.ordered_by_user:
            raise ResponseError(
                f"The ordinal family needs the order of the classes, but {response.label!r} has "
                f"only an alphabetical one: {listing(map(repr, bound.levels))}. Write "
                f"factor({response.term}, levels=c({', '.join(map(repr, bound.levels))})) with "
                "the levels rearranged from lowest to highest, or make the column an ordered "
                "categorical."
            )
        if response.doubt_of_grades:
            raise ResponseError(response.doubt_of_grades)
        return bound

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        first, *later = (f"{low}|{high}" for low, high in pairwise(self.levels))
        slopes = Predictor(
            "", ratio="odds ratio" if self.link == Logit() else None, threshold=first
        )
        return slopes, *(Predictor(name, None, threshold=name) for name in later)

    def subject(self, response: Response) -> str:
        order = " < ".join(self.levels)
        return f"Models {response.label}, ordered {order}; a positive slope favours higher classes."

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        code = outcome.y.astype(np.intp)
        value, (up, down), (up_up, up_down, down_down) = self._between(eta, code)
        if order == 0:
            return Derivatives(value)
        score, information = [-up - down], {(0, 0): -up_up - 2 * up_down - down_down}
        for k in range(1, len(eta)):
            above, below = code == k, code == k + 1  # the rows that this threshold bounds
            score.append(above * up + below * down)
            information[0, k] = above * (up_up + up_down) + below * (down_down + up_down)
            information[k, k] = -(above * up_up + below * down_down)
            if k > 1:
                information[k - 1, k] = -(above * up_down)
        return Derivatives(value, score, information)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """No slopes, and classes that are equally likely."""
        count = len(self.levels)
        thresholds = self.link.link(np.arange(1, count) / count) + 0.1
        constants = np.append(-thresholds[0], thresholds[1:] - thresholds[0])
        return [np.repeat(constants[:, None], len(outcome.y), axis=1)]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """The cut above each row's class gains by rising, and the one below by falling."""
        code, cuts = outcome.y.astype(np.intp), np.pad(self._cut_weights, ((1, 1), (0, 0)))
        upper, lower = cuts[code + 1].T, -cuts[code].T
        return Margin(upper, code < len(self.levels) - 1), Margin(lower, code > 0)

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        signs = np.array([drift(weights[:, None]) for weights in self._cut_weights])
        signs[np.logical_or.accumulate(signs > 0)] = 1  # the cuts are in order
        signs[np.logical_or.accumulate(signs[::-1] < 0)[::-1]] = -1
        cuts = np.where(signs == 0, self._cut_weights @ eta, signs * AHEAD)
        return np.vstack([-cuts[0], cuts[1:] - cuts[0]])

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        """On the link scale, there is a column for each cumulative probability."""
        check_choice("scale", scale, self.scales)
        if scale == "link":
            cuts = zip(self.predictors, self._cuts(eta)[1:-1], self._cut_weights, strict=True)
            return {p.threshold or "": Reading(cut, slopes[:, None]) for p, cut, slopes in cuts}
        readings, weights = {}, np.pad(self._cut_weights, ((1, 1), (0, 0)))[:, :, None]
        for code, level in enumerate(self.levels):
            value, (up, down), _ = self._between(eta, np.full(eta.shape[1], code))
            logit = np.clip(value - log_one_minus_exp(value), -FAR, FAR)
            slopes = (weights[code + 1] * up + weights[code] * down) / -np.expm1(value)
            readings[level] = Reading(logit, np.where(np.abs(logit) < FAR, slopes, 0), Logit())
        return readings

    @property
    def _cut_weights(self) -> Floats:
        """Row ``j`` takes the predictors to ``threshold[j] - slopes``."""
        weights = np.eye(len(self.levels) - 1)
        weights[:, 0] = -1
        return weights

    def _cuts(self, eta: Floats) -> Floats:
        """Every ``threshold - slopes``, between a first and a last that are infinite."""
        cuts = self._cut_weights @ eta
        cuts = np.where(np.abs(np.abs(cuts) - AHEAD) < 1e-9, np.sign(cuts) * FAR, cuts)
        return np.pad(cuts, ((1, 1), (0, 0)), constant_values=((-FAR, FAR), (0, 0)))

    def _between(self, eta: Floats, code: Integers) -> tuple[Floats, Floats, Floats]:
        """The log-probability of a class, and its derivatives in the cuts above and below it.

        It is a difference of two tail areas, taken in whichever tail makes them the smaller.
        """
        cuts, rows = self._cuts(eta), np.arange(len(code))
        upper, lower = cuts[code + 1, rows], cuts[code, rows]
        right, link = upper + lower > 0, self.link

        def tail(left_of: Floats, right_of: Floats) -> Curve:
            pairs = zip(link.log_complement(right_of), link.log_mean(left_of), strict=True)
            return Curve(*(np.where(right, one, other) for one, other in pairs))

        big, small = tail(upper, lower), tail(lower, upper)
        gap = np.where(big.value == -np.inf, np.inf, big.value - small.value)  # both may underflow
        odds = 1 / np.expm1(gap)
        gain, loss = (1 + odds) * big.slope, -product(odds, small.slope)
        big_big = (1 + odds) * big.bend - odds * gain * big.slope
        small_small = product(odds, -small.bend - (1 + odds) * small.slope**2)
        return (
            big.value + log_one_minus_exp(-gap),
            np.where(right, [loss, gain], [gain, loss]),
            np.where(
                right, [small_small, -gain * loss, big_big], [big_big, -gain * loss, small_small]
            ),
        )
