"""The uncertainty of the estimates, and so of any function of them: normal, or by draws."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf, nan
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy import special

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.engine.objective import RowBatch
from linkfit.errors import OptionError, import_optional
from linkfit.families.outcome import Outcome
from linkfit.fitting.estimators import ELASTIC_NET

MOST_MISSING = 0.05
"""The share of draws in which a quantity may fail to exist, and still be summarised by the rest."""


_HEAVY_TAIL = 3.0  # an sd of so many interquartile ranges; a normal's is 0.74
_HELD = 2**21  # rows times draws, of which a result for each is held: 16 MB
_CELLS_PER_CALL = 2**14  # rows times draws in one call to a family, which then works in cache


class Quantity(NamedTuple):
    """A vector-valued function of the parameters: coefficients, predictions, effects."""

    value: Callable[[Floats], Floats]
    jacobian: Callable[[Floats], Floats]
    """One row for each value, one column for each parameter."""

    drawn: Callable[[Floats], Floats] | None = None
    """`value` for many draws at once: from a row for each draw to a column for each."""

    @staticmethod
    def linear(combinations: Floats, constants: Floats | float = 0.0) -> "Quantity":
        """Linear combinations of the parameters, one to a row."""
        return Quantity(
            lambda parameters: combinations @ parameters + constants,
            lambda _: combinations,
            lambda draws: (draws @ combinations.T + constants).T,
        )


class Estimates(NamedTuple):
    """Estimates with standard errors and intervals. The fields are named as table columns."""

    estimate: Floats
    std_error: Floats
    conf_low: Floats
    conf_high: Floats


class UncertaintyLabels(NamedTuple):
    """The labels that tables, plots and sentences use for one kind of uncertainty."""

    std_error: str = "SE"
    interval: str = "CI"
    in_sentences: str = "CI"
    adjective: str = "confidence"

    intervals: str | None = None
    """The method of all its intervals, if it has only one."""

    tests: str | None = None
    """The same for its tests."""


class DegreesOfFreedom(Protocol):
    """Degrees of freedom that depend on what is estimated."""

    def single(self, jacobian: Floats) -> Floats:
        """Those of each row's linear function of the parameters."""

    def f_test(self, constraints: Floats) -> tuple[float, float]:
        """`NormalApproximation.f_test`, for some independent linear functions."""

    def summarised(self) -> "DegreesOfFreedom":
        """The same, or fewer, in a form that is quick for any number of estimates."""


@dataclass(frozen=True)
class NormalApproximation:
    """The normal approximation to the estimates' distribution, with t or z tests."""

    centre: Floats
    root: Floats
    """The covariance is ``root @ root.T``, so no variance can come out negative."""

    test_df: float = inf
    """The degrees of freedom of t tests; infinite for z tests."""

    interval_df: float = inf
    """The same for intervals. Only in a model saved by 0.1.0 can the two differ."""

    own_df: DegreesOfFreedom | None = None
    """If given, each estimate has its own degrees of freedom, of at most `test_df`."""

    terms: ClassVar[UncertaintyLabels] = UncertaintyLabels()

    def df(self, quantity: Quantity) -> Floats | float:
        """The degrees of freedom of the t test of each of a quantity's values."""
        return self.own_df.single(quantity.jacobian(self.centre)) if self.own_df else self.test_df

    def f_test(self, constraints: Floats) -> tuple[float, float]:
        """The factor that makes a Wald statistic F, and that F's denominator degrees of freedom.

        The test does not exist unless those are positive.
        """
        return self.own_df.f_test(constraints) if self.own_df else (1.0, self.test_df)

    def for_rows(self) -> "NormalApproximation":
        """The same with quicker degrees of freedom, for one estimate in each row of the data."""
        return replace(self, own_df=self.own_df.summarised()) if self.own_df else self

    def covariance(self, quantity: Quantity) -> Floats:
        """The covariance of a quantity, by the delta method."""
        factor = quantity.jacobian(self.centre) @ self.root
        return factor @ factor.T

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        """A quantity with its delta-method standard errors and Wald intervals."""
        estimate, jacobian = quantity.value(self.centre), quantity.jacobian(self.centre)
        error = np.linalg.norm(jacobian @ self.root, axis=1)
        half = critical_value(level, self.interval_df) * error
        if self.own_df:
            half = special.stdtrit(self.own_df.single(jacobian), (1 + level) / 2) * error
        return Estimates(estimate, error, estimate - half, estimate + half)

    def p_value(self, statistic: Floats, df: Floats | float | None = None) -> Floats:
        """The two-sided p-value of ``estimate / std_error``, by default on `test_df`."""
        if self.test_df == inf:
            return 2 * special.ndtr(-np.abs(statistic))
        return 2 * special.stdtr(self.test_df if df is None else df, -np.abs(statistic))

    def tests(self, quantity: Quantity, statistic: Floats) -> dict[str, Floats]:
        """The columns of a table that test a quantity. It has ``df`` if each row has its own."""
        df = np.where(np.isnan(statistic), nan, self.df(quantity))
        shown = {"df": df} if self.own_df else {}
        return {"statistic": statistic, **shown, "p_value": self.p_value(statistic, df)}


