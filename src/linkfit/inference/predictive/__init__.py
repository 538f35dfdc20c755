"""How well a fit predicts: the rows that it was fitted to, or new ones."""

from linkfit.inference.predictive.classification import classify
from linkfit.inference.predictive.discrimination import roc
from linkfit.inference.predictive.r_squared import r2
from linkfit.inference.predictive.reliability import calibration

__all__ = ["calibration", "classify", "r2", "roc"]
