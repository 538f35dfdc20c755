"""SciPy's solvers, with a second method for when the first fails. A failure is never an answer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import ConvergenceError


def vertices(facets: Floats, goal: Floats) -> Iterator[Floats]:
    """Points in a box that do most for the goal, with ``facets @ point >= 0``; none if that is 0.

    HiGHS drops tiny entries, so each column's typical one is first brought to 1. The columns as
    they are give a second answer, which is needed where the typical entry is only rounding.
    """
    typical = np.array([_typical(column) for column in np.abs(facets.T)])
    for method in "highs-ds", "highs-ipm":
        solved = False
        for sizes in typical, np.ones_like(typical):
            solution = _linear_program(facets / sizes, -goal / sizes, method)
            solved |= solution.success
            if solution.success and np.abs(solution.x).max() >= 1e-6:
                yield solution.x / sizes
        if solved:
            return
    raise _unsolved(solution.message)


def nearest_mixture(facets: Floats, row: Floats) -> tuple[Floats, float]:
    """The weights, 0 or more, that bring a sum of the facets nearest to a row; and the distance."""
    from scipy.optimize import lsq_linear, nnls

    if not len(facets):
        return np.zeros(0), float(np.linalg.norm(row))
    try:
        weights = nnls(facets.T, row, maxiter=30 * len(facets))[0]
    except (RuntimeError, np.linalg.LinAlgError):
        solution = lsq_linear(facets.T, row, (0, np.inf), method="bvls", tol=1e-14)
        if not solution.success:
            raise _unsolved(solution.message) from None
        weights = np.maximum(solution.x, 0)
    return weights, float(np.linalg.norm(weights @ facets - row))


def _linear_program(facets: Floats, cost: Floats, method: str) -> Any:
    from scipy.optimize import linprog

    return linprog(
        cost / np.abs(cost).max(),
        A_ub=-facets / np.abs(facets).max(axis=1, keepdims=True),
        b_ub=np.zeros(len(facets)),
        bounds=(-1, 1),
        method=method,
        options={"primal_feasibility_tolerance": 1e-10},
    )


def _typical(sizes: Floats) -> float:
    present = sizes[sizes > 1e-14]
    return float(np.median(present)) if len(present) else 1.0


def _unsolved(reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"The data may be separated, but the solver that decides this failed: {reason.rstrip('.')}"
        ". So there are no estimates to report. Look for extreme rows, or use a method whose "
        "estimates are always finite: method='firth', a penalty or lf.bayes_glm."
    )
