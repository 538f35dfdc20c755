"""What a fit says on the scale of its response: effects, comparisons, ratios and boundaries."""

from linkfit.inference.effects.boundary import decision_boundary
from linkfit.inference.effects.chances import odds, probability
from linkfit.inference.effects.comparisons import average_predictions, pairwise
from linkfit.inference.effects.grids import grid
from linkfit.inference.effects.marginal import marginal_effects
from linkfit.inference.effects.multiplicative import ratios
from linkfit.inference.effects.per_deviation import standardized

__all__ = [
    "average_predictions",
    "decision_boundary",
    "grid",
    "marginal_effects",
    "odds",
    "pairwise",
    "probability",
    "ratios",
    "standardized",
]
