"""Checks of the response: overdispersion, unequal variance, excess zeros and too few events."""

from math import pi

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Rows
from linkfit.display import number, p_clause
from linkfit.errors import counted, listing
from linkfit.families import ExponentialFamily, Poisson
from linkfit.families.links import product
from linkfit.families.outcome import Outcome
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.penalties import has_firth
from linkfit.fitting.statistics import is_binary
from linkfit.inference.diagnostics.finding import LEVEL, CheckResult, explain_pass, upper_tail
from linkfit.inference.diagnostics.influence import QuadraticApproximation, is_censored, is_exact
from linkfit.messages import mention

_LEAST_OVERDISPERSION = 1.1  # a variance this much too small makes standard errors 5% too small
_EVIDENT, _EVIDENT_LEVEL = 1.25, 0.001


_LEAST_VARIANCE_RATIO = 1.5  # between the variances above and below the average fitted value
_LEAST_EXCESS_ZEROS = 0.05  # of the expected zeros, or of the other counts if those are fewer
_EVENTS_PER_SLOPE = 10  # events for each slope: the usual rule of thumb
_ROWS_FOR_A_SHAPE, _ROWS_FOR_A_DISPERSION = 15, 10  # for each coefficient


def check_overdispersion(fit: Fit) -> CheckResult | None:
    """Test for overdispersion. None if the family estimates its dispersion or has no variance."""
    family = fit.family
    has_shape = any(predictor.spread for predictor in family.predictors)
    if family.estimates_dispersion or has_shape or family.kind.is_categorical:
        return None
    if fit.errors:
        return CheckResult("skipped", "The standard errors do not rely on the family's variance.")
    if family.kind.has_trials and not _has_grouped_trials(fit):
        return CheckResult(
            "skipped", "Overdispersion cannot be detected in single trials (a 0/1 response)."
        )
    classical = family.kind.has_trials or isinstance(family, Poisson)
    terms = _score_terms if classical else _normal_score_terms
    # A weight may stand for copies or for importance. Taken as the latter, it raises no alarm.
    rows, weight, squares, excess, expected, variance, third = fit.fitted_rows().sum(terms)
    residual_share = 1 - fit.statistics.coefficients / rows
    if not (residual_share > 0 and variance > 0):
        return CheckResult("skipped", "There are too few rows to measure the variance.")
    ratio = squares / weight / residual_share
    p_value = upper_tail(
        excess + (1 - residual_share) * expected, residual_share * variance, residual_share * third
    )
    if p_value < LEVEL and ratio >= _LEAST_OVERDISPERSION:
        return CheckResult(
            "problem",
            _overdispersion_message(fit, ratio, f" ({p_clause(p_value)})"),
            ratio,
            p_value,
        )
    message = f"The variance is {number(ratio, 3)} times what the family assumes."
    reason = explain_pass(p_value, f"{_LEAST_OVERDISPERSION} times")
    return CheckResult("ok", f"{message} {reason}", ratio, p_value)


def screen_overdispersion(fit: Fit) -> CheckResult | None:
    """A quick check, which reports only overdispersion that Pearson and deviance tests both show.

    Sparse counts can inflate either one of them, but seldom both.
    """
    statistics, totals, family = fit.statistics, fit.model.totals, fit.family
    fixed = isinstance(family, ExponentialFamily) and not family.estimates_dispersion
    if not (fixed and family.kind.counts_events and len(family.predictors) == 1):
        return None
    if fit.errors or statistics.df_resid <= 0:
        return None
    weight = totals.weight / totals.observations if family.kind.is_count else 1.0
    pearson, deviance = statistics.pearson / weight, statistics.deviance / weight
    ratio = pearson / statistics.df_resid
    p_value = special.chdtrc(statistics.df_resid, min(pearson, deviance))
    if not (ratio >= _EVIDENT and p_value < _EVIDENT_LEVEL):
        return None
    if family.kind.has_trials and not _has_grouped_trials(fit):
        return None
    return CheckResult("problem", _overdispersion_message(fit, ratio, ""), ratio, p_value)


def _overdispersion_message(fit: Fit, ratio: float, evidence: str) -> str:
    remedy = fit.family.remedies.overdispersion
    if fit.random:  # which no quasi family can have
        remedy = fit.family.remedies.overdispersion_in_groups
    remedy += ", without Firth's correction" * fit.estimator.reduces_bias
    return (
        f"The response is overdispersed: its variance is {number(ratio, 3)} times what the "
        f"{fit.family.name} family allows{evidence}, so the standard errors are too small. "
        f"Try {remedy}."
    )


