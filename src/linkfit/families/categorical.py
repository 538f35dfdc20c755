"""Multinomial and ordinal families, for a response with several classes."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import combinations, combinations_with_replacement, pairwise
from typing import Self

import numpy as np
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.errors import LimitError, NotApplicableError, ResponseError, check_choice, listing
from linkfit.families.base import FAR, Derivatives, Family, Information, Margin, Reading, Response
from linkfit.families.laws import Categorical, Law
from linkfit.families.links import Curve, Link, Logit, log_one_minus_exp, product
from linkfit.families.outcome import Outcome
from linkfit.families.predictors import Predictor
from linkfit.messages import mention

MOST_CLASSES = 50

_LARGE_LOGIT = 8192.0
"""A stand-in for infinity that, unlike `FAR`, keeps finite differences from it exact."""


class ClassFamily(Family):
    """The base of families whose response is a class code. `readings` gives each probability."""

    support, weighs_cases = "classes", True
    levels: tuple[str, ...] = ("0", "1")  # until the response says otherwise

    def for_response(self, response: Response) -> Self:
        levels = response.levels or ()
        if len(levels) < 2:
            found = f"only {levels[0]!r}" if levels else "two columns"
            raise ResponseError(
                f"The {self.name} family needs one column with at least two classes, but "
                f"{response.label!r} has {found}. For counts of each class, give one row for each "
                "class, and the counts as frequency."
            )
        if len(levels) > MOST_CLASSES:
            raise LimitError(
                f"{response.label!r} has {len(levels):,} classes, and the limit is {MOST_CLASSES}. "
                f"Merge classes or, for a measurement, use {mention('family', 'gaussian')}."
            )
        bound = copy(self)
        bound.levels = levels
        return bound

    @property
    def concave(self) -> bool:
        return True

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        return outcome.precision * self.derivatives(outcome, eta, 0).value

    def classes(self, response: Response) -> tuple[str, ...]:
        return self.levels

    def class_probabilities(self, eta: Floats) -> Floats:
        readings = self.readings(eta, "response").values()
        return np.array([reading.link.inverse(reading.value) for reading in readings])

    def class_shares(self, outcome: Outcome) -> Floats:
        return (outcome.y == np.arange(len(self.levels))[:, None]).astype(float)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Categorical(self.class_probabilities(eta))

    def mean(self, eta: Floats) -> Floats:
        raise NotApplicableError(
            f"The classes of a {self.name} model have no mean or variance, so this is not defined "
            "for it. Use the class probabilities, or lf.classify."
        )

    variance_at = mean


class Multinomial(ClassFamily):
    """Multinomial logistic regression: the log-odds of each class against the first.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("species ~ sepal_length", lf.datasets.load("iris"), "multinomial")
    >>> m.predict({"sepal_length": [6]}).round(3)
       setosa  versicolor  virginica
    0   0.036       0.598      0.366
    """

    name, default_link, takes_other_links = "multinomial", "logit", False
    relative_to_saturated = True

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return tuple(Predictor(level, ratio="odds ratio") for level in self.levels[1:])

    def subject(self, response: Response) -> str:
        return f"Models the odds of each class of {response.label} against {self.levels[0]!r}."

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        logits, own = _logits(eta), (outcome.y.astype(np.intp), np.arange(len(outcome.y)))
        logits -= logits.max(axis=0)
        value, probabilities = logits[own], np.exp(logits, out=logits)
        # Each complement is summed from the other classes, since 1 - p would round to 0.
        complements = (1 - np.eye(len(probabilities))) @ probabilities
        rest = complements.min(axis=0)  # all but the likeliest class, whose size is 1
        value -= np.log1p(rest)
        share = 1 / (1 + rest)
        score = probabilities * -share
        score[own] = complements[own] * share
        if order == 2:
            probabilities, complements = probabilities[1:] * share, complements[1:] * share
        information = {
            (j, k): probabilities[j] * (complements[j] if j == k else -probabilities[k])
            for j, k in combinations_with_replacement(range(len(eta) if order == 2 else 0), 2)
        }
        return Derivatives(value, list(score[1:]), information)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        shares = self.class_shares(outcome)
        return 2 * (shares[1:] - shares[0]), np.zeros_like(shares[1:])

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """The log-odds of each row's observed class against each other class."""
        shares, free = self.class_shares(outcome), np.ones(len(outcome.y), dtype=bool)
        others = (np.roll(shares, turn, axis=0) for turn in range(1, len(shares)))
        return [Margin((shares - other)[1:], free) for other in others]

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        """A class infinitely less likely than another is impossible. The rest keep their odds."""
        units, logits = np.eye(len(eta) + 1)[:, 1:, None], _logits(eta)
        pairs = combinations(range(len(logits)), 2)
        leads = {(j, k): drift(units[j] - units[k]) for j, k in pairs}
        dominated, undetermined = (
            np.zeros(logits.shape, dtype=bool),
            np.zeros(eta.shape[1], dtype=bool),
        )
        for (j, k), lead in leads.items():
            dominated[j], dominated[k] = dominated[j] | (lead < 0), dominated[k] | (lead > 0)
        for (j, k), lead in leads.items():
            undetermined |= np.isnan(lead) & ~dominated[j] & ~dominated[k]
        logits[dominated] = -FAR
        logits = np.where(dominated[0], logits - logits.max(axis=0) + _LARGE_LOGIT, logits)
        return np.where(undetermined, np.nan, logits[1:])

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        check_choice("scale", scale, self.scales)
        logits, units = _logits(eta), np.eye(len(eta) + 1)[:, :, None]
        if scale == "link":  # undetermined for two classes that are both impossible
            odds = np.where((logits == -FAR) & (logits[0] == -FAR), np.nan, logits - logits[0])
            return {self.levels[k]: Reading(odds[k], units[k, 1:]) for k in range(1, len(logits))}
        readings = {}
        for level, logit, unit in zip(self.levels, logits, units, strict=True):
            others = np.where(unit, -np.inf, logits)
            slopes = (unit - special.softmax(others, axis=0))[1:]
            readings[level] = Reading(logit - special.logsumexp(others, axis=0), slopes, Logit())
        return readings


