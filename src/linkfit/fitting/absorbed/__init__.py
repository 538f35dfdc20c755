"""Fit models whose fixed effects are absorbed: estimated, but never given columns."""
