"""Links between a mean and its linear predictor, ``eta``."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, pi, sqrt
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import check_choice


class Curve(NamedTuple):
    """A function of ``eta``, with its first and second derivatives."""

    value: Floats
    slope: Floats | float
    bend: Floats | float

    def log(self) -> "Curve":
        """The logarithm of this function."""
        # Where the value has underflowed, the derivatives are lost; 0 keeps them out of sums.
        divisor = np.where(self.value == 0, inf, self.value)
        slope = self.slope / divisor
        return Curve(np.log(self.value), slope, self.bend / divisor - slope**2)

    def mirrored(self) -> "Curve":
        """Given ``f`` at ``-eta``, the curve of ``f(-eta)``."""
        return Curve(self.value, -self.slope, self.bend)


@dataclass(frozen=True)
class Link(ABC):
    """A monotone map from means to the linear predictor.

    A new link needs a name and three methods. The built-in ones also override `log_mean` and
    `log_complement`, which keeps likelihoods exact where the mean itself rounds to 0 or 1.

    Examples
    --------
    >>> import linkfit as lf
    >>> class LogLog(lf.families.Link):
    ...     name, means = "loglog", (0, 1)
    ...     def link(self, mean): return -np.log(-np.log(mean))
    ...     def inverse(self, eta): return np.exp(-np.exp(-eta))
    ...     def slope(self, eta): return np.exp(-eta - np.exp(-eta))
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial", link=LogLog())
    >>> m.coef.round(3).tolist()
    [-0.32, 0.423]
    """

    name: ClassVar[str]
    means: ClassVar[tuple[float, float]] = (-inf, inf)
    """The open range of the means that the link can give."""

    latent_variance: ClassVar[float | None] = None
    """If the inverse is a distribution function, as the probit's is, its variance."""

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def inverse(self, eta: Floats) -> Floats:
        """The mean at this linear predictor."""

    @abstractmethod
    def slope(self, eta: Floats) -> Floats:
        """The derivative of the mean."""

    def bend(self, eta: Floats) -> Floats:
        """The second derivative of the mean. By default it is found numerically."""
        step = 1e-5 * np.maximum(np.abs(eta), 1e-3)
        return (self.slope(eta + step) - self.slope(eta - step)) / (2 * step)

    def interval(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The means at the ends of an interval for ``eta``, the lower first."""
        ends = self.inverse(low), self.inverse(high)
        return np.minimum(*ends), np.maximum(*ends)

    def mean(self, eta: Floats) -> Curve:
        """The mean, with its first two derivatives."""
        return Curve(self.inverse(eta), self.slope(eta), self.bend(eta))

    def log_mean(self, eta: Floats) -> Curve:
        """``log(mean)``."""
        return self.mean(eta).log()

    def log_complement(self, eta: Floats) -> Curve:
        """``log(1 - mean)``."""
        mean = self.mean(eta)
        return Curve(1 - mean.value, -mean.slope, -mean.bend).log()

    def log_shares(self, eta: Floats) -> tuple[Curve, Curve]:
        """Both `log_mean` and `log_complement`."""
        return self.log_mean(eta), self.log_complement(eta)


class _PowerLink(Link):
    """The mean is ``eta ** exponent``."""

    exponent: ClassVar[float]

    def link(self, mean: Floats) -> Floats:
        return mean ** (1 / self.exponent)

    def inverse(self, eta: Floats) -> Floats:
        return eta**self.exponent

    def slope(self, eta: Floats) -> Floats:
        return self.exponent * eta ** (self.exponent - 1)

    def bend(self, eta: Floats) -> Floats:
        return self.exponent * (self.exponent - 1) * eta ** (self.exponent - 2)

    def log_mean(self, eta: Floats) -> Curve:
        slope = self.exponent / eta
        return Curve(self.exponent * np.log(eta), slope, -slope / eta)

    def interval(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        if self.exponent != 1:  # the mean turns round or jumps at 0, so the interval stops there
            positive = low + high > 0
            low = np.where(positive & (low < 0), 0.0, low)
            high = np.where(~positive & (high > 0), -0.0, high)
        return super().interval(low, high)


class Identity(_PowerLink):
    """``eta = mean``."""

    name, exponent = "identity", 1

    def bend(self, eta: Floats) -> Floats:
        return np.zeros_like(eta)

    def mean(self, eta: Floats) -> Curve:
        return Curve(eta, 1.0, 0.0)


class Sqrt(_PowerLink):
    """``eta = sqrt(mean)``."""

    name, exponent, means = "sqrt", 2, (0, inf)


class Inverse(_PowerLink):
    """``eta = 1 / mean``."""

    name, exponent = "inverse", -1


class InverseSquared(_PowerLink):
    """``eta = 1 / mean ** 2``."""

    name, exponent, means = "inverse_squared", -0.5, (0, inf)


class Log(Link):
    """``eta = log(mean)``."""

    name, means = "log", (0, inf)

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(eta)

    slope = bend = inverse

    def mean(self, eta: Floats) -> Curve:
        mean = np.exp(eta)
        return Curve(mean, mean, mean)

    def log_mean(self, eta: Floats) -> Curve:
        return Curve(eta, 1.0, 0.0)

    def log_complement(self, eta: Floats) -> Curve:
        slope = -1 / np.expm1(-eta)
        return Curve(log_one_minus_exp(eta), slope, slope * (1 - slope))


class _SymmetricLink(Link):
    """The quantile function of a distribution that is symmetric about 0."""

    means = (0, 1)

    def log_complement(self, eta: Floats) -> Curve:
        return self.log_mean(-eta).mirrored()


class Logit(_SymmetricLink):
    """``eta = log(mean / (1 - mean))``."""

    name, latent_variance = "logit", np.pi**2 / 3

    def link(self, mean: Floats) -> Floats:
        return special.logit(mean)

    def inverse(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def slope(self, eta: Floats) -> Floats:
        return special.expit(eta) * special.expit(-eta)

    def bend(self, eta: Floats) -> Floats:
        return -self.slope(eta) * np.tanh(eta / 2)

    def log_mean(self, eta: Floats) -> Curve:
        complement = special.expit(-eta)
        return Curve(special.log_expit(eta), complement, -complement * special.expit(eta))

    def log_shares(self, eta: Floats) -> tuple[Curve, Curve]:
        shortfall = np.log1p(np.exp(-np.abs(eta)))
        log_mean, log_rest = np.minimum(eta, 0) - shortfall, np.minimum(-eta, 0) - shortfall
        mean, rest = np.exp(log_mean), np.exp(log_rest)
        bend = -mean * rest
        return Curve(log_mean, rest, bend), Curve(log_rest, -mean, bend)


class Probit(_SymmetricLink):
    """``eta`` is the standard normal quantile of the mean."""

    name, latent_variance = "probit", 1.0

    def link(self, mean: Floats) -> Floats:
        return special.ndtri(mean)

    def inverse(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def slope(self, eta: Floats) -> Floats:
        return np.exp(-(eta**2) / 2) / sqrt(2 * pi)

    def bend(self, eta: Floats) -> Floats:
        return -eta * self.slope(eta)

    def log_mean(self, eta: Floats) -> Curve:
        mills = sqrt(2 / pi) / special.erfcx(-eta / sqrt(2))
        # Far to the left, mills + eta cancels; its asymptotic series takes over.
        excess = np.where(eta < -1e3, (2 / eta**2 - 1) / eta, mills + eta)
        return Curve(special.log_ndtr(eta), mills, -mills * excess)


class Cauchit(_SymmetricLink):
    """``eta`` is the standard Cauchy quantile of the mean."""

    name, latent_variance = "cauchit", inf

    def link(self, mean: Floats) -> Floats:
        return special.tandg(180 * (mean - 0.5)) * np.where(mean == 0, -1, 1)  # exact at the ends

    def inverse(self, eta: Floats) -> Floats:
        return np.arctan2(1, -eta) / pi

    def slope(self, eta: Floats) -> Floats:
        return 1 / (pi * (1 + eta**2))

    def bend(self, eta: Floats) -> Floats:
        return -2 * pi * eta * self.slope(eta) * self.slope(eta)

    def log_mean(self, eta: Floats) -> Curve:
        rough = self.mean(eta).log()
        return rough._replace(value=np.where(eta > 0, np.log1p(-self.inverse(-eta)), rough.value))


class CLogLog(Link):
    """``eta = log(-log(1 - mean))``."""

    name, means, latent_variance = "cloglog", (0, 1), np.pi**2 / 6

    def link(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def inverse(self, eta: Floats) -> Floats:
        return -np.expm1(-np.exp(eta))

    def slope(self, eta: Floats) -> Floats:
        return np.exp(eta - np.exp(eta))

    def bend(self, eta: Floats) -> Floats:
        return product(self.slope(eta), -np.expm1(eta))

    def log_mean(self, eta: Floats) -> Curve:
        rate = np.exp(eta)
        slope = 1 / special.exprel(rate)
        value = np.where(eta < -37, eta, log_one_minus_exp(-rate))  # equal there, to rounding
        shortfall = np.where(rate < 1e-4, -rate / 2 - rate**2 / 12, 1 - slope - rate)
        return Curve(value, slope, product(slope, shortfall))

    def log_complement(self, eta: Floats) -> Curve:
        value = -np.exp(eta)
        return Curve(value, value, value)


def log_one_minus_exp(x: Floats) -> Floats:
    """``log(1 - exp(x))`` for ``x < 0``, accurate at both ends."""
    return np.where(x > -np.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def product(weight: Floats | float, term: Floats | float) -> Floats:
    """``weight * term``, where a weight of 0 cancels even a term that has overflowed."""
    return np.where(weight == 0, 0.0, weight * term)


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        Identity(),
        Log(),
        Logit(),
        Probit(),
        CLogLog(),
        Cauchit(),
        Sqrt(),
        Inverse(),
        InverseSquared(),
    )
}


def as_link(link: str | Link) -> Link:
    """Return the link with this name. A link object is returned unchanged."""
    if isinstance(link, Link):
        return link
    check_choice("link", link, list(LINKS))
    return LINKS[link]
