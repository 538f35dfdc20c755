"""The effective degrees of freedom of smooths, and Wood's (2013) test that one is zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf, nan
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Term
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.fitting.penalties import SmoothCurve, curves_of
from linkfit.fitting.uncertainty import Quantity


class SmoothTest(NamedTuple):
    """One row of `smooths`."""

    term: str
    edf: float
    ref_df: float
    statistic: float = nan
    p_value: float = nan

    df_resid: float = inf
    """The denominator's degrees of freedom, which the table does not show."""


def smooths(fit: Fit) -> pd.DataFrame:
    """Test each smooth against zero, with its effective degrees of freedom, as ``summary.gam``.

    There is a row for each curve: for each level of a ``by`` factor, and each predictor.

    Returns
    -------
    DataFrame
        ``edf`` is the effective degrees of freedom, which are 1 for a straight line. ``statistic``
        is about chi-square on ``ref_df``; or F, in a fit whose coefficients have t tests. The test
        takes the smoothness as known. It is NaN for a curve with an infinite estimate. A posterior
        has only ``edf``, which is averaged over the smoothness.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("accel ~ s(times, k = 20)", lf.datasets.load("mcycle"))
    >>> lf.smooths(m).round(2)
           term    edf  ref_df  statistic  p_value
    0  s(times)  11.78   13.97      33.93      0.0
    """
    return fit.cached("smooths", lambda: _test_each_curve(fit)).copy()


def basis_names(fit: Fit) -> set[str]:
    """The names of the smooths' coefficients, which mean nothing one by one."""
    return {c.name for c in fit.coefficients if (term := c.term_in(fit.design)) and term.smooth}


def _test_each_curve(fit: Fit) -> pd.DataFrame:
    tester = _SmoothTester(fit)
    with fit.model.rows.numerical_context():
        tests = [tester.test(curve.name, [curve]) for curve in tester.curves]
    return pd.DataFrame(tests).drop(columns="df_resid")


def term_test(fit: Fit, part: str, term: Term) -> SmoothTest:
    """Test that all the curves of one smooth term, in one of the fit's formulas, are zero."""
    tester = _SmoothTester(fit)
    curves = [curve for curve in tester.curves if (curve.part, curve.term) == (part, term)]
    with fit.model.rows.numerical_context():
        return tester.test(term.label if part == "mean" else f"{part}~{term.label}", curves)


@dataclass(frozen=True)
class _SmoothTester:
    """Wood's test for the smooths of one fit, which share its information matrix."""

    fit: Fit

    @cached_property
    def curves(self) -> list[SmoothCurve]:
        if not self.fit.model.has_smooths:
            raise NotApplicableError(
                "This model has no smooths. Write s(x) in its formula for a curve in x."
            )
        return list(curves_of(self.fit.design, self.fit.layout))

    @cached_property
    def information(self) -> Floats:
        """The unpenalised information, which measures a curve's size over the rows."""
        likelihood = replace(self.fit.solution.objective_in_limit, penalty=None)
        return likelihood.evaluate(self.fit.parameters, 2, fisher=True).information

    def test(self, name: str, curves: Sequence[SmoothCurve]) -> SmoothTest:
        """A Wald test of these curves, with a pseudo-inverse whose rank is their reference df."""
        fit, indices = self.fit, [place for curve in curves for place in curve.parameters]
        edf, ref_df = (float(freedom[indices].sum()) for freedom in fit.statistics.effective_df)
        if abs(ref_df - round(ref_df)) < 1e-4:  # as for a line, where the test is the usual one
            ref_df = float(round(ref_df))
        untested, rows = SmoothTest(name, edf, ref_df), np.eye(fit.layout.size)[indices]
        if fit.can("posterior"):
            return untested._replace(ref_df=nan)
        if not indices or fit.statistics.exact or fit.solution.limit_signs(rows).any():
            return untested
        covariance = fit.uncertainty.covariance(Quantity(lambda b: rows @ b, lambda _: rows))
        if np.isnan(covariance).any():
            return untested

        sizes, axes = np.linalg.eigh(self.information[np.ix_(indices, indices)])
        root = (axes * np.sqrt((sizes / (sizes[-1] or 1)).clip(0))).T
        variances, axes = np.linalg.eigh(root @ covariance @ root.T)
        variances, axes = variances[::-1], axes[:, ::-1].T @ root
        rank = min(max(ref_df, 1.0), float(np.sum(variances > 1e-14 * variances[0])))
        if rank == 0:
            return untested
        # With few clusters, the covariance of many directions is too noisy: lower the rank.
        while (found := fit.normal.f_test(axes[: ceil(rank)] @ rows))[1] < 2 and rank > 1:
            rank = ceil(rank) - 1
        factor, df = found
        reference = np.concatenate([_reference_curve(curve) for curve in curves])
        axes = axes[: ceil(rank)] * np.copysign(1, axes[: ceil(rank)] @ reference)[:, None]
        scores = axes @ fit.parameters[indices] * np.sqrt(factor / variances[: ceil(rank)])
        statistics = _statistics(scores, rank)
        p_value = float(np.mean([_p_value(each, rank, df) for each in statistics]))
        statistic = statistics[0] / (1 if df == inf else rank)
        return SmoothTest(name, edf, ref_df, statistic, p_value, df)


def _reference_curve(curve: SmoothCurve) -> Floats:
    """The coefficients of a reference curve, which fix the arbitrary signs of eigenvectors."""
    assert curve.term.smooth
    return np.take(curve.term.smooth.reference_curve, curve.columns)


def _statistics(scores: Floats, rank: float) -> tuple[float, float]:
    """The statistic for a fractional rank, once for each sign of the last, part-weighted score.

    The cross term gives it the mean and the variance of a chi-square on ``rank``.
    """
    share = rank % 1
    if share == 0:
        return (float(scores @ scores),) * 2
    squares = float(scores[:-1] @ scores[:-1] + share * scores[-1] ** 2)
    cross = float(np.sqrt(2 * share * (1 - share)) * scores[-2] * scores[-1])
    return squares + cross, squares - cross


def _p_value(statistic: float, rank: float, df: float) -> float:
    """The p-value of a statistic, where ``df`` is the degrees of freedom of the dispersion.

    The statistic is a sum of squared normal scores, of which two have weights other than 1. That
    is their squared length, a chi-square, times a factor that depends only on their direction.
    Averaging over directions keeps the relative accuracy however small the p-value is.
    """
    count, share = ceil(rank), rank % 1
    factors: Floats = np.ones(1)
    probabilities = factors
    if share:
        nodes, weights = special.roots_sh_legendre(128)
        factors = (1 + share + np.sqrt(1 - share**2) * np.cos(np.pi * nodes)) / 2
        probabilities = weights
        if count > 2:  # the other scores take the share nodes**2 of the squared length
            factors = nodes[:, None] ** 2 + (1 - nodes[:, None] ** 2) * factors
            probabilities = np.outer((count - 2) * nodes ** (count - 3) * weights, weights)
    if df == inf:
        return float(np.sum(probabilities * special.chdtrc(count, statistic / factors)))
    return float(np.sum(probabilities * special.fdtrc(count, df, statistic / factors / count)))
