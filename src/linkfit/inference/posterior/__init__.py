"""What only a posterior has: draws, predictive checks and leave-one-out cross-validation."""
