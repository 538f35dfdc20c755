"""Checks that point to another family, or to a formula for the dispersion.

Each reports only a problem. None applies to robust standard errors, which rest on the mean alone.
"""

from functools import partial
from math import exp, log

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.display import number, p_clause
from linkfit.errors import counted
from linkfit.families import FAMILIES, Family
from linkfit.families.dispersion import DISPERSED
from linkfit.families.links import Probit
from linkfit.families.outcome import Outcome, is_fractional
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.inference.diagnostics.finding import LEVEL, CheckResult
from linkfit.inference.diagnostics.influence import is_censored, is_exact
from linkfit.messages import mention

_LEAST_SHARE = 0.02  # of the rows, that a model expects where none can be
_LEAST_DISPERSION_RATIO = 2  # between rows one SD either side of the average log-dispersion
_LEAST_HAZARD_SHAPE = 1.15  # the power of time in the cumulative hazard, or one over it
_LEAST_SKEWNESS = 0.2  # of the quantile residuals


def family_findings(fit: Fit) -> dict[str, CheckResult | None]:
    """Make all of these checks."""
    return {
        "missing_zeros": check_missing_zeros(fit),
        "impossible_values": check_range(fit),
        "unequal_dispersion": check_constant_dispersion(fit),
        "changing_hazard": check_hazard(fit),
        "skewed_residuals": check_skewness(fit),
    }


def check_missing_zeros(fit: Fit) -> CheckResult | None:
    """Report counts that have no zeros, where the model expects some."""
    family = fit.family
    if fit.errors or not family.kind.is_count or family.models_zeros or family.excludes_zero:
        return None

    def sums(rows: PredictionRows) -> Floats:
        outcome = rows.batch.outcome
        zeros = np.exp(family.log_likelihood(Outcome(0 * outcome.y), rows.eta(), 1.0))
        return np.nan_to_num([outcome.y == 0, zeros]) @ outcome.copies

    observed, expected = fit.fitted_rows().sum(sums)
    if observed or not _is_missed(fit, expected):
        return None
    message = (
        f"The data have no zeros, but the model expects {expected:,.0f}. If a zero is impossible, "
        f"use {family.remedies.no_zeros}."
    )
    return CheckResult("problem", message, expected, exp(-expected))


def check_range(fit: Fit) -> CheckResult | None:
    """Report a linear model that ignores the limits of proportions, or of amounts with zeros."""
    if fit.errors or not fit.is_linear or is_exact(fit):
        return None
    dispersion = fit.statistics.dispersion

    def sums(rows: PredictionRows) -> Floats:
        outcome, (mean,) = rows.batch.outcome, rows.eta()
        y, scale = outcome.y, np.sqrt(outcome.precision / dispersion)
        tails = np.nan_to_num(special.ndtr([-mean * scale, (mean - 1) * scale]))
        return np.array([y < 0, y == 0, y == 1, y > 1, is_fractional(y), *tails]) @ outcome.copies

    negative, zeros, ones, large, fractions, below, above = fit.fitted_rows().sum(sums)
    if negative or not fractions:
        return None
    if not large:
        expected, where = below + above, "outside 0 to 1"
        found, family = "is a proportion", "quasibinomial" if zeros or ones else "beta"
    elif _is_missed(fit, zeros):
        expected, where, family = below, "below 0", "tweedie"
        found = f"is an amount with {counted(zeros, 'exact zero')}"
    else:
        return None
    if not _is_missed(fit, expected):
        return None
    message = (
        f"The response {found}, but the model expects {expected:,.0f} of its values to be {where}. "
        f"Try {mention('family', family)}."
    )
    return CheckResult("problem", message, expected, exp(-expected))


def _is_missed(fit: Fit, expected: float) -> bool:
    """Whether seeing none of so many expected rows is both significant and large."""
    return expected > max(-log(LEVEL), _LEAST_SHARE * fit.statistics.nobs)


def check_hazard(fit: Fit) -> CheckResult | None:
    """Score-test a constant hazard against one that is a power of time."""
    family = fit.family
    wider = next((each for each in FAMILIES.values() if family.name in each.special_cases), None)
    if fit.errors or not (wider and family.takes_event) or family.link != wider().link:
        return None
    sums = fit.fitted_rows().sum(partial(_hazard_sums, wider()))
    (score, curvature), cross = sums[:2], sums[2:] @ fit.likelihood.covariance_factor()
    if not (information := curvature - cross @ cross) > 0:
        return None
    p_value, shape = special.chdtrc(1, score**2 / information), 1 - score / information
    if p_value >= LEVEL or 1 / _LEAST_HAZARD_SHAPE < shape < _LEAST_HAZARD_SHAPE:
        return None
    message = (
        f"The hazard {'rises' if shape > 1 else 'falls'} with time ({p_clause(p_value)}), but the "
        f"{family.name} family takes it to be constant. Try {family.remedies.poor_fit}."
    )
    return CheckResult("problem", message, shape, p_value)


def _hazard_sums(wider: Family, rows: PredictionRows) -> Floats:
    """The score and information for ``sigma`` at 1. Less the scores, the latter is definite."""
    weigh, eta = rows.batch.outcome.weigh, rows.eta()
    _, score, information = wider.derivatives(rows.batch.outcome, np.vstack([eta, 0 * eta]), 2)
    cross = rows.batch.transpose_times([weigh(information[0, 1] - score[0])])
    return np.append([weigh(score[1]).sum(), weigh(information[1, 1] - score[1]).sum()], cross)


