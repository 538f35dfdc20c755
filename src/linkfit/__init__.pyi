# The public names. Each is imported when it is first used.

from . import datasets, families, priors
from .api import glm, lm
from .bayes import Posterior, bayes_glm
from .bootstrapped import Bootstrapped, bootstrap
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
from .fitting.elastic_net.penalty import ElasticNet
from .inference.by_group import GroupFits
from .inference.covariance.survey_design import SurveyDesign
from .inference.describe.crosstab import crosstab
from .inference.describe.describe import describe
from .inference.describe.distribution import check_distribution
from .inference.diagnostics.check import check
from .inference.diagnostics.collinearity import vif
from .inference.diagnostics.influence import dfbetas, influence
from .inference.effects.boundary import decision_boundary
from .inference.effects.marginal import marginal_effects
from .inference.effects.means import marginal_means
from .inference.effects.pairwise import average_predictions, pairwise
from .inference.effects.ratios import odds, probability, ratios, standardized
from .inference.effects.subgroups import subgroups
from .inference.effects.variables import grid
from .inference.metrics.calibration import calibration
from .inference.metrics.classify import classify
from .inference.metrics.lift import lift
from .inference.metrics.r2 import r2
from .inference.metrics.roc import roc
from .inference.missing.impute import impute
from .inference.missing.pattern import missing
from .inference.mixed.explained import icc
from .inference.mixed.tests import ranova
from .inference.posterior.checks import posterior_predictive, predictive_check, prior_predictive
from .inference.posterior.loo import loo
from .inference.prediction.predict import count_probabilities, predictions
from .inference.prediction.simulate import simulate
from .inference.resampling.optimism import validate
from .inference.smooths import smooths
from .inference.testing.anova import anova
from .inference.testing.compare import compare
from .inference.testing.contrasts import contrast
from .inference.testing.goodness import goodness_of_fit
from .inference.univariable import univariable
from .io.read import read, scan
from .penalised import Penalised
from .pooled import Pooled
from .present import plot
from .present.interpret.interpret import interpret
from .present.report.sections import report
from .present.tables.table import table
from .result import Result
from .saving import load
from .validation import cross_validate

__version__: str

__all__ = [
    "AliasedWarning",
    "Bootstrapped",
    "BoundaryWarning",
    "ConvergenceError",
    "DataError",
    "DependencyError",
    "ElasticNet",
    "FormulaError",
    "GroupFits",
    "LimitError",
    "LinkfitError",
    "LinkfitWarning",
    "MissingRowsError",
    "NotApplicableError",
    "OptionError",
    "Penalised",
    "Pooled",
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
    "bootstrap",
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
    "icc",
    "impute",
    "influence",
    "interpret",
    "lda",
    "lift",
    "lm",
    "load",
    "loo",
    "marginal_effects",
    "marginal_means",
    "missing",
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
    "ranova",
    "ratios",
    "read",
    "report",
    "roc",
    "scan",
    "simulate",
    "smooths",
    "standardized",
    "subgroups",
    "table",
    "univariable",
    "validate",
    "vif",
]
