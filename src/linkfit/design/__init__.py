"""Model frames and model matrices, from formulas and data."""