@dataclass(frozen=True, eq=False)
class Draws:
    """Replicates of the estimates, as a bootstrap gives. Any function is worked out for each."""

    values: Floats
    """The estimates, and then one row for each replicate."""

    terms: ClassVar[UncertaintyLabels] = UncertaintyLabels(intervals="percentile")
    test_df: ClassVar[float] = inf
    interval_df: ClassVar[float] = inf
    own_df: ClassVar[None] = None

    @cached_attribute
    def centre(self) -> Floats:
        """The estimates."""
        return self.estimate(self.values.T)

    @cached_attribute
    def root(self) -> Floats:
        """The covariance of the draws is ``root @ root.T``."""
        draws = self._replicates(self.values.T).T
        factor = np.asarray(np.linalg.qr(draws - draws.mean(axis=0), "r"))
        return factor.T / (len(draws) - 1) ** 0.5

    def of_quantity(self, quantity: Quantity) -> Floats:
        """One row for each of a quantity's values, one column for each row of `values`."""
        if quantity.drawn:
            return quantity.drawn(self.values)
        return np.column_stack([quantity.value(draw) for draw in self.values])

    def covariance(self, quantity: Quantity) -> Floats:
        """The covariance of a quantity over the draws."""
        return np.atleast_2d(np.cov(self._replicates(self.of_quantity(quantity))))

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        """A quantity with its standard errors and intervals."""
        critical_value(level)
        return self.summarise_values(self.of_quantity(quantity), level)

    def estimate(self, values: Floats) -> Floats:
        """The point estimate, from values whose last axis runs over the rows of `values`."""
        return values[..., 0]

    def summarise_values(self, values: Floats, level: float) -> Estimates:
        """Each row's estimate, standard deviation and percentile interval."""
        drawn = self._replicates(values)
        ends = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=1)
        return Estimates(self.estimate(values), drawn.std(axis=1, ddof=1), *ends)

    def diagnostics(self, quantity: Quantity) -> dict[str, Floats]:
        """Table columns of convergence diagnostics for a quantity's draws, if any."""
        return {}

    def p_value(self, statistic: Floats) -> Floats:
        """NaN: draws give no tests."""
        return np.full(np.shape(statistic), nan)

    def _replicates(self, values: Floats) -> Floats:
        """Drop the point estimate from the last axis, leaving the replicates."""
        return values[..., 1:]


@dataclass(frozen=True, eq=False)
class PosteriorDraws(Draws):
    """Draws from a posterior, one chain after another. The estimates are their means."""

    dispersions: Floats
    """The dispersion in each draw; 1 where the family fixes it."""

    chains: int | None
    """None if the draws are independent."""

    components: Mapping[str, Floats] = field(default_factory=dict)
    """By name, those of any sds and correlations, and then of parameters on their priors' scale."""

    terms: ClassVar[UncertaintyLabels] = UncertaintyLabels(
        "SD", "HDI", "credible interval", "highest-density", "highest posterior density (HDI)"
    )

    @staticmethod
    def of(points: Floats, size: int, chains: int | None) -> "PosteriorDraws":
        """Split sampled points into the first ``size`` parameters and any log dispersion."""
        dispersions = np.exp(points[:, size:].sum(axis=1))
        return PosteriorDraws(np.ascontiguousarray(points[:, :size]), dispersions, chains)

    @cached_attribute
    def centre(self) -> Floats:
        return self.values.mean(axis=0)

    def estimate(self, values: Floats) -> Floats:
        return mean_of_draws(values)

    def summarise_values(self, values: Floats, level: float) -> Estimates:
        """Each row's mean, standard deviation and highest-density interval."""
        return summarise_draws(values, level)

    def diagnostics(self, quantity: Quantity) -> dict[str, Floats]:
        return convergence(self.of_quantity(quantity), self.chains)._asdict()

    def _replicates(self, values: Floats) -> Floats:
        return values


