"""The uncertainty that a bootstrap's refits give to any function of the parameters.

A separated refit has infinite coefficients, yet finite probabilities and effects. An aliased one
determines some quantities and not others. To tell which is which, with no help from the tools, such
a refit is evaluated at two points: a quantity that differs between them is infinite, or is unknown.
"""

from dataclasses import dataclass, field, replace
from math import inf, nan
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.fitting.mixed.effects import RandomEffects
from linkfit.fitting.refit import Refits
from linkfit.fitting.uncertainty import (
    MOST_MISSING,
    Draws,
    Estimates,
    NormalApproximation,
    Quantity,
    UncertaintyLabels,
)

_TESTS = "bootstrap, by inverting the percentile interval (or beyond every refit, Wald's)"

FAR_STEPS = 1e4  # along a diverging direction, after which even a Cauchy link is near its limit


class Resampling(NamedTuple):
    """How a bootstrap was run, and what it found."""

    kind: str
    """``"nonparametric"`` or ``"parametric"``."""

    seed: int
    refits: Refits

    components: Floats
    """For a mixed model, each refit's variance components. Otherwise it has no columns."""

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of refits, with any that failed."""
        return len(self.components)

    @property
    def succeeded(self) -> Integers:
        """The refits that did not fail."""
        return np.flatnonzero(~np.isnan(self.refits.parameters).any(axis=1))

    def covariance_entries(self, random: RandomEffects) -> Floats:
        """A row for each entry of each grouping's working covariance; a column for each refit."""
        found, columns = [], iter(np.nan_to_num(self.components).T)
        for effects in random.groups:
            sds = np.column_stack([next(columns) for _ in effects.factor])
            covariances = sds[:, :, None] ** 2 * np.eye(len(effects.factor))
            for j, i in effects.correlated_pairs:
                covariances[:, i, j] = covariances[:, j, i] = next(columns) * sds[:, i] * sds[:, j]
            inverse = np.linalg.inv(effects.transform)
            found.append((inverse @ covariances @ inverse.T).reshape(len(sds), -1).T)
        return np.vstack(found)


@dataclass(frozen=True, eq=False)
class BootstrapDraws(Draws):
    """The estimates, then each refit that succeeded, and then the second points of some."""

    resampling: Resampling

    origins: Integers
    """For each row of ``values`` after the first, the refit that it belongs to."""

    usual: NormalApproximation
    """The fit's own uncertainty, whose degrees of freedom joint tests keep."""

    @staticmethod
    def of(resampling: Resampling, usual: NormalApproximation) -> "BootstrapDraws":
        """Lay out the points at which quantities are to be evaluated."""
        parameters, diverging, undetermined, _ = resampling.refits
        far = parameters + FAR_STEPS * diverging
        points = far, far + FAR_STEPS * diverging, far + undetermined
        chosen = resampling.succeeded, _nonzero_rows(diverging), _nonzero_rows(undetermined)
        values = [each[rows] for each, rows in zip(points, chosen, strict=True)]
        return BootstrapDraws(
            np.vstack([usual.centre, *values]), resampling, np.concatenate(chosen), usual
        )

    @property
    def terms(self) -> UncertaintyLabels:  # type: ignore[override]
        kind = "parametric " * (self.resampling.kind == "parametric") + "bootstrap"
        return UncertaintyLabels(
            adjective=f"{kind} confidence", intervals=f"{kind} percentile", tests=_TESTS
        )

    @property
    def test_df(self) -> float:  # type: ignore[override]
        return self.usual.test_df

    @cached_attribute
    def root(self) -> Floats:
        """A root of the parameters' covariance, each over the refits in which it is finite."""
        return np.asarray(np.linalg.qr(_deviations(self.replicates(self.values.T)).T, "r")).T

    @cached_attribute
    def normal(self) -> NormalApproximation:
        """The normal approximation with the refits' covariance, for joint tests."""
        usual = self.usual
        return _BootstrapNormal(
            self.centre, self.root, usual.test_df, usual.interval_df, usual.own_df, draws=self
        )

    def extended(self, usual: NormalApproximation, further: Floats) -> "BootstrapDraws":
        """Add the parameters that ``usual`` has beyond these, given their values in each refit."""
        added = np.vstack([usual.centre[len(self.centre) :], further[self.origins]])
        return replace(self, values=np.hstack([self.values, added]), usual=usual)

    def covariance(self, quantity: Quantity) -> Floats:
        drawn = self.replicates(self.of_quantity(quantity))
        deviations = np.where(_mostly(np.isfinite(drawn))[:, None], _deviations(drawn), nan)
        return deviations @ deviations.T

    def summarise_values(self, values: Floats, level: float) -> Estimates:
        return summarise_refits(values[:, 0], self.replicates(values), level)

    @np.errstate(all="ignore")
    def replicates(self, values: Floats) -> Floats:
        """Each refit's value of some quantities: infinite or NaN, where that is what it has."""
        count, separated = len(self.resampling.succeeded), self.resampling.refits.diverging
        if count == len(self.origins):
            return values[:, 1:]
        drawn, second, estimate = (
            values[:, 1 : 1 + count].copy(),
            values[:, 1 + count :],
            values[:, :1],
        )
        places = np.searchsorted(self.origins[:count], self.origins[count:])
        change = second - drawn[:, places]
        moved = np.abs(change) > 1e-2 * np.abs(drawn[:, places] - estimate) + 1e-7 * np.abs(
            estimate
        )
        is_further = np.arange(len(places)) < len(_nonzero_rows(separated))
        for probes, limits in (~is_further, change * nan), (is_further, change * inf):
            rows, columns = np.nonzero(moved & probes)
            drawn[rows, places[columns]] = limits[rows, columns]
        return drawn


