"""The greatest log-likelihood that a smaller model reaches, on the scale of a full one."""

from linkfit.engine.newton import Ending, newton
from linkfit.errors import ConvergenceError
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.problem import Problem
from linkfit.inference.testing.nesting import embedding


def height(maximum: Maximum) -> float:
    """The objective at a maximum. Unlike a deviance, it stays comparable as a shape changes."""
    return maximum.optimum.evaluation.value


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
