"""The variance components of a mixed model, and each group's estimated effects."""

from contextlib import suppress
from functools import partial
from math import nan

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.display import UntruncatedFrame
from linkfit.errors import ConvergenceError, NotApplicableError, OptionError, check_choice, listing
from linkfit.fitting.bootstrap import BootstrapDraws, summarise_refits
from linkfit.fitting.fit import Fit
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects
from linkfit.fitting.rubin import PooledValues
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.mixed.profile import PROFILE_WORK, component_intervals, profile_work
from linkfit.inference.posterior.draws import parameters_table
from linkfit.messages import Message, in_python

RESIDUAL = "Residual"


def random_of(fit: Fit, tool: str) -> RandomEffects:
    """The random effects of a fit, for a tool that needs them."""
    if fit.random is None:
        raise NotApplicableError(
            f"{tool} needs a mixed model, and this one has no random effects. Add a term such as "
            "(1 | group) to its formula."
        )
    return fit.random


def component_estimates(fit: Fit) -> pd.DataFrame:
    """The first four columns of `variance_components`, which take no time."""
    rows = []
    for effects in random_of(fit, "A table of variance components").groups:
        name, columns = effects.grouping.name, effects.grouping.columns
        rows += [(name, column, "sd", sd) for column, sd in zip(columns, effects.sds, strict=True)]
        for pair in effects.correlated_pairs:
            term = ", ".join(columns[j] for j in pair)
            rows.append((name, term, "correlation", effects.correlations[pair]))
    rows += [(RESIDUAL, "", "sd", fit.statistics.dispersion**0.5)] * fit.is_linear
    return pd.DataFrame(rows, columns=["group", "term", "kind", "estimate"])


