"""Plots of fits and data, in matplotlib.

Each returns its figure. With ``ax=`` it draws on your own axes or figure, and never touches
pyplot. ``labels=`` maps names to the labels shown, and ``points=False`` leaves off the data.
"""

from linkfit.keywords import exported
from linkfit.present.plot.boundary import decision_boundary
from linkfit.present.plot.caterpillar import random_effects
from linkfit.present.plot.classification import calibration, pairs, roc, strip
from linkfit.present.plot.diagnostics import (
    binned_residuals,
    diagnostics,
    influence,
    qq,
    residuals,
    rootogram,
)
from linkfit.present.plot.distributions import distribution, family, link
from linkfit.present.plot.effects import effect, effects
from linkfit.present.plot.forest import coefficients, marginal_effects
from linkfit.present.plot.lift_chart import lift
from linkfit.present.plot.means import marginal_means
from linkfit.present.plot.missing_values import imputations, missing
from linkfit.present.plot.paths import alpha_search, path
from linkfit.present.plot.posterior import posterior, posterior_predictive, trace
from linkfit.present.plot.subgroup_forest import subgroups
from linkfit.present.plot.survival import survival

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
    "imputations",
    "influence",
    "lift",
    "link",
    "marginal_effects",
    "marginal_means",
    "missing",
    "pairs",
    "path",
    "posterior",
    "posterior_predictive",
    "qq",
    "random_effects",
    "residuals",
    "roc",
    "rootogram",
    "strip",
    "subgroups",
    "survival",
    "trace",
]

globals().update({name: exported(globals()[name], f"plot.{name}") for name in __all__})
