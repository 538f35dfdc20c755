"""The Tweedie family, with its power given or estimated."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.errors import OptionError
from linkfit.families.base import Derivatives, Family, Margin, Response
from linkfit.families.compound_poisson import CompoundPoisson, log_density_at_mean
from linkfit.families.dispersion import ScaledVariance
from linkfit.families.laws import Law
from linkfit.families.links import Link, Log, product
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import Gamma, PowerFamily
from linkfit.families.predictors import Predictor, Remedies, shared
from linkfit.messages import mention, worded

LEAST_POWER = 1.01
"""Nearer to 1, the density of rounded amounts grows without bound."""

_SPAN = 2 - LEAST_POWER
_LOGITS = (-100, 100)  # beyond these, the power is at an end of its range to rounding
_GIVE_POWER = worded("lf.families.Tweedie(power=1.5)", "--power 1.5")


class Tweedie(PowerFamily):
    """The Tweedie family, with variance ``dispersion * mean ** power`` for a given power.

    A power between 1 and 2 gives a Poisson number of gamma amounts: positive amounts with exact
    zeros, such as insurance claims or rainfall. Any other power is fitted by quasi-likelihood.
    To estimate the power, use ``family="tweedie"``.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("Days ~ Eth", lf.datasets.load("quine"), lf.families.Tweedie(power=1.5))
    >>> m.se.round(3).tolist()
    [0.109, 0.161]
    """

    name, default_link = "tweedie", "log"
    example_dispersion = 1
    remedies = Remedies(
        no_likelihood="a power between 1 and 2, or the Poisson, gamma or inverse Gaussian family"
    )

    def __init__(self, link: str | Link | None = None, *, power: float) -> None:
        super().__init__(link)
        if not (isinstance(power, Real) and 1 <= power < inf):
            raise OptionError(
                f"The Tweedie power must be a number of at least 1, but it is {power!r}. For "
                "amounts with exact zeros, choose one between 1 and 2."
            )
        self.power, self.has_likelihood = float(power), 1 < float(power) < 2

    @property
    def settings(self) -> dict[str, Any]:
        return {"power": self.power}

    def subject(self, response: Response) -> str:
        return f"The variance is proportional to the mean to the power {self.power:.4g}."

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        """The saturated log-density, whose series is stable, less half the scaled deviance."""
        positive, relative = outcome.y > 0, self.derivatives(outcome, eta, 0).value
        y = np.where(positive, outcome.y, 1.0)
        law = CompoundPoisson.of(y, dispersion, self.power)
        saturated = log_density_at_mean(np.log(law.rate), np.array([law.shape]))[0] - np.log(y)
        return outcome.precision * (np.where(positive, saturated, 0) + relative / dispersion)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        if not self.has_likelihood:
            return super().law(eta, dispersion, precision)
        return CompoundPoisson.of(self.mean(eta), dispersion / precision, self.power)


class _PowerLogit(Link):
    """The logit of a power's place in its range."""

    name, means = "power_logit", (LEAST_POWER, 2)

    def link(self, mean: Floats) -> Floats:
        return np.log(mean - LEAST_POWER) - np.log(2 - mean)

    def inverse(self, eta: Floats) -> Floats:
        return LEAST_POWER + _SPAN * special.expit(eta)

    def slope(self, eta: Floats) -> Floats:
        return _SPAN * special.expit(eta) * special.expit(-eta)

    def bend(self, eta: Floats) -> Floats:
        return -self.slope(eta) * np.tanh(eta / 2)


POWER_LINK = _PowerLogit()


