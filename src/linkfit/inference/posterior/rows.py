"""Predictions from a posterior, row by row and draw by draw."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.families import Family
from linkfit.families.base import unbounded
from linkfit.fitting.bayes.sweep import Sweep
from linkfit.fitting.fit import Placed
from linkfit.fitting.uncertainty import Draws, Estimates, mean_of_draws, summarise_draws
from linkfit.inference.posterior.parameters import posterior_of
from linkfit.inference.rowwise.possible import at_nearest


def predicted(family: Family, eta: Floats, scale: str) -> Floats:
    """The predictions on one of a family's scales, with a row for each outcome."""
    readings = family.readings(eta, scale).values()
    return np.array([each.link.inverse(unbounded(each.value)) for each in readings])


def predicted_in_range(family: Family, eta: Floats, scale: str) -> Floats:
    """The same, where a draw that is past a bound of the mean counts as on it."""
    return predicted(family, at_nearest(family, eta) if scale == "response" else eta, scale)


def drawn_predictions(placed: Placed, scale: str, level: float) -> list[Estimates]:
    """For each outcome: the rows' posterior means, SDs and highest-density intervals."""
    family, (draws, _) = placed.fit.family, posterior_of(placed.fit)

    def of_sweep(sweep: Sweep) -> Floats:
        outcomes = sweep.values(lambda eta, _: predicted_in_range(family, eta, scale))
        return np.array([summarise_draws(values, level) for values in outcomes])

    found = np.concatenate(list(map(of_sweep, placed.sweeps(draws.values))), axis=-1)
    return [Estimates(*outcome) for outcome in found]


def predictive_interval(placed: Placed, precision: Floats, level: float) -> Floats:
    """The two ends for each row: quantiles of one new response for each draw."""
    draws, sampling = posterior_of(placed.fit)
    random = np.random.default_rng([sampling.seed, *placed.batch.rows.places[:1]])

    def of_sweep(sweep: Sweep) -> Floats:
        new = sweep.values(
            lambda eta, some: _responses(
                placed.fit.family, eta, draws, some, precision[sweep.rows], random
            )
        )
        ends, known = np.full((2, len(sweep)), np.nan), ~np.isnan(mean_of_draws(new))
        tails = [(1 - level) / 2, (1 + level) / 2]
        if known.any():
            ends[:, known] = np.nanquantile(new[known], tails, axis=1, method="inverted_cdf")
        return ends

    return np.hstack(list(map(of_sweep, placed.sweeps(draws.values))))


def _responses(
    family: Family,
    eta: Floats,
    draws: Draws,
    some: slice,
    precision: Floats,
    random: np.random.Generator,
) -> Floats:
    """NaN where a draw gives a row no distribution. A dispersion acts as a weight divided by it."""
    eta, found = at_nearest(family, eta), np.full(eta.shape[1], np.nan)
    weights = (precision / draws.dispersions[some, None]).ravel()
    valid = weights > 0
    valid &= np.abs(family.mean(eta)) < (1e15 if family.support == "counts" else np.inf)
    if valid.any():
        found[valid] = family.law(eta[:, valid], 1.0, weights[valid]).draw(random)
    return found
