"""Leverage, Cook's distance, DFBETAS and the check for influential rows, by one-step deletion.

The effect of leaving out an observation is approximated by one Newton step from the estimates. A
row has a score ``s`` and an information ``W`` in its K linear predictors, whose estimates have the
covariance ``V``. Without the row, those estimates fall by ``V @ adjusted_score``, where
``adjusted_score = inverse(I - W @ V) @ s``. For K = 1, ``W @ V`` is the hat value and all is as in
R.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from heapq import nlargest
from math import inf, nan
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.data.table import TableChunk, row_labels, row_name
from linkfit.display import number
from linkfit.engine.optimize import covariance_factor
from linkfit.errors import counted, listing
from linkfit.families import Family
from linkfit.families.base import Derivatives
from linkfit.families.links import product
from linkfit.fitting.fit import Fit, PredictionRows, check_fits, precompute_statistics
from linkfit.fitting.penalties import predictor_covariances
from linkfit.inference.absorbed.views import dummy_view
from linkfit.inference.diagnostics.finding import LEVEL, CheckResult
from linkfit.inference.prediction.rows import OutputPath, RowWise, open_new_data

if TYPE_CHECKING:
    from linkfit.inference.mixed.influence import MixedDeletion

_MEASURES = {
    "hat": "hat",
    "cooks_d": "cooks_distance",
    "dffits": "dffits",
    "cov_ratio": "covariance_ratio",
    "standardized": "standardized",
    "studentized": "studentized",
}
"""Each column of `influence`, and what a `Deletion` calls it."""


_LEVERAGE_TOLERANCE = (
    1e-9  # if 1 - leverage is below this, the row alone determines its fitted value
)
_ROWS_TO_NAME = 3
_HIGH_LEVERAGE = 10  # times the average leverage


def influence(fit: Fit, *, out: OutputPath = None) -> Any:
    """Leverage and influence for each row used, as R's ``influence.measures``.

    Nothing is refitted: each measure takes one Newton step from the estimates, which is exact
    for a linear model. Under ``frequency`` the measures are those of one copy of the row. They
    are NaN for a row that the fit cannot do without, such as the only one of its level.

    A mixed model must be linear. The ratios of its variances are held fixed, and ``cooks_d`` and
    ``cov_ratio`` are for its coefficients.

    Parameters
    ----------
    out
        A Parquet file to write instead, with a row for every row of the data, as for `predictions`.

    Returns
    -------
    DataFrame
        ``hat`` (the leverage), ``cooks_d``, ``dffits``, ``cov_ratio``, and the ``standardized``
        and ``studentized`` residuals, with the data's index. It is lazy if the rows are on Dask.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + lwt", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.influence(m).nlargest(2, "cooks_d").round(3)
           hat  cooks_d  dffits  cov_ratio  standardized  studentized
    132  0.028    0.073   0.324      0.987         2.089        2.111
    146  0.035    0.064   0.335      1.001         1.941        1.955
    """
    check_fits("lf.influence", [fit])
    fit = with_leverages(fit)
    data, delete = open_new_data(fit, None, out), deletions(fit)

    def measures(rows: PredictionRows, _: TableChunk) -> list[Floats]:
        deletion = delete(rows)
        return [getattr(deletion, name) for name in _MEASURES.values()]

    return RowWise(fit, list(_MEASURES), measures).over(data, out)


def dfbetas(fit: Fit, *, out: OutputPath = None) -> Any:
    """How far each row raises each coefficient, in standard errors, as R's ``dfbetas``.

    The table has a row for each row used and a column for each coefficient, so it is as large
    as the model matrix. The column of an aliased or infinite coefficient is NaN. ``out`` is as
    for `influence`.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + lwt", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.dfbetas(m).nlargest(2, "lwt").round(3)
         Intercept    age    lwt
    146     -0.168 -0.082  0.315
    170     -0.158 -0.031  0.255
    """
    check_fits("lf.dfbetas", [fit])
    names, fit = fit.coefficients.names, with_leverages(fit)
    data, delete = open_new_data(fit, None, out), deletions(fit)

    def shifts(rows: PredictionRows, _: TableChunk) -> Floats:
        return delete(rows).dfbetas()[len(fit.coefficients) - len(names) :]

    return RowWise(fit, names, shifts).over(data, out)


def with_leverages(fit: Fit) -> Fit:
    """The fit itself or, if it absorbs effects, the same with dummy columns before its slopes."""
    return dummy_view(fit, "A row's leverage", "Deviance and Pearson residuals need none.")


def deletions(fit: Fit) -> Callable[[PredictionRows], "Deletion | MixedDeletion"]:
    """The function that gives the deletion diagnostics of a chunk of fitted rows."""
    if fit.random:
        from linkfit.inference.mixed.influence import MixedDeletion

        return MixedDeletion.for_fit(fit)
    return partial(Deletion.of, QuadraticApproximation.of(fit))


class RowDerivatives(NamedTuple):
    """The derivatives of the log-likelihood of one copy of each row, with its prior weight."""

    eta: Floats
    score: Floats
    information: Mapping[tuple[int, int], Floats]
    """For pairs of predictors ``j <= k``."""

    def square(self, change: Floats) -> Floats:
        """Each row's ``change @ information @ change``."""
        pairs = self.information.items()
        return np.sum([(2 - (j == k)) * part * change[j] * change[k] for (j, k), part in pairs], 0)