@dataclass(frozen=True, eq=False)
class HeavyTailedDraws(PosteriorDraws):
    """Draws for quantities that may have no posterior mean, as ``exp(sd ** 2 / 2)`` may not.

    Where a few extreme draws would decide the mean, the estimate is the median.
    """

    def estimate(self, values: Floats) -> Floats:
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75], axis=-1)
        is_heavy = (high > low) & ~(values.std(axis=-1) <= _HEAVY_TAIL * (high - low))
        return np.where(is_heavy, median, mean_of_draws(values))

    def summarise_values(self, values: Floats, level: float) -> Estimates:
        return summarise_draws(values, level)._replace(estimate=self.estimate(values))


Uncertainty = NormalApproximation | Draws


def mean_of_draws(values: Floats) -> Floats:
    """The mean along the last axis; NaN if more than `MOST_MISSING` of the draws are NaN."""
    mean = values.mean(axis=-1)
    if (gaps := np.isnan(mean)).any():
        present = ~np.isnan(values[gaps])
        rest = values[gaps].sum(axis=-1, where=present) / np.maximum(present.sum(axis=-1), 1)
        mean[gaps] = np.where(present.mean(axis=-1) >= 1 - MOST_MISSING, rest, nan)
    return mean


@np.errstate(all="ignore")
def summarise_draws(values: Floats, level: float) -> Estimates:
    """Each row's mean, standard deviation and highest-density (shortest) interval."""
    mean, ordered = mean_of_draws(values), np.sort(values, axis=1)
    counts, summaries = (~np.isnan(values)).sum(axis=1), np.full((3, len(values)), nan)
    for count in np.unique(counts[~np.isnan(mean)]):
        rows = np.flatnonzero((counts == count) & ~np.isnan(mean))
        draws, inside = ordered[rows, :count], int(level * count)
        widths = np.nan_to_num(draws[:, inside:] - draws[:, : count - inside], nan=inf, posinf=inf)
        first, each = widths.argmin(axis=1), np.arange(len(rows))
        summaries[:, rows] = (
            draws.std(axis=1, ddof=1),
            draws[each, first],
            draws[each, first + inside],
        )
    return Estimates(mean, *summaries)


class Convergence(NamedTuple):
    """MCMC diagnostics of several quantities. The fields are named as the columns of tables."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    mcse: Floats
    """The Monte Carlo standard error of the mean."""


def convergence(values: Floats, chains: int | None) -> Convergence:
    """The diagnostics of each row of draws. Without chains, the draws are independent."""
    found, count = np.full((4, len(values)), np.nan), values.shape[1]
    for index, row in enumerate(values):
        if not (np.isfinite(row).all() and (sd := row.std(ddof=1)) > 0):
            continue
        if chains is None:
            found[1:, index] = count, count, sd / count**0.5
            continue
        arviz = import_optional("arviz", "Checking the chains")
        # ArviZ takes draws that differ by under 1e-15 to be constant, whatever their unit.
        draws = np.ldexp(row, -np.frexp(sd)[1]).reshape(chains, -1)
        halves = draws if chains > 1 else draws[0, : count // 2 * 2].reshape(2, -1)
        with np.errstate(all="ignore"):
            found[:, index] = (
                arviz.rhat(halves),
                arviz.ess(draws, method="bulk"),
                arviz.ess(draws, method="tail", prob=(0.05, 0.95)),
                sd * np.asarray(arviz.ess(draws, method="mean")) ** -0.5,
            )
    return Convergence(*found)


def critical_value(level: float, df: float = inf) -> float:
    """The two-sided critical value of the normal or t distribution at a confidence level."""
    if isinstance(level, bool) or not isinstance(level, float | int) or not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, as 0.95 does, but it is {level!r}.")
    tail = (1 + level) / 2
    return float(special.ndtri(tail) if df == inf else special.stdtrit(df, tail))


@dataclass(frozen=True)
class Unquantified(NormalApproximation):
    """Point estimates only. Any quantity has NaN for its standard error and interval."""

    terms: ClassVar[UncertaintyLabels] = UncertaintyLabels(
        intervals="none, as the estimates are penalised"
    )

    @staticmethod
    def at(parameters: Floats) -> "Unquantified":
        """Wrap these point estimates."""
        return Unquantified(parameters, np.full((len(parameters), 1), nan))

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        critical_value(level)
        estimate = quantity.value(self.centre)
        return Estimates(estimate, *np.full((3, len(estimate)), nan))

    def covariance(self, quantity: Quantity) -> Floats:
        ELASTIC_NET.refuse("standard errors", "A covariance")


RowFunction = Callable[[Floats, slice], Any]
"""Takes the predictors of the rows under some draws, side by side, and the slice of those draws.
Its result's last axis runs over the same."""


