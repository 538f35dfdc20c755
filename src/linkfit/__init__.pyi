# The public names. Each is imported when it is first used.

from . import datasets, families, priors
from .api import glm, lm
from .bayes import Posterior, bayes_glm
from .data.read import read
from .data.scan import scan
from .discriminant import lda
from .errors import (
    AliasedWarning,
    BoundaryWarning,
    ConvergenceError,
    DataError,
    DependencyError,
    FormulaError,
    LimitError,
    LinkfitError,
    LinkfitWarning,
    MissingRowsError,
    NotApplicableError,
    OptionError,
    PredictionWarning,
    ReadError,
    ResponseError,
    SamplingWarning,
    SeparationWarning,
    WriteError,
)
from .fitting.penalised import ElasticNet
from .inference.covariance import SurveyDesign
from .inference.descriptive import check_distribution, crosstab, describe
from .inference.diagnostics import check, dfbetas, influence, vif
from .inference.effects import (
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
from .inference.estimates.smooths import smooths
from .inference.posterior import (
    loo,
    posterior_predictive,
    predictive_check,
    prior_predictive,
)
from .inference.predictive import calibration, classify, r2, roc
from .inference.rowwise.counts import count_probabilities
from .inference.rowwise.predictions import predictions
from .inference.simulation.simulate import simulate
from .inference.testing import anova, compare, contrast, goodness_of_fit
from .penalised import Penalised
from .present import plot
from .present.interpret import interpret
from .present.report import report
from .present.tables import table
from .result import Result
from .saving import load
from .validation import cross_validate

__version__: str

__all__ = [
    "AliasedWarning",
    "BoundaryWarning",
    "ConvergenceError",
    "DataError",
    "DependencyError",
    "ElasticNet",
    "FormulaError",
    "LimitError",
    "LinkfitError",
    "LinkfitWarning",
    "MissingRowsError",
    "NotApplicableError",
    "OptionError",
    "Penalised",
    "Posterior",
    "PredictionWarning",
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
    "cross_validate",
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
    "load",
    "loo",
    "marginal_effects",
    "odds",
    "pairwise",
    "plot",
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
    "scan",
    "simulate",
    "smooths",
    "standardized",
    "table",
    "vif",
]
