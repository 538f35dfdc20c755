"""The greatest log-likelihood that a smaller model reaches, on the scale of a full one."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.newton import Ending, newton, spread
from linkfit.errors import ConvergenceError
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.problem import Problem
from linkfit.fitting.smoothing.criterion import nuisances
from linkfit.inference.testing.nesting import embedding


def height(maximum: Maximum) -> float:
    """The objective at a maximum. Unlike a deviance, it stays comparable as a shape changes."""
    return maximum.optimum.evaluation.value


def held_height(full: Fit, constraints: Floats) -> float | None:
    """The height where some combinations are 0 and any shape is held; None if that is not plain.

    The search starts where the fit's own quadratic peaks. For least squares it ends there too.
    """
    maximum, objective = full.maximum, full.maximum.objective
    if maximum.limit or objective.penalty or objective.bounded:
        return None
    if not maximum.conditional_model().family.concave:
        return None
    shapes = np.eye(full.layout.size)[nuisances(full.layout)]
    root = spread(objective.holding(shapes), maximum.optimum.evaluation.information)
    axes, upper = np.linalg.qr((constraints @ root).T)
    gaps = np.linalg.solve(upper.T, constraints @ full.parameters)
    if full.is_linear:
        return height(maximum) - float(gaps @ gaps) / 2
    held = objective.holding(np.vstack([constraints, shapes]))
    optimum = newton(held, full.parameters - root @ (axes @ gaps))
    return optimum.evaluation.value if optimum.ending is Ending.CONVERGED else None


def penalised_height(small: Problem, full: Fit) -> float:
    """The full model's penalised log-likelihood, maximised within the smaller model.

    Firth's penalty depends on the number and the units of the columns, so a smaller model's
    own penalised likelihood cannot be compared with the full one's.
    """
    objective, place = full.maximum.objective, embedding(small, full.maximum.problem)
    held = objective.holding(place.constraints(objective.scale.norms))
    optimum = newton(held, place.matrix @ small.starts[-1] + place.shift, patient=True)
    if optimum.ending is not Ending.CONVERGED:
        raise ConvergenceError("The penalised likelihood of a smaller model has no clear maximum.")
    return optimum.evaluation.value
