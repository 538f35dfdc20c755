"""The beta-binomial distribution, for any number of trials. SciPy's sums one row at a time."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.families.laws import Law

_MOST_SUMMED = 2000  # trials, beyond which an integral is quicker than the sum
_CELLS = 2**16  # probabilities to compute at a time
_SCORES = np.linspace(-7, 7, 29)[:, None]
_WEIGHTS = special.softmax(-(_SCORES[:, 0] ** 2) / 2)


@dataclass(frozen=True)
class VaryingTrials(Law):
    """The proportion of successes in trials whose probability is a Beta(a, b) variable."""

    trials: Floats
    a: Floats
    b: Floats

    def at_most(self, y: Floats | float) -> Floats:
        return self._at_most(np.rint(y * self.trials))

    def below(self, y: Floats | float) -> Floats:
        return self._at_most(np.rint(y * self.trials) - 1)

    def quantile(self, probability: Floats | float) -> Floats:
        """Find the quantile by bisection on the successes."""
        high = self.trials + np.zeros_like(probability)
        low = np.full_like(high, -1)
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            enough = self._at_most(middle) >= probability
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high / self.trials

    def rough_quantile(self, probability: float) -> Floats:
        """That of the beta distribution with the same mean and variance."""
        shrink = np.maximum(self.trials - 1, 0.01) / (self.trials + self.a + self.b)
        share = special.betaincinv(shrink * self.a, shrink * self.b, probability)
        return np.rint(np.nan_to_num(share) * self.trials) / self.trials

    def draw(self, generator: np.random.Generator) -> Floats:
        chances = generator.beta(self.a, self.b)
        return generator.binomial(self.trials.astype(np.int64), chances) / self.trials

    def _at_most(self, successes: Floats) -> Floats:
        columns = np.array(np.broadcast_arrays(successes, self.trials, self.a, self.b))
        found = np.where(successes < 0, 0.0, 1.0)
        waiting = np.flatnonzero((successes >= 0) & (successes < self.trials))
        waiting = waiting[np.argsort(-columns[1, waiting])]  # so that rows alike go together
        while len(waiting):
            summed = (most := columns[1, waiting[0]]) <= _MOST_SUMMED
            size = _CELLS // int(most) if summed else (columns[1, waiting] > _MOST_SUMMED).sum()
            rows, waiting = np.split(waiting, [size])
            found[rows] = (_by_sum if summed else _by_integral)(*columns[:, rows])
        return found


def _by_sum(successes: Floats, trials: Floats, a: Floats, b: Floats) -> Floats:
    """Each probability follows from the one before, by a simple ratio."""
    counts = np.arange(trials.max())[:, None]
    left = np.maximum(trials - counts, 0)
    with np.errstate(divide="ignore"):
        rises = np.log(left / (counts + 1) * (a + counts)) - np.log(b + np.maximum(left - 1, 0))
    logs = np.vstack([np.zeros_like(a), np.cumsum(rises, axis=0)])
    sums = np.cumsum(np.exp(logs - logs.max(axis=0)), axis=0)
    return sums[successes.astype(np.intp), np.arange(len(a))] / sums[-1]


def _by_integral(successes: Floats, trials: Floats, a: Floats, b: Floats) -> Floats:
    """The chance that a Beta(a, b) is below an independent Beta(successes + 1, failures).

    The distribution function of the wider is averaged over quantiles of the narrower.
    """
    # A precision beyond this is as good as infinite, and SciPy's quantiles would lose digits.
    own = np.array([a, b]) * np.minimum(1e7 * trials / (a + b), 1)
    other = np.array([successes + 1, trials - successes])
    is_wider = (1 / own).sum(axis=0) > (1 / other).sum(axis=0)
    wide, narrow = np.where(is_wider, own, other), np.where(is_wider, other, own)
    below = _WEIGHTS @ special.betainc(*wide, special.betaincinv(*narrow, special.ndtr(_SCORES)))
    return np.where(is_wider, below, 1 - below)