@dataclass(frozen=True)
class QuadraticApproximation:
    """The quadratic approximation to a fit's log-likelihood, by its expected information.

    Constants such as theta are held fixed, as in ``glm.nb``.
    """

    fit: Fit

    root: Floats
    """A square root of the inverse information at a dispersion of 1, with constants apart."""

    @staticmethod
    def of(fit: Fit) -> "QuadraticApproximation":
        """The approximation at the estimates, whatever kind of standard errors the fit has."""
        instead = "For each row's influence, use the Pareto k of lf.loo(m).pointwise."
        fit.require("maximum", "This diagnostic", instead if fit.can("posterior") else None)
        objective = fit.likelihood.objective

        def total(rows: PredictionRows) -> Floats:
            weigh, parts = rows.batch.outcome.weigh, _derivatives(rows).information
            return rows.batch.gram({pair: weigh(part) for pair, part in parts.items()})

        with fit.model.rows.numerical_context():
            precompute_statistics(fit)
            if fit.solution.boundary:
                return QuadraticApproximation(fit, fit.likelihood.covariance_factor())
            information = fit.fitted_rows().sum(total)
            # Firth's hat values are by definition those of the likelihood alone.
            if objective.penalty and not fit.estimator.reduces_bias:
                information = information + objective.penalty(fit.parameters, 2).information
            return QuadraticApproximation(fit, covariance_factor(objective, information))

    def terms(self, chunk: PredictionRows) -> RowDerivatives:
        """The derivatives in these rows: 0 for constants, and for weightless or boundary rows."""
        outcome, rows = chunk.batch.outcome, _derivatives(chunk)
        weight, free = (
            np.where(outcome.copies > 0, outcome.precision, 0.0),
            _free_predictors(self.fit.family),
        )
        weight[self.fit.solution.on_boundary(chunk.batch)] = 0
        score = [product(weight * (k in free), part) for k, part in enumerate(rows.score)]
        parts = rows.information.items()
        information = {pair: product(weight, p) for pair, p in parts if pair[0] in free}
        return RowDerivatives(chunk.eta(), np.array(score), information)


def _free_predictors(family: Family) -> list[int]:
    """The indices of the linear predictors that have coefficients: not theta, for example."""
    return [k for k, each in enumerate(family.predictors) if each.part or each.threshold]


