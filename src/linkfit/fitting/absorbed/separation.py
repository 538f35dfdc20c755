"""Find the rows that are fitted perfectly: by one level's effect, or in an infinite limit.

Newton's method shows which rows might be separated, as their steps do not shrink. That is then
proved, by a direction which moves those rows towards their responses and no other row at all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # whose sparse parts are then loaded only when they are used

from linkfit.arrays import Booleans, Floats
from linkfit.engine.indicators import Indicators, WeightedIndicators
from linkfit.engine.linalg import factorise
from linkfit.fitting.absorbed.newton import AbsorbedLikelihood, Point, newton_steps
from linkfit.fitting.absorbed.within import Within

_FIRST_PROOF, _PROOF_PERIOD = 6, 3  # steps
_MOST_PROGRAMMED = 20_000  # rows


def informative_rows(indicators: Indicators, copies: Floats, directions: Floats) -> Booleans:
    """Drop singletons, and levels whose responses are all at one extreme, until none is left."""
    kept, rows = copies > 0, np.arange(len(copies))
    sizes = indicators.sums(copies)
    pulls = indicators.sums(copies * directions) if directions.any() else np.zeros(len(sizes))
    while (perfect := (sizes > 0) & ((sizes == 1) | (np.abs(pulls) == sizes))).any():
        lost = rows[kept & (indicators.times(perfect.astype(np.int8)) > 0)]
        kept[lost] = False
        dropped = indicators.take(lost)
        sizes -= dropped.sums(copies[lost])
        pulls -= dropped.sums(copies[lost] * directions[lost])
    return kept


@dataclass(frozen=True)
class Supremum:
    """The maximum over the unseparated rows, and a direction that separates the rest."""

    likelihood: AbsorbedLikelihood
    """With a weight of 0 for the separated rows."""

    point: Point
    within: Within

    first: Within
    """The columns before any row was set aside, whose basis is that of the fit."""

    iterations: int
    separated: Booleans
    direction: Point | None


def find_supremum(
    likelihood: AbsorbedLikelihood,
    demean: Callable[[Sequence[int], WeightedIndicators], Within],
    kept: Sequence[int],
) -> Supremum:
    """Maximise over the effects and the ``kept`` columns, setting separated rows aside in turn."""
    outcome, directions = likelihood.outcome, likelihood.free_directions
    separated, direction, first, iterations = np.zeros(len(directions), bool), None, None, 0
    while True:
        system = WeightedIndicators(likelihood.indicators, likelihood.outcome.weigh(1.0))
        within = demean(kept, system)
        first = first or within
        if not system.weights.any():
            width, levels = within.effects.shape
            point = Point(np.zeros(width), np.zeros(levels), np.zeros(len(separated)))
            return Supremum(likelihood, point, within, first, iterations, separated, direction)
        for count, progress in enumerate(newton_steps(likelihood, within, system), 1):
            iterations += 1
            if progress.is_last:
                point = progress.point
                return Supremum(likelihood, point, within, first, iterations, separated, direction)
            if progress.is_shrinking or count < _FIRST_PROOF or count % _PROOF_PERIOD:
                continue
            counted = system.weights > 0
            proof = _prove(
                likelihood.indicators, demean, within.basis.kept, progress.step, directions, counted
            )
            if proof:
                break
        assert proof
        further, found = proof
        if direction:  # which must outweigh the new one in its own rows
            needed = np.abs(further.eta[separated] / direction.eta[separated]).max()
            further = further.plus(direction, 2 * needed + 1)
        separated, direction = separated | found, further
        remaining = replace(outcome, prior=np.where(separated, 0.0, outcome.precision))
        likelihood = replace(likelihood, outcome=remaining)


def can_reverse(
    indicators: Indicators, slopes: Floats, directions: Floats, combination: Floats
) -> bool:
    """Whether some separating direction makes a combination negative, if the effects may move too.

    ``slopes`` has each row's change along a few directions, and ``directions`` is 0 for the rows
    that must not move. With too many rows for a linear program, it is taken to be possible.
    """
    if len(directions) > _MOST_PROGRAMMED:
        return True
    rows, sizes, moves = np.arange(len(slopes)), indicators.sizes, directions != 0
    dummies = (
        scipy.sparse.csr_array((np.ones(len(rows)), (rows, codes)), (len(rows), size))
        for codes, size in zip(indicators.codes, sizes, strict=True)
    )
    scaled = slopes * moves[:, None] / np.abs(slopes).max()
    matrix = scipy.sparse.hstack([scipy.sparse.csr_array(scaled), *dummies], "csr")
    ends = np.where(directions < 0, -np.inf, 0.0), np.where(directions > 0, np.inf, 0.0)
    most = np.append(np.ones(len(combination)), np.full(sum(sizes), np.inf))
    costs = np.pad(combination / np.abs(combination).max(), (0, sum(sizes)))
    found = scipy.optimize.milp(costs, bounds=(-most, most), constraints=(matrix, *ends))
    return not (found.success and found.fun > -1e-6)


def _prove(
    indicators: Indicators,
    demean: Callable[[Sequence[int], WeightedIndicators], Within],
    kept: Sequence[int],
    step: Point,
    directions: Floats,
    counted: Booleans,
) -> tuple[Point, Booleans] | None:
    """Turn a step into a separating direction, and find its rows; None if that fails."""
    step = step._replace(shape=0.0)
    size = np.abs(step.eta[counted]).max()
    moving = counted & (directions * step.eta > 1e-4 * size)
    for _ in range(10):
        if not moving.any():
            break
        system = WeightedIndicators(indicators, 1.0 * (counted & ~moving))
        within, eta = demean(kept, system), step.eta.copy()
        effects, working = system.demean(eta), within.working
        change = factorise(within.gram(system.weights)).solve(working @ (system.weights * eta))
        slopes, eta = within.basis.transform @ change, eta - change @ working
        found = Point(step.slopes - slopes, step.effects - effects + slopes @ within.effects, eta)
        moving, before = moving & (directions * eta > 1e-6 * size), moving
        if (moving == before).all():
            return (found, moving) if np.abs(system.weights * eta).max() < 1e-9 * size else None
    return None
