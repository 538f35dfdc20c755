"""Prior distributions, for the ``priors`` of `bayes_glm`.

A prior is truncated to its parameter's range, so ``Cauchy(0, 5)`` on ``sigma`` is a
half-Cauchy.

>>> import linkfit as lf
>>> lf.priors.StudentT(3, 0, 2.5)
StudentT(3, 0, 2.5)
"""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass
from math import inf, isfinite, sqrt
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import OptionError
from linkfit.families.laws import scipy_law
from linkfit.families.links import Curve
from linkfit.keywords import checked_methods

__all__ = [
    "LKJ",
    "Beta",
    "Cauchy",
    "Exponential",
    "Gamma",
    "HalfNormal",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Normal",
    "Prior",
    "StudentT",
    "Uniform",
]

_LOCATIONS = ("mean", "loc", "log_mean", "low", "high")


@dataclass(frozen=True, repr=False)
class Prior(ABC):
    """A distribution for one parameter."""

    smooth_as: ClassVar[type["Prior"] | None] = None
    """If the density has a kink, a smooth one with the same arguments and tails."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            free = name in _LOCATIONS
            if not (isinstance(value, Real) and isfinite(value) and (free or float(value) > 0)):
                raise OptionError(
                    f"The {name} of a {type(self).__name__} prior must be a "
                    f"{'finite' if free else 'finite, positive'} number, but it is {value!r}."
                )

    def __repr__(self) -> str:
        """A value short enough to have been typed is given in full, and any other to 4 digits."""
        shown = (v if float(f"{v:.8g}") == v else float(f"{v:.4g}") for v in astuple(self))
        arguments = ", ".join(f"{value:.10g}" for value in shown)
        return f"{type(self).__name__}({arguments})"

    @property
    def support(self) -> tuple[float, float]:
        """The open interval in which the density is positive."""
        return -inf, inf

    @property
    def centre(self) -> float:
        """A typical value: by default, the median."""
        return float(self.to_scipy().median())

    @property
    @abstractmethod
    def spread(self) -> float:
        """The scale of the distribution: its standard deviation, or something near it."""

    @staticmethod
    @abstractmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        """The log-density up to a constant, inside the support. Arguments may be arrays like x."""

    @abstractmethod
    def to_scipy(self) -> Any:
        """The same distribution in ``scipy.stats``."""


@checked_methods
@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """The normal distribution."""

    mean: float = 0.0
    sd: float = 1.0

    @property
    def centre(self) -> float:
        return self.mean

    @property
    def spread(self) -> float:
        return self.sd

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        mean, sd = arguments
        z = (x - mean) / sd
        return Curve(-z * z / 2, -z / sd, -1 / sd**2)

    def to_scipy(self) -> Any:
        return scipy_law("norm", self.mean, self.sd)


@checked_methods
@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """Student's t, whose heavy tails let the data overrule it."""

    df: float
    loc: float = 0.0
    scale: float = 1.0

    @property
    def centre(self) -> float:
        return self.loc

    @property
    def spread(self) -> float:
        return self.scale

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        df, loc, scale = arguments
        gap, width = x - loc, df * scale**2
        square = gap * gap
        pull = (df + 1) / (width + square)
        bend = pull * (square - width) / (width + square)
        return Curve(-(df + 1) / 2 * np.log1p(square / width), -pull * gap, bend)

    def to_scipy(self) -> Any:
        return scipy_law("t", self.df, self.loc, self.scale)


@checked_methods
@dataclass(frozen=True, repr=False)
class _LocationScalePrior(Prior):
    loc: float = 0.0
    scale: float = 1.0

    @property
    def centre(self) -> float:
        return self.loc

    @property
    def spread(self) -> float:
        return self.scale

    def to_scipy(self) -> Any:
        return scipy_law(type(self).__name__.lower(), self.loc, self.scale)


class Cauchy(_LocationScalePrior):
    """Student's t with one degree of freedom. Under separation, the posterior may have no mean."""

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        return StudentT.log_density(x, 1, *arguments)


class Logistic(_LocationScalePrior):
    """The logistic distribution. ``Logistic(0, 1)`` on a logit is uniform on the probability."""

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        loc, scale = arguments
        half = (x - loc) / (2 * scale)
        pull = np.tanh(half)
        return Curve(-2 * np.logaddexp(half, -half), -pull / scale, (pull**2 - 1) / (2 * scale**2))


