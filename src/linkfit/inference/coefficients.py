"""Coefficient tables: estimates, tests and confidence intervals.

Intervals are by profile likelihood where the fit has a likelihood, and otherwise Wald's. Where a
Wald test contradicts a profile interval, `consistent_tidy` gives likelihood-ratio tests.
"""

from contextlib import suppress
from functools import partial
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.errors import ConvergenceError, NotApplicableError, check_choice
from linkfit.families import Predictor
from linkfit.fitting.fit import Fit, any_table
from linkfit.fitting.statistics import is_binary
from linkfit.fitting.uncertainty import NormalApproximation, Uncertainty, critical_value
from linkfit.inference.profile import OF_ROWS, Profiler, finite_signed_roots
from linkfit.messages import Message, in_python

SAVED_LEVEL = 0.95

LIKELIHOOD_RATIO = "likelihood ratio"
_METHODS = "profile", "wald", None
_RATIO_COLUMNS = ("estimate", "conf_low", "conf_high")


class Intervals(NamedTuple):
    """The lower and upper limits for each coefficient, and the name of the method."""

    ends: Floats
    method: str


def intervals(fit: Fit, level: float, method: str | None = None) -> Intervals:
    """Compute confidence intervals: by default, by profile likelihood if the fit allows it."""
    if method in ("profile", "wald"):
        instead = f"Leave method out, for {fit.uncertainty.terms.adjective} intervals."
        fit.require("tests", f"A {method} interval".replace("wald", "Wald"), instead)
    check_choice("interval method", method, ["hdi", None] if fit.can("posterior") else _METHODS)
    if fit.sample and method != "profile":
        return _from_uncertainty(fit, fit.normal if method == "wald" else fit.sample, level)
    if method == "profile" and fit.absorbed and not fit.is_linear:
        fit.require("maximum", "A profile interval", "Leave method out, for Wald intervals.")
    if method == "profile" and fit.fits:
        fit.require("likelihood ratios", "A profile interval", "Leave method out.")
    if method == "profile" and not fit.rests_on_likelihood:
        if fit.sample:
            fit.estimator.refuse("likelihood ratios", "A profile interval")
        raise NotApplicableError(
            "Profile intervals need a likelihood, and a fit with a quasi family, a prior, smooths "
            "or robust standard errors is not based on a likelihood alone. Use method='wald'."
        )
    if (method != "wald" and _has_profile(fit)) or (method == "profile" and fit.random):
        kind = "penalised " * fit.estimator.reduces_bias + "profile-likelihood"
        return Intervals(_profile(fit, level), kind)
    if fit.random and not (fit.is_linear or fit.fits):  # its own df are for tables
        return _from_uncertainty(fit, NormalApproximation(fit.parameters, fit.normal.root), level)
    return _from_uncertainty(fit, fit.uncertainty, level)


def _from_uncertainty(fit: Fit, uncertainty: Uncertainty, level: float) -> Intervals:
    estimates = fit.coefficients.estimates(uncertainty, level)
    kind = uncertainty.terms.intervals or ("t" if uncertainty.interval_df < np.inf else "Wald")
    return Intervals(np.column_stack([estimates.conf_low, estimates.conf_high]), kind)


def tidy(fit: Fit, level: float) -> pd.DataFrame:
    """One row for each coefficient. Its ``attrs`` name the kinds of "intervals" and "tests"."""
    critical_value(level)
    if fit.can("posterior"):
        return _table_of_draws(fit, level)
    table = fit.cached(("tidy", level), partial(_build_table, fit, level)).copy()
    table.attrs = table_attributes(fit, level) | table.attrs
    return table


def profile_to_save(fit: Fit) -> Floats | None:
    """The 95% profile intervals, if they are known already or would not take long to find."""
    if not _has_profile(fit):
        return None
    if _profiler(fit).is_quick_to_save(fit) or fit.is_cached(("profile", SAVED_LEVEL)):
        with suppress(ConvergenceError):
            return _profile(fit, SAVED_LEVEL)
    return None


def _build_table(fit: Fit, level: float) -> pd.DataFrame:
    """Build the table of `tidy`, with Wald intervals if profiling is too slow or fails."""
    estimate, std_error, _, _ = fit.coefficients.estimates(fit.uncertainty)
    with np.errstate(all="ignore"):
        statistic, tests = estimate / (np.nan if fit.statistics.exact else std_error), "Wald"
    found, reason = None, f"the model is large; {in_python('confint()')} gives profile ones"
    if fit.uncertainty.own_df:
        found = _from_uncertainty(fit, fit.uncertainty, level)
    elif not _has_profile(fit) or is_quick_to_profile(fit):
        try:
            found = intervals(fit, level)
            if fit.estimator.reduces_bias and _has_profile(fit):
                statistic = finite_signed_roots(fit)
                tests = "penalised likelihood ratio, with z its signed root"
        except ConvergenceError:
            reason = "the likelihood is too irregular to be profiled"
    found = found or Intervals(intervals(fit, level, "wald").ends, Message.of(f"Wald ({reason})"))
    table = pd.DataFrame(
        {
            "term": fit.coefficients.names,
            "estimate": estimate,
            "std_error": std_error,
            **fit.normal.tests(fit.coefficients.quantity, statistic),
            "conf_low": found.ends[:, 0],
            "conf_high": found.ends[:, 1],
        }
    )
    table.attrs.update(intervals=found.method, tests=fit.uncertainty.terms.tests or tests)
    return table


