"""What only a posterior has: draws, predictive checks and leave-one-out cross-validation."""

from linkfit.inference.posterior.checks import predictive_check
from linkfit.inference.posterior.cross_validation import loo
from linkfit.inference.posterior.predictive import posterior_predictive, prior_predictive

__all__ = ["loo", "posterior_predictive", "predictive_check", "prior_predictive"]
