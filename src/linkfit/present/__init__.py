"""Summaries for people to read. Nothing here computes a statistic."""