@dataclass(frozen=True)
class DrawBlock:
    """A block of a batch's rows, to be evaluated under each of many draws."""

    batch: RowBatch
    rows: slice

    draws: Floats
    """One row for each. Any columns past the parameters are left alone."""

    undetermined: Booleans | None = None
    """Which predictors of which of the batch's rows the data do not determine."""

    deviations: Callable[[slice], Floats] | None = None
    """What some of the draws of any random effects add to the first predictor."""

    @staticmethod
    def over(
        batch: RowBatch, draws: Floats, undetermined: Booleans | None = None
    ) -> Iterator["DrawBlock"]:
        """Split a batch into blocks small enough to hold a result for every row and draw."""
        stride = max(_HELD // max(len(draws) * len(batch.matrices), batch.layout.size), 16)
        for start in range(0, max(len(batch), 1), stride):
            yield DrawBlock(
                batch, slice(start, min(start + stride, len(batch))), draws, undetermined
            )

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start

    def eta(self, draws: slice) -> Floats:
        """The linear predictors, with the rows repeated for each of these draws in turn."""
        chosen = self.draws[draws]
        eta = np.empty((len(self._matrices), len(chosen), len(self)))
        for predictor, (indices, columns, offset) in zip(eta, self._matrices, strict=True):
            np.matmul(chosen[:, indices], columns, out=predictor)
            if offset is not None:
                predictor += offset
        if self.deviations:
            eta[0] += self.deviations(draws)
        if self.undetermined is not None:
            eta = np.where(self.undetermined[:, None, self.rows], np.nan, eta)
        return eta.reshape(len(eta), -1)

    def values(self, function: RowFunction) -> Floats:
        """The function's results, whose last two axes become the rows and the draws."""
        return np.concatenate([block.swapaxes(-1, -2) for block in self._blocks(function)], axis=-1)

    def totals(self, function: RowFunction, weights: Floats) -> Floats:
        """The function's weighted sums over the rows. A row of weight 0 always adds 0."""
        used = slice(None) if weights.all() else weights != 0
        sums = [block[..., used] @ weights[used] for block in self._blocks(function)]
        return np.concatenate(sums, axis=-1)

    def _blocks(self, function: RowFunction) -> Iterator[Floats]:
        # A family takes a constant, such as theta, to be the same in all the rows that it is given.
        alone = any(p.is_constant for p in self.batch.layout.family.predictors)
        stride = 1 if alone else max(_CELLS_PER_CALL // max(len(self), 1), 1)
        for start in range(0, len(self.draws), stride):
            draws = slice(start, min(start + stride, len(self.draws)))
            found = np.asarray(function(self.eta(draws), draws))
            yield found.reshape(*found.shape[:-1], draws.stop - start, len(self))

    @cached_attribute
    def _matrices(self) -> list[tuple[Integers, Floats, Floats | None]]:
        """Each predictor's parameters that these rows use, their columns, and its offset."""
        dense = {matrix: matrix.dense(self.rows).T for matrix in set(self.batch.matrices)}
        found = []
        for matrix, indices in zip(self.batch.matrices, self.batch.layout.slices, strict=True):
            used, offset = np.flatnonzero(dense[matrix].any(axis=1)), matrix.blocks.offset
            cut = None if offset is None else offset[self.rows]
            found.append((indices.start + used, dense[matrix][used], cut))
        return found


def paired_eta(batch: RowBatch, draws: Floats) -> Floats:
    """The predictors of each row under a draw of its own."""
    pairs = zip(batch.matrices, batch.layout.slices, strict=True)
    products = [
        np.einsum("ij,ij->i", matrix.dense(), draws[:, indices]) for matrix, indices in pairs
    ]
    return batch.eta(np.zeros(batch.layout.size)) + products


def tile_outcome(outcome: Outcome, rows: slice) -> Callable[[Floats], Outcome]:
    """Return a function that repeats some rows' outcomes to match `DrawBlock.eta`."""

    @cache
    def repeated(times: int) -> Outcome:
        return outcome.map(lambda each: np.tile(each[rows], times))

    return lambda eta: repeated(eta.shape[1] // max(rows.stop - rows.start, 1))
