"""Ridge, lasso and elastic-net fits."""
