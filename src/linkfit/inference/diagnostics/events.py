"""Whether there are enough events, and enough rows, for the coefficients."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.display import number
from linkfit.errors import counted, listing
from linkfit.families import ExponentialFamily
from linkfit.fitting.firth import has_firth
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.statistics import is_binary
from linkfit.inference.diagnostics.deletion import censored
from linkfit.inference.diagnostics.finding import Finding

_ENOUGH = 10  # events for each slope: the usual rule of thumb
_ROWS_FOR_A_SHAPE = 10  # for each coefficient


def too_few_events(fit: Fit) -> Finding | None:
    """The check, or None if the response has no events to count or the model has no slopes."""
    family = fit.family
    intercepts = sum(item.column.term is None for item in fit.coefficients)
    slopes = round(fit.statistics.coefficients - intercepts, 1)
    if slopes <= 0 or (family.support == "amounts" and not family.takes_event):
        return None
    if family.support == "trials" and family.estimates_dispersion and not is_binary(fit.model):
        return None  # proportions need not be counts of anything
    totals = _event_totals(fit)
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
    offered = has_firth(family) and fit.method == "ml" and not fit.errors
    remedy = "method='firth'" if offered else "more data"
    harm = "exaggerated and their errors unreliable" if fit.method == "ml" else "imprecise"
    message = (
        f"{found}: {number(each, 2)} each, where {_ENOUGH} is the usual least, so the estimates "
        f"may be {harm}. Try fewer terms, or {remedy}."
    )
    return Finding("problem", message, each)


def too_few_rows(fit: Fit) -> Finding | None:
    """A problem, if so few rows give the scatter of a skewed response that tests go wrong.

    An estimated dispersion then varies far more than t allows for, and tests take no account at
    all of the error in an estimated shape.
    """
    family, statistics, totals = fit.family, fit.statistics, fit.model.totals
    if fit.errors or family.is_linear or fit.method != "ml" or statistics.exact:
        return None
    shapes = [predictor.name for predictor in family.predictors if predictor.nuisance]
    if shapes:
        each, subject = _ROWS_FOR_A_SHAPE, listing(shapes)
    elif isinstance(family, ExponentialFamily) and family.estimates_dispersion:
        mean, subject = np.array([totals.average]), "the dispersion of so skewed a response"
        dispersion = statistics.dispersion * totals.observations / totals.weight
        with np.errstate(all="ignore"):
            (squared_skew,) = dispersion * family.variance_slope(mean) ** 2 / family.variance(mean)
        # The samples that mislead are those that understate the skew, so small ones get a margin.
        each = max(min(5 * squared_skew, _ROWS_FOR_A_SHAPE), 2 * squared_skew)
    else:
        return None
    if not statistics.nobs < each * (statistics.coefficients + 1):
        return None
    message = (
        f"{counted(statistics.nobs, 'observation')} for "
        f"{counted(round(statistics.coefficients), 'coefficient')} are too few to estimate "
        f"{subject} well, so p-values tend to be too small and intervals too narrow. Try fewer "
        "terms, or lf.bayes_glm, whose intervals allow for that."
    )
    return Finding("problem", message, statistics.nobs / max(statistics.coefficients, 1))


def _event_totals(fit: Fit) -> Floats:
    """The observations of each class, or else the events. Most fits know them without a pass."""
    support, totals = fit.family.support, fit.model.totals
    if fit.errors is None and support in ("counts", "trials"):
        events = round(totals.weight * totals.average, 6)
        return np.array([events] if support == "counts" else [totals.weight - events, events])
    return fit.fitted_rows().sum(_counted)


def _counted(placed: Placed) -> Floats:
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
