"""Distributions fitted to a sample by maximum likelihood, as models with only an intercept."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import frexp, inf, ldexp, log, sqrt

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.table import open_data
from linkfit.design.design import Design
from linkfit.families import as_family
from linkfit.families.laws import Law
from linkfit.families.outcome import Outcome
from linkfit.fitting.fit import Fit
from linkfit.fitting.likelihood import fit_model
from linkfit.fitting.problem import Model

Parameters = Mapping[str, tuple[float, float]]
"""The estimate and the standard error of each parameter."""

_POWERS = {"mean": 1, "sd": 1, "rate": -1}
"""The power of the values' unit that a parameter is measured in, if it has a unit."""


@dataclass(frozen=True)
class Fitted:
    """A distribution at its maximum-likelihood parameters."""

    parameters: Parameters
    loglik: float
    law: Law
    unit: float
    """What the law's responses are multiplied by to give the values."""

    notes: tuple[str, ...]


@dataclass(frozen=True)
class Candidate:
    """A distribution, and the family that fits it."""

    title: str
    family: str
    link: str
    parameters: Callable[[Fit, float], Parameters]
    """From the fit and the dispersion."""

    dispersion: Callable[[float], float] = lambda _: 1.0
    """Its maximum-likelihood estimate, from the mean deviance. A fit's own is Pearson's."""

    least: float = -inf
    """Stands in for a value of 0 that the distribution allows but its family takes the log of."""

    def fit(self, values: Floats, frequency: Floats, trials: int) -> Fitted:
        """The distribution that best fits values which are known to lie in its support."""
        family = as_family(self.family, self.link)
        # Squares of very small or large amounts leave the range of floats. Powers of 2 are exact.
        size = ldexp(0.5, frexp(np.abs(values).max())[1]) if family.support == "amounts" else 1.0
        y = np.maximum(values / (size * trials), self.least)
        outcome = Outcome(y, np.full(len(values), float(trials)), frequency)
        data = open_data({"y": outcome.y, "weights": outcome.prior, "frequency": frequency})
        design = Design.learn("y ~ 1", data, extras={n: n for n in ("weights", "frequency")})
        fit = fit_model(Model.of(family, design, data))
        eta = fit.fitted_rows().first().eta()[:, :1]
        with np.errstate(all="ignore"):
            dispersion = self.dispersion(fit.statistics.deviance / frequency.sum())
            rows = family.log_likelihood(outcome, eta.repeat(len(values), axis=1), dispersion)
            law = family.law(eta, dispersion, trials)
        notes = tuple(note.text for note in fit.notes if note.category)
        parameters = {
            name: (estimate * size ** _POWERS.get(name, 0), error * size ** _POWERS.get(name, 0))
            for name, (estimate, error) in self.parameters(fit, dispersion).items()
        }
        return Fitted(parameters, float(frequency @ (rows - log(size))), law, size * trials, notes)


def _mean(fit: Fit) -> tuple[float, int]:
    """The mean, which is each of these distributions' estimate of it, and the sample's size."""
    return fit.model.totals.average, fit.statistics.nobs


def _normal(fit: Fit, variance: float) -> Parameters:
    (mean, n), sd = _mean(fit), sqrt(variance)
    return {"mean": (mean, sd / sqrt(n)), "sd": (sd, sd / sqrt(2 * n))}


def _poisson(fit: Fit, _: float) -> Parameters:
    mean, n = _mean(fit)
    return {"mean": (mean, sqrt(mean / n))}


def _negative_binomial(fit: Fit, _: float) -> Parameters:
    (mean, n), theta = _mean(fit), fit.constants["theta"]
    return {"theta": theta, "mean": (mean, sqrt(mean * (1 + mean / theta[0]) / n))}


def _gamma(fit: Fit, dispersion: float) -> Parameters:
    (mean, n), shape = _mean(fit), 1 / dispersion
    error = sqrt(shape / (n * _shape_terms(shape)[1]))
    rate = shape / mean
    return {
        "shape": (shape, error),
        "rate": (rate, rate * sqrt((error / shape) ** 2 + 1 / (n * shape))),
    }


def _exponential(fit: Fit, _: float) -> Parameters:
    mean, n = _mean(fit)
    return {"rate": (1 / mean, 1 / (mean * sqrt(n)))}


def _binomial(fit: Fit, _: float) -> Parameters:
    share, trials = fit.model.totals.average, fit.model.totals.weight
    return {"probability": (share, sqrt(share * (1 - share) / trials))}


def _gamma_dispersion(mean_deviance: float) -> float:
    """Solve ``log(shape) - digamma(shape) = mean_deviance / 2``.

    The left side is nearly linear in the dispersion, so Newton's method needs only a few steps.
    """
    dispersion = mean_deviance
    for _ in range(12):
        gap, bend = _shape_terms(1 / dispersion)
        dispersion -= (gap - mean_deviance / 2) * dispersion / bend
    return dispersion


def _shape_terms(shape: float) -> tuple[float, float]:
    """``log(shape) - digamma(shape)`` and ``shape * trigamma(shape) - 1``, without cancelling."""
    if shape > 1e4:
        return (1 + 1 / (6 * shape)) / (2 * shape), (1 + 1 / (3 * shape)) / (2 * shape)
    return np.log(shape) - special.digamma(shape), shape * special.zeta(2, shape) - 1


CANDIDATES = {
    "normal": Candidate("Normal", "gaussian", "identity", _normal, float),
    "poisson": Candidate("Poisson", "poisson", "log", _poisson),
    "negative_binomial": Candidate(
        "Negative binomial", "negative_binomial", "log", _negative_binomial
    ),
    "gamma": Candidate("Gamma", "gamma", "log", _gamma, _gamma_dispersion),
    "exponential": Candidate("Exponential", "exponential", "log", _exponential, least=1e-100),
    "binomial": Candidate("Binomial", "binomial", "logit", _binomial),
}
