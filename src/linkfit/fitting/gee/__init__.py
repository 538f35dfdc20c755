"""Generalized estimating equations, for rows that are correlated within clusters."""
