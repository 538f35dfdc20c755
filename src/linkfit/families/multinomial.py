"""Classes with no order: softmax regression."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, combinations_with_replacement

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import check_choice
from linkfit.families.base import FAR, Derivatives, Margin, Predictor, Reading, Response
from linkfit.families.classes import AHEAD, ClassFamily
from linkfit.families.links import Logit
from linkfit.families.outcome import Outcome


class Multinomial(ClassFamily):
    """One predictor for each class after the first: its log-odds against the first.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("species ~ sepal_length", lf.datasets.load("iris"), "multinomial")
    >>> m.predict({"sepal_length": [6]}).round(3)
       setosa  versicolor  virginica
    0   0.036       0.598      0.366
    """

    name, default_link, takes_other_links = "multinomial", "logit", False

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
        value, chances = logits[own], np.exp(logits, out=logits)
        # Each complement is summed from the other classes, since 1 - p would round to 0.
        complements = (1 - np.eye(len(chances))) @ chances
        rest = complements.min(axis=0)  # all but the likeliest class, whose size is 1
        value -= np.log1p(rest)
        share = 1 / (1 + rest)
        score = chances * -share
        score[own] = complements[own] * share
        if order == 2:
            chances, complements = chances[1:] * share, complements[1:] * share
        information = {
            (j, k): chances[j] * (complements[j] if j == k else -chances[k])
            for j, k in combinations_with_replacement(range(len(eta) if order == 2 else 0), 2)
        }
        return Derivatives(value, list(score[1:]), information)

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        shares = self.class_shares(outcome)
        return 2 * (shares[1:] - shares[0]), np.zeros_like(shares[1:])

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """Each row's own class against each of its rivals."""
        shares, free = self.class_shares(outcome), np.ones(len(outcome.y), dtype=bool)
        rivals = (np.roll(shares, turn, axis=0) for turn in range(1, len(shares)))
        return [Margin((shares - rival)[1:], free) for rival in rivals]

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        """A class that another outruns is impossible. The rest keep their odds."""
        units, logits = np.eye(len(eta) + 1)[:, 1:, None], _logits(eta)
        pairs = combinations(range(len(logits)), 2)
        leads = {(j, k): drift(units[j] - units[k]) for j, k in pairs}
        beaten, doubtful = np.zeros(logits.shape, dtype=bool), np.zeros(eta.shape[1], dtype=bool)
        for (j, k), lead in leads.items():
            beaten[j], beaten[k] = beaten[j] | (lead < 0), beaten[k] | (lead > 0)
        for (j, k), lead in leads.items():
            doubtful |= np.isnan(lead) & ~beaten[j] & ~beaten[k]
        logits[beaten] = -FAR
        logits = np.where(beaten[0], logits - logits.max(axis=0) + AHEAD, logits)
        return np.where(doubtful, np.nan, logits[1:])

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        check_choice("scale", scale, self.scales)
        logits, units = _logits(eta), np.eye(len(eta) + 1)[:, :, None]
        if scale == "link":  # undetermined for two classes that are both impossible
            odds = np.where((logits == -FAR) & (logits[0] == -FAR), np.nan, logits - logits[0])
            return {self.levels[k]: Reading(odds[k], units[k, 1:]) for k in range(1, len(logits))}
        readings = {}
        for level, logit, unit in zip(self.levels, logits, units, strict=True):
            rivals = np.where(unit, -np.inf, logits)
            slopes = (unit - special.softmax(rivals, axis=0))[1:]
            readings[level] = Reading(logit - special.logsumexp(rivals, axis=0), slopes, Logit())
        return readings


def _logits(eta: Floats) -> Floats:
    """The predictors of all the classes, the first included."""
    outrun = (eta == AHEAD).any(axis=0)
    logits = np.vstack([-FAR * outrun, eta])
    logits[1:, outrun] -= AHEAD
    return logits