def _logits(eta: Floats) -> Floats:
    """The predictors of all the classes, the first included."""
    first_dominated = (eta == _LARGE_LOGIT).any(axis=0)
    logits = np.vstack([-FAR * first_dominated, eta])
    logits[1:, first_dominated] -= _LARGE_LOGIT
    return logits


class Ordinal(ClassFamily):
    """Cumulative link model: ``link(P(Y <= j)) = threshold[j] - slopes``, as ``MASS::polr``.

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
    relative_to_saturated = True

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
        if response.scale_problem:
            raise ResponseError(response.scale_problem)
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

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        codes = np.arange(len(probabilities := self.class_probabilities(eta)), dtype=float)
        responses = np.broadcast_to(codes[:, None], probabilities.shape)
        return self.information_over(outcome, eta, zip(probabilities, responses, strict=True))

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """No slopes, and classes that are equally likely."""
        count = len(self.levels)
        thresholds = self.link.link(np.arange(1, count) / count) + 0.1
        constants = np.append(-thresholds[0], thresholds[1:] - thresholds[0])
        return [np.repeat(constants[:, None], len(outcome.y), axis=1)]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """A row gets likelier as the cut point above its class rises or the one below falls."""
        code, cuts = outcome.y.astype(np.intp), np.pad(self._cut_weights, ((1, 1), (0, 0)))
        upper, lower = cuts[code + 1].T, -cuts[code].T
        return Margin(upper, code < len(self.levels) - 1), Margin(lower, code > 0)

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        signs = np.array([drift(weights[:, None]) for weights in self._cut_weights])
        signs[np.logical_or.accumulate(signs > 0)] = 1  # the cuts are in order
        signs[np.logical_or.accumulate(signs[::-1] < 0)[::-1]] = -1
        cuts = np.where(signs == 0, self._cut_weights @ eta, signs * _LARGE_LOGIT)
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
        cuts = np.where(np.abs(np.abs(cuts) - _LARGE_LOGIT) < 1e-9, np.sign(cuts) * FAR, cuts)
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
