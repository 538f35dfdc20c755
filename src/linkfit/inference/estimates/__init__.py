"""The estimates themselves: coefficients, smooths and paths, with their tests and intervals."""
