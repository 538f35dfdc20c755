"""One fit from the fits of several completed tables.

The pooled fit has the first table's working parameters, to which the others' are converted. So
anything linear in the coefficients is pooled with no more code. It has no rows of its own: a tool
that needs some either works through `Fit.fits`, or is refused when it tries to read them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf, nan
from typing import Any, NoReturn

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.engine.objective import RowLikelihood
from linkfit.errors import NotApplicableError
from linkfit.fitting.absorbed.effects import AbsorbedEffects
from linkfit.fitting.estimators import Estimator
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import Solution
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects
from linkfit.fitting.model import ResponseTotals
from linkfit.fitting.refit import working_parameters
from linkfit.fitting.rubin import BarnardRubinDf, joined_root, pool_vectors
from linkfit.fitting.statistics import NullDeviance, StoredStatistics
from linkfit.fitting.uncertainty import NormalApproximation
from linkfit.messages import in_python

_LIMITATION = "This fit pools those of several completed tables, and has no one set of rows."
_INSTEAD = f"Apply it to the fit of each table, such as {in_python('m.fits[0]')}."


@dataclass(frozen=True)
class PooledStatistics(StoredStatistics):
    """Means over the tables. Their likelihoods treat imputed values as data, so are not pooled."""

    null: NullDeviance = field(default_factory=lambda: NullDeviance(nan, nan))


@dataclass(frozen=True)
class _PooledEffects(RandomEffects):
    """Random effects with the mean covariance and modes of the tables' own."""

    joint_root: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def likelihood(self) -> NoReturn:
        _refuse_rows()


def pool_fits(fits: Sequence[Fit], *, large_sample: bool = False) -> dict[str, Any]:
    """The fields of the `Fit` that pools these, which have the same columns and finite estimates.

    With ``large_sample``, a complete table is taken to have infinite degrees of freedom.
    """
    first = fits[0]
    maps = [working_parameters(first.layout, fit.layout.transform) for fit in fits]
    centre, within, between = pool_vectors(
        [each @ fit.parameters for each, fit in zip(maps, fits, strict=True)],
        [each @ fit.normal.root for each, fit in zip(maps, fits, strict=True)],
    )
    most = min(first.statistics.df_resid, first.normal.test_df)
    complete = inf if large_sample else first.normal.own_df or float(most)
    rows: Source[Any] = Source([_refuse_rows])
    totals = np.mean([list(vars(fit.model.totals).values()) for fit in fits], axis=0)
    model = replace(first.model, data=rows, rows=rows, totals=ResponseTotals(*totals.tolist()))
    absorbed = _pool_absorbed(fits)
    layout = replace(first.layout, within=absorbed.within if absorbed else None)
    solution = Solution(model, layout, RowLikelihood(first.family, rows, first.scale), centre)
    shared = "design_df", "nobs", "df_resid", "coefficients", "parameters"
    statistics = {name: getattr(first.statistics, name) for name in shared}
    for name in "pearson", "dispersion":
        statistics[name] = float(np.mean([getattr(fit.statistics, name) for fit in fits]))
    own_df = BarnardRubinDf(within, between, complete)
    return {
        "solution": solution,
        "coefficients": first.coefficients,
        "uncertainty": NormalApproximation(
            centre, joined_root([within, between]), most, most, own_df
        ),
        "statistics": PooledStatistics(
            solution, **statistics, exact=all(fit.statistics.exact for fit in fits)
        ),
        "estimator": _pooled_estimator(first.estimator),
        "random": _pool_effects(fits, maps) if first.random else None,
        "absorbed": absorbed,
        "fits": tuple(fits),
    }


def _refuse_rows() -> NoReturn:
    raise NotApplicableError(f"This needs the rows that were fitted. {_LIMITATION} {_INSTEAD}")


def _pooled_estimator(own: Estimator) -> Estimator:
    lost = {"maximum", "likelihood ratios", "information criteria"}
    compare_by = f"Test nested models with {in_python('lf.anova')}."
    pooled = replace(own, capabilities=own.capabilities - lost, compare_by=compare_by)
    if own.is_conditional:  # then no table's own fit has what is refused either
        return replace(pooled, limitation=f"{own.limitation} {_LIMITATION}")
    return replace(
        pooled, limitation=_LIMITATION, instead=_INSTEAD, without_maximum="a fit to one table"
    )


def _pool_absorbed(fits: Sequence[Fit]) -> AbsorbedEffects | None:
    """Absorbed effects that, beside the pooled slopes, are the mean of the tables' own."""
    if (first := fits[0].absorbed) is None or not isinstance(first.means, np.ndarray):
        return first  # a file may leave the levels out
    means = []
    for fit in fits:
        assert fit.absorbed
        slopes = fit.layout.bases["mean"].transform @ fit.parameters[fit.layout.slices[0]]
        means.append(fit.absorbed.means + slopes @ (first.column_means - fit.absorbed.column_means))
    return replace(first, means=np.mean(means, axis=0))


def _pool_effects(fits: Sequence[Fit], maps: Sequence[Floats]) -> RandomEffects:
    """Pool the random effects in the first table's working columns."""
    effects = [fit.random for fit in fits if fit.random]
    tables, estimates, roots = [], [], []
    for fit, random, to_first in zip(fits, effects, maps, strict=True):
        pairs = list(zip(effects[0].groups, random.groups, strict=True))
        changes = [np.linalg.solve(first.transform, own.transform) for first, own in pairs]
        tables.append(list(zip(changes, random.groups, strict=True)))
        entries = [(own.factor @ own.factor.T).ravel() for own in random.groups]
        whole = block_diag(to_first, *(np.kron(change, change) for change in changes))
        estimates.append(whole @ np.concatenate([fit.parameters, *entries]))
        roots.append(whole @ random.joint_root)
    groups = (_pool_group(each, effects[0].has_levels) for each in zip(*tables, strict=True))
    return _PooledEffects(
        tuple(groups),
        effects[0].nodes,
        has_levels=effects[0].has_levels,
        joint_root=joined_root(pool_vectors(estimates, roots)[1:]),
    )


def _pool_group(tables: Sequence[tuple[Floats, GroupEffects]], has_levels: bool) -> GroupEffects:
    """Pool one grouping, given each table's effects and their map to the first's columns."""
    count = len(tables)
    factor = joined_root([change @ own.factor for change, own in tables]) / count**0.5
    pooled = replace(tables[0][1], factor=factor)
    if not has_levels:
        return pooled
    modes = np.array([change @ own.modes for change, own in tables])
    within = sum(np.einsum("ij,jkl,mk->iml", a, own.mode_covariances, a) for a, own in tables)
    gaps = modes - modes.mean(axis=0)
    between = np.einsum("til,tjl->ijl", gaps, gaps) * (1 + 1 / count) / (count - 1)
    return replace(pooled, modes=modes.mean(axis=0), mode_covariances=within / count + between)
