"""What leaving out one observation would do, by one Newton step from the estimates.

A row has a score ``s`` and an information ``W`` in its K predictors, whose estimates have the
covariance ``V``. Without the row, those estimates fall by ``V @ pull``, where
``pull = inverse(I - W @ V) @ s``. For K = 1, ``W @ V`` is the hat value and all is as in R.
"""

from dataclasses import dataclass
from functools import cached_property
from math import nan

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.families.links import product
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.leverage import predictor_covariances
from linkfit.inference.diagnostics.quadratic import Quadratic, RowTerms, moving, residual_df

_ALONE = 1e-9  # with less of the information than this left, nothing but the row decides its fit


def deviance_residuals(placed: Placed) -> Floats:
    """The signed root of each row's deviance. A class has no side of its mean, so no sign."""
    family, outcome, eta = placed.fit.family, placed.batch.outcome, placed.eta()
    size = np.sqrt(family.unit_deviance(outcome, eta))
    if family.support != "classes":
        # A censored time is only ever longer than it was expected to be.
        size = np.where(censored(placed), size, np.copysign(size, outcome.y - family.mean(eta)))
    return product(np.sqrt(outcome.precision), size)


def censored(placed: Placed) -> Booleans:
    """The rows whose response is known only to be above its value."""
    event = placed.batch.outcome.event
    return np.zeros(len(placed.batch), dtype=bool) if event is None else event == 0


@dataclass(frozen=True)
class Deletion:
    """The rows of a chunk, each left out in turn. Under ``frequency``, one copy is left out."""

    quadratic: Quadratic
    placed: Placed
    terms: RowTerms

    hat: Floats
    """The trace of ``W @ V``."""

    remaining: Floats
    """The determinant of ``I - W @ V``; NaN if the fit cannot do without the row."""

    pull: Floats
    shift: Floats
    """``V @ pull``."""

    own_shift: Floats
    """The same shift in the row's own prediction, over that prediction's unscaled error."""

    @staticmethod
    def of(quadratic: Quadratic, placed: Placed) -> "Deletion":
        """The deletions in these fitted rows."""
        terms, fit = quadratic.terms(placed), placed.fit
        slopes = _prediction_slopes(placed, terms)
        pieces = [_step(quadratic, placed, terms, slopes, rows) for rows in placed.batch.pieces()]
        found = [np.concatenate(parts).T for parts in zip(*pieces, strict=True)]
        if edge := fit.maximum.edge:  # no quadratic describes a row that a bound holds back
            held = edge.rows(fit.maximum.objective, placed.batch)
            found = [np.where(held, nan, values) for values in found]
        return Deletion(quadratic, placed, terms, *found)

    @property
    def fit(self) -> Fit:
        """The fit to all the rows."""
        return self.placed.fit

    @cached_property
    def residual(self) -> Floats:
        """The deviance residual."""
        return deviance_residuals(self.placed)

    @cached_property
    def variance(self) -> Floats:
        """The deviance for each residual degree of freedom, without the row."""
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
        shaped = family.support == "counts" and len(family.predictors) > 1
        rescaled = family.estimates_dispersion or (self._as_in_r and shaped)
        squared = self.deviance_drop / (self.variance if rescaled else 1.0)
        return np.copysign(np.sqrt(squared), self.residual)

    @property
    def cooks_distance(self) -> Floats:
        """The coefficients' squared shift, in standard errors, for each coefficient."""
        scale = self.fit.statistics.dispersion * self.fit.statistics.coefficients
        return np.maximum((self.pull * self.shift).sum(axis=0), 0) / scale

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
        ratio = np.where(self.placed.batch.outcome.copies > 0, ratio, 1.0)
        return ratio**self.fit.statistics.coefficients / self.remaining

    def dfbetas(self) -> Floats:
        """The shift in each coefficient, in its standard errors: coefficients by rows."""
        batch, root, coefficients = self.placed.batch, self.quadratic.root, self.fit.coefficients
        spread = coefficients.combinations @ root
        errors = np.where(coefficients.have_errors, np.linalg.norm(spread, axis=1), nan)
        to_errors, pull = (spread / errors[:, None]) @ root.T, self.pull * self._rescaling
        return np.hstack([to_errors @ batch.jacobian(pull, rows).T for rows in batch.pieces()])

    @property
    def _as_in_r(self) -> bool:
        """Whether this is a GLM in the narrow sense, for which R has conventions."""
        family = self.fit.family
        single = len(moving(family)) == 1
        return single and family.support != "classes" and not family.takes_event

    @property
    def _rescaling(self) -> Floats:
        """R steps by the deviance residual instead of Pearson's, and scales by `variance`."""
        if not self._as_in_r:
            return np.ones(len(self.hat))
        outcome = self.placed.batch.outcome
        pearson = np.sqrt(outcome.precision) * self.fit.family.pearson(outcome, self.terms.eta)
        stretch = np.where(np.abs(pearson) > 0, np.abs(self.residual / pearson), 1.0)
        return stretch / np.sqrt(self.variance)


def _prediction_slopes(placed: Placed, terms: RowTerms) -> Floats:
    """The direction in ``eta`` that raises the mean, or the chance of the class observed."""
    family = placed.fit.family
    if family.support == "classes":
        return terms.score
    (reading,) = family.readings(terms.eta, "response").values()
    slopes = reading.slopes * np.where(reading.link.slope(reading.value) < 0, -1.0, 1.0)
    free = np.isin(np.arange(len(terms.eta)), moving(family))[:, None]
    return np.nan_to_num(slopes * free)


def _step(
    quadratic: Quadratic, placed: Placed, terms: RowTerms, slopes: Floats, rows: slice
) -> tuple[Floats, ...]:
    """The arrays of a `Deletion` for a few rows, with the rows on the first axis."""
    covariance = predictor_covariances(placed.batch, quadratic.root, rows)
    information = np.zeros_like(covariance)
    for (j, k), part in terms.information.items():
        information[:, j, k] = information[:, k, j] = part[rows]

    share, identity = information @ covariance, np.eye(len(slopes))
    rest = identity - share
    remaining = np.linalg.det(rest)
    needed = ~(remaining > _ALONE)
    rest[needed], remaining[needed] = identity, nan
    pull = np.asarray(np.linalg.solve(rest, terms.score.T[rows, :, None])[..., 0], np.float64)
    pull[needed] = nan

    slope, shift = slopes.T[rows], np.einsum("ijk,ik->ij", covariance, pull)
    variance = np.einsum("ij,ijk,ik->i", slope, covariance, slope)
    own_shift = product((slope * shift).sum(axis=1), variance**-0.5)
    return np.einsum("ijj->i", share), remaining, pull, shift, own_shift
