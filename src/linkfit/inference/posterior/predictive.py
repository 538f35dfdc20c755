"""New responses drawn from a posterior or its prior."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linkfit.fitting.bayes.direct import prior_draws
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Draws
from linkfit.inference.posterior.parameters import posterior_of
from linkfit.inference.rowwise.responses import generator
from linkfit.inference.simulation.simulate import simulate

_PRIOR_DRAWS = 4000


def posterior_predictive(
    fit: Fit, newdata: object = None, *, draws: int = 500, seed: int | None = None, **rows: Any
) -> pd.DataFrame:
    """New responses, with a column for each of some draws of the parameters.

    This is `simulate` for a posterior, and takes its ``trials`` and ``weights`` for new rows.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("breaks ~ tension", lf.datasets.load("warpbreaks"), "poisson", seed=1)
    >>> new = lf.posterior_predictive(m, {"tension": ["L", "H"]}, draws=2000, seed=1)
    >>> new.shape, (new > 29).mean(axis=1).round(1).tolist()
    ((2, 2000), [0.9, 0.1])
    """
    posterior_of(fit, "lf.posterior_predictive")
    return pd.DataFrame(simulate(fit, newdata, draws=draws, seed=seed, **rows))


def prior_predictive(
    fit: Fit, newdata: object = None, *, draws: int = 500, seed: int | None = None, **rows: Any
) -> pd.DataFrame:
    """The responses that a model's priors expect, laid out as by `posterior_predictive`.

    To see them before any sampling, fit with ``method="prior"``.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("bwt ~ age", lf.datasets.load("birthwt"), method="prior", seed=1)
    >>> lf.prior_predictive(m, draws=100, seed=1).shape
    (189, 100)
    """
    posterior_of(fit, "lf.prior_predictive")
    prior = prior_of(fit, generator(seed))
    return posterior_predictive(prior, newdata, draws=draws, seed=seed, **rows)


def prior_of(fit: Fit, random: np.random.Generator) -> Fit:
    """The fit, with draws from its prior in place of its own."""
    _, sampling = posterior_of(fit)
    with fit.model.rows.at_work():
        points = prior_draws(
            fit.maximum.objective, sampling.prior, _PRIOR_DRAWS, random.spawn(1)[0]
        )
    return replace(fit, uncertainty=Draws.of(points, fit.layout.size, None))
