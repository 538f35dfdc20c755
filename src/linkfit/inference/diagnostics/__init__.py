"""What may be wrong with a fit: influential rows, collinearity, and departures from the model."""

from linkfit.inference.diagnostics.influence import dfbetas, influence

__all__ = ["dfbetas", "influence"]