def _table_of_draws(fit: Fit, level: float) -> pd.DataFrame:
    """`tidy` for a posterior, which gives no tests."""
    coefficients, uncertainty = fit.coefficients, fit.uncertainty
    estimate, std_error, low, high = coefficients.estimates(uncertainty, level)
    columns = {"estimate": estimate, "std_error": std_error, "conf_low": low, "conf_high": high}
    table = pd.DataFrame({"term": coefficients.names, **columns, **fit.coefficient_diagnostics()})
    table.attrs.update(table_attributes(fit, level), exponentiated=False)
    return table


def table_attributes(fit: Fit, level: float) -> dict[str, object]:
    """The ``attrs`` of a table of estimates: its level, labels, standard errors and intervals."""
    found = {"level": level, "labels": dict(fit.design.labels), **fit.random_attributes}
    found |= {"errors": str(fit.errors)} if fit.errors else {}
    kind = fit.uncertainty.terms.intervals
    return found | ({"intervals": kind} if kind else {})


def exponentiate_table(table: pd.DataFrame) -> pd.DataFrame:
    """Exponentiate a table's estimates and confidence limits."""
    with np.errstate(over="ignore"):
        table = table.assign(**{name: np.exp(table[name]) for name in _RATIO_COLUMNS})
    table.attrs["exponentiated"] = True
    return table


def _profiler(fit: Fit) -> Profiler:
    if not fit.random:
        return OF_ROWS
    from linkfit.inference.mixed.profile import MARGINAL

    return MARGINAL


def is_quick_to_profile(fit: Fit) -> bool:
    """Whether a table can afford to refit the model for each of its intervals or tests."""
    return _profiler(fit).is_quick(fit)


def _profile(fit: Fit, level: float) -> Floats:
    critical_value(level)
    return fit.cached(("profile", level), partial(_profiler(fit).intervals, fit, level)).copy()


def _has_profile(fit: Fit) -> bool:
    """Whether intervals need profiling. A linear model's t interval is already the profile one."""
    return fit.rests_on_likelihood and not (fit.is_linear or fit.absorbed)


def consistent_tidy(fit: Fit, level: float, *, likelihood_ratios: bool = False) -> pd.DataFrame:
    """`tidy`, with tests that agree with its intervals.

    If the two disagree for any coefficient, or with ``likelihood_ratios``, all have
    likelihood-ratio tests, of which the statistic is the signed root. A file from before those were
    saved has only the disputed tests left out.
    """
    table, disagree = tidy(fit, level), find_disagreements(fit, level)
    if not (disagree.any() or likelihood_ratios):
        return table
    if (roots := _signed_roots(fit)) is None:
        table.attrs["withheld"] = bool(table["p_value"][disagree].notna().any())
        table.loc[disagree, ["statistic", "p_value"]] = nan
        return table
    table["statistic"], table["p_value"] = roots, fit.uncertainty.p_value(roots)
    table.attrs["tests"] = LIKELIHOOD_RATIO
    return table


def find_disagreements(fit: Fit, level: float) -> Booleans:
    """Flag the coefficients whose Wald test and profile interval disagree about rejecting 0.

    They are compared at this level and at 95%, so that a test that is unreliable at the usual level
    is not shown at another. An infinite or boundary estimate has no Wald test, which counts as not
    rejecting.
    """
    found = np.zeros(len(fit.coefficients), dtype=bool)
    for each in dict.fromkeys([level, SAVED_LEVEL]):
        table = tidy(fit, each)
        if table.attrs.get("tests") != "Wald" or "profile" not in _method(table):
            break
        low, high, p = (table[name].to_numpy() for name in ("conf_low", "conf_high", "p_value"))
        found |= ~np.isnan(low) & (((low > 0) | (high < 0)) != (p < 1 - each))
    return found


def roots_to_save(fit: Fit) -> Floats | None:
    """The signed roots of the likelihood-ratio statistics, if a table at 95% needs them."""
    return _signed_roots(fit) if find_disagreements(fit, SAVED_LEVEL).any() else None


def _method(table: pd.DataFrame) -> str:
    """The kind of intervals, without the reason for it."""
    return str(table.attrs["intervals"]).partition(" (")[0]


def _signed_roots(fit: Fit) -> Floats | None:
    return fit.cached("signed roots", partial(_profiler(fit).signed_roots, fit))


def overall_f(fit: Fit) -> tuple[float, int, float] | None:
    """The overall F test of a linear model: statistic, numerator df and p-value; otherwise None."""
    if not (fit.is_linear and fit.rests_on_likelihood and fit.has_independent_rows):
        return None
    full, null = fit.statistics, fit.statistics.null
    df = round(null.df_resid - full.df_resid)
    if df <= 0 or full.exact:
        return None
    statistic = max(null.deviance - full.deviance, 0) / df / full.dispersion
    return statistic, df, float(special.fdtrc(df, full.df_resid, statistic))


def estimates_risks(fit: Fit) -> bool:
    """Whether a family for counts was fitted to a 0/1 response. With an offset, that is a rate."""
    if not fit.family.models_rates or fit.design.parts["mean"].has_offset:
        return False
    fit = any_table(fit)
    plausible = 0 < fit.model.totals.average <= 1
    return plausible and fit.cached("binary", lambda: is_binary(fit.model))


def ratio_of(fit: Fit, predictor: Predictor) -> str | None:
    """The name of a predictor's exponentiated coefficients, such as "odds ratio", or None."""
    if predictor.ratio == "rate ratio" and estimates_risks(fit):
        return "risk ratio"
    return predictor.ratio
