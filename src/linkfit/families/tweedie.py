"""The Tweedie family, and its compound Poisson-gamma distribution."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from numbers import Real

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import OptionError
from linkfit.families.base import Remedies, Response
from linkfit.families.laws import Law
from linkfit.families.links import Link
from linkfit.families.outcome import Outcome
from linkfit.families.power import PowerFamily


class Tweedie(PowerFamily):
    """The Tweedie family, with variance ``dispersion * mean ** power``.

    A power between 1 and 2 gives a Poisson number of gamma amounts: positive amounts with exact
    zeros, such as insurance claims or rainfall. Any other power is fitted by quasi-likelihood.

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

    def __repr__(self) -> str:
        return f"Tweedie(link={self.link.name!r}, power={self.power})"

    def subject(self, response: Response) -> str:
        return f"The variance is proportional to the mean to the power {self.power:g}."

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        """The saturated log-density, whose series is stable, less half the scaled deviance."""
        positive, relative = outcome.y > 0, self.derivatives(outcome, eta, 0).value
        law = _CompoundPoisson.of(np.where(positive, outcome.y, 1.0), dispersion, self.power)
        saturated = np.where(positive, law.log_density_at_mean(), 0)
        return outcome.precision * (saturated + relative / dispersion)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        if not self.has_likelihood:
            return super().law(eta, dispersion, precision)
        return _CompoundPoisson.of(self.mean(eta), dispersion / precision, self.power)


@dataclass(frozen=True)
class _CompoundPoisson(Law):
    """The sum of a Poisson number of gamma amounts (Dunn and Smyth, 2005)."""

    rate: Floats
    shape: float
    scale: Floats

    @staticmethod
    def of(mean: Floats, dispersion: Floats | float, power: float) -> "_CompoundPoisson":
        rate = mean ** (2 - power) / (dispersion * (2 - power))
        scale = dispersion * (power - 1) * mean ** (power - 1)
        return _CompoundPoisson(rate, (2 - power) / (power - 1), scale)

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

    def log_density_at_mean(self) -> Floats:
        """The log-density of each row's own mean."""
        amount, total = self.rate * self.shape, np.full(len(self.rate), -inf)
        for count, log_weight in self._counts():
            shape = count * self.shape
            log_gamma = (shape - 1) * np.log(amount) - amount - special.gammaln(shape)
            total = np.logaddexp(total, log_weight + log_gamma)
        return total - np.log(self.scale)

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
