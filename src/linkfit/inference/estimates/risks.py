"""A model of counts estimates risks when its response is always 0 or 1."""

from linkfit.families.base import Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import is_binary
from linkfit.inference.common.remembered import remembered

_FAMILIES = "poisson", "quasipoisson", "negative_binomial"


def estimates_risks(fit: Fit) -> bool:
    """Whether a family for counts was fitted to a 0/1 response. With an offset, that is a rate."""
    if fit.family.name not in _FAMILIES or fit.design.parts["mean"].has_offset:
        return False
    if fit.record:
        return fit.record.risks
    plausible = 0 < fit.model.totals.average <= 1
    return plausible and remembered(fit, "binary", lambda: is_binary(fit.model))


def ratio_of(fit: Fit, predictor: Predictor) -> str | None:
    """What a predictor's exponentiated coefficients are in this fit; None if they mean nothing."""
    if predictor.ratio == "rate ratio" and estimates_risks(fit):
        return "risk ratio"
    return predictor.ratio
