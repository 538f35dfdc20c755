"""Evidence about the cone ``facets @ u >= 0``: a point inside it, and which rows rise in all of it.

By Farkas' lemma a row is a non-negative combination of the facets, or else it is negative along
some direction that they allow. That direction is a counterexample.

Each question has a quick search, which may give up, and an exact solver for what that leaves.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.engine.linalg import factorise
from linkfit.errors import ConvergenceError
from linkfit.messages import mention

_MOST_STEPS = 40
_STEP_LENGTHS = 2.0 ** np.arange(-6, 6)
_RELAXATION = 1.7


def lengths(rows: Floats) -> Floats:
    """The length of each row."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def barrier_search(facets: Floats, guess: Floats) -> tuple[Floats | None, Floats]:
    """Find a point well above every facet; or else None, and any positive weights that cancel them.

    Newton's method lowers the sum of ``hypot(1, height) - height``. That acts as a barrier inside
    the cone but is finite outside it, so any guess will do. At a minimum, its slopes cancel.
    """
    heights, weights = np.sort(facets @ guess), np.zeros(len(facets))
    unit = max(heights[: len(guess)].max(), -heights[0] / 10)
    point = guess / unit if unit > 0 and len(facets) > len(guess) else 0 * guess
    for _ in range(_MOST_STEPS):
        if (heights := facets @ point).min() > 0.9:
            return point, weights
        radii = np.hypot(1, heights)
        slopes, weighted = 1 - heights / radii, facets * radii[:, None] ** -1.5
        step = factorise(weighted.T @ weighted).solve(slopes @ facets)
        change = facets @ step
        if (cancelling := slopes - change / radii**3).min() > 0:
            return None, cancelling
        if not slopes @ change > 1e-6:
            break
        tried = heights + np.outer(_STEP_LENGTHS, change)
        point = point + step * _STEP_LENGTHS[(np.sqrt(1 + tried**2) - tried).sum(axis=1).argmin()]
    return None, weights


