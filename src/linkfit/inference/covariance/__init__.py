"""Robust, clustered and survey standard errors: one sandwich, with three fillings."""

from linkfit.inference.covariance.design import SurveyDesign

__all__ = ["SurveyDesign"]
