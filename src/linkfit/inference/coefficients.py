"""Tables of coefficients: their tests and intervals."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import ConvergenceError, NotApplicableError, check_choice
from linkfit.fitting.fit import Fit
from linkfit.inference.profile import profile_intervals, signed_roots

PROFILE_LIMIT = 20_000_000
"""Past this `_profile_cost`, tables give Wald intervals. Profiling then takes seconds."""

_ON_THE_SCALE = ("estimate", "conf_low", "conf_high")


class Intervals(NamedTuple):
    """The two ends of each coefficient's interval, and how they were found, in words."""

    ends: Floats
    method: str


def intervals(fit: Fit, level: float, method: str | None = None) -> Intervals:
    """Intervals by the method asked for; by default, by profile where a likelihood backs it."""
    check_choice("interval method", method, ["profile", "wald", None])
    if method == "profile" and not fit.rests_on_likelihood:
        raise NotApplicableError(
            "Profile intervals need a likelihood, and a fit with a quasi family, a prior or robust "
            "errors does not rest on one alone. Use method='wald'."
        )
    if method != "wald" and _has_profile(fit):
        kind = "penalised profile-likelihood" if fit.method == "firth" else "profile-likelihood"
        return Intervals(profile_intervals(fit, level), kind)
    estimates = fit.coefficients.estimates(fit.uncertainty, level)
    kind = "t" if np.isfinite(fit.uncertainty.interval_df) else "Wald"
    return Intervals(np.column_stack([estimates.conf_low, estimates.conf_high]), kind)


def tidy(fit: Fit, level: float) -> pd.DataFrame:
    """One row for each coefficient. Its ``attrs`` name the kinds of "intervals" and "tests"."""
    estimate, error, _, _ = fit.coefficients.estimates(fit.uncertainty)
    with np.errstate(all="ignore"):
        statistic, tests = estimate / (np.nan if fit.statistics.exact else error), "Wald"
    found, obstacle = None, "the model is large; confint() gives profile ones"
    if not _has_profile(fit) or _profile_cost(fit) <= PROFILE_LIMIT:
        try:
            found = intervals(fit, level)
            if fit.method == "firth" and _has_profile(fit):
                statistic, tests = (
                    signed_roots(fit),
                    "penalised likelihood ratio, with z its signed root",
                )
        except ConvergenceError:
            obstacle = "the likelihood is too irregular to be profiled"
    found = found or Intervals(intervals(fit, level, "wald").ends, f"Wald ({obstacle})")
    table = pd.DataFrame(
        {
            "term": fit.coefficients.names,
            "estimate": estimate,
            "std_error": error,
            "statistic": statistic,
            "p_value": fit.uncertainty.p_value(statistic),
            "conf_low": found.ends[:, 0],
            "conf_high": found.ends[:, 1],
        }
    )
    table.attrs.update(intervals=found.method, tests=tests)
    return table


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """The table with ratios for its estimates and intervals."""
    with np.errstate(over="ignore"):
        return table.assign(**{name: np.exp(table[name]) for name in _ON_THE_SCALE})


def _profile_cost(fit: Fit) -> float:
    """Each coefficient takes some passes over the rows: many more on a boundary or in a limit."""
    size, hardship = fit.layout.size, 20 if fit.maximum.edge or fit.maximum.limit else 1
    return fit.design.rows_used * size * (size + 40) * hardship


def _has_profile(fit: Fit) -> bool:
    """For a linear model, the t interval is the profile interval, with no search."""
    return fit.rests_on_likelihood and not fit.is_linear