class CompoundTweedie(ScaledVariance):
    """The Tweedie family with its power and dispersion as parameters: ``family="tweedie"``.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("Days ~ Eth + Age", lf.datasets.load("quine"), "tweedie")
    >>> round(m.constants["power"][0], 2), round(m.constants["phi"][0], 2)
    (1.49, 2.96)
    """

    name, default_link, means = "tweedie", "log", (0, inf)
    remedies = Remedies(no_penalty=f"Give the power, as {_GIVE_POWER}.")

    @cached_attribute
    def _typical(self) -> Tweedie:
        """The family with some given power, for all that does not depend on which."""
        return Tweedie(self.link, power=1.5)

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        limits = {
            1: "The power is at its upper limit of 2: the amounts have no zeros, and no lower "
            f"power suits them as well, so this is the gamma fit. Use {mention('family', 'gamma')} "
            "with the log link, or try 'lognormal'.",
            -1: f"The power is at its lower limit of {LEAST_POWER}: the variance grows no faster "
            f"than the mean, or the amounts are counts. Use {mention('family', 'quasipoisson')}, "
            "or a family for counts.",
        }
        return (
            *self._typical.predictors,
            Predictor("power", None, link=POWER_LINK, limits=limits),
            Predictor("phi", None, link=Log(), spread=True),
        )

    def for_response(self, response: Response) -> "CompoundTweedie":
        self._typical.for_response(response)
        return self

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        return self._typical.faults(outcome)

    def degeneracies(self, outcome: Outcome) -> Iterable[Fault]:
        remedy = "Check the response, and which rows were kept."
        yield Fault(outcome.y == 0, "a positive amount, to estimate its power", "0", remedy)

    def settled(self, estimates: Mapping[str, tuple[float, float]]) -> Family:
        return EstimatedTweedie(self.link, sampled=self.sampled, **estimates)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        """In ``q = 2 - power``, the log-density is ``saturated(q, phi) - half(mean, q) / phi``."""
        logit, log_phi = np.clip(shared(eta[1]), *_LOGITS), shared(eta[2])
        rise, precision = special.expit(logit), np.exp(-log_phi)
        q, weight = _SPAN * special.expit(-logit), self.divisor(outcome)
        zero = outcome.y == 0
        log_y, (log_mean, slope, bend) = np.log(outcome.y + zero), self.link.log_mean(eta[0])
        # Below, w is log(q). The rate and shape of the saturated law have the logarithms u and v.
        half, half_w, half_ww = precision * _half_deviance(zero, log_y, log_mean, q)
        log_rate = np.where(zero, np.nan, q * log_y + np.log(weight * precision / q))
        saturated = np.where(zero, 0.0, log_density_at_mean(log_rate, q / (1 - q))) / weight
        (value, u, v, uu, uv, vv), u_w, v_w = saturated, q * log_y - 1, 1 / (1 - q)
        in_w = u * u_w + v * v_w - half_w
        in_ww = uu * u_w**2 + 2 * uv * u_w * v_w + vv * v_w**2 + q * (u * log_y + v * v_w**2)
        expected = precision * np.exp(q * log_mean)
        pull = product(outcome.y, precision * np.exp((q - 1) * log_mean)) - expected
        information = {
            (0, 0): (expected + (1 - q) * pull) * slope**2 - pull * bend,
            (0, 1): rise * q * log_mean * pull * slope,
            (0, 2): pull * slope,
            (1, 1): rise * ((1 - rise) * in_w - rise * (in_ww - half_ww)),
            (1, 2): rise * (half_w - uu * u_w - uv * v_w),
            (2, 2): half - uu,
        }
        return Derivatives(value - half, [pull * slope, -rise * in_w, half - u], information)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        jacobian = np.log(outcome.y + (outcome.y == 0)) / self.divisor(outcome)
        return outcome.precision * (self.derivatives(outcome, eta, 0).value - jacobian)

    def unit_deviance(self, outcome: Outcome, eta: Floats) -> Floats:
        """The scaled deviance: that at this power, over ``phi``."""
        zero, q = outcome.y == 0, _SPAN * special.expit(-np.clip(eta[1], *_LOGITS))
        half = _half_deviance(zero, np.log(outcome.y + zero), self.link.log_mean(eta[0]).value, q)
        return np.maximum(2 * half[0] * np.exp(-eta[2]), 0)

    @property
    def bounds(self) -> tuple[float, float]:
        return self._typical.bounds

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """One has a small ``phi``. From too large a one, the search can end at a false maximum."""
        from_response, _, constant = self._typical.starts(outcome, average)
        log_phi = self.guess_log_phi(outcome, self._typical.unit_deviance(outcome, constant))
        logit = np.zeros_like(log_phi)
        return np.vstack([from_response, logit, log_phi - 4]), np.vstack([constant, logit, log_phi])

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        return Margin.with_fixed(Margin.with_fixed(self._typical.margins(outcome)))

    def variance_at(self, eta: Floats) -> Floats:
        return np.exp(eta[2]) * self.mean(eta) ** POWER_LINK.inverse(eta[1])

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        power, phi = POWER_LINK.inverse(eta[1]), np.exp(eta[2]) / precision
        if (power > 2 - 1e-9).all():
            return Gamma(self.link).law(eta[:1], 1.0, 1 / phi)
        return CompoundPoisson.of(self.mean(eta), phi, np.minimum(power, 2 - 1e-9))


