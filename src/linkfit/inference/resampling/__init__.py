"""Resample the rows of a fit or simulate its responses, for the bootstrap and for validation."""
