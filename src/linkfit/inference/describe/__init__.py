"""Descriptions of the data before any model."""
