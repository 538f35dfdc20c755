"""Generalized linear models, from a data file to a model you can trust."""
