"""How well a fit predicts: the rows that it was fitted to, or new ones."""

from linkfit.inference.predictive.r_squared import r2

__all__ = ["r2"]
