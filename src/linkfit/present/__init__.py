"""Summaries for people to read. Nothing here computes a statistic."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plot"])  # it loads matplotlib