def variance_components(fit: Fit, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
    """The sds and correlations with their intervals. See `Result.variance_components`."""
    methods = ["hdi"] if fit.can("posterior") else ["profile", "wald"]
    check_choice("interval method", method, [*methods, None])
    critical_value(level)
    table = component_estimates(fit)
    if fit.can("posterior"):
        columns, kind = _posterior_columns(fit, level), fit.uncertainty.terms.intervals
    else:
        ends, kind = fit.cached(
            ("components", level, method), partial(_intervals, fit, level, method, len(table))
        )
        columns = {"conf_low": ends[:, 0], "conf_high": ends[:, 1]}
    table = UntruncatedFrame.of(table.assign(**columns))
    table.attrs.update(
        level=level, intervals=kind, labels=dict(fit.design.labels), title="Variance components"
    )
    return table


def _posterior_columns(fit: Fit, level: float) -> dict[str, Floats]:
    """Summarise the components' draws. A linear model's sigma precedes them as a parameter."""
    first, count = len(fit.coefficients) + len(fit.constants), random_of(fit, "This").parameters
    rows = [*range(first, first + count), *[first - 1] * fit.is_linear]
    table = parameters_table(fit, level).iloc[rows]
    names = "estimate", "conf_low", "conf_high", "r_hat", "ess_bulk"
    return {name: table[name].to_numpy() for name in names}


def _intervals(fit: Fit, level: float, method: str | None, count: int) -> tuple[Floats, str]:
    if fit.fits:
        if method == "profile":
            fit.require("likelihood ratios", "A profile interval", "Leave method out.")
        return _pooled_intervals(fit, level), "Wald, pooled by Rubin's rules"
    profile = partial(
        fit.cached, ("component profile", level), partial(component_intervals, fit, level)
    )
    if method is None and isinstance(draws := fit.uncertainty, BootstrapDraws):
        drawn = draws.resampling.components[draws.resampling.succeeded].T
        _, _, *ends = summarise_refits(drawn[:, 0], drawn, level)
        return np.column_stack(ends), str(draws.terms.intervals)
    if method == "profile":
        return profile(), "profile-likelihood"
    if method == "wald":
        return _wald_intervals(fit, level), "Wald"
    exact = in_python("variance_components(method='profile')")
    reason = f"the model is large; {exact} gives profile ones"
    if profile_work(fit, count) <= PROFILE_WORK:
        reason = "the likelihood is too irregular to be profiled"
        with suppress(ConvergenceError):
            return profile(), "profile-likelihood"
    return _wald_intervals(fit, level), Message.of(f"Wald ({reason})")


@np.errstate(all="ignore")
def _pooled_intervals(fit: Fit, level: float) -> Floats:
    """Pool the tables' Wald intervals on their own scales. If any has none, there is none."""
    pooled = component_estimates(fit)
    is_sd = (pooled["kind"] == "sd").to_numpy()

    def transformed(values: "pd.Series[float]") -> Floats:
        return np.where(is_sd, np.log(values), np.arctanh(values))

    tables = [variance_components(each, method="wald") for each in fit.fits]
    centres, highs = (
        np.array([transformed(t[n]) for t in tables]) for n in ("estimate", "conf_high")
    )
    found = PooledValues.of(centres, (highs - centres) / critical_value(0.95))
    ends = found._replace(estimate=transformed(pooled["estimate"])).with_intervals(level)[2:]
    return np.where(is_sd, np.exp(ends), np.tanh(ends)).T


@np.errstate(all="ignore")
def _wald_intervals(fit: Fit, level: float) -> Floats:
    """Wald intervals for the log of each sd, and Fisher's z of each correlation.

    A component on its boundary has none.
    """
    random, z = (
        random_of(fit, "A table of variance components"),
        critical_value(level) * np.array([-1, 1]),
    )
    maximum, ends = random.likelihood, []
    structure = maximum.likelihood.structure
    root = maximum.root[-structure.size :]
    for effects, basis, own in zip(random.groups, structure.bases, structure.slices, strict=True):
        units, correlations = effects.user_factor / effects.sds[:, None], effects.correlations
        # How each effect's row of the factor moves, relative to its length.
        moves = (
            np.einsum("ij,ajk,ar->ikr", effects.transform, basis, root[own])
            / effects.sds[:, None, None]
        )
        stretches = np.einsum("ik,ikr->ir", units, moves)
        spreads = np.where(effects.sds > 0, np.linalg.norm(stretches, axis=1), nan)
        ends += list(effects.sds[:, None] * np.exp(spreads[:, None] * z))
        for j, i in effects.correlated_pairs:
            rho = correlations[j, i]
            slope = units[j] @ moves[i] + units[i] @ moves[j] - rho * (stretches[j] + stretches[i])
            spread = np.linalg.norm(slope) / (1 - rho**2) if abs(rho) < 1 - 1e-13 else nan
            ends.append(np.tanh(np.arctanh(rho) + spread * z))
    if fit.is_linear:
        ends.append(np.exp((maximum.point[0] + np.linalg.norm(maximum.root[0]) * z) / 2))
    return np.array(ends)


def effects_of(fit: Fit, group: str | None) -> GroupEffects:
    """Find a grouping by its name, which may be left out if there is only one."""
    groups = {
        each.grouping.name: each for each in random_of(fit, "A table of random effects").groups
    }
    if group is None and len(groups) > 1:
        names = listing(map(repr, groups), conjunction="or")
        raise OptionError(f"The model has several groupings. Name one: {names}.")
    if group is None:
        return next(iter(groups.values()))
    check_choice("grouping", group, list(groups))
    return groups[group]


def random_effects(fit: Fit, group: str | None = None) -> pd.DataFrame:
    """Each level's conditional modes. See `Result.random_effects`."""
    effects = effects_of(fit, group)
    grouping, (modes, errors) = effects.grouping, effects.user_modes()
    table = pd.DataFrame(
        {
            "level": grouping.levels * len(modes),
            "term": [column for column in grouping.columns for _ in range(grouping.size)],
            "estimate": modes.ravel(),
            "std_error": errors.ravel(),
        }
    )
    title = f"Random effects for {grouping.name}"
    table.attrs.update(labels=dict(fit.design.labels), title=title, grouping=grouping.name)
    table.attrs["posterior"] = fit.can("posterior")
    return table