def _has_grouped_trials(fit: Fit) -> bool:
    """Whether rows hold several trials. Weights on a 0/1 response may be mere counts of rows."""
    model = fit.model
    if fit.design.response.width == 1:
        return not is_binary(model)

    def several(rows: Rows) -> bool:
        trials = model.family.outcome_of(rows).trials
        return trials is not None and bool((trials > 1).any())

    return any(model.rows.each(several))


def _score_terms(rows: PredictionRows) -> Floats:
    """The score for a random effect in each row (Dean, 1992), with its exact cumulants.

    Poisson counts are the limit of many trials, each with a small chance. Each row's score is
    divided by 1 + its variance, so that neither the largest means nor the smallest decide all.
    """
    family, outcome, eta = rows.fit.family, rows.batch.outcome, rows.eta()
    mean, trials = family.mean(eta), np.ones(len(rows.batch))
    probability, single = np.zeros_like(mean), np.zeros_like(mean)
    if family.kind.has_trials:
        trials = trials * (outcome.precision if outcome.trials is None else outcome.trials)
        probability, single = mean, np.minimum(1 / trials, 1)
    error, variance = trials * (outcome.y - mean), trials * family.variance_at(eta)
    pairs = variance * (1 - single)
    third = 4 * variance * pairs * ((1 - 2 * probability) ** 2 + 2 * variance * (1 - 2 * single))
    return _totals(
        rows,
        outcome.precision / trials,
        trials * family.pearson(outcome, eta) ** 2,
        (error**2 - variance - (1 - 2 * probability) * error) / (1 + variance),
        pairs / (1 + variance),
        2 * variance * pairs / (1 + variance) ** 2,
        third / (1 + variance) ** 3,
    )


def _normal_score_terms(rows: PredictionRows) -> Floats:
    """The terms of the test for other families: squared quantile residuals of positive responses.

    Averaged over the interval that a count or a censored time leaves it, the square has a mean
    of 1 and varies less than a chi-squared variable does, with no need of random numbers.
    """
    outcome, eta = rows.batch.outcome, np.nan_to_num(rows.eta())
    law = rows.fit.family.law(eta, 1.0)
    ends = law.below(outcome.y), np.where(is_censored(rows), 1.0, law.at_most(outcome.y))
    low, high = np.clip(1 - (1 - np.array(ends)) / (1 - law.at_most(0.0)), 1e-15, 1 - 1e-15)
    lower, upper = special.ndtri([low, high])
    moment = (lower * np.exp(-(lower**2) / 2) - upper * np.exp(-(upper**2) / 2)) / (2 * pi) ** 0.5
    square = np.where(upper - lower > 1e-3, 1 + moment / (high - low), upper**2)
    weight = np.where(outcome.y > 0, outcome.precision, 0.0)
    return _totals(rows, weight, square, square - 1, 1.0, 2.0, 8.0)


def _totals(rows: PredictionRows, weight: Floats, *terms: Floats | float) -> Floats:
    """Sum the rows, weights, squared residuals, score, bias per unit leverage and cumulants."""
    copies = rows.batch.outcome.copies
    weight = np.where(copies > 0, weight, 0.0)
    powers = zip((1, 1, 1, 2, 3), terms, strict=True)
    return (
        np.array([weight > 0, weight, *(product(weight**k, term) for k, term in powers)]) @ copies
    )


def check_constant_variance(fit: Fit) -> CheckResult | None:
    """Koenker's form of the Breusch-Pagan test, on the fitted values. None unless it is linear."""
    if not fit.is_linear:
        return None
    if fit.errors:
        return CheckResult("skipped", "The standard errors do not rely on a constant variance.")
    skipped = CheckResult("skipped", "The fitted values are all equal, or the fit is exact.")
    if is_exact(fit):
        return skipped
    sums = fit.fitted_rows().sum(_products)
    (rows, _, squares, above), squares_above = sums[0], sums[2, 3]
    if not 0 < above < rows:
        return skipped
    centred = sums - np.outer(sums[0], sums[0]) / rows
    # Residuals that are all of one size leave their squares nothing but rounding to vary by.
    statistic = rows * centred[1, 2] ** 2 / (centred[1, 1] * max(centred[2, 2], 1e-9 * rows))
    p_value = float(special.chdtrc(1, statistic))
    upper, lower = squares_above / above, max(squares - squares_above, 0) / (rows - above)
    ratio = max(upper, lower) / min(upper, lower)
    more, less = ("above", "below") if upper > lower else ("below", "above")
    found = (
        f"The residuals' variance is {number(ratio, 3)} times as large {more} the average fitted "
        f"value as {less} it"
    )
    if p_value >= LEVEL or ratio < _LEAST_VARIANCE_RATIO:
        reason = explain_pass(p_value, f"{_LEAST_VARIANCE_RATIO} times")
        return CheckResult("ok", f"{found}. {reason}", ratio, p_value)
    family = ", or a family whose variance grows with its mean" * (more == "above")
    robust = "a transformed response" if fit.random else "vcov='HC3'"
    message = (
        f"{found} ({p_clause(p_value)}), so standard errors and intervals may mislead. "
        f"Try {robust}, or model the variance with {mention('dispersion')}{family}."
    )
    return CheckResult("problem", message, ratio, p_value)