def check_skewness(fit: Fit) -> CheckResult | None:
    """Test the quantile residuals of times for the skew that points to another family.

    The test is conservative, as censoring and estimation only make their third moment vary less.
    """
    remedies = fit.family.remedies
    if fit.errors or not (remedies.right_skew or remedies.left_skew):
        return None
    rows, total = fit.fitted_rows().sum(_skewness_sums)
    skewness, p_value = total / rows, special.chdtrc(1, total**2 / (6 * rows))
    tail, remedy = ("upper", remedies.right_skew) if total > 0 else ("lower", remedies.left_skew)
    if not (remedy and p_value < LEVEL and abs(skewness) >= _LEAST_SKEWNESS):
        return None
    message = (
        f"The response has a longer {tail} tail than the {fit.family.name} family allows: its "
        f"quantile residuals have a skewness of {number(skewness, 2)} ({p_clause(p_value)}). "
        f"Try {remedy}."
    )
    return CheckResult("problem", message, skewness, p_value)


def _skewness_sums(rows: PredictionRows) -> Floats:
    """Sum the weights and ``z**3 - 3 z``; for a censored time, its mean over all later times."""
    outcome, law = rows.batch.outcome, rows.fit.family.law(np.nan_to_num(rows.eta()), 1.0)
    z = special.ndtri(np.clip(law.at_most(outcome.y), 1e-15, 1 - 1e-15))
    later = (z**2 - 1) * -Probit().log_complement(z).slope
    cubes = np.where(is_censored(rows), later, z**3 - 3 * z)
    return np.array([outcome.weigh(1.0).sum(), outcome.weigh(cubes).sum()])


def check_constant_dispersion(fit: Fit) -> CheckResult | None:
    """Score-test each term as a predictor of the dispersion, with Bonferroni's correction.

    The rows' scores are very skewed, so their tails are first drawn in. The statistic is the
    smaller of Koenker's and its sandwich form, as either alone can raise false alarms.
    """
    family, terms = fit.family, fit.design.parts["mean"].terms
    if fit.errors or type(family) not in DISPERSED or family.settings or is_exact(fit):
        return None
    if not terms or fit.solution.separation:
        return None
    pooled, own = fit.fitted_rows().sum(_dispersion_sums)
    rows, means = pooled[0, 0], pooled[0] / pooled[0, 0]
    # The second is how fast the tamed score's mean follows the log-dispersion.
    variance, response = pooled[1, 1:3] / rows - means[1] * means[1:3]
    if not response > 0:
        return None
    centring = (np.eye(len(means)) - np.outer(means, np.eye(1, len(means))))[3:]
    score = centring @ pooled[1]
    variances = [centring @ each @ centring.T for each in (variance * pooled, own)]
    tests = []
    for term in (term for term in terms if not term.smooth):
        sizes = np.sqrt(variance * pooled.diagonal()[3:][term.columns]) + 1e-300
        blocks = (each[np.ix_(term.columns, term.columns)] for each in variances)
        (statistic, df), (robust, _) = (
            _quadratic_form(score[term.columns] / sizes, each / sizes / sizes[:, None])
            for each in blocks
        )
        ratio = exp(2 * (max(statistic - df, 0) * variance / rows) ** 0.5 / response)
        if df and ratio >= _LEAST_DISPERSION_RATIO:
            tests.append(
                (len(terms) * special.chdtrc(df, min(statistic, robust)), ratio, term.label)
            )
    if not tests or min(tests)[0] >= LEVEL:
        return None
    p_value, ratio, label = min(tests)
    message = (
        f"The spread of the response changes with {label} ({p_clause(p_value)}), by a factor of "
        f"about {number(ratio, 2)} in the dispersion, so standard errors and intervals may "
        f"mislead. Try {mention('dispersion', f'~ {label}')}."
    )
    return CheckResult("problem", message, ratio, p_value)


def _dispersion_sums(rows: PredictionRows) -> Floats:
    """Cross-products of 1, the tamed score, the score and the columns; also by the tamed square."""
    fit, batch, family, eta = rows.fit, rows.batch, rows.fit.family, rows.eta()
    if family.estimates_dispersion:
        family = DISPERSED[type(family)](family.link)
        eta = np.vstack([eta, np.full_like(eta, log(fit.statistics.dispersion))])
    copies = batch.outcome.copies
    score = batch.outcome.precision * family.derivatives(batch.outcome, eta, 1).score[1]
    score = np.where(copies > 0, score, 0.0)
    leading = np.array([np.ones(len(batch)), np.arcsinh(2 * score), score])
    matrix = type(batch.matrices[0])(batch.rows.parts["mean"])

    def products(weights: Floats) -> Floats:
        cross = np.array([matrix.transpose_times(weights * each) for each in leading])
        corner = leading * weights @ leading.T
        return np.block([[corner, cross], [cross.T, matrix.cross(weights, matrix)]])

    return np.array([products(copies), products(copies * leading[1] ** 2)])


def _quadratic_form(score: Floats, variance: Floats) -> tuple[float, int]:
    """A chi-squared statistic and its degrees of freedom, from a variance of size at most 1."""
    values, vectors = np.linalg.eigh(variance)
    kept = values > 1e-10
    return float((score @ vectors[:, kept]) ** 2 @ (1 / values[kept])), int(kept.sum())
