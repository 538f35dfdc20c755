"""Plots of fits and data, in matplotlib.

Each returns its figure. With ``ax=`` it draws on your own axes or figure, and never touches
pyplot. ``labels=`` maps names to what readers see, and ``points=False`` leaves off the data.
"""

from linkfit.present.plot.boundaries import decision_boundary
from linkfit.present.plot.checking import (
    binned_residuals,
    diagnostics,
    influence,
    qq,
    residuals,
    rootogram,
)
from linkfit.present.plot.classification import calibration, roc
from linkfit.present.plot.distributions import distribution
from linkfit.present.plot.draws import posterior, trace
from linkfit.present.plot.estimates import coefficients, marginal_effects
from linkfit.present.plot.groups import pairs, strip
from linkfit.present.plot.paths import alpha_search, path
from linkfit.present.plot.predictions import effect, effects
from linkfit.present.plot.replicates import posterior_predictive
from linkfit.present.plot.teaching import family, link

__all__ = [
    "alpha_search",
    "binned_residuals",
    "calibration",
    "coefficients",
    "decision_boundary",
    "diagnostics",
    "distribution",
    "effect",
    "effects",
    "family",
    "influence",
    "link",
    "marginal_effects",
    "pairs",
    "path",
    "posterior",
    "posterior_predictive",
    "qq",
    "residuals",
    "roc",
    "rootogram",
    "strip",
    "trace",
]