def decide_together(
    facets: Floats, inside: Floats, rows: Floats, tolerance: float
) -> tuple[Booleans, Floats]:
    """Flag the rows that a quick search decides, and give their counterexamples, or 0 if none.

    The facets nearest to the point ``inside`` decide most rows. In many dimensions, where the exact
    solver is slow, a few more get a `barrier_search` each.
    """

    def refute(rows: Floats, points: Floats) -> Booleans:
        falls = (points * rows).sum(axis=-1) < -tolerance * np.linalg.norm(points, axis=-1)
        return falls & (points @ facets.T >= 0).all(axis=-1)

    heights = facets @ inside
    near = np.argsort(heights)[np.count_nonzero(heights <= 0) :][: 8 * len(inside)]
    scaled = facets[near] / np.sqrt(heights[near, None])
    weights, points = _douglas_rachford(scaled, inside, rows)
    implied, refuted = lengths(weights @ scaled - rows) < tolerance, refute(rows, points)
    for one in np.flatnonzero(~implied & ~refuted)[: len(inside) // 20]:
        row, guess = rows[one], points[one] if points[one].any() else inside
        point, weights = barrier_search(np.vstack([facets, -row]), guess)
        if point is not None:
            points[one], refuted[one] = point, refute(row, point)
        elif weights.any():
            implied[one] = np.linalg.norm(weights[:-1] @ facets / weights[-1] - row) < tolerance
    return implied | refuted, points * refuted[:, None]


def _douglas_rachford(facets: Floats, inside: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Seek, for all the rows at once, non-negative weights on the facets or a counterexample.

    It reflects in turn in the weights that are not negative and in those that give the row. If the
    two sets do not meet, it drifts along a counterexample. What it does not find is left at 0.
    """
    basis, sizes, axes = np.linalg.svd(facets, full_matrices=False)
    rank = np.count_nonzero(sizes > 1e-12 * sizes.max(initial=0))
    basis, root = basis[:, :rank], axes[:rank].T / sizes[:rank]
    weights, points = np.zeros((len(rows), len(facets))), np.zeros_like(rows)
    left, goals, heights, rises = np.arange(len(rows)), rows @ root, facets @ inside, rows @ inside
    state = goals @ basis.T
    for _ in range(20 + rank):
        reflected = np.abs(state)
        drift = reflected @ basis - goals
        slopes = drift @ basis.T
        reflected -= slopes
        # The drift is in the cone once this multiple of the point inside is added to it.
        slopes /= heights
        lift, fall = -slopes.min(axis=1, initial=0), -(drift * goals).sum(axis=1)
        implied, refuted = (reflected >= 0).all(axis=1), lift * rises[left] < fall
        state += _RELAXATION * (reflected - np.maximum(state, 0))
        if (done := implied | refuted).any():
            weights[left[implied]] = reflected[implied]
            # The further in it is taken, the fewer other facets it can cross.
            spare = 0.9 * (fall / np.maximum(rises[left], 1e-300) - lift)
            lift = (lift + np.minimum(spare, np.abs(slopes).max(axis=1, initial=0)))[refuted]
            points[left[refuted]] = drift[refuted] @ root.T + np.outer(lift, inside)
            left, goals, state = left[~done], goals[~done], state[~done]
            if not len(left):
                break
    return weights, points


def vertices(facets: Floats, goal: Floats) -> Iterator[Floats]:
    """Maximise ``goal`` over a box, subject to ``facets @ point >= 0``; yield nonzero optima.

    HiGHS drops tiny entries, so each column's typical one is first brought to 1. The columns as
    they are give a second answer, which is needed where the typical entry is only rounding.
    """
    typical = np.array([_median_size(column) for column in np.abs(facets.T)])
    for method in "highs-ds", "highs-ipm":
        solved = False
        for sizes in typical, np.ones_like(typical):
            solution = _linear_program(facets / sizes, -goal / sizes, method)
            solved |= solution.success
            if solution.success and np.abs(solution.x).max() >= 1e-6:
                yield solution.x / sizes
        if solved:
            return
    raise _solver_error(solution.message)


def nonnegative_fit(facets: Floats, row: Floats) -> tuple[Floats, float]:
    """Non-negative least squares of a row on the facets: the weights and the residual norm.

    Few facets get any weight, so they enter a batch at a time, as the residual calls for them.
    """
    weights, residual, batch = np.zeros(len(facets)), row, 100 + 2 * len(row)
    used = np.full(len(facets), len(facets) <= 2 * batch)
    while True:
        gains = np.where(used, -np.inf, facets @ residual)
        used[np.argsort(-gains)[:batch]] = True
        weights[used] = _nonnegative_weights(facets[used], row)
        residual = row - weights @ facets
        distance = float(np.linalg.norm(residual))
        if distance < 1e-14 or not (facets @ residual > 0)[~used].any():
            return weights, distance


def _nonnegative_weights(facets: Floats, row: Floats) -> Floats:
    from scipy.optimize import lsq_linear, nnls

    if not len(facets):
        return np.zeros(0)
    try:
        return nnls(facets.T, row, maxiter=30 * len(facets))[0]
    except (RuntimeError, np.linalg.LinAlgError):
        solution = lsq_linear(facets.T, row, (0, np.inf), method="bvls", tol=1e-14)
        if not solution.success:
            raise _solver_error(solution.message) from None
        return np.maximum(solution.x, 0)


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


def _median_size(sizes: Floats) -> float:
    """The median of the entries that are not rounding error, or 1 if there are none."""
    present = sizes[sizes > 1e-14]
    return float(np.median(present)) if len(present) else 1.0


def _solver_error(reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"The data may be separated, but the check for separation failed: {reason.rstrip('.')}"
        ". So there are no estimates to report. Look for extreme rows, or use a method whose "
        f"estimates are always finite: {mention('method', 'firth')}, a penalty or "
        f"{mention('bayes', python='lf.bayes_glm')}."
    )