def _derivatives(chunk: PredictionRows) -> Derivatives:
    """The derivatives at a weight of 1, without the cross-information of constants."""
    family, eta = chunk.fit.family, chunk.eta()
    rows, free = (
        family.derivatives(chunk.batch.outcome, eta, 2, fisher=True),
        set(_free_predictors(family)),
    )
    found = family.expected_information(chunk.batch.outcome, eta)
    own = {(j, k): part for (j, k), part in rows.information.items() if j == k and k not in free}
    return rows._replace(information=own | {p: found[p] for p in found if free.issuperset(p)})


def residual_df(fit: Fit) -> float:
    """The number of observations minus the number of coefficients, even for a survey fit."""
    return fit.statistics.nobs - fit.statistics.coefficients


def is_exact(fit: Fit) -> bool:
    """Whether the fit is exact, so that its residuals are only rounding error."""
    return residual_df(fit) <= 0 or fit.statistics.exact


def deviance_residuals(rows: PredictionRows) -> Floats:
    """The signed square root of each row's deviance; unsigned for a categorical response."""
    family, outcome, eta = rows.fit.family, rows.batch.outcome, rows.eta()
    size = np.sqrt(family.unit_deviance(outcome, eta))
    if not family.kind.is_categorical:
        # A censored time is only ever longer than it was expected to be.
        size = np.where(
            is_censored(rows), size, np.copysign(size, family.residual_sign(outcome, eta))
        )
    return product(np.sqrt(outcome.precision), size)


def is_censored(rows: PredictionRows) -> Booleans:
    """The rows whose response is known only to be above its value."""
    event = rows.batch.outcome.event
    return np.zeros(len(rows.batch), dtype=bool) if event is None else event == 0


@dataclass(frozen=True)
class Deletion:
    """One-step deletion diagnostics for a chunk. Under ``frequency``, one copy is deleted."""

    approximation: QuadraticApproximation
    rows: PredictionRows
    terms: RowDerivatives

    hat: Floats
    """The trace of ``W @ V``."""

    remaining: Floats
    """The determinant of ``I - W @ V``; NaN if the fit cannot do without the row."""

    adjusted_score: Floats
    shift: Floats
    """``V @ adjusted_score``."""

    own_shift: Floats
    """The shift in the row's own prediction, over its standard error at a dispersion of 1."""

    @staticmethod
    def of(approximation: QuadraticApproximation, chunk: PredictionRows) -> "Deletion":
        """Compute the diagnostics for a chunk of fitted rows."""
        terms, fit = approximation.terms(chunk), chunk.fit
        slopes = _prediction_slopes(chunk, terms)
        pieces = [_step(approximation, chunk, terms, slopes, rows) for rows in chunk.batch.pieces()]
        found = [np.concatenate(parts).T for parts in zip(*pieces, strict=True)]
        if fit.solution.boundary:  # no quadratic describes a row that a bound holds back
            held = fit.solution.on_boundary(chunk.batch)
            found = [np.where(held, nan, values) for values in found]
        return Deletion(approximation, chunk, terms, *found)

    @property
    def fit(self) -> Fit:
        """The fit to all the rows."""
        return self.rows.fit

    @cached_property
    def residual(self) -> Floats:
        """The deviance residual."""
        return deviance_residuals(self.rows)

    @cached_property
    def variance(self) -> Floats:
        """The deviance over the residual degrees of freedom, both without the row."""
        df = residual_df(self.fit) - 1
        rest = self.fit.statistics.deviance - self.residual**2 / self.remaining
        return np.where((rest >= 0) & (df > 0), rest / df, nan)

    @property
    def deviance_drop(self) -> Floats:
        """How far the deviance falls without the row (Williams, 1987)."""
        return self.residual**2 + (self.terms.score * self.shift).sum(axis=0)

    @property
    def standardized(self) -> Floats:
        """As ``rstandard``."""
        return self.residual / np.sqrt(self.fit.statistics.dispersion * self.remaining)

    @property
    def studentized(self) -> Floats:
        """As ``rstudent``, which rescales in every GLM but the binomial and the Poisson."""
        family = self.fit.family
        shaped = family.kind.is_count and len(family.predictors) > 1
        rescaled = family.estimates_dispersion or (self._as_in_r and shaped)
        squared = self.deviance_drop / (self.variance if rescaled else 1.0)
        return np.copysign(np.sqrt(squared), self.residual)

    @property
    def cooks_distance(self) -> Floats:
        """Cook's distance: the coefficients' squared standardised shift, over their number."""
        scale = self.fit.statistics.dispersion * self.fit.statistics.coefficients
        return np.maximum((self.adjusted_score * self.shift).sum(axis=0), 0) / scale

    @property
    def dffits(self) -> Floats:
        """The shift in the row's own prediction, in its standard errors."""
        return self.own_shift * self._rescaling

    @property
    def covariance_ratio(self) -> Floats:
        """The determinant of the coefficients' covariance without the row, over that with it."""
        if not self._as_in_r:
            return 1 / self.remaining
        ratio = self.variance * residual_df(self.fit) / self.fit.statistics.deviance
        ratio = np.where(self.rows.batch.outcome.copies > 0, ratio, 1.0)
        return ratio**self.fit.statistics.coefficients / self.remaining

    def dfbetas(self) -> Floats:
        """The shift in each coefficient, in its standard errors: coefficients by rows."""
        batch, root, coefficients = (
            self.rows.batch,
            self.approximation.root,
            self.fit.coefficients,
        )
        spread = coefficients.combinations @ root
        std_errors = np.where(coefficients.have_std_errors, np.linalg.norm(spread, axis=1), nan)
        standardise, adjusted_score = (
            (spread / std_errors[:, None]) @ root.T,
            self.adjusted_score * self._rescaling,
        )
        return np.hstack(
            [standardise @ batch.jacobian(adjusted_score, rows).T for rows in batch.pieces()]
        )

    @property
    def _as_in_r(self) -> bool:
        """Whether this is a GLM in the narrow sense, for which R has conventions."""
        family = self.fit.family
        single = len(_free_predictors(family)) == 1
        return single and not family.kind.is_categorical and not family.takes_event

    @property
    def _rescaling(self) -> Floats:
        """R steps by the deviance residual instead of Pearson's, and scales by `variance`."""
        if not self._as_in_r:
            return np.ones(len(self.hat))
        outcome = self.rows.batch.outcome
        pearson = np.sqrt(outcome.precision) * self.fit.family.pearson(outcome, self.terms.eta)
        stretch = np.where(np.abs(pearson) > 0, np.abs(self.residual / pearson), 1.0)
        return stretch / np.sqrt(self.variance)


