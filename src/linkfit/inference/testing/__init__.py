"""Tests of terms, nested models, contrasts and fit, and information criteria side by side."""

from linkfit.inference.testing.contrasts import contrast
from linkfit.inference.testing.criteria import compare
from linkfit.inference.testing.goodness import goodness_of_fit
from linkfit.inference.testing.tables import anova

__all__ = ["anova", "compare", "contrast", "goodness_of_fit"]
