"""Generalized linear models, from a data file to a model you can trust.

>>> import linkfit as lf
>>> m = lf.glm("low ~ age + smoke", lf.datasets.load("birthwt"), family="binomial")
>>> round(m.aic, 2)
233.28
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from linkfit import datasets, families, priors
from linkfit.api import glm, lm
from linkfit.bayes import Posterior, bayes_glm
from linkfit.data.read import read
from linkfit.discriminant import lda
from linkfit.errors import (
    AliasedWarning,
    BoundaryWarning,
    ConvergenceError,
    DataError,
    FormulaError,
    LimitError,
    LinkfitError,
    LinkfitWarning,
    NotApplicableError,
    OptionError,
    ReadError,
    ResponseError,
    SamplingWarning,
    SeparationWarning,
    WriteError,
)
from linkfit.inference.counts import count_probabilities
from linkfit.inference.covariance import SurveyDesign
from linkfit.inference.descriptive import check_distribution, crosstab, describe
from linkfit.inference.diagnostics import check, dfbetas, influence, vif
from linkfit.inference.effects import (
    average_predictions,
    decision_boundary,
    grid,
    marginal_effects,
    odds,
    pairwise,
    probability,
    ratios,
    standardized,
)
from linkfit.inference.posterior import (
    loo,
    posterior_predictive,
    predictive_check,
    prior_predictive,
)
from linkfit.inference.predictions import predictions
from linkfit.inference.predictive import calibration, classify, r2, roc
from linkfit.inference.simulate import simulate
from linkfit.inference.smooths import smooths
from linkfit.inference.testing import anova, compare, contrast, goodness_of_fit
from linkfit.present.interpret import interpret
from linkfit.present.report import report
from linkfit.present.tables import table
from linkfit.result import Result

__version__ = "0.1.0"

__all__ = [
    "AliasedWarning",
    "BoundaryWarning",
    "ConvergenceError",
    "DataError",
    "FormulaError",
    "LimitError",
    "LinkfitError",
    "LinkfitWarning",
    "NotApplicableError",
    "OptionError",
    "Posterior",
    "ReadError",
    "ResponseError",
    "Result",
    "SamplingWarning",
    "SeparationWarning",
    "SurveyDesign",
    "WriteError",
    "anova",
    "average_predictions",
    "bayes_glm",
    "calibration",
    "check",
    "check_distribution",
    "classify",
    "compare",
    "contrast",
    "count_probabilities",
    "crosstab",
    "datasets",
    "decision_boundary",
    "describe",
    "dfbetas",
    "families",
    "glm",
    "goodness_of_fit",
    "grid",
    "influence",
    "interpret",
    "lda",
    "lm",
    "loo",
    "marginal_effects",
    "odds",
    "pairwise",
    "posterior_predictive",
    "predictions",
    "predictive_check",
    "prior_predictive",
    "priors",
    "probability",
    "r2",
    "ratios",
    "read",
    "report",
    "roc",
    "simulate",
    "smooths",
    "standardized",
    "table",
    "vif",
]

if TYPE_CHECKING:
    from linkfit.present import plot as plot
else:

    def __getattr__(name: str) -> ModuleType:
        """``lf.plot`` loads matplotlib, so it waits until it is asked for."""
        if name == "plot":
            return import_module("linkfit.present.plot")
        raise AttributeError(f"module 'linkfit' has no attribute {name!r}")