def _prediction_slopes(rows: PredictionRows, terms: RowDerivatives) -> Floats:
    """The direction in ``eta`` that raises the mean, or the probability of the class observed."""
    family = rows.fit.family
    if family.kind.is_categorical:
        return terms.score
    (reading,) = family.readings(terms.eta, "response").values()
    slopes = reading.slopes * np.where(reading.link.slope(reading.value) < 0, -1.0, 1.0)
    free = np.isin(np.arange(len(terms.eta)), _free_predictors(family))[:, None]
    return np.nan_to_num(slopes * free)


def _step(
    approximation: QuadraticApproximation,
    chunk: PredictionRows,
    terms: RowDerivatives,
    slopes: Floats,
    rows: slice,
) -> tuple[Floats, ...]:
    """The arrays of a `Deletion` for a few rows, with the rows on the first axis."""
    covariance = predictor_covariances(chunk.batch, approximation.root, rows)
    information = np.zeros_like(covariance)
    for (j, k), part in terms.information.items():
        information[:, j, k] = information[:, k, j] = part[rows]

    share, identity = information @ covariance, np.eye(len(slopes))
    rest = identity - share
    remaining = np.linalg.det(rest)
    indispensable = ~(remaining > _LEVERAGE_TOLERANCE)
    rest[indispensable], remaining[indispensable] = identity, nan
    adjusted_score = np.asarray(
        np.linalg.solve(rest, terms.score.T[rows, :, None])[..., 0], np.float64
    )
    adjusted_score[indispensable] = nan

    slope, shift = slopes.T[rows], np.einsum("ijk,ik->ij", covariance, adjusted_score)
    variance = np.einsum("ij,ijk,ik->i", slope, covariance, slope)
    own_shift = product((slope * shift).sum(axis=1), variance**-0.5)
    return np.einsum("ijj->i", share), remaining, adjusted_score, shift, own_shift


