"""Posteriors: priors, the log-density, its normal approximation, and sampling."""