@dataclass(frozen=True)
class _BootstrapNormal(NormalApproximation):
    """The refits' covariance, for joint tests. A single estimate is tested by the refits alone."""

    draws: BootstrapDraws = field(kw_only=True)

    def tests(self, quantity: Quantity, statistic: Floats) -> dict[str, Floats]:
        """Invert the percentile intervals, given each estimate's distance from its null value.

        If no refit lies beyond that value, they only bound p, and Wald's is given if it is smaller.
        """
        values = self.draws.of_quantity(quantity)
        drawn = self.draws.replicates(values)
        error = np.linalg.norm(_deviations(drawn), axis=1)
        gaps = drawn - (values[:, 0] - statistic * error)[:, None]
        rounding = 1e-10 * error[:, None]
        beyond = np.minimum((gaps <= rounding).sum(axis=1), (gaps >= -rounding).sum(axis=1))
        p = np.minimum(2 * np.maximum(beyond, 1) / (1 + (~np.isnan(drawn)).sum(axis=1)), 1)
        wald = self.p_value(statistic, self._df_of(values))
        p = np.where(beyond, p, np.fmin(p, wald))
        return {"statistic": statistic, "p_value": np.where(np.isfinite(statistic), p, nan)}

    def _df_of(self, values: Floats) -> Floats | float:
        """An average is known only by its draws, so its gradient is their regression's slope."""
        if not self.own_df:
            return self.test_df
        resampling = self.draws.resampling
        regular = 1 + np.flatnonzero(resampling.refits.is_regular[resampling.succeeded])
        steps = self.draws.values[regular] - self.centre
        return self.own_df.single((values[:, regular] - values[:, :1]) @ np.linalg.pinv(steps.T))


@np.errstate(all="ignore")
def summarise_refits(estimate: Floats, drawn: Floats, level: float) -> Estimates:
    """Each row's standard deviation over its finite values, and its percentile interval.

    Infinite values count in the interval. Each is NaN if it would ignore over `MOST_MISSING`.
    """
    known, ordered = ~np.isnan(drawn), np.sort(drawn, axis=1)
    places = np.outer(known.sum(axis=1) - 1, [(1 - level) / 2, (1 + level) / 2]).clip(0)
    below, above = (
        np.take_along_axis(ordered, whole(places).astype(np.intp), axis=1)
        for whole in (np.floor, np.ceil)
    )
    between = below + places % 1 * (above - below)
    ends = np.where(np.isinf(below), below, np.where(np.isinf(above), above, between))
    error = np.linalg.norm(_deviations(drawn), axis=1)
    return Estimates(
        estimate,
        np.where(_mostly(np.isfinite(drawn)), error, nan),
        *np.where(_mostly(known), ends.T, nan),
    )


@np.errstate(all="ignore")
def _deviations(drawn: Floats) -> Floats:
    """Scale each row's deviations from its mean so that their length is its standard deviation."""
    finite = np.isfinite(drawn)
    counts = finite.sum(axis=1, keepdims=True)
    mean = drawn.sum(axis=1, where=finite, keepdims=True) / counts
    return np.where(finite, drawn - mean, 0.0) / np.sqrt(np.maximum(counts - 1, 1))


def _mostly(present: Booleans) -> Booleans:
    return np.asarray(present.mean(axis=1) >= 1 - MOST_MISSING)


def _nonzero_rows(directions: Floats) -> Integers:
    return np.flatnonzero(directions.any(axis=1))
