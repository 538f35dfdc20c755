"""Choose the smoothness of curves when the rows are clustered, or come from a survey.

REML takes each row for new evidence, and so follows the noise that a cluster's rows share. Here the
likelihood is divided by each curve's design effect, as in Rao and Scott's (1981) tests.
"""

from dataclasses import replace

import numpy as np

from linkfit.arrays import Floats
from linkfit.fitting.fit import Fit
from linkfit.fitting.likelihood import fit_at
from linkfit.fitting.smoothing.search import smoothest_maximum
from linkfit.inference.covariance.clusters import ByCluster
from linkfit.inference.covariance.leverage import Leverages
from linkfit.inference.covariance.meat import Filling


def smoothed_for_design(fit: Fit, filling: Filling) -> Fit:
    """A fit whose smoothness took the rows as independent, made again without that assumption."""
    problem, roughness = fit.maximum.problem, fit.statistics.roughness
    assert roughness
    effects = _design_effects(fit, filling, roughness.shapes)
    if (effects == 1).all():
        return fit
    objective = replace(problem.objective, penalty=replace(roughness, design_effects=effects))
    return fit_at(smoothest_maximum(replace(problem, objective=objective)))


def _design_effects(fit: Fit, filling: Filling, shapes: Floats) -> Floats:
    """The roughness that noise gives each curve, over what it would with independent rows.

    None is below 1, so that chance never makes a curve wigglier than REML would have it.
    """
    bread, effects = fit.maximum.spread(), np.ones(len(shapes))
    plain = replace(filling, kind="HC0") if isinstance(filling, ByCluster) else filling
    for columns, meat, units, _, scale in plain.meat(fit, bread).ways:
        expected = Leverages.of(fit, bread, columns, units).expected_meat() * (scale or 1)
        found, independent = (
            shapes @ np.einsum("ij,ij->i", bread @ each, bread)
            for each in (bread.T @ meat @ bread, expected * fit.statistics.dispersion)
        )
        effects = np.fmax(
            effects, np.divide(found, independent, where=independent > 0, out=0 * found)
        )
    return effects
