"""Whether there are enough events for the coefficients."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.display import number
from linkfit.errors import counted
from linkfit.fitting.firth import has_firth
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.deletion import censored
from linkfit.inference.diagnostics.finding import Finding
from linkfit.inference.diagnostics.quadratic import coefficient_count

_ENOUGH = 10  # events for each slope: the usual rule of thumb


def too_few_events(fit: Fit) -> Finding | None:
    """The check, or None if the response has no events to count or the model has no slopes."""
    family = fit.family
    intercepts = sum(item.column.term is None for item in fit.coefficients)
    slopes = round(coefficient_count(fit) - intercepts, 1)
    if slopes <= 0 or (family.support == "amounts" and not family.takes_event):
        return None
    if family.support == "trials" and family.estimates_dispersion and not _binary(fit):
        return None  # proportions need not be counts of anything
    totals = fit.fitted_rows().sum(_totals)
    classes = family.classes(fit.design.response)
    if classes is None:
        events, subject = totals[0], counted(totals[0], "event")
    elif family.ordered:  # every threshold informs the same slopes, so no one class limits them
        events = totals.sum() - totals.max()
        subject = f"{counted(events, 'observation')} outside the commonest class"
    else:
        events, slopes = totals.min(), slopes / (len(classes) - 1)
        rarest = "rarer outcome" if len(classes) == 2 else "rarest class"
        subject = f"{counted(events, 'case')} of the {rarest} ({classes[totals.argmin()]!r})"
    each = events / slopes
    found = f"The data have {subject} for {slopes:g} slope{'' if slopes == 1 else 's'}"
    if each >= _ENOUGH:
        return Finding("ok", f"{found}.", each)
    remedy = "method='firth'" if has_firth(family) and fit.method == "ml" else "more data"
    harm = "exaggerated and their errors unreliable" if fit.method == "ml" else "imprecise"
    message = (
        f"{found}: {number(each, 2)} each, where {_ENOUGH} is the usual least, so the estimates "
        f"may be {harm}. Try fewer terms, or {remedy}."
    )
    return Finding("problem", message, each)


def _binary(fit: Fit) -> bool:
    return all(fit.fitted_rows().each(lambda placed: placed.batch.outcome.binary))


def _totals(placed: Placed) -> Floats:
    """The observations of each class, or else the events."""
    fit, outcome = placed.fit, placed.batch.outcome
    copies = outcome.copies
    if fit.errors is None:
        copies = outcome.weigh(1.0)
    elif fit.family.support == "trials":  # these weights may be a sample's, which add no events
        whole = outcome.y * (1 - outcome.y) == 0
        trials = np.where(whole, 1.0, outcome.precision)
        copies = copies * (trials if outcome.trials is None else outcome.trials)
    if fit.family.classes(fit.design.response):
        return fit.family.class_shares(outcome) @ copies
    return np.array([copies @ (~censored(placed) if fit.family.takes_event else outcome.y)])
