"""From a fit to the sections of its file."""

from functools import partial
from typing import Any, cast

from linkfit.discriminant import Discriminant
from linkfit.fitting.uncertainty import Draws
from linkfit.penalised import Penalised
from linkfit.result import Result
from linkfit.saving.calls import write_call
from linkfit.saving.classes import write_classes
from linkfit.saving.distributions import write_family
from linkfit.saving.estimates import write_maximum, write_normal
from linkfit.saving.fingerprint import fingerprint
from linkfit.saving.formulas import write_design
from linkfit.saving.measures import write_coefficients, write_findings, write_statistics
from linkfit.saving.numbers import Json, write_array, write_number
from linkfit.saving.penalties import write_shrinkage
from linkfit.saving.posteriors import write_posterior
from linkfit.saving.rows import own_columns
from linkfit.saving.separation import write_separation


def write_model(fit: Result) -> Json:
    """All that is saved of a fit. What cannot be saved is refused before any work on the rows."""
    family, call = write_family(fit.family), write_call(cast("partial[Any]", fit.refit))
    totals, roughness = fit.model.totals, fit.statistics.roughness
    rows, digest = fingerprint(fit.model.data, own_columns(fit.design, call["options"]))
    content = {
        "family": family,
        "method": fit.method,
        "standard_errors": None if fit.errors is None else str(fit.errors),
        "coefficients": write_coefficients(fit),
        "statistics": write_statistics(fit.statistics),
        **write_findings(fit),
        "call": call,
        "totals": {
            "observations": write_number(totals.observations),
            "weight": write_number(totals.weight),
            "mean_response": write_number(totals.average),
        },
        "digest": {"rows": rows, "sha256": digest},
        "design": write_design(fit.design),
        "estimates": write_maximum(fit.maximum),
        "separation": write_separation(fit),
    }
    if roughness:
        content["log_smoothing"] = write_array(roughness.log_strengths)
    if isinstance(fit, Discriminant):
        content["discriminant"] = write_classes(fit.normals)
    if isinstance(fit, Penalised):
        return content | {"penalised": write_shrinkage(fit.shrinkage)}
    if isinstance(fit.uncertainty, Draws):
        assert fit.sampling
        return content | {"posterior": write_posterior(fit.uncertainty, fit.sampling)}
    return content | {"covariance": write_normal(fit.uncertainty)}
