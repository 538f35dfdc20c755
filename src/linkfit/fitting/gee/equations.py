"""Solve generalized estimating equations (Liang and Zeger, 1986).

Once a cluster's Pearson residuals and their slopes are whitened, the equations are the normal
equations of least squares on uncorrelated rows. So a step of Fisher scoring is one regression, and
the sandwich and its degrees of freedom are those of any clustered fit, on the whitened rows.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.objective import RowLikelihood
from linkfit.engine.optimize import covariance_factor
from linkfit.errors import ConvergenceError
from linkfit.fitting.gee.clusters import Clusters
from linkfit.fitting.gee.correlation import Independence
from linkfit.messages import mention

_MOST_ITERATIONS = 200
_TOLERANCE = 1e-9  # the size of a step, in standard errors


@dataclass(frozen=True)
class Equations:
    """The estimating equations at some estimates, with the correlation that those imply."""

    objective: RowLikelihood
    """The likelihood of independent rows, in the limit if they are separated."""

    structure: Independence
    parameters: Floats
    alpha: Floats

    dispersion: float
    """The mean squared Pearson residual."""

    @staticmethod
    def at(objective: RowLikelihood, structure: Independence, parameters: Floats) -> "Equations":
        """Estimate the dispersion and the correlation from the residuals at these parameters."""

        def residuals(chunk: Clusters) -> Floats:
            return _standardise(objective, parameters, chunk)[0]

        squares = structure.clusters.sum(lambda chunk: chunk.totals(residuals(chunk) ** 2).sum())
        dispersion = float(squares / objective.scale.rows)
        alpha = structure.estimate(lambda chunk: residuals(chunk) / dispersion**0.5)
        return Equations(objective, structure, parameters, alpha, dispersion)

    def whitened(self, chunk: Clusters) -> Floats:
        """The whitened slopes of the means in each parameter, one to a row; then the residuals."""
        residuals, slopes = _standardise(self.objective, self.parameters, chunk)
        values = np.vstack([chunk.batch.matrices[0].dense().T * slopes, residuals])
        return self.structure.whiten(chunk, self.alpha, values)

    def regress(self) -> tuple[Floats, Floats]:
        """A square root of the inverse information, and the score in that root's coordinates."""

        def products(chunk: Clusters) -> Floats:
            values = self.whitened(chunk)
            return values[:-1] * chunk.batch.outcome.copies @ values.T

        sums = self.structure.clusters.sum(products)
        root = covariance_factor(self.objective, sums[:, :-1])
        return root, sums[:, -1] @ root


def solve(
    objective: RowLikelihood, structure: Independence, start: Floats
) -> tuple[Equations, int]:
    """Alternate between the correlation and Fisher scoring. Also count the iterations."""
    scale, parameters = objective.scale, start
    length, last_step, last_size = 1.0, 0 * start, inf
    for iteration in range(1, _MOST_ITERATIONS + 1):
        equations = Equations.at(objective, structure, parameters)
        root, score = equations.regress()
        step, size = root @ score, np.linalg.norm(score) / equations.dispersion**0.5
        if not np.isfinite(size):
            break
        rounding = 1e-12 * scale.predictor_norm(parameters)
        is_rounding = size >= last_size and scale.step_norm(step) < rounding
        if is_rounding or (size < _TOLERANCE and scale.is_negligible(step)):
            return equations, iteration
        if size > last_size / 2 and step * scale.norms**2 @ last_step < 0:  # it oscillates
            length = max(length / 2, 1 / 8)
        last_step, last_size, step = step, size, length * step
        while objective.bounded and objective.least_slack(parameters + step) <= 0:
            step = step / 2
        parameters = parameters + step
    family = objective.family
    raise ConvergenceError(
        f"The estimating equations with {structure.description} working correlation did not "
        f"converge, so there are no estimates to report. They may have no solution with the "
        f"{family.link.name} link. Try {mention('correlation', 'independence')}, or fewer terms."
    )


def _standardise(objective: RowLikelihood, parameters: Floats, chunk: Clusters) -> Floats:
    """Each row's Pearson residual, and its mean's slope over its standard deviation."""
    outcome, eta = chunk.batch.outcome, objective.eta(chunk.batch, parameters)
    rows = objective.family.derivatives(outcome, eta, 2, fisher=True)
    slopes = np.broadcast_to(np.sqrt(rows.information[0, 0]), len(chunk.keys))
    residuals = np.where(rows.score[0] == 0, 0.0, rows.score[0] / slopes)
    return np.array([residuals, slopes]) * np.sqrt(outcome.precision)
