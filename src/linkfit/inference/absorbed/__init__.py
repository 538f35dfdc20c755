"""Inference for absorbed effects: their table, their uncertainty, and tests between models."""
