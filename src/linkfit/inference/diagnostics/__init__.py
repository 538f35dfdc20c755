"""What may be wrong with a fit: influential rows, collinearity, and departures from the model."""

from linkfit.inference.diagnostics.checks import advice as advice
from linkfit.inference.diagnostics.checks import check
from linkfit.inference.diagnostics.collinearity import vif
from linkfit.inference.diagnostics.measures import dfbetas, influence

__all__ = ["check", "dfbetas", "influence", "vif"]
