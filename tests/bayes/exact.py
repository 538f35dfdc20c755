"""Posteriors by quadrature, from SciPy's distributions alone, and what the tests share."""

import warnings
from functools import cache

import numpy as np
from scipy import special

import linkfit as lf

SHORT = {"draws": 700, "chains": 2, "seed": 1}


@cache
def load(name):
    return lf.datasets.load(name)


def quietly(*arguments, **options):
    """A fit whose chains may be too short, or whose approximation too rough, to pass unremarked."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lf.SamplingWarning)
        return lf.bayes_glm(*arguments, **{**SHORT, **options})


def moments(log_density, ranges, points=90):
    """Means and SDs by the midpoint rule. The density takes arrays with a spare axis for rows."""
    axes = [low + (high - low) * (np.arange(points) + 0.5) / points for low, high in ranges]
    grid = np.array([axis.ravel() for axis in np.meshgrid(*axes)])
    with np.errstate(all="ignore"):
        weights = special.softmax(np.nan_to_num(log_density(*grid[:, :, None]), nan=-np.inf))
    means = grid @ weights
    return means, np.sqrt((grid - means[:, None]) ** 2 @ weights)


def assert_matches(draws, exact):
    """Within about four Monte Carlo errors, for some 700 effective draws."""
    means, sds = exact
    np.testing.assert_allclose((np.mean(draws, axis=0) - means) / sds, 0, atol=0.15)
    np.testing.assert_allclose(np.std(draws, axis=0), sds, rtol=0.15)
