"""Predictions for single rows, their intervals, and simulated responses."""
