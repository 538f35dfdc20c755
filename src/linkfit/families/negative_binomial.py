"""The negative binomial family, for overdispersed counts."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any, Self

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.errors import OptionError
from linkfit.families.base import Derivatives, Family, Margin, Response
from linkfit.families.laws import Counted, Law, scipy_law
from linkfit.families.links import Link, Log, product
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import Poisson
from linkfit.families.predictors import Predictor, Remedies
from linkfit.families.stirling import stirling_error, stirling_gap
from linkfit.messages import in_python, mention

_LOG_SHAPES = (-200, 200)  # beyond these, nothing that depends on the shape changes any more


class NegativeBinomial(Family):
    """Counts with variance ``mean + mean ** 2 / theta``, as ``MASS::glm.nb``.

    Parameters
    ----------
    theta
        The shape, if it is known. By default it is estimated, as a second, constant predictor.

    Examples
    --------
    >>> import linkfit as lf
    >>> quine = lf.datasets.load("quine")
    >>> round(lf.glm("Days ~ Eth + Age", quine, "negative_binomial").theta, 3)
    1.249
    >>> lf.glm("Days ~ Eth", quine, lf.families.NegativeBinomial(theta=2)).se.round(3).tolist()
    [0.089, 0.124]
    """

    name = "negative_binomial"
    default_link, support = "log", "counts"
    means = (0, inf)
    models_rates, limiting_families = True, ("poisson",)
    remedies = Remedies(
        excess_zeros=f"{mention('family', 'zero_inflated_negative_binomial')} or "
        "'hurdle_negative_binomial'",
        no_zeros=f"{mention('family', 'truncated_negative_binomial')}",
        no_penalty=f"Give theta, as {in_python('lf.families.NegativeBinomial(theta=2)')}, or "
        "use the quasipoisson "
        "family.",
    )

    def __init__(self, link: str | Link | None = None, *, theta: float | None = None) -> None:
        super().__init__(link)
        if theta is not None and not (isinstance(theta, Real) and theta > 0):
            raise OptionError(f"theta must be a positive number, but it is {theta!r}.")
        self._theta, self._poisson = theta and float(theta), Poisson(self.link)

    @property
    def settings(self) -> dict[str, Any]:
        return {} if self._theta is None else {"theta": self._theta}

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        infinite = (
            "The shape theta is infinite: the counts vary no more than a Poisson's, so this is the "
            "Poisson fit. Use the Poisson family."
        )
        shape = Predictor(
            "theta", None, link=Log(), limits={1: infinite}, nuisance=True, spread=True
        )
        return *self._poisson.predictors, *([shape] if self._theta is None else [])

    def given(self, nuisance: Mapping[str, float]) -> Self:
        return type(self)(self.link, theta=nuisance.get("theta", self._theta))

    def for_response(self, response: Response) -> Self:
        super().for_response(response)
        self._poisson.for_response(response)  # which refuses a link that does not suit counts
        return self

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        return self._poisson.faults(outcome)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        y, theta = outcome.y, self._shape(eta)
        log_mean, slope, bend = self.link.log_mean(eta[0])
        mean = np.exp(log_mean)
        keep = theta / (theta + mean)  # the share of the variance that is Poisson's
        score = (y - mean) * keep
        half_deviance, shape_score = _half_deviance(y, log_mean, mean, theta)
        saturated = _saturated_terms(outcome, theta)
        value = saturated[0] - half_deviance
        if order == 0:
            return Derivatives(value)

        excess = mean / (theta + mean)
        curvature = mean * keep if fisher else (y * excess + mean * keep) * keep
        information = {(0, 0): curvature * slope**2 - (0 if fisher else score * bend)}
        if self._theta is not None:
            return Derivatives(value, [score * slope], information)
        information[1, 1] = -(saturated[2] + shape_score + score**2 / (y + theta))
        if not fisher:
            information[0, 1] = -score * excess * slope
        return Derivatives(value, [score * slope, saturated[1] + shape_score], information)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        relative = self.derivatives(outcome, eta, 0).value
        return outcome.precision * (stirling_gap(outcome.y) + relative)

    def unit_deviance(self, outcome: Outcome, eta: Floats) -> Floats:
        """The deviance from the saturated model with the same shape, as in R."""
        log_mean = self.link.log_mean(eta[0]).value
        half, _ = _half_deviance(outcome.y, log_mean, np.exp(log_mean), self._shape(eta))
        return np.maximum(2 * half, 0)

    @property
    def concave(self) -> bool:
        return self._theta is not None and self.link == Log()

    @property
    def has_fisher(self) -> bool:
        return True

    @property
    def bounds(self) -> tuple[float, float]:
        return self._poisson.bounds

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        from_response, _, constant = self._poisson.starts(outcome, average)
        if self._theta is not None:
            return from_response, constant
        level = np.ones_like(constant)
        return np.vstack([from_response, 2 * level]), np.vstack([constant, -level])

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        margins = self._poisson.margins(outcome)
        return margins if self._theta is not None else Margin.with_fixed(margins)

    def variance_at(self, eta: Floats) -> Floats:
        mean = self.mean(eta)
        return mean * (1 + mean / self._shape(eta))

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        mean, theta = self.mean(eta), self._shape(eta)
        # A larger shape is as good as infinite, and SciPy's parameters would round away the mean.
        shape = np.minimum(theta, 1e9 * np.fmax(mean, 1))
        if (shape < theta).all():
            return Counted(scipy_law("poisson", mean))
        return Counted(scipy_law("nbinom", shape, shape / (shape + mean)))

    def _shape(self, eta: Floats) -> Floats | float:
        """Each row's ``theta``; or one number, which is quicker, if all rows share it."""
        if self._theta:
            log_shape = np.log(self._theta)
        else:
            log_shape = np.fmax.reduce(eta[1], initial=-inf)
            if (eta[1] < log_shape).any():
                return np.exp(np.clip(eta[1], *_LOG_SHAPES))
        return float(np.exp(np.clip(log_shape, *_LOG_SHAPES)))


