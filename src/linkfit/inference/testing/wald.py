"""Wald and likelihood-ratio tests, referred to the chi-square or F distribution."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, nan
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from linkfit.arrays import Floats
from linkfit.errors import ConvergenceError, NotApplicableError
from linkfit.fitting.fit import Fit, any_table
from linkfit.fitting.rubin import pooled_df
from linkfit.fitting.uncertainty import Quantity

_NEGLIGIBLE = 1e-6  # a ratio of robust to model-based standard error that is only rounding
_LOCAL_MAXIMUM = (
    "A smaller model fits better than the one that contains it, so the larger fit is only a local "
    "maximum and cannot be tested. Use a simpler model."
)


class TestResult(NamedTuple):
    """The result of one test. The fields are named as the columns of a table."""

    test: str = ""
    statistic: float = nan
    df: float = 0
    p_value: float = nan

    df_resid: float = inf
    """The denominator's degrees of freedom, if it is an F test."""

    def shown_df(self, fit: Fit) -> float:
        """For a table: the test's own residual degrees of freedom, or else the fit's."""
        if fit.has_residual_deviance and not fit.normal.own_df:
            return fit.statistics.df_resid
        return self.df_resid if self.df_resid < inf else nan


NOTHING_ADDED = TestResult("none: adds nothing")


def chi_square_or_f_test(
    name: str, chi_square: float, df: int, denominator_df: float = inf
) -> TestResult:
    """Refer a statistic to chi-square, or to F if ``denominator_df`` is finite."""
    if denominator_df == inf:
        return TestResult(name, chi_square, df, float(special.chdtrc(df, chi_square)))
    ratio = chi_square / df
    name = "F" if name == "LR" else f"{name} F"
    return TestResult(
        name, ratio, df, float(special.fdtrc(df, denominator_df, ratio)), denominator_df
    )


def chi_square_mixture_test(
    name: str, chi_square: float, df: int, boundaries: int, *, rounding: float
) -> TestResult:
    """Test ``df`` parameters, of which some may be on the boundary in the smaller model.

    The estimate of one such parameter stays there half of the time, so the statistic is an equal
    mixture of chi-squares on ``df - 1`` and ``df`` degrees of freedom (Self and Liang, 1987). With
    more, the mixture depends on the data, and that one bounds its p-value (Kodde and Palm, 1986).
    """
    if not boundaries:
        return chi_square_or_f_test(name, chi_square, df)
    fewer = special.chdtrc(df - 1, chi_square) if df > 1 else 0.0
    p_value = 1.0 if chi_square <= rounding else (fewer + special.chdtrc(df, chi_square)) / 2
    name += ", boundary" if boundaries == 1 else ", conservative"
    return TestResult(name, chi_square, df, float(p_value))


def likelihood_ratio(full: Fit, gain: float, df: int, *, on_boundary: bool = False) -> TestResult:
    """The likelihood-ratio test of a gain in log-likelihood, at the full model's dispersion."""
    if df == 0:
        return NOTHING_ADDED
    dispersion = full.statistics.dispersion
    rounding = 1e-6 + 1e-12 * abs(full.peak.value) / dispersion
    if 2 * gain / dispersion < -100 * rounding and not full.family.concave:
        raise ConvergenceError(_LOCAL_MAXIMUM)
    chi_square = max(2 * gain, 0.0) / dispersion
    if on_boundary:
        return chi_square_mixture_test("LR", chi_square, df, 1, rounding=rounding)
    name = "penalised LR" if full.estimator.reduces_bias else "LR"
    return chi_square_or_f_test(name, chi_square, df, full.uncertainty.test_df)


def marginal_likelihood_ratio(
    gain: float, df: int, *, boundaries: int = 0, is_restricted: bool = False
) -> TestResult:
    """The test of a gain in the marginal likelihood, which holds any dispersion already."""
    if df == 0:
        return NOTHING_ADDED
    if gain < -0.01:
        raise ConvergenceError(_LOCAL_MAXIMUM)
    name = "REML LR" if is_restricted else "LR"
    return chi_square_mixture_test(name, max(2 * gain, 0.0), df, boundaries, rounding=1e-4)


def check_testable(fit: Fit) -> None:
    """Refuse a fit that has no maximum, or no residual variation to test against."""
    fit.require("tests", "A test")
    statistics, scale = fit.statistics, fit.scale
    if fit.family.estimates_dispersion and not (
        statistics.dispersion > 0 and statistics.pearson > 1e-24 * scale.row_loglik * scale.rows
    ):
        raise NotApplicableError(
            "The model fits every row exactly, so no variation is left to test against. "
            "Use fewer terms, and check that no predictor is a copy of the response."
        )


