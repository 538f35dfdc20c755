"""Results with a value for every row: predictions, their intervals, and residuals."""
