"""Smooth terms: their penalty, and the choice of its strength by REML."""
