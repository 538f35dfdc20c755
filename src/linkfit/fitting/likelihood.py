"""Fit a model by maximum likelihood, plain, with Firth's correction, or with smooths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from linkfit.errors import OptionError, ResponseError, check_choice
from linkfit.fitting.coefficients import Coefficients
from linkfit.fitting.firth import check_firth
from linkfit.fitting.fit import Fit, model_based
from linkfit.fitting.maximum import Maximum, maximise
from linkfit.fitting.notes import notes_on
from linkfit.fitting.problem import Model, pose
from linkfit.fitting.separation.outline import ready_to_predict
from linkfit.fitting.smoothing.roughness import roughness_of
from linkfit.fitting.smoothing.search import smoothest_maximum
from linkfit.fitting.statistics import Statistics


def fit_model(
    model: Model, *, method: str | None = None, columns: Mapping[str, Sequence[int]] | None = None
) -> Fit:
    """Fit the model, or only these columns of some of its formulas."""
    if method in ("reml", "REML"):
        if not model.has_smooths:
            raise OptionError("REML chooses the smoothness of s(), and there is none. Omit method.")
    elif method not in (None, model.method):
        check_choice("method", method, ["ml", "firth"])
    if method == "firth":
        check_firth(model.family)
        model = replace(model, method=method)
    _check_some_count(model)
    with model.rows.at_work():
        problem = pose(model, columns)
        return fit_at((smoothest_maximum if roughness_of(problem.objective) else maximise)(problem))


def fit_at(maximum: Maximum) -> Fit:
    """The fit that a maximum gives, with the errors that its own curvature implies."""
    coefficients = Coefficients.of(maximum)
    maximum = ready_to_predict(maximum, coefficients)
    statistics = Statistics(maximum)
    notes = tuple(notes_on(maximum, coefficients, statistics))
    method = maximum.problem.model.method
    if method == "ml" and statistics.roughness:
        method = "reml"
    return Fit(maximum, coefficients, model_based(maximum, statistics), statistics, method, notes)


def _check_some_count(model: Model) -> None:
    """Refuse counts that are all 0, if the family has more than one way to give them."""
    family = model.family
    if family.support == "counts" and len(family.predictors) > 1 and model.totals.average == 0:
        raise ResponseError(
            f"{model.design.response.label!r} is 0 in every row used. The {family.name} family "
            "needs a positive count, or it cannot tell a mean of 0 from a shape or a share of "
            "zeros that gives the same. Check the response, and which rows were kept."
        )
