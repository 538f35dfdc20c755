"""Summaries of one variable. Each has a bounded size, and those of two chunks add up.

A row counts as often as its frequency says, and missing values are passed over.
"""
