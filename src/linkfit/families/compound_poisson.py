"""The compound Poisson-gamma distribution, which is the Tweedie for powers between 1 and 2."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, log, pi

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.families.laws import Law
from linkfit.families.stirling import stirling_error

_PIECE = 1024  # rows whose terms are held at a time
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)


@dataclass(frozen=True)
class CompoundPoisson(Law):
    """The sum of a Poisson number of gamma amounts (Dunn and Smyth, 2005)."""

    rate: Floats
    shape: Floats | float
    scale: Floats

    @staticmethod
    def of(mean: Floats, dispersion: Floats | float, power: Floats | float) -> "CompoundPoisson":
        rate = mean ** (2 - power) / (dispersion * (2 - power))
        scale = dispersion * (power - 1) * mean ** (power - 1)
        return CompoundPoisson(rate, (2 - power) / (power - 1), scale)

    def at_most(self, y: Floats | float) -> Floats:
        amount = np.where(self.rate == 0, inf, np.maximum(y, 0) / self.scale)
        terms = (np.exp(w) * special.gammainc(n * self.shape, amount) for n, w in self._counts())
        return np.where(y < 0, 0.0, np.minimum(sum(terms, np.exp(-self.rate)), 1))

    def below(self, y: Floats | float) -> Floats:
        return np.where(y > 0, self.at_most(y), 0.0)

    def quantile(self, probability: Floats | float) -> Floats:
        """Find the quantile by bisection on its logarithm."""
        most = self.shape * (self.rate + 10 * np.sqrt(self.rate) + 15)
        high = np.log(self.scale * (most + 10 * np.sqrt(most) + 40))
        low = high - 60
        for _ in range(40):
            middle = (low + high) / 2
            enough = self.at_most(np.exp(middle)) >= probability
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return np.where(probability <= np.exp(-self.rate), 0.0, np.exp(high))

    def draw(self, generator: np.random.Generator) -> Floats:
        return generator.gamma(generator.poisson(self.rate) * self.shape, self.scale)

    def _counts(self) -> Iterator[tuple[Floats, Floats]]:
        """The positive counts that matter, with their log-probabilities.

        Where the terms change slowly, one count stands for several: the trapezoid rule is exact
        to rounding for so smooth a sum.
        """
        spread = np.sqrt(self.rate)
        stride = np.maximum(np.floor(spread / np.sqrt(1 + self.shape) / 3), 1)
        first = np.maximum(np.floor(self.rate - 8 * spread), 1)
        reach = (self.rate + 8 * spread + 12 - first) / stride
        for step in range(int(np.max(reach, initial=0, where=np.isfinite(reach))) + 1):
            count = first + step * stride
            log_poisson = special.xlogy(count, self.rate) - self.rate - special.gammaln(count + 1)
            yield count, log_poisson + np.log(stride)


def log_density_at_mean(log_rate: Floats, shape: Floats) -> Floats:
    """The log-density of ``log(y)`` where ``y`` is its own mean, with five derivatives.

    With ``u = log(rate)`` and ``v = log(shape)``, the rows are the value and its derivatives in
    ``u``, ``v``, ``uu``, ``uv`` and ``vv``. In Stirling's form, the density is ``sqrt(shape) /
    (2 pi)`` times the sum over counts ``n`` of ``exp(-(1 + shape) D - S(n) - S(n * shape))``,
    where ``D = n log(n / rate) - n + rate``.
    """
    rate, found = np.exp(log_rate), np.full((6, len(log_rate)), np.nan)
    # Where the terms change slowly and those near 0 vanish, the sum is exactly an integral.
    smooth = (rate * (1 + shape) > 60) & (rate > 2.25 * (1 + shape))
    usable = np.isfinite(rate + log_rate + shape)
    for method, chosen in (_by_integral, smooth & usable), (_by_series, ~smooth & usable):
        places = np.flatnonzero(chosen)
        places = places[np.argsort(rate[places])]  # so that a piece's rows need similar counts
        for start in range(0, len(places), _PIECE):
            rows = places[start : start + _PIECE]
            found[:, rows] = method(log_rate[rows], shape[rows] if len(shape) > 1 else shape)
    found[0] += np.log(shape) / 2 - log(2 * pi)
    found[2] += 0.5
    return found


def _by_series(log_rate: Floats, shape: Floats) -> Floats:
    rate, weight = np.exp(log_rate), 1 + shape
    reach = 9 * np.sqrt(rate / weight) + 1
    first, last = max(np.floor((rate - reach).min()), 1), (rate + reach + 20 / weight).max()
    counts = np.arange(first, last + 1)[:, None]
    gap = counts - rate
    distance = counts * (np.log(counts) - log_rate) - gap
    own, joint = _stirling_grid(counts), _stirling_grid(counts * shape)
    return _log_sum(
        -weight * distance - own[0] - joint[0],
        (weight * gap, -shape * distance - joint[1]),
        (-weight * rate, shape * gap, -shape * distance - joint[1] - joint[2]),
    )


def _by_integral(log_rate: Floats, shape: Floats) -> Floats:
    """Gauss-Hermite quadrature in ``sqrt(n / rate)``, in which the terms are nearly normal.

    The derivatives are taken at a fixed ``n / rate``, so that none is a difference of huge terms.
    """
    rate, weight = np.exp(log_rate), 1 + shape
    step = _NODES[:, None] / (2 * np.sqrt(rate * weight))
    counts, log_ratio = rate * (1 + step) ** 2, 2 * np.log1p(step)
    series = np.polyval([(-1) ** k / special.factorial(k) for k in range(9, 1, -1)], log_ratio)
    excess = np.where(
        abs(log_ratio) < 0.05, series * log_ratio**2, log_ratio + np.expm1(-log_ratio)
    )
    distance, own, joint = counts * excess, _stirling_grid(counts), _stirling_grid(counts * shape)
    log_weights = (np.log(_WEIGHTS) + _NODES**2 / 2)[:, None] + np.log(counts / weight) / 2
    in_u, in_v = -weight * distance - own[1] - joint[1], -shape * distance - joint[1]
    return _log_sum(
        log_weights - weight * distance - own[0] - joint[0],
        (in_u + 1, in_v),
        (in_u - own[2] - joint[2], in_v - joint[2], in_v - joint[2]),
    )


def _stirling_grid(x: Floats) -> Floats:
    return stirling_error(x.ravel()).reshape(3, *x.shape)


def _log_sum(logs: Floats, slopes: tuple[Floats, Floats], bends: tuple[Floats, ...]) -> Floats:
    """The log of the sum of each column's terms, with its derivatives, from the terms' own."""
    top = logs.max(axis=0)
    shares = np.exp(logs - top)
    shares /= (total := shares.sum(axis=0))
    means = [(shares * slope).sum(axis=0) for slope in slopes]
    u, v = (slope - mean for slope, mean in zip(slopes, means, strict=True))
    pairs = zip(bends, (u * u, u * v, v * v), strict=True)
    seconds = [(shares * (bend + square)).sum(axis=0) for bend, square in pairs]
    return np.array([top + np.log(total), *means, *seconds])