class Laplace(_LocationScalePrior):
    """The double exponential distribution, the prior behind the lasso."""

    smooth_as = Logistic

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        loc, scale = arguments
        return Curve(-np.abs(x - loc) / scale, np.sign(loc - x) / scale, 0.0)


class _PositivePrior(Prior):
    @property
    def support(self) -> tuple[float, float]:
        return 0.0, inf


@checked_methods
@dataclass(frozen=True, repr=False)
class HalfNormal(_PositivePrior):
    """The positive half of ``Normal(0, sd)``."""

    sd: float = 1.0

    @property
    def spread(self) -> float:
        return self.sd

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        return Normal.log_density(x, 0.0, *arguments)

    def to_scipy(self) -> Any:
        return scipy_law("halfnorm", scale=self.sd)


@checked_methods
@dataclass(frozen=True, repr=False)
class Exponential(_PositivePrior):
    """The exponential distribution, whose mean is ``1 / rate``."""

    rate: float = 1.0

    @property
    def spread(self) -> float:
        return 1 / self.rate

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        (rate,) = arguments
        return Curve(-rate * x, -rate, 0.0)

    def to_scipy(self) -> Any:
        return scipy_law("expon", scale=1 / self.rate)


@checked_methods
@dataclass(frozen=True, repr=False)
class Gamma(_PositivePrior):
    """The gamma distribution, whose mean is ``shape / rate``."""

    shape: float
    rate: float

    @property
    def spread(self) -> float:
        return sqrt(self.shape) / self.rate

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        shape, rate = arguments
        pull = (shape - 1) / x
        return Curve((shape - 1) * np.log(x) - rate * x, pull - rate, -pull / x)

    def to_scipy(self) -> Any:
        return scipy_law("gamma", self.shape, scale=1 / self.rate)


@checked_methods
@dataclass(frozen=True, repr=False)
class LogNormal(_PositivePrior):
    """A parameter whose logarithm is ``Normal(log_mean, log_sd)``."""

    log_mean: float = 0.0
    log_sd: float = 1.0

    @property
    def spread(self) -> float:
        return float(np.exp(self.log_mean)) * self.log_sd

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        log = np.log(x)
        value, slope, bend = Normal.log_density(log, *arguments)
        return Curve(value - log, (slope - 1) / x, (bend - slope + 1) / x**2)

    def to_scipy(self) -> Any:
        return scipy_law("lognorm", self.log_sd, scale=np.exp(self.log_mean))


@checked_methods
@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """The beta distribution between 0 and 1, whose mean is ``a / (a + b)``."""

    a: float
    b: float

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def spread(self) -> float:
        total = self.a + self.b
        return sqrt(self.a * self.b / (total + 1)) / total

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        a, b = arguments
        up, down = (a - 1) / x, (b - 1) / (1 - x)
        value = special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x)
        return Curve(value, up - down, -up / x - down / (1 - x))

    def to_scipy(self) -> Any:
        return scipy_law("beta", self.a, self.b)


@checked_methods
@dataclass(frozen=True, repr=False)
class Uniform(Prior):
    """The uniform distribution between ``low`` and ``high``."""

    low: float
    high: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise OptionError(f"The low end of {self!r} must be below its high end.")

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def spread(self) -> float:
        return (self.high - self.low) / sqrt(12)

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        return Curve(np.zeros_like(x), 0.0, 0.0)

    def to_scipy(self) -> Any:
        return scipy_law("uniform", self.low, self.high - self.low)


@checked_methods
@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """The prior of a correlation matrix whose density is its determinant to the power ``eta - 1``.

    It is uniform at 1, and a larger ``eta`` favours weaker correlations. The methods are for two
    variables, which have one correlation.
    """

    eta: float = 2.0

    @property
    def support(self) -> tuple[float, float]:
        return -1.0, 1.0

    @property
    def spread(self) -> float:
        return 1 / sqrt(2 * self.eta + 1)

    @staticmethod
    def log_density(x: Floats, *arguments: Any) -> Curve:
        power, rest = arguments[0] - 1, 1 - x * x
        pull = -2 * power / rest
        return Curve(special.xlogy(power, rest), pull * x, pull * (2 / rest - 1))

    def to_scipy(self) -> Any:
        return scipy_law("beta", self.eta, self.eta, -1, 2)