def _half_deviance(
    y: Floats, log_mean: Floats, mean: Floats, theta: Floats | float
) -> tuple[Floats, Floats]:
    """Half the deviance, and the derivative of its negative in ``log(theta)``.

    Both are arranged to lose no digits, whether ``theta`` or the counts are the huge ones.
    """
    change = (y - mean) / (mean + theta)
    log_ratio = np.where(change > -0.5, np.log1p(change), np.log((y + theta) / (mean + theta)))
    series = change**2 * (-1 / 2 + change * (1 / 3 + change * (-1 / 4 + change / 5)))
    slope = theta * np.where(np.abs(change) < 1e-3, series, log_ratio - change)
    per_count = np.where(
        np.minimum(y, mean) > theta,
        np.log1p(theta / mean) - np.log1p(theta / y),
        np.log(y) - log_mean - log_ratio,
    )
    return product(y, per_count) - theta * log_ratio, slope


def _saturated_terms(outcome: Outcome, theta: Floats | float) -> Floats:
    """The saturated log-likelihood less the Poisson's, and two derivatives in ``log(theta)``.

    If all rows share ``theta``, each distinct count is computed once.
    """
    tabled = np.ndim(theta) == 0 and outcome.largest < len(outcome.y)
    y = np.arange(outcome.largest + 1) if tabled else outcome.y
    excess, keep = y / (y + theta), theta / (y + theta)
    here, base = stirling_error(y + theta), stirling_error(theta)
    first, second = keep * here[1] - base[1], keep**2 * here[2] - base[2]
    value = here[0] - base[0] - np.log1p(y / theta) / 2
    terms = np.array([value, first + excess / 2, first + second - excess * keep / 2])
    return terms.take(np.rint(outcome.y).astype(np.intp), axis=1, mode="clip") if tabled else terms
