"""Marginal effects, comparisons, ratios and decision boundaries."""
