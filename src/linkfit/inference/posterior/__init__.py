"""Tools for a posterior: its draws, predictive checks and leave-one-out cross-validation."""
