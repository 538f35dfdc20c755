"""Robust, clustered and survey standard errors."""