class _InfluentialRows(NamedTuple):
    """The count of influential rows in some chunks, and the worst of them."""

    rows: float
    worst: list[tuple[float, int]]
    """Cook's distance and the position, for the few that will be named."""
    largest: float
    """The largest distance of any row."""

    def merged(self, other: "_InfluentialRows") -> "_InfluentialRows":
        worst = nlargest(_ROWS_TO_NAME, self.worst + other.worst, key=lambda row: row[0])
        return _InfluentialRows(self.rows + other.rows, worst, max(self.largest, other.largest))


def check_influence(approximation: QuadraticApproximation) -> CheckResult:
    """Find the rows that are both influential and outlying.

    Influential is R's rule: a Cook's distance above the median of its F distribution. In a small
    table ordinary rows often exceed that, so the row must also have a significant residual or a
    very high leverage.
    """
    fit = approximation.fit
    count, df = fit.statistics.coefficients, residual_df(fit)
    if df < 2 or count == 0 or is_exact(fit):
        return CheckResult(
            "skipped",
            "The fit is exact, or has no coefficients or too few residual degrees of freedom.",
        )
    cooks_cutoff, leverage_cutoff = (
        special.fdtri(count, df, 0.5),
        _HIGH_LEVERAGE * count / fit.statistics.nobs,
    )
    # About twice as many rows as coefficients can have a high leverage, so allow for so many.
    denominator_df = df - 1 if fit.family.estimates_dispersion else 1e9
    residual_cutoff = special.fdtri(1, denominator_df, 1 - LEVEL / (2 * count))

    def search(chunk: PredictionRows) -> _InfluentialRows:
        deletion, copies = Deletion.of(approximation, chunk), chunk.batch.outcome.copies
        alone = np.isnan(deletion.remaining) & ~np.isnan(deletion.hat)
        distance = np.where(alone, inf, np.nan_to_num(deletion.cooks_distance))
        scale = np.fmax(deletion.variance, 0.0 if fit.family.estimates_dispersion else 1.0)
        # Overdispersion, or weights on a large scale, would make every row look influential.
        allowance = 1.0 if fit.family.estimates_dispersion else scale
        outlying = (deletion.deviance_drop > residual_cutoff * scale) | (
            deletion.hat > leverage_cutoff
        )
        rows = np.flatnonzero((distance > cooks_cutoff * allowance) & outlying | (distance == inf))
        pairs = zip(distance[rows], chunk.batch.rows.places[rows], strict=True)
        worst = nlargest(_ROWS_TO_NAME, pairs, key=lambda row: row[0])
        return _InfluentialRows(copies[rows].sum(), worst, distance.max(initial=0))

    found = fit.fitted_rows().reduce(search, _InfluentialRows.merged)
    if not found.rows:
        message = (
            "No row is both influential and an outlier (the largest Cook's distance "
            f"is {number(found.largest, 2)})."
        )
        return CheckResult("ok", message, found.largest)
    labels = row_labels(fit.model.data, [position for _, position in found.worst])
    named = [
        f"{row_name(label)} (Cook's distance {number(distance, 3)})"
        if distance < inf
        else f"{row_name(label)} (which alone determines a coefficient)"
        for label, (distance, _) in zip(labels, found.worst, strict=True)
    ]
    verb, them = ("influences", "it") if found.rows == 1 else ("influence", "them")
    among = ", above all" if found.rows > len(named) else ":"
    message = (
        f"{counted(found.rows, 'row')} strongly {verb} the estimates{among} {listing(named)}. "
        "Check "
        f"{them} for data errors, and compare the fit without {them}; lf.influence has every row."
    )
    return CheckResult("problem", message, found.largest)
