"""Residuals, influence, collinearity, and checks of a model's assumptions."""