@dataclass(frozen=True)
class Wald:
    """Wald tests under a fit's covariance, whether model-based, robust or design-based."""

    fit: Fit

    def test(
        self, constraints: Floats, values: Floats, *, given: Floats | None = None
    ) -> TestResult:
        """Test that ``constraints @ parameters == values``, for independent constraints.

        The statistic for ``given @ parameters == 0``, a weaker hypothesis, is subtracted, as type 2
        tests require.
        """
        df = len(constraints) - (0 if given is None else len(given))
        if df == 0:
            return NOTHING_ADDED
        if obstacle := self.obstacle(constraints):
            return TestResult(f"none: {obstacle}", df=df)
        chi_square = self._distance(constraints, values)
        if given is not None and len(given):
            chi_square = max(chi_square - self._distance(given, np.zeros(len(given))), 0.0)
            constraints = self._uncorrelated(constraints, given)
        factor, denominator_df = self.fit.normal.f_test(constraints)
        if denominator_df <= 0:
            return TestResult("none: too few clusters", df=df)
        name = "D1 Wald" if self.fit.fits else "Wald"
        return chi_square_or_f_test(name, factor * chi_square, df, denominator_df)

    def obstacle(self, constraints: Floats) -> str | None:
        """The reason why these constraints cannot be tested, or None if they can."""
        solution, (rows, _) = self.fit.solution, self._orthonormal(constraints)
        if solution.limit_signs(rows).any():
            return "infinite estimate"
        if (face := solution.boundary_face()) is not None and _min_singular_value(
            rows @ face
        ) < 1e-9:
            return "estimate on a bound"
        if any_table(self.fit).errors is None:
            return None
        # The combinations whose robust variances are extreme relative to the model-based ones.
        uncertainty, rows = self.fit.uncertainty, _whiten(rows, rows @ self._model_root)
        axes, ratios, _ = np.linalg.svd(rows @ uncertainty.root, full_matrices=False)
        if np.isnan(uncertainty.covariance(Quantity.linear(axes.T @ rows))).any():
            return "not finite in many refits" if self.fit.sample else "rests on one row or cluster"
        return "singular covariance" if ratios.min() < _NEGLIGIBLE else None

    def _uncorrelated(self, constraints: Floats, others: Floats) -> Floats:
        """The combinations of ``constraints`` uncorrelated with ``others``, which they span."""
        (rows, _), (weaker, _) = map(self._orthonormal, (constraints, others))
        root = self._test_root
        return np.linalg.svd(weaker @ root @ (rows @ root).T).Vh[len(weaker) :] @ rows

    def _distance(self, constraints: Floats, values: Floats) -> float:
        """The Wald statistic: the squared Mahalanobis distance from the hypothesis."""
        rows, factor = self._orthonormal(constraints)
        differences = linalg.solve_triangular(
            factor, constraints @ self.fit.parameters - values, lower=True
        )
        return float(np.sum(_whiten(differences, rows @ self._test_root) ** 2))

    def _orthonormal(self, constraints: Floats) -> tuple[Floats, Floats]:
        """Well-conditioned rows, and the factor for which ``factor @ rows == constraints``."""
        norms = self.fit.scale.norms
        orthogonal, upper = np.linalg.qr((constraints / norms).T)
        return orthogonal.T * norms, upper.T

    @property
    def _test_root(self) -> Floats:
        """A root of the covariance in the statistic. The D1 test uses that within the tables."""
        return pooled_df(self.fit).within if self.fit.fits else self.fit.uncertainty.root

    @cached_property
    def _model_root(self) -> Floats:
        """A square root of the model-based covariance, rescaled to the size of the fit's.

        The rescaling removes the units of the weights. Without the rows, the norms of the working
        columns give an approximation that is good enough.
        """
        norms = self.fit.scale.norms[:, None]
        own = (
            any_table(self.fit).covariance_factor()
            if self.fit.has_rows
            else np.eye(len(norms)) / norms
        )
        return own * np.linalg.norm(self.fit.uncertainty.root * norms) / np.linalg.norm(own * norms)


def _whiten(values: Floats, root: Floats) -> Floats:
    """Transform values to coordinates where the covariance ``root @ root.T`` is the identity."""
    upper = linalg.qr(root.T, mode="r")[0][: len(root)]
    return linalg.solve_triangular(upper, values, trans="T")


def _min_singular_value(matrix: Floats) -> float:
    """The smallest singular value, or 0 if there are more rows than columns."""
    if len(matrix) > matrix.shape[1]:
        return 0.0
    return float(np.linalg.svd(matrix, compute_uv=False).min())
