"""The distribution of each row's response, for intervals, residuals and simulation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from linkfit.arrays import Floats


class Law(ABC):
    """A probability distribution for each row, on the scale of the response."""

    @abstractmethod
    def at_most(self, y: Floats | float) -> Floats:
        """``P(Y <= y)``."""

    @abstractmethod
    def below(self, y: Floats | float) -> Floats:
        """``P(Y < y)``."""

    @abstractmethod
    def quantile(self, probability: Floats | float) -> Floats:
        """The least ``y`` with at least this probability at or below it."""

    @abstractmethod
    def draw(self, generator: np.random.Generator) -> Floats:
        """Draw one response for each row."""

    def exactly(self, y: Floats | float) -> Floats:
        """``P(Y == y)``."""
        return self.at_most(y) - self.below(y)

    def rough_quantile(self, probability: float) -> Floats:
        """A possible value near the `quantile`, if that is quicker to find."""
        return self.quantile(probability)

    def nodes(self, step: Floats | float = 1.0) -> Iterator[tuple[Floats, Floats]]:
        """A quadrature rule for a law on multiples of ``step``: probabilities, and their values.

        The values are quantiles, and each takes the probability of all that are nearest to it.
        """
        quantiles = [self.rough_quantile(level) for level in special.ndtr(np.linspace(-4, 4, 17))]
        middles = (np.floor(np.rint((a + b) / step) / 2) * step for a, b in pairwise(quantiles))
        edges = [np.zeros(1), *map(self.at_most, middles), np.ones(1)]
        return zip((high - low for low, high in pairwise(edges)), quantiles, strict=True)


@dataclass(frozen=True)
class Continuous(Law):
    """A frozen SciPy distribution with no point masses."""

    frozen: Any

    def at_most(self, y: Floats | float) -> Floats:
        return self.frozen.cdf(y)

    below = at_most

    def quantile(self, probability: Floats | float) -> Floats:
        return self.frozen.ppf(probability)

    def draw(self, generator: np.random.Generator) -> Floats:
        return np.atleast_1d(self.frozen.rvs(random_state=generator))


@dataclass(frozen=True)
class Counted(Law):
    """A frozen SciPy distribution of counts, divided by ``trials``."""

    frozen: Any
    trials: Floats | float = 1.0

    def at_most(self, y: Floats | float) -> Floats:
        return self.frozen.cdf(np.rint(y * self.trials))

    def below(self, y: Floats | float) -> Floats:
        return self.frozen.cdf(np.rint(y * self.trials) - 1)

    def exactly(self, y: Floats | float) -> Floats:
        return self.frozen.pmf(np.rint(y * self.trials))

    def quantile(self, probability: Floats | float) -> Floats:
        counts = self.frozen.ppf(probability)
        if np.isnan(counts).any():  # SciPy gives up on a Poisson's from a mean of about 1e11
            counts = np.where(np.isnan(counts), self._cornish_fisher(probability), counts)
        return np.maximum(counts, 0) / self.trials

    def _cornish_fisher(self, probability: Floats | float) -> Floats:
        """The Cornish-Fisher quantile, whose error at such a mean is far less than one count."""
        (mean, variance, skew), z = self.frozen.stats("mvs"), special.ndtri(probability)
        return np.ceil(mean + np.sqrt(variance) * (z + skew * (z**2 - 1) / 6) - 0.5)

    def draw(self, generator: np.random.Generator) -> Floats:
        return np.atleast_1d(self.frozen.rvs(random_state=generator)) / self.trials


@dataclass(frozen=True)
class WithZeros(Law):
    """A zero-modified count distribution: the positive counts keep their relative probabilities."""

    counts: Law
    positive: Floats
    """``P(Y > 0)``."""

    def at_most(self, y: Floats | float) -> Floats:
        return np.where(y < 0, 0.0, 1 - self._positive_scale * (1 - self.counts.at_most(y)))

    def below(self, y: Floats | float) -> Floats:
        return self.at_most(y - 1)

    def quantile(self, probability: Floats | float) -> Floats:
        count = self.counts.quantile(
            np.clip(1 - (1 - probability) / self._positive_scale, 0, 1 - 1e-16)
        )
        return np.where(
            (probability <= 1 - self.positive) & (self.positive < 1), 0.0, np.maximum(count, 1)
        )

    def draw(self, generator: np.random.Generator) -> Floats:
        return self.quantile(generator.random(len(self.positive)))

    @property
    def _positive_scale(self) -> Floats:
        return self.positive / np.maximum(1 - self.counts.at_most(0.0), 1e-300)


@dataclass(frozen=True)
class Categorical(Law):
    """Classes, coded from 0."""

    probabilities: Floats
    """One row for each class."""

    def at_most(self, y: Floats | float) -> Floats:
        return (self.probabilities * (np.arange(len(self.probabilities))[:, None] <= y)).sum(axis=0)

    def below(self, y: Floats | float) -> Floats:
        return self.at_most(y - 1)

    def quantile(self, probability: Floats | float) -> Floats:
        return (self.probabilities[:-1].cumsum(axis=0) < probability).sum(axis=0).astype(float)

    def draw(self, generator: np.random.Generator) -> Floats:
        return self.quantile(generator.random(self.probabilities.shape[1]))


def scipy_law(name: str, *shape: Floats | float, **place: Floats | float) -> Any:
    """A frozen distribution from ``scipy.stats``, which is too slow to import before it is used."""
    from scipy import stats

    return getattr(stats, name)(*shape, **place)