class EstimatedTweedie(Tweedie):
    """The family of a fit whose power was estimated, and is then taken as known.

    ``power`` and ``phi`` are each an estimate and its standard error. The likelihood and the
    distribution are those at these estimates, while tests use Pearson's dispersion, as they do
    when the power is given.
    """

    weighs_precision = True

    def __init__(
        self,
        link: str | Link | None = None,
        *,
        power: Sequence[float],
        phi: Sequence[float],
        sampled: bool = False,
    ) -> None:
        super().__init__(link, power=power[0])
        self.estimates = {"power": (power[0], power[1]), "phi": (phi[0], phi[1])}
        self.has_likelihood, self._full = True, CompoundTweedie(link, sampled=sampled)

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.estimates, **self._full.settings}

    def unsettled(self) -> Family:
        return self._full

    def likelihood_dispersion(self, deviance: float, rows: float, weight: float) -> float:
        return self.estimates["phi"][0]

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        return self._full.log_likelihood(outcome, self._with_constants(eta, dispersion), 1.0)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return self._full.law(self._with_constants(eta, self.estimates["phi"][0]), 1.0, precision)

    def _with_constants(self, eta: Floats, phi: float) -> Floats:
        with np.errstate(divide="ignore"):
            logit = np.clip(POWER_LINK.link(np.array(self.power)), *_LOGITS)
        return np.vstack([eta, np.outer([logit, np.log(phi)], np.ones(eta.shape[1]))])


def _half_deviance(zero: Floats, log_y: Floats, log_mean: Floats, q: Floats) -> Floats:
    """Half the unit deviance at the power ``2 - q``, and two derivatives in ``log(q)``.

    It is ``y ** q`` times the integral of ``exp(q t) - exp((q - 1) t)`` up to ``log(mean / y)``.
    """
    gap = np.where(zero, 0.0, log_mean - log_y)
    a, b, c = _exp_moments(q, gap) - _exp_moments(q - 1, gap)
    in_q = np.exp(q * log_y) * np.array([a, a * log_y + b, (a * log_y + 2 * b) * log_y + c])
    positive = in_q[0], q * in_q[1], q * (in_q[1] + q * in_q[2])
    rate, growth = np.exp(q * log_mean) / q, q * log_mean - 1
    return np.where(zero, rate * [np.ones_like(rate), growth, growth**2 + growth + 1], positive)


def _exp_moments(rate: Floats, end: Floats) -> Floats:
    """The integrals of ``t ** k * exp(rate * t)`` from 0 to ``end``, for k of 0, 1 and 2."""
    x = rate * end
    rise, near = np.exp(x), np.abs(x) < 0.1
    # Integration by parts links the three. It is stable downwards near 0, and upwards elsewhere.
    last = np.polyval([1 / (special.factorial(k) * (k + 3)) for k in range(9, -1, -1)], x)
    first = special.exprel(x)
    middle = np.where(near, (rise - x * last) / 2, (rise - first) / x)
    return np.array(
        [end * first, end**2 * middle, end**3 * np.where(near, last, (rise - 2 * middle) / x)]
    )
