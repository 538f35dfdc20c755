"""Generalized linear models, from a data file to a model you can trust.

>>> import linkfit as lf
>>> m = lf.glm("low ~ age + smoke", lf.datasets.load("birthwt"), family="binomial")
>>> round(m.aic, 2)
233.28
"""

from linkfit import datasets, families
from linkfit.api import glm, lm
from linkfit.data.read import read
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
)
from linkfit.inference.predictions import predictions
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
    "ReadError",
    "ResponseError",
    "Result",
    "SamplingWarning",
    "SeparationWarning",
    "datasets",
    "families",
    "glm",
    "lm",
    "predictions",
    "read",
]
