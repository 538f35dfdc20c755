"""Robust, clustered and survey standard errors: one sandwich, with three fillings."""

from linkfit.inference.covariance.sandwich import with_same_errors as with_same_errors
from linkfit.inference.covariance.survey import SurveyDesign

__all__ = ["SurveyDesign"]