def _products(rows: PredictionRows) -> Floats:
    """Sums of products of 1, the fitted value, the squared residual, and being above average."""
    fit, outcome, (mean,) = rows.fit, rows.batch.outcome, rows.eta()
    centred = mean - fit.model.totals.average
    squares = outcome.precision * (outcome.y - mean) ** 2 / fit.statistics.dispersion
    columns = np.where(
        outcome.copies > 0, [np.ones_like(centred), centred, squares, centred > 0], 0.0
    )
    return columns * outcome.copies @ columns.T


def check_zeros(approximation: QuadraticApproximation) -> CheckResult | None:
    """Compare observed and expected zeros. None unless it is a count model with no zero part."""
    fit = approximation.fit
    if not fit.family.kind.is_count or fit.family.models_zeros or fit.family.excludes_zero:
        return None
    if fit.errors:
        return CheckResult(
            "skipped", "The standard errors do not rely on the family's distribution."
        )
    sums = fit.fitted_rows().sum(_zero_sums)
    (weight, squared_weight, observed, expected, variance), slopes = sums[:5], sums[5:]
    # The expected number follows the observed one, through the estimates.
    variance -= np.sum((slopes @ approximation.root) ** 2)
    unit, excess = squared_weight / weight, observed - expected
    # The skew is that of a rare count, which is the most that a sum of indicators has.
    variance = max(variance / unit, 1e-9)
    p_value = upper_tail(excess / unit - 0.5, variance, variance)
    ratio = observed / expected if observed else 0.0
    shown = f"{expected:,.0f}" if expected >= 100 else number(expected, 3)
    found = f"The data have {counted(observed, 'zero')}, and the model expects {shown}"
    if p_value >= LEVEL or excess < _LEAST_EXCESS_ZEROS * min(expected, weight - expected):
        if excess <= 0:
            return CheckResult("ok", f"{found}, so there is no excess.", ratio, p_value)
        base = "zeros" if expected <= weight - expected else "non-zero counts"
        reason = explain_pass(
            p_value, f"{_LEAST_EXCESS_ZEROS:.0%} of the expected {base}", "The excess"
        )
        return CheckResult("ok", f"{found}. {reason}", ratio, p_value)
    remedy = fit.family.remedies.excess_zeros
    return CheckResult("problem", f"{found} ({p_clause(p_value)}). Try {remedy}.", ratio, p_value)


def _zero_sums(rows: PredictionRows) -> Floats:
    """Sum the weights and the observed and expected zeros, then the gradient of the expected."""
    family, outcome, eta = rows.fit.family, rows.batch.outcome, rows.eta()
    zeros = Outcome(np.zeros(len(outcome.y)))
    probability = np.exp(family.log_likelihood(zeros, eta, 1.0))
    scores = family.derivatives(zeros, eta, 1).score
    slopes = rows.batch.transpose_times([outcome.weigh(product(probability, s)) for s in scores])
    terms = (
        1.0,
        outcome.precision,
        1.0 * (outcome.y == 0),
        probability,
        probability * (1 - probability),
    )
    return np.concatenate([[outcome.weigh(term).sum() for term in terms], slopes])


