"""Whether the response varies more than a family with a fixed dispersion allows."""

from math import pi

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.design.blocks import Rows
from linkfit.display import number, p_clause
from linkfit.families import Poisson
from linkfit.families.links import product
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.statistics import is_binary
from linkfit.inference.diagnostics.deletion import censored
from linkfit.inference.diagnostics.finding import LEVEL, Finding, upper_tail

_LEAST_OVERDISPERSION = 1.1  # a variance this much too small makes standard errors 5% too small
_EVIDENT, _EVIDENT_LEVEL = 1.25, 0.001

_REMEDIES = {
    "poisson": "family='negative_binomial' or 'quasipoisson'",
    "binomial": "family='quasibinomial'",
    "zero_inflated_poisson": "family='zero_inflated_negative_binomial'",
    "hurdle_poisson": "family='hurdle_negative_binomial'",
}


def overdispersion(fit: Fit) -> Finding | None:
    """The check, or None if the family estimates its own spread or has no variance."""
    family = fit.family
    shaped = family.support == "counts" and any(p.part is None for p in family.predictors)
    if family.estimates_dispersion or shaped or family.support == "classes":
        return None
    if fit.errors:
        return Finding("skipped", "The standard errors do not rely on the family's variance.")
    if family.support == "trials" and not _grouped(fit):
        return Finding("skipped", "A response of single trials cannot show it.")
    classical = family.support == "trials" or isinstance(family, Poisson)
    terms = _score_terms if classical else _normal_score_terms
    # A weight may stand for copies or for importance. Taken as the latter, it raises no alarm.
    rows, weight, squares, excess, expected, variance, third = fit.fitted_rows().sum(terms)
    left = 1 - fit.statistics.coefficients / rows
    if not (left > 0 and variance > 0):
        return Finding("skipped", "There are too few rows to measure the variance.")
    ratio = squares / weight / left
    p_value = upper_tail(excess + (1 - left) * expected, left * variance, left * third)
    if p_value < LEVEL and ratio >= _LEAST_OVERDISPERSION:
        return Finding("problem", _sentence(fit, ratio, f" ({p_clause(p_value)})"), ratio, p_value)
    message = f"The variance is {number(ratio, 3)} times the family's ({p_clause(p_value)})."
    return Finding("ok", message, ratio, p_value)


def evident_overdispersion(fit: Fit) -> Finding | None:
    """Overdispersion that Pearson's statistic and the deviance both show, if there is any.

    Sparse counts can inflate either one of them, but seldom both.
    """
    statistics, totals, family = fit.statistics, fit.model.totals, fit.family
    if family.name not in ("poisson", "binomial") or fit.errors or statistics.df_resid <= 0:
        return None
    weight = totals.weight / totals.observations if family.support == "counts" else 1.0
    pearson, deviance = statistics.pearson / weight, statistics.deviance / weight
    ratio = pearson / statistics.df_resid
    p_value = special.chdtrc(statistics.df_resid, min(pearson, deviance))
    if not (ratio >= _EVIDENT and p_value < _EVIDENT_LEVEL):
        return None
    if family.support == "trials" and not _grouped(fit):
        return None
    return Finding("problem", _sentence(fit, ratio, ""), ratio, p_value)


def _sentence(fit: Fit, ratio: float, evidence: str) -> str:
    remedy = _REMEDIES.get(fit.family.name, "robust errors, with vcov='HC0'")
    remedy += ", without Firth's correction" * (fit.method == "firth")
    return (
        f"The response is overdispersed: its variance is {number(ratio, 3)} times what the "
        f"{fit.family.name} family allows{evidence}, so the standard errors are too small. "
        f"Try {remedy}."
    )


def _grouped(fit: Fit) -> bool:
    """Whether rows hold several trials. Weights on a 0/1 response may be mere counts of rows."""
    model = fit.model
    if fit.design.response.width == 1:
        return not is_binary(model)

    def several(rows: Rows) -> bool:
        trials = model.family.outcome_of(rows).trials
        return trials is not None and bool((trials > 1).any())

    return any(model.rows.each(several))


def _score_terms(placed: Placed) -> Floats:
    """The score for a random effect in each row (Dean, 1992), with its exact cumulants.

    Poisson counts are the limit of many trials, each with a small chance. Each row's score is
    divided by 1 + its variance, so that neither the largest means nor the smallest decide all.
    """
    family, outcome, eta = placed.fit.family, placed.batch.outcome, placed.eta()
    mean, trials = family.mean(eta), np.ones(len(placed.batch))
    chance, single = np.zeros_like(mean), np.zeros_like(mean)
    if family.support == "trials":
        trials = trials * (outcome.precision if outcome.trials is None else outcome.trials)
        chance, single = mean, np.minimum(1 / trials, 1)
    error, variance = trials * (outcome.y - mean), trials * family.variance_at(eta)
    pairs = variance * (1 - single)
    third = 4 * variance * pairs * ((1 - 2 * chance) ** 2 + 2 * variance * (1 - 2 * single))
    return _totals(
        placed,
        outcome.precision / trials,
        trials * family.pearson(outcome, eta) ** 2,
        (error**2 - variance - (1 - 2 * chance) * error) / (1 + variance),
        pairs / (1 + variance),
        2 * variance * pairs / (1 + variance) ** 2,
        third / (1 + variance) ** 3,
    )


def _normal_score_terms(placed: Placed) -> Floats:
    """For any other law: the squared quantile residual of each positive response.

    Averaged over the interval that a count or a censored time leaves it, the square has a mean
    of 1 and varies less than a chi-squared variable does, with no need of random numbers.
    """
    outcome, eta = placed.batch.outcome, np.nan_to_num(placed.eta())
    law = placed.fit.family.law(eta, 1.0)
    ends = law.below(outcome.y), np.where(censored(placed), 1.0, law.at_most(outcome.y))
    low, high = np.clip(1 - (1 - np.array(ends)) / (1 - law.at_most(0.0)), 1e-15, 1 - 1e-15)
    lower, upper = special.ndtri([low, high])
    moment = (lower * np.exp(-(lower**2) / 2) - upper * np.exp(-(upper**2) / 2)) / (2 * pi) ** 0.5
    square = np.where(upper - lower > 1e-3, 1 + moment / (high - low), upper**2)
    weight = np.where(outcome.y > 0, outcome.precision, 0.0)
    return _totals(placed, weight, square, square - 1, 1.0, 2.0, 8.0)


def _totals(placed: Placed, weight: Floats, *terms: Floats | float) -> Floats:
    """Rows, weight, squared residuals, score, its bias for a hat of 1, and its two cumulants."""
    copies = placed.batch.outcome.copies
    weight = np.where(copies > 0, weight, 0.0)
    powers = zip((1, 1, 1, 2, 3), terms, strict=True)
    return (
        np.array([weight > 0, weight, *(product(weight**k, term) for k, term in powers)]) @ copies
    )
