"""The statistics that go under a fit's estimates: those of every fit, and those it declares."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from linkfit import formatting
from linkfit.errors import ConvergenceError, DataError, NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import NamedStatistic
from linkfit.inference.describe.events import count_events
from linkfit.inference.metrics.r2 import default_kind, r2
from linkfit.inference.mixed.explained import icc
from linkfit.present.labels import CROSS, Labels
from linkfit.present.mixed import group_statistics
from linkfit.present.tables.layout import TableCell, number_cell

SAMPLE_SIZES = ("absorbed", "nobs", "trials", "events", "groups")

RESTRICTED = " (REML)"
"""What follows the label of a statistic of the restricted likelihood."""

_R_SQUARED = {
    "tjur": "R² (Tjur)",
    "nagelkerke": "R² (Nagelkerke)",
    "deviance": "R² (deviance)",
    "cox_snell": "R² (Cox-Snell)",
}


class StatisticCell(NamedTuple):
    """A statistic as a table shows it."""

    key: str
    label: str
    cell: TableCell


def statistic_keys(fits: Sequence[Fit], *, default: bool) -> list[str]:
    """The names of the statistics that these fits show by default, or of all that they can."""
    declared = [each.key for fit in fits for each in fit.declared_statistics()]
    is_mixed = any(fit.random for fit in fits)
    of_groups = ["groups", "variance", "residual_variance", "correlation", "icc"] * is_mixed
    absorbs = any(fit.absorbed for fit in fits)
    usual = [*["absorbed"] * absorbs, "nobs", "trials", *of_groups, *declared, "r2"]
    usual += [*["within_r2"] * absorbs, "aic"]
    return list(dict.fromkeys(usual if default else [*usual, *["sd"] * is_mixed, *_STATISTICS]))


def statistic_cells(labels: Labels, keys: Sequence[str]) -> Iterator[StatisticCell]:
    """Compute those of the named statistics that the fit has."""
    fit = labels.fit
    declared = [*fit.declared_statistics(), *group_statistics(labels)]
    for key in keys:
        for grouping in fit.design.absorbed if key == "absorbed" and fit.absorbed else ():
            name = CROSS.join(map(labels.variable, grouping.keys))
            yield StatisticCell(key, f"Fixed effects: {name}", TableCell("yes", aligned=False))
        found = [each for each in declared if each.key == key]
        if not found and key in _STATISTICS:
            with suppress(ConvergenceError, DataError, NotApplicableError):
                found = [NamedStatistic(key, *each) for each in _STATISTICS[key](fit)]
        for each in found:
            if (cell := number_cell(each.value, _formatter(each.decimals))).text:
                yield StatisticCell(key, each.label, cell)


_Found = Iterator[tuple[str, float, int | None]]
"""The label, value and decimals of a statistic, if the fit has it."""


def _observations(fit: Fit) -> _Found:
    yield "Observations", fit.statistics.nobs, 0


def _trials(fit: Fit) -> _Found:
    grouped = fit.family.kind.has_trials and not fit.statistics.is_survey
    if grouped and (trials := fit.model.totals.weight) != fit.statistics.nobs:
        yield "Trials", trials, 0


def _events(fit: Fit) -> _Found:
    yield "Events", count_events(fit).total.events, 0


def _r_squared(fit: Fit) -> _Found:
    if fit.random:
        yield from ((f"R² ({kind})", r2(fit, kind), 3) for kind in ("marginal", "conditional"))
    else:
        yield "R²" if fit.is_linear else _R_SQUARED[default_kind(fit)], r2(fit), 3


def _adjusted_r_squared(fit: Fit) -> _Found:
    if fit.is_linear:
        yield "Adjusted R²", r2(fit, "adjusted"), 3


def _within_r_squared(fit: Fit) -> _Found:
    yield "Within R²" if fit.is_linear else "Within R² (deviance)", r2(fit, "within"), 3


def _residual_sd(fit: Fit) -> _Found:
    if fit.is_linear:
        yield "Residual SD", fit.statistics.dispersion**0.5, None


def _residual_variance(fit: Fit) -> _Found:
    if fit.is_linear:
        yield "Residual variance", fit.statistics.dispersion, None


def _icc(fit: Fit) -> _Found:
    yield "ICC", icc(fit), 3


def _of_likelihood(
    name: str, label: str, decimals: int, *, is_residual: bool = False
) -> Callable[[Fit], _Found]:
    def find(fit: Fit) -> _Found:
        if fit.has_residual_deviance if is_residual else fit.can("deviance"):
            restricted = RESTRICTED * fit.estimator.is_restricted
            conditional = " (conditional)" * fit.estimator.is_conditional
            yield label + restricted + conditional, getattr(fit.statistics, name), decimals

    return find


_STATISTICS: dict[str, Callable[[Fit], _Found]] = {
    "nobs": _observations,
    "trials": _trials,
    "events": _events,
    "r2": _r_squared,
    "adjusted_r2": _adjusted_r_squared,
    "within_r2": _within_r_squared,
    "sigma": _residual_sd,
    "residual_variance": _residual_variance,
    "icc": _icc,
    "aic": _of_likelihood("aic", "AIC", 1),
    "bic": _of_likelihood("bic", "BIC", 1),
    "loglik": _of_likelihood("loglik", "Log-likelihood", 1),
    "deviance": _of_likelihood("deviance", "Deviance", 1, is_residual=True),
    "df_resid": _of_likelihood("df_resid", "Residual df", 0, is_residual=True),
}


def _formatter(decimals: int | None) -> Callable[[float], str]:
    if decimals is None:
        return formatting.estimate
    if decimals == 0:
        return formatting.count
    # Round first, so that rounding error around 0 is not shown in scientific notation.
    return lambda value: formatting.fixed(round(value, decimals), decimals)