def check_event_count(fit: Fit) -> CheckResult | None:
    """Check the events per slope. None if the response has no events, or the model no slopes."""
    family = fit.family
    intercepts = sum(item.column.term is None for item in fit.coefficients)
    slopes = round(fit.statistics.coefficients - intercepts - _group_intercepts(fit), 1)
    if slopes <= 0 or (family.kind.is_continuous and not family.takes_event):
        return None
    if family.kind.has_trials and family.estimates_dispersion and not is_binary(fit.model):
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
    per_slope = events / slopes
    found = f"The data have {subject} for {slopes:g} slope{'' if slopes == 1 else 's'}"
    if per_slope >= _EVENTS_PER_SLOPE:
        return CheckResult(
            "ok", f"{found}, which meets the guideline of {_EVENTS_PER_SLOPE} per slope.", per_slope
        )
    firth_applies = (
        has_firth(family) and _is_unpenalised(fit) and fit.can("maximum") and not fit.errors
    )
    remedy = "method='firth'" if firth_applies else "more data"
    consequence = (
        "exaggerated and their standard errors unreliable" if _is_unpenalised(fit) else "imprecise"
    )
    message = (
        f"{found}: {number(per_slope, 2)} each, where {_EVENTS_PER_SLOPE} is the usual minimum, so "
        f"the estimates may be {consequence}. Try fewer terms, or {remedy}."
    )
    return CheckResult("problem", message, per_slope)


def _group_intercepts(fit: Fit) -> int:
    """The number of absorbed effects, or of the dummy columns that stand in for them."""
    if fit.absorbed:
        return fit.absorbed.rank
    variables, kept = fit.design.variables, set(fit.layout.bases["mean"].kept)
    terms = fit.design.parts["mean"].terms
    own = (t for t in terms if t.variables and all(variables[n].is_group for n in t.variables))
    return sum(len(kept.intersection(term.columns)) for term in own)


def _is_unpenalised(fit: Fit) -> bool:
    """Whether the fit has no penalty, prior or smooth."""
    return fit.estimator.is_plain and not fit.model.has_smooths


def check_sample_size(fit: Fit) -> CheckResult | None:
    """Report a sample too small to estimate a dispersion or shape well enough for tests.

    An estimated dispersion then varies far more than t allows for, and tests take no account at
    all of the error in an estimated shape.
    """
    family, statistics, totals = fit.family, fit.statistics, fit.model.totals
    if fit.errors or family.is_linear or not _is_unpenalised(fit) or statistics.exact:
        return None
    shapes = [
        predictor.name
        for predictor in family.predictors
        if predictor.spread and not family.models_zeros
    ]
    if shapes:
        needed, subject = _ROWS_FOR_A_SHAPE, listing(shapes)
    elif isinstance(family, ExponentialFamily) and family.estimates_dispersion:
        mean, subject = np.array([totals.average]), "the dispersion of so skewed a response"
        dispersion = statistics.dispersion * totals.observations / totals.weight
        with np.errstate(all="ignore"):
            (squared_skew,) = dispersion * family.variance_slope(mean) ** 2 / family.variance(mean)
        # The samples that mislead are those that understate the skew, so small ones get a margin.
        needed = max(min(5 * squared_skew, _ROWS_FOR_A_DISPERSION), 2 * squared_skew)
    else:
        return None
    if not statistics.nobs < needed * (statistics.coefficients + 1):
        return None
    remedy = "more data" if fit.absorbed else "lf.bayes_glm, whose intervals allow for that"
    message = (
        f"{counted(statistics.nobs, 'observation')} for "
        f"{counted(round(statistics.coefficients), 'coefficient')} are too few to estimate "
        f"{subject} well, so p-values tend to be too small and intervals too narrow. Try fewer "
        f"terms, or {remedy}."
    )
    return CheckResult("problem", message, statistics.nobs / max(statistics.coefficients, 1))


def _event_totals(fit: Fit) -> Floats:
    """The observations of each class, or else the events. Most fits know them without a pass."""
    kind, totals = fit.family.kind, fit.model.totals
    if fit.errors is None and kind.counts_events:
        events = round(totals.weight * totals.average, 6)
        return np.array([events] if kind.is_count else [totals.weight - events, events])
    return fit.fitted_rows().sum(_count_events)


def _count_events(rows: PredictionRows) -> Floats:
    """Count one chunk's observations in each class, or else its events."""
    fit, outcome = rows.fit, rows.batch.outcome
    copies = outcome.copies
    if fit.errors is None:
        copies = outcome.weigh(1.0)
    elif fit.family.kind.has_trials:  # these weights may be a sample's, which add no events
        whole = outcome.y * (1 - outcome.y) == 0
        trials = np.where(whole, 1.0, outcome.precision)
        copies = copies * (trials if outcome.trials is None else outcome.trials)
    if fit.family.classes(fit.design.response):
        return fit.family.class_shares(outcome) @ copies
    return np.array([copies @ (~is_censored(rows) if fit.family.takes_event else outcome.y)])
