"""Deletion diagnostics for a linear mixed model, with the ratios of its variances held fixed.

The model is then least squares with a ridge penalty on the effects, so the usual formulas are exact
(Christensen, Pearson and Johnson, 1992).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import nan

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.mixed.linear import LinearEvaluation
from linkfit.inference.prediction.groups import ModeErrors


@dataclass(frozen=True)
class MixedDeletion:
    """The measures of a `Deletion`, for a chunk of a linear mixed model's rows."""

    fit: Fit

    hat: Floats
    """The weight of each response in its own fitted value, through coefficients and effects."""

    standardized: Floats

    loadings: Floats
    """Each row's slopes in the whitened coefficients, over the sd of its residual."""

    rescaling: Floats
    """The residual variance without the row, over that with it."""

    @staticmethod
    def for_fit(fit: Fit) -> Callable[[PredictionRows], "MixedDeletion"]:
        """The function that computes them for each chunk."""
        assert fit.random
        fit.require("tests", "This diagnostic", "Use the Pareto k of lf.loo(m).pointwise.")
        if not fit.is_linear:
            raise NotApplicableError(
                "In a mixed model that is not linear, the effect of leaving out a row can be known "
                "only by refitting. lf.check finds outliers, and m.residuals('quantile') has "
                "residuals that are standard normal if the model is right."
            )
        found = fit.random.likelihood.evaluation
        assert isinstance(found, LinearEvaluation)
        return partial(MixedDeletion._of, ModeErrors.of(fit.random), found.squares)

    @staticmethod
    def _of(errors: ModeErrors, squares: float, rows: PredictionRows) -> "MixedDeletion":
        fit, batch, groups = rows.fit, rows.batch, rows.batch.rows.groups
        columns = list(map(working_columns, groups, (each.transform for each in errors.groups)))
        own = errors.of_rows([each.codes for each in groups], columns)
        weights = np.where(batch.outcome.copies > 0, batch.outcome.precision, 0.0)
        scale = np.sqrt(weights / fit.statistics.dispersion)
        slopes = fit.normal.root.T @ (batch.matrices[0].dense().T + own[:-1]) * scale
        hat = (slopes**2).sum(axis=0) + (own[-1] * scale) ** 2
        sd = np.sqrt(np.where(hat < 1 - 1e-9, 1 - hat, nan))
        standardized = (batch.outcome.y - rows.eta()[0]) * scale / sd
        rescaling = (1 - standardized**2 / squares) * squares / (squares - 1)
        return MixedDeletion(fit, hat, standardized, slopes / sd, rescaling)

    @property
    def studentized(self) -> Floats:
        """The residual, over its sd as estimated without the row."""
        return self.standardized / np.sqrt(self.rescaling)

    @property
    def cooks_distance(self) -> Floats:
        """The coefficients' squared standardised shift, over their number."""
        shifts = ((self.loadings * self.standardized) ** 2).sum(axis=0)
        return shifts / self.fit.statistics.coefficients

    @property
    def dffits(self) -> Floats:
        """The shift in the row's own conditional prediction, in its standard errors."""
        return self.studentized * np.sqrt(self.hat / (1 - self.hat))

    @property
    def covariance_ratio(self) -> Floats:
        """The determinant of the coefficients' covariance without the row, over that with it."""
        growth = 1 + (self.loadings**2).sum(axis=0)
        return growth * self.rescaling**self.fit.statistics.coefficients

    def dfbetas(self) -> Floats:
        """The shift in each coefficient, in its standard errors: coefficients by rows."""
        coefficients = self.fit.coefficients
        spread = coefficients.combinations @ self.fit.normal.root
        std_errors = np.where(coefficients.have_std_errors, np.linalg.norm(spread, axis=1), nan)
        return spread / std_errors[:, None] @ self.loadings * self.studentized
