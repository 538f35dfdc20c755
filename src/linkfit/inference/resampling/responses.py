"""Simulate new responses for a fit's own rows, as a parametric bootstrap needs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.table import join_chunks, select_rows
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, fit_model
from linkfit.fitting.model import Model
from linkfit.inference.prediction.distribution import (
    ResponseDistributions,
    check_simulation_size,
    weights_are_trials,
)
from linkfit.inference.prediction.new_effects import NewEffects, with_new_effects
from linkfit.inference.prediction.rows import row_count
from linkfit.inference.prediction.view import apply_random
from linkfit.inference.resampling.cases import (
    observations,
    resampling_generator,
    weights_count_cases,
)
from linkfit.messages import mention


def check_simulable(fit: Fit) -> None:
    """Refuse a fit whose model does not say how all its data arose."""
    instead = "Keep the fit's own intervals." if fit.random else "Leave kind out, to resample."
    reason = None
    if fit.errors:
        reason = "this fit's standard errors allow for the model being wrong"
    elif not fit.family.has_likelihood:
        reason = f"the {fit.family.name} family has no distribution"
    elif fit.model.has_smooths:
        reason = "its curves would then be smoothed twice"
    elif "event" in fit.design.inputs.extras:
        reason = "the model does not say when a time is censored"
    elif not weights_are_trials(fit):
        reason = "the weights are not whole numbers of trials"
    elif "weights" in fit.design.inputs.extras and not _weights_are_in_the_law(fit):
        reason = f"these weights are no part of it (counts of rows go in {mention('frequency')})"
    if reason:
        raise NotApplicableError(
            f"A parametric bootstrap simulates from the model, but {reason}. {instead}"
        )


def _weights_are_in_the_law(fit: Fit) -> bool:
    """Whether prior weights divide a variance, or count trials or cases."""
    family, is_single = fit.family, fit.design.response.width == 1
    divide = family.weights_divide_variance or family.weighs_precision
    return (divide and is_single) or weights_count_cases(fit)


def with_single_observations(fit: Fit) -> Fit:
    """The same model with a row for each observation, so that each can have its own response."""
    counts, model, inputs = np.rint(observations(fit)).astype(np.intp), fit.model, fit.design.inputs
    if counts.max() == 1 and counts.sum() == fit.design.rows_used:
        return fit
    check_simulation_size(total := int(counts.sum()), 1)
    counting = ("frequency", "weights") if weights_count_cases(fit) else ("frequency",)
    extras = {role: key for role, key in inputs.extras.items() if role not in counting}
    inputs = replace(inputs, extras=extras)
    design = replace(fit.design, inputs=inputs, rows_total=total, rows_used=total)
    places = np.repeat(np.arange(len(counts)), counts)
    data = select_rows(join_chunks(model.data), places, model.data.threads)
    single = replace(Model.of(model.family.unsettled(), design, data), estimator=model.estimator)
    return fit_model(single, columns={part: each.kept for part, each in fit.layout.bases.items()})


def draw_responses(fit: Fit, count: int, seed: int) -> Iterator[Floats]:
    """Yield ``count`` new responses for the rows of the table, each with new random effects."""
    generator, places = resampling_generator(seed), fit.model.all_rows().places
    view = apply_random(fit, default="zero", scale="link", errors=None)
    fitted, effects = ResponseDistributions.fitted(view), NewEffects.of(fit, None, "marginal")
    if effects:
        drawn = with_new_effects(repeat(fitted, count), effects, generator)
        laws = (_inside_bounds(each).law() for each in drawn)
    else:
        laws = (law for law in repeat(fitted.law(), count))
    rows, is_paired = row_count(fit.model.data), fit.design.response.width == 2
    for law in laws:
        y, response = law.draw(generator), np.zeros((2, rows) if is_paired else rows)
        response[..., places] = np.rint(np.array([y, 1 - y]) * fitted.precision) if is_paired else y
        yield response


def _inside_bounds(responses: ResponseDistributions) -> ResponseDistributions:
    """Refuse new effects that give a row no valid mean, as they can with a bounded link."""
    family = responses.family
    low, high = family.bounds
    if ((responses.eta[0] <= low) | (responses.eta[0] >= high)).any():
        raise NotApplicableError(
            f"With the {family.link.name} link, some simulated random effects give no valid "
            f"{family.name} mean. Keep the fit's own intervals, or use a link that has no boundary."
        )
    return responses
