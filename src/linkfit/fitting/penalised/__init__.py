"""Ridge, lasso and elastic-net fits, by proximal Newton steps on standardised columns."""

from linkfit.fitting.penalised.net import ElasticNet

__all__ = ["ElasticNet"]
