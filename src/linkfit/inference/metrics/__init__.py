"""Measures of how well a fit predicts, on its own rows or on new ones."""
